"""Extraction of triangle meshes from a label volume."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.image import get_nonsingleton_axes
from ..core.validation import check_memory

_WORKING_BYTES_PER_VOXEL = 12


class LabelSurface(NamedTuple):
    """The closed triangle mesh of one label."""

    label: int
    vertices: np.ndarray  #: Coordinates, of shape (n, 3).
    #: Vertex indices, of shape (m, 3). Counterclockwise from outside, for right-handed axes.
    faces: np.ndarray

    def transform(self, affine: np.ndarray) -> LabelSurface:
        """Apply a 4 x 4 `affine`. For a reflection, the winding is reversed to stay outward."""
        vertices = self.vertices @ affine[:-1, :-1].T + affine[:-1, -1]
        faces = self.faces[:, ::-1] if np.linalg.det(affine) < 0 else self.faces
        return LabelSurface(self.label, vertices, faces)


def extract_surfaces(volume: Array) -> Iterator[LabelSurface]:
    """Yield a marching cubes mesh for each positive label of `volume`, in pixel coordinates.

    A surface lies halfway between the voxels of its label and their outside neighbors.
    """
    from scipy.ndimage import find_objects
    from skimage.measure import marching_cubes
    from skimage.segmentation import relabel_sequential

    if len(get_nonsingleton_axes(volume.shape)) < 3:
        raise InputError(
            f"The shape of the labels is {volume.shape}, but a surface needs a volume. Save "
            "outlines (.zip or .geojson) instead."
        )
    check_memory(volume.size, _WORKING_BYTES_PER_VOXEL)
    sequential_labels, _, original_labels = relabel_sequential(np.asarray(volume).clip(0))
    for index, window in enumerate(find_objects(sequential_labels), 1):
        padded_mask = np.pad(sequential_labels[window] == index, 1).astype(np.float32)
        vertices, faces, _, _ = marching_cubes(
            padded_mask, 0.5, gradient_direction="ascent", method="lorensen"
        )
        offset = [axis_slice.start - 1 for axis_slice in window]
        yield LabelSurface(int(original_labels[index]), vertices + offset, faces)
