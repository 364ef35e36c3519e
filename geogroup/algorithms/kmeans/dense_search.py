"""k-means on a small point matrix, by a split-and-merge search in a single kernel.

A trial adds centres to the best fit as in k-means++, runs two of Lloyd's iterations, merges centres
by Ward's criterion, and iterates until it converges or is unlikely to become the best fit. A trial
can end with more centres than the fit that it started from, so one search can fit several counts.

Arthur and Vassilvitskii (2007), "k-means++: the advantages of careful seeding".
Fritzke (2020), "Breathing k-means".
Phillips (2002), "Acceleration of k-means and related clustering algorithms".
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import filter_groups
from geogroup.algorithms.arrays.point_matrix import compute_squared_distance, copy_row
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.kmeans.lloyd_steps import OVERSHOOT, compute_center_shifts, move_centers
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned

_MAX_TRIALS = 48
_MAX_EXTRA_CENTERS = 16
# The effort for each count of ``search_cluster_counts``.
_TRIALS_PER_COUNT = 4
_MAX_TRIAL_FACTOR = 4
_EXTRA_CENTERS_PER_COUNT = 4
# One in this many trials starts without centres, and is thus independent of the best fit.
_RESTART_INTERVAL = 7
_ITERATIONS_BEFORE_MERGING = 2
_MAX_ITERATIONS = 300
# A trial is abandoned if this multiple of its last improvement would not make it the best fit.
_MAX_REMAINING_IMPROVEMENT = 1.5
_RANDOM_VALUE_COUNT = 4096

# The columns of a schedule, which has a row for each trial: the numbers of centres that it copies
# from the best fit, that it has before merging and that it ends with, and its fit's index.
_INITIAL_COUNT, _PEAK_COUNT, _FINAL_COUNT, _FIT = range(4)


class DenseFits(NamedTuple):
    """The best fit for each cluster count. Fit ``i`` has ``i`` more clusters than the first."""

    labels: IntArray  # by fit and point
    centers: FloatArray  # by fit, cluster and axis, padded to the same number of clusters


def search_clusters(
    points: FloatArray, weights: FloatArray, n_clusters: int, semi_axes: FloatArray, seed: int
) -> tuple[IntArray, FloatArray]:
    """Return the labels and the centres of the best of several local minima.

    ``points`` must have more than ``n_clusters`` unique rows, and ``weights`` must be positive. No
    returned cluster is empty. An iteration takes at most O(n k d) time in d dimensions.
    """
    schedule = _schedule_trials(n_clusters, len(points))
    fits = _run_schedule(points, weights, schedule, semi_axes, seed)
    labels = fits.labels[0]
    # A cluster can be empty if unique points differ by no more than the rounding error.
    is_nonempty = np.bincount(labels, minlength=n_clusters) > 0
    if not is_nonempty.all():
        labels = filter_groups(labels, is_nonempty)
    return labels, fits.centers[0, :n_clusters][is_nonempty]


def search_cluster_counts(
    points: FloatArray,
    weights: FloatArray,
    max_count: int,
    semi_axes: FloatArray,
    seed: int,
    rows_per_point: int = 1,
) -> DenseFits:
    """Return a local minimum for each count from 2 to ``max_count``, each grown from the previous.

    Each count gets far fewer trials than in ``search_clusters``, so inertias are slightly higher.
    ``points`` must have at least ``max_count`` unique rows, and ``weights`` must be positive.
    Points that represent several rows have more local minima, and so get more trials.
    """
    n_trials = _TRIALS_PER_COUNT * min(rows_per_point, _MAX_TRIAL_FACTOR)
    return _run_schedule(points, weights, _schedule_counts(max_count, n_trials), semi_axes, seed)


@functools.lru_cache(maxsize=1024)
def _schedule_trials(n_clusters: int, n_points: int) -> IntArray:
    """Return the schedule for one count, in which the number of extra centres cycles."""
    if n_clusters == 1:
        return np.array([(0, 1, 1, 0)])
    n_trials = min(5 * n_clusters + 2, _MAX_TRIALS, 13 + n_points // 7)
    # If nearly all points were centres, every trial would give Ward's clusters.
    max_extra = min(n_clusters + 1, _MAX_EXTRA_CENTERS, (n_points - n_clusters) // 4 + 1)
    trials = np.arange(n_trials)
    schedule = np.zeros((n_trials, 4), np.int64)
    schedule[trials % _RESTART_INTERVAL > 0, _INITIAL_COUNT] = n_clusters
    schedule[:, _PEAK_COUNT] = n_clusters + max_extra - trials % (max_extra - max_extra // 4)
    schedule[:, _FINAL_COUNT] = n_clusters
    return schedule


@functools.cache
def _schedule_counts(max_count: int, n_trials: int) -> IntArray:
    """Return the schedule with ``n_trials`` trials for each count from 2 to ``max_count``."""
    schedule = []
    initial_count = 0
    for fit, count in enumerate(range(2, max_count + 1)):
        for trial in range(n_trials):
            is_restart = trial > 0 and trial % _TRIALS_PER_COUNT == 0
            peak_count = count + _EXTRA_CENTERS_PER_COUNT + trial // _TRIALS_PER_COUNT * count // 3
            schedule.append((0 if is_restart else initial_count, peak_count, count, fit))
            initial_count = count
    return np.array(schedule)


@functools.lru_cache(maxsize=4)
def _draw_random_values(seed: int) -> FloatArray:
    return np.random.default_rng(seed).random(_RANDOM_VALUE_COUNT)


def _run_schedule(
    points: FloatArray, weights: FloatArray, schedule: IntArray, semi_axes: FloatArray, seed: int
) -> DenseFits:
    n_points, n_axes = points.shape
    n_fits, capacity = schedule[-1, _FIT] + 1, schedule[:, _PEAK_COUNT].max()
    fits = DenseFits(np.zeros((n_fits, n_points), np.int64), np.zeros((n_fits, capacity, n_axes)))
    _run_trials(
        points,
        weights,
        semi_axes,
        schedule,
        _draw_random_values(seed),
        fits.labels,
        fits.centers,
        np.empty(n_points),
        np.empty(n_points, np.int64),
        np.empty(n_points),
        np.zeros((capacity, n_axes)),
        np.empty((capacity, n_axes + 1)),
        np.empty((capacity, capacity)),
    )
    return fits


@kernel
@row_cost(lambda schedule, centers: len(schedule) * centers.shape[1] * (4 + 0.4 * len(centers)))
def _run_trials(
    points: FloatArray,
    weights: FloatArray,
    semi_axes: FloatArray,
    schedule: IntArray,
    random_values: FloatArray,
    best_labels: IntArray,
    best_centers: FloatArray,
    best_squared_distances: FloatArray,
    labels: IntArray,
    squared_distances: FloatArray,
    centers: FloatArray,
    shifts: FloatArray,
    squared_radii: FloatArray,
) -> None:
    """Run the trials of ``schedule``, and write the best of each fit to the ``best_`` arrays."""
    n_axes = points.shape[1]
    min_inertia = math.inf
    best_fit = n_sampled = 0
    for trial in range(len(schedule)):
        n_centers, fit = schedule[trial, _INITIAL_COUNT], schedule[trial, _FIT]
        for center in range(n_centers):
            for axis in range(n_axes):
                centers[center, axis] = best_centers[best_fit, center, axis]
        total = 0.0
        for point in range(len(points)):
            labels[point] = best_labels[best_fit, point]
            squared_distances[point] = best_squared_distances[point] if n_centers else 1.0
            total += weights[point] * squared_distances[point]
        while n_centers < schedule[trial, _PEAK_COUNT]:
            position = total * random_values[n_sampled % len(random_values)]
            copy_row(points, _find_point(weights, squared_distances, position), centers, n_centers)
            total = _assign_to_new_center(
                points, weights, centers, n_centers, labels, squared_distances
            )
            n_centers += 1
            n_sampled += 1

        is_first_trial = trial == 0 or fit != best_fit
        min_inertia = math.inf if is_first_trial else min_inertia
        inertia = math.inf
        n_changed = 0
        for iteration in range(-_ITERATIONS_BEFORE_MERGING, _MAX_ITERATIONS):
            previous_inertia = inertia if iteration > 0 else math.inf
            inertia = compute_center_shifts(points, None, weights, labels, centers, shifts)
            improvement = abs(previous_inertia - inertia)
            if inertia - _MAX_REMAINING_IMPROVEMENT * improvement > min_inertia:
                break
            # Once the labels are stable, a step without overshoot tests for convergence.
            is_at_means = n_changed == 0 or iteration <= 0
            move_centers(centers, shifts, 1.0 if is_at_means else 1 + OVERSHOOT, semi_axes)
            while iteration == -1 and n_centers > schedule[trial, _FINAL_COUNT]:
                _merge_centers(centers, shifts, n_centers)
                n_centers -= 1
            for center in range(n_centers):
                if shifts[center, n_axes] == 0:  # restart at most one empty cluster
                    copy_row(points, _find_farthest_point(squared_distances), centers, center)
                    break
            n_changed = _assign_points(
                points, centers, n_centers, squared_radii, labels, squared_distances
            )
            if n_changed == 0 and is_at_means and iteration >= 0:
                break

        if inertia < min_inertia or is_first_trial:
            min_inertia, best_fit = inertia, fit
            for center in range(n_centers):
                for axis in range(n_axes):
                    best_centers[fit, center, axis] = centers[center, axis]
            for point in range(len(points)):
                best_labels[fit, point] = labels[point]
                best_squared_distances[point] = squared_distances[point]


@inline
def _find_point(weights: FloatArray, squared_distances: FloatArray, position: float) -> int:
    """Return the point at which the cumulative inertia exceeds ``position``, or else 0."""
    for point in range(len(weights)):
        position -= weights[point] * squared_distances[point]
        if position < 0:
            return point
    return 0


@inline
def _find_farthest_point(squared_distances: FloatArray) -> int:
    farthest = 0
    for point in range(len(squared_distances)):
        if squared_distances[point] > squared_distances[farthest]:
            farthest = point
    return farthest


@inline
def _assign_to_new_center(
    points: FloatArray,
    weights: FloatArray,
    centers: FloatArray,
    center: int,
    labels: IntArray,
    squared_distances: FloatArray,
) -> float:
    """Assign to ``center`` the points that it is nearest to, and return the inertia."""
    inertia = 0.0
    for point in range(len(points)):
        squared_distance = compute_squared_distance(points, point, centers, center)
        if squared_distance < squared_distances[point] or center == 0:
            labels[point], squared_distances[point] = center, squared_distance
        inertia += weights[point] * squared_distances[point]
    return inertia


@inline
def _assign_points(
    points: FloatArray,
    centers: FloatArray,
    n_centers: int,
    squared_radii: FloatArray,
    labels: IntArray,
    squared_distances: FloatArray,
) -> int:
    """Write each point's nearest centre and squared distance. Return how many labels changed.

    A point cannot be nearer to centre j than to its centre i within half their distance from i.
    That radius is ``squared_radii[i, j]``, and the diagonal has each row's minimum.
    """
    for center in range(n_centers):
        squared_radii[center, center] = math.inf
        for other in range(center):
            squared_radius = 0.25 * compute_squared_distance(centers, center, centers, other)
            squared_radii[center, other] = squared_radii[other, center] = squared_radius
            if squared_radius < squared_radii[center, center]:
                squared_radii[center, center] = squared_radius
            if squared_radius < squared_radii[other, other]:
                squared_radii[other, other] = squared_radius
    n_changed = 0
    for point in range(len(points)):
        nearest = labels[point] if labels[point] < n_centers else 0  # merges leave stale labels
        label = unsigned(nearest)
        min_squared_distance = bound = compute_squared_distance(points, point, centers, nearest)
        if bound > squared_radii[label, label]:
            for center in range(n_centers):
                if bound > squared_radii[label, center]:
                    squared_distance = compute_squared_distance(points, point, centers, center)
                    if squared_distance < min_squared_distance:
                        nearest, min_squared_distance = center, squared_distance
        n_changed += nearest != labels[point]
        labels[point], squared_distances[point] = nearest, min_squared_distance
    return n_changed


@inline
def _merge_centers(centers: FloatArray, shifts: FloatArray, n_centers: int) -> None:
    """Merge the two centres with the lowest Ward cost, and move the last one to the free row.

    The last column of ``shifts`` has the clusters' weights, and is updated too.
    """
    n_axes = centers.shape[1]
    first = second = 0
    min_cost = math.inf
    for center in range(n_centers):
        for other in range(center):
            weight, other_weight = shifts[center, n_axes], shifts[other, n_axes]
            cost = compute_squared_distance(centers, center, centers, other) * weight * other_weight
            if cost < min_cost * (weight + other_weight + 1e-300):
                first, second = other, center
                min_cost = cost / (weight + other_weight + 1e-300)
    shifts[first, n_axes] += shifts[second, n_axes]
    fraction = shifts[second, n_axes] / (shifts[first, n_axes] + 1e-300)
    for axis in range(n_axes):
        centers[first, axis] += fraction * (centers[second, axis] - centers[first, axis])
    copy_row(centers, n_centers - 1, centers, second)
    shifts[second, n_axes] = shifts[n_centers - 1, n_axes]
