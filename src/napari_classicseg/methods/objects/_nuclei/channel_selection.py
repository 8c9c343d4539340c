"""Selection of the channel that shows the nuclei, for one image or for a whole study."""

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ....core.image import Image, cache_on_image
from ....numerics.filters.normalization import estimate_value_scale
from ....numerics.filters.stains import HEMATOXYLIN_AND_DAB, has_eosin, is_stained
from ....numerics.histograms.artifacts import clip_hot_pixels
from ....numerics.histograms.intensity import select_channel
from ....numerics.modality import is_replicated_gray
from .normalization import clip_brown_nuclei
from .scale_space import find_blobs
from .size_estimation import estimate_typical_object

#: Dyes and markers of nuclei, but not "nucleoli" or "nucleolin".
NUCLEAR_NAME_PATTERN = re.compile(
    r"dapi|hoechst|33342|33258|draq|sytox|to-?pro|h2b|ha?ematoxylin|nucle(i|us|ar)"
    r"|(?<![a-z])(dna|nuc)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ChannelSelectionParameters:
    """Tuning constants for scoring channels by their round objects."""

    #: Pixels of each image that are scored.
    patch_pixel_count: int = 1 << 21
    #: Factor of a stain's score. Without eosin, brown nuclei must be counted too, so hematoxylin
    #: alone is chosen only if the DAB hides the nuclei, as a cytoplasmic stain does. With eosin,
    #: the preference is the reverse.
    disfavored_stain_weight: float = 0.5
    #: Fraction of each channel's highest score. An image is empty if all channels score less.
    empty_image_fraction: float = 0.1
    #: Fraction of the highest score of all. A lower score is noise.
    noise_score_fraction: float = 0.01


PARAMETERS = ChannelSelectionParameters()


def select_nuclear_channel(images: Iterable[Image]) -> int | str | None:
    """Return the channel index or stain that shows nuclei in every image of one acquisition.

    The candidate whose worst score is highest wins, since a majority would choose a marker that
    is nuclear in most wells. Empty wells, which may hold debris in one channel, are ignored.
    The result is None for a single channel, and for gray that is stored as several channels.
    `images` is consumed only if the first image leaves a choice.
    """
    iterator = iter(images)
    first_image = next(iterator)
    candidates = _list_candidates(first_image)
    if len(candidates) < 2:
        return next(iter(candidates), None)
    rows = [_score_candidates(first_image, candidates)]
    rows += [_score_candidates(image, candidates) for image in iterator]
    scores = np.array(rows)
    min_scores = np.maximum(
        PARAMETERS.empty_image_fraction * scores.max(0),
        PARAMETERS.noise_score_fraction * scores.max(),
    )
    scores = scores[(scores >= min_scores).any(1)]
    # The median decides if no candidate works on every image.
    tie_breakers = PARAMETERS.noise_score_fraction * np.median(scores, 0)
    return candidates[(scores.min(0) + tie_breakers).argmax()]


def calibrate_channel(images: Iterable[Image], settings: Mapping[str, object]) -> dict[str, object]:
    """Return the study's `channel` setting, or nothing if it is given or there is no choice."""
    if settings.get("channel") is not None:
        return {}
    iterator = iter(images)
    first_image = next(iterator)
    channel = select_nuclear_channel(itertools.chain([first_image], iterator))
    names = first_image.channel_names
    if isinstance(channel, int) and names and names[channel] and names.count(names[channel]) == 1:
        channel = names[channel]
    return {} if channel is None else {"channel": channel}


def _list_candidates(image: Image) -> list[int | str]:
    """Return the channels with a nuclear name, or else the nuclear stains, or else all channels."""
    if image.channel_count == 1:
        return []
    named_indices: list[int | str] = [
        index for index, name in enumerate(image.channel_names) if NUCLEAR_NAME_PATTERN.search(name)
    ]
    if named_indices:
        return named_indices
    if is_stained(image):
        return [HEMATOXYLIN_AND_DAB, "hematoxylin"]
    return [] if is_replicated_gray(image) else list(range(image.channel_count))


@cache_on_image
def _score_candidates(image: Image, candidates: list[int | str]) -> list[float]:
    patches = image.sample_patches(PARAMETERS.patch_pixel_count)
    scores = {candidate: _score_round_objects(patches, candidate) for candidate in candidates}
    if HEMATOXYLIN_AND_DAB in scores:
        disfavored = HEMATOXYLIN_AND_DAB if has_eosin(image) else "hematoxylin"
        scores[disfavored] *= PARAMETERS.disfavored_stain_weight
    return list(scores.values())


def _score_round_objects(patches: list[Image], channel: int | str) -> float:
    """Return the total weight of the round, bright objects of the most common size."""
    blobs = []
    for patch in patches:
        # The copy keeps the channel out of the patch's cache.
        gray = select_channel(replace(patch), channel)
        gray = clip_brown_nuclei(clip_hot_pixels(gray)[0])
        normalized_values = estimate_value_scale(gray).apply(gray)[0]
        blobs.append(find_blobs(gray.with_data(normalized_values)))
    estimate = estimate_typical_object(np.concatenate(blobs), polarity=1)
    return estimate.total_weight if estimate else 0.0
