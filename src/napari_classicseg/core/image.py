"""`Image`: the validated, normalized input that every method receives."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, wraps
from typing import Any, Concatenate

import numpy as np
from numpy.typing import DTypeLike

from .arrays import Array, Window, as_read_only, is_lazy
from .errors import InputError
from .parallel import map_bands
from .value_range import compute_channel_range

# `chunks` is imported inside the methods that need it, because importing dask.array is slow.


def get_nonsingleton_axes(shape: Sequence[int]) -> list[int]:
    """Return the indices of the axes that are more than one pixel long."""
    return [axis for axis, length in enumerate(shape) if length > 1]


@lru_cache(64)
def _choose_strides(shape_zyx: tuple[int, ...], max_pixel_count: int) -> tuple[int, ...]:
    """Increase the stride of the longest axis until at most `max_pixel_count` pixels remain."""
    strides = [1, 1, 1]
    lengths = list(shape_zyx)
    while math.prod(lengths) > max_pixel_count:
        axis = lengths.index(max(lengths))
        strides[axis] += 1
        lengths[axis] = -(-shape_zyx[axis] // strides[axis])
    return tuple(strides)


@dataclass(frozen=True, eq=False)
class Image:
    """Validated pixels with the axes (z, y, x, channel), read-only and C-contiguous.

    A 2-D image has one z plane. Lengths inside the package are *internal lengths*: multiples of
    `min_spacing`, so that no result depends on the user's unit.
    """

    data: Array
    #: Boolean (z, y, x). False outside the mask and where a value is not finite. None if all
    #: pixels are valid.
    valid: Array | None
    shape: tuple[int, ...]  #: The spatial shape of the user's array.
    #: The spacing along z, y and x, divided by `min_spacing`.
    relative_spacing: tuple[float, ...] = (1.0, 1.0, 1.0)
    min_spacing: float = 1.0  #: The finest spacing of any axis, in the user's unit.
    rgb: bool = False
    channel_axis: int | None = None  #: The channel axis of the user's array.
    notices: tuple[str, ...] = ()
    has_user_mask: bool = False
    #: For an anatomical scan: the right, anterior and superior directions as (z, y, x) rows.
    orientation: tuple[tuple[float, ...], ...] | None = None
    min_spacing_mm: float | None = None  #: `min_spacing` in millimeters, if its unit is known.
    channel_names: tuple[str, ...] = ()  #: One name for each channel, or empty.
    #: For an anatomical scan: the rows of the affine from the axes of `shape` to RAS coordinates.
    ras_affine: tuple[tuple[float, ...], ...] | None = None
    stain: str = ""  #: If the values are optical densities, the name of the stain.
    #: The entries of `cache_on_image`: for each function, its last arguments and result.
    cache: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.data, np.ndarray):
            object.__setattr__(self, "data", as_read_only(self.data))
        if isinstance(self.valid, np.ndarray):
            object.__setattr__(self, "valid", as_read_only(self.valid))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"cache": {}}

    @property
    def shape_zyx(self) -> tuple[int, int, int]:
        """The spatial shape of `data`. Unlike `shape`, it follows cropping and resampling."""
        return self.data.shape[:3]

    @property
    def size(self) -> int:
        """The number of pixels, valid or not."""
        return math.prod(self.shape_zyx)

    @property
    def channel_count(self) -> int:
        return self.data.shape[3]

    @property
    def ndim(self) -> int:
        """The number of spatial dimensions: 2 or 3."""
        return max(2, len(get_nonsingleton_axes(self.shape)))

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.data)

    @property
    def gray(self) -> Array:
        """The first channel, with the axes (z, y, x)."""
        return self.data[..., 0]

    @property
    def pixel_volume(self) -> float:
        """The area (2-D) or volume (3-D) of one pixel, in the user's unit."""
        return math.prod(self.relative_spacing[-self.ndim :]) * self.min_spacing**self.ndim

    @cached_property
    def valid_count(self) -> int:
        return self.size if self.valid is None else int(np.count_nonzero(self.valid))

    @cached_property
    def is_constant(self) -> bool:
        """Whether each channel has only one value among the valid pixels."""
        # A small central crop rules out nearly every image without a full pass.
        center = tuple(
            slice(max(length // 2 - 16, 0), length // 2 + 16) for length in self.shape_zyx
        )
        if np.ptp(self.crop(center).load().values().astype(float), axis=0).any():
            return False
        minima, maxima = self.channel_range
        return bool((minima == maxima).all())

    @cached_property
    def channel_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The minimum and the maximum valid value of each channel."""
        ranges = np.array(
            self.summarize_chunks(lambda chunk: compute_channel_range(chunk.data, chunk.valid))
        )
        return ranges[:, 0].min(0), ranges[:, 1].max(0)

    def values(self) -> np.ndarray:
        """Return the valid pixels as (pixel, channel), or one row of zeros if there are none."""
        if self.valid is None:
            pixels = self.data.reshape(-1, self.channel_count)
        else:
            pixels = self.data[self.valid]
        return pixels if len(pixels) else np.zeros((1, self.channel_count), self.data.dtype)

    def get_valid_mask(self) -> np.ndarray:
        """Return `valid`, or an all-true mask if it is None."""
        return np.ones(self.shape_zyx, bool) if self.valid is None else self.valid

    def to_pixels_per_axis(self, length: float) -> tuple[float, ...]:
        """Convert an internal length to pixel counts along z, y and x. In 2-D, z is 0."""
        count_z, count_y, count_x = (length / spacing for spacing in self.relative_spacing)
        return (count_z if self.ndim == 3 else 0.0, count_y, count_x)

    def to_internal_length(self, length: float) -> float:
        """Convert a length in the user's unit to a multiple of `min_spacing`."""
        return round(length / self.min_spacing, 9)

    def with_data(self, data: Array, *notices: str) -> Image:
        """Return a copy with other pixel values, given with or without a channel axis."""
        if data.ndim != 4:
            data = data[..., None]
        return replace(
            self,
            data=data,
            rgb=self.rgb and data.shape[3] == 3,
            notices=(*self.notices, *notices),
            channel_names=self.channel_names if data.shape[3] == self.channel_count else (),
        )

    def with_mask(self, valid: Array) -> Image:
        """Return a copy whose mask is the intersection of this one's and `valid`."""
        return replace(self, valid=valid if self.valid is None else valid & self.valid)

    def crop(self, window: Window) -> Image:
        """Return a (z, y, x) window. It keeps `shape`, so one plane of a volume is still 3-D."""
        valid = None if self.valid is None else self.valid[window]
        return replace(self, data=self.data[window], valid=valid)

    def subsample(self, max_pixel_count: int) -> Image:
        """Return a strided copy in memory with at most `max_pixel_count` pixels."""
        strides = _choose_strides(self.shape_zyx, max_pixel_count)
        if max(strides) == 1:
            return self.load()
        subsampled = self.crop(tuple(slice(None, None, stride) for stride in strides)).load()
        relative_spacing = tuple(np.multiply(self.relative_spacing, strides).tolist())
        return replace(subsampled, relative_spacing=relative_spacing)

    def sample_pixels(self, max_pixel_count: int) -> np.ndarray:
        """Return up to about `max_pixel_count` evenly spaced valid pixels, as (pixel, channel)."""
        return self.subsample(max_pixel_count * self.size // max(self.valid_count, 1)).values()

    def sample_patches(self, max_pixel_count: int) -> list[Image]:
        """Return evenly spaced crops in memory, with about `max_pixel_count` pixels in total."""
        if self.size <= max_pixel_count:
            return [self.load()]
        patches_per_axis = 4 if self.ndim == 2 else 2
        side = round(max_pixel_count ** (1 / self.ndim) / patches_per_axis)
        fractions = (np.arange(patches_per_axis) + 0.5) / patches_per_axis
        starts_by_axis = [
            np.unique((fractions * max(length - side, 0)).astype(int)).tolist()
            for length in self.shape_zyx
        ]
        patches = [
            self.crop(tuple(slice(start, start + side) for start in corner)).load()
            for corner in itertools.product(*starts_by_axis)
        ]
        patches = [patch for patch in patches if patch.valid_count]
        if not patches:  # A small mask can lie between the patches.
            return [self.crop(self._find_valid_window(side)).load()]
        return patches

    def _find_valid_window(self, radius: int) -> Window:
        """Return the window within `radius` pixels of the first valid pixel."""
        center = np.unravel_index(int(np.argmax(self.get_valid_mask())), self.shape_zyx)
        return tuple(slice(max(int(index) - radius, 0), int(index) + radius) for index in center)

    def load(self) -> Image:
        """Return the image in memory. An image that is not lazy is returned as it is."""
        if not self.is_lazy:
            return self
        from .chunks import compute_cancellable

        data, valid = compute_cancellable(self.data, self.valid)
        return replace(self, data=data, valid=valid)

    def map_chunks(
        self,
        function: Callable[[Image], np.ndarray],
        dtype: DTypeLike,
        halo: Sequence[int] = (0, 0, 0),
    ) -> Array:
        """Apply `function` to overlapping crops in parallel, and assemble a (z, y, x) array.

        The result of `function` at a pixel must depend only on pixels within `halo` along z, y
        and x. A lazy image gives a lazy result.
        """
        if not is_lazy(self.data):
            return map_bands(
                lambda window: function(self.crop(window)), self.shape_zyx, halo, dtype
            )
        from .chunks import map_chunks

        return map_chunks(self._wrap_for_chunks(function), self.data, self.valid, dtype, halo)

    def summarize_chunks[R](self, summarize: Callable[[Image], R]) -> list[R]:
        """Return `summarize(chunk)` for each chunk. An image in memory is a single chunk."""
        if not is_lazy(self.data):
            return [summarize(self)]
        from .chunks import summarize_chunks

        return summarize_chunks(self._wrap_for_chunks(summarize), self.data, self.valid)

    def _wrap_for_chunks[R](self, function: Callable[[Image], R]) -> Callable[..., R]:
        """Adapt a function of an `Image` to the arrays that a dask task receives."""
        # The closure must not reference `self`, or each task would contain the dask graph.
        template = replace(self, data=np.empty((0, 0, 0, 1)), valid=None)

        def process_chunk(data: np.ndarray, valid: np.ndarray | None = None) -> R:
            valid_zyx = None if valid is None else valid[..., 0]
            return function(replace(template, data=data, valid=valid_zyx))

        return process_chunk

    def to_internal_shape(self, array: object, name: str) -> Array:
        """Reshape an array from the user's spatial shape to `shape_zyx`.

        The result is lazy only if both the array and the image are. If the array has another
        shape, raise an `InputError` that calls it `name`.
        """
        converted: Array
        if is_lazy(array) and self.is_lazy:
            from .chunks import as_dask

            converted = as_dask(array)
        else:
            converted = np.asarray(array)
        if converted.shape != self.shape:
            raise InputError(
                f"The shape of `{name}` is {converted.shape}, but the image's is {self.shape}. "
                "Give one value for each pixel of the image."
            )
        return converted.reshape(self.shape_zyx)

    def to_zyx[R](self, per_axis: Sequence[R], fill: R) -> tuple[R, ...]:
        """Convert one entry for each axis of `shape` to entries for z, y and x.

        Entries of singleton axes are dropped, and missing leading entries are `fill`.
        """
        entries = [per_axis[axis] for axis in get_nonsingleton_axes(self.shape)]
        return (*[fill] * (3 - len(entries)), *entries)

    def to_user_shape(self, array: Array) -> Array:
        """Reshape a (z, y, x) or (z, y, x, channel) array to the axes of the user's array."""
        if array.ndim == 3 or (array.shape[3] == 1 and self.channel_axis is None):
            return array.reshape(self.shape)
        channel_axis = -1 if self.channel_axis is None else self.channel_axis
        return np.moveaxis(array.reshape(*self.shape, array.shape[3]), -1, channel_axis)


def cache_on_image[**P, R](
    function: Callable[Concatenate[Image, P], R],
) -> Callable[Concatenate[Image, P], R]:
    """Cache the last result of `function` on the `Image` that is its first argument.

    A dock then recomputes only the stages that depend on a changed setting. The other arguments
    are compared with `==`, and the cache is freed with the image.
    """

    @wraps(function)
    def call_cached(image: Image, /, *args: P.args, **kwargs: P.kwargs) -> R:
        entry = image.cache.get(function)
        if entry is not None:
            cached_arguments, cached_result = entry
            if cached_arguments == (args, kwargs):
                return cached_result
        result = function(image, *args, **kwargs)
        # A reference cycle would keep the pixels alive until the next garbage collection.
        if result is not image:
            image.cache[function] = ((args, kwargs), result)
        return result

    return call_cached
