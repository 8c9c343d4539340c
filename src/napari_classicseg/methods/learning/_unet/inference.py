"""Prediction with a trained network, and the checks of how reliable that prediction is."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ....core.charts import Chart, Curve
from ....core.image import Image
from ....core.method_call import MethodCall
from ....core.notices import QualityWarning
from ....core.result import Segmentation, segmentation
from .._model_identity import compute_fingerprint, compute_uncertainty
from .annotations import measure_radii
from .checkpoint import Checkpoint
from .network import UNet
from .preprocessing import NetworkInput, create_network_input
from .tasks import Prediction

MAX_SIZE_RATIO = 1.3  # If the objects differ from the trained size by more, the image is rescaled.
MIN_MEASURED_OBJECTS = 5  # Fewer objects give no reliable typical size.
#: At a wrong scale the predicted sizes are biased toward the trained one, so one step may not do.
MAX_RESCALE_COUNT = 2
MIN_VALIDATION_SCORE = 0.5
#: On other fields of a study, the mean uncertainty is up to 1.2 times that on the training image.
#: On images of another kind, it is over 2 times that.
DOMAIN_SHIFT_RATIO = 1.6
LOSS_WINDOW_STEPS = 10  # The chart shows the mean loss over this many steps.


def apply_checkpoint(
    checkpoint: Checkpoint, image: Image, radius: float | None, was_trained: bool
) -> Segmentation:
    """Label `image`, whose objects have `radius` in pixels if that is not None.

    If the network `was_trained` on it in this call, the prediction is recorded in `checkpoint` as
    the reference for the object size and the uncertainty of later images.
    """
    network = checkpoint.build_network(image, np.random.default_rng(0))
    block_size = estimate_block_size(checkpoint, image, radius)
    initial_input = create_network_input(image, block_size, checkpoint.max_noise_stds)
    network_input = initial_input
    prediction = _predict_labels(checkpoint, network, network_input)

    is_new_image = compute_fingerprint(image) not in checkpoint.records
    if was_trained:
        checkpoint.predicted_radius = _measure_predicted_radius(
            checkpoint, network_input, prediction
        )
        checkpoint.mean_uncertainty = _compute_mean_uncertainty(prediction, image)
    elif is_new_image and radius is None:
        network_input, prediction = _predict_at_matching_scale(
            checkpoint, network, network_input, prediction
        )

    notices = _check_validation_score(checkpoint, prediction, was_trained)
    if is_new_image:
        notices += _check_domain_shift(checkpoint, prediction, image)
    if network_input is not initial_input:
        size_ratio = network_input.block_size / initial_input.block_size
        notices.append(
            f"The objects are {size_ratio:.2g} times as wide as those that were learned, so the "
            "image was scaled to match. `diameter` overrides this."
        )
    return create_result(checkpoint, network_input, prediction, notices)


def estimate_block_size(checkpoint: Checkpoint, image: Image, radius: float | None) -> float:
    """Return the block size for `image`, from the best information that precedes a prediction."""
    if radius:
        return radius / checkpoint.example_radius
    record = checkpoint.records.get(compute_fingerprint(image))
    if record:
        return record.block_size
    if checkpoint.min_spacing_mm and image.min_spacing_mm:
        return checkpoint.block_size * checkpoint.min_spacing_mm / image.min_spacing_mm
    return checkpoint.block_size


def needs_rescaling(size_ratio: float) -> bool:
    return not 1 / MAX_SIZE_RATIO <= size_ratio <= MAX_SIZE_RATIO


def create_result(
    checkpoint: Checkpoint,
    network_input: NetworkInput,
    prediction: Prediction,
    notices: Sequence[str] = (),
) -> Segmentation:
    """Wrap `prediction` as a result whose `frozen` holds the current state of `checkpoint`."""
    image = network_input.image
    labels, probabilities = prediction
    maps = {}
    if probabilities is not None:
        maps["uncertainty"] = partial(compute_uncertainty, probabilities, image)
    class_labels = checkpoint.class_labels
    diameter = 2 * checkpoint.example_radius * network_input.block_size * image.min_spacing
    frozen_settings = {"fit": checkpoint.to_fit(), "examples": None, "annotated": None}
    return segmentation(
        image,
        labels,
        "regions" if checkpoint.task_kind == "objects" else "classes",
        probabilities=None if probabilities is None else lambda: probabilities,
        probability_labels=tuple(sorted([0, *class_labels])) if class_labels else (0, 1),
        maps=maps,
        # The losses are copied, because training goes on after a preview.
        charts={"Loss": partial(_create_loss_chart, list(checkpoint.losses))},
        notices=notices,
        summary=_format_summary(checkpoint, image, labels),
        chosen={"finds": checkpoint.task_kind, "diameter": diameter},
        frozen=MethodCall("learn_objects", frozen_settings),
    )


def _format_summary(checkpoint: Checkpoint, image: Image, labels: np.ndarray) -> str:
    """Return the object count and the validation score, each if there is one."""
    phrases = []
    if checkpoint.task_kind == "objects":
        object_count = labels.max()
        phrases.append("1 object" if object_count == 1 else f"{object_count:,} objects")
    if checkpoint.validation_summary:
        prefix = "" if compute_fingerprint(image) in checkpoint.records else "in training, "
        phrases.append(prefix + checkpoint.validation_summary)
    return "; ".join(phrases)


def _predict_labels(
    checkpoint: Checkpoint, network: UNet, network_input: NetworkInput
) -> Prediction:
    logits = network.predict_logits(
        network_input.extract_planes(network_input.full_window), network_input.flip_count
    )
    valid_mask = network_input.image.get_valid_mask()
    return checkpoint.task.decode_logits(logits, valid_mask, network_input.pixels_per_block)


def _measure_predicted_radius(
    checkpoint: Checkpoint, network_input: NetworkInput, prediction: Prediction
) -> float | None:
    """Return the median radius of the predicted objects in blocks, or None if there are too few."""
    if checkpoint.task_kind == "classes" or prediction.labels.max() < MIN_MEASURED_OBJECTS:
        return None
    radii = measure_radii(prediction.labels, network_input.image.relative_spacing)
    return float(np.median(radii)) / network_input.block_size


def _predict_at_matching_scale(
    checkpoint: Checkpoint, network: UNet, network_input: NetworkInput, prediction: Prediction
) -> tuple[NetworkInput, Prediction]:
    """Predict again with another block size, while the objects do not have the trained size."""
    for _ in range(MAX_RESCALE_COUNT):
        radius = _measure_predicted_radius(checkpoint, network_input, prediction)
        if radius is None:
            break
        size_ratio = radius / (checkpoint.predicted_radius or checkpoint.example_radius)
        rescaled_input = create_network_input(
            network_input.image, network_input.block_size * size_ratio, checkpoint.max_noise_stds
        )
        # The block size has a lower limit, so this ratio may be closer to 1 than `size_ratio`.
        if not needs_rescaling(rescaled_input.block_size / network_input.block_size):
            break
        network_input = rescaled_input
        prediction = _predict_labels(checkpoint, network, network_input)
    return network_input, prediction


def _check_validation_score(
    checkpoint: Checkpoint, prediction: Prediction, was_trained: bool
) -> list[str]:
    """Warn if the training failed, or give a notice if it could not be validated."""
    remedy = (
        "Check that every object is outlined inside the annotated area, which by default is the "
        "box around the examples. Then add examples, and train again."
    )
    score = checkpoint.validation_score
    if was_trained and not prediction.labels.any():
        return [QualityWarning(f"The network finds nothing, not even its examples. {remedy}")]
    if score is not None and score < MIN_VALIDATION_SCORE:
        summary = checkpoint.validation_summary
        return [QualityWarning(f"The validation score is low: {summary}. {remedy}")]
    if was_trained and score is None:
        return ["Too few examples are new to hold any back, so this training has no score."]
    return []


def _compute_mean_uncertainty(prediction: Prediction, image: Image) -> float | None:
    """Return the total uncertainty divided by the foreground area, or None without foreground.

    Every third row and column is sampled.
    """
    assert prediction.probabilities is not None
    if not prediction.labels.any():
        return None
    sample_window = (slice(None), slice(None, None, 3), slice(None, None, 3))
    probabilities = prediction.probabilities[:, *sample_window]
    sampled_image = image.crop(sample_window)
    foreground_area = (1 - probabilities[0]).sum(where=sampled_image.get_valid_mask())
    return float(compute_uncertainty(probabilities, sampled_image).sum() / max(foreground_area, 1))


def _check_domain_shift(
    checkpoint: Checkpoint, prediction: Prediction, image: Image
) -> list[QualityWarning]:
    """Warn if the uncertainty on `image` is much higher than on the last training image."""
    uncertainty = _compute_mean_uncertainty(prediction, image)
    reference = checkpoint.mean_uncertainty
    if not (uncertainty and reference) or uncertainty < DOMAIN_SHIFT_RATIO * reference:
        return []
    return [
        QualityWarning(
            f"The network is {uncertainty / reference:.1f} times as unsure here as on the "
            "image that it learned from. Outline some objects in this image, and train again."
        )
    ]


def _create_loss_chart(losses: Sequence[float]) -> Chart:
    windows = np.array_split(np.array(losses), math.ceil(len(losses) / LOSS_WINDOW_STEPS))
    last_steps = np.cumsum([len(window) for window in windows])
    mean_losses = np.array([window.mean() for window in windows])
    return Chart("Training step", "Loss", curves=[Curve(last_steps, mean_losses)])
