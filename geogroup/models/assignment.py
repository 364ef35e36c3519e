"""The cluster of each row: the output of every method, and the input of every output layer."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.groups import (
    filter_groups,
    renumber_by_size,
    round_sums,
    select_representative_rows,
    sum_by_group,
)
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.crs.points import Points
from geogroup.distance.dataset import Dataset
from geogroup.distance.metric import Metric
from geogroup.inputs.columns import get_argument_name, to_nullable
from geogroup.inputs.rows import PointLayer, RowSelection
from geogroup.models.base import Model, NamedArrays
from geogroup.models.subsets import CombinedLabels
from geogroup.surfaces.protocol import Surface


@dataclass(frozen=True)
class ClusterAssignment:
    """The cluster of each valid row, with the model that found it."""

    dataset: Dataset
    model: Model
    codes: IntArray  # an index into ``names``, or -1 for noise
    names: pd.Index  # the sorted labels, named as their column is
    row_values: NamedArrays = field(default_factory=dict)  # such as is_core
    cluster_values: NamedArrays = field(default_factory=dict)  # in the order of ``names``
    user_labels: pd.Series | None = None  # from by(); they keep their values and dtype

    @property
    def rows(self) -> RowSelection:
        return self.dataset.rows

    @property
    def points(self) -> Points:
        return self.dataset.points

    @property
    def surface(self) -> Surface:
        return self.dataset.surface

    @property
    def metric(self) -> Metric:
        return self.dataset.metric

    @property
    def weights(self) -> FloatArray | None:
        return self.rows.effective_weights

    @property
    def is_spatial(self) -> bool:
        """Whether clusters occupy separate areas. Clusters of attributes are interleaved."""
        features = self.metric.get_features()
        return self.model.is_contiguous or features is None or features.location_weight >= 0.5

    def report_params(self) -> dict[str, Any]:
        """Return the options that were used as a new dict, ready for JSON."""
        rows = self.rows
        params: dict[str, Any] = {"method": self.model.name}
        for name, value in self.model.report_options().items():
            if isinstance(value, dict):  # a PerSubset
                per_values = rows.list_per_values()
                value = {str(per_values[per_code]): item for per_code, item in value.items()}
            params[name] = value
        if rows.timeline is not None:
            params |= {"time": rows.timeline.name, "time_eps": rows.timeline.time_eps}
        metric_params = self.metric.report_params()
        automatic = self.model.automatic | metric_params.pop("automatic", {})
        if self.model.automatic:  # inserted here, the key precedes the metric's options
            params["automatic"] = automatic
        if self.points.geometries is not None:
            params["geometry"] = "centroid"  # unless the metric reports otherwise
            params |= {"contiguity": "rook"} if self.model.is_contiguous else {}
        params |= metric_params
        if automatic:
            params["automatic"] = automatic
        if rows.per is not None:
            params["per"] = get_argument_name(rows.per.names)
        return params | {
            "weights": rows.weights_name,
            "unit": self.metric.unit.name,
            "planar": self.dataset.spatial_metric.is_flat,
        }

    def compute_sizes(self) -> FloatArray:
        """Return each cluster's total weight or, without weights, its row count."""
        return round_sums(sum_by_group(self.codes, len(self.names), self.weights))

    def compute_noise_size(self) -> float:
        """Return the total weight or the row count of the noise."""
        is_noise, weights = self.codes < 0, self.weights
        return float(is_noise.sum() if weights is None else weights[is_noise].sum())

    def argsort_by_size(self) -> IntArray:
        """Return the clusters' codes, by decreasing size."""
        return np.argsort(-self.compute_sizes(), kind="stable")

    def get_per_codes(self) -> IntArray | None:
        """Return the code of each cluster's value of ``per``, or None without ``per``."""
        if (per_codes := self.rows.get_per_codes()) is None:
            return None
        return per_codes[select_representative_rows(self.codes, len(self.names))]

    def get_per_values(self) -> pd.Index | None:
        """Return each cluster's value of ``per``, or None without ``per``."""
        per = self.rows.per
        return None if per is None else per.names.take(self.get_per_codes())

    def get_cluster_columns(self) -> dict[Hashable, Any]:
        """Return the method's own columns for a table of clusters."""
        return {
            name: self.cluster_values.get(name, np.empty(0)).copy()
            for name in self.model.cluster_columns
        }

    def select_clusters(self, mask: BoolArray) -> ClusterAssignment:
        """Keep the clusters in ``mask``. The rows of the others become noise."""
        return replace(
            self,
            codes=filter_groups(self.codes, mask),
            names=self.names[mask],
            cluster_values={name: values[mask] for name, values in self.cluster_values.items()},
        )

    def select_located(self) -> tuple[ClusterAssignment, BoolArray]:
        """Return the rows that have a point, and the mask of the clusters that have such a row."""
        points, has_point = self.points.drop_missing()
        if has_point is None:
            return self, np.ones(len(self.names), np.bool_)
        located = replace(
            self,
            dataset=self.dataset.replace_layer(
                PointLayer(self.rows.filter_rows(has_point), points)
            ),
            codes=self.codes[has_point],
            row_values={name: values[has_point] for name, values in self.row_values.items()},
        )
        is_located = sum_by_group(located.codes, len(self.names)) > 0
        return located.select_clusters(is_located), is_located

    def build_labels(self) -> pd.Series:
        """Return a new Series with a label for every row of the layer."""
        rows = self.rows
        is_excluded = rows.expand_to_all_rows(np.zeros(len(self.codes), np.bool_), True)
        if self.user_labels is None:
            values = pd.arrays.IntegerArray(rows.expand_to_all_rows(self.codes, -1), is_excluded)
            return pd.Series(values, rows.frame.index.copy(), name="cluster", copy=False)
        labels = self.user_labels.copy()
        if rows.valid_mask is not None and labels[is_excluded].notna().any():
            labels = to_nullable(labels).mask(is_excluded)
        return labels.set_axis(rows.frame.index.copy())


def create_assignment(
    dataset: Dataset, model: Model, labels: CombinedLabels, *, number_by_size: bool = True
) -> ClusterAssignment:
    """Return a method's result, by default with clusters numbered by decreasing size.

    A cluster's size is its total weight or row count. ``labels.codes`` are renumbered in place.
    """
    codes, cluster_values, points = labels.codes, labels.cluster_values, dataset.points
    cluster_count = sum(labels.cluster_counts.values())
    missing_columns = {*model.row_columns} - labels.row_values.keys()
    missing_columns |= {*model.cluster_columns} - cluster_values.keys()
    if missing_columns and len(codes):
        raise TypeError(f"{model.name} declares {sorted(missing_columns)}, but its fit omits them.")
    if number_by_size:
        members = select_representative_rows(codes, cluster_count) if cluster_values else slice(0)
        cluster_count = renumber_by_size(codes, points.x, points.y, dataset.rows.weights)
        order = np.argsort(codes[members])
        cluster_values = {name: values[order] for name, values in cluster_values.items()}
    empty_columns: NamedArrays = {
        name: np.empty(0, dtype) for name, dtype in model.row_columns.items()
    }
    row_values = {**empty_columns, **labels.row_values}  # a layer without rows has no values
    names = pd.RangeIndex(cluster_count, name="cluster")
    return ClusterAssignment(dataset, model, codes, names, row_values, cluster_values)
