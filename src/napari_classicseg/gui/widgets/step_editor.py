"""The editor of the selected step: its method, channel, inputs and settings."""

from threading import Thread

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from ...core.method import Method
from ...core.method_call import MethodCall
from ...methods.catalog import find_method, load_all_methods
from ...numerics.filters.stains import STAIN_CHANNELS
from ...pipeline.step import ChannelSelection, RecipeStep
from ...workspace.active_image import ActiveImage
from ...workspace.preview_events import LabelsReady, PreviewEvents, RangesReady
from ...workspace.state import WorkspaceState
from ...workspace.workspace import Workspace
from ..dock_context import DockContext
from .factories import AlignedForm, create_column, create_combo_box, fill_combo_box, set_tooltip
from .inputs_form import InputsForm
from .settings_form import SettingsForm

RGB_CHANNEL_NAMES = ("red", "green", "blue")


def list_dock_methods(dock_name: str) -> list[Method]:
    return [method for method in load_all_methods() if method.dock == dock_name]


def list_channel_entries(
    image: ActiveImage | None, default_text: str = "All"
) -> list[tuple[str, ChannelSelection]]:
    """Return the text and the value of each channel choice, starting with (`default_text`, None).

    The choices of an RGB image include its stain channels.
    """
    entries: list[tuple[str, ChannelSelection]] = [(default_text, None)]
    if image is None or image.scan.channel_count <= 1:
        return entries
    scan = image.scan
    names = scan.channel_names or (RGB_CHANNEL_NAMES if scan.rgb else [""] * scan.channel_count)
    for channel, name in zip(image.channels, names, strict=True):
        # A generated name such as "channel 1" would only repeat the number.
        entries.append((f"{channel} {name}".removesuffix(f" channel {channel}"), channel))
    if scan.rgb:
        entries += [(stain, stain) for stain in STAIN_CHANNELS]
    return entries


def _list_step_methods(state: WorkspaceState) -> list[str]:
    return [step.method for step in state.steps]


class StepEditor(QWidget):
    """Writes each change of a control directly to the workspace."""

    method_shown = Signal(object)  #: Carries the `Method` whose settings are now visible.

    def __init__(
        self,
        context: DockContext,
        workspace: Workspace,
        preview_events: PreviewEvents,
        family: str | None,
    ) -> None:
        """List the methods of `family` or, if it is None, of the selected step's family."""
        super().__init__()
        self._workspace = workspace
        self._family = family
        self._settings_forms: dict[str, SettingsForm] = {}  #: By method name, created on demand.
        self.settings_form: SettingsForm | None = None  #: The visible one.
        self._displayed_step: RecipeStep | None = None
        self._build_header_form()
        self._settings_container = AlignedForm()
        self.inputs_form = InputsForm(context)
        create_column(self._header_form, self.inputs_form, self._settings_container, container=self)
        self.method_combo.currentIndexChanged.connect(
            lambda _: workspace.change_step(MethodCall(self.method_combo.currentData(), {}))
        )
        self.channel_combo.currentIndexChanged.connect(
            lambda _: workspace.update_step_fields(channel=self.channel_combo.currentData())
        )
        self.shared_fit_combo.activated.connect(lambda index: workspace.set_shared_fit(bool(index)))
        context.connect_event(workspace.events.image_changed, self._on_image_changed)
        context.connect_event(workspace.events.state_changed, self._on_state_changed)
        context.connect_event(workspace.events.selection_changed, self._show_step)
        context.connect_event(preview_events.result_ready, self._on_result_ready)
        context.connect_event(preview_events.ranges_ready, self._on_ranges_ready)
        context.connect_event(preview_events.cleared, self._on_cleared)

    def _build_header_form(self) -> None:
        self.method_combo = create_combo_box("The method.")
        self.channel_combo = create_combo_box("The channel that this step works on.")
        self.shared_fit_combo = create_combo_box(
            "Whether the frames share one fit, such as one threshold."
        )
        self.shared_fit_combo.addItems(["One fit for each", "One fit for all"])
        self._header_form = AlignedForm()
        self._header_form.add_row("Method", self.method_combo)
        self._header_form.add_row("Channel", self.channel_combo)
        self._header_form.add_row("Frames", self.shared_fit_combo)

    def _on_image_changed(self) -> None:
        self._update_shared_fit_combo()
        if self._workspace.selected_name:
            self._update_channel_combo()

    def _on_state_changed(self, previous: WorkspaceState, current: WorkspaceState) -> None:
        has_same_methods = _list_step_methods(previous) == _list_step_methods(current)
        if previous.shared_fit != current.shared_fit or not has_same_methods:
            self._update_shared_fit_combo()
        self._show_step()

    def _show_step(self) -> None:
        """Update the controls in which the selected step differs from the displayed one."""
        if not self._workspace.selected_name or self._workspace.step is self._displayed_step:
            return
        previous = self._displayed_step
        step = self._workspace.step
        self._displayed_step = step
        if previous is None or previous.method != step.method:
            self._show_method(step.method_spec)
            self._update_channel_combo()
        elif (previous.channel, previous.inputs) != (step.channel, step.inputs):
            self._update_channel_combo()
        self._get_settings_form(step.method_spec.name).show_values(step.settings)

    def _show_method(self, method: Method) -> None:
        self._update_method_combo(method)
        self.settings_form = self._get_settings_form(method.name)
        for form in self._settings_forms.values():
            self._settings_container.set_row_visible(form, form is self.settings_form)
        self.method_shown.emit(method)

    def _on_ranges_ready(self, result: RangesReady) -> None:
        assert self.settings_form is not None
        self.settings_form.set_ranges(result.ranges)

    def _on_result_ready(self, labels: LabelsReady) -> None:
        """Show the settings and the channel that the method chose."""
        assert self.settings_form is not None
        self.settings_form.show_automatic_values(labels.result.chosen)
        image = labels.evaluation.source
        channel = labels.result.chosen.get("channel")
        text = self._get_default_channel_text()
        if labels.evaluation.step.channel is None and channel is not None:
            if isinstance(channel, int):  # An index into the scan, and not a stain name.
                channel = image.channels[channel]
            entries = list_channel_entries(image)
            channel_text = next((text for text, value in entries if value == channel), channel)
            text = f"Automatic: {channel_text}"
        self.channel_combo.setItemText(0, text)

    def _on_cleared(self) -> None:
        if self.settings_form is not None:
            self.settings_form.show_automatic_values({})
            self.channel_combo.setItemText(0, self._get_default_channel_text())

    def _get_default_channel_text(self) -> str:
        step = self._displayed_step
        return "Automatic" if step and step.method_spec.picks_channel else "All"

    def _update_method_combo(self, current_method: Method) -> None:
        methods = list_dock_methods(self._family or current_method.dock)
        if current_method not in methods:
            methods.append(current_method)
        entries = [(method.title, method.name) for method in methods]
        fill_combo_box(self.method_combo, entries, current_method.name)
        set_tooltip(self.method_combo, f"{current_method.summary} {current_method.description}")

    def _update_channel_combo(self) -> None:
        step = self._workspace.step
        # A step whose image is the map of another step has no channels to choose from.
        image = None if step.inputs.get("image") else self._workspace.source
        entries = list_channel_entries(image, self._get_default_channel_text())
        if step.channel not in [value for _, value in entries]:
            channels = step.channel if isinstance(step.channel, list) else [step.channel]
            entries.append((" + ".join(map(str, channels)), step.channel))
        fill_combo_box(self.channel_combo, entries, step.channel)
        is_visible = len(entries) > 1 and not step.method_spec.shapes_only
        self._header_form.set_row_visible(self.channel_combo, is_visible)

    def _update_shared_fit_combo(self) -> None:
        state = self._workspace.state
        image = self._workspace.source
        is_time_series = image is not None and image.scan.frame_count > 1
        has_per_frame_fit = any(
            step.method_spec.freezes and not step.method_spec.learns for step in state.steps
        )
        self.shared_fit_combo.setCurrentIndex(int(state.shared_fit))
        is_visible = is_time_series and has_per_frame_fit
        self._header_form.set_row_visible(self.shared_fit_combo, is_visible)

    def _get_settings_form(self, method_name: str) -> SettingsForm:
        """Return a method's form. Creating it also starts the method's `preload` in a thread."""
        if method_name not in self._settings_forms:
            form = SettingsForm(find_method(method_name))
            self._settings_forms[method_name] = form
            form.changed.connect(
                lambda key, value: self._workspace.change_step(
                    MethodCall(method_name, {key: value})
                )
            )
            self._settings_container.add_spanning_row(form)
            if form.method.preload:
                Thread(target=form.method.preload).start()
        return self._settings_forms[method_name]
