import math
from typing import Annotated

import numpy as np
from scipy import ndimage

from ...core.arrays import Window
from ...core.image import Image
from ...core.method import method
from ...core.parallel import map_bands
from ...core.progress import track_progress
from ...core.result import Segmentation, segmentation
from ...core.settings import PixelArray, Role
from ...core.tiling import add_halo
from ...numerics.morphology.components import count_label_sizes, renumber_labels
from ...numerics.morphology.distance import compute_distance_transform
from .._partition import create_size_chart, infer_result_kind, label_if_binary, prepare_input_labels

#: Scales a distance, so that a pixel at exactly that distance is included despite rounding errors.
ROUNDING_FACTOR = 1 + 1e-6


@method(
    "Grow or shrink labels",
    "regions",
    aliases=("expand labels", "dilate", "erode", "enlarge", "ExpandOrShrinkObjects"),
    keeps_classes=True,
    shapes_only=True,
    hint="Choose the labels to start from.",
)
def grow_labels(
    image: Image, *, labels: PixelArray, distance: Annotated[float, Role.LENGTH] | None = None
) -> Segmentation:
    """Dilate each object without overlap, or erode it. Each keeps its label.

    A background pixel goes to the nearest object. An eroded object recedes from its neighbors as
    from the background, but not from the border of the image or of the mask. Intensities are not
    used, so `image` may be None.

    Parameters
    ----------
    labels
        A mask or any labels.
    distance
        How far the outlines move; inward if it is negative. By default, outward by half of a
        typical object's radius.

    References
    ----------
    Felzenszwalb and Huttenlocher (2012). Distance transforms of sampled functions. Theory of
    Computing 8, 415-428.

    Examples
    --------
    >>> cs.grow_labels(None, labels=[[0, 0, 4, 0, 0, 7]], distance=1).labels.tolist()
    [[0, 4, 4, 4, 7, 7]]
    """
    input_labels = prepare_input_labels(image, labels)
    chosen = {}
    if distance is None:
        signed_radius = _estimate_default_distance(image, input_labels)
        chosen["distance"] = signed_radius * image.min_spacing
    else:
        signed_radius = image.to_internal_length(distance)
    radius = abs(signed_radius) * ROUNDING_FACTOR
    notices = []
    if signed_radius >= 0:
        output_labels = _dilate_labels(image, input_labels, radius)
    else:
        output_labels, vanished_count = _erode_labels(image, input_labels, radius)
        if vanished_count:
            notices.append(f"Objects that were too thin and vanished: {vanished_count:,}.")
    if 0 < radius < 1:
        notices.append(
            f"`distance` is less than a pixel ({image.min_spacing:g}), so nothing moved."
        )
    return segmentation(
        image,
        output_labels,
        infer_result_kind(input_labels),
        charts={"Object sizes": lambda: create_size_chart(image, renumber_labels(output_labels))},
        chosen=chosen,
        notices=notices,
    )


def _estimate_default_distance(image: Image, labels: np.ndarray) -> float:
    """Return half the median object's equivalent radius in units of `min_spacing`; at least 1."""
    pixel_counts = count_label_sizes(renumber_labels(label_if_binary(labels)))[1:]
    sizes = pixel_counts * math.prod(image.relative_spacing)
    if not len(sizes):
        return 1.0
    unit_ball_size = np.pi if image.ndim == 2 else 4 / 3 * np.pi
    median_radius = float(np.median(sizes) / unit_ball_size) ** (1 / image.ndim)
    return max(median_radius / 2, 1.0)


def _dilate_labels(image: Image, labels: np.ndarray, radius: float) -> np.ndarray:
    """Give each background pixel the nearest label within `radius`, in units of `min_spacing`."""

    def dilate_band(window: Window) -> np.ndarray:
        band = labels[window]
        if not band.any():
            return band.copy()
        squeezed = band[0] if image.ndim == 2 else band
        spacing = image.relative_spacing[-image.ndim :]
        distances, nearest_indices = ndimage.distance_transform_edt(
            squeezed == 0, spacing, return_indices=True
        )
        return (squeezed[*nearest_indices] * (distances <= radius)).reshape(band.shape)

    return map_bands(dilate_band, image.shape_zyx, _compute_halo(image, radius), labels.dtype)


def _erode_labels(image: Image, labels: np.ndarray, radius: float) -> tuple[np.ndarray, int]:
    """Erode each label separately. Return the result and the number of labels that vanished."""
    object_ids = renumber_labels(labels)
    is_invalid = ~image.get_valid_mask()
    halo = _compute_halo(image, radius)
    is_retained = np.zeros(image.shape_zyx, bool)
    vanished_count = 0
    boxes = ndimage.find_objects(object_ids)
    for object_id, box in enumerate(track_progress(boxes, fraction=0.9), 1):
        window, _ = add_halo(box, halo, image.shape_zyx)
        mask = object_ids[window] == object_id
        # Invalid pixels count as part of the object, so it does not recede from the mask's border.
        distances = compute_distance_transform(mask | is_invalid[window], image.relative_spacing)
        eroded = mask & (distances > radius)
        is_retained[window] |= eroded
        if not eroded.any():
            vanished_count += 1
    return labels * is_retained, vanished_count


def _compute_halo(image: Image, radius: float) -> list[int]:
    return [int(length) for length in image.to_pixels_per_axis(radius)]
