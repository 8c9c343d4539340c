"""Each measurement is one function, which every table and `select_objects` use."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from ..core.image import Image
from ..core.scan import SPATIAL_AXIS_CODES, Scan
from ..numerics.filters.stains import STAINS, is_stained
from . import _hulls, _moments
from .columns import Purpose, Quantity
from .objects import LabeledObjects

#: Returns an array by label or, for intensities, by label and channel.
Measurement = Callable[[LabeledObjects], np.ndarray]
ColumnFactory = Callable[[], np.ndarray]  #: Computes one column when it is called.
_SHAPE_MEASUREMENTS: list[tuple[Quantity, tuple[int, ...], Measurement]] = []
_INTENSITY_MEASUREMENTS: list[tuple[str, Purpose, Measurement]] = []


def register_shape_measurement(
    name: str, power: int = 0, purpose: Purpose = "shape", ndim: tuple[int, ...] = (2, 3)
) -> Callable[[Measurement], Measurement]:
    """Return a decorator for a measurement that gives one value for each label.

    `power` is the exponent of its unit of length, and `ndim` the dimensions in which it applies.
    """

    def register(function: Measurement) -> Measurement:
        _SHAPE_MEASUREMENTS.append((Quantity(name, power, purpose=purpose), ndim, function))
        return function

    return register


def register_intensity_measurement(
    name: str, purpose: Purpose = "intensity"
) -> Callable[[Measurement], Measurement]:
    """Return a decorator for a measurement that gives one value for each label and channel."""

    def register(function: Measurement) -> Measurement:
        _INTENSITY_MEASUREMENTS.append((name, purpose, function))
        return function

    return register


@register_shape_measurement("pixels", purpose="detail")
def measure_pixel_count(objects: LabeledObjects) -> np.ndarray:
    return objects.pixel_counts


@register_shape_measurement("area", 2, "size", ndim=(2,))
@register_shape_measurement("volume", 3, "size", ndim=(3,))
def measure_size(objects: LabeledObjects) -> np.ndarray:
    return objects.sizes


@register_shape_measurement("diameter", 1)
def measure_diameter(objects: LabeledObjects) -> np.ndarray:
    """Return the diameter of the disc or the ball of the same size."""
    if objects.ndim == 2:
        return 2 * np.sqrt(objects.sizes / np.pi)
    return np.cbrt(6 * objects.sizes / np.pi)


@register_shape_measurement("major axis", 1)
def measure_major_axis(objects: LabeledObjects) -> np.ndarray:
    return objects.axis_lengths[:, -1]


@register_shape_measurement("minor axis", 1)
def measure_minor_axis(objects: LabeledObjects) -> np.ndarray:
    return objects.axis_lengths[:, 0]


@register_shape_measurement("perimeter", 1, ndim=(2,))
@register_shape_measurement("surface", 2, ndim=(3,))
def measure_boundary_size(objects: LabeledObjects) -> np.ndarray:
    return objects.boundary_sizes


@register_shape_measurement("circularity", ndim=(2,))
def measure_circularity(objects: LabeledObjects) -> np.ndarray:
    return (4 * np.pi * objects.sizes / objects.boundary_sizes**2).clip(max=1)


@register_shape_measurement("sphericity", ndim=(3,))
def measure_sphericity(objects: LabeledObjects) -> np.ndarray:
    return (np.pi * measure_diameter(objects) ** 2 / objects.boundary_sizes).clip(max=1)


@register_shape_measurement("solidity")
def measure_solidity(objects: LabeledObjects) -> np.ndarray:
    return objects.pixel_counts / objects.hull_measurements[:, _hulls.PIXEL_COUNT]


@register_shape_measurement("eccentricity")
def measure_eccentricity(objects: LabeledObjects) -> np.ndarray:
    return np.sqrt(1 - (measure_minor_axis(objects) / measure_major_axis(objects)) ** 2)


@register_shape_measurement("max Feret diameter", 1)
def measure_max_feret_diameter(objects: LabeledObjects) -> np.ndarray:
    return objects.hull_measurements[:, _hulls.MAX_FERET]


@register_shape_measurement("min Feret diameter", 1)
def measure_min_feret_diameter(objects: LabeledObjects) -> np.ndarray:
    return objects.hull_measurements[:, _hulls.MIN_FERET]


@register_shape_measurement("on border", purpose="detail")
def touches_border(objects: LabeledObjects) -> np.ndarray:
    return objects.sums.geometry[:, _moments.ON_BORDER] > 0


@register_intensity_measurement("mean", "mean")
def measure_mean(objects: LabeledObjects) -> np.ndarray:
    return measure_total(objects) / objects.get_intensity_sum(_moments.FINITE_COUNT)


@register_intensity_measurement("median")
def measure_median(objects: LabeledObjects) -> np.ndarray:
    return objects.medians


@register_intensity_measurement("sd")
def measure_standard_deviation(objects: LabeledObjects) -> np.ndarray:
    squared_deviations = objects.get_intensity_sum(_moments.SQUARED_DEVIATIONS).clip(min=0)
    return np.sqrt(squared_deviations / objects.get_intensity_sum(_moments.FINITE_COUNT))


@register_intensity_measurement("min")
def measure_minimum(objects: LabeledObjects) -> np.ndarray:
    return objects.get_intensity_sum(_moments.MINIMUM)


@register_intensity_measurement("max")
def measure_maximum(objects: LabeledObjects) -> np.ndarray:
    return objects.get_intensity_sum(_moments.MAXIMUM)


@register_intensity_measurement("total")
def measure_total(objects: LabeledObjects) -> np.ndarray:
    return objects.get_intensity_sum(_moments.TOTAL)


def get_column_factories(
    objects: LabeledObjects, assume_stained: bool = False
) -> dict[Quantity, ColumnFactory]:
    """Return every quantity that applies to `objects`, with the function that computes it.

    Optical densities apply to an RGB image that is detected as stained, or if `assume_stained`.
    """
    factories: dict[Quantity, ColumnFactory] = {}
    for quantity, supported_ndims, measurement in _SHAPE_MEASUREMENTS:
        if objects.ndim in supported_ndims:
            factories[quantity] = partial(measurement, objects)
            if quantity.purpose == "size":  # The position columns follow the size.
                factories |= _iter_position_factories(objects)
    image = objects.image
    if image is None:
        return factories
    # All three stains, so that a negative control has the same columns as the other slides.
    if image.rgb and (assume_stained or is_stained(image)):
        factories |= _iter_channel_factories(
            lambda: objects.stain_objects, "optical density", STAINS
        )
    factories |= _iter_channel_factories(lambda: objects, "intensity", get_channel_titles(image))
    return factories


def get_length_power(key: str) -> int:
    """Return the exponent of the unit of length in the column `key`, or 0 for an unknown key."""
    powers = {quantity.key: quantity.power for quantity, _, _ in _SHAPE_MEASUREMENTS}
    return (powers | dict.fromkeys(SPATIAL_AXIS_CODES, 1)).get(key, 0)


def get_channel_titles(image: Image | Scan) -> list[str]:
    """Return a unique title for each channel. That of a single channel is ""."""
    if image.channel_count == 1:
        return [""]
    names = image.channel_names or ("",) * image.channel_count
    return [
        name if name and names.count(name) == 1 else f"{name} channel {index}".strip()
        for index, name in enumerate(names)
    ]


def _measure_column(
    measurement: Measurement, get_objects: Callable[[], LabeledObjects], index: int
) -> np.ndarray:
    return measurement(get_objects())[:, index]


def _measure_position(objects: LabeledObjects, axis: int) -> np.ndarray:
    return objects.world_centroids[:, axis]


def _iter_position_factories(objects: LabeledObjects) -> Iterator[tuple[Quantity, ColumnFactory]]:
    for axis, axis_name in enumerate(objects.axis_names):
        yield Quantity(axis_name, 1, purpose="position"), partial(_measure_position, objects, axis)


def _iter_channel_factories(
    get_objects: Callable[[], LabeledObjects], value_name: str, channel_titles: Sequence[str]
) -> Iterator[tuple[Quantity, ColumnFactory]]:
    """Yield each intensity measurement of each channel, named such as "mean `value_name`".

    `get_objects` is called only when a column is computed, since unmixing stains is expensive.
    """
    for channel, title in enumerate(channel_titles):
        for name, purpose, measurement in _INTENSITY_MEASUREMENTS:
            quantity = Quantity(f"{name} {value_name}", channel=title, purpose=purpose)
            yield quantity, partial(_measure_column, measurement, get_objects, channel)
