"""k-means in two or three dimensions: a split-and-merge search on a coreset, then Lloyd's.

The cost of the search depends on the number of clusters and not of rows. For few clusters it is
that of ``dense_search``, and otherwise it runs on the tree, from Ward's clusters. A trial splits
clusters with a high inertia, runs a few of Lloyd's iterations, and merges back to k clusters by
Ward's criterion. This moves centres between separated groups of points, which Lloyd's algorithm
alone cannot do.

Ward (1963), "Hierarchical grouping to optimize an objective function".
"""

import math
from functools import cached_property, partial

import numpy as np

from geogroup.algorithms.arrays.groups import average_by_group
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.hierarchy.dendrogram import cut_dendrogram
from geogroup.algorithms.hierarchy.nn_chain import merge_by_nn_chain
from geogroup.algorithms.kmeans.base import CandidateLabels, KMeans, Predictor
from geogroup.algorithms.kmeans.dense_search import search_cluster_counts, search_clusters
from geogroup.algorithms.kmeans.lloyd import LloydResult, run_lloyd
from geogroup.algorithms.kmeans.lloyd_steps import restart_empty_centers
from geogroup.algorithms.kmeans.weighted_tree import (
    WeightedTree,
    build_coreset,
    build_dense_coreset,
    summarize_nodes,
)
from geogroup.algorithms.neighbors.nearest import find_nearest_points
from geogroup.algorithms.neighbors.tree import Tree, build_tree, find_point_leaves
from geogroup.algorithms.neighbors.unique_points import deduplicate_tree
from geogroup.algorithms.runtime.threads import run_tasks

# With more clusters, the search on the tree is faster than the dense one.
_MAX_DENSE_CLUSTERS = 40
_DENSE_POINTS_PER_CLUSTER = 20
_MIN_DENSE_SIZE = 250
# A coreset that removes fewer points costs more time than it saves.
_MIN_DENSE_REDUCTION = 200

_CORESET_POINTS_PER_CLUSTER = 30
_MIN_CORESET_SIZE = 1500
_MAX_TRIALS = 32

# Convergence takes a few hundred iterations. Ctrl-C takes effect between batches.
_ITERATIONS_PER_BATCH = 100
_MAX_BATCHES = 100


class TreeKMeans(KMeans):
    """k-means on a spatial tree, in the plane or on an ellipsoid.

    ``tree`` indexes ``coords``. Centres lie on the ellipsoid with ``semi_axes``, unless that array
    is empty. An iteration visits only the tree nodes that intersect a boundary between clusters.
    """

    def __init__(
        self, coords: Coords, tree: Tree, weights: FloatArray | None, semi_axes: FloatArray
    ) -> None:
        super().__init__(coords, weights)
        if self._zero_weight_coords is not None:
            tree = build_tree(self._coords)
        self._unique_points = deduplicate_tree(tree, self._weights)
        self._semi_axes = semi_axes

    @cached_property
    def _weighted_tree(self) -> WeightedTree:
        return summarize_nodes(self._unique_points.tree, self._unique_points.weights)

    def _fit_rows(self, n_clusters: int, seed: int) -> tuple[IntArray, Predictor]:
        tree, weights, inverse_indices = self._unique_points
        if len(weights) <= n_clusters:
            labels, centers = np.arange(len(weights)), tree.coords
        elif n_clusters > _MAX_DENSE_CLUSTERS:
            centers = _search_tree(self._weighted_tree, n_clusters, self._semi_axes, seed)
            labels, centers = _run_to_convergence(self._weighted_tree, centers, self._semi_axes)
        else:
            points, point_weights = self._build_dense_coreset(n_clusters)
            labels, center_matrix = search_clusters(
                points, point_weights, n_clusters, self._semi_axes, seed
            )
            centers = tuple(center_matrix.T.copy())
            if len(points) < len(weights):
                labels, centers = _run_to_convergence(self._weighted_tree, centers, self._semi_axes)
        # The random reads are several times as fast from a narrow array, which fits in the cache.
        labels = labels.astype(np.min_scalar_type(len(centers[0])))
        return labels[inverse_indices].astype(np.int64), partial(find_nearest_points, centers)

    def _count_unique_points(self) -> int:
        return len(self._unique_points.weights)

    def _fit_row_candidates(self, max_count: int, seed: int) -> CandidateLabels:
        _, weights, inverse_indices = self._unique_points
        points, point_weights = self._build_dense_coreset(max_count)
        rows_per_point = len(inverse_indices) // len(weights)
        fits = search_cluster_counts(
            points, point_weights, max_count, self._semi_axes, seed, rows_per_point
        )
        if len(points) == len(weights):
            return fits.labels.astype(np.int8).take(inverse_indices, axis=1)
        labels = np.empty((max_count - 1, len(inverse_indices)), np.int8)
        weighted_tree = self._weighted_tree

        def refine_fit(fit: int) -> None:
            centers = tuple(fits.centers[fit, : fit + 2].T.copy())
            point_labels, _ = _run_to_convergence(weighted_tree, centers, self._semi_axes)
            labels[fit] = point_labels.astype(np.int8)[inverse_indices]

        run_tasks(refine_fit, range(len(labels)))
        return labels

    def _build_dense_coreset(self, n_clusters: int) -> tuple[FloatArray, FloatArray]:
        """Return the points and weights to search, which are all unique points if they are few."""
        tree, weights, _ = self._unique_points
        size = max(_DENSE_POINTS_PER_CLUSTER * n_clusters, _MIN_DENSE_SIZE)
        if len(weights) < size + _MIN_DENSE_REDUCTION:
            return np.column_stack(tree.coords), weights
        return build_dense_coreset(self._weighted_tree, size)


def _search_tree(
    weighted_tree: WeightedTree, n_clusters: int, semi_axes: FloatArray, seed: int
) -> Coords:
    """Return the best centres that the search on the tree finds for a coreset."""
    n_points = len(weighted_tree.weights)
    coreset_size = max(_CORESET_POINTS_PER_CLUSTER * n_clusters, _MIN_CORESET_SIZE)
    coreset = build_coreset(weighted_tree, coreset_size)
    # Trials are cheap if there are few clusters, and relative to the cost of reading a large layer.
    n_trials = math.ceil(100 / math.sqrt(n_clusters)) + n_points // (3 * len(coreset.weights))
    rng = np.random.default_rng(seed)
    return _search_centers(coreset, n_clusters, semi_axes, min(n_trials, _MAX_TRIALS), rng).centers


def _search_centers(
    coreset: WeightedTree,
    n_clusters: int,
    semi_axes: FloatArray,
    n_trials: int,
    rng: np.random.Generator,
) -> LloydResult:
    """Return the fit with the lowest inertia after ``n_trials`` split-and-merge trials."""
    # Weights far below their leaf's mean barely affect the result, and slow Ward's searches.
    tree = coreset.tree
    min_weights = 0.01 * (coreset.node_weights / (tree.stop - tree.start))[find_point_leaves(tree)]
    centers = _compute_ward_centers(tree, np.maximum(coreset.weights, min_weights), n_clusters)
    best = run_lloyd(coreset, centers, semi_axes, max_iterations=20)
    for trial in range(n_trials):
        split_fraction = 0.4 * 0.1 ** (trial / n_trials)  # decays from 0.4 towards 0.04
        n_splits = math.ceil(max(split_fraction * n_clusters, min(n_clusters, 6) * rng.random()))
        centers = _split_clusters(best, n_splits, rng)
        split_fit = run_lloyd(coreset, centers, semi_axes, max_iterations=4)
        nonempty = np.flatnonzero(split_fit.weights)
        if len(nonempty) <= n_clusters:
            continue
        center_tree = build_tree(tuple(axis[nonempty] for axis in split_fit.centers))
        center_weights = split_fit.weights[nonempty][center_tree.rows]
        centers = _compute_ward_centers(center_tree, center_weights, n_clusters)
        merged_fit = run_lloyd(coreset, centers, semi_axes, max_iterations=12)
        if merged_fit.inertias.sum() < best.inertias.sum():
            best = merged_fit
    return best


def _compute_ward_centers(tree: Tree, weights: FloatArray, n_clusters: int) -> Coords:
    """Return the means of ``n_clusters`` Ward clusters. ``weights`` are in tree order."""
    labels = cut_dendrogram(merge_by_nn_chain(tree, weights, "ward"), len(weights) - n_clusters)
    return average_by_group(labels, n_clusters, tree.coords, weights)


def _split_clusters(fit: LloydResult, n_splits: int, rng: np.random.Generator) -> Coords:
    """Return the centres plus a new one in up to ``n_splits`` clusters, favouring high inertia."""
    priorities = fit.inertias * rng.random(len(fit.inertias))
    clusters = np.argsort(-priorities, kind="stable")[:n_splits]
    clusters = clusters[fit.inertias[clusters] > 0]
    deviations = 0.3 * np.sqrt(fit.inertias[clusters] / fit.weights[clusters])
    return tuple(np.append(axis, rng.normal(axis[clusters], deviations)) for axis in fit.centers)


def _run_to_convergence(
    weighted_tree: WeightedTree, centers: Coords, semi_axes: FloatArray
) -> tuple[IntArray, Coords]:
    """Iterate until convergence with no empty cluster. Return the labels and the centres."""
    labels = np.empty(len(weighted_tree.weights), np.int64)
    for _ in range(_MAX_BATCHES):
        fit = run_lloyd(weighted_tree, centers, semi_axes, _ITERATIONS_PER_BATCH, labels)
        centers = fit.centers
        is_empty = fit.weights == 0
        if fit.has_converged and not is_empty.any():
            return labels, centers
        restart_empty_centers(weighted_tree.tree.coords, labels, centers, is_empty)
    # Clusters stay empty if unique points differ by no more than the rounding error.
    nonempty, labels = np.unique(labels, return_inverse=True)
    return labels, tuple(axis[nonempty] for axis in centers)
