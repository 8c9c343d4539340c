"""The method calls behind the tools of the docks. Only `methods/` refers to methods by name."""

from collections.abc import Sequence

import numpy as np

from ..core.image import Image
from ..core.method_call import MethodCall
from ..numerics.histograms.criteria import CRITERIA
from .catalog import find_method

#: The calls that the "Try all" dock shows, in descending order of how often they succeed.
GALLERY_CALLS = [
    MethodCall("auto_threshold", {"method": "otsu"}),
    MethodCall("adaptive_threshold", {"method": "contrast"}),
    MethodCall("nuclei", {}),
    MethodCall("gaussian_mixture", {}),
    MethodCall("kmeans", {}),
    MethodCall("auto_threshold", {"classes": 3}),
    MethodCall("auto_threshold", {"objects": "dark"}),
    MethodCall("adaptive_threshold", {"objects": "dark"}),
    MethodCall("nuclei", {"objects": "dark"}),
    MethodCall("auto_threshold", {"method": "valley"}),
    MethodCall("auto_threshold", {"method": "gaussian_fit"}),
    *(MethodCall("auto_threshold", {"method": criterion}) for criterion in CRITERIA),
    MethodCall("adaptive_threshold", {"method": "grid"}),
    MethodCall("adaptive_threshold", {"method": "sauvola"}),
    MethodCall("adaptive_threshold", {"method": "phansalkar"}),
    MethodCall("canny", {}),
    MethodCall("edge_regions", {}),
    MethodCall("watershed", {}),
    MethodCall("split_merge", {}),
    MethodCall("superpixels", {}),
    MethodCall("merge_regions", {}),
    MethodCall("normalized_cut", {}),
    MethodCall("mean_shift", {}),
    MethodCall("textons", {}),
]


def segment_object_at(image: Image, point: Sequence[float]) -> np.ndarray:
    """Return the mask of the object that contains `point`, which is in pixel coordinates."""
    return find_method("grow_region")(image, points=[point]).labels


def interpolate_between_slices(labels: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Return `labels` with each object interpolated between the slices on which it is drawn."""
    return find_method("fill_between")(None, labels=labels, spacing=spacing).labels
