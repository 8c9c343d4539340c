"""Detection of bright and dark round blobs of any size, by differences of Gaussians (DoG)."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ....core.image import Image
from ....core.parallel import map_parallel
from ....numerics.filters.resample import choose_block_shape, downsample_mean
from ....numerics.filters.separable_filters import apply_gaussian
from ....numerics.noise import (
    compute_blur_noise_gain,
    estimate_noise_std_from_peaks,
    sample_neighbor_differences,
)

#: The radius is in pixels. The contrast of a dark blob is negative.
BLOB_DTYPE = np.dtype([("radius", "f4"), ("contrast", "f4"), ("noise_std", "f4"), ("weight", "f4")])
SIGMA_RATIO = math.sqrt(2)  # Of consecutive Gaussians. The next three constants depend on it.
#: The radius of the disc with the highest DoG, over the sigma of the finer Gaussian.
RADIUS_PER_SIGMA = math.sqrt(SIGMA_RATIO * 2)
DOG_NOISE_GAIN = 0.41  # The standard deviation of a DoG of white noise, over the finer Gaussian's.
DOG_PER_CONTRAST = 0.25  # The highest DoG of a disc with a contrast of 1.
ABSOLUTE_NORMAL_QUARTILE = 0.319  # The lower quartile of the magnitude of standard normal noise.
# The indices of the two moments in `_Scale.moments`.
MEAN = 0
MEAN_SQUARE = 1
GAUSSIANS_PER_SCALE = 5


@dataclass(frozen=True)
class ScaleSpaceParameters:
    """Tuning constants of the blob detector."""

    #: Pixels. The sigma of the first scale.
    min_sigma: float = 1.6
    #: Standard deviations of the noise at its scale that the DoG of a blob exceeds.
    min_snr: float = 6.0
    #: Multiple of the DoG of white noise. The upper bound of the measured noise at a scale.
    max_correlated_noise_gain: float = 3
    #: Multiple of the median difference of adjacent pixels. The upper bound of the noise of blocks.
    max_block_noise: float = 4
    #: The DoG over the local standard deviation. Edges and gaps have this value, and a disc about
    #: 0.55.
    min_roundness: float = 0.3
    max_roundness: float = 0.6
    #: Multiple of a blob's DoG. If an adjacent scale has more, the blob belongs to that scale.
    max_adjacent_response: float = 1.05
    #: A blob is field-sized if its radius exceeds both the field width over this divisor and this
    #: many pixels. A crop of a few dozen pixels is evenly illuminated.
    field_radius_divisor: float = 5
    min_field_radius: float = 20
    #: Relative second difference of the DoG across scales. A field-sized blob with less is uneven
    #: illumination.
    min_scale_curvature: float = 0.26


PARAMETERS = ScaleSpaceParameters()


class _GaussianKey(NamedTuple):
    """Identifies one smoothed array, so that scales can share it."""

    shape_zyx: tuple[int, ...]
    moment: int
    scale_index: int


@dataclass(frozen=True)
class _Scale:
    """One scale of the pyramid, with the downsampled image on which it is computed."""

    index: int
    blocks: Image
    moments: np.ndarray  #: The block means of the values and of their squares.

    @property
    def gaussian_keys(self) -> list[_GaussianKey]:
        """Four consecutive Gaussians of the means, and the widest of them of the mean squares."""
        shape = self.blocks.shape_zyx
        mean_keys = [_GaussianKey(shape, MEAN, self.index + offset) for offset in (-1, 0, 1, 2)]
        return [*mean_keys, _GaussianKey(shape, MEAN_SQUARE, self.index + 2)]

    def compute_gaussian(self, key: _GaussianKey) -> np.ndarray:
        sigmas = self.blocks.to_pixels_per_axis(_get_sigma(key.scale_index))
        return apply_gaussian(self.moments[key.moment], sigmas, self.blocks.valid)


def find_blobs(image: Image) -> np.ndarray:
    """Return a `BLOB_DTYPE` record for each round DoG extremum of a float32 image (Lowe 2004)."""
    blocks, (means,) = _downsample_to_full_blocks(image, image.gray[None], 2)
    noise_std = estimate_pixel_noise(image, blocks)
    # Subtracting the variance of the noise makes faint objects as round as bright ones.
    noise_variance = (
        noise_std**2 * math.prod(image.relative_spacing) / math.prod(blocks.relative_spacing)
    )
    moments = np.array([means, means * means - np.float32(noise_variance)])
    field_width = get_field_width(image)
    scales = _build_pyramid(blocks, moments, max_radius=field_width / 2)
    gaussians = _compute_gaussians(scales)

    def sample_scale(scale: _Scale) -> np.ndarray:
        scale_gaussians = [gaussians[key] for key in scale.gaussian_keys]
        return _sample_at_extrema(scale, scale_gaussians, image, noise_std)

    samples_by_scale = map_parallel(sample_scale, scales)
    extremum_counts = [samples.shape[1] for samples in samples_by_scale]
    scale_indices = np.repeat(np.arange(len(scales)), extremum_counts)
    no_samples = np.empty((GAUSSIANS_PER_SCALE, 0), np.float32)
    samples = np.concatenate([no_samples, *samples_by_scale], axis=1)
    return _create_blobs(samples, scale_indices, field_width, noise_std)


def _get_sigma(scale_index: int) -> float:
    return PARAMETERS.min_sigma * SIGMA_RATIO**scale_index


def _build_pyramid(blocks: Image, moments: np.ndarray, max_radius: float) -> list[_Scale]:
    """Return the scales for blobs up to `max_radius` pixels, halving the resolution per octave."""
    scales = []
    for index in itertools.count():
        if _get_sigma(index) * RADIUS_PER_SIGMA > max_radius:
            break
        if index >= 3 and index % 2:
            blocks, moments = _downsample_to_full_blocks(blocks, moments, 2 ** (index // 2 + 1))
        scales.append(_Scale(index, blocks, moments))
    return scales


def _compute_gaussians(scales: list[_Scale]) -> dict[_GaussianKey, np.ndarray]:
    """Compute each Gaussian once. Adjacent scales have most of theirs in common."""
    scale_by_key = {key: scale for scale in scales for key in scale.gaussian_keys}
    keys = list(scale_by_key)
    gaussians = map_parallel(lambda key: scale_by_key[key].compute_gaussian(key), keys)
    return dict(zip(keys, gaussians, strict=True))


def estimate_pixel_noise(image: Image, blocks: Image | None = None) -> float:
    """Return the standard deviation of white noise that affects a blob as the image's noise does.

    `blocks` is `image` downsampled to blocks of 2 pixels, if that is already computed.
    """
    if blocks is None:
        blocks, _ = _downsample_to_full_blocks(image, image.gray[None], 2)
    differences = sample_neighbor_differences(image)
    pixel_noise = estimate_noise_std_from_peaks(differences)
    # Noise that is correlated between neighbors appears only in the block means.
    pixels_per_block = math.prod(blocks.relative_spacing) / math.prod(image.relative_spacing)
    block_noise = estimate_noise_std_from_peaks(sample_neighbor_differences(blocks))
    correlated_noise = block_noise * math.sqrt(pixels_per_block)
    # Tiny objects are isolated peaks among the blocks too, so that estimate is bounded.
    max_correlated_noise = PARAMETERS.max_block_noise * float(np.median(np.abs(differences)))
    return max(pixel_noise, min(correlated_noise, max_correlated_noise))


def get_field_width(image: Image) -> float:
    """Return the second longest side of `image`, in units of the finest spacing."""
    return float(sorted(np.multiply(image.shape_zyx, image.relative_spacing))[1])


def _downsample_to_full_blocks(
    image: Image, planes: np.ndarray, block_width: float
) -> tuple[Image, np.ndarray]:
    """Return the downsampled `image`, and the block means of each array in `planes`.

    A block that the border truncates, or that is at most half valid, would be noisier than the
    rest, so it is cropped or masked.
    """
    block_shape = choose_block_shape(image, image.size, block_width)
    blocks, means = downsample_mean(image, planes, block_shape)
    if image.valid is not None:
        unmasked = replace(image, valid=None)
        _, (valid_fractions,) = downsample_mean(unmasked, image.valid[None], block_shape)
        blocks = blocks.with_mask(valid_fractions > 0.5)
    window = tuple(
        slice(length // side) for length, side in zip(image.shape_zyx, block_shape, strict=True)
    )
    return blocks.crop(window), means[:, *window]


def _sample_at_extrema(
    scale: _Scale, gaussians: list[np.ndarray], image: Image, noise_std: float
) -> np.ndarray:
    """Return a row for each of `gaussians`, with its values at the significant DoG extrema.

    The extrema are those of `gaussians[1] - gaussians[2]`. One is significant if it exceeds
    `min_snr` times the noise of that difference.
    """
    magnitudes = np.abs(gaussians[1] - gaussians[2])
    sigmas = image.to_pixels_per_axis(_get_sigma(scale.index))
    white_noise = DOG_NOISE_GAIN * noise_std * compute_blur_noise_gain(image, sigmas)
    # Denoising or resampling leaves more noise at this scale than adjacent pixels indicate.
    odd_stride = magnitudes.size // 2048 | 1
    sample = np.sort(magnitudes.ravel()[::odd_stride])
    measured_noise = float(sample[len(sample) // 4] / ABSOLUTE_NORMAL_QUARTILE)
    max_noise = PARAMETERS.max_correlated_noise_gain * white_noise
    dog_noise = min(max(measured_noise, white_noise), max_noise)
    if scale.blocks.valid is not None:
        magnitudes *= scale.blocks.valid
    flat_indices = _find_local_maxima(magnitudes, max(PARAMETERS.min_snr * dog_noise, 1e-5))
    return np.array([gaussian.reshape(-1)[flat_indices] for gaussian in gaussians])


def _create_blobs(
    samples: np.ndarray, scale_indices: np.ndarray, field_width: float, noise_std: float
) -> np.ndarray:
    """Return the records of the extrema that are round and strongest at their own scale.

    `samples` has a row for each of `_Scale.gaussian_keys`, and a column for each extremum.
    """
    finest, fine, coarse, local_mean, local_mean_square = samples
    response = fine - coarse
    finer_ratio = (finest - fine) / response
    coarser_ratio = (coarse - local_mean) / response
    min_variance = (response / PARAMETERS.max_roundness) ** 2
    local_variance = np.maximum(local_mean_square - local_mean**2, min_variance)
    roundness = np.abs(response) / np.sqrt(local_variance)
    # The vertex of a parabola through three scales interpolates the radius.
    scale_curvature = 2 - coarser_ratio - finer_ratio
    scale_offsets = 0.5 * (coarser_ratio - finer_ratio) / np.maximum(scale_curvature, 1e-3)
    sigmas = PARAMETERS.min_sigma * SIGMA_RATIO ** (scale_indices + scale_offsets.clip(-0.5, 0.5))

    blobs = np.empty(len(scale_indices), BLOB_DTYPE)
    blobs["radius"] = sigmas * RADIUS_PER_SIGMA
    blobs["contrast"] = response / DOG_PER_CONTRAST
    blobs["noise_std"] = noise_std
    log_snr = np.log1p(np.abs(blobs["contrast"]) / max(noise_std, 1e-5))
    field_radius = max(field_width / PARAMETERS.field_radius_divisor, PARAMETERS.min_field_radius)
    bounded_radii = np.minimum(blobs["radius"], field_radius)
    blobs["weight"] = ((roundness - PARAMETERS.min_roundness) * log_snr * bounded_radii) ** 2

    is_field_sized = blobs["radius"] > field_radius
    is_illumination = is_field_sized & (scale_curvature < PARAMETERS.min_scale_curvature)
    # The first scale also represents all finer ones.
    max_ratio = PARAMETERS.max_adjacent_response
    exceeds_finer_scale = (finer_ratio < max_ratio) | (scale_indices == 0)
    is_scale_maximum = (coarser_ratio < max_ratio) & exceeds_finer_scale
    return blobs[(roundness > PARAMETERS.min_roundness) & is_scale_maximum & ~is_illumination]


def _find_local_maxima(values: np.ndarray, min_value: float) -> np.ndarray:
    """Return the flat indices of the local maxima of (z, y, x) `values` above `min_value`.

    The border of each plane is excluded, because smoothing repeats the noise there.
    """
    depth, height, width = values.shape
    interior = values[:, 1:-1, 1:-1]
    row_neighbor_maxima = np.maximum(values[:, 1:-1, :-2], values[:, 1:-1, 2:])
    is_candidate = np.zeros(values.shape, bool)
    is_candidate[:, 1:-1, 1:-1] = (interior > min_value) & (interior >= row_neighbor_maxima)
    indices = np.flatnonzero(is_candidate)
    flat_values = values.reshape(-1)

    plane_offsets = (0, -height * width, height * width) if depth > 1 else (0,)
    # The vertical neighbors are tested first, which leaves few candidates for the rest.
    vertical_offsets = [-width, width]
    other_offsets = [-width - 1, 1 - width, width - 1, width + 1, -1, 0, 1]
    for plane_offset in plane_offsets:
        for offsets in (vertical_offsets, other_offsets):
            shifted = indices + plane_offset
            centers = np.where((shifted >= 0) & (shifted < flat_values.size), shifted, indices)
            neighbor_maxima = flat_values[centers + np.array(offsets)[:, None]].max(0)
            indices = indices[flat_values[indices] >= neighbor_maxima]
    return indices
