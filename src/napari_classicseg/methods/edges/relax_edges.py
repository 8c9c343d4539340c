from functools import partial
from typing import Annotated

import numpy as np

from ...core.charts import Chart, Curve
from ...core.image import Image
from ...core.jit import inline_kernel, kernel
from ...core.method import method
from ...core.parallel import map_slices
from ...core.progress import track_progress
from ...core.result import Segmentation, segmentation
from ...core.settings import Blur, Contrast, Range
from ...numerics.filters.normalization import estimate_value_scale
from ...numerics.filters.separable_filters import apply_gaussian_parallel
from ...numerics.histograms.histogram import compute_array_histogram
from ...numerics.histograms.otsu import compute_otsu_threshold
from ...numerics.noise import estimate_noise_std
from .._orientation import compute_canonical_orientation

DECREMENT = -0.25
SLIGHT_INCREMENT = 0.01
MODERATE_INCREMENT = 0.15
STRONG_INCREMENT = 0.3
#: The change of a crack's confidence, indexed by the vertex types (0 to 3) of its two ends.
CONFIDENCE_UPDATES = np.array(
    [
        [DECREMENT, SLIGHT_INCREMENT, DECREMENT, DECREMENT],
        [SLIGHT_INCREMENT, STRONG_INCREMENT, MODERATE_INCREMENT, MODERATE_INCREMENT],
        [DECREMENT, MODERATE_INCREMENT, 0, 0],
        [DECREMENT, MODERATE_INCREMENT, 0, 0],
    ],
    np.float32,
)
EDGE_THRESHOLD = 0.5  #: A crack of higher confidence is an edge.
#: Vertex types are judged relative to the strongest incident crack, or to this if it is higher.
MIN_REFERENCE_CONFIDENCE = np.float32(0.1)
NOISE_FACTOR = 2.5  #: Differences up to this many of their standard deviations are noise.
QUANTIZATION_STEPS = 4096  #: Histogram bins per unit of normalized difference.
ROWS_PER_TASK = 128

#: The confidences of the cracks between pixels, of shape (2, height + 2, width + 2), padded with
#: zeros. [0, y, x] is the vertical crack left of pixel (y - 1, x - 1), and [1, y, x] the horizontal
#: crack above it.
Cracks = np.ndarray
# The cracks that have a pixel on both sides.
VERTICAL_CRACKS = np.s_[0, 1:-1, 2:-1]
HORIZONTAL_CRACKS = np.s_[1, 2:-1, 1:-1]


@method("Edge relaxation", "mask", dock="Edges", thin=True, aliases=("crack edges",), planar=True)
def relax_edges(
    image: Image,
    *,
    iterations: Annotated[int, Range(0, 200)] = 10,
    contrast: Annotated[Contrast, Range(0, exclusive=True)] | None = None,
    blur: Blur = 0.0,
) -> Segmentation:
    """Strengthen edges that continue a contour and weaken isolated ones. 2-D only.

    This is the crack-edge relaxation of Hanson and Riseman (1978). A crack lies between two
    neighbors, and its initial confidence is their difference above the noise, over `contrast`.
    `maps["confidence"]` holds the result on the brighter side of each crack, before it is
    thresholded at 0.5 and thinned.

    Parameters
    ----------
    iterations
        The maximum number of iterations; they end early once nothing changes.
    contrast
        The difference between neighbors that has a confidence of 1.

    References
    ----------
    Hanson and Riseman (1978). Segmentation of natural scenes. In Computer Vision Systems, Academic
    Press.

    Examples
    --------
    >>> cs.relax_edges(np.tile([0, 0, 9, 9], (5, 1))).labels[2].tolist()
    [0, 0, 1, 0]
    """
    orientation = compute_canonical_orientation(image)
    oriented = orientation.apply(image)
    sigmas = oriented.to_pixels_per_axis(image.to_internal_length(blur))
    planes = np.array(
        [
            apply_gaussian_parallel(plane, sigmas, oriented.valid)
            for plane in estimate_value_scale(oriented).apply(oriented)
        ]
    )
    initial_cracks, chosen_contrast = _compute_initial_confidence(oriented, planes, contrast)
    brightness = planes[:, 0].sum(0)

    def compute_result(max_iterations: int) -> Segmentation:
        from skimage.morphology import skeletonize

        cracks, edge_counts = _run_relaxation(initial_cracks, max_iterations)
        confidence = _assign_cracks_to_pixels(cracks, brightness)
        curve = Curve(np.arange(len(edge_counts)), np.array(edge_counts))
        return segmentation(
            image,
            orientation.undo(skeletonize(confidence > EDGE_THRESHOLD)[None]),
            "mask",
            maps={"confidence": lambda: orientation.undo(confidence[None])},
            charts={"Cracks": lambda: Chart("Iteration", "Confident cracks", curves=[curve])},
            convergence_chart="Cracks",
            chosen={"contrast": chosen_contrast},
            stages=[partial(compute_result, count) for count in range(len(edge_counts))],
        )

    return compute_result(iterations)


def relax_cracks(cracks: Cracks) -> Cracks:
    """Return the confidences after one iteration, which updates all cracks simultaneously."""
    relaxed = np.zeros_like(cracks)

    def relax_slice(rows: slice) -> None:
        _relax_rows(cracks, CONFIDENCE_UPDATES, relaxed, rows.start + 1, rows.stop + 1)

    map_slices(relax_slice, cracks.shape[1] - 2, ROWS_PER_TASK)
    return relaxed


def _run_relaxation(cracks: Cracks, max_iterations: int) -> tuple[Cracks, list[int]]:
    """Iterate until nothing changes. Also return the edge count initially and after each change."""
    edge_counts = [int(np.count_nonzero(cracks > EDGE_THRESHOLD))]
    for _ in track_progress(range(max_iterations)):
        relaxed = relax_cracks(cracks)
        if np.array_equal(relaxed, cracks):
            break
        cracks = relaxed
        edge_counts.append(int(np.count_nonzero(cracks > EDGE_THRESHOLD)))
    return cracks, edge_counts


def _assign_cracks_to_pixels(cracks: Cracks, brightness: np.ndarray) -> np.ndarray:
    """Return each pixel's maximum confidence over the cracks on whose brighter side it lies."""
    confidence = np.zeros_like(brightness)
    for crack_values, before, after in (
        (cracks[VERTICAL_CRACKS], np.s_[:, :-1], np.s_[:, 1:]),
        (cracks[HORIZONTAL_CRACKS], np.s_[:-1], np.s_[1:]),
    ):
        is_increasing = brightness[after] >= brightness[before]
        np.maximum(confidence[after], crack_values * is_increasing, out=confidence[after])
        np.maximum(confidence[before], crack_values * ~is_increasing, out=confidence[before])
    return confidence


def _compute_initial_confidence(
    image: Image, planes: np.ndarray, contrast: float | None
) -> tuple[Cracks, float]:
    """Return the confidences, and the intensity difference that has a confidence of 1.

    `planes` holds the normalized channels of `image`, of shape (channel, 1, y, x).
    """
    scale = estimate_value_scale(image)
    differences = _compute_crack_differences(planes[:, 0], image.get_valid_mask()[0])
    # Vertex types are relative to the strongest crack nearby, so any remaining noise would be
    # amplified into spurious contours.
    noise_std = estimate_noise_std(image.with_data(np.moveaxis(planes, 0, -1)))
    noise_bound = NOISE_FACTOR * np.sqrt(2) * noise_std
    if contrast is None:
        quantized = (differences.clip(max=1) * QUANTIZATION_STEPS).astype(np.uint16)
        threshold = compute_otsu_threshold(compute_array_histogram(quantized)) / QUANTIZATION_STEPS
        max_difference = 2 * max(threshold, noise_bound)
        min_difference = max(noise_bound, threshold / 2)
    else:
        max_difference = contrast / scale.span
        min_difference = min(noise_bound, max_difference / 2)
    confidence = ((differences - min_difference) / (max_difference - min_difference)).clip(0, 1)
    return confidence.astype(np.float32), float(max_difference * scale.span)


def _compute_crack_differences(channels: np.ndarray, valid: np.ndarray) -> Cracks:
    """Return the largest difference of any channel across each crack between valid pixels."""
    differences = np.zeros((2, *np.add(valid.shape, 2)), np.float32)
    is_valid_x_pair = valid[:, 1:] & valid[:, :-1]
    differences[VERTICAL_CRACKS] = np.abs(np.diff(channels, axis=2)).max(0) * is_valid_x_pair
    is_valid_y_pair = valid[1:] & valid[:-1]
    differences[HORIZONTAL_CRACKS] = np.abs(np.diff(channels, axis=1)).max(0) * is_valid_y_pair
    return differences


@inline_kernel
def _classify_vertex(first: float, second: float, third: float) -> int:
    """Return the vertex type: the most probable number of edges among three crack confidences."""
    highest = max(first, second, third)
    median = max(min(first, second), min(max(first, second), third))
    lowest = min(first, second, third)
    reference = np.maximum(highest, MIN_REFERENCE_CONFIDENCE)
    score_0 = (reference - highest) * (reference - median) * (reference - lowest)
    score_1 = highest * (reference - median) * (reference - lowest)
    score_2 = highest * median * (reference - lowest)
    score_3 = highest * median * lowest
    best_score = max(score_0, score_1, score_2, score_3)
    if score_0 == best_score:
        return 0
    if score_1 == best_score:
        return 1
    return 2 if score_2 == best_score else 3


@kernel
def _relax_rows(
    cracks: Cracks, updates: np.ndarray, relaxed: Cracks, start: int, stop: int
) -> None:
    """Fill `relaxed[:, start:stop]`, except for the cracks on the image border."""
    vertical = cracks[0]
    horizontal = cracks[1]
    for y in range(start, stop):
        for x in range(1, cracks.shape[2] - 1):
            if x > 1:
                top = _classify_vertex(vertical[y - 1, x], horizontal[y, x - 1], horizontal[y, x])
                bottom = _classify_vertex(
                    vertical[y + 1, x], horizontal[y + 1, x - 1], horizontal[y + 1, x]
                )
                relaxed[0, y, x] = min(max(vertical[y, x] + updates[top, bottom], 0), 1)
            if y > 1:
                left = _classify_vertex(horizontal[y, x - 1], vertical[y - 1, x], vertical[y, x])
                right = _classify_vertex(
                    horizontal[y, x + 1], vertical[y - 1, x + 1], vertical[y, x + 1]
                )
                relaxed[1, y, x] = min(max(horizontal[y, x] + updates[left, right], 0), 1)
