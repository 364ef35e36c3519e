"""The interfaces of neighbour search: the queries of every metric, and those on coordinates.

Distances here are chords: see ``Metric.to_chord``.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
lazy from scipy.spatial.distance import cdist

from geogroup.algorithms.arrays.groups import argsort_floats
from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.hierarchy.dendrogram import Merges
from geogroup.algorithms.kmeans.base import KMeans
from geogroup.algorithms.neighbors.thinning import thin_points
from geogroup.algorithms.neighbors.tree import Times, build_tree
from geogroup.algorithms.runtime.threads import run_chunks
from geogroup.distance.size_limits import InputSize
from geogroup.distance.weighted_points import WeightedPoints

_PAIRS_PER_CHUNK = 500_000
_CENTER_PAIRS_PER_CHUNK = 200_000

type RowIndices = BoolArray | IntArray | slice


class Dendrogram(NamedTuple):
    """The merges of unique points. Heights are chords."""

    merges: Merges
    inverse_indices: IntArray  # each row's unique point
    max_diameter: float = 0.0  # of one point's rows, which can differ in their features


class NeighborSearch(Protocol):
    """The queries on some rows that need no coordinates."""

    @property
    def row_count(self) -> int:
        """The number of rows."""

    @property
    def supports_times(self) -> bool:
        """Whether ``label_dense_components`` accepts ``times``."""

    @property
    def unique_points(self) -> WeightedPoints:
        """One or more rows for HDBSCAN and the selection of ``eps``, weighted by their counts."""

    def select_rows(self, indices: RowIndices) -> NeighborSearch:
        """Return the search over a subset of the rows."""

    def label_dense_components(
        self,
        radius: float,
        min_weight: float,
        weights: FloatArray | None,
        border: bool,
        times: Times | None,
    ) -> tuple[IntArray, BoolArray]:
        """Return each row's DBSCAN cluster, from 0 or -1 for noise, and whether it is a core point.

        A core point has ``min_weight`` within ``radius``. With ``border``, any other row within
        ``radius`` of a core point joins the nearest one's cluster.
        """

    def build_dendrogram(self, linkage: str, p: float) -> Dendrogram:
        """Merge the rows, or raise InputError for a ``linkage`` that needs coordinates."""

    def find_nearest(self, queries: NeighborSearch, max_distance: float, p: float) -> IntArray:
        """Return the nearest row to each of ``queries``, or -1 beyond ``max_distance``."""

    def thin_rows(self, radius: float, priorities: FloatArray | None) -> IntArray:
        """Return the rows that are not within ``radius`` of a returned row of higher priority.

        Ties are broken by location.
        """

    def get_point_index(self) -> PointIndex:
        """Return the same rows under the metric of ``Metric.get_coordinate_metric``."""


@dataclass(frozen=True, eq=False)
class PointIndex(ABC):
    """A ``NeighborSearch`` on Euclidean coordinates. Its data structures are built on first use."""

    coords: Coords
    tie_keys: Coords = ()  # of equally near rows, the one with the smallest keys is the nearest

    supports_times: ClassVar[bool]
    max_exact_silhouette_rows: ClassVar[int]

    @staticmethod
    @abstractmethod
    def check_reachability_size(size: InputSize) -> None:
        """Reject an input that is too large for ``WeightedPoints.build_reachability``."""

    @staticmethod
    @abstractmethod
    def check_dendrogram_size(size: InputSize, linkage: str) -> None:
        """Reject an input that is too large for ``build_dendrogram``."""

    @property
    @abstractmethod
    def unique_points(self) -> WeightedPoints:
        """The unique points of one or more rows, weighted by their row counts."""

    @abstractmethod
    def label_dense_components(
        self,
        radius: float,
        min_weight: float,
        weights: FloatArray | None,
        border: bool,
        times: Times | None,
    ) -> tuple[IntArray, BoolArray]:
        """See ``NeighborSearch``."""

    @abstractmethod
    def build_dendrogram(self, linkage: str, p: float) -> Dendrogram:
        """See ``NeighborSearch``."""

    @abstractmethod
    def find_nearest_to_coords(
        self, queries: Coords, max_distance: float = math.inf, p: float = 2
    ) -> IntArray:
        """Return the nearest of one or more rows to each query, or -1 beyond ``max_distance``."""

    @abstractmethod
    def create_kmeans(self, weights: FloatArray | None, semi_axes: FloatArray) -> KMeans:
        """Return a k-means solver for the rows, whose centres stay on any ellipsoid."""

    @property
    def row_count(self) -> int:
        return len(self.coords[0])

    def select_rows(self, indices: RowIndices) -> Self:
        coords = tuple(axis[indices] for axis in self.coords)
        if self.tie_keys is self.coords:
            return type(self)(coords, coords)
        return type(self)(coords, tuple(axis[indices] for axis in self.tie_keys))

    def find_nearest(self, queries: NeighborSearch, max_distance: float, p: float) -> IntArray:
        return self.find_nearest_to_coords(queries.get_point_index().coords, max_distance, p)

    def thin_rows(self, radius: float, priorities: FloatArray | None) -> IntArray:
        tree = build_tree(self.coords)
        order = (
            np.arange(self.row_count)
            if priorities is None
            else argsort_floats(-priorities[tree.rows])
        )
        return tree.rows[thin_points(tree, order, radius)]

    def get_point_index(self) -> Self:
        return self

    @staticmethod
    def _measure_pairs(first: FloatArray, second: FloatArray) -> FloatArray:
        """Return the distance from each row of ``first`` to each of ``second``."""
        return cdist(first, second)

    def find_nearest_within(self, queries: Coords, max_distances: FloatArray) -> IntArray:
        """Return the nearest row to each query, or -1 beyond that row's ``max_distances``."""
        nearest = self.find_nearest_to_coords(queries)
        squared_distances = sum(
            (axis[nearest] - query_axis) ** 2
            for axis, query_axis in zip(self.coords, queries, strict=True)
        )
        return np.where(squared_distances <= max_distances[nearest] ** 2, nearest, -1)

    def compute_mean_distances(
        self, weights: FloatArray, codes: IntArray, query_rows: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean distances from ``query_rows`` to their cluster and to the next nearest.

        ``codes`` are sorted. This implementation measures every pair, in chunks.
        """
        points = np.column_stack(self.coords)
        intra_distances, inter_distances = np.empty((2, len(query_rows)))
        starts = np.searchsorted(codes, np.arange(codes[-1] + 1))
        cluster_weights = np.add.reduceat(weights, starts)

        def measure_chunk(chunk: slice) -> None:
            distances = self._measure_pairs(points[query_rows[chunk]], points)
            distances *= weights
            means = np.add.reduceat(distances, starts, axis=1) / cluster_weights
            same_cluster = np.arange(len(means)), codes[query_rows[chunk]]
            intra_distances[chunk] = means[same_cluster]
            means[same_cluster] = np.inf
            inter_distances[chunk] = means.min(axis=1)

        run_chunks(measure_chunk, len(query_rows), _PAIRS_PER_CHUNK // len(points) + 1)
        return intra_distances, inter_distances

    def compute_max_similarities(self, radii: FloatArray) -> FloatArray:
        """Return each row's largest Davies-Bouldin ratio: a sum of two radii over their distance.

        This implementation measures every pair, in chunks.
        """
        centers, similarities = np.column_stack(self.coords), np.empty(len(radii))

        def compare_chunk(chunk: slice) -> None:
            distances = self._measure_pairs(centers[chunk], centers)
            distances[distances == 0] = np.inf
            similarities[chunk] = (np.add.outer(radii[chunk], radii) / distances).max(axis=1)

        run_chunks(compare_chunk, len(radii), _CENTER_PAIRS_PER_CHUNK // len(radii) + 1)
        return similarities
