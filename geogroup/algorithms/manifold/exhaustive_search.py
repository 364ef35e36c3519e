"""Exact nearest neighbours by matrix products, for dimensions in which a k-d tree prunes little.

A float32 product approximates the distances from a batch of queries to all points. The points that
can be among the nearest, given the bound on its rounding error, are measured again in float64.
"""

import math

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_dot_products

_QUERIES_PER_PRODUCT = 64
# The first selection is among the minima of groups of up to this many points.
_MAX_GROUP_SIZE = 32
# The memory of a batch is bounded by this number of candidates for each requested neighbour.
_MAX_CANDIDATES_PER_NEIGHBOR = 16
_FLOAT32_EPSILON = 2.0**-23
_FLOAT32_MIN_NORMAL = 2.0**-126


class ExhaustiveSearch:
    """Finds the ``n_neighbors`` nearest of n points to one of them, in O(n d) time."""

    def __init__(self, points: FloatArray, n_neighbors: int) -> None:
        n_points, n_axes = points.shape
        self._n_neighbors = n_neighbors
        # This size balances the selection among groups with the scan of the selected groups.
        self._group_size = max(1, min(math.isqrt(n_points // n_neighbors) // 2, _MAX_GROUP_SIZE))
        self._n_groups = math.ceil(n_points / self._group_size)
        offsets = points - np.median(points, axis=0)
        offsets /= np.abs(offsets).max()
        self._squared_norms = compute_dot_products(offsets, offsets)
        self._relative_error = (n_axes + 4) * _FLOAT32_EPSILON
        # The product of the row (q, 1) and the column (-2 x, |x|²) is |q - x|² - |q|².
        self._rows = np.ones((n_points, n_axes + 1), np.float32)
        self._rows[:, :-1] = offsets
        self._columns = np.zeros((n_axes + 1, self._group_size * self._n_groups), np.float32)
        self._columns[:-1, :n_points] = -2 * self._rows[:, :-1].T
        self._columns[-1, :n_points] = self._squared_norms
        self._columns[-1, n_points:] = 1e30  # padding

    def find_candidates(self, queries: IntArray) -> tuple[IntArray, IntArray] | None:
        """Return the number of candidates for each query, and the concatenated candidates.

        They include its nearest points and any that tie with the last. Return None if float32
        cannot separate those from many others.
        """
        buffer = np.empty((_QUERIES_PER_PRODUCT, self._columns.shape[1]), np.float32)
        counts, candidates = [], []
        for start in range(0, len(queries), len(buffer)):
            batch = queries[start : start + len(buffer)]
            products = np.matmul(self._rows[batch], self._columns, out=buffer[: len(batch)])
            if (pairs := self._select_pairs(batch, products)) is None:
                return None
            counts.append(np.bincount(pairs[0]))
            candidates.append(pairs[1])
        return np.concatenate(counts), np.concatenate(candidates)

    def _select_pairs(
        self, queries: IntArray, products: FloatArray
    ) -> tuple[IntArray, IntArray] | None:
        """Return the rows and columns of the candidates in ``products``, or None for too many."""
        # Groups are strided, so points that are near in the array fall into different groups.
        products = products.reshape(len(queries), self._group_size, self._n_groups)
        minima = products.min(axis=1)
        rank = self._n_neighbors - 1
        bounds = self._add_rounding_error(queries, np.partition(minima, rank, axis=1)[:, rank])
        max_candidates = _MAX_CANDIDATES_PER_NEIGHBOR * self._n_neighbors * len(queries)
        rows, groups = np.divmod(np.flatnonzero(minima <= bounds[:, None]), self._n_groups)
        if len(rows) > max_candidates:
            return None
        is_candidate = products[rows, :, groups] <= bounds[rows, None]
        indices, members = np.divmod(np.flatnonzero(is_candidate), self._group_size)
        if len(indices) > max_candidates:
            return None
        return rows[indices], members * self._n_groups + groups[indices]

    def _add_rounding_error(self, queries: IntArray, products: FloatArray) -> FloatArray:
        """Return a bound on the product of any point as near as one with at most ``products``.

        A point at the distance r from q has a norm of at most |q| + r, so the error of its product
        is at most e (2 |q| + r)² <= e (8 |q|² + 2 r²), where e is ``_relative_error``.
        """
        squared_norms, error = self._squared_norms[queries], self._relative_error
        constant_errors = 8 * error * squared_norms + _FLOAT32_MIN_NORMAL * len(self._columns)
        squared_radii = (products + squared_norms + constant_errors) / (1 - 2 * error)
        bounds = squared_radii * (1 + 2 * error) + constant_errors - squared_norms
        return bounds.astype(np.float32)
