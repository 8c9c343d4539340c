"""Measured objects, and their selection by ranges of the measurements."""

import math
import numbers
from collections.abc import Mapping, Sequence

import numpy as np

from ...core.errors import InputError
from ...core.image import Image
from ...core.result import LazyMapping, get_label_dtype
from ...measurement.columns import create_unknown_column_error, sort_by_purpose
from ...measurement.measurements import get_channel_titles, get_column_factories
from ...measurement.objects import LabeledObjects
from .._partition import label_if_binary, map_labels_to_values

#: The inclusive minimum and maximum of a column. None is unbounded.
Bounds = tuple[float | None, float | None]
# Relative tolerances, within which a value equals a bound. Shape measurements are less exact,
# because `Image.relative_spacing` is rounded to six digits.
SHAPE_TOLERANCE = 2e-6
INTENSITY_TOLERANCE = 1e-12
#: The purposes of the columns that measure pixel values.
INTENSITY_PURPOSES = ("mean", "intensity")


class MeasuredObjects:
    """The objects of a label image, with columns that are measured on first access."""

    def __init__(self, image: Image, input_labels: np.ndarray, connectivity: int) -> None:
        self.input_labels = input_labels.copy()
        self.connectivity = connectivity
        self.label_image = label_if_binary(self.input_labels, connectivity)
        self.is_from_mask = self.label_image is not self.input_labels
        # If a call has no image, `image` holds the labels.
        self._has_image = image.channel_count > 1 or not np.array_equal(image.gray, input_labels)
        objects = LabeledObjects.from_labels(self.label_image, image, self._has_image)
        if image.ras_affine:
            objects = objects.with_ras_affine(np.array(image.ras_affine))
        #: The label of each row of the columns.
        self.labels = objects.labels
        factories = get_column_factories(objects, assume_stained=True)
        self.quantities = {quantity.key: quantity for quantity in factories}
        self.columns = LazyMapping(
            {quantity.key: factory for quantity, factory in factories.items()}
        )
        #: The columns that charts and error messages list. Stains are included only if detected.
        self.listed_keys = [
            quantity.key for quantity in sort_by_purpose(get_column_factories(objects))
        ]
        self._aliases = self._build_channel_aliases(image) if self._has_image else {}

    @classmethod
    def from_labels(
        cls, image: Image, input_labels: np.ndarray, connectivity: int
    ) -> MeasuredObjects:
        """Reuse the instance cached on `image` if it matches, so a new range measures nothing."""
        cached = image.cache.get(cls)
        if (
            isinstance(cached, cls)
            and cached.connectivity == connectivity
            and np.array_equal(cached.input_labels, input_labels)
        ):
            return cached
        objects = cls(image, input_labels, connectivity)
        image.cache[cls] = objects
        return objects

    def parse_ranges(self, ranges: object) -> dict[str, Bounds]:
        """Validate the setting `ranges`, and return its bounds by canonical column key."""
        if not isinstance(ranges, Mapping):
            raise InputError(
                f"`ranges` is {ranges!r}, but it must give the bounds of columns. Give one such as "
                '{"circularity": (0.8, None)}.'
            )
        return {
            self._resolve_key(key): _parse_bounds(key, bounds) for key, bounds in ranges.items()
        }

    def match_ranges(self, ranges: Mapping[str, Bounds]) -> np.ndarray:
        """Return whether each object lies in all `ranges`. A NaN value satisfies no bound."""
        is_match = np.ones(len(self.labels), bool)
        for key, (low, high) in ranges.items():
            is_intensity = self.quantities[key].purpose in INTENSITY_PURPOSES
            tolerance = INTENSITY_TOLERANCE if is_intensity else SHAPE_TOLERANCE
            if low is not None:
                is_match &= self.columns[key] >= low - tolerance * abs(low)
            if high is not None:
                is_match &= self.columns[key] <= high + tolerance * abs(high)
        return is_match

    def paint_values(self, values: np.ndarray, window: Sequence[slice] = ()) -> np.ndarray:
        """Return `window` of an image in which each object has its entry of `values`, on 0."""
        return map_labels_to_values(self.label_image[tuple(window)], self.labels, values)

    def paint_selected_labels(
        self, is_selected: np.ndarray, window: Sequence[slice] = ()
    ) -> np.ndarray:
        """Return `window` of the label image, with 0 for the objects that are not selected."""
        dtype = get_label_dtype(self.labels.max(initial=0))
        return self.paint_values((self.labels * is_selected).astype(dtype), window)

    def _build_channel_aliases(self, image: Image) -> dict[str, str]:
        """Map column names that give a channel by its number or its name to the canonical keys."""
        aliases = {}
        for index, title in enumerate(get_channel_titles(image)):
            for channel_name in (f"channel {index}", *image.channel_names[index : index + 1]):
                for key, quantity in self.quantities.items():
                    if quantity.channel == title and quantity.purpose in INTENSITY_PURPOSES:
                        aliases[f"{quantity.name} ({channel_name})"] = key
        return aliases

    def _resolve_key(self, key: str) -> str:
        if key in self.columns:
            return key
        if key in self._aliases:
            return self._aliases[key]
        error = create_unknown_column_error(key, self.listed_keys)
        if self._has_image:
            raise error
        raise InputError(f"{error} Intensities need the image.")


def _parse_bounds(key: str, bounds: object) -> Bounds:
    """Validate the range of column `key`. A bool requires that value, and inf becomes None."""
    pair = (bounds, bounds) if isinstance(bounds, bool) else bounds
    if not (
        isinstance(pair, list | tuple | np.ndarray)
        and len(pair) == 2
        and all(map(_is_valid_bound, pair))
    ):
        raise InputError(
            f"The range of {key!r} is {bounds!r}, but it must be the lowest and the highest value. "
            "Give two numbers, with None for an open end."
        )
    low = None if pair[0] in (None, -math.inf) else float(pair[0])
    high = None if pair[1] in (None, math.inf) else float(pair[1])
    if low is not None and high is not None and low > high:
        raise InputError(
            f"The range of {key!r} is {bounds!r}, so no object would match. Swap its ends."
        )
    return low, high


def _is_valid_bound(value: object) -> bool:
    return value is None or (isinstance(value, numbers.Real) and not math.isnan(value))
