from typing import Annotated

import numpy as np

from ...core.image import Image
from ...core.method import method
from ...core.result import Segmentation
from ...core.settings import Exclude, Objects, Range
from ...numerics.histograms.intensity import Gray, compute_intensities
from ._global_threshold import FitRegion, create_fitted_result
from ._initial_level import compute_initial_thresholds


@method(
    "Share of pixels (p-tile)",
    "mask",
    dock="Threshold",
    aliases=("percentile",),
    scaling="summary",
    bytes_per_pixel=3,
    start=compute_initial_thresholds,
    freezes=True,
)
def ptile_threshold(
    image: Image,
    gray: Gray,
    *,
    fraction: Annotated[float, Range(0, 1)],
    objects: Objects = "bright",
    exclude: Exclude = "auto",
    fit_region: FitRegion = None,
) -> Segmentation:
    """Threshold so that the objects cover a known fraction of the pixels.

    Pixels of equal value get the same label, so the result is the closest attainable fraction.

    Parameters
    ----------
    fraction
        The fraction of the pixels in the fit that the objects cover.

    References
    ----------
    Doyle (1962). Operations useful for similarity-invariant pattern recognition. Journal of the
    ACM 9, 259-267.

    Examples
    --------
    >>> cs.ptile_threshold([[10, 20, 30, 40]], fraction=0.25).labels.tolist()
    [[0, 0, 0, 1]]
    """
    intensities = compute_intensities(image, gray, objects, exclude, 2, fit_region)
    histogram = intensities.histogram
    if len(histogram) == 1:  # A constant image has no objects.
        fraction = 0
    dark_fraction = fraction if objects == "dark" else 1 - fraction
    cumulative_fractions = np.concatenate([[0], np.cumsum(histogram.counts)]) / histogram.total
    first_bright_bin = int(np.argmin(np.abs(cumulative_fractions - dark_fraction)))
    threshold = histogram.get_threshold_before(first_bright_bin)
    return create_fitted_result(intensities, [threshold], gray, objects, exclude)
