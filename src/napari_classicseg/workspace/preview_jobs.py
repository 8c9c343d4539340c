"""The jobs of a preview. They run on a worker thread, and publish typed results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ..core.arrays import Array
from ..core.errors import InputError
from ..core.method import Method
from ..core.progress import use_preview_callback
from ..core.result import Segmentation
from ..pipeline.calibration import ScanLoader, can_calibrate
from ..pipeline.step import RecipeStep
from . import diagnostics
from .active_image import ActiveImage
from .evaluation import Evaluation
from .preview_events import (
    ChartReady,
    InterimResultReady,
    JobResult,
    LabelsReady,
    MapsReady,
    RangesReady,
    StepSummaryReady,
    SummaryReady,
    TablesReady,
)
from .preview_maps import iter_map_specs, list_default_maps, list_map_names
from .slider_ranges import compute_slider_ranges
from .state import WorkspaceState
from .study_sample import estimate_channel

#: Sends one result from a job to the thread that submitted the job.
type Publish[ResultT] = Callable[[ResultT], object]
#: Takes a result, its method and the border axes. Returns the array to draw and its opacity.
type LabelRenderer = Callable[[Segmentation, Method, Sequence[int]], tuple[Array, float]]


@dataclass(frozen=True)
class Job[ResultT]:
    """`run` is called on a worker thread, and the handlers on the thread that submits the job."""

    run: Callable[[Publish[ResultT]], object]
    on_result: Callable[[ResultT], object]
    on_error: Callable[[Exception], object]


class JobRunner(Protocol):
    """Runs jobs one at a time."""

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Call `callback` from the event loop. It replaces a callback that is still pending."""

    def enqueue[ResultT](self, job: Job[ResultT]) -> None:
        """Run `job` after the earlier jobs."""

    def replace[ResultT](self, job: Job[ResultT]) -> None:
        """Run `job` instead of the earlier jobs. A running one may still publish results."""

    def cancel(self) -> None:
        """Stop all jobs. None of their handlers is called afterward."""


@dataclass(frozen=True)
class DiagnosticsOptions:
    """The diagnostics that a dock currently displays."""

    chart_name: str = ""  #: If the result has no such chart, its first one is used.
    map_names: frozenset[str] = frozenset()
    has_step_summaries: bool = False
    has_tables: bool = False


@dataclass(frozen=True, eq=False)
class PreviewRequest:
    """All inputs of a preview job."""

    evaluation: Evaluation
    render_labels: LabelRenderer
    border_axes: Sequence[int]  #: The axes across which region borders are drawn, if any.
    options: DiagnosticsOptions
    is_forced: bool  #: The summaries also compute the steps that are too slow for a preview.


@dataclass(frozen=True, eq=False)
class ChannelRequest:
    """All inputs of a job that estimates the channel of `step`."""

    step: RecipeStep
    state: WorkspaceState
    image: ActiveImage
    siblings: Iterable[ScanLoader]  #: The study's other images. The job iterates over them.


@dataclass(frozen=True)
class ChannelReady:
    channel: int | str | None  #: None if all channels are equal.


def needs_channel_estimate(step: RecipeStep) -> bool:
    return step.channel is None and can_calibrate(step, None)


def run_channel_estimation(request: ChannelRequest, publish: Publish[ChannelReady]) -> None:
    publish(ChannelReady(estimate_channel(request.step, request.image, list(request.siblings))))


def run_preview(request: PreviewRequest, publish: Publish[JobResult]) -> None:
    """Publish any interim results of a training, the labels, and then their diagnostics."""
    evaluation = request.evaluation
    with use_preview_callback(lambda result: publish(InterimResultReady(evaluation, result))):
        labels = compute_labels(request)
    publish(labels)
    run_diagnostics(request, publish)


def compute_labels(request: PreviewRequest) -> LabelsReady:
    """Run the selected step and its ancestors, unless their results are cached."""
    evaluation = request.evaluation
    result = evaluation.get_result()
    method = evaluation.step.method_spec
    preview_labels, opacity = request.render_labels(result, method, request.border_axes)
    return LabelsReady(evaluation, result, preview_labels, opacity)


def run_diagnostics(request: PreviewRequest, publish: Publish[JobResult]) -> None:
    """Publish everything except the labels, ordered from the fastest to the slowest."""
    evaluation = request.evaluation
    options = request.options
    chart = _compute_chart(evaluation, options.chart_name)
    publish(chart)
    image = evaluation.get_image()
    if image is not None:
        publish(RangesReady(evaluation, compute_slider_ranges(image, evaluation.source.scan.unit)))
    publish(_compute_summary(evaluation))
    publish(_compute_maps(evaluation, options.map_names, chart.chart_name))
    if options.has_step_summaries:
        for step_name in evaluation.state.names:
            publish(_compute_step_summary(evaluation, step_name, request.is_forced))
    if options.has_tables:
        publish(measure_all_frames(evaluation))


def measure_all_frames(evaluation: Evaluation) -> TablesReady:
    tables = diagnostics.compute_tables(evaluation)
    (result,) = evaluation.run_all_frames(evaluation.selected_name)
    return TablesReady(evaluation, tables, result.labels)


def _compute_chart(evaluation: Evaluation, requested_name: str) -> ChartReady:
    result = evaluation.get_result()
    chart_names = diagnostics.list_chart_names(result)
    chart_name = requested_name if requested_name in chart_names else chart_names[0]
    chart = diagnostics.get_chart(evaluation, chart_name)
    return ChartReady(evaluation, chart, chart_name, chart_names, result)


def _compute_summary(evaluation: Evaluation) -> SummaryReady:
    result = evaluation.get_result()
    table = diagnostics.compute_frame_table(evaluation, evaluation.selected_name)
    text = diagnostics.format_summary(result, table)
    if evaluation.source.scan.frame_count > 1:
        text = f"Frame {evaluation.frame_executor.frame_index}: {text}"
    class_table = table if result.kind == "classes" else None
    return SummaryReady(evaluation, text, diagnostics.collect_notices(evaluation), class_table)


def _compute_maps(
    evaluation: Evaluation, checked_names: frozenset[str], chart_name: str
) -> MapsReady:
    result = evaluation.get_result()
    names = checked_names.union(list_default_maps(result, evaluation.step.method_spec, chart_name))
    maps = [spec for name in sorted(names) for spec in iter_map_specs(evaluation, name)]
    return MapsReady(evaluation, maps, result)


def _compute_step_summary(
    evaluation: Evaluation, step_name: str, is_forced: bool
) -> StepSummaryReady:
    hint = evaluation.get_hint(step_name)
    if hint:
        return StepSummaryReady(evaluation, step_name, hint)
    if not (is_forced or evaluation.can_preview(step_name)):
        return StepSummaryReady(evaluation, step_name, "Waits for Run.")
    try:
        result = evaluation.get_result(step_name)
        table = diagnostics.compute_frame_table(evaluation, step_name)
    except InputError as error:
        return StepSummaryReady(evaluation, step_name, f"⚠ {error}")
    text = diagnostics.format_short_summary(result, table)
    return StepSummaryReady(evaluation, step_name, text, list_map_names(result))
