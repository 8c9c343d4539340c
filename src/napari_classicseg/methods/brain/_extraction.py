"""Brain extraction with or without the atlas, and plausibility checks of the mask."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ...core.image import Image
from ...core.notices import QualityWarning
from ...core.parallel import map_tiles
from ...core.settings import Help, Role
from ...core.tiling import get_row_tile_shape
from ._affine_registration import AFFINE_PARAMETERS
from ._atlas import compute_signed_distance, get_full_window
from ._head import downsample_head
from ._morphological_extraction import extract_brain_morphologically
from ._registration import AtlasRegistration, is_large_enough_for_atlas

CAVEAT = "For research, not for diagnosis."
#: The number of voxels from which the intensity statistics of a brain are estimated.
BRAIN_SAMPLE_COUNT = 1 << 16

Margin = Annotated[
    float, Role.LENGTH, Help("Moves the outline of the found brain out or, if negative, in.")
]
UseAtlas = Annotated[
    bool,
    Help("Use the atlas of the adult human brain. Turn it off for animals, infants and slices."),
]


@dataclass(frozen=True)
class BrainMaskParameters:
    """Tuning constants of the bone removal and of the checks of a brain mask."""

    #: The volume of a human brain with its fluid, from a small child to the largest adult.
    plausible_volume_range_ml: tuple[int, int] = (800, 2200)
    #: There is a warning if a smaller fraction of the brain lies within the scan.
    min_covered_fraction: float = 0.95
    #: Bone and air are darker than this fraction of the median of the brain.
    max_bone_intensity: float = 0.6
    #: Bone and air may extend to this depth into the deformed atlas.
    max_bone_depth_mm: float = 6.0


MASK_PARAMETERS = BrainMaskParameters()


def find_brain(
    image: Image, registration: AtlasRegistration | None, contrast: str | None = None
) -> np.ndarray:
    """Return the boolean brain mask of a one-channel image.

    `contrast` is used only if `registration` is None. If both are None, it is estimated.
    """
    if registration is None:
        if contrast:
            is_fluid_bright = contrast in ("t2", "pd")
        else:
            is_fluid_bright = downsample_head(image).has_bright_fluid()
        return extract_brain_morphologically(image, is_fluid_bright)
    depth = registration.brain_depth
    return map_tiles(
        lambda window: registration.resample_to_scan(depth, window, fill_value=-1) > 0,
        np.empty(image.shape_zyx, bool),
        get_row_tile_shape(image, 1 << 19),
    )


def apply_margin(image: Image, mask: np.ndarray, margin: float) -> tuple[np.ndarray, list[str]]:
    """Dilate `mask` by `margin` in the user's unit, or erode it if `margin` is negative.

    Returns the new mask, and a notice if `margin` is too small to change any pixel.
    """
    if not margin:
        return mask, []
    depths = compute_signed_distance(mask, image.relative_spacing)
    adjusted_mask = depths > -image.to_internal_length(margin)
    if np.array_equal(adjusted_mask, mask):
        return mask, [f"A `margin` of {margin:g} moves the outline by less than a pixel."]
    return adjusted_mask, []


def exclude_bone(brain: Image, registration: AtlasRegistration) -> Image:
    """Mask out the dark voxels near the surface. In a T2 they would be labeled white matter."""
    median = np.median(brain.sample_pixels(BRAIN_SAMPLE_COUNT)[:, 0])
    is_dark = brain.gray < MASK_PARAMETERS.max_bone_intensity * median
    depth = registration.resample_to_scan(
        registration.deformation.atlas.depth, get_full_window(brain.shape_zyx)
    )
    return brain.with_mask(~is_dark | (depth > MASK_PARAMETERS.max_bone_depth_mm))


def compute_volume_ml(brain: Image) -> float | None:
    """Return the volume of the valid voxels in mL, or None in 2-D or if the unit is unknown."""
    if brain.min_spacing_mm is None or brain.ndim < 3:
        return None
    volume = brain.valid_count * brain.pixel_volume
    return volume * (brain.min_spacing_mm / brain.min_spacing) ** 3 / 1000


def check_brain_mask(
    brain: Image, registration: AtlasRegistration | None, use_atlas: bool
) -> list[str]:
    """Return the notices and warnings about `brain`, an image that is masked to its brain."""
    if not use_atlas:
        return _check_brain_volume(brain, expected_fraction=0)
    if not is_large_enough_for_atlas(brain):
        return ["The atlas needs a volume of the whole brain, so intensities alone were used."]
    if registration is None:
        warning = QualityWarning(
            "The atlas does not fit, so intensities alone were used. Check the result. For a "
            "human head, check the voxel size; for anything else, turn `atlas` off."
        )
        return [warning, *_check_brain_volume(brain, expected_fraction=1)]
    volume_warnings = _check_brain_volume(brain, expected_fraction=registration.covered_fraction)
    return _check_registration(registration) + volume_warnings


def _check_registration(registration: AtlasRegistration) -> list[str]:
    """Warn if the correlation with the atlas is low, or if part of the brain was not scanned."""
    warnings: list[str] = []
    if registration.correlation < AFFINE_PARAMETERS.good_correlation:
        warnings.append(
            QualityWarning(
                f"The atlas fits poorly (a correlation of {registration.correlation:.2f}, where "
                f"{AFFINE_PARAMETERS.good_correlation} or more is expected). Check the result in "
                "three planes; correct the mask, or turn `atlas` off."
            )
        )
    if registration.covered_fraction < MASK_PARAMETERS.min_covered_fraction:
        warnings.append(
            QualityWarning(
                f"About {1 - registration.covered_fraction:.0%} of the brain lies outside the "
                "scan, so the volumes are too low. Compare them only with those of the same "
                "coverage."
            )
        )
    return warnings


def _check_brain_volume(brain: Image, expected_fraction: float) -> list[str]:
    """Warn if the volume is implausible for a scan of `expected_fraction` of a human brain."""
    volume_ml = compute_volume_ml(brain)
    min_ml, max_ml = MASK_PARAMETERS.plausible_volume_range_ml
    if volume_ml is None or min_ml * expected_fraction <= volume_ml <= max_ml:
        return []
    return [
        QualityWarning(
            f"The brain measures {volume_ml:,.0f} mL, but a human brain has {min_ml} to "
            f"{max_ml:,} mL. Check the voxel size and the mask. For an animal or an infant, turn "
            "`atlas` off."
        )
    ]
