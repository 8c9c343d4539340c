"""Recognition of the modality of a scan from its values."""

import numpy as np

from ..core.image import Image
from ..core.scan import Scan
from .filters.normalization import SCALE_SAMPLE_PIXEL_COUNT


def is_ct_scan(scan: Scan) -> bool:
    """Return whether the middle slice has air near -1000, tissue near 0, and little above 800."""
    if scan.channel_count > 1 or scan.data.dtype.kind not in "if":
        return False
    sample_index = tuple(
        slice(None, None, length // 128 + 1) if axis_code in "yx" else length // 2
        for axis_code, length in zip(scan.axes, scan.data.shape, strict=True)
    )
    values = np.asarray(scan.data[sample_index], float)
    air_fraction = np.mean(values < -800)
    tissue_fraction = np.mean(np.abs(values) < 150)
    dense_fraction = np.mean(values > 800)
    return bool(
        air_fraction > 0.02 and tissue_fraction > 0.05 and dense_fraction < air_fraction / 2
    )


def is_replicated_gray(image: Image) -> bool:
    """Return whether all channels hold the same, non-constant values."""
    pixels = image.sample_pixels(SCALE_SAMPLE_PIXEL_COUNT)
    return bool((pixels == pixels[:, :1]).all() and np.ptp(pixels.astype(float)))
