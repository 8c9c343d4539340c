"""Generated wells of a translocation assay, in which a marker moves into the nuclei."""

import numpy as np
import tifffile
from scipy import ndimage

NUCLEUS_COUNT = 25


def make_well(positive_count, seed=0):
    """Return the channels (marker, DNA). The marker is far brighter, but only in some nuclei."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((200, 200))
    marker = np.zeros((200, 200))
    dna = np.zeros((200, 200))
    for index, center in enumerate(np.indices((5, 5)).reshape(2, -1).T * 38 + 24):
        nucleus = np.hypot(y - center[0], x - center[1]) <= 10
        dna[nucleus] = 60
        marker[nucleus] = 1000 * (index < positive_count)
    blurred = ndimage.gaussian_filter([marker, dna], (0, 1, 1))
    return rng.normal(100 + blurred, 8).astype(np.uint16)


def write_plate(directory, positive_counts, first_well=1):
    """Write each well as the files A01_w1.tif (marker) and A01_w2.tif (DNA)."""
    directory.mkdir(exist_ok=True)
    for number, positive_count in enumerate(positive_counts, first_well):
        for channel, pixels in enumerate(make_well(positive_count, number), 1):
            tifffile.imwrite(directory / f"A{number:02}_w{channel}.tif", pixels)
