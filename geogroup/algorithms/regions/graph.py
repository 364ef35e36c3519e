"""The graph that is partitioned, and its coarser versions, whose nodes are groups of nodes.

Karypis and Kumar (1998), "A fast and high quality multilevel scheme for partitioning irregular
graphs".
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_codes, find_group_minima
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.arrays.union_find import label_components
from geogroup.algorithms.graph.tessellation import merge_pairs

_MATCHING_ROUNDS = 3
# Coarsening stops where few nodes can be matched, as in a star.
_MAX_NODE_RATIO = 0.9


class Nodes(NamedTuple):
    """The values of each node."""

    sizes: FloatArray  # what the size constraints limit
    masses: FloatArray  # the positive weights of ``features`` and ``positions``
    areas: FloatArray
    perimeters: FloatArray
    features: FloatArray  # a row for each node
    positions: FloatArray  # a row for each node, in a plane


class RegionGraph(NamedTuple):
    """Node ``i`` has the edges ``starts[i]:starts[i + 1]``. Each edge is stored in both directions.

    An edge can have a border without making its nodes contiguous, as that of two Voronoi cells
    between unconnected lines does, and the reverse, as the link to an island does.
    """

    nodes: Nodes
    starts: IntArray
    sources: IntArray
    targets: IntArray
    lengths: FloatArray  # of the borders
    is_contiguous: BoolArray

    @property
    def node_count(self) -> int:
        return len(self.starts) - 1

    def list_contiguous_pairs(self) -> IntArray:
        """Return the (2, m) pairs of contiguous nodes, each once."""
        edges = np.flatnonzero(self.is_contiguous & (self.sources < self.targets))
        return np.stack([self.sources[edges], self.targets[edges]])

    def label_region_components(self, labels: IntArray) -> IntArray:
        """Return each node's connected component among the nodes that have its label."""
        pairs = self.list_contiguous_pairs()
        first, second = pairs.compress(labels[pairs[0]] == labels[pairs[1]], axis=1)
        return label_components(self.node_count, first, second)


class Level(NamedTuple):
    """A graph in a sequence from fine to coarse."""

    graph: RegionGraph
    parents: IntArray  # in this graph, of each node of the previous one


def build_region_graph(
    nodes: Nodes, pairs: IntArray, lengths: FloatArray, is_contiguous: BoolArray
) -> RegionGraph:
    """Return the graph of (2, m) ``pairs``. The values of a repeated pair are combined."""
    pairs, lengths, link_counts = merge_pairs(pairs, lengths, is_contiguous.astype(np.float64))
    order = argsort_codes(pairs.ravel())
    sources, edges = pairs.ravel()[order], order % max(len(lengths), 1)
    starts = np.searchsorted(sources, np.arange(len(nodes.sizes) + 1))
    targets = pairs[::-1].ravel()[order]
    return RegionGraph(nodes, starts, sources, targets, lengths[edges], link_counts[edges] > 0)


def _merge_nodes(graph: RegionGraph, parents: IntArray) -> RegionGraph:
    """Return the graph with a node for each value of ``parents``."""
    nodes = graph.nodes
    first, second = parents[graph.sources], parents[graph.targets]
    masses = np.bincount(parents, nodes.masses)
    inner_lengths = np.bincount(first, graph.lengths * (first == second), len(masses))

    def average_rows(matrix: FloatArray) -> FloatArray:
        sums = [np.bincount(parents, nodes.masses * column) for column in matrix.T]
        return np.column_stack(sums) / masses[:, None]

    merged = Nodes(
        sizes=np.bincount(parents, nodes.sizes),
        masses=masses,
        areas=np.bincount(parents, nodes.areas),
        perimeters=np.bincount(parents, nodes.perimeters) - inner_lengths,
        features=average_rows(nodes.features),
        positions=average_rows(nodes.positions),
    )
    edges = np.flatnonzero(first < second)
    pairs = np.stack([first[edges], second[edges]])
    return build_region_graph(merged, pairs, graph.lengths[edges], graph.is_contiguous[edges])


def coarsen_graph(
    graph: RegionGraph, min_node_count: int, groups: IntArray | None, rng: np.random.Generator
) -> list[Level]:
    """Return ``graph``, and coarser ones down to about ``min_node_count`` nodes.

    No node combines two ``groups``.
    """
    levels = [Level(graph, np.arange(graph.node_count))]
    groups = np.zeros(graph.node_count, np.int64) if groups is None else groups
    while graph.node_count > 1.5 * min_node_count:
        parents = _match_nodes(graph, groups, rng)
        if parents.max() >= _MAX_NODE_RATIO * graph.node_count:
            break
        graph, groups = _merge_nodes(graph, parents), lift_labels(groups, parents)
        levels.append(Level(graph, parents))
    return levels


def lift_labels(labels: IntArray, parents: IntArray) -> IntArray:
    """Return the label of each parent, whose nodes all have the same."""
    lifted = np.empty(int(parents.max()) + 1, np.int64)
    lifted[parents] = labels
    return lifted


def _match_nodes(graph: RegionGraph, groups: IntArray, rng: np.random.Generator) -> IntArray:
    """Return a parent for each node, which it shares with at most one neighbour.

    Small, similar nodes with a long border are matched first.
    """
    nodes, sources, targets = graph.nodes, graph.sources, graph.targets
    edges = np.flatnonzero(
        graph.is_contiguous & (sources < targets) & (groups[sources] == groups[targets])
    )
    first, second = sources[edges], targets[edges]
    sizes = (nodes.sizes[first] + nodes.sizes[second]) / nodes.sizes.mean()
    differences = sum((column[first] - column[second]) ** 2 for column in nodes.features.T)
    differences = differences / (np.mean(differences) or 1) if len(edges) else sizes
    border_fractions = graph.lengths[edges] / np.sqrt(nodes.areas[first] + nodes.areas[second])
    costs = (sizes + 0.5) * (differences + 0.5) / (border_fractions + 0.05) ** 2
    costs *= rng.uniform(1, 1.2, len(edges))
    is_free = np.ones(graph.node_count, np.bool_)
    is_open = sizes <= 4  # a large node waits for the others to grow
    matches = []
    for _ in range(_MATCHING_ROUNDS):
        first, second, costs = first[is_open], second[is_open], costs[is_open]
        minima = find_group_minima(np.append(first, second), len(is_free), np.tile(costs, 2))
        is_match = (costs == minima[first]) & (costs == minima[second])
        matches.append(np.stack([first[is_match], second[is_match]]))
        is_free[matches[-1]] = False
        is_open = is_free[first] & is_free[second]
    return label_components(graph.node_count, *np.hstack(matches))
