"""DBSCAN in any dimension, from the neighbour lists of SciPy's k-d tree.

Reference: Ester, Kriegel, Sander and Xu (1996), "A density-based algorithm for discovering clusters
in large spatial databases with noise".
"""

import itertools

import numpy as np

from geogroup.algorithms.arrays.groups import SUM_TOLERANCE, filter_groups
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import label_components
from geogroup.algorithms.neighbors.scipy_tree import build_kd_tree
from geogroup.algorithms.runtime.threads import run_chunks

_POINTS_PER_CHUNK = 256


def run_high_dimensional_dbscan(
    points: FloatArray, eps: float, min_weight: float, weights: FloatArray, include_border: bool
) -> tuple[IntArray, BoolArray]:
    """Return the label of each of the unique ``points`` (from 0, or -1), and whether it is core.

    A border point gets the label of its nearest core point. Memory is linear in the number of
    neighbours.
    """
    tree = build_kd_tree(points)
    is_core = np.empty(len(points), np.bool_)
    edge_chunks = []

    def search_chunk(chunk: slice) -> None:
        queries = tree.indices[chunk]  # tree order gives the search cache locality
        lists = tree.query_ball_point(points[queries], eps, return_sorted=False)
        counts = np.fromiter(map(len, lists), np.int64)
        targets = np.fromiter(itertools.chain.from_iterable(lists), np.int64, counts.sum())
        totals = np.add.reduceat(weights[targets], counts.cumsum() - counts)
        is_core[queries] = totals >= min_weight * (1 - SUM_TOLERANCE)
        sources = queries.repeat(counts)
        is_kept = sources < targets
        edge_chunks.append(np.array([sources[is_kept], targets[is_kept]], np.int32))

    run_chunks(search_chunk, len(points), _POINTS_PER_CHUNK)
    has_core_neighbor = np.zeros(len(points), np.bool_)
    for index, edges in enumerate(edge_chunks):
        is_core_end = is_core[edges]
        has_core_neighbor[edges[is_core_end[::-1]]] = True
        edge_chunks[index] = edges[:, is_core_end[0] & is_core_end[1]]
    sources, targets = (
        np.concatenate([edges[end] for edges in edge_chunks], dtype=np.int64) for end in (0, 1)
    )
    labels = label_components(len(points), sources, targets)
    labels = filter_groups(labels, np.bincount(labels, is_core) > 0)
    is_border = has_core_neighbor & ~is_core
    if include_border and is_border.any():
        _, nearest = build_kd_tree(points[is_core]).query(points[is_border])
        labels[is_border] = labels[is_core][nearest]
    return labels, is_core
