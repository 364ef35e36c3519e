"""The entry point of constrained k-means, which selects the cluster count and the algorithms."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from geogroup.algorithms.arrays.groups import (
    SUM_TOLERANCE,
    argsort_codes,
    average_by_group,
    find_group_minima,
    sum_by_group,
)
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.assignment.balancing import refine_plan
from geogroup.algorithms.assignment.transport import TransportPlan
from geogroup.algorithms.geometry.ellipsoid import project_to_ellipsoid
from geogroup.distance.dataset import IndexedRows
from geogroup.distance.index_types import find_nearest_indices
from geogroup.inputs.constraints import ClusterConstraints
from geogroup.models.constraints.joint import FitUnconstrained, balance_within_radius, search_counts
from geogroup.models.constraints.radius_constraint import RadiusConstraint
from geogroup.models.constraints.size_constraints import SizeConstraints
from geogroup.models.constraints.size_search import balance_rows, round_within_bounds

# Unconstrained k-means is the better initialization if at most this fraction of the total weight
# has to change cluster.
_MAX_MOVED_FRACTION = 0.1
# Of Knuth's multiplicative hash: 2**64 divided by the golden ratio.
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15


def fit_constrained_labels(
    subset: IndexedRows,
    n_clusters: int | None,
    constraints: ClusterConstraints,
    fit_all_rows: FitUnconstrained,
    select_count: Callable[[float], int],
    seed: int,
) -> IntArray:
    """Return a label for each row such that all clusters satisfy ``constraints``.

    ``fit_all_rows`` runs unconstrained k-means on ``subset``, and ``select_count`` returns its best
    number of clusters up to a maximum. The search is heuristic, and raises InputError
    if it finds no feasible assignment.
    """
    sizes, rows = _build_size_constraints(subset, constraints)
    metric = subset.coordinate_metric

    def fit_unconstrained(count: int, seed: int) -> IntArray:
        if count == 1:
            return np.zeros(len(sizes.weights), np.int64)
        return fit_all_rows(count, seed)[rows]

    is_automatic = n_clusters is None
    if n_clusters is not None:
        count = n_clusters if constraints.min_size else min(n_clusters, sizes.positive_row_count)
    elif constraints.max_size is None and constraints.max_radius is None:
        count = select_count(sizes.compute_max_cluster_count())
    else:
        count = sizes.compute_min_cluster_count()
    if constraints.max_radius is None:
        labels = _satisfy_sizes(sizes, count, is_automatic, fit_unconstrained, seed)
    else:
        radius = RadiusConstraint(sizes, metric, metric.convert_length(constraints.max_radius))
        labels = _satisfy_radius(radius, count, is_automatic, fit_unconstrained, seed)

    row_labels = np.full(subset.row_count, -1)
    row_labels[rows] = labels
    if len(labels) < subset.row_count:
        is_unassigned = row_labels < 0
        coords = tuple(sizes.points.T)
        means = average_by_group(labels, int(labels.max()) + 1, coords, sizes.weights)
        centers = project_to_ellipsoid(means, metric.semi_axes)
        queries = tuple(axis[is_unassigned] for axis in subset.coords)
        row_labels[is_unassigned] = find_nearest_indices(centers, queries)
    return row_labels


def _build_size_constraints(
    subset: IndexedRows, constraints: ClusterConstraints
) -> tuple[SizeConstraints, IntArray | slice]:
    """Return the size constraints, and the indices in ``subset`` of the rows that they apply to."""
    unique_points = subset.point_index.unique_points
    points = np.column_stack(unique_points.coords)
    inverse_indices = unique_points.inverse_indices
    weights = subset.weights
    rows = _select_constrained_rows(inverse_indices, weights, constraints)
    if constraints.has_size_constraints:
        sampling_keys = find_group_minima(inverse_indices, len(points), _hash_rows(subset))
    else:
        sampling_keys = np.empty(0)
    row_weights = None if weights is None else weights[rows]
    sizes = SizeConstraints(points, sampling_keys, inverse_indices[rows], row_weights, constraints)
    if len(sizes.weights) < subset.row_count:
        # Drop the unique points that have no constrained row.
        sizes = sizes.select_rows(np.arange(len(sizes.weights)))
    return sizes, rows


def _select_constrained_rows(
    inverse_indices: IntArray, weights: FloatArray | None, constraints: ClusterConstraints
) -> IntArray | slice:
    """Return the rows to constrain, in an order that does not depend on the layer's row order.

    Only ``max_radius`` constrains rows of weight 0. Without it, they join their nearest centre.
    """
    if weights is None or not weights.any():
        return slice(None) if constraints.max_radius is None else argsort_codes(inverse_indices)
    has_duplicates = inverse_indices.max() + 1 < len(inverse_indices)
    rows = np.argsort(weights) if has_duplicates else np.arange(len(inverse_indices))
    if constraints.max_radius is None:
        rows = rows[weights[rows] > 0]
    return rows[argsort_codes(inverse_indices[rows])]


def _hash_rows(subset: IndexedRows) -> FloatArray:
    """Return a key in (0, 1] from each row's input values, since ``coords`` depend on all rows."""
    hashes = np.zeros(subset.row_count, np.uint64)
    for column in subset.coordinate_metric.get_input_columns():
        hashes ^= column[subset.members].view(np.uint64)
        hashes ^= hashes >> 32
        hashes *= _HASH_MULTIPLIER
    hashes ^= hashes >> 32
    hashes *= _HASH_MULTIPLIER
    return ((hashes >> 11).view(np.int64) + 1) / 2.0**53


def _satisfy_sizes(
    sizes: SizeConstraints,
    count: int,
    is_automatic: bool,
    fit_unconstrained: FitUnconstrained,
    seed: int,
) -> IntArray:
    """Satisfy the size constraints. If ``is_automatic``, ``count`` changes until a fit succeeds."""
    sizes.check_cluster_count(count)
    allow_new_clusters = is_automatic and sizes.constraints.max_size is not None
    while (labels := _try_count(sizes, count, allow_new_clusters, fit_unconstrained, seed)) is None:
        step = count // 20 + 1
        next_count = count + step if allow_new_clusters else count - step
        next_count = min(max(next_count, 1), sizes.compute_max_cluster_count())
        if not is_automatic or next_count == count:
            sizes.raise_infeasible(count)
        count = next_count
    return labels


def _try_count(
    sizes: SizeConstraints,
    count: int,
    allow_new_clusters: bool,
    fit_unconstrained: FitUnconstrained,
    seed: int,
) -> IntArray | None:
    """Return labels that satisfy the size constraints, or None if the search at ``count`` fails."""
    if allow_new_clusters and not sizes.has_equal_weights and not sizes.constraints.min_size:
        # 1% more clusters leave slack, which makes packing far easier.
        count = min(count + count // 100, sizes.compute_max_cluster_count())
    if sizes.constraints.balanced:
        labels = balance_rows(sizes, count, seed)
        return labels if sizes.has_equal_weights or sizes.is_satisfied(labels) else None
    if allow_new_clusters:
        plan = sizes.build_plan(count, seed)
    else:
        labels = fit_unconstrained(count, seed)
        if sizes.is_satisfied(labels):
            return labels
        plan = _build_initial_plan(sizes, count, lambda: labels, seed)
    return round_within_bounds(sizes, plan, seed, allow_new_clusters=allow_new_clusters)


def _satisfy_radius(
    radius: RadiusConstraint,
    count: int,
    is_automatic: bool,
    fit_unconstrained: FitUnconstrained,
    seed: int,
) -> IntArray:
    """Satisfy the radius and any size constraints, with ``count`` clusters or a few more."""
    sizes = radius.sizes
    constraints = sizes.constraints
    min_count = max(count, sizes.compute_min_cluster_count())
    sizes.check_cluster_count(min_count)
    if constraints.max_size is not None and not constraints.balanced and not constraints.min_size:
        get_labels = partial(fit_unconstrained, min_count, seed)
        plan = _build_initial_plan(sizes, min_count, get_labels, seed)
        labels = radius.cover_within_bounds(plan, count)
    else:
        labels = radius.cover_rows(fit_unconstrained(count, seed))
    assert labels is not None
    if constraints.min_size:
        neighborhood_weight = radius.estimate_min_neighborhood_weight(labels)
        if neighborhood_weight < sizes.min_weight * (1 - SUM_TOLERANCE):
            radius.raise_infeasible(
                "the neighbourhood within twice max_radius of some rows is smaller than min_size"
            )
    if constraints.balanced:
        return balance_within_radius(radius, min_count, labels, seed)
    if not sizes.is_satisfied(labels):
        labels = _satisfy_min_size(radius, min_count, labels, fit_unconstrained, seed)
    has_few_extra = not is_automatic and min_count <= labels.max() < 1.5 * min_count + 2
    if has_few_extra and not radius.requires_more_clusters(min_count):
        # There are only a few clusters too many, so the requested count may be feasible.
        counts = range(min_count, min_count + 1)
        reduced_labels = search_counts(radius, counts, fit_unconstrained, seed, max_starts=4)
        if reduced_labels is not None:
            return reduced_labels
    return labels


def _satisfy_min_size(
    radius: RadiusConstraint,
    min_count: int,
    cover_labels: IntArray,
    fit_unconstrained: FitUnconstrained,
    seed: int,
) -> IntArray:
    """Satisfy the size bounds too, starting from ``cover_labels``, which satisfy the radius."""
    sizes = radius.sizes
    cover_count = int(cover_labels.max()) + 1
    max_count = sizes.compute_max_cluster_count()
    count = min(max(min_count, cover_count), max_count)
    plan = _build_initial_plan(sizes, count, lambda: cover_labels, seed, radius.squared_radius)
    if (labels := radius.cover_within_bounds(plan, min_count)) is not None:
        return labels
    first_count = min(max(min_count, int(0.7 * cover_count)), count)
    last_count = min(3 * count + 10, max_count)
    labels = search_counts(
        radius,
        range(first_count, last_count + 1),
        fit_unconstrained,
        seed,
        initial_labels=sizes.round_assignment(plan.allocations),
    )
    if labels is None:
        radius.raise_infeasible()
    return radius.prune_clusters(labels, min_count, enforce_sizes=True)


def _build_initial_plan(
    sizes: SizeConstraints,
    count: int,
    get_labels: Callable[[], IntArray],
    seed: int,
    squared_radius: float = math.inf,
) -> TransportPlan:
    """Return a plan of ``count`` clusters within the size bounds.

    It is refined from ``get_labels()`` if those labels nearly satisfy the bounds, or if
    ``squared_radius`` is finite. They are not computed if the upper bound is near the mean weight.
    """
    bounds = sizes.compute_capacity_bounds(count, squared_radius=squared_radius)
    if count * bounds.max_weight > (1 + _MAX_MOVED_FRACTION) * sizes.integer_weights.sum():
        labels = get_labels()
        cluster_weights = sum_by_group(labels, int(labels.max()) + 1, sizes.integer_weights)
        clipped_weights = cluster_weights.clip(bounds.min_weight, bounds.max_weight)
        moved_fraction = np.abs(cluster_weights - clipped_weights).sum() / cluster_weights.sum()
        should_refine = moved_fraction <= _MAX_MOVED_FRACTION or squared_radius < math.inf
        if len(cluster_weights) == count and should_refine:
            max_iterations = int(np.clip(3_000_000 // len(sizes.unique_points), 5, 40))
            return refine_plan(sizes.unique_points, sizes.to_plan(labels), bounds, max_iterations)
    return sizes.build_plan(count, seed)
