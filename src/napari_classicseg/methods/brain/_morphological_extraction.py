"""Brain extraction without the atlas: erode tissue until it leaves the scalp, then dilate it."""

from dataclasses import dataclass

import numpy as np

from ...core.image import Image, cache_on_image
from ...core.parallel import map_tiles
from ...core.progress import check_cancelled
from ...core.tiling import get_row_tile_shape
from ...numerics.filters.resample import choose_block_shape, downsample_mean, upsample_linear
from ...numerics.filters.separable_filters import apply_gaussian_parallel
from ...numerics.morphology.components import find_small_holes, label_components
from ...numerics.morphology.distance import close_mask, compute_distance_transform, dilate_mask
from ._atlas import compute_signed_distance, get_full_window
from ._head import downsample_head


@dataclass(frozen=True)
class MorphologyParameters:
    """Tuning constants of the morphological brain extraction.

    Lengths are fractions of the head's depth, about 75 mm in an adult, so they hold in any unit.
    """

    #: The erosion radii that are tried in turn: half the widths of the bridges to the scalp.
    erosion_radii: tuple[float, ...] = (0.05, 0.07, 0.09, 0.12)
    scalp_thickness: float = 0.08
    #: The radius of the closing that fills the sulci.
    closing_radius: float = 0.2
    #: The thickness of the fluid around the cortex, which is added to the mask.
    fluid_margin: float = 0.02
    #: The eroded core is dilated by this many times the erosion radius.
    dilation_factor: float = 1.3
    #: The sigma of the denoising blur, in blocks.
    denoising_sigma: float = 0.6
    #: The quantile of the head's center that is white matter, if fluid is dark or bright.
    white_quantile_dark_fluid: float = 0.8
    white_quantile_bright_fluid: float = 0.4
    #: The intensity range of brain tissue, relative to white matter.
    min_tissue_intensity: float = 0.55
    max_tissue_intensity: float = 1.35
    #: Holes in the tissue of up to this many blocks are filled before the erosion.
    max_hole_size: int = 8
    #: A component joins the core if the largest has at most this many times its central volume.
    max_component_ratio: float = 5.0
    #: The core is separate from the scalp if less than this fraction of it lies in the scalp.
    max_scalp_fraction: float = 0.002
    #: The limits of the bias field, relative to its mean.
    bias_range: tuple[float, float] = (0.5, 2.0)


MORPHOLOGY_PARAMETERS = MorphologyParameters()


@cache_on_image
def extract_brain_morphologically(image: Image, is_fluid_bright: bool) -> np.ndarray:
    """Return the boolean brain mask of a one-channel image, at full resolution."""
    parameters = MORPHOLOGY_PARAMETERS
    head = downsample_head(image)
    blocks = head.blocks
    spacing = blocks.relative_spacing
    depths = _compute_bounded_depths(head.mask, spacing)
    head_depth = float(depths.max())
    is_central = depths > head_depth / 2
    is_scalp = head.depths < parameters.scalp_thickness * head_depth
    values = _normalize_to_white_matter(blocks, is_central, is_fluid_bright)

    for _ in range(2):  # The second round uses the bias field that the first has estimated.
        check_cancelled()
        is_bright_enough = values > parameters.min_tissue_intensity
        is_dark_enough = (values < parameters.max_tissue_intensity) | is_fluid_bright
        is_tissue = is_bright_enough & is_dark_enough & head.mask
        core, radius = _find_brain_core(is_tissue, is_central, is_scalp, head_depth, spacing)
        values = values / _estimate_bias_field(blocks.with_mask(core), values, head_depth)

    brain = is_tissue & dilate_mask(core, parameters.dilation_factor * radius, spacing)
    brain = close_mask(brain, parameters.closing_radius * head_depth, spacing)
    # Upsampling a signed distance lets the outline fall between the blocks.
    brain_depths = compute_signed_distance(brain | find_small_holes(brain), spacing)
    brain_depths = brain_depths.clip(-head_depth, head_depth)
    min_depth = -parameters.fluid_margin * head_depth
    return map_tiles(
        lambda window: upsample_linear(brain_depths, head.block_shape, window) > min_depth,
        np.empty(image.shape_zyx, bool),
        get_row_tile_shape(image),
    )


def _compute_bounded_depths(mask: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """Return the distance transform of `mask`, with the border of the grid as background."""
    pad_widths = [int(length > 1) for length in mask.shape]
    padded_mask = np.pad(mask, [(width, width) for width in pad_widths])
    unpadded_window = tuple(
        slice(width, width + length) for width, length in zip(pad_widths, mask.shape, strict=True)
    )
    return compute_distance_transform(padded_mask, spacing)[unpadded_window]


def _normalize_to_white_matter(
    blocks: Image, is_central: np.ndarray, is_fluid_bright: bool
) -> np.ndarray:
    """Denoise `blocks`, and scale them so that the central white matter is 1."""
    parameters = MORPHOLOGY_PARAMETERS
    sigma = parameters.denoising_sigma * min(blocks.relative_spacing[-blocks.ndim :])
    values = apply_gaussian_parallel(blocks.gray, blocks.to_pixels_per_axis(sigma), blocks.valid)
    if is_fluid_bright:
        white_quantile = parameters.white_quantile_bright_fluid
    else:
        white_quantile = parameters.white_quantile_dark_fluid
    white_intensity = max(np.quantile(values[is_central], white_quantile), 1e-6)
    values *= blocks.get_valid_mask() / white_intensity
    return values


def _find_brain_core(
    is_tissue: np.ndarray,
    is_central: np.ndarray,
    is_scalp: np.ndarray,
    head_depth: float,
    spacing: tuple[float, ...],
) -> tuple[np.ndarray, float]:
    """Erode the tissue by the smallest radius that separates its center from the scalp.

    Returns the mask of the eroded central components, and that radius.
    """
    parameters = MORPHOLOGY_PARAMETERS
    filled_tissue = is_tissue | find_small_holes(is_tissue, parameters.max_hole_size)
    tissue_depths = compute_distance_transform(filled_tissue, spacing)
    min_radius = min(spacing[-2:])
    core = is_central
    core_radius = min_radius
    for relative_radius in parameters.erosion_radii:
        radius = max(relative_radius * head_depth, min_radius)
        components = label_components(tissue_depths > radius)
        central_sizes = np.bincount(components[is_central])[1:]
        if not central_sizes.any():
            break
        # Several components are kept, because a deep fissure may separate the hemispheres.
        is_large = central_sizes >= central_sizes.max() / parameters.max_component_ratio
        core = np.isin(components, 1 + np.flatnonzero(is_large))
        core_radius = radius
        scalp_count = np.count_nonzero(core & is_scalp)
        if scalp_count < parameters.max_scalp_fraction * np.count_nonzero(core):
            break
    return core, core_radius


def _estimate_bias_field(core: Image, values: np.ndarray, head_depth: float) -> np.ndarray:
    """Return the local mean of `values` within the mask of `core`, divided by the overall mean."""
    coarse_shape = choose_block_shape(core, core.size, head_depth / 6)
    coarse, coarse_means = downsample_mean(core, values[None], coarse_shape)
    sigmas = coarse.to_pixels_per_axis(head_depth / 2)
    local_means = apply_gaussian_parallel(coarse_means[0], sigmas, coarse.valid)
    bias = (local_means / values[core.valid].mean()).clip(*MORPHOLOGY_PARAMETERS.bias_range)
    return upsample_linear(bias, coarse_shape, get_full_window(core.shape_zyx))
