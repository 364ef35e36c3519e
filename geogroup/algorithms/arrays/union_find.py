"""Union-find (disjoint sets) in an array ``parents``, with the invariant ``parents[i] <= i``.

The root of a set is therefore its minimum index. With path halving, an operation takes O(log n)
amortised time (Tarjan and van Leeuwen, 1984, "Worst-case analysis of set union algorithms").
"""

import numpy as np

from geogroup.algorithms.arrays.types import IntArray
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned


def label_components(n_points: int, sources: IntArray, targets: IntArray) -> IntArray:
    """Return each point's connected component, for the edges ``(sources[i], targets[i])``.

    Components are numbered from 0 in the order of their minimum point index.
    """
    parents = np.arange(n_points)
    _union_edges(parents, sources, targets)
    number_components(parents)
    return parents


@inline
def find_root(parents: IntArray, point: int) -> int:
    """Return the root of the set that contains ``point``, with path halving."""
    while parents[unsigned(point)] != point:
        parents[unsigned(point)] = parents[unsigned(parents[unsigned(point)])]
        point = parents[unsigned(point)]
    return point


@inline
def union_sets(parents: IntArray, point: int, other: int) -> tuple[int, int]:
    """Merge the sets of ``point`` and ``other``. Return the new root and the absorbed root.

    The two are equal if the points were already in the same set.
    """
    root, other_root = find_root(parents, point), find_root(parents, other)
    new_root, absorbed_root = min(root, other_root), max(root, other_root)
    parents[unsigned(absorbed_root)] = new_root
    return new_root, absorbed_root


@kernel
@row_cost(0.3)
def _union_edges(parents: IntArray, sources: IntArray, targets: IntArray) -> None:
    """Merge the sets of the two endpoints of every edge."""
    for edge in range(len(sources)):
        union_sets(parents, sources[edge], targets[edge])


@kernel
@row_cost(0.1)
def number_components(parents: IntArray) -> None:
    """Overwrite ``parents`` with component labels, numbered from 0. An entry of -1 is unchanged."""
    n_components = 0
    for point in range(len(parents)):
        parent = parents[point]
        if parent == point:
            parents[point] = n_components
            n_components += 1
        elif parent >= 0:
            parents[point] = parents[parent]  # already a label, because parent < point
