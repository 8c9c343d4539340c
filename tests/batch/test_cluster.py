"""Batches on a dask cluster of real worker processes on the loopback interface."""

import os
from pathlib import Path

import numpy as np
import psutil
import pytest
import tifffile
from distributed import Client, LocalCluster
from helpers.batch_factories import (
    NESTED_RECIPE,
    make_test_image,
    run_batch_command,
    write_test_image,
)
from helpers.phantoms import DISC

import napari_classicseg as cs
from napari_classicseg.batch.config import BatchConfig
from napari_classicseg.batch.runner import run_batch
from napari_classicseg.cli.main import main
from napari_classicseg.core.scan import Scan
from napari_classicseg.io import registry

RECIPE = cs.Recipe([("auto_threshold", {}), ("split_objects", {"touching": False})])


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with LocalCluster(dashboard_address=None, **options) as local_cluster:
        yield local_cluster


def test_large_file_is_distributed_as_one_task_per_chunk(cluster, tmp_path, monkeypatch):
    image = np.tile(DISC, (30, 25))
    cs.write_labels(tmp_path / "a.ome.zarr", image, Scan(image, "yx"))
    monkeypatch.setattr(registry, "MAX_IN_MEMORY_BYTES", 0)
    with Client(cluster, set_as_default=False) as client:
        client.run(lambda: setattr(registry, "MAX_IN_MEMORY_BYTES", 0))
    initial_task_count = cluster.scheduler.n_tasks
    RECIPE.save(tmp_path / "r.json")
    arguments = ["run", tmp_path / "r.json", tmp_path / "a.ome.zarr", "-o", tmp_path / "out"]
    assert main([*map(str, arguments), "--scheduler", cluster.scheduler_address]) == 0
    assert cluster.scheduler.n_tasks > initial_task_count + 8
    assert (
        np.asarray(cs.read(tmp_path / "out/a_labels.ome.zarr").data) == RECIPE.run(image).labels
    ).all()
    with Client(cluster, set_as_default=False) as client:
        client.run(lambda: setattr(registry, "MAX_IN_MEMORY_BYTES", 1 << 28))


def test_cluster_run_writes_the_same_files_as_a_local_run(cluster, working_directory):
    def read_output_files(directory):
        files = (path for path in Path(directory).rglob("*.*") if ".classicseg" not in path.parts)
        return {path.relative_to(directory): path.read_bytes() for path in files}

    for name, count in (("1", 0), ("ctrl-1", 0), ("2", 3), ("sub/2", 5)):
        write_test_image(f"in/{name}.tif", make_test_image(count), 0.5)
    Path("in/cut.tif").write_bytes(b"II*")
    assert run_batch_command("--export geojson", recipe=NESTED_RECIPE) == 1
    Path("out").rename("local")
    options = f"--export geojson --scheduler {cluster.scheduler_address}"
    assert run_batch_command(options, recipe=NESTED_RECIPE) == 1
    assert read_output_files("out") == read_output_files("local")


def test_all_images_are_segmented_after_a_worker_is_killed(cluster, tmp_path):
    images = [np.tile(np.roll(DISC, shift, 1), (9, 9)) for shift in range(12)]
    for index, image in enumerate(images):
        tifffile.imwrite(tmp_path / f"{index}.tif", image)
    with Client(cluster, set_as_default=False) as client:
        worker_process = psutil.Process(min(client.run(os.getpid).values()))
    events = run_batch(BatchConfig(RECIPE, [tmp_path], tmp_path / "out"), cluster.scheduler_address)
    next(events)  # The plan.
    next(events)  # The result of the first image.
    worker_process.kill()
    *_, summary = events
    assert [report.status for report in summary.image_reports] == ["done"] * 12
    for index, image in enumerate(images):
        assert (
            tifffile.imread(tmp_path / f"out/{index}_labels.tif") == RECIPE.run(image).labels
        ).all()
