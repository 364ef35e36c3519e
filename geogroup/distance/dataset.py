"""A layer's valid rows with their metric, which is the input of every method."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from geogroup.algorithms.arrays.groups import list_group_members
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.crs.points import Points
from geogroup.distance.geometries import GeometryMetric
from geogroup.distance.metric import CoordinateMetric, Metric
from geogroup.distance.search import NeighborSearch, PointIndex
from geogroup.distance.spatial import SpatialMetric, select_spatial_metric
from geogroup.distance.weighted_points import WeightedPoints
from geogroup.inputs.rows import PointLayer, RowSelection
from geogroup.progress import track_progress
from geogroup.surfaces.protocol import Surface


@dataclass(frozen=True)
class Dataset:
    """The valid rows of a layer, their locations, and the distance that is clustered."""

    rows: RowSelection
    spatial_metric: SpatialMetric  # has the locations, and the surface for output geometry
    metric: Metric

    @classmethod
    def from_layer(cls, layer: PointLayer, planar: bool | None) -> Dataset:
        """Return the dataset that is measured by location."""
        spatial_metric = select_spatial_metric(layer.points, planar)
        return cls(layer.rows, spatial_metric, spatial_metric)

    @property
    def points(self) -> Points:
        return self.spatial_metric.points

    @property
    def layer(self) -> PointLayer:
        return PointLayer(self.rows, self.points)

    @property
    def surface(self) -> Surface:
        return self.spatial_metric.surface

    def to_spatial(self) -> Dataset:
        """Return the same rows, measured by location."""
        return replace(self, metric=self.spatial_metric)

    def to_minimum_distance(self) -> Dataset:
        """Return the same rows, measured between their whole geometries."""
        return replace(self, metric=GeometryMetric(self.spatial_metric))

    def replace_layer(self, layer: PointLayer) -> Dataset:
        """Return other rows in the same CRS, measured by location on the same surface."""
        spatial_metric = replace(self.spatial_metric, points=layer.points)
        return Dataset(layer.rows, spatial_metric, spatial_metric)


@dataclass(frozen=True, eq=False)
class IndexedRows:
    """All or some rows of a dataset, with their neighbour search.

    The trials of a sweep share it. A result does not keep it, which frees its memory.
    """

    dataset: Dataset
    search: NeighborSearch
    members: IntArray | slice = slice(None)  # among the valid rows
    per_code: int = 0  # which value of per the members have
    cache: dict[Hashable, Any] = field(default_factory=dict)  # a method's reusable results

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> IndexedRows:
        """Index all valid rows."""
        return cls(dataset, dataset.metric.build_search())

    @property
    def metric(self) -> Metric:
        return self.dataset.metric

    @property
    def row_count(self) -> int:
        return self.search.row_count

    @property
    def weights(self) -> FloatArray | None:
        weights = self.dataset.rows.weights
        return None if weights is None else weights[self.members]

    @property
    def effective_weights(self) -> FloatArray | None:
        """The weights, or None if all members count equally, as they do if all weights are 0."""
        weights = self.weights
        return weights if weights is not None and weights.any() else None

    @property
    def coordinate_metric(self) -> CoordinateMetric:
        return self.metric.get_coordinate_metric()

    @property
    def point_index(self) -> PointIndex:
        return self.search.get_point_index()

    @property
    def coords(self) -> Coords:
        return self.point_index.coords

    def get_score_coords(self) -> Coords:
        """Return the coordinates in which scores are measured, which are never an embedding."""
        return self.coordinate_metric.get_score_coords(self.coords, self.members)

    def merge_duplicates(self) -> WeightedPoints:
        """Return the unique points of one or more members, without those of weight 0."""
        return self.search.unique_points.apply_weights(self.effective_weights)

    def select_locations(self) -> SpatialMetric:
        """Return the metric of the members' locations, whichever metric is clustered."""
        return self.dataset.spatial_metric.select_rows(self.members)

    def split_by_per(self) -> Iterator[IndexedRows]:
        """Yield the rows of each value of ``per`` or, without ``per``, all rows. None is empty."""
        per, per_codes = self.dataset.rows.per, self.dataset.rows.get_per_codes()
        if per is None or per_codes is None:
            if self.row_count:
                yield self
            return
        subsets = list_group_members(per_codes, len(per.names))
        for per_code, members in enumerate(track_progress(subsets)):
            if len(members):
                yield IndexedRows(self.dataset, self.search.select_rows(members), members, per_code)
