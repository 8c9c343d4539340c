"""Linking of the objects in successive frames by their positions and sizes.

A frame's links and divisions are chosen together, as the set with the highest total gain in which
no object occurs twice. A cost is a negative log-likelihood under Student's t-distribution, whose
heavy tails tolerate a rare jump. Positions and distances are in units of the median diameter.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ...core.progress import track_progress

DEGREES_OF_FREEDOM = 4  #: Of Student's t-distribution.
LINK_CANDIDATE_COUNT = 5  #: A track may continue in this many of the nearest objects.
SKIP_COST = 1.0  #: For each frame in which an object is missing, and for touching the border.
GAIN_MARGIN = 4.0  #: The gain of a link at the maximum distance, before the cost of a size change.
#: The standard deviation of the midpoint of two daughters.
DIVISION_POSITION_STD = 0.1
#: That of the logarithms of their size ratio, and of their total size over the parent's.
DIVISION_LOG_SIZE_STD = 0.3
# The additional errors of an object that the image border truncates.
BORDER_POSITION_STD = 0.1
BORDER_LOG_SIZE_STD = 0.7


class FrameDetections(NamedTuple):
    """The objects of one frame."""

    positions: np.ndarray  #: Of shape (object, axis).
    sizes: np.ndarray  #: In pixels.
    is_on_border: np.ndarray  #: If so, the position and the size are uncertain.


class MotionModel(NamedTuple):
    """How objects change from one frame to the next."""

    position_std: float  #: The error of a predicted position, along each axis.
    log_size_std: float = 0.2  #: That of the logarithm of the size.
    persistence: float = 0.0  #: The fraction of its last displacement that an object repeats.


class LinkedTracks(NamedTuple):
    """The result of `link_frames`. The last three fields have a row for each link without a gap."""

    track_ids: list[np.ndarray]  #: For each frame, each object's track, numbered from 1.
    parents: dict[int, int]  #: The parent's track ID by the daughter's.
    displacements: np.ndarray
    previous_displacements: np.ndarray  #: Those of the preceding link of the same track.
    log_size_changes: np.ndarray


class _TrackEnds(NamedTuple):
    """The last object of each track that may continue."""

    track_ids: np.ndarray
    positions: np.ndarray
    sizes: np.ndarray
    is_on_border: np.ndarray
    velocities: np.ndarray  #: The last displacement, per frame.
    ages: np.ndarray  #: The number of frames since the object was detected.


class _Assignments(NamedTuple):
    """Links and divisions, as indices of a track end and of two objects in the next frame.

    The two objects are the daughters of a division, or the same object in a link.
    """

    end_indices: np.ndarray
    first_objects: np.ndarray
    second_objects: np.ndarray

    @property
    def is_division(self) -> np.ndarray:
        return self.first_objects != self.second_objects

    def select(self, rows: np.ndarray) -> _Assignments:
        """Return the assignments at `rows`, which are indices or a boolean mask."""
        return _Assignments(*(column[rows] for column in self))


def link_frames(
    frames: Sequence[FrameDetections],
    motion: MotionModel,
    search_radius: float,
    max_gap: int,
    allows_divisions: bool,
) -> LinkedTracks:
    """Assign a track ID to every object, one frame after another.

    `search_radius` is the maximum distance of an object from its predicted position in the next
    frame. A track may skip up to `max_gap` frames.
    """
    no_positions = frames[0].positions[:0]
    no_ids = np.empty(0, np.int64)
    ends = _TrackEnds(no_ids, no_positions, np.empty(0), np.empty(0, bool), no_positions, no_ids)
    ids_by_frame = []
    track_count = 0
    parents: dict[int, int] = {}
    displacements = [no_positions]
    previous_displacements = [no_positions]
    log_size_changes = [np.empty(0)]
    for frame in track_progress(frames, fraction=0.4):
        assignments = _select_assignments(ends, frame, motion, search_radius, allows_divisions)
        links = assignments.select(~assignments.is_division)
        linked_ends = links.end_indices
        successors = links.first_objects

        # Linked objects continue their tracks. All others, including daughters, start new ones.
        track_ids = np.zeros(len(frame.sizes), np.int64)
        track_ids[successors] = ends.track_ids[linked_ends]
        unlinked = np.flatnonzero(track_ids == 0)
        track_ids[unlinked] = track_count + 1 + np.arange(len(unlinked))
        track_count += len(unlinked)
        ids_by_frame.append(track_ids)
        parents |= _map_daughters_to_parents(assignments, ends, track_ids)

        ages = ends.ages[linked_ends]
        offsets = frame.positions[successors] - ends.positions[linked_ends]
        velocities = np.zeros_like(frame.positions)
        velocities[successors] = offsets / ages[:, None]
        is_gapless = ages == 1
        displacements.append(velocities[successors][is_gapless])
        previous_displacements.append(ends.velocities[linked_ends][is_gapless])
        size_ratios = frame.sizes[successors] / ends.sizes[linked_ends]
        log_size_changes.append(np.log(size_ratios)[is_gapless])

        new_ends = _TrackEnds(track_ids, *frame, velocities, np.ones_like(track_ids))
        ends = _append_unassigned_ends(new_ends, ends, assignments, max_gap)
    return LinkedTracks(
        ids_by_frame,
        parents,
        np.concatenate(displacements),
        np.concatenate(previous_displacements),
        np.concatenate(log_size_changes),
    )


def _map_daughters_to_parents(
    assignments: _Assignments, ends: _TrackEnds, track_ids: np.ndarray
) -> dict[int, int]:
    """Return the parent's track ID by the daughter's, for the divisions among `assignments`."""
    divisions = assignments.select(assignments.is_division)
    parent_ids = ends.track_ids[divisions.end_indices].tolist()
    parents: dict[int, int] = {}
    for daughters in (divisions.first_objects, divisions.second_objects):
        parents.update(zip(track_ids[daughters].tolist(), parent_ids, strict=True))
    return parents


def _append_unassigned_ends(
    new_ends: _TrackEnds, old_ends: _TrackEnds, assignments: _Assignments, max_gap: int
) -> _TrackEnds:
    """Return `new_ends`, followed by the unassigned `old_ends` that may skip another frame."""
    is_retained = old_ends.ages <= max_gap
    is_retained[assignments.end_indices] = False
    aged_ends = old_ends._replace(ages=old_ends.ages + 1)
    columns = zip(new_ends, aged_ends, strict=True)
    return _TrackEnds(*(np.concatenate([new, old[is_retained]]) for new, old in columns))


def _select_assignments(
    ends: _TrackEnds,
    frame: FrameDetections,
    motion: MotionModel,
    search_radius: float,
    allows_divisions: bool,
) -> _Assignments:
    """Return the conflict-free links and divisions of highest total gain from `ends` to `frame`."""
    if not (len(ends.sizes) and len(frame.sizes)):
        no_indices = np.empty(0, np.int64)
        return _Assignments(no_indices, no_indices, no_indices)

    # The candidates of a track end are its nearest objects, singly and in pairs.
    predicted = _predict_positions(ends, motion)
    neighbor_count = min(LINK_CANDIDATE_COUNT, len(frame.sizes))
    neighbors = KDTree(frame.positions).query(predicted, range(1, neighbor_count + 1))[1]
    list_rank_pairs = np.triu_indices if allows_divisions else np.diag_indices
    first_ranks, second_ranks = list_rank_pairs(neighbor_count)
    candidates = _Assignments(
        np.repeat(np.arange(len(predicted)), len(first_ranks)),
        neighbors[:, first_ranks].ravel(),
        neighbors[:, second_ranks].ravel(),
    )
    gains = _compute_gains(candidates, ends, predicted, frame, motion, search_radius)
    gains = gains.reshape(len(predicted), -1)

    # A division that gains less than the link to one of its daughters is never optimal.
    link_gains = gains[:, first_ranks == second_ranks]
    best_link_gains = np.fmax(link_gains[:, first_ranks], link_gains[:, second_ranks])
    viable_indices = np.flatnonzero((gains > 0) & (gains >= best_link_gains))
    viable = candidates.select(viable_indices)
    # Track ends get even element IDs, and objects odd ones.
    element_ids = np.array(
        [2 * viable.end_indices, 2 * viable.first_objects + 1, 2 * viable.second_objects + 1]
    )
    return viable.select(_solve_set_packing(gains.flat[viable_indices], element_ids))


def _predict_positions(ends: _TrackEnds, motion: MotionModel) -> np.ndarray:
    """Extrapolate each track, whose velocity decays by the factor `persistence` in each frame."""
    cumulative_factors = (motion.persistence ** np.arange(1, ends.ages.max() + 1)).cumsum()
    return ends.positions + ends.velocities * cumulative_factors[ends.ages - 1][:, None]


def _compute_gains(
    candidates: _Assignments,
    ends: _TrackEnds,
    predicted: np.ndarray,
    frame: FrameDetections,
    motion: MotionModel,
    search_radius: float,
) -> np.ndarray:
    """Return each candidate's gain over leaving it unassigned, or 0 if it is too far away."""
    end_indices, first_objects, second_objects = candidates
    ndim = frame.positions.shape[1]
    is_division = candidates.is_division
    ages = ends.ages[end_indices]
    is_border_link = ~is_division & (
        ends.is_on_border[end_indices] | frame.is_on_border[first_objects]
    )

    first_positions = frame.positions[first_objects]
    second_positions = frame.positions[second_objects]
    midpoints = (first_positions + second_positions) / 2
    squared_distances = ((midpoints - predicted[end_indices]) ** 2).sum(1)
    position_variances = (
        motion.position_std**2 * ages
        + is_division * DIVISION_POSITION_STD**2
        + is_border_link * BORDER_POSITION_STD**2
    )

    first_sizes = frame.sizes[first_objects]
    second_sizes = frame.sizes[second_objects]
    log_size_changes = np.log((first_sizes + is_division * second_sizes) / ends.sizes[end_indices])
    log_size_stds = np.where(is_division, DIVISION_LOG_SIZE_STD, motion.log_size_std)
    log_size_variances = log_size_stds**2 + is_border_link * BORDER_LOG_SIZE_STD**2
    log_daughter_ratios = np.log(first_sizes / second_sizes)

    costs = (
        _compute_student_cost(squared_distances, position_variances, ndim)
        + _compute_student_cost(log_size_changes**2, log_size_variances)
        + _compute_student_cost(log_daughter_ratios**2, DIVISION_LOG_SIZE_STD**2)
        + SKIP_COST * (ages - 1 + is_border_link)
    )
    max_cost = _compute_student_cost(search_radius**2, motion.position_std**2, ndim) + GAIN_MARGIN
    # Each daughter may lie one diameter farther from the midpoint than `search_radius`.
    daughter_offsets = np.linalg.norm(first_positions - second_positions, axis=1) / 2
    is_in_range = (squared_distances <= search_radius**2 * ages) & (
        daughter_offsets <= search_radius + 1
    )
    return np.where(is_in_range, max_cost - costs, 0)


def _compute_student_cost(
    squared_errors: np.ndarray | float, variances: np.ndarray | float, ndim: int = 1
) -> np.ndarray:
    """Return the negative log-likelihood of errors in `ndim` dimensions, relative to no error."""
    scaled_errors = squared_errors / (DEGREES_OF_FREEDOM * variances)
    return (DEGREES_OF_FREEDOM + ndim) / 2 * np.log1p(scaled_errors)


def _solve_set_packing(gains: np.ndarray, element_ids: np.ndarray) -> np.ndarray:
    """Return the mask of the disjoint sets of highest total gain.

    Each column of `element_ids` lists the elements of one set, which may repeat.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import csr_array

    if not len(gains):
        return np.zeros(0, bool)
    set_indices = np.tile(np.arange(len(gains)), len(element_ids))
    incidence = csr_array((np.ones(element_ids.size), (element_ids.ravel(), set_indices))).sign()
    disjointness = LinearConstraint(incidence, ub=1)
    # The linear relaxation is much faster, and nearly all of its variables are integral.
    relaxed = milp(-gains, bounds=Bounds(0, 1), constraints=disjointness).x
    is_selected = relaxed > 1 - 1e-6
    if (is_selected | (relaxed < 1e-6)).all():
        return is_selected
    solution = milp(-gains, integrality=1, bounds=Bounds(is_selected, 1), constraints=disjointness)
    return solution.x > 0.5
