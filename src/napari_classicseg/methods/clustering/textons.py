from functools import partial
from typing import Annotated

import numpy as np

from ...core.arrays import Window, as_read_only
from ...core.charts import Chart, Curve
from ...core.image import Image, cache_on_image
from ...core.jit import kernel
from ...core.method import method
from ...core.parallel import map_parallel, map_tiles
from ...core.progress import track_progress
from ...core.result import Segmentation, segmentation
from ...core.settings import Advanced, Length, RandomState, Range, Weight
from ...core.tiling import add_halo, get_compact_tile_shape
from ...numerics.clustering.features import sample_feature_columns
from ...numerics.clustering.lloyd import find_nearest_centers, fit_kmeans, fit_kmeans_restarts
from ...numerics.clustering.potts import compute_uniform_weights, find_argmax, run_mean_field
from ...numerics.filters.color import ColorTransform, fit_color_transform
from ...numerics.filters.filter_bank import (
    apply_gaussian_extended,
    compute_oriented_responses,
    get_filter_bank_halo,
    get_filter_directions,
)
from ...numerics.filters.resample import (
    choose_block_shape,
    downsample_mean,
    get_downsampled_shape,
    upsample_linear,
)
from ...numerics.filters.separable_filters import apply_gaussian
from ...numerics.graphs.region_graph import SIZE_COLUMN, VALUE_COLUMNS, compute_region_sums
from ._mixture_result import check_class_count

SIGMA_RATIOS = (0.5, 1.0, 2.0)  # The sigmas of the filter bank, relative to `scale`.
#: Responses above this fraction of the typical one are compressed logarithmically (Weber's law).
WEBER_FRACTION = 0.3
DEFAULT_WINDOW_BY_NDIM = {2: 56.0, 3: 20.0}  # Pixels.
MAX_BLOCK_COUNT = 1 << 18
SAMPLE_COUNT = 8192  # The approximate number of pixels or blocks on which k-means is fitted.
REFINEMENT_COUNT = 4


@method("Textons", "classes", dock="Clustering", aliases=("texture",), slow=True)
def textons(
    image: Image,
    *,
    classes: Annotated[int, Range(1, 64)] = 3,
    window: Length | None = None,
    brightness: Weight = 0.5,
    scale: Annotated[Length | None, Advanced] = None,
    vocabulary: Annotated[int, Range(2, 255), Advanced] = 32,
    random_state: RandomState = 0,
) -> Segmentation:
    """Group areas by their texture.

    The bank has edge and bar filters at 3 scales, in 4 directions in 2-D (24 filters) and 6 in
    3-D. The responses at each scale are clustered into textons. Each window is described by its
    histogram of textons, and those are clustered. The borders are then refined by how well each
    class explains the textons there. `maps["textons"]` shows those of the middle scale.

    Parameters
    ----------
    classes
        The number of textures.
    window
        The width of the window for each histogram. By default 56 pixels in 2-D and 20 in 3-D,
        or less in a small image.
    brightness
        How much intensity and color count beside texture; 0 is not at all.
    scale
        The sigma of the middle filters; 1 pixel by default. Raise it for coarse textures.
    vocabulary
        The number of textons at each scale.

    References
    ----------
    Malik, Belongie, Leung and Shi (2001). Contour and texture analysis for image segmentation.
    International Journal of Computer Vision 43, 7-27.

    Examples
    --------
    >>> stripes = np.tile([0, 0, 9, 9], (64, 16))
    >>> labels = cs.textons(np.hstack([stripes, stripes.T]), classes=2).labels
    >>> bool(labels[32, 16] != labels[32, 112])
    True
    """
    window_width = (
        _get_default_window(image) if window is None else image.to_internal_length(window)
    )
    middle_sigma = 1.0 if scale is None else image.to_internal_length(scale)
    sigmas = tuple(middle_sigma * ratio for ratio in SIGMA_RATIOS)
    texton_maps = _assign_textons(image, sigmas, vocabulary, random_state)

    block_shape = choose_block_shape(image, MAX_BLOCK_COUNT, window_width / 7)
    blocks, _ = downsample_mean(image, texton_maps[:1], block_shape)
    histograms = _compute_block_histograms(image, texton_maps, vocabulary, block_shape, brightness)
    rng = np.random.default_rng(random_state)
    initial_classes = _cluster_windows(blocks, histograms, window_width / 4, classes, rng)
    posteriors = _refine_classes(blocks, histograms, initial_classes, window_width / 14)
    labels, order = _label_by_brightness(image, posteriors, block_shape)

    full_window = tuple(slice(0, length) for length in image.shape_zyx)
    return segmentation(
        image,
        labels,
        "classes",
        probabilities=lambda: upsample_linear(posteriors[order], block_shape, full_window),
        label_maps={"textons": lambda: (texton_maps[1] + np.uint8(1)) * image.get_valid_mask()},
        charts={
            "Texton histograms": lambda: _create_histogram_chart(posteriors[order], histograms),
            "Filter bank": lambda: _create_filter_bank_chart(image, sigmas),
        },
        chosen={"window": window_width * image.min_spacing, "scale": sigmas[1] * image.min_spacing},
        notices=check_class_count(len(order), classes),
    )


def _get_default_window(image: Image) -> float:
    """Return the default width in units of the finest spacing, at most a sixth of the image's."""
    image_width = (image.valid_count * np.prod(image.relative_spacing)) ** (1 / image.ndim)
    return min(DEFAULT_WINDOW_BY_NDIM[image.ndim], image_width / 6)


@cache_on_image
def _assign_textons(
    image: Image, sigmas: tuple[float, ...], vocabulary_size: int, seed: int
) -> np.ndarray:
    """Return (codebook, z, y, x) indices: the texton at each scale, then the quantized color."""
    compute_features = partial(_compute_features, image, fit_color_transform(image, "lab"), sigmas)
    sample = sample_feature_columns(image, compute_features, SAMPLE_COUNT)
    filters_per_scale = 2 * len(get_filter_directions(image.ndim))
    gains = _compute_response_gains(sample, len(sigmas), filters_per_scale)

    def fit_codebook(points: np.ndarray) -> np.ndarray:
        weights = np.ones(points.shape[1])
        rng = np.random.default_rng(seed)
        return fit_kmeans_restarts(points, weights, vocabulary_size, rng, 1)[0].centers

    codebooks = map_parallel(fit_codebook, _split_by_codebook(sample, gains, len(sigmas)))

    def assign_tile(window: Window) -> np.ndarray:
        features = compute_features(window)
        groups = _split_by_codebook(features.reshape(len(features), -1), gains, len(sigmas))
        indices = [
            find_nearest_centers(points, codebook)[0]
            for points, codebook in zip(groups, codebooks, strict=True)
        ]
        return np.reshape(indices, (len(indices), *features.shape[1:]))

    output = np.empty((len(codebooks), *image.shape_zyx), np.uint8)
    return map_tiles(assign_tile, output, get_compact_tile_shape(image))


def _compute_features(
    image: Image, colors: ColorTransform, sigmas: tuple[float, ...], window: Window
) -> np.ndarray:
    """Return (feature, z, y, x) in `window`: the filter responses, then the smoothed channels."""
    outer, inner = add_halo(window, get_filter_bank_halo(image, sigmas), image.shape_zyx)
    tile = image.crop(outer)
    planes = colors.apply(tile)
    lightness = planes[0] if colors.space == "lab" else planes.mean(0)
    responses = compute_oriented_responses(lightness, tile, sigmas)
    smoothed_planes = [apply_gaussian_extended(plane, tile, sigmas[1])[inner] for plane in planes]
    return np.concatenate([responses[:, *inner], smoothed_planes])


def _compute_response_gains(
    sample: np.ndarray, scale_count: int, filters_per_scale: int
) -> np.ndarray:
    """Return (filter, 1) factors that give each scale the same typical response in `sample`."""
    responses_by_scale = sample[: filters_per_scale * scale_count].reshape(scale_count, -1)
    typical_norms = np.sqrt((responses_by_scale**2).mean(1) * filters_per_scale * scale_count)
    gains = 1 / (WEBER_FRACTION * np.maximum(typical_norms, 1e-6))
    return np.repeat(gains, filters_per_scale)[:, None].astype(np.float32)


def _split_by_codebook(
    features: np.ndarray, gains: np.ndarray, scale_count: int
) -> list[np.ndarray]:
    """Compress the responses of (feature, pixel) in place, and split into scales and colors."""
    responses, colors = np.split(features, [len(gains)])
    responses *= gains
    norms = np.sqrt(np.einsum("fn,fn->n", responses, responses)) + np.float32(1e-9)
    responses *= np.log1p(norms) / norms
    return [*np.split(responses, scale_count), colors]


def _compute_block_histograms(
    image: Image,
    texton_maps: np.ndarray,
    vocabulary_size: int,
    block_shape: tuple[int, ...],
    brightness: float,
) -> np.ndarray:
    """Return the (bin, z, y, x) texton frequencies of each block, for all codebooks in turn."""
    coarse_shape = get_downsampled_shape(image.shape_zyx, block_shape)
    counts = np.zeros((len(texton_maps), vocabulary_size, *coarse_shape), np.float32)
    valid_mask = as_read_only(image.get_valid_mask())

    def count_codebook(index: int) -> None:
        _count_textons(as_read_only(texton_maps[index]), valid_mask, *block_shape, counts[index])

    map_parallel(count_codebook, range(len(texton_maps)))
    counts[-1] *= brightness**2  # Squared, because the square roots of the counts are clustered.
    counts /= np.float32(np.prod(block_shape))
    return counts.reshape(-1, *coarse_shape)


def _cluster_windows(
    blocks: Image, histograms: np.ndarray, sigma: float, class_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each block's class index, by k-means on the histogram of the window around it."""
    sigmas = blocks.to_pixels_per_axis(sigma)
    descriptors = np.empty_like(histograms)

    def compute_descriptor(index: int) -> None:
        np.sqrt(apply_gaussian(histograms[index], sigmas, blocks.valid), out=descriptors[index])

    map_parallel(compute_descriptor, range(len(histograms)))
    valid_mask = blocks.get_valid_mask()
    stride = max(blocks.valid_count // SAMPLE_COUNT, 1)

    whitening = _compute_whitening(blocks, descriptors, 2 * sigma, stride)
    sample_indices = np.flatnonzero(valid_mask)[::stride]
    sample = whitening @ descriptors.reshape(len(descriptors), -1)[:, sample_indices]
    _, eigenvectors = np.linalg.eigh(np.cov(sample, bias=True))
    principal_axes = eigenvectors[:, ::-1][:, : max(class_count + 3, 8)]
    features = np.tensordot((principal_axes.T @ whitening).astype(np.float32), descriptors, 1)

    # Windows that straddle a border would form classes of their own, so they get less weight.
    gradient_energy = apply_gaussian(_compute_gradient_energy(features), sigmas, blocks.valid)
    gradient_energy = gradient_energy[valid_mask][::stride]
    weights = (1 + gradient_energy / (np.median(gradient_energy) + 1e-9)) ** -2.0
    centers = fit_kmeans(features[:, valid_mask][:, ::stride], weights, class_count, rng, 8).centers
    class_indices, _ = find_nearest_centers(features.reshape(len(features), -1), centers)
    return class_indices.reshape(blocks.shape_zyx)


def _compute_whitening(
    blocks: Image, descriptors: np.ndarray, distance: float, stride: int
) -> np.ndarray:
    """Return the matrix that suppresses the differences between descriptors `distance` apart.

    Nearby windows usually show the same texture, so these differences are within-class variation.
    """
    valid_mask = blocks.get_valid_mask()
    differences = [np.zeros((len(descriptors), 1), np.float32)]
    for axis, axis_distance in enumerate(blocks.to_pixels_per_axis(distance)):
        offset = min(max(round(axis_distance), 1), blocks.shape_zyx[axis])
        values = np.moveaxis(descriptors, axis + 1, 1)
        is_valid = np.moveaxis(valid_mask, axis, 0)
        is_valid_pair = is_valid[offset:] & is_valid[:-offset]
        i, j, k = (indices[::stride] for indices in np.nonzero(is_valid_pair))
        differences.append(values[:, i + offset, j, k] - values[:, i, j, k])
    variances, axes = np.linalg.eigh(np.cov(np.concatenate(differences, axis=1), bias=True))
    return (axes / np.sqrt(variances.clip(min=0) + variances.mean() + 1e-12)).T


def _compute_gradient_energy(features: np.ndarray) -> np.ndarray:
    """Return the squared gradient magnitude of (feature, z, y, x), summed over the features."""
    shape = features.shape[1:]
    energy = sum(
        (np.gradient(features, axis=axis + 1) ** 2).sum(0) for axis in range(3) if shape[axis] > 1
    )
    return energy + np.zeros(shape)  # The sum is the scalar 0 if there is only one block.


def _refine_classes(
    blocks: Image, histograms: np.ndarray, initial_classes: np.ndarray, sigma: float
) -> np.ndarray:
    """Return (class, z, y, x) posteriors, from each block's own textons and from its neighbors."""
    class_indices = np.arange(initial_classes.max() + 1)
    posteriors = (initial_classes == class_indices[:, None, None, None]).astype(np.float32)
    pairwise_weights = compute_uniform_weights(
        blocks, 4 / blocks.ndim * min(blocks.relative_spacing[-2:])
    )
    sigmas = blocks.to_pixels_per_axis(sigma)
    for _ in track_progress(range(REFINEMENT_COUNT)):
        class_histograms = _sum_class_histograms(posteriors, histograms) + np.float32(0.02)
        log_frequencies = np.log(class_histograms / class_histograms.sum(1, keepdims=True))
        scores = np.tensordot(log_frequencies, histograms, 1) * np.float32(4 / 3)
        scores = np.array([apply_gaussian(score, sigmas, blocks.valid) for score in scores])
        run_mean_field(scores, pairwise_weights, 10, posteriors)
    return posteriors


def _sum_class_histograms(posteriors: np.ndarray, histograms: np.ndarray) -> np.ndarray:
    """Return the (class, bin) sums of the blocks' `histograms`, weighted by `posteriors`."""
    return np.tensordot(posteriors, histograms, ([1, 2, 3], [1, 2, 3]))


def _label_by_brightness(
    image: Image, posteriors: np.ndarray, block_shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return full-resolution labels from dark to bright, and the class index of each label.

    A class that is the most probable at no pixel gets no label.
    """
    labels = map_tiles(
        lambda window: find_argmax(upsample_linear(posteriors, block_shape, window)),
        np.empty(image.shape_zyx, np.uint8),
        get_compact_tile_shape(image),
    )
    labels = (labels + np.uint8(1)) * image.get_valid_mask()
    planes = np.moveaxis(image.data, -1, 0)
    sums = compute_region_sums(labels, planes, image.relative_spacing, len(posteriors))
    present_classes = np.flatnonzero(sums[:, SIZE_COLUMN])
    means = sums[present_classes, VALUE_COLUMNS].sum(1) / sums[present_classes, SIZE_COLUMN]
    order = present_classes[np.argsort(means, kind="stable")]
    new_labels = np.zeros(len(posteriors) + 1, np.uint8)
    new_labels[order + 1] = np.arange(len(order)) + 1
    return new_labels[labels], order


def _create_histogram_chart(posteriors: np.ndarray, histograms: np.ndarray) -> Chart:
    curves = [
        Curve(np.arange(len(counts)), counts / counts.sum(), f"Class {label}", label)
        for label, counts in enumerate(_sum_class_histograms(posteriors, histograms), 1)
    ]
    return Chart("Texton", "Share", curves=curves)


def _create_filter_bank_chart(image: Image, sigmas: tuple[float, ...]) -> Chart:
    """Show the middle plane of each filter's impulse response, with one row for each scale."""
    depth, height, width = (2 * radius + 1 for radius in get_filter_bank_halo(image, sigmas))
    impulse = np.zeros((1 if image.ndim == 2 else depth, height, width), np.float32)
    impulse[tuple(length // 2 for length in impulse.shape)] = 1
    impulse_image = Image(impulse[..., None], None, image.shape, image.relative_spacing)
    filters = compute_oriented_responses(impulse, impulse_image, sigmas)
    filters = filters[:, len(impulse) // 2] / np.abs(filters).max((1, 2, 3))[:, None, None]
    return Chart(
        "Edge and bar filters",
        "Scale",
        image=np.block([list(row) for row in np.split(filters, len(sigmas))]),
        extent=(0, len(filters) / len(sigmas), 0, len(sigmas)),
    )


@kernel
def _count_textons(
    texton_map: np.ndarray,
    valid_mask: np.ndarray,
    block_size_z: int,
    block_size_y: int,
    block_size_x: int,
    counts: np.ndarray,
) -> None:
    """Add each valid pixel to the (texton, z, y, x) `counts` of its block."""
    depth, height, width = texton_map.shape
    block_columns = (np.arange(width) // block_size_x).astype(np.uint32)
    for z in range(depth):
        for y in range(height):
            row_counts = counts[:, z // block_size_z, y // block_size_y]
            for x in range(width):
                row_counts[texton_map[z, y, x], block_columns[x]] += valid_mask[z, y, x]
