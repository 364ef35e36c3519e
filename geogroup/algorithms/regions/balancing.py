"""Brings the sizes of regions within their bounds, by annealing a few regions at a time.

Two regions have only one size to get right, so a short run finds a state that a run on all regions
would hardly ever visit. A sequence of such runs transfers an excess to a region with slack.
"""

import itertools
from collections import deque

import numpy as np

from geogroup.algorithms.arrays.groups import concatenate_ranges, list_group_members
from geogroup.algorithms.arrays.types import IntArray
from geogroup.algorithms.regions.annealing import (
    MOVE_WORK,
    Objective,
    Regions,
    Schedule,
    anneal_regions,
    assign_nodes,
)
from geogroup.algorithms.regions.graph import RegionGraph

# A region is skipped after this many attempts that did not reduce its excess enough.
_MAX_FAILURES = 100
_MAX_EXCESS_RATIO = 0.8
# Each failure lowers a region's priority, and makes its runs hotter and longer.
_PRIORITY_PER_FAILURE, _HEAT_PER_FAILURE, _WORK_PER_FAILURE = 0.8, 1.06, 0.125
_MAX_GROUP_SIZE = 4
_MAX_SEARCHED_REGIONS = 500
_MOVES_PER_RUN = 1500
# The work of starting a run, in the unit of ``Schedule.work``.
_RUN_OVERHEAD = 2000 * MOVE_WORK


class SizeBalancer:
    """Changes ``regions`` in place. No step increases the largest excess of its regions."""

    def __init__(
        self,
        graph: RegionGraph,
        regions: Regions,
        objective: Objective,
        temperature: float,
        rng: np.random.Generator,
    ) -> None:
        self._graph, self._regions, self._objective = graph, regions, objective
        self._temperature, self._rng = temperature, rng
        self._members = list_group_members(regions.labels, len(regions.sizes))
        self._neighbors: dict[int, list[int]] = {}
        self._failure_count = 0  # of the region that is worked on
        self._work = 0

    def reduce_excesses(self, max_work: float) -> None:
        """Work on the largest excesses, until none is left or improves, or for ``max_work``."""
        priorities = self._regions.measure_excesses()
        failure_counts = np.zeros(len(priorities), np.int64)
        while priorities[region := int(priorities.argmax())] > 0 and self._work < max_work:
            excess, self._failure_count = (
                self._measure_excess([region]),
                int(failure_counts[region]),
            )
            if self._rng.random() < 0.5 or self._failure_count == 0:
                self._pass_excess(group := self._find_path(region))
            else:
                self._anneal_group(group := self._select_group(region))
            has_failed = self._measure_excess(group) > _MAX_EXCESS_RATIO * excess
            failure_counts[region] += 1 if has_failed else -(self._failure_count // 4)
            for member in group:
                count = failure_counts[member]
                priorities[member] = (
                    self._measure_excess([member])
                    * _PRIORITY_PER_FAILURE**count
                    * (count < _MAX_FAILURES)
                )

    def reduce_energy(self, max_work: float) -> None:
        """Anneal random pairs of regions, which restores shapes that the balancing has degraded."""
        self._work = 0
        while self._work < max_work:
            region = int(self._rng.integers(len(self._members)))
            self._failure_count = int(self._rng.integers(_MAX_FAILURES // 3))
            self._anneal_group(self._select_group(region)[:2])

    def _list_neighbors(self, region: int) -> list[int]:
        if region not in self._neighbors:
            graph, nodes = self._graph, self._members[region]
            edges = concatenate_ranges(
                graph.starts[nodes], graph.starts[nodes + 1] - graph.starts[nodes]
            )
            labels = self._regions.labels[graph.targets[edges[graph.is_contiguous[edges]]]]
            self._neighbors[region] = sorted({*labels[labels != region].tolist()})
        return self._neighbors[region]

    def _set_members(self, region: int, nodes: IntArray) -> None:
        self._members[region] = nodes
        for other in self._neighbors.pop(region, []):
            if self._failure_count:  # a stale list only wastes an attempt
                self._neighbors.pop(other, None)

    def _measure_excess(self, group: list[int]) -> float:
        regions = self._regions
        return max(
            max(
                regions.lower[region] - regions.sizes[region],
                regions.sizes[region] - regions.upper[region],
                0.0,
            )
            for region in group
        )

    def _find_path(self, region: int) -> list[int]:
        """Return a short path to a region with enough slack, or else with the most."""
        regions, excess = self._regions, self._measure_excess([region])
        is_small = regions.sizes[region] < regions.lower[region]
        slacks = regions.sizes - regions.lower if is_small else regions.upper - regions.sizes
        previous, queue, end = {region: region}, deque([region]), region
        while queue and slacks[end] < excess / 2 and len(previous) < _MAX_SEARCHED_REGIONS:
            current = queue.popleft()
            for other in self._list_neighbors(current):
                if other not in previous and self._rng.random() < 0.8:  # so that paths vary
                    previous[other] = current
                    queue.append(other)
                    end = other if slacks[other] > slacks[end] else end
        path = [end]
        while path[-1] != region:
            path.append(previous[path[-1]])
        return path[::-1]

    def _pass_excess(self, path: list[int]) -> None:
        """Pass the first region's excess along ``path``, unless that increases the excess."""
        regions, excess = self._regions, self._measure_excess(path)
        members = [self._members[region] for region in path]
        for region, other in itertools.pairwise(path):
            bounds = regions.lower[other], regions.upper[other]
            if other != path[-1]:
                regions.lower[other], regions.upper[other] = -np.inf, np.inf
            self._anneal_group([region, other])
            regions.lower[other], regions.upper[other] = bounds
            if self._measure_excess([region]) > excess:
                break
        if self._measure_excess(path) > excess:
            labels = np.repeat(path, list(map(len, members)))
            assign_nodes(np.concatenate(members), labels, self._graph, regions)
            for region, nodes in zip(path, members, strict=True):
                self._set_members(region, nodes)

    def _select_group(self, region: int) -> list[int]:
        """Return ``region`` and a few random regions, which together are contiguous."""
        group = [region]
        for _ in range(self._rng.integers(2, _MAX_GROUP_SIZE)):
            if candidates := [
                other
                for member in group
                for other in self._list_neighbors(member)
                if other not in group
            ]:
                group.append(candidates[self._rng.integers(len(candidates))])
        return group

    def _anneal_group(self, group: list[int]) -> None:
        """Anneal some regions. The more attempts have failed, the less their energy counts."""
        nodes: IntArray = np.concatenate([self._members[region] for region in group])
        effort = 1 + _WORK_PER_FAILURE * self._failure_count
        temperature = self._temperature * _HEAT_PER_FAILURE**self._failure_count
        sizes = self._graph.nodes.sizes[nodes]
        # Sizes then fluctuate by about that of a node, so that many combinations are visited.
        penalty = temperature / max(sizes.mean(), 1e-9) ** 2
        work = round(effort * (_MOVES_PER_RUN * MOVE_WORK + 30 * len(nodes)))
        schedule = Schedule(work, (temperature, temperature / 4), (penalty / 2, penalty * 3))
        anneal_regions(
            self._graph,
            self._regions,
            self._objective,
            schedule,
            self._rng,
            (np.array(group), nodes),
        )
        self._work += work + _RUN_OVERHEAD
        labels = self._regions.labels[nodes]
        for region in group:
            self._set_members(region, nodes[labels == region])
