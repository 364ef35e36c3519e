"""The classes and colours of the layers that are styled by a value, and not by cluster."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray

type Rgba = tuple[int, ...]

_MAX_CLASS_COUNT = 7
_MAX_CLASSES_PER_SIGN = 4
_ALPHA = 225
_SEQUENTIAL_RAMP = ((255, 241, 186), (253, 176, 74), (224, 76, 43), (122, 12, 48))
_RED_RAMP = ((252, 205, 185), (232, 96, 76), (165, 15, 21))
_BLUE_RAMP = ((200, 222, 240), (86, 152, 203), (16, 70, 145))
_RED, _BLUE = (215, 48, 39, _ALPHA), (49, 104, 184, _ALPHA)
_NEUTRAL = (200, 200, 200, 70)


class Category(NamedTuple):
    """A legend entry for one value. None matches all other values."""

    value: Any
    label: str
    color: Rgba


class Range(NamedTuple):
    """A legend entry for the integers from ``lower`` to ``upper``."""

    lower: int
    upper: int
    label: str
    color: Rgba


# By ``LayerInfo.style``. The first category is drawn on top.
CATEGORIES = {
    "spot_type": [
        Category("hot", "hot spot", _RED),
        Category("cold", "cold spot", _BLUE),
        Category(None, "not significant", _NEUTRAL),
    ],
    "trend": [
        Category("new", "new hot spot", (222, 45, 160, _ALPHA)),
        Category("intensifying", "intensifying", (122, 12, 30, _ALPHA)),
        Category("persistent", "persistent", _RED),
        Category("diminishing", "diminishing", (250, 150, 70, _ALPHA)),
        Category("sporadic", "sporadic", (253, 220, 140, _ALPHA)),
        Category("historical", "historical", (140, 120, 165, _ALPHA)),
        Category(None, "never hot", _NEUTRAL),
    ],
    "status": [
        Category("new", "new", _RED),
        Category("persistent", "persistent", (253, 190, 90, _ALPHA)),
        Category("disappeared", "disappeared", _BLUE),
    ],
}


def list_isopleth_categories(isopleths: list[float]) -> list[Category]:
    """Return a category for each isopleth, from the innermost and darkest."""
    colors = _interpolate_colors(_SEQUENTIAL_RAMP[1:], len(isopleths), alpha=150)[::-1]
    return [
        Category(isopleth, f"{100 * isopleth:g}%", color)
        for isopleth, color in zip(sorted(isopleths), colors, strict=True)
    ]


def list_count_ranges(counts: FloatArray) -> list[Range]:
    """Return classes that cover ``counts``. A count of 0 has a separate, transparent class."""
    zero = [Range(0, 0, "0", (0, 0, 0, 0))] if (counts == 0).any() else []
    bounds = list(_generate_bounds(counts, _MAX_CLASS_COUNT))
    colors = _interpolate_colors(_SEQUENTIAL_RAMP, len(bounds))
    return zero + [
        _create_range(*pair, color, "") for pair, color in zip(bounds, colors, strict=True)
    ]


def list_change_ranges(changes: FloatArray) -> list[Range]:
    """Return classes that are symmetric around 0: blue for a decrease, and red for an increase."""
    bounds = list(_generate_bounds(np.abs(changes), _MAX_CLASSES_PER_SIGN))
    blues, reds = (_interpolate_colors(ramp, len(bounds)) for ramp in (_BLUE_RAMP, _RED_RAMP))
    pairs = list(zip(bounds, blues, reds, strict=True))
    return [
        *(_create_range(-upper, -lower, blue, "+") for (lower, upper), blue, _ in pairs[::-1]),
        Range(0, 0, "no change", _NEUTRAL),
        *(_create_range(lower, upper, red, "+") for (lower, upper), _, red in pairs),
    ]


def _create_range(lower: int, upper: int, color: Rgba, sign: str) -> Range:
    label = f"{upper:{sign},}" if lower == upper else f"{lower:{sign},} to {upper:{sign},}"
    return Range(lower, upper, label, color)


def _generate_bounds(counts: FloatArray, max_class_count: int) -> Iterator[tuple[int, int]]:
    """Yield the inclusive bounds of classes that cover the positive ``counts``.

    Counts are skewed, so the breaks are a geometric sequence, rounded to one or two significant
    digits.
    """
    max_count = max(math.ceil(counts.max(initial=0)), 1)
    min_count = max(int(counts[counts > 0].min(initial=max_count)), 1)
    digits = 1 if max_count > 20 * min_count else 2
    exact_breaks = np.geomspace(min_count, max_count, max_class_count + 1)[1:-1]
    breaks = {int(float(f"{value:.{digits}g}")) for value in exact_breaks}
    upper_bounds = [*sorted(value for value in breaks if min_count <= value < max_count), max_count]
    for previous_upper, upper in itertools.pairwise([min_count - 1, *upper_bounds]):
        yield previous_upper + 1, upper


def _interpolate_colors(ramp: tuple[Rgba, ...], count: int, alpha: int = _ALPHA) -> list[Rgba]:
    positions = np.linspace(0, len(ramp) - 1, count) if count != 1 else [1]
    channels = [np.interp(positions, range(len(ramp)), channel) for channel in np.transpose(ramp)]
    return [(*map(int, rgb), alpha) for rgb in zip(*channels, strict=True)]
