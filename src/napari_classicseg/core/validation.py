"""Validation and normalization of the image, the mask and the spacing that a user passes."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from .arrays import Array, is_lazy
from .errors import InputError
from .image import Image, get_nonsingleton_axes
from .memory import get_memory_limit
from .parallel import map_slices
from .scan import Scan
from .units import get_unit_ratio

MAX_MEMORY_FRACTION = 0.8
DEFAULT_BYTES_PER_PIXEL = 3
#: A method that needs no more than this only streams over the pixels. Others use 32-bit indices.
MAX_STREAMING_BYTES_PER_PIXEL = 16


def as_image(
    image: object,
    mask: object = None,
    spacing: object = None,
    channel_axis: int | None = None,
    rgb: bool | None = None,
    *,
    bytes_per_pixel: int = DEFAULT_BYTES_PER_PIXEL,
    keep_lazy: bool = True,
    exclude_nonfinite: bool = True,
) -> Image:
    """Validate the inputs that all methods share, and return them as an `Image`.

    A lazy array is loaded unless `keep_lazy`. An image in memory is rejected if `bytes_per_pixel`
    for each pixel would exceed the memory limit. `exclude_nonfinite` masks NaN and infinity.
    """
    if rgb and channel_axis is None:
        channel_axis = -1
    data = _move_channels_last(as_real_array(image), channel_axis)
    shape = data.shape[:-1]
    channel_count = data.shape[-1]
    _check_shape(data, rgb)
    if not (keep_lazy and is_lazy(data)):
        needs_copy = not (isinstance(data, np.ndarray) and data.flags.c_contiguous)
        copy_bytes_per_pixel = data.itemsize * channel_count if needs_copy else 0
        check_memory(math.prod(shape), bytes_per_pixel + copy_bytes_per_pixel)
    data = _reshape_to_zyxc(data)
    min_spacing, relative_spacing = _normalize_spacing(spacing, shape)
    result = Image(
        data=_to_kernel_dtype(data),
        valid=None,
        shape=shape,
        relative_spacing=relative_spacing,
        min_spacing=min_spacing,
        rgb=channel_count == 3 if rgb is None else bool(rgb),
        channel_axis=channel_axis,
    )
    if not keep_lazy:
        result = result.load()
    result = apply_user_mask(result, mask)
    return _exclude_nonfinite(result) if exclude_nonfinite else result


def _move_channels_last(data: Array, channel_axis: int | None) -> Array:
    """Return `data` with the channel axis last. A gray image gets a channel axis of length 1."""
    if channel_axis is None:
        return data[..., None]
    if isinstance(channel_axis, int | np.integer) and -data.ndim <= channel_axis < data.ndim:
        return np.moveaxis(data, channel_axis, -1)
    raise InputError(
        f"`channel_axis` is {channel_axis!r}, but the image has {data.ndim} axes. "
        f"Give an axis from {-data.ndim} to {data.ndim - 1}, or None for a gray image."
    )


def _check_shape(data: Array, rgb: bool | None) -> None:
    """Check the spatial shape and the channel count of `data`, whose last axis is the channel."""
    shape = data.shape[:-1]
    if not shape or not data.size or len(get_nonsingleton_axes(shape)) > 3:
        raise InputError(
            f"The image has the spatial shape {shape}, but it must be 2-D or 3-D and not empty. "
            "Name a channel axis with `channel_axis`, and run a recipe on a time series."
        )
    if rgb and data.shape[-1] != 3:
        raise InputError(
            f"`rgb` needs 3 channels, but the image has {data.shape[-1]}. Drop any alpha channel."
        )


def _reshape_to_zyxc(data: Array) -> Array:
    """Drop the singleton spatial axes, and prepend new ones to get (z, y, x, channel)."""
    lengths = [data.shape[axis] for axis in get_nonsingleton_axes(data.shape[:-1])]
    data = data.reshape(*[1] * (3 - len(lengths)), *lengths, data.shape[-1])
    if is_lazy(data):
        from .chunks import rechunk_for_processing

        return rechunk_for_processing(data)
    return data


def create_frame_image(
    scan: Scan,
    frame: int,
    mask: object,
    *,
    bytes_per_pixel: int = DEFAULT_BYTES_PER_PIXEL,
    keep_lazy: bool = True,
    exclude_nonfinite: bool = True,
) -> Image:
    """Apply `as_image` to one `frame` of `scan`, and add its channel names and its geometry."""
    image = as_image(
        scan.get_frame(frame),
        mask,
        scan.spacing,
        scan.channel_axis,
        scan.rgb,
        bytes_per_pixel=bytes_per_pixel,
        keep_lazy=keep_lazy,
        exclude_nonfinite=exclude_nonfinite,
    )
    if scan.acquired is not None:
        acquired = scan.acquired[scan.get_frame_index(frame, scan.label_axes)]
        image = _restrict_to_acquired(image, acquired)
    ras_affine = None
    orientation = None
    if scan.anatomical:
        ras_affine = _to_nested_tuples(scan.world_affine[:3])
        if image.ndim == 3:
            orientation = _to_nested_tuples(scan.world_affine[:3, :3] / scan.spacing)
    mm_per_unit = get_unit_ratio(scan.unit, "mm")
    return replace(
        image,
        channel_names=scan.channel_names,
        orientation=orientation,
        ras_affine=ras_affine,
        min_spacing_mm=None if mm_per_unit is None else mm_per_unit * image.min_spacing,
    )


def _to_nested_tuples(matrix: np.ndarray) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, matrix.tolist()))


def _restrict_to_acquired(image: Image, acquired: Array) -> Image:
    """Intersect the image's mask with `acquired`, which has the image's spatial shape."""
    acquired_count = int(np.count_nonzero(acquired))
    # A frame that was skipped entirely is constant. It stays unmasked, and so has no objects.
    if acquired_count in (0, image.size):
        return image
    restricted = apply_user_mask(image, acquired)
    if image.valid is not None and restricted.valid_count == 0:
        raise InputError(
            "`mask` covers only pixels that were never acquired. Give a mask that overlaps the "
            "scanned area."
        )
    notice = f"{image.size - acquired_count:,} pixels were never acquired and are outside the mask."
    return replace(restricted, notices=(*image.notices, notice))


def check_single_frame(scan: Scan, *overrides: object) -> None:
    """Check a `scan` that is passed to a method instead of an array.

    It must have no time axis. `overrides` are the caller's `spacing`, `channel_axis` and `rgb`,
    which must be None because the scan defines them.
    """
    if scan.time_shape:
        raise InputError(
            f"The scan has the axes {scan.axes}, so it is a series. Run a `Recipe` on it, or give "
            "one frame."
        )
    if any(value is not None for value in overrides):
        raise InputError("A scan has its own spacing and axes. Change them with `scan.corrected`.")


@cache
def _get_cached_memory_limit() -> int:
    return get_memory_limit()


def check_memory(pixel_count: int, bytes_per_pixel: int) -> None:
    """Raise `InputError` if `pixel_count` exceeds the memory limit or the range of an index."""
    max_index = 2**31 - 1 if bytes_per_pixel > MAX_STREAMING_BYTES_PER_PIXEL else math.inf
    available_bytes = _get_cached_memory_limit() * MAX_MEMORY_FRACTION
    max_pixel_count = int(min(available_bytes / bytes_per_pixel, max_index))
    if pixel_count > max_pixel_count:
        raise InputError(
            f"The image has {pixel_count:,} pixels, but this method's limit is "
            f"{max_pixel_count:,} in this machine's memory. Crop it, choose a coarser pyramid "
            "level, or give a dask or zarr array to a method that runs in chunks, such as a "
            "threshold."
        )


def as_labels(labels: object, name: str) -> np.ndarray:
    """Return `labels` in memory with an integer dtype.

    Unless all values are non-negative integers, raise an `InputError` that calls the array `name`.
    """
    array = np.asarray(labels)
    if array.dtype.kind in "bu":
        return _to_kernel_dtype(array)
    is_integer = array.dtype.kind == "i" or (
        array.dtype.kind == "f" and np.isfinite(array).all() and (array == np.rint(array)).all()
    )
    if not is_integer or array.min(initial=0) < 0:
        raise InputError(
            f"`{name}` ({array.dtype}) must hold whole numbers from 0 up. "
            "Give a label image, with 0 where there is no label."
        )
    return array.astype(np.int64) if array.dtype.kind == "f" else _to_kernel_dtype(array)


def as_real_array(image: object) -> Array:
    """Convert `image` to a numpy or dask array of real numbers, or raise `InputError`.

    The masked elements of a numpy masked array become NaN.
    """
    data: Array
    if is_lazy(image):
        from .chunks import as_dask

        data = as_dask(image)
    elif isinstance(image, np.ma.MaskedArray):
        data = np.where(image.mask, np.nan, image.data)
    else:
        try:
            data = np.asarray(image)
        except ValueError as error:
            raise InputError(f"The image is not an array of numbers: {error}") from error
    if data.dtype.kind not in "biuf":
        raise InputError(
            f"The image has the dtype {data.dtype}, but it must hold real numbers. "
            "Give a numeric array, or the magnitude of complex values."
        )
    return data


def _to_kernel_dtype(data: Array) -> Array:
    """Convert bool, float16, long double and non-native byte order to dtypes that kernels take."""
    if isinstance(data, np.ndarray) and data.dtype == bool:
        return data.view(np.uint8)
    native_dtype = data.dtype.newbyteorder("=")
    replacements = {"?": np.uint8, "e": np.float32, "g": np.float64}
    return data.astype(replacements.get(native_dtype.char, native_dtype), copy=False)


def _normalize_spacing(spacing: object, shape: tuple[int, ...]) -> tuple[float, tuple[float, ...]]:
    """Return the `min_spacing` and the `relative_spacing` of an `Image` of `shape`."""
    try:
        sizes = np.asarray(1.0 if spacing is None else spacing, float)
    except TypeError, ValueError:
        sizes = np.array(np.nan)  # Rejected below.
    if sizes.ndim == 0:
        sizes = np.full(len(shape), sizes)
    if sizes.shape != (len(shape),) or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError(
            f"`spacing` is {spacing!r}, but it must be {len(shape)} positive numbers. "
            "Give the pixel size along each spatial axis."
        )
    axes = get_nonsingleton_axes(shape)
    min_spacing = float(min(sizes[axes], default=sizes[-1]))
    # Rounding makes the ratios independent of the unit, and of float32 storage in a file header.
    ratios = [round(float(sizes[axis]) / min_spacing, 6) for axis in axes]
    return min_spacing, (*[1.0] * (3 - len(ratios)), *ratios)


def apply_user_mask(image: Image, mask: object) -> Image:
    """Restrict `image` to the nonzero pixels of `mask`, which has the user's spatial shape."""
    if mask is None:
        return image
    is_inside = image.to_internal_shape(as_real_array(mask), "mask")
    if is_inside.dtype != bool:
        # NaN, which is unequal to itself, marks the outside in many brain masks.
        is_inside = (is_inside != 0) & (is_inside == is_inside)
    if not is_inside.any():
        raise InputError("The mask is empty. Mark the pixels to segment with a non-zero value.")
    if image.is_lazy:
        from .chunks import as_dask

        is_inside = as_dask(is_inside)
    return replace(image.with_mask(is_inside), has_user_mask=True)


def _get_finite_mask(image: Image) -> np.ndarray:
    if image.channel_count == 1:
        return np.isfinite(image.gray)
    return np.isfinite(image.data).all(-1)


def _count_nonfinite(image: Image) -> int:
    """Return the number of valid pixels that are NaN or infinite in any channel."""
    values = image.data.reshape(-1)
    if all(map_slices(lambda bounds: np.isfinite(values[bounds]).all(), values.size)):
        return 0
    return int(np.count_nonzero(image.get_valid_mask() & ~_get_finite_mask(image)))


def _exclude_nonfinite(image: Image) -> Image:
    """Mask the pixels that are NaN or infinite, and report their number in a notice."""
    if image.data.dtype.kind != "f":
        return image
    count = sum(image.summarize_chunks(_count_nonfinite))
    if count == 0:
        return image
    if count == image.valid_count:
        raise InputError(f"All {count:,} pixels are NaN or infinite. Check the image and its mask.")
    subject = "pixel is" if count == 1 else "pixels are"
    notice = f"{count} {subject} NaN or infinite and got label 0."
    return replace(image.with_mask(image.map_chunks(_get_finite_mask, bool)), notices=(notice,))
