"""Initial plans by recursive bisection, such that the bounds on cluster weights stay feasible.

Each cut is perpendicular to a random approximation of the principal axis, and passes near the mean.
A *part* is a linked list of allocations that is to be divided into a range of clusters. It is
identified by the first cluster of that range.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.heap import push_item, sift_down
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.assignment.transport import Allocations, CapacityBounds, TransportPlan
from geogroup.algorithms.runtime.jit import inline, long_kernel, row_cost

# Directions are cached up to this many clusters, since ``per`` asks for the same ones repeatedly.
_MAX_CACHED_CLUSTERS = 100


class _Workspace(NamedTuple):
    points: FloatArray
    allocations: Allocations
    centers: FloatArray  # the mean of each part
    next_member: IntArray  # ends in -1
    first_member: IntArray
    cluster_counts: IntArray  # of each part
    heap_items: IntArray
    heap_costs: FloatArray
    direction: FloatArray
    left_sums: FloatArray  # of the weighted offsets from the mean


def bisect_points(
    points: FloatArray,
    integer_weights: FloatArray,
    n_clusters: int,
    bounds: CapacityBounds,
    seed: int,
    start_count: int,
) -> Iterator[TransportPlan]:
    """Yield the plans of ``start_count`` random bisections, with unsorted allocations.

    Each takes O(n log n log k) time for k clusters.
    """
    n_points, n_axes = points.shape
    capacity = n_points + n_clusters  # each cut divides at most one allocation
    point_indices, clusters, next_member, heap_items = np.empty((4, capacity), np.int64)
    weights, heap_costs = np.empty((2, capacity))
    centers, potentials = np.empty((n_clusters, n_axes)), np.zeros(n_clusters)
    workspace = _Workspace(
        points=points,
        allocations=Allocations(point_indices, weights, clusters),
        centers=centers,
        next_member=next_member,
        first_member=np.empty(n_clusters, np.int64),
        cluster_counts=np.empty(n_clusters, np.int64),
        heap_items=heap_items,
        heap_costs=heap_costs,
        direction=np.empty(n_axes),
        left_sums=np.empty(n_axes),
    )
    draw_vectors = _draw_cached_vectors if n_clusters <= _MAX_CACHED_CLUSTERS else _draw_vectors
    for random_vectors in draw_vectors(seed, start_count, n_clusters - 1, n_axes):
        count = _bisect_parts(workspace, integer_weights, random_vectors, bounds)
        allocations = Allocations(
            point_indices[:count].copy(), weights[:count].copy(), clusters[:count].copy()
        )
        yield TransportPlan(allocations, centers.copy(), potentials)


def _draw_vectors(seed: int, start_count: int, cut_count: int, n_axes: int) -> list[FloatArray]:
    """Return a matrix for each start, with a random vector for each cut."""
    generators = (np.random.default_rng([seed, start]) for start in range(start_count))
    return [rng.normal(size=(cut_count, n_axes)) for rng in generators]


_draw_cached_vectors = functools.lru_cache(maxsize=32)(_draw_vectors)


@long_kernel
@row_cost(lambda random_vectors: 1 + 7 * math.log2(len(random_vectors) + 1))
def _bisect_parts(
    workspace: _Workspace,
    integer_weights: FloatArray,
    random_vectors: FloatArray,
    bounds: CapacityBounds,
) -> int:
    """Write the workspace's allocations and centres. Return the number of allocations."""
    allocations, first_member = workspace.allocations, workspace.first_member
    heap_items, heap_costs = workspace.heap_items, workspace.heap_costs
    allocation_count = len(integer_weights)
    for point in range(allocation_count):
        allocations.point[point] = point
        allocations.weight[point] = integer_weights[point]
        allocations.cluster[point] = 0
        workspace.next_member[point] = point - 1
    first_member[0] = allocation_count - 1
    workspace.cluster_counts[0] = len(first_member)
    left = cut = 0
    while left < len(first_member):
        total_weight = _compute_mean(workspace, left)
        cluster_count = workspace.cluster_counts[left]
        if cluster_count == 1:
            left += 1
            continue
        heap_size, left_weight, left_fraction = _project_part(
            workspace, left, total_weight, random_vectors, cut
        )
        left_count, left_weight = _choose_split(
            total_weight, left_weight, left_fraction, cluster_count, bounds
        )
        cut += 1
        right = left + left_count
        workspace.cluster_counts[left] = left_count
        workspace.cluster_counts[right] = cluster_count - left_count
        first_member[left] = first_member[right] = -1
        while heap_size > 0:
            part = left if left_weight > 0 else right
            allocation = heap_items[0 if left_weight > 0 else heap_size - 1]
            if 0 < left_weight < allocations.weight[allocation]:
                # The allocation at the cut is divided, and its remainder stays in the heap.
                allocations.weight[allocation] -= left_weight
                allocations.weight[allocation_count] = left_weight
                allocations.point[allocation_count] = allocations.point[allocation]
                allocation = allocation_count
                allocation_count += 1
            else:
                heap_size -= 1
                if left_weight > 0:
                    last_item, last_cost = heap_items[heap_size], heap_costs[heap_size]
                    sift_down(heap_items, heap_costs, heap_size, 0, last_item, last_cost)
            left_weight -= allocations.weight[allocation]
            allocations.cluster[allocation] = part
            workspace.next_member[allocation] = first_member[part]
            first_member[part] = allocation
    return allocation_count


@inline
def _compute_mean(workspace: _Workspace, part: int) -> float:
    """Write a part's mean to ``centers``, and return its weight."""
    points, allocations, centers = workspace.points, workspace.allocations, workspace.centers
    for axis in range(points.shape[1]):
        centers[part, axis] = 0.0
    total_weight = 0.0
    allocation = workspace.first_member[part]
    while allocation >= 0:
        point, weight = allocations.point[allocation], allocations.weight[allocation]
        total_weight += weight
        for axis in range(points.shape[1]):
            centers[part, axis] += weight * points[point, axis]
        allocation = workspace.next_member[allocation]
    for axis in range(points.shape[1]):
        centers[part, axis] /= total_weight
    return total_weight


@inline
def _project_part(
    workspace: _Workspace, part: int, total_weight: float, random_vectors: FloatArray, cut: int
) -> tuple[int, float, float]:
    """Fill the heap with a part's allocations, by their projection on its principal axis.

    Return the heap's size, the weight to the left of the mean, and that side's fraction of the sum
    of the square roots of both sides' inertias.
    """
    points, allocations, centers = workspace.points, workspace.allocations, workspace.centers
    direction, left_sums = workspace.direction, workspace.left_sums
    for axis in range(len(direction)):
        direction[axis] = left_sums[axis] = 0.0
    # One power iteration from a random vector approximates the principal axis.
    allocation = workspace.first_member[part]
    while allocation >= 0:
        point, weight = allocations.point[allocation], allocations.weight[allocation]
        projection = 0.0
        for axis in range(len(direction)):
            projection += (points[point, axis] - centers[part, axis]) * random_vectors[cut, axis]
        for axis in range(len(direction)):
            direction[axis] += weight * projection * (points[point, axis] - centers[part, axis])
        allocation = workspace.next_member[allocation]

    heap_size = 0
    left_weight = left_inertia = right_inertia = 0.0
    allocation = workspace.first_member[part]
    while allocation >= 0:
        point, weight = allocations.point[allocation], allocations.weight[allocation]
        projection = squared_distance = 0.0
        for axis in range(len(direction)):
            offset = points[point, axis] - centers[part, axis]
            projection += offset * direction[axis]
            squared_distance += offset * offset
        heap_size = push_item(
            workspace.heap_items, workspace.heap_costs, heap_size, allocation, projection
        )
        if projection < 0:
            left_weight += weight
            left_inertia += weight * squared_distance
            for axis in range(len(direction)):
                left_sums[axis] += weight * (points[point, axis] - centers[part, axis])
        else:
            right_inertia += weight * squared_distance
        allocation = workspace.next_member[allocation]
    if left_weight == 0 or left_weight == total_weight:
        return heap_size, 0.0, 0.5
    for axis in range(len(direction)):  # the right side's sums are the negatives of these
        left_inertia -= left_sums[axis] * left_sums[axis] / left_weight
        right_inertia -= left_sums[axis] * left_sums[axis] / (total_weight - left_weight)
    left_root = math.sqrt(max(left_inertia, 1e-300))
    return heap_size, left_weight, left_root / (left_root + math.sqrt(max(right_inertia, 1e-300)))


@inline
def _choose_split(
    total_weight: float,
    left_weight: float,
    left_fraction: float,
    n_clusters: int,
    bounds: CapacityBounds,
) -> tuple[int, float]:
    """Return the left side's cluster count and weight, for a feasible cut near ``left_weight``."""
    min_weight, max_weight = bounds.min_weight, bounds.max_weight
    # In 2D, the inertia is lowest with counts in proportion to the root of each side's inertia.
    target_count = n_clusters * left_fraction
    if left_weight == 0:
        left_weight = total_weight // 2
    elif max_weight - min_weight <= 1:
        target_count = n_clusters * left_weight / total_weight
    right_weight = total_weight - left_weight
    min_count = max(left_weight / max_weight, n_clusters - right_weight / min_weight)
    max_count = min(left_weight / min_weight, n_clusters - right_weight / max_weight)
    target_count = min(max(target_count, min_count), max_count)
    left_count = round(min(max(target_count, 1.0), n_clusters - 1.0))
    right_count = n_clusters - left_count
    lower_bound = max(left_count * min_weight, total_weight - right_count * max_weight)
    upper_bound = min(left_count * max_weight, total_weight - right_count * min_weight)
    return left_count, min(max(left_weight, lower_bound), upper_bound)
