"""Row-wise operations on arrays of vectors."""

import numpy as np

from geogroup.algorithms.arrays.types import Bounds, Coords, FloatArray


def compute_bounds(x: FloatArray, y: FloatArray) -> Bounds:
    """Return (min_x, min_y, max_x, max_y), or zeros if there are no points."""
    return (x.min(), y.min(), x.max(), y.max()) if len(x) else (0.0, 0.0, 0.0, 0.0)


def compute_dot_products(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the dot product of each row of ``first`` with the same row of ``second``."""
    return np.einsum("ij,ij->i", first, second)


def compute_norms(vectors: FloatArray) -> FloatArray:
    """Return the Euclidean norm of each row."""
    return np.sqrt(compute_dot_products(vectors, vectors))


def normalize_vectors(vectors: FloatArray) -> FloatArray:
    """Scale each row to unit norm."""
    return vectors / compute_norms(vectors)[:, None]


def compute_pairwise_distances(first: Coords, second: Coords) -> FloatArray:
    """Return the distance from each point of ``first`` to each point of ``second``."""
    squares = np.zeros((len(first[0]), len(second[0])))
    for first_axis, second_axis in zip(first, second, strict=True):
        offsets = np.subtract.outer(first_axis, second_axis)
        squares += np.square(offsets, out=offsets)
    return np.sqrt(squares, out=squares)
