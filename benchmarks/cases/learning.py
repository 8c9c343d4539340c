"""Learning from examples. It has no peer, so its targets are times."""

import time
from functools import cache

import numpy as np
from inputs import make_cells
from scipy import ndimage

import napari_classicseg as cs
from cases import register_case
from napari_classicseg.core.progress import use_preview_callback
from napari_classicseg.workspace import label_operations


def make_labeled_blobs(shape, seed=0):
    image = make_cells(shape, seed=seed)
    return image, ndimage.label(ndimage.gaussian_filter(image, 1) > 2000)[0]


@cache
def train_network():
    image, truth = make_labeled_blobs((512, 512))
    return cs.learn_objects(image, examples=truth).frozen.settings["fit"]


@register_case("Learning objects, 0.3 Mpx", "20 s; preview 3 s")
def prepare_training():
    """Time the training and its first preview."""
    (image, truth), first_preview_times = make_labeled_blobs((512, 512)), []

    def train():
        start, previews = time.perf_counter(), []
        with use_preview_callback(lambda _: previews.append(time.perf_counter() - start)):
            summary = cs.learn_objects(image, examples=truth).summary
        first_preview_times.append(previews[0])
        return summary

    def describe_quality(result, _):
        cold, warm = first_preview_times[0], first_preview_times[-1]
        return f"{result}; first preview after {warm:.1f} s, or {cold:.1f} s with PyTorch's import"

    return train, {}, describe_quality


@register_case("Applying what was learned, 4 Mpx", "4 s")
def prepare_inference():
    """Time a trained network on an image that it has not seen."""
    (image, truth), fit = make_labeled_blobs((2048, 2048), seed=1), train_network()

    def describe_quality(result, _):
        return f"F1 {cs.compare(result, truth).object_f1:.2f}"

    return lambda: cs.learn_objects(image, fit=fit), {}, describe_quality


@register_case("Splitting an object by hand, 17 M voxels", "100 ms")
def prepare_split():
    """Time a split by two points in a large label volume."""
    labels = np.zeros((256, 256, 256), np.int32)
    labels[90:150, 90:150, 70:190] = 1
    return (
        lambda: label_operations.split_by_points(labels, (120, 120, 90), (120, 120, 170)),
        {},
        lambda change, _: f"The new part has {len(change.indices) / labels.sum():.0%} of a box",
    )
