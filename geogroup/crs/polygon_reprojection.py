"""Reprojection of polygons to a layer's CRS: densified, split at the antimeridian and valid."""

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.geometry.rings import Rings, RingTransform, densify_rings, run_ring_batches
from geogroup.crs.domain import check_antipode_not_enclosed, split_at_antimeridian
from geogroup.crs.georeference import Georeference
from geogroup.crs.polygons import (
    dissolve_polygons,
    find_valid_geometries,
    get_rounding_margins,
    to_polygons,
    to_rings,
)


def reproject_rings(
    rings: Rings,
    to_layer: RingTransform,
    from_layer: RingTransform,
    tolerance: FloatArray,
    georeference: Georeference,
    units_per_meter: float = 1,
) -> tuple[ObjectArray, BoolArray]:
    """Return a valid polygon in the layer's CRS for each ring, and which were split or repaired.

    ``to_layer`` and ``from_layer`` transform between the coordinates of ``rings`` and the CRS of
    ``georeference``. ``tolerance`` is the maximum deviation of each ring's edges. It is in the unit
    of ``rings``, whose scale is ``units_per_meter``.
    """
    planet_radius = georeference.ellipsoid.mean_radius * units_per_meter
    polygons = np.empty(len(tolerance), object)
    is_repaired = np.empty(len(tolerance), np.bool_)

    def reproject_batch(batch_rings: Rings, batch: slice) -> None:
        # The transforms and the tolerances take the original ring indices.
        batch_rings = Rings(batch_rings.points, batch_rings.ring_indices + batch.start)
        points, ring_indices = densify_rings(
            batch_rings, to_layer, from_layer, tolerance, planet_radius
        )
        polygons[batch], is_repaired[batch] = _to_valid_polygons(
            Rings(points, ring_indices - batch.start), georeference
        )

    run_ring_batches(reproject_batch, rings)
    check_antipode_not_enclosed(polygons, georeference)
    return polygons, is_repaired


def reproject_polygons(
    polygons: ObjectArray,
    to_layer: RingTransform,
    from_layer: RingTransform,
    tolerance: FloatArray,
    georeference: Georeference,
    units_per_meter: float = 1,
) -> tuple[ObjectArray, BoolArray]:
    """Like ``reproject_rings``, for polygons that can have holes and several parts."""
    parts, part_polygons = shapely.get_parts(polygons, return_index=True)
    rings, ring_parts = shapely.get_rings(parts, return_index=True)
    ring_polygons = part_polygons[ring_parts]
    ring_interiors, is_repaired = reproject_rings(
        to_rings(rings),
        lambda points, ring_indices: to_layer(points, ring_polygons[ring_indices]),
        lambda points, ring_indices: from_layer(points, ring_polygons[ring_indices]),
        tolerance[ring_polygons],
        georeference,
        units_per_meter,
    )
    is_shell = np.diff(ring_parts, prepend=-1) > 0
    reprojected = ring_interiors[is_shell]
    if not is_shell.all():
        parts_with_holes, hole_codes = np.unique(ring_parts[~is_shell], return_inverse=True)
        holes = dissolve_polygons(ring_interiors[~is_shell], hole_codes, len(parts_with_holes))
        reprojected[parts_with_holes] = shapely.difference(reprojected[parts_with_holes], holes)
    if len(reprojected) > len(polygons):
        reprojected = dissolve_polygons(reprojected, part_polygons, len(polygons))
    return reprojected, np.bincount(ring_polygons, is_repaired) > 0


def _to_valid_polygons(rings: Rings, georeference: Georeference) -> tuple[ObjectArray, BoolArray]:
    """Return a valid polygon for each ring, and which were split or repaired."""
    points, ring_indices = rings
    is_missing = np.isnan(points[:, 0])
    needs_repair = np.bincount(ring_indices, is_missing) > 0
    if georeference.min_longitude is not None:
        lon, lat = georeference.to_map_lonlat(*points.T)
        edges = rings.find_edges()
        start_lon, end_lon = lon[edges], lon[edges + 1]
        needs_repair[ring_indices[edges[np.abs(end_lon - start_lon) > 180]]] = True
        for meridian, pole_latitude in georeference.interruptions:
            is_crossing = (start_lon - meridian) * (end_lon - meridian) <= 0
            is_in_hemisphere = (
                np.maximum(lat[edges] * pole_latitude, lat[edges + 1] * pole_latitude) > 0
            )
            needs_repair[ring_indices[edges[is_crossing & is_in_hemisphere]]] = True

    polygons = np.empty(len(needs_repair), object)
    polygons[~needs_repair] = to_polygons(rings.select_rings(~needs_repair))
    needs_repair |= ~find_valid_geometries(polygons)
    starts = rings.find_starts()
    for index in np.flatnonzero(needs_repair):
        vertices = slice(starts[index], starts[index + 1])
        finite_points = points[vertices][~is_missing[vertices]]
        polygons[index] = split_at_antimeridian(finite_points, georeference)
    return polygons, needs_repair


def find_uncovered_points(
    polygons: ObjectArray, x: FloatArray, y: FloatArray, polygon_indices: IntArray
) -> BoolArray:
    """Return whether each point ``k`` is outside ``polygons[polygon_indices[k]]``."""
    prepared = polygons[np.unique(polygon_indices)]
    shapely.prepare(prepared)
    is_uncovered = ~shapely.intersects_xy(polygons[polygon_indices], x, y)
    shapely.destroy_prepared(prepared)
    return is_uncovered


def extend_to_cover_points(
    polygons: ObjectArray,
    x: FloatArray,
    y: FloatArray,
    polygon_indices: IntArray,
    georeference: Georeference | None,
) -> None:
    """Extend polygons in place to their points that are slightly outside, as at a domain boundary.

    The first pass adds a convex patch with the point as a vertex, so that it stays in the domain.
    If rounding still excludes the point, the second pass adds a small box around it.
    """
    for is_first_pass in (True, False):
        is_uncovered = find_uncovered_points(polygons, x, y, polygon_indices)
        if not is_uncovered.any():
            return
        points = shapely.points(x[is_uncovered], y[is_uncovered])
        target_indices = polygon_indices[is_uncovered]
        targets = polygons[target_indices]
        distances = shapely.distance(targets, points)
        # Longitude 180 equals -180, so a point can be 360 degrees from the polygon that covers it.
        half_widths = np.where(distances < 0.01 * shapely.length(targets), 3 * distances, 0)
        if georeference is None:
            half_widths += 16 * get_rounding_margins(targets)
        else:
            half_widths += 1e-3 * georeference.units_per_meter
        patches = _build_boxes(x[is_uncovered], y[is_uncovered], half_widths, georeference)
        if is_first_pass:
            overlaps = shapely.intersection(targets, patches)
            convex_patches = shapely.convex_hull(shapely.union(overlaps, points))
            patches = np.where(shapely.area(convex_patches) > 0, convex_patches, patches)
        for index in np.unique(target_indices):
            polygon_patches = patches[target_indices == index]
            polygons[index] = shapely.union_all([polygons[index], *polygon_patches])


def _build_boxes(
    x: FloatArray, y: FloatArray, half_widths: FloatArray, georeference: Georeference | None
) -> ObjectArray:
    """Return a square around each point, clipped to the domain if the CRS is geographic."""
    centers = np.array([x, y])
    lower, upper = centers - half_widths, centers + half_widths
    if georeference is not None and georeference.is_lonlat:
        domain_lower, domain_upper = np.reshape(georeference.lonlat_bounds, (2, 2, 1))
        lower = np.maximum(lower, np.minimum(domain_lower, centers))
        upper = np.minimum(upper, np.maximum(domain_upper, centers))
    return shapely.box(*lower, *upper)
