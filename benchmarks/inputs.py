"""Images of any size, and a timer."""

import time
from functools import lru_cache

import numpy as np
import skimage.data
from scipy import ndimage
from skimage.draw import ellipse

PLANE, VOLUME = (4096, 4096), (208, 208, 208)
BLOB_LEVEL = 0.8  # The level of `make_relief` at which the blobs end.
SLOW_CALL_SECONDS = 1.0  # A call of more seconds than this gains little from being warm.


@lru_cache(4)
def make_relief(shape, width=8, seed=0):
    """Return smoothed noise with a standard deviation of 1 and a sigma of `width` pixels."""
    noise = np.random.default_rng(seed).normal(size=[-(-n // 4) for n in shape])
    coarse = ndimage.gaussian_filter(noise, width / 4)
    field = ndimage.zoom((coarse / coarse.std()).astype(np.float32), 4, order=1)
    return field[tuple(map(slice, shape))]


def make_cell_mask(shape, width=8, seed=0):
    """Return the mask of the blobs in `make_cells`."""
    return make_relief(shape, width, seed) > BLOB_LEVEL


def make_cells(shape, dtype=np.uint16, width=8, seed=0):
    """Return bright blobs with soft edges and noise, over most of the dtype's range."""
    field = make_relief(shape, width, seed)
    values = 0.2 + 0.5 / (1 + np.exp(-8 * (field - BLOB_LEVEL))) + 0.03 * field
    values += 0.03 * np.random.default_rng([seed, 1]).standard_normal(shape, np.float32)
    top = {"uint8": 255, "uint16": 4095}.get(np.dtype(dtype).name, 1)
    return (values.clip(0, 1) * top).astype(dtype)


def make_well(shape, seed=0):
    """Return an image of textured, partly touching nuclei, and its true labels."""
    rng, truth = np.random.default_rng(seed), np.zeros(shape, np.int32)
    count = 0
    for y, x in rng.uniform((0, 0), shape, (shape[0] * shape[1] // 1200, 2)):
        inside = ellipse(y, x, rng.uniform(9, 12), rng.uniform(11, 16), shape, rng.uniform(0, 3))
        if np.mean(truth[inside] > 0) < 0.05:
            truth[inside] = count = count + 1
    light = np.append(0, rng.lognormal(6.5, 0.3, truth.max()))[truth]
    light *= 1 + ndimage.gaussian_filter(rng.normal(size=shape), 2)
    return rng.poisson(ndimage.gaussian_filter(light, 1.2) + 150).astype(np.uint16), truth


def make_photo(side, name="astronaut"):
    """Return one of scikit-image's photographs, enlarged to `side` pixels, with added noise."""
    channels = np.moveaxis(getattr(skimage.data, name)().astype(np.float32), -1, 0)
    zoom = np.divide(side, channels.shape[1:])
    enlarged = np.stack([ndimage.zoom(channel, zoom, order=1) for channel in channels], -1)
    noise = np.random.default_rng(0).normal(0, 3, enlarged.shape)
    return (enlarged + noise).clip(0, 255).astype(np.uint8)


def measure_seconds(call, budget=0.6, warm_up=True):
    """Return the median time of repeated calls, and the result.

    Without `warm_up`, a first call that exceeds `SLOW_CALL_SECONDS` is the only one.
    """
    first, result = _measure_call(call)
    if first > SLOW_CALL_SECONDS and not warm_up:
        return first, result
    times = []
    while not times or (sum(times) < budget and len(times) < 25):
        times.append(_measure_call(call)[0])
    return float(np.median(times)), result


def _measure_call(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result
