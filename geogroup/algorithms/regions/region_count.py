"""The most regions that a minimum size allows (max-p), and the fewest that a maximum size allows.

Duque, Anselin and Rey (2012), "The max-p-regions problem".
"""

import math
from collections.abc import Callable

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.regions.annealing import create_regions
from geogroup.algorithms.regions.graph import RegionGraph
from geogroup.algorithms.regions.partitions import dissolve_smallest_regions, merge_small_regions
from geogroup.algorithms.regions.search import Solution

# The first step in the number of regions, as a fraction of it, and the growth of the later steps.
_FIRST_STEP_FRACTION = 0.01
_STEP_GROWTH = 1.4

# Takes a number of regions, and optionally labels to start from.
type Search = Callable[[int, IntArray | None], Solution]


def compute_min_count(sizes: FloatArray, upper: float) -> int:
    """Return the fewest regions whose mean size is at most ``upper``. ``sizes`` are by node."""
    return max(math.ceil(sizes.sum() / upper), 1)


def maximize_region_count(
    graph: RegionGraph, lower: float, upper: float, search: Search
) -> Solution:
    """Return the most regions that ``search`` finds, or a solution with an excess if it finds none.

    From an upper bound, the smallest regions are dissolved until the others are large enough. This
    first removes those that cannot grow, such as one on a peninsula.
    """
    sizes = graph.nodes.sizes
    min_count = compute_min_count(sizes, upper)
    count = max(int(np.minimum(sizes, lower).sum() / lower), min_count)
    step, initial_labels, solutions = _FIRST_STEP_FRACTION * count, None, []
    while True:
        solution = search(count, initial_labels)
        labels = merge_small_regions(graph, solution.labels, lower)
        excess = float(create_regions(graph, labels, lower, upper).measure_excesses().max())
        solutions.append(solution._replace(excess=excess, labels=labels))
        best = min(solutions, key=lambda solution: (solution.excess, -solution.labels.max()))
        count, step = count - math.ceil(step), step * _STEP_GROWTH
        if count < min_count or (best.excess == 0 and count <= best.labels.max() + 1):
            return best
        initial_labels = dissolve_smallest_regions(graph, solution.labels, count)[0]


def minimize_region_count(graph: RegionGraph, upper: float, search: Search) -> Solution:
    """Return the fewest regions that ``search`` finds. No node's size exceeds ``upper``."""
    low = compute_min_count(graph.nodes.sizes, upper) - 1
    step = math.ceil(_FIRST_STEP_FRACTION * (low + 1))
    while (best := search(high := min(low + step, graph.node_count), None)).excess > 0:
        low, step = high, 2 * step
    while high - low > max(_FIRST_STEP_FRACTION * high, 1):
        count = (low + high) // 2
        if (solution := search(count, None)).excess > 0:
            low = count
        else:
            best, high = solution, count
    return best
