"""The tiling by Uber's H3 cells. A cell's ``i`` is its H3 index, and its ``j`` is 0.

H3 treats WGS 84 longitude and latitude as spherical coordinates, with great circles as cell edges.
"""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from geogroup.algorithms.arrays.groups import find_group_minima
from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray, ObjectArray
from geogroup.algorithms.geometry.ellipsoid import Ellipsoid
from geogroup.algorithms.geometry.lattice import Cells
from geogroup.algorithms.geometry.rings import Rings
from geogroup.algorithms.neighbors.radius_components import label_radius_components
from geogroup.algorithms.neighbors.tree import build_tree
from geogroup.algorithms.runtime.threads import run_chunks
from geogroup.crs.areas import measure_ring_areas
from geogroup.crs.grid_crs import ProjectedRows
from geogroup.crs.reprojection import Reprojection
from geogroup.inputs.grids import MAX_RESOLUTION
from geogroup.layers.grids.cell_polygons import MemberPoints, reproject_cells
from geogroup.layers.grids.empty_cells import (
    RegionIndex,
    add_cells,
    check_cell_count,
    measure_region_area,
)
from geogroup.layers.grids.h3_lattice import FaceLattices, build_face_lattices
from geogroup.layers.grids.tiling import CellColumns, Tiling

_SPHERE_RADIUS_METERS = 6_371_007.0
_SPHERE = Ellipsoid(_SPHERE_RADIUS_METERS, _SPHERE_RADIUS_METERS)
# The maximum deviation of a reprojected edge, as a fraction of the edge length.
_EDGE_TOLERANCE_FRACTION = 1e-4
# The maximum difference between two cells' copies of a vertex, as a fraction of the edge length.
_VERTEX_TOLERANCE_FRACTION = 1e-6

# Many times the difference between H3's rounding errors and ours.
_BINNING_TOLERANCE_METERS = 1e-3


def _import_h3() -> Any:
    try:
        from h3.api import basic_int
    except ImportError as error:
        raise ImportError('H3 cells require the h3 package: pip install "geogroup[h3]".') from error
    return basic_int


def _get_edge_meters(resolution: int) -> float:
    return float(_import_h3().average_hexagon_edge_length(resolution, "m"))


@functools.cache
def _get_lattices(resolution: int) -> FaceLattices:
    h3 = _import_h3()
    lat, lon = np.array([h3.cell_to_latlng(cell) for cell in h3.get_pentagons(0)]).T
    return build_face_lattices(_to_sphere_points(lon, lat), resolution)


@functools.cache
def _get_vertex_offsets(resolution: int) -> IntArray:
    """Return the offsets of a closed ring's vertices, in the order that h3 has on each face."""
    lattices = _get_lattices(resolution)
    lon, lat = _SPHERE.to_lonlat(*lattices.axes[0])
    vertices, _ = _read_boundaries(_index_points(lon, lat, resolution))
    rings = np.column_stack(vertices).reshape(len(lon), 6, 3)[:, [*range(6), 0]]
    return lattices.find_vertex_offsets(rings)


def _index_points(lon: FloatArray, lat: FloatArray, resolution: int) -> IntArray:
    latlng_to_cell = _import_h3().latlng_to_cell
    cells = map(latlng_to_cell, lat.tolist(), lon.tolist(), itertools.repeat(resolution))
    return np.fromiter(cells, np.int64, len(lon))


def _get_cell_size(resolution: int) -> float:
    """Return the mean distance between adjacent cell centres, in metres."""
    return math.sqrt(3) * _get_edge_meters(resolution)


def find_nearest_resolution(size_meters: float) -> int:
    """Return the resolution whose cell size is nearest to ``size_meters`` on a log scale."""
    return min(
        range(MAX_RESOLUTION + 1),
        key=lambda resolution: abs(math.log(_get_cell_size(resolution) / size_meters)),
    )


@dataclass(frozen=True)
class H3Cells(Tiling):
    """The H3 cells of one resolution. The target of ``reprojection`` is WGS 84."""

    reprojection: Reprojection
    resolution: int

    @property
    def _edge_tolerance(self) -> float:
        return _EDGE_TOLERANCE_FRACTION * _get_edge_meters(self.resolution)

    @functools.cached_property
    def _is_layer_in_wgs84(self) -> bool:
        """Whether PROJ can be skipped. Each new thread takes 50 ms to recreate a transformer."""
        source = self.reprojection.source
        return source is not None and source.crs == self.reprojection.crs

    @property
    def cell_area(self) -> float:
        return float(_import_h3().average_hexagon_area(self.resolution, "m^2"))

    def bin_rows(self, projected: ProjectedRows) -> Cells:
        if len(projected.x) == 0:
            return Cells(*np.empty((3, 0), np.int64))
        keys, is_ambiguous = self._locate_rows(projected, _BINNING_TOLERANCE_METERS)
        # h3 indexes one row of each hexagon, and every row that rounding could put in another.
        keys[is_ambiguous] = -1 - np.flatnonzero(is_ambiguous)
        key_codes, unique_keys = pd.factorize(keys)
        rows = np.empty(len(unique_keys), np.int64)
        rows[key_codes] = np.arange(len(keys))
        key_cells = _index_points(projected.x[rows], projected.y[rows], self.resolution)
        codes, h3_indices = pd.factorize(key_cells, sort=True)
        return Cells(codes[key_codes], h3_indices, np.zeros_like(h3_indices))

    def _locate_rows(
        self, projected: ProjectedRows, max_edge_meters: float
    ) -> tuple[IntArray, BoolArray]:
        max_edge_angle = max_edge_meters / _SPHERE_RADIUS_METERS
        lattices = _get_lattices(self.resolution)
        return lattices.locate_points(self.to_coords(projected), max_edge_angle)

    def format_ids(self, cells: Cells) -> pd.Series:
        return pd.Series([f"{h3_index:x}" for h3_index in cells.i.tolist()], dtype=str)

    def get_index_columns(self, cells: Cells) -> tuple[Any, Any]:
        """Return missing values, because H3 has no column and row indices."""
        missing = pd.arrays.IntegerArray(cells.j, np.ones(len(cells.j), np.bool_))
        return missing.copy(), missing.copy()

    def to_coords(self, projected: ProjectedRows) -> Coords:
        return _SPHERE.to_xyz(projected.x, projected.y)

    def from_coords(self, coords: Coords) -> tuple[FloatArray, FloatArray]:
        lon, lat = _SPHERE.to_lonlat(*coords)
        if self._is_layer_in_wgs84 and (source := self.reprojection.source) is not None:
            return source.from_lonlat(lon, lat)
        return self.reprojection.to_source(lon, lat)

    def _to_lonlat(self, x: FloatArray, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        return (x, y) if self._is_layer_in_wgs84 else self.reprojection.to_target(x, y)

    def get_adjacent_keys(self, i: IntArray) -> IntArray:
        disks = map(_import_h3().grid_disk, i.tolist())
        # A pentagon's disk has 6 cells, so it is padded to 7 by repetition.
        return np.array([(disk + disk)[:7] for disk in disks], np.int64).reshape(-1, 7)

    def find_adjacent_pairs(self, cells: CellColumns) -> IntArray:
        h3_indices = _parse_ids(cells["cell"])
        disks = np.sort(self.get_adjacent_keys(h3_indices), axis=1)
        neighbors = np.searchsorted(h3_indices[:-1], disks)
        is_pair = (h3_indices[neighbors] == disks) & (disks != h3_indices[:, None])
        is_pair[:, 1:] &= np.diff(disks, axis=1) > 0
        return np.array([np.nonzero(is_pair)[0], neighbors[is_pair]])

    def compute_centers(self, cells: CellColumns) -> tuple[FloatArray, FloatArray]:
        centers = map(_import_h3().cell_to_latlng, _parse_ids(cells["cell"]).tolist())
        lat, lon = np.reshape(list(centers), (-1, 2)).T.copy()
        return lon, lat

    def find_rows_near_edges(self, cells: Cells, projected: ProjectedRows) -> BoolArray:
        return self._locate_rows(projected, 3 * self._edge_tolerance)[1]

    def add_cells_by_id(self, cells: Cells, ids: pd.Series) -> Cells:
        h3_indices = _parse_ids(ids)
        return add_cells(cells, h3_indices, np.zeros_like(h3_indices))

    def add_empty_cells(self, cells: Cells, projected: ProjectedRows, region: Any | None) -> Cells:
        """Add the cells that can intersect ``region``, by subdividing ancestors on its boundary."""
        if region is None:
            return cells
        h3 = _import_h3()
        check_cell_count(measure_region_area(region, self.reprojection) / self.cell_area)
        region_index = RegionIndex(
            region, self.reprojection, _to_sphere_points, _get_cell_size(self.resolution)
        )
        interior_cells: list[int] = []
        interior_count = 0  # of their descendants at self.resolution
        candidates = list(h3.get_res0_cells())
        for resolution in range(self.resolution + 1):
            if resolution > 0:
                candidates = [child for cell in candidates for child in h3.cell_to_children(cell)]
            lat, lon = np.reshape(list(map(h3.cell_to_latlng, candidates)), (-1, 2)).T.copy()
            # An ancestor needs a larger radius, because its descendants extend outside it.
            radius = (1.6 if resolution < self.resolution else 1.25) * _get_edge_meters(resolution)
            is_near = region_index.is_near_boundary(_to_sphere_points(lon, lat), radius)
            is_interior = ~is_near & region_index.is_inside(lon, lat)
            interior_cells.extend(itertools.compress(candidates, is_interior))
            interior_count += int(is_interior.sum()) * 7 ** (self.resolution - resolution)
            candidates = list(itertools.compress(candidates, is_near))
            check_cell_count(interior_count + len(candidates) / 2)
        descendants = h3.uncompact_cells(interior_cells, self.resolution)
        h3_indices = np.array(candidates + descendants, np.int64)
        return add_cells(cells, h3_indices, np.zeros_like(h3_indices))

    def build_polygons(
        self, cells: Cells, projected: ProjectedRows, x: FloatArray, y: FloatArray
    ) -> tuple[ObjectArray, FloatArray]:
        reprojection = self.reprojection
        assert reprojection.target is not None and reprojection.source is not None
        if len(cells.i) == 0:
            return np.empty(0, object), np.empty(0)
        row_keys, is_near_edge = self._locate_rows(projected, 3 * self._edge_tolerance)
        keys = np.full(len(cells.i), -1)
        keys[cells.codes] = np.where(is_near_edge, -1, row_keys)
        rings = _build_rings(cells.i, keys, self.resolution)
        polygons = reproject_cells(
            rings,
            lambda xyz, _: np.column_stack(self.from_coords(tuple(xyz.T))),
            lambda xy, _: _to_sphere_points(*self._to_lonlat(*xy.T)),
            reprojection.source,
            self._edge_tolerance,
            MemberPoints(cells.codes, x, y, is_near_edge),
        )
        lonlat = np.column_stack(_SPHERE.to_lonlat(*rings.points.T))
        lonlat_rings = Rings(lonlat, rings.ring_indices)
        return polygons, measure_ring_areas(
            reprojection.target, lonlat_rings, has_straight_edges=False
        )


def _parse_ids(ids: Any) -> IntArray:
    return np.array([int(cell_id, 16) for cell_id in ids.tolist()], np.int64)


def _to_sphere_points(lon: FloatArray, lat: FloatArray) -> FloatArray:
    return np.column_stack(_SPHERE.to_xyz(np.ascontiguousarray(lon), np.ascontiguousarray(lat)))


def _build_rings(h3_indices: IntArray, keys: IntArray, resolution: int) -> Rings:
    """Return the cells' rings on the sphere, with bit-identical vertices in adjacent cells.

    ``keys`` has a lattice hexagon of each cell, or -1 if none is known.
    """
    lattices = _get_lattices(resolution)
    is_interior = keys >= 0
    is_interior[is_interior] = lattices.find_interior_hexagons(keys[is_interior])
    hexagons = lattices.build_hexagons(keys[is_interior], _get_vertex_offsets(resolution))
    points = _SPHERE_RADIUS_METERS * hexagons.reshape(-1, 3)
    ring_indices = np.repeat(np.flatnonzero(is_interior), hexagons.shape[1])
    if is_interior.all():
        return Rings(points, ring_indices)
    other_rings = _read_rings(h3_indices[~is_interior], resolution)
    other_indices = np.flatnonzero(~is_interior)[other_rings.ring_indices]
    positions = np.searchsorted(ring_indices, other_indices)
    return Rings(
        np.insert(points, positions, other_rings.points, axis=0),
        np.insert(ring_indices, positions, other_indices),
    )


def _read_rings(h3_indices: IntArray, resolution: int) -> Rings:
    """Return the rings that h3 gives, with their vertices snapped to the lattices or each other."""
    xyz, vertex_counts = _read_boundaries(h3_indices)
    tolerance = _VERTEX_TOLERANCE_FRACTION * _get_edge_meters(resolution)
    points = _snap_vertices(xyz, tolerance)

    def snap_chunk(rows: slice) -> None:
        is_interior, vertices = _get_lattices(resolution).snap_vertices(points[rows])
        points[rows][is_interior] = _SPHERE_RADIUS_METERS * vertices

    run_chunks(snap_chunk, len(points))
    open_rings = Rings(points, np.repeat(np.arange(len(h3_indices)), vertex_counts))
    starts = open_rings.find_starts()
    return open_rings.insert_vertices(starts[1:] - 1, points[starts[:-1]])


def _read_boundaries(h3_indices: IntArray) -> tuple[Coords, IntArray]:
    """Return the cells' vertices on the sphere, and the vertex count of each cell."""
    flatten = itertools.chain.from_iterable
    cell_to_boundary = _import_h3().cell_to_boundary
    coordinates, vertex_counts = [], []
    # Small batches limit the number of live tuples that the garbage collector traverses.
    for batch in np.array_split(h3_indices, len(h3_indices) // 256 + 1):
        boundaries = list(map(cell_to_boundary, batch.tolist()))
        coordinates.append(np.fromiter(flatten(flatten(boundaries)), np.float64))
        vertex_counts.append(np.fromiter(map(len, boundaries), np.int64))
    lat, lon = np.concatenate(coordinates).reshape(-1, 2).T.copy()
    return _SPHERE.to_xyz(lon, lat), np.concatenate(vertex_counts)


def _snap_vertices(xyz: Coords, tolerance: float) -> FloatArray:
    """Return a point matrix in which vertices within ``tolerance`` of each other are equal."""
    vertex_count = len(xyz[0])
    tree = build_tree(xyz)
    labels, _ = label_radius_components(tree, tolerance**2, np.ones(vertex_count, np.bool_))
    label_count = int(labels.max()) + 1
    unique_vertices = np.column_stack(
        [find_group_minima(labels, label_count, axis) for axis in tree.coords]
    )
    points = np.empty((vertex_count, 3))
    points[tree.rows] = unique_vertices[labels]
    return points
