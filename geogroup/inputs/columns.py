"""Parsing of arguments that have one value per row: a column name, an array or a Series."""

import difflib
from collections.abc import Hashable
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
lazy import pyarrow as pa

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.errors import InputError, format_count, format_value

type PerRow = Hashable | npt.ArrayLike | pd.Series

# Many GIS formats encode "no data" as the lowest float: -3.4e38 or -1.8e308.
NO_DATA_THRESHOLD = 1e38
_MAX_LISTED_COLUMNS = 20
_NUMERIC_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


def find_column(frame: pd.DataFrame, parameter: str, column: Hashable) -> pd.Series:
    """Return the column with this name, which must exist and be unique."""
    if column not in frame.columns:
        raise InputError(
            f"{parameter}: the layer has no column {format_value(column)}. "
            f"{_suggest_columns(frame, column)}"
        )
    values = frame[column]
    if isinstance(values, pd.DataFrame):
        raise InputError(
            f"{parameter}: {values.shape[1]} columns are named {format_value(column)}. "
            "Rename all but one."
        )
    return normalize_dtype(values)


def check_fitted_column(frame: pd.DataFrame, parameter: str, column: Hashable) -> None:
    """Reject a layer for ``predict`` that lacks a column which the fit used as ``parameter``."""
    if column not in frame.columns:
        raise InputError(
            f"other has no column {format_value(column)}, which the result used for {parameter}. "
            "Add that column, or rename the corresponding one."
        )


def _suggest_columns(frame: pd.DataFrame, column: Hashable) -> str:
    """Return a hint with the most similar column name or, if none is similar, the first names."""
    names_by_lowercase = {str(name).lower(): name for name in frame.columns}
    if matches := difflib.get_close_matches(str(column).lower(), names_by_lowercase, n=1):
        return f"Did you mean {names_by_lowercase[matches[0]]!r}?"
    names = [repr(name) for name in frame.columns[:_MAX_LISTED_COLUMNS]]
    if len(frame.columns) > _MAX_LISTED_COLUMNS:
        names.append("...")
    return f"Use one of: {', '.join(names)}"


def normalize_dtype(values: pd.Series) -> pd.Series:
    """Convert a dtype that pandas cannot sort, take or group to an equivalent one that it can."""
    dtype = values.dtype
    if isinstance(dtype, pd.SparseDtype):
        return values.sparse.to_dense()
    if isinstance(dtype, pd.ArrowDtype):
        return _normalize_arrow_dtype(values)
    if dtype.kind == "S":
        return values.astype(object)
    return values.astype(np.float32) if dtype == np.float16 else values


def _normalize_arrow_dtype(values: pd.Series) -> pd.Series:
    arrow_type = values.dtype.pyarrow_dtype
    if pa.types.is_dictionary(arrow_type):
        categorical = pa.chunked_array(values).to_pandas().array
        if not categorical.ordered:  # the dictionary is in order of first appearance
            categorical = categorical.reorder_categories(categorical.categories.sort_values())
        return pd.Series(categorical, values.index, name=values.name)
    target_types = {
        pa.string_view(): pa.large_string(),
        pa.binary_view(): pa.large_binary(),
        pa.float16(): pa.float32(),
    }
    if pa.types.is_decimal(arrow_type) and arrow_type.bit_width < 128:
        target_types[arrow_type] = pa.decimal128(arrow_type.precision, arrow_type.scale)
    if arrow_type not in target_types:
        return values
    array = pa.chunked_array(values).cast(target_types[arrow_type])
    return pd.Series(pd.arrays.ArrowExtensionArray(array), values.index, name=values.name)


def is_text(values: pd.Series) -> bool:
    """Return whether a column contains strings or bytes, even if mixed with other objects."""
    if values.dtype != object:
        return values.dtype.type in (str, bytes) or values.dtype.kind in "SU"
    inferred_type = pd.api.types.infer_dtype(values.dropna())
    if inferred_type.startswith("mixed"):
        return any(isinstance(value, str | bytes) for value in values)
    return inferred_type in ("string", "bytes")


def format_column_name(name: Hashable) -> str:
    """Return a column's name as a string. The levels of a MultiIndex are joined by underscores."""
    return "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def parse_per_row(frame: pd.DataFrame, parameter: str, value: Any) -> pd.Series:
    """Return one value for each row of the frame, in its order and on its index."""
    if isinstance(value, pd.Series):
        return _align_series(frame, parameter, normalize_dtype(value))
    if not pd.api.types.is_list_like(value) or is_column_tuple(frame, value):
        return find_column(frame, parameter, value)
    if isinstance(value, set | dict) or getattr(value, "ndim", 1) != 1:
        raise InputError(
            f"{parameter}={format_value(value)} is not one value per row. "
            "Use a column name, a Series or a one-dimensional array."
        )
    values = pd.Series(value.to_flat_index() if isinstance(value, pd.MultiIndex) else value)
    if len(values) != len(frame):
        raise InputError(
            f"{parameter} has {format_count(len(values), 'value')}, but the layer has "
            f"{format_count(len(frame), 'row')}. Pass one value per row, or one column name. For "
            "labels from several columns, use layer.groupby([...]).ngroup()."
        )
    return normalize_dtype(values).set_axis(frame.index)


def parse_weights(frame: pd.DataFrame, value: PerRow) -> tuple[FloatArray, str]:
    """Return each row's weight, which is NaN if missing, and the name that ``params`` reports."""
    values = parse_per_row(frame, "weights", value)
    argument = f"weights={format_value(value)}"
    weights = to_float_array(values, argument)
    check_non_negative(weights, argument, "Weights")
    return weights, get_argument_name(values)


def check_non_negative(values: FloatArray, argument: str, quantity: str) -> None:
    """Reject negative and infinite values. ``argument`` and ``quantity`` are for the message."""
    is_invalid = (values < 0) | np.isinf(values)
    if is_invalid.any():
        raise InputError(
            f"{argument} is negative or infinite in {format_count(is_invalid.sum(), 'row')}, such "
            f"as {values[is_invalid][0]:g}. {quantity} must be finite and at least 0. Correct or "
            "drop these rows."
        )


def get_argument_name(values: pd.Series | pd.Index) -> str:
    """Return the name that ``params`` reports for an argument with one value per row."""
    return "(array)" if values.name is None else str(values.name)


def to_float_array(values: pd.Series, description: str) -> FloatArray:
    """Convert numbers or booleans to a new float array, with NaN for missing values.

    ``description`` identifies the values in the error message.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    inferred_type = pd.api.types.infer_dtype(values.dropna()) if len(values) else "empty"
    if inferred_type not in _NUMERIC_TYPES:
        raise InputError(
            f"{description} contains {inferred_type} values, not numbers. Convert them with "
            "pd.to_numeric, or use a numeric column."
        )
    return np.array(values.to_numpy(dtype=np.float64, na_value=np.nan))


def is_column_tuple(frame: pd.DataFrame, value: Any) -> bool:
    """Return whether ``value`` is a tuple that is the name of a single column."""
    is_tuple = isinstance(value, tuple) and pd.api.types.is_hashable(value)
    return is_tuple and any(value == name for name in frame.columns)


def _align_series(frame: pd.DataFrame, parameter: str, values: pd.Series) -> pd.Series:
    """Return ``values`` on the frame's index, with missing values for unmatched rows."""
    if values.index.equals(frame.index):
        return values
    hint = f"Use the layer's index, or pass {parameter}.to_numpy() to match by position."
    if not values.index.is_unique:
        raise InputError(
            f"{parameter} is a Series whose index has duplicates and differs from the layer's, "
            f"so its rows cannot be matched. {hint}"
        )
    has_same_levels = values.index.nlevels == frame.index.nlevels
    if len(frame) and not (has_same_levels and frame.index.isin(values.index).any()):
        raise InputError(f"{parameter} is a Series whose index matches no row of the layer. {hint}")
    if not frame.index.isin(values.index).all():
        values = to_nullable(values)
    return values.reindex(frame.index)


def to_nullable(values: pd.Series) -> pd.Series:
    """Make integers and booleans nullable. A missing value would upcast them to float or object."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iub":
        return values.convert_dtypes()
    return values
