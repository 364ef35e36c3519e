"""The minimum spanning tree of unique points, by Borůvka's algorithm on the spatial tree.

In each round, every component adds its shortest outgoing edge. Each point caches the result of its
last search. The cached neighbour remains the nearest while it is in another component, and after
that its cost is a lower bound for the next search. So few points are searched after round one.

Threads first merge components within disjoint node ranges, and defer a component whose shortest
edge leaves its range. The same kernel then completes the spanning tree over all nodes.

Reference: March, Ram and Gray (2010), "Fast Euclidean minimum spanning tree: algorithm, analysis,
and applications", which also prunes nodes whose points are all in one component.
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import find_root, union_sets
from geogroup.algorithms.hierarchy.dendrogram import Merges, allocate_merges, build_sorted_merges
from geogroup.algorithms.neighbors.distance_bounds import (
    Position,
    get_position,
    measure_between_nodes,
    measure_min_to_node,
    measure_projected_separation,
    measure_to_point,
    push_nearby_subtrees,
    select_max,
)
from geogroup.algorithms.neighbors.tree import (
    LEAF_SIZE,
    Tree,
    allocate_stack,
    compute_node_fraction,
    find_node_minima,
    get_first_point,
    split_node_ranges,
)
from geogroup.algorithms.neighbors.tree_traversal import pop_next_node, push_children
from geogroup.algorithms.runtime.jit import (
    from_ordered_integer,
    inline,
    is_compiled,
    kernel,
    row_cost,
    to_ordered_integer,
    unsigned,
)
from geogroup.algorithms.runtime.threads import run_tasks

_MIXED = -1

# Points per node range. Larger ranges leave fewer edges for the final, single-threaded rounds.
_POINTS_PER_RANGE = 65_536
# A search is long-range if its squared radius exceeds this multiple of the leaf's squared diagonal.
_LONG_RANGE_RATIO = 16


class _BoruvkaState(NamedTuple):
    """The state between rounds. A cost is a squared edge length."""

    parents: IntArray  # the union-find structure; fully compressed for the points of mixed leaves
    node_component: IntArray  # the component that contains all of a node's points, or _MIXED
    core_cost: FloatArray  # each point's squared core distance
    node_min_core_cost: FloatArray
    neighbor: IntArray  # each point's nearest point in another component, or -1 if unknown
    cost: FloatArray  # of the edge to ``neighbor``, or a lower bound if that is unknown
    leaf_lower_bound: FloatArray  # on the costs of a leaf's points with an unknown neighbour
    best_cost: FloatArray  # by root: the cost of the component's shortest edge so far
    best_point: IntArray  # by root: that edge's endpoint within the component


def build_boruvka_tree(tree: Tree, squared_core_distances: FloatArray | None = None) -> Merges:
    """Return the minimum spanning tree of the tree's unique points, shortest edge first.

    With ``squared_core_distances``, an edge's length is the mutual reachability distance: it is at
    least the core distance of both endpoints. Typically O(n log n) time; O(n) memory.
    """
    n_points, n_nodes = len(tree.rows), len(tree.start)
    core_cost = np.zeros(n_points) if squared_core_distances is None else squared_core_distances
    state = _BoruvkaState(
        parents=np.arange(n_points),
        node_component=np.full(n_nodes, _MIXED),
        core_cost=core_cost,
        node_min_core_cost=find_node_minima(tree, core_cost),
        neighbor=np.full(n_points, -1),
        cost=core_cost.copy(),
        leaf_lower_bound=np.zeros(n_nodes),
        best_cost=np.full(n_points, np.inf),
        best_point=np.empty(n_points, np.int64),
    )
    # An edge's index is the root that its union removes. Point 0 stays a root, so 0 is unused.
    edges = allocate_merges(n_points)

    def run_rounds(node_range: tuple[int, int]) -> None:
        start, stop = (get_first_point(tree, node) for node in node_range)
        cached_points = start + np.flatnonzero(state.neighbor[start:stop] >= 0)
        n_candidates = len(cached_points)
        candidates = np.empty(stop - start, np.int64)
        candidates[:n_candidates] = cached_points
        stack = allocate_stack()
        while n_candidates >= 0:
            n_candidates = _run_round(
                tree, state, *node_range, candidates, n_candidates, stack, edges
            )

    node_ranges = split_node_ranges(tree, _POINTS_PER_RANGE)
    run_tasks(run_rounds, node_ranges)
    if len(node_ranges) > 1:
        run_rounds((0, n_nodes))
    return build_sorted_merges(edges.first[1:], edges.second[1:], edges.heights[1:])


@kernel
@row_cost(15, compute_node_fraction)
def _run_round(
    tree: Tree,
    state: _BoruvkaState,
    start_node: int,
    stop_node: int,
    candidates: IntArray,
    n_candidates: int,
    stack: IntArray,
    edges: Merges,
) -> int:
    """Add each component's shortest edge, if it lies within nodes ``start_node:stop_node``.

    ``candidates[:n_candidates]`` are the points with a cached neighbour. Return their new number,
    or -1 if no edge was added. The lengths written to ``edges`` are squared.
    """
    start, stop = get_first_point(tree, start_node), get_first_point(tree, stop_node)
    _update_node_components(tree, state, start_node, stop_node)
    n_candidates = _filter_candidates(state, start, stop, candidates, n_candidates)
    for leaf in range(start_node, stop_node):
        if tree.right[leaf] == 0 and not _prune_leaf(tree, state, leaf, stack):
            n_candidates = _add_candidates(tree, state, leaf, candidates, n_candidates, stack)
    n_added = _add_best_edges(state, start, stop, candidates, n_candidates, edges)
    return n_candidates if n_added else -1


@inline
def _update_node_components(
    tree: Tree, state: _BoruvkaState, start_node: int, stop_node: int
) -> None:
    """Update ``node_component`` bottom-up, and compress the paths of points in mixed leaves."""
    parents, component = state.parents, state.node_component
    for node in range(stop_node - 1, start_node - 1, -1):
        right = tree.right[node]
        if component[node] != _MIXED:
            component[node] = find_root(parents, component[node])
        elif right == 0:
            root = find_root(parents, tree.start[node])
            is_single_component = True
            for point in range(tree.start[node], tree.stop[node]):
                parents[unsigned(point)] = find_root(parents, parents[unsigned(point)])
                is_single_component &= parents[unsigned(point)] == root
            component[node] = root if is_single_component else _MIXED
        elif right < stop_node and component[node + 1] == component[right]:
            component[node] = component[right]


@inline
def _filter_candidates(
    state: _BoruvkaState, start: int, stop: int, candidates: IntArray, n_candidates: int
) -> int:
    """Keep the candidates whose neighbour is still in another component, and return their number.

    Their edges initialise each component's ``best_cost`` and ``best_point``.
    """
    n_kept = 0
    for index in range(n_candidates):
        point = candidates[index]
        root = find_root(state.parents, point)
        neighbor = state.neighbor[unsigned(point)]
        if start <= neighbor < stop and find_root(state.parents, neighbor) == root:
            state.neighbor[unsigned(point)] = -1
            continue
        candidates[unsigned(n_kept)] = point
        n_kept += 1
        if state.cost[unsigned(point)] < state.best_cost[unsigned(root)]:
            state.best_cost[root], state.best_point[root] = state.cost[point], point
    return n_kept


@inline
def _prune_leaf(tree: Tree, state: _BoruvkaState, leaf: int, stack: IntArray) -> bool:
    """Return whether bounds show that no edge from ``leaf`` improves its component's best cost.

    If so, the bound is cached in ``leaf_lower_bound``.
    """
    root = state.node_component[leaf]
    if root == _MIXED:
        return False
    best_cost = state.best_cost[root]
    if state.leaf_lower_bound[leaf] >= best_cost:
        return True
    lower_bound = 4 * best_cost  # with twice the radius, the bound also prunes in later rounds
    is_long_range = best_cost > _LONG_RANGE_RATIO * measure_between_nodes(tree, leaf, leaf)[1]
    top = push_nearby_subtrees(tree, leaf, lower_bound, stack)
    while top > 0:
        top -= 1
        node = stack[top]
        if state.node_component[node] == root:
            continue
        min_cost = select_max(
            measure_between_nodes(tree, leaf, node)[0], state.node_min_core_cost[node]
        )
        if min_cost >= lower_bound:
            continue
        if min_cost >= best_cost:
            lower_bound = min_cost
        elif tree.right[node] == 0:
            if is_long_range:
                min_cost = _compute_leaf_pair_bound(tree, state, leaf, node, best_cost)
            if min_cost < best_cost:
                return False
            lower_bound = min(lower_bound, min_cost)
        else:
            position = get_position(tree.coords, tree.start[leaf])
            top = push_children(tree, position, node, stack, top)
    state.leaf_lower_bound[leaf] = lower_bound
    return True


@inline
def _compute_leaf_pair_bound(
    tree: Tree, state: _BoruvkaState, leaf: int, other_leaf: int, cutoff: float
) -> float:
    """Return a lower bound on the costs between two leaves, which is exact if below ``cutoff``.

    For points on parallel curves, bounding boxes alone leave O(√n) leaves to scan for every point.
    """
    squared_separation = measure_projected_separation(tree, leaf, other_leaf, tree.p)
    if squared_separation >= cutoff:
        return squared_separation
    min_cost = np.inf
    for point in range(tree.start[leaf], tree.stop[leaf]):
        position = get_position(tree.coords, point)
        cost = _compute_min_leaf_cost(tree, state, position, state.node_component[leaf], other_leaf)
        min_cost = min(min_cost, select_max(cost, state.core_cost[unsigned(point)]))
    return min_cost


@inline
def _add_candidates(
    tree: Tree,
    state: _BoruvkaState,
    leaf: int,
    candidates: IntArray,
    n_candidates: int,
    stack: IntArray,
) -> int:
    """Append the points of ``leaf`` that improve their component's best cost. Return the count."""
    lower_bound = np.inf
    for point in range(tree.start[leaf], tree.stop[leaf]):
        component = state.node_component[leaf]
        root = state.parents[point] if component == _MIXED else component
        best_cost = state.best_cost[unsigned(root)]
        if state.cost[unsigned(point)] < best_cost:
            neighbor, cost = _find_outgoing_edge(tree, state, point, leaf, root, best_cost, stack)
            state.neighbor[unsigned(point)], state.cost[unsigned(point)] = neighbor, cost
            if neighbor >= 0:
                state.best_cost[unsigned(root)], state.best_point[unsigned(root)] = cost, point
                candidates[unsigned(n_candidates)] = point
                n_candidates += 1
        lower_bound = min(lower_bound, state.cost[unsigned(point)])
    state.leaf_lower_bound[leaf] = lower_bound
    return n_candidates


@inline
def _find_outgoing_edge(
    tree: Tree,
    state: _BoruvkaState,
    point: int,
    leaf: int,
    root: int,
    cost: float,
    stack: IntArray,
) -> tuple[int, float]:
    """Return the nearest point outside component ``root``, and the cost of the edge to it.

    If no edge is below ``cost``, return -1 and ``cost``. Concurrent writes are harmless, because
    other threads never write the value ``root``.
    """
    position = get_position(tree.coords, point)
    lower_bound = state.cost[unsigned(point)]
    nearest_leaf = -1
    node = searched = leaf
    top = 0
    while node >= 0 and cost > lower_bound:
        min_cost = select_max(
            measure_min_to_node(tree, position, node), state.node_min_core_cost[unsigned(node)]
        )
        if (min_cost < cost) & (state.node_component[unsigned(node)] != root):
            if tree.right[unsigned(node)]:
                top = push_children(tree, position, node, stack, top)
            else:
                leaf_cost = _compute_min_leaf_cost(tree, state, position, root, node)
                nearest_leaf = node if leaf_cost < cost else nearest_leaf
                cost = leaf_cost if leaf_cost < cost else cost
        node, top, searched = pop_next_node(tree, position, cost, stack, top, searched)
    neighbor = -1
    if nearest_leaf >= 0:
        neighbor = _find_point_with_cost(tree, state, position, root, nearest_leaf, cost)
    return neighbor, select_max(cost, lower_bound)


@inline
def _compute_min_leaf_cost(
    tree: Tree, state: _BoruvkaState, position: Position, root: int, leaf: int
) -> float:
    """Return the minimum cost from ``position`` to the points of ``leaf`` outside ``root``."""
    min_key = to_ordered_integer(np.inf)
    for other in _get_scan_range(tree, leaf):
        min_key = min(min_key, _compute_cost_key(tree, state, position, root, leaf, other))
    return from_ordered_integer(min_key)


@inline
def _find_point_with_cost(
    tree: Tree, state: _BoruvkaState, position: Position, root: int, leaf: int, cost: float
) -> int:
    """Return the last point of ``leaf`` outside ``root`` at exactly ``cost`` from ``position``."""
    target_key = to_ordered_integer(cost)
    point = 0
    for other in _get_scan_range(tree, leaf):
        is_match = _compute_cost_key(tree, state, position, root, leaf, other) == target_key
        point = max(point, other * is_match)  # branchless, so that the loop vectorises
    return point


@inline
def _get_scan_range(tree: Tree, leaf: int) -> range:
    """Return a range that includes the points of ``leaf``. A constant loop length vectorises."""
    if not is_compiled():
        return range(tree.start[leaf], tree.stop[leaf])
    size = min(LEAF_SIZE, len(tree.rows))
    start = min(tree.start[unsigned(leaf)], len(tree.rows) - size)
    return range(start, start + size)


@inline
def _compute_cost_key(
    tree: Tree, state: _BoruvkaState, position: Position, root: int, leaf: int, other: int
) -> int:
    """Return the cost from ``position`` to point ``other``, as in ``to_ordered_integer``.

    The cost is infinite if ``other`` is outside ``leaf`` or in component ``root``.
    """
    cost = select_max(
        measure_to_point(tree.coords, position, other, tree.p), state.core_cost[unsigned(other)]
    )
    is_in_leaf = not is_compiled() or (
        (other >= tree.start[unsigned(leaf)]) & (other < tree.stop[unsigned(leaf)])
    )
    is_eligible = is_in_leaf & (state.parents[unsigned(other)] != root)
    return max(to_ordered_integer(cost), to_ordered_integer(0.0 if is_eligible else np.inf))


@inline
def _add_best_edges(
    state: _BoruvkaState,
    start: int,
    stop: int,
    candidates: IntArray,
    n_candidates: int,
    edges: Merges,
) -> int:
    """Add each component's best edge that ends in ``start:stop``, and return the number added.

    An edge that would close a cycle has the same cost as the cycle's other edges, and is skipped.
    """
    n_added = 0
    # Mark the best points by bitwise complement first, because the unions change the roots.
    for index in range(n_candidates):
        root = find_root(state.parents, candidates[index])
        state.best_cost[unsigned(root)] = np.inf
        if state.best_point[unsigned(root)] == candidates[index]:
            candidates[index] = ~candidates[index]
    for index in range(n_candidates):
        if candidates[index] >= 0:
            continue
        point = candidates[index] = ~candidates[index]
        neighbor = state.neighbor[unsigned(point)]
        if start <= neighbor < stop:
            root, child = union_sets(state.parents, point, neighbor)
            if root != child:
                edges.first[child], edges.second[child] = point, neighbor
                edges.heights[child] = state.cost[point]
                n_added += 1
    return n_added
