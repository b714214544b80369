"""The arguments of a step as an operator takes them: a text, some tensors and some numbers."""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from torch import SymInt, Tensor

from voxlace.torch._compile.building import constant
from voxlace.torch._compile.parts import Part, found


class _Description(NamedTuple):
    fields: tuple[str, ...]
    sizes: tuple[str, ...]
    rest: Mapping[str, Any]


_DESCRIPTIONS: dict[str, _Description] = {}
_KINDS: dict[str, type] = {}


def describe(kind: type, fields: str = "", *, sizes: str = "", **rest: Any) -> None:
    """Lets steps take members of an enumeration, or objects as new ones with these attributes.

    The numbers in `sizes` may differ from call to call, and `rest` are the same for all objects.
    """
    name = f"{kind.__module__}.{kind.__name__}"
    kind._described_as = name  # type: ignore[attr-defined]
    _KINDS[name] = kind
    _DESCRIPTIONS[name] = _Description(tuple(fields.split()), tuple(sizes.split()), rest)


class Planner:
    """It is traced. `rebuilder` undoes its work when the graph runs."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.numbers: list[int] = []

    def plan(self, value: Any, may_vary: bool = False) -> tuple[Any, ...]:
        if isinstance(value, Tensor):
            self.tensors.append(value)
            return ("tensor",)
        if isinstance(value, Part):
            handle, route = (value._handle, "") if value._origin is None else value._origin
            self.tensors.append(handle)
            return "part", route
        if isinstance(value, Enum):
            return "enum", type(value)._described_as, value.name  # type: ignore[attr-defined]
        if isinstance(value, (list, tuple)):
            kind = "list" if isinstance(value, list) else "tuple"
            return kind, *[self.plan(item, may_vary) for item in value]
        if isinstance(value, dict):
            return "dict", *[self.plan(pair) for pair in value.items()]
        if may_vary:
            self.numbers.append(value)
            return ("number",)
        if value is None or isinstance(value, (str, bool, int, float, SymInt)):
            return "constant", constant(value)
        name = type(value)._described_as
        fields, sizes, _ = _DESCRIPTIONS[name]
        fixed = [self.plan(getattr(value, field)) for field in fields]
        return "object", name, *fixed, *[self.plan(getattr(value, size), True) for size in sizes]


Rebuilder: TypeAlias = Callable[[Iterator[Tensor], Iterator[int]], Any]


def rebuilder(plan: tuple[Any, ...]) -> Rebuilder:
    """What makes the planned value again, from the tensors and the numbers."""
    build = _rebuilder(plan)
    if _varies(plan):
        return build
    value = build(iter(()), iter(()))
    return lambda tensors, numbers: value


def _varies(plan: Any) -> bool:
    is_step = isinstance(plan, tuple) and plan[0] != "constant"
    return is_step and (plan[0] in ("tensor", "part", "number") or any(map(_varies, plan[1:])))


def _rebuilder(plan: tuple[Any, ...]) -> Rebuilder:
    match plan:
        case ("tensor",):
            return lambda tensors, numbers: next(tensors)
        case ("number",):
            return lambda tensors, numbers: next(numbers)
        case "part", route:
            return lambda tensors, numbers: found(next(tensors), route)
        case "constant", value:
            return lambda tensors, numbers: value
        case "enum", name, member:
            return lambda tensors, numbers: getattr(_KINDS[name], member)
        case "object", name, *fields:
            return _object_rebuilder(name, [rebuilder(field) for field in fields])
    collect: Any = {"list": list, "tuple": tuple, "dict": dict}[plan[0]]
    items = [rebuilder(item) for item in plan[1:]]
    return lambda tensors, numbers: collect([item(tensors, numbers) for item in items])


def _object_rebuilder(name: str, values: list[Rebuilder]) -> Rebuilder:
    kind, (fields, sizes, rest) = _KINDS[name], _DESCRIPTIONS[name]
    attributes = list(zip(fields + sizes, values, strict=True))

    def rebuild(tensors: Iterator[Tensor], numbers: Iterator[int]) -> Any:
        made: Any = object.__new__(kind)
        state = vars(made)
        state.update(rest)
        for field, value in attributes:
            state[field] = value(tensors, numbers)
        return made

    return rebuild
