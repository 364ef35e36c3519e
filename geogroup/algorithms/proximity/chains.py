"""Geometries as *chains*, which are short runs of edges, and the distance between two chains.

The distance between two rows is the least between their chains, so its cost grows with the number
of nearby vertices only. Intersection is decided on x and y, in which edges are straight.
Any other distance is measured on ``coords``, which are planar or geocentric.
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import concatenate_ranges
from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.geometry.paths import HOLE, SHELL, Paths
from geogroup.algorithms.neighbors.tree import find_min_max
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned

_MAX_CHAIN_EDGES = 12
_BLOCK_SIZE = 32
# An edge that is straight in a local projection deviates from a geodesic by up to about this
# factor times its squared length in metres. A vertex that near to an edge touches it.
_TOUCH_FACTOR = 2e-9
_MIN_TOUCH_METERS = 1e-8


class Vertices(NamedTuple):
    """The vertices of all chains."""

    x: FloatArray
    y: FloatArray
    coords: Coords
    is_edge: BoolArray  # whether an edge joins each vertex to the next
    block_min_y: FloatArray  # of each ``_BLOCK_SIZE`` consecutive edges
    block_max_y: FloatArray
    curvature: float  # of the surface: 1 / radius, or 0 in a plane
    xy_tolerance: float  # the rounding error of a vertex that was inserted into an edge


class Chains(NamedTuple):
    """Chain ``i`` has the vertices ``starts[i]:stops[i]``, within a box.

    One chain of each polygon also represents its interior, which the vertices
    ``interior_starts[i]:interior_stops[i]`` enclose. For a large polygon, it has no edges.
    """

    rows: IntArray
    starts: IntArray
    stops: IntArray
    interior_starts: IntArray
    interior_stops: IntArray
    is_path_start: BoolArray
    low: FloatArray
    high: FloatArray
    vertices: Vertices

    def select_chains(self, indices: IntArray) -> Chains:
        """Return a subset or a permutation of the chains."""
        arrays = (array.take(indices, axis=0) for array in self[:-1])
        return Chains._make((*arrays, self.vertices))


def build_chains(paths: Paths, coords: Coords, curvature: float) -> Chains:
    """Divide one or more ``paths`` into chains. ``coords`` are those of their vertices."""
    first_vertices, sizes = paths.starts[:-1], np.diff(paths.starts)
    counts = np.maximum(sizes - 2, 0) // _MAX_CHAIN_EDGES + 1
    chain_paths = np.arange(len(sizes)).repeat(counts)
    ranks = concatenate_ranges(0, counts)
    starts = first_vertices[chain_paths] + ranks * _MAX_CHAIN_EDGES
    stops = np.minimum(starts + _MAX_CHAIN_EDGES + 1, paths.starts[1:][chain_paths])
    low, high = _compute_ranges(coords, starts, stops)

    part_starts = np.flatnonzero(np.append(paths.kinds != HOLE, True))
    is_polygon = paths.kinds[part_starts[:-1]] == SHELL
    shells, next_parts = part_starts[:-1][is_polygon], part_starts[1:][is_polygon]
    path_chains = np.append(0, counts.cumsum())
    owners = path_chains[shells]
    is_large = path_chains[next_parts] - owners > 1
    rows, is_path_start = paths.rows[chain_paths], ranks == 0
    if large_count := int(is_large.sum()):
        part_chains, is_selected = path_chains[part_starts[:-1]], is_polygon.copy()
        is_selected[is_polygon] = is_large
        low = np.vstack([low, np.minimum.reduceat(low, part_chains)[is_selected]])
        high = np.vstack([high, np.maximum.reduceat(high, part_chains)[is_selected]])
        owners[is_large] = len(rows) + np.arange(large_count)
        rows = np.append(rows, paths.rows[shells[is_large]])
        starts = np.append(starts, first_vertices[shells[is_large]])
        stops = np.append(stops, starts[len(stops) :])
        is_path_start = np.append(is_path_start, np.zeros(large_count, np.bool_))
    interior_starts, interior_stops = np.zeros((2, len(rows)), np.int64)
    interior_starts[owners], interior_stops[owners] = paths.starts[shells], paths.starts[next_parts]

    xy_tolerance = 0.0
    if curvature:
        # The surface bulges out of the box of the vertices on it.
        diagonals = np.sqrt(((high - low) ** 2).sum(axis=1, keepdims=True))
        margins = diagonals * (diagonals * curvature / 4 + 1e-3) + _MIN_TOUCH_METERS
        low, high = low - margins, high + margins
        xy_tolerance = float(2 * np.spacing(max(np.abs(paths.x).max(), np.abs(paths.y).max())))
    blocks = np.arange(0, len(paths.y), _BLOCK_SIZE)
    block_stops = np.minimum(blocks + _BLOCK_SIZE + 1, len(paths.y))
    min_y, max_y = (ends.ravel() for ends in _compute_ranges((paths.y,), blocks, block_stops))
    vertices = Vertices(
        paths.x, paths.y, coords, paths.mark_edges(), min_y, max_y, curvature, xy_tolerance
    )
    return Chains(
        rows, starts, stops, interior_starts, interior_stops, is_path_start, low, high, vertices
    )


def _compute_ranges(
    coords: Coords, starts: IntArray, stops: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the minima and maxima of the vertices ``starts[i]:stops[i]``, by axis."""
    low, high = np.empty((2, len(starts), len(coords)))
    for axis, values in enumerate(coords):
        _fill_ranges(values, starts, stops, axis, low, high)
    return low, high


@kernel
@row_cost(0.15)
def _fill_ranges(
    values: FloatArray,
    starts: IntArray,
    stops: IntArray,
    axis: int,
    low: FloatArray,
    high: FloatArray,
) -> None:
    for index in range(len(starts)):
        low[index, axis], high[index, axis] = find_min_max(values, starts[index], stops[index])


@inline
def measure_to_box(
    chains: Chains, chain: int, low: FloatArray, high: FloatArray, box: int
) -> float:
    """Return the squared distance from the box of ``chain`` to row ``box`` of other boxes."""
    total = 0.0
    for axis in range(len(chains.vertices.coords)):
        below = low[unsigned(box), axis] - chains.high[unsigned(chain), axis]
        above = chains.low[unsigned(chain), axis] - high[unsigned(box), axis]
        gap = below if below > above else above
        gap = gap if gap > 0 else 0.0
        total += gap * gap
    return total


@inline
def measure_chains(
    first: Chains, i: int, second: Chains, j: int, bound: float, threshold: float
) -> float:
    """Return the squared distance between two chains, or any value above ``bound`` if it is.

    The search stops at a value of at most ``threshold``.
    """
    gap = measure_to_box(first, i, second.low, second.high, j)
    if gap > bound:
        return gap
    distance = _measure_vertices(first, i, second, j, bound, threshold)
    if distance > threshold:
        other = _measure_vertices(second, j, first, i, min(bound, distance), threshold)
        distance = min(distance, other)
    if distance > threshold and gap == 0 and _intersects(first, i, second, j):
        return 0.0
    return distance


@inline
def _measure_vertices(
    first: Chains, i: int, second: Chains, j: int, bound: float, threshold: float
) -> float:
    """Like ``measure_chains``, from the vertices of one chain to the edges of the other."""
    coords = first.vertices.coords
    start, stop = second.starts[j], second.stops[j]
    nearest = np.inf
    for vertex in range(first.starts[i], first.stops[i] if stop > start else 0):
        box_distance = 0.0
        for axis in range(len(coords)):
            value = coords[axis][unsigned(vertex)]
            gap = max(second.low[unsigned(j), axis] - value, value - second.high[unsigned(j), axis])
            gap = gap if gap > 0 else 0.0
            box_distance += gap * gap
        if box_distance > bound:
            continue
        for tail in range(start, max(stop - 1, start + 1)):
            distance = _measure_to_edge(
                coords, vertex, second.vertices, tail, min(tail + 1, stop - 1)
            )
            nearest = distance if distance < nearest else nearest
        if nearest <= threshold:
            break
        bound = nearest if nearest < bound else bound
    return nearest


@inline
def _measure_to_edge(coords: Coords, vertex: int, edges: Vertices, tail: int, head: int) -> float:
    """Return the squared distance from a vertex to the edge from ``tail`` to ``head``."""
    dot_product = squared_length = 0.0
    for axis in range(len(coords)):
        origin = edges.coords[axis][unsigned(tail)]
        direction = edges.coords[axis][unsigned(head)] - origin
        dot_product += (coords[axis][unsigned(vertex)] - origin) * direction
        squared_length += direction * direction
    fraction = 0.0
    if dot_product > 0:
        fraction = dot_product / squared_length if dot_product < squared_length else 1.0
    # This lifts the nearest position on a geocentric chord to the surface.
    lift = 0.0
    if len(coords) == 3:
        lift = fraction * (1 - fraction) * squared_length * edges.curvature * edges.curvature / 2
    total = 0.0
    for axis in range(len(coords)):
        origin = edges.coords[axis][unsigned(tail)]
        direction = edges.coords[axis][unsigned(head)] - origin
        offset = (coords[axis][unsigned(vertex)] - origin) - fraction * direction
        if len(coords) == 3:
            offset -= lift * origin
        total += offset * offset
    if len(coords) == 3:
        tolerance = _TOUCH_FACTOR * squared_length + _MIN_TOUCH_METERS
        total = total if total > tolerance * tolerance else 0.0
    return total


@inline
def _intersects(first: Chains, i: int, second: Chains, j: int) -> bool:
    """Return whether edges of the chains meet, or one chain is inside the other's polygon."""
    a, b = first.vertices, second.vertices
    start, stop = first.starts[i], first.stops[i]
    other_start, other_stop = second.starts[j], second.stops[j]
    if stop > start and other_stop > other_start:
        for p in range(start, max(stop - 1, start + 1)):
            q = min(p + 1, stop - 1)
            for r in range(other_start, max(other_stop - 1, other_start + 1)):
                s = min(r + 1, other_stop - 1)
                if (
                    _overlaps(a.x[p], a.x[q], b.x[r], b.x[s])
                    and _overlaps(a.y[p], a.y[q], b.y[r], b.y[s])
                    and _straddles(a, p, q, b, r, s)
                    and _straddles(b, r, s, a, p, q)
                ):
                    return True
    # If no boundaries meet, a path is inside a polygon where its first vertex is.
    if first.is_path_start[i] and _contains(second, j, a.x[start], a.y[start]):
        return True
    return second.is_path_start[j] and _contains(first, i, b.x[other_start], b.y[other_start])


@inline
def _overlaps(p: float, q: float, r: float, s: float) -> bool:
    return min(p, q) <= max(r, s) and min(r, s) <= max(p, q)


@inline
def _straddles(a: Vertices, p: int, q: int, b: Vertices, r: int, s: int) -> bool:
    """Return whether the edge from ``r`` to ``s`` meets the line through ``p`` and ``q``."""
    dx, dy = a.x[q] - a.x[p], a.y[q] - a.y[p]
    first = dx * (b.y[r] - a.y[p]) - dy * (b.x[r] - a.x[p])
    second = dx * (b.y[s] - a.y[p]) - dy * (b.x[s] - a.x[p])
    tolerance = a.xy_tolerance * (abs(dx) + abs(dy))
    return min(first, second) <= tolerance and max(first, second) >= -tolerance


@inline
def _contains(chains: Chains, chain: int, x: float, y: float) -> bool:
    """Return whether the interior of ``chain`` contains a position, by the even-odd rule."""
    v = chains.vertices
    tail, stop = chains.interior_starts[chain], chains.interior_stops[chain] - 1
    is_inside = False
    while tail < stop:
        block = tail // _BLOCK_SIZE
        if y < v.block_min_y[block] or y > v.block_max_y[block]:
            tail = (block + 1) * _BLOCK_SIZE
            continue
        if v.is_edge[tail] and (v.y[tail] > y) != (v.y[tail + 1] > y):
            dy = v.y[tail + 1] - v.y[tail]
            side = (v.x[tail + 1] - v.x[tail]) * (y - v.y[tail]) - dy * (x - v.x[tail])
            is_inside = is_inside != ((side > 0) == (dy > 0))
        tail += 1
    return is_inside
