"""Parsing of file names: table columns from a pattern, and the grouping of channel files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..core.errors import InputError

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
#: Matches a placeholder that touches another one or a `*`, which makes its extent ambiguous.
_AMBIGUOUS_PLACEHOLDER = re.compile(r"[}*]\{|\}\*")
#: A lookaround that keeps a token from ending inside a number: "w1" must not match in "w10".
_NOT_INSIDE_NUMBER = r"(?!(?<=\d)\d)"
_SEPARATORS = "_-. "


def escape_surrogates(text: str) -> str:
    r"""Return `text` encodable as UTF-8. An undecodable byte of a file name becomes `\xe9`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


class NamePattern:
    """A pattern such as `{plate}/*_{well}_s{site}` for the end of a path without its extension.

    A text that contains `(?P<` is used as a regular expression with named groups instead.
    """

    def __init__(self, text: str) -> None:
        is_regex = "(?P<" in text
        try:
            self._regex = re.compile(text if is_regex else _translate_pattern(text))
        except re.error as error:
            raise InputError(
                f'The name pattern "{text}" is invalid ({error.msg}). Column names must be unique '
                "and contain no spaces, as in {well}_s{site}."
            ) from None
        self.columns = list(self._regex.groupindex)
        if not self.columns:
            raise InputError(
                f'The name pattern "{text}" defines no column. Put column names in braces, as in '
                "{well}_s{site}."
            )

    def extract_columns(self, paths: Iterable[str]) -> dict[str, str]:
        """Return the column values of the first matching path, or empty strings if none matches."""
        for path in paths:
            if match := self._regex.search(path):
                return match.groupdict("")
        return dict.fromkeys(self.columns, "")


def _translate_pattern(pattern: str) -> str:
    """Return a regular expression with a named group for each `{placeholder}` of `pattern`."""
    if _AMBIGUOUS_PLACEHOLDER.search(pattern):
        raise InputError(
            f'The name pattern "{pattern}" is ambiguous. Put a separator between a column and an '
            "adjacent column or *, as in *_{well}_s{site}."
        )
    # Splitting on a regular expression with one group alternates literal text and column names.
    parts = [
        f"(?P<{part}>[^/]+?)" if index % 2 else _translate_wildcards(part)
        for index, part in enumerate(_PLACEHOLDER.split(pattern))
    ]
    return f"(?:^|/){''.join(parts)}$"


def _translate_wildcards(text: str) -> str:
    """Escape `text` for a regular expression, with `*` matching within one path component."""
    return re.escape(text).replace(r"\*", "[^/]*")


class ChannelTokens:
    """The substrings that distinguish the channel files of one image.

    Each entry is a token such as `d0`, or a channel name and a token such as `DNA=d0`.
    """

    def __init__(self, entries: Sequence[str]) -> None:
        self.tokens = [entry.rpartition("=")[2] for entry in entries]
        self.names = [entry.partition("=")[0].strip("*") for entry in entries]
        has_empty_text = not all(self.names + self.tokens)
        has_duplicates = min(len(set(self.names)), len(set(self.tokens))) < len(entries)
        if len(entries) < 2 or has_empty_text or has_duplicates:
            raise InputError(
                f"The channels are {','.join(entries)}, but they must be two or more distinct "
                "substrings of the file names, such as d0,d1,d2."
            )
        self._regexes = [
            re.compile(_translate_wildcards(token) + _NOT_INSIDE_NUMBER) for token in self.tokens
        ]

    def group_paths(self, paths: Sequence[str]) -> list[tuple[str, list[int | None]]]:
        """Group the paths that differ only in their token.

        Returns a pair for each image: its path without the token, and for each channel an index
        into `paths`, or None if the file is missing. If a token occurs several times in a path,
        the occurrence that gives the most channels is used, and then the last one.
        """
        # The key is the text before and after one occurrence of a token.
        candidates: dict[tuple[str, str], list[int | None]] = defaultdict(
            lambda: [None] * len(self.tokens)
        )
        for index, path in enumerate(paths):
            for channel, regex in enumerate(self._regexes):
                for match in regex.finditer(path):
                    candidates[path[: match.start()], path[match.end() :]][channel] = index

        def rank_candidate(key: tuple[str, str]) -> tuple[int, int]:
            _, suffix = key
            return candidates[key].count(None), len(suffix)

        groups = []
        assigned_indices: set[int] = set()
        for prefix, suffix in sorted(candidates, key=rank_candidate):
            indices = candidates[prefix, suffix]
            members = {index for index in indices if index is not None}
            if members.isdisjoint(assigned_indices):
                groups.append((_join_without_token(prefix, suffix), indices))
                assigned_indices |= members
        return groups


def _join_without_token(prefix: str, suffix: str) -> str:
    """Join the text around a removed token, dropping the separator that becomes redundant."""
    if not prefix or prefix.endswith("/"):
        return prefix + (suffix.lstrip(_SEPARATORS + "/") or "image")
    if not suffix or suffix[0] in _SEPARATORS + "/":
        return prefix.rstrip(_SEPARATORS) + suffix
    return prefix + suffix
