"""Clusters from labels that were made elsewhere. This is the simplest method."""

from dataclasses import dataclass

from geogroup.algorithms.arrays.groups import sum_by_group
from geogroup.algorithms.arrays.types import IntArray
from geogroup.distance.dataset import Dataset
from geogroup.distance.search import NeighborSearch
from geogroup.inputs.labels import Labels
from geogroup.models.assignment import ClusterAssignment
from geogroup.models.base import LabeledRows, Model, predict_nearest_row


@dataclass(frozen=True, kw_only=True, eq=False)
class UserLabelsModel(Model):
    """``labels`` is the name of the labels' column."""

    name = "by"
    predicts_by_containment = True

    labels: str

    @property
    def title(self) -> str:
        return self.labels

    def predict_codes(self, fitted: LabeledRows, queries: NeighborSearch) -> IntArray:
        return predict_nearest_row(fitted, queries)


def assign_user_labels(dataset: Dataset, labels: Labels) -> ClusterAssignment:
    """Return the clusters of ``labels``, without those that have no valid row."""
    codes = dataset.rows.select_valid(labels.codes)
    model = UserLabelsModel(labels=str(labels.values.name))
    assignment = ClusterAssignment(dataset, model, codes, labels.names, user_labels=labels.values)
    if dataset.rows.valid_mask is None:
        return assignment
    return assignment.select_clusters(sum_by_group(codes, len(labels.names)) > 0)
