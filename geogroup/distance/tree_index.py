"""Neighbour search in two or three dimensions, by the kernels on our own tree."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_pairwise_distances
from geogroup.algorithms.cluster_scores.davies_bouldin import compute_max_similarities
from geogroup.algorithms.cluster_scores.silhouette import compute_mean_distances
from geogroup.algorithms.density.dbscan import run_dbscan
from geogroup.algorithms.hierarchy.boruvka import build_boruvka_tree
from geogroup.algorithms.hierarchy.centroid_linkage import merge_centroids
from geogroup.algorithms.hierarchy.dendrogram import Merges
from geogroup.algorithms.hierarchy.high_dimensional_ward import merge_by_ward
from geogroup.algorithms.hierarchy.merge_costs import find_offset
from geogroup.algorithms.hierarchy.nn_chain import merge_by_nn_chain
from geogroup.algorithms.kmeans.low_dimensional import TreeKMeans
from geogroup.algorithms.neighbors.core_distances import compute_core_distances
from geogroup.algorithms.neighbors.nearest import find_nearest_points
from geogroup.algorithms.neighbors.tree import Times, Tree, build_space_time_tree, build_tree
from geogroup.algorithms.neighbors.unique_points import deduplicate_tree, find_unique_rows
from geogroup.distance.search import Dendrogram, PointIndex
from geogroup.distance.size_limits import InputSize
from geogroup.distance.weighted_points import WeightedPoints
from geogroup.errors import InputError

# Average linkage measures every pair. This many unique points take over a minute.
MAX_POINTS_FOR_AVERAGE_LINKAGE = 1_000_000
# Up to these sizes, measuring every pair costs less than building a tree.
_MAX_BRUTE_FORCE_PAIRS = 50_000
_MAX_BRUTE_FORCE_WARD_ROWS = 128


@dataclass(frozen=True)
class TreePoints(WeightedPoints):
    """Unique points in the order of their tree."""

    tree: Tree

    @classmethod
    def from_tree(cls, tree: Tree, weights: FloatArray | None = None) -> Self:
        """Merge the coincident points of a tree."""
        tree, weights, inverse_indices = deduplicate_tree(tree, weights)
        return cls(tree.coords, weights, inverse_indices, tree)

    def _index_subset(self, mask: BoolArray) -> Self:
        coords = tuple(axis[mask] for axis in self.coords)
        return self.from_tree(build_tree(coords), self.weights[mask])

    def _search_squared_cores(
        self, weights: FloatArray, min_samples: float, mask: BoolArray | None
    ) -> FloatArray:
        return compute_core_distances(self.tree, weights, min_samples, mask)

    def _build_spanning_tree(self, squared_cores: FloatArray) -> Merges:
        return build_boruvka_tree(self.tree, squared_cores)


class TreeIndex(PointIndex):
    """Every query but average linkage takes about O(n log n) time, and all take O(n) memory."""

    supports_times = True
    max_exact_silhouette_rows = 100_000

    @staticmethod
    def check_reachability_size(size: InputSize) -> None:
        """There is no limit."""

    @staticmethod
    def check_dendrogram_size(size: InputSize, linkage: str) -> None:
        """The only limit is on unique points, so ``build_dendrogram`` checks it."""

    @cached_property
    def tree(self) -> Tree:
        return build_tree(self.coords)

    @cached_property
    def unique_points(self) -> TreePoints:
        return TreePoints.from_tree(self.tree)

    def label_dense_components(
        self,
        radius: float,
        min_weight: float,
        weights: FloatArray | None,
        border: bool,
        times: Times | None,
    ) -> tuple[IntArray, BoolArray]:
        tree = self.tree if times is None else build_space_time_tree(self.coords, times, radius)
        return run_dbscan(tree, radius, min_weight, weights, border, self.tie_keys)

    def build_dendrogram(self, linkage: str, p: float) -> Dendrogram:
        if linkage == "ward" and self.row_count <= _MAX_BRUTE_FORCE_WARD_ROWS:
            return _build_small_ward_dendrogram(self.coords)
        points = self.unique_points
        tree = points.tree._replace(p=None if p == 2 else p)
        if linkage == "single":
            merges = build_boruvka_tree(tree)
        elif linkage == "centroid":
            merges = merge_centroids(tree, points.weights)
        else:
            if linkage == "average":
                _check_average_linkage_size(len(points.weights))
            merges = merge_by_nn_chain(tree, points.weights, linkage)
        return Dendrogram(merges, points.inverse_indices)

    def find_nearest_to_coords(
        self, queries: Coords, max_distance: float = math.inf, p: float = 2
    ) -> IntArray:
        return find_nearest_points(self.coords, queries, max_distance, p, self.tie_keys)

    def create_kmeans(self, weights: FloatArray | None, semi_axes: FloatArray) -> TreeKMeans:
        return TreeKMeans(self.coords, self.tree, weights, semi_axes)

    @staticmethod
    def _measure_pairs(first: FloatArray, second: FloatArray) -> FloatArray:
        # For so few pairs and axes, SciPy's import would take far longer than the work.
        return compute_pairwise_distances(tuple(first.T), tuple(second.T))

    def compute_mean_distances(
        self, weights: FloatArray, codes: IntArray, query_rows: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        if self.row_count * len(query_rows) <= _MAX_BRUTE_FORCE_PAIRS:
            return super().compute_mean_distances(weights, codes, query_rows)
        return compute_mean_distances(self.coords, weights, codes, query_rows)

    def compute_max_similarities(self, radii: FloatArray) -> FloatArray:
        return compute_max_similarities(self.coords, radii)


def _build_small_ward_dendrogram(coords: Coords) -> Dendrogram:
    """Merge a few rows without a tree. ``per`` can call this many times, so overhead matters."""
    order = coords[-1].argsort()
    points = np.array(coords).T[order]
    if np.count_nonzero(points[1:, -1] == points[:-1, -1]) == 0:  # so they are unique and sorted
        counts, inverse_indices = np.ones(len(points)), order.argsort()
    else:
        points, counts, inverse_indices = find_unique_rows(np.column_stack(coords))
    return Dendrogram(merge_by_ward(points - find_offset(points), counts), inverse_indices)


def _check_average_linkage_size(point_count: int) -> None:
    if point_count > MAX_POINTS_FOR_AVERAGE_LINKAGE:
        raise InputError(
            "linkage='average' measures every pair, and supports up to "
            f"{MAX_POINTS_FOR_AVERAGE_LINKAGE:,} distinct locations. The layer has "
            f"{point_count:,}, which make {point_count * (point_count - 1) / 2:.1e} pairs. Use "
            f"linkage 'ward', 'complete' or "
            "'centroid', which have no such limit."
        )
