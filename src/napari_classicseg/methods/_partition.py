"""Helpers for the methods that create or modify a partition into regions."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.charts import Chart
from ..core.image import Image
from ..core.result import ResultKind, Segmentation, segmentation
from ..core.settings import Help, Size
from ..core.validation import as_labels
from ..numerics.filters.normalization import estimate_value_scale
from ..numerics.graphs.region_graph import RegionGraph, build_merge_hierarchy, compute_mean_image
from ..numerics.morphology.components import apply_lookup_table, count_label_sizes, label_components
from ..numerics.noise import estimate_noise_std

HISTOGRAM_BIN_COUNT = 32
MAX_DENSE_LABEL = 1 << 22  #: Up to this value, labels index a lookup table directly.
MinSize = Annotated[
    Size, Help("Smaller regions join the neighbor that they resemble most; 0 is off.")
]


def prepare_input_labels(image: Image, labels: ArrayLike, name: str = "labels") -> np.ndarray:
    """Validate the user's `labels`, and return them as (z, y, x) with 0 at invalid pixels.

    `name` is the keyword that an error message refers to.
    """
    validated = as_labels(image.to_internal_shape(labels, name), name)
    return validated if image.valid is None else validated * image.valid


def infer_result_kind(labels: np.ndarray) -> ResultKind:
    return "mask" if labels.max() <= 1 else "regions"


def label_if_binary(labels: np.ndarray, connectivity: int = 1) -> np.ndarray:
    """Return the connected components of a mask whose foreground is 1 or 255.

    Any other label image, and a mask with a single component, is returned unchanged.
    """
    max_label = labels.max()
    is_binary = max_label == 1 or (
        max_label == 255 and np.count_nonzero(labels) == (labels == max_label).sum()
    )
    if not is_binary:
        return labels
    components = label_components(labels, connectivity)
    return components if components.max() > 1 else labels


def map_labels_to_values(
    label_image: np.ndarray, labels: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Return `label_image` with each of the ascending `labels` replaced by its entry in `values`.

    The background stays 0.
    """
    if labels.max(initial=0) > MAX_DENSE_LABEL:
        label_image = np.searchsorted(labels, label_image.astype(np.int64), "right")
        labels = np.arange(len(labels)) + 1
    lookup_table = np.zeros(labels.max(initial=0) + 1, values.dtype)
    lookup_table[labels] = values
    return apply_lookup_table(lookup_table, label_image)


def estimate_default_tolerance(image: Image) -> float:
    """Return a color distance that exceeds both the noise and an eighth of the intensity range."""
    per_channel = max(4 * estimate_noise_std(image), estimate_value_scale(image).span / 8)
    return float(per_channel * np.sqrt(image.channel_count))


def merge_small_regions(graph: RegionGraph, labels: np.ndarray, min_size: float) -> np.ndarray:
    """Merge each region of fewer than `min_size` pixels into its most similar neighbor."""

    def compute_costs(graph: RegionGraph) -> np.ndarray:
        has_small_region = graph.sizes[graph.pairs].min(0) < min_size - 1e-6
        ward_costs = graph.compute_squared_distances() * graph.compute_ward_weights()
        return np.where(has_small_region, ward_costs, np.inf)

    return build_merge_hierarchy(graph, compute_costs, merge_fraction=0.5).relabel(labels)


def create_partition_result(image: Image, labels: np.ndarray, **details: Any) -> Segmentation:
    """Return a result with a "mean colors" map and a "Region sizes" chart.

    `details` are keywords of `segmentation`. Their `maps` and `charts` are added to those two.
    """
    maps = {"mean colors": lambda: compute_mean_image(image, labels)} | details.pop("maps", {})
    charts = details.pop("charts", {}) | {"Region sizes": lambda: create_size_chart(image, labels)}
    return segmentation(image, labels, "regions", maps=maps, charts=charts, **details)


def create_size_chart(image: Image, labels: np.ndarray) -> Chart:
    """Return a logarithmic histogram of the areas or volumes of `labels`, in the user's unit."""
    pixel_counts = count_label_sizes(labels)[1:]
    sizes = pixel_counts[pixel_counts > 0] * image.pixel_volume
    x_label = "Area" if image.ndim == 2 else "Volume"
    return Chart(x_label, "Regions", bars=compute_histogram_bars(sizes, log=True), log_x=True)


def compute_histogram_bars(values: np.ndarray, log: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return bin edges that extend slightly beyond all `values`, and the count in each bin.

    With `log`, the bins are uniform on a logarithmic axis. If `values` is empty, all counts are 0.
    """
    positions = np.log(values) if log else values
    low = positions.min() if len(values) else 0.0
    high = positions.max() if len(values) else 0.0
    # Values that differ only by rounding errors fall into one bin.
    are_distinct = high - low > 1e-9 * abs(high)
    margin = (high - low) / 100 if are_distinct else max(abs(high) / 100, 0.5)
    edges = np.linspace(low - margin, high + margin, HISTOGRAM_BIN_COUNT + 1)
    counts, _ = np.histogram(positions, edges)
    return (np.exp(edges) if log else edges), counts
