"""The minimum and the maximum of each channel, computed in one pass."""

import numpy as np

from .jit import kernel
from .parallel import map_slices

#: numpy vectorizes a reduction along the row, so this many pixels are reshaped into one row.
PIXELS_PER_ROW = 256


def compute_channel_range(data: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Return the minima and the maxima of `data`, whose last axis is the channel, as (2, channel).

    Only `valid` pixels count. If there are none, the minima are inf and the maxima are -inf.
    """
    pixels = data.reshape(-1, data.shape[-1])

    def compute_slice_range(bounds: slice) -> np.ndarray:
        if valid is None:
            return _compute_unmasked_range(pixels[bounds])
        return _compute_masked_range(pixels[bounds], valid.reshape(-1)[bounds])

    ranges = np.array(map_slices(compute_slice_range, len(pixels)))
    return np.array([ranges[:, 0].min(0), ranges[:, 1].max(0)])


def _compute_unmasked_range(pixels: np.ndarray) -> np.ndarray:
    channel_count = pixels.shape[1]
    aligned_count = len(pixels) // PIXELS_PER_ROW * PIXELS_PER_ROW
    if aligned_count:
        rows = pixels[:aligned_count].reshape(-1, PIXELS_PER_ROW * channel_count)
        extremes = np.concatenate([rows.min(0), rows.max(0)]).reshape(-1, channel_count)
        pixels = np.concatenate([extremes, pixels[aligned_count:]])
    return np.array([pixels.min(0), pixels.max(0)], float)


@kernel
def _compute_masked_range(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    extremes = np.empty((2, pixels.shape[1]))
    for channel in range(pixels.shape[1]):
        minimum = np.inf
        maximum = -np.inf
        for i in range(len(pixels)):
            if valid[i]:
                minimum = min(minimum, pixels[i, channel])
                maximum = max(maximum, pixels[i, channel])
        extremes[0, channel] = minimum
        extremes[1, channel] = maximum
    return extremes
