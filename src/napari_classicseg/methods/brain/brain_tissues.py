from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

import numpy as np

from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.notices import QualityWarning
from ...core.result import Segmentation, segmentation
from ...core.settings import Advanced, Range, Smoothness
from ...numerics.histograms.artifacts import find_artifacts
from ...numerics.histograms.intensity import select_channel
from ...numerics.histograms.padding import find_dominant_fill
from ._atlas import FLUID, GRAY
from ._extraction import (
    BRAIN_SAMPLE_COUNT,
    CAVEAT,
    Margin,
    UseAtlas,
    apply_margin,
    check_brain_mask,
    compute_volume_ml,
    exclude_bone,
    find_brain,
)
from ._head import downsample_head, has_bright_fluid
from ._priors import is_fluid_isointense
from ._registration import AtlasRegistration, MrContrast, register_atlas
from ._tissue_fit import TISSUE_NAMES, TissueFit, TissueModel
from ._tissue_model import INTENSITY_RANKS

ScanContent = Literal["head", "brain"]
WHOLE_HEAD_NOTICE = "This is a whole head, so a mask was made. Check it."


@dataclass(frozen=True)
class TissueCheckParameters:
    """Tuning constants of the checks of the input and of the fitted tissues."""

    #: A scan counts as padded if less than this fraction of it is signal.
    max_padded_signal_fraction: float = 0.95
    #: The means of two tissues should be at least this many standard deviations apart.
    min_tissue_separation: float = 1.6
    #: Gray matter as a fraction of gray and white matter together.
    plausible_gray_fraction_range: tuple[float, float] = (0.45, 0.72)


CHECK_PARAMETERS = TissueCheckParameters()


@method(
    "Brain tissues",
    "classes",
    dock="Brain tissues",
    aliases=("gray matter", "white matter", "CSF", "FAST"),
    slow=True,
    masked_by="brain_mask",
    caveat=CAVEAT,
)
def brain_tissues(
    image: Image,
    *,
    contrast: MrContrast | None = None,
    content: ScanContent | None = None,
    margin: Margin = 0.0,
    atlas: UseAtlas = True,
    smoothness: Annotated[Smoothness, Advanced] = 1.0,
    bias_degree: Annotated[int, Range(0, 5), Advanced] = 3,
) -> Segmentation:
    """Label 1 CSF, 2 gray matter and 3 white matter in an MR scan. For research, not diagnosis.

    This is EM with a Markov random field, a smooth bias field and a registered atlas as its prior.
    A whole head gets its mask from `brain_mask`. `maps` holds the "mask" that was used, the "bias"
    field, the "corrected" image and each tissue's partial-volume fraction. `model.volumes` and the
    table's "partial volume" sum those fractions.

    Parameters
    ----------
    contrast
        The MR contrast of the scan or, if it has several channels, of the first. By default it is
        detected.
    content
        Whether the scan shows a whole "head" or a skull-stripped "brain". By default it is
        recognized, and a `mask` is taken to be the brain.
    bias_degree
        The degree of the bias field's polynomial; 0 is no correction.

    References
    ----------
    Van Leemput, Maes, Vandermeulen and Suetens (1999). Automated model-based tissue classification
    of MR images of the brain. IEEE Transactions on Medical Imaging 18, 897-908.

    Fonov, Evans, Botteron, Almli, McKinstry and Collins (2011). Unbiased average age-appropriate
    atlases for pediatric studies. NeuroImage 54, 313-327.

    Examples
    --------
    >>> shells = np.tile(np.repeat([30, 80, 120], 8), (8, 1))
    >>> cs.brain_tissues(shells, mask=np.ones((8, 24))).labels[0, ::8].tolist()
    [1, 2, 3]
    """
    first_channel, signal = _exclude_padding(image)
    registration = register_atlas(first_channel) if atlas else None
    brain, content = _select_brain(first_channel, signal, registration, contrast, content, margin)
    notices = check_brain_mask(brain, registration, use_atlas=atlas)

    contrast = contrast or _detect_contrast(brain, registration)
    if registration and INTENSITY_RANKS[contrast] != INTENSITY_RANKS[registration.contrast]:
        notices.append(_create_contrast_warning(contrast, registration.contrast))
        registration = None
    is_fluid_bright = INTENSITY_RANKS[contrast][FLUID] > 0
    if registration and is_fluid_bright:
        brain = exclude_bone(brain, registration)

    tissue_fit = TissueFit(brain, registration, contrast, smoothness, bias_degree)
    labels = tissue_fit.compute_labels()
    fraction_maps = {
        f"{name} fraction": partial(tissue_fit.to_full_grid, fraction)
        for name, fraction in zip(TISSUE_NAMES.values(), tissue_fit.fractions, strict=False)
    }
    return segmentation(
        brain,
        labels,
        "classes",
        model=tissue_fit.model,
        names=dict(TISSUE_NAMES),
        chosen={"contrast": contrast, "content": content},
        summary=_format_summary(brain, labels),
        notices=notices + _check_tissue_model(tissue_fit.model, registration),
        probabilities=partial(tissue_fit.to_full_grid, tissue_fit.posteriors),
        columns=tissue_fit.compute_columns,
        label_maps={"mask": lambda: brain.get_valid_mask().astype(np.uint8)},
        mask_map_name="mask" if content == "head" else None,
        maps={
            "bias": tissue_fit.compute_bias_field,
            "corrected": tissue_fit.compute_corrected_image,
            **fraction_maps,
        },
        charts={
            "After correction": partial(tissue_fit.create_chart, is_corrected=True),
            "Before correction": partial(tissue_fit.create_chart, is_corrected=False),
        },
    )


def _exclude_padding(image: Image) -> tuple[Image, Image]:
    """Return the first channel for the registration, and all channels with padding masked out.

    The first channel is masked too if its padding could be mistaken for tissue.
    """
    first_channel = select_channel(image, 0)
    if image.has_user_mask:
        return first_channel, image
    min_value = first_channel.channel_range[0][0]
    padding_value = find_artifacts(first_channel, 3).padding
    if padding_value is None:
        padding_value = find_dominant_fill(first_channel)
    if padding_value is None:
        return first_channel, image
    signal = image.with_mask(first_channel.gray != padding_value)
    if padding_value != min_value:  # Standardization may leave the padding at a mid-range value.
        first_channel = first_channel.with_mask(signal.get_valid_mask())
    notice = f"Pixels of value {padding_value:g} were taken as outside the brain."
    return first_channel, signal.with_data(image.data, notice)


def _select_brain(
    first_channel: Image,
    signal: Image,
    registration: AtlasRegistration | None,
    contrast: MrContrast | None,
    content: ScanContent | None,
    margin: float,
) -> tuple[Image, ScanContent]:
    """Return `signal` masked to the brain, and whether it showed a "head" or only a "brain"."""
    if content == "brain" or (content is None and signal.has_user_mask):
        return signal, "brain"
    mask = find_brain(first_channel, registration, contrast)
    is_padded = signal.valid_count < CHECK_PARAMETERS.max_padded_signal_fraction * signal.size
    if content is None and is_padded and downsample_head(first_channel).is_skull_stripped(mask):
        return signal, "brain"
    mask, notices = apply_margin(first_channel, mask, margin)
    brain = signal.with_mask(mask)
    if not brain.valid_count:
        raise InputError("No brain was found in the image. Raise `margin`, or give a `mask`.")
    return replace(brain, notices=(*first_channel.notices, WHOLE_HEAD_NOTICE, *notices)), "head"


def _detect_contrast(brain: Image, registration: AtlasRegistration | None) -> MrContrast:
    """Without a registration, only "t1" and "t2" can be distinguished."""
    if registration:
        return registration.contrast
    return "t2" if has_bright_fluid(brain.sample_pixels(BRAIN_SAMPLE_COUNT)[:, 0]) else "t1"


def _create_contrast_warning(requested: MrContrast, detected: MrContrast) -> QualityWarning:
    return QualityWarning(
        f'`contrast` is "{requested}", but the scan looks like "{detected}", so the atlas was not '
        "used for the tissues. Leave `contrast` unset to detect it, unless this is an infant."
    )


def _format_summary(brain: Image, labels: np.ndarray) -> str:
    """List the percentage of each tissue. Whole voxels are counted, as in the table."""
    percentages = ", ".join(
        f"{name} {np.count_nonzero(labels == label) / brain.valid_count:.0%}"
        for label, name in enumerate(("CSF", "gray", "white"), 1)
    )
    volume_ml = compute_volume_ml(brain)
    return percentages if volume_ml is None else f"{percentages} of {volume_ml:,.4g} mL"


def _check_tissue_model(model: TissueModel, registration: AtlasRegistration | None) -> list[str]:
    """Return the warnings about missing, overlapping or implausibly large tissue classes."""
    if len(model) < len(TISSUE_NAMES):
        return [
            QualityWarning(
                f"The brain has only {len(model)} distinct values, so these are not three "
                "tissues. Choose the scan itself, not its mask or its labels."
            )
        ]
    warnings = _check_tissue_separation(model)
    if registration is None:
        return warnings
    if is_fluid_isointense(registration, model):
        warnings.append(
            QualityWarning(
                "CSF looks like gray matter in this PD, so the atlas placed it, and both volumes "
                "are unreliable. Use a T1 or a T2."
            )
        )
    gray_fraction = model.weights[GRAY] / model.weights[GRAY:].sum()
    min_fraction, max_fraction = CHECK_PARAMETERS.plausible_gray_fraction_range
    if not min_fraction <= gray_fraction <= max_fraction:
        warnings.append(
            QualityWarning(
                f"Gray matter is {gray_fraction:.0%} of the tissue, where about 55% is typical. "
                "Check the mask and the corrected image; a strong bias field needs a higher "
                "`bias_degree`."
            )
        )
    return warnings


def _check_tissue_separation(model: TissueModel) -> list[str]:
    """Warn about each pair of consecutive tissues whose Mahalanobis distance is too small."""
    precision = np.linalg.inv(model.covariances[0])
    min_squared_distance = CHECK_PARAMETERS.min_tissue_separation**2
    return [
        QualityWarning(
            f"{TISSUE_NAMES[label]} and {TISSUE_NAMES[label + 1].lower()} hardly differ in this "
            "scan, so their volumes are unreliable. Use a T1 with voxels of about 1 mm."
        )
        for label, difference in enumerate(np.diff(model.means, axis=0), 1)
        if difference @ precision @ difference < min_squared_distance
    ]
