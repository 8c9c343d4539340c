"""Steps as a directed acyclic graph. A node is immutable, so it is the cache key of its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.result import Segmentation
from .corrections import Correction
from .step import RecipeStep

OTHER_IMAGE = "other_image"  #: The keyword for an image that neither a file nor a step provides.
PROBABILITIES = "probabilities"


class NodeLink(NamedTuple):
    """A reference to one output of an earlier node."""

    node: StepNode
    output_name: str  #: The name of a map, or "" for the labels.


# A generated repr would repeat an ancestor for every path that leads to it.
@dataclass(frozen=True, eq=False, repr=False)
class StepNode:
    """A step with all its inputs for one scan. Its settings are in that scan's unit."""

    step: RecipeStep
    links: Mapping[str, NodeLink] = field(default_factory=dict)  #: By input key.
    mask: ArrayLike | None = None  #: Not validated yet. It covers one frame or all frames.
    image: Array | None = None  #: Replaces the scan's own pixels.
    shared_fit: bool = False
    #: If there is a `base`, the result is that of `base` after `correction`.
    base: StepNode | None = None
    correction: Correction | None = None

    @property
    def uncorrected(self) -> StepNode:
        """The node at the start of this node's chain of corrections."""
        node = self
        while node.base is not None:
            node = node.base
        return node


def sort_topologically(nodes: Sequence[StepNode]) -> list[StepNode]:
    """Return `nodes` and all their dependencies once each, every node after its dependencies."""
    sorted_nodes: dict[StepNode, None] = {}
    stack = list(reversed(nodes))
    while stack:
        node = stack[-1]
        dependencies = [link.node for link in node.links.values()]
        if node.base is not None:
            dependencies.append(node.uncorrected)
        pending = [dependency for dependency in dependencies if dependency not in sorted_nodes]
        if pending:
            stack.extend(reversed(pending))
        else:
            sorted_nodes[stack.pop()] = None
    return list(sorted_nodes)


def add_correction(base: StepNode, correction: Correction) -> StepNode:
    """Return a node whose result is that of `base` after `correction`."""
    return replace(base, base=base, correction=correction)


def get_probability_labels(result: Segmentation) -> list[int]:
    """Return the label of each map in `result.probabilities`, which must not be None."""
    probabilities = result.probabilities
    assert probabilities is not None
    return list(result.probability_labels or range(1, len(probabilities) + 1))


def get_output(result: Segmentation, output_name: str) -> Array:
    """Return one array of a result.

    `output_name` is "" for the labels, the name of a map, "probabilities" for the maps of all
    classes, or "probability N" for the map of the class with the label N.
    """
    if not output_name:
        return result.labels
    if output_name in result.maps:
        return result.maps[output_name]
    available_names = list(result.maps)
    probabilities = result.probabilities
    if probabilities is not None:
        if output_name == PROBABILITIES:
            return probabilities
        labels = get_probability_labels(result)
        index_by_name = {f"probability {label}": index for index, label in enumerate(labels)}
        if output_name in index_by_name:
            return np.asarray(probabilities[index_by_name[output_name]])
        available_names += [PROBABILITIES, *index_by_name]
    raise InputError(
        f'An earlier step has no map "{output_name}". Choose from: '
        f"{', '.join(available_names) or 'none'}."
    )
