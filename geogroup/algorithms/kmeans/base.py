"""The interface of the k-means solvers, and their handling of weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray

# Maps query points to the labels of their nearest centres.
type Predictor = Callable[[Coords], IntArray]
# A matrix with each row's label, in which candidate i has at most i + 2 clusters.
type CandidateLabels = NDArray[np.int8]


class KMeans(ABC):
    """Rows that are indexed once, and can then be clustered for any ``n_clusters``.

    A row of weight 0 is excluded from the fit, and gets the label of its nearest centre. If all
    weights are 0, the rows are unweighted.
    """

    def __init__(self, coords: Coords, weights: FloatArray | None) -> None:
        """Select the rows to fit: ``_coords``, with ``_weights`` that are positive or None."""
        self._coords = coords
        self._row_count = len(coords[0])
        self._weights: FloatArray | None = None
        self._zero_weight_coords: Coords | None = None
        if weights is None or not weights.any():
            return
        self._has_weight = weights > 0
        if not self._has_weight.all():
            self._coords = tuple(axis[self._has_weight] for axis in coords)
            self._zero_weight_coords = tuple(axis[~self._has_weight] for axis in coords)
            weights = weights[self._has_weight]
        self._weights = rescale_weights(weights, weights.max())

    def fit_labels(self, n_clusters: int, seed: int) -> IntArray:
        """Return each row's label at a local minimum of the inertia, numbered from 0 without gaps.

        There are fewer than ``n_clusters`` only if too few unique points have a positive weight.
        """
        fitted_labels, predict_labels = self._fit_rows(n_clusters, seed)
        if self._zero_weight_coords is None:
            return fitted_labels
        labels = np.empty(self._row_count, np.int64)
        labels[self._has_weight] = fitted_labels
        labels[~self._has_weight] = predict_labels(self._zero_weight_coords)
        return labels

    def fit_candidates(self, max_count: int, seed: int) -> CandidateLabels:
        """Return quick fits for the counts from 2 to ``max_count``, from which to select a count.

        The counts end at the number of unique points. Rows of weight 0 are all in cluster 0.
        """
        n_candidates = min(max_count, self._count_unique_points()) - 1
        if n_candidates < 1:
            return np.empty((0, self._row_count), np.int8)
        fitted_labels = self._fit_row_candidates(n_candidates + 1, seed)
        if self._zero_weight_coords is None:
            return fitted_labels
        labels = np.zeros((n_candidates, self._row_count), np.int8)
        labels[:, self._has_weight] = fitted_labels
        return labels

    @abstractmethod
    def _count_unique_points(self) -> int:
        """Return the number of unique points in ``_coords``."""

    @abstractmethod
    def _fit_row_candidates(self, max_count: int, seed: int) -> CandidateLabels:
        """Implement ``fit_candidates`` for ``_coords``, which have enough unique points."""

    @abstractmethod
    def _fit_rows(self, n_clusters: int, seed: int) -> tuple[IntArray, Predictor]:
        """Return the labels of the rows in ``_coords``, and a function that labels other points."""


def rescale_weights(weights: FloatArray, max_weight: float) -> FloatArray:
    """Scale weights by a power of 4 that brings ``max_weight`` near 1, and clip them at 1e-100.

    The scaling is exact, and keeps their products with squared distances finite.
    """
    return np.maximum(np.ldexp(weights, -2 * (np.frexp(max_weight)[1] // 2)), 1e-100)
