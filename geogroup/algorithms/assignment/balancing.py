"""k-means with bounds on cluster weights: recursive bisection, then multilevel refinement.

The initial plans are fitted to a coreset that is stable under small edits of the input, for a fixed
number of iterations, so that similar layers converge to the same local optimum.

Duffield, Lund and Thorup (2007), "Priority sampling for estimation of arbitrary subset sums".
"""

import math
from collections.abc import Callable

import numpy as np

from geogroup.algorithms.arrays.groups import average_by_group, sum_by_group
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.assignment.bisection import bisect_points
from geogroup.algorithms.assignment.cluster_graph import (
    MAX_COMPLETE_GRAPH_SIZE,
    build_cluster_graph,
    build_complete_graph,
)
from geogroup.algorithms.assignment.transport import (
    CONVERGENCE_TOLERANCE,
    ROUNDING_TOLERANCE,
    Allocations,
    CapacityBounds,
    TransportPlan,
    find_best_plan,
    improve_plan,
)
from geogroup.algorithms.runtime.threads import run_tasks

_CORESET_POINTS_PER_CLUSTER = 32
# A small coreset is doubled, within this range, which is cheap and makes the result more stable.
_SMALL_CORESET_SIZES = (1000, 2600)
# On average, a coreset point is the mean of at most this many input points.
_POOL_FACTOR = 24
# Each level has this many times the points of the previous one.
_LEVEL_GROWTH_FACTOR = 6
_ITERATIONS_PER_GRAPH = 5
_ITERATIONS_PER_START = 10
# Up to this product of points and squared clusters, a triangulation or a thread costs more than it
# saves.
_MAX_SMALL_PROBLEM_COST = 20_000

# Maps points and queries to the index of each query's nearest point, in any number of dimensions.
type FindNearest = Callable[[Coords, Coords], IntArray]


def build_balanced_plan(
    points: FloatArray,
    integer_weights: FloatArray,
    keys: FloatArray,
    n_clusters: int,
    bounds: CapacityBounds,
    seed: int,
    find_nearest: FindNearest,
) -> TransportPlan:
    """Return a fractional assignment to compact clusters whose weights are within ``bounds``.

    ``points`` should be in a spatially coherent order, such as tree order. ``keys`` are uniform in
    (0, 1], and a point has the same key in any layer. There are O(log n) levels of refinement, and
    the number of iterations at a level decreases with its size.
    """
    sample_size = _CORESET_POINTS_PER_CLUSTER * n_clusters
    sample_size = max(sample_size, int(np.clip(2 * sample_size, *_SMALL_CORESET_SIZES)))
    if len(points) <= 2 * sample_size:
        return _fit_initial_plan(points, integer_weights, n_clusters, bounds, seed, 30)
    sample_indices, coreset, coreset_weights = _build_coreset(
        points, integer_weights, keys, sample_size, find_nearest
    )
    plan = _fit_initial_plan(coreset, coreset_weights, n_clusters, bounds, seed, 5)
    while sample_size < len(points):
        sample_size *= _LEVEL_GROWTH_FACTOR
        if 2 * sample_size < len(points):
            weights, level_bounds = _sample_weights(
                integer_weights, sample_size, n_clusters, bounds
            )
        else:
            sample_size = len(points)
            weights, level_bounds = integer_weights, bounds
        # Each point starts in the cluster of the previous level's next point in the input order.
        previous_indices = sample_indices[plan.allocations.point]
        sample_indices = np.flatnonzero(weights)
        parents = np.minimum(
            np.searchsorted(previous_indices, sample_indices), len(previous_indices) - 1
        )
        allocations = Allocations(
            point=np.arange(len(sample_indices)),
            weight=weights[sample_indices],
            cluster=plan.allocations.cluster[parents],
        )
        plan = plan._replace(allocations=allocations)
        max_iterations = int(np.clip(500_000 // len(sample_indices), 1, 30))
        plan = refine_plan(points[sample_indices], plan, level_bounds, max_iterations)
    return plan


def refine_plan(
    points: FloatArray,
    plan: TransportPlan,
    bounds: CapacityBounds,
    max_iterations: int,
    tolerance: float = CONVERGENCE_TOLERANCE,
) -> TransportPlan:
    """Run ``improve_plan``, and rebuild the cluster graph periodically as the centres move."""
    n_clusters = len(plan.centers)
    if n_clusters <= MAX_COMPLETE_GRAPH_SIZE or _is_small_problem(len(points), n_clusters):
        graph = build_complete_graph(n_clusters)
        return improve_plan(points, plan, graph, bounds, max_iterations, tolerance)
    previous_inertia = math.inf
    for n_remaining in range(max_iterations, 0, -_ITERATIONS_PER_GRAPH):
        graph = build_cluster_graph(plan.centers)
        n_iterations = min(n_remaining, _ITERATIONS_PER_GRAPH)
        plan = improve_plan(points, plan, graph, bounds, n_iterations, tolerance)
        if previous_inertia - plan.inertia <= _ITERATIONS_PER_GRAPH * tolerance * plan.inertia:
            break
        previous_inertia = plan.inertia
    return plan


def _is_small_problem(n_points: int, n_clusters: int) -> bool:
    return n_points * n_clusters**2 <= _MAX_SMALL_PROBLEM_COST


def _build_coreset(
    points: FloatArray, weights: FloatArray, keys: FloatArray, size: int, find_nearest: FindNearest
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return ``size`` sampled indices, and the means and integer weights of their Voronoi cells.

    Priority sampling selects the same points in similar layers. The total weight is preserved.
    """
    priorities = keys / weights
    total_weight = weights.sum()
    pool = np.arange(len(points))
    pool_size = size * _POOL_FACTOR
    if pool_size < len(points):
        threshold = np.partition(priorities, pool_size)[pool_size]
        pool = np.flatnonzero(priorities <= threshold)
        priorities = priorities[pool]
        weights = np.maximum(weights[pool], 1 / threshold)
    coords = tuple(points[pool].T.copy())
    sites = np.sort(np.argpartition(priorities, size)[:size])
    cells = find_nearest(tuple(axis[sites] for axis in coords), coords)
    cells[sites] = np.arange(size)
    # Each cell gets a weight of 1, and the remainder is rounded cumulatively.
    cumulative_weights = (sum_by_group(cells, size, weights) - 1).cumsum()
    scale = (total_weight - size) / cumulative_weights[-1]
    cell_weights = 1 + np.diff(np.rint(cumulative_weights * scale), prepend=0)
    cell_means = np.column_stack(average_by_group(cells, size, coords, weights))
    return pool[sites], cell_means, cell_weights


def _sample_weights(
    weights: FloatArray, sample_size: int, n_clusters: int, bounds: CapacityBounds
) -> tuple[FloatArray, CapacityBounds]:
    """Return a systematic sample of ``sample_size`` units of weight, and feasible scaled bounds."""
    scale = sample_size / weights.sum()
    sampled_weights = np.diff(np.floor(weights.cumsum() * scale + 0.5), prepend=0)
    min_weight = min(max(np.rint(bounds.min_weight * scale), 1.0), sample_size // n_clusters)
    max_weight = max(np.rint(bounds.max_weight * scale), math.ceil(sample_size / n_clusters))
    scaled_bounds = CapacityBounds(float(min_weight), float(max_weight), bounds.squared_radius)
    return sampled_weights, scaled_bounds


def _fit_initial_plan(
    points: FloatArray,
    weights: FloatArray,
    n_clusters: int,
    bounds: CapacityBounds,
    seed: int,
    max_iterations: int,
) -> TransportPlan:
    """Fit several random bisections for a few iterations, and refine the one of lowest inertia."""
    max_starts = min(max(9000 // len(points), 6), 16)
    start_count = min(max(300 // n_clusters, 1), max_starts) if n_clusters > 1 else 1
    initial_plans = bisect_points(points, weights, n_clusters, bounds, seed, start_count)
    if _is_small_problem(len(points), n_clusters):
        graph = build_complete_graph(n_clusters)
        best_plan = find_best_plan(
            points, initial_plans, graph, bounds, _ITERATIONS_PER_START, ROUNDING_TOLERANCE
        )
    else:
        plans = list(initial_plans)

        def refine_start(start: int) -> None:
            plans[start] = refine_plan(
                points, plans[start], bounds, _ITERATIONS_PER_START, ROUNDING_TOLERANCE
            )

        run_tasks(refine_start, range(len(plans)))
        best_plan = min(plans, key=lambda plan: plan.inertia)
    n_iterations = min(max(3_000_000 // len(points), 1), max_iterations)
    return refine_plan(points, best_plan, bounds, n_iterations)
