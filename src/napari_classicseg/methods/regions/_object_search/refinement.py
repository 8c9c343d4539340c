"""Conversion of a selected region from blocks to full-resolution pixels."""

from functools import partial

import numpy as np

from ....core.arrays import Window
from ....core.image import Image
from ....core.parallel import map_bands
from ....numerics.filters.resample import upsample_linear
from ....numerics.filters.separable_filters import apply_gaussian, get_gaussian_halo
from ....numerics.morphology.components import find_small_holes
from .._coordinates import GridIndex, compute_bounding_box, to_window_index
from .._leak_removal import extract_seed_component
from .neighborhood import compute_dissimilarity, subtract_reference
from .parameters import PARAMETERS
from .scores import NestedRegions
from .selection import SelectedRegion


def refine_region(
    image: Image, seed: GridIndex, selection: SelectedRegion, tolerance: float, connectivity: int
) -> tuple[Window, np.ndarray]:
    """Return a window of `image`, and the pixel mask of `selection` within it.

    Pixels in or near it are compared with `tolerance` after a blur that is proportional to the
    noise, so a clean image is hardly blurred. If that fragments the region, the full blur is used.
    """
    regions = selection.regions
    neighborhood = regions.neighborhood
    block_mask = selection.mask
    block_window = compute_bounding_box(block_mask, PARAMETERS.refinement_margin)
    block_coverage = apply_gaussian(
        block_mask[block_window].astype(np.float32), (1 / neighborhood.block_spacing).tolist()
    )
    window = neighborhood.to_pixel_window(block_window)
    crop = image.crop(window)
    local_seed = to_window_index(window, seed)

    full_sigma = neighborhood.block_size * PARAMETERS.blur_sigma[image.ndim]
    noise_ratio = PARAMETERS.full_blur_tolerance * neighborhood.median_gradient / tolerance
    blur_fractions = [noise_ratio, 1] if noise_ratio < 1 else [1]
    for blur_fraction in blur_fractions:
        sigmas = image.to_pixels_per_axis(full_sigma * blur_fraction)
        classify_band = partial(_classify_band, crop, regions, block_coverage, tolerance, sigmas)
        mask = map_bands(classify_band, crop.shape_zyx, get_gaussian_halo(sigmas), bool)
        mask[local_seed] = True
        component = extract_seed_component(mask, local_seed, connectivity)
        min_size = PARAMETERS.min_connected_fraction * np.count_nonzero(mask)
        if np.count_nonzero(component) >= min_size:
            break
    if regions.direction is not None:
        component |= find_small_holes(component) & crop.get_valid_mask()
    return window, component


def _classify_band(
    crop: Image,
    regions: NestedRegions,
    block_coverage: np.ndarray,
    tolerance: float,
    sigmas: tuple[float, ...],
    band: Window,
) -> np.ndarray:
    """Return the region's mask in `band` of `crop`. `block_coverage` is its blurred block mask."""
    neighborhood = regions.neighborhood
    chunk = crop.crop(band)
    planes = [
        apply_gaussian(plane, sigmas, chunk.valid)
        for plane in subtract_reference(chunk, neighborhood.seed_value)
    ]
    is_similar = compute_dissimilarity(np.array(planes), regions.direction) <= tolerance
    # `band` may omit trailing axes and bounds, but `upsample_linear` needs all of them.
    padded_band = (*band, slice(None), slice(None))
    explicit_band = tuple(
        slice(*axis_slice.indices(length))
        for axis_slice, length in zip(padded_band, crop.shape_zyx, strict=False)
    )
    coverage = upsample_linear(block_coverage, neighborhood.block_shape, explicit_band)
    return is_similar & (coverage > PARAMETERS.min_coverage) & chunk.get_valid_mask()
