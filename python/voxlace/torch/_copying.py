"""A copy of a network that shares no layer with it."""

import gc
from collections.abc import Iterable
from copy import deepcopy
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn


def copy_of(network: nn.Module, copies: dict[int, Any]) -> Any:
    """`deepcopy` shares functions, so a hook or a patched `forward` would run the old layers.

    Here a function that refers to the network is copied too, and refers to the copy.
    `copies` has those that are made already, by the ids of their originals.
    """
    return _Copier(network, copies).moved(network)


class _Copier:
    def __init__(self, network: nn.Module, copies: dict[int, Any]) -> None:
        self._parts = set(map(id, [*network.modules(), *network.parameters(), *network.buffers()]))
        self._moved: dict[int, Any] = {}
        self._memo = dict(copies)
        for value in (value for part in network.modules() for value in vars(part).values()):
            if isinstance(value, ModuleType):  # It cannot be copied, and need not be.
                self._memo[id(value)] = value
            elif isinstance(value, Tensor) and not value.is_leaf:  # As pruning leaves a weight.
                self._memo[id(value)] = value.detach().clone()

    def moved(self, value: Any) -> Any:
        """`value` itself, unless it leads to a part of the network."""
        if id(value) in self._moved or not self._leads_to_a_part(value):
            return self._moved.get(id(value), value)
        match value:
            case MethodType():
                return MethodType(self.moved(value.__func__), self.moved(value.__self__))
            case partial():
                named = {name: self.moved(each) for name, each in value.keywords.items()}
                return partial(self.moved(value.func), *map(self.moved, value.args), **named)
            case tuple():
                return tuple.__new__(type(value), map(self.moved, value))
            case CellType():
                cell = self._moved[id(value)] = CellType()
                cell.cell_contents = self.moved(value.cell_contents)
                return cell
            case FunctionType():
                return self._function(value)
        clone = self._moved[id(value)] = deepcopy(value, self._memo)
        if isinstance(value, nn.Module):
            self._mend(
                vars(clone), [item for item in vars(value).items() if item[0] in vars(clone)]
            )
        elif isinstance(value, dict):
            self._mend(clone, zip(list(clone), value.values(), strict=True))
        elif isinstance(value, list):
            self._mend(clone, enumerate(value))
        return clone

    def _function(self, function: FunctionType) -> FunctionType:
        named = _globals_of(function)
        scope = function.__globals__
        if any(map(self._leads_to_a_part, named.values())):
            scope = dict(scope)
        cells = tuple(map(self.moved, function.__closure__ or ()))
        clone = self._moved[id(function)] = FunctionType(function.__code__, scope, closure=cells)
        clone.__defaults__ = self.moved(function.__defaults__)
        clone.__kwdefaults__ = self.moved(function.__kwdefaults__)
        self._mend(scope, named.items())
        return clone

    def _mend(self, container: Any, originals: Iterable[tuple[Any, Any]]) -> None:
        for key, original in originals:
            if (moved := self.moved(original)) is not original:
                container[key] = moved

    def _leads_to_a_part(self, start: Any) -> bool:
        seen, waiting = set(), [start]
        while waiting:
            value = waiting.pop()
            if id(value) in self._parts:
                return True
            if id(value) not in seen:
                seen.add(id(value))
                waiting += _held_by(value)
        return False


def _held_by(value: Any) -> Iterable[Any]:
    match value:
        case FunctionType():
            defaults = value.__defaults__, value.__kwdefaults__
            return *(value.__closure__ or ()), *defaults, *_globals_of(value).values()
        case nn.Module():
            return vars(value).values()
        case dict():
            return value.values()
        case MethodType():
            return value.__func__, value.__self__
        case CellType() | partial() | list() | tuple():
            return gc.get_referents(value)
    return ()


def _globals_of(function: FunctionType) -> dict[str, Any]:
    codes, scope = [function.__code__], function.__globals__
    for code in codes:
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
    return {name: scope[name] for code in codes for name in code.co_names if name in scope}
