"""Normalization and outline of a head, or of a skull-stripped brain, in any MR contrast."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...numerics.filters.resample import choose_block_shape, downsample_mean
from ...numerics.morphology.components import find_small_holes, select_largest_component
from ...numerics.morphology.distance import close_mask, compute_distance_transform, dilate_mask


@dataclass(frozen=True)
class HeadParameters:
    """Tuning constants of the head detection. Intensities are relative to typical tissue."""

    #: The approximate number of blocks after downsampling, which makes them about 2 mm wide.
    block_count: int = 2_200_000
    #: The number of voxels from which the intensity scale is estimated.
    sample_count: int = 1 << 17
    #: The quantile of the intensities that is taken as no signal.
    zero_quantile: float = 0.001
    #: A mask that covers less than this fraction of the image is assumed to exclude all air.
    tight_mask_fraction: float = 0.7
    #: Brighter voxels are clipped.
    max_intensity: float = 4.0
    #: Darker blocks are air or bone.
    max_air_intensity: float = 0.3
    #: The radius of the closing of the outline, as a fraction of half the head's size.
    closing_radius_fraction: float = 0.1
    #: The thickness of the fluid around a stripped brain, as a fraction of the head's depth.
    fluid_margin_fraction: float = 0.1
    #: A stripped brain with that margin fills more than this fraction of the head mask.
    min_stripped_fill_fraction: float = 0.92
    #: The quantiles of the dark tail, the median and the bright tail of a brain's histogram.
    tail_quantiles: tuple[float, float, float] = (0.03, 0.5, 0.97)
    #: Fluid is bright if the bright tail is more than this many times as long as the dark tail.
    min_bright_tail_ratio: float = 1.5


HEAD_PARAMETERS = HeadParameters()


@dataclass(frozen=True)
class DownsampledHead:
    """A scan that is normalized and averaged over blocks of about 2 mm."""

    blocks: Image  #: Its values are 0 in air and outside the mask, and about 1 in tissue.
    block_shape: tuple[int, ...]  #: In pixels of the scan.

    @cached_property
    def mask(self) -> np.ndarray:
        return compute_head_mask(self.blocks)

    @cached_property
    def depths(self) -> np.ndarray:
        """The distance of each block below the skin, in units of the finest pixel spacing."""
        return compute_distance_transform(self.mask, self.blocks.relative_spacing)

    def is_skull_stripped(self, brain_mask: np.ndarray) -> bool:
        """Return whether only a thin layer of fluid surrounds the full-resolution `brain_mask`."""
        brain_blocks = brain_mask[*(slice(None, None, size) for size in self.block_shape)]
        margin = HEAD_PARAMETERS.fluid_margin_fraction * self.depths.max()
        dilated_brain = dilate_mask(brain_blocks, margin, self.blocks.relative_spacing)
        return bool(dilated_brain[self.mask].mean() > HEAD_PARAMETERS.min_stripped_fill_fraction)

    def has_bright_fluid(self) -> bool:
        """Judge by the inner half of the head's depth, which holds only brain."""
        return has_bright_fluid(self.blocks.gray[self.depths >= self.depths.max() / 2])

    def get_block_to_pixel_affine(self) -> np.ndarray:
        """Return the (4, 4) affine from block indices to the pixel indices of their centers."""
        affine = np.diag([*self.block_shape, 1.0])
        affine[:3, 3] = (np.array(self.block_shape) - 1) / 2
        return affine


@cache_on_image
def downsample_head(image: Image) -> DownsampledHead:
    """Scale a one-channel image so that air is 0 and typical tissue is 1, and downsample it."""
    zero_intensity, tissue_contrast = _estimate_intensity_scale(image)
    block_shape = choose_block_shape(image, HEAD_PARAMETERS.block_count)
    float_dtype = np.result_type(image.data.dtype, np.float32)
    values = np.subtract(image.gray, zero_intensity, dtype=float_dtype)
    values /= tissue_contrast
    values.clip(0, HEAD_PARAMETERS.max_intensity, out=values)
    blocks, _ = downsample_mean(image, values.astype(np.float32, copy=False)[None], block_shape)
    return DownsampledHead(blocks, block_shape)


def _estimate_intensity_scale(image: Image) -> tuple[float, float]:
    """Return the intensity of no signal, and how far typical tissue lies above it."""
    sample = image.sample_pixels(HEAD_PARAMETERS.sample_count)[:, 0].astype(float)
    zero_intensity = np.quantile(sample, HEAD_PARAMETERS.zero_quantile, method="nearest")
    if image.valid_count < HEAD_PARAMETERS.tight_mask_fraction * image.size:
        # The mask leaves no air to measure, so 0 is the best guess.
        zero_intensity = min(zero_intensity, max(0, 2 * zero_intensity - sample.max()))
    tissue_intensity = np.quantile(sample[sample >= sample.mean()], 0.5, method="nearest")
    return zero_intensity, (tissue_intensity - zero_intensity) or 1.0


def has_bright_fluid(values: np.ndarray) -> bool:
    """Return whether the histogram of a brain's `values` has its longer tail on the bright side.

    Fluid is the rarest tissue and differs most from the others, so it forms the longer tail.
    """
    dark, median, bright = np.quantile(values.astype(float), HEAD_PARAMETERS.tail_quantiles)
    return bool(bright - median > HEAD_PARAMETERS.min_bright_tail_ratio * (median - dark) > 0)


def compute_head_mask(blocks: Image) -> np.ndarray:
    """Return the mask of everything that the skin encloses. `blocks` must be normalized."""
    is_tissue = blocks.gray > HEAD_PARAMETERS.max_air_intensity
    if not is_tissue.any():
        raise InputError("The image shows no head. Give an MR scan in which air is dark.")
    half_size = (is_tissue.sum() * np.prod(blocks.relative_spacing)) ** (1 / blocks.ndim) / 2
    closing_radius = HEAD_PARAMETERS.closing_radius_fraction * half_size
    head_mask = close_mask(is_tissue, closing_radius, blocks.relative_spacing)
    return select_largest_component(head_mask | _find_planar_holes(head_mask))


def _find_planar_holes(mask: np.ndarray) -> np.ndarray:
    """Return the pixels that `mask` encloses in any plane of the grid.

    Filling holes in 3-D is not enough, because the dark skull connects to the air at the neck.
    """
    holes = find_small_holes(mask)
    if min(mask.shape) > 1:
        for axis in range(3):
            holes |= find_small_holes(mask.swapaxes(0, axis), by_plane=True).swapaxes(0, axis)
    return holes
