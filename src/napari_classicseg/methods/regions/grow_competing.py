from dataclasses import dataclass

import numpy as np

from ...core.image import Image, cache_on_image
from ...core.method import method
from ...core.result import Segmentation, segmentation
from ...core.seeds import Seeds
from ...core.settings import Blur, Connectivity
from ...numerics.filters.color import fit_color_transform
from ...numerics.morphology.priority_flood import grow_seeded_regions, quantize_values
from .._diagnostics import create_class_chart, describe_unreached_pixels


@dataclass(frozen=True)
class CompetingGrowthParameters:
    """Tuning constants of `grow_competing`."""

    #: Normalized values, typically from 0 to 1, are clipped to this range, so that a hot pixel
    #: does not take up most of the quantization levels.
    clip_range: tuple[float, float] = (-1, 2)


PARAMETERS = CompetingGrowthParameters()


@method(
    "Competing seeds",
    "regions",
    dock="Region growing",
    aliases=("grow from seeds",),
    hint="Mark each object and the background. Press N for the next label.",
)
def grow_competing(
    image: Image, seeds: Seeds, *, blur: Blur = 0.0, connectivity: Connectivity = 1
) -> Segmentation:
    """Grow all seeds at once until every pixel has a label. Mark the background too.

    This is the seeded region growing of Adams and Bischof (1994): the pixel that differs least
    from the mean of a region that it touches joins next. Differences are quantized in steps of
    1/4096 of the image's range.

    References
    ----------
    Adams and Bischof (1994). Seeded region growing. IEEE Transactions on Pattern Analysis and
    Machine Intelligence 16(6).

    Examples
    --------
    >>> cs.grow_competing([[1, 2, 3, 8, 9]], points=[(0, 0), (0, 4)]).labels.tolist()
    [[1, 1, 1, 2, 2]]
    """
    seed_indices, seed_labels = seeds.locate(image)
    colors = _quantize_colors(image, blur)
    labels = grow_seeded_regions(colors, seed_indices, seed_labels, image.valid, connectivity)
    return segmentation(
        image,
        labels,
        "regions",
        charts={"Histogram": lambda: create_class_chart(image, labels)},
        notices=describe_unreached_pixels(image, labels),
    )


@cache_on_image
def _quantize_colors(image: Image, blur: float) -> np.ndarray:
    """Return the blurred, normalized colors as integers of shape (z, y, x, channel)."""
    planes = fit_color_transform(image).apply_parallel(image, image.to_internal_length(blur))
    planes.clip(*PARAMETERS.clip_range, out=planes)
    return quantize_values(np.moveaxis(planes, 0, -1), image.valid)
