"""Clustering of colors, gray values and textures."""

import cv2
import numpy as np
import skimage.data
from inputs import make_photo
from quality import compare_partitions, compare_scores, count_overlaps
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from skimage import feature, measure
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

import napari_classicseg as cs
from cases import register_case
from napari_classicseg.samples.images import load_brain


@register_case("k-means, 4 Mpx", 5, "Both fit on a summary of the pixels")
def prepare_kmeans():
    """Compare with faiss on eight colors of a photograph."""
    import faiss  # After SimpleITK, whose SWIG types would otherwise replace its own.

    image = make_photo(2048)

    def run_faiss():
        pixels = image.reshape(-1, 3).astype(np.float32)
        model = faiss.Kmeans(3, 8)
        model.train(pixels)
        return model.index.search(pixels, 1)[0].mean()

    def describe_quality(result, peer_result):
        cost = ((image - result.model.centers[result.labels - 1]) ** 2).sum(-1).mean()
        return f"Cost {cost:.1f} against {peer_result:.1f}"

    return (
        lambda: cs.kmeans(image, classes=8, channel_axis=-1),
        {"faiss": run_faiss},
        describe_quality,
    )


def prepare_mixture(pixels, classes):
    """Compare with scikit-learn on `pixels`, whose last axis holds the channels."""

    def describe_quality(result, peer_result):
        peer_score = peer_result.score(rows)
        return f"Log-likelihood {result.model.log_likelihood:.4f} against {peer_score:.4f}"

    def run_scikit_learn():
        model = GaussianMixture(classes, random_state=0)
        model.fit_predict(rows)
        return model

    rows = pixels.reshape(-1, pixels.shape[-1]).astype(float)
    settings = {"classes": classes, "channel_axis": -1, "exclude": "nothing"}
    return (
        lambda: cs.gaussian_mixture(pixels, **settings),
        {"scikit-learn": run_scikit_learn},
        describe_quality,
    )


@register_case("Mixture, gray, 1.9 M voxels", 50, "We fit on the histogram")
def prepare_gray_mixture():
    image = load_brain().data
    return prepare_mixture(image[image > 0][None, :, None], 3)


@register_case("Mixture, color, 1 Mpx", 30, "We fit on a summary of the pixels")
def prepare_color_mixture():
    return prepare_mixture(make_photo(1024), 5)


@register_case("Mean shift, 1 Mpx", 2, "OpenCV only filters; its pieces are the flat zones")
def prepare_mean_shift():
    """Compare with the flat zones of OpenCV's mean shift filter."""
    image = make_photo(1024)

    def describe_quality(result, filtered):
        zones = measure.label(filtered @ np.array([1 << 16, 1 << 8, 1]), background=-1)
        return compare_partitions(image)(result, zones)

    return (
        lambda: cs.mean_shift(image, spatial_bandwidth=8, channel_axis=-1),
        {"OpenCV": lambda: cv2.pyrMeanShiftFiltering(image, 8, 16, maxLevel=0)},
        describe_quality,
    )


@register_case(
    "Textons, 1 Mpx", 2, "The peer has our three steps: filters, textons, and their histograms"
)
def prepare_textons():
    """Compare with a scikit-image pipeline on a mosaic of four textures."""
    brick, grass, gravel = skimage.data.brick(), skimage.data.grass(), skimage.data.gravel()
    image = np.block([[brick, grass], [gravel, brick.T]])
    truth = np.kron([[0, 1], [2, 3]], np.ones(brick.shape, int))

    def cluster_features(features, count):
        rows = features.reshape(image.size, -1)
        model = KMeans(count, n_init=1, random_state=0).fit(rows[::50])
        return model.predict(rows).reshape(image.shape)

    def run_peer():
        texton_map = cluster_features(feature.multiscale_basic_features(image, sigma_max=8), 32)
        counts = [
            ndimage.uniform_filter(np.float32(texton_map == texton), 48) for texton in range(32)
        ]
        return cluster_features(np.stack(counts, -1), 4)

    def compute_accuracy(labels):
        table = count_overlaps(truth, labels)
        return table[linear_sum_assignment(table, maximize=True)].sum() / truth.size

    return (
        lambda: cs.textons(image, classes=4),
        {"scikit-image and scikit-learn": run_peer},
        compare_scores("Accuracy", compute_accuracy),
    )
