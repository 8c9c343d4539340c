"""Error handling for the `fit` setting, which comes from a file and may hold anything."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...core.errors import InputError


@contextmanager
def translate_fit_errors() -> Iterator[None]:
    """Raise an `InputError` if the block fails to parse a malformed stored fit."""
    try:
        yield
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"`fit` is not a fit that this method stored ({error!r}). Freeze the recipe again."
        ) from error
