"""SLIC superpixels (Achanta et al. 2012), merged to an exact number of connected regions.

`planes` has the axes (channel, z, y, x). A superpixel's `side` is an internal length.
"""

from functools import partial

import numpy as np

from ...core.arrays import Window, as_read_only
from ...core.image import Image
from ...core.jit import kernel
from ...core.parallel import map_ranges
from ...core.progress import track_progress
from ..morphology.components import label_components
from .region_graph import (
    SIZE_COLUMN,
    RegionGraph,
    build_merge_hierarchy,
    build_region_graph,
    compute_region_sums,
)

ITERATION_COUNT = 3
#: There are more centers than superpixels, so that merging can keep small ones where needed.
OVERSEGMENTATION_FACTOR = 1.3
SAMPLES_PER_SIDE = 5  # The iterations run on a subsample of this density.


def compute_superpixel_side(image: Image, count: float) -> float:
    """Return the side of a square or cube, of which `count` cover the valid pixels."""
    volume = image.valid_count * np.prod(image.relative_spacing) / count
    extents = np.sort(np.multiply(image.shape_zyx, image.relative_spacing))
    for thin_axis_count, extent in enumerate(extents):
        side = volume ** (1 / (3 - thin_axis_count))
        if side <= extent:
            break
        volume /= extent  # An axis that is shorter than the side holds only one superpixel.
    return float(max(side, 1))


def _get_strided_window(image: Image, side: float, divisor: int) -> Window:
    strides = [max(int(length / divisor), 1) for length in image.to_pixels_per_axis(side)]
    return tuple(slice(None, None, stride) for stride in strides)


def estimate_typical_contrast(planes: np.ndarray, image: Image, side: float) -> float:
    """Return the mean color distance between valid pixels that are half of `side` apart."""
    window = _get_strided_window(image, side, 2)
    subsample = planes[:, *window]
    valid = image.get_valid_mask()[window]
    distances_by_axis = []
    for axis in range(3):
        valid_along_axis = np.moveaxis(valid, axis, 0)
        is_valid_pair = valid_along_axis[1:] & valid_along_axis[:-1]
        squares = np.moveaxis((np.diff(subsample, axis=axis + 1) ** 2).sum(0), axis, 0)
        distances_by_axis.append(np.sqrt(squares[is_valid_pair]).clip(max=1))
    distances = np.concatenate(distances_by_axis)
    return max(float(distances.mean(dtype=float)) if len(distances) else 0.0, 1e-3)


def segment_slic(
    planes: np.ndarray,
    image: Image,
    count: int,
    compactness: float,
    oversegmentation: float = OVERSEGMENTATION_FACTOR,
) -> np.ndarray:
    """Label `count` connected superpixels.

    A spatial distance of one superpixel's side costs as much as a color distance of `compactness`.
    """
    side = compute_superpixel_side(image, oversegmentation * count)
    spatial_weight = (compactness / side) ** 2
    labels = _cluster_pixels(planes, image, side, spatial_weight)
    components = label_components(labels if image.valid is None else labels * image.valid)
    if components.max() < min(count, image.valid_count) and side > 1:
        # The number of centers along each axis was rounded down too far.
        return segment_slic(planes, image, count, compactness, 1.5 * oversegmentation)

    def compute_costs(graph: RegionGraph) -> np.ndarray:
        color_distances = graph.compute_squared_distances()
        spatial_distances = graph.compute_squared_distances(graph.centroids)
        distances = color_distances + spatial_weight / 2 * spatial_distances
        return graph.compute_ward_weights() * distances

    hierarchy = build_merge_hierarchy(
        build_region_graph(components, planes, image.relative_spacing),
        compute_costs,
        target_count=count,
        merge_fraction=0.8,
    )
    return hierarchy.relabel(components, count)


def _cluster_pixels(
    planes: np.ndarray, image: Image, side: float, spatial_weight: float
) -> np.ndarray:
    """Run the k-means iterations on a subsample, then assign all pixels to the final centers."""
    window = _get_strided_window(image, side, SAMPLES_PER_SIDE)
    subsample = as_read_only(planes[:, *window])
    spacing = tuple(np.multiply(image.relative_spacing, [axis_slice.step for axis_slice in window]))
    valid = None if image.valid is None else image.valid[window]
    labels = _create_grid_labels(subsample.shape[1:], spacing, side)
    for iteration in track_progress(range(ITERATION_COUNT + 1)):
        valid_labels = labels if valid is None else labels * valid
        sums = compute_region_sums(valid_labels, subsample, spacing, int(labels.max()))
        sums = sums[sums[:, SIZE_COLUMN] > 0]
        centers = (sums / sums[:, :1]).astype(np.float32)
        if iteration < ITERATION_COUNT:
            labels = _assign_pixels(subsample, spacing, centers, side, spatial_weight)
        else:
            labels = _assign_pixels(planes, image.relative_spacing, centers, side, spatial_weight)
    return labels


def _create_grid_labels(
    shape_zyx: tuple[int, ...], spacing: tuple[float, ...], side: float
) -> np.ndarray:
    """Return labels from 1 for a regular grid of boxes whose sides are about `side`."""
    box_indices = [
        np.arange(length) * max(round(length * step / side), 1) // length
        for length, step in zip(shape_zyx, spacing, strict=True)
    ]
    box_counts = [indices[-1] + 1 for indices in box_indices]
    return np.asarray(np.ravel_multi_index(np.ix_(*box_indices), box_counts)) + 1


def _assign_pixels(
    planes: np.ndarray,
    spacing: tuple[float, ...],
    centers: np.ndarray,
    side: float,
    spatial_weight: float,
) -> np.ndarray:
    """Return the labels that `_assign_rows` gives, computed in parallel."""
    depth, height, width = planes.shape[1:]
    labels = np.empty((depth, height, width), np.int32)
    assign_rows = partial(
        _assign_rows,
        as_read_only(planes),
        np.array(spacing, np.float32),
        centers,
        np.float32(side),
        np.float32(spatial_weight),
        labels,
    )
    map_ranges(assign_rows, depth * height, max((1 << 17) // width, 16))
    return labels


@kernel
def _assign_rows(
    planes: np.ndarray,
    spacing: np.ndarray,
    centers: np.ndarray,
    side: float,
    spatial_weight: float,
    labels: np.ndarray,
    start_row: int,
    stop_row: int,
) -> None:
    """Label each pixel in the rows with 1 plus the index of its nearest center within `side`.

    A row of `centers` is (1, z, y, x, *values). A pixel with no center in range gets the label
    `len(centers) + 1`. A row index is `z * height + y`.
    """
    channel_count, _, height, width = planes.shape
    rows = labels.reshape(-1, width)
    rows[start_row:stop_row] = len(centers) + 1
    best = np.full((stop_row - start_row, width), np.inf, np.float32)
    x_costs = np.empty(width, np.float32)
    costs = np.empty(width, np.float32)
    for k in range(len(centers)):
        center_z = centers[k, 1]
        center_y = centers[k, 2]
        center_x = centers[k, 3]
        min_z = max(int(np.ceil((center_z - side) / spacing[0] - 0.3)), start_row // height)
        max_z = min(int((center_z + side) / spacing[0] + 0.3), (stop_row - 1) // height)
        min_y = max(int(np.ceil((center_y - side) / spacing[1] - 0.3)), 0)
        max_y = min(int((center_y + side) / spacing[1] + 0.3), height - 1)
        if (
            min_z > max_z
            or max_z * height + max_y < start_row
            or min_z * height + min_y >= stop_row
        ):
            continue
        min_x = max(int(np.ceil((center_x - side) / spacing[2] - 0.3)), 0)
        length = min(int((center_x + side) / spacing[2] + 0.3) + 1, width) - min_x
        for x in range(length):
            x_costs[x] = spatial_weight * (np.float32(min_x + x) * spacing[2] - center_x) ** 2
        for z in range(min_z, max_z + 1):
            start_y = max(min_y, start_row - z * height)
            stop_y = min(max_y + 1, stop_row - z * height)
            for y in range(start_y, stop_y):
                zy_cost = spatial_weight * (
                    (np.float32(z) * spacing[0] - center_z) ** 2
                    + (np.float32(y) * spacing[1] - center_y) ** 2
                )
                row = np.uint64(z * height + y)
                start_x = np.uint64(min_x)
                local_row = row - np.uint64(start_row)
                for x in range(np.uint64(length)):
                    costs[x] = x_costs[x] + zy_cost
                for channel in range(channel_count):
                    center_value = centers[k, 4 + channel]
                    for x in range(np.uint64(length)):
                        costs[x] += (planes[channel, z, y, start_x + x] - center_value) ** 2
                for x in range(np.uint64(length)):
                    is_closer = np.int32(costs[x] < best[local_row, start_x + x])
                    best[local_row, start_x + x] = min(best[local_row, start_x + x], costs[x])
                    rows[row, start_x + x] += (np.int32(k + 1) - rows[row, start_x + x]) * is_closer
