"""The domain of a projection, and polygons that cross its boundary.

The domain is the set of x and y that have a longitude and latitude. Its boundary includes the
antimeridian, which is opposite the central meridian, and any interruptions.
"""

import functools
from typing import Any

import numpy as np
import shapely

from geogroup.algorithms.arrays.groups import concatenate_ranges
from geogroup.algorithms.arrays.types import BoolArray, Bounds, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.geometry.rings import compute_circle_offsets
from geogroup.crs.distortion import sample_bounds
from geogroup.crs.georeference import Georeference
from geogroup.crs.points import MAX_COORDINATE_METERS, Points
from geogroup.crs.polygons import collect_polygons, get_polygon_parts, make_valid_polygon, to_rings
from geogroup.errors import InputError, format_count

# Splitting leaves slivers below this fraction of the area where a ring only touches the boundary.
_MAX_SLIVER_FRACTION = 1e-7
_BOUNDARY_SEGMENT_DEGREES = 0.1
_INSET_DEGREES = 5e-10
_MAX_PARALLELS = 1000
_BOUNDARY_TOLERANCE_DEGREES = 1e-4
# Of the strip that is removed from the domain along an interruption.
_INTERRUPTION_HALF_WIDTH_DEGREES = 2e-9
# At this latitude, Goode's projection changes from the sinusoidal to Mollweide's.
_HOMOLOSINE_LATITUDE = 40 + 44 / 60 + 11.8 / 3600


def get_domain_polygon(georeference: Georeference) -> Any:
    """Return the domain in x and y, as a new polygon that the caller may prepare."""
    return shapely.from_wkb(_compute_domain_wkb(georeference))


@functools.lru_cache(maxsize=8)
def _compute_domain_wkb(georeference: Georeference) -> bytes:
    if georeference.min_longitude is None:
        vertices = _find_boundary_vertices(georeference)
    else:
        lonlat_domain = _build_lonlat_domain(georeference)
        vertices = _project_vertices(shapely.get_coordinates(lonlat_domain), georeference)
    return bytes(shapely.simplify(make_valid_polygon(vertices), 0).wkb)


def clip_to_domain(polygons: ObjectArray, georeference: Georeference) -> ObjectArray:
    """Intersect polygons with the domain, which excludes the gaps at interruptions."""
    if georeference.is_lonlat:
        return polygons
    if (
        not georeference.interruptions
        and georeference.is_in_domain(*shapely.get_coordinates(polygons).T).all()
    ):
        return polygons
    domain = get_domain_polygon(georeference)
    shapely.prepare(domain)
    needs_clip = ~shapely.covers(domain, polygons)
    if georeference.interruptions and needs_clip.any():
        domain = _build_refined_domain(georeference, polygons[needs_clip])
    clipped = polygons.copy()
    clipped[needs_clip] = collect_polygons(shapely.intersection(polygons[needs_clip], domain))
    return clipped


def _build_refined_domain(georeference: Georeference, polygons: ObjectArray) -> Any:
    """Return the domain polygon with additional vertices at the latitudes of those of ``polygons``.

    Between its vertices, the domain polygon is several metres inside the exact boundary.
    """
    _, latitudes = georeference.to_lonlat(*shapely.get_coordinates(polygons).T)
    latitudes = np.unique(latitudes[np.isfinite(latitudes)].round(6))
    stride = len(latitudes) // _MAX_PARALLELS + 1
    lonlat_domain = _insert_parallels(_build_lonlat_domain(georeference), latitudes[::stride])
    vertices = _project_vertices(shapely.get_coordinates(lonlat_domain), georeference)
    return make_valid_polygon(vertices)


def is_box_in_domain(bounds: Bounds, georeference: Georeference) -> bool:
    """Return whether every point within ``bounds`` has a longitude and latitude."""
    if not georeference.is_in_domain(*sample_bounds(bounds)).all():
        return False
    if not georeference.interruptions:
        return True
    return bool(get_domain_polygon(georeference).covers(shapely.box(*bounds)))


def check_antipode_not_enclosed(polygons: ObjectArray, georeference: Georeference) -> None:
    """Reject polygons around the antipode of an azimuthal projection's centre.

    The projected ring of such a polygon encloses its complement.
    """
    if georeference.min_longitude is not None:
        return
    center = _estimate_domain_center(georeference)
    for polygon in polygons[shapely.intersects_xy(polygons, *center)]:
        points = np.vstack([center, shapely.get_coordinates(polygon)])
        xyz = np.column_stack(georeference.to_xyz(*points.T))
        is_in_opposite_hemisphere = xyz[1:] @ xyz[0] < 0
        if is_in_opposite_hemisphere.all():
            raise InputError(
                f"A polygon encloses the antipode of the centre of {georeference.crs.name}, so "
                "that CRS cannot represent it. Reproject the layer first, such as with "
                "layer.to_crs(4326)."
            )


def _estimate_domain_center(georeference: Georeference) -> FloatArray:
    return np.nanmedian(georeference.from_lonlat(*sample_bounds((-170, -80, 170, 80))), axis=1)


def _find_boundary_vertices(georeference: Georeference) -> FloatArray:
    """Find the boundary of a domain that has no antimeridian, by bisection along rays."""
    center = _estimate_domain_center(georeference)
    max_radius = MAX_COORDINATE_METERS * georeference.units_per_meter
    rays = compute_circle_offsets(np.array([max_radius]), 3600)
    fractions = np.zeros((len(rays), 1))
    for step in 0.5 ** np.arange(1, 28):
        candidates = center + (fractions + step) * rays
        fractions += step * georeference.is_in_domain(*candidates.T)[:, None]
    return center + fractions * rays


def split_at_antimeridian(points: FloatArray, georeference: Georeference) -> Any:
    """Return the valid geometry inside the ring ``points``, which may cross the antimeridian."""
    if len(points) < 4:
        return shapely.Polygon()
    if georeference.min_longitude is None:
        return make_valid_polygon(points)
    lon, lat = georeference.to_map_lonlat(*points.T)
    is_finite = np.isfinite(lon)
    points, lon, lat = points[is_finite], lon[is_finite], lat[is_finite]
    # Adjacent polygons need bit-identical vertices, so existing ones keep their x and y.
    original_points = dict(zip(zip(lon, lat, strict=True), points, strict=True))

    def project_part(part: Any) -> Any:
        lonlat = shapely.get_coordinates(part.exterior)
        pairs = zip(lonlat, _project_vertices(lonlat, georeference), strict=True)
        vertices = [original_points.get(tuple(location), xy) for location, xy in pairs]
        return make_valid_polygon(np.array(vertices).reshape(-1, 2))

    parts = _split_lonlat_ring(lon, lat, _build_lonlat_domain(georeference))
    return shapely.union_all([project_part(part) for part in parts])


def _build_lonlat_domain(georeference: Georeference) -> Any:
    """Return the domain as a polygon in degrees, densified if it will be projected."""
    west = georeference.min_longitude or 0.0
    domain = shapely.box(west, -90, west + 360, 90)
    half_width = _INTERRUPTION_HALF_WIDTH_DEGREES
    for meridian, pole_latitude in georeference.interruptions:
        domain -= shapely.box(meridian - half_width, 0, meridian + half_width, pole_latitude)
    if georeference.interruptions:
        # The boundary has a concave corner at this latitude, and a chord across it is outside.
        domain = _insert_parallels(domain, np.array([-_HOMOLOSINE_LATITUDE, _HOMOLOSINE_LATITUDE]))
    if georeference.is_lonlat:
        return domain
    return shapely.segmentize(domain, _BOUNDARY_SEGMENT_DEGREES)


def _insert_parallels(lonlat_domain: Any, latitudes: FloatArray) -> Any:
    """Add a vertex wherever the exterior ring crosses one of the sorted ``latitudes``."""
    rings = to_rings(np.array([lonlat_domain.exterior]))
    lon, lat = rings.points.T
    starts = np.searchsorted(latitudes, np.minimum(lat[:-1], lat[1:]), "right")
    stops = np.searchsorted(latitudes, np.maximum(lat[:-1], lat[1:]))
    counts = np.maximum(stops - starts, 0)
    edges = np.repeat(np.arange(len(starts)), counts)
    new_lat = latitudes[concatenate_ranges(starts, counts)]
    new_points = np.column_stack([lon[edges], new_lat])
    rings = rings.insert_vertices(edges, new_points, np.abs(new_lat - lat[edges]))
    return shapely.Polygon(rings.points)


def _project_vertices(lonlat: FloatArray, georeference: Georeference) -> FloatArray:
    lon, lat = lonlat.T
    west = georeference.min_longitude
    if not georeference.is_lonlat and west is not None:
        # Exactly on the boundary, PROJ can return the opposite side, or a point with no inverse.
        lon = np.clip(lon, west + _INSET_DEGREES, west + 360 - _INSET_DEGREES)
        lat = np.clip(lat, -90 + _INSET_DEGREES, 90 - _INSET_DEGREES)
    return np.column_stack(georeference.from_lonlat(lon, lat))


def _split_lonlat_ring(lon: FloatArray, lat: FloatArray, lonlat_domain: Any) -> ObjectArray:
    """Unwrap a ring's longitudes, close it over any pole inside it, and clip it to the domain."""
    # Start at the vertex nearest to a pole, since its meridian to the pole crosses no edge.
    order = np.roll(np.arange(len(lon)), -np.abs(lat).argmax())
    order = np.append(order, order[0])
    lon, lat = lon[order], lat[order]
    # The multiple of 360 degrees that makes each longitude continuous with the previous one.
    periods = np.append(0, np.cumsum(-np.round(np.diff(lon) / 360)))
    if periods[-1] != 0:
        signed_area = np.sum(np.diff(lon + 360 * periods) * lat[1:])
        pole_latitude = np.copysign(90, periods[-1] * signed_area)
        lon = np.append(lon, lon[[0, 0]])
        lat = np.append(lat, [pole_latitude, pole_latitude])
        periods = np.append(periods, [periods[-1], 0])

    clipped_parts: list[Any] = []
    for period in np.unique(periods):
        unwrapped = make_valid_polygon(np.column_stack([lon + 360 * (periods - period), lat]))
        clipped_parts.extend(get_polygon_parts(unwrapped & lonlat_domain))
    parts = get_polygon_parts(shapely.union_all(clipped_parts))
    areas = shapely.area(parts)
    return parts[areas > _MAX_SLIVER_FRACTION * areas.sum()]


def is_on_domain_boundary(
    georeference: Georeference,
    x: FloatArray,
    y: FloatArray,
    tolerance_degrees: float = _BOUNDARY_TOLERANCE_DEGREES,
) -> BoolArray:
    """Return whether each point is within ``tolerance_degrees`` of where polygons are split.

    That is the antimeridian, a pole or an interruption. A projection without an antimeridian splits
    no polygons, so the result is all false.
    """
    if georeference.min_longitude is None:
        return np.zeros(len(x), np.bool_)
    lon, lat = georeference.to_map_lonlat(x, y)
    distances = np.minimum(180 - np.abs(lon - georeference.min_longitude - 180), 90 - np.abs(lat))
    for meridian, pole_latitude in georeference.interruptions:
        is_in_hemisphere = lat * pole_latitude > 0
        distances = np.where(
            is_in_hemisphere, np.minimum(distances, np.abs(lon - meridian)), distances
        )
    # NaN gives true, because the inverse projection can fail exactly on the boundary.
    return ~(distances >= tolerance_degrees)


def find_points_outside_domain(points: Points, georeference: Georeference) -> IntArray:
    """Return the indices of the points that have no inverse projection."""
    if georeference.is_lonlat or georeference.is_in_domain(*sample_bounds(points.bounds)).all():
        return np.empty(0, np.int64)
    max_coordinate = MAX_COORDINATE_METERS * georeference.units_per_meter
    vertices = points.get_vertices()
    is_out_of_range = np.hypot(vertices.x, vertices.y) > max_coordinate
    lon, _ = georeference.to_lonlat(vertices.x, vertices.y)
    indices = np.flatnonzero(is_out_of_range | np.isnan(lon))
    if points.geometries is None:
        return indices
    paths = points.geometries.paths
    return np.unique(paths.repeat_for_vertices(paths.rows)[indices])


def check_points_in_domain(points: Points, georeference: Georeference) -> None:
    """Reject points that have no inverse projection."""
    indices = find_points_outside_domain(points, georeference)
    if len(indices):
        x, y = points.x[indices[0]], points.y[indices[0]]
        raise InputError(
            f"The layer has {format_count(points.count_rows(indices), 'row')} outside the domain "
            f"of the CRS {georeference.crs.name}, such as ({x:.10g}, {y:.10g}). Drop such rows, or "
            "set the correct CRS with layer.set_crs(..., allow_override=True)."
        )
