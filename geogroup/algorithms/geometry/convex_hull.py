"""Convex hulls of many groups at once, and a test of their minimum width.

The convex hull of GEOS can omit vertices when points are both duplicated and nearly collinear, as
addresses along a street are.

References
----------
Akl and Toussaint (1978), "A fast convex hull algorithm".
Andrew (1979), "Another efficient algorithm for convex hulls in two dimensions".
"""

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_codes
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.geometry.predicates import orient2d
from geogroup.algorithms.geometry.rings import Rings
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, get_thread_count, run_chunks

# Indices into axis 1 of ``octagons``, whose shape is (n_groups, 3, 8).
_SUPPORT, _X, _Y = range(3)


def build_convex_rings(x: FloatArray, y: FloatArray, codes: IntArray, n_groups: int) -> Rings:
    """Return each group's convex hull as a closed anticlockwise ring.

    Every group must have a point. A group with one unique point gives a ring of one vertex, and a
    collinear group a ring of three. O(n log n) time, and nearly O(n) for compact groups.
    """
    rows = find_hull_vertices(x, y, codes, n_groups)
    return Rings(np.column_stack([x[rows], y[rows]]), codes[rows])


def find_hull_vertices(x: FloatArray, y: FloatArray, codes: IntArray, n_groups: int) -> IntArray:
    """Return the row index of each vertex of ``build_convex_rings``."""
    rows = _find_candidate_rows(x, y, codes, n_groups)
    rows = rows[np.argsort(x[rows])]
    rows = rows[argsort_codes(codes[rows])]
    vertices = np.empty(2 * len(rows) + n_groups, np.int64)
    n_vertices = _build_monotone_chains(x[rows], y[rows], codes[rows], vertices)
    return rows[vertices[:n_vertices]]


def is_thinner_than(rings: Rings, max_width: float) -> BoolArray:
    """Return whether each convex ring fits in a strip narrower than ``max_width``.

    O(n) time for n vertices.
    """
    x, y = rings.points.T.copy()
    starts = rings.find_starts()
    is_thin = np.empty(len(starts) - 1, np.bool_)
    _mark_thin_rings(x, y, starts, max_width, is_thin)
    return is_thin


def _find_candidate_rows(x: FloatArray, y: FloatArray, codes: IntArray, n_groups: int) -> IntArray:
    """Return a superset of the hull vertices' rows, by the Akl-Toussaint heuristic, in O(n) time.

    A point strictly inside the octagon of its group's extreme points is not a hull vertex. Each
    thread filters one chunk of rows by the octagons of that chunk.
    """
    is_candidate = np.empty(len(x), np.bool_)

    def filter_chunk(rows: slice) -> None:
        octagons = np.full((n_groups, 3, 8), -np.inf)
        _find_octagons(x[rows], y[rows], codes[rows], octagons)
        _mark_candidates(x[rows], y[rows], codes[rows], octagons, is_candidate[rows])

    run_chunks(filter_chunk, len(x), max(CHUNK_ROWS, len(x) // get_thread_count() + 1))
    return np.flatnonzero(is_candidate)


@kernel
@row_cost(2)
def _find_octagons(x: FloatArray, y: FloatArray, codes: IntArray, octagons: FloatArray) -> None:
    """Store each group's extreme point in eight directions, anticlockwise from east.

    The support value is the point's dot product with the direction. Negative codes are skipped.
    """
    for row in range(len(x)):
        code = codes[row]
        east, north = x[row], y[row]
        if code < 0:
            continue
        northeast, southeast = east + north, east - north
        supports = (east, northeast, north, -southeast, -east, -northeast, -north, southeast)
        is_extreme = False
        for direction in range(8):
            is_extreme |= supports[direction] > octagons[code, _SUPPORT, direction]
        if is_extreme:
            for direction in range(8):
                if supports[direction] > octagons[code, _SUPPORT, direction]:
                    octagons[code, _SUPPORT, direction] = supports[direction]
                    octagons[code, _X, direction] = east
                    octagons[code, _Y, direction] = north


@kernel
@row_cost(5)
def _mark_candidates(
    x: FloatArray, y: FloatArray, codes: IntArray, octagons: FloatArray, is_candidate: BoolArray
) -> None:
    """Set ``is_candidate`` for the rows that are not strictly inside their group's octagon."""
    for row in range(len(x)):
        code = codes[row]
        if code < 0:
            is_candidate[row] = False
            continue
        n_edges = n_inside = 0
        for edge in range(8):
            start_x, start_y = octagons[code, _X, edge], octagons[code, _Y, edge]
            dx = octagons[code, _X, (edge + 1) & 7] - start_x
            dy = octagons[code, _Y, (edge + 1) & 7] - start_y
            left, right = dx * (y[row] - start_y), dy * (x[row] - start_x)
            n_edges += (dx != 0) | (dy != 0)
            n_inside += left - right > 1e-14 * (abs(left) + abs(right))  # the rounding error bound
        is_candidate[row] = n_inside < n_edges or n_edges == 0


@kernel
@row_cost(1.5)
def _build_monotone_chains(
    x: FloatArray, y: FloatArray, codes: IntArray, vertices: IntArray
) -> int:
    """Write each group's closed hull to ``vertices``, and return the number of vertices.

    This is Andrew's monotone chain algorithm. The rows must be sorted by ``codes`` and then ``x``.
    """
    start = n_vertices = 0
    while start < len(x):
        stop = start
        while stop < len(x) and codes[stop] == codes[start]:
            stop += 1
        ring_start = n_vertices
        for first_row, end_row, step in ((start, stop, 1), (stop - 1, start - 1, -1)):
            n_vertices = _append_chain(
                x, y, first_row, end_row, step, vertices, ring_start, n_vertices
            )
        if y[vertices[n_vertices - 1]] != y[vertices[ring_start]]:
            vertices[n_vertices] = vertices[ring_start]
            n_vertices += 1
        start = stop
    return n_vertices


@inline
def _append_chain(
    x: FloatArray,
    y: FloatArray,
    row: int,
    end_row: int,
    step: int,
    vertices: IntArray,
    ring_start: int,
    n_vertices: int,
) -> int:
    """Append the lower hull (``step`` 1) or the upper hull (-1). Return the new ``n_vertices``."""
    chain_start = n_vertices
    while row != end_row:
        # Of the rows with equal x, only the one with the extreme y can be in this chain.
        extreme = row
        while row != end_row and x[row] == x[extreme]:
            if step * y[row] < step * y[extreme]:
                extreme = row
            row += step
        if n_vertices == chain_start > ring_start and y[vertices[n_vertices - 1]] == y[extreme]:
            chain_start -= 1  # the upper hull starts at the last vertex of the lower hull
            continue
        while n_vertices - chain_start >= 2:
            previous, last = vertices[n_vertices - 2], vertices[n_vertices - 1]
            if orient2d(x[previous], y[previous], x[last], y[last], x[extreme], y[extreme]) > 0:
                break
            n_vertices -= 1
        vertices[n_vertices] = extreme
        n_vertices += 1
    return n_vertices


@kernel
@row_cost(1.5)
def _mark_thin_rings(
    x: FloatArray, y: FloatArray, starts: IntArray, max_width: float, is_thin: BoolArray
) -> None:
    """Set ``is_thin`` for the rings that fit in a strip narrower than ``max_width``.

    The narrowest strip is parallel to an edge, so a ring is thin if some edge has no vertex outside
    its strip.
    """
    for ring in range(len(is_thin)):
        start, stop = starts[ring], starts[ring + 1]
        vertex = start if stop - start > 2 else -1
        for edge in range(start, stop - 1):
            if vertex >= 0 and (x[edge] != x[edge + 1] or y[edge] != y[edge + 1]):
                vertex = _find_vertex_outside_strip(x, y, start, stop, edge, vertex, max_width)
        is_thin[ring] = vertex < 0


@inline
def _find_vertex_outside_strip(
    x: FloatArray, y: FloatArray, start: int, stop: int, edge: int, vertex: int, max_width: float
) -> int:
    """Return a vertex outside the strip of ``max_width`` along ``edge``, or -1 if there is none.

    The search starts at ``vertex``, the result for the previous edge, as in rotating calipers.
    """
    dx, dy = x[edge + 1] - x[edge], y[edge + 1] - y[edge]
    scaled_width = max_width * np.hypot(dx, dy)
    min_cross = max_cross = 0.0
    for _ in range(stop - start):
        cross = dx * (y[vertex] - y[edge]) - dy * (x[vertex] - x[edge])
        min_cross, max_cross = min(min_cross, cross), max(max_cross, cross)
        if max_cross - min_cross >= scaled_width:
            return vertex
        vertex = vertex + 1 if vertex + 1 < stop else start
    return -1
