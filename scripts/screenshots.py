"""The manual's screenshots, and its picture of each method. Arguments choose some by name."""

import sys
import time
from pathlib import Path

import napari
import numpy as np
import skimage.data
from PIL import Image
from qtpy.QtWidgets import QApplication

import napari_classicseg as cs
from napari_classicseg.core.method_call import MethodCall
from napari_classicseg.gui.launch import PLUGIN_NAME, open_dock
from napari_classicseg.methods.catalog import FAMILY_BY_METHOD
from napari_classicseg.pipeline.thumbnails import render_overlay
from napari_classicseg.samples import images, synthetic_images

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs/images"


def wait_until_idle(dock):
    """Wait until the dock has been idle for long enough to paint."""
    idle = 0
    while idle < 60:
        QApplication.processEvents()
        time.sleep(0.005)
        idle = 0 if dock.is_busy else idle + 1
    return dock


def open_sample(viewer, sample, title="Workbench", job=None):
    """Open a sample and a dock, start the Workbench job `job` if given, and return the dock."""
    viewer.layers.clear()
    viewer.window.remove_dock_widget("all")
    viewer.open_sample(PLUGIN_NAME, sample)
    dock = wait_until_idle(open_dock(viewer, title))
    if job:
        dock.workflow_chooser.buttons[job].click()
    viewer.reset_view()
    return wait_until_idle(dock)


def show_table(dock):
    dock.tabs.setCurrentWidget(dock.table_page)
    return wait_until_idle(dock)


def show_workbench(viewer):
    return open_sample(viewer, "tissue", job="Percent positive")


def show_nuclei(viewer):
    return open_sample(viewer, "nuclei", job="Nuclei")


def show_ratios(viewer):
    return show_table(open_sample(viewer, "cells", job="Cells"))


def show_vessels(viewer):
    return show_table(open_sample(viewer, "vessels", job="Vessels or neurites"))


def show_tracks(viewer):
    """Plot the reporter's intensity over time for each track."""
    dock = show_table(open_sample(viewer, "movie", job="Cells over time"))
    dock.measurements_panel.plot_button.click()
    dock.measurements_panel.plot.chart_combo.setCurrentText("mean intensity (Reporter)")
    dock.measurements_panel.x_axis_combo.setCurrentText("against time (s)")
    viewer.dims.set_current_step(0, 14)
    return dock


def show_brain(viewer):
    dock = open_sample(viewer, "brain", "Brain tissues")
    dock.run_step()
    return dock


def show_outline(viewer):
    """Seed a watershed with two coins and the background."""
    dock = open_sample(viewer, "coins", "Region growing")
    dock.apply_method_call(MethodCall("watershed", {}))
    positions = ([[54, 155], [125, 206]], [[90, 120], [10, 100], [160, 250]])
    for label, points in enumerate(positions, 1):
        wait_until_idle(dock).inputs_form.label_spin_box.setValue(label)
        dock.annotation_controller.activate_tool("points").add(points)
    return dock


def show_learn(viewer):
    """Outline the coins of the left half, and train on them."""
    dock = open_sample(viewer, "coins", "Learn")
    turns = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    circle = np.column_stack([np.sin(turns), np.cos(turns)])
    for coin in cs.measure(cs.nuclei(skimage.data.coins())).to_dict("records"):
        if coin["x (px)"] < 180:
            center = [coin["y (px)"], coin["x (px)"]]
            dock.annotation_controller.activate_tool("examples").add_polygons(
                center + circle * coin["diameter (px)"] / 2
            )
    wait_until_idle(dock).run_step()
    return dock


def show_measure(viewer):
    """Show the table of kept nuclei, with one row selected."""
    dock = open_sample(viewer, "nuclei", "Objects")
    dock.export_controller.export_layers()
    wait_until_idle(dock)
    dock = wait_until_idle(open_dock(viewer, "Measure"))
    dock.measurements_panel.plot_button.click()
    dock.table_view.selectRow(6)
    viewer.reset_view()
    return dock


def show_try_all(viewer):
    return open_sample(viewer, "page", "Try all")


def capture_screenshots(requested):
    """Save a screenshot of each `requested` scene, or of all."""
    viewer = napari.Viewer()
    viewer.window.set_geometry(0, 0, 1366, 768)
    for scene in (
        show_workbench,
        show_nuclei,
        show_ratios,
        show_vessels,
        show_tracks,
        show_brain,
        show_outline,
        show_learn,
        show_measure,
        show_try_all,
    ):
        name = scene.__name__.removeprefix("show_")
        if name in requested or not requested:
            wait_until_idle(scene(viewer))
            QApplication.primaryScreen().grabWindow(0).save(str(OUTPUT_DIRECTORY / f"{name}.png"))
    viewer.layers.clear()
    viewer.window.remove_dock_widget("all")
    viewer.close()


def build_examples():
    """An image and settings for each method that the coins at its defaults do not suit."""
    coins, tissue = (
        images.load_coins().data[90:230, 20:240],
        images.load_stained_tissue().data[130:410, :440],
    )
    page, brain = images.load_page().data[:, :300], images.load_brain().data[:, ::-1, 94].T
    stack, truth = images.generate_touching_nuclei()
    plane, touching = stack.data[16], truth[16] > 0
    y, x = np.ogrid[-116:117, -98:99]
    radius = np.hypot(y / 1.2, x)
    head = brain + 200 * ((radius > 84) & (radius < 92))
    seeds = {1: [(35, 82), (105, 135)], 2: [(70, 110), (5, 5), (135, 215)]}
    strokes = np.zeros(tissue.shape[:2], np.uint8)
    strokes[60:200, 60:64], strokes[230:234, 200:240], strokes[150:200, 420:424] = 1, 2, 2
    field, field_truth = synthetic_images.generate_cell_field()
    (_, reporter, puncta), nuclei, bodies = (
        array[..., 100:300, 100:400]
        for array in (field.data, field_truth.nuclei, field_truth.cells)
    )
    coin_labels = cs.nuclei(coins).labels
    cleaning = {"labels": coins > 120, "fill_holes": True, "min_size": 100, "drop_border": True}
    return coins, {
        "threshold": (coins, {"level": 120}),
        "band_threshold": (coins, {"low": 110, "high": 170}),
        "semi_threshold": (coins, {"level": 120}),
        "ptile_threshold": (coins, {"fraction": 0.35}),
        "hysteresis_threshold": (coins, {"low": 95, "high": 200}),
        "adaptive_threshold": (page, {"objects": "dark"}),
        "trace_boundary": (coins, {"points": [(16, 82), (35, 101), (54, 82), (35, 64)]}),
        "grow_region": (coins, {"points": [(35, 82)]}),
        **dict.fromkeys(("grow_competing", "watershed", "graph_cut"), (coins, {"points": seeds})),
        **dict.fromkeys(("grow_all", "split_merge"), (coins, {"min_size": 60})),
        "classify_pixels": (tissue, {"scribbles": strokes}),
        "smooth_labels": (coins, {"labels": coins > 120, "smoothness": 3}),
        "textons": (images.generate_texture_mosaic().data, {}),
        "brain_mask": (head, {}),
        "nuclei": (plane, {}),
        "cells": (reporter, {"nuclei": nuclei}),
        "spots": (puncta[:100, :150], {}),
        "filaments": (synthetic_images.generate_vessels()[0].data, {}),
        "match_template": (coins, {"box": [(12, 59), (58, 105)]}),
        "learn_objects": (
            coins,
            {"examples": coin_labels * (np.arange(220) < 110), "iterations": 150},
        ),
        "split_objects": (plane, {"labels": touching}),
        "clean_labels": (coins, cleaning),
        "select_objects": (reporter, {"labels": bodies, "ranges": {"on border": False}}),
        "grow_labels": (reporter, {"labels": nuclei, "distance": 8}),
        "combine_labels": (reporter, {"labels": bodies, "other": nuclei, "operation": "subtract"}),
        **dict.fromkeys(("gaussian_mixture", "brain_tissues"), (brain, {})),
        **dict.fromkeys(
            ("superpixels", "merge_regions", "kmeans", "mean_shift", "normalized_cut"), (tissue, {})
        ),
    }


def make_filled_slices():
    """A side view of a stack that was drawn on every fourth slice, and filled."""
    stack, truth = images.generate_touching_nuclei()
    drawn = truth * (np.arange(len(truth)) % 4 == 0)[:, None, None]
    filled = cs.fill_between(None, labels=drawn).labels
    return (array[:, 96].repeat(4, 0) for array in (stack.data, filled))


def make_track_projection():
    """All frames of a movie on top of each other."""
    movie, truth = synthetic_images.generate_dividing_cells()
    return movie.data[:, 0].max(0), cs.track_objects(None, labels=truth.labels).labels.max(0)


def render_method_pictures(requested):
    """Save an overlay of the result of each `requested` method, or of all."""
    default, special = build_examples()
    for name in [name for name in FAMILY_BY_METHOD if name in requested or not requested]:
        if name in ("fill_between", "track_objects"):
            image, labels = (
                make_filled_slices() if name == "fill_between" else make_track_projection()
            )
        else:
            image, settings = special.get(name, (default, {}))
            labels = getattr(cs, name)(np.atleast_3d(image), channel_axis=-1, **settings).labels
        picture = render_overlay(
            np.atleast_3d(image), labels, labels.shape[0] / labels.shape[1], 220
        )
        Image.fromarray(picture).save(OUTPUT_DIRECTORY / f"{name}.jpg", quality=88, subsampling=0)


if __name__ == "__main__":
    render_method_pictures(sys.argv[1:])
    capture_screenshots(sys.argv[1:])
