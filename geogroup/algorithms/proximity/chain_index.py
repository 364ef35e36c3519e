"""The spatial index of chains: the tree of their centres, with boxes that enclose the chains."""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_codes
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.neighbors.tree import (
    Times,
    Tree,
    build_space_time_tree,
    build_tree,
    find_node_minima,
)
from geogroup.algorithms.proximity.chains import Chains, measure_to_box
from geogroup.algorithms.runtime.jit import inline, unsigned


class ChainIndex(NamedTuple):
    """Chains in tree order. Rows whose ``times`` differ by more than ``window`` never meet."""

    chains: Chains
    tree: Tree
    times: FloatArray  # of each row
    window: float
    min_times: FloatArray  # of each node
    max_times: FloatArray


class RowChains(NamedTuple):
    """Row ``i`` has the chains ``members[starts[i]:starts[i + 1]]``."""

    starts: IntArray
    members: IntArray
    chains: Chains
    times: FloatArray  # of each row


def build_index(
    chains: Chains, row_count: int, times: Times | None = None, radius: float = 0.0
) -> ChainIndex:
    """Index one or more chains. With ``times``, the tree suits searches within ``radius``."""
    centers = tuple(np.ascontiguousarray((chains.low / 2 + chains.high / 2).T))
    if times is None:
        tree = build_tree(centers)
    else:
        scale = max(radius, float(np.median(chains.high - chains.low)), 1e-9)
        tree = build_space_time_tree(
            centers, times._replace(values=times.values[chains.rows]), scale
        )
    chains = chains.select_chains(tree.rows)
    low = np.column_stack([find_node_minima(tree, axis) for axis in chains.low.T.copy()])
    high = np.column_stack([-find_node_minima(tree, -axis) for axis in chains.high.T.copy()])
    tree = tree._replace(low=low, high=high, times=None)
    if times is None:
        zeros = np.zeros(len(tree.start))
        return ChainIndex(chains, tree, np.zeros(row_count), np.inf, zeros, zeros)
    min_times, max_times = _find_node_ranges(tree, times.values[chains.rows])
    return ChainIndex(chains, tree, times.values, float(times.window), min_times, max_times)


def select_index_rows(index: ChainIndex, mask: BoolArray, radius: float = 0.0) -> ChainIndex:
    """Return the index of the one or more rows in ``mask``, which keep their numbers."""
    if mask.all():
        return index
    times = None if index.window == np.inf else Times(index.times, index.window)
    chains = index.chains.select_chains(np.flatnonzero(mask[index.chains.rows]))
    return build_index(chains, len(mask), times, radius)


def group_by_row(index: ChainIndex) -> RowChains:
    """Return the indexed chains as queries."""
    counts = np.bincount(index.chains.rows, minlength=len(index.times))
    members = argsort_codes(index.chains.rows)
    return RowChains(np.append(0, counts.cumsum()), members, index.chains, index.times)


def sort_rows(queries: RowChains) -> IntArray:
    """Return the rows in tree order, which has locality and is independent of the input order."""
    first_chains = queries.members[queries.starts[:-1][np.diff(queries.starts) > 0]]
    return queries.chains.rows[np.sort(first_chains)]


def label_nodes(index: ChainIndex, labels: IntArray) -> IntArray:
    """Return the label that all rows in each node have, or -1 if they differ."""
    minima, maxima = _find_node_ranges(index.tree, labels[index.chains.rows].astype(np.float64))
    return np.where(minima == maxima, minima, -1).astype(np.int64)


def _find_node_ranges(tree: Tree, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    return find_node_minima(tree, values), -find_node_minima(tree, -values)


@inline
def is_node_near(
    index: ChainIndex, node: int, queries: Chains, chain: int, time: float, bound: float
) -> bool:
    """Return whether ``node`` is within the window, and its box within the squared ``bound``."""
    return (
        measure_to_box(queries, chain, index.tree.low, index.tree.high, node) <= bound
        and index.min_times[unsigned(node)] - time <= index.window
        and time - index.max_times[unsigned(node)] <= index.window
    )


@inline
def pop_leaf(
    index: ChainIndex,
    node_labels: IntArray,
    skipped_label: int,
    queries: Chains,
    chain: int,
    time: float,
    bound: float,
    stack: IntArray,
    stack_size: int,
) -> tuple[int, int]:
    """Return the next leaf near ``chain`` or -1, and the new ``stack_size``.

    A depth-first search starts with the root on ``stack``, and visits the nearer child first.
    """
    tree = index.tree
    leaf = -1
    while stack_size > 0:
        stack_size -= 1
        node = stack[unsigned(stack_size)]
        if node_labels[unsigned(node)] == skipped_label:
            continue
        if not is_node_near(index, node, queries, chain, time, bound):
            continue
        left, right = node + 1, tree.right[unsigned(node)]
        if right == 0:
            leaf = node
            break
        left_distance = measure_to_box(queries, chain, tree.low, tree.high, left)
        is_right_nearer = measure_to_box(queries, chain, tree.low, tree.high, right) < left_distance
        stack[unsigned(stack_size)] = left if is_right_nearer else right
        stack[unsigned(stack_size + 1)] = right if is_right_nearer else left
        stack_size += 2
    return leaf, stack_size
