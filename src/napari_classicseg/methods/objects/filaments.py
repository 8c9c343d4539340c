"""The method `filaments`: hysteresis thresholding of a multiscale ridge filter."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from scipy import ndimage

from ...core.arrays import ROUNDING_OFFSET, sum_arrays
from ...core.charts import Chart
from ...core.image import Image, cache_on_image
from ...core.method import method
from ...core.notices import QualityWarning
from ...core.result import Segmentation, segmentation
from ...core.settings import Length, Objects, Range, Role, ShowsCircle
from ...numerics.filters.resample import choose_block_shape, downsample_mean, get_downsampled_shape
from ...numerics.filters.separable_filters import (
    apply_gaussian,
    apply_gaussian_parallel,
    apply_maximum_filter,
    apply_opening,
    get_gaussian_halo,
)
from ...numerics.histograms.histogram import compute_array_histogram
from ...numerics.histograms.intensity import Channel
from ...numerics.histograms.otsu import compute_otsu_threshold
from ...numerics.morphology.components import apply_hysteresis, apply_lookup_table, label_components
from ._field_of_view import exclude_black_surround
from ._multiscale import get_block_values, upsample_to_image
from ._polarity import estimate_polarity
from ._preprocessing import NOISE_FLOOR, NormalizedChannel, normalize_channel
from ._ridges import RidgeResponse, compute_ridge_response, estimate_ridge_width
from ._sensitivity import Sensitivity, create_strength_chart
from ._skeletons import compute_pruned_skeleton, measure_networks

GREEN_CHANNEL = 1
CHART_SAMPLE_COUNT = 1 << 18
AMBIGUOUS_POLARITY_WARNING = QualityWarning(
    "Bright and dark details are about equally common. Check `objects`."
)


@dataclass(frozen=True)
class FilamentParameters:
    """Tuning constants of `filaments`. A width is that of a typical filament."""

    #: Widths. The scales of the ridge filter.
    ridge_sigmas: tuple[float, ...] = (1 / 6, 1 / 3, 2 / 3)
    #: Pixels. The lower bound of the side of the blocks in which the thresholds are computed.
    min_block_side: int = 4
    #: Quantile of the ridge measure at which it is clipped for Otsu's threshold.
    otsu_clip_quantile: float = 0.995
    #: Fraction of Otsu's threshold down to which a filament continues. Set on fundus photographs.
    otsu_fraction: float = 0.7
    #: Standard deviations of the noise that suffice where Otsu's threshold is higher.
    sufficient_snr: float = 5.0
    #: The factor by which `sufficient_snr` may lower the threshold at most.
    max_threshold_reduction: float = 3
    #: Standard deviations of the noise. The lower bound of the low hysteresis threshold.
    min_low_snr: float = 1.5
    #: The high hysteresis threshold over the low one.
    high_threshold_ratio: float = 2.6
    #: Standard deviations of the noise at all scales. The lower bound of the high threshold.
    min_high_snr: float = 4.5
    #: Widths. The smoothing that estimates the illumination around dark filaments.
    illumination_sigma: float = 2
    #: Fraction of the intensity range. The lowest illumination that is assumed.
    min_illumination: float = 0.15
    #: The width over the sigma with which the image is smoothed before filaments are outlined.
    outline_sigma_divisor: float = 6
    #: Pixels. The lower bound of that sigma.
    min_outline_sigma: float = 0.7
    #: Widths. The radius of the opening that estimates the background.
    background_radius: float = 1.5
    #: Widths. The radius within which the peak contrast of a filament is found.
    peak_radius: float = 0.5
    #: Widths. The radius of the closing that reconnects a branch to its trunk.
    closing_radius: float = 0.35
    #: Fraction of its peak contrast at which a filament is outlined.
    outline_fraction: float = 0.45
    #: Fraction of the ridge measure. The contrast of a filament is higher, unlike that of a step.
    min_contrast_ratio: float = 0.7
    #: Widths. The default of `min_length`.
    default_min_length: float = 4.0


PARAMETERS = FilamentParameters()


class RidgeScores(NamedTuple):
    """The ridge measure summed over the scales, and its ratios to the hysteresis thresholds."""

    ridges: np.ndarray
    low_threshold_ratios: np.ndarray
    high_threshold_ratios: np.ndarray


@method(
    "Filaments",
    "mask",
    dock="Objects",
    thin=True,
    aliases=("vessels", "neurites", "fibers", "tubeness", "Frangi", "Sato", "ridges", "skeleton"),
)
def filaments(
    image: Image,
    *,
    width: Annotated[Length | None, ShowsCircle] = None,
    objects: Objects | None = None,
    sensitivity: Sensitivity = 1.0,
    min_length: Annotated[float | None, Role.LENGTH, Range(0)] = None,
    channel: Channel = None,
) -> Segmentation:
    """Label vessels, neurites or fibers, and measure their network.

    A ridge filter at three scales is thresholded with hysteresis, and each ridge is outlined at
    about half its contrast. The table gains the length, the mean width and the numbers of branches
    and junctions. `maps["ridges"]` is the ridge measure, and `maps["skeleton"]` the center lines.
    In a color image, dark filaments are detected in the green channel, because blood absorbs green.
    A black surround, as in a fundus photograph, is excluded.

    Parameters
    ----------
    width
        The width of a typical filament. Those from a third to twice as wide are found too. By
        default it is estimated.
    objects
        Whether they are brighter or darker than their background. By default this is recognized.
    min_length
        Connected components with a smaller extent are removed. By default, four widths.

    References
    ----------
    Sato et al. (1998). Three-dimensional multi-scale line filter for segmentation and
    visualization of curvilinear structures in medical images. Medical Image Analysis 2, 143-168.

    Nunez-Iglesias, Blanch, Looker, Dixon and Tilley (2018). A new Python library to analyse
    skeleton images confirms malaria parasite remodelling of the red blood cell membrane skeleton.
    PeerJ 6, e4312.

    Examples
    --------
    >>> image = np.zeros((40, 60))
    >>> image[18:23] = 1
    >>> np.flatnonzero(cs.filaments(image).labels[:, 30]).tolist()
    [18, 19, 20, 21, 22]
    """
    is_polarity_confident = True
    if objects is None:
        objects, is_polarity_confident = estimate_polarity(image, channel)
    signal = _normalize_filament_channel(image, channel, objects)
    gray = signal.image
    if width is None:
        pixel_width = _estimate_width_cached(image, signal)
    else:
        pixel_width = image.to_internal_length(width)
    if min_length is None:
        min_pixel_length = PARAMETERS.default_min_length * pixel_width
    else:
        min_pixel_length = image.to_internal_length(min_length)

    scores = _compute_ridge_scores(image, signal, pixel_width, objects)
    mask = _threshold_ridge_profiles(
        gray, _select_ridges(scores, sensitivity, gray.ndim), pixel_width
    )
    mask = _remove_short_components(gray, mask, min_pixel_length)

    def create_ridge_chart() -> Chart:
        strengths = gray.with_data(scores.low_threshold_ratios).sample_pixels(CHART_SAMPLE_COUNT)
        return create_strength_chart("filaments", "Pixels", strengths, sensitivity)

    notices = list(signal.notices)
    if not is_polarity_confident and mask.any():
        notices.append(AMBIGUOUS_POLARITY_WARNING)
    return segmentation(
        gray,
        mask,
        "mask",
        maps={"ridges": lambda: scores.ridges * np.float32(signal.intensity_span)},
        label_maps={"skeleton": lambda: compute_pruned_skeleton(gray, mask).view(np.uint8)},
        columns=partial(measure_networks, gray),
        charts={"Ridges": create_ridge_chart},
        chosen={
            "objects": objects,
            "width": pixel_width * image.min_spacing,
            "min_length": min_pixel_length * image.min_spacing,
        },
        notices=notices,
    )


def _normalize_filament_channel(image: Image, channel: Channel, objects: str) -> NormalizedChannel:
    """Normalize `channel`. For dark `objects`, default to green and exclude a black surround."""
    if objects == "dark":
        if channel is None and image.rgb:
            channel = GREEN_CHANNEL
        image = exclude_black_surround(image, channel)
    return normalize_channel(image, channel, objects)


@cache_on_image
def _estimate_width_cached(_cache_owner: Image, signal: NormalizedChannel) -> float:
    return estimate_ridge_width(signal)


@cache_on_image
def _compute_ridge_scores(
    _cache_owner: Image, signal: NormalizedChannel, width: float, objects: str
) -> RidgeScores:
    """Filter `signal` for filaments of about `width` pixels, and compute the local thresholds."""
    image = signal.image
    responses = [compute_ridge_response(signal, sigma * width) for sigma in PARAMETERS.ridge_sigmas]
    ridges = sum_arrays(
        upsample_to_image(image, response.values, response.block_shape) for response in responses
    )
    if image.valid is not None:
        ridges *= image.valid

    # The thresholds vary slowly, so they are computed once for each block.
    block_shape = choose_block_shape(image, image.size, max(width, PARAMETERS.min_block_side))
    if objects == "dark":
        illumination = _estimate_illumination(image, block_shape, width)
    else:
        illumination = np.ones(get_downsampled_shape(image.shape_zyx, block_shape))
    sampled_illumination = get_block_values(illumination, signal.sample_coordinates, block_shape)
    otsu = _compute_robust_otsu(ridges[*signal.sample_coordinates.T] / sampled_illumination)
    otsu_thresholds = PARAMETERS.otsu_fraction * otsu * illumination

    block_corners = np.argwhere(illumination) * block_shape
    pixel_noise = signal.get_noise_stds_at(block_corners).reshape(illumination.shape)
    min_noise = max(10 * NOISE_FLOOR, signal.min_contrast / (2 * width))
    low, high = _compute_hysteresis_thresholds(responses, otsu_thresholds, pixel_noise, min_noise)
    return RidgeScores(
        ridges,
        low_threshold_ratios=ridges / upsample_to_image(image, low.astype("f4"), block_shape),
        high_threshold_ratios=ridges / upsample_to_image(image, high.astype("f4"), block_shape),
    )


def _compute_hysteresis_thresholds(
    responses: list[RidgeResponse],
    otsu_thresholds: np.ndarray,
    pixel_noise: np.ndarray,
    min_noise: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the low and the high threshold of the summed `responses` for each block.

    `pixel_noise` is the standard deviation of the input in each block. `min_noise` is the lower
    bound of that of the sum.
    """
    # Only the finest scale measures the noise. The others also respond to the filaments' flanks.
    correlation_factor = responses[0].noise_gain / responses[0].white_noise_gain
    gain = correlation_factor * sum(response.white_noise_gain for response in responses)
    noise = np.maximum(gain * pixel_noise, min_noise)

    min_thresholds = otsu_thresholds / PARAMETERS.max_threshold_reduction
    base_thresholds = np.clip(PARAMETERS.sufficient_snr * noise, min_thresholds, otsu_thresholds)
    low = np.maximum(base_thresholds, PARAMETERS.min_low_snr * noise)
    # The high threshold must also exceed the noise at the coarser scales.
    coarse_noise = noise * max(sum(response.noise_gain for response in responses) / gain, 1)
    high = np.maximum(
        PARAMETERS.high_threshold_ratio * base_thresholds, PARAMETERS.min_high_snr * coarse_noise
    )
    return low, high


def _compute_robust_otsu(values: np.ndarray) -> float:
    """Return Otsu's threshold of `values`, clipped so that a few outliers do not raise it."""
    bin_width = max(float(np.quantile(values, PARAMETERS.otsu_clip_quantile)), NOISE_FLOOR) / 255
    bin_indices = (values / bin_width + ROUNDING_OFFSET).clip(0, 255).astype(np.uint8)
    return compute_otsu_threshold(compute_array_histogram(bin_indices)) * bin_width


def _estimate_illumination(image: Image, block_shape: tuple[int, ...], width: float) -> np.ndarray:
    """Return the brightness of each block of the inverted `image`.

    Dark filaments absorb a fraction of the light, so their contrast is proportional to it.
    """
    blocks, means = downsample_mean(image, image.gray[None], block_shape)
    sigmas = blocks.to_pixels_per_axis(PARAMETERS.illumination_sigma * width)
    brightness = -apply_gaussian_parallel(means[0], sigmas, blocks.valid)
    return np.maximum(brightness, 0) + PARAMETERS.min_illumination


def _select_ridges(scores: RidgeScores, sensitivity: float, connectivity: int) -> np.ndarray:
    """Return the ridge measure where it passes the hysteresis threshold, and 0 elsewhere."""
    is_above_low = scores.low_threshold_ratios >= 1 / sensitivity
    is_above_high = scores.high_threshold_ratios >= 1 / sensitivity
    threshold_counts = is_above_low.view(np.uint8) + is_above_high
    return scores.ridges * apply_hysteresis(threshold_counts, connectivity)


def _threshold_ridge_profiles(image: Image, ridges: np.ndarray, width: float) -> np.ndarray:
    """Return a mask of the nonzero `ridges` where `image` is near its local peak contrast."""

    def to_box_radii(relative_radius: float) -> list[int]:
        lengths = image.to_pixels_per_axis(relative_radius * width)
        return [math.ceil(length - 1e-6) for length in lengths]

    sigma = max(width / PARAMETERS.outline_sigma_divisor, PARAMETERS.min_outline_sigma)
    sigmas = image.to_pixels_per_axis(sigma)
    background_radii = to_box_radii(PARAMETERS.background_radius)
    peak_radii = to_box_radii(PARAMETERS.peak_radius)
    closing_radii = to_box_radii(PARAMETERS.closing_radius)

    def threshold_chunk(chunk: Image) -> np.ndarray:
        smoothed = apply_gaussian(np.ascontiguousarray(chunk.data[..., 0]), sigmas, chunk.valid)
        contrast = np.maximum(smoothed - apply_opening(smoothed, background_radii), 0)
        chunk_ridges = chunk.data[..., 1]
        thresholds = np.maximum(
            PARAMETERS.outline_fraction * apply_maximum_filter(contrast, peak_radii),
            PARAMETERS.min_contrast_ratio * chunk_ridges,
        )
        is_ridge = chunk_ridges > 0
        mask = is_ridge & (contrast > thresholds)
        # Near a bright trunk, a faint branch is below the threshold. A closing reconnects it.
        closed_mask = apply_opening(-mask.astype(np.float32), closing_radii) < 0
        return is_ridge & closed_mask

    # An opening or a closing consists of two filters, so its radii count twice.
    filter_halo = np.dot([2, 1, 2], [background_radii, peak_radii, closing_radii])
    halo = np.add(get_gaussian_halo(sigmas), filter_halo).tolist()
    stacked = image.with_data(np.stack([image.gray, ridges], -1))
    return stacked.map_chunks(threshold_chunk, bool, halo)


def _remove_short_components(image: Image, mask: np.ndarray, min_length: float) -> np.ndarray:
    """Keep the components whose bounding box has a diagonal of at least `min_length` pixels."""
    components = label_components(mask, image.ndim)
    boxes = ndimage.find_objects(components)
    extents = [[side.stop - side.start - 1 for side in box] for box in boxes]
    diagonals = np.linalg.norm(np.reshape(extents, (-1, 3)) * image.relative_spacing, axis=1) + 1
    return apply_lookup_table(np.append(False, diagonals >= min_length), components)
