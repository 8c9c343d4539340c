from collections.abc import Mapping
from typing import Annotated

import numpy as np

from ...core.charts import Chart
from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.result import Segmentation, segmentation
from ...core.settings import Advanced, Connectivity, PixelArray, Range, Role, Size
from ...measurement.overlap import get_component_labels
from ...numerics.graphs.region_graph import build_region_graph
from ...numerics.morphology.components import (
    apply_lookup_table,
    count_label_sizes,
    label_components,
    renumber_labels,
)
from ...numerics.morphology.neighborhoods import create_border_mask
from .._partition import create_size_chart, infer_result_kind, prepare_input_labels

SIZE_TOLERANCE = 1e-9  #: Relative. A size this close to a bound satisfies it.
FULL_CONNECTIVITY = 3


@method(
    "Clean labels",
    "regions",
    dock="Objects",
    aliases=("fill holes", "remove small objects", "clear border"),
    keeps_classes=True,
    shapes_only=True,
    hint="Choose the labels to start from.",
)
def clean_labels(
    image: Image,
    *,
    labels: PixelArray,
    fill_holes: bool = False,
    min_size: Size | None = None,
    max_size: Size | None = None,
    drop_border: bool = False,
    keep_largest: Annotated[int, Range(1)] | None = None,
    relabel: Annotated[object, Role.MODEL] = None,
    connectivity: Annotated[Connectivity, Advanced] = 1,
) -> Segmentation:
    """Fill holes, and drop objects by their size or position. The others keep their labels.

    An object is a connected component of one label. Among several labels, one that is connected
    at least diagonally is one object. Intensities are not used, so `image` may be None.

    Parameters
    ----------
    labels
        A mask or any labels.
    fill_holes
        Fill the background that a single label encloses.
    min_size, max_size
        Drop objects of a smaller or larger area or volume.
    drop_border
        Drop objects that touch the image's border.
    keep_largest
        Then keep only this many.
    relabel
        First change labels: `{3: 2, 1: 0}` merges 3 into 2 and sends 1 to the background.

    References
    ----------
    Soille (2003). Morphological Image Analysis: Principles and Applications, 2nd edition. Springer.

    Examples
    --------
    >>> cs.clean_labels(None, labels=[[1, 1, 0, 2]], min_size=2).labels.tolist()
    [[1, 1, 0, 0]]
    """
    if min_size is not None and max_size is not None and min_size > max_size:
        raise InputError(
            f"`min_size` is {min_size:g} and `max_size` is {max_size:g}, so no object would "
            "remain. Swap them."
        )
    label_image = prepare_input_labels(image, labels)
    if relabel:
        label_image = _remap_labels(label_image, relabel)
    if fill_holes:
        label_image = _fill_enclosed_holes(image, label_image)
    objects = _label_objects(label_image, connectivity)
    sizes = count_label_sizes(objects) * image.pixel_volume

    is_retained = np.ones(len(sizes), bool)
    is_retained[0] = False
    if min_size is not None:
        is_retained &= sizes >= min_size * (1 - SIZE_TOLERANCE)
    if max_size is not None:
        is_retained &= sizes <= max_size * (1 + SIZE_TOLERANCE)
    if drop_border:
        is_retained[objects[create_border_mask(image.shape_zyx)]] = False
    if keep_largest:
        largest_first = np.argsort(-sizes * is_retained, kind="stable")
        is_retained[largest_first[keep_largest:]] = False

    def create_chart() -> Chart:
        return create_size_chart(image, objects * apply_lookup_table(is_retained, objects))

    return segmentation(
        image,
        label_image * apply_lookup_table(is_retained, objects),
        infer_result_kind(label_image),
        charts={"Object sizes": create_chart},
    )


def _label_objects(labels: np.ndarray, connectivity: int) -> np.ndarray:
    """Number the connected components of each label from 1.

    If there are several labels, one that is connected at full connectivity stays one object.
    """
    components = label_components(labels, connectivity)
    component_labels = get_component_labels(components, labels)
    label_values, first_components, label_indices = np.unique(
        component_labels, return_index=True, return_inverse=True
    )
    is_binary = len(label_values) <= 2  # The values include the background.
    if is_binary or len(label_values) == len(component_labels):
        return components
    _, component_counts = np.unique(
        get_component_labels(label_components(labels, FULL_CONNECTIVITY), labels),
        return_counts=True,
    )
    is_label_connected = component_counts[label_indices] == 1
    object_ids = np.where(
        is_label_connected, first_components[label_indices], np.arange(len(component_labels))
    )
    return renumber_labels(apply_lookup_table(object_ids.astype(np.int32), components))


def _remap_labels(labels: np.ndarray, mapping: object) -> np.ndarray:
    """Validate the setting `relabel`, and apply it. Its labels may be strings, as in JSON keys."""
    if not isinstance(mapping, Mapping) or not all(
        str(label).isdecimal() for pair in mapping.items() for label in pair
    ):
        raise InputError(
            f"`relabel` is {mapping!r}, but it must map labels to labels. Give one such as "
            "{3: 2}."
        )
    max_new_label = max(map(int, mapping.values()))
    remapped = labels.astype(np.promote_types(labels.dtype, np.min_scalar_type(max_new_label)))
    for old_label, new_label in mapping.items():
        remapped[labels == int(old_label)] = int(new_label)
    return remapped


def _fill_enclosed_holes(image: Image, labels: np.ndarray) -> np.ndarray:
    """Fill each background component that touches exactly one label and not the image border."""
    holes = label_components(labels == 0)
    hole_count = int(holes.max())
    label_values = np.unique(labels[labels != 0])
    # The graph's nodes are the background components, followed by the labels.
    nodes = np.where(
        holes > 0, holes, np.searchsorted(label_values, labels).astype(np.int32) + (hole_count + 1)
    )
    no_planes = np.empty((0, *labels.shape), np.float32)
    first_nodes, second_nodes = build_region_graph(nodes, no_planes, image.relative_spacing).pairs
    is_hole_edge = first_nodes < hole_count
    hole_indices = first_nodes[is_hole_edge]
    adjacent_labels = label_values[second_nodes[is_hole_edge] - hole_count]
    has_one_neighbor = np.bincount(hole_indices)[hole_indices] == 1
    fill_labels = np.zeros(hole_count + 1, labels.dtype)
    fill_labels[hole_indices + 1] = adjacent_labels * has_one_neighbor
    fill_labels[holes[create_border_mask(image.shape_zyx)]] = 0
    return labels + apply_lookup_table(fill_labels, holes)
