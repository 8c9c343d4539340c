"""Ordering, exceptions and cancellation in `map_parallel`."""

import threading

import pytest

from napari_classicseg.core import parallel
from napari_classicseg.core.progress import use_progress_callback


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr(parallel, "THREAD_COUNT", 2)


def test_nested_map_preserves_the_order_of_results():
    def compute_row(row):
        return parallel.map_parallel(lambda column: 10 * row + column, range(3))

    expected = [[10 * row, 10 * row + 1, 10 * row + 2] for row in range(50)]
    assert parallel.map_parallel(compute_row, range(50)) == expected


@pytest.mark.parametrize("fails_in_caller", [True, False])
def test_exception_on_either_thread_is_raised_after_both_have_stopped(fails_in_caller):
    calling_thread = threading.current_thread()
    barrier = threading.Barrier(2, timeout=20)
    completed_items = []

    def process_item(item):
        barrier.wait()
        if (threading.current_thread() is calling_thread) == fails_in_caller:
            raise KeyError(item)
        completed_items.append(item)

    with pytest.raises(KeyError):
        parallel.map_parallel(process_item, range(2))
    assert len(completed_items) == 1


def test_progress_callback_cancels_between_items(monkeypatch):
    monkeypatch.setattr(parallel, "THREAD_COUNT", 1)
    completed_items = []

    def cancel_after_three_items(*_):
        if len(completed_items) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), use_progress_callback(cancel_after_three_items):
        parallel.map_parallel(completed_items.append, range(10))
    assert completed_items == [0, 1, 2]
