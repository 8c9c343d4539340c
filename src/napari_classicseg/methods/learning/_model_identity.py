"""Image fingerprints, fit versions and uncertainty, which both learning methods use."""

import hashlib

import numpy as np

from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...core.settings import StoredModel
from ..clustering._stored_fit import translate_fit_errors


@cache_on_image
def compute_fingerprint(image: Image) -> str:
    """Return the key by which a fit recognizes a training image. It ignores mask and spacing."""
    digest = hashlib.sha256(repr(image.data.shape).encode())
    digest.update(image.data.data)
    return digest.hexdigest()[:16]


def read_fit_version(fit: StoredModel, max_version: int) -> int:
    """Return the version of a stored fit, or raise an `InputError` if it exceeds `max_version`.

    Fits of version 1 may have no version entry.
    """
    with translate_fit_errors():
        version = int(dict(fit).get("version", 1))
    if version > max_version:
        raise InputError(
            f"The stored fit has version {version}, but this release reads up to {max_version}. "
            "Upgrade napari-classicseg."
        )
    return version


def compute_uncertainty(probabilities: np.ndarray, image: Image) -> np.ndarray:
    """Return a map that is 1 where the two best classes tie, and 0 where one is certain."""
    second_highest, highest = np.sort(probabilities, axis=0)[-2:]
    return (1 - (highest - second_highest)).clip(0, 1) * image.get_valid_mask()
