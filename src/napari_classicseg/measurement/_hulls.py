"""Measures each label's convex hull: its pixel count and its Feret diameters.

As in scikit-image, the hull is that of the midpoints of the pixels' sides. Coordinates are doubled,
which makes those points integers and every orientation test exact. Pixel centers are then even.

The kernels call each other, and numba's cache tracks only one file, so they stay in this module.
"""

from functools import partial
from typing import Any

import numpy as np

from ..core.image import Image
from ..core.jit import kernel
from ..core.parallel import map_ranges
from ._runs import LabelRuns, iter_blocks, read_labels

# The columns of the result of `measure_hulls`.
PIXEL_COUNT = 0
MAX_FERET = 1
MIN_FERET = 2

COORDINATE_SENTINEL = 1 << 40  #: Exceeds every coordinate.
EXTRUDED_Z = -1  #: The z of the auxiliary points that extrude a polygon's edges into facets.
#: A prime. Inserting points with this stride makes a hull grow evenly, as a random order would.
SHUFFLE_STRIDE = 1_000_003


def measure_hulls(
    label_image: Image, label_values: np.ndarray, pixel_counts: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Return `PIXEL_COUNT`, `MAX_FERET` and `MIN_FERET` for each of the ascending `label_values`.

    `pixel_counts` are the labels' sizes. The 3 x 3 `basis` maps (z, y, x) offsets to lengths.
    """
    result = np.empty((len(label_values), 3))
    unread_counts = pixel_counts.copy()
    pending_vertices = np.empty((0, 4), np.int64)  # Of objects that continue in a later block.
    is_volume = label_image.ndim == 3
    measure_objects = _measure_polyhedra if is_volume else _measure_polygons
    for window in iter_blocks(label_image):
        block = read_labels(label_image, window)
        runs = LabelRuns.from_block(block, label_values)
        if not len(runs.rows):
            continue
        run_starts = np.column_stack(np.unravel_index(runs.starts, block.shape))
        run_starts += [axis_slice.start for axis_slice in window]
        find_vertices = partial(
            _find_plane_vertices, runs.rows, runs.run_offsets, run_starts, runs.lengths, is_volume
        )
        block_vertices = map_ranges(find_vertices, len(runs.rows), 1024)
        vertices = np.concatenate([pending_vertices, *block_vertices])
        vertices = vertices[np.argsort(vertices[:, 0], kind="stable")]
        unread_counts[runs.rows] -= runs.pixel_counts
        is_complete = unread_counts[vertices[:, 0]] == 0
        pending_vertices = vertices[~is_complete]
        vertices = vertices[is_complete]
        offsets = np.flatnonzero(np.diff(vertices[:, 0], prepend=-1, append=-1))
        measure_range = partial(measure_objects, vertices, offsets, basis / 2, result)
        map_ranges(measure_range, max(len(offsets) - 1, 0), 256)
    return result


@kernel
def _compute_extent(points: np.ndarray, axis: int) -> tuple[int, int]:
    """Return the start and the length of the points' bounding box along `axis`."""
    minimum = maximum = points[0, axis]
    for index in range(len(points)):
        minimum = min(minimum, points[index, axis])
        maximum = max(maximum, points[index, axis])
    return minimum, maximum - minimum + 1


@kernel
def _build_polygon(left: np.ndarray, right: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> int:
    """Run Andrew's monotone chain, down the rows' `right` ends and up their `left` ends.

    A row is empty if `left > right`. Write the vertices to `ys` and `xs`, and return their count.
    """
    vertex_count = 0
    for is_left_chain in range(2):
        min_vertex_count = vertex_count + 1
        for index in range(len(left)):
            y = len(left) - 1 - index if is_left_chain else index
            if left[y] > right[y]:
                continue
            x = left[y] if is_left_chain else right[y]
            while vertex_count > min_vertex_count:
                dy = ys[vertex_count - 1] - ys[vertex_count - 2]
                dx = xs[vertex_count - 1] - xs[vertex_count - 2]
                if dx * (y - ys[vertex_count - 2]) > dy * (x - xs[vertex_count - 2]):
                    break  # The turn is convex.
                vertex_count -= 1
            ys[vertex_count] = y
            xs[vertex_count] = x
            vertex_count += 1
    return vertex_count


@kernel
def _find_plane_vertices(
    rows: np.ndarray, run_offsets: np.ndarray, run_starts: np.ndarray, run_lengths: np.ndarray,
    is_volume: bool, start: int, stop: int,
) -> np.ndarray:  # fmt: skip
    """Return the vertices of the 2-D hull in each plane, for the objects from `start` to `stop`.

    A vertex is its object's table row and its doubled z, y and x. `run_starts` is (run, 3).
    """
    vertices = np.empty((10 * (run_offsets[stop] - run_offsets[start]), 4), np.int64)
    vertex_count = 0
    for index in range(start, stop):
        object_starts = run_starts[run_offsets[index] : run_offsets[index + 1]]
        min_z, depth = _compute_extent(object_starts, 0)
        min_y, height = _compute_extent(object_starts, 1)
        left = np.full((2 * depth + 1, 2 * height + 1), COORDINATE_SENTINEL)
        right = np.full(left.shape, -COORDINATE_SENTINEL)
        for run in range(run_offsets[index], run_offsets[index + 1]):
            z = 2 * (run_starts[run, 0] - min_z) + 1
            y = 2 * (run_starts[run, 1] - min_y) + 1
            first_x = 2 * run_starts[run, 2]
            last_x = 2 * (run_starts[run, 2] + run_lengths[run] - 1)
            for dz, dy, dx in ((0, 0, 1), (0, -1, 0), (0, 1, 0), (-1, 0, 0), (1, 0, 0)):
                if is_volume or not dz:
                    left[z + dz, y + dy] = min(left[z + dz, y + dy], first_x - dx)
                    right[z + dz, y + dy] = max(right[z + dz, y + dy], last_x + dx)
        ys = np.empty(4 * height + 2, np.int64)
        xs = np.empty(4 * height + 2, np.int64)
        for z in range(len(left)):
            for k in range(_build_polygon(left[z], right[z], ys, xs)):
                vertices[vertex_count, 0] = rows[index]
                vertices[vertex_count, 1] = 2 * min_z + z - 1
                vertices[vertex_count, 2] = 2 * min_y + ys[k] - 1
                vertices[vertex_count, 3] = xs[k]
                vertex_count += 1
    return vertices[:vertex_count].copy()


@kernel
def _compute_feret_diameters(
    points: np.ndarray, facets: np.ndarray, basis: np.ndarray
) -> tuple[float, float]:
    """Return the maximum distance between two vertices, and the minimum extent normal to a facet.

    A facet is three indices into `points`. `basis` maps the points to world coordinates.
    """
    world = np.zeros((3, len(points)))
    for k in range(len(points)):
        for i in range(3):
            for j in range(3):
                world[i, k] += basis[i, j] * points[k, j]
    z, y, x = world[0], world[1], world[2]
    is_vertex = np.zeros(len(points), np.bool_)
    for facet in range(len(facets)):
        is_vertex[facets[facet, 0]] = True
        is_vertex[facets[facet, 1]] = True
        if points[facets[facet, 2], 0] != EXTRUDED_Z:
            is_vertex[facets[facet, 2]] = True
    vertices = np.flatnonzero(is_vertex)
    max_squared_distance = 0.0
    for i in range(len(vertices)):
        for j in range(i):
            a = vertices[i]
            b = vertices[j]
            squared_distance = (z[a] - z[b]) ** 2 + (y[a] - y[b]) ** 2 + (x[a] - x[b]) ** 2
            max_squared_distance = max(max_squared_distance, squared_distance)
    min_extent = np.inf
    for facet in range(len(facets)):
        a = facets[facet, 0]
        nz, ny, nx = _compute_normal(z, y, x, a, facets[facet, 1], facets[facet, 2])
        norm = np.sqrt(nz * nz + ny * ny + nx * nx)
        extent = 0.0  # Times `norm`.
        for j in range(len(vertices)):
            k = int(vertices[j])
            extent = max(extent, abs(nz * (z[k] - z[a]) + ny * (y[k] - y[a]) + nx * (x[k] - x[a])))
            if extent >= min_extent * norm:
                break
        if norm:
            min_extent = min(min_extent, extent / norm)
    return np.sqrt(max_squared_distance), min_extent


@kernel
def _compute_normal(
    z: np.ndarray, y: np.ndarray, x: np.ndarray, a: int, b: int, c: int
) -> tuple[float, float, float]:
    """Return the cross product of the edges from the point `a` to the points `b` and `c`."""
    uz, uy, ux = z[b] - z[a], y[b] - y[a], x[b] - x[a]
    vz, vy, vx = z[c] - z[a], y[c] - y[a], x[c] - x[a]
    return uy * vx - ux * vy, ux * vz - uz * vx, uz * vy - uy * vz


@kernel
def _measure_polygons(
    vertices: np.ndarray, offsets: np.ndarray, basis: np.ndarray, result: np.ndarray,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Write the rows of `result` for the 2-D objects from `start` to `stop`.

    `vertices` are from `_find_plane_vertices`, and `offsets` delimits those of each object.
    """
    for index in range(start, stop):
        object_vertices = vertices[offsets[index] : offsets[index + 1]]
        min_y, height = _compute_extent(object_vertices, 2)
        left = np.full(height, COORDINATE_SENTINEL)
        right = np.full(height, -COORDINATE_SENTINEL)
        for k in range(len(object_vertices)):
            y = object_vertices[k, 2] - min_y
            left[y] = min(left[y], object_vertices[k, 3])
            right[y] = max(right[y], object_vertices[k, 3])
        ys = np.empty(2 * height, np.int64)
        xs = np.empty(2 * height, np.int64)
        vertex_count = _build_polygon(left, right, ys, xs)
        pixel_count = 0
        # Each edge forms a facet with a copy of its first vertex in the plane `EXTRUDED_Z`.
        points = np.zeros((2 * vertex_count, 3), np.int64)
        facets = np.empty((vertex_count, 3), np.int64)
        for a in range(vertex_count):
            b = (a + 1) % vertex_count
            extruded = vertex_count + a
            points[a, 1] = points[extruded, 1] = ys[a]
            points[a, 2] = points[extruded, 2] = xs[a]
            points[extruded, 0] = EXTRUDED_Z
            facets[a, 0], facets[a, 1], facets[a, 2] = a, b, extruded
            # Relative to `min_y`, pixel centers lie on the odd rows. A right edge adds the pixels
            # up to it, and a left edge subtracts those before it.
            dy = ys[b] - ys[a]
            dx = xs[b] - xs[a]
            for y in range(min(ys[a], ys[b]) | 1, max(ys[a], ys[b]), 2):
                pixel_count += (xs[a] * dy + dx * (y - ys[a])) // (2 * abs(dy)) + (dy > 0)
        row = object_vertices[0, 0]
        result[row, PIXEL_COUNT] = pixel_count
        max_feret, min_feret = _compute_feret_diameters(points, facets, basis)
        result[row, MAX_FERET] = max_feret
        result[row, MIN_FERET] = min_feret


@kernel
def _measure_polyhedra(
    vertices: np.ndarray, offsets: np.ndarray, basis: np.ndarray, result: np.ndarray,
    start: int, stop: int,
) -> None:  # fmt: skip
    """The 3-D counterpart of `_measure_polygons`."""
    for index in range(start, stop):
        object_vertices = vertices[offsets[index] : offsets[index + 1]]
        point_count = len(object_vertices)
        points = np.empty((point_count, 3), np.int64)
        for axis in range(3):
            # The origin is even, so pixel centers stay even.
            origin = _compute_extent(object_vertices, axis + 1)[0] - 1
            for k in range(point_count):
                shuffled_index = k * SHUFFLE_STRIDE % point_count
                points[k, axis] = object_vertices[shuffled_index, axis + 1] - origin
        facets = _build_polyhedron(points)
        row = object_vertices[0, 0]
        result[row, PIXEL_COUNT] = _count_pixels_inside(points, facets)
        max_feret, min_feret = _compute_feret_diameters(points, facets, basis)
        result[row, MAX_FERET] = max_feret
        result[row, MIN_FERET] = min_feret


@kernel
def _find_initial_tetrahedron(z: np.ndarray, y: np.ndarray, x: np.ndarray) -> tuple[int, int, int]:
    """Return the indices of three points whose facet has the point 0 strictly behind it."""
    apex: Any = np.int64(0)  # A literal 0 would make numba compile `_compute_normal` once more.
    a = b = c = apex
    while z[a] == z[0] and y[a] == y[0] and x[a] == x[0]:
        a += 1
    nz = ny = nx = height = 0.0
    while nz == ny == nx == 0:
        b += 1
        nz, ny, nx = _compute_normal(z, y, x, apex, a, b)
    while height == 0:  # It terminates, because the side midpoints of a voxel are not coplanar.
        c += 1
        height = nz * (z[c] - z[0]) + ny * (y[c] - y[0]) + nx * (x[c] - x[0])
    return (a, b, c) if height > 0 else (b, a, c)


@kernel
def _store_facet(
    facets: np.ndarray, planes: np.ndarray, facet: int, z: np.ndarray, y: np.ndarray, x: np.ndarray,
    a: int, b: int, c: int,
) -> None:  # fmt: skip
    """Store a triangle at the index `facet`, with the outward normal and offset of its plane."""
    facets[facet, 0], facets[facet, 1], facets[facet, 2] = a, b, c
    nz, ny, nx = _compute_normal(z, y, x, a, b, c)
    planes[0, facet], planes[1, facet], planes[2, facet] = nz, ny, nx
    planes[3, facet] = nz * z[a] + ny * y[a] + nx * x[a]


@kernel
def _build_polyhedron(points: np.ndarray) -> np.ndarray:
    """Return the triangles of the convex hull, as indices into the (point, 3) array `points`.

    The algorithm is incremental: each point replaces its visible facets by a cone to their horizon.
    """
    z = np.empty(len(points))
    y = np.empty(len(points))
    x = np.empty(len(points))
    for k in range(len(points)):
        z[k], y[k], x[k] = points[k, 0], points[k, 1], points[k, 2]
    capacity = 2 * len(points)
    facets = np.empty((capacity, 3), np.int64)
    visible_facets = np.empty((capacity, 3), np.int64)
    planes = np.empty((4, capacity))
    heights = np.empty(capacity)  # Of the current point above each facet.
    nz, ny, nx, offset = planes[0], planes[1], planes[2], planes[3]
    a, b, c = _find_initial_tetrahedron(z, y, x)
    apex: Any = np.int64(0)  # A literal 0 would make numba compile `_store_facet` once more.
    facet_count = apex
    for start, end, third in ((a, b, c), (b, a, apex), (c, b, apex), (a, c, apex)):
        _store_facet(facets, planes, facet_count, z, y, x, start, end, third)
        facet_count += 1
    for k in range(len(points)):
        pz, py, px = z[k], y[k], x[k]
        visible_count = 0
        for facet in range(facet_count):
            heights[facet] = nz[facet] * pz + ny[facet] * py + nx[facet] * px - offset[facet]
            visible_count += heights[facet] > 0
        # Move the visible facets out, and fill each gap with the last facet.
        facet = facet_count
        removed_count = 0
        while removed_count < visible_count:
            facet -= 1
            if heights[facet] > 0:
                facet_count -= 1
                for i in range(3):
                    visible_facets[removed_count, i] = facets[facet, i]
                    facets[facet, i] = facets[facet_count, i]
                nz[facet] = nz[facet_count]
                ny[facet] = ny[facet_count]
                nx[facet] = nx[facet_count]
                offset[facet] = offset[facet_count]
                removed_count += 1
        # An edge is on the horizon unless another visible facet has it in the opposite direction.
        for facet in range(visible_count):
            for i in range(3):
                start = visible_facets[facet, i]
                end = visible_facets[facet, (i + 1) % 3]
                is_shared = False
                for other in range(visible_count):
                    for j in range(3):
                        other_start = visible_facets[other, j]
                        other_end = visible_facets[other, (j + 1) % 3]
                        is_shared |= (other_start == end) & (other_end == start)
                if not is_shared:
                    _store_facet(facets, planes, facet_count, z, y, x, start, end, k)
                    facet_count += 1
    return facets[:facet_count]


@kernel
def _count_pixels_inside(points: np.ndarray, facets: np.ndarray) -> int:
    """Return the number of pixel centers in a 3-D hull.

    Each line of pixels along x enters the hull through one facet and leaves it through another.
    """
    shape = (_compute_extent(points, 0)[1] // 2 + 1, _compute_extent(points, 1)[1] // 2 + 1)
    entries = np.full(shape, COORDINATE_SENTINEL)
    exits = np.full(shape, -COORDINATE_SENTINEL)
    for facet in range(len(facets)):
        a, b, c = facets[facet, 0], facets[facet, 1], facets[facet, 2]
        za, zb, zc = points[a, 0], points[b, 0], points[c, 0]
        ya, yb, yc = points[a, 1], points[b, 1], points[c, 1]
        area = (zb - za) * (yc - ya) - (yb - ya) * (zc - za)
        if not area:
            continue
        for row in range((min(za, zb, zc) + 1) // 2, max(za, zb, zc) // 2 + 1):
            for column in range((min(ya, yb, yc) + 1) // 2, max(ya, yb, yc) // 2 + 1):
                z = 2 * row
                y = 2 * column
                # The barycentric weights of the three vertices, times `area`.
                wa = (zb - z) * (yc - y) - (yb - y) * (zc - z)
                wb = (zc - z) * (ya - y) - (yc - y) * (za - z)
                wc = area - wa - wb
                if min(wa, wb, wc) >= 0 or max(wa, wb, wc) <= 0:
                    x = (wa * points[a, 2] + wb * points[b, 2] + wc * points[c, 2]) / (2 * area)
                    entries[row, column] = min(entries[row, column], int(np.ceil(x)))
                    exits[row, column] = max(exits[row, column], int(np.floor(x)))
    pixel_count = 0
    for row in range(shape[0]):
        for column in range(shape[1]):
            pixel_count += max(exits[row, column] - entries[row, column] + 1, 0)
    return pixel_count
