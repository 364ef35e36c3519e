"""The conversion of a ``clip`` boundary in any CRS to one geometry in the layer's CRS."""

from typing import Any

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import FloatArray, IntArray, ObjectArray
from geogroup.algorithms.arrays.vectors import normalize_vectors
from geogroup.crs import distortion
from geogroup.crs.definitions import order_bounds
from geogroup.crs.georeference import Georeference, get_georeference
from geogroup.crs.points import Points
from geogroup.crs.polygon_reprojection import reproject_polygons
from geogroup.crs.polygons import collect_polygons, union_polygons
from geogroup.crs.reprojection import create_reprojection
from geogroup.errors import InputError
from geogroup.inputs.boundary import Boundary

# An edge is straight in the boundary's CRS. It is densified to a tolerance of 1 m, or of this
# fraction of its polygon's size if that is smaller.
_RELATIVE_TOLERANCE = 5e-4
# A larger scale error indicates that a location is near a singularity of the projection.
_MAX_SCALE_ERROR = 10
_TILE_DEGREES = 5
_METERS_PER_DEGREE = 111e3


def build_clip_region(boundary: Boundary, points: Points, georeference: Georeference | None) -> Any:
    """Return ``boundary`` as one valid geometry, limited to the domain of the layer's CRS."""
    polygons = boundary.polygons
    source = None if boundary.crs is None else get_georeference(boundary.crs)
    if georeference is not None and source is not None and boundary.crs != georeference.crs:
        polygons, source = _crop_to_domain(polygons, source, georeference, points)
        polygons = _reproject_boundary(polygons, source, georeference)
    elif boundary.crs != points.crs:
        raise InputError(
            f"{boundary.parameter} cannot be transformed from its CRS "
            f"({getattr(boundary.crs, 'name', 'not set')}) to the layer's "
            f"({getattr(points.crs, 'name', 'not set')}). Use one CRS for both."
        )
    elif (
        georeference is not None
        and georeference.is_lonlat
        and georeference.min_longitude is not None
    ):
        polygons = _wrap_polygons(polygons, georeference.min_longitude, georeference)
    return union_polygons(polygons)


def _crop_to_domain(
    polygons: ObjectArray, source: Georeference, target: Georeference, points: Points
) -> tuple[ObjectArray, Georeference]:
    """Crop ``polygons`` to a spherical cap around ``points`` in which ``target`` is well behaved.

    A ring around a singularity of a regional projection, such as the far pole of a conic one,
    would exchange its interior and exterior. Return the polygons and their georeference, which is
    ``source`` or its geodetic CRS.
    """
    if target.is_lonlat:
        return polygons, source
    tile_centers = np.mgrid[-180:180:_TILE_DEGREES, -90:90:_TILE_DEGREES] + _TILE_DEGREES / 2
    tile_lon, tile_lat = tile_centers.reshape(2, -1)
    # All longitudes here are from the prime meridian of source, which can differ from target's.
    geodetic = get_georeference(source.geodetic_crs)
    assert geodetic is not None
    reprojection = create_reprojection(geodetic.crs, target, argument="clip")
    tile_x, tile_y = reprojection.to_source(*geodetic.from_lonlat(tile_lon, tile_lat))
    is_usable = distortion.compute_scale_error(target, tile_x, tile_y) < _MAX_SCALE_ERROR
    is_world_map = target.min_longitude is not None and is_usable[np.abs(tile_lat) < 80].all()
    if is_world_map:
        return polygons, source

    median_x, median_y = (
        np.median(axis, keepdims=True) if len(axis) else np.zeros(1)
        for axis in (points.x, points.y)
    )
    center_lon, center_lat = geodetic.to_lonlat(*reprojection.to_target(median_x, median_y))
    (center,) = _to_unit_vectors(center_lon, center_lat, target)
    if not np.isfinite(center).all():
        return polygons, source
    tile_cosines = _to_unit_vectors(tile_lon, tile_lat, target) @ center
    tile_angles = np.degrees(np.arccos(np.clip(tile_cosines, -1, 1)))
    cap_angle = max(tile_angles[~is_usable].min(initial=180) - 2 * _TILE_DEGREES, 2 * _TILE_DEGREES)
    vertices = _to_unit_vectors(*source.to_lonlat(*shapely.get_coordinates(polygons).T), target)
    width = np.ptp(order_bounds(shapely.total_bounds(polygons), source.crs)[::2])
    is_narrow = width < 90 * _METERS_PER_DEGREE * source.units_per_meter
    if is_narrow and (vertices @ center > np.cos(np.radians(cap_angle))).all():
        return polygons, source

    if not source.is_lonlat:
        polygons = _reproject_boundary(polygons, source, geodetic)
        source = geodetic
    is_in_cap = tile_angles < cap_angle
    # An antimeridian opposite the centre reconnects a boundary that was split at 180 degrees.
    min_longitude = _TILE_DEGREES * round(center_lon[0] / _TILE_DEGREES) - 180
    cap_lon = (tile_lon[is_in_cap] - min_longitude) % 360 + min_longitude
    cap = _dissolve_tiles(cap_lon, tile_lat[is_in_cap], source)
    region = union_polygons(_wrap_polygons(polygons, min_longitude, source))
    return shapely.get_parts(collect_polygons(np.array([region & cap]))), source


def _to_unit_vectors(lon: FloatArray, lat: FloatArray, georeference: Georeference) -> FloatArray:
    """Return the geocentric direction of each location."""
    return normalize_vectors(np.column_stack(georeference.ellipsoid.to_xyz(lon, lat)))


def _dissolve_tiles(lon: FloatArray, lat: FloatArray, georeference: Georeference) -> Any:
    """Return the union, in a geographic CRS, of the tiles with these centres in degrees."""
    half_side = _TILE_DEGREES / 2
    lonlat_bounds = (lon - half_side, lat - half_side, lon + half_side, lat + half_side)
    bounds = np.array(order_bounds(lonlat_bounds, georeference.crs))
    return shapely.union_all(shapely.box(*(bounds / georeference.degrees_per_angle)))


def _reproject_boundary(
    polygons: ObjectArray, source: Georeference, target: Georeference
) -> ObjectArray:
    """Densify the non-empty ``polygons``, and transform them from ``source`` to ``target``."""
    polygons = polygons[~shapely.is_empty(polygons)]
    if len(polygons) == 0:
        return polygons
    # Its direction is the reverse: from the layer's CRS to the boundary's.
    reprojection = create_reprojection(source.crs, target, argument="clip")
    west, south, east, north = shapely.bounds(polygons).T
    sizes = np.maximum(east - west, north - south)
    tolerances = np.minimum(_RELATIVE_TOLERANCE * sizes, source.units_per_meter)

    def transform_forward(points: FloatArray, _: IntArray) -> FloatArray:
        return np.column_stack(reprojection.to_source(*points.T))

    def transform_inverse(points: FloatArray, polygon_indices: IntArray) -> FloatArray:
        x, y = reprojection.to_target(*points.T)
        if source.is_lonlat:  # use the longitude range of each point's polygon
            period = 360 / source.degrees_per_angle
            lon, lat = source.order_axes(x, y)
            center_lon, _ = source.order_axes((west + east) / 2, (south + north) / 2)
            lon = lon - period * np.round((lon - center_lon[polygon_indices]) / period)
            x, y = source.order_axes(lon, lat)
        return np.column_stack([x, y])

    reprojected, _ = reproject_polygons(
        polygons, transform_forward, transform_inverse, tolerances, target, source.units_per_meter
    )
    return reprojected


def _wrap_polygons(
    polygons: ObjectArray, min_longitude: float, georeference: Georeference
) -> ObjectArray:
    """Wrap ``polygons`` in a geographic CRS to the 360 degrees east of ``min_longitude``.

    For example, the layer's longitudes can be from 0 to 360, and the boundary's from -180 to 180.
    """
    west = min_longitude / georeference.degrees_per_angle
    period = 360 / georeference.degrees_per_angle
    min_x, _, max_x, _ = order_bounds(shapely.total_bounds(polygons), georeference.crs)
    if west <= min_x and max_x <= west + period:
        return polygons
    offsets = [georeference.order_axes(shift, 0) for shift in (-period, 0, period)]
    copies = [
        shapely.transform(polygons, lambda xy, offset=offset: xy + offset) for offset in offsets
    ]
    domain = order_bounds((west, -period / 4, west + period, period / 4), georeference.crs)
    return collect_polygons(shapely.intersection(np.concatenate(copies), shapely.box(*domain)))
