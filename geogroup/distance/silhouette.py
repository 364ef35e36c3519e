"""Silhouette widths of the rows that are not noise. A cluster of one row has width 0.

Rousseeuw (1987), "Silhouettes: a graphical aid to the interpretation and validation of cluster
analysis".
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import (
    average_by_group,
    compute_sums_of_squares,
    sum_by_group,
)
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.neighbors.scipy_tree import build_kd_tree
from geogroup.algorithms.neighbors.unique_points import invert_permutation
from geogroup.distance.index_types import index_points


class ClusteredRows(NamedTuple):
    """The rows that are in a cluster, with the coordinates in which scores are measured."""

    coords: Coords
    codes: IntArray
    n_clusters: int
    # For each cluster. Clusters are comparable if they have the same value of ``per``.
    per_codes: IntArray | None = None
    weights: FloatArray | None = None  # positive repeat counts

    @property
    def has_silhouette(self) -> bool:
        return 2 <= self.n_clusters < self.total_weight

    @property
    def total_weight(self) -> float:
        return len(self.codes) if self.weights is None else float(self.weights.sum())


class SilhouetteCalculator:
    """Computes the width of any row, or NaN if its cluster has no comparable cluster.

    The coincident rows of one cluster are merged into one weighted point. Points are sorted by
    cluster, and clusters by their value of ``per``. ``cluster_ranks`` maps each cluster's code to
    its index in that order, which is the order of ``cluster_weights`` and ``is_comparable``.
    """

    def __init__(self, clustered: ClusteredRows, squared: bool = False) -> None:
        coords, codes, n_clusters, per_codes, weights = clustered
        if per_codes is None:
            per_codes = np.zeros(n_clusters, np.int64)
        self._squared = squared
        cluster_order = np.argsort(per_codes, kind="stable")
        sorted_per_codes = per_codes[cluster_order]
        self.cluster_ranks = invert_permutation(cluster_order)
        self.is_comparable = (np.bincount(per_codes) > 1)[sorted_per_codes]

        unique_points = index_points(coords).unique_points
        unique_count = len(unique_points.coords[0])
        keys, self._inverse_indices, self._row_counts = np.unique(
            self.cluster_ranks[codes] * unique_count + unique_points.inverse_indices,
            return_inverse=True,
            return_counts=True,
        )
        self._codes, unique_indices = np.divmod(keys, unique_count)
        self._coords = tuple(axis[unique_indices] for axis in unique_points.coords)
        if weights is None:
            self._weights = self._row_counts.astype(np.float64)
        else:
            self._weights = sum_by_group(self._inverse_indices, len(keys), weights)
        self.cluster_weights = sum_by_group(self._codes, n_clusters, self._weights)
        self._subset_starts = np.searchsorted(
            sorted_per_codes[self._codes], np.arange(per_codes.max() + 2)
        )

    def compute_row_widths(self) -> FloatArray:
        """Return the width of every row, in the input order."""
        return self._compute_point_widths(np.arange(len(self._codes)))[self._inverse_indices]

    def count_comparable_rows(self) -> int:
        """Return the unweighted number of rows that have a width."""
        return int(self._row_counts.sum(where=self.is_comparable[self._codes]))

    def compute_mean(self) -> float:
        """Return the weighted mean of the widths that are defined."""
        query_indices = np.flatnonzero(self.is_comparable[self._codes])
        widths = self._compute_point_widths(query_indices)
        return float(np.average(widths, weights=self._weights[query_indices]))

    def compute_widths_at(self, positions: FloatArray) -> FloatArray:
        """Return the widths at ``positions``, which are cumulative weights of the sorted points."""
        point_indices = np.searchsorted(self._weights.cumsum()[:-1], positions, "right")
        query_indices, inverse_indices = np.unique(point_indices, return_inverse=True)
        return self._compute_point_widths(query_indices)[inverse_indices]

    def _compute_point_widths(self, query_indices: IntArray) -> FloatArray:
        """Return the widths of the points at ``query_indices``, which must be sorted."""
        intra_distances, inter_distances = np.full((2, len(query_indices)), np.nan)
        for points, queries in self._iterate_subsets(query_indices):
            coords = tuple(axis[points] for axis in self._coords)
            weights = self._weights[points]
            codes = self._codes[points] - self._codes[points.start]
            local_indices = query_indices[queries] - points.start
            if self._squared:
                means = _compute_mean_squared_distances(coords, weights, codes, local_indices)
            else:
                means = index_points(coords).compute_mean_distances(weights, codes, local_indices)
            intra_distances[queries], inter_distances[queries] = means
        cluster_weights = self.cluster_weights[self._codes[query_indices]]
        return compute_widths(intra_distances, inter_distances, cluster_weights)

    def _iterate_subsets(self, query_indices: IntArray) -> Iterator[tuple[slice, slice]]:
        """Yield a slice of the points and one of ``query_indices`` for each value of ``per``.

        Values without a query, or with a single cluster, are skipped.
        """
        point_starts = self._subset_starts.tolist()
        query_starts = np.searchsorted(query_indices, self._subset_starts)
        for per_code in np.flatnonzero(np.diff(query_starts)).tolist():
            if self.is_comparable[self._codes[point_starts[per_code]]]:
                points = slice(point_starts[per_code], point_starts[per_code + 1])
                queries = slice(query_starts[per_code], query_starts[per_code + 1])
                yield points, queries


def compute_widths(
    intra_distances: FloatArray, inter_distances: FloatArray, cluster_weights: FloatArray
) -> FloatArray:
    """Return the widths of rows, from their mean distances to their own and the nearest cluster."""
    # The means include the row itself, which the definition excludes.
    intra_distances = intra_distances * cluster_weights / np.maximum(cluster_weights - 1, 1e-9)
    max_distances = np.maximum(intra_distances, inter_distances)
    widths = (inter_distances - intra_distances) / np.where(max_distances > 0, max_distances, 1)
    # The product preserves NaN, and the sum converts -0.0 to 0.0.
    return widths * (cluster_weights > 1) + 0.0


def _compute_mean_squared_distances(
    coords: Coords, weights: FloatArray, codes: IntArray, query_indices: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the mean squared distances from each query to its cluster and to the nearest other.

    The mean for a cluster is the squared distance to its centre plus its variance. With the
    standard distance as an extra coordinate of the centre, a k-d tree finds the minimum.
    """
    n_clusters = int(codes[-1]) + 1
    sums_of_squares = compute_sums_of_squares(codes, n_clusters, coords, weights)
    variances = sums_of_squares / np.bincount(codes, weights)
    centers = average_by_group(codes, n_clusters, coords, weights)
    lifted_centers = np.column_stack([*centers, np.sqrt(variances)])
    query_points = np.column_stack([*coords, np.zeros(len(codes))])[query_indices]
    query_codes = codes[query_indices]
    distances, nearest = build_kd_tree(lifted_centers).query(query_points, 2)
    intra_means = ((query_points - lifted_centers[query_codes]) ** 2).sum(axis=1)
    inter_means = np.where(nearest[:, 0] == query_codes, distances[:, 1], distances[:, 0]) ** 2
    return intra_means, inter_means
