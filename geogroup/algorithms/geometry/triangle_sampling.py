"""Uniform random points in a set of triangles, in a plane or in space."""

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray
from geogroup.algorithms.runtime.jit import kernel, row_cost, unsigned


def subdivide_triangles(triangles: FloatArray, max_edge: float) -> FloatArray:
    """Bisect the longest edges of (n, 3, 2) triangles until none exceeds ``max_edge``.

    Two triangles split their common edge at the same points, so no gap opens if they are projected.
    """
    finished = []
    while len(triangles):
        lengths = np.linalg.norm(triangles - np.roll(triangles, -1, axis=1), axis=2)
        is_long = lengths.max(axis=1) > max_edge
        finished.append(triangles[~is_long])
        order = (lengths[is_long].argmax(axis=1) + np.arange(3)[:, None]) % 3
        start, end, apex = triangles[np.flatnonzero(is_long), order]
        middle = (start + end) / 2
        triangles = np.vstack(
            [np.stack([start, middle, apex], 1), np.stack([middle, end, apex], 1)]
        )
    return np.vstack(finished)


def measure_triangle_areas(vertices: Coords) -> FloatArray:
    """Return the areas of triangles whose two or three axes each have the shape (n, 3)."""
    sides = np.zeros((2, len(vertices[0]), 3))
    for index, axis in enumerate(vertices):
        sides[:, :, index] = axis.T[1:] - axis.T[0]
    return np.asarray(np.linalg.norm(np.cross(*sides), axis=1) / 2)


def sample_triangles(
    vertices: Coords, cumulative_areas: FloatArray, rng: np.random.Generator, shape: tuple[int, int]
) -> Coords:
    """Return ``shape[0]`` concatenated samples of ``shape[1]`` points, each sorted by triangle."""
    positions = np.sort(rng.random(shape), axis=1).ravel()
    coords = tuple(np.empty(len(positions)) for _ in vertices)
    _compute_coords(positions, rng.random((len(positions), 2)), vertices, cumulative_areas, coords)
    return coords


@kernel
@row_cost(2)
def _compute_coords(
    positions: FloatArray,
    uniforms: FloatArray,
    vertices: Coords,
    cumulative_areas: FloatArray,
    coords: Coords,
) -> None:
    """Place each point in the triangle at its position in the total area. They ascend in runs."""
    triangle, last = 0, len(cumulative_areas) - 1
    for row in range(len(positions)):
        if row > 0 and positions[row] < positions[row - 1]:
            triangle = 0
        area = positions[row] * cumulative_areas[last]
        while triangle < last and cumulative_areas[unsigned(triangle)] <= area:
            triangle += 1
        # The gaps between two sorted uniform numbers are uniform barycentric coordinates.
        lower = min(uniforms[row, 0], uniforms[row, 1])
        upper = max(uniforms[row, 0], uniforms[row, 1])
        for axis in range(len(coords)):
            corners, index = vertices[axis], unsigned(triangle)
            a, b, c = corners[index, 0], corners[index, 1], corners[index, 2]
            coords[axis][row] = a + upper * (b - a) + lower * (c - b)
