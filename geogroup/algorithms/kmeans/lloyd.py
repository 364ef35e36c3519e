"""Lloyd's algorithm on a spatial tree, by Kanungo's filtering.

During the descent, each node discards the candidate centres that are not nearest anywhere in its
bounding box. A node with one candidate is assigned by its statistics, so only the leaves on a
boundary between clusters are scanned. A cluster is inactive, and skipped, while neither its centre
nor a neighbour's moves. An iteration with all clusters active confirms convergence.

Kanungo, Mount, Netanyahu, Piatko, Silverman and Wu (2002), "An efficient k-means clustering
algorithm: analysis and implementation".
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.geometry.ellipsoid import compute_ellipsoidal_norm
from geogroup.algorithms.kmeans.lloyd_steps import OVERSHOOT
from geogroup.algorithms.kmeans.weighted_tree import WeightedTree
from geogroup.algorithms.neighbors.distance_bounds import (
    Position,
    get_position,
    measure_to_point,
    select_max,
)
from geogroup.algorithms.neighbors.tree import Tree, allocate_stack
from geogroup.algorithms.runtime.jit import inline, long_kernel, row_cost, unsigned

# The columns of a cluster's sums. The weighted offsets from its centre take one for each axis.
_WEIGHT, _INERTIA, _FIRST_AXIS = range(3)


class LloydResult(NamedTuple):
    """The centres, with each cluster's weight and inertia in the last assignment step."""

    centers: Coords
    weights: FloatArray
    inertias: FloatArray
    has_converged: bool  # each centre is the mean of the points nearest to it


class _LloydWorkspace(NamedTuple):
    centers: Coords
    means: Coords
    sums: FloatArray
    is_active: BoolArray
    has_moved: BoolArray
    has_moved_neighbor: BoolArray
    candidates: IntArray  # a permutation of the centres, of which each node uses a prefix
    stack: IntArray  # pairs of a node and the length of that prefix


def run_lloyd(
    weighted_tree: WeightedTree,
    centers: Coords,
    semi_axes: FloatArray,
    max_iterations: int,
    labels: IntArray | None = None,
) -> LloydResult:
    """Iterate from ``centers`` until convergence, or for ``max_iterations``.

    The last iteration fills in ``labels``, in tree order. Means are projected onto the ellipsoid
    with ``semi_axes``, unless that array is empty. An iteration takes O(n k) time in the worst
    case, and typically time proportional to the number of leaves on cluster boundaries.
    """
    n_centers = len(centers[0])
    workspace = _LloydWorkspace(
        centers=tuple(axis.copy() for axis in centers),
        means=tuple(axis.copy() for axis in centers),
        sums=np.empty((n_centers, _FIRST_AXIS + len(centers))),
        is_active=np.ones(n_centers, np.bool_),
        has_moved=np.ones(n_centers, np.bool_),
        has_moved_neighbor=np.zeros(n_centers, np.bool_),
        candidates=np.arange(n_centers),
        stack=allocate_stack(2),
    )
    labels = np.empty(0, np.int64) if labels is None else labels
    has_converged = _run_iterations(weighted_tree, semi_axes, max_iterations, workspace, labels)
    sums = workspace.sums
    return LloydResult(workspace.centers, sums[:, _WEIGHT], sums[:, _INERTIA], has_converged)


def _estimate_row_cost(
    weighted_tree: WeightedTree, max_iterations: int, workspace: _LloydWorkspace
) -> float:
    """Only the points in leaves on a cluster's boundary are scanned, for about 15 iterations."""
    boundary_fraction = min(math.sqrt(100 * len(workspace.sums) / len(weighted_tree.weights)), 1)
    return 0.2 + 0.7 * min(max_iterations, 15) * boundary_fraction


@long_kernel
@row_cost(_estimate_row_cost)
def _run_iterations(
    weighted_tree: WeightedTree,
    semi_axes: FloatArray,
    max_iterations: int,
    workspace: _LloydWorkspace,
    labels: IntArray,
) -> bool:
    """Alternate assignment and update steps, and return whether the centres converged.

    In the last iteration all clusters are active, so that all sums and labels are valid.
    """
    are_all_active = True
    for n_remaining in range(max_iterations - 1, -1, -1):
        _assign_points(weighted_tree, workspace, labels if are_all_active else labels[:0])
        n_moved = _move_centers(workspace, semi_axes, OVERSHOOT if n_remaining else 0.0)
        if n_moved == 0 and are_all_active:
            return True
        are_all_active = n_moved == 0 or n_remaining == 1
        for center in range(len(workspace.sums)):
            workspace.is_active[center] = (
                are_all_active | workspace.has_moved_neighbor[center] | workspace.has_moved[center]
            )
            workspace.has_moved_neighbor[center] = False
    return False


@inline
def _assign_points(
    weighted_tree: WeightedTree, workspace: _LloydWorkspace, labels: IntArray
) -> None:
    """Compute the sums of the active clusters. Those of inactive clusters are incomplete."""
    tree, stack, candidates = weighted_tree.tree, workspace.stack, workspace.candidates
    for center in range(len(candidates)):
        for column in range(_FIRST_AXIS + len(workspace.centers)):
            workspace.sums[center, column] = 0.0
    stack[0], stack[1] = 0, len(candidates)
    top = 2
    while top > 0:
        top -= 2
        node = stack[top]
        n_candidates = _filter_candidates(tree, node, workspace.centers, candidates, stack[top + 1])
        is_any_active = has_any_moved = False
        for index in range(n_candidates):
            is_any_active |= workspace.is_active[unsigned(candidates[index])]
            has_any_moved |= workspace.has_moved[unsigned(candidates[index])]
        if not is_any_active:
            continue
        if n_candidates == 1:
            _assign_node(weighted_tree, node, workspace, candidates[0], labels)
        elif tree.right[node]:
            stack[top], stack[top + 1] = tree.right[node], n_candidates
            stack[top + 2], stack[top + 3] = node + 1, n_candidates
            top += 4
        else:
            for index in range(n_candidates):
                workspace.has_moved_neighbor[unsigned(candidates[index])] |= has_any_moved
            _assign_leaf_points(weighted_tree, node, workspace, n_candidates, labels)


@inline
def _filter_candidates(
    tree: Tree, node: int, centers: Coords, candidates: IntArray, n_candidates: int
) -> int:
    """Move the candidates that may be nearest in a node's box to the front. Return their number.

    The first ``n_candidates`` are only permuted, so they remain valid for the node's sibling.
    """
    low, high = tree.low, tree.high
    last_axis = len(centers) - 1
    midpoint = (
        (low[node, 0] + high[node, 0]) / 2,
        (low[node, 1] + high[node, 1]) / 2,
        (low[node, last_axis] + high[node, last_axis]) / 2,
    )
    nearest, min_squared_distance = _find_nearest_candidate(
        midpoint, centers, candidates, n_candidates
    )
    nearest_position = get_position(centers, nearest)
    n_kept = 0
    for index in range(n_candidates):
        center = candidates[unsigned(index)]
        # The difference between the two centres' squared distances is linear in the position. This
        # is its maximum change between the midpoint and a corner.
        max_change = 0.0
        for axis in range(len(centers)):
            half_width = select_max(
                high[node, axis] - midpoint[axis], midpoint[axis] - low[node, axis]
            )
            offset = centers[axis][unsigned(center)] - nearest_position[axis]
            max_change += 2 * half_width * abs(offset)
        candidates[unsigned(index)] = candidates[unsigned(n_kept)]
        candidates[unsigned(n_kept)] = center
        squared_distance = measure_to_point(centers, midpoint, center, None)
        n_kept += int(squared_distance * (1 - 1e-14) <= min_squared_distance + max_change)
    return n_kept


@inline
def _find_nearest_candidate(
    position: Position, centers: Coords, candidates: IntArray, n_candidates: int
) -> tuple[int, float]:
    """Return the nearest of the first ``n_candidates`` centres, and its squared distance."""
    nearest = candidates[0]
    min_squared_distance = np.inf
    for index in range(n_candidates):
        center = candidates[unsigned(index)]
        squared_distance = measure_to_point(centers, position, center, None)
        is_nearer = squared_distance < min_squared_distance
        nearest = center if is_nearer else nearest
        min_squared_distance = squared_distance if is_nearer else min_squared_distance
    return nearest, min_squared_distance


@inline
def _assign_node(
    weighted_tree: WeightedTree,
    node: int,
    workspace: _LloydWorkspace,
    center: int,
    labels: IntArray,
) -> None:
    """Assign all of a node's points to one centre, in O(1) time if ``labels`` is empty."""
    mean = get_position(weighted_tree.node_means, node)
    _add_to_sums(workspace, center, mean, weighted_tree.node_weights[node])
    workspace.sums[center, _INERTIA] += weighted_tree.node_inertias[node]
    if len(labels):
        for point in range(weighted_tree.tree.start[node], weighted_tree.tree.stop[node]):
            labels[unsigned(point)] = center


@inline
def _assign_leaf_points(
    weighted_tree: WeightedTree,
    leaf: int,
    workspace: _LloydWorkspace,
    n_candidates: int,
    labels: IntArray,
) -> None:
    """Assign each of a leaf's points to its nearest candidate."""
    for point in range(weighted_tree.tree.start[leaf], weighted_tree.tree.stop[leaf]):
        position = get_position(weighted_tree.tree.coords, point)
        center, _ = _find_nearest_candidate(
            position, workspace.centers, workspace.candidates, n_candidates
        )
        _add_to_sums(workspace, center, position, weighted_tree.weights[unsigned(point)])
        if len(labels):
            labels[unsigned(point)] = center


@inline
def _add_to_sums(
    workspace: _LloydWorkspace, center: int, position: Position, weight: float
) -> None:
    squared_distance = measure_to_point(workspace.centers, position, center, None)
    center_position = get_position(workspace.centers, center)
    for axis in range(len(workspace.centers)):
        offset = position[axis] - center_position[axis]
        workspace.sums[unsigned(center), _FIRST_AXIS + axis] += weight * offset
    workspace.sums[unsigned(center), _WEIGHT] += weight
    workspace.sums[unsigned(center), _INERTIA] += weight * squared_distance


@inline
def _move_centers(workspace: _LloydWorkspace, semi_axes: FloatArray, overshoot: float) -> int:
    """Update the active centres, and return how many moved by more than the rounding error.

    A centre overshoots its mean only if that mean has changed since the previous iteration.
    """
    centers, means, sums = workspace.centers, workspace.means, workspace.sums
    n_moved = 0
    for center in range(len(sums)):
        weight = sums[center, _WEIGHT]
        workspace.has_moved[center] = False
        if weight == 0 or not workspace.is_active[center]:
            continue
        previous_mean = get_position(means, center)
        position = get_position(centers, center)
        for axis in range(len(centers)):
            means[axis][center] = position[axis] + sums[center, _FIRST_AXIS + axis] / weight
        norm = compute_ellipsoidal_norm(get_position(means, center), semi_axes)
        for axis in range(len(centers)):
            means[axis][center] /= norm
        squared_magnitude = measure_to_point(centers, (0.0, 0.0, 0.0), center, None)
        squared_tolerance = 1e-28 * squared_magnitude + 1e-24 * sums[center, _INERTIA] / weight
        if measure_to_point(means, position, center, None) > squared_tolerance:
            has_new_mean = measure_to_point(means, previous_mean, center, None) > squared_tolerance
            fraction = overshoot if has_new_mean else 0.0
            for axis in range(len(centers)):
                mean = means[axis][center]
                centers[axis][center] = mean + fraction * (mean - position[axis])
            workspace.has_moved[center] = True
            n_moved += 1
    return n_moved
