"""Cells with their areas and the lengths of their borders, and the Voronoi cells of points."""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import select_representative_rows
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import normalize_vectors
from geogroup.algorithms.geometry.delaunay import GHOST, build_triangulation
from geogroup.algorithms.graph.adjacency import build_hull_predicate, project_to_plane
from geogroup.algorithms.neighbors.nearest import find_nearest_points
from geogroup.algorithms.neighbors.unique_points import find_unique_points

_CLIP_PAIRS_PER_CHUNK = 500_000


class Tessellation(NamedTuple):
    """Cells that do not overlap. Their areas and lengths have one arbitrary scale."""

    areas: FloatArray
    perimeters: FloatArray
    pairs: IntArray  # (2, m), of the cells that share a border, each once
    lengths: FloatArray  # of those borders

    def measure_compactness(self, labels: IntArray) -> FloatArray:
        """Return the Polsby-Popper score of each label's cells: 1 for a disc, and 0 for a line."""
        first, second = labels[self.pairs]
        areas, perimeters = np.bincount(labels, self.areas), np.bincount(labels, self.perimeters)
        perimeters -= 2 * np.bincount(first, self.lengths * (first == second), len(areas))
        return np.minimum(4 * np.pi * areas / np.maximum(perimeters**2, 1e-300), 1)


def merge_pairs(pairs: IntArray, *values: FloatArray) -> tuple[np.ndarray, ...]:
    """Return the distinct unordered pairs of different nodes, and the sums of their ``values``."""
    is_kept = pairs[0] != pairs[1]
    keys = (np.minimum(*pairs) << 32 | np.maximum(*pairs))[is_kept]
    keys, inverse_indices = np.unique(keys, return_inverse=True)
    sums = (np.bincount(inverse_indices, column[is_kept]).astype(np.float64) for column in values)
    return np.stack([keys >> 32, keys & (1 << 32) - 1]), *sums


def measure_voronoi_cells(points: FloatArray) -> Tessellation:
    """Return the Voronoi cells of planar or geocentric ``points``, within their convex hull.

    Only one of some coincident points has a cell, and collinear points have none.
    """
    scales = np.ones(len(points))
    if points.shape[1] != 2:
        points = project_to_plane(normalize_vectors(points))
        scales = 1 / (1 + (points**2).sum(axis=1) / 4)  # the inverse of the projection's
    tree, _, inverse_indices = find_unique_points(tuple((points - points.mean(axis=0)).T.copy()))
    rows = select_representative_rows(inverse_indices, len(tree.rows))
    origin, twin = build_triangulation(*tree.coords)
    areas, perimeters = np.zeros((2, len(points)))
    if len(origin) == 0:
        return Tessellation(areas, perimeters, np.empty((2, 0), np.int64), np.empty(0))

    sites = tree.coords[0] + 1j * tree.coords[1]
    edges = np.arange(len(origin))
    apexes = origin[edges - edges % 3 + (edges + 2) % 3]
    hull_edges = twin[apexes == GHOST]
    ring = sites[origin[hull_edges]], sites[origin[twin[hull_edges]]]
    edges = edges[(origin != GHOST) & (origin < origin[twin])]
    tails, heads = origin[edges], origin[twin[edges]]
    # A border is midpoint + t * normal, between the circumcentres of the edge's two triangles.
    midpoints, normals = (sites[tails] + sites[heads]) / 2, 0.5j * (sites[heads] - sites[tails])
    upper = _compute_cotangents(sites, tails, heads, apexes[edges])
    lower = -_compute_cotangents(sites, heads, tails, apexes[twin[edges]])
    cuts = _clip_borders(midpoints, normals, lower, upper, ring)
    lengths = np.maximum(upper - lower, 0) * np.abs(normals)

    # The borders cut the hull into segments, which each belong to one cell.
    starts = np.append(cuts, ring[0])
    starts = starts[np.argsort(np.angle(starts - ring[0].mean()))]
    ends = np.roll(starts, -1)
    centers = (starts + ends) / 2
    owners = find_nearest_points(tree.coords, (centers.real.copy(), centers.imag.copy()))
    outer_areas = np.abs(((starts - sites[owners]).conj() * (ends - sites[owners])).imag) / 2
    cells = rows[np.concatenate([tails, heads, owners])]
    pairs = rows[np.stack([tails, heads])]
    inner_areas = lengths * np.abs(normals) / 2
    areas = np.bincount(cells, np.concatenate([inner_areas, inner_areas, outer_areas]), len(points))
    lengths *= scales[pairs].mean(axis=0)
    outer_lengths = np.abs(ends - starts) * scales[rows[owners]]
    perimeters = np.bincount(cells, np.concatenate([lengths, lengths, outer_lengths]), len(points))
    return Tessellation(areas * scales**2, perimeters, pairs[:, lengths > 0], lengths[lengths > 0])


def _compute_cotangents(
    sites: np.ndarray, tails: IntArray, heads: IntArray, apexes: IntArray
) -> FloatArray:
    """Return the cotangent of the angle opposite each edge, or infinity outside the hull."""
    products = (sites[tails] - sites[apexes]).conj() * (sites[heads] - sites[apexes])
    cotangents = products.real / np.maximum(products.imag, 1e-18 * np.abs(products) + 1e-300)
    return np.where(apexes == GHOST, 1e18, cotangents)


def _clip_borders(
    midpoints: np.ndarray,
    normals: np.ndarray,
    lower: FloatArray,
    upper: FloatArray,
    ring: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Limit ``lower`` and ``upper`` in place to the convex ``ring``. Return the new ends on it."""

    def to_matrix(points: np.ndarray) -> FloatArray:
        return np.column_stack([points.real, points.imag])

    is_in_hull = build_hull_predicate(*map(to_matrix, ring))
    is_inside = is_in_hull(to_matrix(midpoints + lower * normals))
    is_inside &= is_in_hull(to_matrix(midpoints + upper * normals))
    borders, directions = np.flatnonzero(~is_inside), (ring[1] - ring[0]).conj()
    cuts = []
    for chunk in np.array_split(
        borders, len(borders) * len(directions) // _CLIP_PAIRS_PER_CHUNK + 1
    ):
        depths = np.maximum(((midpoints[chunk, None] - ring[0]) * directions).imag, 0)
        rates = (normals[chunk, None] * directions).imag
        limits = -depths / np.where(rates == 0, 1, rates)
        entries = limits.max(axis=1, where=rates > 0, initial=-np.inf)
        exits = limits.min(axis=1, where=rates < 0, initial=np.inf)
        for limit in (entries, exits):
            is_cut = (lower[chunk] <= limit) & (limit <= upper[chunk])
            cuts.append(midpoints[chunk[is_cut]] + limit[is_cut] * normals[chunk[is_cut]])
        lower[chunk], upper[chunk] = (
            np.maximum(lower[chunk], entries),
            np.minimum(upper[chunk], exits),
        )
    return np.concatenate(cuts)
