"""A recipe's `main` step, and the N/C ratios of the Cells workflow."""

import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_classicseg as cs
from napari_classicseg.cli.main import main
from napari_classicseg.core.scan import Scan
from napari_classicseg.methods.workflow_templates import WORKFLOW_TEMPLATES
from napari_classicseg.pipeline.frames import get_frame_image
from napari_classicseg.workspace.active_image import ActiveImage
from napari_classicseg.workspace.session_file import Session, load_session, save_session
from napari_classicseg.workspace.state import WorkspaceState
from napari_classicseg.workspace.workspace import Workspace

IMAGE = np.array([[0, 9, 9, 9, 0, 9, 0, 9, 9, 0]] * 2, np.uint8)
STEPS = [
    {"name": "threshold", "method": "auto_threshold"},
    {"name": "objects", "method": "select_objects"},
    {"name": "large", "method": "clean_labels", "settings": {"min_size": 5}},
]


@pytest.fixture
def workspace():
    """The Cells workflow on an image in which it selects "DAPI" as the nuclear channel."""
    pixels = np.random.default_rng(0).integers(0, 255, (3, 32, 32), np.uint8)
    scan = Scan(pixels, "cyx", channel_names=("DAPI", "GFP", "RFP"))
    workspace = Workspace()
    workspace.set_source(ActiveImage(scan, channels=(0, 1, 2)))
    workflow = WORKFLOW_TEMPLATES["Cells"].create_steps(get_frame_image(scan, 0), (0, 1, 2), None)
    workspace.replace_state(WorkspaceState.from_workflow(workflow), workflow.selected_step)
    return workspace


def test_the_main_step_gives_the_result():
    recipe = cs.Recipe.from_dict(cs.Recipe(STEPS, main="objects").to_dict())
    assert recipe.run(IMAGE).labels.max() == 3
    assert cs.Recipe(STEPS).run(IMAGE).labels.max() == 1
    with pytest.raises(cs.InputError, match="`main` is 'cells'"):
        cs.Recipe(STEPS, main="cells")


def test_the_main_step_gives_the_tables_of_a_batch(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    cs.Recipe(STEPS, main="objects").save(tmp_path / "r.json")
    output_directory = tmp_path / "out"
    arguments = [
        "run",
        str(tmp_path / "r.json"),
        str(tmp_path / "a.tif"),
        "-o",
        str(output_directory),
    ]
    assert main(arguments) == 0
    assert pd.read_csv(output_directory / "measurements.csv")["pixels"].tolist() == [6, 2, 4]
    assert pd.read_csv(output_directory / "images.csv")["count"].tolist() == [3]

    labels = cs.read(output_directory / "a_labels.tif").data
    cs.write_labels(
        output_directory / "a_labels.tif", labels * (labels != 1), Scan(IMAGE, "yx"), overwrite=True
    )
    assert main(arguments) == 0
    totals = pd.read_csv(output_directory / "images.csv")
    assert totals[["count", "objects count", "large count"]].to_numpy().tolist() == [[2, 2, 0]]


def test_main_step_is_updated_when_steps_are_renamed_added_or_removed(workspace, tmp_path):
    workspace.rename_step("cells", "whole cells")
    assert workspace.state.main == "whole cells"
    workspace.add_step("select_objects")
    assert workspace.state.main == "select objects"
    workspace.remove_step("select objects")
    save_session(Session(workspace.state, "whole cells", ()), tmp_path / "a.classicseg")
    assert load_session(tmp_path / "a.classicseg").state.main == "whole cells"
    recipe = workspace.create_evaluation().to_recipe()
    assert WorkspaceState.from_recipe(recipe, "").main == "whole cells"
    assert workspace.create_evaluation().to_recipe("cytoplasm").main is None


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        ([1], {"DAPI", "RFP"}),
        ([1, 2], {"DAPI", "GFP"}),
        ([None, 2], {"DAPI", "GFP"}),
        (["GFP", 0], {"GFP", "RFP"}),
    ],
)
def test_nc_ratios_cover_all_channels_but_the_nuclear_one(workspace, channels, expected):
    workspace.rename_step("nuclei", "inner")
    workspace.set_ratio("custom", ("inner/mean intensity (GFP)", "cells/area"))
    workspace.select_step("all nuclei")
    for channel in channels:
        workspace.update_step_fields(channel=channel)
    workspace.select_step("all cells")
    workspace.update_step_fields(channel=0)
    assert workspace.state.ratios == {
        "custom": ("inner/mean intensity (GFP)", "cells/area"),
        **{
            f"N/C ratio ({title})": (
                f"inner/mean intensity ({title})",
                f"cytoplasm/mean intensity ({title})",
            )
            for title in expected
        },
    }
