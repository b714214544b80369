"""A case is an operator's call and its baselines.

Each is a function whose parameters name its inputs, which are the attributes of `Inputs`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

Call = Callable[..., Any]


class Timed(partial[Any]):
    """A function that returns this has only prepared: this is the call to time."""


class Untimed(partial[Any]):
    """A call that returns this has finished: this puts its result in the form that is checked."""


@dataclass(frozen=True)
class Case:
    """An interface is held to its own framework's baseline, or to the first that the case has."""

    ours: Call
    torch: Call | None = None
    numpy: Call | None = None
    jax: Call | None = None
    # The interfaces that do not have the operator.
    without: Collection[str] = ()
    # The largest error, as a share of the baseline's largest value.
    tolerance: float = 1e-4

    def baseline(self, framework: str) -> str:
        return next(name for name in (framework, "torch", "numpy") if getattr(self, name))


# For `without`: a model file holds layers and arrays, and `jit` needs sizes that are known.
MODEL, JIT = ("model",), ("jax",)
