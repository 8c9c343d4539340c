"""Each local rule's thresholds, compared with its published formula in every window."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import napari_classicseg as cs


def extract_windows(image, mask):
    """Return one row for each masked pixel: its window of side 5, with NaN at invalid pixels."""
    padded = np.pad(np.where(mask, image, np.nan), 2, constant_values=np.nan)
    return sliding_window_view(padded, (5,) * image.ndim)[mask].reshape(mask.sum(), -1)


def compute_phansalkar(values, low, high, k=0.25):
    """Phansalkar et al. (2011), on values from 0 to 1, with p = 2, q = 10 and R = 0.5."""
    scaled = (values - low) / (high - low)
    mean = np.nanmean(scaled, 1)
    std = np.nanstd(scaled, 1)
    return low + (high - low) * mean * (1 + 2 * np.exp(-10 * mean) + k * (std / 0.5 - 1))


def compute_sauvola(values, low, high, k=0.2):
    return np.nanmean(values, 1) * (1 + k * (np.nanstd(values, 1) / ((high - low) / 2) - 1))


def compute_niblack(values, k):
    return np.nanmean(values, 1) + k * np.nanstd(values, 1)


def compute_bernsen(values, min_range):
    maxima = np.nanmax(values, 1)
    minima = np.nanmin(values, 1)
    return np.maximum((maxima + minima) / 2, minima + min_range)


CASES = [
    ("phansalkar", "bright", {}, compute_phansalkar),
    (
        "phansalkar",
        "dark",
        {"k": 0.4},
        lambda values, low, high: compute_phansalkar(values, low, high, 0.4),
    ),
    ("sauvola", "dark", {}, compute_sauvola),
    (
        "sauvola",
        "bright",
        {},
        lambda values, low, high: low + high - compute_sauvola(low + high - values, low, high),
    ),
    ("niblack", "bright", {}, lambda values, *_: compute_niblack(values, 0.2)),
    (
        "niblack",
        "dark",
        {"k": 0.5, "offset": 3},
        lambda values, *_: compute_niblack(values, -0.5) - 3,
    ),
    ("mean", "bright", {"k": 0.5, "offset": 3}, lambda values, *_: compute_niblack(values, 0) + 3),
    ("bernsen", "bright", {}, lambda values, low, high: compute_bernsen(values, (high - low) / 5)),
    ("bernsen", "dark", {"offset": 9}, lambda values, *_: -compute_bernsen(-values, 9)),
]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("shape", [(12, 24), (6, 7, 14)])
@pytest.mark.parametrize(("rule", "objects", "settings", "formula"), CASES)
def test_local_thresholds_match_published_formula(rule, objects, settings, formula, shape, masked):
    rng = np.random.default_rng(0)
    # The image is dim at one end, where Phansalkar's exponential term is significant.
    image = (20 + rng.random(shape) * np.geomspace(8, 230, shape[-1])).astype(np.uint8)
    mask = rng.random(shape) > 0.2 * masked
    options = {"method": rule, "objects": objects, "window": 5, "exclude": "nothing"}
    result = cs.adaptive_threshold(image, mask=mask if masked else None, **options | settings)
    values = image[mask].astype(float)
    expected_thresholds = formula(extract_windows(image, mask), values.min(), values.max())
    assert result.maps["threshold"][mask] == pytest.approx(expected_thresholds, abs=1e-3)
    excess = values - expected_thresholds if objects == "bright" else expected_thresholds - values
    assert (result.labels[mask] == (excess > 1e-6)).all()
