"""The keys under which nodes are cached. Nodes with equal keys have equal results."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from ..core.settings import Role
from .corrections import Correction
from .nodes import NodeLink, StepNode

MAX_COMPARED_LENGTH = 64  #: A longer list or mapping is compared by identity instead of by value.


class StepKey(NamedTuple):
    """Everything that determines the result of an uncorrected node on one scan.

    It contains no step name, so renaming a step invalidates nothing.
    """

    method: str
    settings: frozenset[tuple[str, Hashable]]
    calibration: Hashable
    channel: Hashable
    links: frozenset[tuple[str, NodeLink]]
    mask: Hashable
    image: Hashable
    shared_fit: bool


class CorrectionKey(NamedTuple):
    """Everything that determines the result of a corrected node."""

    base: StepNode
    correction: Correction


type NodeKey = StepKey | CorrectionKey


class _IdentityToken:
    """Represents an object that is too large to compare by value, and that is never mutated.

    It references the object, so that its `id` cannot be reused while the token exists.
    """

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _IdentityToken) and self._value is other._value


def compute_step_key(node: StepNode) -> StepKey:
    """Return the key of an uncorrected node, without reading any array or stored model."""
    step = node.step
    opaque_keys = step.get_keys_with_role(Role.ARRAY, Role.MODEL)
    settings = frozenset(
        (key, _IdentityToken(value) if key in opaque_keys else _create_token(value))
        for key, value in step.settings.items()
    )
    return StepKey(
        method=step.method,
        settings=settings,
        calibration=_create_token(step.calibration),
        channel=_create_token(step.channel),
        links=frozenset(node.links.items()),
        mask=_IdentityToken(node.mask),
        image=_IdentityToken(node.image),
        shared_fit=node.shared_fit,
    )


def _create_token(value: object) -> Hashable:
    """Return a token that compares scalars and short containers by value, and else by identity.

    The order of a mapping is significant, since that of seeds is.
    """
    if isinstance(value, str | int | float | None):
        return type(value).__name__, value
    if isinstance(value, list | tuple) and len(value) <= MAX_COMPARED_LENGTH:
        return "list", tuple(map(_create_token, value))
    if isinstance(value, Mapping) and len(value) <= MAX_COMPARED_LENGTH:
        return "dict", tuple((key, _create_token(item)) for key, item in value.items())
    return _IdentityToken(value)
