"""Centroid linkage, with a priority queue and nearest-neighbour searches in the spatial tree.

The linkage is not reducible: a merged cluster can be nearer to a third than both its children, so
the merges must be made in order. A queue contains each cluster, keyed by the distance to its
nearest neighbour at its last search. Of any two clusters, the newer was searched while the other
existed. So the first key never exceeds the distance of the closest pair, and the first cluster is
in the closest pair if its neighbour is unchanged.

Each epoch builds a new tree and merges up to a maximum height. The tree's boxes stay fixed while
centres move, so the search radius is increased by the maximum drift of a centre from its leaf.

Reference: the generic algorithm in Müllner (2011), "Modern hierarchical, agglomerative clustering
algorithms".
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.hierarchy.dendrogram import Merges, allocate_merges
from geogroup.algorithms.hierarchy.merge_costs import find_offset, merge_centers
from geogroup.algorithms.hierarchy.merge_queue import (
    MergeQueue,
    create_epoch_queue,
    has_clusters,
    pop_cluster,
    push_cluster,
)
from geogroup.algorithms.neighbors.distance_bounds import (
    get_position,
    measure_min_to_node,
    measure_to_point,
)
from geogroup.algorithms.neighbors.tree import Tree, allocate_stack, build_tree, find_point_leaves
from geogroup.algorithms.neighbors.tree_traversal import pop_next_node, push_children
from geogroup.algorithms.runtime.jit import inline, kernel, long_kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import run_chunks

_CLUSTERS_PER_CHUNK = 8192


class _Epoch(NamedTuple):
    """The clusters in tree order. One that was merged into another has weight 0 and infinite x."""

    centers: Coords
    weights: FloatArray
    representative: IntArray  # the index of one of the cluster's points
    leaf: IntArray
    neighbor: IntArray  # the nearest cluster at the last search
    neighbor_weight: FloatArray  # its weight at that time; a difference reveals a later merge


def merge_centroids(tree: Tree, weights: FloatArray) -> Merges:
    """Return the centroid linkage of the tree's unique points, in merge order.

    Each merge joins the closest pair of centres, so heights can decrease. Typically O(n log n)
    time; O(n) memory.
    """
    merges = allocate_merges(len(weights) - 1)
    n_merges = 0
    centers = tuple(axis - find_offset(axis) for axis in tree.coords)
    representative = np.arange(len(weights))
    while len(weights) > 1:
        epoch = _run_epoch(centers, weights, representative, merges, n_merges)
        active = np.flatnonzero(epoch.weights)
        n_merges += len(weights) - len(active)
        centers = tuple(axis[active] for axis in epoch.centers)
        weights = epoch.weights[active]
        representative = epoch.representative[active]
    return merges


def _run_epoch(
    centers: Coords, weights: FloatArray, representative: IntArray, merges: Merges, n_merges: int
) -> _Epoch:
    """Write one epoch's merges to ``merges`` from index ``n_merges``. Return its final state."""
    n_clusters = len(weights)
    tree = build_tree(centers)
    epoch = _Epoch(
        centers=tuple(axis.copy() for axis in tree.coords),
        weights=weights[tree.rows],
        representative=representative[tree.rows],
        leaf=find_point_leaves(tree),
        neighbor=np.empty(n_clusters, np.int64),
        neighbor_weight=np.empty(n_clusters),
    )
    costs = np.empty(n_clusters)

    def search_chunk(chunk: slice) -> None:
        _initialize_neighbors(tree, epoch, chunk.start, chunk.stop, allocate_stack(), costs)

    run_chunks(search_chunk, n_clusters, _CLUSTERS_PER_CHUNK)
    queue = create_epoch_queue(np.arange(n_clusters), costs)
    _merge_pairs(tree, epoch, queue, allocate_stack(), merges, n_merges)
    return epoch


@kernel
@row_cost(12)
def _initialize_neighbors(
    tree: Tree, epoch: _Epoch, start: int, stop: int, stack: IntArray, costs: FloatArray
) -> None:
    """Store the nearest neighbour of clusters ``start:stop``, and its squared distance."""
    for cluster in range(start, stop):
        costs[cluster] = _update_neighbor(tree, epoch, cluster, np.inf, 0.0, stack)


@long_kernel
@row_cost(10)
def _merge_pairs(
    tree: Tree, epoch: _Epoch, queue: MergeQueue, stack: IntArray, merges: Merges, n_merges: int
) -> None:
    """Merge the closest pair of clusters while its squared distance is below ``queue.max_cost``."""
    max_drift = 0.0
    while has_clusters(queue):
        cluster, cost = pop_cluster(queue)
        if epoch.weights[cluster] == 0:
            continue
        other = epoch.neighbor[cluster]
        if epoch.weights[other] == epoch.neighbor_weight[cluster]:
            merges.first[n_merges] = epoch.representative[cluster]
            merges.second[n_merges] = epoch.representative[other]
            merges.heights[n_merges] = math.sqrt(cost)
            n_merges += 1
            merge_centers(epoch.centers, epoch.weights, cluster, other, cluster)
            epoch.weights[other] = 0.0
            epoch.centers[0][other] = np.inf
            position = get_position(epoch.centers, cluster)
            squared_drift = measure_min_to_node(tree, position, epoch.leaf[cluster])
            max_drift = max(max_drift, math.sqrt(squared_drift))
        cost = _update_neighbor(tree, epoch, cluster, queue.max_cost, max_drift, stack)
        push_cluster(queue, cluster, cost)


@inline
def _update_neighbor(
    tree: Tree, epoch: _Epoch, cluster: int, cost: float, max_drift: float, stack: IntArray
) -> float:
    """Store the nearest neighbour of ``cluster``, and return its squared distance.

    If no squared distance is below ``cost``, return ``cost``.
    """
    position = get_position(epoch.centers, cluster)
    neighbor = cluster
    squared_radius = np.inf
    node = searched_node = epoch.leaf[unsigned(cluster)]
    top = 0
    while node >= 0:
        if measure_min_to_node(tree, position, node) >= squared_radius:
            pass
        elif tree.right[unsigned(node)]:
            top = push_children(tree, position, node, stack, top)
        else:
            for other in range(tree.start[unsigned(node)], tree.stop[unsigned(node)]):
                other_cost = measure_to_point(epoch.centers, position, other, None)
                other_cost = other_cost if other != cluster else np.inf
                neighbor = other if other_cost < cost else neighbor
                cost = other_cost if other_cost < cost else cost
            squared_radius = (math.sqrt(cost) + max_drift) ** 2
        node, top, searched_node = pop_next_node(
            tree, position, squared_radius, stack, top, searched_node
        )
    epoch.neighbor[cluster] = neighbor
    epoch.neighbor_weight[cluster] = epoch.weights[neighbor]
    return cost
