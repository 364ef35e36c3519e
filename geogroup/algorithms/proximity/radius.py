"""DBSCAN and thinning by the minimum distance between geometries. No pairs are stored."""

import numpy as np

from geogroup.algorithms.arrays.groups import SUM_TOLERANCE, filter_groups
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import find_root, label_components, union_sets
from geogroup.algorithms.neighbors.tree import allocate_stack
from geogroup.algorithms.proximity.chain_index import (
    ChainIndex,
    RowChains,
    group_by_row,
    is_node_near,
    pop_leaf,
    select_index_rows,
    sort_rows,
)
from geogroup.algorithms.proximity.chains import measure_chains, measure_to_box
from geogroup.algorithms.proximity.nearest import find_nearest_rows
from geogroup.algorithms.runtime.jit import inline, long_kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import get_thread_count, run_chunks

_MIN_CHUNK_SIZE = 4096


def run_geometry_dbscan(
    index: ChainIndex,
    radius: float,
    min_weight: float,
    weights: FloatArray | None,
    tie_keys: tuple[FloatArray, ...] | None,
) -> tuple[IntArray, BoolArray]:
    """Return each row's cluster or -1, and whether it is a core row.

    A border row joins its nearest core row, of which that with the smallest ``tie_keys`` wins a
    tie. If they are None, border rows are noise.
    """
    row_count = len(index.times)
    weights = np.ones(row_count) if weights is None else weights
    threshold = min_weight * (1 - SUM_TOLERANCE)
    is_core = weights >= threshold
    if is_core.all():
        return link_rows(index, radius), is_core

    queries = group_by_row(index)
    order = sort_rows(queries)
    pending = order[~is_core[order]]

    def count_chunk(chunk: slice) -> None:
        marks = np.full(row_count, -1)
        is_core[pending[chunk]] = _mark_neighbors(
            pending[chunk], queries, index, radius, weights, threshold, marks
        )

    run_chunks(count_chunk, len(pending), max(len(pending) // 8 + 1, _MIN_CHUNK_SIZE))
    if not is_core.any():
        return np.full(row_count, -1), is_core
    core_index = select_index_rows(index, is_core, radius)
    components = link_rows(core_index, radius)
    codes = filter_groups(components, np.bincount(components, is_core) > 0)
    if tie_keys is not None:
        rows = order[~is_core[order]]
        nearest = find_nearest_rows(core_index, queries, rows, radius, tie_keys)
        codes[rows] = np.append(codes, -1)[nearest[rows]]
    return codes, is_core


def link_rows(index: ChainIndex, radius: float) -> IntArray:
    """Return each row's connected component, where rows within ``radius`` are connected."""
    row_count, chain_count = len(index.times), len(index.chains.rows)
    forests = []

    def link_chunk(chunk: slice) -> None:
        parents, members = np.arange(row_count), np.full(len(index.tree.start), -1)
        _link_chains(index, chunk.start, chunk.stop, radius**2, parents, members, allocate_stack())
        forests.append(parents)

    run_chunks(link_chunk, chain_count, max(chain_count // get_thread_count() + 1, _MIN_CHUNK_SIZE))
    sources = np.tile(np.arange(row_count), len(forests))
    return label_components(row_count, sources, np.concatenate(forests))


def thin_rows(index: ChainIndex, order: IntArray, radius: float) -> IntArray:
    """Return the rows that are not within ``radius`` of a returned row earlier in ``order``."""
    marks = np.full(len(order), -1)
    _mark_neighbors(order, group_by_row(index), index, radius, np.empty(0), np.inf, marks)
    return np.flatnonzero(marks == np.arange(len(order)))


def _mark_neighbors(
    rows: IntArray,
    queries: RowChains,
    index: ChainIndex,
    radius: float,
    weights: FloatArray,
    threshold: float,
    marks: IntArray,
) -> BoolArray:
    """Return whether each of ``rows`` has a weight of ``threshold`` within ``radius``."""
    totals, no_labels = np.zeros(len(rows)), np.full(len(index.tree.start), -1)
    _visit_neighbors(
        rows,
        queries,
        index,
        no_labels,
        radius**2,
        weights,
        threshold,
        marks,
        allocate_stack(),
        totals,
    )
    return totals >= threshold


@long_kernel
@row_cost(lambda queries: 45 * len(queries.members) / len(queries.times))
def _visit_neighbors(
    rows: IntArray,
    queries: RowChains,
    index: ChainIndex,
    no_labels: IntArray,
    squared_radius: float,
    weights: FloatArray,
    threshold: float,
    marks: IntArray,
    stack: IntArray,
    totals: FloatArray,
) -> None:
    """Set the ``marks`` of each row's neighbours to that row, until they weigh ``threshold``.

    Without ``weights``, a mark is permanent, and a marked row is skipped, which thins the rows.
    """
    chains, is_thinning = index.chains, len(weights) == 0
    for position in range(len(rows)):
        row = rows[position]
        if is_thinning and marks[row] >= 0:
            continue
        marks[row] = row
        total, time = 0.0 if is_thinning else weights[row], queries.times[row]
        for member in range(queries.starts[row], queries.starts[row + 1]):
            chain = queries.members[member]
            stack[0], stack_size = 0, 1
            while stack_size > 0 and total < threshold:
                leaf, stack_size = pop_leaf(
                    index, no_labels, 0, chains, chain, time, squared_radius, stack, stack_size
                )
                if leaf < 0:
                    break
                for other in range(index.tree.start[leaf], index.tree.stop[leaf]):
                    if (
                        measure_to_box(chains, chain, chains.low, chains.high, other)
                        > squared_radius
                    ):
                        continue
                    other_row = chains.rows[unsigned(other)]
                    if marks[other_row] == row or (is_thinning and marks[other_row] >= 0):
                        continue
                    if _is_within(index, chain, other, squared_radius):
                        marks[other_row] = row
                        total += 0.0 if is_thinning else weights[other_row]
                        if total >= threshold:
                            break
        totals[position] = total


@long_kernel
@row_cost(35, lambda index, start, stop: (stop - start) / len(index.chains.rows))
def _link_chains(
    index: ChainIndex,
    start: int,
    stop: int,
    squared_radius: float,
    parents: IntArray,
    members: IntArray,
    stack: IntArray,
) -> None:
    """Join the row of each chain in ``start:stop`` to those of the later chains near it.

    ``members[node]`` is a row in the node once all its rows are known to be joined. A search skips
    such a node if it is in the searching row's set, so the time does not grow with the radius.
    """
    chains, tree = index.chains, index.tree
    for chain in range(start, stop):
        row = chains.rows[chain]
        root, time = find_root(parents, row), index.times[row]
        stack[0], stack_size = 0, 1
        while stack_size > 0:
            stack_size -= 1
            node = stack[unsigned(stack_size)]
            if tree.stop[unsigned(node)] <= chain + 1:
                continue
            if not is_node_near(index, node, chains, chain, time, squared_radius):
                continue
            right = tree.right[unsigned(node)]
            if members[node] < 0 and right > 0 and min(members[node + 1], members[right]) >= 0:
                left_root = find_root(parents, members[node + 1])
                members[node] = left_root if find_root(parents, members[right]) == left_root else -1
            if members[node] >= 0 and find_root(parents, members[node]) == root:
                continue
            if right > 0:
                stack[unsigned(stack_size)], stack[unsigned(stack_size + 1)] = right, node + 1
                stack_size += 2
                continue
            for other in range(max(tree.start[node], chain + 1), tree.stop[node]):
                if (
                    measure_to_box(chains, chain, chains.low, chains.high, other) <= squared_radius
                    and find_root(parents, chains.rows[unsigned(other)]) != root
                    and _is_within(index, chain, other, squared_radius)
                ):
                    root = union_sets(parents, root, chains.rows[other])[0]
            other = tree.stop[node] - 1
            while other >= tree.start[node] and find_root(parents, chains.rows[other]) == root:
                other -= 1
            if other < tree.start[node]:
                members[node] = root


@inline
def _is_within(index: ChainIndex, chain: int, other: int, squared_radius: float) -> bool:
    chains = index.chains
    if abs(index.times[chains.rows[chain]] - index.times[chains.rows[other]]) > index.window:
        return False
    distance = measure_chains(chains, chain, chains, other, squared_radius, squared_radius)
    return distance <= squared_radius
