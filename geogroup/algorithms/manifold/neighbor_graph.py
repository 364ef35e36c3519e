"""The exact nearest-neighbour graph, by a k-d tree or, where that prunes little, exhaustively."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.arrays.vectors import compute_norms
from geogroup.algorithms.manifold.exhaustive_search import ExhaustiveSearch
from geogroup.algorithms.neighbors.scipy_tree import build_kd_tree
from geogroup.algorithms.runtime.blas import limit_blas_threads
from geogroup.algorithms.runtime.threads import run_chunks

_TIE_TOLERANCE = 1e-9
_POINTS_PER_CHUNK = 512
_VALUES_PER_BATCH = 50_000  # which fit in the CPU cache
_MIN_EXHAUSTIVE_POINTS = 2000
# The fraction of points that a tree search visits is estimated for this many queries, from the
# bounding boxes of blocks of about a leaf.
_N_SAMPLE_QUERIES = 32
_POINTS_PER_BLOCK = 48
# The tree is faster if that fraction times the number of axes is below this, as measured on 4 to
# 100 axes and 5,000 to 100,000 points.
_MAX_TREE_COST = 1.2


class NeighborGraph(NamedTuple):
    """Each point's neighbours, concatenated in the order of the points."""

    counts: IntArray
    neighbors: IntArray
    distances: FloatArray
    rank_distances: FloatArray  # from each point to its neighbour of a given rank


def build_neighbor_graph(
    points: FloatArray, n_neighbors: int, rank: int, check_edge_count: Callable[[int], None]
) -> NeighborGraph:
    """Return the ``n_neighbors`` nearest points to each, and any that tie with the last.

    ``points`` are unique and in k-d tree order. Each is its own neighbour of ``rank`` 0. Ties can
    add many edges, so ``check_edge_count`` is called with their number so far.
    """
    tree = build_kd_tree(points)
    n_queried = max(n_neighbors, rank + 1)
    search = ExhaustiveSearch(points, n_queried) if _is_tree_slower(tree, n_queried) else None
    parts: dict[int, NeighborGraph] = {}
    edge_counts: list[int] = []

    def search_chunk(chunk: slice) -> None:
        queries = np.arange(chunk.start, chunk.stop)
        candidates = search.find_candidates(queries) if search else None
        if candidates is None:
            neighbors, distances = _query_tree(tree, queries, n_queried)
        else:
            neighbors, distances = _measure_candidates(points, queries, *candidates)
        sorted_distances = np.sort(distances)
        is_edge = distances <= sorted_distances[:, [n_neighbors - 1]] * (1 + _TIE_TOLERANCE)
        part = parts[chunk.start] = NeighborGraph(
            is_edge.sum(axis=1),
            neighbors[is_edge].astype(np.int32),
            distances[is_edge],
            sorted_distances[:, rank].copy(),
        )
        edge_counts.append(len(part.neighbors))
        check_edge_count(sum(edge_counts))

    with limit_blas_threads() if search else nullcontext():
        run_chunks(search_chunk, len(points), _POINTS_PER_CHUNK)
    fields = zip(*(parts[start] for start in sorted(parts)), strict=True)
    return NeighborGraph(*map(np.concatenate, fields))


def _is_tree_slower(tree: Any, n_neighbors: int) -> bool:
    """Estimate whether the exhaustive search is faster. Either finds the same neighbours."""
    points = tree.data
    if len(points) < _MIN_EXHAUSTIVE_POINTS or points.shape[1] <= 3:
        return False
    starts = np.arange(0, len(points), _POINTS_PER_BLOCK)
    low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
    sample = points[np.linspace(0, len(points) - 1, _N_SAMPLE_QUERIES).astype(np.int64)]
    radii, _ = tree.query(sample, [n_neighbors])
    is_visited = [
        compute_norms(np.clip(query, low, high) - query) <= radius
        for query, radius in zip(sample, radii, strict=True)
    ]
    return bool(np.mean(is_visited) * points.shape[1] > _MAX_TREE_COST)


def _query_tree(tree: Any, queries: IntArray, n_neighbors: int) -> tuple[IntArray, FloatArray]:
    """Return a row of neighbours and one of distances for each query, padded with infinity.

    The tree breaks ties arbitrarily, so a row is extended until it has all ties with its last.
    """
    distances, neighbors = tree.query(tree.data[queries], n_neighbors + 1)
    radii = distances[:, n_neighbors - 1] * (1 + _TIE_TOLERANCE)
    while len(rows := np.flatnonzero(distances[:, -1] <= radii)):
        width = min(2 * distances.shape[1], tree.n + 1)  # SciPy pads with infinity too
        padding = ((0, 0), (0, width - distances.shape[1]))
        distances = np.pad(distances, padding, constant_values=np.inf)
        neighbors = np.pad(neighbors, padding)
        distances[rows], neighbors[rows] = tree.query(tree.data[queries[rows]], width)
    return neighbors, distances


def _measure_candidates(
    points: FloatArray, queries: IntArray, counts: IntArray, candidates: IntArray
) -> tuple[IntArray, FloatArray]:
    """Return rows like those of ``_query_tree``, from the ``counts`` candidates of each query."""
    is_candidate = np.arange(counts.max()) < counts[:, None]
    neighbors = np.zeros(is_candidate.shape, np.int64)
    neighbors[is_candidate] = candidates
    distances = np.full(is_candidate.shape, np.inf)
    n_rows = _VALUES_PER_BATCH // (is_candidate.shape[1] * points.shape[1]) + 1
    for start in range(0, len(queries), n_rows):
        rows = slice(start, start + n_rows)
        offsets = points.take(neighbors[rows][is_candidate[rows]], axis=0)
        offsets -= points[queries[rows]].repeat(counts[rows], axis=0)
        distances[rows][is_candidate[rows]] = compute_norms(offsets)
    return neighbors, distances
