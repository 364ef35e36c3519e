"""Reprojection of cells from the grid's CRS to the layer's, such that each covers its points."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from geogroup.algorithms.arrays.groups import average_by_group, concatenate_ranges
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.arrays.vectors import (
    compute_dot_products,
    compute_norms,
    normalize_vectors,
)
from geogroup.algorithms.geometry.rings import Rings, RingTransform, project_onto_edges
from geogroup.crs.domain import clip_to_domain, is_on_domain_boundary
from geogroup.crs.georeference import Georeference
from geogroup.crs.polygon_reprojection import (
    extend_to_cover_points,
    find_uncovered_points,
    reproject_rings,
)
from geogroup.crs.polygons import to_polygons, to_rings

# Each refinement doubles the vertices of an edge, and divides its error by 4.
_MAX_REFINEMENTS = 13
_MAX_ADDED_VERTICES = 4_000_000
_MAX_SEGMENTS = 64


class MemberPoints(NamedTuple):
    """The points that the cells must cover."""

    cell_indices: IntArray
    x: FloatArray
    y: FloatArray
    is_near_edge: BoolArray  # only these can be outside a reprojected cell


def clip_cells_to_domain(
    rings: Rings, members: MemberPoints, georeference: Georeference
) -> tuple[Rings, IntArray, MemberPoints]:
    """Clip cells to the domain of the grid's CRS, which is also the CRS of ``members``.

    An interruption can split a cell. Return the rings of the parts, the cell index of each part,
    and ``members`` with part indices as their ``cell_indices``.
    """
    is_vertex_outside = ~georeference.is_in_domain(*rings.points.T)
    needs_clip = np.bincount(rings.ring_indices, is_vertex_outside) > 0
    needs_clip |= bool(georeference.interruptions)
    if not needs_clip.any():
        return rings, np.arange(len(needs_clip)), members
    cells = to_polygons(rings)
    clipped = cells.copy()
    clipped[needs_clip] = clip_to_domain(cells[needs_clip], georeference)
    # An outlier's cell that is entirely outside the domain is not clipped.
    is_clipped = ~(shapely.is_empty(clipped) | shapely.equals_identical(clipped, cells))
    parts, part_cells = shapely.get_parts(np.where(is_clipped, clipped, cells), return_index=True)
    member_parts = np.searchsorted(part_cells, members.cell_indices)
    for cell_index in np.flatnonzero(np.bincount(part_cells) > 1):
        rows = np.flatnonzero(members.cell_indices == cell_index)
        points = shapely.points(members.x[rows], members.y[rows])
        distances = shapely.distance(points[:, None], parts[part_cells == cell_index])
        member_parts[rows] += distances.argmin(axis=1)
    is_near_edge = members.is_near_edge | is_clipped[members.cell_indices]
    members = members._replace(cell_indices=member_parts, is_near_edge=is_near_edge)
    return to_rings(shapely.get_exterior_ring(parts)), part_cells, members


def reproject_cells(
    rings: Rings,
    to_layer: RingTransform,
    from_layer: RingTransform,
    georeference: Georeference,
    tolerance: float,
    members: MemberPoints,
) -> ObjectArray:
    """Return the cells' polygons in the layer's CRS, which is also the CRS of ``members``.

    Each polygon covers its members, and adjacent polygons have identical vertices.

    A reprojected edge is a chord of the exact curve, and a member can lie between the two. A vertex
    near that member would disclose its location. Instead, the entire edge is subdivided evenly and
    offset outward, in both of its cells. The offset can exclude a member of the adjacent cell, so
    each iteration uses a smaller one.
    """

    def reproject_subset(subset: Rings) -> tuple[ObjectArray, BoolArray]:
        tolerances = np.full(subset.ring_indices[-1] + 1, tolerance)
        return reproject_rings(subset, to_layer, from_layer, tolerances, georeference)

    polygons, is_repaired = reproject_subset(rings)
    needs_check = members.is_near_edge | is_repaired[members.cell_indices]
    cell_indices = members.cell_indices[needs_check]
    x, y = members.x[needs_check], members.y[needs_check]
    is_uncovered = find_uncovered_points(polygons, x, y, cell_indices)
    # An edge cannot be offset beyond the domain boundary, so a member on it gets a patch instead.
    needs_patch = np.zeros(len(cell_indices), np.bool_)
    needs_patch[is_uncovered] = is_on_domain_boundary(
        georeference, x[is_uncovered], y[is_uncovered]
    )
    is_uncovered &= ~needs_patch

    added_edges = np.empty(0, np.int64)
    added_vertices = rings.points[:0]
    for iteration in range(_MAX_REFINEMENTS):
        if not is_uncovered.any() or len(added_edges) > _MAX_ADDED_VERTICES:
            break
        uncovered_cells = cell_indices[is_uncovered]
        points = from_layer(np.column_stack([x[is_uncovered], y[is_uncovered]]), uncovered_cells)
        edges = _find_near_edges(rings, points, uncovered_cells, 3 * tolerance)
        if len(edges) == 0:
            break
        edges, vertices = _refine_edges(rings, edges, to_layer, from_layer, tolerance, 2**iteration)
        is_retained = ~np.isin(added_edges, edges)
        added_edges = np.append(added_edges[is_retained], edges)
        added_vertices = np.vstack([added_vertices[is_retained], vertices])
        fractions, _ = project_onto_edges(
            added_vertices, rings.points[added_edges], rings.points[added_edges + 1]
        )
        refined_rings = rings.insert_vertices(added_edges, added_vertices, fractions)
        is_changed = np.bincount(rings.ring_indices[edges], minlength=len(polygons)) > 0
        polygons[is_changed], _ = reproject_subset(refined_rings.select_rings(is_changed))
        needs_check = is_changed[cell_indices] & ~needs_patch
        is_uncovered[needs_check] = find_uncovered_points(
            polygons, x[needs_check], y[needs_check], cell_indices[needs_check]
        )

    needs_check = np.isin(cell_indices, cell_indices[is_uncovered | needs_patch])
    extend_to_cover_points(
        polygons, x[needs_check], y[needs_check], cell_indices[needs_check], georeference
    )
    return polygons


def _compute_normals(rings: Rings, edges: IntArray) -> FloatArray:
    """Return the outward unit normals of edges of convex rings, in a plane or on a sphere."""
    start = rings.points[edges]
    directions = rings.points[edges + 1] - start
    is_spherical = start.shape[1] == 3
    normals = np.cross(start, directions) if is_spherical else directions[:, ::-1] * (1, -1)
    centers = average_by_group(
        rings.ring_indices, rings.ring_indices[-1] + 1, tuple(rings.points.T.copy()), None
    )
    inward = np.column_stack(centers)[rings.ring_indices[edges]] - start
    return normalize_vectors(normals) * -np.sign(compute_dot_products(normals, inward))[:, None]


def _find_near_edges(
    rings: Rings, points: FloatArray, cell_indices: IntArray, max_distance: float
) -> IntArray:
    """Return the edges that are within ``max_distance`` of one of their cell's ``points``."""
    all_edges = rings.find_edges()
    point_cells = pd.DataFrame({"point": range(len(cell_indices)), "cell": cell_indices})
    edge_cells = pd.DataFrame({"edge": all_edges, "cell": rings.ring_indices[all_edges]})
    pairs = point_cells.merge(edge_cells)
    point_indices, edges = pairs["point"].to_numpy(), pairs["edge"].to_numpy()
    offsets = points[point_indices] - rings.points[edges]
    is_near = np.abs(compute_dot_products(offsets, _compute_normals(rings, edges))) <= max_distance
    # Refinement does not move a cell's vertices, so it cannot cover a point that is on one.
    points_on_vertices = point_indices[compute_norms(offsets) < 1e-3 * max_distance]
    return np.unique(edges[is_near & ~np.isin(point_indices, points_on_vertices)])


def _compute_edge_keys(rings: Rings, edges: IntArray) -> FloatArray:
    """Return the sum of each edge's endpoints, which identifies it in both of its rings."""
    return rings.points[edges] + rings.points[edges + 1]


def _refine_edges(
    rings: Rings,
    edges: IntArray,
    to_layer: RingTransform,
    from_layer: RingTransform,
    tolerance: float,
    refinement_factor: int,
) -> tuple[IntArray, FloatArray]:
    """Return evenly spaced vertices that are offset outward from ``edges``, as (edges, vertices).

    A vertex is listed once for each ring that has its edge. ``refinement_factor`` multiplies the
    number of segments, and its square divides the offset.
    """
    edges = edges[~pd.DataFrame(_compute_edge_keys(rings, edges)).duplicated()]
    start, end = rings.points[edges], rings.points[edges + 1]
    ring_indices = rings.ring_indices[edges]
    normals = _compute_normals(rings, edges)
    layer_start, layer_end = to_layer(start, ring_indices), to_layer(end, ring_indices)
    deviations = []
    for fraction in (0.25, 0.5, 0.75):
        chord_points = from_layer(layer_start + fraction * (layer_end - layer_start), ring_indices)
        deviations.append(np.abs(compute_dot_products(chord_points - start, normals)))
    # An edge lies between its chord and its end tangents, which intersect at twice the sagitta. A
    # segment from a vertex on the edge to an offset vertex needs an offset of four sagittas.
    clearances = 5 * np.nan_to_num(np.max(deviations, axis=0), nan=np.inf)
    segment_counts = np.sqrt(clearances / tolerance).clip(2, _MAX_SEGMENTS)
    segment_counts = np.ceil(segment_counts).astype(np.int64)
    offsets = np.clip(clearances / segment_counts**2, 1e-3 * tolerance, tolerance)
    offsets /= refinement_factor**2
    segment_counts *= refinement_factor

    parents = np.repeat(np.arange(len(edges)), segment_counts - 1)  # indices into edges
    ranks = concatenate_ranges(1, segment_counts - 1)
    fractions = ranks / segment_counts[parents]
    offset_start = start + normals * offsets[:, None]
    vertices = offset_start[parents] + fractions[:, None] * (end - start)[parents]

    all_edges = rings.find_edges()
    edge_keys = pd.DataFrame(_compute_edge_keys(rings, all_edges)).assign(edge=all_edges)
    vertex_keys = pd.DataFrame(_compute_edge_keys(rings, edges)[parents])
    pairs = vertex_keys.assign(vertex=range(len(parents))).merge(edge_keys)
    return pairs["edge"].to_numpy(), vertices[pairs["vertex"].to_numpy()]
