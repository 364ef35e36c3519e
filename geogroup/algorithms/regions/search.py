"""The search for a given number of regions: several starts, each refined from coarse to fine.

Its length depends on the graph and never on the clock or the threads, so a seed gives one result.
"""

import math
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import IntArray
from geogroup.algorithms.regions.annealing import (
    MOVE_WORK,
    Objective,
    Regions,
    Schedule,
    anneal_regions,
    create_regions,
    measure_energy,
)
from geogroup.algorithms.regions.balancing import SizeBalancer
from geogroup.algorithms.regions.graph import Level, RegionGraph, coarsen_graph, lift_labels
from geogroup.algorithms.regions.partitions import split_regions
from geogroup.algorithms.runtime.threads import run_tasks

# The coarsest graph has about this many nodes for each region, and in all at least the minimum.
_COARSE_NODES_PER_REGION, _MIN_COARSE_NODES = 8, 100
# Small graphs get more complete runs, since those are cheap and their results vary more.
_RUN_COUNT, _SMALL_RUN_COUNT, _MAX_SMALL_NODES = 2, 8, 400
_MAX_BISECTIONS = 8
# The moves that are evaluated at each level, and for each of several bisections.
_LEVEL_MOVES, _BISECTION_MOVES = 250_000, 50_000
_MIN_SWEEPS, _MAX_SWEEPS = 30, 1000
# Temperatures are multiples of a typical change in energy, and penalties as in _estimate_penalty.
_TEMPERATURES, _BALANCING_TEMPERATURE = (1.0, 0.05), 0.3
_TRIAL_EFFORT = 0.3
_MAX_SMALL_RESTARTS = 1
_BALANCING_MOVES, _BALANCING_MOVES_PER_NODE = 4e6, 200
_POLISHING_MOVES = 1e6


class _Penalty(NamedTuple):
    first: float
    last: float
    shift_step: float


# A mild penalty gives better shapes, and a severe one meets tight bounds more often.
_MILD_PENALTY, _SEVERE_PENALTY = _Penalty(0.03, 1.0, 0.3), _Penalty(1.0, 10.0, 0.0)


class Problem(NamedTuple):
    """A connected graph whose masses total 1, the weights of the energy, and the size bounds."""

    graph: RegionGraph
    shape_weight: float  # of the regions' mean, so it does not depend on their number
    lower: float
    upper: float
    preferred_lower: float = 0.0  # these two only add a penalty, so a size can be beyond them
    preferred_upper: float = math.inf
    homes: IntArray | None = None  # the region in which each node is to stay, or -1
    move_cost: float = 0.0


class Solution(NamedTuple):
    """Contiguous regions. Solutions compare by their first two fields."""

    excess: float  # the largest beyond the bounds
    energy: float
    labels: IntArray


def search_regions(
    problem: Problem,
    region_count: int,
    rng: np.random.Generator,
    initial_labels: IntArray | None = None,
    is_trial: bool = False,
) -> Solution:
    """Return the best partition that is found. A trial is short, and mainly tests the bounds.

    ``initial_labels`` are contiguous. They are one of the starts or, with ``homes``, the only one.
    """
    graph, homes = problem.graph, problem.homes
    is_small = graph.node_count <= _MAX_SMALL_NODES
    coarse_count = max(_COARSE_NODES_PER_REGION * region_count, _MIN_COARSE_NODES)
    effort = _TRIAL_EFFORT if is_trial else 1.0
    solutions: dict[int, Solution] = {}

    def solve_start(task: tuple[int, np.random.Generator]) -> None:
        index, child = task
        labels = groups = initial_labels if index == 0 or homes is not None else None
        if labels is not None and homes is not None:
            groups = labels * (region_count + 1) + homes
        levels = coarsen_graph(graph, coarse_count, groups, child)
        is_severe = is_trial or (index % 2 == 1 and (problem.lower > 0 or problem.upper < math.inf))
        penalty = _SEVERE_PENALTY if is_severe else _MILD_PENALTY
        solutions[index] = _Run(problem, region_count, levels, child, effort, penalty).solve(labels)

    for _ in range(1 + _MAX_SMALL_RESTARTS * (is_small and not is_trial)):
        children = rng.spawn(_SMALL_RUN_COUNT if is_small and not is_trial else _RUN_COUNT)
        run_tasks(solve_start, list(enumerate(children, len(solutions))))
        best = min(
            (solutions[index] for index in sorted(solutions)), key=lambda solution: solution[:2]
        )
        # Runs that agree on the excess have probably found the least.
        if best.excess == 0 or sum(other.excess == best.excess for other in solutions.values()) > 1:
            break
    if initial_labels is None:
        return best
    return min(_evaluate_labels(problem, initial_labels), best, key=lambda solution: solution[:2])


def _create_objective(problem: Problem, region_count: int) -> Objective:
    homes = np.full(problem.graph.node_count, -1) if problem.homes is None else problem.homes
    return Objective(problem.shape_weight / region_count, homes, problem.move_cost)


def _evaluate_labels(problem: Problem, labels: IntArray) -> Solution:
    graph = problem.graph
    regions = create_regions(graph, labels, problem.lower, problem.upper)
    energy = measure_energy(graph, regions, _create_objective(problem, len(regions.sizes)))
    if problem.preferred_lower:
        energy += (np.maximum(1 - regions.sizes / problem.preferred_lower, 0) ** 2).sum()
    return Solution(regions.measure_excesses().max(), energy, labels)


class _Run:
    """One pass from the coarsest of ``levels`` to the finest."""

    def __init__(
        self,
        problem: Problem,
        region_count: int,
        levels: list[Level],
        rng: np.random.Generator,
        effort: float,
        penalty: _Penalty,
    ) -> None:
        self._problem, self._region_count, self._levels = problem, region_count, levels
        self._rng, self._effort, self._penalty = rng, effort, penalty
        objective, self._objectives = _create_objective(problem, region_count), []
        for level in levels:
            objective = objective._replace(homes=lift_labels(objective.homes, level.parents))
            self._objectives.append(objective)

    def solve(self, initial_labels: IntArray | None) -> Solution:
        """Return the refined ``initial_labels`` or, without them, the best of some bisections."""
        problem, coarsest = self._problem, len(self._levels) - 1
        if initial_labels is None:
            labels = self._select_bisection()
        else:
            labels = initial_labels
            for level in self._levels:
                labels = lift_labels(labels, level.parents)
            labels = self._anneal_level(coarsest, labels, _LEVEL_MOVES).labels
        for depth in reversed(range(coarsest)):
            labels = labels[self._levels[depth + 1].parents]
            labels = self._anneal_level(depth, labels, _LEVEL_MOVES).labels
        graph, objective = problem.graph, self._objectives[0]
        regions = create_regions(graph, labels, problem.lower, problem.upper)
        if regions.measure_excesses().any():
            balancer = SizeBalancer(
                graph,
                regions,
                objective,
                _BALANCING_TEMPERATURE * self._estimate_change(graph),
                self._rng,
            )
            balancer.reduce_excesses(
                self._effort
                * MOVE_WORK
                * (_BALANCING_MOVES + _BALANCING_MOVES_PER_NODE * graph.node_count)
            )
            if self._effort == 1:
                balancer.reduce_energy(MOVE_WORK * _POLISHING_MOVES)
        return _evaluate_labels(problem, regions.labels)

    def _select_bisection(self) -> IntArray:
        depth, graph = len(self._levels) - 1, self._levels[-1].graph
        affordable_count = 3 * _MAX_BISECTIONS * _MIN_COARSE_NODES / graph.node_count
        count = max(round(self._effort * min(affordable_count, _MAX_BISECTIONS)), 1)
        candidates = []
        for _ in range(count):
            labels = split_regions(
                graph,
                np.zeros(graph.node_count, np.int64),
                np.array([self._region_count]),
                self._rng,
            )
            regions = self._anneal_level(
                depth, labels, _BISECTION_MOVES if count > 1 else _LEVEL_MOVES
            )
            penalty = (
                self._estimate_penalty(graph)
                * self._penalty.first
                * (regions.measure_excesses() ** 2).sum()
            )
            candidates.append(
                (measure_energy(graph, regions, self._objectives[depth]) + penalty, regions.labels)
            )
        return min(candidates, key=lambda candidate: candidate[0])[1]

    def _anneal_level(self, depth: int, labels: IntArray, move_count: float) -> Regions:
        problem, graph = self._problem, self._levels[depth].graph
        # A margin within the bounds leaves the balancer little to do.
        sizes = problem.graph.nodes.sizes
        mean_size, margin = sizes.sum() / self._region_count, float(np.median(sizes))
        lower = min(problem.lower + margin, mean_size) if problem.lower > 0 else 0
        upper = max(problem.upper - margin, mean_size)
        regions = create_regions(
            graph, labels, max(lower, problem.preferred_lower), min(upper, problem.preferred_upper)
        )
        sweep_count = np.clip(
            self._effort * move_count / graph.node_count, _MIN_SWEEPS, _MAX_SWEEPS
        )
        change, penalty = self._estimate_change(graph), self._estimate_penalty(graph)
        schedule = Schedule(
            int(sweep_count * graph.node_count * MOVE_WORK),
            (_TEMPERATURES[0] * change, _TEMPERATURES[1] * change),
            (self._penalty.first * penalty, self._penalty.last * penalty),
            self._penalty.shift_step,
        )
        anneal_regions(graph, regions, self._objectives[depth], schedule, self._rng)
        return regions

    def _estimate_change(self, graph: RegionGraph) -> float:
        """Return the typical change in energy when a node of ``graph`` moves."""
        nodes, node_count = self._problem.graph.nodes, graph.node_count
        variance = (nodes.masses @ nodes.features**2).sum() / math.sqrt(self._region_count)
        shape_change = self._problem.shape_weight / math.sqrt(self._region_count * node_count)
        return float(variance / node_count + shape_change) or 1.0

    def _estimate_penalty(self, graph: RegionGraph) -> float:
        """Return the penalty at which an excess of one node's size costs a typical change."""
        return self._estimate_change(graph) / float(graph.nodes.sizes.mean()) ** 2
