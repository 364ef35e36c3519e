"""The priority queue of the linkages that are not reducible, and so must merge in order.

Merges run in *epochs*, each up to a maximum cost. The clusters below it are sorted once, so only
those that re-enter during the epoch need a heap, which stays small enough for the CPU cache.
"""

from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import argsort_floats
from geogroup.algorithms.arrays.heap import push_item, sift_down
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.runtime.jit import inline

# An epoch's maximum cost is this quantile of the clusters' costs.
_EPOCH_QUANTILE = 0.4
# An epoch that starts with at most this many clusters has no maximum cost.
_MAX_FINAL_EPOCH_CLUSTERS = 256


class MergeQueue(NamedTuple):
    """Clusters with a cost below ``max_cost``. A push must follow a pop, which frees its space."""

    clusters: IntArray  # the heap, then unused entries, then the sorted clusters
    costs: FloatArray
    bounds: IntArray  # the size of the heap, and the index of the first sorted cluster
    max_cost: float


def create_queue(clusters: IntArray, costs: FloatArray, max_cost: float) -> MergeQueue:
    """Return a queue that yields ``clusters`` in the given order."""
    return MergeQueue(clusters, costs, np.zeros(2, np.int64), max_cost)


def create_epoch_queue(clusters: IntArray, costs: FloatArray) -> MergeQueue:
    """Select the next epoch's maximum cost, and return the queue of the ``clusters`` below it."""
    max_cost = np.inf
    if len(costs) > _MAX_FINAL_EPOCH_CLUSTERS:
        rank = int(_EPOCH_QUANTILE * len(costs))
        max_cost = float(np.nextafter(np.partition(costs, rank)[rank], np.inf))
    selected = np.flatnonzero(costs < max_cost)
    selected = selected[argsort_floats(costs[selected])]
    return create_queue(clusters[selected], costs[selected], max_cost)


@inline
def has_clusters(queue: MergeQueue) -> bool:
    """Return whether ``queue`` is not empty."""
    return queue.bounds[0] > 0 or queue.bounds[1] < len(queue.clusters)


@inline
def pop_cluster(queue: MergeQueue) -> tuple[int, float]:
    """Remove the cluster with the minimum cost, and return it with that cost."""
    clusters, costs = queue.clusters, queue.costs
    heap_size, index = queue.bounds[0], queue.bounds[1]
    if heap_size == 0 or (index < len(costs) and costs[index] <= costs[0]):
        queue.bounds[1] = index + 1
        return clusters[index], costs[index]
    cluster, cost = clusters[0], costs[0]
    queue.bounds[0] = last = heap_size - 1
    sift_down(clusters, costs, last, 0, clusters[last], costs[last])
    return cluster, cost


@inline
def push_cluster(queue: MergeQueue, cluster: int, cost: float) -> None:
    """Insert ``cluster`` if ``cost`` is below the maximum."""
    if cost < queue.max_cost:
        queue.bounds[0] = push_item(queue.clusters, queue.costs, queue.bounds[0], cluster, cost)
