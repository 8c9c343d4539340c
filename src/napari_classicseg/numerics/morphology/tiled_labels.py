"""Labeling in overlapping tiles, with the objects joined across the tile faces.

The tiles of a lazy image are labeled sequentially, so that memory does not grow with the number of
cores, and their labels are stored compressed. An image in memory is split into bands, which are
labeled in parallel. A *component* is the part of an object within one tile.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core import tiling
from ...core.arrays import Array, Window
from ...core.image import Image, cache_on_image
from ...core.parallel import map_parallel
from ...core.progress import track_progress
from ...core.result import get_label_dtype
from ...core.tiling import (
    add_halo,
    choose_row_band_shape,
    choose_tile_shape,
    split_into_tiles,
    split_range,
)
from .components import apply_lookup_table
from .fragment_links import merge_linked_fragments

#: Receives a tile with its halo, and the window of the tile within that. Returns the labels of all
#: those pixels, and for each label from 0 a row of sums over the window, starting with the size.
TileLabeler = Callable[[Image, Window], tuple[np.ndarray, np.ndarray]]
#: For each face of a tile, the component that crosses it at each pixel, or 0. The key is the axis,
#: followed by the (z, y, x) of the first pixel after the face, so both sides have the same key.
FaceLabels = dict[tuple[int, ...], np.ndarray]


@cache_on_image
def prepare_for_tiling(image: Image) -> Image:
    """Return `image` in memory if it is small. Otherwise make it lazy, to be labeled in tiles."""
    if image.size <= (1 if image.is_lazy else 3) * tiling.MAX_TILE_PIXEL_COUNT:
        return image.load()
    if image.is_lazy:
        return image
    import dask.array as da

    data = da.from_array(image.data, ("auto", "auto", "auto", -1), name=False)
    if image.valid is None:
        return replace(image, data=data)
    return replace(image, data=data, valid=da.from_array(image.valid, data.chunks[:3], name=False))


@dataclass(frozen=True)
class _LabeledTile:
    """The components of one tile, numbered from 1."""

    components: np.ndarray | bytes  #: The label image, compressed if the image is lazy.
    dtype: np.dtype
    sums: np.ndarray  #: One row for each component, without a row for 0.


@dataclass(frozen=True)
class TiledLabels:
    """The objects 1..n, stored as the components of each tile."""

    shape_zyx: tuple[int, ...]
    tile_shape: list[int]
    tiles: list[_LabeledTile]
    object_labels: list[np.ndarray]  #: For each tile, the object of each component from 0.
    sums: np.ndarray  #: For each object from 0, the sum of the rows of its components.

    def apply_lookup_table(self, table: np.ndarray) -> Array:
        """Return `table[labels]` for the whole image. It is a dask array if the image was lazy."""
        table = table.astype(get_label_dtype(table.max()))
        tiles_and_tables = [
            (tile, table[labels])
            for tile, labels in zip(self.tiles, self.object_labels, strict=True)
        ]
        bands = [
            apply_lookup_table(tile_table, tile.components)
            for tile, tile_table in tiles_and_tables
            if isinstance(tile.components, np.ndarray)
        ]
        if bands:
            return np.concatenate(bands, axis=1)
        import dask.array as da

        chunks = tuple(
            tuple(axis_slice.stop - axis_slice.start for axis_slice in slices)
            for slices in map(split_range, self.shape_zyx, self.tile_shape, strict=True)
        )
        blocks = np.fromiter(tiles_and_tables, object).reshape([*map(len, chunks)])
        meta = np.empty((0, 0, 0), table.dtype)
        lazy_blocks = da.from_array(blocks, chunks=1, name=False)
        return lazy_blocks.map_blocks(_decompress_tile, chunks=chunks, meta=meta)


def _decompress_tile(block: np.ndarray, block_info: dict | None = None) -> np.ndarray:
    """Return the labels of a `block` whose one element is a tile and its table."""
    assert block_info
    tile, table = block.item()
    components = np.frombuffer(zlib.decompress(tile.components), tile.dtype)
    return table[components].reshape(block_info[None]["chunk-shape"])


def label_tiles(image: Image, labeler: TileLabeler, halo: Sequence[int]) -> TiledLabels:
    """Label each tile with its `halo`, and join components that both tiles label as one object."""
    choose_shape = choose_tile_shape if image.is_lazy else choose_row_band_shape
    tile_shape = choose_shape(image.shape_zyx, halo)
    windows = split_into_tiles(image.shape_zyx, tile_shape)
    label_window = partial(_label_tile, image, labeler, halo)
    if image.is_lazy:
        tiles, links = _link_tiles(map(label_window, track_progress(windows, 0.9)))
    else:
        tiles, links = _link_tiles(map_parallel(label_window, windows))

    component_counts = [len(tile.sums) for tile in tiles]
    node_count = sum(component_counts) + 1  # Node 0 is the background.
    objects = merge_linked_fragments(links, node_count)[1:]
    sums = np.zeros((objects.max(initial=0) + 1, tiles[0].sums.shape[1]))
    np.add.at(sums, objects, np.concatenate([tile.sums for tile in tiles]))
    object_labels = [
        np.insert(tile_objects, 0, 0)
        for tile_objects in np.split(objects, np.cumsum(component_counts)[:-1])
    ]
    return TiledLabels(image.shape_zyx, tile_shape, tiles, object_labels, sums)


def _link_tiles(
    results: Iterable[tuple[_LabeledTile, FaceLabels]],
) -> tuple[list[_LabeledTile], np.ndarray]:
    """Return the tiles, and the (2, n) pairs of matching components, numbered over all tiles."""
    tiles = []
    links = [np.empty((2, 0), int)]
    unmatched_faces: FaceLabels = {}
    component_count = 0
    for tile, faces in results:
        for key, face in faces.items():
            components = np.where(face > 0, face.astype(np.int32) + component_count, 0)
            if key in unmatched_faces:
                links.append(_match_components(unmatched_faces.pop(key), components))
            else:
                unmatched_faces[key] = components
        tiles.append(tile)
        component_count += len(tile.sums)
    return tiles, np.concatenate(links, axis=1)


def _label_tile(
    image: Image, labeler: TileLabeler, halo: Sequence[int], window: Window
) -> tuple[_LabeledTile, FaceLabels]:
    """Run `labeler` around `window`, and renumber the labels that occur within it from 1."""
    outer, inner = add_halo(window, halo, image.shape_zyx)
    labels, sums = labeler(image.crop(outer).load(), inner)
    present_labels = np.flatnonzero(sums[1:, 0]) + 1
    table = np.zeros(int(labels.max()) + 1, get_label_dtype(len(present_labels)))
    table[present_labels] = np.arange(1, len(present_labels) + 1)
    faces = {}
    for axis, (global_slice, local_slice) in enumerate(zip(window, inner, strict=True)):
        for global_index, local_index in (
            (global_slice.start, local_slice.start),
            (global_slice.stop, local_slice.stop),
        ):
            if 0 < global_index < image.shape_zyx[axis]:
                corner = [axis_slice.start for axis_slice in window]
                corner[axis] = global_index
                faces[axis, *corner] = table[
                    _find_crossing_labels(labels, inner, axis, local_index)
                ]
    components = apply_lookup_table(table, labels[inner])
    stored = zlib.compress(components.data, 3) if image.is_lazy else components
    return _LabeledTile(stored, table.dtype, sums[present_labels]), faces


def _find_crossing_labels(labels: np.ndarray, inner: Window, axis: int, index: int) -> np.ndarray:
    """Return the labels that are equal at `index - 1` and `index` along `axis`; 0 elsewhere."""
    column = labels[(*inner[:axis], slice(None), *inner[axis + 1 :])]
    before, after = np.moveaxis(column, axis, 0)[index - 1 : index + 1]
    return before * (before == after)


def _match_components(first_face: np.ndarray, second_face: np.ndarray) -> np.ndarray:
    """Return the (2, n) pairs of components that overlap in more than half of the smaller one."""
    is_overlap = (first_face > 0) & (second_face > 0)
    pairs, overlap_sizes = np.unique(
        [first_face[is_overlap], second_face[is_overlap]], axis=1, return_counts=True
    )
    smaller_sizes = np.minimum(
        _count_occurrences(pairs[0], first_face), _count_occurrences(pairs[1], second_face)
    )
    return pairs[:, overlap_sizes > smaller_sizes / 2]


def _count_occurrences(components: np.ndarray, face: np.ndarray) -> np.ndarray:
    """Return the pixel count in `face` of each of the `components`, all of which occur in it."""
    unique_components, counts = np.unique(face, return_counts=True)
    return counts[np.searchsorted(unique_components, components)]
