"""The policy that decides whether a call of a kernel is interpreted or compiled.

Compiling takes 0.1 to 4 s per kernel, and interpreting it for a few thousand rows takes less. So a
kernel is interpreted until its calls have cost as much as compiling it would, as in the ski rental
problem. Both costs are estimates, so the decision does not depend on the load of the machine.
"""

import atexit
import math
import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from geogroup.algorithms.runtime import jit_cache

# Costs are in seconds on the machine of docs/benchmarks.md. Only their ratios matter.
_COMPILER_STARTUP_COST = 0.8
# Cached kernels are interpreted up to this total cost, so that a tiny job does not import numba.
_MAX_COST_BEFORE_LOADING = 0.05
# Once one kernel was worth compiling, the job is large, and the others will be called again too.
_EXPECTED_CALLS_IN_LARGE_JOB = 3
# A process that interprets for this long requests that the next process compile its kernels.
_MIN_COST_TO_REQUEST_COMPILATION = 1.0
_EXPECTED_FUTURE_PROCESSES = 100


# How often a job repeats the current kernel calls, so that a long job compiles them at once.
expected_repeats = ContextVar("geogroup_expected_repeats", default=1.0)


@dataclass(eq=False)
class Variant:
    """A kernel for one combination of argument types."""

    cache_entry: jit_cache.CacheEntry
    compile_cost: float
    interpreted_cost: float = 0.0  # the total of its calls so far
    interpreted_function: Callable[..., Any] | None = None
    is_cache_stale: bool = False


@dataclass
class _Policy:
    """The state of the process that the selection of an engine depends on."""

    # Multiplies every compile cost: 0 compiles all kernels, and infinity none.
    compile_cost_factor: float = math.inf if os.environ.get("NUMBA_DISABLE_JIT") == "1" else 1.0
    is_compiling_in_background: bool = False
    has_loaded_numba: bool = False
    has_compiled: bool = False
    interpreted_cost: float = 0.0
    interpreted_variants: set[Variant] = field(default_factory=set)

    def should_load(self, variant: Variant) -> bool:
        if variant.is_cache_stale or not self._is_numba_worth_importing():
            return False
        return variant.cache_entry.has_machine_code()

    def should_compile(self, variant: Variant, cost_of_all_rows: float) -> bool:
        if self.has_compiled:
            cost = variant.compile_cost / _EXPECTED_CALLS_IN_LARGE_JOB
        else:
            cost = variant.compile_cost + _COMPILER_STARTUP_COST
        cost_of_job = cost_of_all_rows * expected_repeats.get()
        if max(variant.interpreted_cost, cost_of_job) >= cost * self.compile_cost_factor:
            return True
        is_requested = variant.cache_entry.is_requested and not self.is_compiling_in_background
        return is_requested and self._is_numba_worth_importing()

    def _is_numba_worth_importing(self) -> bool:
        min_cost = _MAX_COST_BEFORE_LOADING * self.compile_cost_factor
        return self.has_loaded_numba or self.interpreted_cost >= min_cost

    def request_compilation(self) -> None:
        """Mark the costly kernels in the cache. A process that finds the marks compiles them.

        That only happens where the cache outlives a process, which is where compiling pays off.
        """
        if sum(variant.interpreted_cost for variant in self.interpreted_variants) < (
            _MIN_COST_TO_REQUEST_COMPILATION
        ):
            return
        for variant in self.interpreted_variants:
            if variant.interpreted_cost * _EXPECTED_FUTURE_PROCESSES >= variant.compile_cost:
                variant.cache_entry.write_request()


policy = _Policy()
atexit.register(policy.request_compilation)
