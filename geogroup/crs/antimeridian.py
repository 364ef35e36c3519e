"""Splits the geometries that cross the antimeridian of their CRS."""

from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from pyproj import CRS

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.crs.definitions import get_unit
from geogroup.crs.geometries import Geometries
from geogroup.crs.georeference import get_georeference

# An edge that spans more longitude, but less than 360 degrees, crosses the antimeridian instead.
_MAX_EDGE_DEGREES = 330
_MIN_JUMP_METERS = 1e6  # of such an edge in a projection


def split_at_antimeridian(geometries: Geometries, crs: CRS | None) -> Geometries:
    """Split geometries whose longitudes jump by nearly 360 degrees, as ``to_crs`` leaves them."""
    paths, unit = geometries.paths, get_unit(crs)
    if crs is None or not (unit.degrees or unit.meters):
        return geometries
    min_step = (
        _MAX_EDGE_DEGREES / unit.degrees if unit.degrees else _MIN_JUMP_METERS / (unit.meters or 1)
    )
    if len(paths.x) == 0 or max(np.ptp(paths.x), np.ptp(paths.y)) < min_step:
        return geometries
    steps = np.maximum(np.abs(np.diff(paths.x)), np.abs(np.diff(paths.y)))
    edges = np.flatnonzero((steps > min_step) & paths.mark_edges()[:-1])
    georeference = get_georeference(crs) if len(edges) else None
    if georeference is None or (west := georeference.min_longitude) is None:
        return geometries
    if georeference.is_lonlat and georeference.to_lonlat(paths.x, paths.y)[0].max() > 180 + 1e-6:
        georeference = replace(georeference, min_longitude=(west := 0.0))
    (lon, lat), (next_lon, _) = (
        georeference.to_map_lonlat(paths.x[ends], paths.y[ends]) for ends in (edges, edges + 1)
    )
    steps = np.abs(next_lon - lon)
    edges = edges[(steps > _MAX_EDGE_DEGREES) & (steps < 360 - 1e-6) & (np.abs(lat) < 90 - 1e-6)]
    # A projection can put a longitude that is exactly on its antimeridian on either side.
    limits = (west, west + 360) if georeference.is_lonlat else (west + 1e-9, west + 360 - 1e-9)

    def convert_from_lonlat(lon: FloatArray, lat: FloatArray) -> tuple[FloatArray, FloatArray]:
        return georeference.from_lonlat(lon.clip(*limits), lat)

    array = geometries.array.copy()
    for row in np.unique(paths.repeat_for_vertices(paths.rows)[edges]):
        lonlat = shapely.transform(array[row], georeference.to_map_lonlat, interleaved=False)
        array[row] = shapely.transform(
            _split_geometry(lonlat, west), convert_from_lonlat, interleaved=False
        )
    return Geometries(array) if len(edges) else geometries


def _split_geometry(geometry: Any, west: float) -> Any:
    """Return ``geometry``, with longitude first, within 360 degrees east of ``west``."""
    if geometry.is_empty or geometry.geom_type == "Point":
        return geometry
    if hasattr(geometry, "geoms"):
        return shapely.union_all([_split_geometry(part, west) for part in geometry.geoms])
    if geometry.geom_type != "Polygon":
        return _wrap_geometry(shapely.LineString(_unwrap_path(geometry)), west)
    polygons = []
    for ring in shapely.get_rings(geometry):
        points = _unwrap_path(ring)
        if abs(points[-1, 0] - points[0, 0]) > 180:  # the ring encircles a pole
            pole = np.copysign(90, points[:, 1].mean())
            points = np.vstack([points, (points[-1, 0], pole), (points[0, 0], pole)])
        polygons.append(_wrap_geometry(shapely.make_valid(shapely.Polygon(points)), west))
    return shapely.difference(polygons[0], shapely.union_all(polygons[1:]))


def _unwrap_path(path: Any) -> Any:
    points = shapely.get_coordinates(path)
    points[:, 0] = np.unwrap(points[:, 0], _MAX_EDGE_DEGREES, period=360)
    return points


def _wrap_geometry(geometry: Any, west: float) -> Any:
    domain = shapely.box(west, -180, west + 360, 180)
    copies = [
        shapely.transform(geometry, lambda xy, shift=shift: xy + np.array([shift, 0]))
        for shift in (-360, 0, 360)
    ]
    return shapely.union_all(shapely.intersection(shapely.make_valid(copies), domain))
