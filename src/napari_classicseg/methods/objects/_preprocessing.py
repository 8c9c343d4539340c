"""Normalization of one channel, and estimation of its local noise."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.image import Image, cache_on_image
from ...numerics.filters.normalization import estimate_value_scale
from ...numerics.histograms.intensity import Channel, Gray, compute_intensities
from ...numerics.noise import IQR_TO_STD, compute_blur_noise_gain, estimate_local_noise_stds
from ._multiscale import get_block_values

#: Fraction of the intensity range. The noise that is assumed in a synthetic image without any, so
#: that rounding errors are not detected as objects.
NOISE_FLOOR = 1e-4


@dataclass(frozen=True)
class NoiseParameters:
    """Tuning constants of the noise model."""

    #: Pixels along z, y and x. The noise is measured once for each block.
    block_shape: tuple[int, int, int] = (4, 32, 32)
    #: Pixels at which statistics of the image and of its filter responses are sampled.
    sample_pixel_count: int = 1 << 14
    #: Quantile skewness. Noise is symmetric, so a more skewed response is crowded with objects.
    crowded_skewness: float = 0.08
    #: Multiple of the gain for independent pixels. The upper bound in a crowded image.
    max_crowded_gain: float = 2.0
    #: Multiple of the standard deviation. Noise that is clipped at zero has a longer upper tail.
    clipped_tail_gain: float = 1.4
    #: Fraction of the pixels. The noise is clipped if more than these have the lowest value.
    min_clipped_fraction: float = 0.2
    #: Isolated pixels in the sample. Fewer do not indicate clipped noise.
    min_isolated_pixel_count: int = 10
    #: Independent tests. A significance threshold assumes at least this many.
    min_trial_count: int = 1000
    #: Standard deviations by which a significance threshold exceeds the expected noise maximum.
    significance_margin: float = 0.8


NOISE_PARAMETERS = NoiseParameters()


@dataclass(frozen=True, eq=False)
class NormalizedChannel:
    """A float32 channel in which objects are bright and the bulk of the values spans 1.

    All values and noise estimates, except `intensity_span`, are in these normalized units.
    """

    image: Image
    intensity_span: float  #: The difference of original intensities that corresponds to 1.
    quantization_step: float  #: The gap between adjacent values, or 0 if they are continuous.
    notices: tuple[str, ...]

    @cached_property
    def noise_stds(self) -> np.ndarray:
        """The standard deviation of single pixels, for each block of the noise model."""
        return estimate_local_noise_stds(self.image, NOISE_PARAMETERS.block_shape)

    @property
    def min_contrast(self) -> float:
        """The contrast that an object must exceed. In noise, one step may be a single photon."""
        return self.quantization_step if np.median(self.noise_stds) > 0 else 0.0

    def get_noise_stds_at(self, coordinates: np.ndarray) -> np.ndarray:
        """Return `noise_stds` at rows of (z, y, x) pixel `coordinates`."""
        return get_block_values(self.noise_stds, coordinates, NOISE_PARAMETERS.block_shape)

    @cached_property
    def sample_coordinates(self) -> np.ndarray:
        """Rows of (z, y, x) for valid pixels, spread evenly by a golden ratio sequence."""
        image = self.image
        sample_count = min(NOISE_PARAMETERS.sample_pixel_count, image.valid_count)
        fractions = (np.arange(sample_count) * (math.sqrt(5) - 1) / 2) % 1
        flat_indices = np.sort((fractions * image.valid_count).astype(np.int64))
        if image.valid is not None:
            flat_indices = np.flatnonzero(image.valid)[flat_indices]
        return np.column_stack(np.unravel_index(flat_indices, image.shape_zyx))

    @property
    def noisy_coordinates(self) -> np.ndarray:
        """The rows of `sample_coordinates` at which the noise is not 0."""
        return self._noisy_sample[0]

    @cached_property
    def _noisy_sample(self) -> tuple[np.ndarray, np.ndarray]:
        """`noisy_coordinates`, and the standard deviation of the noise at each."""
        stds = self.get_noise_stds_at(self.sample_coordinates)
        is_noisy = stds > 0
        return self.sample_coordinates.compress(is_noisy, axis=0), stds[is_noisy]

    def estimate_smoothed_noise(self, sigma: float) -> float:
        """Return the median standard deviation after a Gaussian, assuming independent pixels."""
        gain = compute_blur_noise_gain(self.image, self.image.to_pixels_per_axis(sigma))
        return float(np.median(self.noise_stds)) * gain

    def estimate_noise_gain(self, responses: np.ndarray, white_noise_gain: float) -> float:
        """Return the standard deviation of a linear filter's output over that of its input.

        The gain is measured from the filter's `responses` at `noisy_coordinates`, because the noise
        of adjacent pixels is often correlated. `white_noise_gain` is the gain if it is not.
        """
        if not len(responses):
            return white_noise_gain
        _, stds = self._noisy_sample
        ratios = np.sort(responses / stds)  # Sorting first makes the quantiles much faster.
        q05, q25, median, q75, q95 = np.quantile(ratios, [0.05, 0.25, 0.5, 0.75, 0.95])
        gain = float(q75 - q25) * IQR_TO_STD
        is_crowded = q95 + q05 - 2 * median > NOISE_PARAMETERS.crowded_skewness * (q95 - q05)
        if is_crowded:
            gain = min(gain, NOISE_PARAMETERS.max_crowded_gain * white_noise_gain)
        return max(gain, white_noise_gain / 2) * self.tail_gain

    @property
    def tail_gain(self) -> float:
        """The factor by which clipping makes a measured deviation understate the upper tail."""
        return NOISE_PARAMETERS.clipped_tail_gain if self._is_clipped else 1.0

    @cached_property
    def clipped_noise(self) -> float:
        """The mean contrast of isolated pixels on a clipped background, less one quantization step.

        `noise_stds` tends to 0 as more of the noise is clipped, but the remaining pixels stay as
        bright. The result is 0 without clipping.
        """
        gray = self.image.gray
        values = gray[*self.sample_coordinates.T]
        clip_level = float(values.min())
        if np.mean(values == clip_level) <= NOISE_PARAMETERS.min_clipped_fraction:
            return 0.0
        isolated = self.sample_coordinates[values > clip_level]
        for offset in ((0, 0, 1), (0, 0, -1), (0, 1, 0), (0, -1, 0)):
            neighbors = (isolated + offset).clip(0, np.subtract(gray.shape, 1))
            isolated = isolated[gray[*neighbors.T] == clip_level]
        if len(isolated) < NOISE_PARAMETERS.min_isolated_pixel_count:
            return 0.0
        return max(float(gray[*isolated.T].mean()) - clip_level - self.quantization_step, 0.0)

    @cached_property
    def _is_clipped(self) -> bool:
        values = self.image.gray[*self.noisy_coordinates.T]
        if not len(values):
            return False
        return bool(np.mean(values == values.min()) > NOISE_PARAMETERS.min_clipped_fraction)


@cache_on_image
def normalize_channel(image: Image, channel: Channel, objects: str = "bright") -> NormalizedChannel:
    """Normalize `channel`, and mask its padding and hot pixels. Dark `objects` are inverted."""
    intensities = compute_intensities(image, Gray(channel))
    gray = intensities.image
    histogram = intensities.histogram
    if intensities.padding is not None:
        gray = gray.with_mask(gray.gray != intensities.padding)
    if intensities.has_hot_pixels:
        is_in_range = (gray.gray >= histogram.lows[0]) & (gray.gray <= histogram.highs[-1])
        gray = gray.with_mask(is_in_range)
    scale = estimate_value_scale(gray)
    signed_scale = scale if objects == "bright" else scale._replace(span=-scale.span)
    values = gray.map_chunks(lambda chunk: signed_scale.apply(chunk)[0], np.float32)
    return NormalizedChannel(
        image=gray.with_data(values),
        intensity_span=scale.span,
        quantization_step=histogram.lattice_step / scale.span if len(histogram) > 2 else 0.0,
        notices=tuple(intensities.notices),
    )


def compute_significance_threshold(trial_count: float) -> float:
    """Return the z-score that normal noise is unlikely to exceed in `trial_count` samples."""
    expected_maximum = math.sqrt(2 * math.log(max(trial_count, NOISE_PARAMETERS.min_trial_count)))
    return expected_maximum + NOISE_PARAMETERS.significance_margin
