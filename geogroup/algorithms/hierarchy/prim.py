"""The minimum spanning tree in any dimension, by Prim's algorithm.

Reference: Prim (1957), "Shortest connection networks and some generalizations".
"""

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.hierarchy.dendrogram import Merges, allocate_merges, build_sorted_merges
from geogroup.algorithms.runtime.jit import long_kernel, row_cost, unsigned


def build_prim_tree(points: FloatArray, squared_core_distances: FloatArray) -> Merges:
    """Return the minimum spanning tree under mutual reachability distance, shortest edge first.

    An edge's length is the maximum of the distance between its endpoints and their core distances.
    For n points in d dimensions, the time is O(n² d) and the memory O(n d).
    """
    n_points = len(points)
    edges = allocate_merges(n_points - 1)
    indices = np.arange(n_points)
    coords = points.T.copy()
    costs = np.full(n_points, np.inf)
    sources = np.zeros(n_points, np.int64)
    squared_distances = np.empty(n_points)
    _add_edges(
        indices, coords, squared_core_distances.copy(), costs, sources, squared_distances, edges
    )
    return build_sorted_merges(edges.first, edges.second, edges.heights)


@long_kernel
@row_cost(lambda coords: 0.25 * coords.size)
def _add_edges(
    indices: IntArray,
    coords: FloatArray,
    squared_core_distances: FloatArray,
    costs: FloatArray,
    sources: IntArray,
    squared_distances: FloatArray,
    edges: Merges,
) -> None:
    """Repeatedly add the point nearest to the tree, and write its edge with a squared length.

    ``costs`` and ``sources`` describe each point's shortest edge to the tree. The points outside
    the tree are kept at the front of each array, so that the loops vectorise.
    """
    for last in range(len(indices) - 1, 0, -1):  # the most recently added point
        squared_distances[:last] = 0.0
        for axis in range(len(coords)):
            values, origin = coords[axis], coords[axis, last]
            for point in range(last):
                squared_distances[unsigned(point)] += (values[unsigned(point)] - origin) ** 2
        source = indices[last]
        source_core = squared_core_distances[last]
        nearest, min_cost = 0, np.inf
        for point in range(last):
            slot = unsigned(point)
            cost = max(squared_distances[slot], squared_core_distances[slot], source_core)
            if cost < costs[slot]:
                costs[slot], sources[slot] = cost, source
            if costs[slot] < min_cost:
                nearest, min_cost = point, costs[slot]
        added = last - 1
        edges.first[added], edges.second[added] = sources[nearest], indices[nearest]
        edges.heights[added] = min_cost
        indices[nearest], indices[added] = indices[added], indices[nearest]
        nearest_core = squared_core_distances[nearest]
        squared_core_distances[nearest] = squared_core_distances[added]
        squared_core_distances[added] = nearest_core
        costs[nearest], sources[nearest] = costs[added], sources[added]
        for axis in range(len(coords)):
            coords[axis, nearest], coords[axis, added] = coords[axis, added], coords[axis, nearest]
