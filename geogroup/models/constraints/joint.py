"""``max_radius`` combined with ``min_size``, ``balanced`` or ``n_clusters``.

Feasibility is not monotonic in the number of clusters, so several counts and seeds are tried.
"""

import math
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from geogroup.algorithms.arrays.groups import SUM_TOLERANCE, sum_by_group
from geogroup.algorithms.arrays.types import IntArray
from geogroup.algorithms.assignment.annealing import Constraints
from geogroup.errors import InputError, format_count
from geogroup.models.constraints.radius_constraint import RadiusConstraint
from geogroup.models.constraints.size_search import (
    balance_rows,
    cap_weights,
    compute_balance_bounds,
    is_within_one_row,
    round_plan,
    search_labels,
)

# Maps a number of clusters and a seed to the labels of unconstrained k-means.
type FitUnconstrained = Callable[[int, int], IntArray]

# Balance may multiply the cluster count that the other constraints require by this factor.
_MAX_COUNT_FACTOR = 4
# Unless isolated rows are the cause, it may also raise the count to _MODERATE_COUNT, provided that
# the clusters have an average of at least _MODERATE_SIZE rows.
_MODERATE_COUNT = 100
_MODERATE_SIZE = 5
# The local search is skipped for balanced labels that exceed the radius by more than this factor.
_MAX_REPAIRABLE_RATIO = 1.4
# If the radius makes equal weights infeasible, they may differ by this many mean row weights.
_FALLBACK_IMBALANCE_ROWS = 4
# Balanced initial labels are tried if min_size exceeds this fraction of the mean cluster weight.
_NEARLY_BALANCED_FRACTION = 0.7


def search_counts(
    radius: RadiusConstraint,
    counts: range,
    fit_unconstrained: FitUnconstrained,
    seed: int,
    *,
    initial_labels: IntArray | None = None,
    max_starts: int = 100,
) -> IntArray | None:
    """Return labels that satisfy the radius and the size bounds, or None if the search fails.

    The local search starts from ``initial_labels``, then from the unconstrained fits for ``counts``
    that have the lowest violation, and finally from balanced labels.
    """
    sizes = radius.sizes
    row_count = len(sizes.weights)
    min_weight = sizes.required_weight
    constraints = Constraints(min_weight, sizes.max_weight, radius.radius, radius.semi_axes)

    def repair_labels(labels: IntArray, seed_offset: int = 0) -> IntArray | None:
        if not _is_feasible(radius, labels):
            result = search_labels(sizes, labels, constraints, seed + seed_offset, max_attempts=2)
            labels = result.labels
        is_valid = labels.max() + 1 >= counts.start and _is_feasible(radius, labels)
        return labels if is_valid else None

    if initial_labels is not None and (labels := repair_labels(initial_labels)) is not None:
        return labels

    trial_counts = np.unique(np.geomspace(counts[0], counts[-1], 32).round().astype(int)).tolist()
    trial_count = min(max(4_000_000 // row_count, len(trial_counts)), 3 * max_starts)
    # Each start is a cluster count and a seed. Keying by violation drops repeated partitions.
    starts_by_violation: dict[float, tuple[int, int]] = {}
    for trial in range(trial_count):
        seed_offset, count_index = divmod(trial, len(trial_counts))
        start = trial_counts[count_index], seed + seed_offset
        labels = fit_unconstrained(*start)
        violation = _measure_violation(radius, labels)
        if violation <= SUM_TOLERANCE and (labels := repair_labels(labels)) is not None:
            return labels
        starts_by_violation.setdefault(violation, start)

    starts = [starts_by_violation[violation] for violation in sorted(starts_by_violation)]
    for attempt in range(int(np.clip(24_000 // row_count, 2, max_starts))):
        labels = repair_labels(fit_unconstrained(*starts[attempt % len(starts)]), 2 * attempt)
        if labels is not None:
            return labels

    # If min_size is close to the mean cluster weight, no unconstrained fit is close to feasible.
    for count in sorted({counts[0], counts[-1]}):
        if min_weight * count > _NEARLY_BALANCED_FRACTION * cap_weights(sizes.weights, count).sum():
            labels = repair_labels(balance_rows(sizes, count, seed, radius.soft_squared_radius))
            if labels is not None:
                return labels
    return None


def balance_within_radius(
    radius: RadiusConstraint, min_count: int, cover_labels: IntArray, seed: int
) -> IntArray:
    """Return few balanced clusters within the radius, at least ``min_count``, or raise InputError.

    ``cover_labels`` satisfy the radius, but not necessarily the size constraints.
    """
    sizes = radius.sizes
    cover_count = int(cover_labels.max()) + 1
    base_count = max(cover_count, min_count)
    max_count = _MAX_COUNT_FACTOR * base_count
    max_row_weight = sizes.weights.max()
    fallback_imbalance = min(
        max_row_weight, _FALLBACK_IMBALANCE_ROWS * sizes.total_weight / sizes.positive_row_count
    )
    neighborhood_weight = radius.estimate_min_neighborhood_weight(cover_labels)
    max_cluster_weight = neighborhood_weight + fallback_imbalance
    # A heavier row is a singleton cluster, so its excess does not raise the other clusters' weight.
    capped_total = np.minimum(sizes.weights, max_cluster_weight).sum()
    required_count = math.ceil(capped_total / max_cluster_weight * (1 - SUM_TOLERANCE))
    if required_count > max_count:
        _raise_too_many_clusters(radius, base_count, f"at least {required_count:,}")

    max_count = max(max_count, min(_MODERATE_COUNT, sizes.positive_row_count // _MODERATE_SIZE))
    last_count = min(max_count, sizes.compute_max_cluster_count())
    first_count = min(max(min_count, required_count, int(0.8 * cover_count)), last_count)
    trial_cost = len(sizes.unique_points) + 200 * base_count
    imbalances = [0.0]
    if not sizes.has_equal_weights:
        trial_cost *= 10
        imbalances.append(fallback_imbalance)
    if neighborhood_weight:
        counts = _list_trial_counts(first_count, last_count, trial_cost)
        for allowed_imbalance in imbalances:
            labels = _search_balanced_counts(radius, counts, min_count, allowed_imbalance, seed)
            if labels is not None:
                return labels

    if sizes.constraints.min_size:
        if last_count < max_count:
            radius.raise_infeasible()
    elif fallback_imbalance == max_row_weight:
        # Rows of weight 0 may need separate clusters. Then no cluster may exceed max_row_weight.
        capped = radius.replace_size_constraints(max_size=max_row_weight)
        plan = capped.sizes.build_plan(capped.sizes.compute_min_cluster_count(), seed)
        labels = capped.cover_within_bounds(plan, min_count)
        if labels is not None and labels.max() < _MAX_COUNT_FACTOR * base_count:
            return labels
    _raise_too_many_clusters(radius, base_count, f"more than {last_count:,}")


def _is_feasible(radius: RadiusConstraint, labels: IntArray) -> bool:
    return radius.sizes.is_satisfied(labels) and radius.is_satisfied(labels)


def _measure_violation(radius: RadiusConstraint, labels: IntArray) -> float:
    """Return a weighted sum of the relative violations of the radius and of the size bounds."""
    sizes = radius.sizes
    cluster_weights = sizes.sum_weights(labels)
    clipped_weights = cluster_weights.clip(sizes.required_weight, sizes.max_weight)
    size_errors = np.abs(cluster_weights - clipped_weights) / np.maximum(clipped_weights, 1e-300)
    return max(radius.measure_ratio(labels) - 1, 0) + 0.3 * float(size_errors.sum())


def _list_trial_counts(first_count: int, last_count: int, trial_cost: int) -> list[int]:
    """Return ascending cluster counts, whose steps grow faster for a higher ``trial_cost``."""
    counts = [first_count]
    while counts[-1] < last_count:
        growth_rate = min(0.01 + len(counts) * (0.0005 + trial_cost / 2e6), 1)
        counts.append(min(counts[-1] + int(counts[-1] * growth_rate) + 1, last_count))
    return counts


def _search_balanced_counts(
    radius: RadiusConstraint,
    counts: list[int],
    min_count: int,
    allowed_imbalance: float,
    seed: int,
) -> IntArray | None:
    """Try ascending ``counts``, then bisect between the first success and the last failure."""
    sizes = radius.sizes

    def try_cluster_count(count: int) -> IntArray | None:
        # The requested count, and the highest counts that min_size allows, get more attempts.
        is_critical = count == min_count or count + 2 > sizes.compute_max_cluster_count()
        attempt_count = int(np.clip(10_000 // len(sizes.weights), 2, 8)) if is_critical else 1
        for attempt in range(attempt_count):
            labels = _fit_balanced_labels(radius, count, allowed_imbalance, seed, attempt)
            if labels is not None:
                return labels
        return None

    failed_count = counts[0] - 1
    for count in counts:
        if (labels := try_cluster_count(count)) is not None:
            while count - failed_count > 1 + count // 50:
                middle_count = (failed_count + count) // 2
                if (middle_labels := try_cluster_count(middle_count)) is None:
                    failed_count = middle_count
                else:
                    labels, count = middle_labels, middle_count
            return labels
        failed_count = count
    return None


def _fit_balanced_labels(
    radius: RadiusConstraint, n_clusters: int, allowed_imbalance: float, seed: int, attempt: int
) -> IntArray | None:
    """Return ``n_clusters`` balanced clusters within the radius, or None if this attempt fails.

    Each seed has two attempts: one with the soft bound on the radius, and one without.
    """
    sizes = radius.sizes
    seed += attempt // 2
    squared_radius = math.inf if attempt % 2 else radius.soft_squared_radius
    weights = cap_weights(sizes.weights, n_clusters)
    lower, upper = compute_balance_bounds(sizes, weights, n_clusters, allowed_imbalance)
    max_ratio = _MAX_REPAIRABLE_RATIO
    has_light_rows_only = weights.max() <= 0.2 * weights.sum() / n_clusters
    if attempt == 0 and has_light_rows_only and not sizes.has_equal_weights:
        plan = sizes.build_plan(n_clusters, seed, is_balanced=True, squared_radius=squared_radius)
        labels = round_plan(sizes, plan)
    else:
        labels = balance_rows(sizes, n_clusters, seed, squared_radius)
        if sizes.is_satisfied(labels):
            if radius.is_satisfied(labels):
                return labels
            # Coarse weights can make the balance bounds infeasible, even without a radius.
            cluster_weights = sum_by_group(labels, n_clusters, weights)
            lower = min(lower, cluster_weights.min())
            upper = max(upper, cluster_weights.max())
        if not sizes.has_equal_weights:
            max_ratio = math.inf
    if radius.measure_ratio(labels) > max_ratio:
        return None
    constraints = Constraints(float(lower), float(upper), radius.radius, radius.semi_axes)
    result = search_labels(sizes, labels, constraints, seed, weights=weights, max_attempts=1)
    is_balanced = result.violation == 0 and is_within_one_row(sizes, result.labels)
    return result.labels if is_balanced and _is_feasible(radius, result.labels) else None


def _raise_too_many_clusters(
    radius: RadiusConstraint, base_count: int, required_count_text: str
) -> NoReturn:
    max_radius = radius.sizes.constraints.max_radius
    assert max_radius is not None
    raise InputError(
        f"balanced=True with {max_radius.argument} requires {required_count_text} clusters, "
        f"compared with {format_count(base_count, 'cluster')} without balance: outliers, sparse "
        "rows or rows of low weight can only form small clusters, and all other clusters would "
        "have to be equally small. Use max_size instead of balanced=True, increase max_radius, or "
        "remove the outliers."
    )
