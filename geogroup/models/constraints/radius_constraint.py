"""The ``max_radius`` constraint: split the clusters that violate it, then prune redundant ones."""

import copy
import math
from typing import NoReturn

import numpy as np

from geogroup.algorithms.arrays.groups import average_by_group, filter_groups, sum_by_group
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.assignment.balancing import refine_plan
from geogroup.algorithms.assignment.cluster_graph import build_cover_graph
from geogroup.algorithms.assignment.covering import (
    find_cells,
    has_separated_points,
    measure_clusters,
    refine_clusters,
    split_clusters,
)
from geogroup.algorithms.assignment.pruning import PruningConstraints, prune_clusters
from geogroup.algorithms.assignment.transport import Allocations, TransportPlan, create_plan
from geogroup.algorithms.graph.adjacency import Graph
from geogroup.algorithms.neighbors.scipy_tree import build_kd_tree
from geogroup.distance.metric import CoordinateMetric
from geogroup.errors import InputError
from geogroup.models.constraints.size_constraints import SizeConstraints
from geogroup.models.constraints.size_search import drop_unused_labels, pack_rows

# After this many rounds, clusters are split without refinement, which always terminates.
_MAX_ROUNDS = 60
_ITERATIONS_PER_ROUND = 4
# Up to this multiple of the squared radius, a split is deferred if a neighbour's radius is larger.
_MAX_DEFERRED_RATIO = 1.7
# From this many points, cells are covered first. Their rounds are cheap, so they defer more splits
# and have more iterations, which gives fewer clusters.
_MIN_POINTS_FOR_CELLS = 20_000
_MAX_DEFERRED_CELL_RATIO = 3.0
_MAX_ITERATIONS_PER_CELL_ROUND = 30
_MIN_CELLS_PER_CLUSTER = 30
_MIN_POINTS_PER_CELL = 2
# A cover of cells has converged, so more iterations only push other clusters beyond the radius.
_ITERATIONS_AFTER_CELLS = 1
# The transport solver penalizes squared distances above this fraction of the squared radius.
_SOFT_BOUND_FRACTION = 0.9
# A lower bound on the cluster count is computed up to this product of points and clusters.
_MAX_SEPARATION_COST = 1_000_000
# The radius is inclusive, and a distance to a mean has a rounding error.
_TOLERANCE = 1e-10


class RadiusConstraint:
    """An upper bound on the distance from each row of ``sizes`` to its cluster's centre.

    ``max_distance`` is in the metric's unit, and ``radius`` is a chord that never exceeds it.
    """

    def __init__(
        self, sizes: SizeConstraints, metric: CoordinateMetric, max_distance: float
    ) -> None:
        self.sizes = sizes
        self.semi_axes = metric.semi_axes
        self._metric = metric
        self._max_distance = max_distance * (1 + _TOLERANCE)
        self.radius = metric.to_min_chord(self._max_distance)
        self.squared_radius = self.radius**2
        self.soft_squared_radius = _SOFT_BOUND_FRACTION * self.squared_radius
        # A cluster whose weights are all 0 has its unweighted mean as its centre.
        self._weights = np.maximum(sizes.weights, 1e-100 * sizes.weights.max())

    def replace_size_constraints(self, max_size: float) -> RadiusConstraint:
        """Return a copy that has ``max_size`` as its only size constraint."""
        sizes = self.sizes
        constraints = sizes.constraints._replace(
            balanced=False, min_size=None, max_size=float(max_size)
        )
        result = copy.copy(self)
        result.sizes = SizeConstraints(
            sizes.unique_points,
            sizes.sampling_keys,
            sizes.inverse_indices,
            sizes.weights,
            constraints,
        )
        return result

    def measure_ratio(self, labels: IntArray) -> float:
        """Return the maximum chord from a row to its cluster's centre, divided by ``radius``."""
        allocations, _ = self.sizes.to_allocations(labels, self._weights)
        plan = create_plan(self.sizes.unique_points, allocations, int(labels.max()) + 1)
        extents = measure_clusters(self.sizes.unique_points, plan, self.semi_axes)
        return math.sqrt(extents.squared_radii.max() / self.squared_radius)

    def is_satisfied(self, labels: IntArray) -> bool:
        """Return whether every row is within ``max_radius`` of its cluster's centre."""
        ratio = self.measure_ratio(labels)
        if ratio <= 1 or ratio > self._metric.max_chord_ratio:
            return ratio <= 1
        coords = tuple(self.sizes.points.T)
        means = average_by_group(labels, int(labels.max()) + 1, coords, self._weights)
        distances = self._metric.measure_pairs(coords, tuple(axis[labels] for axis in means))
        return bool(distances.max() <= self._max_distance)

    def requires_more_clusters(self, n_clusters: int) -> bool:
        """Return True only if ``n_clusters`` are too few, since no cluster spans two radii."""
        points = self.sizes.unique_points
        if len(points) * n_clusters > _MAX_SEPARATION_COST:
            return False
        return has_separated_points(points, n_clusters + 1, 2 * self._max_distance)

    def cover_rows(self, labels: IntArray) -> IntArray:
        """Split and refine ``labels`` into few clusters within the radius, whatever their sizes."""
        sizes = self.sizes
        points, min_count = sizes.unique_points, int(labels.max()) + 1
        weights = sum_by_group(sizes.inverse_indices, len(points), sizes.integer_weights)
        allocations = Allocations(np.arange(len(points)), weights, np.empty(len(points), np.int64))
        allocations.cluster[sizes.inverse_indices] = labels
        plan = _drop_empty_clusters(create_plan(points, allocations, min_count))
        if (cell_plan := self._cover_cells(plan, min_count)) is None:
            plan = self._cover_points(points, plan, min_count)
        else:
            plan = self._cover_points(points, cell_plan, min_count, _ITERATIONS_AFTER_CELLS)
        labels = plan.allocations.cluster[sizes.inverse_indices]
        labels = self._split_until_satisfied(labels)
        return self.prune_clusters(labels, min_count, enforce_sizes=False)

    def cover_within_bounds(self, plan: TransportPlan, min_count: int) -> IntArray | None:
        """Split and refine ``plan`` into few clusters within the radius, at least ``min_count``.

        They also satisfy the size bounds. Only ``min_size`` can make this fail, and the result is
        then None.
        """
        sizes = self.sizes
        has_min_size = sizes.constraints.min_size is not None
        for remaining_rounds in range(_MAX_ROUNDS, -1, -1):
            split_plan = self._split_next_clusters(self.sizes.unique_points, plan, min_count)
            if split_plan is None or remaining_rounds == 0:
                labels = sizes.round_assignment(plan.allocations)
                labels = pack_rows(sizes, labels, plan.centers, allow_new_clusters=True)
                labels = self._split_until_satisfied(labels)
                if not has_min_size or sizes.is_satisfied(labels):
                    return self.prune_clusters(labels, min_count, enforce_sizes=True)
                plan = sizes.to_plan(labels)
            else:
                plan = split_plan
            if has_min_size and len(plan.centers) > sizes.compute_max_cluster_count():
                break
            bounds = sizes.compute_capacity_bounds(
                len(plan.centers), squared_radius=self.soft_squared_radius
            )
            plan = refine_plan(sizes.unique_points, plan, bounds, _ITERATIONS_PER_ROUND)
            plan = _drop_empty_clusters(plan)
        return None

    def prune_clusters(self, labels: IntArray, min_count: int, *, enforce_sizes: bool) -> IntArray:
        """Remove the clusters whose rows can move to adjacent clusters, down to ``min_count``."""
        sizes = self.sizes
        min_weight = sizes.required_weight if enforce_sizes else 0.0
        max_weight = sizes.max_weight if enforce_sizes else np.inf
        allocations, allocation_indices = sizes.to_allocations(labels, self._weights)
        clusters = prune_clusters(
            sizes.unique_points[allocations.point],
            allocations.weight,
            allocations.cluster,
            PruningConstraints(self.squared_radius, min_weight, max_weight, self.semi_axes),
            min_count,
        )
        return clusters[allocation_indices]

    def estimate_min_neighborhood_weight(self, labels: IntArray) -> float:
        """Return an upper bound on the weight of the lightest cluster of any feasible solution.

        A row's cluster lies within two radii of the row. The bound is the minimum weight of that
        neighbourhood, over 100 rows from the lightest clusters in ``labels``.
        """
        sizes = self.sizes
        points = sizes.unique_points
        point_weights = sum_by_group(sizes.inverse_indices, len(points), sizes.weights)
        query_rows = np.argsort(sizes.sum_weights(labels)[labels], kind="stable")[:100]
        tree = build_kd_tree(points)
        neighborhood_weights = (
            point_weights[tree.query_ball_point(query_point, 2 * self.radius)].sum()
            for query_point in points[sizes.inverse_indices[query_rows]]
        )
        return float(min(neighborhood_weights))

    def raise_infeasible(
        self, reason: str = "the search found no assignment that satisfies both"
    ) -> NoReturn:
        """Raise InputError for the combination of ``max_radius`` and ``min_size``."""
        constraints = self.sizes.constraints
        assert constraints.max_radius is not None
        raise InputError(
            f"{constraints.max_radius.argument} with min_size={constraints.min_size:g} is "
            f"infeasible: {reason}. Increase max_radius, omit min_size, or remove the outliers."
        )

    def _cover_cells(self, plan: TransportPlan, min_count: int) -> TransportPlan | None:
        """Return a plan that is nearly within the radius, or None if cells would save no time."""
        points = self.sizes.unique_points
        point_indices, weights, labels = plan.allocations
        if len(points) < _MIN_POINTS_FOR_CELLS:
            return None
        extents = measure_clusters(points, plan, self.semi_axes)
        if extents.squared_radii.max() <= _MAX_DEFERRED_RATIO * self.squared_radius:
            return None
        cells = find_cells(points, self.radius)
        n_cells = int(cells[-1]) + 1
        if not _MIN_CELLS_PER_CLUSTER * min_count <= n_cells <= len(points) / _MIN_POINTS_PER_CELL:
            return None
        means = create_plan(points, Allocations(point_indices, weights, cells), n_cells).centers
        cell_indices = np.arange(n_cells)
        cell_labels = labels[cells.searchsorted(cell_indices)]
        allocations = Allocations(cell_indices, sum_by_group(cells, n_cells, weights), cell_labels)
        cell_plan = self._cover_points(
            means,
            _drop_empty_clusters(plan._replace(allocations=allocations)),
            min_count,
            iterations_per_round=min(2 * len(points) // n_cells, _MAX_ITERATIONS_PER_CELL_ROUND),
            max_deferred_ratio=_MAX_DEFERRED_CELL_RATIO,
        )
        allocations = Allocations(point_indices, weights, cell_plan.allocations.cluster[cells])
        plan = cell_plan._replace(allocations=allocations)
        return _drop_empty_clusters(refine_clusters(points, plan, self._build_graph(plan), 1))

    def _cover_points(
        self,
        points: FloatArray,
        plan: TransportPlan,
        min_count: int,
        iterations_per_round: int = _ITERATIONS_PER_ROUND,
        max_deferred_ratio: float = _MAX_DEFERRED_RATIO,
    ) -> TransportPlan:
        """Alternate splits and unconstrained refinement, until ``plan`` is within the radius."""
        for _ in range(_MAX_ROUNDS):
            split_plan = self._split_next_clusters(points, plan, min_count, max_deferred_ratio)
            if split_plan is None:
                break
            graph = self._build_graph(split_plan)
            plan = refine_clusters(points, split_plan, graph, iterations_per_round)
            plan = _drop_empty_clusters(plan)
        return plan

    def _split_until_satisfied(self, labels: IntArray) -> IntArray:
        """Split clusters, without any refinement, until all are within the radius.

        Indivisible rows and unrounded weights can move the centres of a plan that was within it.
        """
        labels = drop_unused_labels(labels)
        allocations, allocation_indices = self.sizes.to_allocations(labels, self._weights)
        n_clusters = int(labels.max()) + 1
        while True:
            plan = create_plan(self.sizes.unique_points, allocations, n_clusters)
            extents = measure_clusters(self.sizes.unique_points, plan, self.semi_axes)
            is_split = extents.squared_radii > self.squared_radius
            if not is_split.any():
                return allocations.cluster[allocation_indices]
            plan = split_clusters(self.sizes.unique_points, plan, extents, is_split)
            allocations, n_clusters = plan.allocations, len(plan.centers)

    def _split_next_clusters(
        self,
        points: FloatArray,
        plan: TransportPlan,
        min_count: int,
        max_deferred_ratio: float = _MAX_DEFERRED_RATIO,
    ) -> TransportPlan | None:
        """Split the widest cluster, and others beyond the radius that refinement cannot repair.

        Return None if there are at least ``min_count`` clusters, all within the radius.
        """
        extents = measure_clusters(points, plan, self.semi_axes)
        squared_radii = extents.squared_radii
        is_split = squared_radii > self.squared_radius
        widest = squared_radii.argmax()
        if not is_split[widest] and len(is_split) >= min_count:
            return None
        is_deferrable = is_split & (squared_radii <= max_deferred_ratio * self.squared_radius)
        is_deferrable[widest] = False
        if is_deferrable.any():
            graph = self._build_graph(plan)
            neighbor_maxima = np.maximum.reduceat(squared_radii[graph.target], graph.starts[:-1])
            is_split[is_deferrable & (squared_radii < neighbor_maxima)] = False
        is_split[widest] = True
        return split_clusters(points, plan, extents, is_split)

    def _build_graph(self, plan: TransportPlan) -> Graph:
        return build_cover_graph(plan.centers, len(self.sizes.unique_points), self.semi_axes)


def _drop_empty_clusters(plan: TransportPlan) -> TransportPlan:
    clusters = plan.allocations.cluster
    is_used = np.bincount(clusters, minlength=len(plan.centers)) > 0
    if is_used.all():
        return plan
    allocations = plan.allocations._replace(cluster=filter_groups(clusters, is_used))
    return TransportPlan(allocations, plan.centers[is_used], plan.potentials[is_used])
