"""Session files: NumPy's .npz with one JSON text and the arrays that it names, without pickle."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import ConfigDict, Field

from ..core.errors import InputError
from ..core.method_call import SettingsDict
from ..io.atomic_write import write_atomically
from ..pipeline.recipe.json_file import (
    REFERENCE_KEYS,
    find_step_renames,
    rename_colliding_steps,
    serialize_step,
)
from ..pipeline.serialization import from_json_data
from ..pipeline.step import RecipeStep, check_links, validate_model
from .edits import Edit
from .state import Annotations, WorkspaceState

FORMAT_VERSION = 1
SESSION_SUFFIX = ".classicseg"


@dataclass(frozen=True)
class StoredImage:
    """An image that has annotations, or that was open. The field names are JSON keys."""

    key: str  #: Its annotation key.
    shape: tuple[int, ...]
    #: Its file, and those of any joined channels. They are stored relative to the directory of the
    #: session file. Empty for an array.
    paths: tuple[str, ...] = ()
    series: int = 0
    reading: SettingsDict = field(default_factory=dict)  #: The user's read overrides.


@dataclass(frozen=True)
class _StoredAnnotations:
    """The schema of one step's annotations on one image. The aliases are the JSON keys."""

    image_key: Annotated[str, Field(alias="image")]
    step_name: Annotated[str, Field(alias="step")]
    coordinates: Annotated[dict[str, object], Field(alias="places")]
    #: For each input key, the name of its array in the archive.
    array_names: Annotated[dict[str, str], Field(alias="arrays")]
    edits: tuple[Edit, ...]
    is_learned: Annotated[bool, Field(alias="learned")]


@dataclass(frozen=True)
class _SessionContent:
    """The schema of the JSON text. The field names are its keys, which error messages list."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    format: Literal[1]
    steps: tuple[RecipeStep, ...]
    unnamed: tuple[str, ...]
    unit: str | None
    shared_fit: bool
    ratios: dict[str, tuple[str, str]]
    selected: str
    images: tuple[StoredImage, ...]  #: The image that was open is first.
    marks: tuple[_StoredAnnotations, ...]
    main: str | None = None


@dataclass(frozen=True)
class Session:
    """The content of a session file, in memory."""

    state: WorkspaceState
    selected_name: str
    images: tuple[StoredImage, ...]  #: With absolute paths. The image that was open is first.
    notices: tuple[str, ...] = ()  #: What was changed when the file was opened.

    def with_image_key(self, old_key: str, new_key: str) -> Session:
        """Return the session with the annotations of one image moved to another key."""
        return replace(self, state=self.state.with_image_key(old_key, new_key))


def save_session(session: Session, path: Path) -> None:
    """Write `session` atomically, with its image paths relative to the directory of `path`."""
    state = session.state
    stored_annotations, arrays = _serialize_annotations(state)
    content = {
        "format": FORMAT_VERSION,
        "steps": [serialize_step(step) for step in state.steps],
        "unnamed": sorted(state.unnamed_steps),
        "unit": state.unit,
        "shared_fit": state.shared_fit,
        "ratios": dict(state.ratios),
        "main": state.main,
        "selected": session.selected_name,
        "images": [_serialize_image(image, path.parent) for image in session.images],
        "marks": stored_annotations,
    }
    json_bytes = np.frombuffer(json.dumps(content).encode(), np.uint8)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        np.savez_compressed(stream, work=json_bytes, allow_pickle=False, **arrays)


def _serialize_annotations(
    state: WorkspaceState,
) -> tuple[list[dict[str, object]], dict[str, np.ndarray]]:
    """Return the JSON data of all annotations, and the arrays that it refers to, by name."""
    entries: list[dict[str, object]] = []
    arrays: dict[str, np.ndarray] = {}
    for (image_key, step_name), annotations in state.annotations.items():
        coordinates = {}
        array_names = {}
        for key, value in annotations.values.items():
            if hasattr(value, "shape"):
                array_names[key] = f"array {len(arrays)}"
                arrays[array_names[key]] = value
            else:
                coordinates[key] = value
        entries.append(
            {
                "image": image_key,
                "step": step_name,
                "places": coordinates,
                "arrays": array_names,
                "edits": annotations.edits,
                "learned": annotations.is_learned,
            }
        )
    return entries, arrays


def _serialize_image(image: StoredImage, directory: Path) -> dict[str, object]:
    return vars(image) | {"paths": [_to_relative_path(path, directory) for path in image.paths]}


def load_session(path: Path) -> Session:
    """Read a session file, or raise an `InputError` if it is damaged or has a newer format."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            data = json.loads(archive["work"].tobytes())
            _check_format_version(data["format"], path)
            return _restore_session(data, archive, path.absolute().parent)
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and json each have their own error types.
        raise InputError(
            f"{path.name} is no saved work, or is damaged ({error}). Open a backup copy."
        ) from error


def _check_format_version(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path.name} has format {version}, but this release reads up to {FORMAT_VERSION}. "
            "Upgrade napari-classicseg."
        )


def _restore_session(
    data: Mapping[str, object], arrays: Mapping[str, np.ndarray], directory: Path
) -> Session:
    """Validate the JSON `data` of a session file in `directory`, and attach its `arrays`."""
    renames = find_step_renames(data)
    data, notices = rename_colliding_steps(data, (*REFERENCE_KEYS, "selected", "unnamed"))
    content = validate_model(_SessionContent, data, "saved work")
    steps = tuple(map(_deserialize_settings, content.steps))
    check_links(steps)
    annotations = {}
    for stored in content.marks:
        step_name = renames.get(stored.step_name, stored.step_name)
        values = stored.coordinates | {
            key: arrays[array_name] for key, array_name in stored.array_names.items()
        }
        annotations[stored.image_key, step_name] = Annotations(
            values, stored.edits, stored.is_learned
        )
    state = WorkspaceState(
        steps=steps,
        annotations=annotations,
        unit=content.unit,
        shared_fit=content.shared_fit,
        ratios=content.ratios,
        unnamed_steps=frozenset(content.unnamed),
        main=content.main,
    )
    referenced_names = {content.selected, *(step_name for _, step_name in annotations)} - {""}
    unknown_names = referenced_names.difference(state.names)
    if unknown_names:
        raise ValueError(f"it refers to the missing step {min(unknown_names)!r}")
    images = tuple(_resolve_paths(image, directory) for image in content.images)
    return Session(state, content.selected, images, notices)


def _deserialize_settings(step: RecipeStep) -> RecipeStep:
    """Decode a step's settings. Unlike in a recipe, required settings may still be missing."""
    setting_specs = step.method_spec.settings
    unknown_keys = step.settings.keys() - setting_specs.keys()
    if unknown_keys:
        raise InputError(
            f"{step.method} has no setting `{min(unknown_keys)}`. Upgrade napari-classicseg."
        )
    settings = {
        key: from_json_data(setting_specs[key], value) for key, value in step.settings.items()
    }
    return replace(step, settings=settings)


def _resolve_paths(image: StoredImage, directory: Path) -> StoredImage:
    return replace(image, paths=tuple(os.path.normpath(directory / path) for path in image.paths))


def _to_relative_path(path: str, directory: Path) -> str:
    """Return `path` relative to `directory`, so that a study can be moved with its session file.

    A path on another drive stays absolute.
    """
    is_same_drive = Path(path).anchor == directory.absolute().anchor
    return Path(os.path.relpath(path, directory) if is_same_drive else path).as_posix()
