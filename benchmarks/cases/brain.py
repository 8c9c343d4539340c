"""Brain tissues with the atlas, on the sample brain under a bias field and noise."""

import subprocess
import tempfile
from pathlib import Path

import nibabel
import numpy as np

import napari_classicseg as cs
from cases import register_case
from napari_classicseg.samples.images import load_brain

ANTS = (
    "N4BiasFieldCorrection -d 3 -i scan.nii -x mask.nii -s 4 -c [50x50x50x50,1e-7] -o even.nii",
    "Atropos -d 3 -a even.nii -x mask.nii -i kmeans[3] -m [0.2,1x1x1] -c [5,0] -o labels.nii",
)


@register_case(
    "Brain tissues with the atlas, 1 mm",
    10,
    "The peer, the programs N4 and Atropos, registers no atlas, and reads and writes files",
)
def prepare_brain_tissues():
    """Compare with ANTs' N4 bias correction followed by Atropos."""
    clean = load_brain().data
    mask, rng = clean > 0, np.random.default_rng(0)
    bias = np.exp(np.linspace(-0.2, 0.2, clean.shape[1]))[:, None]
    image = (np.abs(clean * bias + rng.normal(0, 6, clean.shape)) * mask).astype(np.float32)

    def run_n4_and_atropos():
        with tempfile.TemporaryDirectory() as directory:
            for name, data in (("scan.nii", image), ("mask.nii", mask.astype(np.uint8))):
                nibabel.save(nibabel.Nifti1Image(data, np.eye(4)), Path(directory, name))
            for command in ANTS:
                subprocess.run(command.split(), cwd=directory, check=True)
            return np.array(nibabel.load(Path(directory, "labels.nii")).dataobj)

    def format_volumes(labels):
        return " and ".join(f"{np.count_nonzero(labels == k) / 1000:.0f}" for k in (2, 3))

    def describe_quality(result, peer_result):
        return (
            f"Gray and white {format_volumes(result.labels)} mL "
            f"against {format_volumes(peer_result)}; "
            "the template, which is our prior, has 997 and 670"
        )

    return (
        lambda: cs.brain_tissues(image, mask=mask),
        {"ANTs": run_n4_and_atropos},
        describe_quality,
    )
