"""The minimum distance between the rows' whole geometries."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import geopandas as gpd
import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.geometry.paths import Paths
from geogroup.algorithms.hierarchy.dendrogram import Merges
from geogroup.algorithms.neighbors.tree import Times
from geogroup.algorithms.neighbors.unique_points import invert_permutation
from geogroup.crs.definitions import Unit
from geogroup.distance.metric import Metric
from geogroup.distance.search import Dendrogram, NeighborSearch, PointIndex, RowIndices
from geogroup.distance.spatial import SpatialMetric
from geogroup.distance.weighted_points import WeightedPoints
from geogroup.errors import InputError
from geogroup.inputs.labels import Classes
from geogroup.inputs.lengths import Length
from geogroup.inputs.rows import RowSelection
lazy from geogroup.algorithms.proximity import chain_index, chains, nearest
lazy from geogroup.algorithms.proximity import radius as within

# On the ellipsoid, an edge is subdivided until its segments are this near to their chords.
_EDGE_TOLERANCE_METERS = 0.05


@dataclass(frozen=True)
class GeometryMetric(Metric):
    """The distance between the nearest positions on two rows, which is 0 if they intersect."""

    location: SpatialMetric  # of the centroids, which scores use

    name = "geometries"

    @property
    def description(self) -> str:  # type: ignore[override]
        return self.location.description

    @property
    def unit(self) -> Unit:
        return self.location.unit

    def convert_length(self, length: Length) -> float:
        return self.location.convert_length(length)

    def to_chord(self, distance: float) -> float:
        return self.location.to_chord(distance)

    def from_chord(self, chords: FloatArray) -> FloatArray:
        return self.location.from_chord(chords)

    def build_search(self) -> GeometrySearch:
        return GeometrySearch(self.location)

    def index_queries(
        self, frame: gpd.GeoDataFrame, per: Classes | None
    ) -> tuple[RowSelection, NeighborSearch]:
        rows, points = self.location.parse_queries(frame, per)
        return rows, GeometrySearch(replace(self.location, points=points))

    def check_minkowski_p(self, p: float) -> None:
        if p != 2:
            raise InputError(
                f"p={p:g} requires points, because the minimum distance between geometries is "
                "Euclidean. Omit p, or use layer.centroid."
            )

    def compute_distance_matrix(self, p: float) -> FloatArray:
        self.check_minkowski_p(p)
        search = self.build_search()
        matrix = (
            nearest.compute_distance_matrix(search.index) if search.row_count else np.empty((0, 0))
        )
        for row in matrix:
            row[:] = self.from_chord(row)
        return matrix

    def get_coordinate_metric(self) -> SpatialMetric:
        return self.location

    def report_params(self) -> dict[str, Any]:
        return {"geometry": "minimum distance"}

    @classmethod
    def from_state(cls, state: dict[str, Any], location: SpatialMetric) -> Metric:
        return cls(location)


@dataclass(frozen=True, eq=False)
class GeometrySearch:
    """A ``NeighborSearch`` in memory linear in the vertices. Its index is built on first use."""

    location: SpatialMetric

    supports_times = True

    @property
    def row_count(self) -> int:
        return len(self.location.points.x)

    @cached_property
    def index(self) -> chain_index.ChainIndex:
        return chain_index.build_index(self._build_chains(), self.row_count)

    @cached_property
    def unique_points(self) -> WeightedPoints:
        order = np.lexsort(self.location.get_input_columns())
        search = self.select_rows(order)
        coords = search.location.get_input_columns()
        return _WeightedGeometries(coords, np.ones(len(order)), invert_permutation(order), search)

    def select_rows(self, indices: RowIndices) -> GeometrySearch:
        return GeometrySearch(self.location.select_rows(indices))

    def label_dense_components(
        self,
        radius: float,
        min_weight: float,
        weights: FloatArray | None,
        border: bool,
        times: Times | None,
    ) -> tuple[IntArray, BoolArray]:
        if times is None:
            index = self.index
        else:
            index = chain_index.build_index(self._build_chains(), self.row_count, times, radius)
        tie_keys = self.location.get_input_columns() if border else None
        return within.run_geometry_dbscan(index, radius, min_weight, weights, tie_keys)

    def build_dendrogram(self, linkage: str, p: float) -> Dendrogram:
        """Return the single linkage. Like coincident points, rows that intersect are one leaf."""
        components = within.link_rows(self.index, 0.0)
        first, second, heights = nearest.connect_components(self.index, components)
        return Dendrogram(Merges(components[first], components[second], heights), components)

    def find_nearest(self, queries: NeighborSearch, max_distance: float, p: float) -> IntArray:
        assert isinstance(queries, GeometrySearch)
        rows = chain_index.group_by_row(queries.index)
        return nearest.find_nearest_rows(
            self.index,
            rows,
            chain_index.sort_rows(rows),
            max_distance,
            self.location.get_input_columns(),
        )

    def thin_rows(self, radius: float, priorities: FloatArray | None) -> IntArray:
        keys = self.location.get_input_columns()[::-1]
        order = np.lexsort(keys if priorities is None else (*keys, -priorities))
        return within.thin_rows(self.index, order, radius)

    def get_point_index(self) -> PointIndex:
        return self.location.build_search()

    def _build_chains(self) -> chains.Chains:
        points, surface = self.location.points, self.location.surface
        paths = (
            Paths.from_points(points.x, points.y)
            if points.geometries is None
            else points.geometries.paths
        )
        return chains.build_chains(
            *surface.trace_paths(paths, _EDGE_TOLERANCE_METERS), surface.curvature
        )


@dataclass(frozen=True)
class _WeightedGeometries(WeightedPoints):
    """Geometries in the order of their centroids, for the selection of DBSCAN's parameters."""

    search: GeometrySearch

    def _index_subset(self, mask: BoolArray) -> Self:
        coords, weights = tuple(axis[mask] for axis in self.coords), self.weights[mask]
        return type(self)(coords, weights, np.arange(len(weights)), self.search.select_rows(mask))

    def _search_squared_cores(
        self, weights: FloatArray, min_samples: float, mask: BoolArray | None
    ) -> FloatArray:
        return nearest.compute_squared_cores(self.search.index, weights, min_samples, mask)

    def _build_spanning_tree(self, squared_cores: FloatArray) -> Merges:
        labels = np.arange(len(squared_cores))
        return nearest.connect_components(self.search.index, labels, squared_cores)
