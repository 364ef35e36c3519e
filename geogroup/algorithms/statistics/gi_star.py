"""Getis and Ord's Gi*, with p-values from the exact distribution of a neighbourhood's sum.

The normal approximation fails on sparse counts and skewed values, whose tails are far heavier.

Ord and Getis (1995), "Local spatial autocorrelation statistics: distributional issues and an
application". Benjamini and Hochberg (1995), "Controlling the false discovery rate".
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from geogroup.algorithms.arrays.groups import list_group_members
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.runtime.threads import run_chunks, run_tasks

# Returns the sum of the values of each unit and its neighbours.
type NeighborSum = Callable[[FloatArray], FloatArray]

# Values are rounded to this many levels at most, so that a Fourier transform can convolve them.
_MAX_LEVEL = 1024
_MAX_TRANSFORM_SIZE = 2**15
# A small layer's subsets are counted exactly, in this many additions at most.
_MAX_ENUMERATION_COST = 200_000_000
_MIN_ENUMERATED_LEVEL = 100
_MIN_ENUMERATED_FRACTION = 0.01  # in smaller neighbourhoods, replacement makes no difference
# The transform's rounding errors are below this probability, and so is its wrapped-around tail.
_MIN_P_VALUE = 1e-12
_LOG_TAIL = 35
# Neighbourhoods share a distribution if the square roots of their expected counts are this close.
_EXPECTED_ROOT_STEP = 0.02


class LocalTest(NamedTuple):
    """Each unit's two-sided p-value, and whether its sum is above the expected one."""

    p_values: FloatArray
    is_high: BoolArray


def compute_z_scores(values: FloatArray, sum_neighbors: NeighborSum) -> FloatArray:
    """Return the textbook Gi* with binary weights. It is NaN where it would be 0 / 0."""
    unit_count, deviations = len(values), values - _compute_mean(values)
    deviations /= np.abs(deviations).max() or 1  # so that the squares cannot overflow
    sizes = sum_neighbors(np.ones(unit_count))
    variances = _compute_mean(deviations**2) * sizes * (unit_count - sizes) / max(unit_count - 1, 1)
    return sum_neighbors(deviations) / np.sqrt(np.where(variances > 0, variances, np.nan))


def find_discoveries(p_values: FloatArray, alpha: float) -> BoolArray:
    """Return which tests are significant at a false discovery rate of ``alpha``."""
    candidates = np.sort(p_values[p_values <= alpha])
    is_passed = candidates <= alpha * np.arange(1, len(candidates) + 1) / p_values.size
    return p_values <= candidates[is_passed].max(initial=-1)


def assess_counts(sums: FloatArray, total: float, fractions: FloatArray) -> LocalTest:
    """Test counts, if each of ``total`` rows is in a neighbourhood with its ``fractions``."""
    fractions = fractions.clip(max=1)
    is_high = sums > total * fractions
    tails = np.empty(len(sums))

    def compute_tails(chunk: slice) -> None:
        is_upper, counts, probabilities = is_high[chunk], sums[chunk], fractions[chunk]
        first = np.where(is_upper, counts, total - counts)
        x = np.where(is_upper, probabilities, 1 - probabilities)
        tails[chunk] = np.where(first > 0, special.betainc(first, total - first + 1, x), 1)

    run_chunks(compute_tails, len(sums), 4096)
    return LocalTest(np.minimum(2 * tails, 1), is_high)


def assess_weights(
    codes: IntArray, weights: FloatArray, fractions: FloatArray, sum_neighbors: NeighborSum
) -> LocalTest:
    """Like ``assess_counts``, for rows in the units ``codes`` that keep their ``weights``."""
    row_count = len(weights)
    levels = _round_to_levels(weights, row_count * fractions.max(), _MAX_LEVEL)
    sums = sum_neighbors(np.bincount(codes, levels, len(fractions)))
    roots = (
        np.rint(np.sqrt(row_count * fractions) / _EXPECTED_ROOT_STEP).clip(min=1)
        * _EXPECTED_ROOT_STEP
    )
    probabilities = np.minimum(roots**2 / row_count, 1)
    return _assess_sums(levels, sums, probabilities, lambda probability: (row_count, probability))


def assess_values(values: FloatArray, sum_neighbors: NeighborSum) -> LocalTest:
    """Test each neighbourhood's sum against the permutations of ``values`` among the units."""
    unit_count = len(values)
    sizes = sum_neighbors(np.ones(unit_count))
    # The complement has the same p-value, and is closer to sampling with replacement if smaller.
    is_complement = 2 * sizes > unit_count
    sizes = np.where(is_complement, unit_count - sizes, sizes)
    max_size = max(int(sizes.max()), 1)
    max_exact_level = _MAX_ENUMERATION_COST // (unit_count * max_size**2)
    is_enumerated = (
        max_exact_level >= _MIN_ENUMERATED_LEVEL
        and max_size >= _MIN_ENUMERATED_FRACTION * unit_count
    )
    max_level = min(max_exact_level, _MAX_LEVEL) if is_enumerated else _MAX_LEVEL
    levels = _round_to_levels(values - values.min(), max_size, max_level)
    sums = sum_neighbors(levels.astype(np.float64))
    sums = np.where(is_complement, levels.sum() - sums, sums)
    if is_enumerated:
        p_values = _enumerate_subsets(levels, sizes.astype(np.int64), sums.astype(np.int64))
    else:  # draws with replacement vary more, so this is conservative
        p_values, _ = _assess_sums(levels, sums, sizes, lambda size: (int(size), 1.0))
    return LocalTest(p_values, (sums > sizes * levels.mean()) != is_complement)


def _enumerate_subsets(levels: IntArray, sizes: IntArray, sums: IntArray) -> FloatArray:
    """Return the two-sided p-value of each sum, among all subsets of ``levels`` of its size."""
    levels = np.sort(levels)
    counts = np.zeros((sizes.max() + 1, levels[len(levels) - sizes.max() :].sum() + 1))
    counts[0, 0] = 1
    for level in levels.tolist():
        stop = min(level * len(counts), counts.shape[1] - 1) + 1  # no sum is greater yet
        counts[1:, level:stop] += counts[:-1, : max(stop - level, 0)]
    lower, upper = counts.cumsum(axis=1), counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    return np.minimum(2 * np.minimum(lower[sizes, sums], upper[sizes, sums]) / lower[sizes, -1], 1)


def _compute_mean(values: FloatArray) -> float:
    return float(np.sort(values).mean())  # sorted, so that the row order has no effect


def _round_to_levels(values: FloatArray, max_draws: float, max_level: int) -> IntArray:
    """Scale non-negative values to small integers. Few distinct steps, as of counts, stay exact."""
    max_value = values.max()
    if max_value == 0:
        return np.zeros(len(values), np.int64)
    half_width = _bound_deviation(max_draws * _compute_mean((values / max_value) ** 2), 1)
    max_level = max(min(int(_MAX_TRANSFORM_SIZE / (2 * half_width)), max_level), 1)
    if max_value <= 2**53 and not (values % 1).any():
        integers = values.astype(np.int64)
        integers //= np.gcd.reduce(integers)
        if integers.max() <= max_level:
            return integers
    return np.rint(values / max_value * max_level).astype(np.int64)


def _bound_deviation(variance: float, max_level: float) -> float:
    """Return a deviation from the mean that a sum of levels almost never has (Bernstein)."""
    return math.sqrt(2 * _LOG_TAIL * variance) + 2 / 3 * _LOG_TAIL * max_level


def _assess_sums(
    levels: IntArray,
    sums: FloatArray,
    keys: FloatArray,
    describe_draws: Callable[[float], tuple[int, float]],
) -> LocalTest:
    """Compare ``sums`` with those of random ``levels``.

    For each distinct key, ``describe_draws`` returns the number of draws with replacement, and the
    probability that a draw is part of the sum.
    """
    unique_keys, key_codes = np.unique(keys, return_inverse=True)
    groups = list_group_members(key_codes, len(unique_keys))
    frequencies = np.bincount(levels) / len(levels)
    max_level = len(frequencies) - 1
    mean, mean_square = (float(frequencies @ np.arange(max_level + 1) ** power) for power in (1, 2))
    p_values, is_high = np.empty(len(sums)), np.empty(len(sums), np.bool_)

    transform_frequencies = cache(partial(np.fft.rfft, frequencies))

    def assess_group(index: int) -> None:
        draw_count, probability = describe_draws(unique_keys[index])
        expected = draw_count * probability * mean
        variance = draw_count * probability * max(mean_square - probability * mean**2, 0)
        half_width = _bound_deviation(variance, max_level)
        start = max(int(expected - half_width), 0)
        stop = min(int(expected + half_width), draw_count * max_level) + 1
        size = 1 << max(stop - start, max_level).bit_length()
        spectrum = (1 + probability * (transform_frequencies(size) - 1)) ** draw_count
        masses = np.roll(np.fft.irfft(spectrum, size), -start)
        positions = (sums[groups[index]] - start).clip(0, size - 1).astype(np.int64)
        lower, upper = masses.cumsum()[positions], masses[::-1].cumsum()[size - 1 - positions]
        p_values[groups[index]] = (2 * np.minimum(lower, upper)).clip(_MIN_P_VALUE, 1)
        is_high[groups[index]] = sums[groups[index]] > expected

    run_tasks(assess_group, range(len(groups)))
    return LocalTest(p_values, is_high)
