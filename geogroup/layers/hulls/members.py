"""Hulls of lines and polygons, which are built around vertices and extended to whole members."""

import numpy as np
import shapely

from geogroup.algorithms.arrays.groups import list_group_members
from geogroup.algorithms.arrays.types import BoolArray, IntArray, ObjectArray
from geogroup.algorithms.geometry.paths import measure_edges
from geogroup.crs.geometries import Geometries, split_into_parts
from geogroup.crs.polygons import collect_polygons, find_intersecting_pairs, map_in_threads
from geogroup.layers.hulls.types import HullInput
from geogroup.layers.hulls.union import dissolve_parts, select_members
from geogroup.surfaces.types import ClusterVertices

_EDGE_TOLERANCE_METERS = 5
# Long edges get about as many new vertices as the layer has, and at least this many.
_MIN_INSERTED_VERTICES = 2000


def trace_members(hull_input: HullInput, geometries: Geometries, is_dense: bool) -> ClusterVertices:
    """Return the members' vertices. With ``is_dense``, long edges get more of them."""
    paths, coords = hull_input.surface.trace_paths(geometries.paths, _EDGE_TOLERANCE_METERS)
    if is_dense and (lengths := measure_edges(paths, coords)).any():
        spacing = lengths.sum() / max(len(lengths), _MIN_INSERTED_VERTICES)
        edges = np.flatnonzero(lengths > spacing)
        paths = paths.subdivide_edges(edges, np.ceil(lengths[edges] / spacing).astype(np.int64))
    codes = paths.repeat_for_vertices(hull_input.codes[paths.rows])
    return ClusterVertices(paths.x, paths.y, codes, hull_input.names)


def cover_geometries(hull_input: HullInput, polygons: ObjectArray, is_disjoint: bool) -> BoolArray:
    """Extend ``polygons`` in place to the whole of their members. Return which changed.

    Disjoint polygons stay so, and are not extended to lines, which can cross other clusters.
    """
    members, codes = select_members(hull_input)
    shapely.prepare(polygons)
    is_uncovered = ~shapely.covers(polygons[codes], members)
    shapely.destroy_prepared(polygons)
    parts, codes = split_into_parts(members[is_uncovered], codes[is_uncovered])
    is_thin = shapely.get_dimensions(parts) < 2
    if is_disjoint:
        additions = dissolve_parts(parts[~is_thin], codes[~is_thin], len(polygons))
        subtract_overlaps(additions)
    else:
        buffers = shapely.buffer(parts[is_thin], hull_input.map_pad, quad_segs=2)
        parts[is_thin] = hull_input.surface.clip_to_domain(buffers)
        additions = dissolve_parts(parts, codes, len(polygons))
    is_changed = ~shapely.is_empty(additions)
    polygons[is_changed] = map_in_threads(
        shapely.union, polygons[is_changed], additions[is_changed], chunk_size=4
    )
    if is_disjoint:
        pairs = shapely.STRtree(additions).query(polygons, "intersects")
        is_changed |= _subtract_pairs(polygons, additions, pairs[:, pairs[0] != pairs[1]])
    else:
        polygons[is_changed] = hull_input.surface.add_rounding_margins(polygons[is_changed])
    return is_changed


def fill_holes(polygons: ObjectArray) -> ObjectArray:
    """Return ``polygons`` without their holes."""
    parts, codes = split_into_parts(polygons, np.arange(len(polygons)))
    return dissolve_parts(shapely.polygons(shapely.get_exterior_ring(parts)), codes, len(polygons))


def subtract_overlaps(polygons: ObjectArray) -> BoolArray:
    """Keep each overlap only in the first polygon that has it, in place. Return which changed."""
    pairs = find_intersecting_pairs(polygons)
    has_area = map_in_threads(_overlaps_in_area, *polygons[pairs], chunk_size=16).astype(np.bool_)
    return _subtract_pairs(polygons, polygons.copy(), pairs[::-1, has_area])


def _overlaps_in_area(first: ObjectArray, second: ObjectArray) -> ObjectArray:
    return shapely.relate_pattern(first, second, "2********")


def _subtract_pairs(polygons: ObjectArray, others: ObjectArray, pairs: IntArray) -> BoolArray:
    """Subtract ``others[j]`` from ``polygons[i]`` in place for each pair. Return which changed."""
    for index, members in enumerate(list_group_members(pairs[0], len(polygons))):
        if len(members):
            polygons[index] = polygons[index] - shapely.union_all(others[pairs[1, members]])
    is_changed = np.bincount(pairs[0], minlength=len(polygons)) > 0
    polygons[is_changed] = collect_polygons(polygons[is_changed])
    return is_changed
