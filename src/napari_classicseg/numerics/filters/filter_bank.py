"""Gaussian derivatives at several scales, from which all texture features are computed.

A `plane` is one float (z, y, x) channel of `image`, which supplies the spacing and the mask.
Sigmas are internal lengths.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ...core.image import Image
from .separable_filters import apply_gaussian, correlate_axis, get_gaussian_halo


def get_filter_bank_halo(image: Image, sigmas: Sequence[float]) -> list[int]:
    """Return the halo of the widest Gaussian plus two finite differences, in pixels per axis."""
    return [radius + 2 for radius in get_gaussian_halo(image.to_pixels_per_axis(max(sigmas)))]


def apply_gaussian_extended(plane: np.ndarray, image: Image, sigma: float) -> np.ndarray:
    """Blur `plane`, and extrapolate just past the mask, where finite differences read it."""
    sigmas = image.to_pixels_per_axis(sigma)
    smoothed = apply_gaussian(plane, sigmas, image.valid)
    if image.valid is None or min(get_gaussian_halo(sigmas[-image.ndim :])) > 1:
        return smoothed  # A masked Gaussian of this width extrapolates by itself.
    extension_sigmas = image.to_pixels_per_axis(max(image.relative_spacing) / 2)
    return np.where(image.valid, smoothed, apply_gaussian(smoothed, extension_sigmas, image.valid))


def compute_first_derivatives(smoothed: np.ndarray, image: Image, sigma: float) -> list[np.ndarray]:
    """Return the central differences along the spatial axes, scale-normalized by `sigma`."""
    return [
        correlate_axis(smoothed, (0, sigma / 2 / image.relative_spacing[axis]), axis, is_odd=True)
        for axis in range(3 - image.ndim, 3)
    ]


def compute_second_derivatives(
    smoothed: np.ndarray, gradient: list[np.ndarray], image: Image, sigma: float
) -> dict[tuple[int, int], np.ndarray]:
    """Return the upper triangle of the Hessian by (row, column), scale-normalized by `sigma`².

    `gradient` is the result of `compute_first_derivatives`.
    """
    hessian = {}
    for row, column in itertools.combinations_with_replacement(range(image.ndim), 2):
        axis = 3 - image.ndim + column
        gain = sigma / image.relative_spacing[axis]
        if row == column:
            hessian[row, column] = correlate_axis(smoothed, (-2 * gain**2, gain**2), axis)
        else:
            hessian[row, column] = correlate_axis(gradient[row], (0, gain / 2), axis, is_odd=True)
    return hessian


def get_filter_directions(ndim: int) -> np.ndarray:
    """Return unit vectors as rows: 4 at steps of 45° in 2-D, or an icosahedron's 6 axes in 3-D."""
    if ndim == 2:
        angles = np.arange(4) * np.pi / 4
        return np.column_stack([np.sin(angles), np.cos(angles)])
    golden_ratio = (1 + 5**0.5) / 2
    vertices = [np.roll((0, sign, golden_ratio), shift) for sign in (1, -1) for shift in range(3)]
    return np.array(vertices) / np.hypot(1, golden_ratio)


def _get_multiplicity(row: int, column: int) -> int:
    """Return how often an entry of the upper triangle occurs in a symmetric matrix."""
    return 1 if row == column else 2


def compute_oriented_responses(
    plane: np.ndarray, image: Image, sigmas: Sequence[float]
) -> np.ndarray:
    """Return the responses of oriented edge and bar filters, as (filter, z, y, x).

    The filters are ordered by sigma, then by type (edge, bar), then by direction. Derivatives are
    steerable, so all filters of one sigma are linear combinations of a few separable ones.
    """
    directions = get_filter_directions(image.ndim).astype(np.float32)
    responses = np.empty((len(sigmas), 2, len(directions), *plane.shape), np.float32)
    for sigma, (edge_responses, bar_responses) in zip(sigmas, responses, strict=True):
        smoothed = apply_gaussian_extended(plane, image, sigma)
        gradient = compute_first_derivatives(smoothed, image, sigma)
        hessian = compute_second_derivatives(smoothed, gradient, image, sigma)
        hessian_weights = np.column_stack(
            [directions[:, i] * directions[:, j] * _get_multiplicity(i, j) for i, j in hessian]
        )
        np.einsum("fb,b...->f...", directions, np.array(gradient), out=edge_responses)
        np.einsum(
            "fb,b...->f...", hessian_weights, np.array([*hessian.values()]), out=bar_responses
        )
    return responses.reshape(-1, *plane.shape)


def iter_invariant_responses(plane: np.ndarray, image: Image, sigma: float) -> Iterator[np.ndarray]:
    """Yield five rotation-invariant features at the scale `sigma`.

    They are the smoothed intensity, the gradient magnitude, the Laplacian, the Frobenius norm of
    the Hessian and the local standard deviation.
    """
    smoothed = apply_gaussian_extended(plane, image, sigma)
    gradient = compute_first_derivatives(smoothed, image, sigma)
    hessian = compute_second_derivatives(smoothed, gradient, image, sigma)
    yield smoothed
    yield np.sqrt(sum(component**2 for component in gradient))
    yield np.sum([hessian[axis, axis] for axis in range(image.ndim)], axis=0)
    yield np.sqrt(sum(entry**2 * _get_multiplicity(i, j) for (i, j), entry in hessian.items()))
    mean_square = apply_gaussian_extended(plane * plane, image, sigma)
    yield np.sqrt(np.maximum(mean_square - smoothed * smoothed, 0))
