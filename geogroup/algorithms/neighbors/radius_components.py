"""Connected components of the graph that links all points within a radius of each other.

The tree is traversed bottom-up, and each node links the points of its two children in a union-find
structure. A node whose members are known to be connected stores one of them as its
*representative*. Two such nodes need only one link, and are skipped once they are connected, so
dense regions do not take quadratic time. Subtrees are disjoint, so threads need no locks.
"""

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, IntArray
from geogroup.algorithms.arrays.union_find import find_root, number_components, union_sets
from geogroup.algorithms.neighbors.distance_bounds import (
    measure_between_nodes,
    measure_between_points,
    measure_point_to_node,
)
from geogroup.algorithms.neighbors.tree import (
    LEAF_SIZE,
    Tree,
    allocate_stack,
    compute_node_fraction,
    get_unique_stop,
    split_subtrees,
)
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import run_tasks

# Sentinel values for a node without a representative.
_NO_MEMBERS = -1
_DISCONNECTED = -2  # the members are not known to be in one component


def label_radius_components(
    tree: Tree, squared_radius: float, is_member: BoolArray
) -> tuple[IntArray, BoolArray]:
    """Return each point's component (-1 for a non-member), and whether each node has members.

    Points are in tree order. ``is_member`` must be equal for coincident points. O(n) memory.
    """
    parents = np.empty(len(tree.rows), np.int64)
    representatives = np.empty(len(tree.start), np.int64)

    def link_node_range(node_range: tuple[int, int]) -> None:
        stack = allocate_stack(2)
        _link_nodes(tree, squared_radius, is_member, *node_range, stack, parents, representatives)

    node_ranges, top_nodes = split_subtrees(tree)
    run_tasks(link_node_range, node_ranges)
    for node in top_nodes:
        link_node_range((node, node + 1))
    number_components(parents)
    return parents, representatives != _NO_MEMBERS


@kernel
@row_cost(6, compute_node_fraction)
def _link_nodes(
    tree: Tree,
    squared_radius: float,
    is_member: BoolArray,
    start_node: int,
    stop_node: int,
    stack: IntArray,
    parents: IntArray,
    representatives: IntArray,
) -> None:
    """Link the members of nodes ``start_node:stop_node``, children first. Set representatives."""
    for node in range(stop_node - 1, start_node - 1, -1):
        if tree.right[node] == 0:
            representatives[node] = _link_leaf(
                tree, node, squared_radius, is_member, stack, parents
            )
            continue
        _link_children(tree, node, squared_radius, stack, parents, representatives)
        left, right = representatives[node + 1], representatives[tree.right[node]]
        if left == _NO_MEMBERS:
            representatives[node] = right
        elif right == _NO_MEMBERS or _is_same_component(parents, left, right):
            representatives[node] = left
        else:
            representatives[node] = _DISCONNECTED


@inline
def _link_leaf(
    tree: Tree,
    leaf: int,
    squared_radius: float,
    is_member: BoolArray,
    queue: IntArray,
    parents: IntArray,
) -> int:
    """Initialise ``parents`` in ``leaf`` by breadth-first search, and return its representative."""
    start, stop = tree.start[leaf], tree.stop[leaf]
    if measure_between_nodes(tree, leaf, leaf)[1] <= squared_radius:
        root = start
        while root < stop and not is_member[root]:
            root += 1
        for point in range(start, stop):
            parents[unsigned(point)] = root if is_member[unsigned(point)] else -1
        return root if root < stop else _NO_MEMBERS

    # queue[:LEAF_SIZE] is the search queue, and queue[LEAF_SIZE:] the unvisited members in order.
    n_unvisited = 0
    for point in range(start, stop):
        parents[point] = -1
        queue[LEAF_SIZE + n_unvisited] = point
        n_unvisited += is_member[point]
    representative = _NO_MEMBERS
    while n_unvisited > 0:
        root = queue[0] = queue[LEAF_SIZE]
        representative = root if representative == _NO_MEMBERS else _DISCONNECTED
        head, tail = 0, 1
        while head < tail and n_unvisited > 0:
            source = queue[head]
            n_remaining = 0
            for index in range(n_unvisited):
                point = queue[LEAF_SIZE + index]
                is_neighbor = measure_between_points(tree, source, point) <= squared_radius
                # Branchless partition: write to both lists, and extend only one.
                queue[unsigned(tail)] = queue[unsigned(LEAF_SIZE + n_remaining)] = point
                tail += is_neighbor & (point != root)
                n_remaining += not is_neighbor
            head += 1
            n_unvisited = n_remaining
        for index in range(tail):
            parents[queue[index]] = root
    return representative


@inline
def _link_children(
    tree: Tree,
    parent_node: int,
    squared_radius: float,
    stack: IntArray,
    parents: IntArray,
    representatives: IntArray,
) -> None:
    """Link members across the two children of ``parent_node``, by a dual-tree traversal."""
    stack[0], stack[1] = parent_node + 1, tree.right[parent_node]
    stack_size = 2
    while stack_size > 0:
        stack_size -= 2
        node, other = stack[stack_size], stack[stack_size + 1]
        if representatives[node] == _NO_MEMBERS or representatives[other] == _NO_MEMBERS:
            continue
        min_squared_distance, max_squared_distance = measure_between_nodes(tree, node, other)
        if min_squared_distance > squared_radius:
            continue
        if _is_same_component(parents, representatives[node], representatives[other]):
            continue
        is_one_link_sufficient = representatives[node] >= 0 and representatives[other] >= 0
        if is_one_link_sufficient and max_squared_distance <= squared_radius:
            union_sets(parents, representatives[node], representatives[other])
        elif tree.right[node] == 0 and tree.right[other] == 0:
            _link_leaf_pair(tree, node, other, squared_radius, is_one_link_sufficient, parents)
        else:
            # Split the larger internal node, and visit its nearer child first.
            if tree.right[node] == 0 or (
                tree.right[other] and _has_longer_diagonal(tree, other, node)
            ):
                node, other = other, node
            near_child, far_child = node + 1, tree.right[node]
            if (
                measure_between_nodes(tree, far_child, other)[0]
                < measure_between_nodes(tree, near_child, other)[0]
            ):
                near_child, far_child = far_child, near_child
            stack[stack_size], stack[stack_size + 1] = far_child, other
            stack[stack_size + 2], stack[stack_size + 3] = near_child, other
            stack_size += 4


@inline
def _has_longer_diagonal(tree: Tree, node: int, other: int) -> bool:
    """Return whether the bounding box of ``node`` has a longer diagonal than that of ``other``."""
    difference = 0.0
    for axis in range(tree.low.shape[1]):
        difference += (tree.high[node, axis] - tree.low[node, axis]) ** 2
        difference -= (tree.high[other, axis] - tree.low[other, axis]) ** 2
    return difference > 0


@inline
def _link_leaf_pair(
    tree: Tree,
    leaf: int,
    other_leaf: int,
    squared_radius: float,
    is_one_link_sufficient: bool,
    parents: IntArray,
) -> None:
    """Link the members of ``leaf`` to the members of ``other_leaf`` within ``squared_radius``."""
    for point in range(tree.start[leaf], get_unique_stop(tree, leaf)):
        if parents[point] < 0 or measure_point_to_node(tree, point, other_leaf) > squared_radius:
            continue
        for other in range(tree.start[other_leaf], get_unique_stop(tree, other_leaf)):
            is_neighbor = measure_between_points(tree, point, other) <= squared_radius
            if is_neighbor & (parents[unsigned(other)] >= 0):
                union_sets(parents, point, other)
                if is_one_link_sufficient:
                    return


@inline
def _is_same_component(parents: IntArray, point: int, other: int) -> bool:
    """Return whether two representatives are connected. A sentinel value is connected to none."""
    return point >= 0 and other >= 0 and find_root(parents, point) == find_root(parents, other)
