import numpy as np


def get_settings(shape, transform):
    labels, other = np.zeros((2, *shape), np.uint8)
    labels[tuple(slice(n // 4, n - n // 4) for n in shape)] = 3
    other[tuple(slice(n // 2, None) for n in shape)] = 1
    return {"labels": labels, "other": other}
