from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from ...core.image import Image
from ...core.method import method as declare
from ...core.result import Segmentation
from ...core.settings import Range
from ...numerics.filters.separable_filters import apply_gaussian_parallel
from ...numerics.graphs.appearance import (
    SUPERPIXEL_SMOOTHING_SIGMA,
    compute_appearance_planes,
    compute_superpixels,
)
from ...numerics.graphs.kruskal import segment_felzenszwalb
from ...numerics.graphs.region_graph import RegionGraph, build_merge_hierarchy, build_region_graph
from ...numerics.graphs.slic import estimate_typical_contrast
from .._partition import create_partition_result
from ._multiscale_slic import segment_at_half_resolution


@dataclass(frozen=True)
class SuperpixelParameters:
    """Tuning constants of `superpixels`."""

    #: Pixels per superpixel, from which the default `count` follows.
    default_size: int = 400
    #: Superpixels. The bounds of the default `count`.
    default_count_range: tuple[int, int] = (16, 5000)

    # SLIC halves the resolution, repeatedly, while the image reaches all three minima.
    #: Pixels of the image.
    min_multiscale_image_size: int = 1 << 20
    #: Pixels per superpixel. It exceeds `default_size`, which thus runs at full resolution.
    min_multiscale_superpixel_size: int = 420
    #: Pixels along each axis.
    min_multiscale_side: int = 64
    #: Original pixels per block, from which the smoothing is skipped: means of 16 need none.
    min_unsmoothed_block_size: int = 8

    #: Ratio. Felzenszwalb's scale starts at the typical contrast times the superpixel size over it.
    initial_scale_divisor: int = 128
    #: Ratio by which that scale is reduced while it gives fewer than `count` regions.
    scale_reduction_factor: int = 8
    #: Contrast times pixels. The scale is not reduced further.
    min_scale: float = 1e-6
    #: Fraction of the candidate merges that is carried out in each round.
    merge_fraction: float = 0.8


PARAMETERS = SuperpixelParameters()


@declare(
    "Superpixels",
    "regions",
    dock="Superpixels",
    aliases=("SLIC", "supervoxels", "Felzenszwalb"),
    outlined=True,
)
def superpixels(
    image: Image,
    *,
    count: Annotated[int, Range(1)] | None = None,
    method: Literal["slic", "felzenszwalb"] = "slic",
    compactness: Annotated[float, Range(0.01, 100)] = 1.0,
) -> Segmentation:
    """Partition the image into small connected regions that follow its edges.

    Both methods oversegment and then merge the most similar regions until exactly `count` remain,
    unless a mask has more components or fewer pixels. `maps["mean colors"]` shows each region's
    mean.

    Parameters
    ----------
    count
        The number of superpixels. By default one for 400 pixels, from 16 to 5000.
    method
        "slic" gives regions of similar size. "felzenszwalb" gives large ones in uniform areas.
    compactness
        For "slic": higher is more regular. It is relative to the image's own contrast.

    References
    ----------
    Achanta et al. (2012). SLIC superpixels compared to state-of-the-art superpixel methods. IEEE
    Transactions on Pattern Analysis and Machine Intelligence 34, 2274-2282.

    Felzenszwalb and Huttenlocher (2004). Efficient graph-based image segmentation. International
    Journal of Computer Vision 59, 167-181.

    Examples
    --------
    >>> int(cs.superpixels(np.random.default_rng(0).random((40, 40)), count=25).labels.max())
    25
    """
    if count is None:
        default_count = image.valid_count // PARAMETERS.default_size
        count = int(np.clip(default_count, *PARAMETERS.default_count_range))
    if method == "felzenszwalb" and count < image.valid_count:
        labels = _compute_felzenszwalb_superpixels(image, count)
    else:
        labels = _compute_slic_superpixels(image, count, compactness, image.size)
    actual_count = int(labels.max())
    notices = []
    if actual_count != count:
        notices.append(f"The image and its mask allow {actual_count:,} superpixels, not {count:,}.")
    return create_partition_result(image, labels, chosen={"count": count}, notices=notices)


def _compute_slic_superpixels(
    image: Image, count: int, compactness: float, original_size: int
) -> np.ndarray:
    """Run SLIC, recursively at half resolution. `original_size` is the full pixel count."""
    if _should_halve_resolution(image, count):
        return segment_at_half_resolution(
            image, lambda half: _compute_slic_superpixels(half, count, compactness, original_size)
        )
    needs_smoothing = PARAMETERS.min_unsmoothed_block_size * image.size > original_size
    sigma = SUPERPIXEL_SMOOTHING_SIGMA if needs_smoothing else 0.0
    return compute_superpixels(image, compute_appearance_planes(image), count, compactness, sigma)


def _should_halve_resolution(image: Image, count: int) -> bool:
    """Return whether `image` is an unmasked plane in which `count` superpixels are large."""
    return (
        image.ndim == 2
        and image.valid is None
        and min(image.shape_zyx[1:]) >= PARAMETERS.min_multiscale_side
        and image.size >= PARAMETERS.min_multiscale_image_size
        and image.size >= PARAMETERS.min_multiscale_superpixel_size * count
    )


def _compute_felzenszwalb_superpixels(image: Image, count: int) -> np.ndarray:
    """Oversegment with Felzenszwalb's algorithm, then merge until `count` regions remain."""
    planes = compute_appearance_planes(image)
    sigmas = image.to_pixels_per_axis(SUPERPIXEL_SMOOTHING_SIGMA)
    for plane in planes:
        plane[:] = apply_gaussian_parallel(plane, sigmas, image.valid)
    contrast = estimate_typical_contrast(planes, image, 2)
    scale = contrast * image.valid_count / count / PARAMETERS.initial_scale_divisor
    labels = segment_felzenszwalb(planes, image.valid, scale)
    while labels.max() < count and scale > PARAMETERS.min_scale:
        scale = scale / PARAMETERS.scale_reduction_factor
        labels = segment_felzenszwalb(planes, image.valid, scale)
    if labels.max() < count:  # Uniform areas have no edges to follow, so SLIC subdivides them.
        return compute_superpixels(image, planes, count)
    hierarchy = build_merge_hierarchy(
        build_region_graph(labels, planes, image.relative_spacing),
        _compute_ward_costs,
        target_count=count,
        merge_fraction=PARAMETERS.merge_fraction,
    )
    return hierarchy.relabel(labels)


def _compute_ward_costs(graph: RegionGraph) -> np.ndarray:
    """Return the squared error that merging each pair of neighbors would add."""
    return graph.compute_squared_distances() * graph.compute_ward_weights()
