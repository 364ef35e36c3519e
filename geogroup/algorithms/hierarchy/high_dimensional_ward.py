"""Ward's linkage in any dimension, by the nearest-neighbour chain algorithm with linear searches.

Reference: Murtagh (1983), "A survey of recent advances in hierarchical clustering algorithms".
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.hierarchy.dendrogram import Merges, allocate_merges, build_sorted_merges
from geogroup.algorithms.hierarchy.linkage_formulas import combine_means, compute_ward_cost
from geogroup.algorithms.runtime.jit import inline, kernel, row_cost, unsigned
from geogroup.progress import track_progress

# Ctrl-C takes effect between batches that evaluate about this many pairs.
_PAIRS_PER_BATCH = 20_000_000
# Costs are computed in blocks of this many clusters, which fit in the L1 cache.
_BLOCK_SIZE = 512


class _WardWorkspace(NamedTuple):
    """The active clusters occupy the first slots. A cluster's id is one of its point indices."""

    weights: FloatArray  # by slot
    centers: FloatArray  # a row per axis and a column per slot
    cluster_ids: IntArray  # by slot
    slots: IntArray  # by cluster id
    is_in_chain: BoolArray  # by cluster id
    chain: IntArray  # cluster ids
    chain_costs: FloatArray  # of merging each element of the chain with the previous one
    block_costs: FloatArray


def merge_by_ward(points: FloatArray, weights: FloatArray) -> Merges:
    """Return Ward's linkage of the unique rows of ``points``, in increasing order of height.

    Each merge joins reciprocal nearest neighbours. A search evaluates all active clusters, so for
    n points in d dimensions the time is O(n² d) and the memory O(n d). The caller removes any large
    offset from ``points``, so that means keep their precision.
    """
    n_points = len(points)
    workspace = _WardWorkspace(
        weights=weights.copy(),
        centers=points.T.copy(),
        cluster_ids=np.arange(n_points),
        slots=np.arange(n_points),
        is_in_chain=np.zeros(n_points, np.bool_),
        chain=np.empty(n_points, np.int64),
        chain_costs=np.empty(n_points),
        block_costs=np.empty(_BLOCK_SIZE),
    )
    merges = allocate_merges(n_points - 1)
    merges_per_batch = _PAIRS_PER_BATCH // n_points + 1
    chain_length = 0
    batches = range(n_points, 1, -merges_per_batch)
    for n_active in track_progress(batches) if len(batches) > 1 else batches:
        n_target = max(n_active - merges_per_batch, 1)
        chain_length = _merge_batch(workspace, n_active, n_target, chain_length, merges)
    return build_sorted_merges(merges.first, merges.second, merges.heights)


@kernel
@row_cost(
    lambda workspace, n_active, n_target: (n_active - n_target) * (2 + len(workspace.centers) / 3)
)
def _merge_batch(
    workspace: _WardWorkspace, n_active: int, n_target: int, chain_length: int, merges: Merges
) -> int:
    """Merge until ``n_target`` clusters remain, and return ``chain_length`` for the next batch.

    The heights written to ``merges`` are squared.
    """
    chain, costs = workspace.chain, workspace.chain_costs
    while n_active > n_target:
        neighbor, cost = workspace.cluster_ids[0], np.inf
        if chain_length > 0:
            last = chain_length - 1
            neighbor, cost = _find_nearest_cluster(workspace, n_active, chain[last], costs[last])
        if neighbor >= 0:
            chain[chain_length], costs[chain_length] = neighbor, cost
            workspace.is_in_chain[neighbor] = True
            chain_length += 1
            continue
        chain_length -= 2
        cluster, other = chain[chain_length], chain[chain_length + 1]
        merge = len(workspace.cluster_ids) - n_active
        merges.first[merge], merges.second[merge] = cluster, other
        merges.heights[merge] = cost
        n_active -= 1
        _merge_pair(workspace, cluster, other, n_active)
    return chain_length


@inline
def _find_nearest_cluster(
    workspace: _WardWorkspace, n_active: int, cluster: int, cost: float
) -> tuple[int, float]:
    """Return the id of the nearest cluster outside the chain, and the cost of merging with it.

    If no merge cost is below ``cost``, return -1 and ``cost``.
    """
    weights, centers, block = workspace.weights, workspace.centers, workspace.block_costs
    cluster_ids = workspace.cluster_ids
    slot = workspace.slots[cluster]
    weight = weights[slot]
    neighbor = -1
    for start in range(0, n_active, _BLOCK_SIZE):
        size = min(_BLOCK_SIZE, n_active - start)
        for index in range(size):
            block[unsigned(index)] = 0.0
        for axis in range(len(centers)):
            values, origin = centers[axis], centers[axis, slot]
            for index in range(size):
                block[unsigned(index)] += (values[unsigned(start + index)] - origin) ** 2
        n_candidates = 0
        for index in range(size):
            other_weight = weights[unsigned(start + index)]
            other_cost = compute_ward_cost(weight, other_weight, block[unsigned(index)])
            block[unsigned(index)] = other_cost
            n_candidates += other_cost < cost
        if n_candidates == 0:
            continue
        for index in range(size):
            if block[index] < cost and not workspace.is_in_chain[cluster_ids[start + index]]:
                neighbor, cost = cluster_ids[start + index], block[index]
    return neighbor, cost


@inline
def _merge_pair(workspace: _WardWorkspace, cluster: int, other: int, last_slot: int) -> None:
    """Merge ``other`` into ``cluster``, and move the cluster in ``last_slot`` to the freed slot."""
    weights, centers = workspace.weights, workspace.centers
    slot, other_slot = workspace.slots[cluster], workspace.slots[other]
    weights[slot] += weights[other_slot]
    other_fraction = weights[other_slot] / weights[slot]
    for axis in range(len(centers)):
        values = centers[axis]
        values[slot] = combine_means(values[slot], values[other_slot], other_fraction)
        values[other_slot] = values[last_slot]
    weights[other_slot] = weights[last_slot]
    moved_cluster = workspace.cluster_ids[last_slot]
    workspace.cluster_ids[other_slot] = moved_cluster
    workspace.slots[moved_cluster] = other_slot
    workspace.is_in_chain[cluster] = False
