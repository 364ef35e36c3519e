"""A dendrogram as a list of merges between points: sorting, cutting and SciPy's linkage matrix."""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_codes, argsort_floats, concatenate_ranges
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import label_components, union_sets
from geogroup.algorithms.runtime.jit import kernel


class Merges(NamedTuple):
    """Merge ``i`` joins the clusters that contain points ``first[i]`` and ``second[i]``."""

    first: IntArray
    second: IntArray
    heights: FloatArray


def allocate_merges(n_merges: int) -> Merges:
    """Return zero-filled arrays for ``n_merges`` merges."""
    return Merges(np.zeros(n_merges, np.int64), np.zeros(n_merges, np.int64), np.zeros(n_merges))


def build_sorted_merges(first: IntArray, second: IntArray, squared_heights: FloatArray) -> Merges:
    """Convert ``squared_heights`` to heights, and return the merges in increasing order of them."""
    heights = np.sqrt(squared_heights)
    order = argsort_floats(heights)
    return Merges(first[order], second[order], heights[order])


def count_merges_below(merges: Merges, height: float) -> int:
    """Return the number of merges before the first one above ``height``.

    A later merge below ``height`` (an inversion) depends on a higher one, so it is not counted.
    """
    return int(np.searchsorted(np.maximum.accumulate(merges.heights), height, side="right"))


def cut_dendrogram(merges: Merges, n_merges: int) -> IntArray:
    """Return each point's cluster label after the first ``n_merges`` merges."""
    return label_components(
        len(merges.first) + 1, merges.first[:n_merges], merges.second[:n_merges]
    )


def expand_merges_to_rows(merges: Merges, inverse_indices: IntArray) -> Merges:
    """Convert merges of unique points to merges of rows. Row ``i`` is at ``inverse_indices[i]``.

    The rows of each unique point merge first, at height 0, in a balanced binary tree.
    """
    rows = argsort_codes(inverse_indices)
    counts = np.bincount(inverse_indices)
    starts = np.cumsum(counts) - counts
    ranks = concatenate_ranges(0, counts)
    strides = ranks & -ranks  # the lowest set bit; 0 for the first row of each unique point
    duplicates = argsort_codes(strides)[len(counts) :]
    return Merges(
        rows[np.concatenate([duplicates - strides[duplicates], starts[merges.first]])],
        rows[np.concatenate([duplicates, starts[merges.second]])],
        np.concatenate([np.zeros(len(duplicates)), merges.heights]),
    )


def build_linkage_matrix(merges: Merges) -> FloatArray:
    """Return SciPy's linkage matrix, with a row of (cluster, cluster, height, size) per merge."""
    matrix = np.empty((len(merges.first), 4))
    n_leaves = len(merges.first) + 1
    parents = np.arange(n_leaves)
    cluster_ids = np.arange(n_leaves)
    _fill_linkage_matrix(merges, parents, cluster_ids, np.ones(n_leaves), matrix)
    return matrix


@kernel
def _fill_linkage_matrix(
    merges: Merges, parents: IntArray, cluster_ids: IntArray, sizes: FloatArray, matrix: FloatArray
) -> None:
    """Apply the merges to the disjoint sets ``parents``, and write a row of ``matrix`` for each.

    ``cluster_ids`` and ``sizes`` are valid at the roots. Merge ``i`` creates cluster ``n + i``.
    """
    for merge in range(len(matrix)):
        root, child = union_sets(parents, merges.first[merge], merges.second[merge])
        sizes[root] += sizes[child]
        matrix[merge, 0] = min(cluster_ids[root], cluster_ids[child])
        matrix[merge, 1] = max(cluster_ids[root], cluster_ids[child])
        matrix[merge, 2] = merges.heights[merge]
        matrix[merge, 3] = sizes[root]
        cluster_ids[root] = len(parents) + merge
