"""Nearest rows, core distances, spanning trees and the matrix, by the distance between geometries.

Borůvka (1926), "O jistém problému minimálním", for the spanning tree.
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import SUM_TOLERANCE, find_group_minima
from geogroup.algorithms.arrays.types import BoolArray, Coords, FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import label_components, union_sets
from geogroup.algorithms.hierarchy.dendrogram import Merges, build_sorted_merges
from geogroup.algorithms.neighbors.tree import allocate_stack
from geogroup.algorithms.neighbors.unique_points import invert_permutation
from geogroup.algorithms.proximity.chain_index import (
    ChainIndex,
    RowChains,
    group_by_row,
    label_nodes,
    pop_leaf,
    sort_rows,
)
from geogroup.algorithms.proximity.chains import Chains, measure_chains, measure_to_box
from geogroup.algorithms.runtime.jit import inline, kernel, long_kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import run_chunks

_CHUNK_ROWS = 2048


class _Search(NamedTuple):
    """A search for the indexed row at which the total weight of the nearest is ``min_weight``.

    Distances are squared. A query skips the rows that have its label, and shares a bound with the
    queries that have it. A distance is at least the ``floors`` of its two rows.
    """

    query_labels: IntArray
    query_floors: FloatArray
    labels: IntArray
    node_labels: IntArray
    floors: FloatArray
    weights: FloatArray
    min_weight: float
    ranks: IntArray  # the lower wins a tie; if this is empty, the first that is found does
    bounds: FloatArray  # by label
    nearest: IntArray  # the results, which stay -1 and infinite beyond the bound
    distances: FloatArray


def find_nearest_rows(
    index: ChainIndex, queries: RowChains, rows: IntArray, max_distance: float, tie_keys: Coords
) -> IntArray:
    """Return the nearest indexed row to each query in ``rows``, or -1 beyond ``max_distance``."""
    search = _create_search(index, queries, max_distance)
    search = search._replace(ranks=invert_permutation(np.lexsort(tie_keys[::-1])))
    _run_parallel_search(rows, queries, index, search)
    return search.nearest


def compute_squared_cores(
    index: ChainIndex, weights: FloatArray, min_weight: float, mask: BoolArray | None
) -> FloatArray:
    """Return the squared radius around each row that has ``min_weight``; 0 outside ``mask``."""
    queries = group_by_row(index)
    search = _create_search(index, queries, np.inf)
    search = search._replace(weights=weights, min_weight=min_weight * (1 - SUM_TOLERANCE))
    rows = sort_rows(queries)
    rows = rows if mask is None else rows[mask[rows]]
    _run_parallel_search(rows, queries, index, search)
    return np.where(search.nearest < 0, 0, search.distances)


def connect_components(
    index: ChainIndex, labels: IntArray, squared_cores: FloatArray | None = None
) -> Merges:
    """Return the pairs of rows in a minimum spanning tree of the components ``labels``.

    Every component must have an indexed row. No distance is below the cores of its two rows.
    """
    queries = group_by_row(index)
    order = sort_rows(queries)
    edges = [(order[:0], order[:0], np.empty(0))]
    while (component_count := int(labels.max()) + 1) > 1:
        search = _create_search(index, queries, np.inf)._replace(
            query_labels=labels, labels=labels, node_labels=label_nodes(index, labels)
        )
        if squared_cores is not None:
            search = search._replace(query_floors=squared_cores, floors=squared_cores)
        # The edges of the other components are enough to reduce their number.
        sizes = np.bincount(labels)
        rows = order[labels[order] != labels[order[sizes[labels[order]].argmax()]]]
        _run_search(rows, queries, index, search)
        distances = search.distances[rows]
        rows = rows[
            distances == find_group_minima(labels[rows], len(sizes), distances)[labels[rows]]
        ]
        is_kept = np.empty(len(rows), np.bool_)
        sources, targets = labels[rows], labels[search.nearest[rows]]
        _select_forest_edges(sources, targets, np.arange(component_count), is_kept)
        rows = rows[is_kept]
        edges.append((rows, search.nearest[rows], search.distances[rows]))
        labels = label_components(component_count, sources, targets)[labels]
    return build_sorted_merges(*map(np.concatenate, zip(*edges, strict=True)))


def compute_distance_matrix(index: ChainIndex) -> FloatArray:
    """Return the distances between all rows."""
    queries, row_count = group_by_row(index), len(index.times)
    chains = index.chains.select_chains(queries.members)
    matrix = np.zeros((row_count, row_count))

    def measure_chunk(rows: slice) -> None:
        _fill_distances(queries.starts, chains, rows.start, rows.stop, matrix)

    run_chunks(measure_chunk, row_count, 16)
    return matrix


def _create_search(index: ChainIndex, queries: RowChains, max_distance: float) -> _Search:
    query_count, row_count = len(queries.times), len(index.times)
    return _Search(
        query_labels=np.arange(query_count),
        query_floors=np.zeros(query_count),
        labels=np.full(row_count, -1),
        node_labels=np.full(len(index.tree.start), -1),
        floors=np.zeros(row_count),
        weights=np.ones(row_count),
        min_weight=1.0,
        ranks=np.empty(0, np.int64),
        bounds=np.full(query_count, float(max_distance) ** 2),
        nearest=np.full(query_count, -1),
        distances=np.full(query_count, np.inf),
    )


def _run_parallel_search(
    rows: IntArray, queries: RowChains, index: ChainIndex, search: _Search
) -> None:
    """Search in threads, which requires that no two queries share a bound."""
    run_chunks(
        lambda chunk: _run_search(rows[chunk], queries, index, search), len(rows), _CHUNK_ROWS
    )


def _run_search(rows: IntArray, queries: RowChains, index: ChainIndex, search: _Search) -> None:
    capacity = len(index.times) + 1
    candidates, distances = np.empty(capacity, np.int64), np.empty(capacity)
    _search_rows(rows, queries, index, search, allocate_stack(), candidates, distances)


@long_kernel
@row_cost(lambda queries: 80 * len(queries.members) / len(queries.times))
def _search_rows(
    rows: IntArray,
    queries: RowChains,
    index: ChainIndex,
    search: _Search,
    stack: IntArray,
    candidates: IntArray,
    distances: FloatArray,
) -> None:
    """Fill the results of ``search`` for the queries ``rows``."""
    chains = index.chains
    for row in rows:
        label, time, row_floor = (
            search.query_labels[row],
            queries.times[row],
            search.query_floors[row],
        )
        bound, count = search.bounds[label], 0
        for member in range(queries.starts[row], queries.starts[row + 1]):
            chain = queries.members[member]
            stack[0], stack_size = 0, 1
            while stack_size > 0 and bound >= row_floor:
                leaf, stack_size = pop_leaf(
                    index,
                    search.node_labels,
                    label,
                    queries.chains,
                    chain,
                    time,
                    bound,
                    stack,
                    stack_size,
                )
                if leaf < 0:
                    break
                for other in range(index.tree.start[leaf], index.tree.stop[leaf]):
                    if (
                        measure_to_box(queries.chains, chain, chains.low, chains.high, other)
                        > bound
                    ):
                        continue
                    other_row = chains.rows[unsigned(other)]
                    floor = max(row_floor, search.floors[other_row])
                    if (
                        floor > bound
                        or search.labels[other_row] == label
                        or abs(index.times[other_row] - time) > index.window
                    ):
                        continue
                    distance = measure_chains(queries.chains, chain, chains, other, bound, floor)
                    if distance > bound:
                        continue
                    count, is_complete = _insert_candidate(
                        search, candidates, distances, count, other_row, max(distance, floor)
                    )
                    if is_complete:
                        bound = distances[count - 1]
                        search.nearest[row], search.distances[row] = candidates[count - 1], bound
                        if len(search.ranks) == 0:
                            bound = bound * (1 - 1e-15) - 1e-310
                        if bound < row_floor:
                            break
        search.bounds[label] = bound


@inline
def _insert_candidate(
    search: _Search,
    candidates: IntArray,
    distances: FloatArray,
    count: int,
    row: int,
    distance: float,
) -> tuple[int, bool]:
    """Update the sorted ``candidates``. Return their count, and if they reach ``min_weight``."""
    position = 0
    while position < count and candidates[position] != row:
        position += 1
    if position == count or distance < distances[position]:
        count += position == count
        while position > 0 and (
            distance < distances[position - 1]
            or (
                distance == distances[position - 1]
                and len(search.ranks) > 0
                and search.ranks[row] < search.ranks[candidates[position - 1]]
            )
        ):
            candidates[position], distances[position] = (
                candidates[position - 1],
                distances[position - 1],
            )
            position -= 1
        candidates[position], distances[position] = row, distance
    total, position = 0.0, 0
    while position < count and total < search.min_weight:
        total += search.weights[candidates[position]]
        position += 1
    return position, total >= search.min_weight


@kernel
@row_cost(1)
def _select_forest_edges(
    sources: IntArray, targets: IntArray, parents: IntArray, is_kept: BoolArray
) -> None:
    """Set ``is_kept`` for the edges that close no cycle, which equal distances can cause."""
    for edge in range(len(sources)):
        root, absorbed_root = union_sets(parents, sources[edge], targets[edge])
        is_kept[edge] = root != absorbed_root


@kernel
@row_cost(
    lambda starts: 4 * starts[-1] ** 2 / len(starts),
    lambda starts, start, stop: (stop - start) / len(starts),
)
def _fill_distances(
    starts: IntArray, chains: Chains, start: int, stop: int, matrix: FloatArray
) -> None:
    """Fill ``matrix`` for the rows ``start:stop`` and all later rows. Chains are sorted by row."""
    for row in range(start, stop):
        for other_row in range(row + 1, len(matrix)):
            # The nearest first vertices give a bound that excludes most pairs of chains.
            bound = np.inf
            coords = chains.vertices.coords
            for chain in range(starts[row], starts[row + 1]):
                for other in range(starts[other_row], starts[other_row + 1]):
                    total = 0.0
                    for axis in range(len(coords)):
                        offset = (
                            coords[axis][chains.starts[chain]] - coords[axis][chains.starts[other]]
                        )
                        total += offset * offset
                    bound = total if total < bound else bound
            for chain in range(starts[row], starts[row + 1]):
                for other in range(starts[other_row], starts[other_row + 1]):
                    if bound > 0:
                        bound = min(bound, measure_chains(chains, chain, chains, other, bound, 0.0))
            matrix[row, other_row] = matrix[other_row, row] = np.sqrt(bound)
