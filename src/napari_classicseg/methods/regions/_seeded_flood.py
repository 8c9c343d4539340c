"""Region growing from one seed with a standard homogeneity criterion."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np

from ...core.arrays import Window
from ...core.image import Image
from ...core.jit import kernel
from ...numerics.histograms.histogram import Histogram
from ...numerics.histograms.intensity import is_in_range
from ...numerics.histograms.otsu import find_optimal_partition
from ...numerics.morphology.flood_fill import RangeMask, fill_from_seeds
from ...numerics.morphology.neighborhoods import get_neighbor_offsets
from ...numerics.noise import MAD_TO_STD
from ._breadth_first import CRITERION_CODES, SEED_CRITERION, grow_breadth_first
from ._coordinates import (
    GridIndex,
    create_window,
    intersect_windows,
    to_flat_indices,
    to_window_index,
)
from ._leak_removal import create_distance_mask


@dataclass(frozen=True)
class FloodParameters:
    """Tuning constants of the flood. The keys of a mapping are the image's dimension count."""

    #: Pixels. Windows of these radii are tried before the full image: most regions are small, so
    #: this avoids a pass over all pixels.
    trial_radii: Mapping[int, tuple[int, ...]] = MappingProxyType({2: (256,), 3: (24, 64)})
    #: Iterations in which the interval of the "confidence" criterion is estimated again.
    confidence_iteration_count: int = 4
    #: Pixels of the region that are sampled for that estimate.
    confidence_sample_size: int = 1 << 18
    #: Pixels. The radius of the window in which the noise at the seed is estimated.
    noise_radius: Mapping[int, int] = MappingProxyType({2: 5, 3: 3})
    #: Pixels. The radius of the window in which the nearest other intensity class is estimated.
    context_radius: Mapping[int, int] = MappingProxyType({2: 32, 3: 16})
    #: Pixels that are sampled from either window.
    window_sample_size: int = 1 << 12
    #: Classes into which the distances from the seed value in the context window are partitioned.
    context_class_count: int = 3
    #: Noise standard deviations, beyond which a value is excluded from the local statistics.
    outlier_distance: float = 3.01
    #: Noise standard deviations that the default tolerance includes.
    noise_margin: float = 4.0
    #: The same for the "neighbor" criterion, where one similar neighbor of several is sufficient.
    neighbor_noise_margin: float = 2.0


PARAMETERS = FloodParameters()


@dataclass(frozen=True)
class GrowthSettings:
    """The settings of `grow_region` that control a flood."""

    criterion: str
    tolerance: float | None  #: None selects an estimate from the seed's neighborhood.
    deviations: float
    connectivity: int
    max_distance: float | None  #: In units of `min_spacing`.


@dataclass(frozen=True)
class GrownRegion:
    """The region of one seed, with the criterion values that produced it."""

    window: Window
    mask: np.ndarray  #: It has the shape of `window`.
    reference_value: np.ndarray  #: The value, by channel, from which the tolerance is measured.
    tolerance: float


def compute_color_distances(pixels: np.ndarray, reference_value: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances of `pixels` from `reference_value` over the last axis."""
    with np.errstate(over="ignore", invalid="ignore"):
        squared_distances = sum(
            (pixels[..., channel] - reference_value[channel]) ** 2
            for channel in range(len(reference_value))
        )
        return np.sqrt(squared_distances)


def flood_from_seed(image: Image, seed: GridIndex, settings: GrowthSettings) -> GrownRegion:
    """Grow the region of `seed` in windows of increasing size, until one contains all of it."""
    initial_value, initial_tolerance = _choose_initial_interval(image, seed, settings)
    windows = _list_trial_windows(image, seed, settings.max_distance)
    full_window = windows[-1]
    for window in windows:
        crop = image.crop(window)
        local_seed = to_window_index(window, seed)
        if settings.max_distance is not None:
            crop = crop.with_mask(create_distance_mask(crop, local_seed, settings.max_distance))
        mask = _flood_window(crop, local_seed, settings, initial_value, initial_tolerance)
        region = GrownRegion(window, mask, initial_value, initial_tolerance)
        del mask  # Lets a refined region release the previous mask.
        if settings.criterion == "confidence":
            for _ in range(PARAMETERS.confidence_iteration_count):
                if _is_truncated(region, full_window):
                    break
                region = _refine_confidence_interval(crop, local_seed, settings, region)
        if not _is_truncated(region, full_window):
            break
    return region


def limit_region_size(
    image: Image, mask: np.ndarray, seed: GridIndex, connectivity: int, max_size: int
) -> np.ndarray:
    """Return the first `max_size` pixels of `mask` in breadth-first order from `seed`.

    The returned pixels are cleared in `mask`.
    """
    return _grow_single_region(image, mask, seed, connectivity, SEED_CRITERION, math.inf, max_size)


def _choose_initial_interval(
    image: Image, seed: GridIndex, settings: GrowthSettings
) -> tuple[np.ndarray, float]:
    """Return the reference value and the tolerance of the first flood."""
    if settings.criterion == "confidence":
        local_mean, noise_std = _estimate_local_statistics(image, seed)
        return local_mean, max(settings.deviations * noise_std, _get_min_half_width(settings))
    seed_value = image.data[seed].astype(float)
    if settings.tolerance is None:
        return seed_value, _estimate_tolerance(image, seed, settings.criterion)
    return seed_value, settings.tolerance


def _get_min_half_width(settings: GrowthSettings) -> float:
    """Return the lower bound that `tolerance` sets for the interval of "confidence"."""
    return 0.0 if settings.tolerance is None else settings.tolerance


def _list_trial_windows(image: Image, seed: GridIndex, max_distance: float | None) -> list[Window]:
    """Return nested windows around `seed`. The last contains all pixels within `max_distance`."""
    max_radii = (math.inf,) * 3 if max_distance is None else image.to_pixels_per_axis(max_distance)
    full_window = create_window(seed, max_radii, image.shape_zyx)
    trial_windows = [
        intersect_windows(full_window, create_window(seed, [radius] * 3, image.shape_zyx))
        for radius in PARAMETERS.trial_radii[image.ndim]
    ]
    return [*trial_windows, full_window]


def _refine_confidence_interval(
    crop: Image, seed: GridIndex, settings: GrowthSettings, region: GrownRegion
) -> GrownRegion:
    """Flood again with the mean and standard deviation of `region`, unless it is one pixel."""
    sample = crop.with_mask(region.mask).subsample(PARAMETERS.confidence_sample_size)
    values = sample.values().astype(float)
    if len(values) <= 1:
        return region
    mean = values.mean(0)
    std = float(np.sqrt(values.var(0, ddof=1).sum()))
    tolerance = max(settings.deviations * std, _get_min_half_width(settings))
    mask = _flood_window(crop, seed, settings, mean, tolerance)
    return GrownRegion(region.window, mask, mean, tolerance)


def _is_truncated(region: GrownRegion, full_window: Window) -> bool:
    """Return whether `region` touches a side of its window that lies inside `full_window`."""
    return any(
        (axis_slice.start > full_slice.start and region.mask.take(0, axis).any())
        or (axis_slice.stop < full_slice.stop and region.mask.take(-1, axis).any())
        for axis, (axis_slice, full_slice) in enumerate(
            zip(region.window, full_window, strict=True)
        )
    )


def _flood_window(
    crop: Image,
    seed: GridIndex,
    settings: GrowthSettings,
    reference_value: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """Return the mask of one flood. The "mean" and "neighbor" criteria ignore `reference_value`."""
    if settings.criterion in ("mean", "neighbor"):
        unassigned = crop.get_valid_mask().copy()
        criterion = CRITERION_CODES[settings.criterion]
        return _grow_single_region(
            crop, unassigned, seed, settings.connectivity, criterion, tolerance, crop.size
        )
    accepted = _select_similar_pixels(crop, reference_value, tolerance)
    return fill_from_seeds(accepted, to_flat_indices(seed, crop.shape_zyx), settings.connectivity)


def _select_similar_pixels(
    image: Image, reference_value: np.ndarray, tolerance: float
) -> RangeMask:
    """Return the valid pixels within `tolerance` of `reference_value`, connected or not."""
    max_distance = tolerance * (1 + 1e-9)  # Includes a value at the bound despite rounding errors.
    low = reference_value[0] - max_distance
    high = reference_value[0] + max_distance
    if image.channel_count == 1 and image.valid is None:
        return RangeMask(image.gray, low, high)

    def threshold_chunk(chunk: Image) -> np.ndarray:
        if chunk.channel_count == 1:
            is_similar = is_in_range(chunk.gray, low, high)
        else:
            color = tuple(reference_value.tolist())
            is_similar = _threshold_color_distance(chunk.data, color, max_distance)
        return is_similar if chunk.valid is None else is_similar & chunk.valid

    return RangeMask.from_mask(image.map_chunks(threshold_chunk, bool))


@kernel
def _threshold_color_distance(
    pixels: np.ndarray, color: tuple[float, ...], tolerance: float
) -> np.ndarray:
    """Return whether each pixel is within `tolerance` of `color`.

    `color` is a tuple so that numba knows the channel count and unrolls that loop.
    """
    is_similar = np.empty(pixels.shape[:3], np.bool_)
    flat_values = pixels.reshape(-1)
    flat_result = is_similar.reshape(-1)
    for index in range(len(flat_result)):
        squared_distance = 0.0
        for channel in range(len(color)):
            squared_distance += (flat_values[index * len(color) + channel] - color[channel]) ** 2
        flat_result[index] = squared_distance <= tolerance * tolerance
    return is_similar


def _grow_single_region(
    image: Image,
    unassigned: np.ndarray,
    seed: GridIndex,
    connectivity: int,
    criterion: int,
    tolerance: float,
    max_size: int,
) -> np.ndarray:
    """Return the boolean mask that `grow_breadth_first` produces for one seed."""
    labels = np.zeros(image.shape_zyx, np.uint8)
    grow_breadth_first(
        image.data,
        unassigned,
        to_flat_indices(seed, image.shape_zyx),
        get_neighbor_offsets(connectivity, image.ndim),
        criterion,
        float(tolerance),
        max_size,
        labels,
        0,
    )
    return labels.view(bool)


def _sample_neighborhood(image: Image, seed: GridIndex, radius: int) -> np.ndarray:
    """Return valid pixel values within `radius` pixels of `seed`, of shape (n, channel)."""
    crop = image.crop(create_window(seed, [radius] * 3, image.shape_zyx))
    return crop.subsample(PARAMETERS.window_sample_size).values().astype(float)


def _estimate_local_statistics(image: Image, seed: GridIndex) -> tuple[np.ndarray, float]:
    """Return the mean and the standard deviation around `seed`, robust against a nearby edge."""
    values = _sample_neighborhood(image, seed, PARAMETERS.noise_radius[image.ndim])
    # Ranks are stable under rounding, so the result does not depend on the intensity scale.
    seed_distances = compute_color_distances(values, image.data[seed].astype(float))
    is_in_closer_half = seed_distances <= np.median(seed_distances) * (1 + 1e-6)
    median = np.median(values[is_in_closer_half], axis=0)
    residuals = compute_color_distances(values, median)
    robust_std = MAD_TO_STD * float(np.median(residuals))
    inliers = values[residuals <= PARAMETERS.outlier_distance * robust_std]
    return inliers.mean(0), float(np.sqrt(inliers.var(0).sum()))


def _estimate_tolerance(image: Image, seed: GridIndex, criterion: str) -> float:
    """Return a tolerance above the noise at `seed`, about halfway to the next intensity class."""
    seed_value = image.data[seed].astype(float)
    local_mean, noise_std = _estimate_local_statistics(image, seed)
    if criterion == "neighbor":
        return PARAMETERS.neighbor_noise_margin * noise_std
    seed_offset = float(compute_color_distances(local_mean, seed_value))
    noise_bound = seed_offset + PARAMETERS.noise_margin * noise_std

    context = _sample_neighborhood(image, seed, PARAMETERS.context_radius[image.ndim])
    distances, counts = np.unique(compute_color_distances(context, seed_value), return_counts=True)
    histogram = Histogram(distances, distances, counts, np.dtype(float))
    class_starts = find_optimal_partition(histogram, PARAMETERS.context_class_count)[0]
    class_boundary = 0.0
    if len(class_starts):
        class_boundary = float(distances[class_starts[0] - 1 : class_starts[0] + 1].mean())
    return max(noise_bound, class_boundary)
