"""The area that a point set occupies: its Delaunay triangles that have no long edge.

Unlike a chi-shape, it can have several parts, and it leaves out the outliers.

Edelsbrunner, Kirkpatrick and Seidel (1983), "On the shape of a set of points in the plane".
"""

import math

import numpy as np

from geogroup.algorithms.arrays.groups import compute_ranking_keys, find_group_minima
from geogroup.algorithms.arrays.types import FloatArray
from geogroup.algorithms.arrays.union_find import label_components
from geogroup.algorithms.arrays.vectors import compute_bounds
from geogroup.algorithms.geometry.convex_hull import find_hull_vertices
from geogroup.algorithms.geometry.delaunay import GHOST, build_triangulation
from geogroup.algorithms.geometry.lattice import Cells, bin_points, find_adjacent_cells
from geogroup.algorithms.neighbors.unique_points import find_unique_rows

# Points are thinned on a lattice. That bounds the time, and the influence of dense areas.
_MIN_CELLS_PER_AXIS = 100
_POINTS_PER_CELL = 25
_MIN_FILLED_COUNT = 5
_MAX_GAP_CELLS = 2.4
_MIN_OCCUPIED_CELLS = 200
_MAX_REFINEMENTS = 8
_TRIMMED_FRACTION = 0.02
# A point's spacing is the longest edge of its smallest triangle. The usual one is this quantile.
_SPACING_QUANTILE = 0.9
# Outliers are farther than this many maximum edges from the other points, and their group has a
# smaller fraction than this of the largest group's points.
_OUTLIER_EDGES = 4
_MIN_GROUP_FRACTION = 0.01


def find_boundary_edges(x: FloatArray, y: FloatArray, max_edge_spacings: float) -> FloatArray:
    """Return the (n, 2, 2) edges around the occupied area. There are none for collinear points.

    ``max_edge_spacings`` is the longest edge, as a multiple of the usual spacing. In uniform
    points, the largest empty circle has a diameter of about 3.
    """
    if len(x) < 3:
        return np.empty((0, 2, 2))
    points, counts, max_gap = _thin_points(x, y)
    if len(points) < 3:
        return np.empty((0, 2, 2))
    origin, twin = build_triangulation(*points.T.copy())
    if len(origin) == 0:
        return np.empty((0, 2, 2))
    target = origin[twin]
    lengths = np.hypot(*(axis[origin] - axis[target] for axis in points.T))
    max_lengths = np.maximum(np.maximum(lengths[::3], lengths[1::3]), lengths[2::3])
    max_lengths[np.flatnonzero(origin == GHOST) // 3] = np.inf
    max_lengths = max_lengths.repeat(3)  # for each edge of the triangle
    spacings = find_group_minima(origin + 1, len(points) + 1, max_lengths)[1:]
    max_edge = max_edge_spacings * np.quantile(spacings, _SPACING_QUANTILE, method="lower")
    is_link = (lengths <= _OUTLIER_EDGES * max_edge) & (origin != GHOST) & (target != GHOST)
    groups = label_components(len(points), origin[is_link], target[is_link])
    group_counts = np.bincount(groups, counts)[groups]
    # A point that is no outlier keeps its smallest triangle, and sparse areas allow longer edges.
    local_spacings = np.sort(spacings[origin].reshape(-1, 3))[:, 1].repeat(3)
    limits = np.minimum(np.maximum(max_edge_spacings * local_spacings, max_edge), max_gap)
    is_kept = max_lengths <= np.minimum(
        np.maximum(limits, spacings[origin]), _OUTLIER_EDGES * max_edge
    )
    is_kept &= group_counts[origin] >= _MIN_GROUP_FRACTION * group_counts[origin[is_kept]].max()
    is_kept = (is_kept[::3] | is_kept[1::3] | is_kept[2::3]).repeat(3)
    edges = np.flatnonzero(is_kept & ~is_kept[twin])
    return points[np.column_stack([origin[edges], target[edges]])]


def _thin_points(x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray, float]:
    """Return unique points with about the same outline, and how many points each represents.

    They are one point of each cell and, in a cell beside an empty one, its convex hull.

    The third result is the longest edge that can occur between them if the points fill the lattice,
    and otherwise infinity.
    """
    cells, cell_size = _bin_adaptively(x, y)
    cell_count = len(cells.i)
    counts, first_x, first_y = compute_ranking_keys(cells.codes, cell_count, x, y)
    neighbor_counts = np.bincount(find_adjacent_cells(cells.i, cells.j, False)[0], None, cell_count)
    is_outer = (neighbor_counts < 8) & (counts > 1)
    rows = np.flatnonzero(is_outer[cells.codes])
    outer_codes = (is_outer.cumsum() - 1)[cells.codes[rows]]
    if len(rows):
        rows = rows[find_hull_vertices(x[rows], y[rows], outer_codes, int(is_outer.sum()))]
    candidates = np.column_stack([np.append(first_x, x[rows]), np.append(first_y, y[rows])])
    points, _, inverse_indices = find_unique_rows(candidates)
    is_filled = np.mean(neighbor_counts == 8) > 0.8 and np.median(counts) >= _MIN_FILLED_COUNT
    max_gap = _MAX_GAP_CELLS * cell_size if is_filled else np.inf
    return points, np.bincount(inverse_indices[:cell_count], counts, len(points)), max_gap


def _bin_adaptively(x: FloatArray, y: FloatArray) -> tuple[Cells, float]:
    """Bin the points, in smaller cells if they occupy few, as separate cities do."""
    bounds = compute_bounds(x, y)
    full_extent = max(bounds[2] - bounds[0], bounds[3] - bounds[1]) or 1.0
    rank = int(_TRIMMED_FRACTION * len(x))
    trimmed = [np.sort(axis)[[rank, -1 - rank]] for axis in (x, y)]
    size = max(float(np.ptp(trimmed, axis=1).max()) or full_extent, 1e-9 * full_extent)
    size /= max(_MIN_CELLS_PER_AXIS, math.sqrt(len(x) / _POINTS_PER_CELL))
    for cell_size in size / 3.0 ** np.arange(_MAX_REFINEMENTS):
        cells = bin_points(x, y, bounds, (float(trimmed[0][0]), float(trimmed[1][0])), cell_size)
        if len(cells.i) >= min(_MIN_OCCUPIED_CELLS, len(x) / 2):
            break
    return cells, cell_size
