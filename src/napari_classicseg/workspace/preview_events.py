"""The results that preview jobs publish, and the signals through which widgets receive them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from psygnal import Signal, SignalGroup

from ..core.arrays import Array
from ..core.charts import Chart
from ..core.result import Segmentation
from ..measurement.columns import Table
from .evaluation import Evaluation
from .preview_maps import MapSpec
from .preview_state import PreviewState
from .slider_ranges import SliderRanges


@dataclass(frozen=True, eq=False)
class JobResult:
    """One item of a preview job's output."""

    evaluation: Evaluation  #: From which it was computed.


@dataclass(frozen=True, eq=False)
class LabelsReady(JobResult):
    """The selected step's result on the displayed frame."""

    result: Segmentation
    preview_labels: Array  #: The labels or their borders, as the preview layer shows them.
    opacity: float


@dataclass(frozen=True, eq=False)
class InterimResultReady(JobResult):
    """A partial result of a training that is still running."""

    result: Segmentation


@dataclass(frozen=True, eq=False)
class ChartReady(JobResult):
    chart: Chart | None
    chart_name: str
    chart_names: Sequence[str]  #: All charts that the user can select.
    result: Segmentation


@dataclass(frozen=True, eq=False)
class RangesReady(JobResult):
    ranges: SliderRanges


@dataclass(frozen=True, eq=False)
class SummaryReady(JobResult):
    """The measurements of the selected step on the displayed frame."""

    text: str
    notices: Sequence[str]
    class_table: Table | None  #: None unless the labels are classes.


@dataclass(frozen=True, eq=False)
class MapsReady(JobResult):
    """The maps to show. The layers of all other maps are outdated."""

    maps: Sequence[MapSpec]
    result: Segmentation


@dataclass(frozen=True, eq=False)
class StepSummaryReady(JobResult):
    """One row of the list of steps."""

    step_name: str
    text: str  #: The summary, or the reason why the step has no result.
    map_names: Sequence[str] | None = None  #: None if the step has no result.


@dataclass(frozen=True, eq=False)
class TablesReady(JobResult):
    """The measurements of all frames."""

    tables: Mapping[str, Table]  #: By step name.
    labels: Array  #: Of the selected step, in all frames.


class PreviewEvents(SignalGroup):
    """The signals of a `PreviewController`. All are emitted on the thread that owns it."""

    state_changed = Signal(PreviewState, PreviewState)  #: The previous and the current state.
    input_missing = Signal(str)  #: What the user must provide, or "" if there is no step.
    run_required = Signal()  #: The selected step is too slow to start by itself.
    failed = Signal(Exception)
    cleared = Signal()  #: All earlier results are outdated, and no job is replacing them.

    #: Labels to draw. They may be stale, so that the preview follows a moving slider.
    labels_ready = Signal(LabelsReady)
    interim_result_ready = Signal(InterimResultReady)

    # These results always match the workspace. They arrive in this order.
    result_ready = Signal(LabelsReady)
    chart_ready = Signal(ChartReady)
    ranges_ready = Signal(RangesReady)
    summary_ready = Signal(SummaryReady)
    maps_ready = Signal(MapsReady)
    step_summary_ready = Signal(StepSummaryReady)
    tables_ready = Signal(TablesReady)
