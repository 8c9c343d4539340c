"""`LayerMetadata`: the meaning of a layer's axes, and the position of its pixels in its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Layer
from napari.utils.transforms import CompositeAffine

from ...core.arrays import Array
from ...core.errors import InputError
from ...core.scan import Scan
from ...core.units import LENGTH_UNITS, PIXEL_UNIT, get_unit_ratio, get_unit_symbol
from ...io.registry import ImageFile
from .builtin_reader_recovery import recover_file_metadata

if TYPE_CHECKING:
    from pint import Unit

METADATA_KEY = "classicseg"  #: The key of the `LayerMetadata` in `layer.metadata`.
#: Holds the layer shape for which the file gave no metadata, so that it is not read again.
_FAILED_RECOVERY_KEY = "classicseg looked up"
_AXIS_CODES_BY_LABEL = {
    **{code: code for code in "tczyx"},
    "time": "t",
    "frame": "t",
    "channel": "c",
}
#: The fields that are copied between `LayerMetadata` and `Scan`, which both have them.
_SHARED_SCAN_FIELDS = (
    "unit",
    "header",
    "time_step",
    "times",
    "anatomical",
    "channel_names",
    "notices",
    "guessed_stack",
    "plane_unit",
    "pyramid",
    "level",
    "acquired",
)


@dataclass(frozen=True, eq=False)
class LayerMetadata:
    """What a file or the user specifies about a layer, beyond napari's own attributes.

    The fields in `_SHARED_SCAN_FIELDS` have the same meaning as in `Scan`.
    """

    axes: str  #: One axis code per layer axis.
    #: The layer's shape. Users copy metadata between layers, so it applies only if this matches.
    shape: tuple[int, ...]
    file_axes: str = ""  #: The axis order in the file, if the layer displays another.
    #: The scan's true affine. With `unit`, it is valid while the layer's transform equals `matrix`.
    affine: np.ndarray | None = None
    unit: str = PIXEL_UNIT
    matrix: np.ndarray | None = None
    header: object = None
    time_step: float | None = None
    times: tuple[float, ...] = ()
    anatomical: bool = False
    channel_names: tuple[str, ...] = ()  #: Only those of the channels that the layer shows.
    notices: tuple[str, ...] = ()
    #: The first axis may be slices or frames. A dock asks, and calls `reinterpret_axes`.
    guessed_stack: bool = False
    plane_unit: str = ""
    pyramid: tuple[tuple[int, ...], ...] = ()
    level: int = 0
    acquired: Array | None = field(default=None, repr=False)  #: In the file's axis order.
    path: Path | None = None  #: The file that the layer, or its source image, was read from.
    series: int = 0  #: The index of the image in that file.
    channel: int | None = None  #: The index of the file's channel that the layer shows.
    has_file_affine: bool = False  #: `affine` is from a file, so it is comparable with other files.
    overridden: frozenset[str] = frozenset()  #: What the user has changed: "axes", "spacing".
    rgb: bool | None = None  #: Whether the channels are colors. None accepts napari's guess.
    #: The array that napari's reader returned, and the correct values to use instead of it.
    data_override: tuple[Array, Array] | None = field(default=None, repr=False)

    @classmethod
    def from_scan(
        cls, scan: Scan, image_file: ImageFile | None = None, **layer_fields: Any
    ) -> LayerMetadata:
        """Copy the metadata of `scan`. `layer_fields` must include `axes` and `shape`."""
        fields = _get_shared_fields(scan)
        if image_file:
            fields |= {"path": image_file.path, "series": image_file.series}
        return cls(affine=scan.world_affine, **(fields | layer_fields))

    def create_scan(self, data: Array, axes: str, **scan_fields: Any) -> Scan:
        """Return a scan of `data` with this metadata. `scan_fields` add or replace fields."""
        return Scan(data, axes, self.affine, **(_get_shared_fields(self) | scan_fields))

    def matches_transform(self, layer: Layer) -> bool:
        """Return whether `layer` has not been moved or rescaled since this was recorded."""
        if self.matrix is None:
            return False
        return np.allclose(self.matrix, get_world_matrix(layer), rtol=1e-6, atol=0)

    @property
    def scan_axis_order(self) -> list[int]:
        """The indices of the layer's axes in the order in which methods and recipes see them."""
        return sorted(range(len(self.axes)), key=lambda axis: self.file_axes.find(self.axes[axis]))


def _get_shared_fields(source: Scan | LayerMetadata) -> dict[str, Any]:
    return {name: getattr(source, name) for name in _SHARED_SCAN_FIELDS}


def get_layer_shape(layer: Layer, level: int = 0) -> tuple[int, ...]:
    """Return the shape of a pyramid `level` of `layer`, without an RGB axis."""
    return tuple(map(int, layer.level_shapes[level][: layer.ndim]))


def get_napari_unit(unit: str) -> str:
    """Return napari's name for a unit symbol, or "pixel" if it is not a length."""
    return LENGTH_UNITS[unit][1] if unit in LENGTH_UNITS else "pixel"


def get_base_transform(layer: Layer) -> CompositeAffine:
    """Return the scale, translation, rotation and shear of `layer`, without its `affine`."""
    return CompositeAffine(layer.scale, layer.translate, rotate=layer.rotate, shear=layer.shear)


def get_world_matrix(layer: Layer, units: Sequence[Unit] | None = None) -> np.ndarray:
    """Return the homogeneous matrix from the data coordinates of `layer` to the world.

    The world coordinates are in `units` where those are given and convertible, and else in the
    layer's. `units` are aligned with the last axes.
    """
    matrix = layer.affine.affine_matrix @ get_base_transform(layer).affine_matrix
    unit_pairs = zip(layer.units[::-1], (units or ())[::-1], strict=False)
    for offset, (layer_unit, target_unit) in enumerate(unit_pairs):
        ratio = get_unit_ratio(get_unit_symbol(layer_unit), get_unit_symbol(target_unit))
        matrix[-2 - offset] *= ratio or 1
    return matrix


def get_layer_metadata(layer: Layer) -> LayerMetadata:
    """Return the metadata stored in `layer`, or else that of its file or its axis labels.

    Metadata that is read from the file is cached in `layer.metadata`.
    """
    stored = layer.metadata.get(METADATA_KEY)
    if isinstance(stored, LayerMetadata) and stored.shape == get_layer_shape(layer):
        return stored
    recovered = read_metadata_from_file(layer)
    if recovered is None:
        return _infer_from_axis_labels(layer)
    layer.metadata = {**layer.metadata, METADATA_KEY: recovered}
    return recovered


def _infer_from_axis_labels(layer: Layer) -> LayerMetadata:
    """Take axis codes from units and labels. Other axes are x, y, z from the last, and then t."""
    has_time_unit = [unit.is_compatible_with("second") for unit in layer.units]
    codes = [
        "t" if is_time else _AXIS_CODES_BY_LABEL.get(str(label).lower(), "")
        for label, is_time in zip(layer.axis_labels, has_time_unit, strict=True)
    ]
    unused_codes = [code for code in "zyx" if code not in codes]
    for axis in reversed(range(layer.ndim)):
        if not codes[axis]:
            codes[axis] = unused_codes.pop() if unused_codes else "t"
    time_step = None
    if sum(has_time_unit) == 1:
        time_axis = has_time_unit.index(True)
        time_step = float((layer.scale[time_axis] * layer.units[time_axis]).m_as("second"))
    return LayerMetadata("".join(codes), get_layer_shape(layer), time_step=time_step)


def read_metadata_from_file(layer: Layer) -> LayerMetadata | None:
    """Read the axes, spacing and calibration that napari's built-in reader dropped from `layer`.

    Returns None for a layer of another origin, or if its file does not match it.
    """
    if layer.source.reader_plugin != "napari" or not layer.source.path:
        return None
    shape = get_layer_shape(layer)
    if layer.metadata.get(_FAILED_RECOVERY_KEY) == shape:
        return None
    recovered = recover_file_metadata(Path(layer.source.path), layer)
    if recovered is None:
        layer.metadata = {**layer.metadata, _FAILED_RECOVERY_KEY: shape}
        return None
    scan = recovered.scan
    is_reoriented = scan.anatomical or recovered.axes != recovered.file_axes
    return LayerMetadata.from_scan(
        scan,
        recovered.image_file,
        axes=recovered.axes,
        shape=shape,
        file_axes=recovered.file_axes if is_reoriented else "",
        matrix=np.eye(layer.ndim + 1),
        has_file_affine=True,
        rgb=scan.rgb if scan.channel_count > 1 else None,
        data_override=None if recovered.values is None else (layer.data, recovered.values),
    )


def reinterpret_axes(layer: Layer, axes: str) -> LayerMetadata:
    """Return the metadata of `layer` with the axis codes `axes`, without modifying the layer.

    Axes that stay spatial keep their spacing. Passing the current codes confirms them, which
    clears `guessed_stack`. Raises `InputError` if `axes` is invalid for the layer.
    """
    metadata = get_layer_metadata(layer)
    overridden = metadata.overridden | {"axes"}
    placeholder = np.broadcast_to(0, metadata.shape)
    old_layout = Scan(placeholder, metadata.axes)
    new_layout = Scan(placeholder, axes)  # Validates `axes`.
    if (
        old_layout.spatial_axes == new_layout.spatial_axes
        and old_layout.spatial_axis_codes == new_layout.spatial_axis_codes
    ):
        scan = metadata.create_scan(placeholder, metadata.axes).corrected(axes)
        return replace(metadata, axes=axes, overridden=overridden, **_get_shared_fields(scan))
    if metadata.anatomical:
        raise InputError(
            "The spatial axes of a scan of a patient are fixed. Only t and c can be swapped."
        )

    # Starting from the file restores the spacing of an axis that becomes spatial again.
    if "spacing" not in overridden:
        metadata = read_metadata_from_file(layer) or metadata
    scan = metadata.create_scan(placeholder, metadata.axes).corrected(axes)
    return replace(
        metadata,
        axes=axes,
        overridden=overridden,
        file_axes="",
        affine=scan.affine,
        matrix=None if metadata.file_axes else metadata.matrix,
        **_get_shared_fields(scan),
    )
