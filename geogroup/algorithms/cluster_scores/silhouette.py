"""Exact mean distances from points to clusters for the silhouette, without a distance matrix.

The mean distance to a cluster is at least the distance to its centre, and at most the root mean
square distance. With these bounds, a search in a tree of the centres prunes all but a few clusters.
For a large cluster, the mean distance to the centres of blocks of its points is a tighter lower
bound, which also prunes clusters that surround the query point.

Rousseeuw (1987), "Silhouettes: a graphical aid to the interpretation and validation of cluster
analysis".
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import (
    average_by_group,
    compute_sums_of_squares,
    sum_by_group,
)
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.neighbors.distance_bounds import (
    Position,
    get_position,
    measure_min_to_node,
    measure_to_point,
)
from geogroup.algorithms.neighbors.tree import Tree, allocate_stack, build_tree, find_point_leaves
from geogroup.algorithms.neighbors.tree_traversal import pop_next_node, push_children
from geogroup.algorithms.neighbors.unique_points import invert_permutation
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import run_chunks

# Independent partial sums let the compiler vectorise the summation loop.
_N_PARTIAL_SUMS = 128
_MAX_PAIRS_PER_TASK = 100_000_000
_BLOCK_SIZE = 128


class _Clusters(NamedTuple):
    """Weighted points sorted by cluster code, with statistics per cluster.

    The centres of the blocks follow the points, with their cluster's code plus the cluster count.
    """

    coords: Coords
    weights: FloatArray
    starts: IntArray  # the first point of each cluster code, followed by the point count
    # The remaining fields are in the order of the tree of centres.
    total_weights: FloatArray
    variances: FloatArray
    leaves: IntArray


def compute_mean_distances(
    coords: Coords, weights: FloatArray, codes: IntArray, query_indices: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the mean intra-cluster and nearest-cluster distances of the ``query_indices`` points.

    ``codes`` must be sorted, and number two or more clusters from 0. The intra-cluster mean
    includes the query point itself. O(n) memory, and at most O(n) time per query.
    """
    n_clusters = int(codes[-1]) + 1
    tree = build_tree(average_by_group(codes, n_clusters, coords, weights))
    total_weights = sum_by_group(codes, n_clusters, weights)
    variances = compute_sums_of_squares(codes, n_clusters, coords, weights) / total_weights
    starts = np.searchsorted(codes, np.arange(n_clusters + 1))
    block_counts = np.diff(starts) // _BLOCK_SIZE
    block_starts = np.append(0, block_counts.cumsum())
    if block_starts[-1]:
        block_ranks = np.minimum(
            (np.arange(len(codes)) - starts[codes]) // _BLOCK_SIZE, block_counts[codes] - 1
        )
        blocks = np.where(block_ranks < 0, -1, block_starts[codes] + block_ranks)
        block_centers = average_by_group(blocks, block_starts[-1], coords, weights)
        coords = tuple(map(np.append, coords, block_centers, strict=True))
        weights = np.append(weights, sum_by_group(blocks, block_starts[-1], weights))
    clusters = _Clusters(
        coords=coords,
        weights=weights,
        starts=np.append(starts[:-1], starts[-1] + block_starts),
        total_weights=total_weights[tree.rows],
        variances=variances[tree.rows],
        leaves=find_point_leaves(tree),
    )
    n_queries = len(query_indices)
    query_clusters = invert_permutation(tree.rows)[codes[query_indices]]
    intra_distances, nearest_distances = np.empty((2, n_queries))

    def search_chunk(chunk: slice) -> None:
        _search_mean_distances(
            clusters,
            tree,
            query_indices[chunk],
            query_clusters[chunk],
            allocate_stack(),
            np.empty(_N_PARTIAL_SUMS),
            intra_distances[chunk],
            nearest_distances[chunk],
        )

    chunk_rows = max(min(_MAX_PAIRS_PER_TASK // len(codes), n_queries // 8), 16)
    run_chunks(search_chunk, n_queries, chunk_rows)
    return intra_distances, nearest_distances


def _estimate_row_cost(clusters: _Clusters, query_indices: IntArray) -> float:
    """A query scans about two clusters, each with a probability proportional to its size."""
    sizes = np.diff(clusters.starts)
    n_points = sizes.sum()
    return len(query_indices) * (40 + 0.6 * (sizes @ sizes) / n_points) / n_points


@kernel
@row_cost(_estimate_row_cost)
def _search_mean_distances(
    clusters: _Clusters,
    tree: Tree,
    query_indices: IntArray,
    query_clusters: IntArray,
    stack: IntArray,
    partial_sums: FloatArray,
    intra_distances: FloatArray,
    nearest_distances: FloatArray,
) -> None:
    """Fill ``intra_distances`` and ``nearest_distances``, with two tree searches per query.

    The first search finds ``candidate``, the cluster with the minimum mean squared distance. The
    second computes the exact mean for the clusters whose centre is nearer than the best mean so
    far. ``upper_bound`` is a squared distance, and cluster indices are in tree order.
    """
    for query in range(len(query_indices)):
        position = get_position(clusters.coords, query_indices[query])
        query_cluster = query_clusters[query]
        intra_distances[query] = _compute_mean_distance(
            clusters, tree, position, query_cluster, 0, partial_sums
        )
        upper_bound = np.inf
        candidate = -1
        for is_exact in (False, True):
            if is_exact:
                mean = _compute_mean_distance(clusters, tree, position, candidate, 0, partial_sums)
                upper_bound = mean**2
            node = search_root = clusters.leaves[query_cluster]
            stack_size = 0
            while node >= 0:
                if measure_min_to_node(tree, position, node) >= upper_bound:
                    pass
                elif tree.right[node]:
                    stack_size = push_children(tree, position, node, stack, stack_size)
                else:
                    for other in range(tree.start[node], tree.stop[node]):
                        lower_bound = measure_to_point(tree.coords, position, other, None)
                        is_excluded = (other == query_cluster) | (other == candidate)
                        if lower_bound >= upper_bound or is_excluded:
                            continue
                        if is_exact:
                            for code_offset in (len(tree.rows), 0):  # blocks, then points
                                mean = _compute_mean_distance(
                                    clusters, tree, position, other, code_offset, partial_sums
                                )
                                if mean**2 >= upper_bound:
                                    break
                            upper_bound = min(upper_bound, mean**2)
                        elif lower_bound + clusters.variances[other] < upper_bound:
                            upper_bound = lower_bound + clusters.variances[other]
                            candidate = other
                node, stack_size, search_root = pop_next_node(
                    tree, position, upper_bound, stack, stack_size, search_root
                )
        nearest_distances[query] = math.sqrt(upper_bound)


@inline
def _compute_mean_distance(
    clusters: _Clusters,
    tree: Tree,
    position: Position,
    cluster: int,
    code_offset: int,
    partial_sums: FloatArray,
) -> float:
    """Return the weighted mean distance from ``position`` to the points of ``cluster``.

    With a ``code_offset``, return that to its blocks, or 0 if it has none.
    """
    code = tree.rows[cluster] + code_offset
    start, stop = clusters.starts[code], clusters.starts[code + 1]
    n_lanes = min(_N_PARTIAL_SUMS, stop - start)
    for lane in range(n_lanes):
        partial_sums[unsigned(lane)] = 0.0
    for block_start in range(start, stop, _N_PARTIAL_SUMS):
        for lane in range(min(_N_PARTIAL_SUMS, stop - block_start)):
            point = block_start + lane
            distance = math.sqrt(measure_to_point(clusters.coords, position, point, None))
            partial_sums[unsigned(lane)] += clusters.weights[unsigned(point)] * distance
    total = 0.0
    for lane in range(n_lanes):
        total += partial_sums[unsigned(lane)]
    return total / clusters.total_weights[cluster]
