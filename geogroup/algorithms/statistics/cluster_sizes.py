"""The size of the largest DBSCAN cluster in each of many simulated layers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from geogroup.algorithms.arrays.groups import select_representative_rows, sum_by_group
from geogroup.algorithms.arrays.types import Coords, FloatArray
from geogroup.algorithms.density.dbscan import run_dbscan
from geogroup.algorithms.neighbors.tree import Times, build_space_time_tree, build_tree
from geogroup.algorithms.runtime.policy import expected_repeats
from geogroup.algorithms.runtime.threads import CHUNK_ROWS, is_single_threaded, run_chunks
from geogroup.algorithms.statistics.monte_carlo import create_generator


class SimulatedRows(NamedTuple):
    """The concatenated rows of several simulations, which have equal row counts."""

    coords: Coords
    weights: FloatArray | None
    times: Times | None


class DbscanOptions(NamedTuple):
    """The parameters with which each simulation is clustered."""

    radius: float
    min_weight: float
    border: bool


def simulate_max_sizes(
    draw_rows: Callable[[np.random.Generator, int], SimulatedRows],
    row_count: int,
    options: DbscanOptions,
    n_simulations: int,
    seed: int,
) -> FloatArray:
    """Return the row count or total weight of each simulation's largest cluster, or 0.

    ``draw_rows`` takes a number of simulations, each of ``row_count`` rows.
    """
    max_sizes = np.zeros(n_simulations)
    batch_size = min(max(CHUNK_ROWS // row_count, 1), n_simulations)

    def simulate_batch(batch: slice) -> None:
        with is_single_threaded.set(True), expected_repeats.set(n_simulations / batch_size):
            rows = draw_rows(create_generator(seed, batch.start), batch.stop - batch.start)
            _update_max_sizes(rows, row_count, options, max_sizes[batch])

    run_chunks(simulate_batch, n_simulations, batch_size)
    return max_sizes


def _update_max_sizes(
    rows: SimulatedRows, row_count: int, options: DbscanOptions, max_sizes: FloatArray
) -> None:
    """Cluster the simulations in one call, side by side, which amortises the call's overhead."""
    x, *other_axes = rows.coords
    offsets = (np.ptp(x) + 2 * options.radius) * np.arange(len(max_sizes))
    x = (x.reshape(-1, row_count) + offsets[:, None]).ravel()
    # Points that are exactly eps apart stay neighbours, although the offsets round them.
    radius = options.radius + 2 * float(np.spacing(abs(x[0]) + 2 * offsets[-1]))
    coords = (x, *other_axes)
    if rows.times is None:
        tree = build_tree(coords)
    else:
        tree = build_space_time_tree(coords, rows.times, radius)
    codes, _ = run_dbscan(tree, radius, options.min_weight, rows.weights, options.border, coords)
    cluster_count = int(codes.max()) + 1
    simulations = select_representative_rows(codes, cluster_count) // row_count
    np.maximum.at(max_sizes, simulations, sum_by_group(codes, cluster_count, rows.weights))
