"""Neighbour search in more than three dimensions, mostly by SciPy.

Queries run on the unique rows in sorted order, so duplicates cost nothing and get one label.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy.cluster import hierarchy
lazy from scipy.spatial.distance import pdist

from geogroup.algorithms.arrays.groups import sum_by_group
from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.density.high_dimensional_dbscan import run_high_dimensional_dbscan
from geogroup.algorithms.hierarchy.dendrogram import Merges
from geogroup.algorithms.hierarchy.high_dimensional_ward import merge_by_ward
from geogroup.algorithms.hierarchy.prim import build_prim_tree
from geogroup.algorithms.kmeans.high_dimensional import HighDimensionalKMeans
from geogroup.algorithms.neighbors.scipy_tree import build_kd_tree
from geogroup.algorithms.neighbors.tree import Times
from geogroup.algorithms.neighbors.unique_points import find_unique_rows
from geogroup.algorithms.runtime.threads import get_thread_count
from geogroup.distance.search import Dendrogram, PointIndex
from geogroup.distance.size_limits import FEWER_COLUMNS_HINT, InputSize, check_pair_count
from geogroup.distance.weighted_points import WeightedPoints
from geogroup.errors import InputError

MAX_NEIGHBOR_PAIRS = 300_000_000
MAX_ROWS_FOR_DISTANCE_MATRIX = 25_000
_MAX_NEIGHBORS_PER_QUERY = 4_000_000


class HighDimensionalPoints(WeightedPoints):
    """Unique points in sorted order."""

    max_selection_size = 10_000  # the spanning tree takes quadratic time

    def _index_subset(self, mask: BoolArray) -> Self:
        coords, weights = tuple(axis[mask] for axis in self.coords), self.weights[mask]
        return type(self)(coords, weights, np.arange(len(weights)))

    def _search_squared_cores(
        self, weights: FloatArray, min_samples: float, mask: BoolArray | None
    ) -> FloatArray:
        points, cores = np.column_stack(self.coords), np.zeros(len(weights))
        pending = np.flatnonzero((weights < min_samples) & (True if mask is None else mask))
        tree = build_kd_tree(points)
        neighbor_count = math.ceil(min_samples / np.median(weights))
        while len(pending):
            ranks = np.arange(1, min(neighbor_count, len(points)) + 1)
            batch_count = len(pending) * len(ranks) // _MAX_NEIGHBORS_PER_QUERY + 1
            for batch in np.array_split(pending, batch_count):
                distances, neighbors = tree.query(points[batch], ranks, workers=get_thread_count())
                is_enough = weights[neighbors].cumsum(axis=1) >= min_samples
                is_enough[:, -1] |= len(ranks) == len(points)
                cores[batch] = np.where(is_enough, distances, np.inf).min(axis=1) ** 2
            pending = pending[np.isinf(cores[pending])]
            neighbor_count *= 4
        return cores

    def _build_spanning_tree(self, squared_cores: FloatArray) -> Merges:
        return build_prim_tree(np.column_stack(self.coords), squared_cores)


class HighDimensionalIndex(PointIndex):
    """Spanning trees and linkages take O(n²) time, and DBSCAN's memory grows with the radius."""

    supports_times = False
    max_exact_silhouette_rows = 25_000

    @staticmethod
    def check_reachability_size(size: InputSize) -> None:
        check_pair_count(f"On {size.dimension_count} columns HDBSCAN", size, FEWER_COLUMNS_HINT)

    @staticmethod
    def check_dendrogram_size(size: InputSize, linkage: str) -> None:
        prefix = f"On {size.dimension_count} columns"
        if linkage == "ward":
            check_pair_count(f"{prefix} Ward's linkage", size, FEWER_COLUMNS_HINT)
        elif size.row_count > MAX_ROWS_FOR_DISTANCE_MATRIX:
            raise InputError(
                f"{prefix} linkage={linkage!r} needs a distance matrix: "
                f"{size.row_count**2 * 8e-9:,.0f} GB for {size.row_count:,} rows. The limit is "
                f"{MAX_ROWS_FOR_DISTANCE_MATRIX:,}. Use linkage='ward', take a sample, "
                f"{FEWER_COLUMNS_HINT}."
            )

    @cached_property
    def unique_points(self) -> HighDimensionalPoints:
        points, counts, inverse_indices = self._unique_rows
        return HighDimensionalPoints(tuple(points.T), counts, inverse_indices)

    def label_dense_components(
        self,
        radius: float,
        min_weight: float,
        weights: FloatArray | None,
        border: bool,
        times: Times | None,
    ) -> tuple[IntArray, BoolArray]:
        assert times is None
        points, counts, inverse_indices = self._unique_rows
        _check_neighbor_count(points, radius)
        weights = counts if weights is None else sum_by_group(inverse_indices, len(points), weights)
        labels, is_core = run_high_dimensional_dbscan(points, radius, min_weight, weights, border)
        return labels[inverse_indices], is_core[inverse_indices]

    def build_dendrogram(self, linkage: str, p: float) -> Dendrogram:
        points, counts, inverse_indices = self._unique_rows
        if linkage == "ward":
            offsets = points - points[len(points) // 2]
            return Dendrogram(merge_by_ward(offsets, counts), inverse_indices)
        # SciPy takes no weights, so its leaves are the rows, with duplicates.
        leaf_points = np.sort(inverse_indices)
        matrix = np.empty((0, 4))
        if len(points) > 1:
            matrix = hierarchy.linkage(pdist(points[leaf_points], "minkowski", p=p), linkage)
        children = matrix[:, :2].astype(np.int64)
        representatives = leaf_points.tolist()  # any one point of each of SciPy's clusters
        for child in children[:, 0].tolist():
            representatives.append(representatives[child])
        first, second = np.array(representatives)[children].T
        is_between_points = first != second
        heights = matrix[is_between_points, 2]
        merges = Merges(first[is_between_points], second[is_between_points], heights)
        return Dendrogram(merges, inverse_indices)

    def find_nearest_to_coords(
        self, queries: Coords, max_distance: float = math.inf, p: float = 2
    ) -> IntArray:
        points, _, inverse_indices = self._unique_rows
        distances, nearest = build_kd_tree(points).query(
            np.column_stack(queries),
            p=p,
            distance_upper_bound=max_distance * (1 + 1e-9),  # SciPy's bound is exclusive
            workers=get_thread_count(),
        )
        first_rows = np.append(np.unique(inverse_indices, return_index=True)[1], -1)
        return np.where(distances <= max_distance, first_rows[nearest], -1)

    def create_kmeans(
        self, weights: FloatArray | None, semi_axes: FloatArray
    ) -> HighDimensionalKMeans:
        return HighDimensionalKMeans(self.coords, weights)

    @cached_property
    def _unique_rows(self) -> tuple[FloatArray, FloatArray, IntArray]:
        return find_unique_rows(np.column_stack(self.coords))


def _check_neighbor_count(points: FloatArray, radius: float) -> None:
    sample = points[:: len(points) // 200 + 1]
    counts = build_kd_tree(points).query_ball_point(sample, radius, return_length=True)
    if (pair_count := counts.mean() * len(points)) > MAX_NEIGHBOR_PAIRS:
        raise InputError(
            f"On {points.shape[1]} columns DBSCAN lists all neighbours, and eps={radius:.4g} gives "
            f"about {pair_count:.1e}, or {pair_count * 1.6e-8:,.0f} GB. Use a smaller eps, "
            f"{FEWER_COLUMNS_HINT}."
        )
