"""Conversions to the axis orders of file formats: t, z, y, x (microscopy) and x, y, z, t (MRI)."""

from dataclasses import replace

import numpy as np

from ..core.arrays import Array
from ..core.scan import Scan, create_scale_affine
from ..core.units import get_unit_ratio

#: Converts in both directions between the world axes of an anatomical `Scan` (right, anterior,
#: superior) and those of DICOM and ITK (left, posterior, superior).
RAS_LPS_FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])


def get_tzyx_order(axes: str) -> list[int]:
    """Return the permutation that sorts `axes`, which has no channel axis, as t, z, y, x."""
    return sorted(range(len(axes)), key=lambda axis: "tzyx".index(axes[axis]))


def from_tzyx_order(data: Array, axes: str, shape: tuple[int, ...]) -> Array:
    """Rearrange `data`, whose values are in t, z, y, x order, to the given `axes` and `shape`."""
    order = get_tzyx_order(axes)
    return data.reshape([shape[axis] for axis in order]).transpose(*np.argsort(order))


def to_tzyx_scan(scan: Scan) -> Scan:
    """Convert a scan without a channel axis to the layout of TIFF and OME-Zarr.

    The result has the axes (t,) (z,) y, x, with all time axes merged, and no rotation.
    """
    spatial_order = get_tzyx_order(scan.spatial_axis_codes)
    shape = [scan.shape[axis] for axis in spatial_order]
    axes = "zyx"[-len(spatial_order) :]
    if scan.time_shape:
        shape = [scan.frame_count, *shape]
        axes = "t" + axes
    origin = None if scan.anatomical else scan.world_affine[spatial_order, -1]
    return replace(
        scan,
        data=scan.data.transpose(*get_tzyx_order(scan.axes)).reshape(shape),
        axes=axes,
        affine=create_scale_affine([scan.spacing[axis] for axis in spatial_order], origin),
        anatomical=False,
        pyramid=tuple(tuple(level[axis] for axis in spatial_order) for level in scan.pyramid),
    )


def compute_xyz_affine(scan: Scan, unit: str | None = None) -> np.ndarray:
    """Return the 4 x 4 affine from pixel indices (x, y, z) to world coordinates (x, y, z).

    Lengths are converted to `unit` if possible. For a 2-D scan, the z column is the unit normal.
    """
    columns = get_tzyx_order(scan.spatial_axis_codes)[::-1]
    rows = [0, 1, 2] if scan.anatomical else columns
    unit_ratio = get_unit_ratio(scan.unit, unit or scan.unit) or 1
    reordered_affine = scan.world_affine[np.ix_(rows, [*columns, -1])] * unit_ratio
    xyz_affine = np.eye(4)
    xyz_affine[np.ix_(range(len(rows)), [*range(len(columns)), 3])] = reordered_affine
    if len(columns) == 2:
        normal = np.cross(xyz_affine[:3, 0], xyz_affine[:3, 1])
        xyz_affine[:3, 2] = normal / np.linalg.norm(normal)
    return xyz_affine


def to_xyz_array(scan: Scan) -> np.ndarray:
    """Load a scan without a channel axis as an array on the axes x, y, z and, if present, t."""
    data = np.asarray(to_tzyx_scan(scan).data).T
    if len(scan.shape) == 2:
        data = data[:, :, None]
    return data


def select_affine_columns(xyz_affine: np.ndarray, axes: str) -> np.ndarray:
    """Return the columns of a 4 x 4 xyz affine for the spatial `axes`, then its translation."""
    spatial_columns = ["xyz".index(axis_code) for axis_code in axes if axis_code in "xyz"]
    return xyz_affine[:, [*spatial_columns, 3]]
