"""Generated fluorescence images whose answers are known: cells, vessels and a movie."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from ..core.scan import Scan, create_scale_affine

PIXEL_SIZE_UM = 0.5  # In µm.
BACKGROUND = 20  # In photons, as are all brightnesses here.


@dataclass(frozen=True)
class FieldTruth:
    """A nucleus and its cell have the same label, which is also the key of the numbers."""

    nuclei: np.ndarray
    cells: np.ndarray
    ratios: dict[int, float]  #: The reporter's mean in the nucleus over that in the cytoplasm.
    puncta: dict[int, int]
    centers: np.ndarray  #: Of the puncta, in pixels.
    on_border: frozenset[int]


@dataclass(frozen=True)
class VesselTruth:
    mask: np.ndarray
    length: float  #: Of all center lines, in µm.
    branches: int
    junctions: int


@dataclass(frozen=True)
class MovieTruth:
    """A nucleus keeps its label until it divides, and its daughters get new ones."""

    labels: np.ndarray
    parents: dict[int, int]
    intensities: dict[tuple[int, int], float]  #: The reporter's mean, by label and frame.


def generate_cell_field(seed: int = 0) -> tuple[Scan, FieldTruth]:
    """Touching cells in three channels: nuclei, a reporter, and puncta.

    The reporter fills each cell. It is enriched in about half of the nuclei, and depleted in the
    others.
    """
    rng, shape = np.random.default_rng(seed), (448, 512)
    centers = _sample_points(rng, np.ones(shape, bool), 34, min_distance=58, margin=14)
    count = len(centers)
    nuclei = _draw_ellipses(shape, centers, rng.uniform(10, 13, count), rng)
    cells = np.where(
        nuclei > 0, nuclei, _draw_ellipses(shape, centers, rng.uniform(33, 42, count), rng)
    )
    cytoplasm = cells * (nuclei == 0)

    brightness = rng.uniform(350, 700, count)
    enrichment = np.where(np.arange(count) % 2, 2.0, 0.6) * rng.uniform(0.85, 1.15, count)
    thickness = ndimage.gaussian_filter(_erode_labels(cells, 1) * 1.0, 3) * 0.6 + 0.4
    reporter = _map_labels(cytoplasm, brightness) * thickness + _map_labels(
        nuclei, brightness * enrichment
    )
    reporter *= _generate_texture(rng, shape, 3, 0.06)
    dye = _map_labels(nuclei, rng.uniform(700, 1300, count)) * _generate_texture(
        rng, shape, 1.5, 0.1
    )

    interior = _erode_labels(cells, 5)
    positions = [
        _sample_points(
            rng, interior & (cells == label), int(rng.integers(0, 13)), min_distance=7, margin=4
        )
        for label in range(1, count + 1)
    ]
    spots = np.vstack(positions)
    dots = np.zeros(shape)
    dots[*spots.T] = rng.uniform(3500, 6000, len(spots))
    puncta = ndimage.gaussian_filter(dots, 1.1) + 25 * (cells > 0)

    light = _simulate_optics(np.array([dye, reporter, puncta]))
    labels = list(range(1, count + 1))
    ratios = ndimage.mean(light[1], nuclei, labels) / ndimage.mean(light[1], cytoplasm, labels)
    border_labels = np.concatenate([cells[[0, -1]].ravel(), cells[:, [0, -1]].ravel()])
    truth = FieldTruth(
        nuclei,
        cells,
        dict(zip(labels, ratios.tolist(), strict=True)),
        dict(zip(labels, map(len, positions), strict=True)),
        spots,
        frozenset(border_labels[border_labels > 0].tolist()),
    )
    names = ("Nuclei", "Reporter", "Puncta")
    return _simulate_camera(rng, light, "cyx", name="Cells", channel_names=names), truth


def generate_vessels(seed: int = 0) -> tuple[Scan, VesselTruth]:
    """A tree of bright, winding vessels that forks three times and narrows from 5 to 2.5 µm."""
    rng, shape = np.random.default_rng(seed), (448, 512)
    mask, length = np.zeros(shape, bool), 0.0
    tips = [np.array([224.0, 24.0])]
    for generation, radius in enumerate((5, 4, 3.2, 2.5)):
        rows = (np.arange(2**generation) + 0.5) / 2**generation * shape[0]
        ends = np.column_stack([rows, np.full(len(rows), 130 + 118 * generation)])
        ends += rng.uniform(-8, 8, ends.shape)
        lines = [_generate_curve(rng, tips[i // 2], end) for i, end in enumerate(ends)]
        length += sum(np.linalg.norm(np.diff(line, axis=0), axis=1).sum() for line in lines)
        off_line = np.ones(shape, bool)
        off_line[*np.rint(np.vstack(lines)).astype(int).T] = False
        mask |= ndimage.distance_transform_edt(off_line) < radius
        tips = list(ends)
    haze = 60 * _generate_texture(rng, shape, 40, 0.25)
    light = _simulate_optics(300 * mask * _generate_texture(rng, shape, 12, 0.12) + haze)
    truth = VesselTruth(mask, float(length * PIXEL_SIZE_UM), branches=15, junctions=7)
    return _simulate_camera(rng, light, "yx", name="Vessels"), truth


def generate_dividing_cells(seed: int = 0) -> tuple[Scan, MovieTruth]:
    """Sixteen frames, five minutes apart, of nine nuclei that wander and drift. Three divide.

    The channels are a nuclear marker, and a reporter that pulses in each cell at its own time.
    """
    rng, shape, frames = np.random.default_rng(seed), (256, 256), 16
    starts = 48 + 76 * np.argwhere(np.ones((3, 3))) + rng.uniform(-6, 6, (9, 2))
    paths = starts + np.cumsum(rng.normal(0.4, 1.2, (frames, 9, 2)), axis=0)
    divisions = {2: 5, 5: 8, 7: 11}  # The daughters' first frame, by the mother's label.
    parents = {10 + i: parent for i, parent in enumerate(np.repeat([*divisions], 2).tolist())}
    peaks, markers = rng.uniform(3, 13, 16), rng.uniform(700, 1000, 16)

    labels, light = np.zeros((frames, *shape), np.uint8), np.zeros((frames, 2, *shape))
    for frame, positions in enumerate(paths):
        present = {
            label: (position, 10.0)
            for label, position in enumerate(positions, 1)
            if frame < divisions.get(label, frames)
        }
        for daughter, parent in parents.items():
            if (age := frame - divisions[parent]) >= 0:
                direction = np.array([np.sin(parent), np.cos(parent)]) * (-1) ** daughter
                present[daughter] = (
                    positions[parent - 1] + direction * min(10 + 2 * age, 17),
                    7.5 + age / 5,
                )
        for label, (position, radius) in present.items():
            nucleus = _draw_ellipses(
                shape, [position], [radius], np.random.default_rng([seed, label]), 0.1
            )
            labels[frame][nucleus > 0] = label
        pulses = 200 + 800 * np.exp(-0.5 * ((frame - peaks[1:]) / 2.5) ** 2)
        light[frame] = _map_labels(labels[frame], markers[1:]), _map_labels(labels[frame], pulses)

    light = _simulate_optics(light)
    intensities = {
        (label, frame): float(light[frame, 1][plane == label].mean())
        for frame, plane in enumerate(labels)
        for label in np.unique(plane[plane > 0]).tolist()
    }
    names = ("Nuclei", "Reporter")
    scan = _simulate_camera(
        rng, light, "tcyx", name="Dividing cells", channel_names=names, time_step=300.0
    )
    return scan, MovieTruth(labels, parents, intensities)


def _simulate_camera(
    rng: np.random.Generator, light: np.ndarray, axes: str, **details: Any
) -> Scan:
    """Return a scan of Poisson-distributed photon counts with the mean `light`."""
    photons = rng.poisson(light).astype(np.uint16)
    return Scan(photons, axes, create_scale_affine((PIXEL_SIZE_UM, PIXEL_SIZE_UM)), "µm", **details)


def _simulate_optics(light: np.ndarray) -> np.ndarray:
    """Return `light` blurred in the plane, on a constant background."""
    return ndimage.gaussian_filter(light, 0.8, axes=(-2, -1)) + BACKGROUND


def _sample_points(
    rng: np.random.Generator, allowed: np.ndarray, count: int, min_distance: float, margin: int
) -> np.ndarray:
    """Return up to `count` random `allowed` pixels, `min_distance` apart and off the `margin`."""
    free = np.argwhere(allowed[margin:-margin, margin:-margin]) + margin
    positions: list[np.ndarray] = []
    while len(positions) < count and len(free):
        positions.append(np.asarray(rng.choice(free)))
        free = free[np.linalg.norm(free - positions[-1], axis=1) >= min_distance]
    return np.array(positions, int).reshape(-1, 2)


def _draw_ellipses(
    shape: tuple[int, int],
    centers: Iterable[np.ndarray],
    radii: Iterable[float],
    rng: np.random.Generator,
    stretch: float = 0.2,
) -> np.ndarray:
    """Labels of randomly turned, lobed ellipses. Where they overlap, the deeper one wins."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    labels, min_depth = np.zeros(shape, np.uint8), np.ones(shape)
    for label, (center, radius) in enumerate(zip(centers, radii, strict=True), 1):
        box = tuple(
            slice(max(int(coordinate - 2 * radius), 0), int(coordinate + 2 * radius))
            for coordinate in center
        )
        offsets = x[:, box[1]] - center[1] + 1j * (y[box[0]] - center[0])
        angles, (turn, lobe) = np.angle(offsets), rng.uniform(0, 2 * np.pi, 2)
        outline = 1 + stretch * (np.cos(2 * angles + turn) + np.cos(3 * angles + lobe) / 5) / 1.5
        depth = np.abs(offsets) / (radius * outline)
        labels[box][depth < min_depth[box]] = label
        min_depth[box] = np.minimum(depth, min_depth[box])
    return labels


def _erode_labels(labels: np.ndarray, margin: int) -> np.ndarray:
    """Return the mask of labeled pixels that are further than `margin` from any other label."""
    size = 2 * margin + 1
    same = ndimage.minimum_filter(labels, size) == ndimage.maximum_filter(labels, size)
    return same & (labels > 0)


def _map_labels(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.append(0, values)[labels]


def _generate_texture(
    rng: np.random.Generator, shape: tuple[int, int], sigma: float, relative_std: float
) -> np.ndarray:
    """Return a smooth random factor around 1, with standard deviation `relative_std`."""
    field = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    return np.exp(relative_std * field / field.std())


def _generate_curve(rng: np.random.Generator, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return closely spaced points on a random S-curve from `start` to `end`."""
    along = np.linspace(0, 1, 600)[:, None]
    sideways = (end - start)[::-1] * (1, -1) * rng.uniform(0.04, 0.08) * rng.choice([-1, 1])
    return (
        start + along * (end - start) + sideways * np.sin(2 * np.pi * along) * np.sin(np.pi * along)
    )
