"""Contiguous partitions from which a search starts: by splitting, repairing and merging others."""

import heapq

import numpy as np

from geogroup.algorithms.arrays.groups import filter_groups, find_modes
from geogroup.algorithms.arrays.heap import push_item, sift_down
from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.graph.adjacency import build_graph
from geogroup.algorithms.regions.graph import RegionGraph
from geogroup.algorithms.runtime.jit import kernel, row_cost

# A region is cut across the longest of this many random directions.
_DIRECTION_COUNT = 3


def split_regions(
    graph: RegionGraph, labels: IntArray, quotas: IntArray, rng: np.random.Generator
) -> IntArray:
    """Bisect each region repeatedly, into its quota of contiguous regions of similar size.

    A quota is at most the region's node count. New regions get the next labels.
    """
    sizes, positions = graph.nodes.sizes, graph.nodes.positions
    sizes = sizes + 1e-6 * sizes.mean()
    while (is_split := quotas > 1).any():
        counts, totals = np.bincount(labels), np.bincount(labels, sizes)
        keys = _project_positions(positions, labels, counts, rng)
        order = np.lexsort((keys, labels))
        seeds = order[counts.cumsum() - counts][is_split]
        is_grown = np.zeros(len(labels), np.bool_)
        targets = totals * (quotas // 2) / quotas
        heap, is_seen = np.empty(len(labels), np.int64), is_grown.copy()
        _grow_parts(
            labels, graph, sizes, keys, seeds, targets, counts, heap, keys.copy(), is_seen, is_grown
        )
        # The grown part also gets whatever it has cut off from the rest.
        components = graph.label_region_components(2 * labels + is_grown)
        is_rest = is_split[labels] & ~is_grown
        regions, largest_components = find_modes(np.where(is_rest, labels, -1), components, sizes)
        is_new = np.isin(components, largest_components)
        new_counts = np.bincount(labels, is_new)[regions].astype(np.int64)
        fractions = np.bincount(labels, sizes * is_new)[regions] / totals[regions]
        split_quotas = quotas[regions]
        new_quotas = np.clip(
            np.rint(split_quotas * fractions).astype(np.int64),
            np.maximum(split_quotas - (counts[regions] - new_counts), 1),
            np.minimum(split_quotas - 1, new_counts),
        )
        labels = np.where(is_new, len(quotas) + is_split.cumsum()[labels] - 1, labels)
        quotas = np.append(quotas, new_quotas)
        quotas[regions] -= new_quotas
    return labels


def _project_positions(
    positions: FloatArray, labels: IntArray, counts: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Return each node's coordinate along a direction in which its region is long."""
    x, y = (axis - (np.bincount(labels, axis) / counts)[labels] for axis in positions.T)
    xx, xy, yy = (np.bincount(labels, values) for values in (x * x, x * y, y * y))
    dx, dy = rng.normal(size=(2, _DIRECTION_COUNT, len(counts)))
    variances = (dx * dx * xx + 2 * dx * dy * xy + dy * dy * yy) / (dx * dx + dy * dy)
    longest = variances.argmax(axis=0), np.arange(len(counts))
    return np.asarray(x * dx[longest][labels] + y * dy[longest][labels])


@kernel
@row_cost(3)
def _grow_parts(
    labels: IntArray,
    graph: RegionGraph,
    sizes: FloatArray,
    keys: FloatArray,
    seeds: IntArray,
    targets: FloatArray,
    counts: IntArray,
    heap: IntArray,
    heap_keys: FloatArray,
    is_seen: BoolArray,
    is_grown: BoolArray,
) -> None:
    """Grow a part of its region from each seed, by ascending key, to about its target size."""
    for seed in seeds:
        region, total, count = labels[seed], 0.0, 0
        heap_size = push_item(heap, heap_keys, 0, seed, keys[seed])
        is_seen[seed] = True
        while count < counts[region] - 1:
            node = heap[0]
            if count > 0 and total + sizes[node] / 2 > targets[region]:
                break
            heap_size -= 1
            sift_down(heap, heap_keys, heap_size, 0, heap[heap_size], heap_keys[heap_size])
            is_grown[node] = True
            total += sizes[node]
            count += 1
            for edge in range(graph.starts[node], graph.starts[node + 1]):
                other = graph.targets[edge]
                if graph.is_contiguous[edge] and labels[other] == region and not is_seen[other]:
                    is_seen[other] = True
                    heap_size = push_item(heap, heap_keys, heap_size, other, keys[other])


def _make_contiguous(graph: RegionGraph, labels: IntArray) -> IntArray:
    """Keep the largest component of each label, and extend those over the other nodes.

    At least one node has a label, and the others have -1.
    """
    components = graph.label_region_components(labels)
    labels = np.where(np.isin(components, find_modes(labels, components)[1]), labels, -1)
    edges = np.flatnonzero(graph.is_contiguous & (labels[graph.targets] < 0))
    while len(edges):
        frontier = edges[labels[graph.sources[edges]] >= 0]
        labels[graph.targets[frontier]] = labels[graph.sources[frontier]]
        edges = edges[labels[graph.targets[edges]] < 0]
    return labels


def dissolve_smallest_regions(
    graph: RegionGraph, labels: IntArray, max_count: int
) -> tuple[IntArray, IntArray]:
    """Return up to ``max_count`` contiguous regions, and each label's region or -1."""
    counts, sizes = np.bincount(labels), np.bincount(labels, graph.nodes.sizes)
    is_kept = np.zeros(len(counts), np.bool_)
    is_kept[np.lexsort((-sizes, counts == 0))[: min(max_count, np.count_nonzero(counts))]] = True
    codes = filter_groups(np.arange(len(counts)), is_kept)
    return _make_contiguous(graph, codes[labels]), codes


def change_region_count(
    graph: RegionGraph, labels: IntArray, region_count: int, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Return ``region_count`` contiguous regions near ``labels``, and each label's new one.

    The smallest regions are dissolved, which gives -1, or the largest are split. A label changes
    only if it is too high, and then takes one that is free.
    """
    labels, codes = dissolve_smallest_regions(graph, labels, region_count)
    kept = np.flatnonzero(codes >= 0)
    counts, sizes = np.bincount(labels), np.bincount(labels, graph.nodes.sizes)
    quotas = np.ones(len(kept), np.int64)
    for _ in range(region_count - len(kept)):
        quotas[np.where(quotas < counts, sizes / quotas, -1).argmax()] += 1
    names = np.append(kept, np.full(region_count - len(kept), region_count))
    names[names >= region_count] = np.setdiff1d(np.arange(region_count), kept)
    return names[split_regions(graph, labels, quotas, rng)], np.append(names, -1)[codes]


def merge_small_regions(graph: RegionGraph, labels: IntArray, min_size: float) -> IntArray:
    """Merge the smallest region with its smallest neighbour, until none is below ``min_size``."""
    sizes = np.bincount(labels, graph.nodes.sizes).tolist()
    adjacency = build_graph(len(sizes), labels[graph.list_contiguous_pairs()])
    neighbors = [set(adjacency.get_neighbors(region).tolist()) for region in range(len(sizes))]
    queue = sorted((size, region) for region, size in enumerate(sizes) if size < min_size)
    merges = []
    while queue:
        size, region = heapq.heappop(queue)
        if size != sizes[region] or not neighbors[region]:
            continue
        other = min(neighbors[region], key=lambda other: (sizes[other], other))
        for neighbor in neighbors[region]:
            neighbors[neighbor].remove(region)
            if neighbor != other:
                neighbors[neighbor].add(other)
                neighbors[other].add(neighbor)
        neighbors[region] = set()
        sizes[other] += size
        merges.append((region, other))
        if sizes[other] < min_size:
            heapq.heappush(queue, (sizes[other], other))
    roots = np.arange(len(sizes))
    for region, other in reversed(merges):
        roots[region] = roots[other]
    return np.unique(roots, return_inverse=True)[1][labels]
