"""Run-length encodes labels along x, in blocks that fit in memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.arrays import Window
from ..core.image import Image
from ..core.progress import track_progress
from ..core.tiling import split_into_tiles
from ..core.validation import as_labels

#: The (z, y, x) shape of the blocks in which a lazy array is read, by its number of axes.
BLOCK_SHAPES = {2: (1, 4096, 4096), 3: (64, 512, 512)}


def iter_blocks(*images: Image) -> Iterator[Window]:
    """Yield the windows in which to read images of one shape; one window if none is lazy."""
    shape_zyx = images[0].shape_zyx
    is_any_lazy = any(image.is_lazy for image in images)
    block_shape = BLOCK_SHAPES[images[0].ndim] if is_any_lazy else shape_zyx
    return track_progress(split_into_tiles(shape_zyx, block_shape), fraction=0.5)


def read_labels(label_image: Image, window: Window) -> np.ndarray:
    """Load and validate one window, as an integer array on the axes (z, y, x)."""
    return as_labels(label_image.crop(window).load().gray, "labels")


def find_runs(*label_arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat starts and the lengths of the runs along x in which no array changes."""
    is_run_start = np.zeros(label_arrays[0].shape, bool)
    is_run_start[..., 0] = True
    for labels in label_arrays:
        is_run_start[..., 1:] |= labels[..., 1:] != labels[..., :-1]
    starts = np.flatnonzero(is_run_start)
    return starts, np.diff(starts, append=is_run_start.size)


class LabelRuns(NamedTuple):
    """The runs of the objects in one block, grouped by ascending label."""

    rows: np.ndarray  #: For each object in the block, its row in the table.
    run_offsets: np.ndarray  #: The index of each object's first run, and then the run count.
    starts: np.ndarray  #: For each run, a flat index into the block.
    lengths: np.ndarray

    @classmethod
    def from_block(cls, block: np.ndarray, label_values: np.ndarray) -> LabelRuns:
        """Encode `block`. `label_values` is the ascending label of each row of the table."""
        starts, lengths = find_runs(block)
        run_labels = block.reshape(-1)[starts]
        background_run_count = np.count_nonzero(run_labels == 0)
        order = np.argsort(run_labels, kind="stable")[background_run_count:]
        run_labels = run_labels[order].astype(np.int64)
        first_runs = np.flatnonzero(np.diff(run_labels, prepend=0))
        rows = np.searchsorted(label_values, run_labels[first_runs])
        return cls(rows, np.append(first_runs, len(order)), starts[order], lengths[order])

    @property
    def pixel_counts(self) -> np.ndarray:
        """The number of pixels that each object has in the block."""
        return np.add.reduceat(self.lengths, self.run_offsets[:-1])
