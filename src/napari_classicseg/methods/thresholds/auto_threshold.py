from functools import partial
from typing import Annotated, Literal

from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method as declare
from ...core.result import Segmentation
from ...core.settings import Advanced, Exclude, Objects, Range
from ...numerics.histograms.criteria import CRITERIA, compute_criterion_threshold
from ...numerics.histograms.histogram import Histogram
from ...numerics.histograms.intensity import Gray, Intensities, compute_intensities
from ...numerics.histograms.otsu import compute_otsu_threshold, find_optimal_partition
from ._global_threshold import FitRegion, create_fitted_result
from ._illumination_check import (
    THRESHOLD_MOVED_WARNING,
    UNEVEN_ILLUMINATION_WARNING,
    detect_uneven_illumination,
)
from ._modes import ModeFit, find_valley_thresholds, fit_gaussian_thresholds
from ._noise_check import compute_threshold_beyond_noise, detect_threshold_in_noise

Criterion = Literal[
    "otsu", "valley", "gaussian_fit", "default", "huang", "intermodes", "isodata", "ij_isodata",
    "li", "max_entropy", "mean", "min_error", "minimum", "moments", "percentile", "renyi_entropy",
    "shanbhag", "triangle", "yen",
]  # fmt: skip


@declare(
    "Automatic threshold",
    "mask",
    dock="Threshold",
    aliases=("Otsu", "Li", "triangle", "binarize", "multi-Otsu"),
    freezes=True,
    scaling="summary",
    bytes_per_pixel=3,
)
def auto_threshold(
    image: Image,
    gray: Gray,
    *,
    method: Criterion = "otsu",
    classes: Annotated[int, Range(2, 8)] = 2,
    objects: Objects = "bright",
    smoothing: Annotated[int | None, Range(0, 128), Advanced] = None,
    exclude: Exclude = "auto",
    fit_region: FitRegion = None,
) -> Segmentation:
    """Choose levels from the histogram.

    "otsu" is the exact least-squares split. "valley" cuts between the modes of the smoothed
    histogram, and "gaussian_fit" where fitted Gaussians cross. The others are ImageJ's two-class
    criteria. ImageJ reports the last dark value, so on 8-bit data our level is one higher and
    the mask is the same. In a blank or very sparse image, Otsu's level would split the noise or
    the uneven light, so it is moved beyond them, unless `exclude` is "nothing".

    Parameters
    ----------
    method
        The criterion that selects the levels.
    classes
        Two give a mask; more give classes, with "otsu", "valley" or "gaussian_fit".
    smoothing
        For "valley": K, where the histogram is smoothed over 2K + 1 bins.

    References
    ----------
    Otsu (1979). A threshold selection method from gray-level histograms. IEEE Transactions on
    Systems, Man, and Cybernetics 9, 62-66.

    Sezgin and Sankur (2004). Survey over image thresholding techniques and quantitative
    performance evaluation. Journal of Electronic Imaging 13, 146-165.

    Examples
    --------
    >>> cs.auto_threshold([[10, 12, 50, 52, 90]], classes=3).thresholds
    (31.0, 71.0)
    """
    if classes > 2 and method in CRITERIA:
        raise InputError(
            f'`classes` is {classes}, but "{method}" finds only 2. Use "otsu", "valley" or '
            '"gaussian_fit" for more.'
        )
    intensities = compute_intensities(image, gray, objects, exclude, classes, fit_region)
    histogram = intensities.histogram
    is_binary = classes == 2
    fit, notices = _fit_with_fallback(histogram, method, classes, smoothing)
    thresholds = fit.thresholds
    if is_binary and not thresholds:  # The image is constant, so the mask is to be empty.
        thresholds = [histogram.get_threshold_before(1 if objects == "bright" else 0)]
    if len(thresholds) < classes - 1:
        notices.append(f"The histogram supports only {len(thresholds) + 1} of {classes} classes.")

    allows_correction = is_binary and method == "otsu" and exclude == "auto" and fit_region is None
    thresholds, check_notices = _check_thresholds(
        image, gray, intensities, thresholds, objects, is_binary, allows_correction
    )
    result = create_fitted_result(
        intensities,
        thresholds,
        gray,
        objects,
        exclude,
        as_mask=is_binary,
        notices=notices + check_notices,
        annotate_chart=fit.add_curves,
        compute_alternatives=partial(_compute_all_criteria, histogram) if is_binary else None,
        model=fit.mixture,
    )
    if fit.smoothing is not None:
        result.chosen["smoothing"] = fit.smoothing
    return result


def _fit_with_fallback(
    histogram: Histogram, criterion: str, class_count: int, smoothing: int | None
) -> tuple[ModeFit, list[str]]:
    """Fit `criterion`, or Otsu's if that finds no threshold. Return the fit and any notice."""
    # With no more distinct values than classes, Otsu's solution is right for every criterion.
    effective_criterion = criterion if len(histogram) > class_count else "otsu"
    fit = _fit_thresholds(histogram, effective_criterion, class_count, smoothing)
    if fit.thresholds or len(histogram) <= 1:
        return fit, []
    notice = f'"{criterion}" finds no level in this histogram, so Otsu\'s was used.'
    return _fit_thresholds(histogram, "otsu", class_count, None), [notice]


def _fit_thresholds(
    histogram: Histogram, criterion: str, class_count: int, smoothing: int | None
) -> ModeFit:
    if criterion == "otsu":
        class_starts = find_optimal_partition(histogram, class_count)[0]
        return ModeFit([histogram.get_threshold_before(start) for start in class_starts], [])
    if criterion == "valley":
        return find_valley_thresholds(histogram, class_count, smoothing)
    if criterion == "gaussian_fit":
        return fit_gaussian_thresholds(histogram, class_count)
    threshold = compute_criterion_threshold(histogram, criterion)
    return ModeFit([] if threshold is None else [threshold], [])


def _check_thresholds(
    image: Image,
    gray: Gray,
    intensities: Intensities,
    thresholds: list[float],
    objects: str,
    is_binary: bool,
    allows_correction: bool,
) -> tuple[list[float], list[str]]:
    """Return the thresholds, and a notice if one splits only uneven illumination or noise.

    With `allows_correction`, a threshold that separates nothing else is moved beyond them.
    """
    illumination = detect_uneven_illumination(intensities, thresholds[0]) if is_binary else None
    if illumination is not None:
        if allows_correction and illumination.is_blank:
            threshold = illumination.compute_threshold_beyond(intensities, objects)
            return [threshold], [THRESHOLD_MOVED_WARNING]
        return thresholds, [UNEVEN_ILLUMINATION_WARNING]

    noise = detect_threshold_in_noise(image, gray, intensities.histogram, thresholds)
    if noise is None:
        return thresholds, []
    if allows_correction and noise.is_bisected:
        threshold, notice = compute_threshold_beyond_noise(noise, intensities.histogram, objects)
        return [threshold], [notice]
    return thresholds, [noise.create_warning()]


def _compute_all_criteria(histogram: Histogram) -> dict[str, float]:
    """Return the threshold of each two-class criterion that finds one, by name."""
    thresholds = {"otsu": compute_otsu_threshold(histogram)}
    if len(histogram) > 1:
        for criterion in CRITERIA:
            threshold = compute_criterion_threshold(histogram, criterion)
            if threshold is not None:
                thresholds[criterion] = threshold
    return thresholds
