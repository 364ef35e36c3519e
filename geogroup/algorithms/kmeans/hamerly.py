"""Lloyd's algorithm in any number of dimensions, accelerated by Hamerly's bound.

A point's *margin* is a lower bound on the distance to its second-nearest centre less the distance
to its nearest. Each move of the centres reduces it, and the point is skipped while it is positive.

Hamerly (2010), "Making k-means even faster".
"""

import math

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_norms
from geogroup.algorithms.kmeans.lloyd_steps import (
    OVERSHOOT,
    find_nearest_center,
    restart_empty_centers,
)
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost
from geogroup.algorithms.runtime.threads import run_chunks

_POINTS_PER_CHUNK = 131_072

# The columns of a cluster's running sums. The weighted coordinates take one column for each axis.
_WEIGHT, _COUNT, _FIRST_AXIS = range(3)


def run_hamerly(
    points: FloatArray, weights: FloatArray, centers: FloatArray, max_iterations: int = 10_000
) -> IntArray:
    """Iterate from ``centers`` until each is the mean of its nearest points. Return the labels.

    ``weights`` must be positive. An iteration takes O(n + m k d) time, for k centres in d
    dimensions and m points without a positive margin. The cluster sums are updated incrementally,
    since recomputing them would read the coordinates of the skipped points.
    """
    origin = np.median(centers, axis=0)
    points = points - origin
    centers = centers - origin
    labels = np.full(len(points), -1)
    margins = np.zeros(len(points))
    margin_decrements = np.zeros(len(centers))
    n_chunks = len(points) // _POINTS_PER_CHUNK + 1
    chunk_sums = np.zeros((n_chunks, len(centers), _FIRST_AXIS + points.shape[1]))
    change_counts = np.zeros(n_chunks, np.int64)

    def assign_chunk(rows: slice) -> None:
        chunk = rows.start // _POINTS_PER_CHUNK
        change_counts[chunk] = _reassign_points(
            points[rows],
            weights[rows],
            centers,
            margin_decrements,
            labels[rows],
            margins[rows],
            chunk_sums[chunk],
        )

    are_centers_at_means = False
    for _ in range(max_iterations):
        run_chunks(assign_chunk, len(points), _POINTS_PER_CHUNK)
        sums = chunk_sums.sum(axis=0)
        has_changed = change_counts.any()
        if are_centers_at_means and not has_changed:
            is_empty = sums[:, _COUNT] == 0
            if not restart_empty_centers(tuple(points.T), labels, tuple(centers.T), is_empty):
                break
            margins[:] = 0.0
            are_centers_at_means = False
            continue
        # Once the labels are stable, a step without overshoot tests for convergence.
        are_centers_at_means = not has_changed
        step_factor = 1 + OVERSHOOT if has_changed else 1.0
        has_mean = (sums[:, _COUNT] > 0) & (sums[:, _WEIGHT] > 0)
        means = sums[has_mean, _FIRST_AXIS:] / sums[has_mean, _WEIGHT, None]
        shifts = np.zeros_like(centers)
        shifts[has_mean] = step_factor * (means - centers[has_mean])
        centers += shifts
        shift_lengths = compute_norms(shifts)
        margin_decrements[:] = shift_lengths + shift_lengths.max()
    return labels


@kernel
@row_cost(lambda centers: 0.5 + 0.06 * centers.size)
def _reassign_points(
    points: FloatArray,
    weights: FloatArray,
    centers: FloatArray,
    margin_decrements: FloatArray,
    labels: IntArray,
    margins: FloatArray,
    sums: FloatArray,
) -> int:
    """Reassign the points without a positive margin, and return how many labels changed.

    ``sums`` stays consistent with ``labels``, in which -1 marks an unassigned point.
    """
    n_changed = 0
    for point in range(len(points)):
        label = labels[point]
        margins[point] -= margin_decrements[label]
        if margins[point] > 0:
            continue
        nearest, min_squared_distance, second_squared_distance = find_nearest_center(
            points, point, centers
        )
        margins[point] = math.sqrt(second_squared_distance) - math.sqrt(min_squared_distance)
        if nearest != label:
            if label >= 0:
                _update_sums(sums, label, points, point, -weights[point])
            _update_sums(sums, nearest, points, point, weights[point])
            labels[point] = nearest
            n_changed += 1
    return n_changed


@inline
def _update_sums(
    sums: FloatArray, center: int, points: FloatArray, point: int, weight: float
) -> None:
    """Add a point to a cluster's sums, or remove it if ``weight`` is negative."""
    sums[center, _WEIGHT] += weight
    sums[center, _COUNT] += 1 if weight > 0 else -1
    for axis in range(points.shape[1]):
        sums[center, _FIRST_AXIS + axis] += weight * points[point, axis]
