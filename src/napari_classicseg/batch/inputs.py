"""The inputs of a batch, and how their images and companion files are read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, get_args

import numpy as np
from pydantic import BaseModel, Field

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.notices import QualityWarning, get_warnings
from ..core.scan import Scan
from ..core.units import LENGTH_UNITS, PIXEL_UNIT, get_unit_symbol
from ..io.alignment import LabelRole, read_onto, resample_scan
from ..io.discovery import read
from ..io.registry import ImageFile
from ..pipeline.nodes import OTHER_IMAGE

#: Identifies an input on disk: its `paths` and its `series`.
type InputLocation = tuple[tuple[Path, ...], int]

_LABEL_ROLES_BY_SETTING: dict[str, LabelRole] = {role: role for role in get_args(LabelRole)}


class BatchInput(BaseModel, frozen=True, validate_by_name=True):
    """One image of a batch: a series of one file, or of one file per channel.

    It is stored in batch records, where a field's alias is its JSON key.
    """

    name: str  #: Name in the tables: the path relative to the searched directory.
    stem: str  #: Prefix of the output file names: the relative path without its extension.
    paths: tuple[Path, ...]  #: One path per entry of `channels`, or a single path.
    #: For each of `paths`, all files that its image is read from, such as DICOM slices.
    parts: tuple[tuple[Path, ...], ...]
    series: int = 0
    #: Whether the files are the slices in a directory, after which the input is named.
    is_directory: Annotated[bool, Field(alias="is_folder")] = False
    channels: tuple[str, ...] = ()  #: Channel names, if each channel is a separate file.
    columns: dict[str, str] = {}  #: Extra table columns, from a name pattern or a plate's well.
    companions: dict[str, Path] = {}  #: The image's mask, scribbles or labels, by setting name.
    problem: str = ""  #: Error message, if the input cannot be processed.
    skipped: bool = False  #: The file is not part of the batch, so `problem` is not a failure.

    @property
    def files(self) -> list[Path]:
        return [file for files in self.parts for file in files]

    @property
    def directory(self) -> Path:
        """The directory that contains the input's file, or its directory of slices."""
        return self.paths[0].parents[1 if self.is_directory else 0]

    @property
    def location(self) -> InputLocation:
        return self.paths, self.series

    @property
    def exists(self) -> bool:
        return all(path.exists() for path in self.files)

    def without_companions(self) -> BatchInput:
        return self.model_copy(update={"companions": {}})


class ReadOverrides(BaseModel, frozen=True):
    """User settings that replace missing or wrong file metadata. Stored in batch records."""

    axes: str | None = None
    spacing: tuple[float, ...] | None = None  #: Pixel size at the finest pyramid level.
    unit: str | None = None  #: Unit of `spacing`, of files that specify none, and of the tables.
    level: int = 0  #: Pyramid level, where 0 is the finest.

    def read(self, batch_input: BatchInput) -> tuple[Scan, dict[str, Array]]:
        """Return the image, and its companion arrays on the same grid by setting name."""
        scan = self._read_image(batch_input)
        # Companions are aligned first, as they have the image file's spacing even if it is wrong.
        companions = {
            key: _read_companion(key, path, scan, batch_input.series)
            for key, path in batch_input.companions.items()
        }
        warnings = [
            warning
            for companion in companions.values()
            for warning in get_warnings(companion.notices)
        ]
        scan = self._apply_spacing_and_unit(scan)
        scan = replace(scan, notices=(*scan.notices, *warnings))
        return scan, {key: companion.data for key, companion in companions.items()}

    def _read_image(self, batch_input: BatchInput) -> Scan:
        """Read the input at `level` with `axes` applied, joining separate channel files."""
        name = Path(batch_input.stem).name
        scans = [
            ImageFile(path, name, files, batch_input.series).read(self.level).corrected(self.axes)
            for path, files in zip(batch_input.paths, batch_input.parts, strict=True)
        ]
        return _stack_channels(scans, batch_input.channels) if batch_input.channels else scans[0]

    def _apply_spacing_and_unit(self, scan: Scan) -> Scan:
        unit = get_unit_symbol(self.unit) if self.unit else self.unit
        if self.spacing:
            scan = scan.corrected(spacing=self.spacing)
            level_spacing = np.multiply(scan.spacing, scan.full_shape) / scan.shape
            return scan.corrected(spacing=level_spacing.tolist() if self.level else None, unit=unit)
        if not unit or scan.unit in LENGTH_UNITS or scan.plane_unit:
            return scan  # The file's unit stays, and only the tables are converted.
        if scan.unit == PIXEL_UNIT and unit != PIXEL_UNIT:
            warning = QualityWarning(
                f"The file specifies no pixel size, so 1 {unit} per pixel was assumed. Set the "
                "spacing."
            )
            scan = replace(scan, notices=(*scan.notices, warning))
        return scan.corrected(unit=unit)


def _stack_channels(scans: Sequence[Scan], channel_names: tuple[str, ...]) -> Scan:
    """Return one scan with `scans` on a last channel axis, resampled to the grid of the first."""
    channels = [_to_single_channel(scan) for scan in scans]
    reference = channels[0]
    arrays = []
    for name, channel in zip(channel_names, channels, strict=True):
        aligned = channel
        if channel is not reference:
            aligned = resample_scan(channel, reference, interpolate=True)
        if aligned.data.shape != reference.data.shape:
            raise InputError(
                f"The channel {name} has the shape {channel.data.shape}, but {channel_names[0]} "
                f"has {reference.data.shape}. All channel files must have the same frames."
            )
        arrays.append(aligned.data)
    return replace(
        reference,
        data=np.stack(arrays, axis=-1),
        axes=reference.axes + "c",
        channel_names=channel_names,
        levels=(),
        notices=tuple(dict.fromkeys(notice for scan in channels for notice in scan.notices)),
    )


def _to_single_channel(scan: Scan) -> Scan:
    """Drop the channel axis, taking the maximum of RGB. Other multichannel scans are an error."""
    if scan.channel_count == 1:
        return scan.select_channel(0)
    if not scan.rgb:
        raise InputError(
            f"A file of {scan.name} has {scan.channel_count} channels, but only single-channel "
            "files can be joined. Process such files without joining them."
        )
    notice = "A channel was saved as RGB, so the maximum of its color components was used."
    gray = scan.with_labels(scan.data.max(scan.axes.index("c")))
    return replace(gray, notices=(*scan.notices, notice))


def _read_companion(key: str, path: Path, scan: Scan, series: int) -> Scan:
    """Read the file of the setting `key` onto the grid of `scan`."""
    if key == OTHER_IMAGE:
        return resample_scan(read(path), scan, interpolate=True)
    role = _LABEL_ROLES_BY_SETTING.get(key, "labels")
    # All series of a patient have one world space, so a single segmentation applies to each.
    return read_onto(path, scan, role, 0 if scan.anatomical else series)
