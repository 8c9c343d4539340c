"""The napari reader and the File menu's commands: files and scans as layers with their spacing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import napari
import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Layer
from napari.types import FullLayerData
from napari.utils.notifications import show_error
from qtpy.QtWidgets import QFileDialog, QWidget

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.scan import Scan, create_scale_affine
from ...io import registry
from ...io.alignment import read_onto
from ...io.discovery import list_images
from ...io.formats.ome_zarr import GROUP_METADATA_FILES
from ...io.label_detection import read_image_or_labels
from ...io.registry import ImageFile, detect_format, get_formats_by_suffix
from .grid import Grid
from .layer_metadata import METADATA_KEY, LayerMetadata, get_napari_unit

CHANNEL_COLORMAPS = ("blue", "green", "magenta", "yellow", "cyan", "red")


def create_layer_data(
    scan: Scan, layer_type: str = "image", image_file: ImageFile | None = None
) -> list[FullLayerData]:
    """Return napari's (data, options, layer_type) tuples for `scan`, with the time axes first.

    Each channel gets its own layer, unless the scan is RGB. `layer_type` is "image" or "labels",
    and `image_file` is the file that `scan` was read from.
    """
    axes, matrix = _compute_display_geometry(scan)
    is_reoriented = scan.anatomical or axes != scan.label_axes
    is_split = scan.channel_count > 1 and not scan.rgb
    layers = []
    for channel in range(scan.channel_count if is_split else 1):
        layer_scan = scan if scan.rgb else scan.select_channel(channel)
        levels = [
            _to_display_order(data, scan, axes) for data in (layer_scan.data, *layer_scan.levels)
        ]
        is_multiscale = len(levels) > 1
        metadata = LayerMetadata.from_scan(
            layer_scan,
            image_file,
            axes=axes,
            shape=levels[0].shape[: len(axes)],
            file_axes=scan.label_axes if is_reoriented else "",
            matrix=matrix,
            channel=channel if is_split else None,
            has_file_affine=scan.anatomical or image_file is not None,
        )
        options = _create_placement(matrix, axes, scan.plane_unit or scan.unit)
        options["name"] = _format_channel_name(scan, channel) if is_split else scan.name
        options["metadata"] = {METADATA_KEY: metadata, **_get_label_metadata(scan)}
        options["multiscale"] = is_multiscale
        if layer_type == "image":
            options["rgb"] = scan.rgb
            if is_split:
                options["colormap"] = CHANNEL_COLORMAPS[channel % len(CHANNEL_COLORMAPS)]
                options["blending"] = "additive"
        layers.append((levels if is_multiscale else levels[0], options, layer_type))
    return layers


def _to_display_order(data: Array, scan: Scan, display_axes: str) -> Array:
    """Transpose one channel of `scan`, or its RGB data, to `display_axes` with the colors last."""
    if scan.rgb:
        data = np.moveaxis(data, scan.axes.index("c"), -1)
    file_axes = scan.label_axes
    order = sorted(range(len(file_axes)), key=lambda axis: display_axes.index(file_axes[axis]))
    return data.transpose(*order, *range(len(order), data.ndim))


def _format_channel_name(scan: Scan, channel: int) -> str:
    """Return a layer name with the channel at one end, as napari elides the middle of names."""
    if scan.channel_names:
        return f"{scan.channel_names[channel]} · {scan.name}"
    return f"{scan.name} channel {channel}"


def _get_label_metadata(scan: Scan) -> dict[str, object]:
    """Return the layer metadata "names" and "recipe" of a label file, where it has them."""
    metadata = {"names": dict(scan.names), "recipe": scan.recipe}
    return {key: value for key, value in metadata.items() if value}


def _compute_display_geometry(scan: Scan) -> tuple[str, np.ndarray]:
    """Return the axis codes of a scan's layers, and their homogeneous matrix to the world."""
    if scan.anatomical:
        spatial_codes, spatial_matrix = _compute_radiological_geometry(scan)
    else:
        spatial_codes = scan.spatial_axis_codes
        spatial_matrix = scan.world_affine
    time_axis_count = scan.axes.count("t")
    axes = "t" * time_axis_count + spatial_codes
    matrix = np.eye(len(axes) + 1)
    matrix[time_axis_count:, time_axis_count:] = spatial_matrix
    return axes, matrix


def _compute_radiological_geometry(scan: Scan) -> tuple[str, np.ndarray]:
    """Return the spatial axis codes closest to superior, posterior and left, and their matrix.

    The matrix keeps the center of the volume but omits the rotation, because napari cannot slice
    an oblique grid. The true affine is kept in the layer's `LayerMetadata`.
    """
    from scipy.optimize import linear_sum_assignment

    # The rows of the affine are right, anterior and superior.
    to_display = scan.world_affine[[2, 1, 0]] * [[1], [-1], [-1]]
    world_axes, scan_axes = linear_sum_assignment(-np.abs(to_display[:, :-1]) / scan.spacing)
    scale = np.copysign(np.take(scan.spacing, scan_axes), to_display[world_axes, scan_axes])
    center = (np.array(scan.shape) - 1) / 2
    translation = (to_display @ [*center, 1])[world_axes] - scale * center[scan_axes]
    codes = "".join(scan.spatial_axis_codes[axis] for axis in scan_axes)
    return codes, create_scale_affine(scale, translation)


def _create_placement(matrix: np.ndarray, axes: str, unit: str) -> dict[str, object]:
    """Return layer keywords for `matrix`: `scale` and `translate` if possible, or else `affine`."""
    options: dict[str, object] = {
        "units": tuple("pixel" if code == "t" else get_napari_unit(unit) for code in axes),
        "axis_labels": tuple(axes),
    }
    scale = np.diag(matrix)[:-1]
    if np.array_equal(matrix[:-1, :-1], np.diag(scale)):
        return options | {"scale": scale, "translate": matrix[:-1, -1]}
    return options | {"affine": matrix.copy()}


def read_layers(paths: str | Path | Sequence[str | Path]) -> list[FullLayerData]:
    """Return layer data for every image in the given files or directories.

    A file of outlines, such as ImageJ ROIs, is rasterized on an image in the current viewer.
    """
    if isinstance(paths, str | Path):
        paths = [paths]
    layers = []
    seen_images = set()
    for path in map(Path, paths):
        file_format = detect_format(path)
        if file_format and file_format.rasterize:
            layers.append(_read_outlines(path))
            continue
        image_files = list_images(path)
        for image_file in image_files:
            if image_file in seen_images:  # The user may have selected all files of one series.
                continue
            seen_images.add(image_file)
            memory_limit = registry.MAX_IN_MEMORY_BYTES // len(image_files)
            scan = read_image_or_labels(image_file, memory_limit)
            layer_type = "labels" if scan.holds_labels else "image"
            layers += create_layer_data(scan, layer_type, image_file)
    return layers


def _read_outlines(path: Path) -> FullLayerData:
    """Rasterize the outlines in `path` on a selected Image layer, or else on the topmost one."""
    viewer = napari.current_viewer()
    candidates = [*viewer.layers, *viewer.layers.selection] if viewer is not None else []
    image_layers = [layer for layer in candidates if isinstance(layer, ImageLayer)]
    if not image_layers:
        raise InputError(
            f"{path.name} holds outlines, which need their image. Open the image first."
        )
    grid = Grid.of([image_layers[-1]])
    labels = read_onto(path, grid.scan)
    metadata = grid.metadata | _get_label_metadata(labels)
    options = {**grid.placement, "name": path.stem, "metadata": metadata}
    return grid.to_layer(labels.data), options, "labels"


def get_reader(path: str | list[str]) -> Callable[..., list[FullLayerData]] | None:
    """Implement napari's reader hook: return `read_layers` if all paths have a known format."""
    paths = [path] if isinstance(path, str) else path
    return read_layers if all(map(detect_format, map(Path, paths))) else None


def add_layers(viewer: napari.Viewer, layer_data: Sequence[FullLayerData]) -> list[Layer]:
    return [viewer.add_layer(Layer.create(*arguments)) for arguments in layer_data]


def open_files_with_dialog(viewer: napari.Viewer, parent: QWidget | None = None) -> list[Layer]:
    """Ask for files, add their layers to `viewer`, and return those layers.

    A file dialog cannot select directories too, so an OME-Zarr is selected by its metadata file.
    """
    suffixes = sorted(
        suffix
        for suffix, file_format in get_formats_by_suffix().items()
        if file_format.read or file_format.rasterize
    )
    patterns = " ".join([*(f"*{suffix}" for suffix in suffixes), *GROUP_METADATA_FILES])
    file_names, _ = QFileDialog.getOpenFileNames(
        parent,
        "Open with spacing",
        filter=f"Images, or an OME-Zarr's zarr.json ({patterns});;DICOM or any file (*)",
        options=QFileDialog.Option.HideNameFilterDetails,
    )
    paths = [
        path.parent if path.name in GROUP_METADATA_FILES else path for path in map(Path, file_names)
    ]
    return add_layers(viewer, read_layers(paths))


@contextmanager
def notify_input_errors() -> Iterator[None]:
    """Show an `InputError` from the block as a napari notification instead of raising it."""
    try:
        yield
    except InputError as error:
        show_error(str(error))


def open_with_spacing() -> None:
    """Run the menu command that opens files."""
    with notify_input_errors():
        open_files_with_dialog(napari.current_viewer())


def open_directory_with_spacing() -> None:
    """Run the menu command that opens a DICOM or OME-Zarr directory."""
    directory = QFileDialog.getExistingDirectory(None, "Open a DICOM or OME-Zarr folder")
    if directory:
        with notify_input_errors():
            add_layers(napari.current_viewer(), read_layers(directory))
