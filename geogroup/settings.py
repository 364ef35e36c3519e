"""The global settings, exported as ``geogroup.options``."""

import numbers
from dataclasses import dataclass
from typing import Any

from geogroup.errors import InputError


@dataclass(slots=True)
class Options:
    """Settings that apply to all calls in the process.

    Attributes
    ----------
    progress : bool
        Whether a call shows a progress bar on standard error after two seconds. The bar appears
        in a terminal or a notebook, and never in a file or a pipe.
    threads : int or None
        The maximum number of threads per call. None uses all cores available to the process.
    background_compile : bool
        Whether the first clustering call in a notebook or at a prompt starts a process of low
        priority that compiles the kernels ahead of their use. It is never started by a script.
    """

    progress: bool = True
    threads: int | None = None
    background_compile: bool = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("progress", "background_compile") and not isinstance(value, bool):
            raise InputError(f"options.{name}={value!r} is not a boolean. Use True or False.")
        is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
        is_positive_integer = is_integer and int(value) >= 1
        if name == "threads" and not (value is None or is_positive_integer):
            raise InputError(
                f"options.threads={value!r} is invalid. Use an integer of at least 1, or None for "
                "all cores."
            )
        object.__setattr__(self, name, value)


options = Options()
