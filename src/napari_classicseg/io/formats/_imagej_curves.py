"""The curves of ImageJ ROIs as polylines. All points are arrays of shape (n, 2) in pixels."""

import math
from enum import IntEnum

import numpy as np

MIN_SPLINE_SAMPLES = 100  #: ImageJ samples a spline every 2 pixels, and at least this many times.
MAX_WRAPPED_NODES = 7  #: At each end of a closed spline.
MIN_KNOT_DISTANCE = 0.001  #: Keeps the knots of duplicate control points distinct.
BEZIER_SAMPLES = 256  #: The error is below 0.01 pixels for a quarter circle of radius 2000.


class PathSegment(IntEnum):
    """The segment types of `java.awt.geom.PathIterator`."""

    MOVE = 0
    LINE = 1
    QUADRATIC = 2
    CUBIC = 3
    CLOSE = 4


_POINT_COUNTS = {
    PathSegment.MOVE: 1,
    PathSegment.LINE: 1,
    PathSegment.QUADRATIC: 2,
    PathSegment.CUBIC: 3,
    PathSegment.CLOSE: 0,
}


def fit_spline(control_points: np.ndarray, closed: bool) -> np.ndarray:
    """Return the samples of ImageJ's "Fit Spline": a cubic spline with centripetal knots."""
    from scipy.interpolate import CubicSpline

    if len(control_points) < 3:
        return control_points
    nodes = np.vstack([control_points, control_points[:1]]) if closed else control_points
    chords = np.linalg.norm(np.diff(nodes, axis=0), axis=1)
    knots = np.append(0, np.cumsum(np.maximum(np.sqrt(chords), MIN_KNOT_DISTANCE)))
    end = knots[-1]
    if closed:
        # ImageJ approximates a periodic spline by wrapping the nodes around both ends.
        padding = min(MAX_WRAPPED_NODES, len(control_points))
        turns, indices = np.divmod(np.arange(-padding, len(nodes) + padding), len(control_points))
        knots = knots[indices] + turns * end
        nodes = control_points[indices]
    spline = CubicSpline(knots, nodes, bc_type="natural")
    sample_count = max(int(chords.sum() / 2), MIN_SPLINE_SAMPLES)
    return np.asarray(spline(np.linspace(0, end, sample_count)))


def flatten_path(path: np.ndarray) -> list[np.ndarray]:
    """Return the vertices of each subpath of a composite ROI.

    In `path`, each `Segment` value is followed by the x and y of its points.
    """
    subpaths: list[list[np.ndarray]] = []
    offset = 0
    while offset < len(path):
        segment = PathSegment(int(path[offset]))
        end = offset + 1 + 2 * _POINT_COUNTS[segment]
        points = path[offset + 1 : end].astype(float).reshape(_POINT_COUNTS[segment], 2)
        offset = end
        if segment is PathSegment.MOVE:
            subpaths.append([points])
        elif not subpaths:
            raise ValueError(f"The composite ROI starts with {segment.name} instead of MOVE.")
        elif segment is PathSegment.LINE:
            subpaths[-1].append(points)
        elif segment is PathSegment.CLOSE:
            subpaths[-1].append(subpaths[-1][0])
        else:
            current_point = subpaths[-1][-1][-1]
            subpaths[-1].append(_sample_bezier(np.vstack([current_point, points])))
    return [np.concatenate(parts) for parts in subpaths]


def _sample_bezier(control_points: np.ndarray) -> np.ndarray:
    """Return points along a Bézier curve, without its start point."""
    degree = len(control_points) - 1
    t = np.linspace(0, 1, BEZIER_SAMPLES + 1)[1:]
    basis = [math.comb(degree, k) * t**k * (1 - t) ** (degree - k) for k in range(degree + 1)]
    return np.asarray(np.column_stack(basis) @ control_points)
