"""k-means, with or without constraints."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from geogroup.algorithms.arrays.groups import average_by_group, filter_groups, sum_by_group
from geogroup.algorithms.arrays.types import IntArray
from geogroup.algorithms.geometry.ellipsoid import project_to_ellipsoid
from geogroup.algorithms.kmeans.base import CandidateLabels, KMeans
from geogroup.algorithms.kmeans.gaps import may_have_huge_gaps, shrink_gaps
from geogroup.algorithms.neighbors.duplicates import merge_frequent_duplicates
from geogroup.distance.dataset import IndexedRows
from geogroup.distance.index_types import find_nearest_indices, index_points
from geogroup.distance.search import NeighborSearch
from geogroup.errors import emit_warning
from geogroup.inputs.constraints import ClusterConstraints
from geogroup.models.assignment import ClusterAssignment, create_assignment
from geogroup.models.base import LabeledRows, Model, PerSubset, omit_unset, predict_nearest_row
from geogroup.models.cluster_count import CLUSTER_COUNTS, SELECTION_RULE, select_candidate
from geogroup.models.constraints.numbering import number_by_location
from geogroup.models.subsets import (
    CombinedLabels,
    SubsetLabels,
    collect_cluster_counts,
    label_subsets,
)
lazy from geogroup.models.constraints.solver import fit_constrained_labels

_CONSTRAINT_OPTIONS = ("balanced", "min_size", "max_size", "max_radius")


@dataclass(frozen=True, kw_only=True, eq=False)
class KMeansModel(Model):
    """A new row joins its nearest centre or, under size constraints, its nearest row's cluster."""

    name = "kmeans"
    length_options = ("max_radius",)

    n_clusters: PerSubset[int]
    random_state: int
    balanced: bool = False
    min_size: float | None = None
    max_size: float | None = None
    max_radius: float | None = None

    def report_options(self) -> dict[str, Any]:
        return omit_unset(super().report_options(), *_CONSTRAINT_OPTIONS)

    def predict_codes(self, fitted: LabeledRows, queries: NeighborSearch) -> IntArray:
        if self.balanced or self.min_size or self.max_size:
            return predict_nearest_row(fitted, queries)
        subset, codes = fitted.indexed, fitted.codes
        is_used = sum_by_group(codes, int(codes.max()) + 1) > 0  # others have another value of per
        clusters = np.flatnonzero(is_used)
        codes = codes if is_used.all() else filter_groups(codes, is_used)
        means = average_by_group(codes, len(clusters), subset.coords, subset.weights)
        centers = project_to_ellipsoid(means, subset.coordinate_metric.semi_axes)
        return clusters[find_nearest_indices(centers, queries.get_point_index().coords)]


def fit_kmeans(
    indexed: IndexedRows, n_clusters: int | None, constraints: ClusterConstraints | None, seed: int
) -> ClusterAssignment:
    """Cluster the rows around their weighted means. Without ``n_clusters``, select the count."""
    metric = indexed.coordinate_metric
    model = KMeansModel(n_clusters=0, random_state=seed)
    if constraints is not None:
        radius = constraints.max_radius
        model = replace(
            model,
            balanced=constraints.balanced,
            min_size=constraints.min_size,
            max_size=constraints.max_size,
            max_radius=None if radius is None else metric.convert_length(radius),
        )
    needs_shrinking = metric.is_flat and may_have_huge_gaps(indexed.coords)
    max_cluster_count = n_clusters or CLUSTER_COUNTS[-1]
    if model.max_radius or (model.max_size and not n_clusters):
        max_cluster_count = indexed.row_count

    def label_subset(subset: IndexedRows) -> SubsetLabels:
        if needs_shrinking:
            subset = _shrink_gaps(subset, max_cluster_count, model.max_radius or 0.0)
        return SubsetLabels(_fit_labels(subset, n_clusters, constraints, seed))

    labels = label_subsets(indexed, label_subset)
    model = replace(
        model,
        n_clusters=collect_cluster_counts(indexed.dataset.rows, labels, n_clusters),
        automatic=_describe_cluster_count(model, labels, n_clusters),
    )
    return create_assignment(indexed.dataset, model, labels, number_by_size=not model.balanced)


def _shrink_gaps(subset: IndexedRows, max_cluster_count: int, radius: float) -> IndexedRows:
    coords = shrink_gaps(subset.coords, subset.weights, max_cluster_count, radius)
    return subset if coords is subset.coords else replace(subset, search=index_points(coords))


def _fit_labels(
    subset: IndexedRows, n_clusters: int | None, constraints: ClusterConstraints | None, seed: int
) -> IntArray:
    # A balanced fit may never need the unconstrained solver.
    get_solver = cache(partial(_create_solver, subset))

    def fit_unconstrained(cluster_count: int, seed: int = seed) -> IntArray:
        solver, inverse_indices = get_solver()
        return solver.fit_labels(cluster_count, seed)[inverse_indices]

    def fit_candidates(max_count: int) -> CandidateLabels:
        solver, inverse_indices = get_solver()
        return np.ascontiguousarray(solver.fit_candidates(max_count, seed)[:, inverse_indices])

    def select_count(max_count: float = math.inf) -> int:
        labels = select_candidate(subset, subset.effective_weights, fit_candidates, max_count)
        return int(labels.max()) + 1

    if constraints is None:
        # A selected count is fitted again, so that passing it gives the same clusters.
        return fit_unconstrained(n_clusters or select_count())
    labels = fit_constrained_labels(
        subset, n_clusters, constraints, fit_unconstrained, select_count, seed
    )
    return number_by_location(subset, labels) if constraints.balanced else labels


def _create_solver(subset: IndexedRows) -> tuple[KMeans, IntArray | slice]:
    """Return a solver, and the index of each row of ``subset`` among the solver's points."""
    index, weights = subset.point_index, subset.weights
    inverse_indices: IntArray | slice = slice(None)
    if weights is None and (merged := merge_frequent_duplicates(index.coords)) is not None:
        coords, weights, inverse_indices = merged
        index = index_points(coords)
    return index.create_kmeans(weights, subset.coordinate_metric.semi_axes), inverse_indices


def _describe_cluster_count(
    model: KMeansModel, labels: CombinedLabels, n_clusters: int | None
) -> dict[str, str]:
    """Return ``Model.automatic``, and warn if the constraints more than doubled ``n_clusters``."""
    if n_clusters is None:
        is_minimal = model.max_size or model.max_radius
        return {"n_clusters": "as few as the limits allow" if is_minimal else SELECTION_RULE}
    if (largest_count := max(labels.cluster_counts.values(), default=0)) <= n_clusters:
        return {}
    names = [name for name in ("max_radius", "max_size", "balanced") if getattr(model, name)]
    cause = " and ".join(names)
    if largest_count > 2 * n_clusters:
        emit_warning(
            f"n_clusters={n_clusters} was raised to {largest_count:,} to satisfy {cause}. Relax "
            "the constraints for fewer clusters, or omit n_clusters to accept them."
        )
    return {"n_clusters": f"raised from {n_clusters} to keep to {cause}"}
