"""Reduce the number of clusters under a radius constraint, by greedy removal.

A cluster is removed if its neighbours can absorb its points and still satisfy all constraints. A
trial runs Lloyd's algorithm on those neighbours. As in ``transport``, a point goes to the centre
with the lowest squared distance plus potential, so clusters stay convex. The potential of a wide
cluster rises, which passes its outer points to narrower ones.
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import filter_groups
from geogroup.algorithms.arrays.point_matrix import compute_squared_distance, copy_row
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.assignment.cluster_graph import build_sparse_graph
from geogroup.algorithms.assignment.covering import CELL_FRACTION
from geogroup.algorithms.assignment.transport import Allocations, create_plan
from geogroup.algorithms.graph.adjacency import Graph
from geogroup.algorithms.kmeans.lloyd_steps import update_centers
from geogroup.algorithms.runtime.jit import inline, kernel, long_kernel, row_cost, unsigned

_MAX_ROUNDS = 6
_MAX_ITERATIONS = 30
_MAX_STALLED_ITERATIONS = 4
# A trial ends if a squared distance exceeds this multiple of the squared radius.
_MAX_REPAIRABLE_RATIO = 2.0
# Each iteration adds this fraction of a cluster's excess squared radius to its potential.
_POTENTIAL_STEP = 0.6
# A negative excess is limited to this fraction of the squared radius.
_MAX_SLACK_FRACTION = 0.25
# Ctrl-C takes effect between batches of clusters that contain about this many points.
_POINTS_PER_BATCH = 100_000


class PruningConstraints(NamedTuple):
    """The constraints that every modified cluster must satisfy."""

    squared_radius: float
    min_weight: float
    max_weight: float
    semi_axes: FloatArray  # of the ellipsoid that centres lie on, if any


class _Clusters(NamedTuple):
    points: FloatArray
    weights: FloatArray  # of the points; positive
    labels: IntArray
    centers: FloatArray
    first_member: IntArray  # -1 once a cluster is removed
    next_member: IntArray
    graph: Graph


class _Neighborhood(NamedTuple):
    """Buffers for one cluster's neighbours, and for its points and theirs."""

    cluster_indices: IntArray
    centers: FloatArray
    shifts: FloatArray
    potentials: FloatArray
    squared_radii: FloatArray
    point_indices: IntArray
    points: FloatArray
    weights: FloatArray
    labels: IntArray


def prune_clusters(
    points: FloatArray,
    weights: FloatArray,
    labels: IntArray,
    constraints: PruningConstraints,
    min_clusters: int,
) -> IntArray:
    """Return the labels after removing clusters, smallest first, down to ``min_clusters``.

    Clusters that satisfy ``constraints`` still do afterwards. A round tries each cluster once, in
    O(n) time if clusters have a bounded number of neighbours.
    """
    labels = labels.copy()
    n_points, n_axes = points.shape
    n_clusters = int(labels.max()) + 1
    point_indices, next_member = np.arange(n_points), np.empty_like(labels)
    neighborhood = _Neighborhood(
        cluster_indices=np.empty(n_clusters, np.int64),
        centers=np.empty((n_clusters, n_axes)),
        shifts=np.empty((n_clusters, n_axes + 1)),
        potentials=np.empty(n_clusters),
        squared_radii=np.empty(n_clusters),
        point_indices=np.empty_like(labels),
        points=np.empty_like(points),
        weights=np.empty(n_points),
        labels=np.empty_like(labels),
    )
    for _ in range(_MAX_ROUNDS):
        if n_clusters <= min_clusters:
            break
        allocations = Allocations(point_indices, weights, labels)
        centers = create_plan(points, allocations, n_clusters).centers
        clusters = _Clusters(
            points=points,
            weights=weights,
            labels=labels,
            centers=centers,
            first_member=np.full(n_clusters, -1),
            next_member=next_member,
            graph=build_sparse_graph(centers, n_points, constraints.semi_axes),
        )
        _build_member_lists(clusters)
        order = np.bincount(labels).argsort(kind="stable")
        n_removable = n_clusters - min_clusters
        batch_size = n_clusters * _POINTS_PER_BATCH // n_points + 1
        for start in range(0, n_clusters, batch_size):
            batch = order[start : start + batch_size]
            n_removable = _remove_clusters(clusters, neighborhood, constraints, batch, n_removable)
        is_kept = clusters.first_member >= 0
        labels = filter_groups(labels, is_kept)
        n_clusters = min_clusters + n_removable
        if n_clusters > 0.99 * len(is_kept):
            break
    return labels


@kernel
@row_cost(0.3)
def _build_member_lists(clusters: _Clusters) -> None:
    """Build a linked list of each cluster's points."""
    for point in range(len(clusters.labels)):
        _link_member(clusters, point, clusters.labels[point])


@inline
def _link_member(clusters: _Clusters, point: int, cluster: int) -> None:
    clusters.labels[point] = cluster
    clusters.next_member[point] = clusters.first_member[cluster]
    clusters.first_member[cluster] = point


@long_kernel
@row_cost(150)
def _remove_clusters(
    clusters: _Clusters,
    neighborhood: _Neighborhood,
    constraints: PruningConstraints,
    candidates: IntArray,
    n_removable: int,
) -> int:
    """Remove up to ``n_removable`` of the ``candidates``. Return how many more may be removed."""
    graph, centers = clusters.graph, clusters.centers
    max_squared_distance = 9 * constraints.squared_radius  # neighbours are within three radii
    for cluster in candidates:
        n_neighbors = 0
        for edge in range(graph.starts[cluster], graph.starts[cluster + 1]):
            neighbor = graph.target[edge]
            squared_distance = compute_squared_distance(centers, cluster, centers, neighbor)
            if clusters.first_member[neighbor] >= 0 and squared_distance <= max_squared_distance:
                neighborhood.cluster_indices[n_neighbors] = neighbor
                copy_row(centers, neighbor, neighborhood.centers, n_neighbors)
                neighborhood.potentials[n_neighbors] = 0.0
                n_neighbors += 1
        if n_removable == 0 or n_neighbors == 0:
            continue
        neighborhood.cluster_indices[n_neighbors] = cluster
        # Most trials fail, and a trial on cells finds that out in far less time.
        cell_size = CELL_FRACTION**2 * constraints.squared_radius
        while True:
            n_points, is_exact = _gather_members(clusters, neighborhood, n_neighbors + 1, cell_size)
            is_valid = _fit_neighborhood(neighborhood, constraints, n_points, n_neighbors)
            if is_exact or not is_valid:
                break
            cell_size = -1.0
        if not is_valid:
            continue
        n_removable -= 1
        clusters.first_member[cluster] = -1
        for index in range(n_neighbors):
            neighbor = neighborhood.cluster_indices[index]
            clusters.first_member[neighbor] = -1
            copy_row(neighborhood.centers, index, centers, neighbor)
        for index in range(n_points):
            neighbor = neighborhood.cluster_indices[neighborhood.labels[index]]
            _link_member(clusters, neighborhood.point_indices[index], neighbor)
    return n_removable


@inline
def _gather_members(
    clusters: _Clusters, neighborhood: _Neighborhood, n_clusters: int, cell_size: float
) -> tuple[int, bool]:
    """Copy the points of the first ``n_clusters`` of ``cluster_indices`` to the neighbourhood.

    Consecutive points within the squared distance ``cell_size`` of the first are merged into their
    mean. Return the number of entries, and whether no points were merged.
    """
    points, means, weights = clusters.points, neighborhood.points, neighborhood.weights
    cell = -1
    is_exact = True
    for index in range(n_clusters):
        point = first_point = clusters.first_member[neighborhood.cluster_indices[index]]
        while point >= 0:
            weight = clusters.weights[unsigned(point)]
            squared_distance = compute_squared_distance(points, point, points, first_point)
            if point == first_point or squared_distance > cell_size:
                cell, first_point = cell + 1, point
                neighborhood.point_indices[cell], weights[cell] = point, weight
                copy_row(points, point, means, cell)
            else:
                is_exact = False
                weights[cell] += weight
                fraction = weight / weights[cell]
                for axis in range(points.shape[1]):
                    means[cell, axis] += fraction * (points[point, axis] - means[cell, axis])
            point = clusters.next_member[unsigned(point)]
    return cell + 1, is_exact


@inline
def _fit_neighborhood(
    neighborhood: _Neighborhood, constraints: PruningConstraints, n_points: int, n_clusters: int
) -> bool:
    """Run Lloyd's algorithm, and return whether it satisfies ``constraints``.

    It stops as soon as it does, or when the maximum distance to a centre no longer decreases.
    """
    points, weights = neighborhood.points, neighborhood.weights[:n_points]
    centers = neighborhood.centers[:n_clusters]
    labels, shifts = neighborhood.labels, neighborhood.shifts
    potentials, squared_radii = neighborhood.potentials, neighborhood.squared_radii
    squared_radius = constraints.squared_radius
    best_maximum, n_stalled_iterations = np.inf, 0
    for _ in range(_MAX_ITERATIONS):
        for point in range(n_points):
            min_cost, nearest = np.inf, 0
            for cluster in range(n_clusters):
                cost = compute_squared_distance(points, point, centers, cluster)
                cost += potentials[cluster]
                nearest = cluster if cost < min_cost else nearest
                min_cost = min(min_cost, cost)
            labels[point] = nearest
        update_centers(points, weights, labels, constraints.semi_axes, centers, shifts)
        for cluster in range(n_clusters):
            squared_radii[cluster] = (1 - _MAX_SLACK_FRACTION) * squared_radius
        for point in range(n_points):
            squared_distance = compute_squared_distance(points, point, centers, labels[point])
            if squared_distance > squared_radii[unsigned(labels[point])]:
                squared_radii[labels[point]] = squared_distance
        maximum = 0.0
        are_weights_valid = True
        for cluster in range(n_clusters):
            maximum = max(maximum, squared_radii[cluster])
            potentials[cluster] += _POTENTIAL_STEP * (squared_radii[cluster] - squared_radius)
            weight = shifts[cluster, -1]
            is_in_bounds = constraints.min_weight <= weight <= constraints.max_weight
            are_weights_valid &= is_in_bounds and weight > 0
        if maximum <= squared_radius and are_weights_valid:
            return True
        if maximum >= best_maximum:
            # The potentials only repair radii.
            n_stalled_iterations += 1 if are_weights_valid else _MAX_STALLED_ITERATIONS
        if (
            n_stalled_iterations >= _MAX_STALLED_ITERATIONS
            or maximum > _MAX_REPAIRABLE_RATIO * squared_radius
        ):
            break
        best_maximum = min(best_maximum, maximum)
    return False
