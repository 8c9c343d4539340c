"""Hit testing: from a mouse position in the viewer to a pixel.

`position` and `direction` are in world coordinates, as a napari mouse event has them. The returned
pixels are integer coordinates on the scan's label axes.
"""

from typing import NamedTuple

import napari
import numpy as np
from napari.layers import Layer, Points
from napari.utils.events import Event
from numpy.typing import ArrayLike

from ...core.arrays import Array
from ...core.seeds import round_to_pixels
from .grid import Grid


def find_pixel_at(viewer: napari.Viewer, grid: Grid, position: ArrayLike) -> np.ndarray | None:
    """Return the pixel under `position` in a 2-D view, or None outside the image."""
    pixel = round_to_pixels(grid.from_world_position(viewer, position))
    is_inside = ((pixel >= 0) & (pixel < grid.scan.label_shape)).all()
    return pixel if is_inside else None


def drop_time_coordinates(grid: Grid, pixels: ArrayLike) -> np.ndarray:
    """Return only the spatial coordinates, which are along the last axis of `pixels`."""
    return np.asarray(pixels)[..., [code != "t" for code in grid.scan.label_axes]]


def find_object_pixel(
    viewer: napari.Viewer,
    grid: Grid,
    labels: Array,
    position: ArrayLike,
    direction: ArrayLike | None,
) -> np.ndarray | None:
    """Return the pixel under a click, or None if nothing is hit.

    In a 3-D view, it is the nearest pixel that is nonzero in `labels`, which hold one frame.
    """
    if viewer.dims.ndisplay == 2 or direction is None:
        return find_pixel_at(viewer, grid, position)
    pixels = _trace_ray(viewer, grid, position, direction)
    hits = pixels[_sample_pixels(labels, drop_time_coordinates(grid, pixels)) != 0]
    return hits[0] if len(hits) else None


def _sample_pixels(array: Array, pixels: np.ndarray) -> np.ndarray:
    """Return the values of a numpy or dask `array` at rows of coordinates."""
    indexer = getattr(array, "vindex", array)
    return np.asarray(indexer[*pixels.T])


def _trace_ray(
    viewer: napari.Viewer, grid: Grid, position: ArrayLike, direction: ArrayLike
) -> np.ndarray:
    """Return the pixels of the image along a line of sight at unit steps, from near to far."""
    origin = grid.from_world_position(viewer, position)
    step = grid.from_world_direction(viewer, direction)
    step /= np.linalg.norm(step)
    last_pixel = np.subtract(grid.scan.label_shape, 1)
    # The samples cover the image's bounding sphere.
    radius = np.linalg.norm(last_pixel) / 2 + 1
    distance_to_center = (last_pixel / 2 - origin) @ step
    distances = distance_to_center + np.arange(-radius, radius)
    pixels = round_to_pixels(origin + distances[:, None] * step)
    return pixels[((pixels >= 0) & (pixels <= last_pixel)).all(1)]


def find_projected_pixel(
    viewer: napari.Viewer,
    grid: Grid,
    image_layer: Layer | None,
    position: ArrayLike,
    direction: ArrayLike,
) -> np.ndarray | None:
    """Return the center of the structure that an intensity projection shows along a ray.

    That is the brightest peak, or the darkest if `image_layer` uses a minimum projection. The
    result is None if the ray misses the image.
    """
    pixels = _trace_ray(viewer, grid, position, direction)
    if not len(pixels):
        return None
    scan = grid.scan
    data = np.moveaxis(scan.data, scan.axes.index("c"), -1) if "c" in scan.axes else scan.data
    channel_values = np.asarray(_sample_pixels(data, pixels), float).reshape(len(pixels), -1)
    profile = np.nan_to_num(channel_values.sum(1))
    if getattr(image_layer, "rendering", "") == "minip":
        profile = -profile
    return pixels[_find_peak_center(profile)]


def _find_peak_center(profile: np.ndarray) -> int:
    """Return the middle index of the highest peak's extent at half maximum, after smoothing."""
    smoothed = np.convolve(np.pad(profile, 1, "edge"), [1, 1, 1], "valid")
    peak_index = smoothed.argmax()
    low_indices = np.flatnonzero(smoothed < (smoothed.max() + smoothed.min()) / 2)
    before_peak = low_indices[low_indices < peak_index].max(initial=-1)
    after_peak = low_indices[low_indices > peak_index].min(initial=len(smoothed))
    return int((before_peak + after_peak) // 2)


class PointClick(NamedTuple):
    """A click with napari's point tool, which records neither Shift nor the depth in a 3-D view."""

    previous_point_count: int  #: The number of points in the layer before the click.
    coordinates: np.ndarray | None  #: Data coordinates of the Points layer. None for a miss.
    is_shift_pressed: bool
    is_3d_view: bool

    @classmethod
    def from_event(
        cls,
        viewer: napari.Viewer,
        grid: Grid,
        image_layer: Layer | None,
        points: Points,
        event: Event,
    ) -> PointClick:
        """Record a mouse event before napari adds its point to `points`."""
        is_3d_view = viewer.dims.ndisplay == 3
        coordinates = None
        if is_3d_view:
            direction = event.view_direction
            pixel = find_projected_pixel(viewer, grid, image_layer, event.position, direction)
            if pixel is not None:
                coordinates = points.world_to_data(grid.to_world_position(None, pixel))
        else:
            coordinates = points.world_to_data(event.position)
        return cls(len(points.data), coordinates, "Shift" in event.modifiers, is_3d_view)

    def apply(self, points: Points, consumes_shift_click: bool) -> tuple[float, ...] | None:
        """Move the point that napari added for this click to `coordinates`, or remove a miss.

        With `consumes_shift_click`, the point of a Shift-click is removed, and its world position
        is returned. In all other cases the result is None.
        """
        if len(points.data) != self.previous_point_count + 1:
            return None
        if self.coordinates is None:
            points.data = points.data[:-1]
        elif self.is_shift_pressed and consumes_shift_click:
            points.data = points.data[:-1]
            return points.data_to_world(self.coordinates)
        elif self.is_3d_view:
            points.data = np.vstack([points.data[:-1], self.coordinates])
        return None
