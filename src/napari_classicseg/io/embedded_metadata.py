"""JSON that is embedded in written files, for the information that their formats cannot store.

It holds the original axes and affine, the label names and the recipe.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np

from ..core.errors import InputError
from ..core.scan import Scan
from ..core.units import get_unit_ratio
from .axis_order import (
    RAS_LPS_FLIP,
    compute_xyz_affine,
    from_tzyx_order,
    get_tzyx_order,
    to_tzyx_scan,
)

#: The name of the header field that holds the JSON, and the first key of the JSON itself.
METADATA_KEY = "classicseg"
METADATA_VERSION = 1
_RELATIVE_TOLERANCE = 1e-4  #: Formats round their spacing and time step.


class StoredMetadata(TypedDict):
    """The JSON object. Its keys are a stored format, independent of `Scan`'s attribute names."""

    classicseg: int  #: The version of this format.
    axes: str
    shape: Sequence[int]
    affine: list[list[float]]
    unit: str
    plane_unit: str
    guessed_stack: bool
    anatomical: bool
    time_step: float | None
    times: Sequence[float]
    labels: bool  #: Whether the file is a label image.
    names: dict[str, str]  #: Label names, by the decimal text of the label.
    recipe: Mapping[str, object] | None


def serialize_embedded_metadata(scan: Scan, max_length: float = math.inf) -> str:
    """Return the metadata of `scan` as one line of ASCII JSON.

    While the text is longer than `max_length`, the recipe, the label names and the frame times
    are dropped, in that order.
    """
    metadata: StoredMetadata = {
        "classicseg": METADATA_VERSION,  # `is_embedded_metadata` expects this key first.
        "axes": scan.axes,
        "shape": scan.data.shape,
        "affine": scan.world_affine.tolist(),
        "unit": scan.unit,
        "plane_unit": scan.plane_unit,
        "guessed_stack": scan.guessed_stack,
        "anatomical": scan.anatomical,
        "time_step": scan.time_step,
        "times": scan.times,
        "labels": scan.holds_labels,
        "names": {str(label): name for label, name in scan.names.items()},
        "recipe": scan.recipe,
    }
    if len(json.dumps(metadata)) > max_length:
        metadata["recipe"] = None
    if len(json.dumps(metadata)) > max_length:
        metadata["names"] = {}
    if len(json.dumps(metadata)) > max_length:
        metadata["times"] = ()
    return json.dumps(metadata)


def is_embedded_metadata(content: bytes) -> bool:
    """Return whether a free-text field holds the output of `serialize_embedded_metadata`."""
    return content.startswith(b'{"%b":' % METADATA_KEY.encode())


def apply_embedded_metadata(scan: Scan, text: str) -> Scan:
    """Restore `scan` to its state before it was written, from the embedded JSON `text`.

    If another program has changed the grid since then, the file's own geometry is kept, and only
    the label names and the recipe are restored.
    """
    metadata: StoredMetadata = json.loads(text)
    version = metadata["classicseg"]
    if version > METADATA_VERSION:
        raise InputError(
            f"{scan.name} was written by a later release (metadata version {version}). Update "
            "napari-classicseg."
        )
    if metadata["labels"] and scan.data.dtype.kind in "iu":
        names = {int(label): name for label, name in metadata["names"].items()}
        scan = replace(
            scan, holds_labels=True, names=scan.names or names, recipe=metadata["recipe"]
        )
    original = _create_original_grid(metadata)
    if not _has_unchanged_grid(original, scan):
        return scan
    scan = _restore_timing(replace(scan, notices=()), metadata)
    if scan.anatomical and original.anatomical and scan.data.ndim == original.data.ndim:
        return scan
    return _restore_geometry(scan, original, metadata)


def _create_original_grid(metadata: StoredMetadata) -> Scan:
    """Return a scan with the stored geometry, whose data is a placeholder that takes no memory."""
    return Scan(
        data=np.broadcast_to(np.uint8(0), metadata["shape"]),
        axes=metadata["axes"],
        affine=np.array(metadata["affine"]),
        unit=metadata["unit"],
        plane_unit=metadata["plane_unit"],
        guessed_stack=metadata["guessed_stack"],
        anatomical=metadata["anatomical"],
    )


def _restore_timing(scan: Scan, metadata: StoredMetadata) -> Scan:
    """Apply the stored time step and frame times, unless another program changed the time step."""
    stored_time_step = metadata["time_step"]
    if (
        scan.time_step
        and stored_time_step
        and not np.isclose(scan.time_step, stored_time_step, _RELATIVE_TOLERANCE)
    ):
        return replace(scan, times=())
    return replace(scan, times=tuple(metadata["times"]), time_step=stored_time_step)


def _restore_geometry(scan: Scan, original: Scan, metadata: StoredMetadata) -> Scan:
    """Transpose `scan` to the axes of `original`, and apply the stored affine and units."""
    to_tzyx = get_tzyx_order(scan.axes)
    to_original = np.argsort(get_tzyx_order(original.axes))
    levels = scan.levels if len(to_tzyx) == original.data.ndim else ()
    return replace(
        scan,
        data=from_tzyx_order(scan.data.transpose(*to_tzyx), original.axes, original.data.shape),
        levels=[level.transpose(*to_tzyx).transpose(*to_original) for level in levels],
        pyramid=(),
        axes=original.axes,
        affine=original.affine,
        unit=metadata["unit"],
        plane_unit=metadata["plane_unit"],
        guessed_stack=metadata["guessed_stack"],
        anatomical=metadata["anatomical"],
    )


def _has_unchanged_grid(original: Scan, current: Scan) -> bool:
    """Return whether the file's own header, read as `current`, still agrees with `original`."""
    if "c" in current.axes:
        return False
    original_tzyx = to_tzyx_scan(original)
    current_tzyx = to_tzyx_scan(replace(current, levels=(), pyramid=()))
    current_shape = tuple(length for length in current_tzyx.data.shape if length > 1)
    if np.squeeze(original_tzyx.data).shape != current_shape:
        return False
    if current.anatomical:
        return _has_same_affine(original, current)
    unit_ratio = get_unit_ratio(original.unit, current.unit) or 1
    plane_spacing = np.multiply(original_tzyx.spacing[-2:], unit_ratio)
    if not np.allclose(plane_spacing, current_tzyx.spacing[-2:], rtol=_RELATIVE_TOLERANCE, atol=0):
        return False
    return _has_same_slice_distance(original_tzyx, current_tzyx)


def _has_same_affine(original: Scan, current: Scan) -> bool:
    """Compare the xyz affines, to a thousandth of a pixel. `current` is anatomical."""
    columns = [*range(len(original.shape)), 3]
    original_affine = compute_xyz_affine(original, current.unit)[:3, columns]
    current_affine = compute_xyz_affine(current)[:3, columns]
    candidates = [original_affine]
    if not original.anatomical:  # ITK's formats store such an image along the LPS axes.
        candidates.append(RAS_LPS_FLIP[:3, :3] @ original_affine)
    absolute_tolerance = 1e-3 * min(current.spacing)
    return any(
        np.allclose(candidate, current_affine, _RELATIVE_TOLERANCE, absolute_tolerance)
        for candidate in candidates
    )


def _has_same_slice_distance(original: Scan, current: Scan) -> bool:
    """Compare two results of `to_tzyx_scan`. Returns True if either has no slice distance."""
    is_planar = any(len(scan.shape) < 3 or scan.shape[0] == 1 for scan in (original, current))
    if current.guessed_stack or is_planar:
        return True
    distances = [original.spacing[0] * (get_unit_ratio(original.unit, current.unit) or 1)]
    if original.guessed_stack or original.plane_unit:
        # A guessed distance is omitted from an ImageJ TIFF, where the default is 1.
        distances.append(1.0)
    return bool(np.isclose(distances, current.spacing[0], rtol=_RELATIVE_TOLERANCE, atol=0).any())
