"""The transport solver, compared with a linear program, and its initial plans."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist

from geogroup.algorithms.assignment.bisection import bisect_points
from geogroup.algorithms.assignment.transport import (
    Allocations,
    CapacityBounds,
    create_plan,
    improve_plan,
)
from geogroup.algorithms.graph.adjacency import build_graph


@pytest.mark.parametrize("seed", range(12))
def test_transport_cost_equals_linear_program_optimum(seed, kernel_engine):
    rng = np.random.default_rng(seed)
    point_count = 40
    n_clusters = 5
    points = rng.normal(size=(point_count, 2 + seed % 3))
    weights = rng.integers(1, 1 + 4 ** (seed % 3), point_count).astype(float)
    min_weight = np.floor(weights.sum() // n_clusters * rng.choice([0, 0.7, 1]))
    max_weight = np.ceil(weights.sum() / n_clusters * rng.choice([1, 1.2]))
    point_indices = np.arange(point_count)
    allocations = Allocations(point_indices, weights, point_indices % n_clusters)
    plan = create_plan(points, allocations, n_clusters)
    graph = build_graph(n_clusters, np.stack(np.triu_indices(n_clusters, 1)))
    bounds = CapacityBounds(min_weight, max_weight)

    actual = improve_plan(points, plan, graph, bounds, max_iterations=1, tolerance=0.0).allocations

    costs = cdist(points, plan.centers, "sqeuclidean")
    cluster_sums = np.tile(np.eye(n_clusters), point_count)
    expected = linprog(
        costs.ravel(),
        A_ub=np.vstack([cluster_sums, -cluster_sums]),
        b_ub=[max_weight] * n_clusters + [-min_weight] * n_clusters,
        A_eq=np.eye(point_count).repeat(n_clusters, axis=1),
        b_eq=weights,
    )
    assert np.bincount(actual.point, actual.weight).tolist() == weights.tolist()
    assert actual.weight @ costs[actual.point, actual.cluster] == pytest.approx(expected.fun)


def test_transport_cost_is_optimal_when_many_points_cross_each_edge(compiled_kernels):
    rng = np.random.default_rng(0)
    points = rng.lognormal(size=(600, 4))
    allocations = Allocations(np.arange(600), np.ones(600), np.zeros(600, np.int64))
    plan = create_plan(points, allocations, 6)._replace(centers=points[:6].copy())
    graph = build_graph(6, np.stack(np.triu_indices(6, 1)))

    actual = improve_plan(points, plan, graph, CapacityBounds(100.0, 100.0), 1, 0.0).allocations

    costs = cdist(points, plan.centers, "sqeuclidean")
    repeated_costs = costs.repeat(100, axis=1)
    expected = repeated_costs[linear_sum_assignment(repeated_costs)].sum()
    assert actual.weight @ costs[actual.point, actual.cluster] == pytest.approx(expected)


@pytest.mark.parametrize(("point_count", "n_clusters"), [(1, 4), (5, 9), (40, 7)])
@pytest.mark.parametrize("slack", [0, 5])
def test_bisection_keeps_all_weight_within_bounds(point_count, n_clusters, slack, kernel_engine):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(point_count, 3))
    weights = rng.integers(30, 60, point_count).astype(float)
    mean = weights.sum() / n_clusters
    bounds = CapacityBounds(np.floor(mean) - slack, np.ceil(mean) + slack)
    for plan in bisect_points(points, weights, n_clusters, bounds, seed=0, start_count=3):
        point_indices, allocated_weights, clusters = plan.allocations
        assert np.bincount(point_indices, allocated_weights).tolist() == weights.tolist()
        cluster_weights = np.bincount(clusters, allocated_weights, n_clusters)
        assert bounds.min_weight <= cluster_weights.min()
        assert cluster_weights.max() <= bounds.max_weight
        expected = create_plan(points, plan.allocations, n_clusters).centers
        np.testing.assert_allclose(plan.centers, expected)
