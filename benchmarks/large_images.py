"""Segment a large OME-Zarr on the command line, and report the time and the peak memory."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
from inputs import make_cells
from scipy import ndimage

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan

BLOCK = (64, 256, 256)
NUCLEI_PER_BLOCK = 128


def make_nuclei_block():
    """Return a block with `NUCLEI_PER_BLOCK` balls."""
    rng, centers = np.random.default_rng(0), np.ones(BLOCK, bool)
    corners = np.argwhere(np.ones((2, 8, 8))) * 32
    centers[*(corners + rng.integers(12, 20, corners.shape)).T] = False
    balls = ndimage.distance_transform_edt(centers) < 9
    return rng.poisson(ndimage.gaussian_filter(balls * 600.0, 1) + 100).astype(np.uint16)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("method", nargs="?", default="auto_threshold")
parser.add_argument("--blocks", type=int, nargs=3, default=(16, 8, 8), help="8 GiB by default")
options, settings = parser.parse_known_args()

with tempfile.TemporaryDirectory() as directory:
    source, output = Path(directory, "large.ome.zarr"), Path(directory, "out")
    block = make_nuclei_block() if options.method == "nuclei" else make_cells(BLOCK)
    image = da.tile(da.from_array(block, -1), options.blocks)
    cs.write_labels(source, image, Scan(image, "zyx"))
    command = [Path(sys.executable).with_name("classicseg"), options.method, *settings]
    start, peak = time.perf_counter(), 0
    running = psutil.Popen([*command, source, "-o", output], stderr=subprocess.STDOUT)
    while running.poll() is None:
        peak = max(peak, running.memory_info().rss)
        time.sleep(0.02)
    seconds = time.perf_counter() - start
    print(
        f"{image.nbytes / 2**30:.2g} GiB in {seconds:.0f} s, at most {peak / 1e9:.2f} GB resident"
    )
    if options.method == "nuclei":
        rows = len((output / "measurements.csv").read_text(encoding="utf-8").splitlines()) - 1
        print(f"{rows:,} of {NUCLEI_PER_BLOCK * np.prod(options.blocks):,} nuclei")
