"""Time every call on edge-case layers of several sizes, and list the slowest cases. Linux only.

Each measurement is appended to a CSV file. Measurements that the file already has are skipped.
"""

import argparse
import itertools
import math
import multiprocessing
import re
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import layers
import matplotlib
import pandas as pd
from calls import CALLS, COLUMN_CALLS, RECIPES, Case
from measure import measure_call

import geogroup
from geogroup.algorithms.runtime import jit

KEY_COLUMNS = ["call", "shape", "crs"]
CSV_COLUMNS = [*KEY_COLUMNS, "rows", "seconds", "megabytes", "note"]
QUADRATIC_CALLS = ("average", "silhouette", "distances")
RECIPE_PREFIX = "recipe "
MAX_RECIPE_ROWS = 20_000
MAX_QUADRATIC_ROWS = 200_000

type Call = Callable[[Case], Any]


class Measurement(NamedTuple):
    """The last three of ``CSV_COLUMNS``."""

    seconds: float
    megabytes: float
    note: str = ""


def precompute_inputs(case: Case, call: Call) -> None:
    """Evaluate the cached properties of ``case`` that ``call`` uses, so that they are not timed."""
    closure_values = [cell.cell_contents for cell in call.__closure__ or ()]
    for name in Case.CACHED_INPUTS:
        if name in call.__code__.co_names or name in closure_values:
            getattr(case, name)


def measure_calls(case: Case, calls: dict[str, Call], connection: Connection) -> None:
    """Send a ``Measurement`` for each call. This runs in a forked process."""
    case.layer.geometry.copy()  # triggers the copy-on-write page faults before any measurement
    max_repeats = 2 if len(case.layer) < 1e5 else 1
    for call in calls.values():
        try:
            precompute_inputs(case, call)
            # The comparison discards the result, which would otherwise stay in memory.
            run = measure_call(lambda call=call: call(case) is None, max_repeats, min)
            connection.send(Measurement(run.seconds, run.megabytes))
        except Exception as error:
            note = f"{type(error).__name__}: {error}"[:120]
            connection.send(Measurement(math.nan, math.nan, note))


def generate_measurements(
    case: Case, calls: dict[str, Call], timeout: float
) -> Iterator[tuple[str, Measurement]]:
    """Yield each call's name and measurement. After a timeout, a new process runs the rest."""
    pending = dict(calls)
    while pending:
        parent_connection, child_connection = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=measure_calls, args=(case, pending, child_connection)
        )
        process.start()
        for name in list(pending):
            del pending[name]
            if not parent_connection.poll(timeout):
                note = "stopped" if process.is_alive() else "died"
                yield name, Measurement(timeout, math.nan, note)
                break
            yield name, parent_connection.recv()
        process.kill()


def compile_kernels(calls: list[Call]) -> None:
    """Compile or load the kernels, so that forked processes inherit them."""
    jit.policy.compile_cost_factor = 0
    for is_lonlat, call in itertools.product((False, True), calls):
        call(Case(layers.make_edge_case("streets", 2500, is_lonlat), is_globe=False))


def is_applicable(name: str, shape: str, crs: str, row_count: int) -> bool:
    """Return whether the call ``name`` is measured on this layer."""
    if name.startswith(RECIPE_PREFIX) and (row_count > MAX_RECIPE_ROWS or crs == "lonlat"):
        return False
    if name in QUADRATIC_CALLS and row_count > MAX_QUADRATIC_ROWS:
        return False
    depends_on_location = name.removeprefix(RECIPE_PREFIX) in CALLS
    return depends_on_location or (shape, crs) == ("streets", "projected")


def compute_growth(values: pd.DataFrame, min_denominator: float) -> pd.Series:
    """Return the ratio of each value to that for a tenth of the rows. Columns are row counts."""
    ratios = {
        row_count: values[row_count] / values[row_count // 10].clip(lower=min_denominator)
        for row_count in values.columns
        if row_count // 10 in values.columns
    }
    return pd.DataFrame(ratios).stack()


def print_rankings(measurements: pd.DataFrame) -> None:
    """Print the 12 worst calls by each criterion, and the counts of errors and timeouts."""
    seconds = measurements.pivot_table("seconds", KEY_COLUMNS, "rows")
    megabytes = measurements.pivot_table("megabytes", KEY_COLUMNS, "rows")
    is_recipe = seconds.index.get_level_values("call").str.startswith(RECIPE_PREFIX)
    recipe_seconds = seconds[is_recipe].rename(
        lambda name: name.removeprefix(RECIPE_PREFIX), level="call"
    )
    geogroup_seconds = seconds[~is_recipe]
    linear_seconds = geogroup_seconds.drop(list(QUADRATIC_CALLS), errors="ignore")
    linear_megabytes = megabytes.reindex_like(linear_seconds)

    rankings = {
        "Time relative to a tenth of the rows (counted as at least 0.02 s)": compute_growth(
            linear_seconds, 0.02
        ),
        "Memory relative to a tenth of the rows (counted as at least 10 MB)": compute_growth(
            linear_megabytes, 10
        ),
        "Time relative to the recipe": (geogroup_seconds / recipe_seconds).stack(),
    }
    for row_count in seconds.columns:
        rankings[f"Seconds at {row_count:,} rows"] = linear_seconds[row_count]
    for title, values in rankings.items():
        worst = values.dropna().sort_values(ascending=False).groupby(level=0, sort=False).head(1)
        print(f"\n{title}\n{worst.head(12).round(2).to_string()}")
    print("\n", measurements.dropna(subset="note").groupby(["call", "note"]).size().to_string())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rows", nargs="*", type=int, default=[200, 20_000, 200_000, 2_000_000])
    parser.add_argument(
        "--shapes", nargs="+", choices=layers.EDGE_CASE_NAMES, default=layers.EDGE_CASE_NAMES
    )
    parser.add_argument("--crs", nargs="+", default=["projected", "lonlat"])
    parser.add_argument("--calls", default="", help="a regular expression for the calls' names")
    parser.add_argument(
        "--most-seconds", dest="timeout", type=float, default=60, help="the timeout of each call"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    matplotlib.use("Agg")
    warnings.simplefilter("ignore")
    geogroup.options.progress = False

    recipes = {RECIPE_PREFIX + name: call for name, call in RECIPES.items()}
    selected_calls = {
        name: call
        for name, call in (CALLS | COLUMN_CALLS | recipes).items()
        if re.search(arguments.calls, name)
    }
    if not arguments.file.exists():
        pd.DataFrame(columns=CSV_COLUMNS).to_csv(arguments.file, index=False)
    completed = set(pd.read_csv(arguments.file)[[*KEY_COLUMNS, "rows"]].itertuples(index=False))
    if arguments.rows:
        compile_kernels([call for name, call in selected_calls.items() if name not in recipes])
    for row_count, shape, crs in itertools.product(arguments.rows, arguments.shapes, arguments.crs):
        calls = {
            name: call
            for name, call in selected_calls.items()
            if (name, shape, crs, row_count) not in completed
            and is_applicable(name, shape, crs, row_count)
        }
        if not calls:
            continue
        layer = layers.make_edge_case(shape, row_count, is_lonlat=crs == "lonlat")
        case = Case(layer, is_globe=shape == "globe")
        for name, measurement in generate_measurements(case, calls, arguments.timeout):
            row = pd.DataFrame([(name, shape, crs, row_count, *measurement)])
            row.to_csv(arguments.file, mode="a", header=False, index=False)
    print_rankings(pd.read_csv(arguments.file))


if __name__ == "__main__":
    main()
