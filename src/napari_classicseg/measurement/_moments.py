"""Accumulates, for each label, the sums from which its size, shape and intensities are derived."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..core.arrays import Window, as_read_only
from ..core.image import Image
from ..core.jit import kernel
from ..core.parallel import map_parallel
from ..core.tiling import add_halo, split_into_tiles
from ..numerics.morphology.neighborhoods import get_neighbor_offsets
from ._runs import iter_blocks, read_labels

# The columns of `LabelSums.geometry`.
PIXEL_COUNT = 0
FIRST_MOMENTS = 1  #: Three columns: the sums of z, y and x.
SECOND_MOMENTS = 4  #: Nine columns: the sums of their products, as a 3 x 3 matrix in C order.
BOUNDARY_SIZE = 13  #: The perimeter or the surface, in units of the finest spacing.
ON_BORDER = 14  #: Positive if the label touches the border of the image.
GEOMETRY_COLUMN_COUNT = 15

# The columns of `LabelSums.intensity`. They cover only the finite values.
FINITE_COUNT = 0
TOTAL = 1
SQUARED_DEVIATIONS = 2  #: From the mean.
MINIMUM = 3
MAXIMUM = 4
SHIFT = 5  #: The value that is subtracted while the sums of one tile are accumulated.
INTENSITY_COLUMN_COUNT = 6

#: The (z, y, x) shape of the tiles that are processed in parallel, by the number of axes.
TILE_SHAPES = {2: (1, 256, 4096), 3: (32, 256, 512)}
MAX_DIRECT_LABEL = 1 << 16  #: From this label up, labels are renumbered before they index an array.
DIRECTION_SAMPLE_COUNT = 20_000


class LabelSums(NamedTuple):
    """The sums of some labels, with one row for each."""

    labels: np.ndarray  #: Ascending.
    geometry: np.ndarray  #: By label and column.
    intensity: np.ndarray  #: By label, channel and column.


def compute_label_sums(label_image: Image, image: Image | None) -> LabelSums:
    """Return the sums of all non-zero labels. Without an `image`, there are no channels."""
    block_sums = []
    for block in iter_blocks(label_image, image or label_image):
        padded_block, core = add_halo(block, (1, 1, 1), label_image.shape_zyx)
        labels = read_labels(label_image, padded_block)
        shape = labels[core].shape
        pixels = image.crop(block).load().data if image else np.empty((*shape, 0), np.uint8)
        sum_tile = partial(_compute_tile_sums, label_image, block, labels, core, pixels)
        tiles = split_into_tiles(shape, TILE_SHAPES[label_image.ndim])
        block_sums.append(_merge_sums(map_parallel(sum_tile, tiles)))
    return _merge_sums(block_sums)


def _compute_tile_sums(
    label_image: Image,
    block: Window,
    block_labels: np.ndarray,
    block_core: Window,
    block_pixels: np.ndarray,
    tile: Window,
) -> LabelSums:
    """Return the sums over `tile`, which is a window into `block`.

    `block_labels[block_core]` and `block_pixels` are the labels and the intensities of `block`.
    """
    label_values, padded_labels = _extract_padded_tile(block_labels, block_core, tile)
    tile_origin = np.array(
        [outer.start + inner.start for outer, inner in zip(block, tile, strict=True)]
    )
    offsets, weights = _compute_crofton_weights(label_image.relative_spacing, label_image.ndim)
    geometry = np.zeros((len(label_values), GEOMETRY_COLUMN_COUNT))
    image_shape = np.array(label_image.shape_zyx)
    _accumulate_geometry(padded_labels, tile_origin, image_shape, offsets, weights, geometry)

    intensity = np.zeros((len(label_values), block_pixels.shape[3], INTENSITY_COLUMN_COUNT))
    intensity[..., MINIMUM] = np.inf
    intensity[..., MAXIMUM] = -np.inf
    if block_pixels.size:
        _accumulate_intensities(padded_labels, as_read_only(block_pixels[tile]), intensity)
    is_present = geometry[:, PIXEL_COUNT] > 0
    intensity = intensity[is_present]
    # Convert the sums from deviations about `SHIFT` to their final form.
    finite_counts = intensity[..., FINITE_COUNT]
    intensity[..., SQUARED_DEVIATIONS] -= intensity[..., TOTAL] ** 2 / np.maximum(finite_counts, 1)
    intensity[..., TOTAL] += intensity[..., SHIFT] * finite_counts
    return LabelSums(label_values[is_present].astype(np.int64), geometry[is_present], intensity)


def _extract_padded_tile(
    block_labels: np.ndarray, block_core: Window, tile: Window
) -> tuple[np.ndarray, np.ndarray]:
    """Return a table of labels, and the tile as uint32 indices into it with a margin of one pixel.

    The margin holds the neighboring labels, and 0 beyond the image.
    """
    window = [
        slice(outer.start + inner.start, outer.start + inner.stop)
        for outer, inner in zip(block_core, tile, strict=True)
    ]
    padded_window, core = add_halo(window, (1, 1, 1), block_labels.shape)
    labels = block_labels[padded_window]
    max_label = int(labels.max())
    if max_label < MAX_DIRECT_LABEL:
        label_values = np.arange(max_label + 1)
    else:
        label_values = np.union1d(labels, labels.dtype.type(0))
        labels = np.searchsorted(label_values, labels)
    missing_margins = [
        (1 - axis_slice.start, 1 - (length - axis_slice.stop))
        for axis_slice, length in zip(core, labels.shape, strict=True)
    ]
    return label_values, np.pad(labels.astype(np.uint32), missing_margins)


def _merge_sums(partial_sums: list[LabelSums]) -> LabelSums:
    """Combine the sums of several regions into one row for each label.

    Squared deviations are combined by the numerically stable formula of Chan, Golub and LeVeque.
    """
    if len(partial_sums) == 1:
        return partial_sums[0]
    labels, geometry, intensity = map(np.concatenate, zip(*partial_sums, strict=True))
    order = np.argsort(labels, kind="stable")
    labels, starts, rows = np.unique(labels[order], return_index=True, return_inverse=True)
    intensity = intensity[order]
    merged = np.add.reduceat(intensity, starts)
    merged[..., MINIMUM] = np.minimum.reduceat(intensity[..., MINIMUM], starts)
    merged[..., MAXIMUM] = np.maximum.reduceat(intensity[..., MAXIMUM], starts)
    mean_offsets = _compute_means(intensity) - _compute_means(merged)[rows]
    between_regions = intensity[..., FINITE_COUNT] * mean_offsets**2
    merged[..., SQUARED_DEVIATIONS] += np.add.reduceat(between_regions, starts)
    return LabelSums(labels, np.add.reduceat(geometry[order], starts), merged)


def _compute_means(intensity: np.ndarray) -> np.ndarray:
    return intensity[..., TOTAL] / np.maximum(intensity[..., FINITE_COUNT], 1)


@cache
def _compute_crofton_weights(
    relative_spacing: tuple[float, ...], ndim: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets to all neighbors, and the boundary size that a crossing along each adds.

    By Crofton's formula, the size of a boundary follows from how often lines cross it. Each offset
    is weighted by the fraction of all directions that is nearest to it.
    """
    offsets = get_neighbor_offsets(ndim, ndim)
    physical_offsets = offsets * relative_spacing
    lengths = np.linalg.norm(physical_offsets, axis=1)
    # A Fibonacci lattice samples the sphere uniformly or, in 2-D, the circle.
    azimuths = np.arange(DIRECTION_SAMPLE_COUNT) * np.pi * (3 - np.sqrt(5))
    z = np.linspace(-1, 1, DIRECTION_SAMPLE_COUNT) * (ndim == 3)
    radii = np.sqrt(1 - z * z)
    directions = np.column_stack([z, radii * np.sin(azimuths), radii * np.cos(azimuths)])
    nearest_offsets = (directions @ physical_offsets.T / lengths).argmax(1)
    fractions = np.bincount(nearest_offsets, minlength=len(offsets)) / DIRECTION_SAMPLE_COUNT
    crofton_constant = np.pi if ndim == 2 else 4
    return offsets, fractions * np.prod(relative_spacing) / lengths * crofton_constant


@kernel
def _accumulate_geometry(
    labels: np.ndarray,
    tile_origin: np.ndarray,
    image_shape: np.ndarray,
    offsets: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each run along x to the row of its label in `sums`, which has the geometry columns.

    `labels` has a margin of one pixel, which is 0 beyond the image. `offsets` and `weights` are
    from `_compute_crofton_weights`.
    """
    width = labels.shape[2] - 2
    crossing_weights = np.empty(width, np.float32)
    center = np.empty(3)  # Of the run, in image coordinates.
    for z in range(labels.shape[0] - 2):
        for y in range(labels.shape[1] - 2):
            row = labels[z + 1, y + 1, 1:]
            crossing_weights[:] = 0
            for k in range(len(offsets)):
                dz, dy, dx = offsets[k, 0], offsets[k, 1], offsets[k, 2]
                neighbors = labels[z + 1 + dz, y + 1 + dy, 1 + dx :]
                weight = np.float32(weights[k])
                for x in range(width):
                    crossing_weights[x] += weight if neighbors[x] != row[x] else np.float32(0)
            next_start = 0
            for stop in range(1, width + 1):
                if stop < width and row[stop] == row[next_start]:
                    continue
                start = next_start
                next_start = stop
                label = row[start]
                if not label:
                    continue
                length = stop - start
                center[0] = tile_origin[0] + z
                center[1] = tile_origin[1] + y
                center[2] = tile_origin[2] + start + (length - 1) / 2
                sums[label, PIXEL_COUNT] += length
                for i in range(3):
                    sums[label, FIRST_MOMENTS + i] += length * center[i]
                    for j in range(3):
                        sums[label, SECOND_MOMENTS + 3 * i + j] += length * center[i] * center[j]
                    radius = (length - 1) / 2 if i == 2 else 0.0
                    last_index = image_shape[i] - 1
                    if last_index > 0 and (center[i] == radius or center[i] + radius == last_index):
                        sums[label, ON_BORDER] = 1
                # The squared deviations of the run's x coordinates from its center.
                sums[label, SECOND_MOMENTS + 8] += length * (length * length - 1) / 12
                boundary_size = 0.0
                for x in range(start, stop):
                    boundary_size += crossing_weights[x]
                sums[label, BOUNDARY_SIZE] += boundary_size


@kernel
def _accumulate_intensities(labels: np.ndarray, pixels: np.ndarray, sums: np.ndarray) -> None:
    """Add the finite (z, y, x, channel) `pixels` to `sums`. `labels` has a margin of one pixel.

    A label's first value is its `SHIFT`, so that no pixel outside the label costs precision.
    """
    depth, height, width, channel_count = pixels.shape
    for z in range(depth):
        for y in range(height):
            row = labels[z + 1, y + 1, 1:]
            next_start = 0
            for stop in range(1, width + 1):
                if stop < width and row[stop] == row[next_start]:
                    continue
                start = next_start
                next_start = stop
                label = row[start]
                if not label:
                    continue
                for channel in range(channel_count):
                    finite_count = sums[label, channel, FINITE_COUNT]
                    shift = sums[label, channel, SHIFT]
                    minimum = sums[label, channel, MINIMUM]
                    maximum = sums[label, channel, MAXIMUM]
                    total = 0.0
                    squared_deviations = 0.0
                    for x in range(start, stop):
                        value = np.float64(pixels[z, y, x, channel])
                        if np.isfinite(value):
                            shift = shift if finite_count else value
                            finite_count += 1
                            total += value - shift
                            squared_deviations += (value - shift) ** 2
                            minimum = min(minimum, value)
                            maximum = max(maximum, value)
                    sums[label, channel, FINITE_COUNT] = finite_count
                    sums[label, channel, SHIFT] = shift
                    sums[label, channel, MINIMUM] = minimum
                    sums[label, channel, MAXIMUM] = maximum
                    sums[label, channel, TOTAL] += total
                    sums[label, channel, SQUARED_DEVIATIONS] += squared_deviations
