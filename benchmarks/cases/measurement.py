"""Measuring 10,000 objects."""

import numpy as np
from inputs import make_cells
from skimage import measure, morphology

import napari_classicseg as cs
from cases import register_case

#: scikit-image's columns, and ours.
COLUMNS = {
    "area": "area (px²)",
    "centroid-0": "y (px)",
    "intensity_mean": "mean intensity",
    "axis_major_length": "major axis (px)",
    "perimeter_crofton": "perimeter (px)",
}


@register_case("Measuring 10,000 objects", 2, "We measure all our columns, and the peer five")
def prepare_measurement():
    """Compare with scikit-image's `regionprops_table` on squares."""
    image = make_cells((2000, 2000))
    labels = np.kron(np.arange(10_000).reshape(100, 100) + 1, np.pad(np.ones((14, 14), int), 3))
    properties = [name.removesuffix("-0") for name in COLUMNS]

    def describe_agreement(result, peer_result):
        gaps = [
            np.abs(result[column] / peer_result[name] - 1).max() for name, column in COLUMNS.items()
        ]
        return f"Those five agree within {max(gaps):.1%}"

    return (
        lambda: cs.measure(labels, image),
        {"scikit-image": lambda: measure.regionprops_table(labels, image, properties)},
        describe_agreement,
    )


def make_crescents():
    """Crescents with a radius of 14 pixels, in 4100 x 4100 pixels of noise."""
    disc = np.pad(morphology.disk(14), 6)
    crescent = disc * (1 - np.roll(disc, 18, 1))
    labels = np.kron(np.arange(10_000, dtype=np.uint16).reshape(100, 100) + 1, crescent)
    return labels, np.random.default_rng(0).integers(0, 4000, labels.shape, np.uint16)


@register_case("Solidity, Feret diameter and median of 10,000 objects", 2)
def prepare_hulls_and_medians():
    """Compare the costly columns with scikit-image on concave objects."""
    labels, image = make_crescents()

    def compute_median(inside, values):
        return np.median(values[inside])

    def run_peer():
        columns = ("solidity", "feret_diameter_max")
        return measure.regionprops_table(labels, image, columns, extra_properties=[compute_median])

    def describe_agreement(result, peer_result):
        max_difference = np.abs(result["solidity"] - peer_result["solidity"]).max()
        return f"Solidity agrees within {max_difference:.1g}"

    return lambda: cs.measure(labels, image), {"scikit-image": run_peer}, describe_agreement
