"""The normalization of a recipe to a graph, and the operations on that graph."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.phantoms import DISC, DISC_MASK

import napari_classicseg as cs
from napari_classicseg.core.scan import Scan
from napari_classicseg.pipeline.recipe.normalization import build_recipe_steps
from napari_classicseg.pipeline.recipe.recipe import run_recipe

STEPS = [
    {"method": "auto_threshold"},
    {"name": "seeds", "method": "split_objects"},
    {"name": "area", "method": "auto_threshold", "channel": 0},
    {"name": "cells", "method": "watershed", "inputs": {"scribbles": "seeds", "mask": "area"}},
]
RATIOS = {"share": ("seeds/area", "cells/area")}
GRAPH = cs.Recipe(STEPS, channel=1, ratios=RATIOS, main="seeds").graph


def test_graph_has_explicit_names_links_and_channels():
    assert GRAPH.names == ["auto threshold", "seeds", "area", "cells"]
    assert GRAPH.unnamed_steps == {"auto threshold"}
    assert GRAPH["seeds"].inputs == {"labels": "auto threshold"}
    assert [step.channel for step in GRAPH.steps] == [1, 1, 0, 1]
    assert GRAPH.main_name == "seeds"
    assert cs.Recipe(STEPS).graph.main_name == "cells"


def test_normalization_does_not_change_the_recipe():
    recipe = cs.Recipe(STEPS, channel=1)
    expected = recipe.to_dict()
    assert recipe.graph is recipe.graph
    assert recipe.to_dict() == expected


def test_generated_name_differs_from_the_name_of_a_later_step():
    recipe = cs.Recipe([("canny", {}), {"name": "canny", "method": "auto_threshold"}])
    assert recipe.graph.names == ["canny 2", "canny"]


@pytest.mark.parametrize("image_source", [{"inputs": {"image": "a"}}, {"given": ["image"]}])
def test_default_channel_applies_only_to_steps_that_read_the_scan(image_source):
    steps = [{"name": "a", "method": "auto_threshold"}, {"method": "canny"} | image_source]
    assert [step.channel for step in cs.Recipe(steps, channel=1).graph.steps] == [1, None]


@pytest.mark.parametrize(
    "steps",
    [
        STEPS,
        [("auto_threshold", {}), ("split_objects", {}), ("clean_labels", {})],
        [("auto_threshold", {}), {"method": "merge_regions", "inputs": {"labels": None}}],
    ],
)
def test_denormalization_inverts_normalization(steps):
    recipe = cs.Recipe(steps)
    assert cs.Recipe(build_recipe_steps(recipe.graph)) == recipe


def test_labels_link_stays_explicit_with_a_probabilities_link():
    inputs = {"labels": "classes", "probabilities": "classes/probabilities"}
    steps = [
        {"name": "classes", "method": "gaussian_mixture"},
        {"method": "smooth_labels", "inputs": inputs},
    ]
    graph = replace(cs.Recipe(steps).graph, unnamed_steps=frozenset({"classes"}))
    assert build_recipe_steps(graph)[1].inputs == inputs


def test_ancestors_and_descendants_follow_links_transitively():
    assert GRAPH.list_ancestors("seeds") == ["auto threshold", "seeds"]
    assert GRAPH.list_ancestors("cells") == GRAPH.names
    assert GRAPH.list_descendants(["auto threshold"]) == ["auto threshold", "seeds", "cells"]
    assert GRAPH.list_descendants([]) == []


def test_renaming_updates_inputs_ratios_and_main():
    graph = GRAPH.with_renamed_step("seeds", "cores")
    assert graph["cells"].inputs == {"scribbles": "cores", "mask": "area"}
    assert graph.ratios == {"share": ("cores/area", "cells/area")}
    assert graph.main == "cores"


def test_removal_relinks_to_the_labels_input_and_drops_ratios():
    graph = GRAPH.without_step("seeds")
    assert graph["cells"].inputs["scribbles"] == graph.main == "auto threshold"
    assert graph.ratios == {}
    assert GRAPH.without_step("area")["cells"].inputs["mask"] is None


def test_later_steps_see_the_replacement_of_each_frame():
    scan = Scan(np.array([DISC, DISC]), "tyx")
    replacement = np.array([DISC_MASK, np.roll(DISC_MASK, 9, axis=1)], np.uint8)
    recipe = cs.Recipe([{"name": "mask", "method": "auto_threshold"}, ("split_objects", {})])
    result = run_recipe(recipe, scan, replacements={"mask": replacement})
    assert np.array_equal(result.steps["mask"].labels, replacement)
    assert np.array_equal(result.labels, replacement)
