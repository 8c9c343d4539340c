"""Partial-volume estimation: the fraction of each tissue in each voxel."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Window
from ...core.image import Image
from ...core.parallel import map_tiles
from ...core.tiling import get_row_tile_shape
from ._atlas import GRAY
from ._tissue_model import TissueState, sample_voxels


@dataclass(frozen=True)
class PartialVolumeParameters:
    """Tuning constants of the partial-volume estimation. Both are dimensionless."""

    #: The exponent of the purity weights with which the means of pure tissue are estimated.
    purity_exponent: int = 6
    #: A voxel counts fully as a mix once the local posterior of its rarer tissue is 1 / this.
    mixing_gain: float = 8.0


PARTIAL_VOLUME_PARAMETERS = PartialVolumeParameters()


def compute_tissue_fractions(image: Image, planes: np.ndarray, state: TissueState) -> np.ndarray:
    """Return the (tissue, z, y, x) fractions, which sum to 1 in each valid voxel.

    `planes` holds the bias-corrected (channel, z, y, x) intensities. A voxel is modeled as a mix
    of gray matter with fluid or with white matter, to the extent that both occur near it.
    """
    parameters = PARTIAL_VOLUME_PARAMETERS
    purity = state.compute_purity(image, parameters.purity_exponent) + 1e-30
    pure_means = purity @ sample_voxels(image, planes).T / purity.sum(1, keepdims=True)
    precision = np.linalg.inv(state.model.covariances[0])

    def project_between_means(tissue: int, window: Window) -> np.ndarray:
        """Map the intensities linearly to 0 at the mean of `tissue` and 1 at that of the next."""
        mean_difference = pure_means[tissue + 1] - pure_means[tissue]
        direction = precision @ mean_difference
        direction /= direction @ mean_difference + 1e-12
        projection = np.einsum("c,c...->...", direction.astype(np.float32), planes[:, *window])
        if tissue == GRAY and state.regional_shift is not None:
            projection -= state.regional_shift[window]
        return (projection - np.float32(direction @ pure_means[tissue])).clip(0, 1)

    def compute_tile(window: Window) -> np.ndarray:
        posteriors = state.posteriors[:, *window]
        local_posteriors = state.local_posteriors[:, *window]
        fractions = np.empty_like(posteriors)
        fractions[0] = 1  # Each entry starts as the total of its tissue and all later ones.
        for tissue in range(len(pure_means) - 1):
            earlier_nearby = local_posteriors[: tissue + 1].sum(0)
            later_nearby = local_posteriors[tissue + 1 :].sum(0)
            # Deep inside one tissue, a deviation from its mean is noise and not a mix.
            mixing = (parameters.mixing_gain * np.minimum(earlier_nearby, later_nearby)).clip(max=1)
            measured = project_between_means(tissue, window)
            later_fraction = mixing * measured + (1 - mixing) * posteriors[tissue + 1 :].sum(0)
            fractions[tissue + 1] = np.minimum(later_fraction, fractions[tissue])
            fractions[tissue] -= fractions[tissue + 1]
        return fractions * image.get_valid_mask()[window]

    return map_tiles(compute_tile, np.empty_like(state.posteriors), get_row_tile_shape(image))
