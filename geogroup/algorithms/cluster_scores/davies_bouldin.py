"""The per-cluster terms of the Davies-Bouldin index, by branch and bound on a tree of centres.

Davies and Bouldin (1979), "A cluster separation measure".
"""

import math

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.neighbors.distance_bounds import (
    get_position,
    measure_min_to_node,
    measure_to_point,
)
from geogroup.algorithms.neighbors.tree import Tree, allocate_stack, build_tree, find_node_minima
from geogroup.algorithms.neighbors.tree_traversal import push_children
from geogroup.algorithms.neighbors.unique_points import invert_permutation
from geogroup.algorithms.runtime.jit import long_kernel, row_cost


def compute_max_similarities(centers: Coords, radii: FloatArray) -> FloatArray:
    """Return each cluster ``i``'s maximum of ``(radii[i] + radii[j]) / distance(i, j)`` over ``j``.

    Pairs with coincident ``centers`` are excluded. For k clusters, memory is O(k), and time is
    O(k**2) only if no node is pruned.
    """
    tree = build_tree(centers)
    radii = radii[tree.rows]
    node_max_radii = -find_node_minima(tree, -radii)
    max_similarities = np.zeros(len(radii))
    _search_max_similarities(tree, radii, node_max_radii, allocate_stack(), max_similarities)
    return max_similarities[invert_permutation(tree.rows)]


@long_kernel
@row_cost(30)
def _search_max_similarities(
    tree: Tree,
    radii: FloatArray,
    node_max_radii: FloatArray,
    stack: IntArray,
    max_similarities: FloatArray,
) -> None:
    """Fill ``max_similarities`` in tree order, pruning nodes that cannot increase the maximum."""
    for cluster in range(len(radii)):
        position = get_position(tree.coords, cluster)
        stack[0] = 0
        stack_size = 1
        while stack_size > 0:
            stack_size -= 1
            node = stack[stack_size]
            min_distance = math.sqrt(measure_min_to_node(tree, position, node))
            if radii[cluster] + node_max_radii[node] <= max_similarities[cluster] * min_distance:
                continue
            if tree.right[node]:
                stack_size = push_children(tree, position, node, stack, stack_size)
                continue
            for other in range(tree.start[node], tree.stop[node]):
                distance = math.sqrt(measure_to_point(tree.coords, position, other, None))
                if distance > 0:
                    similarity = (radii[cluster] + radii[other]) / distance
                    max_similarities[cluster] = max(max_similarities[cluster], similarity)
