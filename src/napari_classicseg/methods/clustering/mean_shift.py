from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ...core.arrays import ROUNDING_OFFSET, Array
from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.parallel import map_tiles
from ...core.result import LazyMapping, Segmentation
from ...core.settings import Advanced, Contrast, Exclude, Help, Length, Range, Size
from ...core.tiling import get_compact_tile_shape
from ...numerics.clustering.features import Features, FeatureSpace, fit_feature_space
from ...numerics.clustering.lloyd import KMeansFit, find_nearest_centers, sample_coreset
from ...numerics.filters.color import ColorSpace
from ...numerics.graphs.appearance import compute_edge_strength
from ...numerics.graphs.region_graph import RegionGraph, build_merge_hierarchy, build_region_graph
from ...numerics.morphology.components import label_components
from ...numerics.noise import estimate_noise_std
from .._diagnostics import create_class_chart
from .._partition import create_partition_result
from ._mean_shift_kernels import find_joint_modes, find_modes
from ._mixture_result import create_class_result, create_spherical_mixture
from ._weighted_samples import WeightedSamples, summarize_pixels

DEFAULT_SPATIAL_BANDWIDTH = 8.0  # Pixels.
DEFAULT_BANDWIDTH_FRACTION = 0.12  # Of the range of lightness, for the joint window.
DEFAULT_MIN_PIXEL_COUNT = 20
MAX_CLASS_COUNT = 254
MODE_BIN_WIDTH = 0.3  # Bandwidths. Adjacent pixels whose modes are in one bin form a basin.
SAME_MODE_DISTANCE = 0.7  # Bandwidths. Adjacent basins with closer modes always merge.
MERGE_DISTANCE = 1.5  # Bandwidths. Regions merge below this divided by their edge strength.
HASH_MULTIPLIER = np.uint32(2654435761)


@dataclass(frozen=True)
class PerceptualFeatures(Features):
    """The shared feature settings, with L*u*v* as the default color space."""

    color_space: Annotated[
        ColorSpace, Advanced, Help('"luv" and "lab" measure RGB colors as the eye does.')
    ] = "luv"


@method("Mean shift", "regions", dock="Clustering", bytes_per_pixel=96, slow=True)
def mean_shift(
    image: Image,
    features: PerceptualFeatures,
    *,
    bandwidth: Annotated[Contrast, Range(0, exclusive=True)] | None = None,
    spatial_bandwidth: Annotated[Length, Range(0)] | None = None,
    min_size: Size | None = None,
    exclude: Exclude = "auto",
) -> Segmentation:
    """Move each pixel uphill in the density of its features, and group those that share a mode.

    By default the window is joint in position and value (Comaniciu and Meer 2002), and the result
    is connected regions; neighbors with close modes and a weak edge between them are fused.
    `maps["filtered"]` holds each pixel's mode, in the units of the color space. With
    `spatial_bandwidth=0` the features alone are clustered into classes, and `model.centers` holds
    the modes.

    Parameters
    ----------
    bandwidth
        The window's radius in intensity or, for RGB, in L*u*v*, where lightness spans 100. By
        default it comes from the image's range and noise.
    spatial_bandwidth
        The window's radius in space; 8 pixels by default.
    min_size
        Smaller regions join a neighbor; 20 pixels by default. Classes are not affected.
    exclude
        For classes: "auto" leaves out padding and hot pixels; "nothing" does not.

    References
    ----------
    Comaniciu and Meer (2002). Mean shift: a robust approach toward feature space analysis. IEEE
    Transactions on Pattern Analysis and Machine Intelligence 24, 603-619.

    Examples
    --------
    >>> cs.mean_shift([[1, 2, 3, 11, 12]], bandwidth=3, spatial_bandwidth=0).labels.tolist()
    [[1, 1, 1, 2, 2]]
    """
    if spatial_bandwidth == 0:
        samples = summarize_pixels(image, features, exclude, class_count=2, seed=0)
        return _cluster_features(samples, bandwidth)

    space, feature_sample = fit_feature_space(image, features)
    planes = map_tiles(
        space.compute_features,
        np.empty((len(feature_sample), *image.shape_zyx), np.float32),
        get_compact_tile_shape(image),
    )
    if bandwidth is None:
        bandwidth = _estimate_joint_bandwidth(image, planes) * space.colors.unit
    scaled_bandwidth = bandwidth / space.colors.unit
    if spatial_bandwidth is None:
        radius = DEFAULT_SPATIAL_BANDWIDTH
    else:
        radius = image.to_internal_length(spatial_bandwidth)
    min_pixel_count = DEFAULT_MIN_PIXEL_COUNT if min_size is None else min_size / image.pixel_volume

    modes = find_joint_modes(planes, image, scaled_bandwidth, radius)
    labels = _merge_basins(image, planes, modes, scaled_bandwidth, min_pixel_count)
    return create_partition_result(
        image,
        labels,
        maps={"filtered": lambda: _convert_modes_to_colors(space, modes)},
        charts={"Histogram": lambda: create_class_chart(image, labels)},
        chosen={
            "bandwidth": bandwidth,
            "spatial_bandwidth": radius * image.min_spacing,
            "min_size": min_pixel_count * image.pixel_volume,
        },
    )


def _estimate_joint_bandwidth(image: Image, planes: np.ndarray) -> float:
    """Return the default bandwidth on the normalized scale, at least 3 noise deviations."""
    noise_variance = sum(estimate_noise_std(image.with_data(plane)) ** 2 for plane in planes)
    return max(DEFAULT_BANDWIDTH_FRACTION, 3 * float(np.sqrt(noise_variance)))


def _label_basins(image: Image, modes: np.ndarray, bandwidth: float) -> np.ndarray:
    """Label the connected pixels whose modes lie in the same bin of the feature space."""
    bins_per_unit = np.float32(1 / (MODE_BIN_WIDTH * bandwidth))
    hashes = np.zeros(image.shape_zyx, np.uint32)
    for plane in modes:
        bin_indices = np.floor(plane * bins_per_unit + ROUNDING_OFFSET).astype(np.int32)
        hashes *= HASH_MULTIPLIER
        hashes += bin_indices.view(np.uint32)
    hashes |= np.uint32(1 << 31)  # 0 is reserved for masked pixels.
    return label_components(hashes if image.valid is None else hashes * image.valid)


def _merge_basins(
    image: Image, planes: np.ndarray, modes: np.ndarray, bandwidth: float, min_pixel_count: float
) -> np.ndarray:
    """Return region labels: basins merge if their modes are close, or if one is too small."""

    def compute_merge_costs(graph: RegionGraph) -> np.ndarray:
        costs = graph.compute_squared_distances() * (graph.border_strengths / bandwidth) ** 2
        is_too_small = graph.sizes[graph.pairs].min(0) < min_pixel_count - 1e-6
        return np.where(is_too_small | (costs < MERGE_DISTANCE**2), costs, np.inf)

    basins = _label_basins(image, modes, bandwidth)
    basin_graph = build_region_graph(
        basins, modes, image.relative_spacing, compute_edge_strength(image, planes)
    )
    same_mode_merges = build_merge_hierarchy(
        basin_graph,
        RegionGraph.compute_squared_distances,
        max_cost=(SAME_MODE_DISTANCE * bandwidth) ** 2,
        merge_fraction=1,
    )
    region_graph = basin_graph.contract(same_mode_merges.compute_groups())
    region_merges = build_merge_hierarchy(region_graph, compute_merge_costs, merge_fraction=0.5)
    return region_merges.relabel(same_mode_merges.relabel(basins))


def _convert_modes_to_colors(space: FeatureSpace, modes: np.ndarray) -> np.ndarray:
    """Convert normalized (feature, ...) `modes` to (..., channel) in the color space's units."""
    channels = slice(space.image.channel_count)
    colors = np.moveaxis(modes[channels], 0, -1)
    return (colors * space.units[channels] + space.offsets[channels]).astype(np.float32)


def _cluster_features(samples: WeightedSamples, bandwidth: float | None) -> Segmentation:
    """Find the modes of the features without position, and label each pixel by the nearest."""
    unit = samples.space.colors.unit
    rng = np.random.default_rng(0)
    points, weights = sample_coreset(samples.points, 8192, rng, samples.weights)
    if bandwidth is None:
        centroid = np.average(points, axis=1, weights=weights)
        variance = _compute_mean_squared_distance(points, weights, centroid[None])
        scaled_bandwidth = max(0.5 * float(np.sqrt(variance)), 1e-6)
    else:
        scaled_bandwidth = bandwidth / unit
    modes = find_modes(points, weights, scaled_bandwidth)
    if len(modes) > MAX_CLASS_COUNT:
        raise InputError(
            f"A `bandwidth` of {scaled_bandwidth * unit:g} gives {len(modes)} modes, but the limit "
            f"is {MAX_CLASS_COUNT}. Increase `bandwidth`."
        )
    modes = modes[samples.order_by_brightness(modes)]
    cost = float(_compute_mean_squared_distance(points, weights, modes))
    result = create_class_result(
        samples,
        create_spherical_mixture(modes, cost),
        smoothness=0,
        label_points=lambda tile_points, _: find_nearest_centers(tile_points, modes)[0] + 1,
        show_gaussians=False,
        model=KMeansFit(samples.to_feature_units(modes), cost * unit**2),
        chosen={"bandwidth": scaled_bandwidth * unit},
    )
    return _add_filtered_map(result, samples, modes)


def _compute_mean_squared_distance(
    points: np.ndarray, weights: np.ndarray, centers: np.ndarray
) -> np.floating:
    """Return the weighted mean over `points` of the squared distance to the nearest center."""
    _, squared_distances = find_nearest_centers(points, centers)
    return np.average(squared_distances, weights=weights)


def _add_filtered_map(
    result: Segmentation, samples: WeightedSamples, modes: np.ndarray
) -> Segmentation:
    """Return `result` with `maps["filtered"]`, in which each pixel has the color of its mode."""
    color_by_label = np.insert(_convert_modes_to_colors(samples.space, modes.T), 0, 0, axis=0)

    def compute_filtered() -> Array:
        labels = result.labels.reshape(samples.image.shape_zyx)
        return samples.image.to_user_shape(color_by_label[labels])

    maps = {"filtered": compute_filtered, "quantized": lambda: result.maps["quantized"]}
    return replace(result, maps=LazyMapping(maps))
