"""Console output of a batch. Each public function returns the exit status."""

from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from ..batch.config import BatchConfig
from ..batch.job import JobResult
from ..batch.name_patterns import escape_surrogates
from ..batch.plan import BatchPlan, create_plan
from ..batch.runner import describe_job_result, run_batch
from ..batch.summary import BatchSummary
from ..core.notices import QualityWarning

MAX_PRINTED_IMAGES = 20  #: Further images that need review are listed only in the report.


def _create_console(stderr: bool) -> Console:
    """Return a console that prints file names literally, without markup or emoji codes."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show_plan(config: BatchConfig) -> int:
    """Print what a run would do with each input, without writing any file."""
    plan = create_plan(config, config.find_inputs())
    console = _create_console(stderr=False)
    for notice in config.recipe.notices:
        console.print(notice)
    for entry in plan.entries:
        console.print(f"{entry.record.name}: {entry.action}; {entry.details}")
    console.print(f"{plan} Nothing was written.")
    return 0


def run_with_progress(config: BatchConfig, scheduler: str | None) -> int:
    """Run a batch with a progress bar on stderr. Return 1 if one of its inputs failed."""
    console = _create_console(stderr=True)
    exit_status = 0
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console) as progress:
        task = progress.add_task("Segmenting", total=None, visible=False)
        for event in run_batch(config, scheduler):
            if isinstance(event, BatchPlan):
                progress.update(task, total=len(event.entries), visible=True)
            elif isinstance(event, JobResult):
                has_failed = bool(event.record.error) and not event.record.input.skipped
                if has_failed:
                    exit_status = 1
                for line in describe_job_result(config.results_directory, event):
                    console.print(line, style=_choose_style(line, has_failed))
                progress.advance(task)
            elif isinstance(event, BatchSummary):
                summary = event
            else:
                console.print(escape_surrogates(event))
    show_summary(summary, config.output_directory)
    return exit_status


def _choose_style(line: str, has_failed: bool) -> str | None:
    if has_failed:
        return "red"
    return "yellow" if isinstance(line, QualityWarning) else None


def show_summary(summary: BatchSummary, output_directory: Path) -> int:
    """Print the images that need review and the totals. Return 1 if any image has an error."""
    console = _create_console(stderr=False)
    images_to_review = [image for image in summary.image_reports if image.needs_review]
    for image in images_to_review[:MAX_PRINTED_IMAGES]:
        console.print(f"Check {image.name}: {' '.join(image.warnings)}", style="yellow")
    console.print(escape_surrogates(f"{summary} See {output_directory / summary.report_path.name}"))
    return int(summary.failed_count > 0)
