"""The neighbourhoods of Gi*: a unit with those that touch it, or those within a distance."""

from functools import partial

import numpy as np
import shapely

from geogroup.algorithms.arrays.types import FloatArray, IntArray, ObjectArray
from geogroup.algorithms.neighbors.core_distances import compute_core_distances
from geogroup.algorithms.neighbors.radius_weights import sum_weights_in_radius
from geogroup.algorithms.neighbors.unique_points import find_unique_points
from geogroup.algorithms.runtime.threads import run_chunks
from geogroup.algorithms.statistics.gi_star import NeighborSum
from geogroup.crs.polygons import find_intersecting_pairs
from geogroup.distance.spatial import SpatialMetric

# The default distance band gives a typical point this many neighbours, as a square cell has.
_DEFAULT_NEIGHBOR_COUNT = 8


def connect_pairs(pairs: IntArray) -> NeighborSum:
    """Return the sum over (2, m) ``pairs``, which list each neighbour in both directions."""

    def sum_neighbors(values: FloatArray) -> FloatArray:
        return values + np.bincount(pairs[0], values[pairs[1]], len(values))

    return sum_neighbors


def connect_touching(geometries: ObjectArray) -> NeighborSum:
    """Return the sum over the geometries that share a point, which is queen contiguity."""
    pairs = find_intersecting_pairs(shapely.force_2d(geometries))
    return connect_pairs(np.hstack([pairs, pairs[::-1]]))


def connect_within(metric: SpatialMetric, distance: float) -> NeighborSum:
    """Return the sum over the points within ``distance``. It stores no pairs."""
    tree, _, inverse_indices = find_unique_points(metric.compute_coords())
    # The tolerance keeps the cells of a lattice that are exactly one distance away.
    radius = metric.to_chord(distance) * (1 + 1e-9)

    def sum_chunk(weights: FloatArray, sums: FloatArray, chunk: slice) -> None:
        queries = tuple(axis[chunk] for axis in tree.coords)
        sums[chunk] = sum_weights_in_radius(tree, weights, queries, radius**2, np.inf)

    def sum_neighbors(values: FloatArray) -> FloatArray:
        weights, sums = np.empty((2, len(tree.rows)))
        weights[tree.rows] = np.bincount(inverse_indices, values)
        run_chunks(partial(sum_chunk, weights, sums), len(sums), max(len(sums) // 8, 4096))
        return sums[inverse_indices]

    return sum_neighbors


def select_distance_band(metric: SpatialMetric) -> float:
    """Return the median distance from a location to its eighth nearest, rounded up."""
    tree = find_unique_points(metric.compute_coords()).tree
    location_count = len(tree.rows)
    sample_count = min(_DEFAULT_NEIGHBOR_COUNT, location_count // 2) + 1
    squared_chords = compute_core_distances(tree, np.ones(location_count), sample_count)
    (distance,) = metric.from_chord(np.sqrt(np.median(squared_chords, keepdims=True)))
    return float(f"{1.005 * distance:.3g}")
