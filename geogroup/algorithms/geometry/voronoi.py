"""The borders between the Voronoi regions of labelled sites, in the plane and on the sphere.

A border is a Voronoi edge between two sites with different labels. Its ends, the Voronoi vertices,
are the circumcentres of two adjacent Delaunay triangles, so it depends only on nearby sites.
The borders between two junctions form a chain, and are returned consecutively with its index.

References
----------
Brown (1979), "Voronoi diagrams from convex hulls".
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.chunks import concatenate_chunks
from geogroup.algorithms.arrays.types import Bounds, FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import label_components
from geogroup.algorithms.arrays.vectors import compute_norms, normalize_vectors
from geogroup.algorithms.geometry.circumcenter import (
    compute_circumcenters,
    compute_homogeneous_circumcenters,
    order_by_largest_angle,
)
from geogroup.algorithms.geometry.delaunay import build_triangulation
from geogroup.algorithms.geometry.tangent import build_tangent_planes
from geogroup.algorithms.runtime.jit import kernel, row_cost

# Four cocircular sites give two Voronoi vertices that differ only by rounding. Vertices are merged
# if they are closer than this fraction of the distance between adjacent sites.
_VERTEX_MERGE_TOLERANCE = 1e-7
# The maximum length of an arc, as a multiple of its clearance.
_MAX_LENGTH_PER_CLEARANCE = 20
_NO_SUCCESSOR = -1
_VISITED = -2


class Borders(NamedTuple):
    """Straight borders in a plane."""

    start: FloatArray
    end: FloatArray
    chain: IntArray


class Arcs(NamedTuple):
    """Great-circle arcs between unit vectors."""

    start: FloatArray
    end: FloatArray
    chain: IntArray
    clearance: FloatArray  # a lower bound on the distance to the nearest site


class _DualGraph(NamedTuple):
    """Borders as edges between Voronoi vertices, in the order of their chains."""

    vertices: FloatArray
    end_indices: IntArray  # (2, n_borders), into vertices
    site_indices: IntArray  # (2, n_borders)
    chains: IntArray


def build_planar_borders(x: FloatArray, y: FloatArray, labels: IntArray, bounds: Bounds) -> Borders:
    """Return the borders between unique sites in the plane.

    Unbounded borders end outside ``bounds``. Expected O(n log n) time.
    """
    low = np.minimum(bounds[:2], (x.min(), y.min()))
    high = np.maximum(bounds[2:], (x.max(), y.max()))
    # Four distant sites without a label make every border finite.
    diagonals = np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
    outer_sites = (low + high) / 2 + 4 * (high - low).max() * diagonals
    sites = np.vstack([np.column_stack([x, y]), outer_sites])
    labels = np.append(labels, [-1] * len(outer_sites))

    mesh = build_triangulation(*sites.T.copy())
    dual = _build_dual_graph(sites, labels, *mesh, compute_circumcenters)
    start, end = dual.vertices.take(dual.end_indices, axis=0)
    return Borders(start, end, dual.chains)


def build_spherical_borders(xyz: FloatArray, labels: IntArray) -> Arcs:
    """Return the borders between unique sites on the sphere. There must be at least two labels.

    The stereographic projection preserves circles, so the planar Delaunay triangulation is also the
    spherical one, with the ghost vertex as the pole of projection. Two auxiliary sites are added
    next to the first site, so that the sites are never all collinear, and the second of them is
    that pole. Expected O(n log n) time.
    """
    sites = normalize_vectors(xyz)
    offset = max(1e-6 * compute_norms(sites[labels != labels[0]] - sites[0]).min(), 1e-14)
    auxiliary_sites = build_tangent_planes(sites[:1]).unproject_gnomonic(
        offset * np.array([(1, 0.3), (-0.4, 1)]), np.zeros(2, int)
    )
    sites = np.vstack([sites, normalize_vectors(auxiliary_sites)])
    labels = np.append(labels, labels[[0, 0]])

    # GHOST is -1, so it indexes the last site.
    mesh = build_triangulation(*project_stereographic(sites[:-1], -sites[-1:]).T.copy())
    dual = _build_dual_graph(sites, labels, *mesh, _compute_spherical_circumcenters)

    def build_arcs(rows: slice) -> Arcs:
        start, end = dual.vertices.take(dual.end_indices[:, rows], axis=0)
        first_sites, second_sites = sites.take(dual.site_indices[:, rows], axis=0)
        site_offsets = second_sites - first_sites
        # The ends of a semicircle do not determine it, so long arcs are split at their midpoints.
        is_long = compute_norms(start - end) > 1
        left, right = start[is_long], end[is_long]
        normals = normalize_vectors(site_offsets[is_long])
        midpoints = normalize_vectors(left + right + np.cross(normals, left - right))
        borders = np.arange(len(start)).repeat(1 + is_long)
        first_halves = np.flatnonzero(np.diff(borders) == 0)
        start, end = start.take(borders, axis=0), end.take(borders, axis=0)
        end[first_halves] = start[first_halves + 1] = midpoints
        clearance = compute_norms(site_offsets)[borders] / 2
        arcs = Arcs(start, end, dual.chains[rows][borders], clearance)
        return _subdivide_arcs(arcs, first_sites.take(borders, axis=0))

    return Arcs(*concatenate_chunks(build_arcs, len(dual.chains)))


def project_stereographic(sites: FloatArray, centers: FloatArray) -> FloatArray:
    """Project the unit vectors ``sites`` onto the planes tangent at ``centers``."""
    planes = build_tangent_planes(centers)
    # Subtracting the nearer of the centre and its antipode preserves precision close to both.
    from_center, from_antipode = sites - centers, sites + centers
    is_near_center = compute_norms(from_center) < 1
    offsets = np.where(is_near_center[:, None], from_center, from_antipode)
    components = np.column_stack(
        [(offsets * planes.x_axis).sum(axis=1), (offsets * planes.y_axis).sum(axis=1)]
    )
    is_antipode = ~is_near_center & ~components.any(axis=1)
    components[is_antipode, 0] = 1e-17
    return 4 * components / np.maximum(compute_norms(from_antipode) ** 2, 1e-34)[:, None]


def _build_dual_graph(
    sites: FloatArray,
    labels: IntArray,
    origin: IntArray,
    twin: IntArray,
    compute_centers: Callable[[FloatArray], FloatArray],
) -> _DualGraph:
    """Return the borders that are dual to the mesh's edges between different non-negative labels.

    ``compute_centers`` takes (n, 3, d) triangles.
    """

    def find_edges(rows: slice) -> tuple[IntArray]:
        start_labels, end_labels = labels[origin[rows]], labels[origin[twin[rows]]]
        return (rows.start + np.flatnonzero((start_labels >= 0) & (start_labels < end_labels)),)

    (edges,) = concatenate_chunks(find_edges, len(origin))
    half_edges = np.array([edges, twin[edges]])
    site_indices, end_indices = origin[half_edges], half_edges // 3
    is_adjacent = np.zeros(len(origin) // 3, np.bool_)
    is_adjacent[end_indices] = True
    end_indices = np.cumsum(is_adjacent)[end_indices] - 1
    triangles = origin.reshape(-1, 3).compress(is_adjacent, axis=0)
    (vertices,) = concatenate_chunks(
        lambda rows: (compute_centers(sites.take(triangles[rows], axis=0)),), len(triangles)
    )

    def measure_borders(rows: slice) -> tuple[FloatArray, FloatArray]:
        first_sites, second_sites = sites.take(site_indices[:, rows], axis=0)
        start, end = vertices.take(end_indices[:, rows], axis=0)
        return compute_norms(start - end), compute_norms(first_sites - second_sites)

    lengths, site_distances = concatenate_chunks(measure_borders, len(edges))
    end_indices = _merge_close_vertices(len(vertices), end_indices, lengths, site_distances)
    order, chains = _order_borders(len(vertices), end_indices)
    return _DualGraph(vertices, end_indices.take(order, 1), site_indices.take(order, 1), chains)


def _compute_spherical_circumcenters(triangles: FloatArray) -> FloatArray:
    """Return the circumcentres of (n, 3, 3) spherical ``triangles``, as unit vectors."""
    first, second, third = order_by_largest_angle(triangles)
    numerators, denominators = compute_homogeneous_circumcenters(
        project_stereographic(second, first), project_stereographic(third, first)
    )
    planes = build_tangent_planes(first)
    return normalize_vectors(
        denominators * first + numerators[:, :1] * planes.x_axis + numerators[:, 1:] * planes.y_axis
    )


def _merge_close_vertices(
    n_vertices: int, end_indices: IntArray, lengths: FloatArray, site_distances: FloatArray
) -> IntArray:
    """Return the (2, n_borders) ``end_indices``, with the ends of each negligible border merged."""
    short = np.flatnonzero(lengths < _VERTEX_MERGE_TOLERANCE * site_distances)
    if len(short) == 0:
        return end_indices
    min_site_distances = np.full(n_vertices, np.inf)
    for indices in end_indices:
        np.minimum.at(min_site_distances, indices, site_distances)
    tolerances = _VERTEX_MERGE_TOLERANCE * min_site_distances[end_indices[:, short]].min(axis=0)
    short = short[lengths[short] < tolerances]
    merged, pairs = np.unique(end_indices[:, short], return_inverse=True)
    components = label_components(len(merged), *pairs)
    representatives = np.arange(n_vertices)
    representatives[merged] = merged[np.unique(components, return_index=True)[1]][components]
    return representatives[end_indices]


def _order_borders(n_vertices: int, end_indices: IntArray) -> tuple[IntArray, IntArray]:
    """Return the indices of the borders that have a length, chain by chain, and their chains.

    All borders between two labels have the smaller one on the same side, so a chain is directed.
    """
    borders = np.flatnonzero(end_indices[0] != end_indices[1])
    start_indices, stop_indices = end_indices[0][borders], end_indices[1][borders]
    is_junction = np.bincount(start_indices, minlength=n_vertices) != 1
    is_junction |= np.bincount(stop_indices, minlength=n_vertices) != 1
    outgoing = np.empty(n_vertices, np.int64)
    outgoing[start_indices] = np.arange(len(borders))
    outgoing[is_junction] = _NO_SUCCESSOR
    # The chains that remain after those from junctions are cycles.
    seeds = np.append(np.flatnonzero(is_junction[start_indices]), np.arange(len(borders)))
    order, chains = np.empty((2, len(borders)), np.int64)
    _follow_chains(outgoing[stop_indices], seeds, order, chains)
    return borders[order], chains


@kernel
@row_cost(0.4)
def _follow_chains(
    successors: IntArray, seeds: IntArray, order: IntArray, chains: IntArray
) -> None:
    """Fill ``order`` with the borders from each seed, and ``chains`` with that seed's index."""
    n_visited = 0
    for seed in range(len(seeds)):
        border = seeds[seed]
        while border != _NO_SUCCESSOR and successors[border] != _VISITED:
            order[n_visited] = border
            chains[n_visited] = seed
            n_visited += 1
            successor = successors[border]
            successors[border] = _VISITED
            border = successor


def _subdivide_arcs(arcs: Arcs, sites: FloatArray) -> Arcs:
    """Bisect arcs until none is longer than ``_MAX_LENGTH_PER_CLEARANCE`` times its clearance.

    ``sites`` has one of the two sites of each arc. The clearances are tightened, and the order of
    the arcs is preserved.
    """
    start, end, chains, min_clearance = arcs
    batches = []
    keys = np.arange(len(start), dtype=np.float64)  # an arc's index, plus the fraction along it
    key_step = 1.0
    while True:
        midpoints = normalize_vectors(start + end)
        lengths = compute_norms(end - start)
        clearance = np.maximum(min_clearance, compute_norms(midpoints - sites) - lengths)
        needs_split = lengths > np.maximum(_MAX_LENGTH_PER_CLEARANCE * clearance, 1e-13)
        fields = (keys, start, end, chains, clearance)
        batches.append([field.compress(~needs_split, axis=0) for field in fields])
        if not needs_split.any():
            break
        start = np.vstack([start[needs_split], midpoints[needs_split]])
        end = np.vstack([midpoints[needs_split], end[needs_split]])
        parents = np.tile(np.flatnonzero(needs_split), 2)
        sites, chains, min_clearance = sites[parents], chains[parents], min_clearance[parents]
        key_step /= 2
        keys = np.append(keys[needs_split], keys[needs_split] + key_step)
    keys, *columns = (np.concatenate(field) for field in zip(*batches, strict=True))
    order = np.argsort(keys, kind="stable")
    return Arcs(*(column.take(order, axis=0) for column in columns))
