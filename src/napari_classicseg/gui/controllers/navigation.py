"""Open the other images of a directory, and the images that a session file refers to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Layer

from ...batch.calibration import create_loader
from ...batch.inputs import BatchInput, ReadOverrides
from ...core.errors import InputError
from ...io.discovery import find_images, list_images
from ...pipeline.calibration import ScanLoader
from ...workspace.active_image import ActiveImage, format_annotation_key, format_image_name
from ...workspace.session_file import Session, StoredImage
from ..layers.channel_groups import (
    find_channel_tokens,
    get_image_layers,
    get_layer_paths,
    set_pixel_size,
)
from ..layers.grid import Grid
from ..layers.layer_metadata import get_layer_metadata
from ..layers.preview import set_visible
from ..layers.provenance import get_provenance
from ..layers.reader import add_layers, create_layer_data
from ..layers.result_export import get_batch_read_options
from ..widgets.read_overrides_form import parse_spacing
from .source import SourceController


def _get_current_key(image: StoredImage) -> str:
    """Return the annotation key of `image`, which changes when its directory is moved."""
    if not image.paths:
        return image.key
    image_name = format_image_name(Path(image.paths[0]), image.series)
    return format_annotation_key(image_name, image.shape)


def _list_directory_images(paths: Sequence[Path]) -> list[tuple[tuple[Path, ...], int]]:
    """Return the channel files and the series index of each image in the directory of `paths`.

    `paths` are the channel files of one image. The files of the other images are grouped by
    the same channel tokens. Files whose name ends in "_labels" are skipped.
    """
    tokens = find_channel_tokens(paths) or [""]
    first_token = tokens[0]
    images = []
    for image_file in find_images(paths[0].parent, recursive=False).images:
        if first_token not in image_file.path.name or image_file.name.endswith("_labels"):
            continue
        path = image_file.path.resolve()
        if first_token:
            prefix, _, suffix = path.name.rpartition(first_token)
        else:
            prefix = path.name
            suffix = ""
        channel_paths = tuple(path.with_name(prefix + token + suffix) for token in tokens)
        images.append((channel_paths, image_file.series))
    return images


def create_sibling_loaders(current_image: StoredImage) -> list[ScanLoader]:
    """Return a loader for each other image in the directory, with the same read options."""
    paths = tuple(map(Path, current_image.paths))
    if not paths or not paths[0].parent.is_dir():
        return []
    read_options = dict(current_image.reading)
    if "spacing" in read_options:
        read_options["spacing"] = parse_spacing(read_options["spacing"])
    channel_tokens = tuple(find_channel_tokens(paths))
    loaders = []
    for sibling_paths, series in _list_directory_images(paths):
        if (sibling_paths, series) == (paths, current_image.series):
            continue
        name = sibling_paths[0].name
        sibling = BatchInput(
            name=name,
            stem=name,
            paths=sibling_paths,
            parts=tuple((path,) for path in sibling_paths),
            series=series,
            channels=channel_tokens,
        )
        loaders.append(create_loader(sibling, ReadOverrides(**read_options)))
    return loaders


class NavigationController:
    """Switches the Workbench between image files, and records how each of them was read."""

    def __init__(self, viewer: Viewer, source_controller: SourceController) -> None:
        self._viewer = viewer
        self._source_controller = source_controller
        #: The layers that this controller opened. They are removed when another image is shown.
        self._opened_layers: list[Layer] = []
        self.visited_images: dict[str, StoredImage] = {}  #: By annotation key.

    @property
    def current_paths(self) -> list[Path]:
        """The files of the current image."""
        return get_layer_paths(self._source_controller.layers)

    def record_image(self, active_image: ActiveImage, layer_grid: Grid) -> StoredImage:
        """Add the paths and read options of `active_image` to `visited_images`, and return them."""
        paths = tuple(str(path.resolve()) for path in self.current_paths)
        read_options = get_batch_read_options(layer_grid, self._source_controller.pyramid_level)
        stored_image = StoredImage(
            active_image.annotation_key,
            active_image.scan.label_shape,
            paths,
            layer_grid.layer_metadata.series,
            read_options,
        )
        self.visited_images[active_image.annotation_key] = stored_image
        return stored_image

    def show_adjacent_image(self, offset: int, current_image: StoredImage) -> None:
        """Show the image `offset` positions later in the directory, with the same read options.

        The index wraps around at both ends of the directory.
        """
        paths = [Path(path) for path in current_image.paths]
        if not paths:
            raise InputError("This image is not from a file, so it has no directory. Open a file.")
        images = _list_directory_images(paths)
        current_entry = (tuple(paths), current_image.series)
        if not set(images) - {current_entry}:
            raise InputError(f"There is no other image in {paths[0].parent}.")
        index = images.index(current_entry) if current_entry in images else 0
        adjacent_paths, series = images[(index + offset) % len(images)]
        self.show_image(adjacent_paths, series, current_image.reading)

    def reopen_session_image(self, session: Session) -> tuple[Session, list[str]]:
        """Show the first image of `session`. If its files are missing, use the current image.

        Returns the session with its annotation keys updated, and notices for the user.
        """
        for image in session.images:
            if image.paths:
                key = _get_current_key(image)
                session = session.with_image_key(image.key, key)
                self.visited_images[key] = replace(image, key=key)
        if not session.images:
            return session, []
        image = session.images[0]
        paths = [Path(path) for path in image.paths]
        if paths and all(path.exists() for path in paths):
            self.show_image(paths, image.series, image.reading)
            return session, []
        session = self._move_session_to_active_image(session, image)
        return session, ["Its own file was not found, so it is on this image."]

    def _move_session_to_active_image(self, session: Session, image: StoredImage) -> Session:
        """Reassign the annotations of `image` to the active image, which must have its shape."""
        layer_grid = self._source_controller.sync_workspace()
        active_image = self._source_controller.active_image
        if layer_grid is None or active_image is None or layer_grid.scan.label_shape != image.shape:
            location = image.paths[0] if image.paths else "an image that was not from a file"
            raise InputError(
                f"The work was made on {location}. Open that image, and then the work."
            )
        return session.with_image_key(_get_current_key(image), active_image.annotation_key)

    def show_image(
        self, paths: Sequence[Path], series: int, read_options: Mapping[str, Any]
    ) -> None:
        """Make the image whose channel files are `paths` the active image.

        `read_options` has the format of `get_batch_read_options`.
        """
        layers_by_file = [self._get_or_open_layers(path, series) for path in paths]
        self._select_layers(layers_by_file)
        self._apply_read_options(layers_by_file[0][0], read_options)
        self._source_controller.form.invalidate_grid()
        self._source_controller.sync_workspace()

    def _select_layers(self, layers_by_file: list[list[ImageLayer]]) -> None:
        """Show and select the layers of one image, and hide or remove those of the previous."""
        source_form = self._source_controller.form
        new_layers = [layer for layers in layers_by_file for layer in layers]
        for layer in self._source_controller.layers:
            set_visible(layer, layer in new_layers)
        for layer in new_layers:
            set_visible(layer, True)
            layer.blending = "additive" if len(layers_by_file) > 1 else layer.blending
        source_form.image_combo.select_layer(new_layers[0])
        source_form.set_extra_layers([layer for layers in layers_by_file[1:] for layer in layers])
        for layer in self._opened_layers:
            if layer in self._viewer.layers and layer not in new_layers:
                self._viewer.layers.remove(layer)
        self._opened_layers = [layer for layer in self._opened_layers if layer in new_layers]

    def _apply_read_options(self, layer: ImageLayer, read_options: Mapping[str, Any]) -> None:
        """Apply the axes, spacing and pyramid level of `read_options` to the selected `layer`."""
        source_form = self._source_controller.form
        overrides_form = source_form.read_overrides_form
        layer_grid = source_form.grid
        assert layer_grid is not None
        scan_axes = layer_grid.scan.axes
        if read_options.get("axes", scan_axes) != scan_axes:
            # The options list the axes in the scan's order, and the form in the layer's order.
            new_codes = dict(zip(scan_axes, read_options["axes"], strict=False))
            layer_axes = get_layer_metadata(layer).axes
            overrides_form.set_axes("".join(new_codes[code] for code in layer_axes))
        if "spacing" in read_options:
            self._apply_spacing(layer, parse_spacing(read_options["spacing"]), read_options["unit"])
        level_combo = overrides_form.level_combo
        level_combo.setCurrentIndex(min(read_options.get("level", 0), level_combo.count() - 1))

    def _apply_spacing(self, layer: ImageLayer, scan_spacing: Sequence[float], unit: str) -> None:
        """Set the pixel size of `layer` from `scan_spacing`, which is in the scan's axis order."""
        layer_grid = self._source_controller.form.grid
        if layer_grid is None:
            return
        scan = layer_grid.scan
        spacing_by_code = {
            scan.axes[axis]: spacing
            for axis, spacing in zip(scan.spatial_axes, scan_spacing, strict=False)
        }
        layer_axes = layer_grid.layer_metadata.axes
        layer_spacing = [spacing_by_code[code] for code in layer_axes if code in spacing_by_code]
        set_pixel_size(self._viewer, layer, layer_grid, layer_spacing, unit)

    def _get_or_open_layers(self, path: Path, series: int) -> list[ImageLayer]:
        """Return the layers of one series of a file, and open it if it has none in the viewer."""
        layers = [
            layer for layer in get_image_layers(self._viewer) if _is_read_from(layer, path, series)
        ]
        if not layers:
            image_file = next(image for image in list_images(path) if image.series == series)
            layer_data = create_layer_data(image_file.read(), "image", image_file)
            layers = add_layers(self._viewer, layer_data)
            self._opened_layers += layers
        return layers


def _is_read_from(layer: ImageLayer, path: Path, series: int) -> bool:
    """Return whether `layer` shows this series of the file, and is not a map computed from it."""
    metadata = get_layer_metadata(layer)
    if not metadata.path or get_provenance(layer):
        return False
    return (metadata.path.resolve(), metadata.series) == (path, series)
