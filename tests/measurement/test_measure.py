"""`cs.measure` on single frames, and the export of its table."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers.phantoms import make_ball
from hypothesis import given
from hypothesis import strategies as st
from skimage import measure

import napari_classicseg as cs
from napari_classicseg.measurement.table import write_csv


@given(st.integers(0, 999), st.sampled_from([(12, 17), (5, 8, 9)]))
def test_measurements_match_scikit_image(seed, shape):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, 4, 70_000], shape)
    image = rng.normal(1e6, 9, (*shape, 2))
    spacing = (2.0, 0.5, 0.3)[-len(shape) :]
    table = cs.measure(labels, image, spacing, "nm", channel_axis=-1)
    regions = measure.regionprops(labels, image, spacing=spacing)
    for region, (_, row) in zip(regions, table.iterrows(), strict=True):
        assert row["label"] == region.label
        assert row["area (nm²)" if len(shape) == 2 else "volume (nm³)"] == pytest.approx(
            region.area
        )
        assert [row[f"{axis} (nm)"] for axis in "zyx"[-len(shape) :]] == pytest.approx(
            region.centroid
        )
        for statistic, skimage_name in (
            ("mean", "mean"),
            ("sd", "std"),
            ("min", "min"),
            ("max", "max"),
        ):
            assert row[f"{statistic} intensity (channel 1)"] == pytest.approx(
                region[f"intensity_{skimage_name}"][1]
            )
    lazy_table = cs.measure(da.from_array(labels, 4), image, spacing, "nm", channel_axis=-1)
    pd.testing.assert_frame_equal(lazy_table, table)


def test_ball_in_anisotropic_voxels_matches_analytic_values():
    spacing = (2, 1, 1)
    row = cs.measure(
        make_ball((30, 60, 60), (15, 30, 30), 24, spacing), spacing=spacing, unit="mm"
    ).iloc[0]
    assert row["volume (mL)"] == pytest.approx(4 / 3 * np.pi * 2.4**3, rel=0.01)
    assert row["surface (mm²)"] == pytest.approx(4 * np.pi * 24**2, rel=0.02)
    assert [row["major axis (mm)"], row["minor axis (mm)"]] == pytest.approx([48, 48], rel=0.01)
    assert row["sphericity"] > 0.98
    assert not row["on border"]


def test_no_labels_give_an_empty_table():
    assert cs.measure(np.zeros((4, 4), int), np.ones((4, 4))).shape == (0, 21)


def test_csv_escapes_formulas_and_preserves_accents(tmp_path):
    write_csv(cs.measure([[1, 2]], spacing=-1, names={1: "=1+1", 2: "Zoë"}), tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv")
    assert table["name"].tolist() == ["'=1+1", "Zoë"]
    assert table["x (px)"].tolist() == [0, -1]
