"""The hexagonal lattices on an icosahedron's faces, of which H3's cells consist.

H3 projects a point gnomonically onto its nearest face, and rounds it to that face's lattice
(https://h3geo.org/docs/core-library/overview). Points in the same hexagon of the same face are
therefore in the same cell, and the h3 package needs to index only one of them. A hexagon that is
inside one face is an entire cell, so its vertices need no call of that package either.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import normalize_vectors
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, run_chunks

# The angle by which the lattices of odd resolutions are rotated.
_ODD_ROTATION = math.asin(math.sqrt(3 / 28))
# The distance from a face's centre to its vertices, in the plane that touches the unit sphere.
_FACE_RADIUS = 3 - math.sqrt(5)
# The gnomonic projection's maximum scale on a face.
_MAX_SCALE = 1 + _FACE_RADIUS**2
# H3 takes an arc cosine, whose error is about 2e-16 divided by the angle from the face's centre.
_MIN_CENTER_ANGLE = 1e-4
# A key packs the face and twice the centre's u and v, which are within 2**24 of 0.
_KEY_SHAPE = (20, 2**26, 2**26)
_KEY_OFFSET = 2**25
# At every vertex, these multiples of u and v are integers.
_VERTEX_SCALE = (2, 6)


class FaceLattices(NamedTuple):
    """The lattices of one resolution.

    In lattice coordinates, u and v are both integers or both half-integers at a hexagon's centre.
    """

    # By (axis, geocentric axis, face). A point's products with the axes are w, u * w and v * w.
    axes: FloatArray
    side_normals: FloatArray  # by (side, geocentric axis, face), of unit length and inward
    spacing: float  # between adjacent centres, in the plane that touches the unit sphere

    def locate_points(self, xyz: Coords, max_edge_angle: float) -> tuple[IntArray, BoolArray]:
        """Return a non-negative key of each point's hexagon, and a mask of ambiguous points.

        The mask includes all points within ``max_edge_angle`` radians of a hexagon's edge.
        """
        keys = np.empty(len(xyz[0]), np.int64)
        is_ambiguous = np.empty(len(keys), np.bool_)
        margin = max_edge_angle * _MAX_SCALE / self.spacing

        def locate_chunk(rows: slice) -> None:
            faces, u, v = self._project_points(np.array([axis[rows] for axis in xyz]))
            i, j, edge_distances = _round_to_hexagons(u, v)
            keys[rows] = np.ravel_multi_index((faces, i + _KEY_OFFSET, j + _KEY_OFFSET), _KEY_SHAPE)
            is_near_center = u * u + 3 * v * v < (_MIN_CENTER_ANGLE / self.spacing) ** 2
            is_ambiguous[rows] = (edge_distances < margin) | is_near_center

        run_chunks(locate_chunk, len(keys))
        return keys, is_ambiguous

    def find_interior_hexagons(self, keys: IntArray) -> BoolArray:
        """Return which hexagons have their centre at least one spacing inside their face."""
        faces, u, v = _decode_keys(keys)
        return self._measure_clearances(faces, self._unproject_points(faces, u, v)) > self.spacing

    def build_hexagons(self, keys: IntArray, offsets: IntArray) -> FloatArray:
        """Return unit vectors by (hexagon, vertex, axis), given ``find_vertex_offsets``."""
        points = np.empty((len(keys), offsets.shape[1], 3))

        def build_chunk(rows: slice) -> None:
            faces, u, v = _decode_keys(keys[rows])
            vertices = self._unproject_points(
                faces, u + offsets[0][:, faces], v + offsets[1][:, faces]
            )
            points[rows] = vertices.T

        run_chunks(build_chunk, len(keys), CHUNK_ROWS // offsets.shape[1])
        return points

    def find_vertex_offsets(self, vertices: FloatArray) -> IntArray:
        """Return by (axis, vertex, face) the offsets of a hexagon's vertices from its centre.

        ``vertices`` has, by (face, vertex, axis), those of the hexagon at each face's centre.
        """
        _, u, v = self._project_points(vertices.reshape(-1, 3).T)
        return np.reshape(_round_to_vertices(u, v), (2, len(vertices), -1)).transpose(0, 2, 1)

    def snap_vertices(self, vertices: FloatArray) -> tuple[BoolArray, FloatArray]:
        """Return which vertices an interior hexagon can have, and those as it would have them."""
        points = normalize_vectors(vertices).T
        faces, u, v = self._project_points(points)
        # A vertex is at most 0.58 spacings from its hexagon's centre.
        is_interior = self._measure_clearances(faces, points) > 0.2 * self.spacing
        return is_interior, self._unproject_points(faces, *_round_to_vertices(u, v)).T[is_interior]

    def _project_points(self, points: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
        faces = self._find_faces(points)
        w, u, v = _multiply_matrices(self.axes[:, :, faces], points)
        return faces, u / w, v / w

    def _unproject_points(self, faces: IntArray, u: IntArray, v: IntArray) -> FloatArray:
        """Return unit vectors, with the axis first. ``u`` and ``v`` include ``_VERTEX_SCALE``."""
        u_step = self.spacing**2 / _VERTEX_SCALE[0]
        v_step = 3 * self.spacing**2 / _VERTEX_SCALE[1]
        x, y, z = (
            center + u * (u_axis * u_step) + v * (v_axis * v_step)
            for center, u_axis, v_axis in self.axes[:, :, faces].swapaxes(0, 1)
        )
        return np.array([x, y, z]) / np.sqrt(x * x + y * y + z * z)

    def _measure_clearances(self, faces: IntArray, points: FloatArray) -> FloatArray:
        """Return the sine of each unit vector's angle from the nearest side of its face."""
        return np.min(_multiply_matrices(self.side_normals[:, :, faces], points), axis=0)

    def _find_faces(self, points: FloatArray) -> IntArray:
        """Return the nearest face of each column of ``points``, or one face that has them all."""
        centers = self.axes[0].T
        offsets = centers - centers[np.argmax(centers @ points[:, 0])]
        # Only these faces can be nearer than the first point's, anywhere in the bounding box.
        gains = np.maximum(offsets * points.min(axis=1), offsets * points.max(axis=1)).sum(axis=1)
        candidates = np.flatnonzero(gains >= 0)
        if len(candidates) == 1:
            return candidates
        return candidates[np.einsum("fk,kn->fn", centers[candidates], points).argmax(axis=0)]


def build_face_lattices(vertices: FloatArray, resolution: int) -> FaceLattices:
    """Return the lattices of the icosahedron with 12 ``vertices``: the centres of the pentagons."""
    vertices = normalize_vectors(vertices)
    is_adjacent = vertices @ vertices.T > 0
    triples = np.array(list(itertools.combinations(range(len(vertices)), 3)))
    faces = triples[is_adjacent[triples, np.roll(triples, 1, axis=1)].all(axis=1)]
    centers = normalize_vectors(vertices[faces].sum(axis=1))
    # At resolution 0, each vertex is two steps from the centre along an axis of the lattice.
    y_axes = normalize_vectors(np.cross(centers, vertices[faces[:, 0]]))
    x_axes = np.cross(y_axes, centers)
    angle = _ODD_ROTATION * (resolution % 2)
    spacing = _FACE_RADIUS / 2 / math.sqrt(7) ** resolution
    u_axes = (math.cos(angle) * x_axes + math.sin(angle) * y_axes) / spacing
    v_axes = (math.cos(angle) * y_axes - math.sin(angle) * x_axes) / (spacing * math.sqrt(3))
    normals = np.cross(vertices[faces], vertices[np.roll(faces, 1, axis=1)])
    normals *= np.sign(np.einsum("fsk,fk->fs", normals, centers))[:, :, None]
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    axes = np.array([centers.T, u_axes.T, v_axes.T])
    return FaceLattices(axes, normals.transpose(1, 2, 0), spacing)


def _multiply_matrices(matrices: FloatArray, points: FloatArray) -> list[FloatArray]:
    """Return the rows of the product of each point, a column, with its 3 by 3 matrix."""
    x, y, z = points
    return [row[0] * x + row[1] * y + row[2] * z for row in matrices]


def _decode_keys(keys: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return each hexagon's face, and its centre's u and v multiplied by ``_VERTEX_SCALE``."""
    faces, i, j = np.unravel_index(keys, _KEY_SHAPE)
    return faces, i - _KEY_OFFSET, 3 * (j - _KEY_OFFSET)


def _round_to_vertices(u: FloatArray, v: FloatArray) -> tuple[IntArray, IntArray]:
    u_scale, v_scale = _VERTEX_SCALE
    return np.rint(u * u_scale).astype(np.int64), np.rint(v * v_scale).astype(np.int64)


def _round_to_hexagons(u: FloatArray, v: FloatArray) -> tuple[IntArray, IntArray, FloatArray]:
    """Return twice the nearest centre's u and v, and the distance to its hexagon's boundary."""
    nearest_u, nearest_v = np.rint(u), np.rint(v)
    offset_u, offset_v = u - nearest_u, v - nearest_v
    distance_u = np.abs(offset_u)
    # The signed distance from the oblique edge between an integer and a half-integer centre.
    excess = (distance_u + 3 * np.abs(offset_v) - 1) / 2
    is_half = excess > 0
    i = 2 * nearest_u + np.copysign(is_half, offset_u, dtype=np.float64)
    j = 2 * nearest_v + np.copysign(is_half, offset_v, dtype=np.float64)
    side_distances = np.abs(distance_u - 0.5 * ~is_half)
    return i.astype(np.int64), j.astype(np.int64), np.minimum(np.abs(excess), side_distances)
