"""The rows for the inputs of a step, such as its mask, seeds or strokes."""

from collections.abc import Mapping, Sequence
from functools import partial

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QPushButton, QSpinBox, QWidget

from ...core.method import Method
from ...pipeline.step import RecipeStep
from ..dock_context import DockContext
from ..layers.annotations import get_input_spec
from .factories import AlignedForm, create_button, create_row, set_tooltip
from .layer_combo_box import LayerComboBox

NONE_ENTRY = "None"
STORED_ENTRY = "As stored"  #: The workspace has a value that no layer shows.
CURRENT_SLICE_ENTRY = "The current slice"
MAP_INPUT_KEYS = ("image", "probabilities")  #: These take a step's maps, and not its labels.


def list_fixed_texts(
    key: str,
    step: RecipeStep,
    step_names: Sequence[str],
    map_names_by_step: Mapping[str, Sequence[str]],
) -> list[str]:
    """Return the entries of an input that are not layers: its default, and possible links."""
    earlier_names = step_names[: step_names.index(str(step.name))]
    texts = ["The image" if key == "image" else NONE_ENTRY]
    if key in step.array_keys and key in MAP_INPUT_KEYS:
        for name in earlier_names:
            texts += [f"{name}/{map_name}" for map_name in map_names_by_step.get(name, ())]
    elif key in step.array_keys:
        texts += earlier_names
    link = step.inputs.get(key)
    if link and link not in texts:
        texts.append(link)
    if key == "fit_region":
        texts.append(CURRENT_SLICE_ENTRY)
    return texts


class InputsForm(AlignedForm):
    """One row for each input key. `AnnotationLayerController` fills it and handles its signals."""

    input_changed = Signal(str)  #: The entry of this input, or its layer's content, has changed.
    tool_requested = Signal(str)  #: Carries an input key.
    clear_requested = Signal()

    def __init__(self, context: DockContext) -> None:
        super().__init__()
        self._context = context
        self.combo_boxes: dict[str, LayerComboBox] = {}
        self.tool_buttons: dict[str, QPushButton] = {}
        self._rows: dict[str, QWidget] = {}
        self._form = AlignedForm()
        self.add_spanning_row(self._form)
        self._add_label_row()

    def _add_label_row(self) -> None:
        tooltip = "The label of the next seeds. N steps to the next label, and Shift+N back."
        self.label_spin_box = set_tooltip(QSpinBox(minimum=1, maximum=255), tooltip)
        clear_button = create_button(
            "Clear",
            "Remove this step's marks. Their layers stay, hidden.",
            self.clear_requested.emit,
        )
        self._label_row = set_tooltip(create_row(self.label_spin_box, clear_button), tooltip)
        self.add_row("Label (N)", self._label_row)

    def show_rows(self, input_keys: Sequence[str]) -> None:
        """Show only the rows of `input_keys`. That of "image" also needs more than one entry."""
        for key, row in self._rows.items():
            has_alternatives = key != "image" or self.combo_boxes[key].count() > 1
            self._form.set_row_visible(row, key in input_keys and has_alternatives)
        has_tools = any(get_input_spec(key).tool_text for key in input_keys)
        self.set_row_visible(self._label_row, has_tools)

    def get_combo_box(self, key: str, method: Method) -> LayerComboBox:
        """Return the combo box of an input. Its row is created once, and reused by all steps."""
        if key not in self.combo_boxes:
            self._add_input_row(key, method)
        return self.combo_boxes[key]

    def _add_input_row(self, key: str, method: Method) -> None:
        spec = get_input_spec(key)
        tooltip = method.get_setting_help(key) if key in method.settings else spec.help
        combo_box = LayerComboBox(self._context, spec.layer_types, tooltip, [NONE_ENTRY])
        combo_box.changed.connect(partial(self.input_changed.emit, key))
        self.combo_boxes[key] = combo_box
        widgets = [combo_box]
        if spec.tool_text:
            self.tool_buttons[key] = create_button(
                spec.tool_text,
                f"{spec.tool_text} on the image, in a new layer if need be.",
                partial(self.tool_requested.emit, key),
            )
            widgets.append(self.tool_buttons[key])
        self._rows[key] = set_tooltip(create_row(*widgets), tooltip)
        self._form.add_row(spec.title, self._rows[key])
