"""The method `split_objects`: connected components, and the splitting of touching objects."""

from typing import Annotated

import numpy as np

from ...core.arrays import Array
from ...core.image import Image
from ...core.method import method
from ...core.result import Segmentation, segmentation
from ...core.settings import Connectivity, Length, PixelArray, ShowsCircle
from ...core.validation import as_labels, check_memory
from ...numerics.morphology.components import (
    apply_lookup_table,
    count_label_sizes,
    label_components,
)
from .._partition import create_size_chart, prepare_input_labels
from ._distance_watershed import (
    Waist,
    estimate_inscribed_radius,
    resolve_waist,
    separate_labels,
    split_at_waists,
)

BYTES_PER_PIXEL = 64


@method(
    "Split objects",
    "regions",
    dock="Objects",
    aliases=("connected components", "separate touching objects", "Analyze Particles"),
    scaling="overlapping",
    shapes_only=True,
    hint="Choose the labels to start from.",
)
def split_objects(
    image: Image,
    *,
    labels: PixelArray,
    touching: bool = True,
    diameter: Annotated[Length | None, ShowsCircle] = None,
    waist: Waist = None,
    connectivity: Connectivity = 1,
) -> Segmentation:
    """Give each connected component its own label, and split components at their waists.

    Only the shapes of the labels are used, so `image` may be None. When touching objects are split,
    those that need no split keep their numbers.

    Parameters
    ----------
    labels
        A mask or any labels. Different labels are never joined.
    touching
        Split at waists. Without it, a dask or zarr array is labeled chunk by chunk.
    diameter
        The width of a typical object. By default it is estimated.

    References
    ----------
    Vincent and Soille (1991). Watersheds in digital spaces: an efficient algorithm based on
    immersion simulations. IEEE Transactions on Pattern Analysis and Machine Intelligence 13,
    583-598.

    Examples
    --------
    >>> cs.split_objects(None, labels=[[1, 1, 0, 1]]).labels.tolist()
    [[1, 1, 0, 2]]
    """
    if image.is_lazy and not touching:
        return segmentation(image, _label_lazy_components(image, labels, connectivity), "regions")
    check_memory(image.size, BYTES_PER_PIXEL)
    image = image.load()
    input_labels = prepare_input_labels(image, labels)
    objects = label_components(input_labels, connectivity, use_smallest_dtype=not touching)
    chosen = {}
    if touching and objects.any():
        if diameter is None:
            radius = estimate_inscribed_radius(image, separate_labels(objects))
        else:
            radius = image.to_internal_length(diameter) / 2
        parts = split_at_waists(image, objects, max(radius, 1), waist, connectivity=connectivity)
        objects = _restore_label_values(input_labels, parts)
        chosen["diameter"] = 2 * radius * image.min_spacing
        chosen["waist"] = resolve_waist(waist, image.ndim)
    return segmentation(
        image,
        objects,
        "regions",
        charts={"Object sizes": lambda: create_size_chart(image, objects)},
        chosen=chosen,
    )


def _label_lazy_components(image: Image, labels: Array, connectivity: int) -> Array:
    """Return the connected components of `labels` as a dask array with the chunks of `image`."""
    from ...core.chunks import as_dask

    chunks = as_dask(image.data).chunks[:3]
    lazy_labels = as_dask(image.to_internal_shape(labels, "labels")).rechunk(chunks)
    empty_chunk = as_labels(np.zeros((0, 0, 0), lazy_labels.dtype), "labels")
    lazy_labels = lazy_labels.map_blocks(as_labels, "labels", meta=empty_chunk)
    if image.valid is not None:
        lazy_labels = lazy_labels * image.valid
    return label_components(lazy_labels, connectivity)


def _restore_label_values(input_labels: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """Renumber `parts` so that the largest part of each input label keeps its value.

    The other parts get consecutive values above the highest input label.
    """
    parent_labels = np.zeros(int(parts.max()) + 1, np.int64)
    parent_labels[parts] = input_labels
    is_mask = (parent_labels[1:] == parent_labels[1]).all()
    if is_mask:
        return parts
    size_order = np.argsort(-count_label_sizes(parts), kind="stable")
    _, first_occurrences = np.unique(parent_labels[size_order], return_index=True)
    needs_new_value = np.ones(len(parent_labels), bool)
    needs_new_value[size_order[first_occurrences]] = False
    new_values = parent_labels.max() + np.cumsum(needs_new_value)
    return apply_lookup_table(np.where(needs_new_value, new_values, parent_labels), parts)
