"""Reductions by group.

``codes`` is the group index of every row, below ``n_groups``. A row with code -1 is in no group.
"""

import itertools

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.runtime.jit import kernel, row_cost

# Relative tolerance for comparing a sum of weights with a threshold, so that ten weights of 0.1
# count as 1 in any order of summation.
SUM_TOLERANCE = 1e-12
_MIN_PRESORTED_VALUES = 500


def sum_by_group(codes: IntArray, n_groups: int, values: FloatArray | None = None) -> FloatArray:
    """Return each group's sum of ``values``, or its row count if ``values`` is None."""
    sums = np.zeros(n_groups)
    _accumulate_sums(codes, np.empty(0) if values is None else np.ascontiguousarray(values), sums)
    return sums


def average_by_group(
    codes: IntArray, n_groups: int, coords: Coords, weights: FloatArray | None
) -> Coords:
    """Return each group's weighted mean, or its unweighted mean if its total weight is 0."""
    totals = sum_by_group(codes, n_groups, weights)
    if weights is not None:
        if not totals.all():
            weights = np.where(totals[codes] == 0, 1.0, weights)
            totals = sum_by_group(codes, n_groups, weights)
        coords = tuple(axis * weights for axis in coords)
    return tuple(sum_by_group(codes, n_groups, axis) / totals for axis in coords)


def compute_sums_of_squares(
    codes: IntArray, n_groups: int, coords: Coords, weights: FloatArray | None
) -> FloatArray:
    """Return each group's weighted sum of squared distances from its mean.

    ``codes`` must be non-negative.
    """
    squares = np.zeros(len(codes))
    for axis, means in zip(coords, average_by_group(codes, n_groups, coords, weights), strict=True):
        squares += (axis - means[codes]) ** 2
    return sum_by_group(codes, n_groups, squares if weights is None else squares * weights)


def find_group_minima(codes: IntArray, n_groups: int, values: FloatArray) -> FloatArray:
    """Return each group's minimum of ``values``. NaN propagates. ``codes`` must be non-negative."""
    minima = np.full(n_groups, np.inf)
    with np.errstate(invalid="ignore"):
        np.minimum.at(minima, codes, values)
    return minima


def find_group_maxima(codes: IntArray, n_groups: int, values: FloatArray) -> FloatArray:
    """Return each group's maximum of ``values``. NaN propagates. ``codes`` must be non-negative."""
    return -find_group_minima(codes, n_groups, -values)


def find_modes(
    codes: IntArray, values: IntArray, weights: FloatArray | None = None
) -> tuple[IntArray, IntArray]:
    """Return the groups that have a non-missing value, and the mode of ``values`` in each.

    A negative value is missing. Ties are broken by the smallest value.
    """
    is_valid = (codes >= 0) & (values >= 0)
    n_values = int(values.max(initial=0)) + 1
    pairs = codes[is_valid] * n_values + values[is_valid]
    if weights is None:
        pairs, totals = np.unique(pairs, return_counts=True)
    else:
        pairs, inverse_indices = np.unique(pairs, return_inverse=True)
        totals = np.bincount(inverse_indices, weights[is_valid])
    groups, modes = np.divmod(pairs[np.lexsort((-totals, pairs // n_values))], n_values)
    is_first = np.diff(groups, prepend=-1) > 0
    return groups[is_first], modes[is_first]


def argsort_codes(codes: IntArray) -> IntArray:
    """Return a stable argsort of ``codes``.

    Sorting packed (code, row) integers is much faster than ``np.argsort``.
    """
    row_bits = len(codes).bit_length()
    keys = codes.astype(np.int64, copy=False) << row_bits | np.arange(len(codes))
    keys.sort()
    keys &= (1 << row_bits) - 1
    return keys


def argsort_floats(values: FloatArray) -> IntArray:
    """Sort ``values`` stably, so that ties have the same order on every machine."""
    if len(values) < _MIN_PRESORTED_VALUES:
        return values.argsort(kind="stable")
    # Presorting the high bits, packed with the index, leaves the slow stable sort few inversions.
    index_mask = (1 << len(values).bit_length()) - 1
    order = (values + 0.0).view(np.int64)  # -0.0 + 0.0 is 0.0
    order ^= (order >> 63) & (2**63 - 1)  # so that negative values ascend too
    order &= ~index_mask
    order |= np.arange(len(values))
    order.sort()
    order &= index_mask
    return order[np.argsort(values[order], kind="stable")]


def list_group_members(codes: IntArray, n_groups: int) -> list[IntArray]:
    """Return each group's row indices in ascending order."""
    order = argsort_codes(codes)
    starts = np.searchsorted(codes[order], np.arange(n_groups + 1)).tolist()
    return [order[start:stop] for start, stop in itertools.pairwise(starts)]


def concatenate_ranges(starts: IntArray | int, sizes: IntArray) -> IntArray:
    """Return the integers from each of ``starts``, as many as the corresponding size."""
    return np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())


def select_representative_rows(codes: IntArray, n_groups: int) -> IntArray:
    """Return the index of one row in each group. Every group must be non-empty."""
    rows = np.empty(n_groups + 1, np.int64)  # code -1 indexes the extra element
    _find_last_rows(codes, rows)
    return rows[:-1]


def filter_groups(codes: IntArray, is_kept: BoolArray) -> IntArray:
    """Return ``codes`` with the ``is_kept`` groups renumbered in order from 0, and others -1."""
    new_codes = np.full(len(is_kept) + 1, -1)  # code -1 indexes the extra element
    new_codes[:-1][is_kept] = np.arange(np.count_nonzero(is_kept))
    return new_codes[codes]


def renumber_by_size(
    codes: IntArray, x: FloatArray, y: FloatArray, weights: FloatArray | None = None
) -> int:
    """Renumber ``codes`` in place by decreasing total weight or row count. Return the group count.

    Ties are broken by the minimum (x, y) among the rows with a positive weight, so the result
    depends neither on the row order nor on rows of weight 0.
    """
    n_groups = int(codes.max(initial=-1)) + 1
    sizes, first_x, first_y = compute_ranking_keys(codes, n_groups, x, y)
    if weights is not None and weights.any():
        sizes = round_sums(sum_by_group(codes, n_groups, weights))
        if not weights.all():
            # A group whose total weight is 0 uses all its rows.
            is_tie_breaker = (weights > 0) | (np.append(sizes, 0)[codes] == 0)
            masked_codes = np.where(is_tie_breaker, codes, -1)
            _, first_x, first_y = compute_ranking_keys(masked_codes, n_groups, x, y)
    ranks = np.full(n_groups + 1, -1)
    ranks[np.lexsort((first_y, first_x, -sizes))] = np.arange(n_groups)
    _remap_codes(codes, ranks)
    return n_groups


def round_sums(sums: FloatArray) -> FloatArray:
    """Round ``sums`` to 36 significant bits, so they compare equal in any order of summation."""
    mantissas, exponents = np.frexp(sums)
    return np.ldexp(np.rint(np.ldexp(mantissas, 36)), exponents - 36)


def compute_ranking_keys(codes: IntArray, n_groups: int, x: FloatArray, y: FloatArray) -> Coords:
    """Return each group's row count, and the x and y of its lexicographically smallest (x, y)."""
    keys = np.full((n_groups + 1, 3), np.inf)  # code -1 indexes the extra row
    keys[:, 0] = 0
    _accumulate_ranking_keys(codes, x, y, keys)
    return tuple(keys[:-1].T)


@kernel
@row_cost(0.2)
def _accumulate_sums(codes: IntArray, values: FloatArray, sums: FloatArray) -> None:
    """Add each row's value, or 1 if ``values`` is empty, to ``sums[code]``."""
    for row in range(len(codes)):
        if codes[row] >= 0:
            sums[codes[row]] += values[row] if len(values) else 1.0


@kernel
@row_cost(0.3)
def _accumulate_ranking_keys(
    codes: IntArray, x: FloatArray, y: FloatArray, keys: FloatArray
) -> None:
    """Update ``keys[code]``, which is the row count followed by the minimum (x, y)."""
    for row in range(len(codes)):
        code = codes[row]
        keys[code, 0] += 1
        if x[row] <= keys[code, 1] and (x[row] < keys[code, 1] or y[row] < keys[code, 2]):
            keys[code, 1], keys[code, 2] = x[row], y[row]


@kernel
@row_cost(0.1)
def _find_last_rows(codes: IntArray, last_rows: IntArray) -> None:
    """Set ``last_rows[code]`` to the index of the last row with that code."""
    for row in range(len(codes)):
        last_rows[codes[row]] = row


@kernel
@row_cost(0.1)
def _remap_codes(codes: IntArray, new_codes: IntArray) -> None:
    """Replace every code with ``new_codes[code]`` in place."""
    for row in range(len(codes)):
        codes[row] = new_codes[codes[row]]
