"""Seeds: clicked points and painted scribbles, validated against the image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from .errors import InputError
from .image import Image
from .result import get_label_dtype
from .settings import Help, PixelArray, Role
from .validation import as_labels

Points = Annotated[
    object,
    Role.COORDINATES,
    Help("Pixel coordinates: a sequence (labels 1, 2, ...) or a mapping from label to a sequence."),
]
Scribbles = Annotated[PixelArray, Help("A label image that is 0 where nothing is marked.")]


@dataclass(frozen=True)
class Seeds:
    """The settings of a seeded method."""

    points: Points = None
    scribbles: Scribbles = None

    def locate(self, image: Image, required: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return the unique flat indices of all seeds, and their labels.

        Points come first, and take precedence over scribbles on the same pixel. If `required`,
        raise `InputError` when there is no seed.
        """
        indices, labels = self.locate_points(image)
        if self.scribbles is not None:
            scribble_indices, scribble_labels = self._locate_scribbles(image)
            is_new = ~np.isin(scribble_indices, indices)
            indices = np.concatenate([indices, scribble_indices[is_new]])
            labels = np.concatenate([labels, scribble_labels[is_new].astype(np.int64)])
        if required and not len(indices):
            raise InputError("There is no seed. Give at least one, as `points` or `scribbles`.")
        return indices, labels.astype(get_label_dtype(labels.max(initial=0)))

    def locate_points(self, image: Image) -> tuple[np.ndarray, np.ndarray]:
        """Return the unique flat indices of `points` in the given order, and their labels."""
        if isinstance(self.points, Mapping):
            return _locate_labeled_points(image, self.points)
        indices = to_flat_indices(image, self.points)
        _, first_occurrences = np.unique(indices, return_index=True)
        indices = indices[np.sort(first_occurrences)]
        return indices, np.arange(1, len(indices) + 1)

    def _locate_scribbles(self, image: Image) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat indices of the valid pixels in `scribbles`, and their labels."""
        scribbles_zyx = image.to_internal_shape(self.scribbles, "scribbles")
        scribbles = as_labels(scribbles_zyx, "scribbles").reshape(-1)
        indices = np.flatnonzero(scribbles != 0)
        if image.valid is not None:
            # A stroke may cross the mask's boundary, as long as each label keeps a valid pixel.
            valid_indices = indices[image.valid.reshape(-1)[indices]]
            excluded_labels = np.setdiff1d(scribbles[indices], scribbles[valid_indices])
            if len(excluded_labels):
                raise InputError(
                    f"The seed strokes of label {excluded_labels[0]} lie outside the mask or on "
                    "NaN. Paint them on the pixels to segment."
                )
            indices = valid_indices
        return indices, scribbles[indices]


def _locate_labeled_points(
    image: Image, points_by_label: Mapping[int | str, object]
) -> tuple[np.ndarray, np.ndarray]:
    """Return flat indices and labels. A key may be a decimal string, as in JSON."""
    labels_by_index: dict[int, int] = {}
    for key, points in points_by_label.items():
        if not str(key).isdecimal() or not 0 < int(key) < 2**31:
            raise InputError(f"A seed has the label {key!r}. Use positive integers as labels.")
        label = int(key)
        for index in to_flat_indices(image, points).tolist():
            existing_label = labels_by_index.setdefault(index, label)
            if existing_label != label:
                point = tuple(map(int, np.unravel_index(index, image.shape)))
                raise InputError(
                    f"The seed {point} has the labels {existing_label} and {label}. Keep one."
                )
    indices = np.array(list(labels_by_index), np.int64)
    return indices, np.array(list(labels_by_index.values()), np.int64)


def parse_coordinates(image: Image, points: object, name: str = "seed") -> np.ndarray:
    """Convert None, one point or several to integer rows with one column per axis of `shape`.

    The points may lie outside the image. `name` describes them in the error message.
    """
    axis_count = len(image.shape)
    try:
        coordinates = np.asarray([] if points is None else points, float)
    except TypeError, ValueError:
        coordinates = np.array(np.nan)  # Rejected below.
    if coordinates.size == 0 or coordinates.shape == (axis_count,):
        coordinates = coordinates.reshape(-1, axis_count)
    if coordinates.shape[1:] != (axis_count,) or not np.isfinite(coordinates).all():
        raise InputError(
            f"The {name} coordinates {points!r} do not fit the image. "
            f"Give {axis_count} numbers for each point."
        )
    return round_to_pixels(coordinates)


def round_to_pixels(coordinates: np.ndarray) -> np.ndarray:
    """Round half up to int64, which matches pixel borders on screen. `np.round` rounds to even."""
    return np.floor(coordinates + 0.5).astype(np.int64)


def to_flat_indices(image: Image, points: object) -> np.ndarray:
    """Return the flat index of each point. Raise `InputError` unless all are on valid pixels."""
    coordinates = parse_coordinates(image, points)

    def reject_points(is_rejected: np.ndarray, location: str) -> None:
        if is_rejected.any():
            point = tuple(coordinates[is_rejected][0].tolist())
            raise InputError(f"The seed {point} lies {location}. Move or delete it.")

    is_out_of_bounds = ((coordinates < 0) | (coordinates >= image.shape)).any(1)
    reject_points(is_out_of_bounds, f"outside the image, whose shape is {image.shape}")
    indices = np.asarray(np.ravel_multi_index(tuple(coordinates.T), image.shape))
    if image.valid is not None:
        reject_points(~image.valid.reshape(-1)[indices], "outside the mask or on NaN")
    return indices
