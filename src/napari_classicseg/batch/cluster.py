"""Execution of batch jobs on a `dask.distributed` cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..core.errors import InputError
from .executor import ChunkedExecutionRequired
from .job import BatchJob, JobResult

if TYPE_CHECKING:
    from distributed import Client

CONNECTION_TIMEOUT_SECONDS = 15


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[Client]:
    """Yield a client for the scheduler at `address`, and close it on exit.

    Raises `InputError` if `distributed` is not installed or the connection fails.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError(
            "Running on a cluster requires the package `distributed`. Install it with pip."
        ) from error
    try:
        client = Client(address, timeout=CONNECTION_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot connect to a dask scheduler at {address}. Start one, or check the address."
        ) from error
    with client:
        yield client


def run_on_cluster(jobs: Sequence[BatchJob], client: Client) -> Iterator[JobResult]:
    """Submit each job as one task, and yield the results in order of completion.

    The job of a lazily read image runs in this process instead, so that dask distributes its
    chunks over all workers.
    """
    from distributed import as_completed

    jobs_by_future = {client.submit(_run_unless_chunked, job, pure=False): job for job in jobs}
    for future in as_completed(jobs_by_future):
        job = jobs_by_future[future]
        if error := future.exception():
            yield job.record_failure(f"A worker failed on this image: {error!r}")
            continue
        job_result = future.result()
        yield job.run() if job_result is None else job_result


def _run_unless_chunked(job: BatchJob) -> JobResult | None:
    """Run `job` on a worker. Return None if its image must be processed chunk by chunk."""
    try:
        return job.run(in_memory_only=True)
    except ChunkedExecutionRequired:
        return None
