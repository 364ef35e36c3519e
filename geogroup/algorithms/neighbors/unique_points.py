"""Deduplication of coordinates, so that coincident rows cost no more time than one row."""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import sum_by_group
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.neighbors.tree import Tree, build_tree
from geogroup.algorithms.runtime.jit import kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import run_chunks

_SCATTER_CHUNK_ROWS = 1 << 18


class UniquePoints(NamedTuple):
    """Distinct coordinate tuples in tree order, which is independent of the row order."""

    tree: Tree
    weights: FloatArray  # the total weight of the rows at each unique point
    inverse_indices: IntArray  # the unique point of each row, as in ``np.unique``


def find_unique_points(coords: Coords, weights: FloatArray | None = None) -> UniquePoints:
    """Return the unique points of non-empty ``coords``. O(n log n) time.

    If ``weights`` is None, every row has weight 1.
    """
    return deduplicate_tree(build_tree(coords), weights)


def find_unique_rows(values: FloatArray) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return the sorted unique rows of the matrix ``values``, their counts and inverse indices."""
    order = argsort_rows(values)
    sorted_values = values[order]
    is_first = np.ones(len(values), np.bool_)
    is_first[1:] = (sorted_values[1:] != sorted_values[:-1]).any(axis=1)
    inverse_indices = _scatter_values(np.cumsum(is_first) - 1, order)
    counts = sum_by_group(inverse_indices, int(is_first.sum()))
    return sorted_values[is_first], counts, inverse_indices


def argsort_rows(values: FloatArray) -> IntArray:
    """Return ``np.lexsort(values.T)``, up to the order of equal rows.

    For speed, only the rows that tie in the last column are passed to ``np.lexsort``.
    """
    order = np.argsort(values[:, -1])
    if len(order) == 0:
        return order
    is_equal_to_next = np.diff(values[order, -1]) == 0
    is_tied = np.append(is_equal_to_next, False) | np.append(False, is_equal_to_next)
    tied_indices = np.flatnonzero(is_tied)
    tied_rows = np.sort(order[tied_indices])
    order[tied_indices] = tied_rows[np.lexsort(values[tied_rows].T)]
    return order


def deduplicate_tree(tree: Tree, weights: FloatArray | None = None) -> UniquePoints:
    """Return the unique points of ``tree``. ``weights`` is in input order, or None for all 1."""
    rows = tree.rows
    is_first = np.zeros(len(rows), np.bool_)
    is_first[0] = True
    for axis in tree.coords:
        is_first[1:] |= axis[1:] != axis[:-1]
    if is_first.all():
        point_weights = np.ones(len(rows)) if weights is None else weights[rows]
        return UniquePoints(tree, point_weights, invert_permutation(rows))

    starts = np.flatnonzero(is_first)
    tree = build_tree(tuple(axis[starts] for axis in tree.coords))
    counts = np.diff(starts, append=len(rows))
    inverse_indices = _scatter_values(np.repeat(invert_permutation(tree.rows), counts), rows)
    if weights is None:
        return UniquePoints(tree, counts[tree.rows].astype(np.float64), inverse_indices)
    # Summing in ascending order makes the rounding independent of the row order.
    order = np.argsort(weights)
    point_weights = sum_by_group(inverse_indices[order], len(starts), weights[order])
    return UniquePoints(tree, point_weights, inverse_indices)


def invert_permutation(order: IntArray) -> IntArray:
    """Return the inverse of the permutation ``order``: ``result[order[i]] == i``."""
    return _scatter_values(np.arange(len(order)), order)


def _scatter_values(values: IntArray, indices: IntArray) -> IntArray:
    """Return the array with ``result[indices] == values``, where ``indices`` is a permutation."""
    result = np.empty(len(values), np.int64)
    run_chunks(
        lambda chunk: _scatter_chunk(values[chunk], indices[chunk], result),
        len(values),
        _SCATTER_CHUNK_ROWS,
    )
    return result


@kernel
@row_cost(0.15)
def _scatter_chunk(values: IntArray, indices: IntArray, result: IntArray) -> None:
    """Assign ``result[indices] = values``."""
    for index in range(len(values)):
        result[unsigned(indices[index])] = values[index]
