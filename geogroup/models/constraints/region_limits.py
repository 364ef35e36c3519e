"""The errors for size limits that regions do not satisfy."""

import math
from typing import NoReturn

from geogroup.algorithms.arrays.groups import SUM_TOLERANCE
from geogroup.algorithms.arrays.types import FloatArray
from geogroup.algorithms.regions.region_count import compute_min_count
from geogroup.errors import InputError, format_count
from geogroup.inputs.constraints import ClusterConstraints


def compute_size_bounds(constraints: ClusterConstraints) -> tuple[float, float]:
    """Return the lower and upper bound of a region's size, widened for the rounding of sums."""
    lower, upper = constraints.min_size or 0, constraints.max_size or math.inf
    return lower * (1 - SUM_TOLERANCE), upper * (1 + SUM_TOLERANCE)


def list_feasible_counts(sizes: FloatArray, lower: float, upper: float) -> range:
    """Return the numbers of regions whose mean size is within the bounds. ``sizes`` are by node."""
    max_count = min(float(sizes.sum()) / lower if lower else math.inf, len(sizes))
    return range(compute_min_count(sizes, upper), int(max_count) + 1)


def check_feasible(
    sizes: FloatArray, count: int | None, constraints: ClusterConstraints, has_weights: bool
) -> None:
    """Reject the limits that no partition of nodes with these ``sizes`` can satisfy."""
    _, min_size, max_size, _ = constraints
    lower, upper = compute_size_bounds(constraints)
    total = (
        f"a total weight of {sizes.sum():,.10g}"
        if has_weights
        else format_count(round(sizes.sum()), "row")
    )
    regions = format_count(count or 1, "region")
    if sizes.max() > upper:
        raise InputError(
            f"max_size={max_size:,} is infeasible: one row, or the rows at one location, have a "
            f"size of {sizes.max():,.10g} and cannot be split. Increase max_size."
        )
    counts = list_feasible_counts(sizes, lower, upper)
    if (count or 1) >= counts.stop:
        raise InputError(
            f"min_size={min_size:,} is infeasible for {regions}: the layer has {total}. Reduce "
            f"min_size{' or n_clusters' if count else ''}."
        )
    if count and count < counts.start:
        raise InputError(
            f"max_size={max_size:,} is infeasible for {regions}: the layer has {total}. Increase "
            "max_size or n_clusters."
        )
    if not counts:
        raise InputError(
            f"{_format_limits(constraints)} are infeasible for {total}: min_size allows at most "
            f"{format_count(counts.stop - 1, 'region')}, and max_size requires at least "
            f"{counts.start:,}. Relax one of them."
        )


def raise_not_found(
    sizes: FloatArray, count: int | None, constraints: ClusterConstraints
) -> NoReturn:
    """Reject the limits that the best regions, with these ``sizes``, exceed."""
    raise InputError(
        f"No contiguous regions were found that satisfy {_format_limits(constraints)}. The sizes "
        f"of the best {format_count(len(sizes), 'region')} range from {sizes.min():,.10g} to "
        f"{sizes.max():,.10g}. Rows cannot be split and regions must be connected, so there may be "
        f"none. Relax the limits, or change {'n_clusters or ' if count else ''}random_state."
    )


def _format_limits(constraints: ClusterConstraints) -> str:
    limits = {"min_size": constraints.min_size, "max_size": constraints.max_size}
    return " and ".join(f"{name}={limit:,}" for name, limit in limits.items() if limit)
