"""Regionalization: contiguous clusters that are homogeneous, compact or of limited size."""

from dataclasses import dataclass
from typing import Any

from geogroup.algorithms.arrays.types import IntArray
from geogroup.distance.dataset import IndexedRows
from geogroup.distance.search import NeighborSearch
from geogroup.inputs.constraints import ClusterConstraints
from geogroup.models.assignment import ClusterAssignment, create_assignment
from geogroup.models.base import LabeledRows, Model, PerSubset, omit_unset, predict_nearest_row
from geogroup.models.cluster_count import SELECTION_RULE
from geogroup.models.subsets import SubsetLabels, collect_cluster_counts, label_subsets
lazy from geogroup.models.constraints.regions import RegionSolver

DEFAULT_COMPACTNESS = 0.5


@dataclass(frozen=True, kw_only=True, eq=False)
class RegionModel(Model):
    """A new row joins the region that it is in, or else the nearest."""

    name = "build_regions"
    cluster_columns = ("compactness",)
    default_hull_kind = "territory"
    is_contiguous = True

    n_clusters: PerSubset[int]
    compactness: float
    random_state: int
    balanced: bool
    min_size: float | None
    max_size: float | None
    warm_start: bool

    def report_options(self) -> dict[str, Any]:
        return omit_unset(
            super().report_options(), "balanced", "min_size", "max_size", "warm_start"
        )

    def predict_codes(self, fitted: LabeledRows, queries: NeighborSearch) -> IntArray:
        return predict_nearest_row(fitted, queries)


def fit_regions(
    indexed: IndexedRows,
    n_clusters: int | None,
    constraints: ClusterConstraints,
    compactness: float,
    previous_codes: IntArray | None,
    seed: int,
) -> ClusterAssignment:
    """Partition the rows. ``previous_codes`` are the labels to keep, with -1 for none."""

    def label_subset(subset: IndexedRows) -> SubsetLabels:
        solver = RegionSolver(subset, constraints, compactness, seed)
        codes, scores = solver.fit_labels(n_clusters, previous_codes)
        return SubsetLabels(codes, cluster_values={"compactness": scores})

    labels = label_subsets(indexed, label_subset)
    rule = "as many as min_size allows" if constraints.min_size else "as few as max_size allows"
    rule = rule if constraints.min_size or constraints.max_size else SELECTION_RULE
    model = RegionModel(
        n_clusters=collect_cluster_counts(indexed.dataset.rows, labels, n_clusters),
        compactness=compactness,
        random_state=seed,
        balanced=constraints.balanced,
        min_size=constraints.min_size,
        max_size=constraints.max_size,
        warm_start=previous_codes is not None,
        automatic={"n_clusters": rule} if n_clusters is None else {},
    )
    number_by_size = not constraints.balanced and previous_codes is None
    return create_assignment(indexed.dataset, model, labels, number_by_size=number_by_size)
