"""Validation of the data size that a header declares, before anything is allocated."""

from collections.abc import Sequence
from pathlib import Path

from ...core.errors import InputError

MAX_DEFLATE_RATIO = 1032  #: The theoretical limit of zlib and gzip.


def check_declared_size(
    files: Sequence[Path], byte_count: int, max_compression_ratio: int = 1
) -> None:
    """Raise `InputError` if `files` are too small to hold `byte_count` bytes of decoded data."""
    file_size = sum(file.stat().st_size for file in files)
    if byte_count > file_size * max_compression_ratio:
        raise InputError(
            f"{files[0].name} is truncated, or its header is corrupt: it declares {byte_count:,} "
            f"bytes of pixel data, but has {file_size:,} bytes on disk. Copy or export it again."
        )
