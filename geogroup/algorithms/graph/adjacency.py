"""Undirected graphs in compressed sparse row form, and adjacency by Delaunay triangulation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_codes
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import normalize_vectors
from geogroup.algorithms.geometry.circumcenter import compute_circumcenters
from geogroup.algorithms.geometry.delaunay import GHOST, build_triangulation
from geogroup.algorithms.geometry.voronoi import project_stereographic
from geogroup.algorithms.neighbors.unique_points import find_unique_points
from geogroup.algorithms.runtime.threads import run_chunks

# The Voronoi cells of four cocircular points meet at a vertex, which rounding or a projection turns
# into a short border between either diagonal pair. A border counts only if it is longer than this
# fraction of the shortest side of its two Delaunay triangles.
_MIN_BORDER_FRACTION = 0.02
_TRIANGLES_PER_CHUNK = 16_384

# Takes the points and a mesh's origin and twin arrays, and returns edge indices.
_EdgeSelector = Callable[[FloatArray, IntArray, IntArray], IntArray]


class Graph(NamedTuple):
    """Node ``i`` has the edges ``starts[i]:starts[i + 1]``. Edges are stored in both directions."""

    starts: IntArray
    target: IntArray  # the end node of each edge
    twin: IntArray  # the index of the reverse edge

    def get_neighbors(self, node: int) -> IntArray:
        """Return the neighbours of ``node``, in ascending order."""
        return self.target[self.starts[node] : self.starts[node + 1]]


def build_graph(n_nodes: int, pairs: IntArray) -> Graph:
    """Build a graph from (2, m) node ``pairs``, without duplicate edges or self-loops.

    O(m log m) time.
    """
    first, second = pairs[:, pairs[0] != pairs[1]]
    keys = np.sort(np.append(first * n_nodes + second, second * n_nodes + first))
    keys = keys[np.diff(keys, prepend=-1) > 0]
    source, target = np.divmod(keys, n_nodes)
    twin = argsort_codes(target)
    return Graph(np.searchsorted(source, np.arange(n_nodes + 1)), target, twin)


def find_delaunay_pairs(points: FloatArray) -> IntArray:
    """Return the (2, m) pairs of Delaunay neighbours in the plane of the two principal axes.

    The pairs connect all ``points``. Expected O(n log n) time.
    """
    offsets = points - points.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(offsets.T @ offsets)
    return _find_adjacent_pairs(offsets @ eigenvectors[:, -2:], _select_finite_edges)


def find_contiguous_pairs(points: FloatArray) -> IntArray:
    """Return the (2, m) pairs of points whose Voronoi cells share a border inside the convex hull.

    ``points`` are unique, and either planar (n, 2) or geocentric (n, 3). Expected O(n log n) time.
    """
    if points.shape[1] != 2:
        points = project_to_plane(normalize_vectors(points))
    return _find_adjacent_pairs(points, _select_contiguous_edges)


def _find_adjacent_pairs(points: FloatArray, select_edges: _EdgeSelector) -> IntArray:
    """Return the row pairs of the Delaunay edges that ``select_edges`` returns.

    Duplicate points are connected in a path, as is a set that is entirely collinear.
    """
    tree, _, inverse_indices = find_unique_points(tuple(np.ascontiguousarray(points.T)))
    origin, twin = build_triangulation(*tree.coords)
    if len(origin) == 0:
        order = np.lexsort(points.T)
        return np.stack([order[:-1], order[1:]])

    order = argsort_codes(inverse_indices)
    is_duplicate = np.diff(inverse_indices[order]) == 0
    first_rows = order[np.append(True, ~is_duplicate)]
    edges = select_edges(np.stack(tree.coords).T, origin, twin)
    pairs = np.empty((2, len(edges) + len(order) - len(first_rows)), np.int64)
    pairs[:, len(edges) :] = order[:-1][is_duplicate], order[1:][is_duplicate]

    def write_pairs(chunk: slice) -> None:
        pairs[0, chunk] = first_rows[origin[edges[chunk]]]
        pairs[1, chunk] = first_rows[origin[twin[edges[chunk]]]]

    run_chunks(write_pairs, len(edges))
    return pairs


def project_to_plane(directions: FloatArray) -> FloatArray:
    """Project unit vectors stereographically, which preserves circles, around their mean."""
    mean = directions.mean(axis=0, keepdims=True)
    center = normalize_vectors(mean) if mean.any() else directions[:1]
    projected = np.empty((2, len(directions))).T

    def project_chunk(chunk: slice) -> None:
        projected[chunk] = project_stereographic(directions[chunk], center)

    run_chunks(project_chunk, len(directions))
    return projected


def _select_finite_edges(_points: FloatArray, origin: IntArray, twin: IntArray) -> IntArray:
    """Return each edge that does not end at ``GHOST``, in one direction."""
    return np.flatnonzero((origin != GHOST) & (origin < origin[twin]))


def _select_contiguous_edges(points: FloatArray, origin: IntArray, twin: IntArray) -> IntArray:
    """Return each edge whose dual Voronoi border enters the convex hull, in one direction."""
    triangles = origin.reshape(-1, 3)
    is_finite = np.ones(len(triangles), np.bool_)
    ghost_edges = np.flatnonzero(origin == GHOST)
    is_finite[ghost_edges // 3] = False
    hull_edges = twin[ghost_edges - ghost_edges % 3 + (ghost_edges + 1) % 3]
    is_in_hull = build_hull_predicate(points[origin[hull_edges]], points[origin[twin[hull_edges]]])
    circumcenters = np.full((2, len(triangles)), np.inf)
    min_side_lengths = np.full(len(triangles), np.inf)
    is_center_in_hull = np.zeros(len(triangles), np.bool_)
    is_acute = np.ones(triangles.shape, np.bool_)  # of the angle opposite each edge

    def measure_triangles(chunk: slice) -> None:
        indices = chunk.start + np.flatnonzero(is_finite[chunk])
        # NumPy is several times as fast if the long axis is the contiguous one.
        vertices = points.T.take(triangles.take(indices, axis=0).T, axis=1)
        centers = compute_circumcenters(vertices.T)
        circumcenters[0, indices], circumcenters[1, indices] = centers.T
        sides = vertices[:, [1, 2, 0]] - vertices
        min_side_lengths[indices] = np.sqrt((sides * sides).sum(axis=0).min(axis=0))
        is_center_in_hull[indices] = is_in_hull(centers)
        is_acute[indices] = ((sides[:, [2, 0, 1]] * sides[:, [1, 2, 0]]).sum(axis=0) < 0).T

    has_border = np.zeros(len(origin), np.bool_)

    def mark_borders(chunk: slice) -> None:
        edges = np.arange(chunk.start, chunk.stop)
        edges = edges[np.flatnonzero(edges < twin[chunk])]
        edges = edges[is_finite[edges // 3] | is_finite[twin[edges] // 3]]
        twin_edges = twin[edges]
        left, right = edges // 3, twin_edges // 3
        # A border joins the circumcentres of the two triangles. Unless an angle opposite the edge
        # is obtuse, it crosses the edge's midpoint, which is in the hull.
        crosses_midpoint = is_acute.ravel()[edges] & is_acute.ravel()[twin_edges]
        enters_hull = crosses_midpoint | is_center_in_hull[left] | is_center_in_hull[right]
        dx, dy = (axis[left] - axis[right] for axis in circumcenters)
        lengths = np.sqrt(dx * dx + dy * dy)
        side_lengths = np.minimum(min_side_lengths[left], min_side_lengths[right])
        has_border[edges] = enters_hull & (lengths > _MIN_BORDER_FRACTION * side_lengths)

    run_chunks(measure_triangles, len(triangles), _TRIANGLES_PER_CHUNK)
    run_chunks(mark_borders, len(origin))
    return np.flatnonzero(has_border)


def build_hull_predicate(start: FloatArray, end: FloatArray) -> Callable[[FloatArray], BoolArray]:
    """Return a predicate for points inside a convex ring by more than a rounding tolerance.

    The ring's edges run anticlockwise from ``start`` to ``end``, and can be in any order.
    """
    center = start.mean(axis=0)

    def compute_angles(points: FloatArray) -> FloatArray:
        return np.arctan2(points[:, 1] - center[1], points[:, 0] - center[0])

    angles = compute_angles(start)
    order = np.argsort(angles)
    sorted_angles = angles[order]
    (start_x, start_y), (dx, dy) = start[order].T.copy(), (end - start)[order].T.copy()
    tolerances = 1e-9 * (dx * dx + dy * dy)

    def is_in_hull(points: FloatArray) -> BoolArray:
        edges = np.searchsorted(sorted_angles, compute_angles(points)) - 1
        offset_x, offset_y = points[:, 0] - start_x[edges], points[:, 1] - start_y[edges]
        return dx[edges] * offset_y - dy[edges] * offset_x > tolerances[edges]

    return is_in_hull
