"""Fits a method once for all frames of a series."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..core.image import Image
from ..core.method import Method
from ..core.method_call import MethodCall, SettingsDict
from ..core.scan import Scan
from ..core.seeds import Seeds
from ..core.validation import check_memory
from ..numerics.histograms.artifacts import exclude_artifacts
from .frames import has_seeds, restrict_step_to_frame
from .step import RecipeStep

POOLED_FRAME_COUNT = 8  #: A shared fit uses this many evenly spaced frames.


class MethodArguments(NamedTuple):
    """The arguments with which a method is called on one frame."""

    image: Image
    settings: SettingsDict


def select_frames_to_pool(step: RecipeStep, scan: Scan) -> list[int]:
    """Return the ascending indices of the frames on which the step's shared fit is computed."""
    method = step.method_spec
    annotated_frames = [
        frame_index
        for frame_index in range(scan.frame_count)
        if has_seeds(restrict_step_to_frame(step, scan, frame_index))
    ]
    if method.learns and annotated_frames and not _accepts_scribbles(method):
        return annotated_frames
    # Pixel positions are meaningless as features once frames are concatenated.
    if (method.learns and not annotated_frames) or step.settings.get("position"):
        return [scan.frame_count // 2]
    evenly_spaced = np.linspace(0, scan.frame_count - 1, POOLED_FRAME_COUNT).round().astype(int)
    return sorted({*evenly_spaced.tolist(), *annotated_frames})


def _accepts_scribbles(method: Method) -> bool:
    return "scribbles" in method.settings


def fit_pooled_frames(method: Method, frames: Sequence[MethodArguments]) -> MethodCall | None:
    """Return the frozen call of one fit to all `frames`, or None if there is no fit.

    The frames are concatenated into one image. A method that learns from example objects instead
    continues its training on each frame in turn.
    """
    if len(frames) > 1 and (_accepts_scribbles(method) or not method.learns):
        frames = [_concatenate_frames(method, frames)]
    fit: MethodCall | None = None
    for image, settings in frames:
        if fit:
            settings = settings | {"fit": fit.settings["fit"]}
        fit = method(image, **settings).frozen
    return fit


def _concatenate_frames(method: Method, frames: Sequence[MethodArguments]) -> MethodArguments:
    """Join the images, scribbles and fit regions of `frames` along their first spatial axis."""
    images = [frame.image for frame in frames]
    settings = dict(frames[0].settings)
    if settings.get("exclude") == "auto":  # Padding is not detectable after the concatenation.
        images = [exclude_artifacts(image, settings.get("classes") or 2)[0] for image in images]
    first_image = images[0]
    if not first_image.is_lazy:
        copy_bytes_per_pixel = 2 * first_image.data.itemsize * first_image.channel_count
        check_memory(first_image.size * len(images), method.bytes_per_pixel + copy_bytes_per_pixel)
    axis = 3 - first_image.ndim
    data = np.concatenate([image.data for image in images], axis)
    valid = None
    if any(image.valid is not None for image in images):
        valid = np.concatenate([image.get_valid_mask() for image in images], axis)
    if _accepts_scribbles(method):
        settings["points"] = None
        settings["scribbles"] = np.concatenate(_rasterize_seeds(images, frames), axis)
    if settings.get("fit_region") is not None:
        regions = [
            first_image.to_internal_shape(frame.settings["fit_region"], "fit_region")
            for frame in frames
        ]
        settings["fit_region"] = np.concatenate(regions, axis)
    joined_image = replace(first_image, data=data, valid=valid, shape=data.shape[:3])
    return MethodArguments(joined_image, settings)


def _rasterize_seeds(images: Sequence[Image], frames: Sequence[MethodArguments]) -> np.ndarray:
    """Return the points and scribbles of `frames` as labels on the axes (frame, z, y, x)."""
    scribbles = np.zeros((len(images), images[0].size), np.uint32)
    for image, frame, frame_scribbles in zip(images, frames, scribbles, strict=True):
        seeds = Seeds(frame.settings.get("points"), frame.settings.get("scribbles"))
        flat_indices, labels = seeds.locate(image, required=False)
        frame_scribbles[flat_indices] = labels
    return scribbles.reshape(-1, *images[0].shape_zyx)
