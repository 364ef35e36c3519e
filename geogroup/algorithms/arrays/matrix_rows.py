"""Operations on entire rows of a matrix, which both engines of a kernel vectorise."""

from typing import Any

import numpy as np

from geogroup.algorithms.runtime.jit import inline_or_call, unsigned


@inline_or_call(lambda matrix: matrix.fill(0))
def clear_matrix(matrix: Any) -> None:
    """Set every element to 0."""
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            matrix[unsigned(row), unsigned(column)] = 0


@inline_or_call(lambda target, i, source, j: target[i].__iadd__(source[j]))
def add_row(target: Any, i: int, source: Any, j: int) -> None:
    """Add row ``j`` of ``source`` to row ``i`` of another matrix."""
    for column in range(target.shape[1]):
        target[unsigned(i), unsigned(column)] += source[unsigned(j), unsigned(column)]


@inline_or_call(lambda counts, rows, i: np.add.at(counts, (rows[i], np.arange(rows.shape[1])), 1))
def increment_columns(counts: Any, rows: Any, i: int) -> None:
    """Add 1 to each column of ``counts``, in the row that is that column's value in ``rows[i]``."""
    for column in range(counts.shape[1]):
        counts[unsigned(rows[unsigned(i), unsigned(column)]), unsigned(column)] += 1


@inline_or_call(lambda sums, values, i: np.add(sums[i], values[i], sums[i + 1]))
def accumulate_row(sums: Any, values: Any, i: int) -> None:
    """Set row ``i + 1`` of ``sums`` to the sum of row ``i`` of ``sums`` and of ``values``."""
    row, next_row = unsigned(i), unsigned(i + 1)
    for column in range(sums.shape[1]):
        sums[next_row, unsigned(column)] = (
            sums[row, unsigned(column)] + values[row, unsigned(column)]
        )


def _subtract_arrays(output: Any, matrix: Any, i: int, j: int) -> Any:
    differences = np.subtract(matrix[i], matrix[j], output[0])
    return differences.item(differences.argmax())


@inline_or_call(_subtract_arrays)
def subtract_rows(output: Any, matrix: Any, i: int, j: int) -> Any:
    """Write row ``i`` minus row ``j`` to the only row of ``output``, and return its maximum."""
    output[0, 0] = matrix[i, 0] - matrix[j, 0]
    maximum = output[0, 0]  # in the array's type, because a wider one would shorten the vectors
    for index in range(matrix.shape[1]):
        column = unsigned(index)
        output[0, column] = matrix[unsigned(i), column] - matrix[unsigned(j), column]
        maximum = max(maximum, output[0, column])
    return maximum
