"""`Grid`: conversion of arrays and coordinates between a scan, its layers and napari's world."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypedDict

import napari
import numpy as np
from napari.layers import Layer, Shapes
from napari.utils.transforms import CompositeAffine
from numpy.typing import ArrayLike

from ...core.arrays import Array, Window, is_lazy
from ...core.errors import InputError
from ...core.scan import Scan, create_downsampling_affine
from ...core.seeds import round_to_pixels
from ...core.validation import as_real_array, check_memory
from ...io.alignment import apply_affine_transform, has_same_grid, resample_scan
from .layer_metadata import (
    METADATA_KEY,
    LayerMetadata,
    get_base_transform,
    get_layer_metadata,
    get_layer_shape,
    get_world_matrix,
)
from .scans import broadcast_to_frames, create_scan_from_layers, has_file_geometry

if TYPE_CHECKING:
    from pint import Unit

#: The metadata keys that result layers do not inherit from their source layer.
NON_INHERITED_METADATA_KEYS = (
    "recipe",
    "names",
    "source",
    "batch",
    "classicseg stamp",
    "classicseg seeds",
    "classicseg columns",
    "classicseg step",
)


class Placement(TypedDict):
    """The keywords of a napari layer's constructor that position it in the world."""

    scale: np.ndarray
    translate: np.ndarray
    rotate: np.ndarray
    shear: np.ndarray | None
    affine: np.ndarray
    units: tuple[Unit, ...]
    axis_labels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Grid:
    """The pixels of a source layer at one pyramid level, and the geometry of results on it.

    It relates three coordinate systems:

    - Pixel coordinates are on the label axes of `scan`, in the file's order. Methods use these.
    - Layer coordinates are those of a result layer, which has the axes of the source layer. It
      omits a leading channel axis, and spans any other channel axis with one wide pixel.
    - World coordinates are napari's.

    `of`, `scan`, `pixels_of` and `probabilities_of` are public API, used by exported scripts.
    """

    scan: Scan
    layer_metadata: LayerMetadata  #: Describes a result layer.
    shape: tuple[int, ...]  #: The shape of a result layer.
    placement: Placement  #: Aligns a result layer with the source layer.
    metadata: dict[str, object]  #: The initial `metadata` dictionary of a result layer.
    #: The index of each channel in its file, or None for a channel that is a file of its own.
    channels: list[int | None]

    @classmethod
    def of(cls, layers: Sequence[Layer], level: int = 0) -> Grid:
        """Return the grid of `layers[0]` at a pyramid `level`. Other layers become channels."""
        layer = layers[0]
        source_metadata = get_layer_metadata(layer)
        axes = source_metadata.axes
        lengths = np.where([code == "c" for code in axes], 1, get_layer_shape(layer, level))
        first_axis = 1 if axes.startswith("c") else 0
        result_axes = list(range(first_axis, len(axes)))
        shape = tuple(lengths[result_axes].tolist())
        placement = _compute_placement(layer, result_axes, get_layer_shape(layer) / lengths)
        scan = create_scan_from_layers(layers, level)
        result_metadata = LayerMetadata.from_scan(
            scan,
            axes=axes[first_axis:],
            shape=shape,
            file_axes=source_metadata.file_axes,
            matrix=_compute_world_matrix(placement),
            overridden=source_metadata.overridden,
            channel_names=(),
            path=source_metadata.path,
            series=source_metadata.series,
            has_file_affine=has_file_geometry(layer),
        )
        metadata = {
            key: value
            for key, value in layer.metadata.items()
            if key not in NON_INHERITED_METADATA_KEYS
        }
        metadata[METADATA_KEY] = result_metadata
        channels = [get_layer_metadata(channel_layer).channel for channel_layer in layers]
        if scan.channel_count > len(layers):
            channels = list(range(scan.channel_count))
        return cls(scan, result_metadata, shape, placement, metadata, channels)

    @cached_property
    def matrix(self) -> np.ndarray:
        """The homogeneous matrix from layer coordinates to the world, in the layer's units."""
        return _compute_world_matrix(self.placement)

    @cached_property
    def _layer_axes(self) -> list[int]:
        """For each label axis of the scan, the index of that axis in a result layer."""
        metadata = self.layer_metadata
        return [axis for axis in metadata.scan_axis_order if metadata.axes[axis] != "c"]

    # Between the scan and a result layer

    def to_layer(self, array: Array) -> Array:
        """Return a view of `array` on the layer's axes. Extra trailing axes, such as RGB, stay."""
        extra_axes = range(len(self._layer_axes), array.ndim)
        array = array.transpose(*np.argsort(self._layer_axes), *extra_axes)
        axes = self.layer_metadata.axes
        return array[tuple(None if code == "c" else slice(None) for code in axes)]

    def from_layer(self, array: Array) -> Array:
        """Return a view of a result layer's data on the scan's label axes."""
        axes = self.layer_metadata.axes
        array = array[tuple(0 if code == "c" else slice(None) for code in axes)]
        return array.transpose(*np.argsort(np.argsort(self._layer_axes)))

    def to_layer_coordinates(self, pixels: np.ndarray | Sequence[ArrayLike]) -> np.ndarray:
        """Convert rows of pixel coordinates to rows of layer coordinates."""
        coordinates = np.zeros((len(pixels), len(self.shape)))
        coordinates[:, self._layer_axes] = np.asarray(pixels)
        return coordinates

    def to_frame_layer(
        self, array: Array, frame: int, window: Window = ()
    ) -> tuple[Array, np.ndarray]:
        """Return the data and the `translate` of a layer that shows only `array`.

        `array` has the spatial axes of one `frame`, and covers `window` if that is given.
        """
        # It has an integer for each time axis, and a slice for each spatial axis.
        frame_index = self.scan.get_frame_index(frame, self.scan.label_axes)
        starts = iter([axis_slice.start or 0 for axis_slice in window])
        corner = [index if isinstance(index, int) else next(starts, 0) for index in frame_index]
        array = array[tuple(None if isinstance(index, int) else index for index in frame_index)]
        transform = _create_base_transform(self.placement)
        return self.to_layer(array), transform(self.to_layer_coordinates([corner])[0])

    # Between the scan and the viewer

    def from_world_position(self, viewer: napari.Viewer, position: ArrayLike) -> np.ndarray:
        """Convert a position in the viewer's world to fractional pixel coordinates."""
        return self._from_world(viewer, np.append(np.asarray(position)[-len(self.shape) :], 1))

    def from_world_direction(self, viewer: napari.Viewer, direction: ArrayLike) -> np.ndarray:
        """Convert a direction in the viewer's world to an unnormalized direction in pixels."""
        return self._from_world(viewer, np.append(np.asarray(direction)[-len(self.shape) :], 0))

    def to_world_position(self, viewer: napari.Viewer | None, pixel: ArrayLike) -> np.ndarray:
        """Convert pixel coordinates to the world: in the viewer's units, or else the layer's."""
        homogeneous = [*self.to_layer_coordinates([pixel])[0], 1]
        return (self._get_viewer_matrix(viewer) @ homogeneous)[:-1]

    def _from_world(self, viewer: napari.Viewer, homogeneous: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self._get_viewer_matrix(viewer), homogeneous)[self._layer_axes]

    def _get_viewer_matrix(self, viewer: napari.Viewer | None) -> np.ndarray:
        """Return `matrix` with its output converted to the units that `viewer` displays."""
        unit_ratios = np.ones(len(self.shape) + 1)
        if viewer is not None and viewer.layers.units:
            viewer_units = viewer.layers.units[-len(self.shape) :]
            # After the source layer is deleted, the viewer's units may be incompatible.
            unit_ratios[:-1] = [
                (1 * unit).m_as(viewer_unit) if unit.is_compatible_with(viewer_unit) else 1
                for unit, viewer_unit in zip(self.placement["units"], viewer_units, strict=True)
            ]
        return self.matrix * unit_ratios[:, None]

    def _get_displayed_axes(self, viewer: napari.Viewer) -> list[int]:
        """Return the viewer's displayed dimensions as axis indices of a result layer."""
        return np.subtract(viewer.dims.displayed, viewer.dims.ndim - len(self.shape)).tolist()

    def get_displayed_window(self, viewer: napari.Viewer) -> tuple[int, Window]:
        """Return the index of the frame that `viewer` shows, and its displayed slice or volume."""
        scan = self.scan
        pixel = round_to_pixels(self.from_world_position(viewer, viewer.dims.point))
        indices = pixel.clip(0, np.subtract(scan.label_shape, 1)).tolist()
        displayed_axes = self._get_displayed_axes(viewer)
        time_indices = []
        window = []
        for code, axis, index in zip(scan.label_axes, self._layer_axes, indices, strict=True):
            if code == "t":
                time_indices.append(index)
            elif axis in displayed_axes:
                window.append(slice(None))
            else:
                window.append(slice(index, index + 1))
        frame = int(np.ravel_multi_index(time_indices, scan.time_shape)) if time_indices else 0
        return frame, tuple(window)

    def is_transposed_in(self, viewer: napari.Viewer) -> bool:
        """Return whether `viewer` shows the two axes of a plane in the opposite of scan order."""
        plane_axes = self._get_displayed_axes(viewer)[-2:]
        return [axis for axis in self._layer_axes if axis in plane_axes] == plane_axes[::-1]

    # Between the scan and any other layer

    def matches_layer(self, layer: Layer, level: int = 0) -> bool:
        """Return whether a pyramid `level` of `layer` has exactly this shape and position."""
        if self.scan.anatomical and self._has_comparable_file_geometry(layer):
            # Oblique scans are displayed without their rotation, so only the files can tell.
            other_scan = create_scan_from_layers([layer], level)
            if other_scan.anatomical and not has_same_grid(other_scan, self.scan):
                return False
        if get_layer_shape(layer, level) != self.shape:
            return False
        identity = np.eye(len(self.shape) + 1)
        return np.allclose(self._get_matrix_to_layer(layer, level), identity, atol=1e-4)

    def _has_comparable_file_geometry(self, layer: Layer) -> bool:
        """Return whether both this grid and `layer` still have the affine of a file."""
        return self.layer_metadata.has_file_affine and has_file_geometry(layer)

    def _get_matrix_to_layer(self, layer: Layer, level: int = 0) -> np.ndarray:
        """Return the matrix from layer coordinates to the data coordinates of another `layer`."""
        factors = np.divide(get_layer_shape(layer), get_layer_shape(layer, level))
        other_to_world = get_world_matrix(layer, self.placement["units"])
        other_to_world = other_to_world @ create_downsampling_affine(factors)
        # napari aligns layers by their last axes, so leading axes are dropped or set to zero.
        other_size = len(other_to_world)
        size = len(self.matrix)
        align_axes = np.eye(other_size, size, size - other_size)
        return np.linalg.solve(other_to_world, align_axes @ self.matrix)

    def to_pixel_coordinates(self, layer: Layer, coordinates: np.ndarray) -> np.ndarray:
        """Convert rows of data coordinates of any `layer` to fractional pixel coordinates."""
        ndim = len(self.shape)
        if layer.ndim < ndim:
            raise InputError(
                f'The layer "{layer.name}" is {layer.ndim}-D, but the image has {ndim} axes. '
                "Choose another layer, or none to get a new one."
            )
        world = get_world_matrix(layer, self.placement["units"]) @ _to_homogeneous(coordinates).T
        layer_coordinates = np.linalg.solve(self.matrix, world[-ndim - 1 :]).T[:, :-1]
        return layer_coordinates[:, self._layer_axes]

    def pixels_of(self, layer: Layer) -> Array:
        """Return a copy of a Labels, Image or Shapes layer on the scan's label axes.

        A layer on another grid is resampled: through the affines of the files if both have one,
        and else through the viewer's world.
        """
        if isinstance(layer, Shapes):
            return self.from_layer(self._rasterize_shapes(layer))
        levels = range(len(layer.level_shapes))
        matching_level = next((level for level in levels if self.matches_layer(layer, level)), None)
        data = as_real_array(layer.data[matching_level or 0] if layer.multiscale else layer.data)
        if matching_level is not None:
            return self.from_layer(copy_array(data))
        if self._has_comparable_file_geometry(layer):
            with suppress(InputError):  # The files may have no common world space.
                resampled = resample_scan(create_scan_from_layers([layer]), self.scan)
                return copy_array(broadcast_to_frames(resampled, self.scan))
        return self.from_layer(self._resample_through_world(layer, data))

    def _resample_through_world(self, layer: Layer, data: Array) -> np.ndarray:
        """Resample the full-resolution `data` of `layer` to the shape of a result layer."""
        ndim = len(self.shape)
        matrix = self._get_matrix_to_layer(layer)
        if layer.ndim > ndim:
            if max(data.shape[: layer.ndim - ndim]) > 1:
                raise InputError(
                    f'The layer "{layer.name}" has more axes than the image. Choose another layer.'
                )
            data = data.reshape(data.shape[-ndim:])
            matrix = matrix[-ndim - 1 :]
        check_memory(int(np.prod(self.shape)) + data.size, 2 * data.itemsize)
        return apply_affine_transform(np.asarray(data), matrix, self.shape)

    def probabilities_of(self, layer: Layer) -> np.ndarray:
        """Return class probabilities of the shape (class, *label_shape).

        `layer` holds a stack of one map per class, or only the foreground map of two classes.
        """
        if get_layer_shape(layer)[1:] == self.shape:
            return np.array([self.from_layer(np.asarray(class_map)) for class_map in layer.data])
        foreground = np.asarray(self.pixels_of(layer), np.float32)
        return np.array([1 - foreground, foreground])

    def _rasterize_shapes(self, layer: Shapes) -> np.ndarray:
        """Return one label per shape, repeated along leading axes that `layer` does not have."""
        if not layer.nshapes:
            raise InputError(f'The layer "{layer.name}" has no shape. Draw one, or choose none.')
        ndim = min(layer.ndim, len(self.shape))
        grid_to_world = self.matrix[-ndim - 1 :, -ndim - 1 :]
        shapes_to_world = get_world_matrix(layer, self.placement["units"])[-ndim - 1 :]
        shapes_to_grid = np.linalg.solve(grid_to_world, shapes_to_world)
        outlines = [
            (_to_homogeneous(vertices) @ shapes_to_grid.T)[:, :-1] for vertices in layer.data
        ]
        labels = Shapes(outlines, shape_type=layer.shape_type).to_labels(self.shape[-ndim:])
        return np.broadcast_to(labels.astype(np.uint16), self.shape)


def copy_array(data: Array) -> Array:
    """Return a copy with the same memory layout. A dask array is not computed.

    It is copied too, because results are cached by the identity of their input arrays.
    """
    return data.copy() if is_lazy(data) else data.copy(order="K")


def _to_homogeneous(coordinates: np.ndarray) -> np.ndarray:
    """Append a column of ones to rows of coordinates."""
    return np.c_[coordinates, np.ones(len(coordinates))]


def _compute_placement(layer: Layer, axes: list[int], factors: np.ndarray) -> Placement:
    """Return the placement of a layer that covers `layer` on the given `axes`.

    `factors` has, for every axis of `layer`, the number of its pixels that one new pixel spans.
    """
    first_pixel_center = (factors - 1) / 2
    return Placement(
        scale=(layer.scale * factors)[axes],
        translate=get_base_transform(layer)(first_pixel_center)[axes],
        rotate=np.asarray(layer.rotate)[np.ix_(axes, axes)],
        shear=np.array(layer.shear) if len(axes) == len(factors) else None,
        affine=layer.affine.affine_matrix[np.ix_([*axes, -1], [*axes, -1])],
        units=tuple(layer.units[axis] for axis in axes),
        axis_labels=tuple(layer.axis_labels[axis] for axis in axes),
    )


def _create_base_transform(placement: Placement) -> CompositeAffine:
    """Return the transform of `placement` without its `affine`."""
    return CompositeAffine(
        scale=placement["scale"],
        translate=placement["translate"],
        rotate=placement["rotate"],
        shear=placement["shear"],
    )


def _compute_world_matrix(placement: Placement) -> np.ndarray:
    return placement["affine"] @ _create_base_transform(placement).affine_matrix
