"""Simulated annealing of contiguous regions, by moving one node at a time across a boundary.

The *energy* is the sum of squares of the features within regions, plus a multiple of each region's
perimeter over the square root of its area, plus a cost for each node outside its home region. A
quadratic penalty on each size's *excess* beyond its bounds guides the search.

Openshaw and Rao (1995), "Algorithms for reengineering 1991 census geography".
"""

from typing import Any, NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import BoolArray, FloatArray, IntArray
from geogroup.algorithms.regions.graph import RegionGraph
from geogroup.algorithms.runtime.jit import inline, kernel, long_kernel, row_cost, unsigned

# The work of evaluating a move, where that of skipping an interior node is 1.
MOVE_WORK = 16
_STAGE_COUNT = 64
# A move is rejected if its region is not proven to stay contiguous within this many nodes.
_MAX_SEARCHED_NODES = 48
# Park and Miller's generator, whose products fit in 64 bits.
_MULTIPLIER, _MODULUS = 48_271, 2**31 - 1
_EXPONENTIALS = np.random.default_rng(0).exponential(size=4096)


class Objective(NamedTuple):
    """The terms of the energy other than the sum of squares."""

    shape_weight: float
    homes: IntArray  # a region for each node, or -1
    move_cost: float  # per unit of mass


class Schedule(NamedTuple):
    """The length of a run, and the first and last value of its temperature and its penalty."""

    work: int
    temperatures: tuple[float, float]
    penalties: tuple[float, float]
    shift_step: float = 0.0  # from 0 to 1; see ``_update_shifts``


class Regions(NamedTuple):
    """A partition, with the totals and the size bounds of each region, and its workspace."""

    labels: IntArray
    foreign_counts: IntArray  # of each node: its contiguous nodes in other regions
    counts: IntArray
    sizes: FloatArray
    masses: FloatArray
    areas: FloatArray
    perimeters: FloatArray
    sums: FloatArray  # of mass times features
    lower: FloatArray
    upper: FloatArray
    shifts: FloatArray  # added to the sizes in the penalty; a Lagrange multiplier over the penalty
    is_active: BoolArray
    saved_labels: IntArray  # of the nodes that have moved since the best state, or -1
    moved_nodes: IntArray
    marks: IntArray  # of each node, followed by the last mark that was used
    queue: IntArray

    def measure_excesses(self) -> FloatArray:
        """Return how far each size is beyond its bounds."""
        return np.maximum(np.maximum(self.lower - self.sizes, self.sizes - self.upper), 0)


def create_regions(graph: RegionGraph, labels: IntArray, lower: float, upper: float) -> Regions:
    """Return the state of a partition in which every label has a node."""
    nodes, node_count, region_count = graph.nodes, graph.node_count, int(labels.max()) + 1
    first = labels[graph.sources]
    is_inner = first == labels[graph.targets]
    inner_lengths = np.bincount(first, graph.lengths * is_inner, region_count)
    return Regions(
        labels=labels.copy(),
        foreign_counts=np.bincount(
            graph.sources[graph.is_contiguous & ~is_inner], minlength=node_count
        ),
        counts=np.bincount(labels),
        sizes=np.bincount(labels, nodes.sizes),
        masses=np.bincount(labels, nodes.masses),
        areas=np.bincount(labels, nodes.areas),
        perimeters=np.bincount(labels, nodes.perimeters) - inner_lengths,
        sums=np.column_stack(
            [np.bincount(labels, nodes.masses * column) for column in nodes.features.T]
        ),
        lower=np.full(region_count, float(lower)),
        upper=np.full(region_count, float(upper)),
        shifts=np.zeros(region_count),
        is_active=np.zeros(region_count, np.bool_),
        saved_labels=np.full(node_count, -1),
        moved_nodes=np.empty(node_count, np.int64),
        marks=np.zeros(node_count + 1, np.int64),
        queue=np.empty(node_count, np.int64),
    )


def measure_energy(graph: RegionGraph, regions: Regions, objective: Objective) -> float:
    """Return the energy, less the features' total sum of squares."""
    is_away = (objective.homes >= 0) & (objective.homes != regions.labels)
    return float(
        objective.shape_weight
        * _measure_shape(regions, regions.perimeters, regions.areas, regions.masses).sum()
        - ((regions.sums**2).sum(axis=1) / regions.masses).sum()
        + objective.move_cost * graph.nodes.masses[is_away].sum()
    )


def anneal_regions(
    graph: RegionGraph,
    regions: Regions,
    objective: Objective,
    schedule: Schedule,
    rng: np.random.Generator,
    group: tuple[IntArray, IntArray] | None = None,
) -> None:
    """Improve ``regions`` in place.

    With a ``group`` of a few regions and all their nodes, only those change. They end in the state
    with the least largest excess, and then the least energy, of all that were visited.
    """
    tracked, nodes = group or (np.empty(0, np.int64), np.arange(graph.node_count))
    steps = np.linspace(0, 1, _STAGE_COUNT)
    temperatures, penalties = (
        first * (last / first) ** steps
        for first, last in (schedule.temperatures, schedule.penalties)
    )
    active = slice(None) if group is None else tracked
    regions.is_active[active] = True
    seed = int(rng.integers(1, _MODULUS))
    work = schedule.work // _STAGE_COUNT + 1
    _run_stages(
        nodes,
        graph,
        regions,
        objective,
        tracked,
        temperatures,
        penalties,
        schedule.shift_step,
        work,
        seed,
        _EXPONENTIALS,
    )
    regions.is_active[active] = False


@kernel
@row_cost(3)
def assign_nodes(nodes: IntArray, labels: IntArray, graph: RegionGraph, regions: Regions) -> None:
    """Move each of ``nodes`` to its region in ``labels``."""
    for index in range(len(nodes)):
        _move_node(graph, regions, nodes[index], labels[index])


@long_kernel
@row_cost(lambda nodes, work: 0.5 * work * _STAGE_COUNT / len(nodes))
def _run_stages(
    nodes: IntArray,
    graph: RegionGraph,
    regions: Regions,
    objective: Objective,
    tracked: IntArray,
    temperatures: FloatArray,
    penalties: FloatArray,
    shift_step: float,
    work: int,
    seed: int,
    exponentials: FloatArray,
) -> None:
    """Visit ``nodes`` cyclically, for ``work`` at each temperature. See ``anneal_regions``."""
    labels = regions.labels
    cursor = moved_count = 0
    energy = best_energy = 0.0
    best_excess = _find_max_excess(regions, tracked)
    for stage in range(len(temperatures)):
        if stage > 0 and shift_step > 0:
            _update_shifts(regions, shift_step, penalties[stage - 1] / penalties[stage])
        remaining = work
        while remaining > 0:
            node = nodes[unsigned(cursor)]
            cursor = cursor + 1 if cursor + 1 < len(nodes) else 0
            remaining -= 1
            if regions.foreign_counts[unsigned(node)] == 0:
                continue
            remaining -= MOVE_WORK
            seed = seed * _MULTIPLIER % _MODULUS
            source = labels[unsigned(node)]
            target = _select_target(
                graph, labels, node, seed * regions.foreign_counts[unsigned(node)] >> 31
            )
            if regions.counts[unsigned(source)] == 1 or not regions.is_active[unsigned(target)]:
                continue
            size = graph.nodes.sizes[unsigned(node)]
            penalty = _measure_penalty_change(regions, source, -size) + _measure_penalty_change(
                regions, target, size
            )
            change = _measure_energy_change(graph, regions, objective, node, source, target)
            threshold = temperatures[stage] * exponentials[unsigned(seed & 4095)]
            if not change + penalties[stage] * penalty < threshold or not _can_leave(
                graph, regions, node
            ):
                continue
            _move_node(graph, regions, node, target)
            if len(tracked) == 0:
                continue
            energy += change
            if regions.saved_labels[node] < 0:
                regions.saved_labels[node], regions.moved_nodes[moved_count] = source, node
                moved_count += 1
            excess = _find_max_excess(regions, tracked)
            if excess < best_excess or (excess == best_excess and energy < best_energy):
                best_excess, best_energy = excess, energy
                for index in range(moved_count):
                    regions.saved_labels[regions.moved_nodes[index]] = -1
                moved_count = 0
    for index in range(moved_count):
        node = regions.moved_nodes[index]
        _move_node(graph, regions, node, regions.saved_labels[node])
        regions.saved_labels[node] = -1


@inline
def _update_shifts(regions: Regions, step: float, penalty_ratio: float) -> None:
    """Take a damped step of the method of multipliers, so that a mild penalty meets the bounds.

    A severe penalty would meet them too, but would block the moves that improve the shapes.
    """
    for region in range(len(regions.sizes)):
        shift = regions.shifts[region]
        size = regions.sizes[region] + shift
        excess = size - min(max(size, regions.lower[region]), regions.upper[region])
        regions.shifts[region] = (shift + step * (excess - shift)) * penalty_ratio


@inline
def _select_target(graph: RegionGraph, labels: IntArray, node: int, rank: int) -> int:
    """Return the region of the contiguous node that has ``rank`` among those in other regions."""
    source, edge = labels[unsigned(node)], graph.starts[unsigned(node)]
    target = source
    while rank >= 0:
        target = labels[unsigned(graph.targets[unsigned(edge)])]
        rank -= (target != source) & graph.is_contiguous[unsigned(edge)]
        edge += 1
    return target


@inline
def _measure_excess(regions: Regions, region: int, size: float) -> float:
    return max(
        max(regions.lower[unsigned(region)] - size, size - regions.upper[unsigned(region)]), 0.0
    )


@inline
def _measure_penalty_change(regions: Regions, region: int, added_size: float) -> float:
    size = regions.sizes[unsigned(region)] + regions.shifts[unsigned(region)]
    before, after = (
        _measure_excess(regions, region, size),
        _measure_excess(regions, region, size + added_size),
    )
    return after * after - before * before


@inline
def _find_max_excess(regions: Regions, tracked: IntArray) -> float:
    excess = 0.0
    for region in tracked:
        excess = max(excess, _measure_excess(regions, region, regions.sizes[region]))
    return excess


@inline
def _measure_energy_change(
    graph: RegionGraph, regions: Regions, objective: Objective, node: int, source: int, target: int
) -> float:
    nodes, i, a, b = graph.nodes, unsigned(node), unsigned(source), unsigned(target)
    mass, source_mass, target_mass = nodes.masses[i], regions.masses[a], regions.masses[b]
    removed = added = 0.0
    for axis in range(nodes.features.shape[1]):
        value = nodes.features[i, axis]
        source_offset = value * source_mass - regions.sums[a, axis]
        target_offset = value * target_mass - regions.sums[b, axis]
        removed += source_offset * source_offset
        added += target_offset * target_offset
    change = added / (target_mass * (target_mass + mass)) - removed / (
        source_mass * (source_mass - mass)
    )
    if objective.move_cost > 0:
        home = objective.homes[i]
        change += objective.move_cost * ((home == source) - (home == target))
    change *= mass
    if objective.shape_weight > 0:
        source_length, target_length = _measure_borders(graph, regions.labels, node, source, target)
        area, perimeter = nodes.areas[i], nodes.perimeters[i]
        source_area, target_area = regions.areas[a], regions.areas[b]
        source_perimeter, target_perimeter = regions.perimeters[a], regions.perimeters[b]
        change += objective.shape_weight * (
            _measure_shape(
                regions,
                source_perimeter - perimeter + 2 * source_length,
                source_area - area,
                source_mass - mass,
            )
            + _measure_shape(
                regions,
                target_perimeter + perimeter - 2 * target_length,
                target_area + area,
                target_mass + mass,
            )
            - _measure_shape(regions, source_perimeter, source_area, source_mass)
            - _measure_shape(regions, target_perimeter, target_area, target_mass)
        )
    return change


@inline
def _measure_shape(regions: Regions, perimeter: Any, area: Any, mass: Any) -> Any:
    """Return a region's term of the energy, for scalars or arrays.

    Its weight grows with its mass, or else one large region would get the worst shape for the rest.
    """
    return (1 + len(regions.counts) * mass) / 2 * perimeter / np.sqrt(area)


@inline
def _measure_borders(
    graph: RegionGraph, labels: IntArray, node: int, source: int, target: int
) -> tuple[float, float]:
    """Return the lengths of the borders of ``node`` with the other nodes of two regions."""
    source_length = target_length = 0.0
    for edge in range(graph.starts[unsigned(node)], graph.starts[unsigned(node + 1)]):
        label, length = (
            labels[unsigned(graph.targets[unsigned(edge)])],
            graph.lengths[unsigned(edge)],
        )
        source_length += length * (label == source)
        target_length += length * (label == target)
    return source_length, target_length


@inline
def _can_leave(graph: RegionGraph, regions: Regions, node: int) -> bool:
    """Return whether a bounded search without ``node`` connects its neighbours in its region."""
    labels, marks, queue = regions.labels, regions.marks, regions.queue
    region = labels[node]
    visited = marks[len(labels)] + 2  # and one less marks a neighbour that is not yet reached
    marks[len(labels)] = visited
    unreached_count = 0
    for edge in range(graph.starts[node], graph.starts[node + 1]):
        other = graph.targets[unsigned(edge)]
        if labels[unsigned(other)] == region and graph.is_contiguous[unsigned(edge)]:
            marks[unsigned(other)], queue[0] = visited - 1, other
            unreached_count += 1
    marks[node] = marks[queue[0]] = visited
    unreached_count -= 1
    head, tail = 0, 1
    while unreached_count > 0 and head < tail and head < _MAX_SEARCHED_NODES:
        current = queue[unsigned(head)]
        head += 1
        for edge in range(graph.starts[unsigned(current)], graph.starts[unsigned(current + 1)]):
            other = graph.targets[unsigned(edge)]
            mark = marks[unsigned(other)]
            if (
                (labels[unsigned(other)] == region)
                & (mark != visited)
                & graph.is_contiguous[unsigned(edge)]
            ):
                unreached_count -= mark == visited - 1
                marks[unsigned(other)], queue[unsigned(tail)] = visited, other
                tail += 1
    return unreached_count == 0


@inline
def _move_node(graph: RegionGraph, regions: Regions, node: int, target: int) -> None:
    nodes, labels, source = graph.nodes, regions.labels, regions.labels[node]
    if source == target:
        return
    source_length, target_length = _measure_borders(graph, labels, node, source, target)
    regions.perimeters[source] += 2 * source_length - nodes.perimeters[node]
    regions.perimeters[target] += nodes.perimeters[node] - 2 * target_length
    for edge in range(graph.starts[node], graph.starts[node + 1]):
        other = unsigned(graph.targets[unsigned(edge)])
        if graph.is_contiguous[unsigned(edge)]:
            change = (labels[other] == source) - (labels[other] == target)
            regions.foreign_counts[other] += change
            regions.foreign_counts[node] += change
    labels[node] = target
    _transfer_value(regions.counts, source, target, 1)
    _transfer_value(regions.sizes, source, target, nodes.sizes[node])
    _transfer_value(regions.masses, source, target, nodes.masses[node])
    _transfer_value(regions.areas, source, target, nodes.areas[node])
    for axis in range(nodes.features.shape[1]):
        value = nodes.masses[node] * nodes.features[node, axis]
        regions.sums[source, axis] -= value
        regions.sums[target, axis] += value


@inline
def _transfer_value(totals: np.ndarray, source: int, target: int, value: float) -> None:
    totals[unsigned(source)] -= value
    totals[unsigned(target)] += value
