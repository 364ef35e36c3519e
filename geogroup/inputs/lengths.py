"""Parsing and unit conversion of lengths."""

import math
import re
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from geogroup.crs.definitions import Unit
from geogroup.errors import InputError, format_value
from geogroup.inputs.options import is_number

LengthLike = str | float

_METERS_PER_FOOT = Fraction("0.3048")
_METERS_PER_UNIT = {
    alias: meters
    for aliases, meters in {
        "mm millimetre millimeter": Fraction(1, 1000),
        "cm centimetre centimeter": Fraction(1, 100),
        "m metre meter": Fraction(1),
        "km kilometre kilometer": Fraction(1000),
        "in inch inches": _METERS_PER_FOOT / 12,
        "ft foot feet": _METERS_PER_FOOT,
        "usft ftus ussurveyfoot ussurveyfeet": Fraction(1200, 3937),
        "yd yard": _METERS_PER_FOOT * 3,
        "mi mile": _METERS_PER_FOOT * 5280,
        "nmi nauticalmile": Fraction(1852),
    }.items()
    for alias in aliases.split()
}
_LENGTH_PATTERN = re.compile(
    r"(?P<number>[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)\s*(?P<unit>[a-z][a-z\s_-]*\.?)?"
)


class Distance(float):
    """A float with a unit, which makes it a valid length in any CRS.

    Pickles store the names of this class and its attribute.
    """

    meters_per_unit: float | None

    def __new__(cls, value: float, meters_per_unit: float | None = None) -> Self:
        distance = super().__new__(cls, value)
        distance.meters_per_unit = meters_per_unit
        return distance

    def __mul__(self, factor: Any) -> Any:
        return self._attach_unit(float(self) * factor, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self._attach_unit(float(self) / divisor, divisor)

    def __round__(self, digit_count: Any = None) -> Any:
        return Distance(round(float(self), digit_count or 0), self.meters_per_unit)

    def _attach_unit(self, result: Any, operand: Any) -> Any:
        """Return ``result`` with this unit if ``operand`` is a unitless number or 1D array."""
        if isinstance(operand, np.ndarray) and operand.ndim == 1 and operand.dtype.kind in "iuf":
            return np.array([Distance(value, self.meters_per_unit) for value in result], object)
        is_unitless = is_number(operand) and not isinstance(operand, Distance)
        return Distance(result, self.meters_per_unit) if is_unitless else result


class Length(NamedTuple):
    """A parsed length, which is independent of any layer's CRS."""

    argument: str  # such as eps='400 m', for messages
    number: Fraction  # exact, so that "1.1 km" equals "1100 m"
    meters_per_unit: Fraction | None  # None for a unitless number

    def to_unit(self, unit: Unit, default_unit: Unit) -> float:
        """Convert to ``unit``. A unitless number is in ``default_unit``."""
        if self.meters_per_unit is None:
            if default_unit == unit or self.number == 0:
                return float(self.number)
            if default_unit.meters is None or unit.meters is None:
                raise InputError(
                    f"{self.argument} has no unit, and the layer is in longitude and latitude. "
                    'Use a string with a unit, such as "500 m".'
                )
            return float(self.number) * default_unit.meters / unit.meters
        if unit.degrees is not None:
            raise InputError(
                f"{self.argument} is a length, but planar=True measures this layer in "
                f"{unit.name}s. Omit planar, or use a unitless number."
            )
        if unit.meters is None:
            raise InputError(
                f"{self.argument} has a unit, but the layer has no CRS to convert it to. Set the "
                "CRS with layer.set_crs(...), or use a unitless number in layer units."
            )
        # In a CRS in US survey feet, "500 ft" means survey feet. The two feet differ by 2 ppm.
        if math.isclose(self.meters_per_unit, unit.meters, rel_tol=1e-5):
            return float(self.number)
        return float(self.number * self.meters_per_unit / Fraction(unit.meters))


def parse_length(name: str, value: LengthLike, *, allow_zero: bool = False) -> Length:
    """Parse a number, or a string with an optional unit."""
    argument = f"{name}={format_value(value)}"
    if isinstance(value, str):
        number, meters_per_unit = _parse_length_string(argument, value)
    elif is_number(value) and abs(value) < math.inf:
        number = Fraction(str(value))
        unit_meters = value.meters_per_unit if isinstance(value, Distance) else None
        meters_per_unit = Fraction(unit_meters) if unit_meters else None
    else:
        raise InputError(f'{argument} is not a length. Use a number, or a string such as "500 m".')
    if not (1e-100 < number < 1e100 or (allow_zero and number == 0)):
        raise InputError(f"{argument} is out of range. Use a finite length above 0.")
    return Length(argument, number, meters_per_unit)


def _parse_length_string(argument: str, text: str) -> tuple[Fraction, Fraction | None]:
    """Return the number and the metres per unit, which is None if ``text`` has no unit."""
    if re.search(r"\d,\d", text):
        raise InputError(
            f"{argument} is ambiguous: a comma can be a thousands or a decimal separator. "
            'Write it without a comma, such as "1500 m" or "1.5 m".'
        )
    match = _LENGTH_PATTERN.fullmatch(text.strip().lower())
    if match is None:
        raise InputError(f'{argument} is not a length. Use a number and a unit, such as "500 m".')
    number = Fraction(match["number"])
    if match["unit"] is None:
        return number, None
    unit_name = re.sub("[^a-z]", "", match["unit"])
    # "ms" is milliseconds, not the plural of "m".
    singular_name = unit_name if unit_name == "ms" else unit_name.removesuffix("s")
    meters_per_unit = _METERS_PER_UNIT.get(unit_name) or _METERS_PER_UNIT.get(singular_name)
    if meters_per_unit is None:
        raise InputError(
            f"{argument} has an unknown unit. Use m, km, cm, mm, ft, us-ft, in, yd, mi or nmi, "
            "or their full names."
        )
    return number, meters_per_unit
