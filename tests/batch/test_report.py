"""The HTML report: quality warnings, plate maps, page size and the methods paragraph."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
from helpers.batch_factories import (
    NESTED_RECIPE,
    erase_label,
    make_test_image,
    read_image_column,
    read_report,
    run_batch_command,
    run_command,
    write_test_image,
)

import napari_classicseg as cs
from napari_classicseg.batch.quality_control import find_outliers
from napari_classicseg.batch.report.charts import create_plate_map
from napari_classicseg.batch.report.methods_text import RunProvenance, format_methods_paragraph
from napari_classicseg.batch.report.page import ImageReport, render_report
from napari_classicseg.batch.report.thumbnails import Thumbnails
from napari_classicseg.core.notices import QualityWarning
from napari_classicseg.methods.catalog import load_all_methods

pytestmark = pytest.mark.usefixtures("working_directory")


def test_image_with_an_outlying_count_is_flagged_and_listed_first(capsys):
    for name, count in zip("abcde", (32, 15, 40, 2, 22), strict=True):
        write_test_image(f"in/{name}.tif", make_test_image(count))
    assert run_batch_command() == 0
    assert [name for name, check in read_image_column("check").items() if check] == ["d.tif"]
    assert "Check d.tif: Its count is 2, but the median is 22." in capsys.readouterr().out
    report = read_report()
    assert report.index("d.tif") < report.index("but the median is") < report.index("a.tif")
    assert all(Path("out", name).is_file() for name in re.findall(r'src="(.*?)"', read_report()))


@pytest.mark.parametrize("mean", [0.3, 3, 30, 3000])
def test_poisson_noise_rarely_gives_outliers(mean):
    counts = np.random.default_rng(0).poisson(mean, 2000).astype(float)
    assert find_outliers(counts, is_count=True).mean() < 0.02


def test_method_warning_appears_in_console_table_and_report(monkeypatch, capsys):
    def threshold_with_warning(image, **settings):
        result = original_threshold(image, **settings)
        if image.data.min() > 10:
            result.notices += ["It is <i>bright</i>.", QualityWarning("It has <b>leaked</b>.")]
        return result

    original_threshold = cs.threshold.function
    monkeypatch.setattr(cs.threshold, "function", threshold_with_warning)
    write_test_image("in/a.tif", make_test_image(3))
    write_test_image("in/b.tif", make_test_image(3, intensity_offset=1))
    for _ in range(2):
        assert run_batch_command() == 0
        assert "CHECK: It has <b>leaked</b>." in capsys.readouterr().err
        assert read_image_column("check") == {"a.tif": False, "b.tif": True}
        assert read_image_column("notices")["b.tif"] == "It has <b>leaked</b>. It is <i>bright</i>."
        assert read_report().index("&lt;b&gt;leaked") < read_report().index("a.tif")


def test_the_plate_is_the_smallest_that_holds_the_wells():
    wells = dict(enumerate(["A01", "a1", "H-12", "flatfield", "B00"]))
    rows = create_plate_map(wells, np.array([2.0, 4, 6, 8, 10]))
    assert (len(rows), len(rows["A"])) == (8, 12)
    assert [well.value for row in rows.values() for well in row if well] == [3, 6]


def test_report_of_2000_images_has_small_pages_and_valid_links():
    statistic_titles = [
        f"{step} {name}" for step in "abcd" for name in ("count", "median area (µm²)", "total")
    ]
    images = [
        ImageReport(
            f"plate {index // 384}/IXM_{'ABCDEFGHIJKLMNOP'[index % 16]}"
            f"{index // 16 % 24 + 1:02}_s1.ome.tif",
            "done",
            columns={
                "plate": str(index // 384),
                "well": f"{chr(65 + index % 16)}{index // 16 % 24 + 1}",
            },
            warnings=["Its count is 2, but the median is 22."] * (index % 10 == 0),
            notices=["A long notice. " * 20],
            summary="32 objects " * 20,
            statistics=dict.fromkeys(statistic_titles, 1000.5 + index),
            thumbnails=Thumbnails(
                overlay_files=dict.fromkeys("abcd", "f" * 24), histogram_file="f" * 24
            ),
        )
        for index in range(2000)
    ]
    pages = render_report(images, {}, NESTED_RECIPE, RunProvenance(2000, ["1"]), [], "report.html")
    assert max(len(page.encode()) for page in pages.values()) < 2e6
    links = set(re.findall(r'href="([^"]*)#(i\d+)"', pages["report.html"]))
    assert len(links) == 2000
    assert all(f'id="{anchor}"' in pages[page or "report.html"] for page, anchor in links)


def test_methods_paragraph_reports_settings_masks_edits_and_references():
    write_test_image("in/a.tif", make_test_image(2), 0.5)
    write_test_image("all.tif", make_test_image(0), 0.5)
    options = "--method li --blur 0.12345 --unit um --mask all.tif"
    assert run_command(f"auto_threshold in -o out {options}") == 0
    erase_label("out/a_labels.tif")
    assert run_command("update out") == 0
    paragraph = read_report().partition('id="paragraph"')[2]
    for part in (
        "One image was",
        "method: li",
        "blur: 0.12345 µm",
        "the mask",
        "corrected by hand",
    ):
        assert part in paragraph
    assert re.search(r"napari-classicseg \d", paragraph)
    for number, paper in enumerate(cs.auto_threshold.references, 1):
        assert f"[{number}] {paper}" in html.unescape(paragraph)


@pytest.mark.parametrize(
    "method_spec", load_all_methods(), ids=lambda method_spec: method_spec.name
)
def test_methods_paragraph_contains_no_python_literals(method_spec):
    required_settings = {
        key: 1
        for key, setting in method_spec.settings.items()
        if setting.required and setting.type is not object
    }
    recipe = cs.Recipe([(method_spec.name, required_settings)])
    paragraph = format_methods_paragraph(recipe, RunProvenance(2, ["1"]))
    assert method_spec.title in paragraph
    assert not re.search(r"None|True|False|[{}]", paragraph)
