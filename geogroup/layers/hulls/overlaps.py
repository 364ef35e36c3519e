"""``overlap=False``: an area in several hulls goes to the one of them with the nearest member."""

from functools import partial

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import BoolArray, IntArray, ObjectArray
from geogroup.algorithms.neighbors.scipy_tree import build_kd_tree
from geogroup.algorithms.runtime.threads import run_interruptibly
from geogroup.crs.polygons import get_rounding_margins, map_in_threads, measure_widths
from geogroup.layers.hulls.noding import Lines, build_faces, extract_edges
from geogroup.layers.hulls.slivers import dissolve_faces
from geogroup.layers.hulls.types import HullInput
from geogroup.layers.hulls.voronoi_partition import (
    SiteLocator,
    Sites,
    build_border_lines,
    find_sites,
    tile_polygon,
    to_query_coords,
)
from geogroup.surfaces.protocol import VoronoiBuilder

# Two polygons of the same arc differ by up to this fraction of their width.
_SLIVER_FRACTION = 3e-3
# If a hull meets more hulls than this on average, pruning their boundaries saves time.
_MAX_NEIGHBOR_COUNT = 10
_NEIGHBOR_SAMPLE_SIZE = 100


def remove_overlaps(hull_input: HullInput, polygons: ObjectArray) -> tuple[ObjectArray, BoolArray]:
    """Assign each overlap to the polygon with the nearest member. Also return which changed."""
    has_overlap = _find_overlapping(polygons)
    if not has_overlap.any():
        return polygons, has_overlap

    builder = hull_input.surface.voronoi_builder
    hulls = hull_input.surface.add_rounding_margins(polygons[has_overlap])
    vertices = hull_input.vertices.select_clusters(has_overlap)
    sites = find_sites(builder, vertices)
    faces, labels = run_interruptibly(partial(_split_hulls, builder, sites, vertices.codes, hulls))
    polygons = polygons.copy()
    polygons[has_overlap] = dissolve_faces(
        faces, labels, sites, _SLIVER_FRACTION * measure_widths(hulls)
    )
    return polygons, has_overlap


def _find_overlapping(polygons: ObjectArray) -> BoolArray:
    """Return the mask of the polygons that are within a few rounding margins of another."""
    tree = shapely.STRtree(polygons)
    has_overlap = np.zeros(len(polygons), np.bool_)
    if _has_many_neighbors(tree):
        # The pairs can be quadratic in number, but one neighbour is enough to prove an overlap.
        bounds = np.nan_to_num(shapely.bounds(polygons))
        centers = bounds[:, :2] + bounds[:, 2:]
        first, second = build_kd_tree(centers).query(centers, 2)[1].T
        nearest = np.where(first == np.arange(len(first)), second, first)
        has_overlap = shapely.intersects(polygons, polygons[nearest])
    pending = np.flatnonzero(~has_overlap)
    distances = 4 * get_rounding_margins(polygons[pending])
    first, second = tree.query(polygons[pending], "dwithin", distance=distances)
    has_overlap[pending[first[pending[first] != second]]] = True
    return has_overlap


def _has_many_neighbors(tree: shapely.STRtree) -> bool:
    """Return whether bounding boxes meet over ``_MAX_NEIGHBOR_COUNT`` others, from a sample."""
    sample = tree.geometries[:: len(tree.geometries) // _NEIGHBOR_SAMPLE_SIZE + 1]
    return bool(tree.query(sample).shape[1] > (_MAX_NEIGHBOR_COUNT + 1) * len(sample))


def _split_hulls(
    builder: VoronoiBuilder, sites: Sites, codes: IntArray, hulls: ObjectArray
) -> tuple[ObjectArray, IntArray]:
    """Return faces, and the hull that each belongs to, or -1. ``codes`` has each member's hull."""
    locator = SiteLocator(builder, sites) if _has_many_neighbors(shapely.STRtree(hulls)) else None
    borders = build_border_lines(builder, sites, shapely.total_bounds(hulls))
    if locator is None:
        faces = build_faces(borders, extract_edges(hulls).merge_into_lines())
        points = builder.find_interior_points(faces)
        return faces, _label_by_nearest_hull(builder, sites, codes, hulls, points)

    faces = build_faces(borders, _prune_outlines(locator, borders, hulls))
    points = builder.find_interior_points(faces)
    labels = locator.find_labels(points)
    is_contested = ~shapely.intersects(hulls[labels], points)
    labels[is_contested] = _label_by_nearest_hull(
        builder, sites, codes, hulls, points[is_contested]
    )
    return faces, labels


def _prune_outlines(locator: SiteLocator, borders: Lines, hulls: ObjectArray) -> Lines:
    """Return the parts of the boundaries of ``hulls`` that can separate two labels.

    All the boundaries of k hulls enclose O(k²) faces. But where a hull covers its own territory, no
    other hull matters. The remaining area is contested. With a wide buffer, that is only a narrow
    band along the boundary of the hulls' union.
    """
    union = shapely.union_all(hulls)
    territories, labels = tile_polygon(locator, borders, union)
    shapely.prepare(hulls)
    exceeds_hull = ~shapely.contains_properly(hulls[labels], territories)
    contested = map_in_threads(
        shapely.difference, territories[exceeds_hull], hulls[labels[exceeds_hull]], chunk_size=16
    )
    edges = extract_edges(hulls)
    tree = shapely.STRtree(shapely.linestrings(np.stack([edges.starts, edges.ends], axis=1)))
    # An edge on the boundary of the union passes through one of its vertices.
    _, kept = tree.query(
        np.append(shapely.get_parts(contested), shapely.points(shapely.get_coordinates(union))),
        "dwithin",
        distance=get_rounding_margins(hulls).max(),
    )
    return edges.select_rows(np.bincount(kept, minlength=len(edges.groups)) > 0).merge_into_lines()


def _label_by_nearest_hull(
    builder: VoronoiBuilder, sites: Sites, codes: IntArray, hulls: ObjectArray, points: ObjectArray
) -> IntArray:
    """Return for each point the hull, of those that cover it, with the nearest member, or -1."""
    hull_indices, point_indices = shapely.STRtree(points).query(hulls, "intersects")
    labels = np.full(len(points), -1)
    labels[point_indices] = hull_indices
    is_shared = np.bincount(point_indices)[point_indices] > 1
    if not is_shared.any():
        return labels
    hull_indices, point_indices = hull_indices[is_shared], point_indices[is_shared]

    # A site has one label, so its members in other clusters are listed separately.
    is_candidate = np.bincount(hull_indices, minlength=len(hulls)) > 0
    has_other_label = sites.labels[sites.inverse_indices] != codes
    keys = np.unique(sites.inverse_indices[has_other_label] * len(hulls) + codes[has_other_label])
    member_sites = np.append(np.arange(len(sites.labels)), keys // len(hulls))
    member_codes = np.append(sites.labels, keys % len(hulls))
    is_needed = is_candidate[member_codes]
    member_coords = sites.coords.take(member_sites[is_needed], axis=0)
    query_coords = to_query_coords(builder, points)[point_indices]

    # An extra first axis, on which clusters are far apart, restricts a query to one cluster.
    cluster_spacing = 10 * max(map(np.ptp, np.vstack([member_coords, query_coords]).T)) + 1
    members = np.column_stack([member_codes[is_needed] * cluster_spacing, member_coords])
    queries = np.column_stack([hull_indices * cluster_spacing, query_coords])
    distances, _ = build_kd_tree(members).query(queries)

    order = np.lexsort((hull_indices, distances, point_indices))
    nearest_pairs = order[np.diff(point_indices[order], prepend=-1) > 0]
    labels[point_indices[nearest_pairs]] = hull_indices[nearest_pairs]
    return labels
