"""The borders that polygons share, in spite of slivers, overlaps and differing vertices."""

from typing import NamedTuple

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.geometry.paths import LINE, SHELL, Paths, measure_edges, measure_paths
from geogroup.algorithms.graph.tessellation import Tessellation, merge_pairs
from geogroup.algorithms.proximity.borders import find_equal_edges, find_parallel_edges
from geogroup.crs.geometries import Geometries
from geogroup.surfaces.protocol import Surface

# The widest gap or overlap that is a sliver, as a fraction of the square root of the smaller area.
# It is between these limits, at a multiple of the layer's typical gap.
_MIN_SLIVER_FRACTION, _MAX_SLIVER_FRACTION = 1e-3, 0.05
_SLIVER_WIDTH_IN_TYPICAL_GAPS = 4
# Polygons that meet at a corner seem to share a border about as long as a sliver is wide.
_MIN_BORDER_IN_SLIVER_WIDTHS = 3
# Between polygons that intersect, a wider gap is a sliver if it is this many times as long.
_MIN_SLIVER_ELONGATION = 12


class _OuterEdges(NamedTuple):
    """The edges that no other polygon has too."""

    paths: Paths  # one for each edge
    lengths: FloatArray


def measure_polygons(geometries: Geometries, surface: Surface) -> Tessellation:
    """Return the polygons' areas and common borders. Other geometries have neither."""
    paths, coords = surface.trace_paths(geometries.paths, np.inf)
    row_count, edge_lengths = paths.row_count, measure_edges(paths, coords)
    tails = np.flatnonzero((edge_lengths > 0) & paths.repeat_for_vertices(paths.kinds >= SHELL))
    rows, lengths = paths.repeat_for_vertices(paths.rows)[tails], edge_lengths[tails]
    first, second = find_equal_edges(coords, tails)
    pairs, border_lengths = np.stack([rows[first], rows[second]]), lengths[first]
    is_outer = np.ones(len(tails), np.bool_)
    is_outer[first] = is_outer[second] = False
    # Two parts of one row adjoin where it was split at the antimeridian.
    inner_lengths = np.bincount(pairs[0], border_lengths * (pairs[0] == pairs[1]), row_count)
    perimeters = np.bincount(rows, lengths, row_count) - 2 * inner_lengths
    cells = Tessellation(
        measure_paths(paths, coords).areas, perimeters, *merge_pairs(pairs, border_lengths)
    )
    if not is_outer.any():
        return cells
    edges = _OuterEdges(
        _extract_edges(paths, tails[is_outer], rows[is_outer], surface), lengths[is_outer]
    )
    pairs, lengths = _match_outer_edges(geometries, cells, edges)
    pairs, lengths = merge_pairs(np.hstack([cells.pairs, pairs]), np.append(cells.lengths, lengths))
    # Overlaps can count a border twice.
    totals = np.bincount(pairs.ravel(), np.tile(lengths, 2), row_count)
    return Tessellation(cells.areas, np.maximum(perimeters, totals), pairs, lengths)


def _extract_edges(paths: Paths, tails: IntArray, rows: IntArray, surface: Surface) -> Paths:
    """Return a path for each edge. Those on the antimeridian all get its western longitude."""
    vertices = np.column_stack([tails, tails + 1])
    x, y, georeference = paths.x[vertices], paths.y[vertices], surface.georeference
    if georeference is not None and georeference.is_lonlat and not georeference.is_latitude_first:
        west, _, east, _ = georeference.lonlat_bounds
        x[(x == east).all(axis=1)] = west
    return Paths(
        x.ravel(), y.ravel(), 2 * np.arange(len(tails) + 1), rows, np.full(len(tails), LINE)
    )


def _match_outer_edges(
    geometries: Geometries, cells: Tessellation, edges: _OuterEdges
) -> tuple[IntArray, FloatArray]:
    """Return the pairs of polygons that a sliver or an overlap joins, and the border lengths."""
    array, sizes = geometries.array, np.sqrt(cells.areas) + 1e-300
    map_sizes = np.sqrt(np.abs(shapely.area(array))) + 1e-300
    matches = find_parallel_edges(edges.paths, _MAX_SLIVER_FRACTION * map_sizes)
    pairs = np.stack([edges.paths.rows[matches.edges], matches.rows])
    # Each side has half of a border. These two are relative to the smaller polygon's size.
    lengths = matches.fractions * edges.lengths[matches.edges] / 2 / sizes[pairs].min(axis=0)
    gaps = matches.gaps / map_sizes[pairs].min(axis=0)
    typical_gap = _find_typical_gap(gaps, lengths, cells.lengths / sizes[cells.pairs].min(axis=0))
    max_gap = np.clip(
        _SLIVER_WIDTH_IN_TYPICAL_GAPS * typical_gap, _MIN_SLIVER_FRACTION, _MAX_SLIVER_FRACTION
    )
    is_narrow = gaps <= max_gap

    is_unmatched = (
        np.bincount(matches.edges, matches.fractions * is_narrow, len(edges.lengths)) < 0.5
    )
    overlaps, overlap_lengths = _find_overlaps(geometries, edges, is_unmatched)
    overlap_lengths /= 2 * sizes[overlaps].min(axis=0)
    zeros = np.zeros(len(overlap_lengths))
    pairs, narrow_lengths, lengths, gap_areas = merge_pairs(
        np.hstack([pairs, overlaps]),
        np.append(lengths * is_narrow, overlap_lengths),
        np.append(lengths, zeros),
        np.append(lengths * gaps, zeros),
    )
    min_length = _MIN_BORDER_IN_SLIVER_WIDTHS * max_gap
    # Simplifying each polygon separately leaves such gaps. Unlike a river, they are closed.
    is_closed = (lengths > np.maximum(narrow_lengths, min_length)) & (
        lengths**2 > _MIN_SLIVER_ELONGATION * gap_areas
    )
    is_closed[is_closed] = shapely.intersects(*array[pairs[:, is_closed]])
    lengths = np.where(is_closed, lengths, narrow_lengths)
    pairs, lengths = pairs[:, lengths > min_length], lengths[lengths > min_length]
    return pairs, lengths * sizes[pairs].min(axis=0)


def _find_typical_gap(gaps: FloatArray, lengths: FloatArray, exact_lengths: FloatArray) -> float:
    """Return the upper quartile of the gaps along all borders, of which the exact have none."""
    if lengths.sum() <= exact_lengths.sum() / 3:
        return 0.0
    weights = np.append(lengths, exact_lengths.sum())
    return float(np.quantile(np.append(gaps, 0), 0.75, weights=weights, method="inverted_cdf"))


def _find_overlaps(
    geometries: Geometries, edges: _OuterEdges, mask: BoolArray
) -> tuple[IntArray, FloatArray]:
    """Return a pair of rows and the length of each edge in ``mask`` that is in another polygon."""
    midpoints = shapely.points(*((axis[::2] + axis[1::2])[mask] / 2 for axis in edges.paths[:2]))
    containers, indices = shapely.STRtree(midpoints).query(geometries.array)
    rows = edges.paths.rows[mask][indices]
    is_other = rows != containers
    containers, indices, rows = containers[is_other], indices[is_other], rows[is_other]
    tested = np.unique(containers)
    polygons = np.empty(len(geometries.array), object)
    polygons[tested] = shapely.force_2d(geometries.array[tested])  # a copy, which can be prepared
    shapely.prepare(polygons[tested])
    is_inside = shapely.contains_properly(polygons[containers], midpoints[indices])
    return np.stack([rows, containers])[:, is_inside], edges.lengths[mask][indices[is_inside]]
