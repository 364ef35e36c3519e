"""Greedy graph colouring that maximises the contrast between adjacent nodes."""

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.graph.adjacency import Graph
from geogroup.algorithms.runtime.jit import kernel, row_cost

# A swap is applied only if it reduces the cost to less than this fraction of the current cost.
_MAX_COST_RATIO = 0.9


def color_nodes(graph: Graph, order: IntArray, contrast: FloatArray) -> IntArray:
    """Return a colour index for each node. ``contrast`` is the distance matrix of the colours.

    Nodes are coloured in ``order``. If there are at least as many colours as nodes, no colour is
    used twice. The greedy stage takes O(n_colors * (n_nodes + n_edges)) time.
    """
    colors = np.full(len(order), -1)
    use_counts = np.zeros(len(contrast), np.int64)
    _assign_colors(order, graph, contrast, use_counts, colors)
    if len(order) <= len(contrast):
        return _swap_colors(colors, graph, contrast)
    return colors


def _swap_colors(colors: IntArray, graph: Graph, contrast: FloatArray) -> IntArray:
    """Apply the best swap of two nodes' colours, repeatedly, while it reduces the cost enough.

    This corrects the last nodes of the greedy stage, which get the remaining colours.
    """
    sources = np.repeat(np.arange(len(colors)), np.diff(graph.starts))
    # Swap 0 is the pair (0, 0), so its cost is that of the current colours.
    first, second = np.triu_indices(len(colors))
    swaps = np.arange(len(first))
    penalties = (contrast.max() - contrast) ** 4
    while True:
        candidates = np.tile(colors, (len(swaps), 1))
        candidates[swaps, first] = colors[second]
        candidates[swaps, second] = colors[first]
        costs = penalties[candidates[:, sources], candidates[:, graph.target]].sum(axis=1)
        if costs.min() >= _MAX_COST_RATIO * costs[0]:
            return colors
        colors = candidates[costs.argmin()]


@kernel
@row_cost(20)
def _assign_colors(
    order: IntArray, graph: Graph, contrast: FloatArray, use_counts: IntArray, colors: IntArray
) -> None:
    """Assign each node the colour that maximises the minimum contrast with its coloured neighbours.

    A tie goes to the colour with the lowest use count. ``colors`` is -1 for uncoloured nodes.
    """
    n_colors = len(use_counts)
    for node in order:
        best_color, best_contrast = 0, -1.0
        for color in range(n_colors):
            if use_counts[color] and len(order) <= n_colors:
                continue
            min_contrast = np.inf
            for edge in range(graph.starts[node], graph.starts[node + 1]):
                neighbor_color = colors[graph.target[edge]]
                if neighbor_color >= 0:
                    min_contrast = min(min_contrast, contrast[color, neighbor_color])
            if min_contrast > best_contrast or (
                min_contrast == best_contrast and use_counts[color] < use_counts[best_color]
            ):
                best_color, best_contrast = color, min_contrast
        colors[node] = best_color
        use_counts[best_color] += 1
