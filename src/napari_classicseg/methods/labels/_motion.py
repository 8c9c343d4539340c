"""Estimation of the drift of the field of view and of the objects' motion between frames.

Positions and distances are in units of the median object diameter.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from ...numerics.noise import MAD_TO_STD
from ._linking import FrameDetections, LinkedTracks, MotionModel

DRIFT_SAMPLE_COUNT = 200  #: The maximum number of objects from which a drift is estimated.
DRIFT_NEIGHBOR_COUNT = 24  #: Each of them proposes the shifts to this many nearest objects.
SHIFT_TOLERANCE = 0.3  #: Two proposed shifts within this distance support each other.
MIN_SUPPORT_FRACTION = 0.8  #: A shift with this fraction of the best support is plausible.
MAX_RESIDUAL_RATIO = 0.8  #: A shift must reduce the median distance to less than this fraction.
MIN_LINK_COUNT = 10  #: The number of links from which a motion model is fitted.
MIN_POSITION_STD = 0.05
MIN_LOG_SIZE_STD = 0.05


def estimate_drift(frames: Sequence[FrameDetections]) -> np.ndarray:
    """Return each frame's cumulative shift since the first frame, of shape (frame, axis)."""
    shifts = np.zeros((len(frames), frames[0].positions.shape[1]))
    nonempty_indices = [index for index, frame in enumerate(frames) if len(frame.sizes)]
    for previous, current in itertools.pairwise(nonempty_indices):
        shifts[current] = _estimate_frame_shift(
            frames[previous].positions, frames[current].positions
        )
    return shifts.cumsum(0)


def estimate_initial_motion(frames: Sequence[FrameDetections]) -> MotionModel:
    """Estimate the motion without links, from each object's nearest one in the next frame."""
    positions = [frame.positions for frame in frames if len(frame.sizes)]
    distances = [
        KDTree(current).query(previous)[0] for previous, current in itertools.pairwise(positions)
    ]
    median_distance = float(np.median(np.concatenate(distances))) if distances else 0
    return MotionModel(max(median_distance, MIN_POSITION_STD))


def fit_motion_model(tracks: LinkedTracks, fallback: MotionModel) -> MotionModel:
    """Fit the motion robustly to the links of `tracks`. Return `fallback` if there are too few."""
    if len(tracks.displacements) < MIN_LINK_COUNT:
        return fallback
    current = tracks.displacements
    previous = tracks.previous_displacements
    regression_slope = np.vdot(current, previous) / max(np.vdot(previous, previous), 1e-12)
    persistence = np.clip(regression_slope, 0, 1)
    position_std = MAD_TO_STD * np.median(np.abs(current - persistence * previous))
    log_size_std = MAD_TO_STD * np.median(np.abs(tracks.log_size_changes))
    return MotionModel(
        max(position_std, MIN_POSITION_STD), max(log_size_std, MIN_LOG_SIZE_STD), float(persistence)
    )


def _estimate_frame_shift(previous: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Return the shift that aligns most of two frames' positions, or zero if it hardly helps."""
    ndim = previous.shape[1]
    zero_shift = np.zeros(ndim)
    if min(len(previous), len(current)) < 3:
        return zero_shift
    tree = KDTree(current)
    sample = previous[:: math.ceil(len(previous) / DRIFT_SAMPLE_COUNT)]
    neighbor_indices = tree.query(sample, min(DRIFT_NEIGHBOR_COUNT, len(current)))[1]
    proposals = (current[neighbor_indices] - sample[:, None]).reshape(-1, ndim)
    support = KDTree(proposals).query_ball_point(proposals, SHIFT_TOLERANCE, return_length=True)
    # In a regular pattern many shifts fit about equally well, and the shortest is most probable.
    plausible_shifts = proposals[support >= MIN_SUPPORT_FRACTION * support.max()]
    shift = plausible_shifts[np.argmin(np.linalg.norm(plausible_shifts, axis=1))]
    for _ in range(2):  # Iterative closest point refinement.
        shift = np.median(current[tree.query(sample + shift)[1]] - sample, axis=0)
    shifted_residual = np.median(tree.query(sample + shift)[0])
    unshifted_residual = np.median(tree.query(sample)[0])
    return shift if shifted_residual < MAX_RESIDUAL_RATIO * unshifted_residual else zero_shift
