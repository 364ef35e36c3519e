"""Compile kernels, and store and load their machine code. Only this module imports numba."""

import functools
import pickle
from collections.abc import Callable, Iterable
from typing import Any

import numba
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from geogroup.algorithms.runtime.jit_cache import CacheEntry
from geogroup.progress import is_compiling

# Disabling numba's runtime (NRT) removes reference counting, on which threads would contend.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def create_dispatcher(
    function: Callable[..., Any], select_engine: Callable[..., Callable[..., Any]]
) -> Any:
    """Return a dispatcher that, for new argument types, runs ``select_engine(*args)(*args)``."""
    dispatcher = numba.njit(function, nogil=True, **_OPTIONS)
    dispatcher._compile_for_args = select_engine
    return dispatcher


def load_kernel(
    dispatcher: Any, args: tuple[Any, ...], cache_entry: CacheEntry
) -> Callable[..., Any] | None:
    """Add the cached code for ``args`` to ``dispatcher``, and return it. None if there is none.

    Unlike numba's own cache, this does not import the compiler's registries, which takes 0.5 s.
    """
    argument_types = tuple(map(numba.typeof, args))
    if argument_types not in dispatcher.overloads:
        payload = cache_entry.read_machine_code(_describe_target(dispatcher, argument_types))
        if payload is None:
            return None
        with global_compiler_lock:
            if b"NRT_" in payload:  # an unresolved symbol would abort the process
                rtsys.initialize(dispatcher.targetctx)
            result = CompileResult._rebuild(dispatcher.targetctx, *pickle.loads(payload))
            dispatcher.add_overload(result)
    return dispatcher.overloads[argument_types].entry_point


def compile_kernel(
    dispatcher: Any,
    args: tuple[Any, ...],
    inline_functions: Iterable[Callable[..., Any]],
    cache_entry: CacheEntry,
) -> Callable[..., Any]:
    """Compile ``dispatcher`` for the types of ``args``, cache the code, and return it."""
    argument_types = tuple(map(numba.typeof, args))
    if argument_types not in dispatcher.overloads:
        for function in inline_functions:
            _register_inline_function(function)
        is_compiling.set()
        try:
            dispatcher.compile(argument_types)
        finally:
            is_compiling.clear()
        with global_compiler_lock:
            result = dispatcher.overloads[argument_types]
            if not result.library.has_dynamic_globals:  # addresses that are valid in one process
                payload = numba.core.serialize.dumps(result._reduce())
                target = _describe_target(dispatcher, argument_types)
                cache_entry.write_machine_code(target, payload)
    return dispatcher.overloads[argument_types].entry_point


@functools.cache
def _register_inline_function(function: Callable[..., Any]) -> None:
    register_jitable(forceinline=True, **_OPTIONS)(function)


def _describe_target(dispatcher: Any, argument_types: tuple[Any, ...]) -> str:
    """Return all that the machine code depends on, apart from the key of its cache entry."""
    processor = dispatcher.targetctx.codegen().magic_tuple()
    return repr((argument_types, processor, numba.config.BOUNDSCHECK, int(numba.config.OPT)))
