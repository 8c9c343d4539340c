"""A method call as data: the name of a method and the values of its settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

#: Values by setting name. The type of each value is checked at run time by its `Setting`.
SettingValues = Mapping[str, Any]
#: A mutable `SettingValues`.
SettingsDict = dict[str, Any]


class MethodCall(NamedTuple):
    """The name of a method and the keyword arguments to call it with."""

    method: str
    settings: SettingValues


class ModelWeights(dict[str, np.ndarray]):
    """The large arrays of a stored model. A recipe saves them in a separate safetensors file."""
