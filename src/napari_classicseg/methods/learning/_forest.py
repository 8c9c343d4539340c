"""A random forest that is trained by scikit-learn and evaluated by a compiled kernel."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import as_read_only
from ...core.jit import kernel

MAX_TREE_DEPTH = 12
#: With fewer samples of some class, such as a single click, a bootstrap sample could miss it.
MIN_BOOTSTRAP_CLASS_SIZE = 8
PIXEL_BATCH_SIZE = 256  # Each tree is applied to this many pixels before the next tree.

# The columns of `Forest.nodes`.
LEFT_CHILD = 0
RIGHT_CHILD = 1
FEATURE = 2  # Negative for a leaf.


class Forest(NamedTuple):
    """The nodes of all trees in flat arrays, in the argument order of `accumulate_votes`."""

    roots: np.ndarray  #: The node index of each tree's root.
    nodes: np.ndarray  #: (node, column)
    thresholds: np.ndarray  #: A pixel goes to the right child if its feature exceeds this.
    votes: np.ndarray  #: (node, class): the class probabilities divided by the number of trees.


def train_forest(features: np.ndarray, labels: np.ndarray, tree_count: int, seed: int) -> Forest:
    """Fit a forest to (sample, feature) `features`. Its classes are the sorted `labels`."""
    from sklearn.ensemble import RandomForestClassifier

    _, class_sizes = np.unique(labels, return_counts=True)
    classifier = RandomForestClassifier(
        tree_count,
        max_depth=MAX_TREE_DEPTH,
        class_weight="balanced",
        bootstrap=bool(class_sizes.min() >= MIN_BOOTSTRAP_CLASS_SIZE),
        random_state=seed,
    )
    trees = [estimator.tree_ for estimator in classifier.fit(features, labels).estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
    nodes = np.concatenate(
        [
            np.column_stack([tree.children_left + root, tree.children_right + root, tree.feature])
            for tree, root in zip(trees, roots, strict=True)
        ]
    )
    thresholds = np.concatenate([tree.threshold for tree in trees])
    probabilities = np.concatenate([tree.value[:, 0] for tree in trees])
    return Forest(
        roots=roots,
        nodes=as_read_only(nodes, np.int32),
        thresholds=as_read_only(thresholds, np.float32),
        votes=as_read_only(probabilities / tree_count, np.float32),
    )


@kernel
def accumulate_votes(
    features: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    thresholds: np.ndarray,
    votes: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """Add the votes of all trees on (feature, pixel) `features` to (class, pixel) `probabilities`.

    This equals scikit-learn's `predict_proba`, which is several times slower on so many pixels.
    """
    pixel_count = features.shape[1]
    for start in range(0, pixel_count, PIXEL_BATCH_SIZE):
        stop = min(start + PIXEL_BATCH_SIZE, pixel_count)
        for root in roots:
            for pixel in range(np.uint64(start), np.uint64(stop)):
                node = np.uint32(root)
                while nodes[node, FEATURE] >= 0:
                    is_above = features[np.uint32(nodes[node, FEATURE]), pixel] > thresholds[node]
                    node = np.uint32(
                        nodes[node, RIGHT_CHILD] if is_above else nodes[node, LEFT_CHILD]
                    )
                for class_index in range(len(probabilities)):
                    probabilities[class_index, pixel] += votes[node, class_index]
