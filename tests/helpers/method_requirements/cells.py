import numpy as np


def get_settings(shape, transform):
    nuclei = np.zeros(shape, np.uint8)
    nuclei[tuple(slice(max(n // 2 - 3, 0), n // 2 + 3) for n in shape)] = 1
    return {"nuclei": nuclei}
