"""Columns with one byte string per row, and their row-wise concatenation."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from geogroup.algorithms.arrays.types import BoolArray, IntArray

# A one-dimensional NumPy array, whose items are byte strings of one size, or an Arrow array of the
# type ``large_binary`` without nulls.
type ByteColumn = Any


def split_buffer(buffer: Any, offsets: IntArray) -> pa.Array:
    """Return the ranges of ``buffer`` between consecutive ``offsets``, without a copy."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(buffer)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def compute_offsets(sizes: IntArray | BoolArray) -> IntArray:
    """Return the start of each of the consecutive ranges with ``sizes``, and the last one's end."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def get_buffers(column: pa.Array) -> tuple[Any, IntArray]:
    """Return the bytes and the offsets of a ``large_binary`` or ``large_string`` array."""
    _, offsets, data = column.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
    return np.frombuffer(data or b"", np.uint8), offsets


def get_sizes(column: ByteColumn) -> Any:
    """Return the size in bytes of each row, as a scalar for a NumPy array."""
    return column.itemsize if isinstance(column, np.ndarray) else np.diff(get_buffers(column)[1])


def scatter_rows(column: ByteColumn, mask: BoolArray) -> ByteColumn:
    """Return the rows of ``column`` where ``mask`` is true, and empty strings elsewhere."""
    if len(column) == len(mask):
        return column
    data, offsets = get_buffers(_convert_to_arrow(column))
    return split_buffer(data, offsets[compute_offsets(mask)])


def create_padding(sizes: IntArray) -> pa.Array:
    """Return strings of zero bytes."""
    offsets = compute_offsets(sizes)
    return split_buffer(np.zeros(offsets[-1], np.uint8), offsets)


def join_columns(columns: Iterable[ByteColumn]) -> pa.Array:
    """Concatenate the strings of each row."""
    parts: list[pa.Array] = []
    for is_fixed, group in itertools.groupby(columns, lambda item: isinstance(item, np.ndarray)):
        arrays = list(group)
        parts += [_convert_to_arrow(_interleave_arrays(arrays))] if is_fixed else arrays
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()))


def encode_varints(values: IntArray) -> ByteColumn:
    """Return SQLite's variable-length encoding of integers from 0 to 2**56 - 1."""
    min_size, max_size = (
        (int(value | 1).bit_length() + 6) // 7 for value in (values.min(), values.max())
    )
    digits = np.empty((len(values), max_size), np.uint8)
    digits[:, -1] = values & 0x7F
    for index in range(1, max_size):
        digits[:, -1 - index] = (values >> 7 * index) & 0x7F | 0x80
    if min_size == max_size:
        return digits.view(f"V{max_size}").ravel()
    is_used = np.ones(digits.shape, np.bool_)
    sizes = np.ones(len(values), np.int64)
    for index in range(1, max_size):
        is_used[:, -1 - index] = has_digit = values >= 1 << 7 * index
        sizes += has_digit
    return split_buffer(digits[is_used], compute_offsets(sizes))


def _interleave_arrays(arrays: list[Any]) -> Any:
    if len(arrays) == 1:
        return arrays[0]
    rows = np.empty(len(arrays[0]), [("", array.dtype) for array in arrays])
    for name, array in zip(rows.dtype.names or (), arrays, strict=True):
        rows[name] = array
    return rows


def _convert_to_arrow(column: ByteColumn) -> pa.Array:
    if not isinstance(column, np.ndarray):
        return column
    data = np.ascontiguousarray(column).view(np.uint8)
    return split_buffer(data, np.arange(len(column) + 1) * column.itemsize)
