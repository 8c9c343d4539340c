"""Messages from a run to its user. A notice is a string, and its type is its severity."""

from collections.abc import Iterable


class QualityWarning(str):
    """A notice that the result is probably wrong. It names the cause and the remedy."""

    __slots__ = ()


def get_warnings(notices: Iterable[str]) -> list[QualityWarning]:
    """Return the `notices` that are quality warnings, in order."""
    return [notice for notice in notices if isinstance(notice, QualityWarning)]


def add_prefix(prefix: str, notice: str) -> str:
    """Return `prefix + notice` with the type, and thus the severity, of `notice`."""
    return type(notice)(prefix + notice)
