"""One training run on the examples of an image, with its validation and previews."""

from dataclasses import replace
from functools import partial

import numpy as np

from ....core.arrays import Window
from ....core.errors import InputError
from ....core.image import Image
from ....core.progress import emit_preview, track_progress
from ....core.result import Segmentation
from .._model_identity import compute_fingerprint
from .annotations import TaskKind, TrainingLabels, measure_radii
from .checkpoint import Checkpoint, TrainingRecord
from .inference import MIN_MEASURED_OBJECTS, create_result, estimate_block_size, needs_rescaling
from .network import UNet
from .patches import TrainingPatch, extract_patch, find_patch_windows
from .preprocessing import MIN_BLOCK_SIZE, NetworkInput, create_network_input
from .tasks import InstanceTask, Prediction
from .trainer import Trainer, compute_rate_factor

TARGET_RADIUS = {2: 7.0, 3: 5.0}  # Of a typical object in blocks, by the number of dimensions.
MAX_SEMANTIC_BLOCK_SIZE = 2.0  # Classes often differ in texture, which larger blocks would blur.
MAX_CLASS_COUNT = 16
MIN_SIZE_FRACTION = 0.3  # Of the size of the small examples. Smaller predictions are dropped.

INITIAL_STEP_COUNT = 500
FINE_TUNING_STEP_COUNT = 250
FINE_TUNING_RATE_FACTOR = 0.6  # The fraction of the full learning rate for a trained network.
#: After this fraction of the steps, the validation labels are scored and then also trained on.
VALIDATION_STEP_FRACTION = 0.75

FIRST_PREVIEW_STEP = 15
PREVIEW_INTERVAL_STEPS = 50
PREVIEW_SIZE = {2: 400, 3: 56}  # The side in blocks, by the number of dimensions.
FULL_PEAK_HEIGHT_STEP = 150  # By this step, the peaks of most objects have reached their height.


def create_checkpoint(
    image: Image,
    training_labels: TrainingLabels | None,
    task_kind: TaskKind | None,
    radius: float | None,
) -> Checkpoint:
    """Return an untrained checkpoint. `task_kind` and `radius` default to those of the examples."""
    if training_labels is None or not training_labels.labels.any():
        raise InputError(
            "There is no example. Outline some objects as `examples`, inside any `annotated` area."
        )
    task_kind = task_kind or training_labels.infer_task_kind()
    if not radius:
        radius = float(np.median(measure_radii(training_labels.objects, image.relative_spacing)))
    block_size = max(radius / TARGET_RADIUS[image.ndim], MIN_BLOCK_SIZE[image.ndim])
    if task_kind == "classes":
        block_size = min(block_size, MAX_SEMANTIC_BLOCK_SIZE)
    return Checkpoint(
        task_kind=task_kind,
        ndim=2 if image.ndim == 2 else 3,
        channel_count=image.channel_count,
        block_size=block_size,
        min_spacing_mm=image.min_spacing_mm,
        example_radius=radius / block_size,
    )


def train_network(
    checkpoint: Checkpoint,
    image: Image,
    training_labels: TrainingLabels,
    radius: float | None,
    step_count: int | None,
    rng: np.random.Generator,
) -> None:
    """Add the examples of `image` to `checkpoint`, and train its network on all its patches."""
    is_fine_tuning = bool(checkpoint.records)
    step_count = step_count or (FINE_TUNING_STEP_COUNT if is_fine_tuning else INITIAL_STEP_COUNT)
    max_rate_factor = FINE_TUNING_RATE_FACTOR if is_fine_tuning else 1
    block_size = _choose_block_size(checkpoint, image, training_labels, radius)
    network_input = create_network_input(image, block_size, checkpoint.max_noise_stds)
    labels = _encode_labels(checkpoint, training_labels)
    network = checkpoint.build_network(image, rng)

    earlier_patches = checkpoint.load_patches(excluded_key=compute_fingerprint(image))
    windows = find_patch_windows(network_input, training_labels.window, labels)
    patches = _extract_and_store_patches(
        checkpoint, network_input, windows, training_labels.window, labels
    )
    checkpoint.min_object_size = _compute_min_object_size([*patches, *earlier_patches])
    patches = checkpoint.task.select_validation(patches)
    validation_patches = [patch for patch in patches if patch.validation_mask is not None]

    trainer = Trainer(network, checkpoint.task, rng)
    trainer.set_patches([patch.without_validation_labels() for patch in patches], earlier_patches)
    preview_window = _get_preview_window(network_input, windows[0])
    for step in track_progress(range(step_count), fraction=0.9):
        loss = trainer.run_step(compute_rate_factor(step, step_count) * max_rate_factor)
        checkpoint.losses.append(round(loss, 4))
        if validation_patches and step == int(VALIDATION_STEP_FRACTION * step_count):
            _update_validation_score(
                checkpoint, network, validation_patches, network_input.flip_count
            )
            trainer.set_patches(patches, earlier_patches)
        if step % PREVIEW_INTERVAL_STEPS == FIRST_PREVIEW_STEP:
            emit_preview(
                partial(_create_preview, checkpoint, network, network_input, preview_window)
            )

    checkpoint.network_weights = network.export_weights()
    if not validation_patches and checkpoint.validation_score is not None:
        # The last score does not describe the new weights, so it must not cause a warning.
        checkpoint.validation_score = None
        checkpoint.validation_summary += ", before the last corrections"


def _choose_block_size(
    checkpoint: Checkpoint, image: Image, training_labels: TrainingLabels, radius: float | None
) -> float:
    """Return the expected block size, unless enough examples show that `image` needs another."""
    block_size = estimate_block_size(checkpoint, image, radius)
    if radius or not checkpoint.records or checkpoint.task_kind == "classes":
        return block_size
    radii = measure_radii(training_labels.objects, image.relative_spacing)
    if len(radii) < MIN_MEASURED_OBJECTS:
        return block_size
    median_radius = float(np.median(radii))
    if needs_rescaling(median_radius / block_size / checkpoint.example_radius):
        return median_radius / checkpoint.example_radius
    return block_size


def _encode_labels(checkpoint: Checkpoint, training_labels: TrainingLabels) -> np.ndarray:
    """Return the object numbers or the class indices. New classes are added to `checkpoint`."""
    if checkpoint.task_kind == "objects":
        return training_labels.objects
    annotated_labels = training_labels.labels[training_labels.annotated_mask]
    new_labels = np.setdiff1d(annotated_labels, [0, *checkpoint.class_labels])
    checkpoint.class_labels += new_labels.tolist()
    if len(checkpoint.class_labels) > MAX_CLASS_COUNT:
        raise InputError(
            f"The examples have {len(checkpoint.class_labels)} labels, but there can be "
            f"{MAX_CLASS_COUNT} classes at most. If each label is one object, set `finds` to "
            '"objects".'
        )
    return training_labels.to_class_indices(checkpoint.class_labels)


def _extract_and_store_patches(
    checkpoint: Checkpoint,
    network_input: NetworkInput,
    windows: list[Window],
    labels_window: Window,
    labels: np.ndarray,
) -> list[TrainingPatch]:
    """Return the patches of `windows`, which replace the image's earlier ones in `checkpoint`."""
    key = compute_fingerprint(network_input.image)
    trained_windows = checkpoint.records[key].trained_windows if key in checkpoint.records else []
    patches = [
        extract_patch(network_input, window, labels_window, labels, trained_windows)
        for window in windows
    ]
    # The labels of a tiny window may vanish in the downsampling.
    patches = [patch for patch in patches if (patch.labels >= 0).any()]
    serialized_windows = [
        [(axis_slice.start, axis_slice.stop) for axis_slice in window] for window in windows
    ]
    new_windows = [window for window in serialized_windows if window not in trained_windows]
    record = TrainingRecord(
        block_size=network_input.block_size,
        relative_spacing=network_input.relative_spacing,
        noise_stds=network_input.noise_stds.tolist(),
        trained_windows=trained_windows + new_windows,
        patch_count=len(patches),
    )
    checkpoint.store_patches(key, record, patches)
    return patches


def _compute_min_object_size(patches: list[TrainingPatch]) -> float:
    """Return `MIN_SIZE_FRACTION` of the 10th percentile of the examples' sizes in blocks."""
    sizes: list[int] = []
    for patch in patches:
        _, block_counts = np.unique(patch.labels[patch.labels > 0], return_counts=True)
        sizes += block_counts.tolist()
    if not sizes:
        raise InputError(
            "No example is left to learn from. Outline some objects, each at least a fraction of "
            "`diameter` wide."
        )
    return MIN_SIZE_FRACTION * float(np.quantile(sizes, 0.1))


def _update_validation_score(
    checkpoint: Checkpoint, network: UNet, patches: list[TrainingPatch], flip_count: int
) -> None:
    """Predict `patches`, and store the score on their validation masks in `checkpoint`."""

    def predict_patch(patch: TrainingPatch) -> np.ndarray:
        logits = network.predict_logits(patch.planes, flip_count)
        valid_mask = np.ones(patch.labels.shape, bool)
        return checkpoint.task.decode_logits(logits, valid_mask, pixels_per_block=1.0).labels

    score = checkpoint.task.compute_score(patches, [predict_patch(patch) for patch in patches])
    checkpoint.validation_score = score.value
    checkpoint.validation_summary = score.summary


def _get_preview_window(network_input: NetworkInput, center_window: Window) -> Window:
    """Return a window of `PREVIEW_SIZE` around `center_window`, shifted to fit in the image."""
    image = network_input.image
    sizes = np.ceil(network_input.block_shape * PREVIEW_SIZE[image.ndim]).astype(int).tolist()
    window = []
    for axis_slice, size, length in zip(center_window, sizes, image.shape_zyx, strict=True):
        centered_start = (axis_slice.start + axis_slice.stop - size) // 2
        start = max(min(centered_start, length - size), 0)
        window.append(slice(start, min(start + size, length)))
    return tuple(window)


def _create_preview(
    checkpoint: Checkpoint, network: UNet, network_input: NetworkInput, window: Window
) -> Segmentation:
    """Return the current prediction in `window`. Training can resume from its `frozen`."""
    task = checkpoint.task
    if isinstance(task, InstanceTask):
        # Peaks are still low early in training, so the threshold is lowered to show their objects.
        height_fraction = min(len(checkpoint.losses) / FULL_PEAK_HEIGHT_STEP, 1)
        task = replace(task, min_peak_height=task.min_peak_height * height_fraction)
    logits = network.predict_logits(network_input.extract_planes(window))
    valid_mask = network_input.image.crop(window).get_valid_mask()
    window_labels = task.decode_logits(logits, valid_mask, network_input.pixels_per_block).labels
    labels = np.zeros(network_input.image.shape_zyx, window_labels.dtype)
    labels[window] = window_labels
    snapshot = checkpoint.model_copy(update={"network_weights": network.export_weights()})
    return create_result(snapshot, network_input, Prediction(labels, probabilities=None))
