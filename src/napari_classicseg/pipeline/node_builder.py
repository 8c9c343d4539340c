"""Builds the nodes of a graph on one scan. Python, docks and batches all use `build_nodes`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from ..core.arrays import Array
from .cache_keys import CorrectionKey, NodeKey, compute_step_key
from .corrections import ClassOverrides, Correction
from .nodes import NodeLink, StepNode, add_correction
from .step import RecipeStep


@dataclass(frozen=True, eq=False)
class BoundStep:
    """A step of a `StepGraph`, with everything that one scan adds to it."""

    #: Its lengths and channel indices are the scan's, and its settings include the annotations.
    step: RecipeStep
    mask: ArrayLike | None = None
    image: Array | None = None  #: Replaces the scan's own pixels.
    shared_fit: bool = False
    corrections: Sequence[Correction] = ()  #: Applied in order, after the step's class overrides.


class NodeCache:
    """The nodes of the latest build on one scan. A reused node retains its cached results."""

    def __init__(self, nodes: Mapping[NodeKey, StepNode] | None = None) -> None:
        self._nodes = dict(nodes or {})
        self._used_nodes: dict[NodeKey, StepNode] = {}

    def copy(self) -> NodeCache:
        """Return a cache for a build that must not release the nodes of this one."""
        return NodeCache(self._nodes)

    def get_step_node(self, node: StepNode) -> StepNode:
        """Return the cached equivalent of an uncorrected `node`, or else cache and return it."""
        key = compute_step_key(node)
        return self._used_nodes.setdefault(key, self._nodes.get(key, node))

    def get_corrected_node(self, base: StepNode, correction: Correction) -> StepNode:
        """Return the node of `base` after `correction`, creating it if it is not cached."""
        key = CorrectionKey(base, correction)
        node = self._nodes.get(key) or add_correction(base, correction)
        return self._used_nodes.setdefault(key, node)

    def release_unused_nodes(self) -> None:
        """Retain only the nodes that were requested since the previous call."""
        self._nodes = self._used_nodes
        self._used_nodes = {}

    def move_node(self, node: StepNode, equivalent_node: StepNode) -> None:
        """Move `node` to the key of another uncorrected node that is known to give its result."""
        self._nodes = {key: cached for key, cached in self._nodes.items() if cached is not node}
        self._nodes[compute_step_key(equivalent_node)] = node


def build_nodes(
    bound_steps: Iterable[BoundStep], cache: NodeCache | None = None
) -> dict[str, StepNode]:
    """Return the final node of each step, by name. `bound_steps` must be in the graph's order.

    The nodes in `cache` are reused if their keys match, and it then holds only those of this build.
    """
    nodes: dict[str, StepNode] = {}
    correct_node = add_correction if cache is None else cache.get_corrected_node
    for bound_step in bound_steps:
        step = bound_step.step
        links = _resolve_links(step, nodes)
        node = StepNode(step, links, bound_step.mask, bound_step.image, bound_step.shared_fit)
        if cache is not None:
            node = cache.get_step_node(node)
        for correction in _iter_corrections(bound_step):
            node = correct_node(node, correction)
        nodes[str(step.name)] = node
    if cache is not None:
        cache.release_unused_nodes()
    return nodes


def _resolve_links(step: RecipeStep, earlier_nodes: Mapping[str, StepNode]) -> dict[str, NodeLink]:
    links = {}
    for key, reference in step.inputs.items():
        if reference is not None:
            step_name, _, output_name = reference.partition("/")
            links[key] = NodeLink(earlier_nodes[step_name], output_name)
    return links


def _iter_corrections(bound_step: BoundStep) -> Iterator[Correction]:
    step = bound_step.step
    if step.relabel or step.classes:
        yield ClassOverrides(tuple(step.relabel.items()), tuple(step.classes.items()))
    yield from bound_step.corrections
