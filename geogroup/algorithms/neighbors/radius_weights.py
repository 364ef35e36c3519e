"""Weighted range counting around query points that need not be in the tree."""

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.neighbors.distance_bounds import (
    get_position,
    measure_max_to_node,
    measure_min_to_node,
    measure_to_point,
)
from geogroup.algorithms.neighbors.tree import Tree, allocate_stack, compute_tree_weights
from geogroup.algorithms.runtime.jit import kernel, row_cost, unsigned


def sum_weights_in_radius(
    tree: Tree, weights: FloatArray, query_points: Coords, squared_radius: float, threshold: float
) -> FloatArray:
    """Return the total of ``weights`` within the Euclidean ``squared_radius`` of each query point.

    ``weights`` is in input order. A search stops once its total is at least ``threshold``, so such
    a total is only a lower bound. A node that is entirely within the radius takes O(1) time.
    """
    point_weights, node_weights = compute_tree_weights(tree, weights)
    totals = np.empty(len(query_points[0]))
    stack = allocate_stack()
    _accumulate_weights(
        query_points, tree, point_weights, node_weights, squared_radius, threshold, stack, totals
    )
    return totals


@kernel
@row_cost(20)
def _accumulate_weights(
    query_points: Coords,
    tree: Tree,
    point_weights: FloatArray,
    node_weights: FloatArray,
    squared_radius: float,
    threshold: float,
    stack: IntArray,
    totals: FloatArray,
) -> None:
    """Fill ``totals`` by one depth-first traversal from the root per query point."""
    for query in range(len(totals)):
        position = get_position(query_points, query)
        total = 0.0
        stack[0] = 0
        stack_size = 1
        while stack_size > 0 and total < threshold:
            stack_size -= 1
            node = stack[stack_size]
            if measure_min_to_node(tree, position, node) > squared_radius:
                continue
            if measure_max_to_node(tree, position, node) <= squared_radius:
                total += node_weights[node]
            elif tree.right[node]:
                stack[stack_size], stack[stack_size + 1] = node + 1, tree.right[node]
                stack_size += 2
            else:
                for point in range(tree.start[node], tree.stop[node]):
                    if measure_to_point(tree.coords, position, point, None) <= squared_radius:
                        total += point_weights[unsigned(point)]
        totals[query] = total
