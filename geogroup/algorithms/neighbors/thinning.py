"""Greedy selection of points that are more than a radius apart."""

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, IntArray
from geogroup.algorithms.neighbors.distance_bounds import (
    get_position,
    measure_min_to_node,
    measure_to_point,
)
from geogroup.algorithms.neighbors.tree import Tree, allocate_stack, find_point_leaves
from geogroup.algorithms.neighbors.tree_traversal import pop_next_node
from geogroup.algorithms.runtime.jit import long_kernel, row_cost, unsigned


def thin_points(tree: Tree, order: IntArray, radius: float) -> IntArray:
    """Return the points that are not within ``radius`` of a returned point earlier in ``order``.

    Points are positions in the tree. Only a bounded number of the returned points are near any
    point, so this takes about O(n) time for any ``radius``.
    """
    is_covered, is_kept = np.zeros((2, len(order)), np.bool_)
    leaves = find_point_leaves(tree)
    _cover_points(order, tree, leaves, radius**2, allocate_stack(), is_covered, is_kept)
    return np.flatnonzero(is_kept)


@long_kernel
@row_cost(6)
def _cover_points(
    order: IntArray,
    tree: Tree,
    leaves: IntArray,
    squared_radius: float,
    stack: IntArray,
    is_covered: BoolArray,
    is_kept: BoolArray,
) -> None:
    """Keep each point that is not yet covered, and cover those within the radius of it."""
    for point in order:
        if is_covered[point]:
            continue
        is_kept[point] = True
        position = get_position(tree.coords, point)
        node = search_root = leaves[point]
        stack_size = 0
        while node >= 0:
            if measure_min_to_node(tree, position, node) <= squared_radius:
                right = tree.right[unsigned(node)]
                if right:
                    stack[unsigned(stack_size)], stack[unsigned(stack_size + 1)] = right, node + 1
                    stack_size += 2
                else:
                    for other in range(tree.start[node], tree.stop[node]):
                        distance = measure_to_point(tree.coords, position, other, None)
                        is_covered[unsigned(other)] |= distance <= squared_radius
            node, stack_size, search_root = pop_next_node(
                tree, position, squared_radius, stack, stack_size, search_root
            )
