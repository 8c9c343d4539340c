"""Splitting of touching objects at their waists, by a watershed of the distance transform."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ...core.arrays import ROUNDING_OFFSET
from ...core.image import Image
from ...core.settings import Help, Range
from ...numerics.filters.separable_filters import apply_gaussian_parallel
from ...numerics.graphs.kruskal import label_deep_basins
from ...numerics.graphs.region_graph import RegionGraph, build_merge_hierarchy, build_region_graph
from ...numerics.morphology.components import count_label_sizes, label_components
from ...numerics.morphology.distance import compute_distance_transform

Waist = Annotated[
    float | None,
    Range(0.01, 1),
    Help(
        "How much narrower than both objects a waist must be, as a fraction of their radius. Lower "
        "splits more."
    ),
]
# The relief is stored as uint16, and descends from the background level by at most the range.
RELIEF_BACKGROUND_LEVEL = 62_000
RELIEF_LEVEL_RANGE = 60_000


@dataclass(frozen=True)
class SplittingParameters:
    """Tuning constants of the distance watershed. A radius is that of a typical object."""

    #: Radii. The default of `waist`. Flat objects in a volume have a shallower waist.
    waist_2d: float = 0.1
    waist_3d: float = 0.05
    #: Radii. Smoothing of the distances prevents splits at ragged outlines.
    smoothing_sigma: float = 0.12
    #: Pixels. The lower bound of that sigma.
    min_smoothing_sigma: float = 0.5
    #: The size of a cut, in pixel faces, over the side of a square or the face of a cube with the
    #: size of the smaller part. A wider cut is undone.
    max_cut_ratio_2d: float = 1.6
    max_cut_ratio_3d: float = 1.7
    #: Radii. A part that is smaller than a ball of this radius is merged into a neighbor.
    min_part_radius: float = 0.4
    #: Quantization levels of the relief per radius.
    levels_per_radius: int = 2048


PARAMETERS = SplittingParameters()


def resolve_waist(waist: float | None, ndim: int) -> float:
    """Return `waist`, or if it is None the default for images with `ndim` axes."""
    return waist or (PARAMETERS.waist_2d if ndim == 2 else PARAMETERS.waist_3d)


def compute_ball_size(image: Image, radius: float) -> float:
    """Return the pixel count of a disc or ball whose diameter is limited to the image's shape."""
    diameters = np.minimum(np.multiply(image.to_pixels_per_axis(radius), 2), image.shape_zyx)
    box_size = np.prod(np.maximum(diameters[-image.ndim :], 1))
    return float(box_size * (math.pi / 4 if image.ndim == 2 else math.pi / 6))


def estimate_inscribed_radius(image: Image, mask: np.ndarray) -> float:
    """Return the size-weighted median radius of the largest ball in each component of `mask`.

    The radius is in pixels, and is 1 for an empty mask.
    """
    components = label_components(mask)
    distances = _compute_bounded_distances(_rescale_z_spacing(image, mask), mask)
    radii = np.zeros(components.max() + 1, np.float32)
    np.maximum.at(radii, components[mask], distances[mask])
    radii = radii[1:]
    sizes = count_label_sizes(components)[1:]
    if not len(sizes):
        return 1.0
    order = np.argsort(radii, kind="stable")
    median_rank = np.searchsorted(np.cumsum(sizes[order]), sizes.sum() / 2)
    return float(radii[order][median_rank])


def split_at_waists(
    image: Image,
    objects: np.ndarray,
    radius: float,
    waist: float | None,
    distance_offsets: np.ndarray | None = None,
    connectivity: int = 1,
) -> np.ndarray:
    """Return the labels of the parts into which the watershed splits `objects`.

    `objects` is a (z, y, x) mask, or labels of which each is connected. No part spans two labels.
    `radius` is that of a typical object, in pixels. `distance_offsets`, in radii, is added to the
    distance transform, so that cuts prefer pixels where it is low.
    """
    is_labeled = objects.dtype != bool
    mask = objects > 0 if is_labeled else objects
    min_part_size = compute_ball_size(image, PARAMETERS.min_part_radius * radius)
    image = _rescale_z_spacing(image, mask)
    distances = _compute_bounded_distances(image, separate_labels(objects) if is_labeled else mask)
    relief, levels_per_radius = _compute_relief(image, distances, radius, distance_offsets)
    min_depth = resolve_waist(waist, image.ndim) * levels_per_radius
    parts = label_deep_basins(relief, min_depth, mask, connectivity)
    if not parts.any():
        return parts
    if not is_labeled:
        return _undo_implausible_cuts(image, parts, min_part_size)
    # The combined code changes wherever the basin or the label does.
    parts = label_components(parts.astype(np.int64) << 32 | objects, connectivity)
    return _undo_implausible_cuts(image, parts, min_part_size, objects)


def separate_labels(labels: np.ndarray) -> np.ndarray:
    """Return a mask of the labeled pixels that have no face in common with another label."""
    mask = labels > 0
    for axis in range(3):
        label_view = np.moveaxis(labels, axis, 0)
        mask_view = np.moveaxis(mask, axis, 0)
        before = label_view[:-1]
        after = label_view[1:]
        is_contact = (after != before) & (after > 0) & (before > 0)
        mask_view[1:] &= ~is_contact
        mask_view[:-1] &= ~is_contact
    return mask


def _rescale_z_spacing(image: Image, mask: np.ndarray) -> Image:
    """Return `image` with a z spacing at which flat objects are as thick as they are wide.

    Otherwise the distance transform measures the distance to their top and bottom, which shows no
    waist.
    """
    if image.shape_zyx[0] == 1:
        return image
    # The longer objects are along an axis, the fewer boundary crossings it has per unit length.
    density_z, density_y, density_x = (
        np.count_nonzero(np.diff(mask, axis=axis)) / spacing
        for axis, spacing in enumerate(image.relative_spacing)
    )
    flatness = max(density_z / max(density_y, density_x, 1), 1)
    spacing_z, spacing_y, spacing_x = image.relative_spacing
    return replace(image, relative_spacing=(flatness * spacing_z, spacing_y, spacing_x))


def _compute_bounded_distances(image: Image, mask: np.ndarray) -> np.ndarray:
    """Return the distance transform of `mask`, limited to the longest side of `image`."""
    max_distance = np.float32(max(np.multiply(image.shape_zyx, image.relative_spacing)))
    return np.minimum(compute_distance_transform(mask, image.relative_spacing), max_distance)


def _compute_relief(
    image: Image, distances: np.ndarray, radius: float, distance_offsets: np.ndarray | None
) -> tuple[np.ndarray, float]:
    """Return a uint16 relief that is lowest at the object centers, and its levels per radius."""
    sigma = max(PARAMETERS.smoothing_sigma * radius, PARAMETERS.min_smoothing_sigma)
    relief = apply_gaussian_parallel(distances, image.to_pixels_per_axis(sigma))
    relief *= np.float32(1 / radius)
    if distance_offsets is not None:
        relief += distance_offsets
    max_distance = max(float(relief.max()), 1e-6)
    levels_per_radius = min(PARAMETERS.levels_per_radius, RELIEF_LEVEL_RANGE / max_distance)
    relief *= np.float32(-levels_per_radius)
    relief += np.float32(RELIEF_BACKGROUND_LEVEL + ROUNDING_OFFSET)
    return relief.astype(np.uint16), levels_per_radius


def _undo_implausible_cuts(
    image: Image, parts: np.ndarray, min_part_size: float, parents: np.ndarray | None = None
) -> np.ndarray:
    """Merge `parts` across the cuts that leave too small a part, or cross a part at its widest.

    Parts with different labels in the image `parents` are never merged.
    """
    spacing = image.relative_spacing

    def compute_merge_costs(graph: RegionGraph) -> np.ndarray:
        smaller_sizes = graph.sizes[graph.pairs].min(0)
        cross_sections = (smaller_sizes * np.prod(spacing)) ** (1 - 1 / image.ndim)
        narrowness = cross_sections / graph.borders[:, 0]
        # A negative cost always merges a small part, and does so across its widest cut.
        return np.where(smaller_sizes < min_part_size, -1 / narrowness, narrowness)

    graph = build_region_graph(parts, np.empty((0, *image.shape_zyx), np.float32), spacing)
    if parents is not None:
        parent_labels = np.zeros(len(graph) + 1, parents.dtype)
        parent_labels[parts] = parents
        has_same_parent = np.equal(*parent_labels[graph.pairs + 1])
        pairs = np.ascontiguousarray(graph.pairs[:, has_same_parent])
        graph = replace(graph, pairs=pairs, borders=graph.borders[has_same_parent])
    max_cut_ratio = PARAMETERS.max_cut_ratio_2d if image.ndim == 2 else PARAMETERS.max_cut_ratio_3d
    hierarchy = build_merge_hierarchy(
        graph, compute_merge_costs, max_cost=1 / max_cut_ratio, merge_fraction=1
    )
    return hierarchy.relabel(parts)
