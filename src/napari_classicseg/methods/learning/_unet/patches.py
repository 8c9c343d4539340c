"""The training patches of an image, and their split into training and validation labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ....core.arrays import Window
from ....core.tiling import add_halo, split_into_tiles
from ....numerics.morphology.neighborhoods import find_bounding_box
from .annotations import NOT_EXAMPLE, UNKNOWN, translate_window
from .network import LAYOUTS
from .preprocessing import NetworkInput

MAX_BLOCKS_PER_IMAGE = 4_000_000  # The crops of one training run could not cover more.
VALIDATION_FRACTION = 0.2
#: Objects are held out only if there are at least this many for both validation and training.
MIN_VALIDATION_OBJECTS = 3

SerializedWindow = Sequence[tuple[int, int]]  #: The start and stop along each axis.


@dataclass(frozen=True, eq=False)
class TrainingPatch:
    """Examples with their surroundings, on the grid of blocks."""

    planes: np.ndarray  #: (channel, z, y, x): the network's input.
    labels: np.ndarray  #: Objects or classes from 1, 0 for background, and negative if ignored.
    relative_spacing: Sequence[float]
    #: The labeled blocks that the network has never been trained on. None for a stored patch.
    unseen_mask: np.ndarray | None = None
    validation_mask: np.ndarray | None = None  #: The blocks that are held out, if any.

    def without_validation_labels(self) -> TrainingPatch:
        if self.validation_mask is None:
            return self
        return replace(self, labels=np.where(self.validation_mask, NOT_EXAMPLE, self.labels))


def find_patch_windows(
    network_input: NetworkInput, labels_window: Window, labels: np.ndarray
) -> list[Window]:
    """Return windows of the image around the known `labels`, by descending area of examples.

    `labels` covers `labels_window`. Windows beyond `MAX_BLOCKS_PER_IMAGE` are dropped.
    """
    tile_size = LAYOUTS[network_input.image.ndim].tile_size
    tile_shape = np.ceil(network_input.block_shape * 1.25 * tile_size).astype(int)
    tiles = [tile for tile in split_into_tiles(labels.shape, tile_shape) if labels[tile].max() >= 0]
    tiles.sort(key=lambda tile: -np.count_nonzero(labels[tile] > 0))
    windows = []
    for tile in tiles:
        box_in_labels = translate_window(find_bounding_box(labels[tile] >= 0), tile)
        windows.append(translate_window(box_in_labels, labels_window))
    block_counts = [math.prod(network_input.get_block_counts(window)) for window in windows]
    return windows[: np.searchsorted(np.cumsum(block_counts), MAX_BLOCKS_PER_IMAGE) + 1]


def extract_patch(
    network_input: NetworkInput,
    window: Window,
    labels_window: Window,
    labels: np.ndarray,
    trained_windows: Sequence[SerializedWindow],
) -> TrainingPatch:
    """Return the patch of `window`, with a margin of half a crop whose labels are `UNKNOWN`.

    `labels` covers `labels_window`, and `trained_windows` were used in earlier training runs.
    """
    image = network_input.image
    margin = np.ceil(network_input.block_shape * LAYOUTS[image.ndim].crop_size / 2)
    outer, inner = add_halo(window, margin.astype(int).tolist(), image.shape_zyx)
    outer_shape = [axis_slice.stop - axis_slice.start for axis_slice in outer]
    patch_labels = np.full(outer_shape, UNKNOWN, np.int32)
    patch_labels[inner] = labels[translate_window(window, labels_window, sign=-1)]

    unseen_mask = patch_labels >= 0
    for bounds in trained_windows:
        trained_window = tuple(slice(start, stop) for start, stop in bounds)
        unseen_mask[translate_window(trained_window, outer, sign=-1)] = False

    block_counts = network_input.get_block_counts(outer)
    source_pixels = np.ix_(*_select_source_slices(patch_labels >= 0, block_counts))
    return TrainingPatch(
        planes=network_input.extract_planes(outer).astype(np.float16),
        labels=patch_labels[source_pixels],
        relative_spacing=network_input.relative_spacing,
        unseen_mask=unseen_mask[source_pixels],
    )


def _select_source_slices(known_mask: np.ndarray, block_counts: Sequence[int]) -> list[np.ndarray]:
    """Return for each axis the index of the pixel slice that represents each slice of blocks.

    That is the middle one, unless it has no known label and another has. So labels on single
    slices survive the downsampling.
    """
    indices_by_axis = []
    for axis, block_count in enumerate(block_counts):
        has_labels = np.asarray(np.moveaxis(known_mask, axis, 0).any((1, 2)))
        block_size = len(has_labels) / block_count
        centers = ((np.arange(block_count) + 0.5) * block_size).astype(int)
        radius = math.floor(block_size / 2 + 0.49)
        nearest_first = sorted(range(-radius, radius + 1), key=abs)
        candidates = (centers[:, None] + nearest_first).clip(0, len(has_labels) - 1)
        first_labeled = has_labels[candidates].argmax(1)
        indices_by_axis.append(candidates[np.arange(block_count), first_labeled])
    return indices_by_axis


def select_validation_objects(patches: Sequence[TrainingPatch]) -> list[TrainingPatch]:
    """Return `patches` with `VALIDATION_FRACTION` of their unseen objects held out.

    The objects are taken from the last patches first, which have the smallest area of examples.
    """
    positions_by_patch = [_locate_unseen_objects(patch) for patch in patches]
    unseen_count = sum(map(len, positions_by_patch))
    split_patches = list(patches)
    if unseen_count < 2 * MIN_VALIDATION_OBJECTS:
        return split_patches
    remaining_count = max(round(VALIDATION_FRACTION * unseen_count), MIN_VALIDATION_OBJECTS)
    for index in reversed(range(len(patches))):
        positions = positions_by_patch[index]
        if remaining_count and positions:
            mask = _create_validation_band(patches[index], positions, remaining_count)
            split_patches[index] = replace(patches[index], validation_mask=mask)
            remaining_count -= min(remaining_count, len(positions))
    return split_patches


def _create_validation_band(
    patch: TrainingPatch, object_positions: dict[int, float], max_count: int
) -> np.ndarray:
    """Return the mask of up to `max_count` consecutive objects and the background between them."""
    sorted_labels = sorted(object_positions, key=object_positions.__getitem__)
    # The last objects are skipped, because the border of the image often cuts them.
    skipped_count = max(len(sorted_labels) - max_count, 0) // 3
    selected_labels = sorted_labels[: len(sorted_labels) - skipped_count][-max_count:]
    band_start = object_positions[selected_labels[0]]
    band_end = object_positions[selected_labels[-1]]
    positions = _get_axial_positions(patch)
    is_band_background = (patch.labels == 0) & (positions >= band_start) & (positions <= band_end)
    return np.isin(patch.labels, selected_labels) | (is_band_background & patch.unseen_mask)


def select_validation_blocks(patches: Sequence[TrainingPatch]) -> list[TrainingPatch]:
    """Return `patches` with one end of each class's unseen blocks held out.

    Each class is split separately, so that all classes remain in the training labels.
    """
    split_patches = []
    for patch in patches:
        positions = _get_axial_positions(patch)
        mask = np.zeros(patch.labels.shape, bool)
        for label in np.unique(patch.labels[patch.unseen_mask]):
            class_mask = (patch.labels == label) & patch.unseen_mask
            split_position = np.quantile(positions[class_mask], 1 - VALIDATION_FRACTION)
            mask |= class_mask & (positions > split_position)
        split_patches.append(replace(patch, validation_mask=mask if mask.any() else None))
    return split_patches


def _find_longest_axis(patch: TrainingPatch) -> int:
    """Return the axis along which the known labels extend farthest."""
    box = find_bounding_box(patch.labels >= 0)
    return int(np.argmax([axis_slice.stop - axis_slice.start for axis_slice in box]))


def _get_axial_positions(patch: TrainingPatch) -> np.ndarray:
    """Return each block's index along the longest axis of the known labels."""
    shape = patch.labels.shape
    return np.broadcast_to(np.indices(shape, sparse=True)[_find_longest_axis(patch)], shape)


def _locate_unseen_objects(patch: TrainingPatch) -> dict[int, float]:
    """Map the label of each entirely unseen object to its center along the longest axis."""
    assert patch.unseen_mask is not None
    axis = _find_longest_axis(patch)
    trained_labels = set(np.unique(patch.labels[~patch.unseen_mask]).tolist())
    return {
        label: (box[axis].start + box[axis].stop - 1) / 2
        for label, box in enumerate(ndimage.find_objects(patch.labels), 1)
        if box and label not in trained_labels
    }
