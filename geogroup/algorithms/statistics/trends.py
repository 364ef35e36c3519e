"""The classification of hot spots by their history, with the Mann-Kendall test for a trend.

Mann (1945), "Nonparametric tests against trend". Kendall (1975), "Rank correlation methods".
"""

from statistics import NormalDist

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.runtime.threads import run_chunks

TRENDS = ("new", "intensifying", "persistent", "diminishing", "sporadic", "historical")
# A hot spot is new if it first appears in this final fraction of the steps.
_RECENT_FRACTION = 1 / 3
# A hot spot is steady if it is hot in this fraction of the steps from its first to its last.
_STEADY_FRACTION = 0.75


def classify_trends(is_hot: BoolArray, intensities: FloatArray, alpha: float) -> IntArray:
    """Return each unit's index in ``TRENDS``, or -1. The arguments have a row for each step."""
    step_count, units = len(is_hot), np.flatnonzero(is_hot.any(axis=0))
    codes = np.full(is_hot.shape[1], -1)
    is_hot = is_hot[:, units]
    first_steps, last_steps = is_hot.argmax(axis=0), step_count - 1 - is_hot[::-1].argmax(axis=0)
    hot_counts = is_hot.sum(axis=0)
    is_steady = hot_counts >= np.maximum(_STEADY_FRACTION * (last_steps - first_steps + 1), 2)
    is_current = is_hot[-1]
    z_scores = np.zeros(len(units))
    tested = np.flatnonzero(is_current & is_steady)
    z_scores[tested] = compute_mann_kendall(intensities[:, units[tested]])
    has_trend = np.abs(z_scores) > NormalDist().inv_cdf(1 - alpha / 2)
    conditions = {
        "new": is_current & (first_steps >= step_count - max(_RECENT_FRACTION * step_count, 1)),
        "sporadic": ~is_steady,
        "historical": ~is_current,
        "intensifying": has_trend & (z_scores > 0),
        "diminishing": has_trend,
    }
    choices = list(map(TRENDS.index, conditions))
    codes[units] = np.select(list(conditions.values()), choices, TRENDS.index("persistent"))
    return codes


def compute_mann_kendall(series: FloatArray) -> FloatArray:
    """Return the z-score of each column, corrected for ties and continuity. O(steps²) time."""
    step_count, z_scores = len(series), np.empty(series.shape[1])

    def compute_chunk(chunk: slice) -> None:
        values = series[:, chunk].copy()
        scores, tie_sizes = np.zeros(values.shape[1]), np.ones(values.shape)
        for lag in range(1, step_count):
            signs = np.sign(values[lag:] - values[:-lag])
            scores += signs.sum(axis=0)
            tie_sizes[lag:] += signs == 0
            tie_sizes[:-lag] += signs == 0
        tie_terms = ((tie_sizes - 1) * (2 * tie_sizes + 5)).sum(axis=0)
        variances = (step_count * (step_count - 1) * (2 * step_count + 5) - tie_terms) / 18
        z_scores[chunk] = (scores - np.sign(scores)) / np.sqrt(np.maximum(variances, 1))

    run_chunks(compute_chunk, len(z_scores), 2**16 // step_count + 1)
    return z_scores
