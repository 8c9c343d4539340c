"""Measures of a result that do not use the package."""

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array


def compute_dice(predicted, truth):
    both = np.count_nonzero(np.logical_and(predicted, truth))
    return 2 * both / (np.count_nonzero(predicted) + np.count_nonzero(truth))


def compute_iou(predicted, truth):
    score = compute_dice(predicted, truth)
    return score / (2 - score)


def count_overlaps(first, second):
    """Return the matrix of pixel counts for each pair of a `first` and a `second` label."""
    return coo_array((np.ones(first.size), (first.ravel(), second.ravel()))).toarray()


def compute_object_f1(predicted, truth, min_iou=0.5):
    """Return the F1 of objects that match at an IoU above `min_iou`, which may be an array."""
    table = count_overlaps(truth, predicted)
    sizes = table.sum(1)[1:, None], table.sum(0)[1:]
    overlaps = table[1:, 1:] / np.maximum(sizes[0] + sizes[1] - table[1:, 1:], 1)
    matches = np.greater.outer(overlaps[overlaps > 0.5], min_iou).sum(0)
    return 2 * matches / sum(map(np.count_nonzero, sizes))


def compute_outline_f1(edges, mask):
    """Return the F1 of edge pixels against a mask's outline, with a tolerance of one pixel."""
    edges, outline = edges != 0, mask & ~ndimage.minimum_filter(mask, 3)
    precision = ndimage.maximum_filter(outline, 3)[edges].mean()
    recall = ndimage.maximum_filter(edges, 3)[outline].mean()
    return 2 * precision * recall / (precision + recall)


def compute_explained_variance(labels, image):
    """Return the fraction of the image's variance that the label means explain."""
    flat, values = labels.reshape(-1), image.reshape(labels.size, -1).astype(float)
    values -= values.mean(0)
    sizes = np.maximum(np.bincount(flat), 1)
    between = sum((np.bincount(flat, channel) ** 2 / sizes).sum() for channel in values.T)
    return between / np.square(values).sum()


def compare_scores(name, measure, *arguments, digits=3):
    """Return a function that formats `measure(labels, *arguments)` for us and for the peer."""

    def describe_quality(result, peer_result):
        first, second = measure(result.labels, *arguments), measure(peer_result, *arguments)
        return f"{name} {first:.{digits}f} against {second:.{digits}f}"

    return describe_quality


def compare_partitions(image):
    """Return a function that formats the explained variance and region count of two partitions."""

    def describe_quality(result, peer_result):
        first, second = (
            f"{compute_explained_variance(labels, image):.1%} in {len(np.unique(labels)):,}"
            for labels in (result.labels, peer_result)
        )
        return f"Variance explained: {first} pieces against {second}"

    return describe_quality


def compare_labels(result, peer_result):
    differing = np.count_nonzero(result.labels != peer_result)
    return f"{differing:,} pixels differ" if differing else "The same labels"
