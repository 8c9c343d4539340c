import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...core.arrays import ROUNDING_OFFSET
from ...core.image import Image
from ...core.method import method
from ...core.progress import track_progress
from ...core.result import Segmentation
from ...core.settings import Blur, Connectivity, Contrast
from ...core.tiling import split_range
from ...numerics.filters.color import fit_color_transform
from ...numerics.filters.gradient import compute_gradient_magnitude
from ...numerics.graphs.region_graph import build_region_graph
from ...numerics.histograms.intensity import blur_image
from ...numerics.morphology.neighborhoods import get_neighbor_offsets
from .._partition import (
    MinSize,
    create_partition_result,
    estimate_default_tolerance,
    merge_small_regions,
)
from ._breadth_first import CRITERION_CODES, grow_breadth_first


@dataclass(frozen=True)
class GrowAllParameters:
    """Tuning constants of `grow_all`."""

    #: Quantization steps of the gradient magnitude, by which seeds are ordered.
    max_gradient_rank: int = 32
    #: Ratio of the default tolerance for the "neighbor" criterion to that for the others.
    neighbor_tolerance_factor: float = 0.5
    #: Pixels that are searched for seeds between two progress reports.
    batch_pixel_count: int = 1 << 19


PARAMETERS = GrowAllParameters()


@method("Grow everywhere", "regions", dock="Region growing")
def grow_all(
    image: Image,
    *,
    tolerance: Contrast | None = None,
    criterion: Literal["seed", "mean", "neighbor"] = "mean",
    min_size: MinSize = 0.0,
    connectivity: Connectivity = 1,
    blur: Blur = 0.0,
) -> Segmentation:
    """Grow regions from the unlabeled pixel of lowest gradient until all pixels are labeled.

    Parameters
    ----------
    tolerance
        The maximum difference at which a pixel joins, Euclidean over channels. By default it is
        above the noise and at least an eighth of the image's range.
    criterion
        A pixel is compared with the "seed", the region's running "mean", or the "neighbor" that
        it touches.

    References
    ----------
    Zucker (1976). Region growing: childhood and adolescence. Computer Graphics and Image
    Processing 5(3).

    Examples
    --------
    >>> int(cs.grow_all([[1, 2, 8, 9, 1]], tolerance=2).labels.max())
    3
    """
    blurred = blur_image(image, blur)
    if tolerance is None:
        tolerance = estimate_default_tolerance(blurred)
        if criterion == "neighbor":
            tolerance *= PARAMETERS.neighbor_tolerance_factor
    gradient_ranks = _compute_gradient_ranks(blurred)

    labels = np.zeros(image.shape_zyx, np.int32)
    unassigned = image.get_valid_mask().copy()
    offsets = get_neighbor_offsets(connectivity, image.ndim)
    last_label = 0
    ranks = range(PARAMETERS.max_gradient_rank + 1)
    batches = split_range(image.size, PARAMETERS.batch_pixel_count)
    for rank, batch in track_progress(list(itertools.product(ranks, batches)), fraction=0.8):
        is_seed = (gradient_ranks[batch] == rank) & unassigned.reshape(-1)[batch]
        seed_indices = np.flatnonzero(is_seed) + batch.start
        if len(seed_indices):
            last_label = grow_breadth_first(
                blurred.data,
                unassigned,
                seed_indices,
                offsets,
                CRITERION_CODES[criterion],
                tolerance,
                image.size,
                labels,
                last_label,
            )
    if min_size:
        graph = build_region_graph(
            labels, fit_color_transform(blurred).apply_parallel(blurred), image.relative_spacing
        )
        labels = merge_small_regions(graph, labels, min_size / image.pixel_volume)
    return create_partition_result(image, labels, chosen={"tolerance": tolerance})


def _compute_gradient_ranks(image: Image) -> np.ndarray:
    """Return the square root of the gradient magnitude, quantized to a flat uint8 array."""
    max_rank = PARAMETERS.max_gradient_rank
    ranks = compute_gradient_magnitude(image, 0.0)
    np.sqrt(ranks, out=ranks)
    ranks *= np.float32(2 * max_rank)
    ranks += np.float32(ROUNDING_OFFSET)
    np.minimum(ranks, max_rank, out=ranks)
    return ranks.astype(np.uint8).reshape(-1)
