"""Points, lines and polygons as flat arrays: their vertices, edges and centroids."""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import concatenate_ranges
from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.runtime.jit import kernel, row_cost, unsigned

# The kinds of path. A polygon is a shell, followed by its holes.
POINT, LINE, SHELL, HOLE = range(4)
# Below this fraction of its squared perimeter, a polygon's area is mostly rounding error.
_MIN_AREA_FRACTION = 1e-9


class Paths(NamedTuple):
    """Path ``i`` has the vertices ``starts[i]:starts[i + 1]``. A ring repeats its first vertex.

    Every row has at least one path, and every path at least one vertex.
    """

    x: FloatArray
    y: FloatArray
    starts: IntArray
    rows: IntArray  # of each path, in ascending order
    kinds: IntArray

    @classmethod
    def from_points(cls, x: FloatArray, y: FloatArray) -> Paths:
        """Return one row for each point."""
        return cls(x, y, np.arange(len(x) + 1), np.arange(len(x)), np.full(len(x), POINT))

    @property
    def row_count(self) -> int:
        return int(self.rows[-1]) + 1 if len(self.rows) else 0

    def repeat_for_vertices[Array: np.ndarray](self, path_values: Array) -> Array:
        """Return a value for each vertex, given one for each path."""
        return path_values.repeat(np.diff(self.starts))  # type: ignore[return-value]

    def find_row_starts(self) -> IntArray:
        """Return each row's first vertex, followed by the vertex count."""
        return self.starts[np.flatnonzero(np.diff(self.rows, prepend=-1, append=-1))]

    def mark_edges(self) -> BoolArray:
        """Return whether an edge joins each vertex to the next."""
        is_edge = np.ones(len(self.x), np.bool_)
        is_edge[self.starts[1:] - 1] = False
        return is_edge

    def subdivide_edges(self, edges: IntArray, segment_counts: IntArray) -> Paths:
        """Divide ``edges``, given by their first vertices, into equal segments."""
        counts = np.ones(len(self.x), np.int64)
        counts[edges] = segment_counts
        first_segments = np.append(0, counts.cumsum())
        inserted = concatenate_ranges(first_segments[edges] + 1, segment_counts - 1)
        sources = edges.repeat(segment_counts - 1)
        fractions = (inserted - first_segments[sources]) / counts[sources]
        x, y = self.x.repeat(counts), self.y.repeat(counts)
        x[inserted] += fractions * (self.x[sources + 1] - self.x[sources])
        y[inserted] += fractions * (self.y[sources + 1] - self.y[sources])
        return self._replace(x=x, y=y, starts=first_segments[self.starts])


class Measures(NamedTuple):
    """The area and the centroid of each row."""

    areas: FloatArray
    centroids: Coords


def measure_edges(paths: Paths, coords: Coords) -> FloatArray:
    """Return the length of the edge from each vertex, which is 0 for the last of a path."""
    squares = np.zeros(len(paths.x))
    for axis in coords:
        squares[:-1] += np.diff(axis) ** 2
    squares[paths.starts[1:] - 1] = 0
    return np.sqrt(squares, out=squares)


def measure_paths(paths: Paths, coords: Coords) -> Measures:
    """Measure the rows, given the planar or geocentric ``coords`` of their vertices.

    As in GEOS, only a row's parts of the highest dimension determine its centroid.
    """
    starts, kinds, row_count = paths.starts, paths.kinds, paths.row_count
    areas, lengths = np.empty((2, len(kinds)))
    centers = np.empty((len(kinds), 3))
    z = coords[2] if len(coords) == 3 else np.empty(0)
    _measure_each_path(coords[0], coords[1], z, starts, kinds, areas, lengths, centers)
    offsets, origins = centers.T[: len(coords)], [axis[starts[:-1]] for axis in coords]
    if row_count == len(kinds):
        return Measures(areas, tuple(origins + offsets))
    row_areas, row_lengths = np.bincount(paths.rows, areas), np.bincount(paths.rows, lengths)
    has_area = row_areas > _MIN_AREA_FRACTION * row_lengths**2
    masses = np.where(row_lengths[paths.rows] > 0, lengths, 1)
    masses = np.where(has_area[paths.rows], areas, masses)
    masses /= np.bincount(paths.rows, masses)[paths.rows]
    # Relative to a row's first vertex, so that a row with one path gives the same result as above.
    row_origins = np.array(coords)[:, paths.find_row_starts()[:-1]]
    offsets = offsets + (origins - row_origins[:, paths.rows])
    centroids = row_origins + [np.bincount(paths.rows, masses * axis) for axis in offsets]
    return Measures(np.where(has_area, row_areas, 0), tuple(centroids))


@kernel
@row_cost(1.2)
def _measure_each_path(
    x: FloatArray,
    y: FloatArray,
    z: FloatArray,
    starts: IntArray,
    kinds: IntArray,
    areas: FloatArray,
    lengths: FloatArray,
    centers: FloatArray,
) -> None:
    """Fill each path's area, which is negative for a hole, its length, and its centroid's offset.

    ``z`` is empty in a plane. A ring is a fan of triangles, projected onto its mean plane.
    """
    for path in range(len(kinds)):
        first, stop = starts[path], starts[path + 1]
        normal_x = normal_y = normal_z = mass = length = max_squared_offset = 0.0
        line_x = line_y = line_z = area_x = area_y = area_z = 0.0
        for step in range(2):  # the first finds the normal, and the second the moments
            ax = ay = az = 0.0
            for vertex in range(first + 1, stop):
                bx, by = x[unsigned(vertex)] - x[first], y[unsigned(vertex)] - y[first]
                bz = z[unsigned(vertex)] - z[first] if len(z) else 0.0
                cross_x, cross_y, cross_z = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
                if step == 0:
                    normal_x, normal_y, normal_z = (
                        normal_x + cross_x,
                        normal_y + cross_y,
                        normal_z + cross_z,
                    )
                    dx, dy, dz = bx - ax, by - ay, bz - az
                    weight = np.sqrt(dx * dx + dy * dy + dz * dz)
                    length += weight
                    line_x += weight * (ax + bx)
                    line_y += weight * (ay + by)
                    line_z += weight * (az + bz)
                    max_squared_offset = max(max_squared_offset, bx * bx + by * by + bz * bz)
                else:
                    weight = cross_x * normal_x + cross_y * normal_y + cross_z * normal_z
                    mass += weight
                    area_x += weight * (ax + bx)
                    area_y += weight * (ay + by)
                    area_z += weight * (az + bz)
                ax, ay, az = bx, by, bz
        area = np.sqrt(max(mass, 0.0)) / 2 if kinds[path] >= SHELL else 0.0
        areas[path], lengths[path] = -area if kinds[path] == HOLE else area, length
        # The lobes of a ring that crosses itself can cancel, which puts its centroid far away.
        squared_moment = area_x * area_x + area_y * area_y + area_z * area_z
        if (
            area > _MIN_AREA_FRACTION * length * length
            and squared_moment <= 9 * mass * mass * max_squared_offset
        ):
            center_x, center_y, center_z, divisor = area_x, area_y, area_z, 3 * mass
        else:
            center_x, center_y, center_z, divisor = (
                line_x,
                line_y,
                line_z,
                2 * length if length > 0 else 1.0,
            )
        centers[path, 0], centers[path, 1], centers[path, 2] = (
            center_x / divisor,
            center_y / divisor,
            center_z / divisor,
        )
