"""`Segmentation`: the result of every method."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from .arrays import Array
from .charts import Chart
from .image import Image
from .method_call import MethodCall, SettingsDict
from .notices import QualityWarning, get_warnings

ResultKind = Literal["mask", "classes", "regions"]


def get_label_dtype(max_label: int) -> np.dtype:
    """Return the smallest unsigned dtype that holds labels up to `max_label`."""
    return np.min_scalar_type(int(max_label))


class MethodColumn(NamedTuple):
    """A column that a method adds to the measurement table of its labels."""

    name: str  #: The header, without the unit.
    values: Mapping[int, object]  #: The value for each label.
    length_exponent: int = 0  #: The power of the length unit: 1 for a length, 3 for a volume.
    #: The values are per frame. The table converts them to per second if it knows the time step.
    is_rate: bool = False


class LazyMapping[T](Mapping[str, T]):
    """A mapping that calls the factory of each value when that value is first read."""

    def __init__(self, factories: Mapping[str, Callable[[], T]] | None = None) -> None:
        self._factories = dict(factories or {})
        self._cache: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._cache:
            self._cache[name] = self._factories[name]()
        return self._cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self._factories

    def __iter__(self) -> Iterator[str]:
        return iter(self._factories)

    def __len__(self) -> int:
        return len(self._factories)

    def __repr__(self) -> str:
        return f"<computed on demand: {', '.join(self) or 'nothing'}>"

    def __reduce__(self) -> tuple[type[dict[str, T]], tuple[dict[str, T]]]:
        """Pickle as a `dict` of all values, because the factories cannot be pickled."""
        return dict, (dict(self),)


@dataclass(eq=False)
class Segmentation:
    """A label image, with the model and the diagnostics that explain it.

    Attributes
    ----------
    labels
        One label for each pixel, in the image's spatial shape. It is a dask array after a
        chunked run.
    kind
        A "mask" is 0 or 1, "classes" are 1..k from dark to bright, and "regions" are 1..n or
        have the labels of their seeds. 0 is background or excluded.
    thresholds
        The intensities between the classes. A pixel at a threshold belongs to the class above it.
    model
        The fitted model, if the method has one.
    probabilities
        Class probabilities with the class axis first, or None. They are computed when first read.
    maps
        Images by name, such as edge strength. Each is computed when first read.
    names
        The names of labels, by label.
    notices
        All messages about this run, including the warnings.
    warnings
        The notices that say that the result is probably wrong.
    chosen
        The values that were chosen for automatic settings.
    charts
        The data of diagnostic plots, by name.
    stages
        For an iterative method, functions that return the result after each iteration.
    frozen
        The method name and the settings that apply this fit, unchanged, to another image.
    steps
        For a recipe, the result of each named step.
    summary
        A short description of the result, if the label count does not describe it.
    points
        For point-like objects, their centers in pixel coordinates, in the order of the labels.
    tracks
        For tracked objects, rows of label, frame and pixel coordinates.
    parents
        For tracked objects, the label of the parent of each track that starts with a division.
    time_axes
        The axes of `labels` that are time. It is empty for a single frame.
    """

    labels: Array = field(repr=False)
    kind: ResultKind = "regions"
    thresholds: tuple[float, ...] = ()
    model: Any = field(default=None, repr=False)
    maps: Mapping[str, Array] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    chosen: SettingsDict = field(default_factory=dict)
    charts: Mapping[str, Chart] = field(default_factory=dict, repr=False)
    stages: Sequence[Callable[[], Segmentation]] = field(default=(), repr=False)
    frozen: MethodCall | None = field(default=None, repr=False)
    compute_probabilities: Callable[[], Array] | None = field(default=None, repr=False)
    steps: Mapping[str, Segmentation] = field(default_factory=dict, repr=False)
    summary: str = ""
    points: np.ndarray | None = field(default=None, repr=False)
    tracks: np.ndarray | None = field(default=None, repr=False)
    parents: Mapping[int, int] = field(default_factory=dict, repr=False)
    #: The names of the `maps` that contain labels. The others contain intensities.
    label_maps: frozenset[str] = field(default=frozenset(), repr=False)
    #: The label of each class in `probabilities`, if the labels are not 1, 2, ...
    probability_labels: Sequence[int] = field(default=(), repr=False)
    #: The name of the chart that plots the iterations in `stages`.
    convergence_chart: str | None = field(default=None, repr=False)
    #: A nonzero label that is displayed as transparent.
    background_label: int | None = field(default=None, repr=False)
    #: The name of the map with a mask that the method computed, which the user can correct.
    mask_map_name: str | None = field(default=None, repr=False)
    #: Computes the method's columns from a frame's labels, which may be edited, and its index.
    columns: Callable[[Array, int], Sequence[MethodColumn]] | None = field(default=None, repr=False)
    #: Computes a map that explains the label at the coordinates of a clicked pixel.
    compute_pixel_map: Callable[[Sequence[int]], Array] | None = field(default=None, repr=False)
    time_axes: tuple[int, ...] = field(default=(), repr=False)

    @cached_property
    def probabilities(self) -> Array | None:
        return self.compute_probabilities() if self.compute_probabilities else None

    @property
    def warnings(self) -> list[QualityWarning]:
        return get_warnings(self.notices)

    def __getstate__(self) -> dict[str, object]:
        """Omit the functions, which cannot be pickled, and compute `probabilities` now."""
        return vars(self) | {
            "stages": (),
            "compute_probabilities": None,
            "columns": None,
            "compute_pixel_map": None,
            "probabilities": self.probabilities,
        }


def _finalize_labels(image: Image, labels: Array) -> Array:
    """Return `labels` in the smallest dtype, with 0 at invalid pixels. May modify `labels`."""
    if labels.dtype == bool:
        labels = labels.astype(np.uint8) if image.is_lazy else labels.view(np.uint8)
    elif labels.dtype.itemsize > 1 and not image.is_lazy:
        labels = labels.astype(get_label_dtype(labels.max()), copy=False)
    if image.valid is None:
        return labels
    if not image.is_lazy and labels.flags.writeable:
        return np.multiply(labels, image.valid, out=labels)
    return labels * image.valid


def segmentation(
    image: Image,
    labels: Array,
    kind: ResultKind,
    *,
    maps: Mapping[str, Callable[[], Array]] | None = None,
    label_maps: Mapping[str, Callable[[], Array]] | None = None,
    columns: Callable[[Array], Sequence[MethodColumn]] | None = None,
    charts: Mapping[str, Callable[[], Chart]] | None = None,
    probabilities: Callable[[], Array] | None = None,
    notices: Sequence[str] = (),
    **fields: Any,
) -> Segmentation:
    """Create the `Segmentation` of `image` from arrays with the axes (z, y, x).

    The arrays are reshaped to the user's axes. Labels and probabilities are set to 0 at invalid
    pixels, which can modify `labels` in place.

    `maps`, `label_maps` (maps that contain labels), `charts` and `probabilities` are factories,
    which are called on demand. `columns` receives (z, y, x) labels. `fields` sets any other field
    of `Segmentation`.
    """

    def wrap_map_factory(create_map: Callable[[], Array]) -> Callable[[], Array]:
        return lambda: image.to_user_shape(create_map())

    def compute_probabilities() -> Array:
        assert probabilities
        stack = probabilities() if image.valid is None else probabilities() * image.valid
        return stack.reshape(len(stack), *image.shape)

    def compute_columns(frame_labels: Array, _frame_index: int) -> Sequence[MethodColumn]:
        assert columns
        return columns(frame_labels.reshape(image.shape_zyx))

    factories = {**(maps or {}), **(label_maps or {})}
    return Segmentation(
        image.to_user_shape(_finalize_labels(image, labels)),
        kind,
        maps=LazyMapping({name: wrap_map_factory(factory) for name, factory in factories.items()}),
        label_maps=frozenset(label_maps or ()),
        columns=compute_columns if columns else None,
        charts=LazyMapping(charts),
        notices=[*image.notices, *notices],
        compute_probabilities=compute_probabilities if probabilities else None,
        **fields,
    )
