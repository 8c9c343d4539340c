"""Spatial smoothing of labels with a Potts prior, by mean-field inference.

Pairwise weights have the axes (axis, z, y, x). Each couples a pixel to its successor along z, y
or x.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...core.arrays import Window, as_read_only
from ...core.image import Image
from ...core.jit import inline_kernel, kernel
from ...core.parallel import map_parallel, map_tiles
from ...core.tiling import get_compact_tile_shape, split_range
from ..filters.color import fit_color_transform
from ..filters.separable_filters import apply_gaussian

SWEEP_COUNT = 8
DEFAULT_TILE_SIZE = 256
#: Returns the candidate labels of a window, and their log probabilities as (label, z, y, x).
ScoreFunction = Callable[[Window], tuple[np.ndarray, np.ndarray]]


def smooth_labeling(
    image: Image,
    compute_scores: ScoreFunction,
    smoothness: float,
    dtype: np.dtype,
    tile_size: int = DEFAULT_TILE_SIZE,
) -> np.ndarray:
    """Return the most probable label of each pixel under a contrast-sensitive Potts prior.

    `smoothness` is the weight of the prior. It is reduced across the edges of `image`.
    """

    def select_labels(label_values: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
        return label_values[find_argmax(posteriors)]

    labels = np.empty(image.shape_zyx, dtype)
    return _infer_by_tile(image, compute_scores, smoothness, select_labels, labels, tile_size)


def smooth_probabilities(
    image: Image, compute_scores: ScoreFunction, smoothness: float, class_count: int
) -> np.ndarray:
    """Return the posteriors of `smooth_labeling`, as (class, z, y, x).

    `compute_scores` must return all `class_count` classes for every window.
    """

    def select_posteriors(_label_values: np.ndarray, posteriors: np.ndarray) -> np.ndarray:
        return posteriors

    result = np.empty((class_count, *image.shape_zyx), np.float32)
    return _infer_by_tile(
        image, compute_scores, smoothness, select_posteriors, result, DEFAULT_TILE_SIZE
    )


def find_argmax(scores: np.ndarray) -> np.ndarray:
    """Return `scores.argmax(0)` in the smallest dtype. numpy is slow along the first axis."""
    max_scores = scores[0].copy()
    indices = np.zeros(scores.shape[1:], np.min_scalar_type(len(scores)))
    for index, score in enumerate(scores[1:], 1):
        np.maximum(indices, (score > max_scores) * indices.dtype.type(index), out=indices)
        np.maximum(max_scores, score, out=max_scores)
    return indices


def _infer_by_tile(
    image: Image,
    compute_scores: ScoreFunction,
    smoothness: float,
    select_output: Callable[[np.ndarray, np.ndarray], np.ndarray],
    result: np.ndarray,
    tile_size: int,
) -> np.ndarray:
    """Fill `result` with `select_output(label_values, posteriors)` on overlapping tiles."""
    colors = fit_color_transform(image)

    def smooth_channels(crop: Image) -> np.ndarray:
        sigmas = crop.to_pixels_per_axis(1)
        return np.array([apply_gaussian(plane, sigmas, crop.valid) for plane in colors.apply(crop)])

    patch_differences = [
        compute_mean_squared_difference(patch, smooth_channels(patch))
        for patch in image.sample_patches(1 << 16)
    ]
    contrast_variance = 4 * float(np.mean(patch_differences))

    def infer_tile(window: Window) -> np.ndarray:
        crop = image.crop(window)
        label_values, scores = compute_scores(window)
        weights = compute_contrast_weights(crop, smooth_channels(crop), contrast_variance)
        weights *= np.float32(smoothness)
        return select_output(label_values, run_mean_field(scores, weights, SWEEP_COUNT))

    halo = SWEEP_COUNT if image.ndim == 2 else SWEEP_COUNT // 2
    tile_shape = get_compact_tile_shape(image, tile_size)
    return map_tiles(infer_tile, result, tile_shape, [halo] * 3)


def compute_mean_squared_difference(image: Image, planes: np.ndarray) -> float:
    """Estimate the mean squared distance between valid neighbors along x, on a subset of rows.

    `planes` is (channel, z, y, x). Each square is clipped at 1, and the result is positive.
    """
    rows = slice(None, None, image.size // (1 << 17) + 1)
    valid = image.get_valid_mask()[:, rows]
    squares = (np.diff(planes[:, :, rows]) ** 2).sum(0)[valid[..., 1:] & valid[..., :-1]]
    mean_square = float(squares.clip(max=1).mean(dtype=float)) if len(squares) else 0.0
    return max(mean_square, 1e-12)


def compute_contrast_weights(
    image: Image, planes: np.ndarray, variance: float, min_fraction: float = 0.0
) -> np.ndarray:
    """Return pairwise weights that decrease with the difference between neighbors in `planes`.

    The uniform weights are multiplied by a Gaussian of the difference with the given `variance`,
    rescaled to the range from `min_fraction` to 1.
    """
    weights = compute_uniform_weights(image, 1)
    for axis in range(3 - image.ndim, 3):
        squares = sum(np.square(np.diff(plane, axis=axis)) for plane in planes)
        similarity = np.exp(np.maximum(squares * np.float32(-0.5 / variance), np.float32(-20)))
        similarity = similarity * np.float32(1 - min_fraction) + np.float32(min_fraction)
        weights[axis][tuple(map(slice, similarity.shape))] *= similarity
    return weights


def compute_uniform_weights(image: Image, strength: float) -> np.ndarray:
    """Return pairwise weights of `strength` over the spacing; 0 if either pixel is invalid."""
    weights = np.zeros((3, *image.shape_zyx), np.float32)
    valid = image.get_valid_mask()
    for axis in range(3):
        valid_along_axis = np.moveaxis(valid, axis, 0)
        np.multiply(
            valid_along_axis[:-1] & valid_along_axis[1:],
            np.float32(strength / image.relative_spacing[axis]),
            out=np.moveaxis(weights[axis], axis, 0)[:-1],
        )
    return weights


def run_mean_field(
    scores: np.ndarray,
    pairwise_weights: np.ndarray,
    sweep_count: int,
    initial_posteriors: np.ndarray | None = None,
) -> np.ndarray:
    """Return class probabilities for the log `scores`. Both are (class, z, y, x).

    `initial_posteriors` is updated in place. Without it, inference starts from the softmax of
    `scores`.
    """
    scores = as_read_only(scores, np.float32)
    _, depth, height, width = scores.shape
    min_row_count = 8 * height if depth > 1 else 0
    row_slices = split_range(depth * height, max(min_row_count, (1 << 18) // width))
    if initial_posteriors is None:
        posteriors = np.zeros(scores.shape, np.float32)
        first_sweep = -1  # This extra sweep ignores the neighbors.
    else:
        posteriors = initial_posteriors
        first_sweep = 0

    def sweep_slice(sweep: int, rows: slice) -> None:
        uses_neighbors = sweep >= 0
        is_backward = sweep % 2 == 1
        _sweep_rows(
            scores, pairwise_weights, posteriors, rows.start, rows.stop, uses_neighbors, is_backward
        )

    for sweep in range(first_sweep, sweep_count):
        # Slices that run concurrently are never adjacent, so timing does not affect the result.
        for independent_slices in (row_slices[::2], row_slices[1::2]):
            map_parallel(partial(sweep_slice, sweep), independent_slices)
    return posteriors


@inline_kernel
def _compute_fast_exp(x: np.float32) -> np.float32:
    """Return exp(x) for x <= 0, within 0.1% where it is not negligible.

    Unlike `np.exp`, it vectorizes: it raises a Taylor polynomial of exp(x / 64) to the 64th power.
    """
    reduced = max(x, np.float32(-30)) * np.float32(1 / 64)
    value = np.float32(1) + reduced * (
        np.float32(1) + reduced * (np.float32(0.5) + reduced * np.float32(1 / 6))
    )
    for _ in range(6):
        value *= value
    return value


@kernel
def _sweep_rows(
    scores: np.ndarray,
    pairwise_weights: np.ndarray,
    posteriors: np.ndarray,
    start_row: int,
    stop_row: int,
    uses_neighbors: bool,
    is_backward: bool,
) -> None:
    """Update `posteriors` in place, row by row. A row index is `z * height + y`."""
    class_count, depth, height, width = scores.shape
    logits = np.empty((class_count, width), np.float32)
    max_logits = np.empty(width, np.float32)
    totals = np.empty(width, np.float32)
    for row in range(start_row, stop_row):
        z, y = divmod(start_row + stop_row - 1 - row if is_backward else row, height)
        max_logits[:] = -np.inf
        totals[:] = 0
        for k in range(class_count):
            class_logits = logits[k]
            class_scores = scores[k, z, y]
            for x in range(width):
                class_logits[x] = class_scores[x]
            for direction in range(6 * uses_neighbors):
                axis = direction // 2
                is_negative = direction % 2
                dz = int(axis == 0)
                dy = int(axis == 1)
                dx = int(axis == 2)
                neighbor_z = z + dz * (1 - 2 * is_negative)
                neighbor_y = y + dy * (1 - 2 * is_negative)
                if 0 <= neighbor_z < depth and 0 <= neighbor_y < height:
                    weights = pairwise_weights[axis, min(z, neighbor_z), min(y, neighbor_y)]
                    neighbors = posteriors[k, neighbor_z, neighbor_y, dx * (1 - is_negative) :]
                    target = class_logits[dx * is_negative :]
                    for x in range(width - dx):
                        target[x] += weights[x] * neighbors[x]
            for x in range(width):
                max_logits[x] = max(max_logits[x], class_logits[x])
        # The rest is the softmax over the classes.
        for k in range(class_count):
            class_logits = logits[k]
            for x in range(width):
                class_logits[x] = _compute_fast_exp(class_logits[x] - max_logits[x])
                totals[x] += class_logits[x]
        for k in range(class_count):
            exponentials = logits[k]
            class_posteriors = posteriors[k, z, y]
            for x in range(width):
                class_posteriors[x] = exponentials[x] / totals[x]
