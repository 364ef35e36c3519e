"""Lloyd's algorithm with bounds on each cluster's weight, in any number of dimensions.

The assignment step is a minimum-cost flow problem. Each cluster has a *potential*, its dual
variable, and a point goes to the cluster with the lowest squared distance plus potential. Clusters
are therefore the convex cells of a power diagram. A potential is positive only for a cluster at the
upper bound, and negative only for one at the lower bound.

The bounds are met by successive shortest paths in the graph of adjacent clusters. An edge's cost is
the minimum increase in squared distance among the points that could cross it. ``sign`` is 1 where a
path carries excess weight out of its source, and -1 where it carries missing weight into it. Each
edge keeps a sorted list of its cheapest *candidates*, so that few paths need a scan of a cluster.

Weights are integers, so the bounds are met exactly. A point's weight can be divided between
clusters, in *allocations*.

Bradley, Bennett and Demiriz (2000), "Constrained k-means clustering".
Aurenhammer, Hoffmann and Aronov (1998), "Minkowski-type theorems and least-squares clustering".
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_codes
from geogroup.algorithms.arrays.heap import push_item, sift_down
from geogroup.algorithms.arrays.point_matrix import compute_squared_distance
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.graph.adjacency import Graph
from geogroup.algorithms.kmeans.lloyd_steps import compute_center_shifts
from geogroup.algorithms.runtime.jit import inline, kernel, long_kernel, row_cost, unsigned

# Costs and inertias that differ by less than this fraction count as equal.
ROUNDING_TOLERANCE = 1e-11
# Iterations have converged once the inertia changes by less than this fraction.
CONVERGENCE_TOLERANCE = 1e-4

# A centre moves past its mean by this fraction of the step, which saves a third of the iterations.
_OVERSHOOT = 0.6
# The extra cost of each unit of squared distance above ``squared_radius``.
_RADIUS_PENALTY = 20.0
# A heavy point can be divided between very many clusters, and reusing an allocation only saves
# memory, so the search for one is limited.
_MAX_SIBLING_STEPS = 8

# Indices into the workspace's counters.
_ALLOCATION_COUNT, _SEARCH_COUNT, _REMAINING_ITERATIONS = range(3)


class Allocations(NamedTuple):
    """Entries that each assign some of a point's weight to a cluster, sorted by point."""

    point: IntArray
    weight: FloatArray
    cluster: IntArray


class TransportPlan(NamedTuple):
    """A fractional assignment, with the clusters' centres and potentials."""

    allocations: Allocations
    centers: FloatArray
    potentials: FloatArray
    inertia: float = np.inf  # finite once the cluster weights are within their bounds


class CapacityBounds(NamedTuple):
    """Hard bounds on a cluster's weight, and a soft bound on squared distances to its centre."""

    min_weight: float
    max_weight: float
    squared_radius: float = np.inf


class _TransportWorkspace(NamedTuple):
    points: FloatArray
    allocations: Allocations  # unsorted, with spare capacity
    next_member: IntArray  # links the allocations of one cluster, and ends in -1
    next_sibling: IntArray  # links the allocations of one point in a circular list
    graph: Graph
    edge_costs: FloatArray  # only a lower bound once the edge's cheapest allocation is empty
    cheapest_allocations: IntArray  # for each edge
    centers: FloatArray
    potentials: FloatArray
    cluster_weights: FloatArray
    first_member: IntArray
    counters: IntArray


class _Candidates(NamedTuple):
    """For each edge, allocations by ascending cost. They include all that are below its limit."""

    allocations: IntArray
    costs: FloatArray
    counts: IntArray
    cost_limits: FloatArray


class _PathSearch(NamedTuple):
    heap_edges: IntArray
    heap_costs: FloatArray
    last_search_ids: IntArray  # the last search that visited each cluster
    visited_clusters: IntArray
    distances: FloatArray
    parent_edges: IntArray  # the edge by which the search entered each cluster
    parent_allocations: IntArray  # the allocation that would cross that edge


def create_plan(points: FloatArray, allocations: Allocations, n_clusters: int) -> TransportPlan:
    """Return a plan of ``allocations``, with their means as centres and potentials of 0."""
    shifts = np.empty((n_clusters, points.shape[1] + 1))
    _compute_shifts(allocations, points, np.zeros((n_clusters, points.shape[1])), shifts)
    return TransportPlan(allocations, shifts[:, :-1].copy(), np.zeros(n_clusters))


def improve_plan(
    points: FloatArray,
    plan: TransportPlan,
    graph: Graph,
    bounds: CapacityBounds,
    max_iterations: int,
    tolerance: float,
) -> TransportPlan:
    """Iterate until the inertia changes by at most the fraction ``tolerance``.

    After each iteration, all cluster weights are within ``bounds``. One takes O(n) time for a graph
    of bounded degree, plus a Dijkstra search for each augmenting path. ``graph`` must be connected
    and ``bounds`` feasible for the total weight, or this does not terminate.
    """
    return find_best_plan(points, [plan], graph, bounds, max_iterations, tolerance)


def find_best_plan(
    points: FloatArray,
    plans: Iterable[TransportPlan],
    graph: Graph,
    bounds: CapacityBounds,
    max_iterations: int,
    tolerance: float,
) -> TransportPlan:
    """Apply ``improve_plan`` to each of ``plans``, and return the first of the lowest inertia.

    The plans share one workspace, and their allocations need not be sorted.
    """
    n_clusters, n_edges = len(graph.starts) - 1, len(graph.target)
    search = _PathSearch(
        heap_edges=np.empty(n_edges + n_clusters, np.int64),
        heap_costs=np.empty(n_edges + n_clusters),
        last_search_ids=np.full(n_clusters, -1),
        visited_clusters=np.empty(n_clusters, np.int64),
        distances=np.empty(n_clusters),
        parent_edges=np.empty(n_clusters, np.int64),
        parent_allocations=np.empty(n_clusters, np.int64),
    )
    # The number of points that cross an edge grows as the square root of the cluster size.
    candidate_count = math.isqrt(len(points) // n_clusters) // 2 + 2
    candidates = _Candidates(
        allocations=np.empty((n_edges, candidate_count), np.int64),
        costs=np.empty((n_edges, candidate_count)),
        counts=np.empty(n_edges, np.int64),
        cost_limits=np.empty(n_edges),
    )
    counters = np.zeros(3, np.int64)
    first_allocations = np.empty(len(points), np.int64)
    shifts = np.empty((n_clusters, points.shape[1] + 1))
    inertia = np.empty(1)
    workspace = best_plan = None
    for plan in plans:
        counters[_REMAINING_ITERATIONS] = max_iterations
        inertia[0] = np.inf
        while True:
            count = counters[_ALLOCATION_COUNT] = len(plan.allocations.point)
            if workspace is None or len(workspace.next_member) < 2 * (count + n_clusters):
                workspace = _allocate_workspace(points, graph, counters, 3 * count + 4 * n_clusters)
            for target, source in zip(workspace.allocations, plan.allocations, strict=True):
                target[:count] = source
            workspace.centers[:], workspace.potentials[:] = plan.centers, plan.potentials
            _run_iterations(
                workspace, search, candidates, bounds, tolerance, first_allocations, shifts, inertia
            )
            if counters[_REMAINING_ITERATIONS] == 0:
                break
            plan = _extract_plan(workspace, np.inf)
        if best_plan is None or inertia[0] < best_plan.inertia * (1 - ROUNDING_TOLERANCE):
            best_plan = _extract_plan(workspace, float(inertia[0]))
    assert best_plan is not None
    return best_plan


def _allocate_workspace(
    points: FloatArray, graph: Graph, counters: IntArray, capacity: int
) -> _TransportWorkspace:
    n_clusters, n_edges = len(graph.starts) - 1, len(graph.target)
    return _TransportWorkspace(
        points=points,
        allocations=Allocations(
            np.empty(capacity, np.int64), np.empty(capacity), np.empty(capacity, np.int64)
        ),
        next_member=np.empty(capacity, np.int64),
        next_sibling=np.empty(capacity, np.int64),
        graph=graph,
        edge_costs=np.empty(n_edges),
        cheapest_allocations=np.empty(n_edges, np.int64),
        centers=np.empty((n_clusters, points.shape[1])),
        potentials=np.empty(n_clusters),
        cluster_weights=np.empty(n_clusters),
        first_member=np.empty(n_clusters, np.int64),
        counters=counters,
    )


def _extract_plan(workspace: _TransportWorkspace, inertia: float) -> TransportPlan:
    """Return a copy of the workspace's plan, with its non-empty allocations sorted by point."""
    point_indices, weights, clusters = workspace.allocations
    (nonempty,) = weights[: workspace.counters[_ALLOCATION_COUNT]].nonzero()
    order = nonempty[argsort_codes(point_indices[nonempty])]
    allocations = Allocations(point_indices[order], weights[order], clusters[order])
    return TransportPlan(
        allocations, workspace.centers.copy(), workspace.potentials.copy(), inertia
    )


@kernel
@row_cost(1.5)
def _compute_shifts(
    allocations: Allocations, points: FloatArray, centers: FloatArray, shifts: FloatArray
) -> None:
    point_indices, weights, clusters = allocations
    compute_center_shifts(points, point_indices, weights, clusters, centers, shifts)


def _estimate_row_cost(workspace: _TransportWorkspace) -> float:
    mean_degree = len(workspace.graph.target) / len(workspace.centers)
    return float(workspace.counters[_REMAINING_ITERATIONS]) * (4 + mean_degree)


@long_kernel
@row_cost(_estimate_row_cost)
def _run_iterations(
    workspace: _TransportWorkspace,
    search: _PathSearch,
    candidates: _Candidates,
    bounds: CapacityBounds,
    tolerance: float,
    first_allocations: IntArray,
    shifts: FloatArray,
    inertia: FloatArray,
) -> None:
    """Alternate constrained assignment and centre updates, and store the result in ``inertia[0]``.

    If the allocations exceed their capacity, this returns with iterations left on the counter.
    """
    allocations, centers, counters = workspace.allocations, workspace.centers, workspace.counters
    n_clusters = len(centers)
    _link_siblings(workspace, first_allocations)
    while counters[_REMAINING_ITERATIONS] > 0:
        _reassign_allocations(workspace, bounds, search.heap_costs)
        for edge in range(len(candidates.counts)):
            candidates.counts[edge] = 0
            candidates.cost_limits[edge] = -np.inf
        # Augment paths until no cluster has an excess. This loop is not a function of its own,
        # because the compiler optimizes inlined code once for each level of calls.
        needs_retry = True
        while needs_retry:
            needs_retry = False
            for index in range(2 * n_clusters):
                cluster, sign = index % n_clusters, 1 if index < n_clusters else -1
                while _compute_excess(workspace, bounds, cluster, sign) > 0:
                    if counters[_ALLOCATION_COUNT] + n_clusters > len(allocations.weight):
                        return
                    sink = _find_shortest_path(workspace, search, candidates, bounds, cluster, sign)
                    if sink < 0:
                        # Empty clusters block every path, until later searches fill them.
                        needs_retry = True
                        break
                    _augment_path(workspace, search, candidates, bounds, cluster, sink, sign)
        previous_inertia = inertia[0]
        weights = allocations.weight[: counters[_ALLOCATION_COUNT]]
        inertia[0] = compute_center_shifts(
            workspace.points, allocations.point, weights, allocations.cluster, centers, shifts
        )
        counters[_REMAINING_ITERATIONS] -= 1
        if abs(previous_inertia - inertia[0]) <= tolerance * inertia[0]:
            counters[_REMAINING_ITERATIONS] = 0
        shift_centers(centers, shifts, counters[_REMAINING_ITERATIONS])


@inline
def shift_centers(centers: FloatArray, shifts: FloatArray, remaining_iterations: int) -> None:
    """Add ``shifts`` to ``centers``, with an overshoot except before the last iteration."""
    step_factor = 1 + _OVERSHOOT if remaining_iterations > 1 else 1.0
    for cluster in range(len(centers)):
        for axis in range(centers.shape[1]):
            centers[cluster, axis] += step_factor * shifts[cluster, axis]


@inline
def _link_siblings(workspace: _TransportWorkspace, first_allocations: IntArray) -> None:
    """Build each point's list of allocations. ``first_allocations`` is a buffer, by point."""
    for point in range(len(first_allocations)):
        first_allocations[point] = -1
    for allocation in range(workspace.counters[_ALLOCATION_COUNT]):
        point = workspace.allocations.point[allocation]
        if first_allocations[point] < 0:
            first_allocations[point] = allocation
        workspace.next_sibling[allocation] = workspace.next_sibling[first_allocations[point]]
        workspace.next_sibling[first_allocations[point]] = allocation


@inline
def _find_sibling(workspace: _TransportWorkspace, allocation: int, cluster: int) -> int:
    """Return an allocation of the same point in ``cluster``, or -1 if none is found."""
    for _ in range(_MAX_SIBLING_STEPS):
        allocation = workspace.next_sibling[allocation]
        if workspace.allocations.cluster[allocation] == cluster:
            return allocation
    return -1


@inline
def _compute_cost(
    workspace: _TransportWorkspace, bounds: CapacityBounds, allocation: int, cluster: int
) -> float:
    """Return the squared distance from an allocation to a centre, plus the radius penalty."""
    point = workspace.allocations.point[unsigned(allocation)]
    squared_distance = compute_squared_distance(workspace.points, point, workspace.centers, cluster)
    if squared_distance <= bounds.squared_radius:
        return squared_distance
    return squared_distance + _RADIUS_PENALTY * (squared_distance - bounds.squared_radius)


@inline
def _reassign_allocations(
    workspace: _TransportWorkspace, bounds: CapacityBounds, cost_increases: FloatArray
) -> None:
    """Move each allocation along edges while that lowers its cost plus potential.

    This also rebuilds the clusters' lists and weights, and finds each edge's cheapest allocation.
    ``cost_increases`` is a buffer with an entry for each edge.
    """
    graph, allocations, potentials = workspace.graph, workspace.allocations, workspace.potentials
    for edge in range(len(workspace.edge_costs)):
        workspace.edge_costs[edge] = np.inf
    for cluster in range(len(potentials)):
        workspace.first_member[cluster] = -1
        workspace.cluster_weights[cluster] = 0.0
    for allocation in range(workspace.counters[_ALLOCATION_COUNT]):
        weight = allocations.weight[unsigned(allocation)]
        cluster = -1
        best_cluster = allocations.cluster[unsigned(allocation)]
        while best_cluster != cluster and weight > 0:
            cluster = best_cluster
            cost = _compute_cost(workspace, bounds, allocation, cluster)
            # A move must gain more than the rounding error.
            margin = ROUNDING_TOLERANCE * (cost + abs(potentials[cluster]))
            best_score = potentials[cluster] - margin
            for edge in range(graph.starts[cluster], graph.starts[cluster + 1]):
                neighbor = graph.target[unsigned(edge)]
                increase = _compute_cost(workspace, bounds, allocation, neighbor) - cost
                cost_increases[unsigned(edge)] = increase
                score = increase + potentials[unsigned(neighbor)]
                if score < best_score:
                    best_cluster, best_score = neighbor, score
        target = allocation
        if best_cluster != allocations.cluster[unsigned(allocation)]:
            sibling = _find_sibling(workspace, allocation, best_cluster)
            if sibling < 0:
                allocations.cluster[allocation] = best_cluster
            else:
                target = sibling
                allocations.weight[allocation] = 0.0
                allocations.weight[sibling] += weight
        _link_member(workspace, allocation)
        if weight == 0 or target > allocation:  # a later target is counted in its own turn
            continue
        workspace.cluster_weights[cluster] += weight
        for edge in range(graph.starts[cluster], graph.starts[cluster + 1]):
            if cost_increases[unsigned(edge)] < workspace.edge_costs[unsigned(edge)]:
                workspace.edge_costs[edge] = cost_increases[edge]
                workspace.cheapest_allocations[edge] = target


@inline
def _link_member(workspace: _TransportWorkspace, allocation: int) -> None:
    """Insert an allocation into its cluster's list."""
    cluster = workspace.allocations.cluster[allocation]
    workspace.next_member[allocation] = workspace.first_member[cluster]
    workspace.first_member[cluster] = allocation


@inline
def _move_weight(
    workspace: _TransportWorkspace,
    candidates: _Candidates,
    bounds: CapacityBounds,
    source: int,
    weight: float,
    cluster: int,
) -> None:
    """Move ``weight`` from the allocation ``source`` to a new or existing one in ``cluster``."""
    graph, allocations = workspace.graph, workspace.allocations
    target = _find_sibling(workspace, source, cluster)
    if target < 0:
        target = workspace.counters[_ALLOCATION_COUNT]
        workspace.counters[_ALLOCATION_COUNT] += 1
        allocations.point[target] = allocations.point[source]
        allocations.weight[target] = 0.0
        allocations.cluster[target] = cluster
        workspace.next_sibling[target] = workspace.next_sibling[source]
        workspace.next_sibling[source] = target
        _link_member(workspace, target)
    is_new_member = allocations.weight[target] == 0
    allocations.weight[source] -= weight
    allocations.weight[target] += weight
    workspace.cluster_weights[allocations.cluster[source]] -= weight
    workspace.cluster_weights[cluster] += weight
    if not is_new_member:
        return
    cost = _compute_cost(workspace, bounds, target, cluster)
    for edge in range(graph.starts[cluster], graph.starts[cluster + 1]):
        increase = _compute_cost(workspace, bounds, target, graph.target[edge]) - cost
        _insert_candidate(candidates, edge, target, increase)
        if increase <= workspace.edge_costs[edge]:
            workspace.edge_costs[edge] = increase
            workspace.cheapest_allocations[edge] = target


@inline
def _insert_candidate(candidates: _Candidates, edge: int, allocation: int, cost: float) -> None:
    """Insert an allocation if ``cost`` is below the edge's limit. A full list lowers that limit."""
    edge = unsigned(edge)
    if cost >= candidates.cost_limits[edge]:
        return
    index = candidates.counts[edge]
    while index > 0 and candidates.costs[edge, unsigned(index - 1)] > cost:
        target, source = unsigned(index), unsigned(index - 1)
        candidates.costs[edge, target] = candidates.costs[edge, source]
        candidates.allocations[edge, target] = candidates.allocations[edge, source]
        index -= 1
    candidates.costs[edge, index] = cost
    candidates.allocations[edge, index] = allocation
    if candidates.counts[edge] + 1 < candidates.costs.shape[1]:
        candidates.counts[edge] += 1
    else:
        candidates.cost_limits[edge] = candidates.costs[edge, candidates.counts[edge]]


@inline
def _compute_excess(
    workspace: _TransportWorkspace, bounds: CapacityBounds, cluster: int, sign: int
) -> float:
    """Return how far a cluster's weight is above (``sign`` 1) or below (-1) its allowed range.

    A nonzero potential restricts that range to one bound. A negative result is slack.
    """
    is_at_opposite_bound = sign * workspace.potentials[cluster] < 0
    bound = bounds.min_weight if is_at_opposite_bound == (sign > 0) else bounds.max_weight
    return sign * (workspace.cluster_weights[cluster] - bound)


@inline
def _find_shortest_path(
    workspace: _TransportWorkspace,
    search: _PathSearch,
    candidates: _Candidates,
    bounds: CapacityBounds,
    source: int,
    sign: int,
) -> int:
    """Return the nearest cluster with slack by Dijkstra's algorithm, or -1 if none is reachable.

    The potentials are updated so that the path's reduced cost is 0, and no edge's is negative.
    """
    graph, potentials = workspace.graph, workspace.potentials
    heap_edges, heap_costs = search.heap_edges, search.heap_costs
    search_id = workspace.counters[_SEARCH_COUNT]
    workspace.counters[_SEARCH_COUNT] += 1
    bound = bounds.max_weight if sign > 0 else bounds.min_weight
    heap_size = n_visited = 0
    cluster, distance = source, 0.0
    sink, sink_distance = -1, np.inf
    while cluster >= 0:
        search.last_search_ids[cluster] = search_id
        search.distances[cluster] = distance
        search.visited_clusters[n_visited] = cluster
        n_visited += 1
        if _compute_excess(workspace, bounds, cluster, sign) < 0:
            sink, sink_distance = cluster, distance
            break
        # Once its potential is 0, a cluster can have any weight within the bounds.
        release_cost = -sign * potentials[cluster]
        has_slack = sign * (bound - workspace.cluster_weights[cluster]) > 0
        is_releasable = release_cost > 0 and (has_slack or cluster == source)
        if is_releasable and distance + release_cost < sink_distance:
            sink, sink_distance = cluster, distance + release_cost
        for edge in range(graph.starts[cluster], graph.starts[cluster + 1]):
            if search.last_search_ids[unsigned(graph.target[unsigned(edge)])] != search_id:
                cost = distance + _compute_reduced_cost(workspace, edge, sign)
                if cost < sink_distance:
                    heap_size = push_item(heap_edges, heap_costs, heap_size, edge, cost)
        cluster = -1
        while cluster < 0 and heap_size > 0 and heap_costs[0] < sink_distance:
            edge, distance = heap_edges[0], heap_costs[0]
            flow_edge = edge if sign > 0 else graph.twin[edge]
            if search.last_search_ids[graph.target[edge]] != search_id:
                allocation = workspace.cheapest_allocations[flow_edge]
                if workspace.allocations.weight[allocation] == 0:
                    _update_edge_cost(workspace, candidates, bounds, flow_edge)
                    parent = graph.target[graph.twin[edge]]
                    cost = search.distances[parent] + _compute_reduced_cost(workspace, edge, sign)
                    sift_down(heap_edges, heap_costs, heap_size, 0, edge, cost)
                    continue
                cluster = graph.target[edge]
                search.parent_edges[cluster] = edge
                search.parent_allocations[cluster] = allocation
            heap_size -= 1
            sift_down(
                heap_edges, heap_costs, heap_size, 0, heap_edges[heap_size], heap_costs[heap_size]
            )
    if sink >= 0:
        is_released = _compute_excess(workspace, bounds, sink, sign) >= 0
        for index in range(n_visited):
            cluster = search.visited_clusters[index]
            potentials[cluster] += sign * (sink_distance - search.distances[cluster])
        if is_released:
            potentials[sink] = 0.0
    return sink


@inline
def _compute_reduced_cost(workspace: _TransportWorkspace, edge: int, sign: int) -> float:
    """Return an edge's cost plus its difference in potential. ``sign`` -1 reverses the flow."""
    graph, potentials = workspace.graph, workspace.potentials
    edge = unsigned(edge)
    twin = unsigned(graph.twin[edge])
    difference = potentials[unsigned(graph.target[edge])] - potentials[unsigned(graph.target[twin])]
    return max(workspace.edge_costs[edge if sign > 0 else twin] + sign * difference, 0.0)


@inline
def _update_edge_cost(
    workspace: _TransportWorkspace, candidates: _Candidates, bounds: CapacityBounds, edge: int
) -> None:
    """Select the edge's first non-empty candidate. If there is none, scan the source cluster."""
    graph, weights = workspace.graph, workspace.allocations.weight
    count = 0
    for index in range(candidates.counts[edge]):
        allocation = candidates.allocations[edge, index]
        if count > 0 or weights[allocation] > 0:
            candidates.allocations[edge, count] = allocation
            candidates.costs[edge, count] = candidates.costs[edge, index]
            count += 1
    candidates.counts[edge] = count
    if count == 0:
        candidates.cost_limits[edge] = candidates.costs[edge, 0] = np.inf
        source, target = graph.target[graph.twin[edge]], graph.target[edge]
        allocation = workspace.first_member[source]
        while allocation >= 0:
            if weights[unsigned(allocation)] > 0:
                target_cost = _compute_cost(workspace, bounds, allocation, target)
                increase = target_cost - _compute_cost(workspace, bounds, allocation, source)
                _insert_candidate(candidates, edge, allocation, increase)
            allocation = workspace.next_member[unsigned(allocation)]
    workspace.edge_costs[edge] = candidates.costs[edge, 0]
    if candidates.counts[edge] > 0:
        workspace.cheapest_allocations[edge] = candidates.allocations[edge, 0]


@inline
def _augment_path(
    workspace: _TransportWorkspace,
    search: _PathSearch,
    candidates: _Candidates,
    bounds: CapacityBounds,
    source: int,
    sink: int,
    sign: int,
) -> None:
    """Find the path's bottleneck weight in one traversal, and move that weight in a second.

    A point that would cross consecutive edges moves directly to the last of their clusters.
    """
    graph, points = workspace.graph, workspace.allocations.point
    weight = min(
        _compute_excess(workspace, bounds, source, sign),
        -_compute_excess(workspace, bounds, sink, sign),
    )
    for is_moving in range(2):
        cluster = sink
        while cluster != source and weight > 0:
            allocation = search.parent_allocations[cluster]
            parent = cluster
            while (
                parent != source and points[search.parent_allocations[parent]] == points[allocation]
            ):
                allocation = search.parent_allocations[parent] if sign > 0 else allocation
                parent = graph.target[graph.twin[search.parent_edges[parent]]]
            if is_moving:
                target = cluster if sign > 0 else parent
                _move_weight(workspace, candidates, bounds, allocation, weight, target)
            else:
                weight = min(weight, workspace.allocations.weight[allocation])
            cluster = parent
