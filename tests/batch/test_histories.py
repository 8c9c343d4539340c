"""Random histories of runs, kills, copies, renames, edits, additions and deletions."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers.batch_factories import (
    NESTED_RECIPE,
    list_label_files,
    make_test_image,
    read_table,
    run_batch_command,
    write_test_image,
)


class SimulatedKill(BaseException):
    """Aborts a run. As it is not an `Exception`, the batch cannot record it as a failure."""


class BatchSimulator:
    """Applies random user actions to a batch, and checks the invariants of its results.

    Each image has a unique background value, which identifies it after a rename or a copy.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.unique_numbers = iter(range(1, 60))
        self.input_directory = Path("in")
        self.edited_labels = {}  # By background value and step.
        self.add_input()
        self.add_input()

    def list_inputs(self):
        return sorted(self.input_directory.rglob("*.tif"))

    def create_input_path(self):
        directory = self.input_directory / self.random.choice(["", "x", "y/z"])
        directory.mkdir(parents=True, exist_ok=True)
        return directory / f"{next(self.unique_numbers)}.tif"

    def get_label_path(self, input_path, step):
        output_path = Path("out", input_path.relative_to(self.input_directory))
        return output_path.with_name(f"{input_path.stem}_{step}_labels.tif")

    def add_input(self):
        path = self.create_input_path()
        object_count = self.random.randrange(4)
        write_test_image(path, make_test_image(object_count, next(self.unique_numbers)))

    def delete_input(self):
        if len(self.list_inputs()) > 1:
            self.random.choice(self.list_inputs()).unlink()

    def rename_input(self):
        self.random.choice(self.list_inputs()).rename(self.create_input_path())

    def copy_input_directory(self):
        """Continue with a copy of the inputs, and delete the original in half of the cases."""
        copy = Path(f"copy{next(self.unique_numbers)}")
        shutil.copytree(self.input_directory, copy, copy_function=shutil.copyfile)
        if self.random.random() < 0.5:
            shutil.rmtree(self.input_directory)
        self.input_directory = copy

    def edit_labels(self):
        """Run the batch, and then paint a new label into one of its label files."""
        self.run_and_verify()
        input_path = self.random.choice(self.list_inputs())
        step = self.random.choice(NESTED_RECIPE.names)
        label_path = self.get_label_path(input_path, step)
        labels = tifffile.imread(label_path)
        labels[-3:, : self.random.randint(2, 9)] = 9
        tifffile.imwrite(label_path, labels)
        self.edited_labels[tifffile.imread(input_path)[0, 0], step] = labels

    def run_and_kill(self):
        """Leave the results directory as it is just before a randomly chosen atomic rename."""
        remaining_renames = self.random.randrange(30) + 1
        original_replace = Path.replace

        def replace_or_abort(path, target):
            nonlocal remaining_renames
            if Path("out").exists():
                remaining_renames -= 1
            if remaining_renames == -1:
                shutil.copytree("out", "snapshot")
                raise SimulatedKill
            return original_replace(path, target)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, "replace", replace_or_abort)
            try:
                run_batch_command(inputs=self.input_directory, recipe=NESTED_RECIPE)
            except SimulatedKill:  # Discard the cleanup, which a real kill would not allow.
                shutil.rmtree("out")
                Path("snapshot").rename("out")

    def run_with_overwrite(self):
        self.edited_labels.clear()
        self.run_and_verify("--overwrite")
        assert len(read_table("images")) == len(self.list_inputs())

    def run_and_verify(self, options=""):
        """Run the batch, and compare all its tables with the label files."""
        assert run_batch_command(options, self.input_directory, NESTED_RECIPE) == 0
        images = read_table("images").set_index("image")
        input_paths = {
            path.relative_to(self.input_directory).as_posix(): path for path in self.list_inputs()
        }
        assert images.index.is_unique
        assert input_paths.keys() <= set(images.index)
        verified_files = set()
        for table_name, step in (("measurements", ""), ("cells", "cells"), ("dots", "dots")):
            table = read_table(table_name)
            assert set(table["image"]) <= set(images.index)
            for name, main_file in images["labels file"].items():
                file = main_file.replace("_labels", f"_{step}_labels") if step else main_file
                rows = table[table["image"] == name]
                self.verify_rows(images.loc[name], rows, step, file, input_paths.get(name))
                verified_files.add(file)
        assert sorted(verified_files) == list_label_files()
        assert not images["notices"].astype(str).str.contains("a copy of").any()

    def verify_rows(self, image_row, object_rows, step, label_file, input_path):
        """Check the rows of one image and step. `input_path` is None if the input is missing."""
        labels = tifffile.imread(f"out/{label_file}")
        values, sizes = np.unique(labels[labels > 0], return_counts=True)
        assert object_rows[["label", "pixels"]].values.tolist() == np.c_[values, sizes].tolist()
        assert set(object_rows["labels file"]) <= {label_file}
        assert image_row[f"{step} count".strip()] == len(values)
        if input_path is None:
            return
        pixels = tifffile.imread(input_path)
        expected_means = [pixels[labels == value].mean() for value in values]
        means = object_rows.get("mean intensity", object_rows["label"])
        assert means.tolist() == pytest.approx(expected_means)
        expected_labels = self.edited_labels.get((pixels[0, 0], step))
        if expected_labels is not None:
            assert (labels == expected_labels).all()
            assert image_row["status"] == "edited"


@pytest.mark.parametrize("seed", [*range(4), 116, 117, 123, 263])
def test_tables_match_the_label_files_after_random_actions(working_directory, seed):
    simulator = BatchSimulator(seed)
    actions = [
        simulator.run_and_verify,
        simulator.run_and_kill,
        simulator.run_and_kill,
        simulator.copy_input_directory,
        simulator.rename_input,
        simulator.edit_labels,
        simulator.add_input,
        simulator.delete_input,
        simulator.run_with_overwrite,
    ]
    for action in simulator.random.choices(actions, k=10):
        print(action.__name__)
        action()
    simulator.run_and_verify()
