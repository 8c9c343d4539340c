"""Templates for matching: (z, y, x) arrays with odd sides, so that each has a center pixel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from skimage.filters import threshold_otsu

from ...core.errors import InputError
from ...core.image import Image
from ...core.seeds import parse_coordinates
from ...numerics.morphology.components import find_small_holes, select_largest_component
from ...numerics.morphology.neighborhoods import create_border_mask

FIT_VERSION = 1


@dataclass(frozen=True)
class TemplateParameters:
    """Tuning constants for validating a template and for finding the object in it."""

    #: Pixels. A smaller template is rejected.
    min_pixel_count: int = 9
    #: Pixels. The smoothing before the object is thresholded.
    smoothing_sigma: float = 0.7
    #: Fraction of the template. A smaller component is a detail, and the whole box is labeled.
    min_object_fraction: float = 0.03


PARAMETERS = TemplateParameters()


class StoredTemplates(TypedDict):
    """The `fit` of `match_template`. Its keys are part of the recipe format."""

    version: int
    templates: list[list[list[list[float]]]]
    millimeters: list[float] | None  #: The spacing along z, y and x, if its unit is known.


def crop_template(image: Image, box: ArrayLike) -> np.ndarray:
    """Return the template between the corners of `box`, with its median for invalid pixels.

    `box` has one row for each corner on the user's axes, or is the two corners concatenated.
    """
    is_flat = np.ndim(box) == 1 and np.size(box) == 2 * len(image.shape)
    corners = parse_coordinates(image, np.reshape(box, (2, -1)) if is_flat else box, "box")
    if len(corners) < 2:
        raise InputError(f"`box` is {corners.tolist()}, but needs two opposite corners. Give both.")
    window = [slice(max(min(bounds), 0), max(max(bounds) + 1, 0)) for bounds in corners.T.tolist()]
    crop = image.crop(image.to_zyx(window, slice(None)))
    is_valid = crop.get_valid_mask()
    if not is_valid.any():
        raise InputError(
            f"`box` is {corners.tolist()}, which lies outside the image or the mask. Draw it "
            "around an example."
        )
    return _normalize_template(np.where(is_valid, crop.gray, np.median(crop.values())))


def validate_template(image: Image, template: ArrayLike) -> np.ndarray:
    """Return the user's array as a template for `image`. A plane is valid for a volume too."""
    try:
        array = np.squeeze(np.asarray(template, float))
    except TypeError, ValueError:
        array = np.array(np.nan)  # Rejected below.
    if not 0 < array.ndim <= image.ndim or not array.size or not np.isfinite(array).all():
        raise InputError(
            f"`template` has the shape {array.shape}, but it must be an array of finite numbers "
            f"with one channel and at most {image.ndim} axes. Crop one from a similar image."
        )
    shape_zyx = (1,) * (3 - array.ndim) + array.shape
    return _normalize_template(array.reshape(shape_zyx))


def _normalize_template(array: np.ndarray) -> np.ndarray:
    """Crop `array` to odd sides, and rescale its values to the range from 0 to 1."""
    template = array[tuple(slice(side - 1 + side % 2) for side in array.shape)].astype(float)
    if template.size < PARAMETERS.min_pixel_count:
        raise InputError(
            f"The example is too small: it has {array.size} pixels, but needs "
            f"{PARAMETERS.min_pixel_count}. Include the whole object and some of its background."
        )
    return ((template - template.min()) / (np.ptp(template) or 1)).round(4)


def serialize_templates(image: Image, templates: list[np.ndarray]) -> StoredTemplates:
    """Return `templates` as JSON data, with the pixel size of `image`."""
    return {
        "version": FIT_VERSION,
        "templates": [template.tolist() for template in templates],
        "millimeters": _get_spacing_mm(image),
    }


def deserialize_templates(image: Image, fit: StoredTemplates) -> list[np.ndarray]:
    """Return the templates in `fit`, resampled to `image` if both have a known pixel size."""
    try:
        if fit["version"] != FIT_VERSION:
            raise ValueError(f"its version is {fit['version']}, not {FIT_VERSION}")
        templates = [np.array(template, float, ndmin=3) for template in fit["templates"]]
        stored_spacing = fit["millimeters"]
        image_spacing = _get_spacing_mm(image)
        if stored_spacing and image_spacing:
            factors = np.divide(stored_spacing, image_spacing)
            templates = [_rescale_template(template, factors) for template in templates]
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"`fit` holds no stored template ({error!r}). Draw a box, and save the recipe again."
        ) from error
    for template in templates:
        validate_template(image, template)
    return templates


def _get_spacing_mm(image: Image) -> list[float] | None:
    if not image.min_spacing_mm:
        return None
    return [image.min_spacing_mm * spacing for spacing in image.relative_spacing]


def _rescale_template(template: np.ndarray, factors: np.ndarray) -> np.ndarray:
    radii = np.rint(np.array(template.shape) // 2 * factors).astype(int)
    return _transform_about_center(template, np.diag(1 / factors), 2 * radii + 1)


def rotate_template(template: np.ndarray, angle: float, spacing: Sequence[float]) -> np.ndarray:
    """Rotate `template` in the (y, x) plane by `angle` radians, and keep its shape."""
    cosine = math.cos(angle)
    sine = math.sin(angle)
    aspect = spacing[2] / spacing[1]
    matrix = np.array([[1, 0, 0], [0, cosine, -sine * aspect], [0, sine / aspect, cosine]])
    return _transform_about_center(template, matrix, np.array(template.shape))


def pad_to_square(template: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Pad each plane with the background value, so that no rotation crops an elongated object."""
    radii = np.array(template.shape[1:]) // 2
    margins = np.rint((radii * spacing[1:]).max() / spacing[1:]).astype(int) - radii
    background = np.median(template[create_border_mask(template.shape)])
    pad_widths = [(0, 0), *((margin, margin) for margin in margins)]
    return np.pad(template, pad_widths, constant_values=background)


def _transform_about_center(
    template: np.ndarray, matrix: np.ndarray, output_shape: np.ndarray
) -> np.ndarray:
    """Resample `template` linearly. `matrix` maps output offsets from the center to input ones."""
    offset = np.array(template.shape) // 2 - matrix @ (output_shape // 2)
    return ndimage.affine_transform(
        template, matrix, offset, tuple(output_shape), order=1, mode="nearest"
    )


def compute_footprint(template: np.ndarray) -> np.ndarray:
    """Return a mask of the largest component that differs from the border, or else all pixels."""
    smoothed = ndimage.gaussian_filter(template, PARAMETERS.smoothing_sigma, mode="nearest")
    if np.ptp(smoothed) > 0:
        is_bright = smoothed > threshold_otsu(smoothed.reshape(-1))
        has_dark_border = is_bright[create_border_mask(smoothed.shape)].mean() < 0.5
        component = select_largest_component(is_bright if has_dark_border else ~is_bright)
        if component.mean() >= PARAMETERS.min_object_fraction:
            return component | find_small_holes(component, by_plane=True)
    return np.ones(template.shape, bool)
