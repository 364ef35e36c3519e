"""Square and hexagonal tilings of a projected CRS: their ids, polygons and ellipsoidal areas."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import shapely

from geogroup.algorithms.arrays.types import (
    BoolArray,
    Bounds,
    Coords,
    FloatArray,
    IntArray,
    ObjectArray,
)
from geogroup.algorithms.arrays.vectors import compute_bounds
from geogroup.algorithms.geometry.lattice import (
    Cells,
    bin_points,
    compute_grid_line,
    compute_hexagon_steps,
    find_adjacent_cells,
)
from geogroup.algorithms.geometry.rings import Rings
from geogroup.algorithms.runtime.threads import run_chunks
from geogroup.crs.areas import measure_ring_areas
from geogroup.crs.domain import get_domain_polygon, is_box_in_domain
from geogroup.crs.georeference import Georeference
from geogroup.crs.grid_crs import ProjectedRows
from geogroup.crs.polygons import dissolve_polygons, map_in_threads, to_boxes, to_polygons
from geogroup.crs.reprojection import Reprojection
from geogroup.inputs.grids import parse_cell_indices
from geogroup.layers.grids.cell_polygons import MemberPoints, clip_cells_to_domain, reproject_cells
from geogroup.layers.grids.empty_cells import (
    MAX_CELLS,
    RegionIndex,
    add_cells,
    check_cell_count,
    measure_region_area,
    sample_region,
)
from geogroup.layers.grids.tiling import CellColumns, Tiling

# The maximum deviation of a reprojected edge, as a fraction of the cell size.
_EDGE_TOLERANCE_FRACTION = 1e-4
# If rows are reprojected, the origin decreases by this offset, so that rounding errors cannot move
# a point on a grid line into the previous cell.
_ORIGIN_OFFSET = 2e-7
# Over this distance, a projection's scale is linear to within 1e-7.
_MAX_INTERPOLATION_METERS = 4000
# Listing this many cells outside a region is faster than building a RegionIndex.
_MAX_EXCESS_CELLS = 4096


@dataclass(frozen=True)
class Lattice(Tiling):
    """A planar tiling in which ``size`` is the distance between adjacent cell centres.

    Coordinates and lengths are in the grid's CRS, which is the target of ``reprojection``.
    """

    reprojection: Reprojection
    size: float
    origin: tuple[float, float]

    shape: ClassVar[str]
    _column_width: ClassVar[float]  # as a fraction of size

    @abstractmethod
    def _build_rings(self, i: IntArray, j: IntArray) -> Rings:
        """Return the cells' rings, with bit-identical vertices in adjacent cells."""

    @abstractmethod
    def _build_grid_polygons(self, i: IntArray, j: IntArray) -> ObjectArray:
        """Return the same rings as shapely polygons."""

    @abstractmethod
    def _compute_centers(self, i: IntArray, j: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the x and y of the cells' centres."""

    @abstractmethod
    def _compute_cell_norm(self, dx: FloatArray, dy: FloatArray) -> FloatArray:
        """Return the norm of offsets from a centre, which is ``size / 2`` on the cell's edges."""

    @property
    def _effective_origin(self) -> tuple[float, float]:
        offset = 0 if self.reprojection.transformer is None else _ORIGIN_OFFSET
        return self.origin[0] - offset, self.origin[1] - offset

    @property
    def tolerance(self) -> float:
        """The maximum deviation of a reprojected edge from the exact one."""
        return max(_EDGE_TOLERANCE_FRACTION * self.size, _ORIGIN_OFFSET)

    @property
    def cell_area(self) -> float:
        georeference = self.reprojection.target
        return (
            self._column_width
            * (self.size / (georeference.units_per_meter if georeference else 1)) ** 2
        )

    def bin_rows(self, projected: ProjectedRows) -> Cells:
        is_hex = self.shape == "hex"
        return bin_points(
            projected.x, projected.y, projected.bounds, self._effective_origin, self.size, is_hex
        )

    def format_ids(self, cells: Cells) -> pd.Series:
        """Return ids of the form shape/CRS/size/origin/i/j, which docs/formats.md specifies."""
        # Adding 0.0 converts -0.0 to 0.0.
        size, x, y = (f"{number + 0.0:.12g}" for number in (self.size, *self.origin))
        prefix = f"{self.shape}/{self.reprojection.name}/{size}/{x},{y}"
        return _format_indices(prefix, cells.i) + _format_indices("", cells.j)

    def get_index_columns(self, cells: Cells) -> tuple[Any, Any]:
        return cells.i, cells.j

    def to_coords(self, projected: ProjectedRows) -> Coords:
        return projected.x, projected.y

    def from_coords(self, coords: Coords) -> tuple[FloatArray, FloatArray]:
        return self.reprojection.to_source(*coords)

    def get_adjacent_keys(self, i: IntArray) -> IntArray:
        return np.add.outer(i, (-1, 0, 1))

    def find_adjacent_pairs(self, cells: CellColumns) -> IntArray:
        return find_adjacent_cells(cells["i"], cells["j"], self.shape == "hex")

    def compute_centers(self, cells: CellColumns) -> tuple[FloatArray, FloatArray]:
        return self._compute_centers(cells["i"], cells["j"])

    def measure_signed_distances(
        self, i: IntArray, j: IntArray, x: FloatArray, y: FloatArray
    ) -> FloatArray:
        """Return each point's distance from its cell's boundary, which is negative inside."""
        center_x, center_y = self._compute_centers(i, j)
        return self._compute_cell_norm(x - center_x, y - center_y) - self.size / 2

    def find_rows_near_edges(self, cells: Cells, projected: ProjectedRows) -> BoolArray:
        center_x, center_y = self._compute_centers(cells.i, cells.j)
        is_near = np.empty(len(cells.codes), np.bool_)

        def mark_chunk(rows: slice) -> None:
            codes = cells.codes[rows]
            norms = self._compute_cell_norm(
                projected.x[rows] - center_x[codes], projected.y[rows] - center_y[codes]
            )
            is_near[rows] = norms > self.size / 2 - 3 * self.tolerance

        run_chunks(mark_chunk, len(is_near))
        return is_near

    def add_cells_by_id(self, cells: Cells, ids: pd.Series) -> Cells:
        parsed = parse_cell_indices(ids)
        crs_names = (self.reprojection.name, self.reprojection.name.partition("@")[0])
        parsed = parsed[parsed["crs_name"].isin(crs_names)]
        return add_cells(cells, parsed["i"].to_numpy(), parsed["j"].to_numpy())

    def add_empty_cells(self, cells: Cells, projected: ProjectedRows, region: Any | None) -> Cells:
        if region is None:
            x, y, bounds = projected.x, projected.y, projected.bounds
        else:
            x, y = sample_region(region, self.reprojection)
            bounds = compute_bounds(x, y)
        if len(x) == 0:
            return cells
        # The indices are floats until their count is checked, because they can overflow int64.
        spacing = np.array([self._column_width, 1]) * self.size
        min_ij = np.floor((np.array(bounds[:2]) - self._effective_origin) / spacing)
        max_ij = np.floor((np.array(bounds[2:]) - self._effective_origin) / spacing)
        box_cell_count = float(np.prod(max_ij - min_ij + 1))
        estimated_count = box_cell_count
        georeference = self.reprojection.target
        if region is not None:
            region_area = measure_region_area(region, self.reprojection)
            estimated_count = min(region_area / self.cell_area, box_cell_count)
        check_cell_count(estimated_count)

        if box_cell_count <= min(2 * estimated_count + _MAX_EXCESS_CELLS, MAX_CELLS):
            i, j = self._list_box_cells(bounds, min_ij.astype(np.int64), max_ij.astype(np.int64))
        else:
            region_index = RegionIndex(
                region, self.reprojection, _stack_xy, self.size, box_cell_count
            )
            i, j = self._list_region_cells(
                region_index, min_ij.astype(np.int64), max_ij.astype(np.int64)
            )
        if georeference is not None and not is_box_in_domain(bounds, georeference):
            domain = get_domain_polygon(georeference)
            shapely.prepare(domain)
            is_in_domain = shapely.intersects(domain, self._build_grid_polygons(i, j))
            i, j = i[is_in_domain], j[is_in_domain]
        return add_cells(cells, i, j)

    def _list_box_cells(
        self, bounds: Bounds, min_ij: IntArray, max_ij: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return the ``i`` and ``j`` of the cells that intersect ``bounds``."""
        i, j = np.indices(tuple(max_ij - min_ij + 2)).reshape(2, -1) + min_ij[:, None]
        # A cell contains its west and south edges, so it intersects a box that only touches those.
        x, y = np.array(self._compute_centers(i, j)) - 1e-9 * self.size
        dx = x - np.clip(x, bounds[0], bounds[2])
        dy = y - np.clip(y, bounds[1], bounds[3])
        is_intersecting = self._compute_cell_norm(dx, dy) < self.size / 2
        return i[is_intersecting], j[is_intersecting]

    def _list_region_cells(
        self, region_index: RegionIndex, min_ij: IntArray, max_ij: IntArray
    ) -> tuple[IntArray, IntArray]:
        """Return the cells that can intersect a region, by subdividing a quadtree on its boundary.

        A block has ``block_size`` by ``block_size`` cells. It is stored as a column of ``blocks``,
        with its minimum ``i`` and ``j``.
        """
        block_size = 1 << int((max_ij - min_ij).max() + 2).bit_length()
        blocks = min_ij[:, None] - 1
        interior_levels = []
        interior_count = 0.0
        while block_size > 1:
            block_size //= 2
            blocks = _expand_blocks(blocks, 2, block_size)
            # Each block has five sample points: its centre, then those of its corner cells.
            corner_cells = _expand_blocks(blocks, 2, block_size - 1)
            x, y = (axis.reshape(-1, 4).T for axis in self._compute_centers(*corner_cells))
            x, y = np.vstack([x.mean(axis=0), x]), np.vstack([y.mean(axis=0), y])
            radius = self.size * (block_size / math.sqrt(2) + (0.5 if block_size > 1 else 0))
            needs_split = region_index.is_near_boundary(_stack_xy(x[0], y[0]), radius)
            is_sampled = ~needs_split
            is_inside = region_index.is_inside(x[:, is_sampled].ravel(), y[:, is_sampled].ravel())
            is_inside = is_inside.reshape(5, -1)
            is_interior = is_inside.all(axis=0)
            # The samples of a block disagree only at the domain boundary of the grid's CRS.
            needs_split[is_sampled] = is_inside.any(axis=0) & ~is_interior
            if is_interior.any():
                interior_levels.append((blocks[:, is_sampled][:, is_interior], block_size))
            interior_count += float(is_interior.sum()) * block_size**2
            blocks = blocks[:, needs_split]
            check_cell_count(interior_count + blocks.shape[1] / 2)
        interior_cells = [_expand_blocks(level, size, 1) for level, size in interior_levels]
        i, j = np.hstack([blocks, *interior_cells])
        return i, j

    def build_polygons(
        self, cells: Cells, projected: ProjectedRows, x: FloatArray, y: FloatArray
    ) -> tuple[ObjectArray, FloatArray]:
        reprojection = self.reprojection
        georeference = reprojection.target
        cell_count = len(cells.i)
        if georeference is None or reprojection.source is None or cell_count == 0:
            area = self._column_width * (self.size * (reprojection.unit.meters or 1)) ** 2
            return self._build_grid_polygons(cells.i, cells.j), np.full(cell_count, area)

        is_in_domain = is_box_in_domain(self._compute_bounds(cells), georeference)
        if is_in_domain and reprojection.transformer is None:
            polygons = self._build_grid_polygons(cells.i, cells.j)
            return polygons, self._measure_unclipped_areas(georeference, cells)

        rings = self._build_rings(cells.i, cells.j)
        is_near_edge = self.find_rows_near_edges(cells, projected)
        members = MemberPoints(cells.codes, projected.x, projected.y, is_near_edge)
        if is_in_domain:
            part_cells = np.arange(cell_count)
            areas = self._measure_unclipped_areas(georeference, cells)
        else:
            rings, part_cells, members = clip_cells_to_domain(rings, members, georeference)
            part_areas = measure_ring_areas(georeference, rings, has_straight_edges=True)
            areas = np.bincount(part_cells, part_areas)
        polygons = reproject_cells(
            rings,
            lambda points, _: np.column_stack(reprojection.to_source(*points.T)),
            lambda points, _: np.column_stack(reprojection.to_target(*points.T)),
            reprojection.source,
            self.tolerance,
            members._replace(x=x, y=y),
        )
        if len(polygons) > cell_count:
            polygons = dissolve_polygons(polygons, part_cells, cell_count)
        return polygons, areas

    def _compute_bounds(self, cells: Cells) -> Bounds:
        """Return a box that contains all cells."""
        i, j = np.meshgrid((cells.i.min(), cells.i.max()), (cells.j.min(), cells.j.max()))
        # Odd hexagon columns are offset, so the corner cells alone do not bound y.
        extreme_cells = [cells.j.argmin(), cells.j.argmax()]
        rings = self._build_rings(np.append(i, cells.i[extreme_cells]), np.append(j, j[:, 0]))
        return compute_bounds(*rings.points.T)

    def _measure_unclipped_areas(self, georeference: Georeference, cells: Cells) -> FloatArray:
        """Return ellipsoidal areas, by bilinear interpolation if the cells are small and dense."""

        def measure_cells(i: IntArray, j: IntArray) -> FloatArray:
            return measure_ring_areas(
                georeference, self._build_rings(i, j), has_straight_edges=True
            )

        stride = int(_MAX_INTERPOLATION_METERS * georeference.units_per_meter / self.size)
        i_count, j_count = (int(np.ptp(axis)) // max(stride, 1) + 2 for axis in (cells.i, cells.j))
        if stride < 2 or i_count * j_count > len(cells.i) / 2:
            return measure_cells(cells.i, cells.j)
        i_nodes, i, i_fractions = _locate_between_nodes(cells.i, i_count)
        j_nodes, j, j_fractions = _locate_between_nodes(cells.j, j_count)
        node_areas = measure_cells(np.repeat(i_nodes, j_count), np.tile(j_nodes, i_count))
        node_areas = node_areas.reshape(i_count, j_count)
        lower = node_areas[i, j] + i_fractions * (node_areas[i + 1, j] - node_areas[i, j])
        upper = node_areas[i, j + 1] + i_fractions * (
            node_areas[i + 1, j + 1] - node_areas[i, j + 1]
        )
        return lower + j_fractions * (upper - lower)


def _locate_between_nodes(
    indices: IntArray, node_count: int
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return evenly spaced integer nodes, and each index's interval and fraction within it."""
    nodes = np.linspace(indices.min(), indices.max(), node_count).round().astype(np.int64)
    positions = np.interp(indices, nodes, np.arange(node_count))
    intervals = np.minimum(positions.astype(np.int64), node_count - 2)
    return nodes, intervals, positions - intervals


def _format_indices(prefix: str, indices: IntArray) -> pd.Series:
    """Return "prefix/index" for each index, formatting each unique value only once."""
    codes, unique_indices = pd.factorize(indices)
    strings = pd.Series([f"{prefix}/{index}" for index in unique_indices.tolist()], dtype=str)
    return pd.Series(strings.array.take(codes), copy=False)


def _stack_xy(x: FloatArray, y: FloatArray) -> FloatArray:
    return np.column_stack([x, y])


def _expand_blocks(blocks: IntArray, count: int, step: int) -> IntArray:
    """Expand each column (i, j) to ``count`` by ``count`` columns, at intervals of ``step``."""
    offsets = step * np.indices((count, count)).reshape(2, 1, -1)
    return np.asarray((blocks[:, :, None] + offsets).reshape(2, -1))


class Squares(Lattice):
    """Square cells. Cell (0, 0) has its lower-left corner at ``origin``."""

    shape = "square"
    _column_width = 1.0

    def _build_rings(self, i: IntArray, j: IntArray) -> Rings:
        west, south, east, north = self._compute_cell_bounds(i, j)
        coordinates = [west, south, east, south, east, north, west, north, west, south]
        return Rings(np.column_stack(coordinates).reshape(-1, 2), np.repeat(np.arange(len(i)), 5))

    def _build_grid_polygons(self, i: IntArray, j: IntArray) -> ObjectArray:
        return to_boxes(*self._compute_cell_bounds(i, j))

    def _compute_centers(self, i: IntArray, j: IntArray) -> tuple[FloatArray, FloatArray]:
        origin_x, origin_y = self._effective_origin
        return origin_x + (i + 0.5) * self.size, origin_y + (j + 0.5) * self.size

    def _compute_cell_norm(self, dx: FloatArray, dy: FloatArray) -> FloatArray:
        return np.maximum(np.abs(dx), np.abs(dy))

    def _compute_cell_bounds(
        self, i: IntArray, j: IntArray
    ) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        origin_x, origin_y = self._effective_origin
        return (
            compute_grid_line(i, origin_x, self.size),
            compute_grid_line(j, origin_y, self.size),
            compute_grid_line(i + 1, origin_x, self.size),
            compute_grid_line(j + 1, origin_y, self.size),
        )


class Hexagons(Lattice):
    """Flat-topped hexagons. Cell (0, 0) is centred on ``origin``.

    Columns with an odd ``i`` are offset by ``size / 2`` in y.
    """

    shape = "hex"
    _column_width = math.sqrt(3) / 2

    def _build_rings(self, i: IntArray, j: IntArray) -> Rings:
        vertices = self._compute_points(
            i, j, x_offsets=(-2, -1, 1, 2, 1, -1, -2), y_offsets=(0, -1, -1, 0, 1, 1, 0)
        )
        return Rings(vertices.reshape(-1, 2), np.repeat(np.arange(len(i)), 7))

    def _build_grid_polygons(self, i: IntArray, j: IntArray) -> ObjectArray:
        def build_chunk(chunk_i: IntArray, chunk_j: IntArray) -> ObjectArray:
            return to_polygons(self._build_rings(chunk_i, chunk_j))

        return map_in_threads(build_chunk, i, j, chunk_size=4096)

    def _compute_centers(self, i: IntArray, j: IntArray) -> tuple[FloatArray, FloatArray]:
        x, y = self._compute_points(i, j, x_offsets=(0,), y_offsets=(0,))[:, 0].T
        return x, y

    def _compute_cell_norm(self, dx: FloatArray, dy: FloatArray) -> FloatArray:
        return np.maximum(np.abs(dy), self._column_width * np.abs(dx) + np.abs(dy) / 2)

    def _compute_points(
        self, i: IntArray, j: IntArray, x_offsets: tuple[int, ...], y_offsets: tuple[int, ...]
    ) -> FloatArray:
        """Return the points at offsets from each centre, in steps of ``compute_hexagon_steps``."""
        origin_x, origin_y = self._effective_origin
        x_step, y_step = compute_hexagon_steps(self.size)
        x_indices = np.add.outer(3 * i, x_offsets)
        y_indices = np.add.outer(2 * j + (i & 1), y_offsets)
        points = np.empty((len(i), len(x_offsets), 2))
        points[:, :, 0] = compute_grid_line(x_indices, origin_x, x_step)
        points[:, :, 1] = compute_grid_line(y_indices, origin_y, y_step)
        return points


LATTICES: dict[str, type[Squares] | type[Hexagons]] = {"square": Squares, "hex": Hexagons}
