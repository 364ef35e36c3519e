"""Average linkage (UPGMA): the weighted mean distance between the points of two clusters.

Every pair of points contributes to the height of one merge, so the time is O(n²). Small clusters
are compared directly. Once few enough clusters remain for a distance matrix of O(n) size, one pass
over all pairs fills the matrix, and each later merge only averages two of its rows.

Reference: Sokal and Michener (1958), "A statistical method for evaluating systematic
relationships".
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.hierarchy.linkage_formulas import combine_means
from geogroup.algorithms.neighbors.distance_bounds import Position, get_position, measure_to_point
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import run_tasks

# The number of points that are compared with a cluster at a time. They fit in the L1 cache.
BLOCK_SIZE = 1024


class MemberLists(NamedTuple):
    """Each cluster's points, as a linked list of ``length`` points from ``head`` to ``tail``."""

    next_point: IntArray
    head: IntArray
    tail: IntArray
    length: IntArray
    distance_matrix: FloatArray  # mean distances; empty before ``add_distance_matrix``
    matrix_row: IntArray  # each cluster's row in ``distance_matrix``
    row_weights: FloatArray  # the weight of each row's cluster


def create_member_lists(n_points: int) -> MemberLists:
    """Return a singleton list for each point."""
    head, tail, length, matrix_row = np.empty((4, 2 * n_points), np.int64)
    head[:n_points] = tail[:n_points] = np.arange(n_points)
    length[:n_points] = 1
    return MemberLists(
        next_point=np.zeros(n_points, np.int64),
        head=head,
        tail=tail,
        length=length,
        distance_matrix=np.empty((0, 0)),
        matrix_row=matrix_row,
        row_weights=np.empty(0),
    )


def compute_max_matrix_rows(n_points: int) -> int:
    """Return the number of clusters whose distance matrix takes 288 bytes per point."""
    return 6 * math.isqrt(n_points)


def add_distance_matrix(
    members: MemberLists, coords: Coords, weights: FloatArray, p: float | None, active: IntArray
) -> MemberLists:
    """Return ``members`` with the matrix of mean distances between the ``active`` clusters."""
    starts = np.append(0, np.cumsum(members.length[active]))
    order = np.empty(starts[-1], np.int64)
    _order_points_by_cluster(order, members, active, starts)
    ordered_coords = tuple(axis[order] for axis in coords)
    ordered_weights = weights[order]
    matrix = np.zeros((len(active), len(active)))

    def fill_row(row: int) -> None:
        block_sums = np.empty(BLOCK_SIZE)
        _sum_row_distances(ordered_coords, ordered_weights, p, starts, row, block_sums, matrix[row])
        matrix[row + 1 :, row] = matrix[row, row + 1 :]

    run_tasks(fill_row, range(len(active)))
    matrix /= weights[active]
    matrix /= weights[active, None]
    members.matrix_row[active] = np.arange(len(active))
    return members._replace(distance_matrix=matrix, row_weights=weights[active])


@inline
def merge_member_lists(members: MemberLists, cluster: int, other: int, merged: int) -> None:
    """Concatenate two clusters' lists as that of ``merged``, and update the distance matrix."""
    members.next_point[members.tail[cluster]] = members.head[other]
    members.head[merged], members.tail[merged] = members.head[cluster], members.tail[other]
    members.length[merged] = members.length[cluster] + members.length[other]
    if len(members.distance_matrix):
        matrix, weights = members.distance_matrix, members.row_weights
        row, other_row = members.matrix_row[cluster], members.matrix_row[other]
        members.matrix_row[merged] = row
        weights[row] += weights[other_row]
        other_fraction = weights[other_row] / weights[row]
        for column in range(len(matrix)):
            mean = combine_means(matrix[row, column], matrix[other_row, column], other_fraction)
            matrix[row, column] = matrix[column, row] = mean


@inline
def compute_mean_distance(
    members: MemberLists,
    coords: Coords,
    weights: FloatArray,
    p: float | None,
    cluster: int,
    other: int,
    block_coords: Coords,
    block_sums: FloatArray,
) -> float:
    """Return the weighted mean distance over all pairs of points from ``cluster`` and ``other``.

    ``block_coords`` and ``block_sums`` are workspace arrays of length ``BLOCK_SIZE``.
    """
    if len(members.distance_matrix):
        return members.distance_matrix[members.matrix_row[cluster], members.matrix_row[other]]
    if members.length[cluster] > members.length[other]:
        cluster, other = other, cluster
    total = 0.0
    other_point = members.head[other]
    for n_processed in range(0, members.length[other], BLOCK_SIZE):
        size = min(BLOCK_SIZE, members.length[other] - n_processed)
        block_head = other_point
        for index in range(size):
            for axis in range(len(coords)):
                block_coords[axis][unsigned(index)] = coords[axis][unsigned(other_point)]
            block_sums[unsigned(index)] = 0.0
            other_point = members.next_point[unsigned(other_point)]
        point = members.head[cluster]
        for _ in range(members.length[cluster]):
            position = get_position(coords, point)
            _accumulate_distances(block_coords, 0, size, position, weights[point], p, block_sums)
            point = members.next_point[unsigned(point)]
        point = block_head
        for index in range(size):
            total += block_sums[unsigned(index)] * weights[unsigned(point)]
            point = members.next_point[unsigned(point)]
    return total / (weights[cluster] * weights[other])


@inline
def _accumulate_distances(
    coords: Coords,
    start: int,
    size: int,
    position: Position,
    weight: float,
    p: float | None,
    block_sums: FloatArray,
) -> None:
    """Add the weighted distances from ``position`` to ``size`` points to ``block_sums``.

    With a separate sum per point, the loop vectorises without reordering any additions.
    """
    for index in range(size):
        distance = math.sqrt(measure_to_point(coords, position, start + index, p))
        block_sums[unsigned(index)] += weight * distance


@kernel
@row_cost(0.2)
def _order_points_by_cluster(
    order: IntArray, members: MemberLists, active: IntArray, starts: IntArray
) -> None:
    """Write the points of cluster ``active[i]`` to ``order[starts[i]:starts[i + 1]]``."""
    for row in range(len(active)):
        point = members.head[active[row]]
        for index in range(starts[row], starts[row + 1]):
            order[index] = point
            point = members.next_point[point]


@kernel
@row_cost(lambda starts, row: 0.2 * float(starts[row + 1] - starts[row]))
def _sum_row_distances(
    coords: Coords,
    weights: FloatArray,
    p: float | None,
    starts: IntArray,
    row: int,
    block_sums: FloatArray,
    totals: FloatArray,
) -> None:
    """Add the weighted distances between clusters ``row`` and ``j`` to ``totals[j]``, for j > row.

    Cluster ``j`` consists of the points ``starts[j]:starts[j + 1]``.
    """
    column = row + 1
    for start in range(starts[row + 1], len(weights), BLOCK_SIZE):
        size = min(BLOCK_SIZE, len(weights) - start)
        for index in range(size):
            block_sums[index] = 0.0
        for point in range(starts[row], starts[row + 1]):
            position = get_position(coords, point)
            _accumulate_distances(coords, start, size, position, weights[point], p, block_sums)
        segment_start = start
        while segment_start < start + size:
            segment_stop = min(starts[column + 1], start + size)
            total = 0.0
            for other in range(segment_start, segment_stop):
                total += block_sums[unsigned(other - start)] * weights[unsigned(other)]
            totals[column] += total
            column += segment_stop == starts[column + 1]
            segment_start = segment_stop
