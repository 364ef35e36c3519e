"""Binning of points into the cells of a square or hexagonal lattice."""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import Bounds, FloatArray, IntArray
from geogroup.algorithms.geometry.predicates import orient2d
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost
from geogroup.algorithms.runtime.threads import run_chunks

# Up to this many possible keys per point, a direct-address table is faster than a sort.
_MAX_TABLE_SLOTS_PER_POINT = 4

FloatPair = tuple[float, float]
# (min_i, stride_i, min_j, stride_j).
# A cell's key is (i - min_i) * stride_i + (j - min_j) * stride_j.
KeyLayout = tuple[int, int, int, int]


class Cells(NamedTuple):
    """The occupied cells, sorted by ``i`` and then ``j``."""

    codes: IntArray  # each point's index into i and j
    i: IntArray
    j: IntArray


def compute_grid_line(index: IntArray, origin: float, size: float) -> FloatArray:
    """Return the lower bound of cell ``index``. Binning compares points with these exact values."""
    return origin + index * size


def compute_hexagon_steps(size: float) -> FloatPair:
    """Return the x and y spacing of the rectangular lattice that contains all hexagon vertices."""
    return size / (2 * math.sqrt(3)), size / 2


def bin_points(
    x: FloatArray,
    y: FloatArray,
    bounds: Bounds,
    origin: FloatPair,
    size: float,
    is_hex: bool = False,
) -> Cells:
    """Assign each point to a half-open cell. ``bounds`` must contain all the points.

    Memory is O(n), whatever the number of cells in ``bounds``. Time is O(n), or O(n log n) if
    the occupied cells are sparse.
    """
    keys = np.empty(len(x), np.int64)
    if len(x) == 0:
        return Cells(keys, keys, keys)
    if is_hex:
        steps = compute_hexagon_steps(size)
        column_spacing = 3 * steps[0]
        key_kernel = _compute_hexagon_keys
    else:
        steps = (size, size)
        column_spacing = size
        key_kernel = _compute_square_keys
    min_i, n_i = _compute_index_range(bounds[0], bounds[2], origin[0], column_spacing)
    min_j, n_j = _compute_index_range(bounds[1], bounds[3], origin[1], size)

    def fill_keys(output: IntArray, stride_i: int, stride_j: int) -> None:
        layout = (min_i, stride_i, min_j, stride_j)
        run_chunks(
            lambda rows: key_kernel(x[rows], y[rows], origin, steps, layout, output[rows]), len(x)
        )

    if n_i * n_j <= _MAX_TABLE_SLOTS_PER_POINT * len(x):
        fill_keys(keys, stride_i=n_j, stride_j=1)
        i, j = np.divmod(_factorize_in_place(keys), n_j)
    else:
        # One outlier adds many empty columns and rows, so factorise i and j separately first.
        j_keys = np.empty_like(keys)
        fill_keys(keys, stride_i=1, stride_j=0)
        fill_keys(j_keys, stride_i=0, stride_j=1)
        unique_i, unique_j = _factorize_in_place(keys), _factorize_in_place(j_keys)
        keys *= len(unique_j)
        keys += j_keys
        i_ranks, j_ranks = np.divmod(_factorize_in_place(keys), len(unique_j))
        i, j = unique_i[i_ranks], unique_j[j_ranks]
    return Cells(keys, i + min_i, j + min_j)


def find_adjacent_cells(i: IntArray, j: IntArray, is_hex: bool) -> IntArray:
    """Return the (2, m) pairs of cells that touch, in both directions.

    The cells are sorted by ``i`` and then ``j``.
    """
    # Gaps are shortened to one cell, so that keys cannot overflow.
    unique_j, j_ranks = np.unique(j, return_inverse=True)
    rows = np.diff(unique_j, prepend=unique_j[:1]).clip(max=2).cumsum()[j_ranks]
    stride = int(rows.max(initial=0)) + 2
    keys = np.diff(i, prepend=i[:1]).clip(max=2).cumsum() * stride + rows
    if is_hex:  # odd columns are half a cell up
        offsets = [1, stride + (i & 1) - 1, stride + (i & 1)]
    else:
        offsets = [1, stride - 1, stride, stride + 1]
    pairs = []
    for offset in offsets:
        neighbors = np.searchsorted(keys[:-1], keys + offset)
        cells = np.flatnonzero(keys[neighbors] == keys + offset)
        pairs += [(cells, neighbors[cells]), (neighbors[cells], cells)]
    return np.hstack(pairs)


def _compute_index_range(low: float, high: float, origin: float, spacing: float) -> tuple[int, int]:
    """Return the first index and the number of the cells from ``low`` to ``high`` on one axis.

    The range has one extra cell at each end, to allow for rounding.
    """
    start = int((low - origin) // spacing) - 1
    stop = int((high - origin) // spacing) + 2
    return start, stop - start


def _factorize_in_place(values: IntArray) -> IntArray:
    """Return the sorted unique ``values``, and replace each value by its index among them."""
    min_value = int(values.min())
    n_slots = int(values.max()) - min_value + 1
    if n_slots > _MAX_TABLE_SLOTS_PER_POINT * len(values):
        unique_values, values[:] = np.unique(values, return_inverse=True)
        return unique_values
    ranks = np.zeros(n_slots, np.int64)
    _rank_values(values, min_value, ranks)
    return np.flatnonzero(ranks) + min_value


@kernel
@row_cost(1)
def _compute_square_keys(
    x: FloatArray,
    y: FloatArray,
    origin: FloatPair,
    steps: FloatPair,
    layout: KeyLayout,
    keys: IntArray,
) -> None:
    """Write the key of each point's square to ``keys``."""
    min_i, stride_i, min_j, stride_j = layout
    for row in range(len(x)):
        i = _find_interval(x[row], origin[0], steps[0])
        j = _find_interval(y[row], origin[1], steps[1])
        keys[row] = (i - min_i) * stride_i + (j - min_j) * stride_j


@kernel
@row_cost(2)
def _compute_hexagon_keys(
    x: FloatArray,
    y: FloatArray,
    origin: FloatPair,
    steps: FloatPair,
    layout: KeyLayout,
    keys: IntArray,
) -> None:
    """Write the key of each point's hexagon to ``keys``.

    A point is first located in a rectangle of the vertex lattice. In every third column, a hexagon
    edge is the rectangle's diagonal. A point on that edge belongs to the eastern hexagon.
    """
    min_i, stride_i, min_j, stride_j = layout
    for row in range(len(x)):
        x_index = _find_interval(x[row], origin[0], steps[0])
        y_index = _find_interval(y[row], origin[1], steps[1])
        i = (x_index + 2) // 3
        parity = (y_index - i) & 1  # 1 if the edge runs north-west, 0 if north-east
        orientation = orient2d(
            origin[0] + (3 * i - 2 + parity) * steps[0],
            origin[1] + y_index * steps[1],
            origin[0] + (3 * i - 1 - parity) * steps[0],
            origin[1] + (y_index + 1) * steps[1],
            x[row],
            y[row],
        )
        i -= int(orientation > 0)
        j = (y_index + 1 - (i & 1)) >> 1
        keys[row] = (i - min_i) * stride_i + (j - min_j) * stride_j


@inline
def _find_interval(value: float, origin: float, step: float) -> int:
    """Return the index of the half-open interval between grid lines that contains ``value``."""
    index = np.floor((value - origin) / step)
    # The division can round across a grid line.
    is_below = value < origin + index * step
    is_above = value >= origin + (index + 1) * step
    return int(index) - int(is_below) + int(is_above)


@kernel
@row_cost(0.5)
def _rank_values(values: IntArray, min_value: int, ranks: IntArray) -> None:
    """Replace each value by its dense rank, from 0, with ``ranks`` as a direct-address table.

    Afterwards ``ranks[value - min_value]`` is the rank plus 1, or 0 if the value is absent.
    """
    for row in range(len(values)):
        ranks[values[row] - min_value] = 1
    n_unique = 0
    for slot in range(len(ranks)):
        n_unique += ranks[slot]
        ranks[slot] *= n_unique
    for row in range(len(values)):
        values[row] = ranks[values[row] - min_value] - 1
