"""k-means in more than three dimensions.

Arthur and Vassilvitskii (2007), "k-means++: the advantages of careful seeding".
Bachem, Lucic and Krause (2018), "Scalable k-means clustering via lightweight coresets".
"""

import numpy as np
lazy from scipy.spatial import distance
lazy from sklearn import cluster
lazy from threadpoolctl import threadpool_limits

from geogroup.algorithms.arrays.groups import average_by_group, filter_groups, sum_by_group
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.kmeans.base import CandidateLabels, KMeans, Predictor
from geogroup.algorithms.kmeans.dense_search import search_cluster_counts, search_clusters
from geogroup.algorithms.kmeans.hamerly import run_hamerly
from geogroup.algorithms.neighbors.scipy_tree import build_kd_tree
from geogroup.algorithms.neighbors.unique_points import find_unique_rows
from geogroup.algorithms.runtime.threads import run_tasks

_MIN_CORESET_SIZE = 4000
_CORESET_POINTS_PER_CLUSTER = 50
# Up to this product of the numbers of points and clusters, searching all points is faster.
_MAX_DENSE_PAIRS = 15_000
_MAX_DENSE_CLUSTERS = 40

# Both ratios compare a point's squared distance from the median point with the median of those.
# scikit-learn expands squared distances into dot products, which cancel above the first.
_MAX_SQUARED_DISTANCE_RATIO = 1e9
_OUTLIER_SQUARED_DISTANCE_RATIO = 400.0


class HighDimensionalKMeans(KMeans):
    """k-means on a point matrix.

    The best of several fits to a coreset initializes Hamerly's algorithm on all unique points. An
    iteration takes at most O(n k d) time, for k clusters in d dimensions.
    """

    def __init__(self, coords: Coords, weights: FloatArray | None) -> None:
        super().__init__(coords, weights)
        self._points, self._point_weights, self._inverse_indices = find_unique_rows(
            np.column_stack(self._coords)
        )
        if self._weights is not None:
            # Summing in ascending order makes the rounding independent of the row order.
            order = np.argsort(self._weights)
            self._point_weights = sum_by_group(
                self._inverse_indices[order], len(self._points), self._weights[order]
            )

    def _fit_rows(self, n_clusters: int, seed: int) -> tuple[IntArray, Predictor]:
        labels = self._fit_unique_points(n_clusters, seed)

        def predict_labels(query_coords: Coords) -> IntArray:
            centers = average_by_group(
                labels, int(labels.max()) + 1, tuple(self._points.T), self._point_weights
            )
            return build_kd_tree(np.column_stack(centers)).query(np.column_stack(query_coords))[1]

        return labels[self._inverse_indices], predict_labels

    def _fit_unique_points(self, n_clusters: int, seed: int) -> IntArray:
        points, weights = self._points, self._point_weights
        if n_clusters >= len(points):
            return np.arange(len(points))
        if len(points) * n_clusters <= _MAX_DENSE_PAIRS and n_clusters <= _MAX_DENSE_CLUSTERS:
            return search_clusters(points, weights, n_clusters, np.empty(0), seed)[0]
        sample_size = max(_MIN_CORESET_SIZE, _CORESET_POINTS_PER_CLUSTER * n_clusters)
        sample, sample_weight = _sample_coreset(points, weights, sample_size, seed)
        centers = _find_initial_centers(sample, sample_weight, n_clusters, seed)
        labels = run_hamerly(points, weights, centers)
        return filter_groups(labels, np.bincount(labels) > 0)

    def _count_unique_points(self) -> int:
        return len(self._points)

    def _fit_row_candidates(self, max_count: int, seed: int) -> CandidateLabels:
        points = self._points
        sample, weights = _sample_coreset(points, self._point_weights, _MIN_CORESET_SIZE, seed)
        fits = search_cluster_counts(sample, weights, max_count, np.empty(0), seed)
        if sample is points:
            return fits.labels.astype(np.int8).take(self._inverse_indices, axis=1)
        labels = np.empty((max_count - 1, len(self._inverse_indices)), np.int8)

        def label_rows(fit: int) -> None:
            centers = fits.centers[fit, : fit + 2]
            point_labels = run_hamerly(points, self._point_weights, centers, max_iterations=1)
            labels[fit] = point_labels.astype(np.int8)[self._inverse_indices]

        run_tasks(label_rows, range(len(labels)))
        return labels


def _find_initial_centers(
    points: FloatArray, weights: FloatArray, n_clusters: int, seed: int
) -> FloatArray:
    """Return the centres with the lowest inertia among several k-means++ fits."""
    n_starts = int(np.clip(200 / n_clusters, 3, 20))
    squared_distances = ((points - np.median(points, axis=0)) ** 2).sum(axis=1)
    median_squared_distance = float(np.median(squared_distances))
    if squared_distances.max() > _MAX_SQUARED_DISTANCE_RATIO * median_squared_distance:
        rng = np.random.default_rng(seed)
        fits = [_fit_by_differences(points, weights, n_clusters, rng) for _ in range(n_starts)]
        return min(fits, key=lambda fit: fit[0])[1]
    # scikit-learn's tolerance is relative to the variance, which outliers inflate.
    mean_squared_distance = max(float(squared_distances.mean()), 1e-300)
    tolerance = 1e-4 * min(1.0, 10 * median_squared_distance / mean_squared_distance)
    model = cluster.KMeans(n_clusters, n_init=n_starts, tol=tolerance, random_state=seed % 2**32)
    # OpenMP's threads stall for minutes on a busy machine, and are not fork-safe.
    with threadpool_limits(1, "openmp"):
        return np.asarray(model.fit(points, sample_weight=weights).cluster_centers_)


def _fit_by_differences(
    points: FloatArray, weights: FloatArray, n_clusters: int, rng: np.random.Generator
) -> tuple[float, FloatArray]:
    """Return the inertia and the centres of greedy k-means++ followed by Lloyd's algorithm.

    Distances are computed from coordinate differences, which stay accurate with extreme outliers.
    """
    squared_distances = np.full(len(points), np.inf)
    scores = weights
    seed_indices: list[int] = []
    while len(seed_indices) < n_clusters and scores.any():
        candidates = rng.choice(len(points), 4, p=scores / scores.sum())
        trials = np.minimum(
            distance.cdist(points[candidates], points, "sqeuclidean"), squared_distances
        )
        best = int((trials @ weights).argmin())
        seed_indices.append(candidates[best])
        squared_distances = trials[best]
        scores = squared_distances * weights
    seeds = points[seed_indices]
    labels = run_hamerly(points, weights, seeds)
    offsets = points - seeds[labels]
    mean_offsets = np.column_stack(average_by_group(labels, len(seeds), tuple(offsets.T), weights))
    inertia = float(weights @ ((offsets - mean_offsets[labels]) ** 2).sum(axis=1))
    return inertia, seeds + mean_offsets


def _sample_coreset(
    points: FloatArray, weights: FloatArray, sample_size: int, seed: int
) -> tuple[FloatArray, FloatArray]:
    """Return an importance sample, and its weights divided by their inclusion probabilities.

    Points far from the median dominate the inertia, so their probabilities are higher.
    """
    if len(points) <= 2 * sample_size:
        return points, weights
    stride = len(points) // sample_size
    squared_distances = ((points - np.median(points[::stride], axis=0)) ** 2).sum(axis=1)
    inertias = weights * squared_distances
    importances = weights / weights.sum() + inertias / max(inertias.sum(), 1e-300) + 1 / len(points)
    # One extreme value can account for nearly all the inertia, so outliers get a term of their own.
    outlier_threshold = _OUTLIER_SQUARED_DISTANCE_RATIO * np.median(squared_distances[::stride])
    is_outlier = squared_distances > outlier_threshold
    importances += is_outlier / max(int(is_outlier.sum()), 1)
    probabilities = np.minimum(importances * sample_size / 3, 1)
    is_sampled = np.random.default_rng(seed).random(len(points)) < probabilities
    return points[is_sampled], weights[is_sampled] / probabilities[is_sampled]
