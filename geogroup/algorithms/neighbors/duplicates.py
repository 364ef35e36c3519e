"""Merging of coincident rows in a hash table, which is faster than sorting if there are many."""

import math

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned

_MIN_ROWS = 20_000
# A sample of 4 sqrt(n) rows has about 8 repeated points if each point has two rows.
_SAMPLE_SIZE_FACTOR = 4
_MIN_REPEATED_POINTS = 8
# The multiplier of MurmurHash2. Its product with 32 bits does not overflow.
_HASH_MULTIPLIER = 0x5BD1E995


def merge_frequent_duplicates(coords: Coords) -> tuple[Coords, FloatArray, IntArray] | None:
    """Return the bitwise unique points, their row counts, and each row's point. O(n) time.

    Return None if there are few rows, or few duplicates in a sample or in total. That decision and
    the order of the points depend on the row order, so the caller's result must depend on neither.
    """
    n_rows = len(coords[0])
    if n_rows < _MIN_ROWS or len(coords) > 3:  # each number of axes is compiled separately
        return None
    sample_size = _SAMPLE_SIZE_FACTOR * math.isqrt(n_rows)
    rows = np.random.default_rng(0).choice(n_rows, sample_size, replace=False)
    _, sample_counts = np.unique(coords[0][rows] + 1j * coords[1][rows], return_counts=True)
    if np.count_nonzero(sample_counts > 1) < min(_MIN_REPEATED_POINTS, len(sample_counts)):
        return None

    capacity = n_rows // 2
    unique_bits = np.empty((capacity, len(coords)), np.int64)
    counts, inverse_indices = np.zeros(capacity), np.empty(n_rows, np.int64)
    table = np.zeros(1 << (3 * capacity // 2).bit_length(), np.int64)
    bits = tuple(axis.view(np.int64) for axis in coords)
    n_points = _insert_rows(bits, table, unique_bits, counts, inverse_indices)
    if n_points == 0:
        return None
    unique_coords = tuple(unique_bits[:n_points].view(np.float64).T.copy())
    return unique_coords, counts[:n_points], inverse_indices


@kernel
@row_cost(1.5)
def _insert_rows(
    bits: tuple[IntArray, ...],
    table: IntArray,
    unique_bits: IntArray,
    counts: FloatArray,
    inverse_indices: IntArray,
) -> int:
    """Fill the last three arrays. Return the number of points, or 0 if it exceeds their capacity.

    ``table`` uses linear probing. A slot holds a point's index plus 1, or 0 if it is free.
    """
    n_points = 0
    for row in range(len(inverse_indices)):
        slot = _hash_row(bits, row)
        while True:
            slot = (slot + 1) & (len(table) - 1)
            point = table[unsigned(slot)] - 1
            if point < 0:
                if n_points == len(counts):
                    return 0
                point = n_points
                n_points += 1
                table[slot] = n_points
                for axis in range(len(bits)):
                    unique_bits[point, axis] = bits[axis][row]
            is_equal = True
            for axis in range(len(bits)):
                is_equal &= unique_bits[unsigned(point), axis] == bits[axis][row]
            if is_equal:
                break
        inverse_indices[row] = point
        counts[unsigned(point)] += 1
    return n_points


@inline
def _hash_row(bits: tuple[IntArray, ...], row: int) -> int:
    """Return a 32-bit hash of a row's coordinates."""
    result = 0
    for axis in range(len(bits)):
        value = bits[axis][row]
        product = ((result ^ value ^ value >> 32) & 0xFFFFFFFF) * _HASH_MULTIPLIER
        result = (product ^ product >> 31) & 0xFFFFFFFF
    return result
