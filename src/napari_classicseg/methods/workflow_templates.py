"""The workflows that the Workbench offers, and the initial steps of each for a given image."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
from scipy import ndimage

from ..core.image import Image
from ..core.scan import Scan
from ..measurement.columns import Quantity
from ..measurement.measurements import get_channel_titles
from ..numerics.filters.stains import is_stained
from ..numerics.histograms.intensity import Gray, compute_intensities
from ..numerics.histograms.otsu import compute_otsu_threshold
from ..numerics.modality import is_ct_scan
from ..numerics.morphology.components import count_label_sizes, label_components
from ..numerics.morphology.neighborhoods import create_border_mask
from .objects._nuclei.channel_selection import select_nuclear_channel
from .objects._polarity import has_dark_details

#: A channel number, a channel or stain name, several channels, or None for all channels.
type StepChannel = int | str | list[int | str] | None

SPOT_NAME_PATTERN = re.compile("punct|spot|foci|fish|vesicle|granule|lyso", re.IGNORECASE)


@dataclass(frozen=True)
class WorkflowParameters:
    """Tuning constants for choosing a workflow and its initial settings."""

    #: Optical density. The common threshold for scoring a nucleus as positive.
    positive_dab_density: float = 0.2
    #: Pixels that are analyzed to classify the channels and to estimate the particle size.
    sample_pixel_count: int = 1 << 20
    #: Pixels. The band-pass between these two Gaussians contains the spots.
    detail_sigmas: tuple[float, float] = (1, 4)
    #: Fraction of the typical particle size. Smaller particles are debris.
    debris_size_fraction: float = 0.02
    #: Pixels. Larger particles are never debris.
    max_debris_size: float = 30


PARAMETERS = WorkflowParameters()


class StepDefinition(TypedDict):
    """The keyword arguments of one recipe step."""

    name: str
    method: str
    channel: StepChannel
    inputs: dict[str, str | None]
    settings: NotRequired[dict[str, object]]


@dataclass(frozen=True)
class WorkflowSteps:
    """The initial steps of a workflow. The other fields refer to steps by name."""

    steps: Sequence[StepDefinition]
    selected_step: str = ""  #: By default the last step.
    intermediate_steps: Sequence[str] = ()  #: These only provide inputs, and get no table.
    #: The numerator and denominator columns of each ratio.
    ratios: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    main_step: str | None = None  #: The step that gives the result. By default the last step.


@dataclass(frozen=True)
class ChannelRoles:
    """The channels of an image, classified by the structures that they appear to show.

    An index is a position on the channel axis of `image`. A number is how steps refer to it.
    """

    image: Image
    channel_numbers: Sequence[int]  #: One for each index.
    selected_channel: StepChannel  #: That of the selected layer, if there are several layers.
    study_sample: Iterable[Image] = ()  #: Other images of the same acquisition; consumed once.

    @cached_property
    def nuclear_channel(self) -> int | str | None:
        """The channel number or stain that shows the nuclei; None if there is no choice."""
        channel = select_nuclear_channel(itertools.chain([self.image], self.study_sample))
        return self.channel_numbers[channel] if isinstance(channel, int) else channel

    @property
    def selected_index(self) -> int | None:
        """The index of `selected_channel`; None unless it is a single channel of the image."""
        indices = (
            index
            for index, number in enumerate(self.channel_numbers)
            if number == self.selected_channel
        )
        return next(indices, None)

    def rank_non_nuclear_channels(self) -> list[int]:
        """Return the numbers of the other channels, from the smoothest to the most punctate.

        The list is empty for a stained color image, and if no channel is the nuclear one.
        """
        if is_stained(self.image):
            return []
        indices = [
            index
            for index, number in enumerate(self.channel_numbers)
            if number != self.nuclear_channel
        ]
        names = self.image.channel_names or [""] * self.image.channel_count
        if len(indices) >= len(names):
            return []
        patches = self.image.sample_patches(PARAMETERS.sample_pixel_count)

        def compute_spot_score(index: int) -> tuple[bool, float]:
            has_spot_name = bool(SPOT_NAME_PATTERN.search(names[index]))
            fractions = [_compute_detail_fraction(patch.data[..., index]) for patch in patches]
            return has_spot_name, float(np.mean(fractions))

        return [self.channel_numbers[index] for index in sorted(indices, key=compute_spot_score)]

    def get_title(self, channel_number: int) -> str:
        """Return the name that the channel has in column headers."""
        return get_channel_titles(self.image)[list(self.channel_numbers).index(channel_number)]


def _compute_detail_fraction(values: np.ndarray) -> float:
    """Return the fraction of the contrast of (z, y, x) `values` in structures of a few pixels."""
    projection = np.nan_to_num(values.max(0).astype(np.float32))
    fine_sigma, coarse_sigma = PARAMETERS.detail_sigmas
    fine = ndimage.gaussian_filter(projection, fine_sigma)
    coarse = ndimage.gaussian_filter(projection, coarse_sigma)
    return float(np.std(fine - coarse) / max(np.std(fine), np.finfo(np.float32).tiny))


def _define_step(
    name: str,
    method: str,
    channel: StepChannel = None,
    settings: dict[str, object] | None = None,
    **inputs: str | None,
) -> StepDefinition:
    """Return a step. `inputs` maps keywords of `method` to the names of earlier steps."""
    step = StepDefinition(name=name, method=method, channel=channel, inputs=inputs)
    if settings is not None:
        step["settings"] = settings
    return step


def _create_single_step(name: str, method: str, roles: ChannelRoles) -> WorkflowSteps:
    return WorkflowSteps([_define_step(name, method, roles.selected_channel)])


def _create_nuclei_steps(roles: ChannelRoles) -> WorkflowSteps:
    return WorkflowSteps([_define_step("nuclei", "nuclei", roles.nuclear_channel)])


def _create_cell_steps(roles: ChannelRoles) -> WorkflowSteps:
    """Segment cells. With a second channel, also measure nuclear to cytoplasmic ratios."""
    other_channels = roles.rank_non_nuclear_channels()
    if not other_channels:
        nuclei_step = _define_step("nuclei", "nuclei", roles.nuclear_channel)
        return WorkflowSteps([nuclei_step, _define_step("cells", "cells", nuclei="nuclei")])
    define_compartment = partial(_define_step, labels="cells", other="all nuclei")
    steps = [
        _define_step("all nuclei", "nuclei", roles.nuclear_channel),
        _define_step("all cells", "cells", other_channels[0], nuclei="all nuclei"),
        _define_step("cells", "clean_labels", settings={"drop_border": True}, labels="all cells"),
        define_compartment("nuclei", "combine_labels", settings={"operation": "intersect"}),
        define_compartment("cytoplasm", "combine_labels", settings={"operation": "subtract"}),
    ]
    titles = map(roles.get_title, other_channels)
    return WorkflowSteps(
        steps,
        selected_step="cells",
        intermediate_steps=("all nuclei", "all cells"),
        ratios=dict(build_nc_ratio(title, "nuclei", "cytoplasm") for title in titles),
        main_step="cells",
    )


def build_nc_ratio(
    channel_title: str, nuclei_step: str, cytoplasm_step: str
) -> tuple[str, tuple[str, str]]:
    """Return the name of a channel's nuclear to cytoplasmic ratio, and the columns to divide."""
    column = Quantity("mean intensity", channel=channel_title).key
    return f"N/C ratio ({channel_title})", (f"{nuclei_step}/{column}", f"{cytoplasm_step}/{column}")


def _create_spot_steps(roles: ChannelRoles) -> WorkflowSteps:
    """Detect spots. With a nuclear channel, detect them only inside cells."""
    other_channels = roles.rank_non_nuclear_channels()
    if not other_channels:
        # The recipe fixes the polarity, so that the holes in a blank control never count as spots.
        subsampled = roles.image.subsample(4 * PARAMETERS.sample_pixel_count)
        is_dark = has_dark_details(subsampled, roles.selected_index)
        settings: dict[str, object] = {"objects": "dark"} if is_dark else {}
        return WorkflowSteps([_define_step("spots", "spots", roles.selected_channel, settings)])
    steps = [
        _define_step("nuclei", "nuclei", roles.nuclear_channel),
        _define_step("cells", "cells", other_channels[0], nuclei="nuclei"),
        _define_step("spots", "spots", other_channels[-1], mask="cells"),
    ]
    return WorkflowSteps(steps)


def _create_percent_positive_steps(roles: ChannelRoles) -> WorkflowSteps:
    ranges = {}
    if is_stained(roles.image):
        ranges["mean optical density (dab)"] = [PARAMETERS.positive_dab_density, None]
    settings: dict[str, object] = {"ranges": ranges, "keep": "both"}
    steps = [
        _define_step("all nuclei", "nuclei", roles.nuclear_channel),
        _define_step("nuclei", "select_objects", settings=settings, labels="all nuclei"),
    ]
    return WorkflowSteps(steps, intermediate_steps=["all nuclei"])


def _create_particle_steps(roles: ChannelRoles) -> WorkflowSteps:
    """Threshold the image, and select the particles with a size range that excludes debris."""
    image = roles.image
    is_dark, typical_size = _estimate_particles(image, roles.selected_index)
    min_size = min(PARAMETERS.debris_size_fraction * typical_size, PARAMETERS.max_debris_size)
    ranges = {}
    if min_size > 1:
        rounded_min_size = float(f"{min_size * image.pixel_volume:.3g}")
        ranges["area" if image.ndim == 2 else "volume"] = [rounded_min_size, None]
    threshold_settings: dict[str, object] = {"objects": "dark"} if is_dark else {}
    steps = [
        _define_step("threshold", "auto_threshold", roles.selected_channel, threshold_settings),
        _define_step(
            "particles", "select_objects", settings={"ranges": ranges}, labels="threshold"
        ),
    ]
    return WorkflowSteps(steps, intermediate_steps=["threshold"])


def _estimate_particles(image: Image, channel_index: int | None) -> tuple[bool, float]:
    """Return whether the particles are dark, and their size-weighted median size in pixels.

    The background is bright if the bright class has most of both the area and the border.
    """
    subsampled = image.subsample(PARAMETERS.sample_pixel_count)
    intensities = compute_intensities(subsampled, Gray(channel_index))
    is_bright = intensities.image.gray >= compute_otsu_threshold(intensities.histogram)
    border = create_border_mask(is_bright.shape)
    is_dark = bool(is_bright.mean() > 0.5 and is_bright[border].mean() > 0.5)
    particles = label_components(is_bright != is_dark)
    sizes = count_label_sizes(particles)[1:] * (image.size / subsampled.size)
    if not len(sizes):
        return is_dark, 0
    return is_dark, np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf")


def _create_tracking_steps(roles: ChannelRoles) -> WorkflowSteps:
    steps = [
        _define_step("nuclei", "nuclei", roles.nuclear_channel),
        _define_step("tracks", "track_objects", labels="nuclei"),
    ]
    return WorkflowSteps(steps, intermediate_steps=["nuclei"])


class WorkflowTemplate(NamedTuple):
    """A workflow that the user can choose in the Workbench."""

    description: str
    step_factory: Callable[[ChannelRoles], WorkflowSteps]

    def create_steps(
        self,
        image: Image,
        channel_numbers: Sequence[int],
        selected_channel: StepChannel,
        study_sample: Iterable[Image] = (),
    ) -> WorkflowSteps:
        """Return the initial steps for `image`. The arguments are the fields of `ChannelRoles`."""
        channel_numbers = channel_numbers or range(image.channel_count)
        roles = ChannelRoles(image, channel_numbers, selected_channel, study_sample)
        return self.step_factory(roles)


WORKFLOW_TEMPLATES = {
    "Nuclei": WorkflowTemplate(
        "Counts and measures nuclei, fluorescent or stained.", _create_nuclei_steps
    ),
    "Cells": WorkflowTemplate(
        "Nuclei, the cell around each, its cytoplasm and their ratio.", _create_cell_steps
    ),
    "Spots": WorkflowTemplate(
        "Puncta; with a channel of nuclei, counted for each cell.", _create_spot_steps
    ),
    "Percent positive": WorkflowTemplate(
        "Scores nuclei by DAB, or by any measurement.", _create_percent_positive_steps
    ),
    "Particles": WorkflowTemplate(
        "A threshold, and a filter on size and shape.", _create_particle_steps
    ),
    "Vessels or neurites": WorkflowTemplate(
        "Their area, length and branches.", partial(_create_single_step, "vessels", "filaments")
    ),
    "Cells over time": WorkflowTemplate(
        "Follows each nucleus through a movie.", _create_tracking_steps
    ),
    "Brain tissues": WorkflowTemplate(
        "Gray matter, white matter and fluid in an MR scan.",
        partial(_create_single_step, "tissues", "brain_tissues"),
    ),
    "One object, by clicking": WorkflowTemplate(
        "An organ, a lesion or a cell.", partial(_create_single_step, "object", "grow_region")
    ),
    "Anything, by example": WorkflowTemplate(
        "Outline a few objects, and it learns the rest.",
        partial(_create_single_step, "objects", "learn_objects"),
    ),
}


def suggest_workflow(scan: Scan) -> str:
    """Return the key in `WORKFLOW_TEMPLATES` that best fits the axes and modality of `scan`."""
    if scan.anatomical:
        return "One object, by clicking" if is_ct_scan(scan) else "Brain tissues"
    if scan.frame_count > 1:
        return "Cells over time"
    return "Cells" if scan.channel_count > 1 and not scan.rgb else "Nuclei"
