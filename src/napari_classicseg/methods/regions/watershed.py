from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from ...core.image import Image, cache_on_image
from ...core.method import method
from ...core.result import Segmentation, segmentation
from ...core.seeds import Seeds
from ...core.settings import Advanced, Blur, Connectivity, Contrast
from ...numerics.filters.gradient import compute_gradient_magnitude
from ...numerics.filters.normalization import estimate_value_scale
from ...numerics.graphs.kruskal import label_deep_basins
from ...numerics.histograms.artifacts import clip_hot_pixels
from ...numerics.histograms.intensity import Channel, Gray, prepared, select_channel
from ...numerics.morphology.priority_flood import (
    QUANTIZATION_LEVEL_COUNT,
    flood_watershed,
    quantize_values,
)
from ...numerics.noise import estimate_noise_std
from .._diagnostics import create_class_chart, describe_unreached_pixels

Relief = Literal["gradient", "intensity", "inverted"]


@dataclass(frozen=True)
class WatershedParameters:
    """Tuning constants for the defaults of `watershed`."""

    #: Units of `min_spacing`. The default `blur` of the "gradient" relief.
    gradient_sigma: float = 1.0
    #: Ratio. The default `depth` is at least the relief's range over it. The noise estimate alone
    #: is too low: the noise of a gradient is smooth, so neighbor differences understate it.
    depth_range_divisor: int = 10
    #: Noise standard deviations. The other lower bound of the default `depth`.
    depth_noise_factor: int = 4


PARAMETERS = WatershedParameters()


@method("Watershed", "regions", dock="Region growing", aliases=("markers", "basins"))
def watershed(
    image: Image,
    seeds: Seeds,
    *,
    relief: Relief = "gradient",
    depth: Contrast | None = None,
    blur: Annotated[Blur | None, Advanced] = None,
    channel: Annotated[Channel, Advanced] = None,
    connectivity: Connectivity = 1,
) -> Segmentation:
    """Flood a relief from seeds or, without any, from its deep minima.

    Heights are quantized to 65,536 levels. `maps["relief"]` is the image that was flooded.

    Parameters
    ----------
    relief
        Regions meet on ridges of the "gradient", on bright ridges of the "intensity", or on
        dark valleys if it is "inverted".
    depth
        Without seeds: how far a minimum must lie below its lowest saddle point to get a region.
        By default it is above the noise and at least a tenth of the relief's range.
    blur
        Sigma of a Gaussian blur applied first. By default 1 pixel for the gradient, else none.

    References
    ----------
    Meyer and Beucher (1990). Morphological segmentation. Journal of Visual Communication and
    Image Representation 1(1).

    Examples
    --------
    >>> cs.watershed([[0, 1, 5, 2, 1, 0]], relief="intensity", depth=2).labels.tolist()
    [[1, 1, 1, 2, 2, 2]]
    """
    if blur is None:
        blur = PARAMETERS.gradient_sigma * image.min_spacing if relief == "gradient" else 0.0
    relief_image, quantized = _compute_relief(image, relief, blur, channel)
    seed_indices, seed_labels = seeds.locate(image, required=False)
    chosen = {"blur": blur}
    if len(seed_indices):
        labels = flood_watershed(quantized, seed_indices, seed_labels, image.valid, connectivity)
    else:
        if depth is None:
            depth = _estimate_min_depth(relief_image)
            chosen["depth"] = depth
        low, high = relief_image.channel_range
        quantized_depth = depth * (QUANTIZATION_LEVEL_COUNT - 1) / float(high[0] - low[0] or 1)
        labels = label_deep_basins(quantized, quantized_depth, image.valid, connectivity)
    return segmentation(
        relief_image,
        labels,
        "regions",
        maps={"relief": lambda: relief_image.gray},
        charts={"Histogram": lambda: create_class_chart(image, labels)},
        notices=describe_unreached_pixels(image, labels),
        chosen=chosen,
    )


def _estimate_min_depth(relief_image: Image) -> float:
    return max(
        estimate_value_scale(relief_image).span / PARAMETERS.depth_range_divisor,
        PARAMETERS.depth_noise_factor * estimate_noise_std(relief_image),
    )


@cache_on_image
def _compute_relief(
    image: Image, relief: Relief, blur: float, channel: int | str | None
) -> tuple[Image, np.ndarray]:
    """Return the relief in intensity units, and quantized. "inverted" inverts only the latter."""
    image, notices = clip_hot_pixels(image)
    if notices:
        image = image.with_data(image.data, *notices)
    if relief == "gradient":
        source = image if channel is None else select_channel(image, channel)
        gradient = compute_gradient_magnitude(source, image.to_internal_length(blur))
        np.multiply(gradient, estimate_value_scale(source).span, out=gradient)
        relief_image = image.with_data(gradient)
    else:
        relief_image = prepared(image, Gray(channel, blur), "bright", None)
    quantized = quantize_values(relief_image.gray, image.valid)
    if relief == "inverted":
        np.invert(quantized, out=quantized)
    return relief_image, quantized
