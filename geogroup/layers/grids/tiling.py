"""The interface that square, hexagonal and H3 grids have in common."""

from typing import Any, Protocol

import pandas as pd

from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.geometry.lattice import Cells
from geogroup.crs.grid_crs import ProjectedRows

# One value per cell under each key: "cell", "i", "j", "mean_x", "mean_y", "area" and "geometry".
CellColumns = dict[str, Any]


class Tiling(Protocol):
    """A partition of a grid's CRS into cells, each identified by the integers ``i`` and ``j``.

    ``projected`` has rows in the grid's CRS, and ``cells.codes`` has the cell of each of them.
    """

    @property
    def cell_area(self) -> float:
        """The nominal area of a cell, in the unit of ``measure_region_area``."""

    def bin_rows(self, projected: ProjectedRows) -> Cells:
        """Return the occupied cells, sorted by ``i`` and then ``j``."""

    def format_ids(self, cells: Cells) -> pd.Series:
        """Return the cell ids. Users store these: docs/formats.md specifies them."""

    def get_index_columns(self, cells: Cells) -> tuple[Any, Any]:
        """Return the output columns ``i`` and ``j``."""

    def to_coords(self, projected: ProjectedRows) -> Coords:
        """Return Cartesian coordinates, in which mean centres are computed."""

    def from_coords(self, coords: Coords) -> tuple[FloatArray, FloatArray]:
        """Convert such Cartesian coordinates to x and y in the layer's CRS."""

    def get_adjacent_keys(self, i: IntArray) -> IntArray:
        """Return a matrix whose row ``k`` has ``i[k]`` and the ``i`` of all adjacent cells."""

    def find_adjacent_pairs(self, cells: CellColumns) -> IntArray:
        """Return the (2, m) pairs of the sorted ``cells`` that touch, in both directions."""

    def compute_centers(self, cells: CellColumns) -> tuple[FloatArray, FloatArray]:
        """Return the centres of the unclipped cells, in the grid's CRS."""

    def find_rows_near_edges(self, cells: Cells, projected: ProjectedRows) -> BoolArray:
        """Return the mask of the rows that can be outside their cell's reprojected polygon."""

    def add_cells_by_id(self, cells: Cells, ids: pd.Series) -> Cells:
        """Add the cells with ``ids`` that belong to this tiling."""

    def add_empty_cells(self, cells: Cells, projected: ProjectedRows, region: Any | None) -> Cells:
        """Add the cells that can intersect ``region``, a polygon in the layer's CRS.

        If ``region`` is None, a planar tiling uses the bounds of ``projected``.
        """

    def build_polygons(
        self, cells: Cells, projected: ProjectedRows, x: FloatArray, y: FloatArray
    ) -> tuple[ObjectArray, FloatArray]:
        """Return the cells' polygons in the layer's CRS, and their areas.

        ``x`` and ``y`` are the rows of ``projected`` in the layer's CRS, and each polygon covers
        its rows. Areas are in square metres or, if the CRS has no unit, in square layer units.
        """
