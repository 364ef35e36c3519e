"""Cropping of a detailed region to the surroundings of each polygon that it clips.

An overlay reads every vertex of both operands, so k polygons and a region of n vertices take
O(kn) time. Cropping to nested tiles first takes O(n log k) time, and changes no intersection.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import shapely

from geogroup.algorithms.arrays.groups import argsort_codes
from geogroup.algorithms.arrays.types import FloatArray, ObjectArray
from geogroup.algorithms.arrays.vectors import compute_norms
from geogroup.crs.polygons import (
    collect_polygons,
    find_valid_geometries,
    get_rounding_margins,
    map_in_threads,
    to_rings,
)

# Up to this many vertices, cropping costs more than it saves.
_MAX_UNCROPPED_VERTICES = 2000
# Nor is it worthwhile to keep more than this fraction of a bounding box.
_MAX_CROP_FRACTION = 0.5
_TILES_PER_AXIS = 5
# As a multiple of the mean edge length. It is irrational, so that it avoids a lattice's vertices.
_WINDOW_MARGIN = 2 * np.pi


def crop_region(region: Any, polygons: ObjectArray) -> ObjectArray:
    """Return, for each non-empty polygon, a geometry that equals ``region`` around that polygon."""
    crops = np.full(len(polygons), region)
    if len(polygons) < 2 or shapely.get_num_coordinates(region) <= _MAX_UNCROPPED_VERTICES:
        return crops
    windows, margin = _find_windows(region, polygons)
    bounds = shapely.bounds(polygons)
    centers = (bounds[:, :2] + bounds[:, 2:]) / 2
    centers -= centers.min(axis=0)
    sizes = (bounds[:, 2:] - bounds[:, :2]).max(axis=1) + 2 * margin
    window_sizes = (windows[:, 2:] - windows[:, :2]).max(axis=1)
    tile_size = 1.01 * max(centers.max(), sizes.max())
    pending = np.arange(len(polygons))
    parent_codes = np.zeros(len(polygons), np.int64)  # all members of a group have the same crop
    while True:
        tile_size /= _TILES_PER_AXIS
        # Separate crops along one long edge would each copy the same vertices.
        is_local = window_sizes[pending] < 3 * np.maximum(sizes[pending], tile_size)
        pending, parent_codes = pending[is_local], parent_codes[is_local]
        if len(pending) == 0:
            return crops
        i, j = (centers[pending] // tile_size % _TILES_PER_AXIS).astype(np.int64).T
        keys = (parent_codes * _TILES_PER_AXIS + i) * _TILES_PER_AXIS + j
        is_large = 2 * sizes[pending] > tile_size
        keys[is_large] = keys.max() + 1 + np.arange(np.count_nonzero(is_large))
        order = argsort_codes(keys)
        pending, is_first = pending[order], np.diff(keys[order], prepend=-1) > 0
        starts, codes = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        # A smaller margin at each level keeps a window off the sides of the previous one.
        margin /= 2
        lower = np.minimum.reduceat(windows[pending, :2], starts) - margin
        upper = np.maximum.reduceat(windows[pending, 2:], starts) + margin
        group_crops = crops[pending[starts]]
        is_smaller = _measure_overlap_fractions(group_crops, lower, upper) < _MAX_CROP_FRACTION
        group_crops[is_smaller] = _crop_to_boxes(
            region, group_crops[is_smaller], np.hstack([lower, upper])[is_smaller]
        )
        crops[pending] = group_crops[codes]
        needs_split = shapely.get_num_coordinates(group_crops) > _MAX_UNCROPPED_VERTICES
        needs_split &= np.bincount(codes) > 1
        pending, parent_codes = pending[needs_split[codes]], codes[needs_split[codes]]


def _find_windows(region: Any, polygons: ObjectArray) -> tuple[FloatArray, float]:
    """Return bounds around each polygon and all edges of ``region`` that meet it, and their margin.

    Cutting such an edge would move it by rounding, and differently for two adjacent polygons.
    """
    rings = to_rings(shapely.get_rings(shapely.get_parts(region)))
    edges = rings.find_edges()
    lengths = compute_norms(np.diff(rings.points, axis=0))[edges]
    margin = max(_WINDOW_MARGIN * lengths.mean(), get_rounding_margins(polygons).max())
    long_edges = edges[lengths > margin]
    lines = shapely.linestrings(rings.points[np.column_stack([long_edges, long_edges + 1])])
    polygon_indices, line_indices = shapely.STRtree(lines).query(polygons, "dwithin", margin)
    windows, line_bounds = shapely.bounds(polygons), shapely.bounds(lines)[line_indices]
    np.minimum.at(windows[:, :2], polygon_indices, line_bounds[:, :2])
    np.maximum.at(windows[:, 2:], polygon_indices, line_bounds[:, 2:])
    return windows + margin * np.array([-1, -1, 1, 1]), margin


def _measure_overlap_fractions(
    polygons: ObjectArray, lower: FloatArray, upper: FloatArray
) -> FloatArray:
    """Return the fraction of each polygon's bounding box that is from ``lower`` to ``upper``."""
    minima, maxima = np.hsplit(shapely.bounds(polygons), 2)
    overlaps = np.minimum(maxima, upper) - np.maximum(minima, lower)
    return np.asarray(np.prod(overlaps / (maxima - minima), axis=1))


def _crop_to_boxes(region: Any, sources: ObjectArray, bounds: FloatArray) -> ObjectArray:
    """Return the intersection of each of ``sources``, which are crops of ``region``, with a box.

    ``clip_by_rect`` is ten times as fast as an overlay. But where a sliver crosses a side of the
    box, it can return an invalid polygon, or the complement of the right one.
    """
    crops = map_in_threads(_clip_by_rectangles, sources, bounds, chunk_size=2)
    points = map_in_threads(_find_point_if_valid, crops, chunk_size=2)
    has_failed = ~(shapely.is_empty(crops) | shapely.intersects(region, points))
    boxes = shapely.box(*bounds[has_failed].T)
    overlays = map_in_threads(shapely.intersection, sources[has_failed], boxes, chunk_size=1)
    crops[has_failed] = collect_polygons(overlays)
    return crops


def _clip_by_rectangles(polygons: ObjectArray, bounds: FloatArray) -> ObjectArray:
    """Apply ``clip_by_rect`` to each pair, with None for a failure."""
    crops = np.full(len(polygons), None)
    for index, polygon in enumerate(polygons):
        with suppress(shapely.errors.GEOSException):
            crops[index] = shapely.clip_by_rect(polygon, *bounds[index])
    return crops


def _find_point_if_valid(polygons: ObjectArray) -> ObjectArray:
    points = np.full(len(polygons), None)
    return shapely.point_on_surface(polygons, out=points, where=find_valid_geometries(polygons))
