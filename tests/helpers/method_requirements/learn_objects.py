"""One outlined object in the middle, and very few training steps."""

import numpy as np

from helpers.phantoms import make_ball


def get_settings(shape, transform):
    shape = np.minimum(shape, 2000)  # An oversized image is refused before they are looked at.
    radius = 11 if len(shape) == 2 else 6
    return {"examples": make_ball(shape, shape // 2, radius), "iterations": 8}
