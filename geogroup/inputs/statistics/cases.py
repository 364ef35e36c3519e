"""Parsing of a scan's cases, population and controls, which select its probability model."""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.types import BoolArray, FloatArray
from geogroup.errors import InputError, format_count, format_value
from geogroup.inputs.columns import (
    PerRow,
    check_non_negative,
    get_argument_name,
    parse_per_row,
    to_float_array,
)

# NumPy's hypergeometric sampler has this limit, and simulated counts are 32-bit integers.
_MAX_TOTAL = 10**9 - 1

type ModelName = Literal["poisson", "bernoulli", "permutation"]


class Cases(NamedTuple):
    """The counts in each row of the frame."""

    model: ModelName
    counts: FloatArray
    populations: FloatArray | None  # for the Bernoulli model, the cases plus the controls
    names: dict[str, str | None]  # of the arguments, as ``params`` reports them

    def find_rows_at_risk(self) -> BoolArray:
        """Return the mask of the rows that have cases or a population."""
        return self.counts > 0 if self.populations is None else self.counts + self.populations > 0


def parse_cases(
    frame: pd.DataFrame,
    cases: PerRow | None,
    population: PerRow | None,
    controls: PerRow | None,
    has_time: bool,
) -> Cases:
    """Validate the counts, and select the model from the arguments that are set."""
    if population is not None and controls is not None:
        raise InputError(
            "population selects the Poisson model, and controls the Bernoulli model. Omit one."
        )
    arguments = {"cases": cases, "population": population, "controls": controls}
    columns = {
        name: parse_per_row(frame, name, value)
        for name, value in arguments.items()
        if value is not None
    }
    values = {name: _to_counts(name, arguments[name], column) for name, column in columns.items()}
    names = {
        name: get_argument_name(columns[name]) if name in columns else None for name in arguments
    }
    counts = values.get("cases", np.ones(len(frame)))
    if population is not None:
        _check_total("cases", counts)
        return Cases("poisson", counts, values["population"], names)

    for name, numbers in values.items():
        _check_integers(name, arguments[name], numbers)
    if controls is not None:
        _check_total("cases and controls", counts + values["controls"])
        return Cases("bernoulli", counts, counts + values["controls"], names)
    if cases is not None and _is_indicator(columns["cases"], counts, has_time):
        return Cases("bernoulli", counts, np.ones(len(frame)), names)
    if not has_time:
        raise InputError(
            "scan_clusters() has nothing to compare the cases with. Pass population=, controls=, "
            "time=, or a boolean column as cases. To find dense areas of points, use "
            "find_hotspots() or dbscan().test_significance()."
        )
    _check_total("cases", counts)
    return Cases("permutation", counts, None, names)


def _is_indicator(column: pd.Series, counts: FloatArray, has_time: bool) -> bool:
    """Return whether rows are cases or controls. Files often store booleans as 0 and 1."""
    if (
        pd.api.types.infer_dtype(column.astype(object) if column.dtype == "category" else column)
        == "boolean"
    ):
        return True
    return not has_time and bool((counts <= 1).all())


def _to_counts(name: str, argument: PerRow | None, column: pd.Series) -> FloatArray:
    description = f"{name}={format_value(argument)}"
    counts = to_float_array(column, description)
    if missing_count := np.isnan(counts).sum():
        raise InputError(
            f"{description} is missing in {format_count(missing_count, 'row')}. Use .fillna(0) if "
            "that means none, or drop these rows."
        )
    check_non_negative(counts, description, "Counts")
    return counts


def _check_integers(name: str, argument: PerRow | None, counts: FloatArray) -> None:
    if (is_fractional := counts % 1 > 0).any():
        raise InputError(
            f"{name}={format_value(argument)} is not a whole number in "
            f"{format_count(is_fractional.sum(), 'row')}, such as {counts[is_fractional][0]:g}. "
            "Round the counts. Only the Poisson model, with population=, accepts fractions."
        )


def _check_total(name: str, counts: FloatArray) -> None:
    if counts.sum() > _MAX_TOTAL:
        raise InputError(
            f"The total of {name} is {counts.sum():.3g}, and the limit is {_MAX_TOTAL:,}. Check "
            "that the values are counts, or scan a part of the layer."
        )
