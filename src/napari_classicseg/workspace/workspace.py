"""The mutable editing model. Docks display it and call its methods; it does not refer to them."""

import time
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypedDict, Unpack

from ..core.errors import InputError
from ..core.method_call import MethodCall
from ..core.settings import Role
from ..pipeline.node_builder import NodeCache, build_nodes
from ..pipeline.nodes import StepNode
from ..pipeline.recipe.recipe import Recipe
from ..pipeline.step import ChannelSelection, RecipeStep
from . import step_updates
from .active_image import ActiveImage
from .bound_steps import bind_steps, has_training_data
from .edits import Edit
from .evaluation import Evaluation, LayerProvenance
from .events import WorkspaceEvents
from .ratios import update_nc_ratios
from .state import Annotations, WorkspaceState

UNDO_DEPTH = 200
UNDO_MERGE_SECONDS = 1.0  #: Changes of one control within this interval are one undo entry.


class HistoryEntry(NamedTuple):
    """An item of the undo or the redo stack."""

    state: WorkspaceState
    selected_name: str


class _UnitConversion(NamedTuple):
    original: WorkspaceState
    converted: WorkspaceState  #: In the unit of the active image.


class _CommitRecord(NamedTuple):
    merge_key: Hashable = None  #: Identifies the control that made the change.
    timestamp: float = 0.0  #: From `time.monotonic`.


class _TrainedNode(NamedTuple):
    node: StepNode
    fit: MethodCall


class _StepFields(TypedDict, total=False):
    channel: ChannelSelection
    relabel: dict[int, int]
    classes: dict[int, str]


class Workspace:
    """The current state, the active image, the selected step and the undo history.

    A method applies to the selected step unless it takes a step name. Changes are reported by
    the signals of `events`.
    """

    def __init__(self) -> None:
        self.state = WorkspaceState()
        self.saved_state = self.state
        self.source: ActiveImage | None = None
        self.selected_name = ""
        self.events = WorkspaceEvents()
        self.undo_stack: list[HistoryEntry] = []
        self.redo_stack: list[HistoryEntry] = []
        self._node_cache = NodeCache()
        self._latest_evaluation: Evaluation | None = None
        self._unit_conversion = _UnitConversion(self.state, self.state)
        self._last_commit = _CommitRecord()
        self._emitted_source: ActiveImage | None = None
        self._emitted_state = self.state
        self._emitted_selection = ""

    @property
    def step(self) -> RecipeStep:
        """The selected step."""
        return self.state[self.selected_name]

    @property
    def annotation_key(self) -> str:
        """The key of the active image's annotations, or "" without an image."""
        return self.source.annotation_key if self.source else ""

    @property
    def annotations(self) -> Annotations:
        """The selected step's annotations on the active image."""
        return self.state.get_annotations(self.annotation_key, self.selected_name)

    @property
    def has_unsaved_changes(self) -> bool:
        return bool(self.state.steps) and self.state is not self.saved_state

    def create_evaluation(self, frame_index: int = 0) -> Evaluation:
        """Return a snapshot of the state on one frame of the active image. No step runs yet."""
        assert self.source
        state = self.state.with_scan_unit(self.source.scan)
        nodes = build_nodes(bind_steps(state, self.source), self._node_cache)
        frame_executor = self.source.executor.get_frame(frame_index)
        evaluation = Evaluation(state, self.source, nodes, self.selected_name, frame_executor)
        self._latest_evaluation = evaluation
        return evaluation

    def get_state_with_fits(self) -> WorkspaceState:
        """Return the state with the latest trained models, so that saving it loses no training."""
        state = self.state
        for step_name in state.names:
            trained = self._find_trained_node(step_name)
            if trained is not None:
                state = state.with_learned_fit(self.annotation_key, step_name, trained.fit)
        return state

    def store_slow_fits(self) -> None:
        """Store the models that slow steps have just trained, before their results are released."""
        for step in self.state.steps:
            step_name = str(step.name)
            trained = self._find_trained_node(step_name) if step.method_spec.slow else None
            if trained is None:
                continue
            self.state = self.state.with_learned_fit(self.annotation_key, step_name, trained.fit)
            # Applying the stored model gives the labels that its training has already produced.
            self._node_cache.move_node(trained.node, self._build_base_node(self.state, step_name))
            self._emit_changed()

    # The image.

    def set_source(self, source: ActiveImage | None) -> None:
        """Switch to another image, retaining the models that were trained on the current one."""
        was_saved = not self.has_unsaved_changes
        if source is None or source.annotation_key != self.annotation_key:
            self.state = self.get_state_with_fits()
        # Only viewing an image must not round or convert lengths.
        if self.state is self._unit_conversion.converted:
            self.state = self._unit_conversion.original
        # The annotations of a recipe that was loaded without an image have the key "".
        if source and any(image_key == "" for image_key, _ in self.state.annotations):
            self.state = self.state.with_image_key("", source.annotation_key)
        self.source = source
        self._node_cache = NodeCache()
        self._latest_evaluation = None
        self._convert_to_source_unit()
        if was_saved:
            self.saved_state = self.state
        self._emit_changed()

    # The list of steps.

    def select_step(self, step_name: str) -> None:
        self.selected_name = step_name
        self._emit_changed()

    def load_recipe(self, recipe: Recipe) -> None:
        self.replace_state(WorkspaceState.from_recipe(recipe, self.annotation_key))

    def replace_state(self, state: WorkspaceState, selected_name: str = "") -> None:
        """Commit `state` and select `selected_name` or, by default, its last step."""
        if not selected_name and state.steps:
            selected_name = state.names[-1]
        self._commit(state, selected_name=selected_name)

    def add_step(
        self, method: str, channel: ChannelSelection = None, is_named: bool = True
    ) -> None:
        """Insert and select a step after the selected one, whose labels it takes if needed."""
        step = RecipeStep(method, name=self.state.generate_step_name(method), channel=channel)
        state = step_updates.insert_step_after(self.state, step, self.selected_name, is_named)
        self._commit(state, selected_name=step.name)

    def rename_step(self, step_name: str, new_name: str) -> None:
        """Rename a step and all references to it, or raise an `InputError` for an invalid name."""
        if new_name == step_name:
            return
        selected_name = new_name if step_name == self.selected_name else self.selected_name
        state = self.state.with_renamed_step(step_name, new_name)
        self._commit(state, selected_name=selected_name)

    def remove_step(self, step_name: str) -> None:
        """Remove a step, and select the one before it."""
        state = self.state.without_step(step_name)
        previous_index = max(self.state.names.index(step_name) - 1, 0)
        self._commit(state, selected_name=state.names[previous_index] if state.steps else "")

    def set_ratio(self, name: str, columns: tuple[str, str] | None) -> None:
        """Define a ratio of two "step/column" references, or remove it if `columns` is None."""
        ratios = dict(self.state.ratios)
        ratios.pop(name, None)
        if columns:
            ratios[name] = columns
        self._commit(replace(self.state, ratios=ratios))

    def set_shared_fit(self, shared_fit: bool) -> None:
        self._commit(replace(self.state, shared_fit=shared_fit))

    # The selected step.

    def change_step(self, call: MethodCall, reset_settings: bool = False) -> None:
        """Set some settings, or switch the method. `reset_settings` resets all other settings."""
        state = self._get_state_in_source_unit()
        state = step_updates.apply_method_call(state, self.selected_name, call, reset_settings)
        self._commit(state, merge_key=(self.selected_name, call.method, *call.settings))

    def freeze_step(self, step_name: str, fit: MethodCall | None) -> None:
        """Make a step apply `fit` to every image."""
        self._commit(self.state.with_step(self.state[step_name].with_fit(fit)))

    def store_learned_fit(self, step_name: str, fit: MethodCall) -> None:
        """Store a model that was trained on the active image."""
        self._commit(self.state.with_learned_fit(self.annotation_key, step_name, fit))

    def resume_training(self) -> None:
        """Make the step continue its training on the active image."""
        self._commit_annotations(self.selected_name, replace(self.annotations, is_learned=False))

    def reset_model(self) -> None:
        """Remove the step's model. Its annotations remain, to train a new one."""
        self._commit(self.state.without_fit(self.selected_name))

    def update_step_fields(self, **fields: Unpack[_StepFields]) -> None:
        """Set the step's `channel`, `relabel` or `classes`."""
        changed_keys = {key for key, value in fields.items() if getattr(self.step, key) != value}
        if not changed_keys:
            return
        state = self.state
        if "channel" in changed_keys:
            state = step_updates.invalidate_fit(state, self.selected_name)
        state = state.with_step(replace(state[self.selected_name], **fields))
        self._commit(update_nc_ratios(self.state, state, self.source))

    def set_estimated_channel(self, step_name: str, channel: int | str) -> None:
        """Write an estimate into a step. It is no change by the user, so it has no undo entry."""
        state = self.state.with_step(replace(self.state[step_name], channel=channel))
        self.state = update_nc_ratios(self.state, state, self.source)
        self._emit_changed()

    def connect_input(self, key: str, reference: str | None) -> None:
        """Link the input `key` to an earlier step's "name" or "name/map", or clear it."""
        state = step_updates.replace_input(
            self.state, self.annotation_key, self.selected_name, key, reference=reference
        )
        self._commit(state)

    def set_annotation(
        self,
        key: str,
        value: object,
        provenance: LayerProvenance | None = None,
        name: str = "",
    ) -> None:
        """Set the input `key` of the step `name`, or of the selected step, on the active image.

        If `value` is a layer whose `provenance` can be linked, its steps are imported and linked
        instead.
        """
        step_name = name or self.selected_name
        state = self.state
        reference = None
        if provenance is not None and self.can_link(provenance):
            state, reference = self._import_provenance(provenance, step_name)
            value = None
        # An undo entry for each stroke would hold a copy of the array, so consecutive strokes are
        # merged. The layer's own undo reverts single strokes.
        is_painted = value is not None and key in state[step_name].get_keys_with_role(Role.ARRAY)
        merge_key = (step_name, self.annotation_key, key) if is_painted else None
        state = step_updates.replace_input(
            state, self.annotation_key, step_name, key, reference=reference, value=value
        )
        self._commit(state, merge_key=merge_key, always_merge=is_painted)

    def clear_annotations(self, keys: Collection[str]) -> None:
        """Remove the annotation values of `keys` on the active image. Manual edits remain."""
        values = {key: value for key, value in self.annotations.values.items() if key not in keys}
        self._commit_annotations(self.selected_name, Annotations(values, self.annotations.edits))

    def can_link(self, provenance: LayerProvenance) -> bool:
        """Return whether a layer's steps would produce the same pixels in this workspace."""
        if self.source is None or provenance.source_identity != self.source.identity:
            return False
        has_same_fit_mode = provenance.state.shared_fit == self.state.shared_fit
        if self.source.scan.frame_count == 1 or has_same_fit_mode:
            return True
        # Linking turns `shared_fit` on for both, which changes any step that has a per-frame fit.
        per_frame_state = self.state if provenance.state.shared_fit else provenance.state
        return not any(step.method_spec.freezes for step in per_frame_state.steps)

    def add_edit(self, edit: Edit, step_name: str) -> None:
        """Append a manual edit to a step's result on the active image."""
        annotations = self.state.get_annotations(self.annotation_key, step_name)
        self._commit_annotations(step_name, replace(annotations, edits=(*annotations.edits, edit)))

    # Undo.

    def undo(self) -> None:
        self._restore_from_history(self.undo_stack, self.redo_stack)

    def redo(self) -> None:
        self._restore_from_history(self.redo_stack, self.undo_stack)

    def _restore_from_history(
        self, source_stack: list[HistoryEntry], target_stack: list[HistoryEntry]
    ) -> None:
        """Push the current state onto `target_stack`, and restore the top of `source_stack`."""
        if not source_stack:
            return
        target_stack.append(HistoryEntry(self.state, self.selected_name))
        self.state, self.selected_name = source_stack.pop()
        self._last_commit = _CommitRecord()
        self._convert_to_source_unit()
        self._emit_changed()

    def _commit(
        self,
        state: WorkspaceState,
        *,
        selected_name: str | None = None,
        merge_key: Hashable = None,
        always_merge: bool = False,
    ) -> None:
        """Make `state` current as an undoable change, and select `selected_name` if it is given.

        Consecutive commits with the same `merge_key` share one undo entry if they are less than
        `UNDO_MERGE_SECONDS` apart or if `always_merge`.
        """
        now = time.monotonic()
        is_same_control = bool(merge_key) and merge_key == self._last_commit.merge_key
        is_recent = now - self._last_commit.timestamp < UNDO_MERGE_SECONDS
        if not (is_same_control and (always_merge or is_recent)):
            entry = HistoryEntry(self.state, self.selected_name)
            self.undo_stack = [*self.undo_stack[1 - UNDO_DEPTH :], entry]
        self.state = state
        self.redo_stack = []
        self._last_commit = _CommitRecord(merge_key, now)
        if selected_name is not None:
            self.selected_name = selected_name
        self._convert_to_source_unit()
        self._emit_changed()

    def _commit_annotations(self, step_name: str, annotations: Annotations) -> None:
        self._commit(self.state.with_annotations(self.annotation_key, step_name, annotations))

    def _emit_changed(self) -> None:
        """Emit a signal for each value that differs from the one that was last emitted."""
        if self.source is not self._emitted_source:
            self._emitted_source = self.source
            self.events.image_changed.emit(self.source)
        if self.state is not self._emitted_state:
            previous_state = self._emitted_state
            self._emitted_state = self.state
            self.events.state_changed.emit(previous_state, self.state)
        if self.selected_name != self._emitted_selection:
            self._emitted_selection = self.selected_name
            self.events.selection_changed.emit(self.selected_name)

    def _convert_to_source_unit(self) -> None:
        """Convert the state to the active image's unit if possible, and record the original."""
        original = self.state
        if self.source:
            with suppress(InputError):  # `create_evaluation` reports lengths that do not convert.
                self.state = original.with_scan_unit(self.source.scan)
        self._unit_conversion = _UnitConversion(original, self.state)

    def _get_state_in_source_unit(self) -> WorkspaceState:
        """Return the state in the image's unit. If it was not convertible, lengths are reset."""
        if self.source is None:
            return self.state
        unit = self.source.scan.plane_unit or self.source.scan.unit
        if not unit or unit == self.state.unit:
            return self.state
        return step_updates.reset_lengths(self.state, unit)

    def _import_provenance(
        self, provenance: LayerProvenance, step_name: str
    ) -> tuple[WorkspaceState, str]:
        """Return the state with a layer's steps before `step_name`, and the layer's reference."""
        state, producer_name = self.state.import_steps(
            provenance.state, self.annotation_key, step_name
        )
        state = replace(state, shared_fit=state.shared_fit or provenance.state.shared_fit)
        if provenance.output_name:
            return state, f"{producer_name}/{provenance.output_name}"
        return state, producer_name

    def _find_trained_node(self, step_name: str) -> _TrainedNode | None:
        """Return a step's node and new model, if the latest evaluation has trained it as it is."""
        evaluation = self._latest_evaluation
        if evaluation is None or not self.state[step_name].method_spec.learns:
            return None
        if not has_training_data(self.state, self.annotation_key, step_name):
            return None
        try:
            node = self._build_base_node(self.state, step_name)
        except InputError:  # The step cannot run on this image, so it has no result.
            return None
        result = evaluation.frame_executor.results.get(node)
        if result is None or result.frozen is None:
            return None
        return _TrainedNode(node, result.frozen)

    def _build_base_node(self, state: WorkspaceState, step_name: str) -> StepNode:
        """Return a step's uncorrected node on the active image, leaving the cache unchanged."""
        assert self.source
        state = state.with_only_steps(state.list_ancestors(step_name))
        bound_steps = bind_steps(state.with_scan_unit(self.source.scan), self.source)
        return build_nodes(bound_steps, self._node_cache.copy())[step_name].uncorrected
