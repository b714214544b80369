"""Which rule stands for which function. Each gets values of the graph for the function's tensors,
and for the numbers that depend on the input.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from voxlace.torch._export import arrays
from voxlace.torch._export.graph import Dim, Value

Rule = TypeVar("Rule", bound=Callable[..., Any])

RULES: dict[str, Callable[..., Any]] = {}
"""For PyTorch. One takes the function's arguments, and returns a value for each tensor."""

CALLS: dict[str, Callable[..., Any]] = {}
"""For C++. One takes the call's real result and then its arguments. It returns that result with
values for its tensors and sizes, and with `natives` for its objects of C++."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Without names, the rule has that of its function, less any underscores at the ends."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names or [function.__name__.strip("_")], function))
        return function

    return register


def call_rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        CALLS.update(dict.fromkeys(names, function))
        return function

    return register


def axis_of(x: Value, dim: int) -> int:
    return dim % max(x.rank, 1)


def as_dim(x: Any) -> Dim:
    """PyTorch takes a tensor of one integer for a size."""
    if not isinstance(x, Value):
        return int(x)
    return int(x.constant) if x.constant is not None else arrays.reshape(x, [])


def as_dims(given: Sequence[Any]) -> list[Dim]:
    """Sizes come one by one, or in a sequence."""
    is_listed = len(given) == 1 and isinstance(given[0], Sequence)
    return [as_dim(x) for x in (given[0] if is_listed else given)]
