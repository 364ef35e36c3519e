"""The union of each cluster's own geometries."""

from contextlib import suppress

import numpy as np
import pandas as pd
import shapely

from geogroup.algorithms.arrays.types import IntArray, ObjectArray
from geogroup.algorithms.geometry.paths import POINT
from geogroup.algorithms.neighbors.unique_points import find_unique_rows
from geogroup.crs.geometries import split_into_parts
from geogroup.crs.polygons import collect_polygons, find_valid_geometries, map_in_threads
from geogroup.errors import InputError
from geogroup.layers.hulls.buffering import UnbufferedHulls, buffer_and_reproject
from geogroup.layers.hulls.types import HullInput, Hulls
from geogroup.surfaces.types import ClusterVertices


def build_unions(hull_input: HullInput) -> Hulls:
    """Dissolve the members. Points and lines are buffered by at least ``pad``."""
    points, cluster_count = hull_input.points, len(hull_input.names)
    if not hull_input.buffer and (
        points.geometries is None or points.geometries.paths.kinds.max() == POINT
    ):
        raise InputError(
            'kind="union" of points requires buffer, since points have no area. Pass a length, '
            'such as buffer="50 m", or use kind="concave".'
        )
    if points.geometries is None:
        rows = np.column_stack([hull_input.codes, points.y, points.x])[hull_input.codes >= 0]
        rows = find_unique_rows(rows)[0]
        parts, codes = shapely.points(rows[:, :0:-1]), rows[:, 0].astype(np.int64)
    else:
        parts, codes = split_into_parts(*select_members(hull_input))
    is_thin = shapely.get_dimensions(parts) < 2
    polygons = dissolve_parts(parts[~is_thin], codes[~is_thin], cluster_count)
    unbuffered_areas, thin_codes = shapely.area(polygons), codes[is_thin]
    if hull_input.buffer or is_thin.any():
        areas, area_codes = split_into_parts(polygons, np.arange(cluster_count))
        parts, codes = np.append(parts[is_thin], areas), np.append(codes[is_thin], area_codes)
        is_buffered = np.arange(len(parts)) < (len(parts) if hull_input.buffer else is_thin.sum())
        parts[is_buffered] = _buffer_parts(
            hull_input, parts[is_buffered], hull_input.names[codes[is_buffered]]
        )
        polygons = dissolve_parts(parts, codes, cluster_count, can_be_coverage=False)
    is_padded = (shapely.area(polygons) > 2 * unbuffered_areas) & (
        hull_input.buffer < hull_input.pad
    )
    is_padded &= np.bincount(thin_codes, minlength=cluster_count) > 0
    return Hulls(polygons, hull_input.surface.measure_areas(polygons), is_padded, {})


def select_members(hull_input: HullInput) -> tuple[ObjectArray, IntArray]:
    """Return the clustered rows' geometries, made valid and two-dimensional, and their codes."""
    assert hull_input.points.geometries is not None
    is_member = hull_input.codes >= 0

    def repair_geometries(geometries: ObjectArray) -> ObjectArray:
        geometries = geometries.copy()
        has_z_or_m = shapely.get_coordinate_dimension(geometries) > 2
        geometries[has_z_or_m] = shapely.force_2d(geometries[has_z_or_m])
        is_invalid = ~find_valid_geometries(geometries)
        geometries[is_invalid] = shapely.make_valid(geometries[is_invalid], method="structure")
        return geometries

    members = hull_input.points.geometries.array[is_member]
    return map_in_threads(repair_geometries, members, chunk_size=1024), hull_input.codes[is_member]


def dissolve_parts(
    polygons: ObjectArray, codes: IntArray, cluster_count: int, can_be_coverage: bool = True
) -> ObjectArray:
    """Return the union of each cluster's valid ``polygons``, which is empty if it has none."""
    unions = collect_polygons(polygons, codes, cluster_count)
    has_parts = shapely.get_num_geometries(unions) > 1
    dissolve = _dissolve_coverages if can_be_coverage else _dissolve_overlays
    unions[has_parts] = map_in_threads(
        dissolve, unions[has_parts], chunk_size=int(has_parts.sum()) // 64 + 1
    )
    return unions


def _dissolve_coverages(multipolygons: ObjectArray) -> ObjectArray:
    """Remove the shared edges, which is much faster than an overlay, where that is enough."""
    unions = multipolygons.copy()
    with suppress(shapely.errors.GEOSException):
        unions = shapely.coverage_union_all(multipolygons[:, None], axis=1)
    areas = shapely.area(multipolygons)
    has_failed = ~(
        find_valid_geometries(unions) & (np.abs(shapely.area(unions) - areas) <= 1e-9 * areas)
    )
    unions[has_failed] = _dissolve_overlays(multipolygons[has_failed])
    return unions


def _dissolve_overlays(multipolygons: ObjectArray) -> ObjectArray:
    return shapely.disjoint_subset_union_all(multipolygons[:, None], axis=1)


def _buffer_parts(hull_input: HullInput, parts: ObjectArray, names: pd.Index) -> ObjectArray:
    """Buffer each part in its own local plane, so that the width is true in any cluster."""
    xy, indices = shapely.get_coordinates(parts, return_index=True)
    x, y = xy.T.copy()
    planes = hull_input.surface.project_clusters(ClusterVertices(x, y, indices, names))
    projected = planes.project_geometries(parts, hull_input.buffer or hull_input.pad)
    zeros = np.zeros(len(parts))
    margins = planes.compute_margins(shapely.bounds(projected), zeros, zeros)
    unbuffered = UnbufferedHulls(projected, shapely.get_dimensions(parts) < 2, zeros, margins)
    return buffer_and_reproject(hull_input, planes, unbuffered).polygons
