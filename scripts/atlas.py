"""Reduce the MNI ICBM152 2009a maps to the atlas that the brain methods use.

Usage: python scripts/atlas.py DIRECTORY,
where DIRECTORY is `nilearn/datasets/data` of nilearn's wheel.
"""

import sys
from pathlib import Path

import nibabel
import numpy as np
from scipy import ndimage

from napari_classicseg.methods.brain._atlas import (
    ATLAS_ORIGIN_MM,
    ATLAS_PATH,
    ATLAS_SHAPE,
    ATLAS_VOXEL_SIZE_MM,
)


def resample_to_atlas(values, affine):
    """Blur a 1 mm map, and sample it on the atlas's grid."""
    corner = np.subtract(ATLAS_ORIGIN_MM, affine[:3, 3])
    smooth = ndimage.gaussian_filter(values.astype(float), 0.6)
    return ndimage.affine_transform(smooth, [ATLAS_VOXEL_SIZE_MM] * 3, corner, ATLAS_SHAPE, order=1)


def main(directory):
    gray, white, t1 = (
        nibabel.load(directory / f"mni_icbm152_{name}_tal_nlin_sym_09a_converted.nii.gz")
        for name in ("gm", "wm", "t1")
    )
    brain = t1.get_fdata() > 0
    fractions = [brain * part.get_fdata() / part.get_fdata().max() for part in (gray, white)]
    maps = np.stack([resample_to_atlas(part, t1.affine) for part in (*fractions, brain)], axis=-1)
    affine = nibabel.affines.from_matvec(np.eye(3) * ATLAS_VOXEL_SIZE_MM, ATLAS_ORIGIN_MM)
    nibabel.save(nibabel.Nifti1Image(np.round(100 * maps).astype(np.uint8), affine), ATLAS_PATH)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
