"""Territories: a tiling in which every location belongs to the cluster with the nearest member."""

from functools import partial
from typing import Any

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import IntArray, ObjectArray
from geogroup.algorithms.runtime.threads import run_interruptibly, start_task
from geogroup.crs.polygons import collect_polygons
from geogroup.layers.clipping import clip_polygons
from geogroup.layers.hulls.members import cover_geometries, subtract_overlaps
from geogroup.layers.hulls.slivers import dissolve_faces
from geogroup.layers.hulls.types import HullInput, Hulls
from geogroup.layers.hulls.union import build_unions
from geogroup.layers.hulls.voronoi_partition import (
    SiteLocator,
    Sites,
    build_border_lines,
    find_sites,
    tile_polygon,
)
from geogroup.surfaces.protocol import VoronoiBuilder


def build_territories(hull_input: HullInput) -> Hulls:
    """Tile the region or, without one, the convex hull of all clusters with its ``buffer``.

    Without either, the territories of a polygon coverage are its unions. Expected O(n log n) time.
    """
    if hull_input.is_coverage and hull_input.region is None and not hull_input.buffer:
        hulls = build_unions(hull_input)
        is_changed = subtract_overlaps(hulls.polygons)
        hulls.areas[is_changed] = hull_input.surface.measure_areas(hulls.polygons[is_changed])
        return hulls
    builder = hull_input.surface.voronoi_builder
    cluster_count = len(hull_input.names)
    get_sites = start_task(partial(find_sites, builder, hull_input.vertices.drop_noise()))
    extent, is_padded = _build_extent(hull_input)
    polygons = np.full(cluster_count, shapely.Polygon())
    if not extent.is_empty:
        sites = get_sites()
        faces, labels = run_interruptibly(partial(_tile_extent, builder, sites, extent))
        max_sliver_widths = np.full(cluster_count, hull_input.min_map_width)
        polygons = dissolve_faces(faces, labels, sites, max_sliver_widths)
        if hull_input.get_outlines is not None:
            cover_geometries(hull_input, polygons, is_disjoint=True)
            if hull_input.region is not None:
                polygons, _ = clip_polygons(polygons, hull_input.region, hull_input.min_map_width)
    areas = hull_input.surface.measure_areas(polygons)
    return Hulls(polygons, areas, np.full(cluster_count, is_padded), {})


def _build_extent(hull_input: HullInput) -> tuple[Any, bool]:
    """Return the polygon that the territories tile, and whether it is a padded convex hull."""
    surface, region = hull_input.surface, hull_input.region
    if region is not None and not hull_input.buffer:
        return surface.clip_to_domain(np.array([region]))[0], False
    names = hull_input.names[:1]
    if hull_input.is_coverage:
        single_cluster = hull_input._replace(codes=np.minimum(hull_input.codes, 0), names=names)
        polygons, _, is_padded, _ = build_unions(single_cluster)
    else:
        vertices = hull_input.vertices
        vertices = vertices._replace(codes=np.minimum(vertices.codes, 0), names=names)
        polygons, _, is_padded, _ = surface.build_convex_hulls(
            vertices, hull_input.pad, hull_input.buffer
        )
    hull = surface.add_rounding_margins(polygons)[0]
    if region is None:
        return hull, bool(is_padded[0])
    return collect_polygons(np.array([hull & region]))[0], False


def _tile_extent(
    builder: VoronoiBuilder, sites: Sites, extent: Any
) -> tuple[ObjectArray, IntArray]:
    """Return the faces into which the borders divide ``extent``, and their labels."""
    locator = SiteLocator(builder, sites)
    return tile_polygon(locator, build_border_lines(builder, sites, extent.bounds), extent)
