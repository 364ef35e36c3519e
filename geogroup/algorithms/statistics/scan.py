"""Kulldorff's scan statistic: the most likely clusters that share no location, with p-values.

Only the simulated maxima that can precede a significant cluster affect the result. The lowest of
those is a threshold that rises as the scan proceeds, and windows below it are never evaluated.
"""

import heapq
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.neighbors.tree import Tree
from geogroup.algorithms.runtime.policy import expected_repeats
from geogroup.algorithms.runtime.threads import run_tasks
from geogroup.algorithms.statistics.monte_carlo import (
    compute_p_values,
    create_generator,
    get_max_rank,
)
from geogroup.algorithms.statistics.scan_counts import CELLS_PER_CASE, CaseTable, Replicates
from geogroup.algorithms.statistics.scan_likelihood import tabulate_min_excesses
from geogroup.algorithms.statistics.scan_maxima import Periods, estimate_run_count, update_maxima
from geogroup.algorithms.statistics.scan_windows import WindowFinder
from geogroup.progress import create_progress_counter

# The simulations of a block share random numbers, and their counts fit in the CPU cache.
_MIN_BLOCK_SIZE = 32
_MAX_BLOCK_SIZE = 500
_MAX_BLOCK_BYTES = 2**27
# The blocks of a batch are in memory together, and share the sorting of each centre's neighbours.
_MAX_BATCH_BYTES = 2**28
_SAMPLE_CENTERS = 64
# Costs, in additions of one cell for one replicate.
_COST_PER_WINDOW = 1000
_COST_PER_PERIOD = 2
_COST_PER_DRAW = 200


class ScanCluster(NamedTuple):
    """A window, with the steps from ``first_step`` to ``last_step``."""

    center: int
    radius: float
    locations: IntArray
    first_step: int
    last_step: int
    llr: float


@dataclass(frozen=True)
class Scan:
    """The windows and the cases of one scan. Locations are the unique points of ``tree``."""

    tree: Tree
    finder: WindowFinder
    table: CaseTable
    periods: Periods

    @cached_property
    def _center_groups(self) -> list[IntArray]:
        """The tree's leaves, shuffled so that the first few already give high maxima."""
        leaves = np.random.default_rng(0).permutation(np.flatnonzero(self.tree.right == 0)).tolist()
        return [np.arange(self.tree.start[leaf], self.tree.stop[leaf]) for leaf in leaves]

    @property
    def _replicate_bytes(self) -> int:
        cell_sizes, case_sizes = self.table.simulated_sizes
        return 4 * int(cell_sizes.sum()) + 2 * int(case_sizes.sum())

    @cached_property
    def _block_size(self) -> int:
        return min(max(_MAX_BLOCK_BYTES // self._replicate_bytes, _MIN_BLOCK_SIZE), _MAX_BLOCK_SIZE)

    def estimate_operations(self, n_simulations: int) -> float:
        """Return about how many additions the scan takes, from a sample of the centres."""
        table, fractions = self.table, self.table.observed.location_fractions
        cell_sizes, case_sizes = table.simulated_sizes
        centers = np.unique(np.linspace(0, len(fractions) - 1, _SAMPLE_CENTERS).astype(np.int64))
        operations = 0.0
        for center in centers[:, None]:
            windows = self.finder.find_windows(center, fractions)
            members = windows.locations[0, : windows.sizes[0]]
            expected = fractions[members].sum() * table.totals.cases * self.periods.max_fraction
            run_count = estimate_run_count(len(members), expected)
            additions = float((cell_sizes[members] + CELLS_PER_CASE * case_sizes[members]).sum())
            additions += _COST_PER_PERIOD * run_count * self.periods.estimate_bound_count()
            operations += n_simulations * additions + _COST_PER_WINDOW * len(members)
        draw_cost = _COST_PER_DRAW * table.estimate_draw_cost() * n_simulations
        return operations * len(fractions) / len(centers) + draw_cost

    def find_clusters(
        self, n_simulations: int, alpha: float, seed: int
    ) -> tuple[list[ScanCluster], FloatArray]:
        """Return the clusters with a p-value of at most ``alpha`` by llr, and those p-values."""
        max_rank = get_max_rank(alpha, n_simulations)
        batch_size = self._block_size * max(
            _MAX_BATCH_BYTES // (self._block_size * self._replicate_bytes), 1
        )
        batch_starts = range(0, n_simulations, batch_size)
        maxima = np.zeros(n_simulations)
        with create_progress_counter(len(batch_starts) * (1 + len(self._center_groups))) as advance:
            for start in batch_starts:
                batch = slice(start, min(start + batch_size, n_simulations))
                self._simulate_maxima(maxima, batch, max_rank, seed, advance)
        clusters = list(self._select_clusters(_get_ranked_value(maxima, max_rank)))
        p_values = compute_p_values(np.array([cluster.llr for cluster in clusters]), maxima)
        p_values = p_values[p_values <= max_rank / (n_simulations + 1)]
        return clusters[: len(p_values)], p_values

    def _simulate_maxima(
        self,
        maxima: FloatArray,
        batch: slice,
        max_rank: int,
        seed: int,
        advance: Callable[[], None],
    ) -> None:
        """Fill ``maxima[batch]``. They are exact if they are among the ``max_rank`` highest."""
        blocks: dict[int, Replicates] = {}
        lock = threading.Lock()

        def simulate_block(start: int) -> None:
            rng = create_generator(seed, start // self._block_size)
            blocks[start] = self.table.simulate(rng, min(self._block_size, batch.stop - start))

        def scan_centers(min_excesses: FloatArray, centers: IntArray) -> None:
            windows = self.finder.find_windows(centers, self.table.observed.location_fractions)
            for start, replicates in blocks.items():
                block_maxima = maxima[start : start + self._block_size]
                llrs = block_maxima[None].copy()
                with expected_repeats.set(len(blocks) * self.table.location_count / len(centers)):
                    update_maxima(windows, replicates, self.periods, min_excesses, llrs)
                with lock:
                    np.maximum(block_maxima, llrs[0], out=block_maxima)
            advance()

        run_tasks(simulate_block, range(batch.start, batch.stop, self._block_size))
        for groups in _split_into_rounds(self._center_groups):
            min_llr = max(_get_ranked_value(maxima, max_rank), maxima[batch].min())
            min_excesses = tabulate_min_excesses(blocks[batch.start].totals, min_llr)
            run_tasks(partial(scan_centers, min_excesses), groups)

    def _select_clusters(self, min_llr: float) -> Iterator[ScanCluster]:
        """Yield the best window with at least ``min_llr`` that avoids those before it.

        A group of centres is scanned again only when its outdated best window leads the queue.
        """
        fractions = self.table.observed.location_fractions.copy()
        min_excesses = tabulate_min_excesses(self.table.totals, min_llr)
        queue: list[tuple[float, float, int, int, int]] = []

        def scan_group(group: int) -> None:
            centers = self._center_groups[group]
            windows = self.finder.find_windows(centers, fractions)
            llrs = np.full((len(centers), 1), min_llr * (1 - 1e-6))
            with expected_repeats.set(len(self._center_groups)):
                maxima = update_maxima(
                    windows, self.table.observed, self.periods, min_excesses, llrs
                )
            sizes = maxima.windows[:, 0]
            radii = windows.distances[np.arange(len(centers)), sizes - 1]
            keys = np.where(sizes > 0, -llrs[:, 0].round(7), math.inf)
            row = np.lexsort((radii, keys))[0]
            if sizes[row]:
                _, first_step, last_step = maxima.windows[row].tolist()
                best_windows[group] = first_step, last_step, float(llrs[row, 0])
                entry = (keys[row], radii[row], int(centers[row]), group, cluster_count)
                with lock:
                    heapq.heappush(queue, entry)

        best_windows: dict[int, tuple[int, int, float]] = {}
        cluster_count, lock = 0, threading.Lock()
        run_tasks(scan_group, range(len(self._center_groups)))
        while queue:
            _, radius, center, group, scanned_at = heapq.heappop(queue)
            if scanned_at == cluster_count:
                windows = self.finder.find_windows(np.array([center]), fractions)
                locations = windows.locations[windows.distances <= radius]
                fractions[locations] = math.inf
                cluster_count += 1
                yield ScanCluster(center, float(radius), locations, *best_windows[group])
            scan_group(group)


def _get_ranked_value(values: FloatArray, rank: int) -> float:
    """Return the ``rank``-th highest value, or 0 if there are fewer values."""
    return float(np.partition(values, -rank)[-rank]) if rank <= len(values) else 0.0


def _split_into_rounds(groups: list[IntArray]) -> Iterator[list[IntArray]]:
    """Yield one centre, and then ever more groups. The threshold rises between the rounds."""
    yield [groups[0][:1]]
    start, stop = 0, 2
    while start < len(groups):
        yield groups[start:stop]
        start, stop = stop, 4 * stop
