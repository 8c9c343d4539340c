"""Study-level settings: estimated once for each kind of acquisition, and stored in the step."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..core.image import Image
from ..core.scan import Scan
from ..measurement.measurements import get_channel_titles
from ..numerics.filters.stains import is_stained
from ..numerics.modality import is_replicated_gray
from .frames import get_frame_image
from .step import ChannelSelection, RecipeStep

SAMPLE_SIZE = 12  #: The number of images or frames from which a setting is estimated.
#: Reads a scan, or returns None if that fails. A study does not fit in memory at once.
ScanLoader = Callable[[], Scan | None]


def describe_acquisition(image: Image) -> str:
    """Return the key that images share if they have the same channels, dimensions and pixel size.

    The keys are stored in recipes, so their wording is part of the recipe format.
    """
    unmasked = replace(image, valid=None) if image.has_user_mask else image
    if image.channel_count == 1 or is_replicated_gray(unmasked):
        channels = "gray"
    elif image.rgb:
        channels = "bright-field RGB" if is_stained(unmasked) else "RGB"
    else:
        channels = " | ".join(get_channel_titles(image))
    pixel_size = f", {1000 * image.min_spacing_mm:.2g} µm" if image.min_spacing_mm else ""
    return f"{image.ndim}-D, {channels}{pixel_size}"


def get_calibrated_settings(step: RecipeStep, image: Image) -> dict[str, object]:
    """Return the step's stored estimates for this kind of image, for the settings left open."""
    if not step.calibration:
        return {}
    estimates = step.calibration.get(describe_acquisition(image), {})
    return {key: value for key, value in estimates.items() if step.settings.get(key) is None}


def can_calibrate(step: RecipeStep, channel: ChannelSelection) -> bool:
    """Return whether a step has a choice to make when it reads `channel` of the scan itself."""
    has_choice = not isinstance(channel, int | str) and step.settings.get("channel") is None
    return step.method_spec.calibrate is not None and step.reads_scan and has_choice


def estimate_calibration(
    step: RecipeStep, loaders: Iterable[ScanLoader]
) -> dict[str, dict[str, object]]:
    """Return the `calibration` of a graph's step, extended to each new kind of acquisition."""
    channel = step.channel
    estimate_settings = step.method_spec.calibrate
    if estimate_settings is None or not can_calibrate(step, channel):
        return step.calibration
    groups: dict[str, list[ScanLoader]] = {}
    for load_scan in loaders:
        # An image that lacks `channel` or has a corrupt chunk fails alone, when it is segmented.
        with suppress(Exception):
            scan = load_scan()
            if scan is not None:
                acquisition = describe_acquisition(get_frame_image(scan, 0, channel=channel))
                groups.setdefault(acquisition, []).append(load_scan)
    calibration = dict(step.calibration)
    for acquisition, group in groups.items():
        if acquisition in calibration:
            continue
        settings = estimate_settings(iter_sample_images(group, channel), step.settings)
        if settings:
            calibration[acquisition] = settings
    return calibration


def iter_sample_images(
    loaders: Sequence[ScanLoader], channel: ChannelSelection = None, sample_size: int = SAMPLE_SIZE
) -> Iterator[Image]:
    """Yield about `sample_size` frames from a sample of the scans, reading one scan at a time."""
    indices = select_sample_indices(len(loaders), sample_size)
    for index in indices:
        scan = loaders[index]()
        if scan is None:
            continue
        frames_per_scan = max(sample_size // len(indices), 2)
        for frame_index in select_sample_indices(scan.frame_count, frames_per_scan):
            yield get_frame_image(scan, frame_index, channel=channel)


def select_sample_indices(count: int, sample_size: int) -> list[int]:
    """Return the first and the last index, and a reproducible random sample of the others.

    Evenly spaced indices could all fall into one column of a plate, and so on one treatment.
    """
    if count <= sample_size:
        return list(range(count))
    inner_indices = 1 + np.random.default_rng(0).choice(count - 2, sample_size - 2, replace=False)
    return [0, *sorted(inner_indices.tolist()), count - 1]
