"""Minimum and normalized cuts."""

import cv2
import maxflow
import numpy as np
import skimage.data
from inputs import make_cells, make_photo
from quality import compare_partitions, compute_iou
from scipy import ndimage
from skimage import graph, segmentation, transform

import napari_classicseg as cs
from cases import register_case
from napari_classicseg.methods.graphs._max_flow import compute_minimum_cut


def prepare_max_flow(shape):
    """Compare with PyMaxflow on the grid graph of a noisy image of `shape`."""
    image = make_cells(shape, np.float32).reshape(-1, *shape[-2:])
    image += 0.15 * np.random.default_rng(1).standard_normal(image.shape, np.float32)
    terminals, pairwise_weights = (
        (400 * (image - 0.45)).astype(np.int32),
        np.zeros((3, *image.shape), np.int32),
    )
    for axis in range(3):
        steps = np.moveaxis(np.diff(image, axis=axis), axis, 0)
        np.moveaxis(pairwise_weights[axis], axis, 0)[:-1] = 100 * np.exp(-(steps**2) / 0.2)

    def run_peer():
        network = maxflow.GraphInt(image.size, 3 * image.size)
        nodes = network.add_grid_nodes(image.shape)
        for axis in range(3 - len(shape), 3):
            step = np.zeros((3, 3, 3))
            step[*(np.eye(3, dtype=int)[axis] + 1)] = 1
            network.add_grid_edges(nodes, pairwise_weights[axis], step, symmetric=True)
        network.add_grid_tedges(nodes, terminals.clip(min=0), (-terminals).clip(min=0))
        return network.maxflow(), network.get_grid_segments(nodes)

    def describe_quality(result, peer_result):
        return f"Flow {result[1]:,} against {peer_result[0]:,}"

    return (
        lambda: compute_minimum_cut(terminals, pairwise_weights),
        {"PyMaxflow": run_peer},
        describe_quality,
    )


register_case("Max-flow, 2048²", 3)(lambda: prepare_max_flow((2048, 2048)))
register_case("Max-flow, 128³", 3)(lambda: prepare_max_flow((128, 128, 128)))


@register_case(
    "Graph cut, 1 Mpx", 8, "We learn on a coarse copy and cut once in full; OpenCV cuts 5 times"
)
def prepare_graph_cut():
    """Compare with GrabCut on a silhouette that is cut from one photograph and laid on another."""
    truth = np.pad(transform.resize(~skimage.data.horse(), (824, 924)), ((100, 100), (50, 50)))
    image = np.where(truth[..., None], make_photo(1024, "chelsea"), make_photo(1024, "rocket"))
    strokes = np.zeros(truth.shape, np.uint8)
    strokes[450:458] = ndimage.minimum_filter(truth, 41)[450:458]
    strokes[20:28, 20:1000] = strokes[990:998, 20:1000] = 2
    start = np.array([cv2.GC_PR_BGD, cv2.GC_FGD, cv2.GC_BGD], np.uint8)[strokes]

    def run_opencv():
        return cv2.grabCut(image, start.copy(), None, None, None, 5, cv2.GC_INIT_WITH_MASK)[0]

    def describe_quality(result, peer_result):
        predicted = np.isin(peer_result, (cv2.GC_FGD, cv2.GC_PR_FGD))
        peer_iou = compute_iou(predicted, truth)
        return f"IoU {compute_iou(result.labels == 1, truth):.3f} against {peer_iou:.3f}"

    return (
        lambda: cs.graph_cut(image, scribbles=strokes, channel_axis=-1),
        {"OpenCV": run_opencv},
        describe_quality,
    )


@register_case(
    "Normalized cut, 0.26 Mpx",
    10,
    "We cut a smaller graph, into as many pieces as the peer finds",
)
def prepare_normalized_cut():
    """Compare with scikit-image's normalized cut on SLIC superpixels."""
    image = make_photo(512)

    def run_peer():
        components = segmentation.slic(image, 400, 30)
        similarities = graph.rag_mean_color(image, components, mode="similarity")
        return graph.cut_normalized(components, similarities, rng=0)

    count = len(np.unique(run_peer()))
    return (
        lambda: cs.normalized_cut(image, count=count, channel_axis=-1),
        {"scikit-image": run_peer},
        compare_partitions(image),
    )
