"""Parsing of ``time`` and ``time_eps``: each row's time, and the window for its neighbours."""

import datetime
import math
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.errors import InputError, format_value
from geogroup.inputs.columns import (
    NO_DATA_THRESHOLD,
    PerRow,
    get_argument_name,
    parse_per_row,
    to_float_array,
)
from geogroup.inputs.options import is_number

_NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# Strings that pd.Timedelta would misinterpret.
_AMBIGUOUS_DURATION = re.compile(
    r"""
    \d,\d                 # a comma, which pandas drops
    | ^[\d.\s]+$          # no unit, which pandas takes as nanoseconds
    | \d\s*M\b            # months or minutes
    | \.\D                # a period that is not a decimal point
    | \d\s+\d+(?![\d:])   # digits separated by a space
    """,
    re.VERBOSE,
)


class Timeline(NamedTuple):
    """A time for each row of the frame. ``ticks`` and ``window`` have the same unit.

    The order of the fields is part of the pickle format.
    """

    values: pd.Series
    ticks: IntArray | FloatArray
    is_missing: BoolArray
    window: float  # an integer for dates and durations
    name: str
    time_eps: float | str  # the window as ``params`` reports it


def parse_timeline(frame: pd.DataFrame, time: PerRow | None, time_eps: Any) -> Timeline | None:
    """Parse dates or durations with a duration as ``time_eps``, or numbers with a number."""
    if time is None and time_eps is None:
        return None
    if time is None or time_eps is None:
        raise InputError(
            f"time={format_value(time)} and time_eps={format_value(time_eps)} must be set "
            'together. Pass both, as in time="date", time_eps="7D", or neither.'
        )
    values = parse_time_values(frame, time)
    argument = f"time={format_value(time)}"
    if pd.api.types.is_numeric_dtype(values.dtype):
        return _parse_numeric_timeline(values, argument, time_eps)
    return _parse_temporal_timeline(values, argument, time_eps)


def parse_time_values(frame: pd.DataFrame, time: PerRow) -> pd.Series:
    """Return each row's time. Categories are converted to their values."""
    values = parse_per_row(frame, "time", time)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.astype(object).infer_objects()
    return values


def _parse_numeric_timeline(values: pd.Series, argument: str, time_eps: Any) -> Timeline:
    if not (is_number(time_eps) and 0 <= time_eps < math.inf):
        raise InputError(
            f"{argument} is numeric, so time_eps={format_value(time_eps)} is invalid. Use a number "
            "of at least 0, or convert the times with pd.to_datetime(..., unit=...)."
        )
    ticks = to_float_array(values, argument)
    return Timeline(
        values=values.copy(),
        ticks=ticks,
        is_missing=~(np.abs(ticks) < NO_DATA_THRESHOLD),
        window=float(time_eps),
        name=get_argument_name(values),
        time_eps=float(time_eps),
    )


def _parse_temporal_timeline(values: pd.Series, argument: str, time_eps: Any) -> Timeline:
    times = to_temporal_dtype(values, argument)
    window = _parse_window(time_eps)
    index = pd.TimedeltaIndex(times) if times.dtype.kind == "m" else pd.DatetimeIndex(times)
    window_ticks = int(window.to_timedelta64().astype(np.int64))
    window_nanoseconds = window_ticks * _NANOSECONDS_PER_UNIT[window.unit]
    return Timeline(
        values=times,
        ticks=index.asi8,
        is_missing=index.isna(),
        window=window_nanoseconds // _NANOSECONDS_PER_UNIT[index.unit],
        name=get_argument_name(values),
        time_eps=str(window),
    )


def to_temporal_dtype(values: pd.Series, argument: str) -> pd.Series:
    """Return a copy of ``values`` with a datetime or timedelta dtype."""
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if values.dtype.kind in "mM":
        return values.copy()
    valid_values = values.dropna()
    inferred_type = pd.api.types.infer_dtype(valid_values) if len(valid_values) else "date"
    if inferred_type not in ("date", "datetime", "datetime64"):
        content = "text" if inferred_type == "string" else f"{inferred_type} values"
        raise InputError(
            f"{argument} contains {content}, not dates. Convert the values with pd.to_datetime, "
            "and pass format= if the order of day and month is ambiguous."
        )
    is_aware = [getattr(value, "tzinfo", None) is not None for value in valid_values]
    if any(is_aware) and not all(is_aware):
        raise InputError(
            f"{argument} mixes times with and without a time zone, which cannot be compared. Set "
            "a time zone on all of them, for example with pd.to_datetime(..., utc=True)."
        )
    return pd.to_datetime(values, utc=any(is_aware))


def parse_duration(value: Any) -> pd.Timedelta:
    """Return a fixed duration of any type, or NaT for a value that is invalid or ambiguous."""
    try:
        return _to_timedelta(value)
    except ValueError, OverflowError:
        return pd.NaT


def _parse_window(time_eps: Any) -> pd.Timedelta:
    duration = parse_duration(time_eps)
    if pd.isna(duration) or duration < pd.Timedelta(0):
        raise InputError(
            f"time_eps={format_value(time_eps)} is not an unambiguous, fixed duration of at least "
            '0. Use a pd.Timedelta, or a string such as "7D", "2 hours" or "30 min". Months and '
            "years vary in length, so express them in days."
        )
    return duration


def _to_timedelta(value: Any) -> pd.Timedelta:
    """Convert a fixed duration of any type. Return NaT for other values."""
    if isinstance(value, str):
        return _parse_duration_string(value.strip())
    if isinstance(value, datetime.timedelta | pd.offsets.Tick):
        return pd.Timedelta(value)
    if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] != "generic":
        return pd.Timedelta(value)
    if isinstance(value, pd.offsets.Day):
        return pd.Timedelta(days=value.n)
    return pd.NaT


def _parse_duration_string(text: str) -> pd.Timedelta:
    """Return the duration, or NaT if pandas would misinterpret ``text``."""
    if _AMBIGUOUS_DURATION.search(text):
        return pd.NaT
    if text.startswith("P"):  # ISO 8601, without fractions, months or years
        return pd.NaT if re.search(r"[.,]|^P[^T]*[MY]", text) else pd.Timedelta(text)
    text = text.lower()
    if match := re.fullmatch(r"([\d.]+)\s*(w|wks?|weeks?)", text):
        return pd.Timedelta(weeks=float(match[1]))
    # Normalise the unit abbreviations to those of pandas.
    text = re.sub(r"(?<![a-z])(hr|min|sec)s\b", r"\1", text)
    return pd.Timedelta(re.sub(r"(?<![a-z])d(?![a-z])", "D", text))
