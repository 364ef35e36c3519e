"""The lines, polygons and multi-part geometries of a layer's rows, and their flat arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from geogroup.algorithms.arrays.groups import argsort_codes
from geogroup.algorithms.arrays.types import BoolArray, IntArray, ObjectArray
from geogroup.algorithms.geometry.paths import HOLE, LINE, POINT, SHELL, Paths
from geogroup.algorithms.runtime.threads import start_task

# By shapely's type id, of a geometry with one path.
_PATH_KINDS = np.array([POINT, LINE, LINE, SHELL])
_LINE_TYPE_IDS = (1, 2, 5)
# Near a line's midpoint, but unlikely to be at a junction of a regular network.
_LINE_FRACTION = 0.487


@dataclass(frozen=True, eq=False)
class Geometries:
    """Shapely geometries, possibly invalid or with Z. Only a row without a location has none."""

    array: ObjectArray

    @cached_property
    def paths(self) -> Paths:
        return extract_paths(self.array)

    def select_rows(self, indices: BoolArray | IntArray | slice) -> Geometries:
        """Return a subset of the rows."""
        if isinstance(indices, slice) and indices == slice(None):
            return self
        return Geometries(self.array[indices])


def extract_paths(geometries: ObjectArray) -> Paths:
    """Return the paths of ``geometries``. A missing or empty geometry has none."""
    get_layout = start_task(lambda: _list_paths(geometries))
    x, y = shapely.get_coordinates(geometries).T.copy()
    rows, kinds, sizes = get_layout()
    is_kept = slice(None) if sizes.all() else sizes > 0
    return Paths(x, y, np.append(0, sizes[is_kept].cumsum()), rows[is_kept], kinds[is_kept])


def _list_paths(geometries: ObjectArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return the row, the kind and the vertex count of each path, in shapely's vertex order."""
    type_ids = shapely.get_type_id(geometries)
    is_multipart = type_ids >= len(_PATH_KINDS)
    has_holes = shapely.get_num_interior_rings(geometries) > 0
    rows = np.arange(len(geometries))
    kinds = _PATH_KINDS[np.where(is_multipart, 0, type_ids)]
    sizes = shapely.get_num_coordinates(geometries).astype(np.int64)
    is_simple = ~(is_multipart | has_holes)
    if is_simple.all():
        return rows, kinds, sizes

    parts, part_rows = shapely.get_parts(geometries[is_multipart], return_index=True)
    path_parts, part_kinds, part_sizes = _list_paths(parts)
    rings, ring_rows = shapely.get_rings(geometries[has_holes], return_index=True)
    ring_kinds = np.where(np.diff(ring_rows, prepend=-1) > 0, SHELL, HOLE)
    rows = np.concatenate(
        [rows[is_simple], rows[is_multipart][part_rows[path_parts]], rows[has_holes][ring_rows]]
    )
    kinds = np.concatenate([kinds[is_simple], part_kinds, ring_kinds])
    sizes = np.concatenate([sizes[is_simple], part_sizes, shapely.get_num_coordinates(rings)])
    order = argsort_codes(rows)
    return rows[order], kinds[order], sizes[order]


def split_into_parts(geometries: ObjectArray, codes: IntArray) -> tuple[ObjectArray, IntArray]:
    """Return the non-empty points, lines and polygons in ``geometries``, and their codes."""
    while (is_multipart := shapely.get_type_id(geometries) > shapely.GeometryType.POLYGON).any():
        parts, indices = shapely.get_parts(geometries[is_multipart], return_index=True)
        geometries = np.append(geometries[~is_multipart], parts)
        codes = np.append(codes[~is_multipart], codes[is_multipart][indices])
    is_kept = ~shapely.is_empty(geometries)
    return geometries[is_kept], codes[is_kept]


def find_interior_points(geometries: ObjectArray) -> ObjectArray:
    """Return a point on each geometry that is not on its boundary, where others can touch it."""
    points = shapely.point_on_surface(geometries)
    is_line = np.isin(shapely.get_type_id(geometries), _LINE_TYPE_IDS)
    points[is_line] = shapely.line_interpolate_point(
        geometries[is_line], _LINE_FRACTION, normalized=True
    )
    return np.asarray(points)
