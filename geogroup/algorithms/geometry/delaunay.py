"""Delaunay triangulation by incremental insertion and edge flips.

The orientation predicate is exact, and an edge is flipped only if the in-circle determinant exceeds
its rounding error. Lattices and nearly collinear points, on which GEOS can fail, therefore give a
valid mesh. Outside every convex hull edge is a ghost triangle, whose third vertex is ``GHOST``.

References
----------
Guibas, Knuth and Sharir (1992), "Randomized incremental construction of Delaunay and Voronoi
diagrams".
Amenta, Choi and Rote (2003), "Incremental constructions con BRIO".
Devillers, Pion and Teillaud (2002), "Walking in a triangulation".
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_codes
from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.geometry.predicates import is_in_circle, orient2d_exact
from geogroup.algorithms.neighbors.tree import build_tree
from geogroup.algorithms.runtime.jit import inline, long_kernel, row_cost, unsigned

GHOST = -1


class Mesh(NamedTuple):
    """A half-edge mesh. Triangle ``t`` has the edges ``3t``, ``3t + 1``, ``3t + 2``, anticlockwise.

    Functions identify a triangle by its first edge, ``3t``.
    """

    origin: IntArray  # the start point of each edge
    twin: IntArray  # the opposite edge, in the adjacent triangle
    stack: IntArray  # the edges that await the in-circle test


def allocate_mesh(n_points: int) -> Mesh:
    """Return an uninitialised mesh with capacity for ``n_points`` points."""
    origin, twin = np.empty((2, 6 * n_points), np.int64)
    return Mesh(origin, twin, np.empty(n_points + 4, np.int64))


def compute_insertion_order(coords: Coords, groups: IntArray | None = None) -> IntArray:
    """Return a biased randomised insertion order (BRIO), sorted by ``groups`` first.

    Each round is a random sample four times the size of the previous one, which bounds the number
    of flips. Within a round, k-d tree order keeps point location short. O(n log n) time.
    """
    rows = build_tree(coords).rows
    random_values = np.random.default_rng(0).random(len(rows))
    keys = (15 + np.maximum(np.frexp(random_values)[1], -30) // 2).astype(np.int64)
    if groups is not None:
        keys |= groups[rows] << 4
    return rows[argsort_codes(keys)]


def build_triangulation(x: FloatArray, y: FloatArray) -> tuple[IntArray, IntArray]:
    """Return ``Mesh.origin`` and ``Mesh.twin`` of the Delaunay triangulation.

    Both are empty if the points are collinear. Expected O(n log n) time.
    """
    order = compute_insertion_order((x, y))
    mesh = allocate_mesh(len(x))
    n_edges = _fill_mesh(x[order], y[order], mesh)
    return np.append(order, GHOST)[mesh.origin[:n_edges]], mesh.twin[:n_edges]


@long_kernel
@row_cost(60)
def _fill_mesh(x: FloatArray, y: FloatArray, mesh: Mesh) -> int:
    """Run ``triangulate_points`` as a kernel."""
    return triangulate_points(x, y, mesh)


@inline
def get_next_edge(edge: int) -> int:
    """Return the next edge of the same triangle, anticlockwise."""
    return edge + 1 - 3 * (unsigned(edge) % unsigned(3) == 2)


@inline
def is_ghost(mesh: Mesh, triangle: int) -> bool:
    """Return whether ``triangle`` has the vertex ``GHOST``, and so is outside the convex hull."""
    a = mesh.origin[unsigned(triangle)]
    b = mesh.origin[unsigned(triangle + 1)]
    c = mesh.origin[unsigned(triangle + 2)]
    return (a | b | c) < 0


@inline
def triangulate_points(x: FloatArray, y: FloatArray, mesh: Mesh) -> int:
    """Insert the points into ``mesh`` in order, and skip duplicates.

    The mesh is Delaunay after each insertion. Return the number of edges, or 0 if the points are
    collinear.
    """
    second = 0
    while second < len(x) and x[second] == x[0] and y[second] == y[0]:
        second += 1
    third = second
    while third < len(x) and _compute_orientation(x, y, 0, second, third) == 0:
        third += 1
    if third == len(x):
        return 0
    if _compute_orientation(x, y, 0, second, third) < 0:
        second, third = third, second
    # Start with one triangle in both orientations. GHOST splits the clockwise one.
    _set_triangle(mesh, 0, 0, second, third, 3)
    _set_triangle(mesh, 3, second, 0, third, 0)
    _set_twins(mesh, 1, 5)
    _set_twins(mesh, 2, 4)
    _split_triangle(mesh, 3, GHOST, 6)

    n_edges = 12
    triangle = 0
    for point in range(1, len(x)):
        triangle, n_incident, incident_side = _locate_point(x, y, mesh, triangle, point)
        if n_incident < 2:  # a point on two edges duplicates their common vertex
            _split_triangle(mesh, triangle, point, n_edges)
            mesh.stack[0], mesh.stack[1], mesh.stack[2] = triangle, n_edges, n_edges + 3
            n_edges += 6
            _legalize_edges(x, y, mesh, point, mesh.stack[incident_side] if n_incident else -1)
    return n_edges


@inline
def _compute_orientation(x: FloatArray, y: FloatArray, start: int, end: int, point: int) -> float:
    """Return ``orient2d_exact`` for three point indices."""
    start, end, point = unsigned(start), unsigned(end), unsigned(point)
    return orient2d_exact(x[start], y[start], x[end], y[end], x[point], y[point])


@inline
def _locate_point(
    x: FloatArray, y: FloatArray, mesh: Mesh, triangle: int, point: int
) -> tuple[int, int, int]:
    """Find the triangle that contains ``point``, by a stochastic walk from ``triangle``.

    Return it, the number of its edges that ``point`` lies on, and the index (0 to 2) of one such
    edge. A point outside the convex hull is in a ghost triangle.
    """
    origin = mesh.origin
    for side in range(3):
        if origin[triangle + side] == GHOST:
            triangle = mesh.twin[get_next_edge(triangle + side)] // 3 * 3
            break
    random_state = point
    while not is_ghost(mesh, triangle):
        # Start at a pseudorandom edge, because a walk with a fixed edge order can cycle.
        random_state = (random_state * 1103515245 + 12345) & 0x7FFFFFFF
        edge = triangle + (random_state >> 16) % 3
        n_incident = incident_side = 0
        orientation = 0.0
        for _ in range(3):
            next_edge = get_next_edge(edge)
            start, end = origin[unsigned(edge)], origin[unsigned(next_edge)]
            orientation = _compute_orientation(x, y, start, end, point)
            if orientation < 0:
                break
            if orientation == 0:
                n_incident += 1
                incident_side = edge - triangle
            edge = next_edge
        if orientation >= 0:
            return triangle, n_incident, incident_side
        triangle = mesh.twin[unsigned(edge)] // 3 * 3
    return triangle, 0, 0


@inline
def _split_triangle(mesh: Mesh, triangle: int, point: int, free_edge: int) -> None:
    """Split ``triangle`` into three at ``point``, using six new edges from ``free_edge``.

    Each of the three has an edge of ``triangle`` as its first edge, and ``point`` as its last
    vertex.
    """
    a, b, c = mesh.origin[triangle], mesh.origin[triangle + 1], mesh.origin[triangle + 2]
    _set_triangle(mesh, free_edge, b, c, point, mesh.twin[triangle + 1])
    _set_triangle(mesh, free_edge + 3, c, a, point, mesh.twin[triangle + 2])
    mesh.origin[triangle + 2] = point
    _set_twins(mesh, triangle + 1, free_edge + 2)
    _set_twins(mesh, free_edge + 1, free_edge + 5)
    _set_twins(mesh, free_edge + 4, triangle + 2)


@inline
def _legalize_edges(
    x: FloatArray, y: FloatArray, mesh: Mesh, point: int, incident_edge: int
) -> None:
    """Flip the edges opposite ``point`` until all are Delaunay, from the three on ``mesh.stack``.

    ``incident_edge`` is the edge that ``point`` lies on, or -1. Its triangle has no area, so it is
    flipped unconditionally.
    """
    origin, twin = mesh.origin, mesh.twin
    stack_size = 3
    while stack_size > 0:
        stack_size -= 1
        edge = mesh.stack[stack_size]
        twin_edge = twin[unsigned(edge)]
        # The adjacent triangle is (b, a, apex).
        to_apex = get_next_edge(twin_edge)
        from_apex = get_next_edge(to_apex)
        a, b = origin[unsigned(edge)], origin[unsigned(edge + 1)]
        apex = origin[unsigned(from_apex)]
        if edge == incident_edge:
            incident_edge = -1
        elif not _is_in_circumcircle(x, y, b, a, apex, point):
            continue
        adjacent = twin_edge // 3 * 3
        to_apex_twin, from_apex_twin = twin[to_apex], twin[from_apex]
        _set_twins(mesh, adjacent + 1, twin[edge + 1])
        _set_triangle(mesh, edge, a, apex, point, to_apex_twin)
        _set_triangle(mesh, adjacent, apex, b, point, from_apex_twin)
        _set_twins(mesh, edge + 1, adjacent + 2)
        mesh.stack[stack_size], mesh.stack[stack_size + 1] = edge, adjacent
        stack_size += 2


@inline
def _is_in_circumcircle(x: FloatArray, y: FloatArray, a: int, b: int, c: int, point: int) -> bool:
    """Return whether ``point``, across edge (a, b), is inside the circumcircle of (a, b, c).

    The circumcircle of a ghost triangle is the open half-plane outside its finite edge.
    """
    if (a | b | c) < 0:
        start = b if a == GHOST else c
        end = c if a == GHOST else a
        return c != GHOST and _compute_orientation(x, y, start, end, point) > 0
    a, b, c, point = unsigned(a), unsigned(b), unsigned(c), unsigned(point)
    return is_in_circle((x[a], x[b], x[c], x[point]), (y[a], y[b], y[c], y[point]))


@inline
def _set_triangle(mesh: Mesh, triangle: int, a: int, b: int, c: int, twin_edge: int) -> None:
    """Set the vertices of ``triangle``, and make ``twin_edge`` the twin of its edge (a, b)."""
    mesh.origin[unsigned(triangle)] = a
    mesh.origin[unsigned(triangle + 1)] = b
    mesh.origin[unsigned(triangle + 2)] = c
    _set_twins(mesh, triangle, twin_edge)


@inline
def _set_twins(mesh: Mesh, edge: int, twin_edge: int) -> None:
    """Make two edges each other's twin."""
    mesh.twin[unsigned(edge)] = twin_edge
    mesh.twin[unsigned(twin_edge)] = edge
