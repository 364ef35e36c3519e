"""Bounds on cluster weights: their feasibility, and fractional assignments that satisfy them."""

import math
from functools import cached_property
from typing import NoReturn

import numpy as np

from geogroup.algorithms.arrays.groups import SUM_TOLERANCE, argsort_codes, sum_by_group
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.assignment.balancing import build_balanced_plan
from geogroup.algorithms.assignment.transport import (
    Allocations,
    CapacityBounds,
    TransportPlan,
    create_plan,
)
from geogroup.distance.index_types import find_nearest_indices
from geogroup.errors import InputError, format_count
from geogroup.inputs.constraints import ClusterConstraints

# Unequal weights are rounded to integers with a mean of about two to this power. At a finer
# resolution, a tiny allocation can limit each augmenting path to a tiny flow.
_WEIGHT_BITS = 11


class SizeConstraints:
    """Weighted rows at their unique points, with the minimum and maximum weight of a cluster.

    Equal weights are replaced by 1, and the bounds by row counts. Feasible bounds on row counts
    are always satisfied, whereas unequal weights pose a bin packing problem.
    """

    def __init__(
        self,
        unique_points: FloatArray,
        sampling_keys: FloatArray,
        inverse_indices: IntArray,
        weights: FloatArray | None,
        constraints: ClusterConstraints,
    ) -> None:
        self.unique_points = unique_points
        self.sampling_keys = sampling_keys  # of the unique points
        self.inverse_indices = inverse_indices
        self.constraints = constraints
        self._is_weighted = weights is not None

        min_weight = constraints.min_size or 0
        max_weight = constraints.max_size or math.inf
        max_row_weight = 1.0 if weights is None else float(weights.max())
        if max_row_weight > max_weight * (1 + SUM_TOLERANCE):
            raise InputError(
                f"max_size={max_weight:g} is infeasible: a single row has weight "
                f"{max_row_weight:.10g}, and rows are indivisible. Increase max_size to at least "
                "that weight, or split such rows."
            )
        self.has_equal_weights = weights is None or bool((weights == max_row_weight).all())
        if weights is None or self.has_equal_weights:
            weights = np.ones(len(inverse_indices))
        self.weights = weights
        self.total_weight = float(weights.sum())
        self.positive_row_count = int(np.count_nonzero(weights))

        if self.has_equal_weights:
            self._weight_unit = max_row_weight  # converts self.weights to the input's weights
            self._integer_scale = 1.0
            self.weight_gcd = 1.0
            divisor = max(max_row_weight, 1e-290)
            min_weight = max(np.ceil(min_weight / divisor * (1 - SUM_TOLERANCE)), 1)
            max_weight = np.floor(max_weight / divisor * (1 + SUM_TOLERANCE))
        else:
            self._weight_unit = 1.0
            self._integer_scale = 2.0 ** (_WEIGHT_BITS - math.frexp(weights.mean())[1])
            self.weight_gcd = 0.0  # unless all weights are integers
            min_weight = max(min_weight, weights[weights > 0].min())
            if self.total_weight < 2**53 and (weights == np.floor(weights)).all():
                self.weight_gcd = float(np.gcd.reduce(weights.astype(np.int64)))
                min_weight = np.ceil(min_weight / self.weight_gcd) * self.weight_gcd
                max_weight = np.floor(max_weight / self.weight_gcd) * self.weight_gcd
        self.min_weight = float(min_weight)  # at least the minimum positive row weight
        self.max_weight = min(float(max_weight), self.total_weight)
        self.integer_weights = np.maximum(np.rint(weights * self._integer_scale), 1)

    @cached_property
    def points(self) -> FloatArray:
        """Each row's coordinates."""
        return self.unique_points[self.inverse_indices]

    @property
    def required_weight(self) -> float:
        """The lower bound that ``min_size`` imposes, or 0 without ``min_size``."""
        return self.min_weight if self.constraints.min_size else 0.0

    def select_rows(self, rows: IntArray) -> SizeConstraints:
        """Return the same constraints on ``rows``, without the unique points of other rows."""
        point_indices, inverse_indices = np.unique(self.inverse_indices[rows], return_inverse=True)
        return SizeConstraints(
            self.unique_points[point_indices],
            self.sampling_keys[point_indices],
            inverse_indices,
            self.weights[rows] * self._weight_unit,
            self.constraints,
        )

    def sum_weights(self, labels: IntArray) -> FloatArray:
        """Return each cluster's total weight."""
        return sum_by_group(labels, int(labels.max()) + 1, self.weights)

    def compute_min_cluster_count(self) -> int:
        """Return a lower bound on the number of clusters that ``max_weight`` requires."""
        count_by_total = math.ceil(self.total_weight / self.max_weight * (1 - SUM_TOLERANCE))
        # No two rows of more than half the maximum fit in one cluster.
        is_heavy = self.weights > self.max_weight * (0.5 + SUM_TOLERANCE)
        return max(count_by_total, int(np.count_nonzero(is_heavy)))

    def compute_max_cluster_count(self) -> int:
        """Return an upper bound on the number of clusters that ``min_weight`` allows."""
        usable_weight = np.minimum(self.weights, self.min_weight).sum()
        count_by_total = int(usable_weight / self.min_weight * (1 + SUM_TOLERANCE))
        return min(count_by_total, self.positive_row_count)

    def check_cluster_count(self, n_clusters: int) -> None:
        """Raise InputError if ``n_clusters`` is outside the bounds on the cluster count."""
        min_count = self.compute_min_cluster_count()
        max_count = self.compute_max_cluster_count()
        if min_count <= n_clusters <= max_count:
            return
        min_size, max_size = self.constraints.min_size, self.constraints.max_size
        total = f"{self.total_weight * self._weight_unit:,.10g}"
        subject = f"a total weight of {total}" if self._is_weighted else f"a row count of {total}"
        if min_count > max_count > 0:
            raise InputError(
                f"min_size={min_size:g} with max_size={max_size:g} is infeasible for {subject}: "
                f"min_size allows at most {format_count(max_count, 'cluster')}, and max_size "
                f"requires at least {min_count:,}. Decrease min_size or increase max_size."
            )
        problem = f"is infeasible for {subject} in {format_count(n_clusters, 'cluster')}"
        min_size_hint, max_size_hint = self._format_feasible_bounds(n_clusters)
        caveat = ""
        if not self.has_equal_weights:
            caveat = " With unequal weights, that count is only a bound."
        if n_clusters < min_count and max_count > 0:
            raise InputError(
                f"max_size={max_size:g} {problem}. Use {max_size_hint}, omit n_clusters, or "
                f"increase it to n_clusters={min_count}.{caveat}"
            )
        ending = f", or n_clusters={max_count} or fewer.{caveat}" if max_count else "."
        raise InputError(f"min_size={min_size:g} {problem}. Use {min_size_hint}{ending}")

    def is_satisfied(self, labels: IntArray) -> bool:
        """Return whether every cluster satisfies ``min_size`` and ``max_size``."""
        cluster_weights = self.sum_weights(labels) / (1 + SUM_TOLERANCE)
        lower_bound = self.required_weight * (1 - 2 * SUM_TOLERANCE)
        return bool(
            cluster_weights.min() >= lower_bound and cluster_weights.max() <= self.max_weight
        )

    def compute_capacity_bounds(
        self, n_clusters: int, *, is_balanced: bool = False, squared_radius: float = math.inf
    ) -> CapacityBounds:
        """Return feasible bounds on a cluster's sum of ``integer_weights``.

        For unequal weights they are tightened, which leaves slack for rounding to indivisible rows.
        """
        mean = self.integer_weights.sum() / n_clusters
        if is_balanced:
            lower = upper = mean
        else:
            lower = self.min_weight * self._integer_scale
            upper = self.max_weight * self._integer_scale
        if not self.has_equal_weights:
            slack = self.integer_weights.mean() / 2
            if self.constraints.min_size:
                lower += min(slack, (mean - lower) / 2)
            upper -= min(slack, (upper - mean) / 2)
            if not is_balanced:
                upper = max(upper, self.integer_weights.max())
                # Under max_radius, rows of weight 0 may need separate clusters.
                if self.constraints.max_radius and not self.constraints.min_size:
                    lower = 0.0
        return CapacityBounds(
            min_weight=float(max(math.floor(min(lower, mean)), 1)),
            max_weight=float(math.ceil(max(upper, mean))),
            squared_radius=squared_radius,
        )

    def build_plan(
        self,
        n_clusters: int,
        seed: int,
        *,
        is_balanced: bool = False,
        squared_radius: float = math.inf,
    ) -> TransportPlan:
        """Return a fractional assignment to compact clusters within the capacity bounds."""
        point_weights = sum_by_group(
            self.inverse_indices, len(self.unique_points), self.integer_weights
        )
        bounds = self.compute_capacity_bounds(
            n_clusters, is_balanced=is_balanced, squared_radius=squared_radius
        )
        return build_balanced_plan(
            self.unique_points,
            point_weights,
            self.sampling_keys,
            n_clusters,
            bounds,
            seed,
            find_nearest_indices,
        )

    def to_allocations(self, labels: IntArray, weights: FloatArray) -> tuple[Allocations, IntArray]:
        """Sum ``weights`` by unique point and cluster. Also return each row's allocation index."""
        clusters = np.empty(len(self.unique_points), np.int64)
        clusters[self.inverse_indices] = labels
        point_indices = np.arange(len(clusters))
        allocation_indices = self.inverse_indices
        if not np.array_equal(clusters[allocation_indices], labels):
            n_clusters = int(labels.max()) + 1
            keys, allocation_indices = np.unique(
                self.inverse_indices * n_clusters + labels, return_inverse=True
            )
            point_indices, clusters = np.divmod(keys, n_clusters)
        allocated_weights = sum_by_group(allocation_indices, len(point_indices), weights)
        return Allocations(point_indices, allocated_weights, clusters), allocation_indices

    def to_plan(self, labels: IntArray) -> TransportPlan:
        """Return the plan that assigns each row's integer weight to its cluster in ``labels``."""
        allocations, _ = self.to_allocations(labels, self.integer_weights)
        return create_plan(self.unique_points, allocations, int(labels.max()) + 1)

    def round_assignment(self, allocations: Allocations) -> IntArray:
        """Round a fractional assignment to one cluster label per row.

        Where a unique point is split between clusters, its rows and its allocations each divide its
        total weight into consecutive intervals. A row gets the cluster whose interval contains the
        midpoint of the row's interval.
        """
        if len(allocations.point) == len(self.unique_points):
            return allocations.cluster[self.inverse_indices]
        first_allocations = np.searchsorted(allocations.point, np.arange(len(self.unique_points)))
        labels = allocations.cluster[first_allocations][self.inverse_indices]
        is_split = np.bincount(allocations.point) > 1
        rows = np.flatnonzero(is_split[self.inverse_indices])
        rows = rows[argsort_codes(self.inverse_indices[rows])]
        midpoints = self.integer_weights[rows].cumsum() - self.integer_weights[rows] / 2
        is_partial = is_split[allocations.point]
        interval_ends = allocations.weight[is_partial].cumsum()
        labels[rows] = allocations.cluster[is_partial][np.searchsorted(interval_ends, midpoints)]
        return labels

    def raise_infeasible(self, n_clusters: int) -> NoReturn:
        """Raise InputError for weights that the search did not pack into ``n_clusters``."""
        min_size_hint, max_size_hint = self._format_feasible_bounds(n_clusters)
        arguments, hints = [], []
        if self.constraints.min_size:
            arguments.append(f"min_size={self.constraints.min_size:g}")
            hints.append(min_size_hint)
        if self.constraints.max_size:
            arguments.append(f"max_size={self.constraints.max_size:g}")
            hints.append(max_size_hint)
        raise InputError(
            f"The search found no assignment to {format_count(n_clusters, 'cluster')} that "
            f"satisfies {' and '.join(arguments)}, with row weights of up to "
            f"{self.weights.max():.10g}. Use {' and '.join(hints)}, or try another n_clusters."
        )

    def _format_feasible_bounds(self, n_clusters: int) -> tuple[str, str]:
        """Return ``min_size`` and ``max_size`` arguments that balanced clusters always satisfy."""
        mean = self.total_weight / n_clusters
        if self.has_equal_weights:
            lower = math.floor(mean) * self._weight_unit
            upper = math.ceil(mean) * self._weight_unit
        else:
            # The second term covers the rounding to 10 digits.
            max_imbalance = self.weights.max() + 1e-9 * mean
            lower = max(mean - max_imbalance, 0)
            upper = mean + max_imbalance
        min_size_hint = f"min_size={lower:.10g}" if lower else "min_size=None"
        return min_size_hint, f"max_size={upper:.10g}"
