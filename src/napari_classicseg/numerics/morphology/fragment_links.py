"""Stitching of labels that were computed separately in the parts of an image.

Two modules find the links between fragments, by different rules:

- `chunked_components` links all fragments that touch and have the same input label. This is exact
  for connected components, needs no halo, and is cheap enough to repeat whenever a chunk is read.
- `tiled_labels` serves a labeler that splits touching objects, so contact is no link. It links
  fragments that both overlapping tiles label as one object, and stores the labels of each tile.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def merge_linked_fragments(links: np.ndarray, fragment_count: int) -> np.ndarray:
    """Return the object index of each fragment, given the (2, n) pairs of fragments in `links`.

    Objects are numbered from 0, in the order of their first fragments.
    """
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(fragment_count,) * 2)
    return connected_components(graph, directed=False)[1]
