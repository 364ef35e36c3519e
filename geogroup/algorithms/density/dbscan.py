"""Exact DBSCAN on the spatial tree, without materialising neighbour lists.

There are three passes, each parallel over subtrees: mark the core points, link them, and attach the
border points. Bounding boxes accept or reject entire nodes, so dense regions take no longer than
sparse ones, and memory is linear for any ``eps``.

Reference: Ester, Kriegel, Sander and Xu (1996), "A density-based algorithm for discovering clusters
in large spatial databases with noise".
"""

import numpy as np

from geogroup.algorithms.arrays.groups import SUM_TOLERANCE
from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.neighbors.distance_bounds import (
    has_tie_priority,
    measure_between_nodes,
    measure_between_points,
    measure_point_to_node,
    push_nearby_subtrees,
)
from geogroup.algorithms.neighbors.radius_components import label_radius_components
from geogroup.algorithms.neighbors.tree import (
    LEAF_SIZE,
    Tree,
    allocate_stack,
    compute_node_fraction,
    compute_tree_weights,
    get_unique_stop,
    is_duplicate_leaf,
    split_subtrees,
)
from geogroup.algorithms.runtime.jit import inline, is_compiled, kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import run_chunks, run_tasks

# Each non-core point of a leaf is tested against a list of about this many nodes at most.
_MAX_SHARED_SUBTREES = 32


def run_dbscan(
    tree: Tree,
    eps: float,
    min_weight: float,
    weights: FloatArray | None,
    include_border: bool,
    tie_keys: Coords,
) -> tuple[IntArray, BoolArray]:
    """Return each row's label (from 0 in arbitrary order, or -1) and whether it is a core point.

    A core point has a total weight of at least ``min_weight`` within ``eps``, and core points
    within ``eps`` of each other have the same label. With ``include_border``, a border point gets
    the label of its nearest core point; the smallest ``tie_keys`` break ties. Typically O(n log n)
    time; O(n) memory.
    """
    n_rows = len(tree.rows)
    row_labels = np.empty(n_rows, np.int64)
    row_is_core = np.empty(n_rows, np.bool_)
    squared_radius = eps * eps
    is_core = find_core_points(tree, squared_radius, min_weight, weights)
    labels, has_core = label_radius_components(tree, squared_radius, is_core)

    def attach_range(node_range: tuple[int, int]) -> None:
        _attach_border_points(
            tree,
            squared_radius,
            is_core,
            has_core,
            (tie_keys[0], tie_keys[1]),
            *node_range,
            allocate_stack(),
            allocate_stack(),
            labels,
        )

    def scatter_chunk(chunk: slice) -> None:
        _scatter_to_rows(tree.rows[chunk], labels[chunk], is_core[chunk], row_labels, row_is_core)

    if include_border:
        run_tasks(attach_range, split_subtrees(tree).node_ranges)
    run_chunks(scatter_chunk, n_rows)
    return row_labels, row_is_core


def find_core_points(
    tree: Tree, squared_radius: float, min_weight: float, weights: FloatArray | None
) -> BoolArray:
    """Return, in tree order, whether each point has at least ``min_weight`` within the radius."""
    point_weights, node_weights = compute_tree_weights(tree, weights)
    threshold = min_weight * (1 - SUM_TOLERANCE)
    is_core = np.empty(len(tree.rows), np.bool_)

    def mark_range(node_range: tuple[int, int]) -> None:
        boundary_leaves = np.empty(len(tree.start) // 2 + 1, np.int64)
        _mark_core_points(
            tree,
            squared_radius,
            threshold,
            point_weights,
            node_weights,
            *node_range,
            allocate_stack(),
            boundary_leaves,
            np.empty(LEAF_SIZE),
            np.empty(LEAF_SIZE, np.int64),
            is_core,
        )

    run_tasks(mark_range, split_subtrees(tree).node_ranges)
    return is_core


@kernel
@row_cost(10, compute_node_fraction)
def _mark_core_points(
    tree: Tree,
    squared_radius: float,
    min_weight: float,
    weights: FloatArray,
    node_weights: FloatArray,
    start_node: int,
    stop_node: int,
    stack: IntArray,
    boundary_leaves: IntArray,
    totals: FloatArray,
    selected: IntArray,
    is_core: BoolArray,
) -> None:
    """Set ``is_core`` for the points in nodes ``start_node:stop_node``.

    If ``weights`` is empty, every point has weight 1. ``totals`` and ``selected`` are workspace
    arrays for the points of one leaf.
    """
    for leaf in range(start_node, stop_node):
        if tree.right[leaf]:
            continue
        lower_bound, upper_bound, n_boundary_leaves = _compute_weight_bounds(
            tree, leaf, squared_radius, min_weight, node_weights, stack, boundary_leaves
        )
        if lower_bound >= min_weight or upper_bound < min_weight:
            for point in range(tree.start[leaf], tree.stop[leaf]):
                is_core[unsigned(point)] = lower_bound >= min_weight
            continue
        start, n_points = tree.start[leaf], get_unique_stop(tree, leaf) - tree.start[leaf]
        for index in range(n_points):
            totals[unsigned(index)] = lower_bound
        for boundary_index in range(n_boundary_leaves):
            other = boundary_leaves[boundary_index]
            # This loop is vectorised, and the next is branchless: the test is unpredictable.
            n_pending = n_selected = 0
            for index in range(n_points):
                is_pending = totals[unsigned(index)] < min_weight
                is_near = (is_compiled() or is_pending) and (
                    measure_point_to_node(tree, start + index, other) <= squared_radius
                )
                selected[unsigned(index)] = is_pending & is_near
                n_pending += is_pending
            if n_pending == 0:
                break
            for index in range(n_points):
                is_selected = selected[unsigned(index)]
                selected[unsigned(n_selected)] = index
                n_selected += is_selected
            for rank in range(n_selected):
                index = selected[unsigned(rank)]
                totals[unsigned(index)] += _sum_weights_in_radius(
                    tree, start + index, other, squared_radius, weights, node_weights
                )
        for index in range(tree.stop[leaf] - start):
            is_core[unsigned(start + index)] = totals[min(index, n_points - 1)] >= min_weight


@inline
def _compute_weight_bounds(
    tree: Tree,
    leaf: int,
    squared_radius: float,
    min_weight: float,
    node_weights: FloatArray,
    stack: IntArray,
    boundary_leaves: IntArray,
) -> tuple[float, float, int]:
    """Return a lower and an upper bound on the weight within the radius of any point of ``leaf``.

    The leaves that are partly within the radius are written to ``boundary_leaves``, and their
    number is returned third. The search stops once the lower bound is at least ``min_weight``.
    """
    if (
        node_weights[leaf] >= min_weight
        and measure_between_nodes(tree, leaf, leaf)[1] <= squared_radius
    ):
        return min_weight, min_weight, 0
    interior_weight = boundary_weight = 0.0
    n_boundary_leaves = 0
    top = push_nearby_subtrees(tree, leaf, squared_radius, stack)
    while top > 0 and interior_weight < min_weight:
        top -= 1
        node = stack[top]
        min_squared_distance, max_squared_distance = measure_between_nodes(tree, leaf, node)
        if min_squared_distance > squared_radius or node_weights[node] == 0.0:
            continue
        if max_squared_distance <= squared_radius:
            interior_weight += node_weights[node]
        elif tree.right[node]:
            stack[top], stack[top + 1] = node + 1, tree.right[node]
            top += 2
        else:
            boundary_leaves[n_boundary_leaves] = node
            n_boundary_leaves += 1
            boundary_weight += node_weights[node]
    return interior_weight, interior_weight + boundary_weight, n_boundary_leaves


@inline
def _sum_weights_in_radius(
    tree: Tree,
    point: int,
    leaf: int,
    squared_radius: float,
    weights: FloatArray,
    node_weights: FloatArray,
) -> float:
    """Return the weight of ``leaf`` within the radius of ``point``, given that its box is."""
    if is_duplicate_leaf(tree, leaf):
        return node_weights[leaf]
    if len(weights) == 0:
        n_neighbors = 0
        for other in range(tree.start[leaf], tree.stop[leaf]):
            n_neighbors += measure_between_points(tree, point, other) <= squared_radius
        return float(n_neighbors)
    total_weight = 0.0
    for other in range(tree.start[leaf], tree.stop[leaf]):
        is_neighbor = measure_between_points(tree, point, other) <= squared_radius
        total_weight += weights[unsigned(other)] * is_neighbor
    return total_weight


@kernel
@row_cost(3, compute_node_fraction)
def _attach_border_points(
    tree: Tree,
    squared_radius: float,
    is_core: BoolArray,
    has_core: BoolArray,
    tie_keys: tuple[FloatArray, FloatArray],
    start_node: int,
    stop_node: int,
    subtrees: IntArray,
    stack: IntArray,
    labels: IntArray,
) -> None:
    """Assign each non-core point the label of its nearest core point within the radius.

    ``has_core`` is indexed by node. ``subtrees`` and ``stack`` are workspace arrays.
    """
    for leaf in range(start_node, stop_node):
        if tree.right[leaf]:
            continue
        n_core_points = 0
        for point in range(tree.start[leaf], tree.stop[leaf]):
            n_core_points += is_core[unsigned(point)]
        if n_core_points == tree.stop[leaf] - tree.start[leaf]:
            continue
        n_subtrees = _list_core_subtrees(tree, leaf, squared_radius, has_core, stack, subtrees)
        if n_subtrees == 0:
            continue
        for point in range(tree.start[leaf], tree.stop[leaf]):
            if not is_core[point]:
                top = 0
                for index in range(n_subtrees - 1, -1, -1):  # branchless
                    node = stack[unsigned(top)] = subtrees[unsigned(index)]
                    top += measure_point_to_node(tree, point, node) <= squared_radius
                core_point = _find_nearest_core_point(
                    tree, point, squared_radius, is_core, has_core, tie_keys, stack, top
                )
                if core_point >= 0:
                    labels[point] = labels[core_point]


@inline
def _list_core_subtrees(
    tree: Tree,
    leaf: int,
    squared_radius: float,
    has_core: BoolArray,
    stack: IntArray,
    subtrees: IntArray,
) -> int:
    """Fill ``subtrees`` with nodes that contain all core points near ``leaf``. Return their number.

    The nodes are split while they are few, so that the points of ``leaf`` share that descent.
    """
    n_subtrees = 0
    top = push_nearby_subtrees(tree, leaf, squared_radius, stack)
    while top > 0:
        top -= 1
        node = stack[top]
        if not has_core[node] or measure_between_nodes(tree, leaf, node)[0] > squared_radius:
            continue
        if tree.right[node] and n_subtrees + top < _MAX_SHARED_SUBTREES:
            stack[top], stack[top + 1] = node + 1, tree.right[node]
            top += 2
        else:
            subtrees[n_subtrees] = node
            n_subtrees += 1
    return n_subtrees


@inline
def _find_nearest_core_point(
    tree: Tree,
    point: int,
    squared_radius: float,
    is_core: BoolArray,
    has_core: BoolArray,
    tie_keys: tuple[FloatArray, FloatArray],
    stack: IntArray,
    top: int,
) -> int:
    """Return the nearest core point within the radius in the subtrees ``stack[:top]``, or -1."""
    nearest = -1
    while top > 0:
        top -= 1
        node = stack[top]
        if not has_core[node] or measure_point_to_node(tree, point, node) > squared_radius:
            continue
        near, far = node + 1, tree.right[node]
        if far:
            if measure_point_to_node(tree, point, far) < measure_point_to_node(tree, point, near):
                near, far = far, near
            stack[top], stack[top + 1] = far, near
            top += 2
            continue
        for other in range(tree.start[node], get_unique_stop(tree, node)):
            squared_distance = measure_between_points(tree, point, other)
            if (squared_distance <= squared_radius) & is_core[unsigned(other)] and (
                squared_distance < squared_radius
                or nearest < 0
                or has_tie_priority(tree, other, nearest, tie_keys)
            ):
                nearest, squared_radius = other, squared_distance
    return nearest


@kernel
@row_cost(0.2)
def _scatter_to_rows(
    rows: IntArray,
    labels: IntArray,
    is_core: BoolArray,
    row_labels: IntArray,
    row_is_core: BoolArray,
) -> None:
    """Copy ``labels`` and ``is_core`` from tree order to row order."""
    for point in range(len(rows)):
        row_labels[rows[point]] = labels[point]
        row_is_core[rows[point]] = is_core[point]
