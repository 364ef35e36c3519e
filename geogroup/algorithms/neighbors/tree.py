"""The spatial index: a binary tree of bounding boxes over points in Morton order.

This is the linear bounding volume hierarchy of Lauterbach, Garland, Sengupta, Luebke and Manocha
(2009), "Fast BVH construction on GPUs". Points with equal Morton codes are split at the midpoint of
their bounding box instead.

A *key* is an integer with a point's Morton code in the high bits and its input row index in the low
``row_bits`` bits.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import Coords, FloatArray, IntArray
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, run_chunks, run_tasks

LEAF_SIZE = 32

# A split consumes one of 64 key bits or bisects one of 4 axes, and a float64 range can be bisected
# at most 2,100 times.
_MAX_DEPTH = 64 + 4 * 2100


class Times(NamedTuple):
    """Points are not neighbours if their ``values`` differ by more than ``window``."""

    values: FloatArray
    window: float


class Tree(NamedTuple):
    """Points in tree order, and nodes in preorder.

    Node ``i`` contains points ``start[i]:stop[i]``, whose minimum bounding box is ``low[i]`` to
    ``high[i]``. Its children are ``i + 1`` and ``right[i]``; a leaf has ``right[i] == 0``.

    A leaf contains at most LEAF_SIZE points, unless they are all coincident. A node contains every
    point that lies in its box. Coincident points are adjacent, and only their relative order
    depends on the input order.
    """

    coords: Coords
    rows: IntArray  # the input row index of each point
    start: IntArray
    stop: IntArray
    right: IntArray
    parent: IntArray
    low: FloatArray
    high: FloatArray
    p: float | None = None  # the Minkowski exponent of searches; None compiles to Euclidean code
    times: Times | None = None  # only for DBSCAN; bounded by the last column of low and high


class Subtrees(NamedTuple):
    """A partition of a tree into disjoint subtrees, which threads can process independently."""

    node_ranges: list[tuple[int, int]]  # (start_node, stop_node) of each subtree
    top_nodes: list[int]  # the ancestors of the subtrees, children before parents


def build_tree(coords: Coords) -> Tree:
    """Index one or more finite points in 2 to 4 dimensions. O(n log n) time, O(n) memory."""
    n_points = len(coords[0])
    sorted_coords, keys, row_bits = _sort_points(coords)
    capacity = 4 * n_points // LEAF_SIZE + 1
    n_nodes = 0
    while n_nodes == 0:  # unbalanced splits can exceed the capacity
        nodes = np.empty((4, capacity), np.int64)
        n_nodes = _split_nodes(sorted_coords, keys, row_bits, nodes, allocate_stack(3))
        capacity *= 2

    start, stop, right, parent = nodes[:, :n_nodes]
    low, high = np.empty((2, n_nodes, len(coords)))
    tree = Tree(sorted_coords, keys, start, stop, right, parent, low, high)
    node_ranges, top_nodes = split_subtrees(tree)
    run_tasks(lambda node_range: _finalize_nodes(tree, row_bits, *node_range), node_ranges)
    for node in top_nodes:
        _finalize_nodes(tree, row_bits, node, node + 1)
    return tree


def build_space_time_tree(coords: Coords, times: Times, radius: float) -> Tree:
    """Index points by ``coords`` and ``times``, with time scaled for searches within ``radius``."""
    # The window is scaled to about half the radius: boxes that are elongated in time are accepted
    # or pruned earlier. Scaling by a power of two is exact.
    ratio = max(0.5 * radius / max(times.window, 0.01), 1e-100)
    scale = 2.0 ** np.clip(np.rint(np.log2(ratio)), -200, 200)
    tree = build_tree((*coords, times.values * scale))
    return tree._replace(
        coords=tree.coords[:-1], times=Times(tree.coords[-1], times.window * scale)
    )


def sort_by_morton_code(coords: Coords) -> tuple[Coords, IntArray]:
    """Return non-empty ``coords`` in Morton order, and the input row index of each point."""
    sorted_coords, keys, row_bits = _sort_points(coords)
    keys &= (1 << row_bits) - 1
    return sorted_coords, keys


def split_subtrees(tree: Tree) -> Subtrees:
    """Partition ``tree`` into subtrees of up to CHUNK_ROWS points, or 1/128 of a large tree."""
    max_points = max(CHUNK_ROWS, len(tree.rows) // 128)
    node_ranges = []
    top_nodes = []
    stack = [(0, len(tree.start))]
    while stack:
        node, stop_node = stack.pop()
        right = int(tree.right[node])
        if right == 0 or tree.stop[node] - tree.start[node] <= max_points:
            node_ranges.append((node, stop_node))
        else:
            top_nodes.append(node)
            stack += [(right, stop_node), (node + 1, right)]
    return Subtrees(node_ranges, top_nodes[::-1])


def split_node_ranges(tree: Tree, n_points: int) -> list[tuple[int, int]]:
    """Partition the nodes into ranges (start_node, stop_node) of about ``n_points`` points each."""
    n_ranges = max(1, round(len(tree.rows) / n_points))
    if n_ranges == 1:
        return [(0, len(tree.start))]
    start_nodes = np.searchsorted(tree.start, np.arange(n_ranges) * len(tree.rows) // n_ranges)
    return list(itertools.pairwise(np.unique([*start_nodes, len(tree.start)]).tolist()))


def compute_node_fraction(tree: Tree, start_node: int, stop_node: int) -> float:
    """Return the fraction of the nodes that are in a range, for a kernel's ``row_cost``."""
    return (stop_node - start_node) / len(tree.start)


def _compute_key_fraction(keys: IntArray, start: int, stop: int) -> float:
    return (stop - start) / len(keys)


def find_point_leaves(tree: Tree) -> IntArray:
    """Return the leaf that contains each point, in tree order."""
    leaves = np.flatnonzero(tree.right == 0)
    return np.repeat(leaves, tree.stop[leaves] - tree.start[leaves])


def allocate_stack(entry_size: int = 1) -> IntArray:
    """Return a stack for a depth-first traversal with ``entry_size`` integers per entry."""
    return np.empty(2 * _MAX_DEPTH * entry_size, np.int64)


def sum_by_node(tree: Tree, values: FloatArray) -> FloatArray:
    """Return each node's sum of ``values``, which are in tree order."""
    sums = np.empty(len(tree.start))
    _fill_node_sums(tree, values, sums)
    return sums


def compute_tree_weights(tree: Tree, weights: FloatArray | None) -> tuple[FloatArray, FloatArray]:
    """Return ``weights`` in tree order, and each node's total weight.

    If ``weights`` is None, return an empty array and each node's point count.
    """
    if weights is None:
        return np.empty(0), (tree.stop - tree.start).astype(np.float64)
    point_weights = weights[tree.rows]
    return point_weights, sum_by_node(tree, point_weights)


def find_node_minima(tree: Tree, values: FloatArray) -> FloatArray:
    """Return each node's minimum of ``values``, which are in tree order."""
    minima = np.empty(len(tree.start))
    _fill_node_minima(values, tree.start, tree.stop, tree.right, minima)
    return minima


@inline
def get_first_point(tree: Tree, node: int) -> int:
    """Return the first point of ``node``, or the point count if ``node`` is the node count.

    This converts either end of a node range to the same end of its point range.
    """
    return tree.start[node] if node < len(tree.start) else len(tree.rows)


@inline
def is_duplicate_leaf(tree: Tree, leaf: int) -> bool:
    """Return whether ``leaf`` exceeds LEAF_SIZE, which implies that its points are coincident."""
    return tree.stop[leaf] - tree.start[leaf] > LEAF_SIZE


@inline
def get_unique_stop(tree: Tree, leaf: int) -> int:
    """Return the stop index for a scan of ``leaf`` that visits one point of a duplicate leaf."""
    return tree.start[leaf] + 1 if is_duplicate_leaf(tree, leaf) else tree.stop[leaf]


def _sort_points(coords: Coords) -> tuple[Coords, IntArray, int]:
    """Return ``coords`` in Morton order, their keys, and ``row_bits``."""
    n_points = len(coords[0])
    row_bits = n_points.bit_length()
    keys = _compute_sorted_keys(coords, row_bits)
    sorted_coords = tuple(np.empty(n_points) for _ in coords)

    def gather_chunk(chunk: slice) -> None:
        _gather_coords(coords, keys, row_bits, chunk.start, chunk.stop, sorted_coords)

    run_chunks(gather_chunk, n_points)
    return sorted_coords, keys, row_bits


def _compute_sorted_keys(coords: Coords, row_bits: int) -> IntArray:
    """Return the sorted keys. They include the row indices, so no argsort is needed."""
    n_points = len(coords[0])
    axis_bits = min((63 - row_bits) // len(coords), 24)
    # Coordinates are halved, because the difference of two finite floats can overflow.
    half_low = np.array([axis.min() for axis in coords]) / 2
    half_extent = (np.array([axis.max() for axis in coords]) / 2 - half_low).max()
    scale = (2**axis_bits - 1) / max(float(half_extent), 1e-290)
    dilation_table = _build_dilation_table(len(coords))
    keys = np.empty(n_points, np.int64)

    def encode_chunk(chunk: slice) -> None:
        _encode_keys(
            coords, half_low, scale, dilation_table, row_bits, chunk.start, chunk.stop, keys
        )

    run_chunks(encode_chunk, n_points)
    keys.sort()
    return keys


@functools.cache
def _build_dilation_table(n_axes: int) -> IntArray:
    """Return a lookup table that moves bit ``i`` of a 12-bit integer to bit ``i * n_axes``."""
    integers = np.arange(4096, dtype=np.int64)
    return np.sum([(integers >> bit & 1) << bit * n_axes for bit in range(12)], axis=0)


@kernel
@row_cost(1, _compute_key_fraction)
def _encode_keys(
    coords: Coords,
    half_low: FloatArray,
    scale: float,
    dilation_table: IntArray,
    row_bits: int,
    start: int,
    stop: int,
    keys: IntArray,
) -> None:
    """Fill ``keys[start:stop]`` by quantising the coordinates and interleaving their bits."""
    for row in range(start, stop):
        morton_code = 0
        for axis in range(len(coords)):
            cell = int((coords[axis][row] * 0.5 - half_low[axis]) * scale)
            dilated = dilation_table[cell & 4095] | dilation_table[cell >> 12] << 12 * len(coords)
            morton_code |= dilated << axis
        keys[row] = morton_code << row_bits | row


@kernel
@row_cost(0.3, _compute_key_fraction)
def _gather_coords(
    coords: Coords, keys: IntArray, row_bits: int, start: int, stop: int, sorted_coords: Coords
) -> None:
    """Fill points ``start:stop`` of ``sorted_coords`` from the rows that their keys index."""
    for point in range(start, stop):
        row = unsigned(keys[unsigned(point)] & ((1 << row_bits) - 1))
        for axis in range(len(coords)):
            sorted_coords[axis][unsigned(point)] = coords[axis][row]


@kernel
@row_cost(0.2)
def _split_nodes(
    coords: Coords, keys: IntArray, row_bits: int, nodes: IntArray, stack: IntArray
) -> int:
    """Fill the rows of ``nodes`` with start, stop, right and parent, in preorder.

    Return the node count, or 0 if it exceeds the capacity of ``nodes``.
    """
    # A stack entry is (start, stop, parent).
    stack[0], stack[1], stack[2] = 0, len(keys), -1
    top = 3
    node = 0
    while top > 0:
        if node == nodes.shape[1]:
            return 0
        top -= 3
        start, stop, parent = stack[top], stack[top + 1], stack[top + 2]
        nodes[0, node], nodes[1, node], nodes[2, node], nodes[3, node] = start, stop, 0, parent
        if node > parent + 1:  # a right child
            nodes[2, parent] = node
        if stop - start > LEAF_SIZE:
            if (keys[start] ^ keys[stop - 1]) >> row_bits:
                middle = _split_by_key(keys, start, stop)
            else:
                middle = _split_by_extent(coords, keys, start, stop)
            if middle < stop:
                stack[top], stack[top + 1], stack[top + 2] = middle, stop, node
                stack[top + 3], stack[top + 4], stack[top + 5] = start, middle, node
                top += 6
        node += 1
    return node


@inline
def _split_by_key(keys: IntArray, start: int, stop: int) -> int:
    """Return the first index at which the highest differing bit of ``keys[start:stop]`` is 1."""
    first_key, last_key = keys[start], keys[stop - 1]
    size = stop - start
    while size > 1:  # branchless binary search
        half_size = size >> 1
        key = keys[start + half_size]
        start += half_size * ((key ^ first_key) < (key ^ last_key))
        size -= half_size
    return start + 1


@inline
def _split_by_extent(coords: Coords, keys: IntArray, start: int, stop: int) -> int:
    """Partition points with equal Morton codes at the midpoint of their longest axis.

    Return the split index, or ``stop`` if all points are coincident. This keeps leaves small when
    a distant outlier makes all other points quantise to one code.
    """
    split_axis = 0
    split_value = max_extent = 0.0
    for axis in range(len(coords)):
        low, high = find_min_max(coords[axis], start, stop)
        if high - low > max_extent:
            split_axis = axis
            max_extent = high - low
            split_value = low * 0.5 + high * 0.5
            if split_value >= high:  # low and high are consecutive floats
                split_value = low
    if max_extent == 0.0:
        return stop
    middle = start
    for point in range(start, stop):
        is_left = coords[split_axis][point] <= split_value
        _swap_points(coords, keys, point, middle)
        middle += is_left
    return middle


@inline
def _swap_points(coords: Coords, keys: IntArray, point: int, other: int) -> None:
    """Swap the coordinates and keys of ``point`` and ``other``."""
    for axis in range(len(coords)):
        values = coords[axis]
        values[point], values[other] = values[other], values[point]
    keys[point], keys[other] = keys[other], keys[point]


@inline
def find_min_max(values: FloatArray, start: int, stop: int) -> tuple[float, float]:
    """Return the minimum and maximum of the non-empty slice ``values[start:stop]``."""
    low = high = values[start]
    for point in range(start + 1, stop):
        value = values[unsigned(point)]
        low = value if value < low else low
        high = value if value > high else high
    return low, high


@kernel
@row_cost(1, compute_node_fraction)
def _finalize_nodes(tree: Tree, row_bits: int, start_node: int, stop_node: int) -> None:
    """Compute the boxes of nodes ``start_node:stop_node``, and finalise the leaves among them."""
    for node in range(stop_node - 1, start_node - 1, -1):
        right = tree.right[node]
        if right == 0:
            _finalize_leaf(tree.coords, tree.rows, row_bits, tree.start[node], tree.stop[node])
        for axis in range(len(tree.coords)):
            if right == 0:
                low, high = find_min_max(tree.coords[axis], tree.start[node], tree.stop[node])
            else:
                low = min(tree.low[node + 1, axis], tree.low[right, axis])
                high = max(tree.high[node + 1, axis], tree.high[right, axis])
            tree.low[node, axis], tree.high[node, axis] = low, high


@inline
def _finalize_leaf(coords: Coords, keys: IntArray, row_bits: int, start: int, stop: int) -> None:
    """Insertion-sort points with equal Morton codes by coordinates, then convert keys to rows."""
    for point in range(start + 1, stop):
        while point > start and _is_ordered_before(coords, keys, row_bits, point, point - 1):
            _swap_points(coords, keys, point, point - 1)
            point -= 1
    for point in range(start, stop):
        keys[unsigned(point)] &= (1 << row_bits) - 1


@inline
def _is_ordered_before(
    coords: Coords, keys: IntArray, row_bits: int, point: int, other: int
) -> bool:
    """Return whether ``point`` has the Morton code of ``other`` and precedes it in ``lexsort``."""
    is_less = False
    for axis in range(len(coords)):
        value, other_value = coords[axis][unsigned(point)], coords[axis][unsigned(other)]
        is_less = (value < other_value) | ((value == other_value) & is_less)
    return is_less & ((keys[unsigned(point)] ^ keys[unsigned(other)]) >> row_bits == 0)


@kernel
@row_cost(0.15)
def _fill_node_minima(
    values: FloatArray, start: IntArray, stop: IntArray, right: IntArray, minima: FloatArray
) -> None:
    """Fill ``minima`` with each node's minimum of ``values``, children before parents."""
    for node in range(len(minima) - 1, -1, -1):
        if right[node]:
            minima[node] = min(minima[node + 1], minima[right[node]])
        else:
            minima[node] = find_min_max(values, start[node], stop[node])[0]


@kernel
@row_cost(0.1)
def _fill_node_sums(tree: Tree, values: FloatArray, sums: FloatArray) -> None:
    """Fill ``sums`` with each node's sum of ``values``, children before parents."""
    for node in range(len(sums) - 1, -1, -1):
        if tree.right[node]:
            sums[node] = sums[node + 1] + sums[tree.right[node]]
        else:
            total = 0.0
            for point in range(tree.start[node], tree.stop[node]):
                total += values[point]
            sums[node] = total
