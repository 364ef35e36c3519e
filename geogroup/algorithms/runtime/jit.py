"""Kernels, which ``policy.py`` runs interpreted or compiled.

A kernel is a Python function that numba can compile. It allocates nothing: the caller passes in
the output and workspace arrays. Arrays are contiguous, writable and, as a rule, 64-bit, because
every other array type is compiled as a separate signature.
"""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from geogroup.algorithms.runtime import jit_cache
from geogroup.algorithms.runtime.policy import Variant, policy
from geogroup.algorithms.runtime.threads import run_interruptibly
lazy from geogroup.algorithms.runtime import compiler
lazy from geogroup.algorithms.runtime.specializer import specialize

# Costs are in seconds, as in ``policy.py``.
_COMPILE_COST_PER_KERNEL = 0.08
_COMPILE_COST_PER_BYTE = 1.8e-4  # of bytecode, including that of the inline functions
_INTERPRETED_CALL_COST = 1e-4
_DEFAULT_MICROSECONDS_PER_ROW = 1000  # so high that a kernel without ``row_cost`` is soon compiled
# Copying an array of this length to a list adds about 3% to an interpreted call of one second.
_LIST_ELEMENTS_PER_SECOND = 2e6

# From this row count, a long kernel runs on a background thread.
_MIN_BACKGROUND_ROWS = 100_000

# The type to cast an index to. For a signed index, numba emits a check for negative values, which
# prevents loop vectorisation.
unsigned: Callable[[int], Any] = np.uint64

type _Estimate = float | Callable[..., float]

_inline_functions: set[Callable[..., Any]] = set()
_row_costs: dict[Callable[..., Any], Callable[[Any], float]] = {}
_row_fractions: dict[Callable[..., Any], Callable[[Any], float]] = {}
_engine_lock = threading.RLock()


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a function that kernels call. Both engines inline it into every caller."""
    _inline_functions.add(function)
    return function


def inline_or_call[Function: Callable[..., Any]](
    numpy_equivalent: Callable[..., Any],
) -> Callable[[Function], Function]:
    """Like ``inline``, for a loop that the interpreter replaces by a call on 2D arrays."""

    def register_equivalent(function: Function) -> Function:
        vars(function)["numpy_equivalent"] = numpy_equivalent
        return inline(function)

    return register_equivalent


@inline
def to_ordered_integer(value: float) -> Any:
    """Return a key with the order of the non-negative ``value``. Integer minima vectorise."""
    return np.float64(value).view(np.int64)


@inline
def from_ordered_integer(key: Any) -> float:
    """Return the value whose key is ``key``."""
    return np.int64(key).view(np.float64)


@inline
def is_compiled() -> bool:
    """Return whether the caller is compiled, so that it can skip steps that only vectorise it."""
    return True


# The interpreted equivalents of the functions that only help the compiler.
_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    unsigned: lambda index: index,
    to_ordered_integer: lambda value: value,
    from_ordered_integer: lambda key: key,
    is_compiled: lambda: False,
}


def row_cost[Function: Callable[..., Any]](
    microseconds: _Estimate, fraction: _Estimate = 1
) -> Callable[[Function], Function]:
    """Declare the time per row that a kernel takes when it is interpreted.

    ``fraction`` is that of the rows which one call processes, if several calls share them. Each
    argument is a number, or a function of those of the kernel's parameters that it names.
    ``benchmarks/kernel_costs.py`` compares the declarations with measurements.
    """

    def register_estimates(function: Function) -> Function:
        _row_costs[function] = _bind_estimate(microseconds, function)
        _row_fractions[function] = _bind_estimate(fraction, function)
        return function

    return register_estimates


def _bind_estimate(estimate: _Estimate, function: Callable[..., Any]) -> Callable[[Any], float]:
    """Return ``estimate`` as a function of the tuple of arguments to ``function``."""
    if not callable(estimate):
        return lambda _: estimate
    names = estimate.__code__.co_varnames[: estimate.__code__.co_argcount]
    indices = [function.__code__.co_varnames.index(name) for name in names]
    return lambda args: estimate(*(args[index] for index in indices))


class Kernel[**Args, Result]:
    """A function that is interpreted or compiled, with the same result.

    The row count is the length of the first argument, which is an array or a (nested) tuple whose
    first item is an array.
    """

    def __init__(self, function: Callable[Args, Result], is_long_running: bool = False) -> None:
        self.function = function
        self._is_long_running = is_long_running
        self._variants: dict[Any, Variant] = {}
        self._dispatcher: Any = None

    def __call__(self, *args: Args.args, **kwargs: Args.kwargs) -> Result:
        arguments = inspect.signature(self.function).bind(*args, **kwargs).args if kwargs else args
        # The dispatcher calls _select_engine itself, for argument types that it has no code for.
        engine = self._dispatcher or self._select_engine(*arguments)
        if self._is_long_running and _count_rows(arguments) >= _MIN_BACKGROUND_ROWS:
            return run_interruptibly(functools.partial(engine, *arguments))
        return engine(*arguments)

    def estimate_cost(self, args: tuple[Any, ...]) -> float:
        """Return the estimated time of an interpreted call."""
        fraction = _row_fractions.get(self.function, lambda _: 1)(args)
        return _INTERPRETED_CALL_COST + fraction * self._estimate_cost_of_all_rows(args)

    def _estimate_cost_of_all_rows(self, args: tuple[Any, ...]) -> float:
        estimate = _row_costs.get(self.function, lambda _: _DEFAULT_MICROSECONDS_PER_ROW)
        return 1e-6 * estimate(args) * _count_rows(args)

    def build_interpreted_function(self, args: tuple[Any, ...]) -> Callable[..., Result]:
        """Return the kernel as a Python function that is specialised to the types of ``args``."""
        function = specialize(self.function, args, _inline_functions, _SUBSTITUTES)

        @np.errstate(all="ignore")  # compiled code does not warn of overflow either
        def run_interpreted(*args: Any) -> Result:
            return function(self.estimate_cost(args) * _LIST_ELEMENTS_PER_SECOND, *args)

        return run_interpreted

    def _select_engine(self, *args: Any) -> Callable[..., Result]:
        """Return the function that runs this call. Load or compile the kernel if that pays off."""
        variant = self._get_variant(args)
        cost = self.estimate_cost(args)
        variant.interpreted_cost += cost
        policy.interpreted_cost += cost
        # A KeyboardInterrupt during numba's import or compilation would corrupt its state.
        if policy.should_load(variant):
            if machine_code := run_interruptibly(lambda: self._load(variant, args)):
                return machine_code
            variant.is_cache_stale = True
        if policy.should_compile(variant, self._estimate_cost_of_all_rows(args)):
            variant.interpreted_cost -= cost
            return run_interruptibly(lambda: self._compile(variant, args))
        if variant.interpreted_function is None:
            variant.interpreted_function = self.build_interpreted_function(args)
            policy.interpreted_variants.add(variant)
        return variant.interpreted_function

    def _get_variant(self, args: tuple[Any, ...]) -> Variant:
        signature = _describe_type(args)
        if signature not in self._variants:
            cache_entry = jit_cache.find_kernel_entry(self.function, signature)
            code_size = sum(len(f.__code__.co_code) for f in _find_callees(self.function))
            compile_cost = _COMPILE_COST_PER_KERNEL + _COMPILE_COST_PER_BYTE * code_size
            self._variants.setdefault(signature, Variant(cache_entry, compile_cost))
        return self._variants[signature]

    def _load(self, variant: Variant, args: tuple[Any, ...]) -> Callable[..., Result] | None:
        with _engine_lock:
            return compiler.load_kernel(self._get_dispatcher(), args, variant.cache_entry)

    def _compile(self, variant: Variant, args: tuple[Any, ...]) -> Callable[..., Result]:
        with _engine_lock:
            policy.has_compiled = True
            callees = _find_callees(self.function) - {self.function}
            return compiler.compile_kernel(
                self._get_dispatcher(), args, callees, variant.cache_entry
            )

    def _get_dispatcher(self) -> Any:
        if self._dispatcher is None:
            self._dispatcher = compiler.create_dispatcher(self.function, self._select_engine)
            policy.has_loaded_numba = True
        return self._dispatcher


def kernel[**Args, Result](function: Callable[Args, Result]) -> Kernel[Args, Result]:
    """Mark a hot loop that Python calls. The compiled function releases the GIL."""
    return Kernel(function)


def long_kernel[**Args, Result](function: Callable[Args, Result]) -> Kernel[Args, Result]:
    """Mark a kernel whose calls can take seconds, so that Ctrl-C does not block on them."""
    return Kernel(function, is_long_running=True)


def _count_rows(args: Any) -> int:
    while isinstance(args, tuple):
        args = args[0]
    return len(args)


def _describe_type(value: Any) -> Any:
    """Return a hashable description of the type of ``value``, with a reproducible ``repr``."""
    if isinstance(value, tuple):
        return (type(value), *map(_describe_type, value))
    if isinstance(value, np.ndarray):
        flags = value.flags
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        return value.dtype.str, value.ndim, layout, flags.writeable
    return _SCALAR_TYPES.get(type(value), type(value))


# numba compiles the same code for these NumPy and Python types.
_SCALAR_TYPES: dict[type, type] = {np.int64: int, np.float64: float, np.bool: bool}


@functools.cache
def _find_callees(function: Callable[..., Any]) -> frozenset[Callable[..., Any]]:
    """Return ``function`` and the inline functions that it calls, directly or indirectly."""
    global_values = (function.__globals__.get(name) for name in function.__code__.co_names)
    callees = (value for value in global_values if inspect.isfunction(value))
    return frozenset({function}.union(*map(_find_callees, _inline_functions.intersection(callees))))
