"""Which rows are contiguous: points by their Voronoi cells, and polygons by rook contiguity."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import shapely

from geogroup.algorithms.arrays.groups import select_representative_rows
from geogroup.algorithms.arrays.types import FloatArray, IntArray, ObjectArray
from geogroup.algorithms.arrays.union_find import label_components
from geogroup.algorithms.geometry.paths import SHELL
from geogroup.algorithms.graph.adjacency import find_contiguous_pairs
from geogroup.algorithms.neighbors.unique_points import find_unique_points
from geogroup.crs.geometries import Geometries
from geogroup.crs.polygons import find_intersecting_pairs
from geogroup.distance.geometries import GeometrySearch
from geogroup.distance.spatial import SpatialMetric
lazy from geogroup.algorithms.graph.tessellation import (
    Tessellation,
    measure_voronoi_cells,
    merge_pairs,
)
lazy from geogroup.algorithms.proximity.nearest import connect_components
lazy from geogroup.distance.borders import measure_polygons

# A layer is fragmented if it has this many components, and none has this fraction of the nodes.
_MIN_FRAGMENT_COUNT, _MAX_FRAGMENT_FRACTION = 20, 0.25
_OVERLAP_SAMPLE_SIZE = 100


class Contiguity(NamedTuple):
    """A connected graph of the distinct locations or geometries, in an order of their own."""

    inverse_indices: IntArray  # the node of each row
    coords: FloatArray  # a row for each node, of its centroid
    pairs: IntArray  # (2, m), each once
    polygons: Tessellation | None = None  # unless most rows have no area, or are fragmented

    def measure_cells(self) -> Tessellation:
        """Return the nodes' own polygons, or else their Voronoi cells."""
        return self.polygons or measure_voronoi_cells(self.coords)


class _Borders(NamedTuple):
    """The nodes of a layer of geometries, and those that really adjoin."""

    inverse_indices: IntArray
    nodes: SpatialMetric
    cells: Tessellation
    pairs: IntArray
    components: IntArray

    @property
    def is_fragmented(self) -> bool:
        sizes = np.bincount(self.components)
        return len(sizes) >= _MIN_FRAGMENT_COUNT and bool(
            sizes.max() <= _MAX_FRAGMENT_FRACTION * sizes.sum()
        )


_cached_borders: WeakKeyDictionary[Geometries, _Borders] = WeakKeyDictionary()


def find_contiguity(location: SpatialMetric) -> Contiguity:
    """Return the graph of one or more rows. Each component is linked to its nearest neighbour.

    In a fragmented layer, such as one of buildings, the centroids' Voronoi cells add links.
    """
    if location.points.geometries is None:
        locations = location.build_search().unique_points
        coords = np.column_stack(locations.coords)
        return Contiguity(locations.inverse_indices, coords, find_contiguous_pairs(coords))
    inverse_indices, nodes, cells, pairs, components = borders = _get_borders(location)
    coords = np.column_stack(nodes.compute_coords())
    if components.any():
        links = connect_components(GeometrySearch(nodes).index, components)
        pairs = np.hstack([pairs, [links.first, links.second]])
    if borders.is_fragmented:
        adjacent = find_contiguous_pairs(coords)
        pairs = np.hstack([pairs, adjacent[:, components[adjacent[0]] != components[adjacent[1]]]])
    has_cells = (cells.areas > 0).mean() > 0.5 and not borders.is_fragmented
    return Contiguity(inverse_indices, coords, merge_pairs(pairs)[0], cells if has_cells else None)


def is_polygon_coverage(location: SpatialMetric) -> bool:
    """Return whether the rows are polygons that mostly adjoin, as tracts do."""
    geometries = location.points.geometries
    if geometries is None or len(geometries.array) == 0 or geometries.paths.kinds.min() < SHELL:
        return False
    borders = _cached_borders.get(geometries)
    codes = _number_geometries(geometries.array) if borders is None else borders.inverse_indices
    if _is_mostly_overlapping(geometries.array, codes):
        return False
    borders = _get_borders(location, codes)
    sizes = np.bincount(borders.components)
    return not borders.is_fragmented and bool(
        len(sizes) == 1 or 2 * sizes[sizes > 1].sum() > sizes.sum()
    )


def _is_mostly_overlapping(polygons: ObjectArray, codes: IntArray) -> bool:
    """Test a sample, because the borders of such a layer take quadratic time to find."""
    polygons = polygons[select_representative_rows(codes, int(codes.max()) + 1)]
    sample = shapely.point_on_surface(polygons[:: len(polygons) // _OVERLAP_SAMPLE_SIZE + 1])
    return bool(shapely.STRtree(sample).query(polygons, "contains").shape[1] > 1.5 * len(sample))


def _get_borders(location: SpatialMetric, codes: IntArray | None = None) -> _Borders:
    """Return the cached borders. ``codes`` are those of ``_number_geometries``, if known."""
    geometries = location.points.geometries
    assert geometries is not None
    if geometries not in _cached_borders:
        codes = _number_geometries(geometries.array) if codes is None else codes
        _cached_borders[geometries] = _find_borders(location, codes)
    return _cached_borders[geometries]


def _number_geometries(array: ObjectArray) -> IntArray:
    """Number the distinct geometries by location. Where a ring starts makes no difference."""
    _, counts, codes = find_unique_points(tuple(shapely.bounds(array).T.copy()))
    rows = np.flatnonzero(counts[codes] > 1)
    if len(rows) == 0:
        return codes
    keys = codes * len(rows)
    keys[rows] += np.unique(
        shapely.to_wkb(shapely.normalize(array[rows]), output_dimension=2), return_inverse=True
    )[1]
    return np.unique(keys, return_inverse=True)[1]


def _find_borders(location: SpatialMetric, inverse_indices: IntArray) -> _Borders:
    node_count = int(inverse_indices.max()) + 1
    nodes = location.select_rows(select_representative_rows(inverse_indices, node_count))
    geometries = nodes.points.geometries
    assert geometries is not None
    cells = measure_polygons(geometries, location.surface)
    pairs = cells.pairs
    if (lacks_area := cells.areas == 0).any():
        touching = find_intersecting_pairs(shapely.force_2d(geometries.array))
        pairs = np.hstack([pairs, touching[:, lacks_area[touching].any(axis=0)]])
    return _Borders(inverse_indices, nodes, cells, pairs, label_components(node_count, *pairs))
