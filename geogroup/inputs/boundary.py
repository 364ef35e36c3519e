"""Parsing of polygon arguments: ``clip``, ``study_area`` and ``polygons``."""

from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import shapely
from pyproj import CRS

from geogroup.algorithms.arrays.types import ObjectArray
from geogroup.crs.definitions import get_horizontal_crs, get_unit, order_bounds
from geogroup.crs.polygons import dissolve_polygons, find_valid_geometries, map_in_threads
from geogroup.errors import InputError, format_count, format_value
from geogroup.inputs.frames import to_geodataframe
from geogroup.inputs.options import is_finite_number


class Boundary(NamedTuple):
    """Valid polygons, which may overlap, in a horizontal CRS."""

    polygons: ObjectArray
    crs: CRS | None
    parameter: str = "clip"  # for error messages


def parse_boundary(clip: Any, layer_crs: CRS | None, parameter: str = "clip") -> Boundary | None:
    """Parse a polygon layer in any CRS, or geometries or a bounding box in ``layer_crs``."""
    if clip is None:
        return None
    layer_crs = get_horizontal_crs(layer_crs)
    geometries, crs = _parse_geometries(clip, layer_crs, parameter)
    if (crs is None) != (layer_crs is None):
        without_crs, with_crs = (
            (parameter, "the layer") if crs is None else ("The layer", parameter)
        )
        raise InputError(
            f"{without_crs} has no CRS, but {with_crs} has one. Set it with .set_crs(...)."
        )
    polygons = _extract_valid_polygons(geometries)
    if len(polygons) == 0:
        raise InputError(
            f"{parameter} contains no polygon with a positive area. Use a polygon layer, or buffer "
            "its points or lines."
        )
    _check_latitudes(polygons, crs, parameter)
    return Boundary(polygons, crs, parameter)


def parse_zones(zones: gpd.GeoDataFrame) -> ObjectArray:
    """Return a valid polygon for each row, which is empty if the row has none."""
    polygons = np.array(zones.geometry.array)
    polygons[shapely.is_missing(polygons) | shapely.is_empty(polygons)] = shapely.Polygon()
    if other_count := int((shapely.get_dimensions(polygons) < 2).sum()):
        raise InputError(
            f"polygons has points or lines in {format_count(other_count, 'row')}. Call "
            "points.group.count_in_polygons(polygons) with a polygon layer, or buffer those rows."
        )
    if len(polygons) == 0:
        raise InputError("polygons has no rows. Use a layer with at least one polygon.")
    _check_latitudes(polygons, get_horizontal_crs(zones.crs), "polygons")
    # These are copies, so preparing them does not modify the caller's geometries.
    polygons = shapely.force_2d(polygons)
    polygons = map_in_threads(_repair_geometries, polygons, chunk_size=len(polygons) // 64 + 1)
    is_collection = shapely.get_type_id(polygons) == shapely.GeometryType.GEOMETRYCOLLECTION
    polygons[is_collection] = dissolve_polygons(
        polygons[is_collection], np.arange(is_collection.sum()), int(is_collection.sum())
    )
    polygons[shapely.area(polygons) == 0] = shapely.Polygon()
    return polygons


def _parse_geometries(
    clip: Any, layer_crs: CRS | None, parameter: str
) -> tuple[ObjectArray, CRS | None]:
    """Return the geometries of ``clip`` and their horizontal CRS."""
    if isinstance(clip, gpd.GeoDataFrame | gpd.GeoSeries):
        return np.asarray(to_geodataframe(clip).geometry.array), get_horizontal_crs(clip.crs)
    items = list(clip) if isinstance(clip, list | tuple | np.ndarray) else [clip]
    if all(isinstance(item, shapely.Geometry) for item in items):
        return np.array(items, object), layer_crs
    if len(items) == 4 and all(map(is_finite_number, items)):
        return np.array([_parse_box(items, layer_crs, parameter)]), layer_crs
    raise InputError(
        f"{parameter}={format_value(clip)} is not a boundary. Use a polygon layer, a shapely "
        "polygon, or a box (west, south, east, north) in the layer's CRS."
    )


def _parse_box(bounds: list[float], crs: CRS | None, parameter: str) -> Any:
    """Return the box. In a geographic CRS, west > east crosses the antimeridian, as in GeoJSON."""
    west, south, east, north = order_bounds(bounds, crs)
    if west > east and (degrees_per_unit := get_unit(crs).degrees):
        east += 360 / degrees_per_unit
    if west > east or south > north:
        raise InputError(
            f"{parameter}={format_value(bounds)} has its bounds out of order. "
            "Use (west, south, east, north)."
        )
    return shapely.box(*order_bounds((west, south, east, north), crs))


def _extract_valid_polygons(geometries: ObjectArray) -> ObjectArray:
    """Repair the geometries, and return their 2D parts that have a positive area."""
    # A GeometryCollection can contain a MultiPolygon.
    parts = shapely.get_parts(shapely.get_parts(shapely.force_2d(geometries)))
    parts = map_in_threads(_repair_geometries, parts, chunk_size=len(parts) // 64 + 1)
    parts = shapely.get_parts(shapely.get_parts(parts))
    return parts[shapely.area(parts) > 0]


def _repair_geometries(geometries: ObjectArray) -> ObjectArray:
    is_invalid = ~find_valid_geometries(geometries)
    repaired = geometries.copy()
    repaired[is_invalid] = shapely.make_valid(geometries[is_invalid], method="structure")
    return repaired


def _check_latitudes(polygons: ObjectArray, crs: CRS | None, parameter: str) -> None:
    _, south, _, north = order_bounds(shapely.total_bounds(polygons), crs)
    extreme_y = max(south, north, key=abs)
    if (degrees_per_unit := get_unit(crs).degrees) and abs(extreme_y) * degrees_per_unit > 90.001:
        raise InputError(
            f"{parameter} extends to y = {extreme_y:.10g}, which is not a valid latitude. Pass it "
            "as a GeoSeries with its CRS set, and with longitude as x."
        )
