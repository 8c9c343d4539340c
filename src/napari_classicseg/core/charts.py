"""Toolkit-independent descriptions of the charts that docks and reports draw."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .arrays import Window
from .method_call import MethodCall


@dataclass(frozen=True)
class Curve:
    """One data series of a `Chart`."""

    x: np.ndarray
    y: np.ndarray
    name: str = ""
    label: int = 0  #: The curve is drawn in the color of this label; 0 selects the text color.
    is_scatter: bool = False  #: Draw separate points instead of a line.


@dataclass(frozen=True)
class Chart:
    """A plot that explains a result: bars or an image, overlaid with curves and vertical lines."""

    x_label: str
    y_label: str = "Pixels"
    bars: tuple[np.ndarray, np.ndarray] | None = None  #: The bin edges and the bar heights.
    image: np.ndarray | None = None  #: Indexed (y, x).
    extent: tuple[float, float, float, float] | None = None  #: The x and y ranges of `image`.
    curves: Sequence[Curve] = ()
    #: The x positions of fixed vertical lines, by name.
    reference_lines: Mapping[str, float] = field(default_factory=dict)
    #: The x positions of vertical lines that the user can drag if `create_call` is set.
    levels: Sequence[float] = ()
    is_range: bool = False  #: The two `levels` enclose the accepted range.
    #: Converts dragged `levels` to the method call that applies them.
    create_call: Callable[[Sequence[float]], MethodCall] | None = None
    log_x: bool = False  #: The x axis is drawn logarithmically. The values are not transformed.
    #: Computes the labels that dragged `levels` give in a window. Set only if that is fast.
    compute_preview: Callable[[Sequence[float], Window], np.ndarray] | None = None

    def __getstate__(self) -> dict[str, object]:
        """Omit the callbacks, which reference the image. An unpickled chart cannot be dragged."""
        return vars(replace(self, create_call=None, compute_preview=None))
