"""Reads and writes recipe JSON. Model weights are stored in adjacent safetensors files."""

import base64
import hashlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path

from ...core.errors import InputError
from ...io.atomic_write import write_atomically
from ..serialization import (
    INLINE_WEIGHTS_KEY,
    WEIGHTS_FILE_KEY,
    decode_base64,
    replace_tagged_values,
    to_json_data,
)
from ..step import RecipeStep, rename_reference
from ..step_names import describe_renames, plan_renames

FORMAT_VERSION = 3
REFERENCE_KEYS = ("ratios", "main")  #: The top-level keys whose values name steps.


def migrate_content(data: object) -> dict[str, object]:
    """Return the content of a recipe of any released format as that of the current format."""
    content = data if isinstance(data, Mapping) else {}
    version = content.get("format")
    if not isinstance(version, int | float) or isinstance(version, bool) or not version >= 1:
        raise InputError(
            f'This is not a recipe: it has no "format" number such as {FORMAT_VERSION}. Save one '
            "from a dock."
        )
    if version > FORMAT_VERSION:
        raise InputError(
            f"The recipe has format {version}, but this release reads up to {FORMAT_VERSION}. "
            "Upgrade napari-classicseg."
        )
    # Each format only adds optional keys to the one before.
    return {key: value for key, value in content.items() if key != "format"}


def find_step_renames(content: Mapping[str, object]) -> dict[str, str]:
    """Return the replacement for each colliding step name in unvalidated stored content."""
    steps = content.get("steps")
    if not isinstance(steps, list | tuple):
        return {}
    names = [step.get("name") for step in steps if isinstance(step, Mapping)]
    return plan_renames([name for name in names if isinstance(name, str)])


def rename_colliding_steps(
    content: Mapping[str, object], reference_keys: Collection[str] = REFERENCE_KEYS
) -> tuple[dict[str, object], tuple[str, ...]]:
    """Return stored content with its colliding steps and their references renamed, and notices.

    `content` is not validated yet. Malformed parts pass through, so that validation reports them.
    """
    renames = find_step_renames(content)
    renamed_content = dict(content)
    if not renames:
        return renamed_content, ()

    def rename_references(value: object) -> object:
        if isinstance(value, Mapping):
            return {key: rename_references(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [rename_references(item) for item in value]
        return rename_reference(value, renames) if isinstance(value, str) else value

    def rename_step(step: object) -> object:
        if not isinstance(step, Mapping):
            return step
        references = {key: step[key] for key in ("name", "inputs") if key in step}
        return dict(step) | {key: rename_references(value) for key, value in references.items()}

    steps = content["steps"]
    assert isinstance(steps, list | tuple)  # Otherwise there are no renames.
    renamed_content["steps"] = [rename_step(step) for step in steps]
    for key in content.keys() & reference_keys:
        renamed_content[key] = rename_references(content[key])
    return renamed_content, describe_renames(renames)


def serialize_step(step: RecipeStep) -> dict[str, object]:
    """Return a step as JSON data, without the keys of its empty fields."""
    setting_specs = step.method_spec.settings
    entries = {
        "name": step.name,
        "method": step.method,
        "channel": step.channel,
        "inputs": dict(step.inputs) or None,
        "given": list(step.given) or None,
        "settings": {
            key: to_json_data(setting_specs[key], value) for key, value in step.settings.items()
        },
        "calibration": dict(step.calibration) or None,
        "relabel": {str(label): new_label for label, new_label in step.relabel.items()} or None,
        "classes": {str(label): name for label, name in step.classes.items()} or None,
    }
    return {key: value for key, value in entries.items() if value is not None}


def read_json(path: Path) -> object:
    """Return the unvalidated content of a recipe file, with the files of its weights inlined."""

    def read_weights(file_name: object) -> dict[str, str]:
        weights_path = path.with_name(Path(str(file_name)).name)
        if not weights_path.is_file():
            raise InputError(
                f"The recipe {path} needs {weights_path.name} in the same directory. Copy that too."
            )
        return {INLINE_WEIGHTS_KEY: base64.b64encode(weights_path.read_bytes()).decode()}

    try:
        data = json.loads(path.read_bytes(), object_pairs_hook=_reject_duplicate_keys)
        return replace_tagged_values(data, WEIGHTS_FILE_KEY, read_weights)
    except InputError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"The recipe {path} cannot be read as JSON: {error}") from error


def write_json(data: Mapping[str, object], path: Path) -> None:
    """Write a recipe's content atomically, moving any inline weights into adjacent files."""

    def write_weights(encoded_weights: object) -> dict[str, str]:
        # New weights get a new file name, so the old recipe stays valid until it is replaced.
        content = decode_base64(encoded_weights)
        file_name = f"{path.stem}.{hashlib.sha256(content).hexdigest()[:8]}.safetensors"
        with write_atomically(path.with_name(file_name)) as temporary_path:
            temporary_path.write_bytes(content)
        return {WEIGHTS_FILE_KEY: file_name}

    stored_data = replace_tagged_values(data, INLINE_WEIGHTS_KEY, write_weights)
    text = json.dumps(stored_data, indent=2, ensure_ascii=False)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text + "\n", encoding="utf-8")


def _reject_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Build a JSON object. By default, `json` would silently keep the last value of a key."""
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f'the key "{key}" occurs twice; keep one.')
        mapping[key] = value
    return mapping
