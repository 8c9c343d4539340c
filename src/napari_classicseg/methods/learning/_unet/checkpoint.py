"""The trained state of `learn_objects`, and its stored form.

A field's alias, or else its name, is its key in stored fits and must not change.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from ....core.errors import InputError
from ....core.image import Image
from ....core.method_call import ModelWeights
from ....core.settings import StoredModel
from ....core.validation import check_memory
from ...clustering._stored_fit import translate_fit_errors
from .._model_identity import read_fit_version
from .annotations import TaskKind
from .network import UNet
from .patches import TrainingPatch
from .tasks import InstanceTask, LearningTask, SemanticTask

FIT_VERSION = 1

#: The start and stop along z, y and x.
StoredWindow = Annotated[list[tuple[int, int]], Field(min_length=3, max_length=3)]


class TrainingRecord(BaseModel):
    """How one image was used for training."""

    model_config = ConfigDict(validate_by_name=True)

    block_size: Annotated[PositiveFloat, Field(alias="cell")]
    relative_spacing: Annotated[tuple[float, float, float], Field(alias="aspect")]
    noise_stds: Annotated[list[float], Field(alias="noise")]
    #: All windows that were ever trained on. Nothing in them can be used for validation any more.
    trained_windows: Annotated[list[StoredWindow], Field(alias="seen")]
    patch_count: Annotated[int, Field(alias="patches")]


class Checkpoint(BaseModel):
    """A network with its training patches, which are replayed when it trains on further images."""

    model_config = ConfigDict(validate_by_name=True)

    version: int = FIT_VERSION
    task_kind: Annotated[TaskKind, Field(alias="finds")]
    ndim: Literal[2, 3]
    channel_count: Annotated[PositiveInt, Field(alias="channels")]
    class_labels: Annotated[list[PositiveInt], Field(alias="classes")] = []
    #: In pixels of the first training image.
    block_size: Annotated[PositiveFloat, Field(alias="cell")]
    #: The size of those pixels, if it is known.
    min_spacing_mm: Annotated[PositiveFloat | None, Field(alias="millimeters")]
    #: Of a typical example, in blocks.
    example_radius: Annotated[PositiveFloat, Field(alias="radius")]
    #: Of a typical object that the network predicted on the last training image, in blocks.
    predicted_radius: Annotated[PositiveFloat | None, Field(alias="found_radius")] = None
    #: The uncertainty for each foreground pixel of that prediction.
    mean_uncertainty: Annotated[float | None, Field(alias="hesitation")] = None
    #: In blocks. Smaller predicted objects are dropped.
    min_object_size: Annotated[float, Field(alias="smallest")] = 0.0
    #: One for each training step so far.
    losses: list[float] = []
    validation_score: Annotated[float | None, Field(alias="score")] = None
    validation_summary: Annotated[str, Field(alias="score_text")] = ""
    #: The keys are the fingerprints of the training images.
    records: Annotated[dict[str, TrainingRecord], Field(alias="lessons")] = {}
    network_weights: Annotated[dict[str, Any], Field(alias="network")] = {}
    #: The keys are "FINGERPRINT.INDEX.planes" and "FINGERPRINT.INDEX.labels".
    patch_arrays: Annotated[dict[str, Any], Field(alias="examples")] = {}

    @classmethod
    def from_fit(cls, fit: StoredModel, image: Image) -> Checkpoint:
        """Parse a stored fit, and check that it has the dimensions and channels of `image`."""
        read_fit_version(fit, FIT_VERSION)
        with translate_fit_errors():
            checkpoint = cls.model_validate(fit, by_alias=True, by_name=False)
        if (checkpoint.ndim, checkpoint.channel_count) != (image.ndim, image.channel_count):
            raise InputError(
                f"The stored network is for {checkpoint.ndim}-D images of "
                f"{checkpoint.channel_count} channels, but the image is {image.ndim}-D and has "
                f"{image.channel_count}. Use a matching image, or train a new network."
            )
        return checkpoint

    def to_fit(self) -> dict[str, object]:
        """Return the stored form: JSON data, and two groups of arrays."""
        json_data = self.model_dump(
            mode="json", by_alias=True, exclude={"network_weights", "patch_arrays"}
        )
        return json_data | {
            "network": ModelWeights(self.network_weights),
            "examples": ModelWeights(self.patch_arrays),
        }

    @property
    def task(self) -> LearningTask:
        if self.task_kind == "objects":
            return InstanceTask(self.min_object_size)
        return SemanticTask(self.class_labels)

    @property
    def max_noise_stds(self) -> list[float] | None:
        """Each channel's highest noise level in any training image, or None before training."""
        noise_stds = [record.noise_stds for record in self.records.values()]
        return np.max(noise_stds, axis=0).tolist() if noise_stds else None

    def build_network(self, image: Image, rng: np.random.Generator) -> UNet:
        """Return the network with the stored weights, and random ones for anything untrained."""
        output_count = self.task.output_count
        check_memory(image.size, 16 + 12 * (image.channel_count + output_count))
        network = UNet(self.ndim, self.channel_count, output_count)
        network.randomize_weights(rng)
        if self.records:
            with translate_fit_errors():
                network.load_weights(self.network_weights)
        return network

    def load_patches(self, excluded_key: str) -> list[TrainingPatch]:
        """Return the stored patches of all images whose fingerprint is not `excluded_key`."""
        with translate_fit_errors():
            return [
                self._load_patch(f"{key}.{index}", record)
                for key, record in self.records.items()
                if key != excluded_key
                for index in range(record.patch_count)
            ]

    def _load_patch(self, name: str, record: TrainingRecord) -> TrainingPatch:
        planes = np.array(self.patch_arrays[f"{name}.planes"], np.float16)
        labels = np.array(self.patch_arrays[f"{name}.labels"], np.int32)
        return TrainingPatch(planes, labels, record.relative_spacing)

    def store_patches(self, key: str, record: TrainingRecord, patches: list[TrainingPatch]) -> None:
        """Replace the record and the patches of the image with the fingerprint `key`."""
        self.records[key] = record
        self.patch_arrays = {
            name: array
            for name, array in self.patch_arrays.items()
            if not name.startswith(f"{key}.")
        }
        for index, patch in enumerate(patches):
            self.patch_arrays[f"{key}.{index}.planes"] = patch.planes
            self.patch_arrays[f"{key}.{index}.labels"] = patch.labels
