"""The state of each cluster, and the merge cost under Ward, complete and average linkage.

The unique points are the initial clusters. A merge creates a new cluster and leaves its children
unchanged, so threads can read each other's clusters. Costs are squared heights.

Complete linkage passes ``boxes``, average linkage passes ``members``, and Ward's passes neither.
numba removes the branches for an argument that is None.
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.hierarchy.average_linkage import (
    MemberLists,
    compute_mean_distance,
    merge_member_lists,
)
from geogroup.algorithms.hierarchy.complete_linkage import (
    BoxHierarchy,
    compute_max_squared_distance,
    merge_boxes,
)
from geogroup.algorithms.hierarchy.linkage_formulas import combine_means, compute_ward_cost
from geogroup.algorithms.neighbors.distance_bounds import get_position, measure_to_point
from geogroup.algorithms.runtime.jit import inline, unsigned


class Clusters(NamedTuple):
    """Arrays indexed by cluster, with capacity for every cluster of the hierarchy."""

    centers: Coords
    weights: FloatArray
    representative: IntArray  # the smallest index among the cluster's points


class CostWorkspace(NamedTuple):
    """One thread's preallocated arrays for ``compute_merge_cost``."""

    pair_stack: IntArray  # for complete linkage
    block_coords: Coords  # for average linkage
    block_sums: FloatArray  # for average linkage


def create_clusters(coords: Coords, weights: FloatArray) -> Clusters:
    """Return a singleton cluster for each point."""
    n_points = len(weights)
    clusters = Clusters(
        centers=tuple(np.empty(2 * n_points) for _ in coords),
        weights=np.empty(2 * n_points),
        representative=np.empty(2 * n_points, np.int64),
    )
    for centers, axis in zip(clusters.centers, coords, strict=True):
        centers[:n_points] = axis
    clusters.weights[:n_points] = weights
    clusters.representative[:n_points] = np.arange(n_points)
    return clusters


def find_offset(values: FloatArray) -> FloatArray:
    """Return an offset such as UTM's false easting, without which means keep their precision.

    ``values`` is one axis, or a matrix with a column per axis. An axis has the offset 0 if the
    subtraction is not exactly reversible.
    """
    offset = values[len(values) // 2]
    is_changed = values - offset + offset != values
    return np.where(is_changed.any(axis=0), 0, offset) if np.count_nonzero(is_changed) else offset


@inline
def merge_centers(
    centers: Coords, weights: FloatArray, cluster: int, other: int, merged: int
) -> None:
    """Store the combined centre and weight at ``merged``, which may be ``cluster`` or ``other``."""
    total_weight = weights[cluster] + weights[other]
    other_fraction = weights[other] / total_weight
    for axis in range(len(centers)):
        values = centers[axis]
        values[merged] = combine_means(values[cluster], values[other], other_fraction)
    weights[merged] = total_weight


@inline
def merge_clusters(
    clusters: Clusters,
    boxes: BoxHierarchy | None,
    members: MemberLists | None,
    cluster: int,
    other: int,
    merged: int,
) -> None:
    """Store the union of ``cluster`` and ``other`` at index ``merged``."""
    merge_centers(clusters.centers, clusters.weights, cluster, other, merged)
    representative = clusters.representative
    representative[merged] = min(representative[cluster], representative[other])
    if boxes is not None:
        merge_boxes(boxes, cluster, other, merged)
    if members is not None:
        merge_member_lists(members, cluster, other, merged)


@inline
def compute_cost_factor(
    boxes: BoxHierarchy | None, members: MemberLists | None, weight: float, other_weight: float
) -> float:
    """Return a lower bound on the merge cost per unit of squared distance between the centres."""
    if boxes is not None:
        return 1.0
    if members is not None:
        return 1.0
    return compute_ward_cost(weight, other_weight, 1.0)


@inline
def compute_merge_cost(
    clusters: Clusters,
    boxes: BoxHierarchy | None,
    members: MemberLists | None,
    p: float | None,
    cluster: int,
    other: int,
    max_cost: float,
    workspace: CostWorkspace,
) -> float:
    """Return the merge cost if it is below ``max_cost``, and otherwise any value that is not."""
    centers, weights = clusters.centers, clusters.weights
    if boxes is not None:
        return compute_max_squared_distance(
            boxes, p, cluster, other, max_cost, workspace.pair_stack
        )
    if members is not None:
        mean_distance = compute_mean_distance(
            members,
            centers,
            weights,
            p,
            cluster,
            other,
            workspace.block_coords,
            workspace.block_sums,
        )
        return mean_distance * mean_distance
    squared_distance = measure_to_point(centers, get_position(centers, cluster), other, p)
    return compute_ward_cost(weights[unsigned(cluster)], weights[unsigned(other)], squared_distance)
