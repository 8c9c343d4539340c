"""Per-image quality warnings: those of the methods, and outliers relative to the batch."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core.settings import Role
from ..core.units import LENGTH_UNITS
from ..measurement.columns import Table
from ..pipeline.recipe.recipe import Recipe
from ..pipeline.tables.summaries import format_number
from .records import BatchRecord

MIN_IMAGE_COUNT = 3  #: With fewer images, the median does not identify a typical one.
#: An outlier's log ratio to the median exceeds this many median absolute deviations.
OUTLIER_DEVIATION_COUNT = 5
#: Bounds of that threshold as ratios, for batches of nearly equal or very different images.
OUTLIER_RATIO_LIMITS = (1.3, 4.0)
#: An outlying count must also differ from the median by this many Poisson standard deviations.
MIN_POISSON_Z_SCORE = 3
MAX_OUTLIER_WARNINGS = 2  #: Per image.


class Statistic(NamedTuple):
    """One summary value of an image, such as its object count."""

    name: str
    unit: str  #: Empty for a count.
    value: float
    is_outlier_tested: bool = True  #: Whether an outlying value gives the image a warning.

    @property
    def title(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


def collect_batch_warnings(
    records: Sequence[BatchRecord],
    tables_per_image: Sequence[Mapping[str, Table]],
    statistics_per_image: Sequence[Sequence[Statistic]],
) -> list[list[str]]:
    """Return the warnings of each image. An image without tables is not measured, and has none."""
    outliers_per_image = _describe_outliers(statistics_per_image)
    warnings_per_image = []
    for record, tables, outliers in zip(records, tables_per_image, outliers_per_image, strict=True):
        warnings = []
        if tables:
            warnings += get_record_warnings(record)
            if all(len(table) == 0 for table in tables.values()):
                warnings.append("Nothing is labeled.")
            if not all(record.input.columns.values()):
                warnings.append(
                    "Its name does not match the name pattern, so its columns are empty."
                )
        warnings_per_image.append(warnings + outliers[:MAX_OUTLIER_WARNINGS])
    return warnings_per_image


def collect_unit_warnings(recipe: Recipe, units: Sequence[str]) -> list[list[str]]:
    """Return a warning for each image whose unit makes it incomparable with the majority.

    `units` has the length unit of each image, or "" if it is not measured.
    """
    unit_counts = Counter(unit for unit in units if unit in LENGTH_UNITS)
    majority_unit = unit_counts.most_common(1)[0][0] if unit_counts else None
    has_length_settings = any(
        step.settings.get(key)
        for step in recipe.steps
        for key in step.get_keys_with_role(Role.LENGTH, Role.SIZE)
    )

    def check_unit(unit: str) -> list[str]:
        if majority_unit is None or unit in ("", majority_unit):
            return []
        if unit not in LENGTH_UNITS:
            return [
                "It has no physical unit, unlike other images, so its sizes are in separate "
                "columns. Set its spacing and unit."
            ]
        if has_length_settings and recipe.unit is None:
            return [
                f"The recipe's lengths were taken in {unit} here, and in {majority_unit} in most "
                "images. Set the recipe's unit."
            ]
        return []

    return [check_unit(unit) for unit in units]


def get_record_warnings(record: BatchRecord) -> list[str]:
    """Return the warnings that do not depend on other images, including failed exports."""
    stored = record.result
    if stored is None:
        return []
    warnings = [*stored.warnings, *(error for error in stored.export_errors.values() if error)]
    if stored.lacks_intensities:
        warnings.append(
            "Its labels were edited while its image is unavailable, so it has no intensities."
        )
    return warnings


def collect_duplicate_notices(records: Sequence[BatchRecord]) -> list[list[str]]:
    """Return a notice for each image that has the same content as one earlier in `records`."""
    first_by_content: dict[tuple[str, int], BatchRecord] = {}
    notices_per_image = []
    for record in records:
        notices = []
        if record.signature and record.result:
            content_key = (record.signature.content.digest, record.input.series)
            original = first_by_content.setdefault(content_key, record)
            if original is not record:
                notices.append(f"Its file is a copy of {original.name}.")
        notices_per_image.append(notices)
    return notices_per_image


def _describe_outliers(statistics_per_image: Sequence[Sequence[Statistic]]) -> list[list[str]]:
    """Return, for each image, a sentence about each statistic in which it is an outlier."""
    image_count = len(statistics_per_image)
    columns: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.full(image_count, np.nan))
    for index, statistics in enumerate(statistics_per_image):
        for statistic in statistics:
            if statistic.is_outlier_tested:
                columns[statistic.name, statistic.unit][index] = statistic.value

    messages: list[list[str]] = [[] for _ in range(image_count)]
    for (name, unit), values in columns.items():
        median_text = format_number(np.nanmedian(values))
        for index in np.flatnonzero(find_outliers(values, is_count=not unit)).tolist():
            value_text = f"{format_number(values[index])} {unit}".strip()
            messages[index].append(f"Its {name} is {value_text}, but the median is {median_text}.")
    return messages


def find_outliers(values: np.ndarray, is_count: bool = False) -> np.ndarray:
    """Return a boolean mask of the non-negative `values` that are far from their median.

    Distances are log ratios, and NaN marks a missing value. With `is_count`, an outlier must also
    differ from the median by more than Poisson noise explains.
    """
    is_finite = np.isfinite(values)
    if is_finite.sum() < MIN_IMAGE_COUNT:
        return np.zeros(len(values), bool)
    median = np.median(values[is_finite])
    if not is_count and median == 0:
        return np.zeros(len(values), bool)
    min_value = 0.5 if is_count else median / 1000  # Avoids the logarithm of zero.
    distances = np.abs(np.log(values.clip(min_value) / max(median, min_value)))
    threshold = OUTLIER_DEVIATION_COUNT * np.median(distances[is_finite])
    is_outlier = distances > np.clip(threshold, *np.log(OUTLIER_RATIO_LIMITS))
    if is_count:  # After the Anscombe transform, a Poisson count has a standard deviation of 1.
        z_scores = 2 * np.abs(np.sqrt(values + 3 / 8) - np.sqrt(median + 3 / 8))
        is_outlier &= z_scores > MIN_POISSON_Z_SCORE
    return is_outlier
