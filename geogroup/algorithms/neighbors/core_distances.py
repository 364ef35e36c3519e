"""Core distances: the distance from each unique point to its k-th nearest row.

By the triangle inequality, the core distances of two points differ by at most the distance between
them. The previous point's result therefore bounds the next one to an annulus. Rows inside the inner
radius are counted per node, and only the points in the annulus are ranked, so the time per point
grows with the square root of k instead of with k.

Campello, Moulavi and Sander (2013), "Density-based clustering based on hierarchical density
estimates", define the core distance.
"""

import math

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.neighbors.distance_bounds import (
    get_position,
    measure_between_points,
    measure_max_to_node,
    measure_min_to_node,
    measure_to_point,
)
from geogroup.algorithms.neighbors.tree import (
    Tree,
    allocate_stack,
    compute_node_fraction,
    split_node_ranges,
    sum_by_node,
)
from geogroup.algorithms.neighbors.tree_traversal import pop_next_node
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, run_tasks

# The annulus is widened by much more than the rounding error of a distance.
_RELATIVE_TOLERANCE = 1e-12
_ABSOLUTE_TOLERANCE = 1e-150  # the square of a much smaller distance underflows


def compute_core_distances(
    tree: Tree, counts: FloatArray, min_samples: float, mask: BoolArray | None = None
) -> FloatArray:
    """Return each point's squared distance to its ``min_samples``-th nearest row.

    ``counts`` is the row count of each point, in tree order, and a point's rows are among its
    neighbours. The counts must total at least ``min_samples``, and their sums must be exact in
    floating point. The result is 0 where ``mask`` is false.
    """
    squared_core_distances = np.zeros(len(counts))
    node_counts = sum_by_node(tree, counts)
    is_query = counts < min_samples if mask is None else mask & (counts < min_samples)

    def search_node_range(node_range: tuple[int, int]) -> None:
        candidates = np.empty((len(counts) + 1, 2))
        _search_core_distances(
            tree,
            counts,
            node_counts,
            is_query,
            float(min_samples),
            *node_range,
            allocate_stack(),
            candidates,
            squared_core_distances,
        )

    run_tasks(search_node_range, split_node_ranges(tree, CHUNK_ROWS // 4))
    return squared_core_distances


@kernel
@row_cost(lambda min_samples: 40 + 12 * math.sqrt(min_samples), compute_node_fraction)
def _search_core_distances(
    tree: Tree,
    counts: FloatArray,
    node_counts: FloatArray,
    is_query: BoolArray,
    min_samples: float,
    start_node: int,
    stop_node: int,
    stack: IntArray,
    candidates: FloatArray,
    squared_core_distances: FloatArray,
) -> None:
    """Fill ``squared_core_distances`` for the query points in nodes ``start_node:stop_node``."""
    previous_point = -1
    for leaf in range(start_node, stop_node):
        if tree.right[leaf]:
            continue
        # The box of a node with at least min_samples rows gives an upper bound.
        ancestor = leaf
        while node_counts[ancestor] < min_samples:
            ancestor = tree.parent[ancestor]
        for point in range(tree.start[leaf], tree.stop[leaf]):
            if not is_query[point]:
                continue
            lower_bound = -1.0
            upper_bound = measure_max_to_node(tree, get_position(tree.coords, point), ancestor)
            if previous_point >= 0:
                radius = math.sqrt(squared_core_distances[previous_point])
                margin = math.sqrt(measure_between_points(tree, point, previous_point))
                margin += _RELATIVE_TOLERANCE * (radius + margin) + _ABSOLUTE_TOLERANCE
                upper_bound = min(upper_bound, (radius + margin) ** 2)
                lower_bound = (radius - margin) ** 2 if radius > margin else -1.0
            inner_count, n_candidates = _collect_candidates(
                tree, counts, node_counts, point, leaf, lower_bound, upper_bound, stack, candidates
            )
            squared_core_distances[point] = _select_kth_distance(
                candidates, n_candidates, min_samples - inner_count
            )
            previous_point = point


@inline
def _collect_candidates(
    tree: Tree,
    counts: FloatArray,
    node_counts: FloatArray,
    point: int,
    leaf: int,
    lower_bound: float,
    upper_bound: float,
    stack: IntArray,
    candidates: FloatArray,
) -> tuple[float, int]:
    """Fill ``candidates`` with (squared distance, count) for the annulus around ``point``.

    The bounds are inclusive squared distances. Return the number of rows below ``lower_bound``, and
    the number of candidates.
    """
    position = get_position(tree.coords, point)
    inner_count = 0.0
    n_candidates = 0
    node = search_root = leaf
    stack_size = 0
    while node >= 0:
        if measure_min_to_node(tree, position, node) > upper_bound:
            pass
        elif measure_max_to_node(tree, position, node) < lower_bound:
            inner_count += node_counts[node]
        elif tree.right[unsigned(node)]:
            stack[stack_size], stack[stack_size + 1] = node + 1, tree.right[unsigned(node)]
            stack_size += 2
        else:
            for other in range(tree.start[unsigned(node)], tree.stop[unsigned(node)]):
                squared_distance = measure_to_point(tree.coords, position, other, tree.p)
                count = counts[unsigned(other)]
                # Branchless append: the next point overwrites one that is outside the annulus.
                candidates[unsigned(n_candidates), 0] = squared_distance
                candidates[unsigned(n_candidates), 1] = count
                n_candidates += int(
                    (squared_distance >= lower_bound) & (squared_distance <= upper_bound)
                )
                inner_count += count * (squared_distance < lower_bound)
        node, stack_size, search_root = pop_next_node(
            tree, position, upper_bound, stack, stack_size, search_root
        )
    return inner_count, n_candidates


@inline
def _select_kth_distance(candidates: FloatArray, n_candidates: int, rank: float) -> float:
    """Return the minimum squared distance at which the cumulative count is at least ``rank``.

    This is a weighted quickselect with a median-of-three pivot. It overwrites ``candidates``.
    """
    while True:
        first = candidates[0, 0]
        middle = candidates[n_candidates >> 1, 0]
        last = candidates[n_candidates - 1, 0]
        pivot = max(min(first, middle), min(max(first, middle), last))
        count_below = count_through_pivot = 0.0
        for index in range(n_candidates):
            squared_distance, count = candidates[unsigned(index), 0], candidates[unsigned(index), 1]
            count_below += count * (squared_distance < pivot)
            count_through_pivot += count * (squared_distance <= pivot)
        if count_below < rank <= count_through_pivot:
            return pivot
        # Keep the candidates below the pivot (sign -1) or above it (sign 1).
        sign = -1.0 if rank <= count_below else 1.0
        rank -= count_through_pivot * (sign > 0)
        n_kept = 0
        for index in range(n_candidates):
            squared_distance, count = candidates[unsigned(index), 0], candidates[unsigned(index), 1]
            candidates[unsigned(n_kept), 0] = squared_distance
            candidates[unsigned(n_kept), 1] = count
            n_kept += int(sign * squared_distance > sign * pivot)
        n_candidates = n_kept
