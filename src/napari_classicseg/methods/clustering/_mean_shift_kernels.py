"""Mean shift with a flat kernel: among weighted points, and jointly in position and value."""

import numpy as np

from ...core.arrays import Window, as_read_only
from ...core.image import Image
from ...core.jit import summing_kernel
from ...core.parallel import map_parallel, map_tiles
from ...core.tiling import index_last_axes, split_range

MAX_ITERATIONS = 300
MAX_START_COUNT = 2000

#: Marks masked and padded pixels, which no window may include, and modes that are not yet known.
INVALID_VALUE = np.float32(1e9)
MAX_JOINT_ITERATIONS = 12
#: In bandwidths. The joint iteration has converged once its step is shorter.
JOINT_TOLERANCE = 0.2
#: In bandwidths. Pixels this close to a converged mode take it without iterating themselves.
BASIN_RADIUS = 0.5


def find_modes(points: np.ndarray, weights: np.ndarray, bandwidth: float) -> np.ndarray:
    """Return the (mode, feature) density maxima of (feature, point) `points`, densest first.

    No mode is within `bandwidth` of another.
    """
    points = as_read_only(points, np.float32)
    weights = as_read_only(weights, np.float32)
    modes = np.array(_select_start_points(points, bandwidth).T, np.float32, order="C")

    def shift_batch(batch: slice) -> np.ndarray:
        return _shift_points(points, weights, np.float32(bandwidth), modes[batch])

    densities = np.concatenate(map_parallel(shift_batch, split_range(len(modes), 64)))
    # Ties in density are broken by the coordinates, so that the order is reproducible.
    modes = modes[np.lexsort((*modes.T[::-1], densities))[::-1]]
    is_distinct = np.ones(len(modes), bool)
    for index, mode in enumerate(modes):
        if is_distinct[index]:
            squared_distances = ((modes[index + 1 :] - mode) ** 2).sum(1)
            is_distinct[index + 1 :] &= squared_distances > bandwidth**2
    return modes[is_distinct].astype(float)


def _select_start_points(points: np.ndarray, bandwidth: float) -> np.ndarray:
    """Return the distinct `points` or, if there are too many, one from each occupied bin."""
    start_points = np.unique(points, axis=1)
    bin_width = bandwidth / 8
    while start_points.shape[1] > MAX_START_COUNT:
        _, indices = np.unique(np.floor(points / bin_width), axis=1, return_index=True)
        start_points = points[:, indices]
        bin_width *= 1.5
    return start_points


def find_joint_modes(
    planes: np.ndarray, image: Image, bandwidth: float, radius: float
) -> np.ndarray:
    """Return the feature values of the mode to which each pixel converges, shaped like `planes`.

    `bandwidth` is in the units of the (feature, z, y, x) `planes`, and the spatial `radius` is in
    units of the finest pixel spacing. Masked pixels get 0.
    """
    offsets, halo = _create_window_offsets(image, radius)
    radii_per_pixel = (np.array(image.relative_spacing) / radius).astype(np.float32)

    def shift_tile(window: Window) -> np.ndarray:
        values = planes[:, *window] / np.float32(bandwidth)
        if image.valid is not None:
            np.copyto(values, INVALID_VALUE, where=~image.valid[window])
        pad_widths = [(0, 0), *zip(halo, halo, strict=True)]
        padded = np.pad(values, pad_widths, constant_values=INVALID_VALUE)
        flat_offsets = offsets.T @ np.array(padded.strides[1:]) // padded.itemsize
        modes = np.full(padded.shape, np.float32(2 * INVALID_VALUE))
        _shift_pixels(
            padded, flat_offsets, as_read_only(offsets, np.float32), radii_per_pixel, modes
        )
        modes = modes[index_last_axes(slice(width, -width or None) for width in halo)]
        return np.where(modes < INVALID_VALUE, modes, 0) * np.float32(bandwidth)

    # The halo is wide and the memory per pixel low, so these exceed `get_compact_tile_shape`.
    tile_shape = (1, 256, 1024) if image.ndim == 2 else (64, 128, 256)
    return map_tiles(shift_tile, np.empty_like(planes), tile_shape, halo.tolist())


def _create_window_offsets(image: Image, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3, offset) pixel offsets within `radius`, and their bound along each axis.

    A wide window is subsampled, so that the cost of one step is bounded.
    """
    halo = np.array([int(length + 1e-6) for length in image.to_pixels_per_axis(radius)])
    max_offsets_per_side = 8 if image.ndim == 2 else 3
    strides = np.maximum(-(-halo // max_offsets_per_side), 1)
    halo = np.minimum(halo, np.array(image.shape_zyx) - 1)
    axis_offsets = [
        np.arange(-(width // stride), width // stride + 1) * stride
        for width, stride in zip(halo, strides, strict=True)
    ]
    offsets = np.array(np.meshgrid(*axis_offsets, indexing="ij")).reshape(3, -1)
    squared_lengths = ((offsets.T * image.relative_spacing) ** 2).sum(1)
    return offsets[:, squared_lengths <= radius**2 * (1 + 1e-6)], halo


@summing_kernel
def _shift_points(
    points: np.ndarray, weights: np.ndarray, bandwidth: float, modes: np.ndarray
) -> np.ndarray:
    """Shift `modes` in place until they converge, and return the weight in each final window."""
    densities = np.zeros(len(modes), np.float32)
    # For each point: first its squared distance from the mode, then its weight in the window.
    buffer = np.empty(len(weights), np.float32)
    for mode_index in range(len(modes)):
        for _ in range(MAX_ITERATIONS):
            buffer[:] = 0
            for feature in range(len(points)):
                values = points[feature]
                center = modes[mode_index, feature]
                for i in range(len(buffer)):
                    buffer[i] += (values[i] - center) ** 2
            total_weight = np.float32(0)
            for i in range(len(buffer)):
                buffer[i] = weights[i] if buffer[i] <= bandwidth * bandwidth else np.float32(0)
                total_weight += buffer[i]
            densities[mode_index] = total_weight
            if not total_weight:
                break

            squared_step = np.float32(0)
            for feature in range(len(points)):
                values = points[feature]
                center = modes[mode_index, feature]
                weighted_sum = np.float32(0)
                for i in range(len(buffer)):
                    weighted_sum += buffer[i] * (values[i] - center)
                modes[mode_index, feature] += weighted_sum / total_weight
                squared_step += (weighted_sum / total_weight) ** 2
            if squared_step <= (1e-3 * bandwidth) ** 2:
                break
    return densities


@summing_kernel
def _shift_pixels(
    values: np.ndarray,
    flat_offsets: np.ndarray,
    offsets: np.ndarray,
    radii_per_pixel: np.ndarray,
    output: np.ndarray,
) -> None:
    """Write the joint mode of each pixel to `output`, which must start above `INVALID_VALUE`.

    `values` is (channel, z, y, x) in bandwidths, and padded with `INVALID_VALUE` by the radius of
    the window. `offsets` is (3, offset), and `flat_offsets` is the same for the flattened grid.
    """
    channel_count, _, height, width = values.shape
    pixels = values.reshape(channel_count, -1)
    modes = output.reshape(channel_count, -1)
    offset_count = len(flat_offsets)
    differences = np.empty((channel_count, offset_count), np.float32)
    squared_distances = np.empty(offset_count, np.float32)
    mode = np.empty(channel_count, np.float32)
    for start in range(pixels.shape[1]):
        if modes[0, start] < INVALID_VALUE or pixels[0, start] >= INVALID_VALUE:
            continue
        position = start
        window_center = start
        for channel in range(channel_count):
            mode[channel] = pixels[channel, start]
        for _ in range(MAX_JOINT_ITERATIONS):
            # Measure how far each pixel of the spatial window is from the mode in value.
            window_center = position
            squared_distances[:] = 0
            for channel in range(channel_count):
                plane = pixels[channel]
                row = differences[channel]
                center = mode[channel]
                for i in range(offset_count):
                    row[i] = plane[np.uint64(position + flat_offsets[i])] - center
                for i in range(offset_count):
                    squared_distances[i] += row[i] * row[i]

            # Average the positions of the pixels within one bandwidth.
            member_count = dz = dy = dx = np.float32(0)
            for i in range(offset_count):
                is_member = np.float32(squared_distances[i] <= 1)
                member_count += is_member
                dz += is_member * offsets[0, i]
                dy += is_member * offsets[1, i]
                dx += is_member * offsets[2, i]
            if not member_count:
                break
            dz = np.rint(dz / member_count)
            dy = np.rint(dy / member_count)
            dx = np.rint(dx / member_count)
            squared_step = (
                (dz * radii_per_pixel[0]) ** 2
                + (dy * radii_per_pixel[1]) ** 2
                + (dx * radii_per_pixel[2]) ** 2
            )

            # Average their values.
            for channel in range(channel_count):
                row = differences[channel]
                difference_sum = np.float32(0)
                for i in range(offset_count):
                    difference_sum += row[i] if squared_distances[i] <= 1 else np.float32(0)
                mode[channel] += difference_sum / member_count
                squared_step += (difference_sum / member_count) ** 2
            if squared_step < JOINT_TOLERANCE**2:
                break

            # Move the window. If its new center is similar and already has a mode, take that mode.
            position += (np.int64(dz) * height + np.int64(dy)) * width + np.int64(dx)
            center_distance = np.float32(0)
            for channel in range(channel_count):
                center_distance += (pixels[channel, position] - mode[channel]) ** 2
            if center_distance < BASIN_RADIUS**2 and modes[0, position] < INVALID_VALUE:
                for channel in range(channel_count):
                    mode[channel] = modes[channel, position]
                break

        # Assign the mode to the start, and to the similar pixels of the last window.
        for channel in range(channel_count):
            modes[channel, start] = mode[channel]
        for i in range(offset_count):
            neighbor = np.uint64(window_center + flat_offsets[i])
            if squared_distances[i] < BASIN_RADIUS**2 and modes[0, neighbor] >= INVALID_VALUE:
                for channel in range(channel_count):
                    modes[channel, neighbor] = mode[channel]
