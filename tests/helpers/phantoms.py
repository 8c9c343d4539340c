"""Small images whose right answer is known."""

import importlib.util

import numpy as np
from skimage.measure import label

from napari_classicseg.core.settings import Role

LEVELS = {"level": 110, "low": 110, "high": 170}


def make_ball(shape, center, radius, spacing=1.0):
    steps = np.broadcast_to(spacing, len(shape))
    axes = np.ogrid[tuple(map(slice, shape))]
    offsets = zip(axes, center, steps, strict=True)
    return sum(((axis - coordinate) * step) ** 2 for axis, coordinate, step in offsets) <= radius**2


def make_noisy_image(truth, levels=(60, 160), deviation=5, seed=0):
    noise = np.random.default_rng(seed).normal(0, deviation, truth.shape)
    return np.round(np.take(levels, truth.astype(int)) + noise)


DISC_MASK = make_ball((48, 64), (24, 32), 11)
DISC = make_noisy_image(DISC_MASK).astype(np.uint8)
BALL_MASK = make_ball((20, 24, 28), (10, 12, 14), 6)
BALL = make_noisy_image(BALL_MASK).astype(np.uint8)
for array in (DISC_MASK, DISC, BALL_MASK, BALL):
    array.flags.writeable = False


def compute_dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + second.sum())


def compute_purity(labels, truth):
    """Return the fraction of pixels that are right if each label takes its majority class."""
    table = np.zeros((labels.max() + 1, int(truth.max()) + 1))
    np.add.at(table, (labels, truth.astype(int)), 1)
    return table.max(1).sum() / truth.size


def is_connected_partition(labels, mask=None):
    """Whether the labels are 1..n, each in one piece, on exactly the mask."""
    inside = np.ones(labels.shape, bool) if mask is None else mask
    count = int(labels.max())
    return (
        ((labels > 0) == inside).all()
        and len(np.unique(labels[inside])) == count
        and label(labels, connectivity=1).max() == count
    )


def get_requirements_module(method):
    """Return the module in `method_requirements` for a method, or None if it needs none."""
    name = f"helpers.method_requirements.{method.name}"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def get_required_settings(method, shape=DISC.shape, transform=lambda level: level):
    """Return the settings without which a method does not run, for an object in the center."""
    if get_settings := getattr(get_requirements_module(method), "get_settings", None):
        return get_settings(shape, transform)
    declared = method.settings
    settings = {
        name: float(transform(LEVELS[name]))
        for name, setting in declared.items()
        if setting.required and setting.role is Role.LEVEL
    }
    middle = np.array(shape) // 2
    if "fraction" in declared:
        settings["fraction"] = 0.12
    if "closed" in declared:
        radius = np.minimum(11, (np.array(shape) - 1) // 2)
        turns = [(1, 0), (0, 1), (-1, 0), (0, -1)]
        settings["points"] = [middle + radius * np.resize(turn, len(shape)) for turn in turns]
    elif method.needs_annotations and "points" in declared:
        settings["points"] = [middle, np.array(shape) // 6]
    elif method.needs_annotations:
        settings["labels"] = np.zeros(shape, np.uint8)
        settings["labels"][tuple(slice(n // 3, n - n // 3) for n in shape)] = 1
    return settings
