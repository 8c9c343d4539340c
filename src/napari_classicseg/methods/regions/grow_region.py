from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

import numpy as np

from ...core.arrays import Window
from ...core.charts import Chart
from ...core.errors import InputError
from ...core.image import Image, cache_on_image
from ...core.method import method
from ...core.notices import QualityWarning, add_prefix
from ...core.progress import track_progress
from ...core.result import Segmentation, get_label_dtype, segmentation
from ...core.seeds import Points, Seeds, parse_coordinates
from ...core.settings import Advanced, Blur, Connectivity, Contrast, Length, Range, Role, Size
from ...numerics.histograms.intensity import blur_image
from ._coordinates import GridIndex, to_window_coordinates, to_window_index
from ._growth_charts import create_band_chart, create_flood_size_chart, create_object_size_chart
from ._leak_removal import (
    create_distance_mask,
    cut_narrow_passages,
    extract_seed_component,
    separate_from_outside_points,
)
from ._object_search.refinement import refine_region
from ._object_search.search import find_object, select_at_tolerance
from ._object_search.selection import SelectedRegion
from ._region_assignment import apply_seed_labels, assign_region
from ._seeded_flood import GrownRegion, GrowthSettings, flood_from_seed, limit_region_size

NO_OBJECT_WARNING = QualityWarning(
    "No outline encloses it, so it was flooded. Click inside an object, or give a `tolerance`."
)
FAINT_OUTLINE_WARNING = QualityWarning(
    "Its object has no clear outline. Check it, and mark any leak as `outside`."
)
TRUNCATED_REGION_WARNING = QualityWarning(
    "Its region leaks beyond the search window and is truncated. Lower `tolerance_factor`."
)


@dataclass(frozen=True)
class _LeakLimits:
    """The constraints that are applied to each region after it has grown."""

    outside_points: np.ndarray  #: (z, y, x) coordinates, of shape (n, 3).
    min_width: float | None  #: In units of `min_spacing`.
    max_size: int | None  #: In pixels.


@method(
    "Grow from a click",
    "regions",
    dock="Region growing",
    aliases=("magic wand", "flood fill", "organ", "lesion"),
    bytes_per_pixel=17,
    local=True,
    hint="Click inside an object. Shift-click a leak to cut it off.",
)
def grow_region(
    image: Image,
    *,
    points: Points = None,
    outside: Annotated[object, Role.COORDINATES] = None,
    tolerance: Contrast | None = None,
    tolerance_factor: Annotated[float, Range(0, exclusive=True)] = 1.0,
    min_width: Annotated[float, Role.LENGTH, Range(0)] | None = None,
    max_distance: Length | None = None,
    max_size: Size | None = None,
    criterion: Annotated[Literal["seed", "mean", "neighbor", "confidence"], Advanced] = "seed",
    deviations: Annotated[float, Range(0.1, 20), Advanced] = 3.5,
    connectivity: Connectivity = 1,
    blur: Annotated[Blur, Advanced] = 0.0,
) -> Segmentation:
    """Find the object under each click or, given a tolerance, flood from it.

    Without a `tolerance`, it floods from the click at every tolerance, at several scales and with
    several minimum widths. The region with the clearest and shortest outline is selected, which
    excludes leaks and touching neighbors. Its holes are filled. `chosen` has the last click's
    tolerance and `min_width`.

    With a `tolerance` or another `criterion`, it is the standard flood fill through the neighbors
    that are similar to the seed. With several channels, differences are Euclidean.

    A pixel that two regions reach goes to the seed with the closer value, and then to the nearer
    seed.

    Parameters
    ----------
    outside
        Pixel coordinates that belong to no object. A region that would contain one is cut at the
        narrowest passage between that pixel and the seed.
    tolerance
        The maximum difference at which a pixel joins. For "confidence" it is the minimum
        half-width of the interval.
    tolerance_factor
        Multiplies the tolerances that are chosen for objects: above 1 enlarges them, and below 1
        shrinks them.
    criterion
        A pixel is compared with the "seed", the region's running "mean", the "neighbor" that it
        touches, or a "confidence" interval around the region's mean that is refined 4 times.
    deviations
        For "confidence": the interval's half-width in standard deviations.
    max_distance
        Limits leaks: the maximum distance of a region's pixels from its seed. Off by default.
    max_size
        Limits leaks: the maximum area or volume of a region. Off by default.
    min_width
        Limits leaks: a region does not grow through narrower passages; 0 is off. By default it is
        chosen for an object, and off for a flood.

    References
    ----------
    Matas, Chum, Urban and Pajdla (2002). Robust wide baseline stereo from maximally stable
    extremal regions. British Machine Vision Conference.

    Examples
    --------
    >>> cs.grow_region([[7, 8, 10, 12, 13]], points=[(0, 2)], tolerance=2.5).labels.tolist()
    [[0, 1, 1, 1, 0]]
    >>> y, x = np.ogrid[:40, :60]
    >>> left, right = (np.hypot(y - 20, x - middle) < 10 for middle in (20, 39))
    >>> labels = cs.grow_region(left | right, points=[(20, 20)]).labels
    >>> labels[20, [12, 20, 39]].tolist()
    [1, 1, 0]
    """
    flat_indices, seed_labels = Seeds(points).locate(image)
    seed_coordinates = np.column_stack(np.unravel_index(flat_indices, image.shape_zyx))
    seeds: list[GridIndex] = list(map(tuple, seed_coordinates.tolist()))
    limits = _LeakLimits(
        _parse_outside_points(image, outside, flat_indices),
        None if min_width is None else image.to_internal_length(min_width),
        None if max_size is None else max(int(max_size / image.pixel_volume + 1e-6), 1),
    )
    max_radius = None if max_distance is None else image.to_internal_length(max_distance)
    settings = GrowthSettings(criterion, tolerance, deviations, connectivity, max_radius)
    blurred = blur_image(image, blur)
    _prune_object_cache(blurred, seeds, limits)

    assignments = None
    windows = []
    notices = []
    for seed_index, seed in enumerate(track_progress(seeds, fraction=0.9)):
        region, selection, seed_notices = _grow_seed(
            blurred, seed, settings, limits, tolerance_factor
        )
        user_coordinates = tuple(map(int, np.unravel_index(flat_indices[seed_index], image.shape)))
        notices += [add_prefix(f"The seed {user_coordinates}: ", text) for text in seed_notices]
        if len(seeds) == 1 and region.mask.shape == image.shape_zyx:
            assignments = region.mask.view(np.uint8)
        else:
            if assignments is None:
                assignments = np.zeros(image.shape_zyx, get_label_dtype(len(seeds)))
            assign_region(blurred, assignments, region, seed_coordinates, seed_index)
        windows.append(region.window)
        reference_value = region.reference_value
        last_tolerance = region.tolerance
        del region  # Its mask may be as large as the image.
    assert assignments is not None

    # The chosen values and the charts describe the last seed.
    chosen = {"tolerance": last_tolerance}
    charts: dict[str, Callable[[], Chart]]
    if selection is not None:
        chosen["min_width"] = selection.regions.ball_diameter * image.min_spacing
        charts = {"Size": partial(create_object_size_chart, blurred, selection, last_tolerance)}
    else:
        charts = _create_flood_charts(
            blurred, seeds[-1], windows[-1], criterion, reference_value, last_tolerance
        )
    labels = apply_seed_labels(assignments, seed_labels, windows)
    return segmentation(image, labels, "regions", charts=charts, chosen=chosen, notices=notices)


def _parse_outside_points(image: Image, outside: object, seed_indices: np.ndarray) -> np.ndarray:
    """Validate `outside` against the image and the flat `seed_indices`; return (z, y, x) rows."""
    coordinates = parse_coordinates(image, outside, "outside")
    for point in map(tuple, coordinates.tolist()):
        if min(point) < 0 or np.greater_equal(point, image.shape).any():
            raise InputError(
                f"The `outside` point {point} lies beyond the image, whose shape is {image.shape}. "
                "Move or delete it."
            )
        if np.ravel_multi_index(point, image.shape) in seed_indices:
            raise InputError(
                f"The pixel {point} is both a seed and an `outside` point. Delete one of them."
            )
    flat_indices = np.ravel_multi_index(tuple(coordinates.T), image.shape)
    return np.column_stack(np.unravel_index(flat_indices, image.shape_zyx))


@cache_on_image
def _get_object_cache(
    image: Image, outside_points: list[list[int]], min_width: float | None
) -> dict[GridIndex, SelectedRegion | None]:
    """Return the mutable cache of search results by seed. The arguments are its cache key.

    With it, adding a seed or changing `tolerance_factor` does not repeat earlier searches.
    """
    return {}


def _prune_object_cache(image: Image, seeds: list[GridIndex], limits: _LeakLimits) -> None:
    """Remove the cached search results of all seeds that are not in `seeds`."""
    cache = _get_object_cache(image, limits.outside_points.tolist(), limits.min_width)
    for deleted_seed in cache.keys() - set(seeds):
        cache.pop(deleted_seed, None)


def _find_object_cached(
    image: Image, seed: GridIndex, limits: _LeakLimits
) -> SelectedRegion | None:
    cache = _get_object_cache(image, limits.outside_points.tolist(), limits.min_width)
    if seed not in cache:
        cache[seed] = find_object(image, seed, limits.outside_points, limits.min_width)
    return cache[seed]


def _grow_seed(
    image: Image,
    seed: GridIndex,
    settings: GrowthSettings,
    limits: _LeakLimits,
    tolerance_factor: float,
) -> tuple[GrownRegion, SelectedRegion | None, list[str]]:
    """Return the region of `seed`, the result of the object search, and the notices.

    The search result is None if the settings request a flood, or if no object was found.
    """
    is_automatic = settings.tolerance is None and settings.criterion == "seed"
    selection = _find_object_cached(image, seed, limits) if is_automatic else None
    if selection is not None:
        region, notices = _extract_object(image, seed, selection, tolerance_factor, settings)
    else:
        region = flood_from_seed(image, seed, settings)
        notices = [NO_OBJECT_WARNING] if is_automatic else []
    region, limit_notices = _apply_leak_limits(image, region, seed, limits, settings.connectivity)
    return region, selection, notices + limit_notices


def _extract_object(
    image: Image,
    seed: GridIndex,
    selection: SelectedRegion,
    tolerance_factor: float,
    settings: GrowthSettings,
) -> tuple[GrownRegion, list[str]]:
    """Return the full-resolution region of `selection` at the scaled tolerance, and warnings."""
    reference_value = selection.regions.neighborhood.seed_value
    tolerance = selection.tolerance * tolerance_factor
    warnings: list[str] = []
    if selection.has_faint_edges:
        warnings.append(FAINT_OUTLINE_WARNING)
    selection = select_at_tolerance(image, seed, selection, tolerance)
    if selection.is_truncated:
        warnings.append(TRUNCATED_REGION_WARNING)
    window, mask = refine_region(image, seed, selection, tolerance, settings.connectivity)
    if settings.max_distance is not None:
        local_seed = to_window_index(window, seed)
        is_near = create_distance_mask(image.crop(window), local_seed, settings.max_distance)
        mask = extract_seed_component(mask & is_near, local_seed, settings.connectivity)
    return GrownRegion(window, mask, reference_value, tolerance), warnings


def _apply_leak_limits(
    image: Image, region: GrownRegion, seed: GridIndex, limits: _LeakLimits, connectivity: int
) -> tuple[GrownRegion, list[str]]:
    """Return `region` reduced to `limits`, and a notice if `min_width` could not be applied."""
    if not (limits.min_width or limits.max_size or len(limits.outside_points)):
        return region, []
    crop = image.crop(region.window)
    local_seed = to_window_index(region.window, seed)
    mask = region.mask
    notices = []
    if limits.min_width and limits.min_width <= 1:
        notices.append(
            f"`min_width` has no effect unless it is over one pixel, {image.min_spacing:g}."
        )
    elif limits.min_width:
        opened = cut_narrow_passages(crop, mask, local_seed, limits.min_width, connectivity)
        if opened is None:
            notices.append("`min_width` was ignored, as the whole region is narrower. Lower it.")
        else:
            mask = opened
    outside_points = to_window_coordinates(region.window, limits.outside_points)
    mask = separate_from_outside_points(crop, mask, local_seed, outside_points, connectivity)
    if limits.max_size and np.count_nonzero(mask) > limits.max_size:
        mask = limit_region_size(crop, mask, local_seed, connectivity, limits.max_size)
    return replace(region, mask=mask), notices


def _create_flood_charts(
    image: Image,
    seed: GridIndex,
    window: Window,
    criterion: str,
    reference_value: np.ndarray,
    tolerance: float,
) -> dict[str, Callable[[], Chart]]:
    """Return the chart factories of a flood. Only the "seed" criterion has a size curve."""
    charts: dict[str, Callable[[], Chart]] = {}
    if criterion == "seed":
        charts["Size"] = partial(create_flood_size_chart, image, seed, window, tolerance)
    charts["Accepted band"] = partial(create_band_chart, image, reference_value, tolerance)
    return charts
