"""The fastest way for a specialised kernel to access each of its arrays.

In CPython, reading an element takes about 1 unit of time from a list, 3 from a one-dimensional
memoryview, 6 from a two-dimensional one, and 8 from an ndarray, whose scalars are also slow in
arithmetic. So a column with a constant index gets its own view, and an array that the kernel only
reads is copied to a list.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


class ArrayAccess:
    """Generates the source for accesses to the array arguments of one kernel.

    Elements and lengths are accessed through derived variables. So if an array's own variable
    occurs in the source, the array has an alias, through which it may be written.
    """

    def __init__(self) -> None:
        self._arrays: dict[str, tuple[str, int]] = {}  # by variable: its source and its ndim
        self._views: dict[str, tuple[str, str]] = {}  # by variable: its array and its slice
        self._written_arrays: set[str] = set()

    def __contains__(self, value: object) -> bool:
        return isinstance(value, str) and value in self._arrays

    def add_array(self, variable: str, source: str, ndim: int) -> None:
        self._arrays[variable] = (source, ndim)

    def get_ndarray(self, variable: str) -> str:
        """Return the variable of the ndarray itself, for its length or shape."""
        return f"{variable}_ndarray"

    def select_view(self, variable: str, index: Any, is_store: bool) -> tuple[str, Any]:
        """Return a container and an index that select the element ``variable[index]``."""
        indices = index if isinstance(index, tuple) else (index,)
        ndim = self._arrays[variable][1]
        if is_store:
            self._written_arrays.add(variable)
        if len(indices) < ndim:  # a memoryview cannot select a row
            return variable, index
        # A slice instead of the index gives an empty view if the column does not exist.
        if ndim == 2 and type(column := indices[1]) is int and column >= 0:
            view, selection = f"{variable}_column{column}", f"[:, {column}:{column + 1}]"
        elif ndim == 1:
            view, selection = f"{variable}_elements", ""
        else:
            return f"{variable}_matrix", index
        self._views[view] = (variable, selection)
        return view, indices[0]

    def generate_prologue(self, body: str) -> Iterator[str]:
        """Yield the statements that define the variables of ``body``."""
        names = set(re.findall(r"\w+", body))
        written_arrays = self._written_arrays | (names & self._arrays.keys())
        for variable, (source, ndim) in self._arrays.items():
            array = self.get_ndarray(variable)
            yield f"{array} = {source}"
            if variable in names:
                yield f"{variable} = {f'memoryview({array})' if ndim == 1 else array}"
            if f"{variable}_matrix" in names:
                yield f"{variable}_matrix = memoryview({array})"
        yield f"outputs = [{', '.join(map(self.get_ndarray, sorted(written_arrays)))}]"
        for view, (variable, selection) in self._views.items():
            array = self.get_ndarray(variable) + (selection and f"{selection}.reshape(-1)")
            if variable in written_arrays:
                yield f"{view} = memoryview({array})"
            else:
                yield f"{view} = convert_input({array}, outputs, max_list_size)"


def convert_input(array: Any, outputs: Sequence[Any], max_list_size: float) -> Any:
    """Return ``array`` as a list or, if it is too long or overlaps an output, as a memoryview."""
    if len(array) > max_list_size or any(np.may_share_memory(array, other) for other in outputs):
        return memoryview(array)
    return array.tolist()
