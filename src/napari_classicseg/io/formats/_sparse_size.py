"""A limit on the declared size in formats that can be sparse, and so have no exact limit."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...core.errors import InputError

#: Up to this many pixels, an image opens however sparse or well compressed it is.
MAX_UNCHECKED_PIXELS = 10**11
#: Beyond that, a stored byte may stand for this many pixels. Deflate reaches about 1,000.
MAX_PIXELS_PER_BYTE = 10**6
#: Beyond this many planes, each one needs a stored byte.
MAX_UNCHECKED_PLANES = 10**4


def check_sparse_size(path: Path, shape: Sequence[int], plane_count: int = 0) -> None:
    """Raise `InputError` if the file or directory `path` is far too small for `shape`.

    Give `plane_count` if the reader has a cost for each plane, even for one that is not stored.
    """
    pixel_count = math.prod(shape)
    min_bytes = max(
        pixel_count // MAX_PIXELS_PER_BYTE if pixel_count > MAX_UNCHECKED_PIXELS else 0,
        plane_count if plane_count > MAX_UNCHECKED_PLANES else 0,
    )
    stored_bytes = _count_bytes(path.rglob("*") if path.is_dir() else [path], min_bytes)
    if stored_bytes < min_bytes:
        raise build_size_error(path, shape, f"it stores only {stored_bytes:,} bytes")


def build_size_error(path: Path, shape: Sequence[int], evidence: str) -> InputError:
    """Return the error for an implausible `shape`. `evidence` is the clause after "but"."""
    return InputError(
        f"The header of {path.name} declares {' x '.join(f'{length:,}' for length in shape)} "
        f"pixels, but {evidence}. The header is corrupt or the data is truncated. Copy or export "
        "it again."
    )


def _count_bytes(paths: Iterable[Path], limit: int) -> int:
    """The total size of the files among `paths`. Counting stops at `limit`."""
    total = 0
    for path in paths:
        if total >= limit:
            break
        if path.is_file():
            total += path.stat().st_size
    return total
