"""The single, complete or average linkage distance between adjacent clusters, cached on the edges.

A distance covers all members of both clusters, not only the adjacent ones. With the cache, each
pair of rows is evaluated at most once.
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import find_root, union_sets
from geogroup.algorithms.neighbors.distance_bounds import accumulate_axis
from geogroup.algorithms.runtime.jit import inline, long_kernel, row_cost, unsigned

PAIRWISE_LINKAGES = ("single", "complete", "average")
_SINGLE, _COMPLETE, _AVERAGE = range(3)


class EdgeDistances(NamedTuple):
    """The rows of each cluster, and the distance on each undirected edge."""

    points: FloatArray  # the rows, sorted by node
    next_row: IntArray  # a cluster's rows form a circular linked list
    first_row: IntArray
    sizes: FloatArray  # by cluster
    method: int
    p: float | None
    edge_ids: IntArray  # the undirected edge of each entry of the adjacency lists
    edge_parents: IntArray  # a union-find structure, in which parallel edges are one set
    values: FloatArray  # at its roots: the minimum, maximum or sum over all pairs of rows
    edge_to: IntArray  # workspace: the edge from either merging cluster to each neighbour, or -1


def create_edge_distances(
    points: FloatArray,
    sizes: FloatArray,
    pairs: IntArray,
    edge_ids: IntArray,
    linkage: str,
    p: float,
) -> EdgeDistances:
    """Measure the (2, m) ``pairs`` of nodes. ``sizes`` is shared, and the caller updates it."""
    first_row = (sizes.cumsum() - sizes).astype(np.int64)
    next_row = np.arange(1, len(points) + 1)
    next_row[first_row - 1] = np.roll(first_row, 1)
    distances = EdgeDistances(
        points=points,
        next_row=next_row,
        first_row=first_row,
        sizes=sizes,
        method=PAIRWISE_LINKAGES.index(linkage),
        p=None if p == 2 else p,
        edge_ids=edge_ids,
        edge_parents=np.arange(pairs.shape[1]),
        values=np.empty(pairs.shape[1]),
        edge_to=np.full((len(sizes), 2), -1),
    )
    _measure_pairs(distances, pairs[0].copy(), pairs[1].copy(), distances.values)
    return distances


def compute_max_diameter(distances: EdgeDistances) -> float:
    """Return the maximum distance between the rows of one node, given complete linkage."""
    nodes = np.arange(len(distances.sizes))
    diameters = np.empty(len(nodes))
    _measure_pairs(distances, nodes, nodes, diameters)
    return float(diameters.max())


@inline
def get_edge_cost(distances: EdgeDistances, entry: int, n_row_pairs: float) -> float:
    """Return the linkage distance on an ``entry`` of the adjacency lists."""
    value = distances.values[find_root(distances.edge_parents, distances.edge_ids[entry])]
    return value / n_row_pairs if distances.method == _AVERAGE else value


@inline
def register_edge(distances: EdgeDistances, entry: int, side: int, neighbor: int) -> None:
    """Record that ``entry`` joins the first or second ``side`` of a merge to ``neighbor``."""
    distances.edge_to[neighbor, side] = find_root(distances.edge_parents, distances.edge_ids[entry])


@inline
def combine_edges(distances: EdgeDistances, cluster: int, other: int, neighbor: int) -> int:
    """Unite the edges registered for ``neighbor``, with its distance to the merged cluster.

    Return the number of pairs of rows that were evaluated.
    """
    edge = max(distances.edge_to[neighbor, 0], distances.edge_to[neighbor, 1])
    other_edge = min(distances.edge_to[neighbor, 0], distances.edge_to[neighbor, 1])
    nonadjacent = cluster if distances.edge_to[neighbor, 0] < 0 else other
    distances.edge_to[neighbor, 0] = distances.edge_to[neighbor, 1] = -1
    if edge < 0 or (neighbor == cluster) | (neighbor == other):
        return 0
    value, n_row_pairs = distances.values[edge], 0
    if other_edge < 0:
        other_value = _aggregate_distances(distances, nonadjacent, neighbor)
        n_row_pairs = int(distances.sizes[nonadjacent] * distances.sizes[neighbor])
    else:
        other_value = distances.values[other_edge]
        edge, _ = union_sets(distances.edge_parents, edge, other_edge)
    distances.values[edge] = _combine_distances(distances.method, value, other_value)
    return n_row_pairs


@inline
def merge_rows(distances: EdgeDistances, cluster: int, other: int) -> None:
    """Join the row lists of ``cluster`` and ``other``."""
    next_row = distances.next_row
    row, other_row = distances.first_row[cluster], distances.first_row[other]
    next_row[row], next_row[other_row] = next_row[other_row], next_row[row]


@long_kernel
@row_cost(lambda distances: 6 * float(distances.sizes.max()))
def _measure_pairs(
    distances: EdgeDistances, first: IntArray, second: IntArray, values: FloatArray
) -> None:
    """Fill ``values`` with the aggregate distance between each pair of nodes."""
    for pair in range(len(values)):
        values[pair] = _aggregate_distances(distances, first[pair], second[pair])


@inline
def _combine_distances(method: int, distance: float, other_distance: float) -> float:
    if method == _AVERAGE:
        return distance + other_distance
    return min(distance, other_distance) if method == _SINGLE else max(distance, other_distance)


@inline
def _aggregate_distances(distances: EdgeDistances, cluster: int, other: int) -> float:
    """Return the minimum, maximum or sum of the distances between the rows of two clusters."""
    points, next_row, method, p = (
        distances.points,
        distances.next_row,
        distances.method,
        distances.p,
    )
    aggregate = np.inf if method == _SINGLE else 0.0
    row, other_row = distances.first_row[cluster], distances.first_row[other]
    for _ in range(int(distances.sizes[cluster])):
        for _ in range(int(distances.sizes[other])):
            squared_distance = 0.0
            for axis in range(points.shape[1]):
                offset = points[unsigned(row), axis] - points[unsigned(other_row), axis]
                squared_distance = accumulate_axis(squared_distance, offset, p)
            aggregate = _combine_distances(method, aggregate, math.sqrt(squared_distance))
            other_row = next_row[unsigned(other_row)]
        row = next_row[unsigned(row)]
    return aggregate
