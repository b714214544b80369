"""Checks of the arguments that Python reads before C++ could."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any


def as_integer(value: Any, name: str) -> int:
    """Takes what the bindings do: an integer of any library, but no bool and no float."""
    try:
        if not isinstance(value, bool):
            return value if isinstance(value, int) else operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"[{name}] needs an integer, but got {value!r}")


def as_positive(value: Any, name: str) -> int:
    integer = as_integer(value, name)
    if integer < 1:
        raise ValueError(f"[{name}] must be at least 1, but is {integer}")
    return integer


def as_names(names: Sequence[str], name: str) -> list[str]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        listed = list(names)
        if all(isinstance(each, str) for each in listed):
            return listed
    raise TypeError(f"[{name}] needs a sequence of names, but is {names!r}")


def blame(error: Exception, step: str, call: str) -> None:
    """Makes an error that names an inner `step` name the user's `call` instead."""
    if str(error).startswith(f"[{step}]"):
        error.args = (str(error).replace(step, call, 1),)
