"""Agglomerative clustering: the dendrogram, and its cuts."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.hierarchy.contiguous_linkage import merge_contiguous_clusters
from geogroup.algorithms.hierarchy.dendrogram import (
    Merges,
    build_linkage_matrix,
    count_merges_below,
    cut_dendrogram,
    expand_merges_to_rows,
)
from geogroup.distance.dataset import IndexedRows
from geogroup.distance.index_types import select_index_type
from geogroup.distance.metric import Metric
from geogroup.distance.search import Dendrogram, NeighborSearch
from geogroup.distance.size_limits import InputSize, check_pair_count
from geogroup.errors import InputError
from geogroup.inputs.hierarchy import Cut
from geogroup.inputs.lengths import Length
from geogroup.models.assignment import ClusterAssignment, create_assignment
from geogroup.models.base import LabeledRows, Model, PerSubset, omit_unset, predict_nearest_row
from geogroup.models.cluster_count import SELECTION_RULE, select_cluster_count
from geogroup.models.subsets import (
    LOCATION_NOUN,
    SubsetLabels,
    collect_cluster_counts,
    label_subsets,
    name_per_value_in_errors,
)
lazy from geogroup.distance.contiguity import find_contiguity


@dataclass(frozen=True, kw_only=True, eq=False)
class HierarchicalModel(Model):
    """A dendrogram for each ``per_code``, and its cut. A new row joins its nearest row."""

    name = "hierarchical"

    n_clusters: PerSubset[int] = 0
    distance: float | None = None
    linkage: str
    p: float
    contiguous: bool
    dendrograms: dict[int, Dendrogram]

    @property
    def heights_are_lengths(self) -> bool:
        """False for Ward's heights, which grow with the number of rows."""
        return self.linkage != "ward"

    @property
    def length_options(self) -> tuple[str, ...]:
        return ("distance",) if self.heights_are_lengths else ()

    @property
    def default_hull_kind(self) -> str:
        if self.contiguous:
            return "territory"
        return "concave" if self.linkage == "single" else "convex"

    @property
    def is_contiguous(self) -> bool:
        return self.contiguous

    @property
    def uses_minimum_distance(self) -> bool:
        return self.linkage == "single" and not self.contiguous and self.p == 2

    def predict_codes(self, fitted: LabeledRows, queries: NeighborSearch) -> IntArray:
        return predict_nearest_row(fitted, queries, 2.0 if self.contiguous else self.p)

    def report_options(self) -> dict[str, Any]:
        options = omit_unset(super().report_options(), "contiguous")
        del options["dendrograms"]
        return options | {"p": self.p if self.p < math.inf else "inf"}  # JSON has no infinity

    def to_state(self) -> dict[str, Any]:
        dendrograms = {
            per_code: (tuple(merges), inverse_indices, max_diameter)
            for per_code, (merges, inverse_indices, max_diameter) in self.dendrograms.items()
        }
        return super().to_state() | {"dendrograms": dendrograms}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        dendrograms = {
            per_code: Dendrogram(Merges(*merges), inverse_indices, max_diameter)
            for per_code, (merges, inverse_indices, max_diameter) in state["dendrograms"].items()
        }
        return super().from_state(state | {"dendrograms": dendrograms})

    def convert_heights(self, metric: Metric, heights: FloatArray) -> FloatArray:
        """Return merge heights in the metric's unit, if they are lengths."""
        return metric.from_chord(heights) if self.heights_are_lengths else heights

    def convert_cut(self, metric: Metric, length: Length) -> tuple[float, float]:
        """Return the ``distance`` of a cut in the metric's unit, and as a merge height."""
        if not self.heights_are_lengths:
            return float(length.number), float(length.number)
        distance = metric.convert_length(length)
        return distance, metric.to_chord(distance)

    def build_scipy_linkage(self, metric: Metric) -> FloatArray:
        """Return SciPy's linkage matrix over the valid rows of a fit without ``per``."""
        if not self.dendrograms:
            return np.empty((0, 4))
        merges, inverse_indices, _ = self.dendrograms[0]
        matrix = build_linkage_matrix(expand_merges_to_rows(merges, inverse_indices))
        matrix[:, 2] = self.convert_heights(metric, matrix[:, 2])
        return matrix


def get_hierarchy(assignment: ClusterAssignment) -> HierarchicalModel | None:
    """Return the model with the dendrograms, or None for a result that has none."""
    return assignment.model if isinstance(assignment.model, HierarchicalModel) else None


def check_hierarchy_size(size: InputSize, linkage: str, contiguous: bool) -> None:
    """Reject too many rows for a linkage."""
    if not contiguous:
        select_index_type(size.dimension_count).check_dendrogram_size(size, linkage)
    elif linkage not in ("ward", "centroid"):
        check_pair_count(
            f"With contiguous=True, linkage={linkage!r}", size, "or use linkage='ward'"
        )


def fit_hierarchical(
    indexed: IndexedRows, linkage: str, p: float, contiguous: bool, cut: Cut
) -> ClusterAssignment:
    """Merge the rows into one dendrogram, or one for each value of ``per``, and cut it."""
    indexed.metric.check_minkowski_p(p)
    model = HierarchicalModel(linkage=linkage, p=p, contiguous=contiguous, dendrograms={})
    if isinstance(cut, Length):
        model.convert_cut(indexed.metric, cut)  # rejects a wrong unit before any work
    cache_key = (model.name, linkage, p, contiguous)
    if cache_key not in indexed.cache:
        subsets = indexed.split_by_per()
        indexed.cache[cache_key] = {
            subset.per_code: _build_dendrogram(subset, model) for subset in subsets
        }
    return cut_hierarchy(indexed, replace(model, dendrograms=indexed.cache[cache_key]), cut)


def cut_hierarchy(indexed: IndexedRows, model: HierarchicalModel, cut: Cut) -> ClusterAssignment:
    """Return the clusters at a count or a height. Coincident rows always stay together."""
    distance, height = None, 0.0
    if isinstance(cut, Length):
        distance, height = model.convert_cut(indexed.metric, cut)

    def label_subset(subset: IndexedRows) -> SubsetLabels:
        merges, inverse_indices, max_diameter = model.dendrograms[subset.per_code]

        def cut_at_count(cluster_count: int) -> IntArray:
            merge_count = max(len(merges.heights) + 1 - cluster_count, 0)
            return cut_dendrogram(merges, merge_count)[inverse_indices]

        if cut is None:
            return SubsetLabels(select_cluster_count(subset, cut_at_count))
        if not isinstance(cut, Length):
            return SubsetLabels(cut_at_count(cut))
        if max_diameter > height:
            raise InputError(
                f"{cut.argument} is infeasible: contiguous=True assigns rows with identical "
                f"coordinates to one cluster, and such rows are up to {max_diameter:.6g} apart in "
                "the scaled columns. Increase distance, or keep one row per location."
            )
        merge_count = count_merges_below(merges, height)
        return SubsetLabels(cut_dendrogram(merges, merge_count)[inverse_indices])

    labels = label_subsets(indexed, label_subset)
    requested_count = cut if isinstance(cut, int) else None
    joins_intersecting = (
        model.uses_minimum_distance
        and indexed.dataset.points.geometries is not None
        and indexed.metric.get_features() is None
    )
    noun = "connected component" if joins_intersecting else LOCATION_NOUN
    fitted_model = replace(
        model,
        n_clusters=collect_cluster_counts(indexed.dataset.rows, labels, requested_count, noun),
        distance=distance,
        automatic={"n_clusters": SELECTION_RULE} if cut is None else {},
    )
    return create_assignment(indexed.dataset, fitted_model, labels)


def _build_dendrogram(subset: IndexedRows, model: HierarchicalModel) -> Dendrogram:
    with name_per_value_in_errors(subset.dataset.rows, subset.per_code):
        if not model.contiguous:
            return subset.search.build_dendrogram(model.linkage, model.p)
        nodes, _, pairs, _ = find_contiguity(subset.select_locations())
        merges, max_diameter = merge_contiguous_clusters(
            subset.coords, nodes, pairs, model.linkage, model.p
        )
        return Dendrogram(merges, nodes, max_diameter)
