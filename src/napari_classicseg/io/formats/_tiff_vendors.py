"""The metadata that microscope and slide scanner vendors write into their TIFF dialects."""

from typing import TYPE_CHECKING
from xml.etree import ElementTree

from ...core.units import get_unit_ratio, get_unit_symbol

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPageSeries

_ZEISS_WIDTH = 1024  # Zeiss gives the pixel size that an image of this width would have.
#: In these kinds of series, all but the first are thumbnails, overviews or the slide's label.
_SINGLE_IMAGE_KINDS = ("svs", "ndpi", "qpi")


def list_image_indices(file: TiffFile) -> list[int]:
    """The indices in `file.series` that are not thumbnails, overviews or a slide's label."""
    if file.series[0].kind in _SINGLE_IMAGE_KINDS:
        return [0]
    if file.series[0].kind == "scn":
        return _list_scn_regions(file) or [0]
    return [i for i, series in enumerate(file.series) if i == 0 or not series.keyframe.is_reduced]


def read_vendor_spacing(file: TiffFile, index: int) -> tuple[dict[str, float], str]:
    """Return the spacing of series `index` by axis code, which may be empty, and its unit."""
    series = file.series[index]
    nanometers = _read_electron_microscope_spacing(file, series)
    if nanometers:
        return nanometers, "nm"
    if series.kind == "scn":
        return _read_scn_spacing(_list_scn_images(file)[index], series), "µm"
    plane = (file.metaseries_metadata or {}).get("PlaneInfo", {})
    if plane.get("spatial-calibration-state"):
        spacing = {
            axis_code: float(plane[f"spatial-calibration-{axis_code}"]) for axis_code in "yx"
        }
        return spacing, get_unit_symbol(plane.get("spatial-calibration-units", ""))
    # tifffile reports a vendor's calibration in micrometers, and a printer's in inches or cm.
    if series.kind in ("ome", "imagej"):
        return {}, "µm"
    keys = [key for key in "ZYX" if series.coord_units.get(key) == "micrometer"]
    scales = series.coord_scales if "X" in keys else {}
    return {key.lower(): abs(scales[key]) for key in keys if scales.get(key)}, "µm"


def _read_electron_microscope_spacing(file: TiffFile, series: TiffPageSeries) -> dict[str, float]:
    """Return the pixel size of an FEI, Zeiss or TVIPS image in nanometers, by axis code."""
    page = series.keyframe
    fei = (file.fei_metadata or {}).get("Scan", {})
    zeiss = file.sem_metadata or {}
    tvips = file.tvips_metadata or {}
    header_values = zeiss.get("", ())
    width = 0.0
    height = 0.0
    if page.is_fei and fei.get("PixelWidth"):
        width = fei["PixelWidth"] * 1e9
        height = fei["PixelHeight"] * 1e9
    elif page.is_sem and zeiss.get("ap_image_pixel_size"):
        _, size, unit = zeiss["ap_image_pixel_size"]
        width = size * (get_unit_ratio(get_unit_symbol(unit), "nm") or 0)
    elif page.is_sem and len(header_values) > 3:
        width = header_values[3] * 1e9 * _ZEISS_WIDTH / page.imagewidth
    elif page.is_tvips and tvips.get("PixelSizeX"):
        width = tvips["PixelSizeX"]
        height = tvips["PixelSizeY"]
    return {"x": width, "y": height or width} if width > 0 else {}


def read_vendor_times(series: TiffPageSeries) -> tuple[float, ...]:
    """Return the time of each frame of an LSM or STK series, in seconds."""
    if series.kind not in ("lsm", "stk"):
        return ()
    return tuple(map(float, series.coords.get("T", ())))


def read_vendor_channel_names(file: TiffFile, index: int) -> list[str]:
    """Return the channel names of a QPTIFF, SCN or LSM series, and none for other kinds."""
    series = file.series[index]
    if series.kind == "qpi":
        descriptions = [page.aspage().description for page in series if page is not None]
        return [ElementTree.fromstring(text).findtext("Name", "") for text in descriptions]
    if series.kind == "scn":
        channels = _list_scn_images(file)[index].iterfind(".//{*}channelSettings/{*}channel")
        return [channel.get("name", "") for channel in channels]
    if series.kind == "lsm":
        return list((file.lsm_metadata or {}).get("ChannelColors", {}).get("ColorNames", ()))
    return []


def _parse_scn(file: TiffFile) -> ElementTree.Element:
    return ElementTree.fromstring(file.scn_metadata or "<scn/>")


def _list_scn_images(file: TiffFile) -> list[ElementTree.Element]:
    """One `image` element for each of `file.series`."""
    images = _parse_scn(file).iterfind("{*}collection/{*}image")
    return [image for image in images if image.find("{*}pixels/{*}dimension") is not None]


def _list_scn_regions(file: TiffFile) -> list[int]:
    """The indices of the scanned regions. An overview's view is as large as the whole slide."""
    slide_sizes = _list_extents(_parse_scn(file), "{*}collection")
    return [
        index
        for index, image in enumerate(_list_scn_images(file))
        if _list_extents(image, "{*}view") != slide_sizes
    ]


def _list_extents(parent: ElementTree.Element, tag: str) -> list[tuple[float, float]]:
    """The height and width of each child `tag`, in nanometers."""
    children = parent.iterfind(tag)
    return [(float(child.get("sizeY", 0)), float(child.get("sizeX", 0))) for child in children]


def _read_scn_spacing(image: ElementTree.Element, series: TiffPageSeries) -> dict[str, float]:
    """Return the spacing of a Leica SCN image in micrometers, by axis code."""
    view = image.find("{*}view")
    if view is None:
        return {}
    nanometers = {
        "z": float(view.get("spacingZ", 0)),
        "y": float(view.get("sizeY", 0)) / series.keyframe.imagelength,
        "x": float(view.get("sizeX", 0)) / series.keyframe.imagewidth,
    }
    return {axis_code: step / 1000 for axis_code, step in nanometers.items() if step > 0}
