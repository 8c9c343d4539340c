"""Reduction of an image to one filtered channel, and classification by thresholds."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from ...core.arrays import Array, is_lazy
from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...core.jit import kernel
from ...core.notices import QualityWarning
from ...core.parallel import map_slices
from ...core.settings import Blur, Help, Range, Role
from ..filters.background import estimate_background, get_background_halo
from ..filters.separable_filters import apply_gaussian, get_gaussian_halo
from ..filters.stains import STAIN_CHANNELS, compute_stain_density
from .artifacts import ArtifactExclusion, find_artifacts
from .histogram import Histogram, compute_histogram

LUMINANCE_WEIGHTS = (2125.0, 7154.0, 721.0)  # Rec. 709, in ten-thousandths.
Channel = Annotated[
    Any,
    Role.CHANNEL,
    Help(
        'The channel to use: its number from 0, its name, or on RGB "hematoxylin", "eosin", '
        '"dab" or "hematoxylin+dab". By default the luminance of RGB, or else the first.'
    ),
]
Background = Annotated[
    float,
    Role.LENGTH,
    Range(0),
    Help(
        "Subtract uneven illumination first. Give a radius above that of the largest object; "
        "0 is off."
    ),
]


@dataclass(frozen=True)
class Gray:
    """The settings of a method that needs one value for each pixel."""

    channel: Channel = None
    blur: Blur = 0.0
    background: Background = 0.0


@dataclass(frozen=True)
class Intensities:
    """A one-channel image to label, and the histogram of the pixels that a fit may use."""

    image: Image
    histogram: Histogram
    padding: float | None = None  #: The value of the padding in the unfiltered channel.
    notices: Sequence[str] = ()
    #: `padding` if `image` still contains it. Filtering moves the padding into the mask instead.
    unmasked_padding: float | None = None
    has_hot_pixels: bool = False  #: `image` contains hot pixels, which `histogram` omits.


def resolve_channel(image: Image, channel: object) -> int | str | None:
    """Validate a `channel` setting, and return an index, one of `STAIN_CHANNELS`, or None."""
    if channel is None:
        return None
    if isinstance(channel, str):
        return _find_channel_by_name(image, channel)
    if isinstance(channel, bool) or not isinstance(channel, numbers.Real) or channel % 1 != 0:
        raise InputError(
            f"`channel` is {channel!r}, but it must be an index from 0, a name or a stain."
        )
    if not 0 <= float(channel) < image.channel_count:
        raise InputError(
            f"`channel` is {channel}, but the image has {image.channel_count}. "
            "Count channels from 0."
        )
    return int(float(channel))


def _find_channel_by_name(image: Image, name: str) -> int | str:
    """Match the image's channel names exactly, then case-insensitively, and then the stains."""
    for normalize in (str, str.casefold):
        matches = [
            index
            for index, channel_name in enumerate(image.channel_names)
            if normalize(channel_name) == normalize(name)
        ]
        if len(matches) > 1:
            raise InputError(
                f"`channel` is {name!r}, but the channels {matches} all have that name. "
                "Give the number of one."
            )
        if matches:
            return matches[0]
    is_stain = name.casefold() in STAIN_CHANNELS
    if is_stain and image.rgb:
        return name.casefold()
    reason = "a stain needs an RGB image" if is_stain else "no channel has that name"
    choices = f"a number from 0 to {image.channel_count - 1}"
    valid_names = [*image.channel_names, *(STAIN_CHANNELS if image.rgb else ())]
    if valid_names:
        choices += f", or one of {', '.join(map(repr, valid_names))}"
    raise InputError(f"`channel` is {name!r}, but {reason}. Give {choices}.")


def select_channel(image: Image, channel: int | str | None = None) -> Image:
    """Return the channel or the stain density that a `channel` setting selects.

    None selects the luminance of RGB. Of other channels, it selects the first, with a warning.
    """
    return _extract_channel(image, resolve_channel(image, channel))


@cache_on_image
def _extract_channel(image: Image, channel: int | str | None) -> Image:
    if isinstance(channel, str):
        return compute_stain_density(image, channel)
    if image.channel_count == 1:
        return image
    if channel is not None:
        return image.with_data(image.data[..., channel])
    if not image.rgb:
        warning = QualityWarning(
            f"Of {image.channel_count} channels, the first was used. Choose the `channel`."
        )
        return image.with_data(image.gray, warning)
    return image.with_data(image.map_chunks(_convert_to_luminance, get_float_dtype(image)))


def _convert_to_luminance(image: Image) -> np.ndarray:
    luminance = np.empty(image.shape_zyx, get_float_dtype(image))
    _compute_luminance(image.data.reshape(-1), luminance.reshape(-1))
    return luminance


@kernel
def _compute_luminance(rgb: np.ndarray, out: np.ndarray) -> None:
    """Convert flat, interleaved `rgb`. With integer weights, gray stored as RGB stays exact."""
    red, green, blue = LUMINANCE_WEIGHTS
    for i in range(len(out)):
        out[i] = (red * rgb[3 * i] + green * rgb[3 * i + 1] + blue * rgb[3 * i + 2]) / 10_000


def get_float_dtype(image: Image) -> np.dtype:
    """Return float32 if it represents the image's dtype exactly, and otherwise float64."""
    return np.result_type(image.data.dtype, np.float32)


@cache_on_image
def blur_image(image: Image, sigma: float) -> Image:
    """Apply a Gaussian to every channel. `sigma` is in the user's unit, and 0 has no effect."""
    if not sigma:
        return image
    channels = [
        _filter_channel(image.with_data(image.data[..., channel]), Gray(blur=sigma), "bright")
        for channel in range(image.channel_count)
    ]
    data = np.concatenate([channel.data for channel in channels], axis=-1)
    return image.with_data(data.rechunk({3: -1}) if is_lazy(data) else data)


def _filter_channel(image: Image, gray: Gray, objects: str) -> Image:
    """Apply the blur and the background subtraction of `gray` to a one-channel image."""
    if not (gray.blur or gray.background):
        return image
    sigmas = image.to_pixels_per_axis(image.to_internal_length(gray.blur))
    exact_radii = image.to_pixels_per_axis(image.to_internal_length(gray.background))
    radii = [math.ceil(radius) for radius in exact_radii]
    dtype = get_float_dtype(image)

    def filter_chunk(chunk: Image) -> np.ndarray:
        values = apply_gaussian(chunk.gray.astype(dtype), sigmas, chunk.valid)
        if not any(radii):
            return values
        return values - estimate_background(values, radii, chunk.valid, dark=objects == "dark")

    halo = np.add(get_gaussian_halo(sigmas), get_background_halo(radii)).tolist()
    return image.with_data(image.map_chunks(filter_chunk, dtype, halo))


@cache_on_image
def prepared(
    image: Image, gray: Gray, objects: str = "bright", padding: float | None = None
) -> Image:
    """Return the channel that `gray` selects, after its blur and its background subtraction.

    `objects` is "bright" or "dark". Pixels of the value `padding` are masked before filtering.
    """
    channel = select_channel(image, gray.channel)
    if padding is not None:
        channel = channel.with_mask(channel.gray != padding)
    return _filter_channel(channel, gray, objects)


def compute_intensities(
    image: Image,
    gray: Gray,
    objects: str = "bright",
    exclude: str = "auto",
    classes: int = 2,
    region: object = None,
) -> Intensities:
    """Return the `prepared` channel, and its histogram for a fit of `classes` classes.

    If `exclude` is "auto", the histogram omits padding and hot pixels. If `region` is given, in the
    user's spatial shape, the histogram covers only its nonzero pixels.
    """
    if not gray.background:
        objects = "bright"  # It has no effect then, and one value lets both share the cache entry.
    intensities = _compute_intensities(image, gray, objects, exclude, classes)
    if region is None:
        return intensities
    region_mask = image.to_internal_shape(region, "fit_region") != 0
    histogram = compute_histogram(intensities.image.with_mask(region_mask))
    minimum = intensities.histogram.lows[0]
    maximum = intensities.histogram.highs[-1]
    histogram = histogram[(histogram.highs >= minimum) & (histogram.lows <= maximum)]
    if not len(histogram):
        raise InputError(
            "`fit_region` holds no pixel to fit on. Draw it on the image, inside any mask."
        )
    return replace(intensities, histogram=histogram)


@cache_on_image
def _compute_intensities(
    image: Image, gray: Gray, objects: str, exclude: str, classes: int
) -> Intensities:
    """Implement `compute_intensities` for the whole image."""
    channel = select_channel(image, gray.channel)
    if exclude == "auto":
        exclusion = find_artifacts(channel, classes)
    else:
        exclusion = ArtifactExclusion(compute_histogram(channel))
    unfiltered = Intensities(
        channel,
        exclusion.histogram,
        padding=exclusion.padding,
        notices=exclusion.notices,
        unmasked_padding=exclusion.padding,
        has_hot_pixels=exclusion.hot_pixel_count > 0,
    )
    if not (gray.blur or gray.background):
        return unfiltered
    filtered = prepared(image, gray, objects, exclusion.padding)
    fit_image = filtered
    if unfiltered.has_hot_pixels:  # A blur would spread them to their neighbors, and into the fit.
        minimum = exclusion.histogram.lows[0]
        maximum = exclusion.histogram.highs[-1]
        is_regular = (channel.gray >= minimum) & (channel.gray <= maximum)
        fit_image = _filter_channel(channel.with_mask(is_regular), gray, objects)
    return replace(
        unfiltered, image=filtered, histogram=compute_histogram(fit_image), unmasked_padding=None
    )


def is_at_least(values: np.ndarray, threshold: float, out: np.ndarray | None = None) -> np.ndarray:
    """Return `values >= threshold`, without converting an integer array to floats."""
    compares_integers = values.dtype.kind != "f" and math.isfinite(threshold)
    bound = math.ceil(threshold) if compares_integers else float(threshold)
    with np.errstate(over="ignore"):
        return np.greater_equal(values, bound, out=out)


def is_in_range(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return `low <= values <= high`. Bounds beyond the range of an integer dtype do not wrap."""
    result = is_at_least(values, low)
    result &= values <= (float(high) if values.dtype.kind == "f" else math.floor(high))
    return result


def classify_by_thresholds(
    image: Image, thresholds: Sequence[float], labels: Sequence[int], padding: float | None = None
) -> Array:
    """Give `labels[i]` to the pixels that reach exactly i of the ascending `thresholds`.

    Pixels of the value `padding` get 0. The result is uint8, and lazy if `image` is.
    """
    # Each threshold adds the difference to the next label. uint8 sums wrap, so it may be negative.
    increments = (np.diff(np.asarray(labels, int)) % 256).astype(np.uint8)

    def classify_values(values: np.ndarray, out: np.ndarray) -> None:
        is_at_least(values, thresholds[0] if len(thresholds) else math.inf, out.view(bool))
        if len(thresholds) and increments[0] != 1:
            out *= increments[0]
        for threshold, increment in zip(thresholds[1:], increments[1:], strict=True):
            is_reached = is_at_least(values, threshold).view(np.uint8)
            out += is_reached if increment == 1 else is_reached * increment
        if labels[0]:
            out += np.uint8(labels[0])
        if padding is not None:
            compares_integers = padding % 1 == 0 and values.dtype.kind != "f"
            out *= values != (int(padding) if compares_integers else padding)

    def classify_chunk(chunk: Image) -> np.ndarray:
        values = chunk.gray.reshape(-1)
        result = np.empty(chunk.size, np.uint8)
        map_slices(
            lambda bounds: classify_values(values[bounds], result[bounds]), chunk.size, 1 << 21
        )
        return result.reshape(chunk.shape_zyx)

    return image.map_chunks(classify_chunk, np.uint8) if image.is_lazy else classify_chunk(image)
