"""Array expressions in parallel chunks, whose temporary arrays stay in the CPU cache."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from geogroup.algorithms.runtime.threads import CHUNK_ROWS, run_chunks


def concatenate_chunks(
    function: Callable[[slice], Sequence[Any]], n_rows: int, chunk_rows: int = CHUNK_ROWS
) -> Sequence[Any]:
    """Call ``function`` for slices of ``n_rows`` rows, and concatenate each of its results."""
    if n_rows <= chunk_rows:
        return function(slice(0, n_rows))
    results = {}

    def store_result(rows: slice) -> None:
        results[rows.start] = function(rows)

    run_chunks(store_result, n_rows, chunk_rows)
    fields = zip(*(results[start] for start in sorted(results)), strict=True)
    return [np.concatenate(field) for field in fields]
