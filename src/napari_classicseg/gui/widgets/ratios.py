"""The form that adds a ratio of two table columns, from the same step or from two steps."""

from ...workspace.preview_events import PreviewEvents, TablesReady
from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from .factories import AlignedForm, create_button, create_combo_box, create_row, fill_combo_box


class RatioForm(AlignedForm):
    """Edits the workspace's ratios. A column is identified as "step name/quantity key"."""

    def __init__(
        self, context: DockContext, workspace: Workspace, preview_events: PreviewEvents
    ) -> None:
        super().__init__()
        self._workspace = workspace
        self.numerator_combo = create_combo_box("The numerator.")
        self.denominator_combo = create_combo_box("The denominator.")
        self.add_button = create_button(
            "Add", "Add this ratio to the tables and the recipe.", self._add_ratio
        )
        self.remove_button = create_button(
            "Remove", "Remove the last ratio.", self._remove_last_ratio
        )
        self.add_row("Divide", self.numerator_combo)
        self.add_row("by", self.denominator_combo)
        self.add_spanning_row(create_row(self.add_button, self.remove_button, stretch=None))
        # A ratio that fails yields no tables, so `tables_ready` cannot be what enables Remove.
        context.connect_event(workspace.events.state_changed, self._update_remove_button)
        context.connect_event(preview_events.tables_ready, self._on_tables_ready)
        self._update_remove_button()

    def _on_tables_ready(self, measurements: TablesReady) -> None:
        """List the columns that can form a ratio, and keep the selections that still exist."""
        column_keys = [
            f"{step_name}/{quantity.key}"
            for step_name, table in measurements.tables.items()
            for quantity in table.with_sorted_columns().find_quantities(
                "size", "children", "own", "mean", "intensity"
            )
        ]
        for combo_box in (self.numerator_combo, self.denominator_combo):
            selected_key = combo_box.currentData()
            if selected_key not in column_keys:
                selected_key = column_keys[0] if column_keys else None
            fill_combo_box(combo_box, [(key, key) for key in column_keys], selected_key)

    def _update_remove_button(self) -> None:
        self.remove_button.setEnabled(bool(self._workspace.state.ratios))

    def _add_ratio(self) -> None:
        numerator_key = self.numerator_combo.currentData()
        if not numerator_key:
            return
        column_keys = (numerator_key, self.denominator_combo.currentData())
        ratio_name = " over ".join(key.replace("/", " ", 1) for key in column_keys)
        self._workspace.set_ratio(ratio_name, column_keys)

    def _remove_last_ratio(self) -> None:
        last_name = list(self._workspace.state.ratios)[-1]
        self._workspace.set_ratio(last_name, None)
