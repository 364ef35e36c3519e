"""Compare each kernel's ``row_cost`` declaration with its interpreted time.

A ratio between 1/3 and 3 is close enough to select the engine well.
"""

import argparse
import time
import warnings
from collections import defaultdict

import pandas as pd

import geogroup
from geogroup.algorithms.runtime import jit
from geogroup.precompile import generate_calls

MAX_SECONDS_PER_KERNEL = 1.5


def measure_kernels(row_count: int) -> pd.DataFrame:
    """Return the calls, and the measured and estimated seconds, of each interpreted kernel."""
    totals = defaultdict(lambda: {"calls": 0, "measured": 0.0, "estimated": 0.0})

    run_compiled = jit.Kernel.__call__
    interpreted_functions = {}

    def run_and_measure(kernel, *args):
        total = totals[f"{kernel.function.__module__.split('.')[-1]}.{kernel.function.__name__}"]
        if total["measured"] > MAX_SECONDS_PER_KERNEL:
            return run_compiled(kernel, *args)
        variant = id(kernel._get_variant(args))
        if variant not in interpreted_functions:
            interpreted_functions[variant] = kernel.build_interpreted_function(args)
        start_time = time.process_time()
        result = interpreted_functions[variant](*args)
        total["measured"] += time.process_time() - start_time
        total["estimated"] += kernel.estimate_cost(args)
        total["calls"] += 1
        return result

    jit.policy.compile_cost_factor = 0
    jit.Kernel.__call__ = run_and_measure
    for call in generate_calls(row_count):
        call()
    return pd.DataFrame.from_dict(totals, orient="index")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000)
    warnings.simplefilter("ignore")
    geogroup.options.threads = 1
    table = measure_kernels(parser.parse_args().rows)
    table["ratio"] = table["measured"] / table["estimated"]
    print(table.sort_values("ratio").round(3).to_string())
