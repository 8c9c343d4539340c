from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Window
from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...core.method import method
from ...core.parallel import map_tiles
from ...core.progress import track_progress
from ...core.result import Segmentation, get_label_dtype, segmentation
from ...core.seeds import Seeds, parse_coordinates
from ...core.settings import Advanced, Range, Role, Weight
from ...core.tiling import get_row_tile_shape
from ...numerics.clustering.potts import compute_contrast_weights, compute_mean_squared_difference
from ...numerics.filters.color import fit_color_transform
from ...numerics.filters.resample import choose_block_shape, downsample_mean
from ...numerics.filters.separable_filters import apply_maximum_filter
from ...numerics.morphology.components import apply_lookup_table
from ...numerics.morphology.flood_fill import find_connected_pixels
from ...numerics.noise import estimate_noise_std
from .._diagnostics import create_class_chart
from ._alpha_expansion import minimize_potts_energy
from ._data_term import DataTerm, fit_data_term
from ._max_flow import MAX_CAPACITY

OBJECT_LABEL = 1
BACKGROUND_LABEL = 2
MAX_LABEL_COUNT = 32
CAPACITY_PER_NAT = 256  # Costs are scaled by this, because capacities are integers.
SEED_CAPACITY = MAX_CAPACITY // 4  # The cost of contradicting a seed.
COARSE_BLOCK_COUNT = 30_000  # The size of the downsampled copy on which the data term is fitted.
BAND_RADIUS = 2  # Blocks. Farther from its region in the coarse cut, a label has an extra cost.
OUTSIDE_BAND_COST = np.float32(4)  # Nats.
SMOOTHING_SIGMA = 0.7  # Pixels.
CHROMA_WEIGHT = 1.5  # Relative to lightness.
BOUNDARY_COST = 50  # Nats for each pixel of boundary through a uniform area, as in GrabCut.
EDGE_COST_FRACTION = 0.07  # The fraction of `BOUNDARY_COST` that remains on the strongest edge.
REFERENCE_WIDTH = 400  # Pixels. The width of an image for which `BOUNDARY_COST` is not scaled.


class _PixelGraph(NamedTuple):
    """An image with the colors and the edge capacities on which it is cut."""

    image: Image
    planes: np.ndarray  #: (channel, z, y, x), normalized.
    pairwise_weights: np.ndarray  #: (3, z, y, x), between each pixel and the next along each axis.


@method(
    "Graph cut",
    "regions",
    dock="Graph cuts",
    aliases=("GrabCut", "strokes"),
    bytes_per_pixel=96,
    tool="scribbles",
    hint="Paint the object, press N and paint the background; or draw a box.",
)
def graph_cut(
    image: Image,
    seeds: Seeds,
    *,
    box: Annotated[Any, Role.COORDINATES] = None,
    smoothness: Annotated[Weight, Range(0.01, 100)] = 1.0,
    data_weight: Annotated[Weight, Advanced] = 1.0,
    refits: Annotated[int, Range(0, 20), Advanced] = 5,
    connected: Annotated[bool, Advanced] = True,
) -> Segmentation:
    """Find the cheapest boundary between the seeds. Label 1 is the object and 2 the background.

    A boundary is cheap along edges. A pixel's label is cheap if its color fits a mixture of that
    label's colors and a seed is geodesically near; this is learned on a coarse copy, and refitted
    as in GrabCut. The final cut is at full resolution, and exact for two labels. More labels are
    solved by expansion moves, which come close. In a volume, strokes on one slice are enough: on
    the others, the object reaches about as far as the background's strokes lie from its own.

    Parameters
    ----------
    box
        Two opposite corners, in pixel coordinates. All outside it is background, and it needs no
        other seed.
    smoothness
        The cost of a boundary.
    data_weight
        The weight of colors and distance. 0 gives the plain minimum cut.
    refits
        How often the colors are learned again from the result.
    connected
        Favor the background near the image's border, and give it any piece of an object that
        touches none of its seeds.

    References
    ----------
    Boykov and Jolly (2001). Interactive graph cuts for optimal boundary and region segmentation
    of objects in N-D images. International Conference on Computer Vision.

    Rother, Kolmogorov and Blake (2004). GrabCut: interactive foreground extraction using iterated
    graph cuts. ACM Transactions on Graphics 23(3).

    Examples
    --------
    >>> cs.graph_cut([[9, 8, 9, 1, 2]], points=[(0, 0), (0, 4)]).labels.tolist()
    [[1, 1, 1, 2, 2]]
    """
    seed_image, label_values = _rasterize_seeds(image, seeds, box)
    label_count = len(label_values)
    graph = _PixelGraph(image, *_compute_planes_and_weights(image, smoothness))
    has_background = BACKGROUND_LABEL in label_values
    background_index = None
    if connected and has_background:
        background_index = label_values.tolist().index(BACKGROUND_LABEL)

    block_shape = choose_block_shape(image, COARSE_BLOCK_COUNT)
    data_term = None
    if data_weight:
        coarse_graph = _downsample_graph(graph, block_shape, smoothness / data_weight)
        seed_masks = _downsample_seeds(image, seed_image, label_count, block_shape)
        noise_std = estimate_noise_std(image.with_data(graph.planes[0]))
        data_term = _fit_coarse_data_term(
            coarse_graph, seed_masks, noise_std, refits, background_index
        )
    elif len(np.unique(seed_image[seed_image > 0])) < 2:
        raise InputError(
            "With a `data_weight` of 0, a box is not enough. Add a seed of label 1 inside it."
        )

    label_indices = _solve_cut(graph, seed_image, label_count, data_term, block_shape, data_weight)
    if background_index is not None and data_weight:
        _remove_unseeded_components(image, label_indices, seed_image, background_index)
    labels = apply_lookup_table(label_values, label_indices)
    return segmentation(
        image,
        labels,
        "regions",
        charts={"Histogram": lambda: create_class_chart(image, labels)},
        background_label=BACKGROUND_LABEL if has_background else None,
    )


def _rasterize_seeds(
    image: Image, seeds: Seeds, box: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the seed image and the sorted label values.

    The (z, y, x) seed image is 0 where there is no seed, and otherwise 1 plus the label's index.
    """
    flat_indices, seed_labels = seeds.locate(image, required=box is None)
    box_labels = np.array([] if box is None else [OBJECT_LABEL, BACKGROUND_LABEL], np.uint8)
    label_values = np.union1d(seed_labels, box_labels)
    if not 2 <= len(label_values) <= MAX_LABEL_COUNT:
        raise InputError(
            f"The seeds have {len(label_values)} of the 2 to {MAX_LABEL_COUNT} labels that a cut "
            "needs. Mark the object with label 1 and the background with label 2."
        )
    seed_image = np.zeros(image.shape_zyx, np.uint8)
    if box is not None:
        is_outside = ~_rasterize_box(image, box, BACKGROUND_LABEL in seed_labels)
        seed_image[is_outside] = np.searchsorted(label_values, BACKGROUND_LABEL) + 1
    seed_image.reshape(-1)[flat_indices] = np.searchsorted(label_values, seed_labels) + 1
    if image.valid is not None:
        seed_image *= image.valid
    return seed_image, label_values.astype(get_label_dtype(label_values[-1]))


def _rasterize_box(image: Image, box: ArrayLike, has_background_seed: bool) -> np.ndarray:
    """Return the (z, y, x) mask of `box`, or raise if it leaves no object or no background."""
    is_flat = np.ndim(box) == 1 and np.size(box) == 2 * len(image.shape)
    corners = parse_coordinates(image, np.reshape(box, (2, -1)) if is_flat else box, "box")
    starts = corners.min(0, initial=2**40).clip(min=0)
    stops = (corners.max(0, initial=-1) + 1).clip(min=0)
    box_mask = np.zeros(image.shape_zyx, bool)
    box_mask.reshape(image.shape)[tuple(map(slice, starts, stops, strict=True))] = True
    inside_count = np.count_nonzero(box_mask & image.get_valid_mask())
    if inside_count < 2 or (inside_count == image.valid_count and not has_background_seed):
        raise InputError(
            f"The box {corners.tolist()} must hold the object and leave some background "
            "outside. Redraw it."
        )
    return box_mask


@cache_on_image
def _compute_planes_and_weights(image: Image, smoothness: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the fields of a `_PixelGraph` that do not depend on the seeds."""
    colors = fit_color_transform(image, "lab")
    planes = colors.apply_parallel(image, SMOOTHING_SIGMA)
    if colors.space == "lab":
        planes[1:] *= CHROMA_WEIGHT
    return planes, _compute_pairwise_weights(image, planes, smoothness)


def _compute_pairwise_weights(image: Image, planes: np.ndarray, smoothness: float) -> np.ndarray:
    """Return the (3, z, y, x) integer capacities, which are low across edges of `planes`."""
    # A boundary grows with the image's width but an area with its square, so the boundary's cost
    # is scaled by the width to keep the two terms balanced.
    width = (image.valid_count * np.prod(image.relative_spacing)) ** (1 / image.ndim)
    relative_width = max(width / REFERENCE_WIDTH, 0.25)
    uniform_cost = CAPACITY_PER_NAT * BOUNDARY_COST * smoothness * relative_width
    max_weight = np.float32(min(uniform_cost, SEED_CAPACITY / 16))
    mean_squared_difference = compute_mean_squared_difference(image, planes)

    def compute_tile(window: Window) -> np.ndarray:
        weights = compute_contrast_weights(
            image.crop(window), planes[:, *window], mean_squared_difference, EDGE_COST_FRACTION
        )
        return weights * max_weight + np.float32(0.5)  # The conversion to int32 truncates.

    output = np.empty((3, *image.shape_zyx), np.int32)
    return map_tiles(compute_tile, output, get_row_tile_shape(image, 1 << 18), (1, 1, 1))


def _downsample_graph(
    graph: _PixelGraph, block_shape: tuple[int, ...], smoothness: float
) -> _PixelGraph:
    blocks, planes = downsample_mean(graph.image, graph.planes, block_shape)
    return _PixelGraph(blocks, planes, _compute_pairwise_weights(blocks, planes, smoothness))


def _downsample_seeds(
    image: Image, seed_image: np.ndarray, label_count: int, block_shape: tuple[int, ...]
) -> np.ndarray:
    """Return (label, z, y, x) masks of the blocks that contain a seed of each label."""
    seed_values = np.arange(1, label_count + 1, dtype=np.uint8)
    _, fractions = downsample_mean(
        image, seed_image == seed_values[:, None, None, None], block_shape
    )
    return fractions > 0


def _fit_coarse_data_term(
    graph: _PixelGraph,
    seed_masks: np.ndarray,
    noise_std: float,
    max_refit_count: int,
    background_index: int | None,
) -> DataTerm:
    """Alternate between fitting the data term and cutting the coarse `graph`, as in GrabCut."""

    def fit_to(masks: np.ndarray) -> DataTerm:
        return fit_data_term(
            graph.image, graph.planes, masks, seed_masks, noise_std, background_index
        )

    is_every_label_seeded = seed_masks.any((1, 2, 3)).all()
    previous_regions = _get_initial_examples(seed_masks, graph.image.get_valid_mask())
    data_term = fit_to(previous_regions)
    for refit_count in track_progress(range(max_refit_count + 1)):
        regions = _cut_coarse_graph(graph, seed_masks, data_term, background_index)
        sizes = regions.sum((1, 2, 3))
        has_converged = (regions != previous_regions).sum() <= sizes.min() / 100
        if refit_count == max_refit_count or not sizes.all() or has_converged:
            break
        previous_regions = regions
        # An object that shrinks from its box would otherwise keep the mixed colors of its border.
        data_term = fit_to(regions if is_every_label_seeded else _erode_masks(regions) | seed_masks)

    # Flow through wide ambiguous areas is slow, so labels are penalized far from their regions.
    bands = np.array(
        [apply_maximum_filter(mask.astype(np.float32), (BAND_RADIUS,) * 3) for mask in regions]
    )
    distance_costs = data_term.distance_costs + OUTSIDE_BAND_COST * (1 - bands)
    return replace(data_term, distance_costs=distance_costs)


def _get_initial_examples(seed_masks: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return each label's seeds. The object of a box has none, and gets all unseeded blocks."""
    unseeded_mask = ~seed_masks.any(0) & valid_mask
    fallback_mask = unseeded_mask if unseeded_mask.any() else valid_mask
    return np.array([mask if mask.any() else fallback_mask for mask in seed_masks])


def _cut_coarse_graph(
    graph: _PixelGraph, seed_masks: np.ndarray, data_term: DataTerm, background_index: int | None
) -> np.ndarray:
    """Return the (label, z, y, x) regions of a cut. Each includes its label's seeds."""
    label_count = len(seed_masks)
    is_unambiguous = seed_masks.sum(0) == 1  # A block with seeds of several labels is left free.
    seed_image = is_unambiguous * (seed_masks.argmax(0) + 1)
    label_indices = _solve_cut(graph, seed_image, label_count, data_term, (1, 1, 1), data_weight=1)
    if background_index is not None:
        _remove_unseeded_components(graph.image, label_indices, seed_image, background_index)
    regions = label_indices == np.arange(label_count)[:, None, None, None]
    return (regions & graph.image.get_valid_mask()) | seed_masks


def _erode_masks(masks: np.ndarray) -> np.ndarray:
    """Erode each mask by one block, unless nothing of it would remain."""
    eroded_masks = []
    for mask in masks:
        eroded = -apply_maximum_filter(-mask.astype(np.float32), (1, 1, 1)) > 0
        eroded_masks.append(eroded if eroded.any() else mask)
    return np.array(eroded_masks)


def _solve_cut(
    graph: _PixelGraph,
    seed_image: np.ndarray,
    label_count: int,
    data_term: DataTerm | None,
    block_shape: tuple[int, ...],
    data_weight: float,
) -> np.ndarray:
    """Return each pixel's label index. `block_shape` relates `data_term`'s grid to `graph`'s."""

    def compute_unary_costs(window: Window) -> np.ndarray:
        seed_tile = seed_image[window]
        costs = np.zeros((label_count, *seed_tile.shape), np.int32)
        if data_term:
            nats = data_term.compute_costs(graph.planes, window, block_shape)
            scale = np.float32(data_weight * CAPACITY_PER_NAT)
            np.multiply(nats, scale, out=costs, casting="unsafe")
        for seed_value, label_costs in enumerate(costs, 1):
            is_other_seed = (seed_tile != 0) & (seed_tile != seed_value)
            label_costs += is_other_seed * np.int32(SEED_CAPACITY)
        return costs

    costs_shape = (label_count, *graph.image.shape_zyx)
    tile_shape = get_row_tile_shape(graph.image, 1 << 16)
    # The costs are not bound to a name, so that the solver can free them.
    return minimize_potts_energy(
        map_tiles(compute_unary_costs, np.empty(costs_shape, np.int32), tile_shape),
        graph.pairwise_weights,
    )


def _remove_unseeded_components(
    image: Image, label_indices: np.ndarray, seed_image: np.ndarray, background_index: int
) -> None:
    """Set the components of a seeded label that hold none of its seeds to background, in place."""
    for label_index in range(int(label_indices.max()) + 1):
        if label_index == background_index:
            continue
        seed_indices = np.flatnonzero(seed_image == label_index + 1)
        if len(seed_indices):
            region = (label_indices == label_index) & image.get_valid_mask()
            is_connected = find_connected_pixels(region, seed_indices, image.ndim)
            np.copyto(label_indices, background_index, where=region & ~is_connected)
