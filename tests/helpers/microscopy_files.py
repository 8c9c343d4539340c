"""Writers of minimal CZI and TIFF dialect files, for the tests of their readers."""

import struct
from dataclasses import dataclass, field

import numpy as np
import tifffile

_CZI_HEADER_SIZE = 32 + 512
_CZI_MASK_GUID = bytes.fromhex("67eae3cbfc5b2b49a16aece378031448")


@dataclass
class Subblock:
    pixels: np.ndarray  #: uint16 of shape (y, x), or uint8 RGB of shape (y, x, 3).
    start: dict[str, int] = field(default_factory=dict)  #: By dimension code.
    valid: np.ndarray | None = None  #: The subblock's own validity mask.
    declared_shape: tuple[int, int] | None = None


def write_czi(path, subblocks, image_xml="", timestamps=()):
    """`image_xml` is the content of the element Metadata/Information/Image."""
    content = bytearray(_CZI_HEADER_SIZE)

    def append_segment(identifier, payload):
        offset = len(content)
        content.extend(identifier.ljust(16, b"\0") + struct.pack("<2q", *[len(payload)] * 2))
        content.extend(payload)
        return offset

    directory = b""
    for subblock in subblocks:
        entry = _pack_directory_entry(subblock, len(content))
        is_color = subblock.pixels.ndim == 3
        pixels = (subblock.pixels[..., ::-1] if is_color else subblock.pixels).tobytes()
        mask = b"" if subblock.valid is None else _pack_mask(subblock.valid)
        header = struct.pack("<2iq", 0, len(mask), len(pixels)) + entry
        append_segment(b"ZISRAWSUBBLOCK", header.ljust(256, b"\0") + pixels + mask)
        directory += entry
    directory_offset = append_segment(
        b"ZISRAWDIRECTORY", len(subblocks).to_bytes(128, "little") + directory
    )
    xml = (
        f"<ImageDocument><Metadata><Information><Image>{image_xml}</Image></Information>"
        "</Metadata></ImageDocument>"
    ).encode()
    metadata_offset = append_segment(b"ZISRAWMETADATA", len(xml).to_bytes(256, "little") + xml)
    attachments_offset = 0
    if timestamps:
        values = np.array(timestamps, "<f8").tobytes()
        payload = struct.pack("<2i", len(values) + 8, len(timestamps)) + values
        entry = b"A1".ljust(12, b"\0") + len(content).to_bytes(28, "little")
        entry += b"CZTIMS\0\0" + b"TimeStamps".ljust(80, b"\0")
        header = len(payload).to_bytes(16, "little") + entry
        append_segment(b"ZISRAWATTACH", header.ljust(256, b"\0") + payload)
        attachments_offset = append_segment(b"ZISRAWATTDIR", (1).to_bytes(256, "little") + entry)
    struct.pack_into("<16s2qi", content, 0, b"ZISRAWFILE", 512, 512, 1)
    struct.pack_into("<2q4xq", content, 84, directory_offset, metadata_offset, attachments_offset)
    path.write_bytes(content)
    return path


def _pack_directory_entry(subblock, offset):
    sizes = dict(zip("YX", subblock.declared_shape or subblock.pixels.shape, strict=False))
    starts = {"X": 0, "Y": 0} | subblock.start
    pixel_type = 3 if subblock.pixels.ndim == 3 else 1  # Bgr24 or Gray16.
    entry = b"DV" + struct.pack("<iq14xi", pixel_type, offset, len(starts))
    for key, start in starts.items():
        size = sizes.get(key, 1)
        entry += struct.pack("<4s2i4xi", key.encode(), start, size, size)
    return entry


def _pack_mask(valid):
    bits = np.packbits(valid, axis=1)
    chunk = struct.pack("<4I", valid.shape[1], valid.shape[0], 0, bits.shape[1]) + bits.tobytes()
    return _CZI_MASK_GUID + struct.pack("<i", len(chunk)) + chunk


def write_lsm(path, data, channel_names, timestamps):
    """`data` is uint16 on the axes position, t, z, c, y, x. Voxels are 2 x 0.5 x 0.25 µm."""
    info = np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    info["MagicNumber"] = 0x0400494C
    info["StructureSize"] = info.nbytes
    info["ScanType"] = 6  # A time series of stacks.
    for key, size in zip(("P", "Time", "Z", "Channels", "Y", "X"), data.shape, strict=True):
        info[f"Dimension{key}"] = size
    for key, size in zip("ZYX", (2e-6, 5e-7, 2.5e-7), strict=True):
        info[f"VoxelSize{key}"] = size

    def write_pages():
        options = {"photometric": "minisblack", "planarconfig": "separate", "metadata": None}
        tags = [(34412, "B", info.nbytes, info.tobytes())]
        with tifffile.TiffWriter(path) as writer:
            for plane in data.reshape(-1, *data.shape[-3:]):
                writer.write(plane, extratags=tags, **options)
                writer.write(plane[:, ::4, ::4], subfiletype=1, **options)
                tags = []

    count = len(channel_names)
    names = b"".join(
        struct.pack("<I", len(name) + 1) + name.encode() + b"\0" for name in channel_names
    )
    names_offset = 24 + 4 * count
    colors = struct.pack("<6I", names_offset + len(names), count, count, 24, names_offset, 0)
    colors += bytes(4 * count) + names
    times = struct.pack("<2i", 8 + 8 * len(timestamps), len(timestamps))
    times += np.array(timestamps, "<f8").tobytes()
    write_pages()  # The first pass gives the offsets of the blocks that follow the pages.
    info["OffsetChannelColors"] = path.stat().st_size
    info["OffsetTimeStamps"] = path.stat().st_size + len(colors)
    write_pages()
    path.write_bytes(path.read_bytes() + colors + times)
    return path


def write_stk(path, data, z_step):
    """A MetaMorph stack of uint16 planes, 3 s apart, with pixels of 0.65 µm."""
    plane_count, height, width = data.shape
    content = bytearray(b"II*\0\0\0\0\0")

    def append(payload):
        content.extend(payload)
        return len(content) - len(payload)

    pixels_offset = append(data.tobytes())
    size_offset = append(struct.pack("<2I", 65, 100))
    unit_offset = append(struct.pack("<I", 4) + b"um\0\0")
    # Pairs of a MetaMorph tag and its value: calibration on, x, y and unit.
    settings = append(struct.pack("<8I", 3, 1, 4, size_offset, 5, size_offset, 6, unit_offset))
    rows = [(z_step, 1, *(2455000, 3000 * index) * 2) for index in range(plane_count)]
    planes_offset = append(np.array(rows, "<u4").tobytes())
    tags = [  # Code, type, count and value.
        (256, 4, 1, width),
        (257, 4, 1, height),
        (258, 3, 1, 16),
        (262, 3, 1, 1),
        (273, 4, 1, pixels_offset),
        (278, 4, 1, height),
        (279, 4, 1, data[0].nbytes),
        (33628, 4, 4, settings),
        (33629, 5, plane_count, planes_offset),
    ]
    entries = b"".join(struct.pack("<2H2I", *tag) for tag in tags)
    directory_offset = append(struct.pack("<H", len(tags)) + entries + bytes(4))
    struct.pack_into("<I", content, 4, directory_offset)
    path.write_bytes(content)
    return path


def write_ndpi(path, pixels):
    """A slide with two levels and a macro image, and pixels of 0.25 µm."""
    levels = [(pixels, 40.0), (pixels[::2, ::2], 20.0), (pixels[:7, :9], -1.0)]
    content = bytearray(b"II*\0".ljust(12, b"\0"))  # NDPI's page offsets have 64 bits.
    link_offset = 4
    for level, magnification in levels:
        pixels_offset = len(content)
        content.extend(level.tobytes())
        resolution_offset = len(content)
        content.extend(struct.pack("<2I", round(1000 * abs(magnification)), 1))
        tags = [  # Code, type, count and value.
            (256, 4, 1, level.shape[1]),
            (257, 4, 1, level.shape[0]),
            (258, 3, 1, 16),
            (262, 3, 1, 1),
            (271, 2, 2, ord("H")),
            (273, 4, 1, pixels_offset),
            (278, 4, 1, level.shape[0]),
            (279, 4, 1, level.nbytes),
            (282, 5, 1, resolution_offset),
            (283, 5, 1, resolution_offset),
            (296, 3, 1, 3),
            (65420, 4, 1, 1),
            (65421, 11, 1, int(np.float32(magnification).view(np.uint32))),
        ]
        struct.pack_into("<Q", content, link_offset, len(content))
        content.extend(struct.pack("<H", len(tags)))
        content.extend(b"".join(struct.pack("<2H2I", *tag) for tag in tags))
        link_offset = len(content)
        content.extend(bytes(8 + 4 * len(tags)))  # The link, and the high bits of each value.
    path.write_bytes(content)
    return path
