"""Topology-preserving thinning, which keeps every component, loop and end point.

scikit-image's thinning of volumes is not used, because it erases straight tubes of even width.
"""

from collections.abc import Sequence

import numpy as np

from ...core.jit import kernel

# A 3 x 3 x 3 neighborhood is a bit mask, in which bit i is the voxel at `NEIGHBOR_OFFSETS[i]`.
NEIGHBOR_OFFSETS = np.argwhere(np.ones((3, 3, 3))) - 1
NEIGHBOR_BITS = 1 << np.arange(27)
CENTER_BIT = 13
_NONZERO_COUNTS = np.count_nonzero(NEIGHBOR_OFFSETS, axis=1)
FACE_BITS = int(NEIGHBOR_BITS[_NONZERO_COUNTS == 1].sum())
FACE_AND_EDGE_BITS = FACE_BITS | int(NEIGHBOR_BITS[_NONZERO_COUNTS == 2].sum())
_AXIS_DISTANCES = np.abs(NEIGHBOR_OFFSETS[:, None] - NEIGHBOR_OFFSETS)
#: For each voxel of a neighborhood, the bits of the voxels that share at least a corner with it.
ADJACENCY_26 = (_AXIS_DISTANCES.max(2) == 1) @ NEIGHBOR_BITS
#: For each voxel of a neighborhood, the bits of the voxels that share a face with it.
ADJACENCY_6 = (_AXIS_DISTANCES.sum(2) == 1) @ NEIGHBOR_BITS


def skeletonize_mask(
    mask: np.ndarray, spacing: Sequence[float] = (1, 1, 1), end_depths: np.ndarray | None = None
) -> np.ndarray:
    """Thin a (z, y, x) mask from its six sides, at the same physical speed along each axis.

    `spacing` is the voxel size, with 1 for the shortest side. An axis of size 4 is peeled in every
    fourth pass. Otherwise a tube would be flattened to a sheet, which thins to a row of spurs.
    A voxel is kept as an end point once the peeling depth exceeds its entry in `end_depths`.
    """
    padded = np.pad(np.ascontiguousarray(mask, bool), 1)
    is_set = padded.reshape(-1)
    strides = np.array(padded.strides)
    offsets = NEIGHBOR_OFFSETS @ strides
    voxels = np.flatnonzero(is_set)  # The voxels that were set at the start of the pass.
    padded_end_depths = np.zeros(padded.shape, np.float32)
    if end_depths is not None:
        padded_end_depths[1:-1, 1:-1, 1:-1] = end_depths
    next_depths = np.array(spacing, float)  # The depth at which each axis's next layer ends.
    is_stable = np.zeros(3, bool)  # The axes that were peeled since a voxel was last removed.
    while True:
        depth = next_depths[~is_stable].min()
        axes = np.flatnonzero(next_depths < depth + 0.5)
        next_depths[axes] = np.maximum(next_depths[axes], depth) + np.take(spacing, axes)
        is_stable[axes] = True
        _remove_surface_layer(is_set, voxels, offsets, strides[axes], padded_end_depths, depth)
        if len(axes) == 2 and is_set[voxels].all():
            # A diagonal pair of lines along the third axis would be peeled from its ends instead.
            diagonals = strides[axes] @ [[1, 1], [1, -1]]
            _remove_surface_layer(is_set, voxels, offsets, diagonals, padded_end_depths, depth)
        if is_stable.all() and is_set[voxels].all():
            _remove_residual_voxels(is_set, voxels, offsets, padded_end_depths, depth)
            if is_set[voxels].all():
                return padded[1:-1, 1:-1, 1:-1]
        if not is_set[voxels].all():
            is_stable[:] = False
            voxels = voxels[is_set[voxels]]


def _remove_surface_layer(
    is_set: np.ndarray,
    voxels: np.ndarray,
    offsets: np.ndarray,
    directions: np.ndarray,
    end_depths: np.ndarray,
    depth: float,
) -> None:
    """Remove one layer of `voxels` from both sides of each direction, which is a flat offset."""
    for outward in np.outer(directions, (1, -1)).reshape(-1):
        # Only a part that is at least two voxels thick is peeled, so the line stays centered.
        surface = voxels[is_set[voxels] & ~is_set[voxels + outward] & is_set[voxels - outward]]
        _remove_simple_voxels(is_set, surface, offsets, end_depths.take(surface) < depth)


def _remove_residual_voxels(
    is_set: np.ndarray,
    voxels: np.ndarray,
    offsets: np.ndarray,
    end_depths: np.ndarray,
    depth: float,
) -> None:
    """Remove the simple voxels that directional peeling has left."""
    # An end point that this pass exposes is kept, or the pass would remove a whole line.
    is_interior = sum(is_set[voxels + offset].view(np.uint8) for offset in offsets) > 2
    _remove_simple_voxels(is_set, voxels, offsets, is_interior | (end_depths.take(voxels) < depth))


@kernel
def _remove_simple_voxels(
    is_set: np.ndarray, candidates: np.ndarray, offsets: np.ndarray, is_kept_as_end: np.ndarray
) -> None:
    """Clear each candidate that is simple (Bertrand and Malandain 1994), except kept end points."""
    for index, voxel in enumerate(candidates):
        foreground = 0
        for bit in range(27):
            foreground |= int(is_set[voxel + offsets[bit]] and bit != CENTER_BIT) << bit
        has_at_most_one_neighbor = foreground & (foreground - 1) == 0
        background = ~foreground & FACE_AND_EDGE_BITS
        if (
            not (is_kept_as_end[index] and has_at_most_one_neighbor)
            and _are_connected(foreground, foreground, ADJACENCY_26)
            and _are_connected(background & FACE_BITS, background, ADJACENCY_6)
        ):
            is_set[voxel] = False


@kernel
def _are_connected(targets: int, allowed: int, adjacency: np.ndarray) -> bool:
    """Return whether `targets` is not empty, and paths within `allowed` connect all its bits."""
    reached = targets & -targets  # Start from the lowest set bit.
    previous = 0
    while reached != previous:
        previous = reached
        for bit in range(27):
            if reached >> bit & 1:
                reached |= adjacency[bit] & allowed
    return targets != 0 and targets & ~reached == 0
