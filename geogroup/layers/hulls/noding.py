"""The faces that a set of lines encloses. Only the lines that cross are overlaid."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.runtime.threads import start_task
from geogroup.crs.polygons import get_rounding_margins, to_rings

# A line is noded as a whole, so one crossing must not involve all of a long boundary.
_MAX_LINE_SEGMENTS = 1024


class Lines(NamedTuple):
    """Open LineStrings. Those of one group are expected to meet only at their ends."""

    geometries: ObjectArray
    groups: IntArray


class Segments(NamedTuple):
    """Line segments, with groups as in ``Lines``."""

    starts: FloatArray
    ends: FloatArray
    groups: IntArray

    def select_rows(self, mask: BoolArray) -> Self:
        """Return the segments where ``mask`` is true."""
        if mask.all():
            return self
        starts, ends = self.starts.compress(mask, axis=0), self.ends.compress(mask, axis=0)
        return type(self)(starts, ends, self.groups[mask])

    def merge_into_lines(self) -> Lines:
        """Join consecutive segments, because GEOS processes a few long lines much faster."""
        starts, ends, groups = self
        if len(starts) == 0:
            return Lines(np.empty(0, object), groups)
        has_gap = (starts[1:, 0] != ends[:-1, 0]) | (starts[1:, 1] != ends[:-1, 1])
        is_first = np.append(True, has_gap | (groups[1:] != groups[:-1]))
        is_first[::_MAX_LINE_SEGMENTS] = True
        first = np.flatnonzero(is_first)
        last = np.append(first[1:], len(starts)) - 1
        # For GEOS, a closed line that another line touches is not simple.
        is_first[last[(starts[first] == ends[last]).all(axis=1)]] = True
        offsets = np.append(np.flatnonzero(is_first), len(starts))
        # As complex numbers, points are inserted several times as fast as rows.
        points = np.insert(
            np.ascontiguousarray(starts).view(complex)[:, 0],
            offsets[1:],
            np.ascontiguousarray(ends[offsets[1:] - 1]).view(complex)[:, 0],
        )
        geometries = shapely.from_ragged_array(
            shapely.GeometryType.LINESTRING,
            points.view(np.float64).reshape(-1, 2),
            (offsets + np.arange(len(offsets)),),
        )
        return Lines(geometries, groups[is_first])


def extract_edges(polygons: ObjectArray) -> Segments:
    """Return the edges of ``polygons`` that have a length, grouped by ring."""
    points, ring_indices = to_rings(shapely.get_rings(shapely.get_parts(polygons)))
    is_edge = (points[:-1, 0] != points[1:, 0]) | (points[:-1, 1] != points[1:, 1])
    is_edge &= ring_indices[:-1] == ring_indices[1:]
    return Segments(points[:-1], points[1:], ring_indices[1:]).select_rows(is_edge)


def build_faces(borders: Lines, outlines: Lines) -> ObjectArray:
    """Return the faces that the lines enclose. ``borders`` are expected not to cross each other."""
    lines = np.append(outlines.geometries, borders.geometries)
    groups = np.append(outlines.groups, np.full(len(borders.groups), -1))
    is_crossing = _find_crossing_lines(Lines(lines, groups), len(outlines.groups))
    crossing_lines = shapely.get_parts(shapely.union_all(lines[is_crossing]))
    noded = shapely.multilinestrings(np.append(crossing_lines, lines[~is_crossing]))
    get_faces = start_task(partial(shapely.polygonize, [noded]))
    if noded.is_simple:
        faces = shapely.get_parts(get_faces())
    else:  # rounding can make any lines cross
        faces = shapely.get_parts(shapely.polygonize([_node_all_lines(lines, outlines)]))
    return faces[shapely.area(faces) > 0]


def _node_all_lines(lines: ObjectArray, outlines: Lines) -> Any:
    """Return the union of ``lines``, whose precision is that of ``outlines``."""
    noded = shapely.union_all(lines)
    if noded.is_simple:
        return noded
    # GEOS can fail to node lines that differ only by rounding. Snap-rounding always succeeds.
    _, exponent = np.frexp(get_rounding_margins(outlines.geometries).max() / 32)
    return shapely.union_all(lines, grid_size=2.0**exponent)


def _find_crossing_lines(lines: Lines, query_count: int) -> BoolArray:
    """Return the mask of the lines that meet another group. One of each pair is a query line."""
    geometries, groups = lines
    queries = geometries[:query_count]
    pairs = shapely.STRtree(geometries).query(queries)
    pairs = pairs[:, (pairs[0] < pairs[1]) & (groups[pairs[0]] != groups[pairs[1]])]
    shapely.prepare(queries)
    pairs = pairs[:, shapely.intersects(*geometries[pairs])]
    shapely.destroy_prepared(queries)
    return np.bincount(pairs.ravel(), minlength=len(geometries)) > 0
