from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np

from ...core.charts import Chart
from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.method_call import MethodCall
from ...core.result import Segmentation, segmentation
from ...core.settings import Contrast, Length, Range
from ...numerics.filters.normalization import estimate_value_scale
from ...numerics.morphology.components import label_components
from ...numerics.morphology.distance import compute_distance_transform
from ...numerics.morphology.priority_flood import (
    flood_watershed,
    grow_seeded_regions,
    quantize_values,
)
from .canny import canny
from .relax_edges import relax_edges

DEFAULT_GAP = 4.0  #: In units of `min_spacing`.
#: Takes flat seed indices, their labels and the mask to flood, and returns a label image.
FloodFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@method("Regions from edges", "regions", dock="Edges", aliases=("close edges",))
def edge_regions(
    image: Image,
    *,
    detector: Literal["canny", "relaxation"] = "canny",
    gap: Annotated[Length, Range(0)] | None = None,
    sigma: Annotated[Length, Range(0)] | None = None,
    low: Contrast | None = None,
    high: Contrast | None = None,
) -> Segmentation:
    """Label the regions that edges enclose, after closing small gaps in them.

    Each pixel on an edge joins the neighboring region that it resembles most.

    Parameters
    ----------
    detector
        The edge detector. "relaxation" is 2-D only.
    gap
        Gaps up to this width are closed; 4 pixels by default.
    sigma
        The blur before edges are found.
    low, high
        Canny's levels of edge strength.

    References
    ----------
    Canny (1986). A computational approach to edge detection. IEEE Transactions on Pattern Analysis
    and Machine Intelligence 8, 679-698.

    Examples
    --------
    >>> cs.edge_regions(np.tile(np.repeat([0, 9], 6), (8, 1))).labels[0].tolist()
    [1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2]
    """
    edge_result = _detect_edges(image, detector, sigma, low, high)
    edges = edge_result.labels.reshape(image.shape_zyx)
    gap_width = DEFAULT_GAP if gap is None else image.to_internal_length(gap)
    is_non_edge = (edges == 0) & image.get_valid_mask()
    edge_distances = compute_distance_transform(edges == 0, image.relative_spacing)
    edge_distances = edge_distances.clip(max=gap_width + 1)

    # The cores expand up to the edges by distance, and then onto the edges by color.
    labels = _label_region_cores(is_non_edge, edge_distances, gap_width)
    flood_by_distance = partial(flood_watershed, np.invert(quantize_values(edge_distances, None)))
    _expand_labels(labels, is_non_edge, flood_by_distance)
    del flood_by_distance  # Releases the quantized distances.
    colors = quantize_values(
        np.moveaxis(estimate_value_scale(image).apply(image), 0, -1), image.valid
    )
    _expand_labels(labels, image.get_valid_mask(), partial(grow_seeded_regions, colors))

    chosen = {"gap": gap_width * image.min_spacing}
    if detector == "canny":
        chosen |= edge_result.chosen
    return segmentation(
        image,
        # Adding 1 also makes regions of the pixels that no core has reached.
        label_components((labels + 1) * image.get_valid_mask()),
        "regions",
        label_maps={"edges": lambda: edges},
        charts={name: partial(_adapt_chart, edge_result, name) for name in edge_result.charts},
        chosen=chosen,
    )


def _detect_edges(
    image: Image, detector: str, sigma: float | None, low: float | None, high: float | None
) -> Segmentation:
    if detector == "canny":
        return canny(image, sigma=sigma, low=low, high=high)
    if low is not None or high is not None:
        raise InputError(
            '`low` and `high` apply only to "canny", but `detector` is "relaxation". Leave them '
            "unset."
        )
    return relax_edges(image, blur=sigma or 0)


def _label_region_cores(
    is_non_edge: np.ndarray, edge_distances: np.ndarray, gap_width: float
) -> np.ndarray:
    """Label the parts of the regions that are too wide to pass a gap of `gap_width`.

    A component of `is_non_edge` that has no such part is a core as a whole.
    """
    is_core = is_non_edge & (edge_distances > (gap_width + 1) / 2)
    components = label_components(is_non_edge)
    has_core = np.bincount(components[is_core], minlength=components.max() + 1) > 0
    return label_components(is_core | (is_non_edge & ~has_core[components]))


def _expand_labels(labels: np.ndarray, allowed: np.ndarray, flood: FloodFunction) -> None:
    """Flood the unlabeled `allowed` pixels in place, seeded only by adjacent labeled pixels."""
    is_unlabeled = allowed & (labels == 0)
    dilated = is_unlabeled.copy()
    for axis in range(3):
        source = np.moveaxis(is_unlabeled, axis, 0)
        target = np.moveaxis(dilated, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    seed_indices = np.flatnonzero(dilated & (labels != 0))
    flooded = flood(seed_indices, labels.reshape(-1)[seed_indices], dilated & allowed)
    np.copyto(labels, flooded, where=is_unlabeled)


def _adapt_chart(edge_result: Segmentation, name: str) -> Chart:
    """Return the detector's chart `name`, changed so that dragging it calls `edge_regions`."""
    chart = edge_result.charts[name]
    create_detector_call = chart.create_call
    if create_detector_call is None:
        return chart
    return replace(
        chart,
        create_call=lambda levels: MethodCall(
            "edge_regions", create_detector_call(levels).settings
        ),
    )
