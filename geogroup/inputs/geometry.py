"""Extraction and validation of the coordinates of a layer's geometries."""

from typing import NoReturn

import numpy as np
import shapely
from pyproj import CRS

from geogroup.algorithms.arrays.types import BoolArray, Bounds, FloatArray, ObjectArray
from geogroup.algorithms.runtime.threads import run_chunks
from geogroup.crs.antimeridian import split_at_antimeridian
from geogroup.crs.geometries import Geometries
from geogroup.errors import InputError, format_count
from geogroup.inputs.columns import NO_DATA_THRESHOLD

_POINT_TYPE_ID = int(shapely.GeometryType.POINT)


def extract_locations(
    array: ObjectArray, crs: CRS | None
) -> tuple[FloatArray, FloatArray, Geometries | None]:
    """Return the x and y of each row's first vertex, and the geometries unless all are points.

    x and y are both NaN, and the geometry is None, where it is missing, empty or not finite.
    """
    if not _find_non_points(array[:1]).any() and (xy := _extract_xy(array)) is not None:
        return *xy, None
    geometries = Geometries(array)
    paths = geometries.paths
    first_paths = np.flatnonzero(np.diff(paths.rows, prepend=-1))
    x, y = np.full((2, len(array)), np.nan)
    rows, vertices = paths.rows[first_paths], paths.starts[first_paths]
    x[rows], y[rows] = paths.x[vertices], paths.y[vertices]
    if (is_invalid := _is_no_data(paths.x, paths.y)).any():
        rows = paths.repeat_for_vertices(paths.rows)[is_invalid]
        x[rows] = y[rows] = np.nan
        geometries = Geometries(np.where(np.isnan(x), None, array))  # type: ignore[call-overload]
    return x, y, split_at_antimeridian(geometries, crs)


def has_only_points(array: ObjectArray) -> bool:
    """Return whether each row is missing, empty or a single point."""
    return not _find_non_points(array).any()


def raise_points_required(array: ObjectArray) -> NoReturn:
    """Reject the geometries of a call that counts points."""
    non_points = array[_find_non_points(array)]
    type_names = sorted({geometry.geom_type for geometry in non_points})
    raise InputError(
        "The layer must contain points for this call, but has "
        f"{format_count(len(non_points), 'row')} of {', '.join(type_names)}. Convert geometries "
        "to points with layer.centroid or layer.representative_point(), or split MultiPoints with "
        "layer.explode()."
    )


def _extract_xy(geometries: ObjectArray) -> tuple[FloatArray, FloatArray] | None:
    """Return the x and y of points, or None if any row has another geometry."""
    x, y = np.empty(len(geometries)), np.empty(len(geometries))
    needs_check = np.empty(len(geometries), np.bool_)

    def extract_chunk(rows: slice) -> None:
        chunk = geometries[rows]
        x[rows], y[rows] = shapely.bounds(chunk).T[:2]  # shapely's fastest access to x and y
        is_other_type = shapely.get_type_id(chunk) != _POINT_TYPE_ID
        needs_check[rows] = is_other_type | _is_no_data(x[rows], y[rows])

    run_chunks(extract_chunk, len(geometries), chunk_rows=16_384)
    indices = np.flatnonzero(needs_check)
    if not has_only_points(geometries[indices]):
        return None
    is_multipoint = shapely.get_type_id(geometries[indices]) == shapely.GeometryType.MULTIPOINT
    points = np.where(is_multipoint, shapely.get_geometry(geometries[indices], 0), np.array(None))
    point_x, point_y = shapely.get_x(points), shapely.get_y(points)
    x[indices], y[indices] = np.where(_is_no_data(point_x, point_y), np.nan, [point_x, point_y])
    return x, y


def _is_no_data(x: FloatArray, y: FloatArray) -> BoolArray:
    """Return the mask of the points with a NaN, an infinity or a no-data marker."""
    return ~((np.abs(x) < NO_DATA_THRESHOLD) & (np.abs(y) < NO_DATA_THRESHOLD))


def _find_non_points(geometries: ObjectArray) -> BoolArray:
    """Return the mask of the geometries that are not missing, empty or a single point."""
    type_ids = shapely.get_type_id(geometries)
    is_non_point = type_ids > _POINT_TYPE_ID
    others = geometries[is_non_point]
    is_single = type_ids[is_non_point] == shapely.GeometryType.MULTIPOINT
    is_single &= shapely.get_num_geometries(others) == 1
    is_non_point[is_non_point] = ~(is_single | shapely.is_empty(others))
    return np.asarray(is_non_point)


def check_lonlat(bounds: Bounds, degrees_per_unit: float) -> None:
    """Reject coordinates that are outside the range of longitude and latitude."""
    west, south, east, north = (bound * degrees_per_unit for bound in bounds)
    max_longitude, max_latitude = max(-west, east), max(-south, north)
    # Rounding errors can put a coordinate slightly beyond its limit.
    if max_longitude <= 360 + 1e-9 and max_latitude <= 90 + 1e-11:
        return
    if max_longitude <= 90 and max_latitude <= 360:
        hint = (
            "If x and y are swapped, build the points with longitude first. Otherwise drop the "
            "rows that are out of range."
        )
    elif max(max_longitude, max_latitude) > 1000:
        hint = (
            "If these are projected coordinates, set the correct CRS with "
            "layer.set_crs(..., allow_override=True). Otherwise drop the rows that are out of "
            "range."
        )
    else:
        hint = "Drop or correct the rows that are out of range."
    raise InputError(
        f"The layer's CRS is in longitude and latitude, but x ranges from {bounds[0]:.10g} to "
        f"{bounds[2]:.10g} and y from {bounds[1]:.10g} to {bounds[3]:.10g}. The limit is 90 "
        f"degrees for latitude and 360 for longitude. {hint}"
    )
