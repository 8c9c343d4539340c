"""The charts of `grow_region`. Each describes the region of the last seed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Window
from ...core.charts import Chart, Curve
from ...core.image import Image
from ...core.method_call import MethodCall
from ...numerics.histograms.histogram import compute_array_histogram
from ...numerics.histograms.intensity import Gray, compute_intensities
from ._coordinates import GridIndex, to_flat_indices
from ._object_search.level_maps import UNREACHED_LEVEL, flood_level_map
from ._object_search.selection import SelectedRegion
from ._seeded_flood import compute_color_distances


@dataclass(frozen=True)
class GrowthChartParameters:
    """Axis ranges and sample sizes of the charts."""

    #: Multiples of the current tolerance, at which a size curve ends.
    tolerance_axis_factor: float = 3.0
    #: Pixels. The size curve of a flood in a larger window is computed on a subsample.
    max_flood_pixel_count: int = 1 << 20
    #: Pixels that are sampled for the histogram of color distances.
    histogram_sample_size: int = 1 << 17
    #: Bins of a histogram.
    bin_count: int = 256
    #: Ratio. The lowest `tolerance_factor` that dragging can set.
    min_tolerance_factor: float = 0.01


PARAMETERS = GrowthChartParameters()


def create_object_size_chart(image: Image, selection: SelectedRegion, tolerance: float) -> Chart:
    """Plot the size of an automatically selected object against the tolerance.

    Dragging sets `tolerance_factor` instead of `tolerance`, so the object search stays active.
    """
    regions = selection.regions
    max_tolerance = PARAMETERS.tolerance_axis_factor * max(tolerance, selection.tolerance)
    is_displayed = regions.tolerances <= max_tolerance
    block_counts = regions.statistics.block_count[is_displayed]
    sizes = block_counts * np.prod(regions.neighborhood.block_shape) * image.pixel_volume

    def create_call(levels: Sequence[float]) -> MethodCall:
        factor = max(float(levels[0]) / selection.tolerance, PARAMETERS.min_tolerance_factor)
        return MethodCall("grow_region", {"tolerance_factor": factor})

    return Chart(
        "Tolerance",
        _get_size_axis_title(image),
        curves=[Curve(regions.tolerances[is_displayed], sizes)],
        reference_lines={"chosen": selection.tolerance},
        levels=[tolerance],
        create_call=create_call,
    )


def create_flood_size_chart(
    image: Image, seed: GridIndex, window: Window, tolerance: float
) -> Chart:
    """Plot the size of the face-connected flood from `seed` in `window` against the tolerance."""
    sample, sample_seed, stride = _subsample_window(image, seed, window)
    valid = sample.get_valid_mask()
    distances = compute_color_distances(sample.data, image.data[seed].astype(float))
    distances = np.where(valid, distances, np.inf)
    max_tolerance = PARAMETERS.tolerance_axis_factor * tolerance
    if max_tolerance == 0:
        max_tolerance = float(distances[valid].max()) or 1.0

    pixel_levels = np.ceil(distances * ((UNREACHED_LEVEL - 1) / max_tolerance))
    pixel_levels = pixel_levels.clip(max=UNREACHED_LEVEL).astype(np.uint8)
    level_map = flood_level_map(pixel_levels, to_flat_indices(sample_seed, sample.shape_zyx))
    counts = np.bincount(level_map.ravel(), minlength=UNREACHED_LEVEL)[:UNREACHED_LEVEL].cumsum()
    sizes = counts * stride**image.ndim * image.pixel_volume
    return Chart(
        "Tolerance",
        _get_size_axis_title(image),
        curves=[Curve(np.linspace(0, max_tolerance, UNREACHED_LEVEL), sizes)],
        levels=[tolerance],
        create_call=lambda levels: _create_tolerance_call(levels[0]),
    )


def create_band_chart(image: Image, reference_value: np.ndarray, tolerance: float) -> Chart:
    """Plot a histogram with the values that lie within `tolerance` of `reference_value`.

    With several channels, it is the histogram of the distances from `reference_value`.
    """
    if image.channel_count > 1:
        sample = image.subsample(PARAMETERS.histogram_sample_size).values()
        histogram = compute_array_histogram(compute_color_distances(sample, reference_value))
        return Chart(
            "Difference from the seed",
            bars=histogram.rebin_uniform(PARAMETERS.bin_count),
            levels=[tolerance],
            create_call=lambda levels: _create_tolerance_call(levels[0]),
        )

    def create_call(levels: Sequence[float]) -> MethodCall:
        # The dragged end is the one whose half-width differs more from the current tolerance.
        half_widths = np.abs(np.subtract(levels, reference_value))
        return _create_tolerance_call(max(half_widths, key=lambda width: abs(width - tolerance)))

    return Chart(
        "Intensity",
        bars=compute_intensities(image, Gray()).histogram.rebin_uniform(PARAMETERS.bin_count),
        levels=(reference_value[0] - tolerance, reference_value[0] + tolerance),
        is_range=True,
        reference_lines={"seed": reference_value[0]},
        create_call=create_call,
    )


def _subsample_window(
    image: Image, seed: GridIndex, window: Window
) -> tuple[Image, GridIndex, int]:
    """Return a strided sample of `window` that includes `seed`, its index there, and the stride."""
    excess_ratio = image.gray[window].size / PARAMETERS.max_flood_pixel_count
    stride = int(np.ceil(excess_ratio ** (1 / image.ndim)))
    sample_seed = tuple(
        (index - axis_slice.start) // stride for index, axis_slice in zip(seed, window, strict=True)
    )
    strided_window = tuple(
        slice(index - sample_index * stride, axis_slice.stop, stride)
        for index, sample_index, axis_slice in zip(seed, sample_seed, window, strict=True)
    )
    return image.crop(strided_window), sample_seed, stride


def _get_size_axis_title(image: Image) -> str:
    return "Area" if image.ndim == 2 else "Volume"


def _create_tolerance_call(tolerance: float) -> MethodCall:
    return MethodCall("grow_region", {"tolerance": max(float(tolerance), 0.0)})
