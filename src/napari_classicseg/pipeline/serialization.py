"""Converts the values of settings to JSON data and back."""

import base64
import math
from collections.abc import Callable, Mapping
from typing import TypeGuard

import numpy as np

from ..core.errors import InputError
from ..core.method_call import ModelWeights
from ..core.result import get_label_dtype
from ..core.settings import Role, Setting
from ..core.validation import as_labels, check_memory

#: `ModelWeights` are stored as a mapping with one key. Under this key are their bytes in base 64.
INLINE_WEIGHTS_KEY = "safetensors"
#: Under this key is the name of the file that holds the weights.
WEIGHTS_FILE_KEY = "safetensors file"


def to_json_data(setting: Setting, value: object) -> object:
    """Return the value of a setting as JSON data. A label image is run-length encoded."""
    if setting.role is not Role.ARRAY or value is None:
        return _encode_value(value)
    if setting.name == "probabilities":
        raise InputError(
            "A recipe cannot hold `probabilities`. Leave them out, and give them when you run it."
        )
    array = np.asarray(value)
    if setting.name == "fit_region":
        array = array != 0
    return _encode_runs(as_labels(array, setting.name))


def from_json_data(setting: Setting, value: object) -> object:
    """Invert `to_json_data`. A value that is already decoded is returned unchanged."""
    if setting.role is Role.MODEL:
        return replace_tagged_values(value, INLINE_WEIGHTS_KEY, _decode_weights)
    if setting.role is Role.ARRAY and isinstance(value, Mapping):
        return _decode_runs(value, setting.name)
    return value


def replace_tagged_values(data: object, tag: str, convert: Callable[[object], object]) -> object:
    """Return nested mappings with each `{tag: value}` replaced by `convert(value)`.

    Lists are searched only if they start with a mapping, which skips long lists of numbers.
    """
    if isinstance(data, list) and data and isinstance(data[0], dict):
        return [replace_tagged_values(item, tag, convert) for item in data]
    if not isinstance(data, dict) or isinstance(data, ModelWeights):
        return data
    if list(data) == [tag]:
        return convert(data[tag])
    return {key: replace_tagged_values(item, tag, convert) for key, item in data.items()}


def _encode_runs(labels: np.ndarray) -> dict[str, list[int]]:
    """Return the shape of `labels`, and the value and the length of each run in C order."""
    flat_labels = labels.reshape(-1)
    run_starts = np.append(0, np.flatnonzero(flat_labels[1:] != flat_labels[:-1]) + 1)
    return {
        "shape": list(labels.shape),
        "values": flat_labels[run_starts].tolist(),
        "lengths": np.diff(run_starts, append=flat_labels.size).tolist(),
    }


def _decode_runs(encoded: Mapping[str, object], setting_name: str) -> np.ndarray:
    """Validate and invert the result of `_encode_runs`."""
    shape = encoded.get("shape")
    values = encoded.get("values")
    lengths = encoded.get("lengths")
    if not (
        len(encoded) == 3
        and _is_unsigned_list(shape)
        and _is_unsigned_list(values)
        and _is_unsigned_list(lengths)
        and 0 < len(values) == len(lengths)
        and sum(lengths) == math.prod(shape)
    ):
        raise InputError(
            f"The recipe's `{setting_name}` is damaged: its runs do not fill its shape. Save the "
            "recipe again."
        )
    check_memory(sum(lengths), 8)
    return np.repeat(np.array(values, get_label_dtype(max(values))), lengths).reshape(shape)


def _is_unsigned_list(value: object) -> TypeGuard[list[int]]:
    """Return whether `value` is a list of non-negative integers that fit in int64."""
    return isinstance(value, list) and all(
        type(item) is int and 0 <= item < 2**63 for item in value
    )


def decode_base64(text: object) -> bytes:
    """Decode an unvalidated value, or raise a `TypeError` or a `ValueError`."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"expected base 64 text, got {type(text).__name__}")
    return base64.b64decode(text)


def _decode_weights(text: object) -> ModelWeights:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    try:
        return ModelWeights(load(decode_base64(text)))
    except (SafetensorError, TypeError, ValueError) as error:
        raise InputError(f"The recipe's weights are damaged ({error}). Save it again.") from error


def _encode_value(value: object) -> object:
    """Recursively convert weights, containers and NumPy values to JSON data."""
    if isinstance(value, ModelWeights):
        from safetensors.numpy import save

        arrays = {name: np.asarray(array, order="C") for name, array in value.items()}
        return {INLINE_WEIGHTS_KEY: base64.b64encode(save(arrays)).decode()}
    if isinstance(value, Mapping):
        return {str(key): _encode_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode_value(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value
