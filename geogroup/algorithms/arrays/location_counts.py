"""Count the distinct locations in each group by hashing. O(n) expected time, O(n) memory."""

import numpy as np
import numpy.typing as npt

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.runtime.jit import kernel, row_cost, unsigned

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio

# Unsigned, because numba does not keep the type uint64 in arithmetic with a signed integer.
_ONE = np.uint64(1)
_HALF_WORD_BITS = np.uint64(32)

type _UnsignedArray = npt.NDArray[np.unsignedinteger]


def hash_locations(codes: IntArray, x: FloatArray, y: FloatArray) -> _UnsignedArray:
    """Return a uniformly distributed 32-bit hash of each row's (code, x, y)."""
    x_bits, y_bits = (np.ascontiguousarray(axis).view(np.uint64) for axis in (x, y))
    hashes = np.empty(len(codes), np.uint32)
    _hash_rows(codes, x_bits, y_bits, hashes)
    return hashes


def count_locations(codes: IntArray, n_groups: int, x: FloatArray, y: FloatArray) -> IntArray:
    """Count the distinct (x, y) of each group, excluding rows with a negative code or a NaN x.

    A bitmap that fits in the CPU cache identifies the rows whose hash is unique. Only the colliding
    rows are inserted into a hash table.
    """
    x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
    hashes = hash_locations(codes, x, y)
    counts = np.zeros(n_groups + 1, np.int64)  # code -1 indexes the extra element

    bitmap = np.zeros(2 << len(codes).bit_length(), np.uint8)
    colliding_rows = np.empty(len(codes) + 1, np.uint32)
    n_colliding = _count_unique_hashes(codes, x, hashes, bitmap, colliding_rows, counts)

    slots = np.zeros(1 << (3 * n_colliding // 2).bit_length(), np.uint32)
    keys = np.empty((n_colliding, 3))
    _count_distinct_keys(colliding_rows[:n_colliding], codes, x, y, hashes, slots, keys, counts)
    return counts[:-1]


@kernel
@row_cost(1.5)
def _hash_rows(
    codes: IntArray, x_bits: _UnsignedArray, y_bits: _UnsignedArray, hashes: _UnsignedArray
) -> None:
    """Fill ``hashes`` with a multiply-xorshift hash of each row's code and coordinate bits."""
    for row in range(len(codes)):
        state = unsigned(codes[row] + 1)
        # The shift drops the sign bit, so that -0.0 and 0.0 have the same hash.
        for bits in (x_bits[row] << _ONE, y_bits[row] << _ONE):
            state = (state ^ bits ^ (bits >> _HALF_WORD_BITS)) * _HASH_MULTIPLIER
            state ^= state >> _HALF_WORD_BITS
        hashes[row] = (state * _HASH_MULTIPLIER) >> _HALF_WORD_BITS


@kernel
@row_cost(1)
def _count_unique_hashes(
    codes: IntArray,
    x: FloatArray,
    hashes: _UnsignedArray,
    bitmap: _UnsignedArray,
    colliding_rows: _UnsignedArray,
    counts: IntArray,
) -> int:
    """Add the rows without a collision to ``counts``, and list the others in ``colliding_rows``.

    Return the number of colliding rows. A hash selects a byte of ``bitmap`` and one of its bits 0
    to 3. Bit ``i`` marks a first occurrence, and bit ``i + 4`` marks a collision.
    """
    mask = unsigned(len(bitmap) - 1)
    for row in range(len(codes)):
        byte = hashes[row] & mask
        bit = 1 << (hashes[row] >> 30)
        bitmap[byte] |= (bitmap[byte] & bit) << 4 | bit
    n_colliding = 0
    for row in range(len(codes)):
        has_collision = (bitmap[hashes[row] & mask] >> (4 + (hashes[row] >> 30))) & 1 == 1
        is_valid = (codes[row] >= 0) & (x[row] == x[row])
        counts[codes[row]] += is_valid & (not has_collision)
        colliding_rows[n_colliding] = row
        n_colliding += int(is_valid & has_collision)
    return n_colliding


@kernel
@row_cost(1)
def _count_distinct_keys(
    rows: _UnsignedArray,
    codes: IntArray,
    x: FloatArray,
    y: FloatArray,
    hashes: _UnsignedArray,
    slots: _UnsignedArray,
    keys: FloatArray,
    counts: IntArray,
) -> None:
    """Add the distinct (x, y, code) of ``rows`` to ``counts``, by hashing with linear probing.

    An element of ``slots`` is an index into ``keys`` plus 1, or 0 if the slot is empty.
    """
    mask = unsigned(len(slots) - 1)
    n_keys = 0
    for row in rows:
        slot = hashes[row] & mask
        while slots[slot]:
            key = slots[slot] - _ONE
            if keys[key, 0] == x[row] and keys[key, 1] == y[row] and keys[key, 2] == codes[row]:
                break
            slot = (slot + _ONE) & mask
        else:
            keys[n_keys, 0], keys[n_keys, 1], keys[n_keys, 2] = x[row], y[row], codes[row]
            n_keys += 1
            slots[slot] = n_keys
            counts[codes[row]] += 1
