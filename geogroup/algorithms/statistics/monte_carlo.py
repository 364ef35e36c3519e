"""Monte Carlo p-values, from the maximum of a statistic in each simulation.

Dwass (1957), "Modified randomization tests for nonparametric hypotheses".
"""

import math

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray

# Statistics that differ by no more than this fraction are tied, and differ only by rounding.
_TIE_TOLERANCE = 1e-8


def get_max_rank(alpha: float, n_simulations: int) -> int:
    """Return the worst rank among the simulations and the data that has p <= ``alpha``."""
    return math.floor(alpha * (n_simulations + 1) * (1 + 1e-12))


def compute_p_values(statistics: FloatArray, maxima: FloatArray) -> FloatArray:
    """Return (1 + the number of ``maxima`` at least as high) / (1 + their number)."""
    lower_counts = np.searchsorted(np.sort(maxima), statistics * (1 - _TIE_TOLERANCE))
    return (1 + len(maxima) - lower_counts) / (1 + len(maxima))


def create_generator(seed: int, stream: int) -> np.random.Generator:
    """Return the random numbers of one batch of simulations, whichever thread runs it."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream,)))
