"""The steps that the variants of Lloyd's algorithm have in common.

An iteration assigns each point to its nearest centre, and moves each centre to its cluster's mean.
The inline functions take point matrices.

Lloyd (1982), "Least squares quantization in PCM".
"""

import math

import numpy as np

from geogroup.algorithms.arrays.point_matrix import compute_squared_distance
from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.geometry.ellipsoid import compute_ellipsoidal_norm
from geogroup.algorithms.runtime.jit import inline, unsigned

# Over-relaxation: a centre moves past its mean by this fraction of the step. Any value below 1
# still lowers the inertia, and this one halves the number of iterations.
OVERSHOOT = 0.75


@inline
def find_nearest_center(
    points: FloatArray, point: int, centers: FloatArray
) -> tuple[int, float, float]:
    """Return a point's nearest centre, and its squared distances to the nearest two.

    Ties go to the lowest index. The compiler removes the second distance where it is unused.
    """
    nearest = 0
    min_squared_distance = second_squared_distance = math.inf
    for center in range(len(centers)):
        squared_distance = compute_squared_distance(points, point, centers, center)
        is_nearer = squared_distance < min_squared_distance
        larger = min_squared_distance if is_nearer else squared_distance
        second_squared_distance = min(second_squared_distance, larger)
        nearest = center if is_nearer else nearest
        min_squared_distance = squared_distance if is_nearer else min_squared_distance
    return nearest, min_squared_distance, second_squared_distance


@inline
def assign_nearest_centers(
    points: FloatArray, centers: FloatArray, labels: IntArray, squared_distances: FloatArray
) -> int:
    """Write each point's nearest centre and squared distance. Return how many labels changed."""
    n_changed = 0
    for point in range(len(points)):
        nearest, squared_distance, _ = find_nearest_center(points, point, centers)
        n_changed += labels[point] != nearest
        labels[point] = nearest
        squared_distances[point] = squared_distance
    return n_changed


@inline
def compute_center_shifts(
    points: FloatArray,
    point_indices: IntArray | None,
    weights: FloatArray,
    labels: IntArray,
    centers: FloatArray,
    shifts: FloatArray,
) -> float:
    """Write the vector from each centre to its cluster's mean. Return the inertia about the means.

    Entry ``i`` assigns ``weights[i]`` of point ``point_indices[i]`` to cluster ``labels[i]``. If
    ``point_indices`` is None, that point is ``i``. ``shifts`` has one more column than
    ``centers``, which receives the clusters' weights. An empty cluster's shift is 0.
    """
    n_axes = points.shape[1]
    for center in range(len(centers)):
        for column in range(n_axes + 1):
            shifts[center, column] = 0.0
    inertia = 0.0
    for entry in range(len(weights)):
        point = unsigned(entry if point_indices is None else point_indices[entry])
        center = unsigned(labels[entry])
        shifts[center, n_axes] += weights[entry]
        for axis in range(n_axes):
            offset = points[point, axis] - centers[center, axis]
            shifts[center, axis] += weights[entry] * offset
            inertia += weights[entry] * offset * offset
    for center in range(len(centers)):
        cluster_weight = shifts[center, n_axes]
        if cluster_weight > 0:
            for axis in range(n_axes):
                shifts[center, axis] /= cluster_weight
                inertia -= cluster_weight * shifts[center, axis] ** 2
    return max(inertia, 0.0)


@inline
def update_centers(
    points: FloatArray,
    weights: FloatArray,
    labels: IntArray,
    semi_axes: FloatArray,
    centers: FloatArray,
    shifts: FloatArray,
) -> None:
    """Move the centre of each non-empty cluster to its mean, projected onto the ellipsoid if any.

    ``shifts`` is filled as by ``compute_center_shifts``.
    """
    compute_center_shifts(points, None, weights, labels, centers, shifts)
    move_centers(centers, shifts, 1.0, semi_axes)


@inline
def move_centers(
    centers: FloatArray, shifts: FloatArray, step_factor: float, semi_axes: FloatArray
) -> None:
    """Add ``step_factor`` times the ``shifts`` of ``compute_center_shifts``, then project."""
    n_axes = centers.shape[1]
    for center in range(len(centers)):
        if shifts[center, n_axes] > 0:
            for axis in range(n_axes):
                centers[center, axis] += step_factor * shifts[center, axis]
            norm = compute_ellipsoidal_norm(centers[center], semi_axes)
            for axis in range(n_axes):
                centers[center, axis] /= norm


def restart_empty_centers(
    coords: Coords, labels: IntArray, centers: Coords, is_empty: BoolArray
) -> bool:
    """Move empty clusters' centres, in place, to the points that are farthest from their centres.

    Return whether that lowers the inertia: a cluster is empty, and a point is not at its centre.
    """
    if not is_empty.any():
        return False
    squared_distances = np.zeros(len(labels))
    for center_axis, point_axis in zip(centers, coords, strict=True):
        squared_distances += (center_axis[labels] - point_axis) ** 2
    farthest = np.argsort(-squared_distances, kind="stable")[: np.count_nonzero(is_empty)]
    for center_axis, point_axis in zip(centers, coords, strict=True):
        center_axis[is_empty] = point_axis[farthest]
    return bool(squared_distances[farthest[0]] > 0)
