"""Clicks, floods, the watershed and superpixels."""

import itertools

import cv2
import diplib
import numpy as np
from fast_slic.avx2 import SlicAvx2
from inputs import PLANE, VOLUME, make_cells, make_photo
from quality import compare_labels, compare_partitions, compare_scores, compute_iou
from scipy import ndimage
from skimage import segmentation

import napari_classicseg as cs
from cases import register_case


def prepare_click_on_ball(shape, radius, spacing):
    """Time one click on a noisy ball of intensity 160 on a background of 60."""
    image = np.random.default_rng(0).integers(45, 76, shape, np.int16)
    seed = tuple(length // 2 for length in shape)
    offsets = np.ogrid[
        tuple(slice(-coordinate, n - coordinate) for coordinate, n in zip(seed, shape, strict=True))
    ]
    squares = [(o * step).astype(np.float32) ** 2 for o, step in zip(offsets, spacing, strict=True)]
    truth = sum(squares) <= radius**2
    image[truth] += 100

    return (
        lambda: cs.grow_region(image, points=[seed], spacing=spacing),
        {},
        lambda result, _: f"IoU {compute_iou(result.labels, truth):.3f}",
    )


@register_case("A click on a nucleus, 16 Mpx", "100 ms")
def prepare_click_on_nucleus():
    return prepare_click_on_ball((4096, 4096), 25, (1, 1))


@register_case("A click on a nodule, 300 x 512 x 512", "100 ms")
def prepare_click_on_nodule():
    return prepare_click_on_ball((300, 512, 512), 10, (1, 0.7, 0.7))


@register_case("A click on an organ, 300 x 512 x 512", "1 s")
def prepare_click_on_organ():
    return prepare_click_on_ball((300, 512, 512), 70, (1, 0.7, 0.7))


@register_case("Growing with a tolerance, 16 Mpx, nine seeds in turn", 2)
def prepare_flood():
    """The time depends on the region, so the seeds lie on a grid over a noisy photograph."""
    image, tolerance = make_photo(PLANE[0])[..., 1].copy(), 40
    seeds = list(itertools.product((1024, 2048, 3072), repeat=2))
    flags = 4 | cv2.FLOODFILL_FIXED_RANGE | cv2.FLOODFILL_MASK_ONLY

    def run_classicseg(seed):
        return cs.grow_region(image, points=[seed], tolerance=tolerance).labels

    def run_opencv(seed):
        mask = np.zeros(np.add(image.shape, 2), np.uint8)
        cv2.floodFill(image, mask, seed[::-1], 1, tolerance, tolerance, flags)
        return mask[1:-1, 1:-1]

    def flood_all_seeds(flood):
        for seed in seeds:
            flood(seed)

    def describe_quality(*_):
        same = sum(np.array_equal(run_classicseg(seed), run_opencv(seed)) for seed in seeds)
        return f"The same labels for {same} of {len(seeds)} seeds"

    return (
        lambda: flood_all_seeds(run_classicseg),
        {"OpenCV": lambda: flood_all_seeds(run_opencv)},
        describe_quality,
    )


@register_case("Growing with a tolerance, 9 M voxels", 2)
def prepare_flood_3d():
    """Compare with scikit-image on the background between the cells."""
    image = make_cells(VOLUME)
    level = int(np.median(image))
    seed, tolerance = tuple(np.argwhere(image == level)[0].tolist()), level // 2

    def run_scikit_image():
        return segmentation.flood(image, seed, tolerance=tolerance, connectivity=1)

    return (
        lambda: cs.grow_region(image, points=[seed], tolerance=tolerance),
        {"scikit-image": run_scikit_image},
        compare_labels,
    )


@register_case("Watershed, 9 M voxels", 5, "We round the relief to 16 bits")
def prepare_watershed():
    """Compare with DIPlib's seeded watershed from 200 random markers."""
    relief = ndimage.gaussian_gradient_magnitude(make_cells(VOLUME, np.float32), 1)
    markers = np.zeros(VOLUME, np.uint16)
    markers[*np.random.default_rng(0).integers(0, VOLUME[0], (3, 200))] = np.arange(200) + 1

    def run_diplib():
        flags = {"labels", "no gaps"}
        return np.asarray(diplib.SeededWatershed(relief, markers, maxDepth=-1, flags=flags))

    def compute_border_height(labels):
        return relief[segmentation.find_boundaries(labels)].mean() / relief.mean()

    return (
        lambda: cs.watershed(relief, scribbles=markers, relief="intensity"),
        {"DIPlib": run_diplib},
        compare_scores("Height of the borders over the mean", compute_border_height),
    )


@register_case(
    "Superpixels, 4 Mpx",
    2,
    "We do 3 rounds at a quarter of the width, and then move the borders; the peers do 10",
)
def prepare_superpixels():
    """Compare with fast-slic and OpenCV's SLIC on a photograph."""
    image = make_photo(2048)

    def run_opencv():
        lab = cv2.cvtColor(image, cv2.COLOR_RGB2LAB)
        components = cv2.ximgproc.createSuperpixelSLIC(lab, cv2.ximgproc.SLIC, 46, 10)
        components.iterate(10)
        components.enforceLabelConnectivity()
        return components.getLabels()

    return (
        lambda: cs.superpixels(image, count=2000, channel_axis=-1),
        {"fast-slic": lambda: SlicAvx2(num_components=2000).iterate(image), "OpenCV": run_opencv},
        compare_partitions(image),
    )
