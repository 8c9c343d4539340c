"""The rows of the speed benchmark, one module a family.

A case returns our call, the peers' calls by name, and a function that describes the quality of our
result and of the fastest peer's.
"""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    name: str
    prepare: Callable
    target: float | str  #: The minimum speed ratio, or a time where no peer does the job.
    note: str  #: Where the two sides do not do the same work.


CASES = []


def register_case(name, target, note=""):
    """Return a decorator that adds a `prepare` function to `CASES`."""
    return lambda prepare: CASES.append(Case(name, prepare, target, note))
