"""Automatic selection of the number of clusters.

Calinski and Harabasz (1974), "A dendrite method for cluster analysis".
"""

import math
from collections.abc import Callable

import numpy as np
lazy from scipy import sparse
lazy from scipy.spatial.distance import cdist

from geogroup.algorithms.arrays.groups import compute_sums_of_squares, sum_by_group
from geogroup.algorithms.arrays.quantiles import to_repeat_counts
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.kmeans.base import CandidateLabels
from geogroup.algorithms.neighbors.unique_points import argsort_rows
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, run_chunks
from geogroup.distance.dataset import IndexedRows
from geogroup.distance.silhouette import compute_widths
from geogroup.progress import track_progress

CLUSTER_COUNTS = range(2, 21)
SELECTION_RULE = f"the best scoring from {CLUSTER_COUNTS[0]} to {CLUSTER_COUNTS[-1]}"

_SILHOUETTE_SAMPLE_SIZE = 3000
_PAIRS_PER_CHUNK = 200_000
# A larger cluster is the layer without its outliers, which every score rewards.
_MAX_CLUSTER_FRACTION = 0.75
# Halving any elongated layer gives a silhouette of up to about this.
_MIN_SILHOUETTE_OF_TWO = 0.55


def select_cluster_count(subset: IndexedRows, fit_labels: Callable[[int], IntArray]) -> IntArray:
    """Return the best scoring ``fit_labels(count)`` for the ``CLUSTER_COUNTS``."""

    def fit_candidates(last_count: int) -> CandidateLabels:
        candidates = np.zeros((last_count - 1, subset.row_count), np.int8)
        for index in track_progress(range(len(candidates))):
            candidates[index] = fit_labels(index + 2)
            if candidates[index].max() <= index:
                return candidates[:index]
        return candidates

    return select_candidate(subset, None, fit_candidates).astype(np.int64)


def select_candidate(
    subset: IndexedRows,
    effective_weights: FloatArray | None,
    fit_candidates: Callable[[int], CandidateLabels],
    max_count: float = math.inf,
) -> CandidateLabels:
    """Return the best scoring labels of ``fit_candidates(last_count)``, or a single cluster.

    The Calinski-Harabasz score detects small clusters that the silhouette misses. For collinear
    points, or with few rows per cluster, it increases monotonically. The silhouette is therefore
    used instead if the maximum is in the last quarter of the counts.
    """
    coords = subset.get_score_coords()
    weights = None if effective_weights is None else to_repeat_counts(effective_weights)
    total_weight = subset.row_count if weights is None else float(weights.sum())
    last_count = int(min(CLUSTER_COUNTS[-1], max_count, (total_weight + 1) // 2))
    candidates = np.zeros((1, subset.row_count), np.int8)  # candidate i has i + 1 clusters
    if last_count > 1:
        candidates = np.concatenate([candidates, fit_candidates(last_count)])
    if len(candidates) <= 2:
        return np.asarray(candidates[-1])

    inertias, max_weights = _measure_candidates(coords, candidates, weights)
    total_inertia, candidates = inertias[0], candidates[1:]
    inertias = np.maximum(inertias[1:], max(1e-30 * total_inertia, 1e-300))
    counts = np.arange(2, len(candidates) + 2)
    scores = (total_inertia - inertias) / (counts - 1) * (total_weight - counts) / inertias
    is_dominated = max_weights[1:] / total_weight > _MAX_CLUSTER_FRACTION
    penalties = np.where(is_dominated & ~is_dominated.all(), -np.inf, 0)
    if np.argmax(scores + penalties) >= 0.75 * (len(candidates) - 1):
        rows, sample_weights = _sample_rows(coords, weights)
        points = np.column_stack([axis[rows] for axis in coords])
        scores = _compute_silhouettes(points, candidates[:, rows], sample_weights)
        if scores[0] < _MIN_SILHOUETTE_OF_TWO:
            scores[0] -= 1
    return np.asarray(candidates[np.argmax(scores + penalties)])


def _measure_candidates(
    coords: Coords, candidates: CandidateLabels, weights: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return each candidate's inertia, and the weight of its largest cluster.

    Candidates with few rows are measured in batches, as one labelling of repeated rows.
    """
    inertias, max_weights = np.empty((2, len(candidates)))
    row_count, stride = candidates.shape[1], len(candidates)

    def measure_batch(batch: slice) -> None:
        size = batch.stop - batch.start
        codes = (candidates[batch] + stride * np.arange(size)[:, None]).ravel()

        def repeat_rows(values: FloatArray) -> FloatArray:
            return values if size == 1 else np.concatenate([values] * size)

        batch_coords = tuple(map(repeat_rows, coords))
        batch_weights = None if weights is None else repeat_rows(weights)
        with np.errstate(invalid="ignore"):  # the unused codes have no mean
            sums = compute_sums_of_squares(codes, size * stride, batch_coords, batch_weights)
        inertias[batch] = sums.reshape(size, stride).sum(axis=1)
        cluster_weights = sum_by_group(codes, size * stride, batch_weights)
        max_weights[batch] = cluster_weights.reshape(size, stride).max(axis=1)

    run_chunks(measure_batch, len(candidates), CHUNK_ROWS // row_count + 1)
    return inertias, max_weights


def _sample_rows(coords: Coords, weights: FloatArray | None) -> tuple[IntArray, FloatArray | None]:
    """Return all rows with their weights, or rows at equal steps of the cumulative weight."""
    order = argsort_rows(np.column_stack(coords))
    cumulative_weights = (
        np.arange(1, len(order) + 1) if weights is None else weights[order].cumsum()
    )
    total_weight = cumulative_weights[-1]
    if total_weight <= _SILHOUETTE_SAMPLE_SIZE and len(order) <= 2 * _SILHOUETTE_SAMPLE_SIZE:
        return order, None if weights is None else weights[order]
    positions = (np.arange(_SILHOUETTE_SAMPLE_SIZE) + 0.5) * (
        total_weight / _SILHOUETTE_SAMPLE_SIZE
    )
    return order[np.searchsorted(cumulative_weights, positions, "right")], None


def _compute_silhouettes(
    points: FloatArray, candidates: CandidateLabels, weights: FloatArray | None
) -> FloatArray:
    """Return each candidate's mean silhouette, or -1 if the points are all in one of its clusters.

    The candidates share the distances: their product with a sparse membership matrix gives each
    point's total distance to every cluster of every candidate.
    """
    n_candidates, n_points = candidates.shape
    weights = np.ones(n_points) if weights is None else weights
    stride = n_candidates + 1
    codes = candidates + stride * np.arange(n_candidates)[:, None]
    entry_codes, entry_weights = codes.T.ravel(), weights.repeat(n_candidates)
    memberships = sparse.csc_array(
        (entry_weights, entry_codes, n_candidates * np.arange(n_points + 1)),
        (n_candidates * stride, n_points),
    )
    cluster_weights = np.bincount(entry_codes, entry_weights, n_candidates * stride)
    is_empty = cluster_weights == 0
    divisors = np.where(is_empty, 1.0, cluster_weights)[:, None]
    intra_sums, inter_distances = np.empty((2, n_candidates, n_points))

    def measure_chunk(chunk: slice) -> None:
        sums = memberships @ cdist(points, points[chunk])
        own_clusters = codes[:, chunk], np.arange(sums.shape[1])
        intra_sums[:, chunk] = sums[own_clusters]
        sums /= divisors
        sums[own_clusters] = sums[is_empty] = np.inf
        inter_distances[:, chunk] = sums.reshape(n_candidates, stride, -1).min(axis=1)

    run_chunks(measure_chunk, n_points, _PAIRS_PER_CHUNK // n_points + 1)
    own_weights = cluster_weights[codes]
    with np.errstate(invalid="ignore"):  # with one cluster, the other is infinitely far
        widths = compute_widths(intra_sums / own_weights, inter_distances, own_weights)
    means = (widths * weights).sum(axis=1) / weights.sum()
    return np.where(np.isinf(inter_distances[:, 0]), -1.0, means)
