"""The metadata that ImageJ, OME and microscope vendors store in a TIFF."""

import numpy as np
import pytest
import tifffile
from helpers.file_factories import TZCYX_STACK
from helpers.phantoms import BALL, DISC
from PIL import Image as PillowImage

import napari_classicseg as cs
from napari_classicseg.core.notices import get_warnings
from napari_classicseg.core.units import LENGTH_UNITS
from napari_classicseg.io.discovery import find_images, read_all_images

OME_START_TAG = (
    '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.usefixtures("in_memory_and_lazy")
@pytest.mark.parametrize("coefficients", [(-32768, 1), (-10, 0.5), (1, 2, 0.25)])
def test_imagej_calibration_is_applied(path, coefficients):
    stored = np.array([[31768, 33168], [0, 65535]], np.uint16)
    curve = {"cf": len(coefficients) - 2} | {
        f"c{power}": coefficient for power, coefficient in enumerate(coefficients)
    }
    tifffile.imwrite(path, stored, imagej=True, metadata=curve)
    assert np.allclose(cs.read(path).data, np.polyval(coefficients[::-1], stored.astype(float)))


@pytest.mark.parametrize(
    ("unit", "resolution", "resolution_unit"),
    [("\\u03BCm", 2, "none"), ("\\u00B5m", 2, "none"), ("um", 20_000, "centimeter")],
)
def test_all_imagej_spellings_of_micrometer_are_read(path, unit, resolution, resolution_unit):
    description = f"ImageJ=1.54\nunit={unit}\n"
    options = {
        "resolution": (resolution, resolution),
        "resolutionunit": resolution_unit,
        "metadata": None,
    }
    tifffile.imwrite(path, DISC, description=description, **options)
    assert (cs.read(path).spacing, cs.read(path).unit) == ((0.5, 0.5), "µm")


@pytest.mark.usefixtures("in_memory_and_lazy")
def test_color_table_is_applied_unless_it_is_a_display_ramp(path):
    ramp = np.arange(256) * 257
    for data, table in (
        (DISC, [0 * ramp, ramp, 0 * ramp]),
        (DISC, [ramp[::-1]] * 3),
        (DISC.astype(np.uint16), [np.arange(65536)] * 3),
    ):
        tifffile.imwrite(path, data, photometric="palette", colormap=np.array(table, np.uint16))
        assert np.array_equal(cs.read(path).data, DISC)
    photograph = PillowImage.fromarray(np.dstack([DISC, DISC[::-1], DISC[:, ::-1]]))
    for pillow_image in (
        photograph.quantize(256),
        photograph.quantize(9),
        photograph.convert("CMYK"),
    ):
        pillow_image.save(path)
        assert np.array_equal(cs.read(path).data, pillow_image.convert("RGB"))


def test_electron_microscope_pixel_size_is_read(path):
    fei = "[Scan]\r\nPixelWidth=3.5e-009\r\nPixelHeight=4e-009\r\n"
    zeiss = "0\r\n0\r\n0\r\n2.0e-009\r\n1\r\nAP_WIDTH\r\nWidth = 2.048 um\r\n"
    newer = "0\r\nAP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 1.5 um\r\n"
    parts = [("old", tifffile.TIFF.TVIPS_HEADER_V1), ("new", tifffile.TIFF.TVIPS_HEADER_V2)]
    tvips = np.zeros(1, parts)
    tvips["old"]["Version"] = 2
    tvips["new"][["Magic", "PixelSizeX", "PixelSizeY"]] = 0xAAAAAAAA, 1.25, 1.25
    for tag, spacing in (
        ((34682, "s", 0, fei), (4, 3.5)),
        ((34118, "s", 0, zeiss), (2048 / 64, 2048 / 64)),
        ((34118, "s", 0, newer), (1500, 1500)),
        ((37706, "B", tvips.nbytes, tvips.tobytes()), (1.25, 1.25)),
    ):
        tifffile.imwrite(path, DISC, extratags=[tag])
        assert (cs.read(path).spacing, cs.read(path).unit) == (pytest.approx(spacing), "nm")


def test_ome_and_imagej_channel_names_and_times_are_read(path):
    movie = TZCYX_STACK[0, :3, :2]
    planes = {"DeltaT": [0, 1, 2e3, 2001, 3e4, 30001], "DeltaTUnit": ["ms"] * 6}
    metadata = {"axes": "TCYX", "Channel": {"Name": ["DAPI", "α-tubulin"]}, "Plane": planes}  # noqa: RUF001
    tifffile.imwrite(path, movie, ome=True, metadata=metadata)
    assert cs.read(path).channel_names == tuple(metadata["Channel"]["Name"])
    assert cs.read(path).times == (0, 2, 30)
    tifffile.imwrite(path, movie, ome=True, metadata={"axes": "TCYX", "TimeIncrement": 5})
    assert cs.read(path).time_step == 5
    metadata = {"axes": "TCYX", "Labels": ["DAPI", "GFP"] * 3, "finterval": 2, "tunit": "min"}
    tifffile.imwrite(path, movie, imagej=True, metadata=metadata)
    assert (cs.read(path).channel_names, cs.read(path).time_step) == (("DAPI", "GFP"), 120)
    metadata["Labels"] = [f"plane {number}" for number in range(6)]
    tifffile.imwrite(path, movie, imagej=True, metadata=metadata)
    assert cs.read(path).channel_names == ()


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".nii.gz", ".ome.zarr"])
def test_a_stack_without_a_slice_distance_has_no_physical_volume(path, suffix):
    metadata = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, BALL, ome=True, metadata=metadata)
    scan = cs.read(path)
    assert scan.guessed_stack
    assert scan.unit not in LENGTH_UNITS
    assert "frames" in get_warnings(scan.notices)[0]
    frames = scan.corrected("tyx")
    slices = scan.corrected(spacing=(3, 0.5, 0.5))
    assert (frames.spacing, frames.unit, slices.unit) == ((0.5, 0.5), "µm", "µm")
    assert not any(corrected.guessed_stack or corrected.notices for corrected in (frames, slices))
    assert scan.corrected("zyx").unit not in LENGTH_UNITS
    assert frames.corrected("zyx").unit not in LENGTH_UNITS
    cs.write_labels(path.with_name(f"b{suffix}"), BALL, scan)
    labels = cs.read(path.with_name(f"b{suffix}"))
    assert (labels.spacing, labels.unit, labels.plane_unit) == (scan.spacing, scan.unit, "µm")


def test_pages_without_metadata_are_a_guessed_stack(path):
    tifffile.imwrite(path, BALL, metadata=None)
    assert cs.read(path).guessed_stack
    assert not cs.read(path).corrected("zyx").notices


def build_ome_xml(files):
    """Return the OME-XML of a five-slice volume. `files` names the file of each slice."""
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="{files[:z].count(name)}" PlaneCount="1">'
        f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for z, name in enumerate(files)
    )
    return (
        f'{OME_START_TAG}><Image ID="Image:0">'
        '<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" '
        'SizeX="24" SizeY="20" SizeZ="5" SizeC="1" SizeT="1" PhysicalSizeX="0.5" '
        f'PhysicalSizeY="0.5" PhysicalSizeZ="2"><Channel ID="Channel:0:0"/>{planes}</Pixels>'
        "</Image></OME>"
    )


@pytest.mark.usefixtures("in_memory_and_lazy")
@pytest.mark.parametrize("metadata_file", ["ball.companion.ome", "z0.ome.tif", "each"])
def test_a_set_of_files_is_one_volume(tmp_path, metadata_file):
    volume = TZCYX_STACK[0, :, 0]
    names = [f"z{z}.ome.tif" for z in range(5)]
    for name, plane in zip(names, volume, strict=True):
        attributes = f'MetadataFile="{metadata_file}" UUID="urn:uuid:{metadata_file}"'
        link = f"{OME_START_TAG}><BinaryOnly {attributes}/></OME>"
        text = build_ome_xml(names) if metadata_file in (name, "each") else link
        tifffile.imwrite(tmp_path / name, plane, description=text, metadata=None)
    if metadata_file.startswith("ball"):
        (tmp_path / metadata_file).write_text(build_ome_xml(names))
    (source,) = find_images(tmp_path).images
    assert sorted(source.files) == sorted(tmp_path.iterdir())
    for opened_path in (tmp_path, *source.files):
        (scan,) = read_all_images(opened_path)
        assert (scan.name, scan.spacing) == (source.name, (2, 0.5, 0.5))
        assert np.array_equal(scan.data, volume)
    (tmp_path / names[3]).unlink()
    with pytest.raises(cs.InputError, match="missing"):
        cs.read(tmp_path)


def test_a_renamed_file_is_read_as_before(tmp_path):
    text = build_ome_xml(["old.ome.tif"] * 5)
    tifffile.imwrite(
        tmp_path / "old.ome.tif", TZCYX_STACK[1, :, 0], description=text, metadata=None
    )
    tifffile.imwrite(
        tmp_path / "new.ome.tif", TZCYX_STACK[0, :, 0], description=text, metadata=None
    )
    assert len(find_images(tmp_path).images) == 2
    assert np.array_equal(cs.read(tmp_path / "new.ome.tif").data, TZCYX_STACK[0, :, 0])
    (tmp_path / "old.ome.tif").unlink()
    assert cs.read(tmp_path / "new.ome.tif").spacing == (2, 0.5, 0.5)


@pytest.mark.parametrize("name", ["a.svs", "a.ome.tif", "a.ome.btf", "a.tf8"])
def test_pyramid_levels_are_lazy_and_have_common_world_coordinates(tmp_path, name):
    full = np.dstack([DISC, DISC // 2, DISC // 3]).repeat(4, 0).repeat(4, 1)
    options = {"tile": (32, 32), "compression": "zlib", "photometric": "rgb"}
    with tifffile.TiffWriter(tmp_path / name, bigtiff=True, ome=name != "a.svs") as file:
        if name == "a.svs":
            description_options = {
                "description": "Aperio Image Library\n256x192|MPP = 0.2500",
                "metadata": None,
            }
            file.write(full, **options, **description_options)
            file.write(full[::8, ::8], **description_options)
            file.write(full[::4, ::4], **options, **description_options)
            file.write(full[:9, :9], subfiletype=1, description="Aperio\nlabel 9x9", metadata=None)
        else:
            sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
            file.write(full, subifds=1, metadata=sizes, **options)
            file.write(full[::4, ::4], subfiletype=1, **options)
    (scan,) = read_all_images(tmp_path / name)
    assert (scan.spacing, scan.unit, scan.rgb) == ((0.25, 0.25), "µm", True)
    assert not isinstance(scan.levels[0], np.ndarray)
    coarse = cs.read(tmp_path / name, level=1)
    assert np.array_equal(coarse.data, full[::4, ::4])
    assert np.allclose(coarse.world_affine @ [0, 1, 1], scan.world_affine @ [1.5, 5.5, 1])
    with pytest.raises(cs.InputError, match="level is 2"):
        scan.select_level(2)

    # Outlines are in the pixels of the finest level, as is a mask of that size.
    cs.write_labels(tmp_path / "a.geojson", DISC > 110, coarse)
    assert np.array_equal(cs.read_onto(tmp_path / "a.geojson", scan).data, full[..., 0] > 110)
    PillowImage.fromarray(full[..., 0] > 110).save(tmp_path / "mask.png")
    assert np.array_equal(cs.read_onto(tmp_path / "mask.png", coarse).data > 0, DISC > 110)
