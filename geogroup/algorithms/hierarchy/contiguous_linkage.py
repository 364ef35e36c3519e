"""Contiguity-constrained linkage in any dimension: only clusters adjacent in a graph can merge.

A queue contains each cluster, keyed by the height of its lowest merge at its last search. Of two
adjacent clusters, the newer was searched while the other existed. So the first in the queue has the
lowest merge, unless its neighbour has changed since that search, which makes it *stale*.

Ward's and centroid linkage use cluster means. The others pass ``distances``, and numba removes the
branches for an argument that is None.

Between the epochs of ``merge_queue``, all stale clusters are searched in the order of their nodes,
which has cache locality.

Reference: the full-order linkages in Guo (2008), "Regionalization with dynamically constrained
agglomerative clustering and partitioning (REDCAP)".
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_codes
from geogroup.algorithms.arrays.point_matrix import compute_squared_distance
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import find_root
from geogroup.algorithms.hierarchy.contiguous_distances import (
    PAIRWISE_LINKAGES,
    EdgeDistances,
    combine_edges,
    compute_max_diameter,
    create_edge_distances,
    get_edge_cost,
    merge_rows,
    register_edge,
)
from geogroup.algorithms.hierarchy.dendrogram import Merges, allocate_merges
from geogroup.algorithms.hierarchy.linkage_formulas import combine_means, compute_ward_cost
from geogroup.algorithms.hierarchy.merge_queue import (
    MergeQueue,
    create_epoch_queue,
    create_queue,
    has_clusters,
    pop_cluster,
    push_cluster,
)
from geogroup.algorithms.neighbors.unique_points import argsort_rows
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned

# Ctrl-C takes effect between batches of about this many edge visits and distance evaluations.
_OPERATIONS_PER_BATCH = 5_000_000
_NODE_BITS = 32


class _Regions(NamedTuple):
    """Clusters as disjoint sets of graph nodes. Arrays indexed by node are valid at the roots.

    Each node has a *segment* of ``targets``. A cluster's adjacency list is a linked list of the
    segments of some of its nodes, from that of its root.
    """

    parents: IntArray
    means: FloatArray
    sizes: FloatArray  # 0 for a cluster that was merged into another
    is_ward: bool
    targets: IntArray  # a node in each adjacent cluster
    segment_starts: IntArray
    segment_stops: IntArray  # of the entries in use
    next_segment: IntArray  # or -1
    last_search_id: IntArray  # the last search that evaluated this cluster
    best_neighbor: IntArray  # the adjacent cluster with the lowest merge at the last search
    best_neighbor_size: FloatArray  # its size at that time; a difference reveals a later merge
    best_height: FloatArray
    second_height: FloatArray  # of the lowest merge with any other neighbour


def merge_contiguous_clusters(
    coords: Coords, row_nodes: IntArray, pairs: IntArray, linkage: str, p: float
) -> tuple[Merges, float]:
    """Return the merges of a connected graph's nodes, in merge order, and the maximum diameter.

    Row ``i`` belongs to node ``row_nodes[i]``, and the (2, m) ``pairs`` have each edge once. The
    diameter is the maximum distance between the rows of one node for complete linkage, and 0
    otherwise. Each merge is the lowest between adjacent clusters, so heights can decrease. Single,
    complete and average linkage evaluate O(n²) distances. Memory is linear in rows and edges.
    """
    counts = np.bincount(row_nodes)
    merges = allocate_merges(len(counts) - 1)
    if len(counts) == 1 and linkage != "complete":
        return merges, 0.0
    points = _sort_rows_by_node(coords, row_nodes, counts)
    regions = _create_regions(points, counts, pairs, linkage == "ward")
    distances, max_diameter = None, 0.0
    if linkage in PAIRWISE_LINKAGES:
        edge_ids = np.lexsort((pairs[::-1].ravel(), pairs.ravel())) % pairs.shape[1]
        distances = create_edge_distances(points, regions.sizes, pairs, edge_ids, linkage, p)
        if linkage == "complete":
            max_diameter = compute_max_diameter(distances)

    n_merges = search_id = 0

    def run_queue(queue: MergeQueue) -> None:
        nonlocal n_merges, search_id
        while has_clusters(queue):
            n_merges, search_id = _run_batch(queue, regions, distances, merges, n_merges, search_id)

    active = np.arange(len(counts))
    while len(active) > 1:
        # With this max_cost nothing merges, and the stale clusters are searched.
        run_queue(create_queue(active, np.zeros(len(active)), max_cost=0.0))
        run_queue(create_epoch_queue(active, regions.best_height[active]))
        active = active[regions.sizes[active] > 0]
    return merges, max_diameter


def _sort_rows_by_node(coords: Coords, row_nodes: IntArray, counts: IntArray) -> FloatArray:
    """Return the matrix of the rows, sorted so that sums by node are independent of row order."""
    points = np.column_stack(coords)
    order = argsort_codes(row_nodes)
    shared = np.flatnonzero(np.repeat(counts > 1, counts))
    rows = order[shared]
    rows = rows[argsort_rows(points.take(rows, axis=0))]
    order[shared] = rows[argsort_codes(row_nodes[rows])]
    return points.take(order, axis=0)


def _create_regions(
    points: FloatArray, counts: IntArray, pairs: IntArray, is_ward: bool
) -> _Regions:
    """Return a stale cluster for each node. Its means can share the memory of ``points``."""
    n_nodes = len(counts)
    means = points
    if n_nodes < len(points):
        means = np.add.reduceat(points, counts.cumsum() - counts) / counts[:, None]
    segment_starts = np.append(0, np.bincount(pairs.ravel(), minlength=n_nodes).cumsum())
    keys = pairs << _NODE_BITS
    keys |= pairs[::-1]
    targets = keys.ravel()
    targets.sort()
    targets &= (1 << _NODE_BITS) - 1
    return _Regions(
        parents=np.arange(n_nodes),
        means=means,
        sizes=counts.astype(np.float64),
        is_ward=is_ward,
        targets=targets,
        segment_starts=segment_starts,
        segment_stops=segment_starts[1:].copy(),
        next_segment=np.full(n_nodes, -1),
        last_search_id=np.zeros(n_nodes, np.int64),
        best_neighbor=np.arange(n_nodes),
        best_neighbor_size=np.zeros(n_nodes),
        best_height=np.empty(n_nodes),
        second_height=np.zeros(n_nodes),
    )


@kernel
@row_cost(lambda distances: 8 + (0 if distances is None else len(distances.points) / 8))
def _run_batch(
    queue: MergeQueue,
    regions: _Regions,
    distances: EdgeDistances | None,
    merges: Merges,
    n_merges: int,
    search_id: int,
) -> tuple[int, int]:
    """Merge or search the clusters of ``queue``. Return the new ``n_merges`` and ``search_id``."""
    n_operations = 0
    while has_clusters(queue) and n_operations < _OPERATIONS_PER_BATCH:
        cluster, height = pop_cluster(queue)
        if regions.sizes[cluster] == 0:
            continue
        other = regions.best_neighbor[cluster]
        if regions.sizes[other] == regions.best_neighbor_size[cluster]:
            if height >= queue.max_cost:
                continue
            merges.first[n_merges], merges.second[n_merges] = cluster, other
            merges.heights[n_merges] = height
            n_merges += 1
            if distances is None:
                _merge_means(regions, cluster, other)
            else:
                n_operations += _merge_distances(regions, distances, cluster, other)
            _merge_regions(regions, cluster, other)
        elif height < queue.max_cost <= regions.second_height[cluster]:
            continue  # no unchanged neighbour is low enough, so the next epoch can search it
        search_id += 1
        n_operations += _update_best_neighbor(regions, distances, cluster, search_id)
        push_cluster(queue, cluster, regions.best_height[cluster])
    return n_merges, search_id


@inline
def _update_best_neighbor(
    regions: _Regions, distances: EdgeDistances | None, cluster: int, search_id: int
) -> int:
    """Store the lowest merge of ``cluster``, and return its number of neighbours.

    This also compacts its adjacency list, which removes self-loops and parallel edges.
    """
    targets, starts, stops = regions.targets, regions.segment_starts, regions.segment_stops
    size = regions.sizes[cluster]
    min_cost = second_cost = np.inf
    best_neighbor, n_neighbors = cluster, 0
    regions.last_search_id[cluster] = search_id
    segment = output_segment = cluster
    output_entry = starts[cluster]
    while segment >= 0:
        for entry in range(starts[segment], stops[segment]):
            other = find_root(regions.parents, targets[unsigned(entry)])
            if regions.last_search_id[unsigned(other)] == search_id:
                continue
            regions.last_search_id[unsigned(other)] = search_id
            if output_entry == starts[unsigned(output_segment + 1)]:
                stops[output_segment] = output_entry
                output_segment = regions.next_segment[output_segment]
                output_entry = starts[output_segment]
            targets[unsigned(output_entry)] = other
            other_size = regions.sizes[unsigned(other)]
            if distances is None:
                cost = compute_squared_distance(regions.means, cluster, regions.means, other)
                if regions.is_ward:
                    cost = compute_ward_cost(size, other_size, cost)
            else:
                cost = get_edge_cost(distances, entry, size * other_size)
                distances.edge_ids[output_entry] = distances.edge_ids[entry]
            best_neighbor = other if cost < min_cost else best_neighbor
            higher_cost = min_cost if cost < min_cost else cost
            second_cost = higher_cost if higher_cost < second_cost else second_cost
            min_cost = cost if cost < min_cost else min_cost
            output_entry += 1
            n_neighbors += 1
        segment = regions.next_segment[segment]
    stops[output_segment], regions.next_segment[output_segment] = output_entry, -1
    regions.best_neighbor[cluster] = best_neighbor
    regions.best_neighbor_size[cluster] = regions.sizes[best_neighbor]
    regions.best_height[cluster] = math.sqrt(min_cost) if distances is None else min_cost
    regions.second_height[cluster] = math.sqrt(second_cost) if distances is None else second_cost
    return n_neighbors


@inline
def _merge_distances(regions: _Regions, distances: EdgeDistances, cluster: int, other: int) -> int:
    """Update ``distances`` for a merge, and return the number of pairs of rows evaluated."""
    n_row_pairs = 0
    for step in range(4):  # register the edges of both clusters, and then combine them
        segment = other if step % 2 else cluster
        while segment >= 0:
            for entry in range(regions.segment_starts[segment], regions.segment_stops[segment]):
                neighbor = find_root(regions.parents, regions.targets[entry])
                if step < 2:
                    register_edge(distances, entry, step, neighbor)
                else:
                    n_row_pairs += combine_edges(distances, cluster, other, neighbor)
            segment = regions.next_segment[segment]
    merge_rows(distances, cluster, other)
    return n_row_pairs


@inline
def _merge_means(regions: _Regions, cluster: int, other: int) -> None:
    """Include the mean of ``other`` in that of ``cluster``."""
    means = regions.means
    fraction = regions.sizes[other] / (regions.sizes[cluster] + regions.sizes[other])
    for axis in range(means.shape[1]):
        means[cluster, axis] = combine_means(means[cluster, axis], means[other, axis], fraction)


@inline
def _merge_regions(regions: _Regions, cluster: int, other: int) -> None:
    """Add the adjacency list and the size of ``other`` to those of ``cluster``."""
    segment = cluster
    while regions.next_segment[segment] >= 0:
        segment = regions.next_segment[segment]
    regions.next_segment[segment] = other
    regions.sizes[cluster] += regions.sizes[other]
    regions.parents[other] = cluster
    regions.sizes[other] = 0.0
