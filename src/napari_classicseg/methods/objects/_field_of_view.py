"""Detection of the black surround of a field of view, whose edge would be the darkest line."""

from dataclasses import dataclass

import numpy as np

from ...core.image import Image, cache_on_image
from ...numerics.filters.separable_filters import apply_maximum_filter
from ...numerics.histograms.intensity import Channel, select_channel
from ...numerics.histograms.padding import find_black_surround


@dataclass(frozen=True)
class FieldOfViewParameters:
    """Tuning constants for excluding a black surround and detecting a circular aperture."""

    #: Pixels over which the illumination fades. They are excluded with the surround.
    fade_width: int = 3
    #: Quantile of the distances from the centroid that is the radius of the field.
    radius_quantile: float = 0.995
    #: Fraction of its enclosing circle that an aperture fills at least.
    min_aperture_fill: float = 0.9
    #: Fraction of the image's short side that the diameter of an aperture exceeds.
    min_aperture_diameter: float = 0.8
    #: Pixels from which the shape is estimated.
    sample_pixel_count: int = 1 << 14


PARAMETERS = FieldOfViewParameters()


@cache_on_image
def exclude_black_surround(image: Image, channel: Channel) -> Image:
    """Return `image` with the black area along its border masked, or else `image` itself.

    Volumes, and images with a mask from the user, are always returned unchanged.
    """
    if image.has_user_mask or image.ndim != 2:
        return image
    surround = find_black_surround(select_channel(image, None if image.rgb else channel))
    if surround is None:
        return image
    fade_radii = (0, PARAMETERS.fade_width, PARAMETERS.fade_width)
    field = image.with_mask(apply_maximum_filter(surround.astype(np.float32), fade_radii) == 0)
    if not field.valid_count:
        return image
    return field.with_data(image.data, "The black surround was left out.")


def has_aperture(image: Image, channel: Channel) -> bool:
    """Return whether the illuminated area is a wide disc, which the image border may crop.

    A single bright cell on black is too small or too irregular to count.
    """
    field = exclude_black_surround(image, channel)
    if field is image:
        return False
    field = field.subsample(PARAMETERS.sample_pixel_count)
    is_illuminated = field.get_valid_mask()
    positions = np.moveaxis(np.indices(field.shape_zyx), 0, -1) * field.relative_spacing
    distances = np.linalg.norm(positions - positions[is_illuminated].mean(0), axis=-1)
    radius = np.quantile(distances[is_illuminated], PARAMETERS.radius_quantile)
    short_side = min(np.multiply(field.shape_zyx, field.relative_spacing)[1:])
    if not 2 * radius > PARAMETERS.min_aperture_diameter * short_side:
        return False
    return bool(is_illuminated[distances <= radius].mean() > PARAMETERS.min_aperture_fill)
