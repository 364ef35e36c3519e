"""Every kernel gives the same result when it is interpreted as when it is compiled."""

import importlib
import pkgutil
from collections import Counter

import numpy as np
import pytest

import geogroup
from geogroup import algorithms
from geogroup.algorithms.runtime.jit import Kernel
from geogroup.precompile import generate_calls

# The estimated time after which a kernel's further calls are not compared.
MAX_SECONDS_PER_KERNEL = 0.1


def list_kernels():
    modules = pkgutil.walk_packages(algorithms.__path__, f"{algorithms.__name__}.")
    values = [v for module in modules for v in vars(importlib.import_module(module.name)).values()]
    return {value for value in values if isinstance(value, Kernel)}


def list_writable_arrays(value):
    if isinstance(value, tuple):
        return [array for item in value for array in list_writable_arrays(item)]
    return [value] if isinstance(value, np.ndarray) and value.flags.writeable else []


def compare_engines(kernel, run_compiled, args):
    """Run the kernel both ways from the same state. Return the compiled result."""
    arrays = list_writable_arrays(args)
    initial_values = [array.copy() for array in arrays]
    interpreted_result = kernel.build_interpreted_function(args)(*args)
    interpreted_values = [array.copy() for array in arrays]
    for array, values in zip(arrays, initial_values, strict=True):
        array[...] = values
    compiled_result = run_compiled(kernel, *args)
    np.testing.assert_equal(
        (interpreted_result, interpreted_values),
        (compiled_result, arrays),
        err_msg=kernel.function.__name__,
    )
    return compiled_result


@pytest.mark.filterwarnings("ignore::geogroup.GeogroupWarning")
def test_precompiled_calls_run_every_kernel_with_equal_results_in_both_engines(monkeypatch):
    compared_seconds = Counter()
    run_compiled = Kernel.__call__

    def run_kernel(kernel, *args):
        variant = kernel, id(kernel._get_variant(args))
        if compared_seconds[variant] > MAX_SECONDS_PER_KERNEL:
            return run_compiled(kernel, *args)
        compared_seconds[variant] += kernel.estimate_cost(args) + MAX_SECONDS_PER_KERNEL / 3
        return compare_engines(kernel, run_compiled, args)

    monkeypatch.setattr(geogroup.options, "threads", 1)
    monkeypatch.setattr(Kernel, "__call__", run_kernel)
    for call in generate_calls(1500):
        call()
    unused_kernels = list_kernels() - {kernel for kernel, _ in compared_seconds}
    assert not unused_kernels, [kernel.function.__name__ for kernel in unused_kernels]
