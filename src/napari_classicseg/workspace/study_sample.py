"""The other images of a study, on which the Workbench estimates study-level settings."""

from collections.abc import Iterator, Sequence

from ..core.image import Image
from ..core.scan import Scan
from ..pipeline.calibration import (
    SAMPLE_SIZE,
    ScanLoader,
    describe_acquisition,
    get_calibrated_settings,
    iter_sample_images,
)
from ..pipeline.frames import get_frame_image
from ..pipeline.step import RecipeStep
from .active_image import ActiveImage


def iter_study_images(scan: Scan, siblings: Sequence[ScanLoader]) -> Iterator[Image]:
    """Yield frames of `scan`, then a sample of the `siblings` that were acquired in the same way.

    A directory may hold unrelated images, so a sibling must also have the same frame shape.
    """
    yield from iter_sample_images([lambda: scan], sample_size=SAMPLE_SIZE // 3)
    acquisition = describe_acquisition(get_frame_image(scan, 0))
    for image in iter_sample_images(siblings):
        if image.shape == scan.shape and describe_acquisition(image) == acquisition:
            yield image


def estimate_channel(
    step: RecipeStep, source: ActiveImage, siblings: Sequence[ScanLoader]
) -> int | str | None:
    """Return the study's channel for a step that leaves it open; None if there is no choice."""
    assert step.method_spec.calibrate
    scan = source.scan
    settings = get_calibrated_settings(step, get_frame_image(scan, 0))
    if not settings:
        settings = step.method_spec.calibrate(iter_study_images(scan, siblings), step.settings)
    channel = settings.get("channel")
    assert isinstance(channel, int | str | None)
    if isinstance(channel, str) and channel in scan.channel_names:
        channel = scan.channel_names.index(channel)
    return source.channels[channel] if isinstance(channel, int) and source.channels else channel
