"""The window with the highest llr in each replicate, without evaluating most windows.

Consecutive windows of one centre form a *run*, over which the expected count grows only slightly.
The cases in a run's largest window and the expected count of its smallest bound every llr in it.
One vectorised pass compares that count in all replicates with the minimum that can matter, and
only the few replicates that reach it are evaluated exactly. Periods with similar starts and ends
are bounded together in the same way, and are split only while some replicate reaches the minimum.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from geogroup.algorithms.arrays.matrix_rows import (
    accumulate_row,
    add_row,
    clear_matrix,
    increment_columns,
    subtract_rows,
)
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned
from geogroup.algorithms.statistics.scan_counts import Replicates
from geogroup.algorithms.statistics.scan_likelihood import (
    MIN_CASES,
    compute_llr,
    get_min_cases,
    may_exceed,
)
from geogroup.algorithms.statistics.scan_windows import Windows

# Over a run, the expected count grows by at most these fractions of itself and of its square root.
_MAX_GROWTH = 0.3
_MAX_GROWTH_IN_DEVIATIONS = 0.4
# Of windows whose llr differs only by rounding, the first and smallest is kept.
_LLR_TOLERANCE = 1e-9
_BOUNDS_PER_STEP = 10
_MAX_STACK_SIZE = 64


class Periods(NamedTuple):
    """A period ends with any step ``s`` from ``min_end``, and starts from ``min_starts[s]``."""

    min_starts: IntArray  # ascending
    min_end: int
    max_fraction: float  # of all steps, in one period

    def estimate_bound_count(self) -> int:
        """Return about how many passes over the replicates bound one run in all periods."""
        step_count = len(self.min_starts)
        period_count = (np.arange(step_count) + 1 - self.min_starts)[self.min_end :].sum()
        return step_count + min(int(period_count), _BOUNDS_PER_STEP * step_count)


class Maxima(NamedTuple):
    """The highest llr of each replicate, in one row for each centre or in one for all centres."""

    llrs: FloatArray
    windows: IntArray  # for each row: the size, first step and last step of its latest maximum


class _Workspace(NamedTuple):
    step_counts: Any  # of the run's largest window, by step and replicate
    step_fractions: FloatArray  # the sums of ``cell_fractions`` in the run's smallest window
    cumulative_counts: Any  # the sums of ``step_counts`` before each step
    cumulative_expected: FloatArray
    period_counts: Any
    stack: IntArray  # rows of the least and greatest start, and the least and greatest end


class _Run(NamedTuple):
    center: int
    start: int
    stop: int


def update_maxima(
    windows: Windows, replicates: Replicates, periods: Periods, min_excesses: FloatArray, llrs: Any
) -> Maxima:
    """Raise ``llrs`` in place. They are exact where they reach the llr of ``min_excesses``."""
    counts, step_count = replicates.cell_counts, len(periods.min_starts)
    dtype = np.promote_types(counts.dtype, np.int32)
    workspace = _Workspace(
        np.empty((step_count, counts.shape[1]), dtype),
        np.empty(step_count),
        np.zeros((step_count + 1, counts.shape[1]), dtype),
        np.zeros(step_count + 1),
        np.empty((1, counts.shape[1]), dtype),
        np.empty((_MAX_STACK_SIZE, 4), np.int64),
    )
    maxima = Maxima(llrs, np.zeros((len(llrs), 3), np.int64))
    _scan_windows(windows, replicates, periods, min_excesses, workspace, maxima)
    return maxima


def estimate_run_count(size: int, expected: float) -> float:
    """Return about how many runs ``size`` windows have, if the largest expects ``expected``."""
    run_count = math.log1p(size) / _MAX_GROWTH + 2 * math.sqrt(expected) / _MAX_GROWTH_IN_DEVIATIONS
    return min(size, run_count)


def _estimate_microseconds(windows: Windows, periods: Periods) -> float:
    bound_count = periods.estimate_bound_count() * math.sqrt(windows.sizes.mean())
    return 4 * windows.sizes.mean() + 30 * bound_count


@kernel
@row_cost(_estimate_microseconds)
def _scan_windows(
    windows: Windows,
    replicates: Replicates,
    periods: Periods,
    min_excesses: FloatArray,
    workspace: _Workspace,
    maxima: Maxima,
) -> None:
    """Update ``maxima`` with the windows of each centre, in every period."""
    max_expected = replicates.totals.cases * periods.max_fraction
    for center in range(len(windows.sizes)):
        clear_matrix(workspace.step_counts)
        for step in range(len(periods.min_starts)):
            workspace.step_fractions[step] = 0.0
        start, fraction = 0, 0.0
        while start < windows.sizes[center]:
            fraction += replicates.location_fractions[windows.locations[center, start]]
            first_fraction, expected = fraction, fraction * max_expected
            growth = min(_MAX_GROWTH * expected, _MAX_GROWTH_IN_DEVIATIONS * math.sqrt(expected))
            stop = start + 1
            while stop < windows.sizes[center]:
                added_fraction = replicates.location_fractions[windows.locations[center, stop]]
                if (fraction + added_fraction) * max_expected > expected + growth:
                    break
                fraction += added_fraction
                stop += 1
            for index in range(start, stop):
                _add_cases(replicates, windows.locations[center, index], workspace.step_counts)
            _add_fractions(replicates, windows.locations[center, start], workspace.step_fractions)
            _accumulate_steps(replicates, first_fraction, workspace)
            run = _Run(center, start, stop)
            _scan_periods(windows, run, replicates, periods, min_excesses, workspace, maxima)
            for index in range(start + 1, stop):
                location = windows.locations[center, index]
                _add_fractions(replicates, location, workspace.step_fractions)
            start = stop


@inline
def _add_cases(replicates: Replicates, location: int, step_counts: Any) -> None:
    for cell in range(replicates.cell_starts[location], replicates.cell_starts[location + 1]):
        add_row(step_counts, replicates.cell_steps[cell], replicates.cell_counts, cell)
    for case in range(replicates.case_starts[location], replicates.case_starts[location + 1]):
        increment_columns(step_counts, replicates.case_steps, case)


@inline
def _add_fractions(replicates: Replicates, location: int, step_fractions: FloatArray) -> None:
    for cell in range(replicates.cell_starts[location], replicates.cell_starts[location + 1]):
        step_fractions[replicates.cell_steps[cell]] += replicates.cell_fractions[cell]


@inline
def _accumulate_steps(
    replicates: Replicates, location_fraction: float, workspace: _Workspace
) -> None:
    """Fill the cumulative sums. The run's smallest window has ``location_fraction``."""
    counts, expected = workspace.cumulative_counts, workspace.cumulative_expected
    for step in range(len(workspace.step_fractions)):
        fraction = (
            workspace.step_fractions[step] + location_fraction * replicates.step_fractions[step]
        )
        expected[step + 1] = expected[step] + replicates.totals.cases * fraction
        accumulate_row(counts, workspace.step_counts, step)


@inline
def _scan_periods(
    windows: Windows,
    run: _Run,
    replicates: Replicates,
    periods: Periods,
    min_excesses: FloatArray,
    workspace: _Workspace,
    maxima: Maxima,
) -> None:
    """Bisect the ranges of the start and the end, until a bound excludes them or one is left."""
    counts, stack, totals = workspace.period_counts, workspace.stack, replicates.totals
    row, last_step = min(run.center, len(maxima.llrs) - 1), len(periods.min_starts) - 1
    top = _push_periods(stack, 0, 0, last_step, periods.min_end, last_step)
    while top > 0:
        top -= 1
        min_start, max_start = stack[top, 0], stack[top, 1]
        min_end, max_end = stack[top, 2], stack[top, 3]
        min_start, max_start = max(min_start, periods.min_starts[min_end]), min(max_start, max_end)
        if min_start > max_start:
            continue
        min_end = max(min_end, min_start)
        expected = min_cases = 0.0
        if max_start <= min_end:  # otherwise the periods have no step in common
            cumulative_expected = workspace.cumulative_expected
            expected = cumulative_expected[min_end + 1] - cumulative_expected[max_start]
            min_cases = get_min_cases(expected, totals, min_excesses)
            if (
                subtract_rows(counts, workspace.cumulative_counts, max_end + 1, min_start)
                < min_cases
            ):
                continue
        if max_start - min_start > max_end - min_end:
            middle = (min_start + max_start) // 2
            top = _push_periods(stack, top, min_start, middle, min_end, max_end)
            top = _push_periods(stack, top, middle + 1, max_start, min_end, max_end)
        elif min_end < max_end:
            middle = (min_end + max_end) // 2
            top = _push_periods(stack, top, min_start, max_start, min_end, middle)
            top = _push_periods(stack, top, min_start, max_start, middle + 1, max_end)
        else:
            for replicate in range(counts.shape[1]):
                count = float(counts[0, unsigned(replicate)])
                if count < min_cases:
                    continue
                if may_exceed(count, expected, totals, maxima.llrs[row, replicate]):
                    period = (min_start, max_end)
                    _scan_run(windows, run, period, replicates, replicate, count, expected, maxima)


@inline
def _push_periods(
    stack: IntArray, top: int, min_start: int, max_start: int, min_end: int, max_end: int
) -> int:
    stack[top, 0], stack[top, 1] = min_start, max_start
    stack[top, 2], stack[top, 3] = min_end, max_end
    return top + 1


@inline
def _scan_run(
    windows: Windows,
    run: _Run,
    period: tuple[int, int],
    replicates: Replicates,
    replicate: int,
    max_count: float,
    expected: float,
    maxima: Maxima,
) -> None:
    """Evaluate the run's windows. The largest has ``max_count``, and the smallest ``expected``."""
    totals, row = replicates.totals, min(run.center, len(maxima.llrs) - 1)
    if compute_llr(max_count, expected, totals) <= maxima.llrs[row, replicate]:
        return
    period_fraction, count = 0.0, max_count
    for step in range(period[0], period[1] + 1):
        period_fraction += replicates.step_fractions[step]
    for index in range(run.start + 1, run.stop):
        count -= _sum_location(replicates, windows.locations[run.center, index], period, replicate)[
            0
        ]
    for index in range(run.start, run.stop):
        if index > run.start:
            location = windows.locations[run.center, index]
            added_count, fraction = _sum_location(replicates, location, period, replicate)
            fraction += replicates.location_fractions[location] * period_fraction
            count, expected = count + added_count, expected + totals.cases * fraction
        if count >= MIN_CASES and windows.is_complete[run.center, index]:
            llr = compute_llr(count, expected, totals)
            if llr > maxima.llrs[row, replicate] + _LLR_TOLERANCE:
                maxima.llrs[row, replicate] = llr
                maxima.windows[row, 0] = index + 1
                maxima.windows[row, 1], maxima.windows[row, 2] = period


@inline
def _sum_location(
    replicates: Replicates, location: int, period: tuple[int, int], replicate: int
) -> tuple[float, float]:
    """Return a location's cases in a period, and its sum of ``cell_fractions``."""
    count = fraction = 0.0
    for cell in range(replicates.cell_starts[location], replicates.cell_starts[location + 1]):
        if period[0] <= replicates.cell_steps[cell] and replicates.cell_steps[cell] <= period[1]:
            count += replicates.cell_counts[cell, replicate]
            fraction += replicates.cell_fractions[cell]
    for case in range(replicates.case_starts[location], replicates.case_starts[location + 1]):
        step = replicates.case_steps[case, replicate]
        if period[0] <= step and step <= period[1]:
            count += 1.0
    return count, fraction
