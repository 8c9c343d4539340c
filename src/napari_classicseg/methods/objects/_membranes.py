"""Segmentation of cells as the watershed basins between bright membranes."""

from dataclasses import dataclass

import numpy as np

from ...core.notices import QualityWarning
from ...numerics.graphs.kruskal import label_deep_basins
from ...numerics.morphology.components import apply_lookup_table, count_label_sizes, renumber_labels
from ...numerics.morphology.neighborhoods import create_border_mask
from ...numerics.morphology.priority_flood import (
    QUANTIZATION_LEVEL_COUNT,
    flood_watershed,
    quantize_values,
)
from ._multiscale import smooth_valid_pixels
from ._preprocessing import NOISE_FLOOR, NormalizedChannel, compute_significance_threshold


@dataclass(frozen=True)
class MembraneParameters:
    """Tuning constants for segmenting a membrane stain without nuclei."""

    #: Pixels.
    smoothing_sigma: float = 1.5
    #: Quantiles of the intensity that represent the background, a membrane and the maximum.
    level_quantiles: tuple[float, float, float] = (0.01, 0.9, 0.99)
    #: Fraction of a typical membrane's contrast. A lower ridge does not separate two cells.
    min_basin_depth: float = 0.2
    #: Fraction of the intensity range. Membranes are thin, so the median of the cells is lower.
    max_interior_level: float = 0.42
    #: Fraction of the membrane pixels. If cells contain fewer, a warning is issued.
    min_enclosing_fraction: float = 0.5
    #: Multiple of the median cell size. Smaller basins are removed.
    min_relative_size: float = 0.1
    #: Multiple of the median cell size. Larger basins on the image border are background.
    max_relative_size: float = 5.0


PARAMETERS = MembraneParameters()


def flood_from_nuclei(
    contrast: np.ndarray, nuclei: np.ndarray, min_depth: float, allowed: np.ndarray
) -> np.ndarray:
    """Return the watershed of `contrast` within the mask `allowed`, seeded by the `nuclei` labels.

    A basin that is deeper than `min_depth` and contains no nucleus stays background.
    """
    relief, basins = _label_basins(contrast, min_depth, allowed)
    has_nucleus = np.zeros(int(basins.max()) + 1, bool)
    has_nucleus[basins[nuclei > 0]] = True
    seed_indices = np.flatnonzero(nuclei)
    seed_labels = nuclei.reshape(-1)[seed_indices]
    floodable = apply_lookup_table(has_nucleus, basins) & allowed
    return flood_watershed(relief, seed_indices, seed_labels, floodable)


def segment_enclosed_cells(
    signal: NormalizedChannel, sensitivity: float, is_known_membrane_stain: bool
) -> tuple[np.ndarray, list[str]]:
    """Return the labels of the cell-sized basins between the membranes, and any warnings.

    Unless `is_known_membrane_stain` is set, the labels are empty if the basins are bright inside.
    """
    image = signal.image
    smoothed = smooth_valid_pixels(image, PARAMETERS.smoothing_sigma)
    sample = smoothed[*signal.sample_coordinates.T]
    background, membrane_level, maximum = np.quantile(sample, PARAMETERS.level_quantiles)
    noise_std = max(signal.estimate_smoothed_noise(PARAMETERS.smoothing_sigma), NOISE_FLOOR)
    min_depth = max(
        PARAMETERS.min_basin_depth * (membrane_level - background),
        compute_significance_threshold(image.valid_count) * noise_std,
    )
    _, basins = _label_basins(smoothed, min_depth / sensitivity, image.get_valid_mask())
    labels = _select_cell_sized_basins(basins)

    is_in_cell = labels[*signal.sample_coordinates.T] > 0
    advice = "For a stained cytoplasm, give `nuclei`; for faint membranes, raise `sensitivity`."
    if not is_in_cell.any():
        return labels, [QualityWarning(f"No membrane encloses a whole cell here. {advice}")]
    interior_contrast = np.median(sample[is_in_cell]) - background
    has_bright_interior = interior_contrast > PARAMETERS.max_interior_level * (maximum - background)
    if has_bright_interior and not is_known_membrane_stain:
        warning = QualityWarning(
            "This does not look like a membrane stain, so no cells were found. Give `nuclei` or, "
            'if it is one, set `stain` to "membrane".'
        )
        return np.zeros_like(labels), [warning]
    if is_in_cell[sample >= membrane_level].mean() < PARAMETERS.min_enclosing_fraction:
        return labels, [QualityWarning(f"Most of the stain encloses no cell. {advice}")]
    return labels, []


def _label_basins(
    values: np.ndarray, min_depth: float, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantized `values`, and the labels of their basins deeper than `min_depth`."""
    relief = quantize_values(values, allowed)
    max_level = QUANTIZATION_LEVEL_COUNT - 1
    value_span = float(np.ptp(values[allowed])) or 1.0
    min_depth_levels = min(min_depth * max_level / value_span, max_level)
    return relief, label_deep_basins(relief, min_depth_levels, allowed, 1)


def _select_cell_sized_basins(basins: np.ndarray) -> np.ndarray:
    """Renumber `basins` without the fragments and the background around the cells."""
    sizes = count_label_sizes(basins)
    touches_border = np.zeros(len(sizes), bool)
    touches_border[basins[create_border_mask(basins.shape)]] = True
    interior_sizes = sizes[1:][~touches_border[1:]]
    if len(sizes) <= 2 or not len(interior_sizes):
        return np.zeros_like(basins)
    median_size = np.median(interior_sizes)
    is_background = touches_border & (sizes > PARAMETERS.max_relative_size * median_size)
    is_large_enough = sizes >= PARAMETERS.min_relative_size * median_size
    return renumber_labels(basins, is_large_enough & ~is_background)
