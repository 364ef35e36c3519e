"""The graph of the clusters that may be adjacent, along whose edges points change cluster."""

import functools

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray
from geogroup.algorithms.arrays.vectors import normalize_vectors
from geogroup.algorithms.geometry.voronoi import project_stereographic
from geogroup.algorithms.graph.adjacency import Graph, build_graph, find_delaunay_pairs

# Up to this many clusters, all pairs are adjacent.
MAX_COMPLETE_GRAPH_SIZE = 12
# Up to this many pairs of a point and a centre, a triangulation costs more than it saves.
_MAX_BRUTE_FORCE_PAIRS = 10_000


def build_cluster_graph(centers: FloatArray) -> Graph:
    """Return a connected graph of the clusters that may be adjacent."""
    if _needs_complete_graph(centers):
        return build_complete_graph(len(centers))
    return build_graph(len(centers), find_delaunay_pairs(centers))


def build_cover_graph(centers: FloatArray, n_points: int, semi_axes: FloatArray) -> Graph:
    """Return that graph for clusters of ``n_points`` in total, on the ellipsoid if there is one."""
    if _needs_complete_graph(centers):
        return build_complete_graph(len(centers))
    return build_sparse_graph(centers, n_points, semi_axes)


def build_sparse_graph(centers: FloatArray, n_points: int, semi_axes: FloatArray) -> Graph:
    """Return a triangulation of ``centers``, or the complete graph if ``n_points`` is small."""
    if n_points * len(centers) <= _MAX_BRUTE_FORCE_PAIRS:
        return build_complete_graph(len(centers))
    if len(semi_axes):
        # An orthographic projection would overlay the two hemispheres.
        is_origin = ~centers.any(axis=1, keepdims=True)
        directions = normalize_vectors(np.where(is_origin, 1.0, centers))
        centers = project_stereographic(directions, directions[:1])
    return build_graph(len(centers), find_delaunay_pairs(centers))


@functools.lru_cache(maxsize=64)
def build_complete_graph(n_clusters: int) -> Graph:
    """Return the graph in which all clusters are adjacent. Callers share its arrays."""
    return build_graph(n_clusters, np.stack(np.triu_indices(n_clusters, 1)))


def _needs_complete_graph(centers: FloatArray) -> bool:
    # The triangulation is of a projection to 2D, which misses most neighbours in many dimensions.
    return len(centers) <= (MAX_COMPLETE_GRAPH_SIZE if centers.shape[1] <= 3 else 100)
