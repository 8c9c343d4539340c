from importlib import import_module
from importlib.util import find_spec
from typing import Annotated

import numpy as np

from ...core.errors import InputError
from ...core.image import Image
from ...core.method import method
from ...core.result import Segmentation
from ...core.settings import (
    Advanced,
    Length,
    PixelArray,
    RandomState,
    Range,
    ShowsCircle,
    StoredModel,
)
from ._unet.annotations import TaskKind, read_training_labels


def _preload_torch() -> None:
    """Import PyTorch early. That takes seconds, which would otherwise delay the first preview."""
    if find_spec("torch"):
        import_module("._unet.training_loop", __package__)


@method(
    "Learn from examples",
    "regions",
    dock="Learn",
    aliases=("anything by example", "neural network", "deep learning", "U-Net", "train"),
    tool="examples",
    slow=True,
    freezes=True,
    learns=True,
    preload=_preload_torch,
    hint="Outline every object in a small part of the image, each with its own label.",
)
def learn_objects(
    image: Image,
    *,
    examples: PixelArray = None,
    annotated: PixelArray = None,
    finds: TaskKind | None = None,
    diameter: Annotated[Length | None, ShowsCircle] = None,
    iterations: Annotated[int | None, Range(1, 100_000), Advanced] = None,
    random_state: RandomState = 0,
    fit: StoredModel = None,
) -> Segmentation:
    """Train a small network on outlined objects, and label all objects with it.

    It needs PyTorch, but no GPU and no download. A fifth of the new examples is held back for
    most of the training, and `summary` gives the score on them. `maps["uncertainty"]` is 1 where
    the network cannot decide: outline there next. `probabilities` has the background first.

    `frozen` holds the network and its examples. With that `fit` alone, other images are labeled.
    With `fit` and examples, it goes on learning from all images so far; new examples on an
    earlier image replace its old ones.

    Parameters
    ----------
    examples
        A label image of outlined objects, or of painted classes. In a volume, single slices
        are enough.
    annotated
        Non-zero where every object is outlined, so that the rest is background. By default, the
        box around the examples.
    finds
        Whether each example is an object, or each label a class. By default they are classes if
        there are several labels and they repeat.
    diameter
        The width of a typical object. By default it is that of the examples, and it follows an
        image whose objects are much larger or smaller.
    iterations
        The number of training steps: by default 500, and 250 to go on learning.

    References
    ----------
    Ronneberger, Fischer and Brox (2015). U-Net: convolutional networks for biomedical image
    segmentation. MICCAI, 234-241.

    Examples
    --------
    >>> squares = np.kron(np.ones((4, 4), int), np.pad(np.ones((8, 8), int), 4))
    >>> outlined = squares * (np.arange(64) < 32)
    >>> int(cs.learn_objects(squares, examples=outlined, iterations=30).labels.max())
    16
    """
    training_labels = read_training_labels(image, examples, annotated)
    if find_spec("torch") is None:
        raise InputError(
            "Learning from examples needs PyTorch, which is not installed. Install it with: "
            'pip install "napari-classicseg[learn]"'
        )
    from ._unet.checkpoint import Checkpoint
    from ._unet.inference import apply_checkpoint
    from ._unet.training_loop import create_checkpoint, train_network

    radius = None if diameter is None else image.to_internal_length(diameter) / 2
    if fit is None:
        checkpoint = create_checkpoint(image, training_labels, finds, radius)
    else:
        checkpoint = Checkpoint.from_fit(fit, image)
    if finds not in (None, checkpoint.task_kind):
        raise InputError(
            f"`finds` is {finds!r}, but the stored network finds {checkpoint.task_kind}. Omit "
            "`finds`, or train a new network."
        )
    if training_labels is not None:
        rng = np.random.default_rng(random_state)
        train_network(checkpoint, image, training_labels, radius, iterations, rng)
    return apply_checkpoint(checkpoint, image, radius, was_trained=training_labels is not None)
