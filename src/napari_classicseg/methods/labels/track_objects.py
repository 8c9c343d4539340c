from collections.abc import Sequence
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.charts import Chart, Curve
from ...core.image import Image, get_nonsingleton_axes
from ...core.notices import QualityWarning
from ...core.progress import track_progress
from ...core.result import LazyMapping, MethodColumn, Segmentation, get_label_dtype
from ...core.settings import Length, PixelArray, Range
from ...core.time_series_method import LabelSeries, series_method
from ...measurement.measurements import measure_diameter, touches_border
from ...measurement.objects import LabeledObjects
from .._partition import compute_histogram_bars, label_if_binary, map_labels_to_values
from ._linking import FrameDetections, LinkedTracks, MotionModel, link_frames
from ._motion import estimate_drift, estimate_initial_motion, fit_motion_model

SEARCH_RADIUS_FACTOR = 5  #: The default search radius, in position standard deviations.
MIN_SEARCH_RADIUS = 1.5  #: Its lower bound, in median diameters.
#: A warning is given if more than this fraction of the objects in later frames start a track...
MAX_NEW_TRACK_FRACTION = 0.25
#: ...or if the position error exceeds this fraction of the distance between nearest neighbors.
MAX_ERROR_TO_SPACING_RATIO = 0.3
MAX_NEGLIGIBLE_COUNT = 5  #: Neither warning is based on this many objects or fewer.
MAX_NEGLIGIBLE_DRIFT = 1  #: In median diameters. A larger drift gets a notice.


class _FrameMeasurements(NamedTuple):
    """The objects of one frame, one a row."""

    labels: np.ndarray
    pixel_centroids: np.ndarray  #: In pixel coordinates on the user's axes.
    world_centroids: np.ndarray  #: In the unit of the spacing.
    pixel_counts: np.ndarray
    diameters: np.ndarray  #: In the unit of the spacing.
    is_on_border: np.ndarray


@series_method(
    "Track objects",
    "regions",
    aliases=("tracking", "link over time", "lineage", "TrackMate", "time-lapse"),
    shapes_only=True,
    hint="Choose the labels of a series.",
)
def track_objects(
    series: LabelSeries,
    *,
    labels: PixelArray,
    max_distance: Length | None = None,
    max_gap: Annotated[int, Range(0, 100)] = 2,
    divisions: bool = True,
) -> Segmentation:
    """Give each object one label through a series, across short gaps.

    Objects are linked by their positions and sizes, after any drift of the field is subtracted.
    How far and how straight they move is learned from the series. Daughters get new labels and
    list their parent's in the column `parent`. The first axis is time, and `image` is not used.

    Parameters
    ----------
    labels
        One label for each object in each frame, or a mask.
    max_distance
        The maximum distance of an object from its predicted position in the next frame. By
        default it follows from the objects' sizes and displacements.
    max_gap
        For how many frames in a row an object may be missing.
    divisions
        Whether an object may divide in two.

    References
    ----------
    Jaqaman, K. et al. (2008). Robust single-particle tracking in live-cell time-lapse sequences.
    Nature Methods 5, 695-702.

    Examples
    --------
    >>> movie = [[[1, 1, 0, 0, 0, 2, 2]], [[0, 7, 7, 0, 0, 3, 3]]]
    >>> cs.track_objects(None, labels=movie).labels[1].tolist()
    [[0, 1, 1, 0, 0, 2, 2]]
    """
    frames = [
        _measure_frame(series.get_frame(index))
        for index in track_progress(range(len(series)), fraction=0.5)
    ]
    diameters = np.concatenate([frame.diameters for frame in frames])
    median_diameter = float(np.median(diameters)) if len(diameters) else 1.0
    detections, drift = _compute_drift_corrected_detections(frames, median_diameter)

    # The first pass serves only to fit the motion model of the second.
    motion = estimate_initial_motion(detections)
    for _ in range(2):
        if max_distance:
            search_radius = max_distance / median_diameter
        else:
            search_radius = max(SEARCH_RADIUS_FACTOR * motion.position_std, MIN_SEARCH_RADIUS)
        tracks = link_frames(detections, motion, search_radius, max_gap, divisions)
        motion = fit_motion_model(tracks, motion)

    track_count = _count_tracks(tracks)
    dtype = get_label_dtype(track_count)
    track_ids = [frame_ids.astype(dtype) for frame_ids in tracks.track_ids]
    charts = {
        "Track lengths": partial(_create_length_chart, tracks),
        "Drift": partial(_create_drift_chart, drift * median_diameter),
    }
    return Segmentation(
        series.map_frames(partial(_paint_track_ids, frames, track_ids), dtype),
        summary=f"Tracks: {track_count:,}, divisions: {len(tracks.parents) // 2:,}",
        tracks=_build_track_table(frames, tracks),
        parents=tracks.parents,
        columns=partial(_create_columns, _compute_speeds(frames, tracks), tracks),
        charts=LazyMapping(charts),
        chosen={} if max_distance else {"max_distance": search_radius * median_diameter},
        notices=_collect_notices(detections, tracks, motion, drift),
    )


def _measure_frame(image: Image) -> _FrameMeasurements:
    """Measure the objects of one frame, whose labels are the pixel values of `image`."""
    objects = LabeledObjects.from_labels(label_if_binary(image.gray), image, with_intensities=False)
    axes = get_nonsingleton_axes(image.shape)
    pixel_centroids = np.zeros((len(objects.labels), len(image.shape)))
    pixel_centroids[:, axes] = objects.pixel_centroids[:, 3 - len(axes) :]
    return _FrameMeasurements(
        objects.labels,
        pixel_centroids,
        objects.world_centroids,
        objects.pixel_counts,
        measure_diameter(objects),
        touches_border(objects),
    )


def _compute_drift_corrected_detections(
    frames: Sequence[_FrameMeasurements], median_diameter: float
) -> tuple[list[FrameDetections], np.ndarray]:
    """Return the detections with the drift subtracted, and the drift, both in median diameters."""
    detections = []
    for frame in frames:
        # Rounding makes the links independent of the unit of the spacing.
        positions = (frame.world_centroids / median_diameter).round(9)
        detections.append(FrameDetections(positions, frame.pixel_counts, frame.is_on_border))
    drift = estimate_drift(detections)
    corrected = [
        frame_detections._replace(positions=frame_detections.positions - shift)
        for frame_detections, shift in zip(detections, drift, strict=True)
    ]
    return corrected, drift


def _count_tracks(tracks: LinkedTracks) -> int:
    return max(int(frame_ids.max(initial=0)) for frame_ids in tracks.track_ids)


def _paint_track_ids(
    frames: Sequence[_FrameMeasurements], track_ids: Sequence[np.ndarray], image: Image, index: int
) -> np.ndarray:
    """Replace the labels in `image`, which is frame `index`, by their track IDs."""
    return map_labels_to_values(label_if_binary(image.gray), frames[index].labels, track_ids[index])


def _build_track_table(frames: Sequence[_FrameMeasurements], tracks: LinkedTracks) -> np.ndarray:
    """Return rows of (track ID, frame, pixel coordinates...), sorted by track and then by frame."""
    frame_tables = [
        np.column_stack([frame_ids, np.full(len(frame_ids), index), frame.pixel_centroids])
        for index, (frame, frame_ids) in enumerate(zip(frames, tracks.track_ids, strict=True))
    ]
    table = np.concatenate(frame_tables)
    return table[np.argsort(table[:, 0], kind="stable")]


def _compute_speeds(
    frames: Sequence[_FrameMeasurements], tracks: LinkedTracks
) -> list[dict[int, float]]:
    """Return each frame's speeds by track ID, per frame since the last detection; NaN at first."""
    row_count = _count_tracks(tracks) + 1
    last_positions = np.full((row_count, frames[0].world_centroids.shape[1]), np.nan)
    last_frame_indices = np.full(row_count, -1)
    speeds_by_frame = []
    for index, (frame, frame_ids) in enumerate(zip(frames, tracks.track_ids, strict=True)):
        distances = np.linalg.norm(frame.world_centroids - last_positions[frame_ids], axis=1)
        speeds = distances / (index - last_frame_indices[frame_ids])
        speeds_by_frame.append(dict(zip(frame_ids.tolist(), speeds.tolist(), strict=True)))
        last_positions[frame_ids] = frame.world_centroids
        last_frame_indices[frame_ids] = index
    return speeds_by_frame


def _create_columns(
    speeds_by_frame: Sequence[dict[int, float]], tracks: LinkedTracks, labels: Array, frame: int
) -> list[MethodColumn]:
    """Return the columns "speed" and "parent" of one `frame`. Its `labels` are not needed."""
    speeds = speeds_by_frame[frame]
    parents = {track_id: tracks.parents.get(track_id, 0) for track_id in speeds}
    return [
        MethodColumn("speed", speeds, length_exponent=1, is_rate=True),
        MethodColumn("parent", parents),
    ]


def _collect_notices(
    detections: Sequence[FrameDetections],
    tracks: LinkedTracks,
    motion: MotionModel,
    drift: np.ndarray,
) -> list[str]:
    """Report a drift, and warn if many tracks are broken or the links are ambiguous."""
    notices = []
    if np.abs(drift).max() > MAX_NEGLIGIBLE_DRIFT:
        notices.append("The whole field drifts. Linking compensates for it; speeds include it.")
    later_ids = np.concatenate([np.empty(0, int), *tracks.track_ids[1:]])
    new_track_count = len(np.setdiff1d(later_ids, [*tracks.track_ids[0], *tracks.parents]))
    if new_track_count > max(MAX_NEW_TRACK_FRACTION * len(later_ids), MAX_NEGLIGIBLE_COUNT):
        notices.append(
            QualityWarning(
                f"{new_track_count / len(later_ids):.0%} of the objects in later frames start a "
                "new track. Raise `max_distance` or `max_gap`, or check that they are found in "
                "every frame."
            )
        )
    if _is_linking_ambiguous(detections, motion):
        notices.append(
            QualityWarning(
                "The objects move about as far as they are apart, so many links are ambiguous. "
                "Acquire frames more often, or track fewer objects."
            )
        )
    return notices


def _is_linking_ambiguous(detections: Sequence[FrameDetections], motion: MotionModel) -> bool:
    """Compare the position error with the neighbor distance in the frame with most objects."""
    from scipy.spatial import KDTree

    positions = max((frame.positions for frame in detections), key=len)
    if len(positions) <= MAX_NEGLIGIBLE_COUNT:
        return False
    neighbor_distances = KDTree(positions).query(positions, [2])[0]
    return bool(motion.position_std > MAX_ERROR_TO_SPACING_RATIO * np.median(neighbor_distances))


def _create_length_chart(tracks: LinkedTracks) -> Chart:
    track_lengths = np.bincount(np.concatenate(tracks.track_ids))[1:]
    return Chart("Frames", "Tracks", bars=compute_histogram_bars(track_lengths, log=False))


def _create_drift_chart(drift: np.ndarray) -> Chart:
    axis_names = "zyx"[-drift.shape[1] :]
    frame_indices = np.arange(len(drift))
    curves = [
        Curve(frame_indices, drift[:, axis], name, axis + 1) for axis, name in enumerate(axis_names)
    ]
    return Chart("Frame", "Drift", curves=curves)
