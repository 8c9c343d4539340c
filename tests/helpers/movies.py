"""Simulated movies of labels whose true links are known."""

import numpy as np
from scipy.spatial import KDTree

CELL_RADIUS = 5
MAX_LINK_FRAMES = 3  #: The longest link, in frames, that the default `max_gap` allows.


class _CellPopulation:
    """The state of all cells, with one row for each. Coordinates exclude the stage drift."""

    def __init__(self, rng, shape, cell_count):
        self.rng = rng
        self.ndim = len(shape)
        # Cells also start in a margin around the image, from which they can enter it.
        total_count = int(cell_count * 1.3**self.ndim)
        self.centers = rng.uniform(-0.15, 1.15, (total_count, self.ndim)) * shape
        self.radii = CELL_RADIUS * rng.uniform(0.8, 1.2, total_count)
        self.velocities = np.zeros_like(self.centers)
        self.labels = np.arange(total_count) + 1
        self.parents = {}
        for _ in range(10):
            self.separate_cells()

    def move_and_grow(self, speed):
        """Advance a correlated random walk by one frame."""
        acceleration = self.rng.normal(0, speed * 0.87, self.centers.shape)
        self.velocities = 0.5 * self.velocities + acceleration
        self.centers = self.centers + self.velocities
        self.radii = np.minimum(self.radii * 1.02, 1.2 * CELL_RADIUS)

    def divide_cells(self, division_rate):
        is_dividing = self.rng.random(len(self.labels)) < division_rate
        for index in np.flatnonzero(is_dividing & (self.radii > CELL_RADIUS)):
            self._divide_cell(index)

    def _divide_cell(self, index):
        """Replace a cell by one daughter and append the other. Each has half of its size."""
        offset = self.rng.normal(size=self.ndim)
        self.radii[index] /= 2 ** (1 / self.ndim)
        offset *= 1.1 * self.radii[index] / np.linalg.norm(offset)
        first_label = self.labels.max() + 1
        second_label = first_label + 1
        self.parents[first_label] = self.labels[index]
        self.parents[second_label] = self.labels[index]
        self.centers = np.vstack([self.centers, self.centers[index] - offset])
        self.velocities = np.vstack([self.velocities, -offset / 4])
        self.labels = np.append(self.labels, second_label)
        self.radii = np.append(self.radii, self.radii[index])
        self.labels[index] = first_label
        self.centers[index] += offset

    def separate_cells(self):
        """Move each pair of overlapping cells apart until they touch."""
        for first, second in sorted(KDTree(self.centers).query_pairs(2.4 * CELL_RADIUS)):
            offset = self.centers[first] - self.centers[second]
            overlap = (self.radii[first] + self.radii[second]) / np.linalg.norm(offset) - 1
            displacement = max(overlap, 0) * offset / 2
            self.centers[first] += displacement
            self.centers[second] -= displacement


def simulate_movie(
    seed,
    shape=(200, 200),
    cell_count=50,
    frames=15,
    speed=1.5,
    drift=4.0,
    miss_rate=0.03,
    division_rate=0.02,
):
    """Simulate cells that move, collide, grow, divide, go undetected and cross the border.

    `speed` and `drift` are in pixels per frame. Return the labels, permuted in each frame, the
    labels of the true tracks, and the parent track of each daughter track.
    """
    rng = np.random.default_rng(seed)
    cells = _CellPopulation(rng, shape, cell_count)
    truth = np.zeros((frames, *shape), np.uint16)
    stage_offset = np.zeros(len(shape))
    missed_labels = set()
    for frame in truth:
        # No cell is missed in two consecutive frames.
        missed_labels = set(cells.labels[rng.random(len(cells.labels)) < miss_rate]) - missed_labels
        centers = cells.centers + stage_offset
        for label, center, radius in zip(cells.labels, centers, cells.radii, strict=True):
            if label not in missed_labels:
                _draw_cell(frame, center, radius * rng.normal(1, 0.03), label)
        stage_offset += drift * (rng.normal(size=len(shape)) + 0.3)
        cells.move_and_grow(speed)
        cells.divide_cells(division_rate)
        cells.separate_cells()
    permuted = [np.append(0, rng.permutation(cells.labels.max()) + 1)[frame] for frame in truth]
    return np.array(permuted, np.uint16), truth, cells.parents


def _draw_cell(frame, center, radius, label):
    window = tuple(
        slice(max(int(coordinate - radius), 0), max(int(coordinate + radius) + 2, 0))
        for coordinate in center
    )
    grids = np.indices(frame[window].shape)
    squared_distances = sum(
        (grid + axis_slice.start - coordinate) ** 2
        for grid, axis_slice, coordinate in zip(grids, window, center, strict=True)
    )
    frame[window][squared_distances <= radius**2] = label


def find_links(labels, truth, parents):
    """Return the pairs of consecutive objects in the tracks of `labels`, including divisions.

    An object is identified by its frame index and its label in `truth`.
    """
    latest_objects = {}
    links = set()
    for frame_index, (frame, true_frame) in enumerate(zip(labels, truth, strict=True)):
        track_labels, first_indices = np.unique(frame, return_index=True)
        frame_objects = {
            label: (frame_index, true_frame.flat[flat_index])
            for label, flat_index in zip(track_labels, first_indices, strict=True)
            if label
        }
        for label, current_object in frame_objects.items():
            previous_object = latest_objects.get(label) or latest_objects.get(parents.get(label))
            if previous_object:
                links.add((previous_object, current_object))
        latest_objects |= frame_objects
    return links


def score_links(result, truth, parents):
    """Return the precision and the recall of the links in a tracking `result`.

    A cell that leaves the image for longer than the default `max_gap` does not count for recall.
    """
    predicted_links = find_links(result.labels, truth, result.parents)
    true_links = find_links(truth, truth, parents)
    expected_links = {
        (first, second) for first, second in true_links if second[0] - first[0] <= MAX_LINK_FRAMES
    }
    precision = len(predicted_links & true_links) / len(predicted_links)
    recall = len(predicted_links & expected_links) / len(expected_links)
    return precision, recall
