"""Enumeration of the cells in a region for ``keep_empty``, independent of the cell shape."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_norms
from geogroup.algorithms.geometry.lattice import Cells
from geogroup.algorithms.geometry.rings import Rings
from geogroup.algorithms.neighbors.scipy_tree import build_kd_tree
from geogroup.crs.areas import measure_map_areas
from geogroup.crs.distortion import sample_bounds
from geogroup.crs.domain import clip_to_domain, is_box_in_domain
from geogroup.crs.georeference import Georeference
from geogroup.crs.polygons import to_rings
from geogroup.crs.reprojection import Reprojection
from geogroup.errors import InputError

MAX_CELLS = 10_000_000
_BYTES_PER_CELL = 600
# An edge across a discontinuity of the projection does not get shorter by bisection.
_MAX_BISECTIONS = 30
_MAX_MEASURED_VERTICES = 10_000


def check_cell_count(cell_count: float) -> None:
    """Reject an estimated ``cell_count`` above ``MAX_CELLS``, before the cells are allocated."""
    if not cell_count <= MAX_CELLS:
        raise InputError(
            f"With its empty cells, the grid would have about {cell_count:.2g} cells, or "
            f"{cell_count * _BYTES_PER_CELL / 1e9:,.0f} GB; the limit is {MAX_CELLS:,}. Increase "
            "the cell size, pass a clip that excludes outliers, or use grid() without keep_empty."
        )


def sample_region(region: Any, reprojection: Reprojection) -> tuple[FloatArray, FloatArray]:
    """Return boundary and interior points of ``region``, transformed to the grid's CRS."""
    boundary_points = _densify_boundary(region).points
    x, y = sample_bounds(region.bounds)
    interior_points = np.column_stack([x, y])[shapely.intersects_xy(region, x, y)]
    x, y = reprojection.to_target(*np.vstack([boundary_points, interior_points]).T.copy())
    is_finite = np.isfinite(x)
    return x[is_finite], y[is_finite]


def measure_region_area(region: Any, reprojection: Reprojection) -> float:
    """Estimate the area in square metres or, if the CRS has no ellipsoid, in square layer units."""
    if (georeference := reprojection.source) is None:
        return float(region.area)
    if shapely.get_num_coordinates(region) > _MAX_MEASURED_VERTICES:
        # The area changes by at most the tolerance times the perimeter, which is 1% of it.
        tolerance = region.area / region.length / 100
        region = shapely.simplify(region, tolerance, preserve_topology=False)
    regions = np.array([_clip_region_to_domain(region, georeference)])
    return float(measure_map_areas(georeference, regions, can_exceed_domain=True)[0])


class RegionIndex:
    """Classifies blocks of cells as inside a region, outside it, or on its boundary.

    Only blocks on the boundary need subdividing, so the cost of listing a region's cells is
    proportional to their number, not to the area of the region's bounding box.

    ``region`` is in the layer's CRS. ``to_cartesian`` converts x and y in the grid's CRS to a point
    matrix in which ``cell_size`` is a Euclidean distance.
    """

    def __init__(
        self,
        region: Any,
        reprojection: Reprojection,
        to_cartesian: Callable[[FloatArray, FloatArray], FloatArray],
        cell_size: float,
        max_cell_count: float = np.inf,
    ) -> None:
        region = _clip_region_to_domain(region, reprojection.source)
        shapely.prepare(region)
        self._region = region
        self._reprojection = reprojection
        self._spacing = cell_size / 2
        points = self._sample_boundary(to_cartesian, cell_size, max_cell_count)
        self._tree = build_kd_tree(points[np.isfinite(points[:, 0])])

    def _sample_boundary(
        self,
        to_cartesian: Callable[[FloatArray, FloatArray], FloatArray],
        cell_size: float,
        max_cell_count: float,
    ) -> FloatArray:
        """Return Cartesian points on the boundary, at intervals of at most ``_spacing``."""
        # The columns of a vertex record: x and y in the layer's CRS, then Cartesian coordinates.
        layer_xy = slice(0, 2)
        cartesian = slice(2, None)

        def build_records(points: FloatArray) -> FloatArray:
            x, y = self._reprojection.to_target(*points.T.copy())
            return np.hstack([points, to_cartesian(x, y)])

        def measure_lengths(start: FloatArray, end: FloatArray) -> FloatArray:
            return compute_norms(end[:, cartesian] - start[:, cartesian])

        rings = _densify_boundary(self._region)
        vertices = build_records(rings.points)
        edges = rings.find_edges()
        start, end = vertices[edges], vertices[edges + 1]
        samples = [vertices[:, cartesian]]
        for iteration in range(_MAX_BISECTIONS):
            is_long = ~(measure_lengths(start, end) <= self._spacing)
            is_long &= np.isfinite(start[:, cartesian.start]) | np.isfinite(end[:, cartesian.start])
            if not is_long.any():
                break
            start, end = start[is_long], end[is_long]
            middle = build_records((start[:, layer_xy] + end[:, layer_xy]) / 2)
            if iteration == 0:  # the shorter half of an edge has no discontinuity
                lengths = np.minimum(measure_lengths(start, middle), measure_lengths(middle, end))
                check_cell_count(min(np.nansum(lengths) / cell_size, max_cell_count))
            samples.append(middle[:, cartesian])
            start, end = np.vstack([start, middle]), np.vstack([middle, end])
        return np.vstack(samples)

    def is_near_boundary(self, centers: FloatArray, radius: float) -> BoolArray:
        """Return whether the boundary can be within ``radius`` of each Cartesian centre."""
        distances, _ = self._tree.query(centers, distance_upper_bound=radius + self._spacing * 0.6)
        return np.asarray(np.isfinite(distances))

    def is_inside(self, x: FloatArray, y: FloatArray) -> BoolArray:
        """Return whether each point, in the grid's CRS, is inside the region."""
        is_inside = shapely.intersects_xy(self._region, *self._reprojection.to_source(x, y))
        target = self._reprojection.target
        if target is not None and not target.is_lonlat:
            is_inside &= target.is_in_domain(x, y)
        return np.asarray(is_inside)


def _densify_boundary(region: Any) -> Rings:
    rings = shapely.get_rings(shapely.get_parts(region))
    return to_rings(shapely.segmentize(rings, region.length / 4000))


def _clip_region_to_domain(region: Any, georeference: Georeference | None) -> Any:
    if georeference is None or region.is_empty or is_box_in_domain(region.bounds, georeference):
        return region
    return clip_to_domain(np.array([region]), georeference)[0]


def add_cells(cells: Cells, i: IntArray, j: IntArray) -> Cells:
    """Return the sorted union of ``cells`` and the cells (``i``, ``j``), with updated codes."""
    i, j = np.append(cells.i, i), np.append(cells.j, j)
    order = np.lexsort((j, i))
    i, j = i[order], j[order]
    is_first = np.append(True, (i[1:] != i[:-1]) | (j[1:] != j[:-1]))[: len(order)]
    new_indices = np.empty(len(order), np.int64)
    new_indices[order] = np.cumsum(is_first) - 1
    return Cells(new_indices[cells.codes], i[is_first], j[is_first])
