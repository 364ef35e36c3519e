"""Parsing of ``z`` and ``z_unit``: the height of each row."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import shapely

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.crs.definitions import METER, Unit, get_horizontal_crs, get_unbound_crs, get_unit
from geogroup.errors import InputError, format_value
from geogroup.inputs.columns import (
    NO_DATA_THRESHOLD,
    check_fitted_column,
    get_argument_name,
    parse_per_row,
    to_float_array,
)
from geogroup.inputs.lengths import parse_length


class Heights(NamedTuple):
    """The height of each row, which is NaN if it is missing."""

    values: FloatArray
    unit: Unit
    is_from_geometry: bool
    column: Hashable | None  # None for the geometry or an array
    is_unit_explicit: bool

    def report_params(self) -> dict[str, Any]:
        """Return the entries in ``Clustering.params``."""
        name = "(array)" if self.column is None else str(self.column)
        return {"z": self.is_from_geometry or name, "z_unit": self.unit.name}

    def to_z(self, crs: Any) -> FloatArray:
        """Return the heights along the vertical axis of ``crs`` or, if it has none, as they are."""
        if (axis := _find_vertical_axis(crs)) is None or self.unit.meters is None:
            return self.values
        factor = self.unit.meters / axis.unit_conversion_factor
        return self.values * (-factor if axis.direction == "down" else factor)

    def extract_like(self, frame: gpd.GeoDataFrame) -> Heights:
        """Return the heights of another layer, from the same source."""
        if self.is_from_geometry:
            has_own_unit = not self.is_unit_explicit and _find_vertical_axis(frame.crs) is not None
            heights = _extract_heights(frame, True)
            return heights if has_own_unit else heights._replace(unit=self.unit)
        if self.column is None:
            raise InputError(
                "predict() cannot find the other rows' values of z, which was an array. "
                "Make it a column of both layers, and cluster with its name."
            )
        check_fitted_column(frame, "z", self.column)
        return _extract_heights(frame, self.column)._replace(unit=self.unit)


def parse_heights(frame: gpd.GeoDataFrame, z: Any, z_unit: str | None) -> Heights | None:
    """Return the heights that ``z`` selects, or None for two-dimensional distance."""
    if z is None or z is False or z is np.False_:
        if z_unit is not None:
            raise InputError(
                f"z_unit={format_value(z_unit)} requires z. Pass z=True or a column of heights as "
                "z, or omit z_unit."
            )
        return None
    heights = _extract_heights(frame, z)
    if z_unit is None:
        return heights
    return heights._replace(unit=_parse_unit(z_unit, heights.unit), is_unit_explicit=True)


def _extract_heights(frame: gpd.GeoDataFrame, z: Any) -> Heights:
    """Return the heights, in the default unit."""
    axis, horizontal_unit = _find_vertical_axis(frame.crs), get_unit(get_horizontal_crs(frame.crs))
    unit = METER if horizontal_unit.meters or horizontal_unit.degrees else horizontal_unit
    if axis is not None and unit.meters:
        unit = Unit(axis.unit_name, axis.unit_conversion_factor)
    is_from_geometry, column = z is True or z is np.True_, None
    if is_from_geometry:
        values = _extract_z(np.asarray(frame.geometry.array))
        values = -values if axis is not None and axis.direction == "down" else values
    else:
        series = parse_per_row(frame, "z", z)
        values, column = to_float_array(series, f"z={get_argument_name(series)!r}"), series.name
        if np.iterable(z) and not isinstance(z, str | tuple):
            column = None  # a Series such as -layer.depth keeps a name that has other values
    values[~(np.abs(values) < NO_DATA_THRESHOLD)] = np.nan
    return Heights(values, unit, is_from_geometry, column, False)


def _extract_z(geometries: Any) -> FloatArray:
    if (shapely.get_num_coordinates(geometries) > 1).any():
        raise InputError(
            "z=True requires points, because a line or polygon has no single height. Pass a column "
            "of heights as z, or use the vertices, from layer.extract_unique_points().explode()."
        )
    coordinates, rows = shapely.get_coordinates(geometries, include_z=True, return_index=True)
    if len(rows) and np.isnan(coordinates[:, 2]).all():
        raise InputError(
            'z=True, but no point has a Z coordinate. Pass a column of heights, as in z="height".'
        )
    values = np.full(len(geometries), np.nan)
    values[rows] = coordinates[:, 2]
    return values


def _find_vertical_axis(crs: Any) -> Any:
    axes = [] if crs is None else get_unbound_crs(crs).axis_info
    return next((axis for axis in axes if axis.direction in ("up", "down")), None)


def _parse_unit(z_unit: object, default: Unit) -> Unit:
    argument = f"z_unit={format_value(z_unit)}"
    try:
        meters = parse_length("z_unit", f"1 {z_unit}").meters_per_unit
    except InputError:
        meters = None
    if meters is None:
        raise InputError(f'{argument} is not a unit of length. Use one such as "m", "km" or "ft".')
    if default.meters is None:
        raise InputError(
            f"{argument} cannot be converted, because the layer has no CRS. Set the CRS with "
            "layer.set_crs(...), or omit z_unit and give z in the unit of x and y."
        )
    return Unit(str(z_unit).strip(), float(meters))
