"""Areas on the ellipsoid, in square metres."""

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import FloatArray, ObjectArray
from geogroup.algorithms.geometry.rings import Rings, run_ring_batches
from geogroup.crs.domain import clip_to_domain, get_domain_polygon
from geogroup.crs.georeference import Georeference
from geogroup.crs.points import MAX_COORDINATE_METERS
from geogroup.crs.polygons import to_rings

# Up to this length, an edge that is straight in the CRS deviates negligibly from a geodesic.
_MAX_EDGE_METERS = 10_000
_MAX_BISECTIONS = 10


def measure_ring_areas(
    georeference: Georeference, rings: Rings, has_straight_edges: bool
) -> FloatArray:
    """Return the area of each ring.

    With ``has_straight_edges``, edges are straight lines in the CRS. Otherwise they are geodesics.
    """
    areas = np.empty(rings.ring_indices.max(initial=-1) + 1)
    max_edge_length = _MAX_EDGE_METERS * georeference.units_per_meter

    def measure_batch(batch_rings: Rings, batch: slice) -> None:
        if has_straight_edges:
            batch_rings = _bisect_long_edges(batch_rings, max_edge_length)
        lon, lat = georeference.to_lonlat(*batch_rings.points.T)
        areas[batch] = georeference.ellipsoid.measure_ring_areas(lon, lat, batch_rings.ring_indices)

    run_ring_batches(measure_batch, rings)
    return areas


def _bisect_long_edges(rings: Rings, max_length: float) -> Rings:
    for _ in range(_MAX_BISECTIONS):
        vectors = np.diff(rings.points, axis=0)
        is_long = np.einsum("ij,ij->i", vectors, vectors) > max_length**2
        long_edges = np.flatnonzero(is_long & (rings.ring_indices[:-1] == rings.ring_indices[1:]))
        if len(long_edges) == 0:
            break
        rings = rings.bisect_edges(long_edges)
    return rings


def measure_polygon_areas(
    georeference: Georeference, polygons: ObjectArray, has_straight_edges: bool
) -> FloatArray:
    """Return the areas of polygons and multipolygons that are each smaller than a hemisphere."""
    parts, polygon_indices = shapely.get_parts(polygons, return_index=True)
    rings, part_indices = shapely.get_rings(parts, return_index=True)
    ring_areas = measure_ring_areas(georeference, to_rings(rings), has_straight_edges)
    is_shell = np.diff(part_indices, prepend=-1) > 0
    signed_areas = np.where(is_shell, ring_areas, -ring_areas)
    areas = np.bincount(polygon_indices[part_indices], signed_areas, len(polygons))
    return areas.astype(np.float64)


def measure_map_areas(
    georeference: Georeference, polygons: ObjectArray, can_exceed_domain: bool
) -> FloatArray:
    """Return the areas of polygons of any size, whose edges are straight lines in the CRS.

    A polygon that extends outside the projection's domain gets NaN or, with ``can_exceed_domain``,
    the area of its intersection with the domain.
    """
    if georeference.interruptions and len(polygons):
        polygons = clip_to_domain(polygons, georeference)
    min_x, min_y, max_x, max_y = shapely.bounds(polygons).T
    widths = max_x - min_x
    heights = max_y - min_y
    # In every common projection, a hemisphere's width and height both exceed the planet's radius.
    radius = georeference.ellipsoid.mean_radius * georeference.units_per_meter
    max_coordinate = MAX_COORDINATE_METERS * georeference.units_per_meter
    needs_split = np.minimum(widths, heights) > radius
    needs_split &= can_exceed_domain | (np.maximum(widths, heights) < max_coordinate)
    areas = np.zeros(len(polygons))
    areas[~needs_split] = measure_polygon_areas(
        georeference, polygons[~needs_split], has_straight_edges=True
    )
    if can_exceed_domain:
        needs_split |= np.isnan(areas)  # a vertex is outside the domain
    if needs_split.any():
        areas[needs_split] = _measure_by_quadrant(georeference, polygons[needs_split])
    return areas


def _measure_by_quadrant(georeference: Georeference, polygons: ObjectArray) -> FloatArray:
    """Clip polygons to the domain and sum their quadrants, each smaller than a hemisphere."""
    if not georeference.is_lonlat:
        polygons = shapely.intersection(polygons, get_domain_polygon(georeference))
    min_x, min_y, max_x, max_y = shapely.bounds(polygons).T
    x = (min_x, (min_x + max_x) / 2, max_x)
    y = (min_y, (min_y + max_y) / 2, max_y)
    quadrants = [shapely.box(x[i], y[j], x[i + 1], y[j + 1]) for i in (0, 1) for j in (0, 1)]
    quadrant_areas = [
        measure_polygon_areas(
            georeference, shapely.intersection(polygons, box), has_straight_edges=True
        )
        for box in quadrants
    ]
    return np.sum(quadrant_areas, axis=0)
