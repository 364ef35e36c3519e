"""The cases of a scan by location and time step: those observed, and those simulated.

A *cell* is one location in one step. A *replicate* is one set of cases, observed or simulated.
Arrays have a column for each replicate, so that the scan's loops over replicates vectorise.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.stats import random_table

from geogroup.algorithms.arrays.groups import concatenate_ranges
from geogroup.algorithms.arrays.types import FloatArray, IntArray
from geogroup.algorithms.statistics.scan_likelihood import Totals

# Adding a location's cases one by one is as slow as adding this many cells for each.
CELLS_PER_CASE = 8
# Drawing the count of one cell is as slow as shuffling this many cases.
_CASES_PER_DRAW = 8
MAX_STEPS = np.iinfo(np.int16).max


class Replicates(NamedTuple):
    """Each location has a range of cells with their counts, and one of cases with their steps."""

    cell_starts: IntArray
    cell_steps: IntArray
    cell_counts: Any
    case_starts: IntArray
    case_steps: Any
    totals: Totals
    # The expected fraction of all cases in a cell is its ``cell_fractions``, plus the product of
    # its ``location_fractions`` and ``step_fractions``. One of the two terms is 0.
    cell_fractions: FloatArray
    location_fractions: FloatArray
    step_fractions: FloatArray


@dataclass(frozen=True)
class CaseTable:
    """The occupied cells, sorted by location and then by step."""

    locations: IntArray
    steps: IntArray
    cases: FloatArray
    populations: FloatArray | None  # None for the permutation model
    has_controls: bool  # the populations are whole numbers of cases and controls
    location_count: int
    step_count: int

    @cached_property
    def totals(self) -> Totals:
        cases = float(self.cases.sum())
        if self.has_controls and self.populations is not None:
            return Totals(cases, float(self.populations.sum()) - cases)
        return Totals(cases, 0.0)

    @cached_property
    def observed(self) -> Replicates:
        """The observed cases, which can be fractional, as a single replicate."""
        at_risk = self.cases if self.populations is None else self.populations
        fractions = at_risk / at_risk.sum()
        is_permuted = self.populations is None
        return Replicates(
            cell_starts=np.searchsorted(self.locations, np.arange(self.location_count + 1)),
            cell_steps=self.steps,
            cell_counts=self.cases.reshape(-1, 1),
            case_starts=np.zeros(self.location_count + 1, np.int64),
            case_steps=np.empty((0, 1), np.int16),
            totals=self.totals,
            cell_fractions=fractions * (not is_permuted),
            location_fractions=np.bincount(self.locations, fractions, self.location_count),
            step_fractions=np.bincount(self.steps, fractions * is_permuted, self.step_count),
        )

    @cached_property
    def simulated_sizes(self) -> tuple[IntArray, IntArray]:
        """Each location's numbers of cells and of separately stored cases, in a simulation."""
        if self.populations is not None:
            return np.diff(self.observed.cell_starts), np.zeros(self.location_count, np.int64)
        counts = np.bincount(self.locations, self.cases, self.location_count).astype(np.int64)
        has_cells = (CELLS_PER_CASE * counts > 2 * self.step_count) | self._has_many_cases
        return self.step_count * has_cells, counts * ~has_cells

    @property
    def _has_many_cases(self) -> bool:
        """Whether it is faster to draw the counts of all cells than to shuffle the cases."""
        return self.totals.cases > _CASES_PER_DRAW * self.location_count * self.step_count

    def estimate_draw_cost(self) -> float:
        """Return the cost of one simulation, in shuffled cases."""
        if self.populations is None and not self._has_many_cases:
            return self.totals.cases
        return _CASES_PER_DRAW * float(self.simulated_sizes[0].sum())

    def count_cases(self, locations: IntArray, steps: slice) -> tuple[float, float]:
        """Return the observed and the expected number of cases at ``locations`` in ``steps``."""
        observed = self.observed
        starts = observed.cell_starts[locations]
        cells = concatenate_ranges(starts, observed.cell_starts[locations + 1] - starts)
        cells = cells[(steps.start <= self.steps[cells]) & (self.steps[cells] < steps.stop)]
        product = (
            observed.location_fractions[locations].sum() * observed.step_fractions[steps].sum()
        )
        fraction = observed.cell_fractions[cells].sum() + product
        return float(self.cases[cells].sum()), float(fraction * self.totals.cases)

    def simulate(self, rng: np.random.Generator, replicate_count: int) -> Replicates:
        """Return replicates under the null hypothesis, with the same total number of cases."""
        if self.populations is None:
            return self._permute_steps(rng, replicate_count)
        case_count = round(self.totals.cases)
        counts = np.empty((replicate_count, len(self.cases)), np.int32)
        for replicate in range(replicate_count):
            counts[replicate] = self._draw_counts(rng, case_count)
        return self.observed._replace(
            cell_counts=_transpose_counts(counts),
            case_steps=np.empty((0, replicate_count), np.int16),
            totals=self.totals._replace(cases=float(case_count)),
        )

    def _draw_counts(self, rng: np.random.Generator, case_count: int) -> IntArray:
        if self.has_controls and self.populations is not None:
            is_small = sum(self.totals) < 10 * len(self.cases)
            sizes = self.populations.astype(np.int64)
            return rng.multivariate_hypergeometric(
                sizes, case_count, method="count" if is_small else "marginals"
            )
        return rng.multinomial(case_count, self.observed.cell_fractions)

    def _permute_steps(self, rng: np.random.Generator, replicate_count: int) -> Replicates:
        cell_sizes, case_sizes = self.simulated_sizes
        cell_starts, case_starts = (
            np.append(0, cell_sizes.cumsum()),
            np.append(0, case_sizes.cumsum()),
        )
        cell_counts = np.empty((replicate_count, cell_starts[-1]), np.int32)
        case_steps = np.empty((replicate_count, case_starts[-1]), np.int16)
        repeats = self.cases.astype(np.int64)
        if self._has_many_cases:
            distribution = random_table(
                np.bincount(self.locations, self.cases, self.location_count),
                np.bincount(self.steps, self.cases, self.step_count),
            )
            for counts in cell_counts:
                counts[:] = distribution.rvs(method="patefield", random_state=rng).ravel()
        else:
            steps = np.repeat(self.steps, repeats)
            is_in_cell = (cell_sizes > 0)[self.locations]
            first_cells = np.repeat(cell_starts[self.locations], repeats * is_in_cell)
            for replicate in range(replicate_count):
                rng.shuffle(steps)
                case_steps[replicate] = steps[len(first_cells) :]
                cells = first_cells + steps[: len(first_cells)]
                cell_counts[replicate] = np.bincount(cells, minlength=cell_starts[-1])
        return self.observed._replace(
            cell_starts=cell_starts,
            cell_steps=np.arange(cell_starts[-1]) % self.step_count,
            cell_counts=_transpose_counts(cell_counts),
            case_starts=case_starts,
            case_steps=_transpose(case_steps, np.int16),
            cell_fractions=np.zeros(cell_starts[-1]),
        )


def _transpose_counts(counts: Any) -> Any:
    """Return a transposed copy, in 16 bits if the counts fit, which halves the memory."""
    return _transpose(counts, np.int16 if counts.max(initial=0) < 2**15 else np.int32)


def _transpose(matrix: Any, dtype: type) -> Any:
    """Return a transposed copy. Blocks that fit in the cache make it several times as fast."""
    result: Any = np.empty(matrix.shape[::-1], dtype)
    for start in range(0, len(result), 256):
        result[start : start + 256] = matrix[:, start : start + 256].T
    return result
