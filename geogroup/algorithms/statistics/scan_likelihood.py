"""The log-likelihood ratio (llr) of a scan window, and the number of cases that a given llr needs.

The Poisson and space-time permutation models have one formula. The Bernoulli model adds the same
terms for the controls.

Kulldorff (1997), "A spatial scan statistic". Kulldorff, Heffernan, Hartman, Assunção and Mostashari
(2005), "A space-time permutation scan statistic for disease outbreak detection".
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost

# A window needs two cases. The tolerance is for sums of fractional cases.
MIN_CASES = 2 - 1e-9
_TABLE_INTERVALS = 512
_BISECTIONS = 32


class Totals(NamedTuple):
    """The numbers of cases and controls in the layer. Only the Bernoulli model has controls."""

    cases: float
    controls: float


@inline
def compute_llr(observed: float, expected: float, totals: Totals) -> float:
    """Return the llr for a high rate. It rises with ``observed`` and falls with ``expected``.

    So it is an upper bound for all windows with at most ``observed`` and at least ``expected``.
    """
    if totals.controls > 0:  # a window's population includes its cases
        expected = max(expected, observed * totals.cases / (totals.cases + totals.controls))
    llr = 0.0
    if observed > expected:
        llr = _compute_divergence(observed, expected, totals.cases)
        if totals.controls > 0:
            expected_controls = expected * totals.controls / totals.cases
            controls = expected + expected_controls - observed
            llr += _compute_divergence(controls, expected_controls, totals.controls)
    return llr


@inline
def may_exceed(observed: float, expected: float, totals: Totals, llr: float) -> bool:
    """Return False if Pearson's chi-square, an upper bound without logarithms, is below ``llr``."""
    variance = expected * (1 - expected / totals.cases)
    if totals.controls > 0:
        variance *= totals.controls / (totals.cases + totals.controls)
    return (observed - expected) * (observed - expected) > llr * variance


def tabulate_min_excesses(totals: Totals, min_llr: float) -> FloatArray:
    """Return the table from which ``get_min_cases`` reads the cases that ``min_llr`` needs."""
    excesses = np.empty(_TABLE_INTERVALS + 1)
    _bisect_excesses(excesses, totals, min_llr * (1 - 1e-6))
    # The excess is concave in the expected count, so its minimum on an interval is at one end.
    return np.append(np.minimum(excesses[:-1], excesses[1:]), 0.0)


@inline
def get_min_cases(expected: float, totals: Totals, min_excesses: FloatArray) -> float:
    """Return a lower bound on the cases of a window that reaches the table's llr."""
    interval = int(_TABLE_INTERVALS * math.sqrt(math.sqrt(expected / totals.cases)))
    return max(expected + min_excesses[interval] - 1e-6, MIN_CASES)


@inline
def _compute_divergence(observed: float, expected: float, total: float) -> float:
    """Return ``total`` times the Kullback-Leibler divergence between two fractions of it."""
    inside = outside = 0.0
    if observed > 0:
        inside = observed * math.log(observed / max(expected, 1e-200))
    if total > observed:
        outside = (total - observed) * math.log((total - observed) / max(total - expected, 1e-200))
    return inside + outside


@kernel
@row_cost(30)
def _bisect_excesses(excesses: FloatArray, totals: Totals, min_llr: float) -> None:
    """Fill in the excess over the expected count that has ``min_llr``, or the greatest possible."""
    for node in range(len(excesses)):
        root = node / _TABLE_INTERVALS
        expected = totals.cases * (root * root) * (root * root)
        lower, upper = expected, totals.cases
        if totals.controls > 0:
            upper = min(upper, expected * (totals.cases + totals.controls) / totals.cases)
        for _ in range(_BISECTIONS):
            middle = (lower + upper) / 2
            if compute_llr(middle, expected, totals) < min_llr:
                lower = middle
            else:
                upper = middle
        excesses[node] = lower - expected
