"""A specialised function equals the original, which CPython runs on NumPy arrays."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from geogroup.algorithms.runtime import jit


class Pair(NamedTuple):
    values: np.ndarray
    scale: float | None


@jit.inline
def increment_first(values):
    values[0] += 1
    return values[0]


@jit.inline
def find_first_above(matrix, threshold):
    for row in range(len(matrix)):
        for column in range(matrix.shape[1]):
            if matrix[row, column] > threshold:
                return row, column
    return -1, -1


@jit.inline
def apply_scale(value, scale):
    if scale is None:
        return value
    value *= scale
    return value


def evaluate_operands_in_order(values, matrix):
    values[1] = values[0] * 10 + increment_first(values) + values[0]
    values[0] += increment_first(values)
    return min(values[0], increment_first(values))


def short_circuit_calls(values, matrix):
    for index in range(len(values)):
        if values[index] > 0.5 and increment_first(values) > 2:
            matrix[index, 0] = increment_first(values) if index & 1 else -1.0
    while increment_first(values) < 20 or values[1] < -1:
        matrix[0, 1] += 1


def return_from_nested_loops(values, matrix):
    total = 0
    for index in range(len(values)):
        row, column = find_first_above(matrix, values[index] + 0.3)
        total = 7 * total + 3 * row + column
    return total


def swap_variables_and_elements(values, matrix):
    first, second = values[0], values[1]
    pair = (first, second)
    for axis in range(3):
        first, second = second, first + axis
        pair = (pair[1], pair[0] + 1)
        values[axis], matrix[axis, axis] = matrix[axis, axis], values[axis]
    return first, second, pair


def keep_reassigned_parameters_local(values, matrix):
    value = values[2]
    pair, other = Pair(values, 3.0), Pair(values, None)
    return apply_scale(value, pair.scale) + value + apply_scale(value, other.scale)


def follow_ieee_754(values, matrix):
    zero = values[0] * 0
    huge = 1e200 + zero
    return 1 / zero, 1 / -zero, zero / zero, huge**2, np.sqrt(zero - 1), np.floor(zero - math.inf)


def copy_previous_element(source, target):
    for index in range(1, len(source)):
        target[index] = source[index - 1] + 1


def interpret(function, *args):
    """Run the specialised function with every input array copied to a list."""
    kernel = jit.kernel(jit.row_cost(1e6)(function))
    return kernel.build_interpreted_function(args)(*args)


@pytest.mark.parametrize(
    "function",
    [
        evaluate_operands_in_order,
        short_circuit_calls,
        return_from_nested_loops,
        swap_variables_and_elements,
        keep_reassigned_parameters_local,
        follow_ieee_754,
    ],
)
def test_result_and_outputs_equal_those_of_the_original(function):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        expected_args = rng.random(8), rng.random((8, 3))
        actual_args = tuple(array.copy() for array in expected_args)
        with np.errstate(all="ignore"):
            expected = function(*expected_args)
        actual = interpret(function, *actual_args)
        np.testing.assert_equal((actual, actual_args), (expected, expected_args))


def test_input_that_shares_memory_with_an_output_is_not_copied():
    values = np.zeros(5)
    interpret(copy_previous_element, values[:], values)
    assert values.tolist() == [0, 1, 2, 3, 4]


def build_list(values):
    return [value + 1 for value in values]


def test_unsupported_syntax_is_named():
    with pytest.raises(NotImplementedError, match="cannot contain `.value"):
        interpret(build_list, np.zeros(3))
