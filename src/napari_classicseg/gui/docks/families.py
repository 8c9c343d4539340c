"""One dock for each family of methods. Each is a `StepDock` that starts with a single step."""

from typing import ClassVar

from napari import Viewer

from ..widgets.factories import create_row
from ..widgets.step_editor import list_dock_methods
from .step_dock import StepDock


class FamilyDock(StepDock):
    """A subclass only sets `family`, which is the `dock` keyword of the methods that it lists."""

    family: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.title = cls.family

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer)
        for widget in (
            self.source_form,
            self.anatomy_toolbar,
            self.step_list,
            self.step_editor,
            self.result_tools,
        ):
            self.body_layout.addWidget(widget)
        self.body_layout.addWidget(self.diagnostics_panel, 1)
        buttons = (
            self.run_button,
            self.export_controller.keep_button,
            self.map_menu,
            self.export_controller.recipe_button,
        )
        self.footer_layout.addWidget(create_row(*buttons, stretch=None))
        self.connect_event(self.workspace.events.state_changed, self._update_step_list_visibility)
        default_method = list_dock_methods(self.family)[0]
        self.workspace.add_step(default_method.name, is_named=False)
        self.workspace.undo_stack.clear()

    def _update_step_list_visibility(self) -> None:
        self.step_list.setVisible(len(self.workspace.state.steps) > 1)


class ThresholdDock(FamilyDock):
    family = "Threshold"


class EdgesDock(FamilyDock):
    family = "Edges"


class RegionGrowingDock(FamilyDock):
    family = "Region growing"


class SuperpixelsDock(FamilyDock):
    family = "Superpixels"


class ClusteringDock(FamilyDock):
    family = "Clustering"


class GraphCutsDock(FamilyDock):
    family = "Graph cuts"


class BrainDock(FamilyDock):
    family = "Brain tissues"


class ObjectsDock(FamilyDock):
    family = "Objects"


class LearnDock(FamilyDock):
    family = "Learn"
