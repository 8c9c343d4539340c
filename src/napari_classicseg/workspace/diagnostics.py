"""The charts, summaries, notices and tables that a dock shows for an evaluation."""

from dataclasses import replace

from ..core.arrays import is_lazy
from ..core.charts import Chart
from ..core.notices import add_prefix, get_warnings
from ..core.result import Segmentation
from ..measurement.columns import Table
from ..methods._diagnostics import create_class_chart
from ..pipeline.tables.relations import build_step_tables
from ..pipeline.tables.scan_table import SUMMARY_PURPOSES, build_scan_table
from ..pipeline.tables.summaries import format_summary_line
from .evaluation import Evaluation

HISTOGRAM_CHART_NAME = "Histogram"


def list_chart_names(result: Segmentation) -> list[str]:
    """Return the selectable charts. The convergence chart is listed only if it is the only one.

    Docks show that chart next to the iteration slider.
    """
    names = [name for name in result.charts if name != result.convergence_chart]
    return names or list(result.charts) or [HISTOGRAM_CHART_NAME]


def get_chart(evaluation: Evaluation, chart_name: str) -> Chart | None:
    """Return a chart of the selected step, or else a histogram of its classes.

    The result is None if the histogram would need a lazy array, or if there is no image.
    """
    result = evaluation.get_result()
    image = evaluation.get_image()
    if chart_name in result.charts:
        return result.charts[chart_name]
    if image is None or image.is_lazy or is_lazy(result.labels):
        return None
    return create_class_chart(image, result.labels.reshape(image.shape_zyx))


def compute_frame_table(evaluation: Evaluation, step_name: str) -> Table | None:
    """Return the sizes of a step's labels in the current frame, or None if the labels are lazy."""
    result = evaluation.get_result(step_name)
    if is_lazy(result.labels):
        return None
    scan = evaluation.source.scan
    frame_scan = replace(
        scan,
        data=scan.get_frame(evaluation.frame_executor.frame_index),
        axes=scan.axes.replace("t", ""),
        levels=(),
        times=(),
    )
    image = evaluation.frame_executor.get_image(evaluation.nodes[step_name])
    search_mask = None
    if image and image.has_user_mask and image.valid is not None:
        search_mask = image.valid.reshape(image.shape)
    return build_scan_table(
        result,
        frame_scan,
        with_intensities=result.kind == "classes",
        purposes=SUMMARY_PURPOSES,
        search_mask=search_mask,
    )


def format_summary(result: Segmentation, table: Table | None) -> str:
    """Return the method's summary and the sizes in `table`, from `compute_frame_table`."""
    if table is None:
        return "Computed slice by slice, as you look."
    if result.summary and result.kind == "classes":  # The table of classes shows the sizes.
        return result.summary
    if result.background_label:
        table = table.select_rows(table["label"] != result.background_label)
    return "\n".join(filter(None, [result.summary, format_summary_line(table)]))


def format_short_summary(result: Segmentation, table: Table | None) -> str:
    """Return the text for the list of steps, with a warning sign if the result has warnings."""
    text = result.summary or format_summary(result, table)
    return f"⚠ {text}" if get_warnings(result.notices) else text


def collect_notices(evaluation: Evaluation) -> list[str]:
    """Return the notices of the image and the selected step, and the warnings of its ancestors."""
    notices = [*evaluation.source.scan.notices, *evaluation.get_result().notices]
    for name in evaluation.state.list_ancestors(evaluation.selected_name)[:-1]:
        cached_result = evaluation.frame_executor.results.get(evaluation.nodes[name].uncorrected)
        if cached_result is not None:
            warnings = get_warnings(cached_result.notices)
            notices += [add_prefix(f"In “{name}”: ", warning) for warning in warnings]
    method = evaluation.step.method_spec
    if evaluation.step.settings.get("fit") is not None and not method.learns:
        notices.append("This is a stored fit. Changing a setting fits again.")
    if method.caveat:
        notices.append(method.caveat)
    return notices


def compute_tables(evaluation: Evaluation) -> dict[str, Table]:
    """Return the tables over all frames, as a batch writes them.

    They cover the selected step and the named steps, except those that cannot run yet.
    """
    state = evaluation.state
    runnable_names = [name for name in state.names if not evaluation.get_hint(name)]
    names = [
        name
        for name in runnable_names
        if name == evaluation.selected_name or name not in state.unnamed_steps
    ]
    series_names = [name for name in state.names if state[name].method_spec.over_frames]
    tracked_names = [name for name in state.list_descendants(series_names) if name in names]
    results = dict(zip(names, evaluation.run_all_frames(*names), strict=True))
    ratios = state.with_only_steps(names).ratios
    return build_step_tables(results, evaluation.source.scan, ratios, tracked_names)
