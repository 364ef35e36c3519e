"""The options of the significance tests and of the density."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.errors import InputError, format_value
from geogroup.inputs.options import is_number, parse_seed, validate_count

MAX_SIMULATIONS = 999_999


class SimulationOptions(NamedTuple):
    """The options of a Monte Carlo test, under the names that ``params`` reports."""

    alpha: float
    n_simulations: int
    random_state: int


def parse_fraction(name: str, value: Any, example: float) -> float:
    """Return a number above 0 and up to 1."""
    if is_number(value) and 0 < value <= 1:
        return float(value)
    raise InputError(
        f"{name}={format_value(value)} is invalid. Use a fraction above 0 and up to 1, such as "
        f"{example}."
    )


def parse_simulation_options(
    alpha: float, n_simulations: int, random_state: int | None
) -> SimulationOptions:
    """Validate the options, and reject too few simulations for any p-value to reach ``alpha``."""
    alpha = parse_fraction("alpha", alpha, 0.05)
    n_simulations = validate_count("n_simulations", n_simulations)
    if n_simulations > MAX_SIMULATIONS:
        raise InputError(
            f"n_simulations={n_simulations:,} exceeds the limit of {MAX_SIMULATIONS:,}. Use fewer."
        )
    min_count = math.ceil((1 - 1e-12) / alpha) - 1
    if n_simulations < min_count:
        raise InputError(
            f"n_simulations={n_simulations} is too few for alpha={alpha:g}: the smallest p-value "
            f"is 1/{n_simulations + 1}. Use n_simulations={min_count} or more, or a larger alpha."
        )
    return SimulationOptions(alpha, n_simulations, parse_seed(random_state))


def parse_isopleths(isopleths: Any) -> FloatArray:
    """Return one or more distinct fractions in ascending order."""
    fractions = list(isopleths) if pd.api.types.is_list_like(isopleths) else [isopleths]
    if not (fractions and all(is_number(item) and 0.01 <= item <= 0.999 for item in fractions)):
        raise InputError(
            f"isopleths={format_value(isopleths)} is invalid. Use fractions from 0.01 to 0.999, "
            "such as (0.5, 0.95), and not percentages."
        )
    return np.unique(np.array(fractions, np.float64))
