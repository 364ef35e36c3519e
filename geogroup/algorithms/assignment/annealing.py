"""Local search over indivisible rows, under constraints on cluster weights and radii.

Moves and swaps of rows minimize the inertia, by Hartigan's exact update, plus penalties: an
augmented Lagrangian for each cluster's weight, and a linear one for each row beyond the radius.
A penalty grows in every round in which its constraint is violated, which also escapes local minima,
as in the breakout method. Slightly worse moves are accepted at random, as in simulated annealing.

Hartigan and Wong (1979), "Algorithm AS 136: a k-means clustering algorithm".
Morris (1993), "The breakout method for escaping from local minima".
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import SUM_TOLERANCE, average_by_group, sum_by_group
from geogroup.algorithms.arrays.point_matrix import compute_squared_distance, copy_row
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_dot_products
from geogroup.algorithms.assignment.cluster_graph import build_cluster_graph
from geogroup.algorithms.geometry.ellipsoid import compute_ellipsoidal_norm
from geogroup.algorithms.graph.adjacency import Graph
from geogroup.algorithms.runtime.jit import inline, long_kernel, row_cost, unsigned

_MIN_MOVES = 1000  # per round: the rows of a small layer are repeated
_ROUNDS_PER_GRAPH = 20
_MAX_STALLED_ROUNDS = 120
_SMALL_VIOLATION = 0.1
_PENALTY_GROWTH = 1.08
_MAX_PENALTY_FACTOR = 1e12
# After a feasible round, penalties are divided by this, so that a lower inertia can be reached.
_RELAXATION = 2.0
# Cumulative probabilities that a move's target is the nearest adjacent cluster, or any adjacent
# one. Otherwise it is any other cluster.
_NEAREST_PROBABILITY = 0.6
_ADJACENT_PROBABILITY = 0.92
# Park and Miller's generator fits 64 bits, so compiled and interpreted code agree.
_MULTIPLIER = 48_271
_MODULUS = 2**31 - 1


class Constraints(NamedTuple):
    """The constraints that every cluster must satisfy."""

    min_weight: float
    max_weight: float
    radius: float = math.inf
    semi_axes: FloatArray = np.empty(0)  # of the ellipsoid that centres lie on, if any


class SearchResult(NamedTuple):
    """The labels with the lowest violation, and then the lowest inertia."""

    labels: IntArray
    violation: float  # relative to the mean cluster weight and the radius; 0 if feasible
    inertia: float


class _Rows(NamedTuple):
    points: FloatArray
    weights: FloatArray  # for the bounds
    sample_weights: FloatArray  # for the centres; positive, so that every cluster has a mean
    labels: IntArray
    next_member: IntArray
    previous_member: IntArray
    radius_penalties: FloatArray


class _Clusters(NamedTuple):
    means: FloatArray
    centers: FloatArray  # the means, projected to the ellipsoid
    weights: FloatArray
    sample_weights: FloatArray
    counts: IntArray
    first_member: IntArray
    last_visited: IntArray  # a random member, since rows are visited in random order
    scales: FloatArray  # a typical squared distance from the centre
    penalty_factors: FloatArray
    multipliers: FloatArray  # Lagrange multipliers, in units of weight
    max_distances: FloatArray  # an upper bound on the members' distances from the centre
    radius_costs: FloatArray
    radius_gradients: FloatArray


class _Workspace(NamedTuple):
    rows: _Rows
    clusters: _Clusters
    trial: _Clusters  # the source (side 0) and the target (side 1), as they would be after a move
    constraints: Constraints
    mean_weight: float
    margin: float  # the penalty starts this far inside the bounds, so that its minimum is feasible
    temperature: float
    random_state: IntArray
    best_labels: IntArray
    best_scores: FloatArray  # violation and inertia


def search_assignment(
    points: FloatArray,
    weights: FloatArray,
    sample_weights: FloatArray,
    labels: IntArray,
    constraints: Constraints,
    *,
    max_rounds: int,
    polish_rounds: int,
    temperature: float,
    seed: int,
) -> SearchResult:
    """Return the best assignment that a search from ``labels`` finds. No cluster becomes empty.

    The search ends when the violation stalls, ``polish_rounds`` after it reaches 0, or after
    ``max_rounds``. A round visits every row, in O(n) time. ``weights`` count towards the bounds,
    and ``sample_weights`` towards the centres and the inertia. ``temperature`` is the typical cost
    of an accepted move, as a fraction of the moved row's inertia.
    """
    row_count = len(points)
    cluster_count = int(labels.max()) + 1
    rng = np.random.default_rng(seed)
    sample_weights = np.maximum(sample_weights, 1e-9 * sample_weights.mean())
    penalty_weights = np.maximum(sample_weights, 0.1 * sample_weights.mean())
    rows = _Rows(
        points=points,
        weights=weights,
        sample_weights=sample_weights,
        labels=labels.copy(),
        next_member=np.empty_like(labels),
        previous_member=np.empty_like(labels),
        radius_penalties=penalty_weights * min(constraints.radius, 1e100),
    )
    clusters = _allocate_clusters(cluster_count, points.shape[1])
    clusters.means[:] = np.column_stack(
        average_by_group(labels, cluster_count, tuple(points.T), sample_weights)
    )
    clusters.scales[:] = _compute_cluster_scales(points, labels, clusters.means)
    weight_range = constraints.max_weight - constraints.min_weight
    workspace = _Workspace(
        rows=rows,
        clusters=clusters,
        trial=_allocate_clusters(2, points.shape[1]),
        constraints=constraints,
        mean_weight=float(weights.sum() / cluster_count),
        margin=float(min(0.1 * weight_range, 0.25 * weights.mean())),
        temperature=temperature,
        random_state=rng.integers(1, _MODULUS, 1),
        best_labels=labels.copy(),
        best_scores=np.full(2, np.inf),
    )
    repeated_rows = np.tile(np.arange(row_count), (math.ceil(_MIN_MOVES / row_count), 1))
    last_round = _MAX_STALLED_ROUNDS
    reference_violation = math.inf
    for round_count in range(_ROUNDS_PER_GRAPH, max_rounds + 1, _ROUNDS_PER_GRAPH):
        order = rng.permuted(repeated_rows, axis=1).ravel()
        _run_rounds(order, workspace, build_cluster_graph(clusters.means), _ROUNDS_PER_GRAPH)
        violation = workspace.best_scores[0]
        if violation < 0.8 * reference_violation:
            # Small violations take the most rounds to remove, but are the likeliest to be removed.
            max_stalled_rounds = _MAX_STALLED_ROUNDS * (3 if violation < _SMALL_VIOLATION else 1)
            last_round = round_count + (max_stalled_rounds if violation else polish_rounds)
            reference_violation = violation
        if round_count >= last_round:
            break
    return SearchResult(workspace.best_labels, *workspace.best_scores.tolist())


def _allocate_clusters(cluster_count: int, axis_count: int) -> _Clusters:
    return _Clusters(
        means=np.zeros((cluster_count, axis_count)),
        centers=np.zeros((cluster_count, axis_count)),
        weights=np.zeros(cluster_count),
        sample_weights=np.zeros(cluster_count),
        counts=np.zeros(cluster_count, np.int64),
        first_member=np.zeros(cluster_count, np.int64),
        last_visited=np.zeros(cluster_count, np.int64),
        scales=np.zeros(cluster_count),
        penalty_factors=np.ones(cluster_count),
        multipliers=np.zeros(cluster_count),
        max_distances=np.zeros(cluster_count),
        radius_costs=np.zeros(cluster_count),
        radius_gradients=np.zeros((cluster_count, axis_count)),
    )


def _compute_cluster_scales(points: FloatArray, labels: IntArray, means: FloatArray) -> FloatArray:
    """Return each cluster's mean squared distance from its mean, clipped to a positive minimum."""
    offsets = points - means[labels]
    squared_distances = compute_dot_products(offsets, offsets)
    scales = sum_by_group(labels, len(means), squared_distances) / np.bincount(labels)
    return np.maximum(scales, 0.01 * np.median(scales[scales > 0]) if scales.any() else 1)


@long_kernel
@row_cost(lambda round_count: 10 * round_count)
def _run_rounds(order: IntArray, workspace: _Workspace, graph: Graph, round_count: int) -> None:
    """Run rounds of moves, each on the next rows of ``order``: up to three times the row count.

    A round first recomputes the cluster sums, so that rounding errors do not accumulate.
    """
    rows, clusters = workspace.rows, workspace.clusters
    round_length = min(3 * len(rows.labels), len(order))
    position = 0
    for _ in range(round_count):
        _summarize_clusters(workspace)
        _update_penalties(workspace)
        for _ in range(round_length):
            row = order[position]
            position = (position + 1) % len(order)
            source = rows.labels[row]
            clusters.last_visited[source] = row
            if len(clusters.weights) > 1:
                _visit_row(workspace, graph, row, source)


@inline
def _draw_uniform(workspace: _Workspace) -> float:
    """Return a uniform random value in (0, 1)."""
    workspace.random_state[0] = workspace.random_state[0] * _MULTIPLIER % _MODULUS
    return workspace.random_state[0] / _MODULUS


@inline
def _summarize_clusters(workspace: _Workspace) -> None:
    """Recompute the member lists, sums and centres from the labels."""
    rows, clusters = workspace.rows, workspace.clusters
    for cluster in range(len(clusters.weights)):
        clusters.weights[cluster] = clusters.sample_weights[cluster] = 0.0
        clusters.counts[cluster] = 0
        clusters.first_member[cluster] = -1
    for row in range(len(rows.labels)):
        cluster = rows.labels[row]
        _link_member(rows, clusters, row, cluster)
        clusters.counts[cluster] += 1
        clusters.weights[cluster] += rows.weights[row]
        clusters.sample_weights[cluster] += rows.sample_weights[row]
        if clusters.counts[cluster] == 1:
            copy_row(rows.points, row, clusters.means, cluster)
        fraction = rows.sample_weights[row] / clusters.sample_weights[cluster]
        for axis in range(rows.points.shape[1]):
            offset = rows.points[row, axis] - clusters.means[cluster, axis]
            clusters.means[cluster, axis] += fraction * offset
    for cluster in range(len(clusters.weights)):
        _project_center(clusters, cluster, workspace.constraints.semi_axes)


@inline
def _update_penalties(workspace: _Workspace) -> None:
    """Score the labels, store them if they are the best so far, and adapt the penalties."""
    rows, clusters, constraints = workspace.rows, workspace.clusters, workspace.constraints
    inertia = radius_violation = 0.0
    for row in range(len(rows.labels)):
        cluster = rows.labels[row]
        squared_distance = compute_squared_distance(rows.points, row, clusters.centers, cluster)
        inertia += rows.sample_weights[row] * squared_distance
        if squared_distance > constraints.radius**2 and clusters.counts[cluster] > 1:
            radius_violation += math.sqrt(squared_distance) / constraints.radius - 1
            penalty = rows.radius_penalties[row] * _PENALTY_GROWTH
            max_penalty = _MAX_PENALTY_FACTOR * workspace.mean_weight * constraints.radius
            rows.radius_penalties[row] = min(penalty, max_penalty)
    max_excess = max_deficit = 0.0
    for cluster in range(len(clusters.weights)):
        weight = clusters.weights[cluster]
        excess = weight - constraints.max_weight * (1 + SUM_TOLERANCE / 2)
        deficit = constraints.min_weight * (1 - SUM_TOLERANCE / 2) - weight
        max_excess = max(max_excess, excess)
        max_deficit = max(max_deficit, deficit)
        multiplier = _compute_weight_residual(workspace, weight + clusters.multipliers[cluster])
        if max(excess, deficit) > 0 and clusters.penalty_factors[cluster] < _MAX_PENALTY_FACTOR:
            clusters.penalty_factors[cluster] *= _PENALTY_GROWTH
            multiplier /= _PENALTY_GROWTH
        clusters.multipliers[cluster] += 0.5 * (multiplier - clusters.multipliers[cluster])
    weight_violation = max_excess + max_deficit + max(max_excess, max_deficit)
    violation = radius_violation + weight_violation / workspace.mean_weight
    best_violation, best_inertia = workspace.best_scores[0], workspace.best_scores[1]
    if violation < best_violation or (violation == best_violation and inertia < best_inertia):
        workspace.best_scores[0] = violation
        workspace.best_scores[1] = inertia
        for row in range(len(rows.labels)):
            workspace.best_labels[row] = rows.labels[row]
    for cluster in range(len(clusters.weights)):
        if violation == 0 and clusters.penalty_factors[cluster] > _RELAXATION:
            clusters.penalty_factors[cluster] /= _RELAXATION
        if constraints.radius < math.inf:
            _measure_radius(workspace, clusters, cluster, cluster, -1, -1)


@inline
def _visit_row(workspace: _Workspace, graph: Graph, row: int, source: int) -> None:
    """Try to move a row to its nearest adjacent cluster or a random one, or else to swap it."""
    rows, clusters = workspace.rows, workspace.clusters
    start, stop = graph.starts[source], graph.starts[source + 1]
    random_value = _draw_uniform(workspace)
    target = graph.target[start]
    if random_value < _NEAREST_PROBABILITY:
        min_squared_distance = math.inf
        for edge in range(start, stop):
            neighbor = graph.target[unsigned(edge)]
            squared_distance = compute_squared_distance(rows.points, row, clusters.means, neighbor)
            if squared_distance < min_squared_distance:
                target, min_squared_distance = neighbor, squared_distance
    elif random_value < _ADJACENT_PROBABILITY:
        target = graph.target[start + int(_draw_uniform(workspace) * (stop - start))]
    else:
        cluster_count = len(clusters.weights)
        target = (source + 1 + int(_draw_uniform(workspace) * (cluster_count - 1))) % cluster_count
    partner = clusters.last_visited[target]
    # A loop keeps the compiler from inlining ``_try_exchange`` twice.
    for is_swap in range(2):
        is_valid = rows.labels[partner] == target if is_swap else clusters.counts[source] > 1
        if is_valid and _try_exchange(workspace, row, partner if is_swap else -1, source, target):
            return


@inline
def _try_exchange(workspace: _Workspace, row: int, partner: int, source: int, target: int) -> bool:
    """Try to move ``row`` to ``target``, and ``partner`` to ``source`` unless it is -1.

    Return whether the exchange is accepted. Two lower bounds on the change in cost reject most
    exchanges before the members are scanned for the radius cost.
    """
    rows, clusters, trial = workspace.rows, workspace.clusters, workspace.trial
    radius = workspace.constraints.radius
    change = moved_inertia = 0.0
    sides = ((source, partner, row), (target, row, partner))
    for side in range(2):
        cluster, added, removed = sides[side]
        change += _evaluate_side(workspace, side, cluster, added, removed)
        if removed >= 0:
            moved_inertia += rows.sample_weights[removed] * clusters.scales[cluster]
    change += workspace.temperature * moved_inertia * math.log(_draw_uniform(workspace))
    if change >= clusters.radius_costs[source] + clusters.radius_costs[target]:
        return False
    if radius < math.inf:
        lower_bound = change
        for side in range(2):
            cluster, added, removed = sides[side]
            _project_center(trial, side, workspace.constraints.semi_axes)
            lower_bound += _bound_radius_change(workspace, side, cluster, added, removed)
        if lower_bound >= 0:
            return False
        for side in range(2):
            cluster, added, removed = sides[side]
            if trial.max_distances[side] > radius:
                _measure_radius(workspace, trial, side, cluster, added, removed)
            change += trial.radius_costs[side] - clusters.radius_costs[cluster]
    if change >= 0:
        return False
    for side in range(2):
        cluster, _, removed = sides[side]
        _copy_cluster(trial, side, clusters, cluster)
        if removed >= 0:
            _unlink_member(rows, clusters, removed)
            _link_member(rows, clusters, removed, source + target - cluster)
    return True


@inline
def _evaluate_side(
    workspace: _Workspace, side: int, cluster: int, added: int, removed: int
) -> float:
    """Fill in a trial cluster, and return its change in inertia plus weight penalty.

    ``added`` and ``removed`` are rows, or -1 for none.
    """
    rows, clusters, trial = workspace.rows, workspace.clusters, workspace.trial
    weight = clusters.weights[cluster]
    trial.weights[side] = weight + rows.weights[added] * (added >= 0)
    trial.weights[side] -= rows.weights[removed] * (removed >= 0)
    trial.counts[side] = clusters.counts[cluster] + int(added >= 0) - int(removed >= 0)
    added_weight = rows.sample_weights[added] if added >= 0 else 0.0
    removed_weight = rows.sample_weights[removed] if removed >= 0 else 0.0
    total_weight = clusters.sample_weights[cluster] - removed_weight + added_weight
    total_weight = max(total_weight, added_weight, 1e-300)
    trial.sample_weights[side] = total_weight
    change = 0.0
    for axis in range(rows.points.shape[1]):
        mean = clusters.means[cluster, axis]
        added_offset = rows.points[added, axis] - mean
        removed_offset = rows.points[removed, axis] - mean
        shift = (added_weight * added_offset - removed_weight * removed_offset) / total_weight
        trial.means[side, axis] = mean + shift
        row_change = added_weight * added_offset**2 - removed_weight * removed_offset**2
        change += row_change - total_weight * shift**2
    multiplier = clusters.multipliers[cluster]
    old_residual = _compute_weight_residual(workspace, weight + multiplier)
    new_residual = _compute_weight_residual(workspace, trial.weights[side] + multiplier)
    penalty = clusters.penalty_factors[cluster] * clusters.scales[cluster] / workspace.mean_weight
    return change + penalty * (new_residual**2 - old_residual**2)


@inline
def _compute_weight_residual(workspace: _Workspace, weight: float) -> float:
    """Return ``weight`` less the nearest value that is at least ``margin`` inside the bounds."""
    constraints, margin = workspace.constraints, workspace.margin
    lower_bound = constraints.min_weight + margin if constraints.min_weight > 0 else -math.inf
    return weight - min(max(weight, lower_bound), constraints.max_weight - margin)


@inline
def _bound_radius_change(
    workspace: _Workspace, side: int, cluster: int, added: int, removed: int
) -> float:
    """Return a lower bound on the change in radius cost, which is convex in the centre."""
    rows, clusters, trial = workspace.rows, workspace.clusters, workspace.trial
    cost = clusters.radius_costs[cluster]
    for axis in range(rows.points.shape[1]):
        shift = trial.centers[side, axis] - clusters.centers[cluster, axis]
        cost += clusters.radius_gradients[cluster, axis] * shift
        trial.radius_gradients[side, axis] = 0.0
    distance = math.sqrt(compute_squared_distance(trial.centers, side, clusters.centers, cluster))
    trial.max_distances[side] = clusters.max_distances[cluster] + distance
    trial.radius_costs[side] = 0.0
    if removed >= 0:
        distance = math.sqrt(compute_squared_distance(rows.points, removed, trial.centers, side))
        cost -= _compute_radius_cost(workspace, removed, distance)
    cost = max(cost, 0.0)
    if added >= 0:
        distance = math.sqrt(compute_squared_distance(rows.points, added, trial.centers, side))
        cost += _compute_radius_cost(workspace, added, distance)
        trial.max_distances[side] = max(trial.max_distances[side], distance)
    return cost - clusters.radius_costs[cluster]


@inline
def _compute_radius_cost(workspace: _Workspace, row: int, distance: float) -> float:
    """Return the penalty for a row at ``distance`` from its centre."""
    return workspace.rows.radius_penalties[row] * max(distance - workspace.constraints.radius, 0.0)


@inline
def _measure_radius(
    workspace: _Workspace, result: _Clusters, index: int, cluster: int, added: int, removed: int
) -> None:
    """Write the maximum distance, radius cost and cost gradient to entry ``index`` of ``result``.

    They are measured from that entry's centre to the members of ``cluster``, with the row ``added``
    and without the row ``removed``.
    """
    rows = workspace.rows
    result.max_distances[index] = result.radius_costs[index] = 0.0
    for axis in range(rows.points.shape[1]):
        result.radius_gradients[index, axis] = 0.0
    row = added if added >= 0 else workspace.clusters.first_member[cluster]
    while row >= 0:
        distance = math.sqrt(compute_squared_distance(rows.points, row, result.centers, index))
        if row != removed:
            result.max_distances[index] = max(result.max_distances[index], distance)
            if distance > workspace.constraints.radius:
                result.radius_costs[index] += _compute_radius_cost(workspace, row, distance)
                for axis in range(rows.points.shape[1]):
                    direction = (result.centers[index, axis] - rows.points[row, axis]) / distance
                    result.radius_gradients[index, axis] += rows.radius_penalties[row] * direction
        row = workspace.clusters.first_member[cluster] if row == added else rows.next_member[row]


@inline
def _project_center(clusters: _Clusters, cluster: int, semi_axes: FloatArray) -> None:
    factor = 1 / compute_ellipsoidal_norm(clusters.means[cluster], semi_axes)
    for axis in range(clusters.means.shape[1]):
        clusters.centers[cluster, axis] = clusters.means[cluster, axis] * factor


@inline
def _copy_cluster(trial: _Clusters, side: int, clusters: _Clusters, cluster: int) -> None:
    copy_row(trial.means, side, clusters.means, cluster)
    copy_row(trial.centers, side, clusters.centers, cluster)
    copy_row(trial.radius_gradients, side, clusters.radius_gradients, cluster)
    clusters.weights[cluster] = trial.weights[side]
    clusters.sample_weights[cluster] = trial.sample_weights[side]
    clusters.counts[cluster] = trial.counts[side]
    clusters.max_distances[cluster] = trial.max_distances[side]
    clusters.radius_costs[cluster] = trial.radius_costs[side]


@inline
def _link_member(rows: _Rows, clusters: _Clusters, row: int, cluster: int) -> None:
    first = clusters.first_member[cluster]
    rows.labels[row] = cluster
    rows.next_member[row] = first
    rows.previous_member[row] = -1
    if first >= 0:
        rows.previous_member[first] = row
    clusters.first_member[cluster] = row


@inline
def _unlink_member(rows: _Rows, clusters: _Clusters, row: int) -> None:
    following, previous = rows.next_member[row], rows.previous_member[row]
    if following >= 0:
        rows.previous_member[following] = previous
    if previous >= 0:
        rows.next_member[previous] = following
    else:
        clusters.first_member[rows.labels[row]] = following
