"""The gradient of a gray or multichannel image.

A gradient field has the shape (4, z, y, x): the magnitude, then the z, y and x components.
"""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Array, as_read_only
from ...core.image import Image
from ...core.jit import kernel
from .filter_bank import apply_gaussian_extended
from .normalization import ValueScale, estimate_value_scale
from .separable_filters import apply_gaussian, get_gaussian_halo


def get_gradient_halo(image: Image, sigma: float) -> list[int]:
    """Return the halo of `compute_gradient`, in pixels along z, y and x."""
    return [radius + 1 for radius in get_gaussian_halo(image.to_pixels_per_axis(sigma))]


def compute_gradient(image: Image, scale: ValueScale, sigma: float) -> np.ndarray:
    """Return the Sobel gradient field after a blur by the internal length `sigma`.

    Each pixel gets the gradient of the channel with the largest magnitude. The unit is
    `scale.span` per `image.min_spacing`. The magnitude is 0 at invalid pixels.
    """
    strongest = None
    for plane in scale.apply(image):
        field = apply_sobel(apply_gaussian_extended(plane, image, sigma), image.relative_spacing)
        if strongest is None:
            strongest = field
        else:
            strongest = np.where(field[0] > strongest[0], field, strongest)
    assert strongest is not None
    if image.valid is not None:
        strongest[0] *= image.valid
    return strongest


def compute_gradient_magnitude(image: Image, sigma: float) -> Array:
    """Return the magnitude of `compute_gradient`, in parallel. It is lazy if `image` is."""
    scale = estimate_value_scale(image)
    return image.map_chunks(
        lambda chunk: compute_gradient(chunk, scale, sigma)[0],
        np.float32,
        get_gradient_halo(image, sigma),
    )


def compute_edge_weighted_mean(
    values: np.ndarray, magnitude: np.ndarray, sigmas: Sequence[float], valid: np.ndarray | None
) -> np.ndarray:
    """Return the local mean of `values`, weighted by the squared gradient `magnitude`.

    Near an edge, that is the intensity halfway between its two sides. `sigmas` are in pixels.
    """
    weights = magnitude * magnitude + np.float32(1e-9)
    weighted_sums = apply_gaussian(values * weights, sigmas, valid)
    return weighted_sums / np.maximum(apply_gaussian(weights, sigmas, valid), np.float32(1e-9))


def apply_sobel(values: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Return the gradient field of float32 `values`. For one plane, z is left uninitialized."""
    field = np.empty((4, *values.shape), np.float32)
    row_buffers = np.empty((3, values.shape[2] + 2), np.float32)
    inverse_spacing = (1 / np.array(spacing)).astype(np.float32)
    _apply_sobel(as_read_only(values), inverse_spacing, row_buffers, field)
    return field


@kernel
def _apply_sobel(
    values: np.ndarray, inverse_spacing: np.ndarray, row_buffers: np.ndarray, field: np.ndarray
) -> None:
    """Fill the gradient `field` row by row, replicating the border of `values`.

    The first pass filters along z and y into `row_buffers`, which has one row for each component
    and one pixel of padding at each end. The second pass filters those rows along x.
    """
    depth, height, width = values.shape
    half = np.float32(0.5)
    quarter = np.float32(0.25)
    for z in range(depth):
        for y in range(height):
            difference_z = row_buffers[0, 1:]
            difference_y = row_buffers[1, 1:]
            smoothed_zy = row_buffers[2, 1:]
            previous_y = max(y - 1, 0)
            next_y = min(y + 1, height - 1)
            for x in range(width):
                difference_z[x] = 0
                difference_y[x] = 0
                smoothed_zy[x] = 0
            for dz in range(-1, 2):
                if depth == 1 and dz:
                    continue
                plane = values[min(max(z + dz, 0), depth - 1)]
                above = plane[previous_y]
                row = plane[y]
                below = plane[next_y]
                smoothing_weight = np.float32(1) if depth == 1 else quarter if dz else half
                difference_weight = half * np.float32(dz)
                for x in range(width):
                    smoothed_y = half * row[x] + quarter * (above[x] + below[x])
                    smoothed_zy[x] += smoothing_weight * smoothed_y
                    difference_y[x] += smoothing_weight * half * (below[x] - above[x])
                    difference_z[x] += difference_weight * smoothed_y
            for axis in range(3):
                row_buffers[axis, 0] = row_buffers[axis, 1]
                row_buffers[axis, width + 1] = row_buffers[axis, width]
            magnitude = field[0, z, y]
            for axis in range(2, -1 if depth > 1 else 0, -1):
                left = row_buffers[axis]
                center = row_buffers[axis, 1:]
                right = row_buffers[axis, 2:]
                component = field[axis + 1, z, y]
                left_tap, center_tap, right_tap = (
                    (-half, np.float32(0), half) if axis == 2 else (quarter, half, quarter)
                )
                factor = inverse_spacing[axis]
                for x in range(width):
                    derivative = (
                        left_tap * left[x] + right_tap * right[x] + center_tap * center[x]
                    ) * factor
                    component[x] = derivative
                    magnitude[x] = derivative * derivative + (
                        magnitude[x] if axis < 2 else np.float32(0)
                    )
            for x in range(width):
                magnitude[x] = np.sqrt(magnitude[x])
