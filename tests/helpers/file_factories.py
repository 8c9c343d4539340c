"""Small files and grids for the tests of readers and writers."""

import struct

import numpy as np
from scipy.spatial.transform import Rotation

from napari_classicseg.core.scan import Scan

TZCYX_STACK = np.random.default_rng(0).integers(0, 4000, (2, 5, 3, 20, 24)).astype(np.uint16)


def make_grid_affine(shape, spacing=(1, 1, 1), degrees=(0, 0, 0), center=(0, 0, 0)):
    """Return the xyz affine of a grid that is rotated by Euler angles around its `center`."""
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing
    affine[:3, 3] = center - affine[:3, :3] @ ((np.array(shape) - 1) / 2)
    return affine


def make_ball(shape, affine, center=(9, 14, -6), radius=6):
    """Return the uint8 mask of a ball. `center` and `radius` are in world coordinates."""
    coordinates = (
        np.tensordot(affine[:3, :3], np.indices(shape), 1) + affine[:3, 3, None, None, None]
    )
    return (radius >= np.linalg.norm(coordinates.T - center, axis=-1).T).astype(np.uint8)


def make_anatomical_scan(data, affine):
    return Scan(data, "xyz", affine, "mm", anatomical=True)


def compute_dice(first, second):
    first, second = np.asarray(first) > 0, np.asarray(second) > 0
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def write_dicom(path, pixels, position=None, orientation=(1, 0, 0, 0, 1, 0), **fields):
    """Write a CT slice, or several frames, with a rescale intercept of -1024."""
    import pydicom
    from pydicom.uid import CTImageStorage, generate_uid

    dataset = pydicom.Dataset()
    dataset.SOPClassUID = CTImageStorage
    dataset.SOPInstanceUID = generate_uid()
    dataset.Modality = "CT"
    dataset.SeriesInstanceUID = "1.2.3"
    dataset.PixelSpacing = [0.5, 0.25]
    dataset.RescaleSlope = 1
    dataset.RescaleIntercept = -1024
    if position is not None:
        dataset.ImagePositionPatient = [round(float(value), 4) for value in position]
        dataset.ImageOrientationPatient = [round(float(value), 6) for value in orientation]
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
    for name, value in fields.items():
        setattr(dataset, name, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def write_lif(path, images, outer_dimension_id=3):
    """Named uint16 volumes with voxels of 2 x 0.5 x 0.5 µm. The DimID of z is 3."""
    elements = ""
    blocks = b""
    for number, (name, data) in enumerate(images.items()):
        dimension_ids = (outer_dimension_id, 2, 1)
        axes = zip(dimension_ids, data.shape, data.strides, (2e-6, 5e-7, 5e-7), strict=True)
        dimensions = "".join(
            f'<DimensionDescription DimID="{axis}" NumberOfElements="{length}" Origin="0" '
            f'Length="{step * (length - 1)}" Unit="m" BitInc="0" BytesInc="{stride}"/>'
            for axis, length, stride, step in axes
        )
        elements += (
            f'<Element Name="{name}"><Data><Image><ImageDescription><Channels><ChannelDescription '
            'DataType="0" ChannelTag="0" Resolution="16" NameOfMeasuredQuantity="" Min="0" '
            'Max="65535" Unit="" LUTName="Gray" IsLUTInverted="0" BytesInc="0" BitInc="0">'
            "<ChannelProperty><Key>DyeName</Key><Value>Leica/DAPI</Value></ChannelProperty>"
            f"</ChannelDescription></Channels><Dimensions>{dimensions}</Dimensions>"
            f'</ImageDescription></Image></Data><Memory Size="{data.nbytes}" '
            f'MemoryBlockID="MemBlock_{number}"/><Children/></Element>'
        )
        block = f"MemBlock_{number}"
        blocks += struct.pack("<IIBQBI", 0x70, 14 + 2 * len(block), 42, data.nbytes, 42, len(block))
        blocks += block.encode("utf-16-le") + data.tobytes()
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Data/><Memory Size="0" '
        f'MemoryBlockID="MemBlock_x"/><Children>{elements}</Children></Element>'
        "</LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 5 + 2 * len(xml), 42, len(xml))
    path.write_bytes(header + xml.encode("utf-16-le") + blocks)


def write_zarr_image(group, levels, axes="yx", unit="micrometer", **metadata):
    """An OME-Zarr 0.4 pyramid whose pixels are 0.5 wide, and twice that at each further level."""
    axis_types = {"t": "time", "c": "channel"}
    axes_metadata = [
        {"name": axis_code, "type": axis_types[axis_code]}
        if axis_code in axis_types
        else {"name": axis_code, "type": "space", "unit": unit}
        for axis_code in axes
    ]
    datasets = []
    for level, data in enumerate(levels):
        group.create_array(str(level), data=data)
        scale = [0.5 * 2**level if axis_code in "yx" else 1.0 for axis_code in axes]
        transforms = [{"type": "scale", "scale": scale}]
        datasets.append({"path": str(level), "coordinateTransformations": transforms})
    pyramid = {"version": "0.4", "axes": axes_metadata, "datasets": datasets}
    group.attrs.update({"multiscales": [pyramid], **metadata})
