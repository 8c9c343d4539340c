"""Optical densities of the stains in a bright-field color image.

Color deconvolution follows Ruifrok and Johnston (2001), with fixed stain vectors: vectors that
are fitted to each image would depend on how much of the tissue is positive. Only the color of the
bare glass, which follows the exposure, is estimated from the image.
"""

import itertools
from dataclasses import replace

import numpy as np

from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...core.jit import kernel

STAINS = ("hematoxylin", "eosin", "dab")
HEMATOXYLIN_AND_DAB = "hematoxylin+dab"
#: The values of a `channel` setting that name a stain, or the sum of two.
STAIN_CHANNELS = (*STAINS, HEMATOXYLIN_AND_DAB)
#: The absorbance of red, green and blue for each of `STAINS`, from Ruifrok and Johnston. Eosin
#: absorbs more blue in scanned slides, so its vector is halfway to that of Macenko et al. (2009).
STAIN_VECTORS = np.array([[0.650, 0.704, 0.286], [0.144, 0.896, 0.332], [0.268, 0.570, 0.776]])
STAIN_VECTORS /= np.linalg.norm(STAIN_VECTORS, axis=1, keepdims=True)
#: Least-squares solvers for every subset of the stains, the full set first: (subset, stain, color).
SUBSET_SOLVERS = np.array(
    [
        np.linalg.pinv(STAIN_VECTORS * is_used[:, None]).T * is_used[:, None]
        for is_used in np.array(list(itertools.product((1, 0), repeat=3)))
    ]
)
SAMPLE_PIXEL_COUNT = 1 << 16
MIN_TRANSMITTANCE = 1 / 256  # Lower values are clipped, since an 8-bit camera cannot resolve them.
MIN_LAMP_RATIO = 0.85  # The lamp's dimmest color, as a fraction of its brightest.
MIN_STAINED_DENSITY = 0.15  # A pixel of lower optical density is glass, and its hue is noise.
MIN_UNSCANNED_FRACTION = 0.05  # Fewer black pixels may be the cores of dense nuclei.
MIN_EOSIN_FRACTION = 0.01  # The fraction of the stained pixels from which pink counts as a stain.


def compute_stain_density(image: Image, name: str) -> Image:
    """Return the decadic optical density of one of `STAIN_CHANNELS`. Lazy images stay lazy."""
    if not image.rgb:
        raise InputError(
            f'The stain "{name}" needs an RGB image, but this one is not read as red, green and '
            "blue. Choose a channel by its number."
        )
    white = _estimate_white(image)
    stain_weights = np.isin(STAINS, name.split("+")).astype(float)

    def compute_density(chunk: Image) -> np.ndarray:
        density = np.empty(chunk.shape_zyx, np.float32)
        absorbance = _compute_absorbance(chunk.data, white).reshape(-1, 3)
        _unmix_nonnegative(absorbance, stain_weights, density.reshape(-1))
        return density

    density = replace(image.with_data(image.map_chunks(compute_density, np.float32)), stain=name)
    return _mask_unscanned_area(density, image)


def _mask_unscanned_area(density: Image, image: Image) -> Image:
    """Exclude the black fill of a slide scanner, which would be denser than any stain."""
    black_fraction = np.mean(image.sample_pixels(SAMPLE_PIXEL_COUNT).max(1) == 0)
    if black_fraction < MIN_UNSCANNED_FRACTION or not is_stained(image):
        return density
    notice = "Black pixels look like an unscanned area: they were left out and got label 0."
    return density.with_data(density.data, notice).with_mask(image.data.max(-1) != 0)


@cache_on_image
def is_stained(image: Image) -> bool:
    """Return whether the image shows light that was transmitted through histological stains."""
    if not image.rgb:
        return False
    transmittance = _sample_pixels(image) / _estimate_white(image)
    # Fluorescence is mostly dark, and its bright parts have pure colors.
    if np.median(transmittance.max(1)) < 0.4 or np.quantile(transmittance.min(1), 0.99) < 0.4:
        return False
    absorbance = _sample_stained_absorbance(image)
    red, green, blue = absorbance.T
    norms = np.linalg.norm(absorbance, axis=1)
    is_gray = (red + green + blue) / np.sqrt(3) > np.cos(np.radians(3)) * norms
    # All three stains absorb green. Strongly blued hematoxylin absorbs the least of it.
    is_stain_hue = ~is_gray & (green > 0.6 * red) & (green > 0.6 * blue)
    # Dense pixels count most, since a faint hue may be the tint of the lamp.
    return bool(np.sum(norms[is_stain_hue] ** 2) > 0.5 * np.sum(norms**2))


def has_eosin(image: Image) -> bool:
    """Return whether a stained image has pink pixels, and more of them than brown ones."""
    red, green, blue = _sample_stained_absorbance(image).T
    # Eosin transmits more blue than green, and DAB less. Both transmit red better than blue.
    brown_count = np.count_nonzero((blue > 1.1 * green) & (blue > red))
    pink_count = np.count_nonzero((green > 1.25 * blue) & (blue > 1.25 * red))
    return bool(pink_count > brown_count and pink_count > MIN_EOSIN_FRACTION * len(red))


@cache_on_image
def _sample_pixels(image: Image) -> np.ndarray:
    """Return evenly spread pixels with shape (n, 3), without the black of an unscanned area."""
    pixels = image.sample_pixels(SAMPLE_PIXEL_COUNT).astype(float)
    is_scanned = pixels.max(1) > 0
    return pixels[is_scanned] if is_scanned.any() else np.zeros((1, 3))


@cache_on_image
def _estimate_white(image: Image) -> np.ndarray:
    """Return the red, green and blue values of bare glass."""
    brightest = np.quantile(_sample_pixels(image), 0.999, axis=0, method="nearest")
    if brightest.max() <= 0:
        return np.ones(3)
    return np.maximum(brightest, MIN_LAMP_RATIO * brightest.max())


def _compute_absorbance(pixels: np.ndarray, white: np.ndarray) -> np.ndarray:
    """Return the float32 decadic absorbance of pixels whose last axis is red, green and blue."""
    transmittance = np.multiply(pixels, 1 / white, dtype=np.float32)
    return -np.log10(np.fmin(np.fmax(transmittance, MIN_TRANSMITTANCE), 1))


@cache_on_image
def _sample_stained_absorbance(image: Image) -> np.ndarray:
    """Return the absorbances of a sample of the stained pixels, with shape (n, 3)."""
    pixels = _sample_pixels(image)
    white = _estimate_white(image)
    absorbance = _compute_absorbance(pixels, white).astype(float)
    norms = np.linalg.norm(absorbance, axis=1)
    is_usable = (norms > MIN_STAINED_DENSITY) & (pixels > MIN_TRANSMITTANCE * white).all(1)
    return absorbance[is_usable]


@kernel
def _unmix_nonnegative(absorbance: np.ndarray, stain_weights: np.ndarray, out: np.ndarray) -> None:
    """Write each pixel's weighted sum of stain densities, by non-negative least squares.

    `absorbance` has shape (n, 3). An unconstrained solution would explain a hue beyond the
    standard vectors by a negative amount of one stain and a false amount of another.
    """
    for index in range(len(out)):
        red = absorbance[index, 0]
        green = absorbance[index, 1]
        blue = absorbance[index, 2]
        best_explained = -1.0
        for subset in range(len(SUBSET_SOLVERS)):
            explained = 0.0  # The squared norm of the fitted absorbance.
            total = 0.0
            is_feasible = True
            for stain in range(3):
                solver = SUBSET_SOLVERS[subset, stain]
                vector = STAIN_VECTORS[stain]
                density = solver[0] * red + solver[1] * green + solver[2] * blue
                is_feasible &= density >= 0
                explained += density * (vector[0] * red + vector[1] * green + vector[2] * blue)
                total += stain_weights[stain] * density
            if is_feasible and explained > best_explained:
                best_explained = explained
                out[index] = total
                if subset == 0:  # The fit with all three stains is exact.
                    break
