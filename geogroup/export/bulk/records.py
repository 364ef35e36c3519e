"""SQLite's record format: a header with each value's serial type, followed by the values."""

from typing import Any

import numpy as np
lazy import pyarrow as pa

from geogroup.algorithms.arrays.types import BoolArray
from geogroup.export.bulk.byte_columns import (
    ByteColumn,
    encode_varints,
    get_buffers,
    get_sizes,
    scatter_rows,
    split_buffer,
)

# Serial types. That of NULL is 0, and those of a blob and of text increase by 2 for each byte.
_INTEGER_TYPES = {">i1": 1, ">i2": 2, ">i4": 4, ">i8": 6}
_FLOAT_TYPE = 7
_ZERO_TYPE = 8  # followed by the type of the integer 1
_EMPTY_BLOB_TYPE = 12
_EMPTY_TEXT_TYPE = 13


def encode_records(columns: list[pa.Array]) -> list[ByteColumn]:
    """Return the parts of each row's record, in a table that starts with an INTEGER PRIMARY KEY.

    ``columns`` are the other columns: booleans, numbers, ``large_string`` or ``large_binary``.
    """
    row_count = len(columns[0])
    serial_types: list[ByteColumn] = [np.zeros(row_count, np.uint8)]  # the key is stored as NULL
    bodies = []
    for column in columns:
        column_types, body = _encode_values(column)
        serial_types.append(column_types)
        bodies += [] if body is None else [body]
    types_sizes = np.broadcast_to(sum(map(get_sizes, serial_types)), row_count)
    # The header's size includes the varint that stores it.
    header_sizes = types_sizes + 1 + (types_sizes >= 2**7 - 1) + (types_sizes >= 2**14 - 2)
    return [encode_varints(header_sizes), *serial_types, *bodies]


def _encode_values(column: pa.Array) -> tuple[ByteColumn, ByteColumn | None]:
    """Return the serial types, and the values' bytes unless they have none."""
    if column.null_count == len(column):
        return np.zeros(len(column), np.uint8), None
    is_valid = column.is_valid().to_numpy(zero_copy_only=False) if column.null_count else None
    present = column if is_valid is None else column.drop_null()
    if column.type in (pa.large_string(), pa.large_binary()):
        body = split_buffer(*get_buffers(present))
        empty_type = _EMPTY_TEXT_TYPE if column.type == pa.large_string() else _EMPTY_BLOB_TYPE
        body = _scatter_valid(body, is_valid)
        serial_types = empty_type + 2 * get_sizes(body)
        return encode_varints(serial_types if is_valid is None else serial_types * is_valid), body
    present_types, body = _encode_numbers(present.to_numpy(zero_copy_only=False))
    serial_types = np.zeros(len(column), np.uint8)
    serial_types[slice(None) if is_valid is None else is_valid] = present_types
    return serial_types, None if body is None else _scatter_valid(body, is_valid)


def _scatter_valid(column: ByteColumn, is_valid: BoolArray | None) -> ByteColumn:
    return column if is_valid is None else scatter_rows(column, is_valid)


def _encode_numbers(values: Any) -> tuple[Any, ByteColumn | None]:
    """Encode all values in the smallest size that fits them.

    As in SQLite, a REAL column can store whole numbers as integers, and has no negative zero.
    """
    if values.dtype.kind == "f" and not _are_small_integers(values):
        return _FLOAT_TYPE, (values + 0.0).astype(">f8")
    minimum, maximum = int(values.min()), int(values.max())
    if minimum >= 0 and maximum <= 1:
        return _ZERO_TYPE + values.astype(np.uint8), None
    magnitude = max(maximum, -1 - minimum)
    dtype = next(dtype for dtype in _INTEGER_TYPES if magnitude <= np.iinfo(dtype).max)
    return _INTEGER_TYPES[dtype], values.astype(dtype)


def _are_small_integers(values: Any) -> bool:
    if not values[0].is_integer():
        return False
    return bool(((values == np.rint(values)) & (np.abs(values) < 2**31)).all())
