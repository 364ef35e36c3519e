"""Circumcentres of triangles in the plane."""

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.algorithms.runtime.jit import inline

_ROTATIONS = np.array([(0, 1, 2), (1, 2, 0), (2, 0, 1)])


def compute_circumcenters(triangles: FloatArray) -> FloatArray:
    """Return the (n, 2) circumcentres of (n, 3, 2) ``triangles``."""
    first, second, third = order_by_largest_angle(triangles)
    numerators, denominators = compute_homogeneous_circumcenters(second - first, third - first)
    return first + numerators / denominators


def order_by_largest_angle(triangles: FloatArray) -> FloatArray:
    """Return the vertices of (n, 3, d) ``triangles`` as (3, n, d), from each one's largest angle.

    A circumcentre has the smallest rounding error when it is computed relative to that vertex.
    """
    coords = triangles.T.copy()
    opposite_sides = coords[:, [2, 0, 1]] - coords[:, [1, 2, 0]]
    first_vertices = (opposite_sides**2).sum(axis=0).argmax(axis=0)
    rows = _ROTATIONS.take(first_vertices, axis=1) + 3 * np.arange(len(triangles))
    return triangles.reshape(-1, triangles.shape[2]).take(rows, axis=0)


def compute_homogeneous_circumcenters(
    second: FloatArray, third: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the circumcentres of (0, 0), ``second`` and ``third`` in homogeneous coordinates.

    These are (n, 2) numerators and (n, 1) denominators. For collinear points the denominator is
    tiny instead of 0, so that the centre is distant but finite.
    """
    (bx, by), (cx, cy) = second.T, third.T
    numerator_x, numerator_y, denominators = solve_circumcenter(bx, by, cx, cy)
    is_collinear = denominators == 0
    b_squared = (second[is_collinear] ** 2).sum(axis=1)
    c_squared = (third[is_collinear] ** 2).sum(axis=1)
    denominators[is_collinear] = 1e-17 * np.sqrt(b_squared * c_squared)
    return np.column_stack([numerator_x, numerator_y]), denominators[:, None]


@inline
def solve_circumcenter[Value: (float, FloatArray)](
    bx: Value, by: Value, cx: Value, cy: Value
) -> tuple[Value, Value, Value]:
    """Return the x and y numerators and the denominator of the circumcentre of (0, 0), b and c.

    The denominator is 0 for collinear points. Kernels pass scalars, and other callers arrays.
    """
    b_squared, c_squared = bx * bx + by * by, cx * cx + cy * cy
    return cy * b_squared - by * c_squared, bx * c_squared - cx * b_squared, 2 * (bx * cy - by * cx)
