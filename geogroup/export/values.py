"""Select a field type that stores a column's values exactly, and convert them to it.

These are two steps, because all partitions of a layer need the same field type.
"""

import datetime
import json
from collections.abc import Set
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import shapely
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from geogroup.export.bulk.byte_columns import join_columns, scatter_rows

# Value types are Arrow's names, and these two.
DATETIME = "datetime"
_LARGE_INTEGER = "large integer"  # fits int64, but not float64

TEXT = "large_string"
BINARY = "large_binary"
_INTEGER_TYPES = frozenset({"int16", "int32", "int64"})
NUMERIC_TYPES = _INTEGER_TYPES | {"float32", "float64"}
_MAX_EXACT_FLOAT_INTEGER = 2**53
_MIN_TIME = np.datetime64("0001-01-01")
_MAX_TIME = np.datetime64("10000-01-01")
_MAX_POSITIONAL_EXPONENT = 100
# The template, the unit in milliseconds and the number of values of each part of a time of day.
_TIME_PARTS = [
    (b"T%02d", 3_600_000, 24),
    (b":%02d", 60_000, 60),
    (b":%02d", 1000, 60),
    (b".%03d", 1, 1000),
]
_PRIMITIVE_PREFIXES = (
    "int",
    "uint",
    "halffloat",
    "float",
    "double",
    "bool",
    "date",
    "timestamp",
    "string",
    "large_string",
    "binary",
    "large_binary",
    "fixed_size_binary",
)

# In order of precedence: a bool and a timedelta64 are integers, and a datetime is a date.
_VALUE_TYPES: list[tuple[Any, str]] = [
    (bool | np.bool_, "bool"),
    (np.timedelta64, TEXT),
    (int | np.integer, "int64"),
    (float | np.floating, "float64"),
    (datetime.datetime | np.datetime64, DATETIME),
    (datetime.date, "date32"),
    (bytes | bytearray | memoryview, BINARY),
    (object, TEXT),
]


def find_value_types(column: pd.Series) -> frozenset[str]:
    """Return the types that a column's values need. An object column of nulls needs none."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return find_value_types(column.cat.remove_unused_categories().cat.categories.to_series())
    values = _decode_column(column)
    if not isinstance(values, np.ndarray):
        return frozenset({_get_array_type(values)})
    classes = set(map(type, values)) - {type(None)}
    types = {
        next(name for base, name in _VALUE_TYPES if issubclass(value_class, base))
        for value_class in classes
    }
    if "int64" in types and TEXT not in types:
        integers = [int(value) for value in values if isinstance(value, int | np.integer)]
        types.add(_get_integer_type(min(integers), max(integers)))
    if DATETIME in types and not all(map(_is_storable_time, values)):
        types.add(TEXT)
    return frozenset(types)


def select_field_type(value_types: Set[str]) -> str:
    """Return the field type that stores values of all these types exactly, which may be text."""
    if _LARGE_INTEGER in value_types:
        return "int64" if value_types <= {*_INTEGER_TYPES, _LARGE_INTEGER} else TEXT
    if len(value_types) == 1:
        return next(iter(value_types))
    if value_types and value_types <= NUMERIC_TYPES:
        return "int64" if value_types <= _INTEGER_TYPES else "float64"
    return TEXT


def create_field(name: str, field_type: str) -> pa.Field:
    """Return the Arrow field from which GDAL creates a field of this type."""
    if field_type == DATETIME:  # as text, since GDAL misreads timestamps in the last second of 1969
        return pa.field(name, TEXT, metadata={"GDAL:OGR:type": "DateTime"})
    return pa.field(name, field_type)


def convert_values(column: pd.Series, field_type: str) -> pa.Array:
    """Return a column as an array for ``create_field(name, field_type)``."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        categorical = column.array.remove_unused_categories()
        categories = convert_values(categorical.categories.to_series(), field_type)
        return categories.take(pa.array(categorical.codes, mask=categorical.codes < 0))
    values = _decode_column(column)
    if field_type == TEXT:
        return _replace_nuls(_convert_to_text(values))
    if field_type == DATETIME:
        return _format_times(values)
    if not isinstance(values, np.ndarray):
        values = values.cast(field_type)
        return _replace_nans(values) if "float" in field_type else values
    convert = {"float64": float, BINARY: bytes}.get(field_type)
    if convert is not None:
        values = [None if value is None else convert(value) for value in values]
    return pa.array(values, field_type)


def _decode_column(column: pd.Series) -> Any:
    """Return an Arrow array of a primitive type, or else an object array with None for nulls."""
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        array = pa.chunked_array(pa.array(column.array)).combine_chunks()
        if pa.types.is_dictionary(array.type) and _is_primitive(array.type.value_type):
            # Arrow cannot index string views and binary views.
            array = _cast_to_large_type(array.dictionary).take(array.indices)
        if _is_primitive(array.type):
            return _cast_to_large_type(array)
        column = pd.Series(array.to_pylist(), dtype=object)
    elif isinstance(dtype, pd.SparseDtype):
        return _decode_column(pd.Series(np.asarray(column)))
    elif dtype.kind in "iufbM" or isinstance(dtype, pd.StringDtype):
        array = pa.array(column.astype(np.float64) if dtype == np.longdouble else column)
        return _cast_to_large_type(array.combine_chunks() if hasattr(array, "chunks") else array)
    values = column.to_numpy(object, copy=True)
    values[pd.isna(values)] = None
    return values


def _is_primitive(arrow_type: pa.DataType) -> bool:
    return str(arrow_type).startswith(_PRIMITIVE_PREFIXES)


def _cast_to_large_type(array: pa.Array) -> pa.Array:
    """Cast every string type to ``TEXT`` and every binary type to ``BINARY``."""
    name = str(array.type)
    if name.startswith(("string", "large_string")):
        return array.cast(TEXT)
    return array.cast(BINARY) if "binary" in name else array


def _get_array_type(array: pa.Array) -> str:
    arrow_type = array.type
    if pa.types.is_integer(arrow_type):
        bit_count = arrow_type.bit_width + pa.types.is_unsigned_integer(arrow_type)
        if bit_count <= 32:
            return "int16" if bit_count <= 16 else "int32"
        return _get_integer_type(pc.min(array).as_py() or 0, pc.max(array).as_py() or 0)
    if pa.types.is_floating(arrow_type):
        return "float32" if pa.types.is_float32(arrow_type) else "float64"
    if pa.types.is_temporal(arrow_type):
        extremes = pa.array(pc.min_max(array).values(), arrow_type)
        days = extremes.to_numpy(zero_copy_only=False).astype("datetime64[D]")
        if ((days < _MIN_TIME) | (days >= _MAX_TIME)).any():
            return TEXT
        return "date32" if pa.types.is_date(arrow_type) else DATETIME
    return str(arrow_type)


def _get_integer_type(minimum: int, maximum: int) -> str:
    if minimum < -(2**63) or maximum >= 2**63:
        return TEXT
    return _LARGE_INTEGER if max(-minimum, maximum) > _MAX_EXACT_FLOAT_INTEGER else "int64"


def _is_storable_time(value: Any) -> bool:
    """Return False for a time outside the years 1 to 9999, which the format cannot store."""
    is_time = isinstance(value, datetime.datetime | np.datetime64)
    return not is_time or bool(_MIN_TIME <= _convert_to_utc(value) < _MAX_TIME)


def _convert_to_utc(time: Any) -> np.datetime64:
    """Return a time in milliseconds, in UTC if it has a zone."""
    timestamp = pd.Timestamp(time.replace(tzinfo=None) if _has_time_zone(time) else time)
    offset = np.timedelta64(time.utcoffset() if _has_time_zone(time) else 0, "ms")
    return np.datetime64(timestamp.to_datetime64(), "ms") - offset


def _has_time_zone(time: Any) -> bool:
    return getattr(time, "tzinfo", None) is not None


def _format_times(values: Any) -> pa.Array:
    """Return ISO 8601 text, truncated to milliseconds. GDAL could round up to second 60."""
    if isinstance(values, np.ndarray):
        times = np.array(
            [None if time is None else _convert_to_utc(time) for time in values], "M8[ms]"
        )
        has_zone = np.array([_has_time_zone(time) for time in values], np.bool_)
    else:
        times = values.to_numpy(zero_copy_only=False).astype("M8[ms]")
        has_zone = np.full(len(times), values.type.tz is not None)
    is_null = np.isnat(times)
    # Looking up each part is several times faster than Arrow's or NumPy's formatting.
    days, milliseconds = np.divmod(np.where(is_null, 0, times.view(np.int64)), 86_400_000)
    day_codes, unique_days = pd.factorize(days)
    parts = [np.datetime_as_string(unique_days.view("M8[D]")).astype("S10")[day_codes]]
    remainders = milliseconds.astype(np.uint32)
    for template, unit, count in _TIME_PARTS:
        quotients = remainders // unit
        remainders -= quotients * unit
        parts.append(np.array([template % value for value in range(count)]).take(quotients))
    if has_zone.any():
        parts.append(scatter_rows(np.full(has_zone.sum(), b"Z"), has_zone))
    texts = join_columns(parts).view(TEXT)
    return pc.if_else(is_null, None, texts) if is_null.any() else texts


def _convert_to_text(values: Any) -> pa.Array:
    if not isinstance(values, np.ndarray):
        if values.type == TEXT:
            return values
        if pa.types.is_temporal(values.type):  # Python has no dates outside the years 1 to 9999
            times = values.to_numpy(zero_copy_only=False)
            zone: Any = "UTC" if getattr(values.type, "tz", None) else "naive"
            return pa.array(np.datetime_as_string(times, timezone=zone), TEXT, mask=np.isnat(times))
        values = values.to_pylist()
    if not set(map(type, values)) <= {str, type(None)}:
        values = [None if value is None else _format_value(value) for value in values]
    return pa.array(values, TEXT)


def _replace_nans(numbers: pa.Array) -> pa.Array:
    is_nan = pc.is_nan(numbers)
    return pc.if_else(is_nan, None, numbers) if pc.any(is_nan).as_py() else numbers


def _replace_nuls(texts: pa.Array) -> pa.Array:
    """Strip trailing NULs and replace the others with U+2400, as GDAL truncates text at a NUL."""
    if not pc.any(pc.match_substring(texts, "\0")).as_py():
        return texts
    return pc.replace_substring(pc.utf8_rtrim(texts, "\0"), "\0", "\N{SYMBOL FOR NULL}")


def _format_value(value: Any) -> str:
    if isinstance(value, shapely.Geometry):
        return str(shapely.to_wkt(value, rounding_precision=-1))
    if isinstance(value, bytes | bytearray | memoryview):
        return value.hex()
    if isinstance(value, dict | list | tuple | np.ndarray):
        return json.dumps(_convert_for_json(value), ensure_ascii=False)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        duration = pd.Timedelta(value)
        sign = "-" if duration < pd.Timedelta(0) else ""
        return f"{sign}{abs(duration).isoformat()}"
    if isinstance(value, Decimal) and abs(value.adjusted()) < _MAX_POSITIONAL_EXPONENT:
        return f"{value:f}"  # str() writes a zero with 8 decimals as 0E-8
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


def _convert_for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {_format_value(key): _convert_for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_convert_for_json(item) for item in value]
    if pd.isna(value) is True:
        return None
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    is_finite_number = isinstance(value, int | float) and abs(value) != np.inf
    return value if is_finite_number else _format_value(value)
