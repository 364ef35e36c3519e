"""A spatial tree with each node's weight, mean and inertia, and the coresets derived from it."""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import concatenate_ranges
from geogroup.algorithms.arrays.types import Coords, FloatArray
from geogroup.algorithms.neighbors.distance_bounds import get_position, measure_to_point
from geogroup.algorithms.neighbors.tree import Tree, build_tree
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned

_DENSE_OVERSAMPLING = 5


class WeightedTree(NamedTuple):
    """A tree of weighted points, with the statistics of each node."""

    tree: Tree
    weights: FloatArray  # of the points, in tree order
    node_weights: FloatArray
    node_means: Coords
    node_inertias: FloatArray  # the weighted sum of squared distances from the node's mean


def summarize_nodes(tree: Tree, weights: FloatArray) -> WeightedTree:
    """Compute each node's statistics in O(n) time. ``weights`` are positive and in tree order."""
    node_weights, node_inertias, *node_means = np.empty((2 + len(tree.coords), len(tree.start)))
    weighted_tree = WeightedTree(tree, weights, node_weights, tuple(node_means), node_inertias)
    _compute_node_statistics(weighted_tree)
    return weighted_tree


def build_weighted_tree(coords: Coords, weights: FloatArray) -> WeightedTree:
    """Build a tree with node statistics. ``weights`` are in the order of ``coords``."""
    tree = build_tree(coords)
    return summarize_nodes(tree, weights[tree.rows])


def build_coreset(weighted_tree: WeightedTree, min_size: int) -> WeightedTree:
    """Return at least ``min_size`` points with the input's total weight and mean.

    Nodes are expanded in order of decreasing inertia, and each unexpanded subtree is replaced by
    its mean. An input of up to ``2 * min_size`` points is returned as it is.
    """
    if 2 * min_size >= len(weighted_tree.weights):
        return weighted_tree
    coords, weights = _collapse_subtrees(weighted_tree, min_size)
    return build_weighted_tree(tuple(coords), weights)


def build_dense_coreset(weighted_tree: WeightedTree, size: int) -> tuple[FloatArray, FloatArray]:
    """Return a matrix of about ``size`` points, and their weights. It has at least that many.

    It starts from a larger ``build_coreset``, and merges consecutive points in order of their Ward
    cost. That loses less inertia, since ``build_coreset`` can only expand a leaf as a whole. The
    tree must have at least ``size`` points.
    """
    coords, weights = _collapse_subtrees(weighted_tree, _DENSE_OVERSAMPLING * size)
    parity = 0
    while len(weights) > 1.1 * size:
        offsets = coords[:, 1:] - coords[:, :-1]
        fractions = weights[1:] / (weights[1:] + weights[:-1])
        costs = (offsets * offsets).sum(axis=0) * fractions * weights[:-1]
        rank = min(len(weights) - size - 1, len(costs) * 2 // 3)
        is_merged = costs <= np.partition(costs, rank)[rank]
        is_merged[parity::2] = False  # so that the pairs are disjoint
        parity = 1 - parity
        firsts = np.flatnonzero(is_merged)[: len(weights) - size]
        coords[:, firsts] += fractions[firsts] * offsets.take(firsts, axis=1)
        weights[firsts] += weights[firsts + 1]
        is_kept = np.ones(len(weights), np.bool_)
        is_kept[firsts + 1] = False
        coords, weights = coords.compress(is_kept, axis=1), weights[is_kept]
    return coords.T.copy(), weights


def _collapse_subtrees(weighted_tree: WeightedTree, min_size: int) -> tuple[FloatArray, FloatArray]:
    """Return a coreset's coordinates, with a row for each axis, and its weights, in tree order."""
    tree, inertias = weighted_tree.tree, weighted_tree.node_inertias
    if min_size >= len(weighted_tree.weights):
        return np.array(tree.coords), weighted_tree.weights.copy()
    # Expanding a node adds at least one point, so no more than min_size nodes are expanded.
    order = np.argpartition(-inertias, min(min_size, len(inertias) - 1))[: min_size + 1]
    order = order[np.argsort(-inertias[order])]
    size_increments = np.where(tree.right[order], 1, tree.stop[order] - tree.start[order] - 1)
    last_expanded = order[np.searchsorted(size_increments.cumsum()[:-1], min_size)]
    is_expanded = inertias >= inertias[last_expanded]
    # Nodes are in preorder, so these are in the order of their points.
    nodes = np.flatnonzero(np.where(is_expanded, tree.right == 0, is_expanded[tree.parent]))
    counts = np.where(is_expanded[nodes], tree.stop[nodes] - tree.start[nodes], 1)
    points = concatenate_ranges(tree.start[nodes], counts)
    nodes = np.repeat(nodes, counts)
    is_point = is_expanded[nodes]
    coords = [
        np.where(is_point, axis[points], means[nodes])
        for means, axis in zip(weighted_tree.node_means, tree.coords, strict=True)
    ]
    weights = np.where(is_point, weighted_tree.weights[points], weighted_tree.node_weights[nodes])
    return np.array(coords), weights


@kernel
@row_cost(1)
def _compute_node_statistics(weighted_tree: WeightedTree) -> None:
    """Fill in the statistics bottom-up, combining those of each node's two children."""
    weights = weighted_tree.node_weights
    means = weighted_tree.node_means
    inertias = weighted_tree.node_inertias
    for node in range(len(weights) - 1, -1, -1):
        left, right = node + 1, weighted_tree.tree.right[node]
        if right == 0:
            _compute_leaf_statistics(weighted_tree, node)
            continue
        weights[node] = weights[left] + weights[right]
        right_fraction = weights[right] / weights[node]
        squared_distance = measure_to_point(means, get_position(means, left), right, None)
        merge_cost = squared_distance * right_fraction * weights[left]
        inertias[node] = inertias[left] + inertias[right] + merge_cost
        for axis in range(len(means)):
            values = means[axis]
            values[node] = values[left] + right_fraction * (values[right] - values[left])


@inline
def _compute_leaf_statistics(weighted_tree: WeightedTree, leaf: int) -> None:
    """Fill in a leaf's statistics. Sums are relative to its first point, to limit cancellation."""
    tree, weights = weighted_tree.tree, weighted_tree.weights
    start, stop = tree.start[leaf], tree.stop[leaf]
    leaf_weight = 0.0
    for point in range(start, stop):
        leaf_weight += weights[unsigned(point)]
    for axis in range(len(tree.coords)):
        values = tree.coords[axis]
        offset_sum = 0.0
        for point in range(start, stop):
            offset_sum += weights[unsigned(point)] * (values[unsigned(point)] - values[start])
        weighted_tree.node_means[axis][leaf] = values[start] + offset_sum / leaf_weight
    mean = get_position(weighted_tree.node_means, leaf)
    inertia = 0.0
    for point in range(start, stop):
        inertia += weights[unsigned(point)] * measure_to_point(tree.coords, mean, point, None)
    weighted_tree.node_weights[leaf] = leaf_weight
    weighted_tree.node_inertias[leaf] = inertia
