"""The tissue fit within the bounding box of a brain, and its outputs on the full grid."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from ...core.charts import Chart
from ...core.image import Image
from ...core.result import MethodColumn
from ...core.tiling import index_last_axes
from ...numerics.clustering.mixture import Mixture
from ...numerics.clustering.potts import find_argmax
from ...numerics.filters.color import ColorTransform
from ...numerics.histograms.histogram import compute_array_histogram
from .._diagnostics import create_mixture_chart
from ._extraction import BRAIN_SAMPLE_COUNT
from ._partial_volumes import compute_tissue_fractions
from ._priors import compute_log_priors, label_by_atlas
from ._registration import AtlasRegistration
from ._tissue_model import (
    EM_PARAMETERS,
    estimate_tied_mixture,
    fit_tissue_model,
    label_by_intensity,
    sample_voxels,
)

TISSUE_NAMES = {1: "CSF", 2: "Gray matter", 3: "White matter"}


@dataclass(frozen=True, eq=False)
class TissueModel(Mixture):
    """A mixture of the corrected intensities, in the order CSF, gray and white matter."""

    volumes: tuple[float, ...] = ()  #: The sums of the partial volumes, in the unit of `spacing`.


class TissueFit:
    """The classification of one brain. The constructor runs the fit.

    `brain` is the whole image, masked to the brain. `posteriors` and `fractions` have the axes
    (tissue, z, y, x) and cover only `bounding_box`; `to_full_grid` pads them.
    """

    def __init__(
        self,
        brain: Image,
        registration: AtlasRegistration | None,
        contrast: str,
        smoothness: float,
        bias_degree: int,
    ) -> None:
        self.brain = brain
        (self.bounding_box,) = ndimage.find_objects(brain.get_valid_mask().view(np.uint8))
        cropped = brain.crop(self.bounding_box)
        self._cropped_mask = cropped.get_valid_mask()
        self._offsets, self._scales = _estimate_channel_scales(cropped)
        planes = _normalize_channels(cropped, self._offsets, self._scales)

        log_priors = compute_log_priors(registration, self.bounding_box) if registration else None
        model, self._bias_field = fit_tissue_model(
            cropped, planes, bias_degree, smoothness, contrast, log_priors
        )
        self._raw_sample = sample_voxels(cropped, planes[:1])
        planes /= self._bias_field.evaluate([np.arange(length) for length in cropped.shape_zyx])

        if registration and log_priors is not None:
            state = label_by_atlas(cropped, planes, model, smoothness, registration, log_priors)
        else:
            state = label_by_intensity(cropped, planes, model, smoothness)
        self._corrected_sample = sample_voxels(cropped, planes)
        self._posterior_sample = sample_voxels(cropped, state.posteriors)
        self.posteriors = state.posteriors
        self.fractions = compute_tissue_fractions(cropped, planes, state)

    def to_full_grid(self, array: np.ndarray) -> np.ndarray:
        """Pad an array whose last three axes cover `bounding_box`. It is 0 outside the brain."""
        full_array = np.zeros((*array.shape[:-3], *self.brain.shape_zyx), array.dtype)
        full_array[index_last_axes(self.bounding_box)] = array * self._cropped_mask
        return full_array

    def compute_labels(self) -> np.ndarray:
        """Return the most probable tissue of each voxel, from 1, and 0 outside the brain."""
        return self.to_full_grid(find_argmax(self.posteriors) + np.uint8(1))

    @cached_property
    def model(self) -> TissueModel:
        """The fitted mixture in the intensity units of the image."""
        mixture = estimate_tied_mixture(self._corrected_sample, self._posterior_sample)
        volumes = self.fractions.sum((1, 2, 3), dtype=float) * self.brain.pixel_volume
        return TissueModel(
            mixture.weights,
            mixture.means * self._scales + self._offsets,
            mixture.covariances * np.outer(self._scales, self._scales),
            volumes=tuple(volumes.tolist()),
        )

    def compute_bias_field(self) -> np.ndarray:
        """Return the (z, y, x, channel) bias field, extrapolated to the full grid."""
        coordinates = [
            np.arange(length) - axis_slice.start
            for length, axis_slice in zip(self.brain.shape_zyx, self.bounding_box, strict=True)
        ]
        return np.moveaxis(self._bias_field.evaluate(coordinates), 0, -1)

    def compute_corrected_image(self) -> np.ndarray:
        """Return the (z, y, x, channel) image with its signal divided by the bias field."""
        offsets = self._offsets.astype(np.float32)
        corrected = (self.brain.data - offsets) / self.compute_bias_field() + offsets
        return corrected.astype(np.float32, copy=False)

    def compute_columns(self, edited_labels: np.ndarray) -> list[MethodColumn]:
        """Return each label's partial volume. An edited voxel counts fully as its new label."""
        is_unedited = edited_labels == self.compute_labels()
        new_labels, new_counts = np.unique(edited_labels[~is_unedited], return_counts=True)
        voxel_counts = Counter(dict(zip(new_labels, new_counts, strict=True)))
        for label, fraction in enumerate(self.fractions, 1):
            voxel_counts[label] += fraction.sum(where=is_unedited[self.bounding_box], dtype=float)
        volumes = {
            int(label): float(count * self.brain.pixel_volume)
            for label, count in voxel_counts.items()
            if label
        }
        name = "partial volume" if self.brain.ndim == 3 else "partial area"
        return [MethodColumn(name, volumes, self.brain.ndim)]

    def create_chart(self, is_corrected: bool) -> Chart:
        """Plot the histogram of the first channel with the Gaussian of each tissue."""
        sample = self._corrected_sample if is_corrected else self._raw_sample
        values = sample[:1] * self._scales[0] + self._offsets[0]
        model = estimate_tied_mixture(values, self._posterior_sample)
        thresholds = model.find_decision_boundaries()[0].tolist()
        chart = create_mixture_chart(compute_array_histogram(values[0]), model, thresholds)
        curves = [
            replace(curve, name=TISSUE_NAMES.get(curve.label, curve.name)) for curve in chart.curves
        ]
        return replace(chart, y_label="Count", curves=curves)


def _estimate_channel_scales(brain: Image) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's intensity of no signal, and its mean signal above that.

    The bias field is multiplicative, so it needs the true zero. That is 0, except in a
    standardized scan with negative values, where it is the minimum.
    """
    sample = brain.sample_pixels(BRAIN_SAMPLE_COUNT).astype(float)
    minima = np.quantile(sample, EM_PARAMETERS.outlier_fraction, axis=0, method="nearest")
    offsets = np.minimum(minima, 0)
    mean_signals = sample.mean(0) - offsets
    return offsets, np.where(mean_signals > 0, mean_signals, 1)


def _normalize_channels(brain: Image, offsets: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return (channel, z, y, x) planes with a mean of 1 in the brain, with outliers clipped."""
    planes = ColorTransform(tuple(offsets), tuple(scales)).apply_parallel(brain)
    return planes.clip(*EM_PARAMETERS.intensity_range)
