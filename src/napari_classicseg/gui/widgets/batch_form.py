"""The form of the Batch dock, from which a `BatchConfig` is created."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicgui.types import FileDialogMode
from magicgui.widgets import FileEdit
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QLineEdit, QSpinBox, QWidget

from ...core.errors import InputError
from ...core.settings import Role
from ...pipeline.recipe.recipe import Recipe
from .factories import AlignedForm, create_button, create_column, format_setting_title, set_tooltip
from .read_overrides_form import parse_spacing

if TYPE_CHECKING:
    from ...batch.config import BatchConfig
    from ...batch.discovery.selection import InputSelection
    from ...batch.inputs import ReadOverrides


def create_path_field(file_filter: str | None = None) -> FileEdit:
    """Return a field for a file that matches `file_filter` or, without one, for a directory."""
    mode = FileDialogMode.EXISTING_FILE if file_filter else FileDialogMode.EXISTING_DIRECTORY
    field = FileEdit(mode=mode, filter=file_filter, nullable=True)
    field.choose_btn.text = "Browse…"
    field.line_edit.min_width = 60
    return field


def get_field_path(field: FileEdit) -> Path | None:
    """Return the path in `field` with "~" expanded, or None if the field is blank."""
    text = field.line_edit.value.strip()
    return Path(text).expanduser() if text else None


class BatchConfigForm(QWidget):
    """Three groups of fields: the main ones, those that the recipe requires, and "More"."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._main_form = AlignedForm()
        self._requirements_form = AlignedForm()
        self._advanced_form = AlignedForm()
        #: A directory field for each per-image input that a recipe has required, by input key.
        self.companion_fields: dict[str, FileEdit] = {}
        self._applied_options: Mapping[str, object] = {}
        self._add_main_fields(self._main_form)
        self.same_pixels_checkbox = self._add_checkbox(
            self._requirements_form,
            "Same pixels",
            "The recipe's seeds are meant at the same place in every image.",
        )
        self._add_advanced_fields(self._advanced_form)
        self.more_button = create_button("More", "Masks, calibration, exports and the cluster.")
        self.more_button.setCheckable(True)
        self.more_button.toggled.connect(self._advanced_form.setVisible)
        create_column(
            self._main_form,
            self._requirements_form,
            self.more_button,
            self._advanced_form,
            container=self,
        )
        self._advanced_form.hide()
        self.show_required_fields(None)

    def _add_main_fields(self, form: AlignedForm) -> None:
        """Add the fields for the directories and for the selection of input files."""
        self.input_directory_field = self._add_directory_field(
            form, "Images", "The folder to search, with the folders in it."
        )
        self.output_directory_field = self._add_directory_field(
            form, "Results", "For the labels, the tables and the report."
        )
        self.include_field = self._add_text_field(
            form, "Only", "all, or such as *_T1w.nii.gz", "Patterns for files, parted by commas."
        )
        self.channels_field = self._add_text_field(
            form,
            "Join channels",
            "no, or such as d0, d1, d2",
            "Files whose names differ only in these parts are one image. DNA=d0 names a channel.",
        )
        self.pattern_field = self._add_text_field(
            form,
            "Name pattern",
            "none, or such as *_{well}_s{site}",
            "Takes columns from the names, without their ending. {group}/* takes the folder.",
        )
        self.overwrite_checkbox = self._add_checkbox(
            form, "Overwrite", "Replace earlier results instead of resuming."
        )

    def _add_advanced_fields(self, form: AlignedForm) -> None:
        """Add the fields for masks, read overrides, additional outputs and the dask scheduler."""
        self.mask_directory_field = self._add_directory_field(
            form, "Masks", "A folder with a mask named like each image."
        )
        self.skip_field = self._add_text_field(
            form, "Leave out", "nothing", "Patterns for files, as in Only."
        )
        placeholder = "from each file"
        self.axes_field = self._add_text_field(
            form, "Axes", placeholder, "Such as tzcyx, where the files are wrong."
        )
        self.spacing_field = self._add_text_field(
            form, "Pixel size", placeholder, "Such as 0.5 0.1 0.1, in the files' order."
        )
        self.unit_field = self._add_text_field(
            form, "Unit", placeholder, "Of that size and of the tables, such as um."
        )
        self.level_spin_box = QSpinBox()
        set_tooltip(self.level_spin_box, "Of images that are pyramids. 0 is the finest.")
        self.level_spin_box.valueChanged.connect(self._emit_changed)
        form.add_row("Pyramid level", self.level_spin_box)
        self.exports_field = self._add_text_field(
            form,
            "Also write",
            "imagej, geojson, stl, obj, ply, maps",
            "Outlines for ImageJ or QuPath, surfaces, or the methods' maps, parted by commas.",
        )
        self.scheduler_field = self._add_text_field(
            form, "Cluster", "this computer", "A dask scheduler's address."
        )

    def _emit_changed(self, *_: object) -> None:
        self.changed.emit()

    def _add_directory_field(self, form: AlignedForm, title: str, tooltip: str) -> FileEdit:
        field = create_path_field()
        field.changed.connect(self._emit_changed)
        form.add_row(title, set_tooltip(field.native, tooltip))
        return field

    def _add_text_field(
        self, form: AlignedForm, title: str, placeholder: str, tooltip: str
    ) -> QLineEdit:
        field = set_tooltip(QLineEdit(placeholderText=placeholder), tooltip)
        field.textChanged.connect(self._emit_changed)
        form.add_row(title, field)
        return field

    def _add_checkbox(self, form: AlignedForm, title: str, tooltip: str) -> QCheckBox:
        checkbox = set_tooltip(QCheckBox(), tooltip)
        checkbox.toggled.connect(self._emit_changed)
        form.add_row(title, checkbox)
        return checkbox

    def show_required_fields(self, recipe: Recipe | None) -> None:
        """Show a field for each input of `recipe` that is specific to an image."""
        keys = _list_companion_keys(recipe) if recipe else []
        for key in keys:
            if key not in self.companion_fields:
                self.companion_fields[key] = self._add_directory_field(
                    self._requirements_form,
                    format_setting_title(key),
                    f"A folder with the {key} of each image, named like it.",
                )
        for key, field in self.companion_fields.items():
            self._requirements_form.set_row_visible(field.native, key in keys)
        self._advanced_form.set_row_visible(self.mask_directory_field.native, "mask" not in keys)
        has_stored_annotations = recipe is not None and recipe.bound != recipe.required_inputs
        self._requirements_form.set_row_visible(self.same_pixels_checkbox, has_stored_annotations)
        self._requirements_form.setVisible(bool(keys) or has_stored_annotations)

    def apply_read_options(self, options: Mapping[str, Any]) -> None:
        """Fill the fields from the keys "axes", "spacing", "unit", "level", "channels", "folder".

        A field that the previous call filled is reset if its key is now missing. The input
        directory is only filled if it is blank.
        """
        changed_keys = options.keys() | self._applied_options.keys()
        if "folder" in options and get_field_path(self.input_directory_field) is None:
            self.input_directory_field.value = options["folder"]
        if "channels" in changed_keys:
            self.channels_field.setText(", ".join(options.get("channels", ())))
        fields = {"axes": self.axes_field, "spacing": self.spacing_field, "unit": self.unit_field}
        for key, field in fields.items():
            if key in changed_keys:
                field.setText(str(options.get(key, "")))
        if "level" in changed_keys:
            self.level_spin_box.setValue(options.get("level", 0))
        if options.keys() - {"folder", "channels"}:
            self.more_button.setChecked(True)
        self._applied_options = options

    @property
    def has_directories(self) -> bool:
        """Whether both the input and the output directory are given."""
        fields = (self.input_directory_field, self.output_directory_field)
        return all(get_field_path(field) for field in fields)

    def create_config(self, recipe: Recipe) -> BatchConfig:
        """Return the batch for `recipe`, which must have been passed to `show_required_fields`."""
        from ...batch.config import BatchConfig

        input_directory = get_field_path(self.input_directory_field)
        output_directory = get_field_path(self.output_directory_field)
        if input_directory is None or output_directory is None:
            raise InputError("Choose the input directory (Images) and the output one (Results).")
        return BatchConfig(
            recipe,
            [input_directory],
            output_directory,
            self._create_selection(),
            self._create_read_overrides(),
            self._get_companion_paths(recipe),
            recipe.bound if self.same_pixels_checkbox.isChecked() else (),
            _split_field_text(self.exports_field),
            self.overwrite_checkbox.isChecked(),
        )

    def _create_selection(self) -> InputSelection:
        from ...batch.discovery.selection import InputSelection

        return InputSelection(
            include=_split_field_text(self.include_field),
            skip=_split_field_text(self.skip_field),
            channels=_split_field_text(self.channels_field),
            pattern=self.pattern_field.text().strip(),
        )

    def _create_read_overrides(self) -> ReadOverrides:
        from ...batch.inputs import ReadOverrides

        return ReadOverrides(
            axes=self.axes_field.text().strip() or None,
            spacing=tuple(parse_spacing(self.spacing_field.text())) or None,
            unit=self.unit_field.text().strip() or None,
            level=self.level_spin_box.value(),
        )

    def _get_companion_paths(self, recipe: Recipe) -> dict[str, Path]:
        """Return the path of each per-image input whose field is filled, by input key."""
        fields = {"mask": self.mask_directory_field}
        for key in _list_companion_keys(recipe):
            fields[key] = self.companion_fields[key]
        paths = {key: get_field_path(field) for key, field in fields.items()}
        return {key: path for key, path in paths.items() if path}


def _list_companion_keys(recipe: Recipe) -> list[str]:
    """Return the inputs of `recipe` that files can supply, except for an optional mask."""
    array_keys = {key for step in recipe.steps for key in step.get_keys_with_role(Role.ARRAY)}
    keys = [key for key in recipe.bound if key in recipe.required_inputs or key in array_keys]
    if recipe.steps[0].uses_previous_labels:
        keys.append("labels")
    return list(dict.fromkeys(keys))


def _split_field_text(field: QLineEdit) -> list[str]:
    """Return the non-empty, comma-separated items in `field`."""
    return [item.strip() for item in field.text().split(",") if item.strip()]
