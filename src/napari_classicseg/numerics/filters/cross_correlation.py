"""Normalized cross-correlation by FFT (Lewis 1995)."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft, ndimage

from ...core.image import Image
from ...core.parallel import map_bands
from ...core.progress import track_progress

#: As a fraction of the image's range. A window with a smaller standard deviation scores 0.
MIN_WINDOW_STD = 1e-3


def iter_correlations(image: Image, templates: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """For each template, yield its Pearson correlation with the window around each pixel.

    `image` is float32 with a range of about 1. All `templates` have the same odd (z, y, x) shape.
    """
    spectrum, fft_shape, inverse_stds = _transform_image(image, templates[0].shape)
    image_window = tuple(map(slice, image.shape_zyx))
    for template in track_progress(templates, fraction=0.8):
        scores = _correlate_template(spectrum, fft_shape, template)[image_window] * inverse_stds
        yield scores.clip(-1, 1, out=scores)


def _transform_image(
    image: Image, template_shape: Sequence[int]
) -> tuple[np.ndarray, list[int], np.ndarray]:
    """Return the padded image's spectrum, the FFT shape, and 1 over the std of each window."""
    radii = [length // 2 for length in template_shape]
    inner = tuple(
        slice(radius, radius + length)
        for radius, length in zip(radii, image.shape_zyx, strict=True)
    )
    padded = np.pad(_fill_invalid_pixels(image), [(radius,) * 2 for radius in radii], "symmetric")
    padded -= padded.mean(dtype=float).astype(np.float32)
    padded_stds = map_bands(
        lambda window: _compute_local_std(padded[window], template_shape),
        padded.shape,
        radii,
        np.float32,
    )
    stds = padded_stds[inner]
    inverse_stds = (stds > MIN_WINDOW_STD) / np.maximum(stds, np.float32(MIN_WINDOW_STD))
    fft_shape = [fft.next_fast_len(length, real=True) for length in padded.shape]
    return fft.rfftn(padded, fft_shape, workers=-1), fft_shape, inverse_stds


def _correlate_template(
    spectrum: np.ndarray, fft_shape: list[int], template: np.ndarray
) -> np.ndarray:
    """Return the covariance of the standardized `template` with each window of the image."""
    weights = (template - template.mean()) / (max(template.std(), 1e-20) * template.size)
    product = fft.rfftn(weights.astype(np.float32), fft_shape, workers=-1)
    np.conjugate(product, out=product)
    product *= spectrum
    return fft.irfftn(product, fft_shape, workers=-1)


def _fill_invalid_pixels(image: Image) -> np.ndarray:
    """Return the first channel, with each invalid pixel replaced by the nearest valid one."""
    if image.valid is None:
        return image.gray
    nearest_indices = ndimage.distance_transform_edt(
        ~image.valid, return_distances=False, return_indices=True
    )
    return image.gray[*nearest_indices]


def _compute_local_std(values: np.ndarray, window_shape: Sequence[int]) -> np.ndarray:
    means = ndimage.uniform_filter(values, window_shape, output=float)
    variances = np.square(values, dtype=float)
    ndimage.uniform_filter(variances, window_shape, output=variances)
    variances -= np.square(means, out=means)
    return np.sqrt(np.maximum(variances, 0, out=variances), out=variances)
