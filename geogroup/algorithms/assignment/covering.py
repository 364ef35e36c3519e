"""The steps that cover points by clusters of a maximum radius: measure, split and refine.

Each step takes O(n) time for a cluster graph of bounded degree.
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.point_matrix import compute_squared_distance
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_dot_products
from geogroup.algorithms.assignment.transport import (
    CONVERGENCE_TOLERANCE,
    ROUNDING_TOLERANCE,
    Allocations,
    TransportPlan,
    create_plan,
    shift_centers,
)
from geogroup.algorithms.geometry.ellipsoid import compute_ellipsoidal_norm
from geogroup.algorithms.graph.adjacency import Graph
from geogroup.algorithms.kmeans.lloyd_steps import compute_center_shifts
from geogroup.algorithms.runtime.jit import kernel, long_kernel, row_cost, unsigned

# A cell's points are within this fraction of the maximum radius from its first point.
CELL_FRACTION = 1 / 8


class ClusterExtents(NamedTuple):
    """Each cluster's centre, and the distance and index of its farthest point."""

    centers: FloatArray
    squared_radii: FloatArray
    farthest_points: IntArray


def find_cells(points: FloatArray, radius: float) -> IntArray:
    """Label runs of consecutive ``points`` that are within a small fraction of ``radius``.

    The means of these *cells* have nearly the same clusters as the points. There are few cells if
    the points are dense and in a spatially coherent order.
    """
    cells = np.empty(len(points), np.int64)
    _label_cells(points, (CELL_FRACTION * radius) ** 2, cells)
    return cells


def has_separated_points(points: FloatArray, count: int, distance: float) -> bool:
    """Return True only if ``count`` of the ``points`` are pairwise more than ``distance`` apart.

    A farthest-first traversal searches for them from a few starts, in O(n count) time each.
    """
    starts = np.unique([points.argmin(axis=0)[:3], points.argmax(axis=0)[:3]])
    for point in starts:
        squared_gaps = np.full(len(points), np.inf)
        for _ in range(count - 1):
            offsets = points - points[point]
            np.minimum(squared_gaps, compute_dot_products(offsets, offsets), out=squared_gaps)
            point = squared_gaps.argmax()
            if squared_gaps[point] <= distance**2:
                break
        else:
            return True
    return False


def measure_clusters(
    points: FloatArray, plan: TransportPlan, semi_axes: FloatArray
) -> ClusterExtents:
    """Return the extents about ``plan.centers``, which are projected onto the ellipsoid if any."""
    centers = plan.centers
    if len(semi_axes):
        centers = centers / compute_ellipsoidal_norm(centers.T, semi_axes)[:, None]
    extents = ClusterExtents(centers, np.zeros(len(centers)), np.full(len(centers), -1))
    _find_farthest_points(plan.allocations, points, extents, np.zeros(len(centers), np.bool_))
    return extents


def split_clusters(
    points: FloatArray, plan: TransportPlan, extents: ClusterExtents, is_split: BoolArray
) -> TransportPlan:
    """Add a cluster for each one in ``is_split``, of the points nearer to its farthest point."""
    n_clusters = len(is_split)
    (split_indices,) = is_split.nonzero()
    new_clusters = np.full(n_clusters, -1)
    new_clusters[split_indices] = np.arange(n_clusters, n_clusters + len(split_indices))
    labels = np.empty_like(plan.allocations.cluster)
    has_remainder = np.zeros(n_clusters, np.bool_)
    _divide_allocations(plan.allocations, points, extents, new_clusters, has_remainder, labels)
    allocations = Allocations(plan.allocations.point, plan.allocations.weight, labels)
    result = create_plan(points, allocations, n_clusters + len(split_indices))
    result.potentials[:n_clusters] = plan.potentials
    result.potentials[n_clusters:] = plan.potentials[split_indices]
    return result


def refine_clusters(
    points: FloatArray, plan: TransportPlan, graph: Graph, max_iterations: int
) -> TransportPlan:
    """Return the result of ``improve_plan`` without bounds on weights, which is far cheaper."""
    point_indices, weights, labels = plan.allocations
    allocations = Allocations(point_indices, weights, labels.copy())
    centers = plan.centers.copy()
    shifts = np.empty((len(centers), points.shape[1] + 1))
    inner_radii = np.empty(len(centers))
    _run_iterations(allocations, points, graph, max_iterations, centers, shifts, inner_radii)
    return TransportPlan(allocations, centers, plan.potentials)


@kernel
@row_cost(0.7)
def _label_cells(points: FloatArray, max_squared_distance: float, cells: IntArray) -> None:
    cell = first_point = 0
    for point in range(len(points)):
        if compute_squared_distance(points, point, points, first_point) > max_squared_distance:
            cell, first_point = cell + 1, point
        cells[point] = cell


@kernel
@row_cost(1)
def _find_farthest_points(
    allocations: Allocations, points: FloatArray, extents: ClusterExtents, is_spread: BoolArray
) -> None:
    """Write the radii and the farthest points. ``is_spread`` marks clusters of several points."""
    centers, squared_radii, farthest_points = extents
    for allocation in range(len(allocations.point)):
        point, cluster = allocations.point[allocation], unsigned(allocations.cluster[allocation])
        if not is_spread[cluster] and farthest_points[cluster] >= 0:
            is_spread[cluster] = farthest_points[cluster] != point
        squared_distance = compute_squared_distance(points, point, centers, cluster)
        if squared_distance >= squared_radii[cluster]:
            squared_radii[cluster] = squared_distance
            farthest_points[cluster] = point
    # A cluster of one point has radius 0, whatever the rounding error of its mean.
    for index in range(len(is_spread)):
        if not is_spread[index]:
            squared_radii[index] = 0.0


@kernel
@row_cost(1.5)
def _divide_allocations(
    allocations: Allocations,
    points: FloatArray,
    extents: ClusterExtents,
    new_clusters: IntArray,
    has_remainder: BoolArray,
    labels: IntArray,
) -> None:
    """Write ``labels``. ``new_clusters`` is -1 for a cluster that is not split."""
    centers, _, farthest_points = extents
    for allocation in range(len(labels)):
        cluster = labels[allocation] = allocations.cluster[allocation]
        if new_clusters[unsigned(cluster)] >= 0:
            point, farthest = allocations.point[allocation], farthest_points[cluster]
            squared_distance = compute_squared_distance(points, point, centers, cluster)
            if compute_squared_distance(points, point, points, farthest) <= squared_distance:
                labels[allocation] = new_clusters[cluster]
            else:
                has_remainder[cluster] = True
    # A cluster of almost no weight can have its centre anywhere. If all its allocations would
    # move, only those at the farthest point do.
    for allocation in range(len(labels)):
        cluster = allocations.cluster[allocation]
        if not has_remainder[cluster] and allocations.point[allocation] != farthest_points[cluster]:
            labels[allocation] = cluster


@long_kernel
@row_cost(lambda max_iterations: 5 * max_iterations)
def _run_iterations(
    allocations: Allocations,
    points: FloatArray,
    graph: Graph,
    max_iterations: int,
    centers: FloatArray,
    shifts: FloatArray,
    inner_radii: FloatArray,
) -> None:
    """Run Lloyd's algorithm, in which allocations move along edges to nearer centres.

    ``inner_radii`` is a buffer for the squared distance within which no other centre is nearer.
    """
    inertia = math.inf
    remaining_iterations = max_iterations
    while remaining_iterations > 0:
        for cluster in range(len(centers)):
            inner_radii[cluster] = math.inf
            for edge in range(graph.starts[cluster], graph.starts[cluster + 1]):
                gap = compute_squared_distance(centers, cluster, centers, graph.target[edge])
                inner_radii[cluster] = min(inner_radii[cluster], gap / 4)
        for allocation in range(len(allocations.point)):
            point, best_cluster = allocations.point[allocation], allocations.cluster[allocation]
            cost = compute_squared_distance(points, point, centers, best_cluster)
            cluster = -1
            while best_cluster != cluster and cost > inner_radii[unsigned(best_cluster)]:
                cluster = best_cluster
                cost *= 1 - ROUNDING_TOLERANCE
                for edge in range(graph.starts[cluster], graph.starts[cluster + 1]):
                    neighbor = graph.target[unsigned(edge)]
                    neighbor_cost = compute_squared_distance(points, point, centers, neighbor)
                    if neighbor_cost < cost:
                        best_cluster, cost = neighbor, neighbor_cost
            allocations.cluster[allocation] = best_cluster
        previous_inertia = inertia
        inertia = compute_center_shifts(
            points, allocations.point, allocations.weight, allocations.cluster, centers, shifts
        )
        remaining_iterations -= 1
        if abs(previous_inertia - inertia) <= CONVERGENCE_TOLERANCE * inertia:
            remaining_iterations = 0
        shift_centers(centers, shifts, remaining_iterations)
