"""The appearance of regions: color and texture histograms, and the edges between regions.

`planes` is always the (channel, z, y, x) result of `compute_appearance_planes`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.arrays import Window, as_read_only
from ...core.image import Image
from ...core.jit import kernel
from ...core.parallel import map_bands, map_parallel
from ..filters.color import fit_color_transform
from ..filters.filter_bank import apply_gaussian_extended, compute_first_derivatives
from ..filters.gradient import apply_sobel
from ..filters.separable_filters import apply_gaussian_parallel
from .region_graph import RegionGraph, build_region_graph
from .slic import compute_superpixel_side, estimate_typical_contrast, segment_slic

BIN_COUNT = 16
CHROMA_WEIGHT = 2.0  # Shadows change lightness more than hue, so hue separates objects better.
TEXTURE_WEIGHT = 1.5
SLIVER_THICKNESS = 4.0  # Pixels. A thinner region is merged early.
SUPERPIXEL_SMOOTHING_SIGMA = 0.8  # Pixels. It keeps noise from making the boundaries ragged.
_BIN_DISTANCES = np.subtract.outer(np.arange(BIN_COUNT), np.arange(BIN_COUNT))
_BIN_SMOOTHING_MATRIX = np.exp(-0.5 * (_BIN_DISTANCES / 0.8) ** 2)
_BIN_SMOOTHING_MATRIX /= _BIN_SMOOTHING_MATRIX.sum(1, keepdims=True)


def compute_appearance_planes(image: Image) -> np.ndarray:
    """Return the normalized channels. RGB is converted to L*a*b* with emphasized chroma."""
    colors = fit_color_transform(image, "lab")
    planes = colors.apply_parallel(image)
    if colors.space == "lab":
        planes[1:] *= CHROMA_WEIGHT
    return planes


def compute_superpixels(
    image: Image,
    planes: np.ndarray,
    count: int,
    compactness: float = 1.0,
    blur: float = SUPERPIXEL_SMOOTHING_SIGMA,
) -> np.ndarray:
    """Label `count` SLIC superpixels, with `compactness` relative to the image's contrast."""
    if count >= image.valid_count:  # Each valid pixel is its own superpixel.
        valid = image.get_valid_mask()
        return (np.cumsum(valid, dtype=np.int32).reshape(image.shape_zyx) * valid).astype(np.int32)
    side = compute_superpixel_side(image, count)
    smoothed = planes
    if side > 4:
        smoothed = np.empty_like(planes)
        for plane, target in zip(planes, smoothed, strict=True):
            target[:] = apply_gaussian_parallel(plane, image.to_pixels_per_axis(blur), image.valid)
    contrast = estimate_typical_contrast(smoothed, image, side)
    return segment_slic(smoothed, image, count, compactness * contrast)


def compute_edge_strength(image: Image, planes: np.ndarray) -> np.ndarray:
    """Return the gradient magnitude over all channels, normalized to a mean of 1."""

    def compute_band(window: Window) -> np.ndarray:
        crop = image.crop(window)
        smoothed_planes = (apply_gaussian_extended(plane[window], crop, 1) for plane in planes)
        return np.sqrt(
            sum(apply_sobel(plane, image.relative_spacing)[0] ** 2 for plane in smoothed_planes)
        )

    strength = map_bands(compute_band, image.shape_zyx, (5, 5, 5), np.float32)
    return np.divide(strength, max(_estimate_mean(image, strength), 1e-6), out=strength)


def build_appearance_graph(image: Image, planes: np.ndarray, labels: np.ndarray) -> RegionGraph:
    """Return the graph of the labels 1..n, with color and texture histograms as its `values`.

    Compare the regions through `compute_appearance_vectors`.
    """
    edge_strength = compute_edge_strength(image, planes)
    graph = build_region_graph(labels, planes[:0], image.relative_spacing, edge_strength)
    del edge_strength  # Free it before the derivatives are allocated.
    flat_labels = as_read_only(labels, np.int32).reshape(-1)
    histograms = [
        *_compute_color_histograms(image, planes, flat_labels, graph),
        *_compute_texture_histograms(image, planes, flat_labels, graph),
    ]
    return replace(graph, sums=np.column_stack([graph.sums, *histograms]))


def _compute_color_histograms(
    image: Image, planes: np.ndarray, flat_labels: np.ndarray, graph: RegionGraph
) -> list[np.ndarray]:
    """Return a (region, bin) array for each channel, over two total stds around its mean."""
    means = [_estimate_mean(image, plane) for plane in planes]
    variances = [
        _estimate_variance(image, plane, mean) for plane, mean in zip(planes, means, strict=True)
    ]
    std = np.sqrt(sum(variances))

    def compute_channel(channel: int) -> np.ndarray:
        low = means[channel] - 2 * std
        return _compute_smoothed_histograms(
            flat_labels, planes[channel], len(graph), low, 4 * std, is_compressed=False
        )

    return map_parallel(compute_channel, range(len(planes)))


def _compute_texture_histograms(
    image: Image, planes: np.ndarray, flat_labels: np.ndarray, graph: RegionGraph
) -> list[np.ndarray]:
    """Return a (region, bin) array of the absolute lightness derivative along each axis."""
    lightness = planes[0] if fit_color_transform(image, "lab").space == "lab" else planes.mean(0)
    derivatives = compute_first_derivatives(apply_gaussian_extended(lightness, image, 0), image, 1)
    for derivative in derivatives:
        np.abs(derivative, out=derivative)
    span = sum(_estimate_mean(image, values) for values in derivatives) * 1.5 / len(derivatives)
    # Regions of a few pixels have no texture: their derivatives only indicate a nearby edge.
    weight = TEXTURE_WEIGHT * min((graph.sizes.mean() - 1) / 16, 1)

    def compute_axis(derivative: np.ndarray) -> np.ndarray:
        return weight * _compute_smoothed_histograms(
            flat_labels, derivative, len(graph), 0, span, is_compressed=True
        )

    return map_parallel(compute_axis, derivatives)


def _compute_smoothed_histograms(
    flat_labels: np.ndarray,
    values: np.ndarray,
    region_count: int,
    low: float,
    span: float,
    is_compressed: bool,
) -> np.ndarray:
    """Return `_count_label_histograms` for the labels 1..n, blurred across the bins."""
    flat_values = as_read_only(values).reshape(-1)
    counts = _count_label_histograms(
        flat_labels, flat_values, region_count, low, max(span, 1e-6), is_compressed
    )
    return np.einsum("rb,bc->rc", counts[1:], _BIN_SMOOTHING_MATRIX)


def compute_appearance_vectors(graph: RegionGraph) -> np.ndarray:
    """Return a vector for each region. Their distances are the histograms' Hellinger distances."""
    return np.sqrt(graph.values)


def compute_merge_cost(spacing: Sequence[float], graph: RegionGraph) -> np.ndarray:
    """Return a cost for each border. It is low if the regions are similar, small or weakly split.

    `spacing` is the image's `relative_spacing`.
    """
    distances = graph.compute_squared_distances(compute_appearance_vectors(graph))
    edge_factors = (graph.border_strengths + 0.01) ** 1.5
    costs = distances * edge_factors * np.sqrt(graph.compute_ward_weights())
    # A sliver along an edge resembles neither side, but is only a mixture of the two.
    perimeters = np.bincount(graph.pairs.ravel(), np.tile(graph.borders[:, 0], 2), len(graph))
    thicknesses = 2 * np.prod(spacing) * graph.sizes / np.maximum(perimeters, 1e-9)
    return costs * np.minimum(thicknesses[graph.pairs].min(0) / SLIVER_THICKNESS, 1) ** 6


def _sample_plane(image: Image, plane: np.ndarray) -> np.ndarray:
    return image.with_data(plane).sample_pixels(1 << 16).astype(float)


def _estimate_mean(image: Image, plane: np.ndarray) -> float:
    return float(_sample_plane(image, plane).mean())


def _estimate_variance(image: Image, plane: np.ndarray, mean: float) -> float:
    return float(((_sample_plane(image, plane) - mean) ** 2).mean())


@kernel
def _count_label_histograms(
    labels: np.ndarray,
    values: np.ndarray,
    max_label: int,
    low: float,
    span: float,
    is_compressed: bool,
) -> np.ndarray:
    """Return the (label, bin) counts of the flat `values`.

    The bins divide `low` to `low + span` evenly. If `is_compressed`, they divide
    `value / (value + span)` instead, which maps all non-negative values to 0..1.
    """
    counts = np.zeros((max_label + 1, BIN_COUNT), np.int32)
    for i in range(len(labels)):
        position = (values[i] - low) / (values[i] + span if is_compressed else span)
        bin_index = np.uint32(min(max(position * BIN_COUNT + 0.013, 0.0), BIN_COUNT - 1.0))
        counts[np.uint32(labels[i]), bin_index] += 1
    return counts
