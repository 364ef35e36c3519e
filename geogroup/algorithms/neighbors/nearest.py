"""Nearest-neighbour search for a batch of query points.

The search is branch and bound, as in Friedman, Bentley and Finkel (1977), "An algorithm for finding
best matches in logarithmic expected time". Queries run in Morton order, so that each can start at
the leaf of the previous result. Few points are instead scanned exhaustively, in a vectorised loop.
"""

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.neighbors.distance_bounds import (
    Position,
    get_position,
    has_tie_priority,
    measure_min_to_node,
    measure_to_point,
)
from geogroup.algorithms.neighbors.tree import (
    Tree,
    allocate_stack,
    build_tree,
    get_unique_stop,
    sort_by_morton_code,
)
from geogroup.algorithms.neighbors.tree_traversal import pop_next_node, push_children
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import run_chunks

# Up to this number of indexed points, sorting the queries costs more time than it saves.
_MAX_POINTS_FOR_UNSORTED_QUERIES = 32
# Up to this number, a scan is still faster than the search, but only if it is compiled.
_MAX_SCANNED_POINTS = 256
_MIN_QUERIES_PER_SCANNED_POINT = 100
# The queries of a block stay in the first-level cache during the scan.
_BLOCK_SIZE = 512


def find_nearest_points(
    points: Coords,
    query_points: Coords,
    max_distance: float = np.inf,
    p: float = 2,
    tie_keys: Coords = (),
) -> IntArray:
    """Return the index in ``points`` nearest to each query, or -1 if beyond ``max_distance``.

    ``points`` must be non-empty, and ``p`` is the Minkowski exponent. Ties are broken by the
    smallest ``tie_keys``, which default to the coordinates. O(log n) expected time per query.
    """
    x, y = (tie_keys or points)[:2]
    n_queries = len(query_points[0])
    max_scanned_points = min(n_queries // _MIN_QUERIES_PER_SCANNED_POINT, _MAX_SCANNED_POINTS)
    max_scanned_points = max(max_scanned_points, _MAX_POINTS_FOR_UNSORTED_QUERIES)
    if p == 2 and max_distance == np.inf and len(x) <= max_scanned_points:
        return _scan_points(points, query_points, np.lexsort((points[-1], y, x)))
    tree = build_tree(points)._replace(p=None if p == 2 else p)
    nearest_rows = np.empty(n_queries, np.int64)
    query_rows = np.arange(n_queries)
    if len(tree.rows) > _MAX_POINTS_FOR_UNSORTED_QUERIES and n_queries:
        query_points, query_rows = sort_by_morton_code(query_points)

    def search_chunk(chunk: slice) -> None:
        _search_nearest_points(
            tuple(axis[chunk] for axis in query_points),
            query_rows[chunk],
            tree,
            max_distance * max_distance,
            (x, y),
            allocate_stack(),
            nearest_rows,
        )

    run_chunks(search_chunk, n_queries)
    return nearest_rows


def _scan_points(points: Coords, query_points: Coords, order: IntArray) -> IntArray:
    """Return the nearest of ``points`` to each query. Ties go to the first in ``order``."""
    nearest_rows = np.empty(len(query_points[0]), np.int64)
    # The kernel takes four points at a time, and a repeated point is never strictly nearer.
    order = np.append(order, order[-1].repeat(-len(order) % 4))
    sorted_points = tuple(axis[order] for axis in points)

    def scan_chunk(chunk: slice) -> None:
        queries = tuple(axis[chunk] for axis in query_points)
        min_squared_distances, nearest = np.empty((2, _BLOCK_SIZE))
        _scan_blocks(
            queries, sorted_points, order, min_squared_distances, nearest, nearest_rows[chunk]
        )

    run_chunks(scan_chunk, len(nearest_rows))
    return nearest_rows


@kernel
@row_cost(lambda rows: 0.3 * len(rows))
def _scan_blocks(
    query_points: Coords,
    points: Coords,
    rows: IntArray,
    min_squared_distances: FloatArray,
    nearest: FloatArray,
    nearest_rows: IntArray,
) -> None:
    """Write the element of ``rows`` for the first nearest point to each query.

    The innermost loop is over a block of queries, and has no branch, so it is vectorised.
    """
    for start in range(0, len(nearest_rows), _BLOCK_SIZE):
        size = min(_BLOCK_SIZE, len(nearest_rows) - start)
        for index in range(size):
            min_squared_distances[index], nearest[index] = np.inf, 0.0
        for point in range(0, len(rows), 4):
            first, second = get_position(points, point), get_position(points, point + 1)
            third, fourth = get_position(points, point + 2), get_position(points, point + 3)
            for index in range(size):
                best = min_squared_distances[index], nearest[index]
                best = _select_nearer(query_points, start + index, first, point, best)
                best = _select_nearer(query_points, start + index, second, point + 1, best)
                best = _select_nearer(query_points, start + index, third, point + 2, best)
                best = _select_nearer(query_points, start + index, fourth, point + 3, best)
                min_squared_distances[index], nearest[index] = best
        for index in range(size):
            nearest_rows[start + index] = rows[int(nearest[index])]


@inline
def _select_nearer(
    query_points: Coords, query: int, position: Position, point: int, best: tuple[float, float]
) -> tuple[float, float]:
    """Return the squared distance and the index of ``point`` if it is nearer, and else ``best``."""
    squared_distance = measure_to_point(query_points, position, query, None)
    is_nearer = squared_distance < best[0]
    return squared_distance if is_nearer else best[0], float(point) if is_nearer else best[1]


@kernel
@row_cost(15)
def _search_nearest_points(
    query_points: Coords,
    query_rows: IntArray,
    tree: Tree,
    squared_radius: float,
    tie_keys: tuple[FloatArray, FloatArray],
    stack: IntArray,
    nearest_rows: IntArray,
) -> None:
    """Set ``nearest_rows[query_rows[i]]`` to the input row nearest to query ``i``, or to -1."""
    leaf = nearest = -1
    for query in range(len(query_rows)):
        position = get_position(query_points, query)
        upper_bound = squared_radius
        if nearest >= 0:  # the previous result gives a tight bound
            upper_bound = min(upper_bound, measure_to_point(tree.coords, position, nearest, tree.p))
        if leaf < 0 or measure_min_to_node(tree, position, leaf) > upper_bound:
            leaf = _find_nearby_leaf(tree, position, max(leaf, 0))
        nearest = -1
        node = search_root = leaf
        stack_size = 0
        while node >= 0:
            if measure_min_to_node(tree, position, node) > upper_bound:
                pass
            elif tree.right[unsigned(node)]:
                stack_size = push_children(tree, position, node, stack, stack_size)
            else:
                for point in range(tree.start[unsigned(node)], get_unique_stop(tree, node)):
                    squared_distance = measure_to_point(tree.coords, position, point, tree.p)
                    if squared_distance <= upper_bound and (
                        squared_distance < upper_bound
                        or nearest < 0
                        or has_tie_priority(tree, point, nearest, tie_keys)
                    ):
                        upper_bound = squared_distance
                        nearest = point
                        leaf = node
            node, stack_size, search_root = pop_next_node(
                tree, position, upper_bound, stack, stack_size, search_root
            )
        nearest_rows[unsigned(query_rows[query])] = tree.rows[nearest] if nearest >= 0 else -1


@inline
def _find_nearby_leaf(tree: Tree, position: Position, node: int) -> int:
    """Ascend from ``node`` to a box that contains ``position``, then descend to nearer children."""
    while node > 0 and measure_min_to_node(tree, position, node) > 0:
        node = tree.parent[unsigned(node)]
    while tree.right[unsigned(node)]:
        left, right = node + 1, tree.right[unsigned(node)]
        right_bound = measure_min_to_node(tree, position, right)
        left_bound = measure_min_to_node(tree, position, left)
        node = right if right_bound < left_bound else left
    return node
