"""Ward, complete and average linkage, by the nearest-neighbour chain algorithm on the spatial tree.

These linkages are reducible: a merged cluster is no nearer to a third than its nearer child. So
reciprocal nearest neighbours can merge immediately and in any order, and a tree of the original
centres remains a valid index. A *slot* is a position in that tree, and a union-find structure maps
it to the cluster that now contains it.

Each round builds a new tree and starts a chain from every slot, with each thread restricted to a
range of slots. A chain is deferred to the next round if it leaves its range, or extends to a
cluster of ``max_slots`` or more slots. A round about halves the number of clusters.

Where the spacing of points increases monotonically, one deferred chain blocks all that lead to it.
So after a round with few merges, the remaining rounds use one range and a larger ``max_slots``.

Reference: Murtagh (1983), "A survey of recent advances in hierarchical clustering algorithms".
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import find_root, union_sets
from geogroup.algorithms.hierarchy.average_linkage import (
    BLOCK_SIZE,
    MemberLists,
    add_distance_matrix,
    compute_max_matrix_rows,
    create_member_lists,
)
from geogroup.algorithms.hierarchy.complete_linkage import BoxHierarchy, create_box_hierarchy
from geogroup.algorithms.hierarchy.dendrogram import Merges, allocate_merges, build_sorted_merges
from geogroup.algorithms.hierarchy.merge_costs import (
    Clusters,
    CostWorkspace,
    compute_cost_factor,
    compute_merge_cost,
    create_clusters,
    find_offset,
    merge_clusters,
)
from geogroup.algorithms.neighbors.distance_bounds import (
    get_position,
    measure_min_to_node,
    measure_to_point,
)
from geogroup.algorithms.neighbors.tree import (
    Tree,
    allocate_stack,
    build_tree,
    find_node_minima,
    find_point_leaves,
    get_first_point,
    split_node_ranges,
)
from geogroup.algorithms.neighbors.tree_traversal import pop_next_node, push_children
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, run_tasks

_AVAILABLE, _IN_CHAIN, _DEFERRED = range(3)

# The tree indexes only the original slots, so searches are slow for clusters of more slots.
_DEFAULT_MAX_SLOTS = 4
# A round has stalled if it leaves more than this fraction of its clusters.
_MAX_REMAINING_FRACTION = 0.75
# The factor by which ``max_slots`` increases after a stalled round.
_MAX_SLOTS_MULTIPLIER = 4
# With at most this many clusters, rebuilding the tree costs more time than it saves.
_MAX_FINAL_ROUND_CLUSTERS = 256
# With fewer slots than this in its range, a thread costs more time than it saves.
_MIN_SLOTS_PER_RANGE = 1024


class _Slots(NamedTuple):
    """The state of a round. There is a slot for each cluster at its start, in tree order."""

    original_cluster: IntArray
    weights: FloatArray  # of the original clusters
    node_min_weights: FloatArray  # by tree node
    leaf: IntArray
    parents: IntArray  # the union-find structure
    current_cluster: IntArray  # valid at the roots, as are the following fields
    n_slots: IntArray
    state: IntArray
    last_search_id: IntArray  # the last search that evaluated this cluster


class _RoundLimits(NamedTuple):
    """The conditions that end a round."""

    max_start_slots: int  # a cluster of this many slots or more starts no chain
    max_slots: int  # a cluster of this many slots or more is deferred
    max_merges: int  # per range


class _ChainWorkspace(NamedTuple):
    """One thread's preallocated arrays."""

    chain: IntArray  # root slots
    chain_costs: FloatArray  # of merging each element of the chain with the previous one
    stack: IntArray
    cost_workspace: CostWorkspace


def merge_by_nn_chain(tree: Tree, weights: FloatArray, linkage: str) -> Merges:
    """Return the ``linkage`` of the tree's unique points, in increasing order of height.

    ``linkage`` is "ward", "complete" or "average". Each merge joins reciprocal nearest neighbours.
    The time is typically O(n log n), but O(n²) for average linkage. The memory is O(n).
    """
    n_points = len(weights)
    offsets = np.array([find_offset(axis) for axis in tree.coords])
    coords = tuple(axis - offset for axis, offset in zip(tree.coords, offsets, strict=True))
    clusters = create_clusters(coords, weights)
    merges = allocate_merges(n_points)  # index 0 stays unused: see _merge_slots
    boxes = create_box_hierarchy(tree.coords) if linkage == "complete" else None
    members = create_member_lists(n_points) if linkage == "average" else None

    def index_clusters(active: IntArray) -> Tree:
        if len(active) == n_points:  # nothing has merged, so the points' tree only needs the shift
            low, high = tree.low - offsets, tree.high - offsets
            return tree._replace(coords=coords, rows=active, low=low, high=high)
        return build_tree(tuple(axis[active] for axis in clusters.centers))._replace(p=tree.p)

    def run_rounds(active: IntArray, n_target: int, max_final_round_clusters: int) -> IntArray:
        """Merge the ``active`` clusters until at most ``n_target`` remain, and return those."""
        max_slots = _DEFAULT_MAX_SLOTS
        while (n_active := len(active)) > n_target:
            limits = _RoundLimits(_DEFAULT_MAX_SLOTS, max_slots, max_merges=n_active - n_target)
            if n_active <= max_final_round_clusters:
                limits = limits._replace(max_start_slots=n_active, max_slots=n_active)
            active = _run_round(
                clusters, boxes, members, index_clusters(active), active, limits, merges
            )
            if len(active) > _MAX_REMAINING_FRACTION * n_active:
                max_slots = min(max_slots * _MAX_SLOTS_MULTIPLIER, n_points + _DEFAULT_MAX_SLOTS)
        return active

    active = np.arange(n_points)
    if members is None:
        run_rounds(active, n_target=1, max_final_round_clusters=_MAX_FINAL_ROUND_CLUSTERS)
    else:
        active = run_rounds(active, compute_max_matrix_rows(n_points), max_final_round_clusters=0)
        members = add_distance_matrix(members, coords, clusters.weights, tree.p, active)
        run_rounds(active, n_target=1, max_final_round_clusters=len(active))
    return build_sorted_merges(merges.first[1:], merges.second[1:], merges.heights[1:])


def _run_round(
    clusters: Clusters,
    boxes: BoxHierarchy | None,
    members: MemberLists | None,
    tree: Tree,
    active: IntArray,
    limits: _RoundLimits,
    merges: Merges,
) -> IntArray:
    """Run a round of merges on the ``active`` clusters, which ``tree`` indexes. Return the rest."""
    n_active = len(active)
    active = active[tree.rows]
    weights = clusters.weights[active]
    slots = _Slots(
        original_cluster=active,
        weights=weights,
        node_min_weights=find_node_minima(tree, weights),
        leaf=find_point_leaves(tree),
        parents=np.arange(n_active),
        current_cluster=active.copy(),
        n_slots=np.ones(n_active, np.int64),
        state=np.full(n_active, _AVAILABLE),
        last_search_id=np.zeros(n_active, np.int64),
    )

    def process_range(node_range: tuple[int, int]) -> None:
        start, stop = (get_first_point(tree, node) for node in node_range)
        workspace = _ChainWorkspace(
            chain=np.empty(stop - start, np.int64),
            chain_costs=np.empty(stop - start),
            stack=allocate_stack(),
            cost_workspace=CostWorkspace(
                pair_stack=allocate_stack(2),
                block_coords=tuple(np.empty(BLOCK_SIZE) for _ in tree.coords),
                block_sums=np.empty(BLOCK_SIZE),
            ),
        )
        _follow_chains(
            clusters, boxes, members, tree, slots, start, stop, limits, workspace, merges
        )

    has_stalled = limits.max_slots > _DEFAULT_MAX_SLOTS
    range_size = (
        n_active if has_stalled else min(CHUNK_ROWS, max(n_active // 4, _MIN_SLOTS_PER_RANGE))
    )
    run_tasks(process_range, split_node_ranges(tree, range_size))
    return slots.current_cluster[slots.parents == np.arange(n_active)]


def _estimate_row_cost(
    clusters: Clusters, members: MemberLists | None, start: int, stop: int
) -> float:
    """The rows are all clusters, past and future. Average linkage compares pairs of points."""
    n_rows = len(clusters.weights)
    return (stop - start) / n_rows * (50 if members is None else 50 + n_rows / 50)


@kernel
@row_cost(_estimate_row_cost)
def _follow_chains(
    clusters: Clusters,
    boxes: BoxHierarchy | None,
    members: MemberLists | None,
    tree: Tree,
    slots: _Slots,
    start: int,
    stop: int,
    limits: _RoundLimits,
    workspace: _ChainWorkspace,
    merges: Merges,
) -> None:
    """Follow a chain from each slot in ``start:stop``, and merge reciprocal nearest neighbours.

    Costs decrease along a chain, so if it cannot be extended, its last two elements are such a
    pair. The heights written to ``merges`` are squared.
    """
    chain, costs, state = workspace.chain, workspace.chain_costs, slots.state
    chain_length = search_id = n_merges = 0
    origin = start
    while origin < stop and n_merges < limits.max_merges:
        if chain_length == 0:
            if (
                slots.parents[origin] != origin
                or state[origin] != _AVAILABLE
                or slots.n_slots[origin] >= limits.max_start_slots
            ):
                origin += 1
                continue
            chain[0], costs[0] = origin, np.inf
            state[origin] = _IN_CHAIN
            chain_length = 1
        slot, cost = chain[chain_length - 1], costs[chain_length - 1]
        search_id += 1
        neighbor, cost = _find_nearest_cluster(
            clusters, boxes, members, tree, slots, start, stop, slot, cost, search_id, workspace
        )
        if neighbor < 0 and chain_length > 1:
            previous = chain[chain_length - 2]
            root = _merge_slots(clusters, boxes, members, slots, slot, previous, cost, merges)
            state[root] = _AVAILABLE if slots.n_slots[root] < limits.max_slots else _DEFERRED
            chain_length -= 2
            n_merges += 1
        elif start <= neighbor < stop and state[neighbor] == _AVAILABLE:
            chain[chain_length], costs[chain_length] = neighbor, cost
            state[neighbor] = _IN_CHAIN
            chain_length += 1
        else:
            for index in range(chain_length):
                state[chain[index]] = _DEFERRED
            chain_length = 0


@inline
def _find_nearest_cluster(
    clusters: Clusters,
    boxes: BoxHierarchy | None,
    members: MemberLists | None,
    tree: Tree,
    slots: _Slots,
    start: int,
    stop: int,
    slot: int,
    cost: float,
    search_id: int,
    workspace: _ChainWorkspace,
) -> tuple[int, float]:
    """Return the slot of the nearest cluster outside the chain, and the cost of merging with it.

    If no merge cost is below ``cost``, return -1 and ``cost``. Slots outside ``start:stop`` are
    evaluated as their original clusters, because other threads may be merging them.
    """
    cluster = slots.current_cluster[unsigned(slot)]
    position = get_position(clusters.centers, cluster)
    weight = clusters.weights[unsigned(cluster)]
    min_factor = compute_cost_factor(boxes, members, weight, slots.node_min_weights[0])
    stack, cost_workspace = workspace.stack, workspace.cost_workspace
    neighbor = -1
    node = searched = slots.leaf[unsigned(slot)]
    top = 0
    while node >= 0:
        factor = compute_cost_factor(boxes, members, weight, slots.node_min_weights[unsigned(node)])
        if measure_min_to_node(tree, position, node) * factor >= cost:
            pass
        elif tree.right[unsigned(node)]:
            top = push_children(tree, position, node, stack, top)
        else:
            for other in range(tree.start[unsigned(node)], tree.stop[unsigned(node)]):
                factor = compute_cost_factor(boxes, members, weight, slots.weights[unsigned(other)])
                if measure_to_point(tree.coords, position, other, tree.p) * factor >= cost:
                    continue
                candidate = slots.original_cluster[unsigned(other)]
                if start <= other < stop:
                    other = find_root(slots.parents, other)
                    if slots.state[other] == _IN_CHAIN or slots.last_search_id[other] == search_id:
                        continue
                    candidate = slots.current_cluster[other]
                    slots.last_search_id[other] = search_id
                candidate_cost = compute_merge_cost(
                    clusters, boxes, members, tree.p, cluster, candidate, cost, cost_workspace
                )
                if candidate_cost < cost:
                    neighbor, cost = other, candidate_cost
        squared_radius = cost / min_factor
        node, top, searched = pop_next_node(tree, position, squared_radius, stack, top, searched)
    return neighbor, cost


@inline
def _merge_slots(
    clusters: Clusters,
    boxes: BoxHierarchy | None,
    members: MemberLists | None,
    slots: _Slots,
    slot: int,
    other_slot: int,
    cost: float,
    merges: Merges,
) -> int:
    """Merge the clusters in ``slot`` and ``other_slot``, and return the root slot.

    The index of the merge is the larger of the two representatives. That point never represents a
    cluster again, so the index is unique, and threads need no shared counter.
    """
    cluster, other = slots.current_cluster[slot], slots.current_cluster[other_slot]
    point, other_point = clusters.representative[cluster], clusters.representative[other]
    merge = max(point, other_point)
    merges.first[merge], merges.second[merge] = point, other_point
    merges.heights[merge] = cost
    merged = len(merges.first) + merge
    merge_clusters(clusters, boxes, members, cluster, other, merged)
    root, child = union_sets(slots.parents, slot, other_slot)
    slots.current_cluster[root] = merged
    slots.n_slots[root] += slots.n_slots[child]
    return root
