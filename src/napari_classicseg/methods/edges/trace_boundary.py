import itertools

import numpy as np

from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...core.method import method
from ...core.progress import track_progress
from ...core.result import Segmentation, segmentation
from ...core.seeds import Points, Seeds
from ...core.settings import Length
from ...numerics.filters.gradient import compute_gradient_magnitude
from ...numerics.morphology.components import find_small_holes

DEFAULT_SIGMA = 1.0  #: In units of `min_spacing`.
#: Pixels. The search window extends beyond two points by this much plus their distance.
SEARCH_MARGIN = 16
#: Relative edge strengths are clipped to this, so a stronger edge nearby diverts no path.
MAX_RELATIVE_STRENGTH = 1.5
#: Added to the squared relative strength. Its inverse is the cost of a pixel without an edge.
COST_REGULARIZATION = 0.02

_compute_edge_strength = cache_on_image(compute_gradient_magnitude)


@method(
    "Trace a boundary",
    "mask",
    dock="Edges",
    aliases=("live wire", "scissors", "outline"),
    planar=True,
    tool="path",
    hint="Click a few points along the outline, in order.",
)
def trace_boundary(
    image: Image, *, points: Points = None, closed: bool = True, sigma: Length | None = None
) -> Segmentation:
    """Join points, in their order, by the cheapest path along edges. 2-D only.

    A step costs less the stronger the gradient is, and Dijkstra's algorithm finds each segment.
    `maps["outline"]` is the path alone.

    Parameters
    ----------
    closed
        Return to the first point and fill the outline.
    sigma
        The blur before the gradient; 1 pixel by default.

    References
    ----------
    Mortensen and Barrett (1995). Intelligent scissors for image composition. SIGGRAPH, 191-198.

    Examples
    --------
    >>> square = np.pad(np.ones((10, 10)), 5)
    >>> corners = [(5, 5), (5, 14), (14, 14), (14, 5)]
    >>> int(cs.trace_boundary(square, points=corners).labels[10, 10])
    1
    """
    point_indices = Seeds(points).locate_points(image)[0]
    if len(point_indices) < 2:
        raise InputError(
            f"A boundary needs at least 2 seed points, but there are {len(point_indices)}. "
            "Add more."
        )
    blur_sigma = DEFAULT_SIGMA if sigma is None else image.to_internal_length(sigma)
    strength = _compute_edge_strength(image, blur_sigma)[0]
    vertices = list(np.column_stack(np.unravel_index(point_indices, strength.shape)))
    if closed:
        vertices.append(vertices[0])
    outline = np.zeros(strength.shape, bool)
    for start, end in track_progress(list(itertools.pairwise(vertices))):
        path = _find_minimum_cost_path(image, strength, outline, start, end)
        outline[*path.T] = True
    mask = outline.copy()
    if closed:
        # The padding keeps the image border from enclosing an area together with the outline.
        mask |= find_small_holes(np.pad(outline, 1)[None])[0, 1:-1, 1:-1]
    return segmentation(
        image,
        mask[None],
        "mask",
        label_maps={"outline": lambda: outline[None].view(np.uint8)},
        maps={"gradient": lambda: strength[None]},
        chosen={"sigma": blur_sigma * image.min_spacing},
    )


def _find_minimum_cost_path(
    image: Image, strength: np.ndarray, outline: np.ndarray, start: np.ndarray, end: np.ndarray
) -> np.ndarray:
    """Return the (y, x) rows of the path from `start` to `end`, which avoids the `outline` so far.

    A window around both points is searched first, and the full image only if the mask blocks that.
    """
    from skimage.graph import MCP_Geometric

    for margin in (SEARCH_MARGIN + int(np.abs(end - start).max()), max(strength.shape)):
        origin = np.maximum(np.minimum(start, end) - margin, 0)
        stops = np.maximum(start, end) + margin + 1
        window = tuple(map(slice, origin, stops, strict=True))
        # Strength is relative to that at the two points, so the path stays on their edge.
        reference = max(strength[*start], strength[*end], strength[window].max() / 2, 1e-9)
        relative_strength = np.minimum(strength[window] / reference, MAX_RELATIVE_STRENGTH)
        costs = 1 / (relative_strength**2 + COST_REGULARIZATION).astype(float).round(5)
        # A path that returns along an earlier segment would enclose nothing.
        costs[outline[window]] += 1 / COST_REGULARIZATION
        costs[~image.get_valid_mask()[0][window]] = np.inf
        search = MCP_Geometric(costs, sampling=image.relative_spacing[1:])
        local_end = end - origin
        cumulative_costs = search.find_costs([start - origin], [local_end])[0]
        if np.isfinite(cumulative_costs[*local_end]):
            return np.array(search.traceback(local_end)) + origin
    raise InputError(
        f"The mask separates the seeds {tuple(start.tolist())} and {tuple(end.tolist())}. Move one "
        "of them."
    )
