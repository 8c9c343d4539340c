"""A form with one control for each setting of a method, generated from its declaration."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox, ComboBox, LineEdit, Slider
from qtpy.QtCore import QSignalBlocker, Signal
from qtpy.QtWidgets import QComboBox, QLabel, QWidget

from ...core.method import Method
from ...core.settings import Setting
from ...workspace.slider_ranges import SliderRanges
from .factories import AlignedForm, create_button, create_row, format_setting_title, set_tooltip

MAX_CHOICES_WITHOUT_STEPPERS = 8  #: A longer list of choices gets previous and next buttons.


def format_setting_value(value: object) -> str:
    """Return `value` as the text of a field. None is empty, and sequences are comma-separated."""
    if value is None:
        return ""
    if isinstance(value, list | tuple):
        return ", ".join(map(format_setting_value, value))
    return f"{value:.7g}" if isinstance(value, float) else str(value)


class NumberControl:
    """A slider and a text field, with the `value` and `native` attributes of a magicgui widget.

    An empty field means "automatic", and its placeholder shows the value that the method chose.
    It is no spin box, because that can hold neither None, nor several levels, nor 1e-9.
    """

    def __init__(self, setting: Setting, on_changed: Callable[[], object]) -> None:
        self._setting = setting
        self._on_changed = on_changed
        self._value: object = None
        self._automatic_value: object = None
        self._ticks = np.zeros(1)  #: The setting's value at each position of the slider.
        self.slider = Slider(readout=False)
        self.field = LineEdit()
        self.field.native.setFixedWidth(96)
        self.native = create_row(self.slider.native, self.field.native)
        self.slider.changed.connect(self._on_slider_moved)
        self.field.native.editingFinished.connect(self._on_text_edited)
        if setting.optional or setting.required:
            self.field.native.setClearButtonEnabled(True)
            # Clearing the field takes effect at once, without the Return key.
            self.field.native.textEdited.connect(
                lambda text: None if text else self._on_text_edited()
            )

    @property
    def value(self) -> object:
        """A number, a list of numbers, None, or the field's text if it is not numeric."""
        return self._value

    @value.setter
    def value(self, value: object) -> None:
        is_changed = value != self._value
        self._value = value
        self.field.value = format_setting_value(value)
        self.field.native.setCursorPosition(0)
        self._move_slider(value)
        if is_changed:
            self._on_changed()

    def set_ranges(self, ranges: SliderRanges) -> None:
        """Recompute the slider's ticks for another image, without changing `value`."""
        self._ticks = ranges.compute_ticks(self._setting)
        with self.slider.changed.blocked():
            self.slider.max = len(self._ticks) - 1
        self._move_slider(self._automatic_value if self._value is None else self._value)

    def show_automatic_value(self, value: object) -> None:
        """Show the value that the method chose as the placeholder of the field."""
        self._automatic_value = value
        text = f"{value:.4g}" if isinstance(value, float) else format_setting_value(value)
        self.field.native.setPlaceholderText(f"auto: {text}" if text else "not set")
        if self._value is None:
            self._move_slider(value)

    def _move_slider(self, value: object) -> None:
        """Move the slider to the tick nearest to a numeric `value`, without emitting a signal."""
        if isinstance(value, int | float):
            with self.slider.changed.blocked():
                self.slider.value = int(np.abs(self._ticks - value).argmin())

    def _on_slider_moved(self, tick_index: int) -> None:
        self.value = self._setting.type(self._ticks[tick_index])

    def _on_text_edited(self) -> None:
        text = self.field.value.strip()
        if text != format_setting_value(self._value):
            self.value = _parse_numbers(text, self._setting)


def _parse_numbers(text: str, setting: Setting) -> object:
    """Return the number or the list of numbers in `text`, or the default if it is empty.

    Invalid text is returned unchanged, so that the method's validation reports the error.
    """
    try:
        numbers = [float(word) for word in text.replace(", ", " ").split()]
    except ValueError:
        return text
    if not numbers:
        return None if setting.optional or setting.required else setting.default
    if setting.type is int and all(math.isfinite(number) and number % 1 == 0 for number in numbers):
        numbers = [int(number) for number in numbers]
    return numbers if len(numbers) > 1 else numbers[0]


type SettingControl = NumberControl | CheckBox | ComboBox


class SettingsForm(AlignedForm):
    """The main settings of a method, and its advanced settings under "More"."""

    changed = Signal(str, object)  #: Carries the name and the new value of a setting.

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method = method
        self._ranges: SliderRanges | None = None
        self.controls: dict[str, SettingControl] = {}
        self.stepper_buttons: list[QWidget] = []
        self._labels: dict[str, QLabel] = {}
        self._advanced_form = AlignedForm()
        for name, setting in method.settings.items():
            if setting.type is not object:  # Layers and charts provide the other settings.
                self._add_setting_row(name, setting)
        self._add_advanced_section()
        self.set_ranges(SliderRanges())
        self.show_values({})

    def _add_setting_row(self, name: str, setting: Setting) -> None:
        """Add a control whose label stays empty until `set_ranges` provides the unit."""
        control = self._create_control(setting)
        self.controls[name] = control
        steppers = []
        if len(setting.choices) > MAX_CHOICES_WITHOUT_STEPPERS:
            steppers = _create_steppers(control.native)
            self.stepper_buttons = steppers
        row = set_tooltip(create_row(control.native, *steppers), self.method.get_setting_help(name))
        form = self._advanced_form if setting.is_advanced else self
        self._labels[name] = form.add_row("", row)

    def _add_advanced_section(self) -> None:
        self.more_button = create_button("▸ More", "Show the settings that are seldom needed.")
        self.more_button.setCheckable(True)
        self.more_button.setStyleSheet("text-align: left; background: transparent; padding: 0")
        self.more_button.toggled.connect(self._on_more_toggled)
        self.add_spanning_row(self.more_button)
        self.add_spanning_row(self._advanced_form)
        self.set_row_visible(self._advanced_form, False)
        has_advanced = any(self.method.settings[name].is_advanced for name in self.controls)
        self.set_row_visible(self.more_button, has_advanced)

    def _create_control(self, setting: Setting) -> SettingControl:
        """Return the control for the type of `setting`, connected to the `changed` signal."""

        def emit_changed(*_: object) -> None:
            self.changed.emit(setting.name, self.controls[setting.name].value)

        if not setting.choices and setting.type is not bool:
            return NumberControl(setting, emit_changed)
        control: CheckBox | ComboBox
        if setting.type is bool and not setting.optional:
            control = CheckBox(text="")
        else:
            control = ComboBox(choices=_list_choice_entries(setting))
        control.changed.connect(emit_changed)
        return control

    @property
    def values(self) -> dict[str, object]:
        return {name: control.value for name, control in self.controls.items()}

    def show_values(self, values: Mapping[str, object]) -> None:
        """Show `values` without emitting a signal. Omitted settings show their defaults."""
        with QSignalBlocker(self):
            for name, control in self.controls.items():
                setting = self.method.settings[name]
                value: Any = values.get(name, None if setting.required else setting.default)
                if value != control.value:
                    control.value = value

    def set_ranges(self, ranges: SliderRanges) -> None:
        """Adapt the sliders, and the units in the labels, to an image."""
        if ranges == self._ranges:
            return
        self._ranges = ranges
        for name, control in self.controls.items():
            unit_suffix = ranges.format_unit_suffix(self.method.settings[name])
            self._labels[name].setText(format_setting_title(name) + unit_suffix)
            if isinstance(control, NumberControl):
                control.set_ranges(ranges)

    def show_automatic_values(self, automatic_values: Mapping[str, object]) -> None:
        """Show the values that the method chose for the settings that were left automatic."""
        for name, control in self.controls.items():
            value = automatic_values.get(name)
            if isinstance(control, NumberControl):
                control.show_automatic_value(value)
            elif isinstance(control, ComboBox) and self.method.settings[name].optional:
                control.native.setItemText(0, _format_automatic_choice(value))

    def _on_more_toggled(self, is_expanded: bool) -> None:
        self.more_button.setText("▾ More" if is_expanded else "▸ More")
        self.set_row_visible(self._advanced_form, is_expanded)


def _list_choice_entries(setting: Setting) -> list[tuple[str, object]]:
    """Return the text and value of each entry for a setting with choices or an optional bool."""
    entries: list[tuple[str, object]] = [("auto", None)] if setting.optional else []
    if setting.choices:
        entries += [(choice, choice) for choice in setting.choices]
    else:
        entries += [("yes", True), ("no", False)]
    return entries


def _format_automatic_choice(value: object) -> str:
    if value is None:
        return "auto"
    if isinstance(value, bool):
        return "auto: yes" if value else "auto: no"
    return f"auto: {value}"


def _create_steppers(combo_box: QComboBox) -> list[QWidget]:
    """Return two buttons that cycle backward and forward through the entries of `combo_box`."""

    def shift_selection(offset: int) -> None:
        combo_box.setCurrentIndex((combo_box.currentIndex() + offset) % combo_box.count())

    return [
        create_button("◀", "Try the previous one.", lambda: shift_selection(-1)),
        create_button("▶", "Try the next one.", lambda: shift_selection(1)),
    ]
