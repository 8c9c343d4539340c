"""The Keep button and the Recipe menu of a step dock."""

from functools import partial
from pathlib import Path

from napari.layers import Layer
from napari.utils.notifications import show_warning
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QApplication, QMenu

from ...pipeline.recipe.recipe import Recipe
from ...workspace.evaluation import Evaluation, LayerProvenance
from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from ..job_queue import GuiCallbacks
from ..layers.grid import Grid
from ..layers.preview import insert_result_layer
from ..layers.result_export import (
    create_map_provenance,
    generate_console_code,
    prepare_result_layers,
)
from ..widgets.factories import create_button, prompt_open_path, prompt_save_path
from ..widgets.maps import MapMenu
from .annotation_layers import AnnotationLayerController
from .source import SourceController

RECIPE_FILE_FILTER = "Recipes (*.json)"


class ExportController(QObject):
    """Exports the selected step as layers, as a recipe file or as Python code."""

    #: Carries a function that creates a job from the current `Evaluation` and its `Grid`.
    job_requested = Signal(object)
    result_exported = Signal(object)  #: Carries the `Evaluation` whose result became a layer.
    message_posted = Signal(str, object)  #: Carries a summary and a sequence of notices.

    def __init__(
        self,
        context: DockContext,
        workspace: Workspace,
        source_controller: SourceController,
        annotation_controller: AnnotationLayerController,
        map_menu: MapMenu,
    ) -> None:
        super().__init__()
        self._context = context
        self._workspace = workspace
        self._source_controller = source_controller
        self._annotation_controller = annotation_controller
        self._map_menu = map_menu
        self.keep_button = create_button(
            "Keep", "Make a layer of this result, in all frames.", self.export_layers
        )
        self.recipe_button = create_button("Recipe", "Save, load or copy the steps.")
        self.recipe_menu = self._create_recipe_menu()
        self.recipe_button.setMenu(self.recipe_menu)

    def _create_recipe_menu(self) -> QMenu:
        menu = QMenu(self.recipe_button)
        menu.addAction(
            "Save, to fit each image anew…", lambda: self._prompt_save_recipe(frozen=False)
        )
        menu.addAction("Save with this very fit…", lambda: self._prompt_save_recipe(frozen=True))
        menu.addAction("Load…", self._prompt_load_recipe)
        menu.addAction("Copy as Python", self.copy_python_code)
        menu.addAction("Freeze this step's fit", self.freeze_fit)
        return menu

    def export_layers(self) -> None:
        """Compute the selected step in all frames, and add the result as permanent layers."""
        pyramid_level = self._source_controller.pyramid_level

        def run_job(evaluation: Evaluation, layer_grid: Grid) -> GuiCallbacks:
            create_layers = prepare_result_layers(evaluation, layer_grid, pyramid_level)
            provenance = evaluation.get_provenance()
            yield lambda: self._add_result_layers(evaluation, create_layers(), provenance)

        self.job_requested.emit(run_job)

    def save_recipe(self, path: Path, frozen: bool = False) -> None:
        """Write the steps to `path` in a job. If `frozen`, the recipe stores the current fits."""

        def run_job(evaluation: Evaluation, _layer_grid: Grid) -> GuiCallbacks:
            recipe = evaluation.to_recipe(frozen=frozen)
            recipe.save(path)
            notices = evaluation.describe_omissions(recipe)
            if frozen and not any(step.method_spec.freezes for step in evaluation.state.steps):
                notices.append("No step has a fit to store; set the automatic values instead.")
            yield partial(self.message_posted.emit, f"Saved {path.name}", notices)

        self.job_requested.emit(run_job)

    def load_recipe(self, path: Path) -> None:
        """Replace the steps of the workspace with those of the recipe file at `path`."""
        with self._context.report_errors():
            self._source_controller.sync_workspace()
            self._source_controller.discard_pending_selection()
            recipe = Recipe.load(path)
            self._workspace.load_recipe(recipe)
            # These are notifications, because the next preview overwrites the dock's message.
            for notice in recipe.notices:
                show_warning(notice)

    def copy_python_code(self) -> None:
        """Copy code that reproduces the selected step in napari's console to the clipboard."""

        def run_job(evaluation: Evaluation, _layer_grid: Grid) -> GuiCallbacks:
            # This computes and caches any fit that the code needs, off the GUI thread.
            evaluation.to_recipe(evaluation.selected_name)
            yield partial(self._copy_code_to_clipboard, evaluation)

        self.job_requested.emit(run_job)

    def freeze_fit(self) -> None:
        """Replace the selected step with a call that applies its current fit to any image."""

        def run_job(evaluation: Evaluation, _layer_grid: Grid) -> GuiCallbacks:
            fit = evaluation.get_fit(evaluation.selected_name)
            if fit is None:
                yield partial(self.message_posted.emit, "This method has no fit to store.", ())
            else:
                yield partial(self._workspace.freeze_step, evaluation.selected_name, fit)

        self.job_requested.emit(run_job)

    def _add_result_layers(
        self, evaluation: Evaluation, layers: list[Layer], provenance: LayerProvenance
    ) -> None:
        viewer = self._context.viewer
        self.result_exported.emit(evaluation)
        self._map_menu.release_layers(partial(create_map_provenance, provenance))
        for layer in layers:
            insert_result_layer(viewer, layer)
        if not self._annotation_controller.has_active_tool:
            viewer.layers.selection.active = layers[0]

    def _copy_code_to_clipboard(self, evaluation: Evaluation) -> None:
        with self._context.report_errors():
            code = generate_console_code(
                evaluation,
                self._source_controller.layers,
                self._source_controller.pyramid_level,
                self._annotation_controller.get_input_layer,
            )
            QApplication.clipboard().setText(code)
            self.message_posted.emit(
                "Copied. Paste it into napari's console, or give it your own image.", ()
            )

    def _prompt_save_recipe(self, frozen: bool) -> None:
        path = prompt_save_path(
            self.recipe_button, "Save the recipe", "recipe.json", RECIPE_FILE_FILTER
        )
        if path:
            self.save_recipe(path, frozen)

    def _prompt_load_recipe(self) -> None:
        path = prompt_open_path(self.recipe_button, "Load a recipe", RECIPE_FILE_FILTER)
        if path:
            self.load_recipe(path)
