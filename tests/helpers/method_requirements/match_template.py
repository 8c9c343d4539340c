import numpy as np


def get_settings(shape, transform):
    middle = np.array(shape) // 2
    return {"box": [middle - 14, middle + 14]}
