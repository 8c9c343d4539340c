"""Tables of scans and of recipes' steps, on synthetic labels with known measurements."""

import json

import dask.array as da
import numpy as np
import pytest

import napari_classicseg as cs
from napari_classicseg.core.charts import Chart, Curve
from napari_classicseg.core.result import MethodColumn
from napari_classicseg.core.scan import Scan, create_scale_affine
from napari_classicseg.measurement.columns import Quantity, Table, concatenate_to_dataframe
from napari_classicseg.measurement.table import tabulate_chart
from napari_classicseg.pipeline.tables.relations import build_step_tables
from napari_classicseg.pipeline.tables.scan_table import SUMMARY_PURPOSES, build_scan_table
from napari_classicseg.pipeline.tables.summaries import (
    compute_class_totals,
    compute_image_totals,
    format_summary_line,
)

CELLS, NUCLEI, PUNCTA = np.zeros((3, 10, 20), np.uint8)
CELLS[1:9, 1:9] = 3
CELLS[1:9, 10:18] = 5
NUCLEI[3:6, 3:6] = 3
NUCLEI[3:5, 12:14] = 5
PUNCTA[7, 2] = 1
PUNCTA[7, 6] = 2
PUNCTA[0, 19] = 3
CYTOPLASM = CELLS * (NUCLEI == 0)
GFP = 10 * (CYTOPLASM > 0) + 10 * NUCLEI
CELL_SCAN = Scan(
    np.stack([NUCLEI, GFP]),
    "cyx",
    create_scale_affine((0.5, 0.5)),
    "µm",
    channel_names=("DAPI", "GFP"),
)
STEPS = {"nuclei": NUCLEI, "cells": CELLS, "cytoplasm": CYTOPLASM, "puncta": PUNCTA}
MOVIE = Scan(np.stack([CELLS, 0 * CELLS, NUCLEI]), "tyx", times=(0, 2, 30))


@pytest.mark.parametrize("convert_array", [np.asarray, da.from_array])
def test_nested_objects_get_parent_and_count_columns(convert_array):
    tables = build_step_tables(
        {name: convert_array(labels) for name, labels in STEPS.items()}, CELL_SCAN
    )
    assert tables["puncta"]["cells"].tolist() == [3, 3, 0]
    assert tables["cells"]["puncta count"].tolist() == [2, 0]
    assert tables["nuclei"]["cells"].tolist() == [3, 5]
    assert not tables["cells"].find_quantities("parent")
    assert not tables["puncta"].find_quantities("children")
    assert "cytoplasm" not in tables["nuclei"]


def test_parent_must_cover_more_than_half_of_its_child():
    inner = np.array([[1, 1, 0, 2, 2, 2, 0]])
    outer = np.array([[0, 7, 7, 0, 7, 7, 7]])
    tables = build_step_tables({"in": inner, "area": outer}, Scan(inner, "yx"))
    assert tables["in"]["area label"].tolist() == [0, 7]


def test_step_without_objects_gives_child_counts_of_0():
    tables = build_step_tables({"cells": CELLS, "puncta": 0 * PUNCTA}, CELL_SCAN)
    assert tables["cells"]["puncta count"].tolist() == [0, 0]


def test_ratios_are_computed_within_and_across_steps():
    ratios = {
        "N/C": ["nuclei/mean intensity (GFP)", "cytoplasm/mean intensity (GFP)"],
        "density": ["cells/puncta count", "cells/area"],
        "share": ["puncta/area", "cells/area"],
    }
    tables = build_step_tables(STEPS, CELL_SCAN, ratios)
    for step in ("nuclei", "cytoplasm", "cells"):
        assert tables[step]["N/C"].tolist() == [3, 5]
    assert "N/C" not in tables["puncta"]
    assert tables["cells"].to_pandas()["density (µm⁻²)"].tolist() == [2 / 16, 0]
    np.testing.assert_equal(tables["puncta"]["share"], [1 / 64, 1 / 64, np.nan])
    assert np.isnan(tables["cells"]["share"]).all()


def test_distant_objects_of_the_same_label_make_no_ratio():
    first = np.array([[1, 0, 0, 0, 2, 0]])
    second = np.array([[0, 0, 0, 1, 0, 2]])
    tables = build_step_tables(
        {"a": first, "b": second}, Scan(first, "yx"), {"r": ["a/area", "b/area"]}
    )
    np.testing.assert_equal(tables["a"]["r"], [np.nan, 1])


@pytest.mark.parametrize(
    ("name", "references", "message"),
    [
        ("r", ["cells/area (µm²)", "cells/area"], "without its unit, such as: area"),
        ("r", ["cell/area", "cells/area"], "names no step"),
        ("r", ["cells/area"], "must be two"),
        ("r", ["cells/label", "cells/area"], "no measurement"),
        ("area", ["cells/area", "cells/area"], "Rename"),
        ("area (µm²)", ["cells/area", "cells/area"], "Rename"),
        ("image", ["cells/area", "cells/area"], "Rename"),
    ],
)
def test_invalid_ratio_raises_an_error_naming_the_cause(name, references, message):
    with pytest.raises(cs.InputError, match=message):
        build_step_tables(STEPS, CELL_SCAN, {name: references})


def test_series_table_has_time_and_tracked_columns():
    def compute_speeds(labels, frame):
        return [MethodColumn("speed", {3: 56}, 1, is_rate=True)]

    result = cs.Segmentation(MOVIE.data, columns=compute_speeds)
    table = build_scan_table(result, MOVIE)
    frame = table.to_pandas()
    assert frame["time (s)"].tolist() == [0, 0, 30, 30]
    np.testing.assert_equal(frame["speed (px/s)"].tolist(), [28, np.nan, 2, np.nan])
    assert not frame["tracked"].any()
    assert format_summary_line(table).startswith(
        "4 objects in 3 frames, median 36.5 px². They are not"
    )
    assert format_summary_line(build_scan_table(result, MOVIE, tracked=True)).startswith(
        "2 tracks in 3 frames"
    )
    assert (
        build_scan_table(result, Scan(MOVIE.data, "tyx")).get_header("speed") == "speed (px/frame)"
    )
    regular = Scan(MOVIE.data, "tyx", time_step=4)
    assert build_scan_table(result, regular)["time"].tolist() == [0, 0, 8, 8]
    totals = compute_image_totals(table, "cells").to_pandas()
    assert totals.to_dict("list") == {
        "frame": [0, 1, 2],
        "cells count": [2, 0, 2],
        "cells total area (px²)": [128, 0, 13],
        "cells area fraction (%)": [64, 0, 6.5],
    }


def test_summary_line_depends_on_the_result_kind():
    def format_line(labels, kind, **options):
        return format_summary_line(
            build_scan_table(cs.Segmentation(labels, kind), CELL_SCAN, **options)
        )

    assert format_line(NUCLEI, "regions") == "2 objects, median 1.625 µm², total 3.25 µm²"
    assert format_line(0 * NUCLEI, "regions", purposes=SUMMARY_PURPOSES) == "0 objects"
    assert format_line(CELLS > 0, "mask") == "64% of the area, 32 µm²"
    assert format_line(NUCLEI > 0, "mask", search_mask=CELLS) == "10.2% of the area, 3.25 µm²"
    assert format_line(CELLS > 0, "mask", by_object=True).startswith("2 objects")
    assert (
        format_line(CELLS, "classes") == "2 classes. Class 3: 16 µm², Class 5: 16 µm², total 32 µm²"
    )


def test_totals_are_grouped_by_class_name():
    names = {1: "positive", 2: "negative", 3: "positive"}
    table = build_scan_table(cs.Segmentation(PUNCTA, names=names), CELL_SCAN)
    totals = compute_class_totals(table)
    assert totals["name"].tolist() == ["positive", "negative", "Total"]
    assert totals["count"].tolist() == [2, 1, 3]
    assert totals["share"] == pytest.approx([200 / 3, 100 / 3, 100])
    assert totals["mean intensity (GFP)"] == pytest.approx([5, 10, 20 / 3])
    row = compute_image_totals(table).to_pandas().iloc[0]
    assert row[["positive count", "positive area (µm²)"]].tolist() == [2, 0.5]
    assert row["positive (%)"] == pytest.approx(200 / 3)
    head = Scan(np.ones((10, 10, 10), int), "zyx", create_scale_affine((2, 2, 2)), "mm")
    brain = build_scan_table(cs.Segmentation(head.data, "classes", names={1: "GM"}), head)
    assert compute_image_totals(brain).to_pandas()["GM volume (mL)"].tolist() == [8]


def test_absent_class_counts_0_and_failed_image_counts_nan():
    results = [
        cs.Segmentation(CELLS, names={3: "positive", 5: "negative"}),
        cs.Segmentation(CELLS, names={3: "negative", 5: "negative"}),
        cs.Segmentation(0 * CELLS),
    ]
    totals = [
        compute_image_totals(build_scan_table(result, CELL_SCAN), "cells") for result in results
    ]
    study = concatenate_to_dataframe([*totals, Table({Quantity("status"): np.array(["failed"])})])
    np.testing.assert_equal(study["cells count"].tolist(), [2, 2, 0, np.nan])
    np.testing.assert_equal(study["cells positive count"].tolist(), [1, 0, 0, np.nan])
    np.testing.assert_equal(study["cells positive (%)"].tolist(), [50, 0, np.nan, np.nan])
    np.testing.assert_equal(study["cells positive area (µm²)"].tolist(), [16, 0, 0, np.nan])


def test_units_are_converted_into_one_column_and_pixels_are_not():
    area = Quantity("area", 2, purpose="size")
    count = Quantity("spots count", part_of="area")
    tables = [
        Table({area: np.array([2.0]), count: np.array([4])}, "µm").with_constant_columns(
            {"image": "a"}
        ),
        Table({area: np.array([3e6])}, "nm").with_constant_columns({"image": "b"}),
        Table({area: np.array([7.0])}).with_constant_columns({"image": "c"}),
    ]
    np.testing.assert_equal(
        concatenate_to_dataframe(tables).round(9).to_dict("list"),
        {
            "image": ["a", "b", "c"],
            "area (µm²)": [2, 3, np.nan],
            "spots count": [4, 0, 0],
            "area (px²)": [np.nan, np.nan, 7],
        },
    )
    assert concatenate_to_dataframe(tables, "nm")["area (nm²)"][0] == pytest.approx(2e6)


def test_table_round_trips_through_json_and_sorts_by_purpose():
    table = build_step_tables(STEPS, CELL_SCAN)["puncta"]
    restored = Table.from_json_data(json.loads(json.dumps(table.to_json_data())))
    assert restored.to_pandas().equals(table.to_pandas())
    assert list(restored.with_sorted_columns().to_pandas())[:5] == [
        *("label", "area (µm²)", "cells", "cytoplasm", "mean intensity (DAPI)")
    ]


def test_a_methods_own_volumes_are_totaled_in_milliliters():
    head = Scan(np.ones((10, 10, 10), int).cumsum(0).clip(max=2), "zyx", unit="mm")
    method_columns = [MethodColumn("partial volume", {1: 1500, 2: 500}, 3)]
    result = cs.Segmentation(
        head.data, "classes", names={1: "GM"}, columns=lambda *_: method_columns
    )
    table = build_scan_table(result, head)
    assert compute_class_totals(table).to_pandas()["partial volume (mL)"].tolist() == [1.5, 0.5, 2]
    row = compute_image_totals(table).to_pandas().iloc[0]
    assert row[["GM partial volume (mL)", "total partial volume (mL)"]].tolist() == [1.5, 2]


def test_by_object_gives_one_row_per_component():
    labels = np.array([[2, 0, 1, 1, 2]])
    table = build_scan_table(cs.Segmentation(labels, "classes"), Scan(labels, "yx"), by_object=True)
    assert table.to_pandas().iloc[:, :3].to_dict("list") == {
        "object": [1, 2, 3],
        "label": [2, 1, 2],
        "pixels": [1, 2, 1],
    }


def test_tabulated_chart_contains_all_series():
    chart = Chart(
        "x",
        "y",
        bars=(np.array([0, 2, 6]), np.array([7, 8])),
        curves=[Curve(np.array([1]), np.array([9]), "fit")],
        levels=[3],
        image=np.array([[5], [6]]),
        extent=(0, 10, 20, 40),
    )
    np.testing.assert_equal(
        tabulate_chart(chart).to_dict("list"),
        {
            "series": ["y", "y", "fit", "Level", "Picture", "Picture"],
            "x": [1, 4, 1, 3, 5, 5],
            "y": [7, 8, 9, np.nan, 25, 35],
            "shade": [*[np.nan] * 4, 5, 6],
        },
    )
