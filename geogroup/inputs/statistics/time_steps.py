"""Parsing of ``time`` and ``time_step``, which divide the rows into consecutive steps."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.types import IntArray
from geogroup.errors import InputError, format_value
from geogroup.inputs.columns import NO_DATA_THRESHOLD, PerRow, get_argument_name, to_float_array
from geogroup.inputs.options import is_number, normalize_number
from geogroup.inputs.times import parse_duration, parse_time_values, to_temporal_dtype

_DAY = pd.Timedelta(days=1)
_MEAN_MONTH = pd.Timedelta(days=30.436875)
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12, "MS": 1, "QS": 3, "YS": 12}
_CALENDAR_DURATION = re.compile(r"([1-9]\d{0,3})?\s*(?:(?i:(month|quarter|year)s?)|(MS|QS|YS))")
_MAX_STEP_INDEX = 2**53
# Late rows are at most this fraction of a typical step's rows, and end this many steps later.
_LATE_FRACTION = 0.05
_MIN_LATE_STEPS = 0.25


class _Months(NamedTuple):
    """A duration in calendar months."""

    month_count: int

    def __str__(self) -> str:
        return f"{self.month_count} month{'s' * (self.month_count > 1)}"


type _Duration = float | pd.Timedelta | _Months


class TimeSteps(NamedTuple):
    """The step of each row of the frame, counted from 0, or -1 if it has no time."""

    codes: IntArray
    name: str
    step: _Duration
    origin: Any  # the start of step 0
    resolution: Any  # 1 for integers and a day for dates, whose periods have a last value; else 0
    timezone: Any = None  # if ``origin`` is a local time
    is_last_step_partial: bool = False  # the times end in its first half

    def report_step(self) -> float | str:
        """Return the step as ``params`` reports it."""
        return self.step if isinstance(self.step, int | float) else str(self.step)

    def count_steps(self, name: str, value: Any) -> int:
        """Return the number of whole steps in the duration ``value``, which is at least 1."""
        duration = _parse_step(name, value, isinstance(self.step, int | float))
        lengths: list[Any] = [
            _MEAN_MONTH * item.month_count if isinstance(item, _Months) else item
            for item in (duration, self.step)
        ]
        # A month or year in days, such as "90D" for three months, is up to 2% too short.
        is_inexact = isinstance(duration, _Months) != isinstance(self.step, _Months)
        ratio = lengths[0] / lengths[1]
        step_count = math.floor(ratio + (min(0.02 * ratio, 0.1) if is_inexact else 1e-9))
        if step_count < 1:
            raise InputError(
                f"{name}={format_value(value)} is shorter than time_step ({self.report_step()}). "
                f"Use a longer {name}, or a shorter time_step."
            )
        return step_count

    def get_periods(self, first_steps: list[int], last_steps: list[int]) -> tuple[Any, Any]:
        """Return the start of each first step, and the last date or the end of each last step."""
        starts = [self.get_start(step) for step in [0, *first_steps]]
        ends = [self.get_start(step + 1) - self.resolution for step in [0, *last_steps]]
        # The extra first element gives an empty result the right dtype.
        periods = pd.Index(starts)[1:], pd.Index(ends)[1:]
        if self.timezone is not None:
            is_first = np.ones(len(first_steps), np.bool_)
            periods = tuple(
                times.tz_localize(self.timezone, ambiguous=is_first, nonexistent="shift_forward")
                for times in periods
            )
        return tuple(
            times.to_numpy() if times.dtype.kind in "if" else times.array for times in periods
        )

    def get_start(self, step: int) -> Any:
        """Return the start of a step, in local time."""
        if isinstance(self.step, _Months):
            return self.origin + pd.DateOffset(months=step * self.step.month_count)
        return self.origin + step * self.step


def parse_time_steps(
    frame: pd.DataFrame,
    time: PerRow,
    time_step: Any,
    aligns_to_end: bool,
    merges_late_rows: bool = False,
) -> TimeSteps:
    """Divide dates, durations or numbers into steps. The default step is a day, or 1.

    The first step starts with the first time or its day. With ``aligns_to_end``, the last step ends
    with the last instead, so that it is complete. Months always follow the calendar.
    With ``merges_late_rows``, a few rows long after the others get the time at which those end.
    """
    values = parse_time_values(frame, time)
    argument, name = f"time={format_value(time)}", get_argument_name(values)
    is_numeric = pd.api.types.is_numeric_dtype(values.dtype)
    if is_numeric:
        numbers = to_float_array(values, argument)
        values = pd.Series(np.where(np.abs(numbers) < NO_DATA_THRESHOLD, numbers, np.nan))
    else:
        values = to_temporal_dtype(values, argument)
    has_time = values.notna().to_numpy()
    if not has_time.any():
        raise InputError(f"{argument} is missing in every row. Use a column of dates or numbers.")
    index_types = {"m": pd.TimedeltaIndex, "M": pd.DatetimeIndex}
    times = index_types.get(values.dtype.kind, pd.Index)(values[has_time])
    if time_step is not None:
        step = _parse_step("time_step", time_step, is_numeric)
    elif is_numeric and (times % 1).any():
        raise InputError(f"{argument} has fractions, so it needs time_step. Pass a number.")
    else:
        step = 1 if is_numeric else _DAY
    steps = _divide_times(times, step, aligns_to_end, name)
    if merges_late_rows:
        late_count = int(_LATE_FRACTION * np.median(np.unique(steps.codes, return_counts=True)[1]))
        end = times.sort_values()[-1 - late_count]
        if times.max() - end > _MIN_LATE_STEPS * (steps.get_start(1) - steps.origin):
            times = times.where(times <= end, end)
            steps = _divide_times(times, step, aligns_to_end, name)
    codes = np.full(len(frame), -1)
    codes[has_time] = steps.codes
    start, stop = (steps.get_start(int(codes.max()) + offset) for offset in (0, 1))
    last_time = times.max() if steps.timezone is None else times.max().tz_localize(None)
    is_partial = bool(last_time + steps.resolution - start < (stop - start) / 2)
    return steps._replace(codes=codes, is_last_step_partial=is_partial)


def _parse_step(name: str, value: Any, is_numeric: bool) -> Any:
    if is_numeric:
        if is_number(value) and 0 < value < math.inf:
            return normalize_number(value)
        raise InputError(
            f"time is numeric, so {name}={format_value(value)} is invalid. Use a number above 0, "
            "or convert the times with pd.to_datetime(..., unit=...)."
        )
    if isinstance(value, str) and (match := _CALENDAR_DURATION.fullmatch(value.strip())):
        return _Months(int(match[1] or 1) * _MONTHS_PER_UNIT[match[3] or match[2].lower()])
    duration = parse_duration(value)
    if not duration > pd.Timedelta(0):
        raise InputError(
            f"{name}={format_value(value)} is not an unambiguous duration above 0. Use a "
            'pd.Timedelta, or a string such as "7D", "12 hours" or "1 month".'
        )
    return duration


def _divide_times(times: pd.Index, step: Any, aligns_to_end: bool, name: str) -> TimeSteps:
    if times.dtype.kind == "M":
        return _divide_dates(times, step, aligns_to_end, name)
    if times.dtype.kind == "m":
        return _divide_durations(times, step, name)
    return _divide_numbers(times.to_numpy(), step, aligns_to_end, name)


def _divide_numbers(times: Any, step: float, aligns_to_end: bool, name: str) -> TimeSteps:
    resolution = int(isinstance(step, int) and not (times % 1).any())
    origin, stop = normalize_number(times.min()), normalize_number(times.max()) + resolution
    if (stop - origin) / step > _MAX_STEP_INDEX:
        raise InputError(f"time_step={step:g} is too small for the range of time. Increase it.")
    if aligns_to_end and resolution:
        origin -= (origin - stop) % step
    # The tolerance keeps a multiple of a step such as 0.1 at the start of its step.
    codes = np.floor((times - origin) / step + 1e-9).astype(np.int64)
    return TimeSteps(codes, name, step, origin, resolution)


def _divide_durations(times: pd.TimedeltaIndex, step: Any, name: str) -> TimeSteps:
    if isinstance(step, _Months):
        raise InputError("time has durations, which have no months. Express time_step in days.")
    return TimeSteps((times - times.min()) // step, name, step, times.min(), pd.Timedelta(0))


def _divide_dates(times: pd.DatetimeIndex, step: Any, aligns_to_end: bool, name: str) -> TimeSteps:
    if not isinstance(step, _Months) and step % _DAY:
        origin = times.min() - (times.min() - times.min().normalize()) % step
        return TimeSteps((times - origin) // step, name, step, origin, pd.Timedelta(0))
    # Days follow the local clock, across changes of daylight saving time.
    timezone, times = times.tz, times.tz_localize(None)
    resolution = _DAY * int(times.is_normalized)
    if isinstance(step, _Months):
        codes = (12 * times.year + times.month - 1).to_numpy(np.int64) // step.month_count
        year, month = divmod(int(codes.min()) * step.month_count, 12)
        origin = pd.Timestamp(year, month + 1, 1)
        return TimeSteps(codes - codes.min(), name, step, origin, resolution, timezone)
    origin = times.min().normalize()
    if aligns_to_end:
        origin -= (origin - times.max().normalize() - _DAY) % step
    return TimeSteps((times - origin) // step, name, step, origin, resolution, timezone)
