"""The complete registration of the atlas to a scan, with the contrast and outline it implies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ...core.arrays import Window
from ...core.image import Image, cache_on_image
from ...numerics.filters.separable_filters import apply_gaussian_parallel
from ...numerics.morphology.components import find_small_holes, select_largest_component
from ...numerics.morphology.distance import close_mask, compute_distance_transform, dilate_mask
from ._affine_registration import fit_affine
from ._atlas import (
    ATLAS_ORIGIN_MM,
    ATLAS_SHAPE,
    ATLAS_SPACING_MM,
    ATLAS_VOXEL_SIZE_MM,
    GRAY,
    compute_signed_distance,
)
from ._deformable_registration import NON_BRAIN, DeformableFit, fit_deformation, resample_affine
from ._head import downsample_head

MrContrast = Literal["t1", "t2", "pd", "flair"]


@dataclass(frozen=True)
class RegistrationParameters:
    """Tuning constants for accepting a registration and deriving the contrast and brain outline.

    The lengths were chosen on the heads of docs/figures.md.
    """

    #: A lower correlation is rejected. Wrong placements, phantoms and other organs reached 0.15,
    #: and real heads at least 0.32.
    min_correlation: float = 0.22
    #: In voxels, from the shortest to the longest axis. A smaller grid cannot show a whole brain.
    min_shape: tuple[int, int, int] = (12, 32, 32)
    #: The scan is a T2 if fluid is more than this many times as bright as gray matter.
    min_t2_fluid_ratio: float = 1.4
    #: The scan is a FLAIR and not a PD if fluid is less than this fraction of white matter.
    max_flair_fluid_ratio: float = 0.7
    #: Voxels that lie deeper in the deformed atlas are brain at any intensity, as lesions are.
    certain_brain_depth_mm: float = 4.0
    #: Half the width of the nerves, vessels and membranes that the opening removes.
    opening_radius_mm: float = 4.0
    #: The radius of the closing that fills the sulci and cisterns.
    closing_radius_mm: float = 20.0
    #: The thickness of the fluid around the cortex.
    fluid_margin_mm: float = 1.5


REGISTRATION_PARAMETERS = RegistrationParameters()


@dataclass(frozen=True, eq=False)
class AtlasRegistration:
    """The affine and the deformation that align the atlas with one scan."""

    atlas_to_scan: np.ndarray  #: (4, 4), from atlas voxel indices to scan pixel indices.
    correlation: float  #: The quality of the affine fit, from 0 to 1.
    deformation: DeformableFit
    covered_fraction: float  #: The fraction of the brain that lies within the scan.

    def resample_to_scan(
        self, values: np.ndarray, window: Window, fill_value: float = 0.0
    ) -> np.ndarray:
        """Interpolate an atlas map in `window` of the scan, whose slices need explicit bounds."""
        window_to_scan = np.eye(4)
        window_to_scan[:3, 3] = [axis_slice.start for axis_slice in window]
        window_to_atlas = np.linalg.inv(self.atlas_to_scan) @ window_to_scan
        shape = tuple(int(axis_slice.stop - axis_slice.start) for axis_slice in window)
        return resample_affine(values, window_to_atlas, shape, fill_value)

    def compute_atlas_millimeter(self, image: Image) -> float:
        """Return the length of one atlas millimeter in units of `image.min_spacing`."""
        voxel_volume = abs(np.linalg.det(self.atlas_to_scan)) * np.prod(image.relative_spacing)
        return float(np.cbrt(voxel_volume)) / ATLAS_VOXEL_SIZE_MM

    @property
    def contrast(self) -> MrContrast:
        """The MR contrast that the mean intensities of the three tissues indicate."""
        fluid, gray, white = self.deformation.means
        if fluid > REGISTRATION_PARAMETERS.min_t2_fluid_ratio * gray:
            return "t2"
        if white > gray:
            return "t1"
        return "flair" if fluid < REGISTRATION_PARAMETERS.max_flair_fluid_ratio * white else "pd"

    @cached_property
    def brain_depth(self) -> np.ndarray:
        """Millimeters below the outline of the brain and its surrounding fluid, as an atlas map."""
        parameters = REGISTRATION_PARAMETERS
        spacing = ATLAS_SPACING_MM
        is_tissue = self.deformation.posteriors[GRAY:NON_BRAIN].sum(0) > 0.5
        is_tissue |= self.deformation.atlas.depth > parameters.certain_brain_depth_mm
        eroded = compute_distance_transform(is_tissue, spacing) > parameters.opening_radius_mm
        brain = dilate_mask(select_largest_component(eroded), parameters.opening_radius_mm, spacing)
        brain = close_mask(brain, parameters.closing_radius_mm, spacing)
        depth = compute_signed_distance(brain | find_small_holes(brain), spacing)
        depth = apply_gaussian_parallel(depth, (1, 1, 1))
        if self.contrast == "t2":
            # A mix of fluid and bone has the intensity of tissue, so it already forms the margin.
            return depth
        return depth + np.float32(parameters.fluid_margin_mm)


def is_large_enough_for_atlas(image: Image) -> bool:
    """Return whether `image` has enough voxels along each axis to show a whole brain."""
    return bool(np.greater_equal(sorted(image.shape_zyx), REGISTRATION_PARAMETERS.min_shape).all())


@cache_on_image
def register_atlas(image: Image) -> AtlasRegistration | None:
    """Register the atlas to a one-channel image. Returns None if it is too small or fits poorly."""
    if not is_large_enough_for_atlas(image):
        return None
    head = downsample_head(image)
    affine_fit = fit_affine(head.blocks)
    if affine_fit.correlation < REGISTRATION_PARAMETERS.min_correlation:
        return None
    atlas_to_millimeters = np.diag([*ATLAS_SPACING_MM, 1])
    atlas_to_millimeters[:3, 3] = ATLAS_ORIGIN_MM
    atlas_to_blocks = affine_fit.affine @ atlas_to_millimeters
    values = resample_affine(head.blocks.gray, atlas_to_blocks, ATLAS_SHAPE, np.nan)
    deformation = fit_deformation(values)
    return AtlasRegistration(
        atlas_to_scan=head.get_block_to_pixel_affine() @ atlas_to_blocks,
        correlation=affine_fit.correlation,
        deformation=deformation,
        covered_fraction=float(np.isfinite(values[deformation.atlas.depth > 0]).mean()),
    )
