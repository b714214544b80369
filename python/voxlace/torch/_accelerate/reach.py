"""The Python state that a network's code can reach, by the names that this code uses.

If a recording changes any of it, the network has a side effect. If any of it changes later, the
graph is stale.
"""

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from enum import Enum
from functools import _lru_cache_wrapper, partial
from itertools import chain, repeat
from operator import is_
from threading import local
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
)
from typing import Any, NamedTuple
from weakref import ReferenceType

import numpy as np
import torch
from torch import Tensor, nn

from voxlace import _core
from voxlace.torch._export.location import Refusal
from voxlace.torch._modes import GLOBAL_HOOKS

LIBRARIES = ("torch", "numpy", "voxlace")
TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
BACKWARD_TABLES = ("_backward_hooks", "_backward_pre_hooks")

_ABSENT = object()
_MOST_ENTRIES = 100_000
_MOST_BYTES = 1 << 16
_IMMUTABLE = NoneType, int, float, complex, str, bytes, Enum, torch.dtype, torch.device
_BY_ANY_NAME = frozenset({"getattr", "vars", "__dict__", "attrgetter"})


class Variable(NamedTuple):
    """A piece of state that is no dict, list or entry."""

    read: Callable[[], Any]
    is_same: Callable[[Any, Any], bool]
    write: Callable[[Any], Any]


class Guard:
    """Tells whether the state is as it was when this was made."""

    __slots__ = ("_containers", "_contents", "_entries", "_instances", "_types", "_variables")

    def __init__(
        self,
        containers: Iterable[Any],
        instances: Iterable[Any] = (),
        entries: Iterable[tuple[Mapping[str, Any], str]] = (),
        variables: Iterable[Variable] = (),
    ) -> None:
        self._containers, self._instances = [*containers], [*instances]
        self._contents = [*map(_contents_of, self._containers)]
        self._types = [*map(type, self._instances)]
        self._entries = [(scope.get, name, scope.get(name, _ABSENT)) for scope, name in entries]
        self._variables = [(each, each.read()) for each in variables]

    def holds(self) -> bool:
        if not _core.still_hold(self._containers, self._contents):
            return False
        for get, name, value in self._entries:
            if get(name, _ABSENT) is not value:
                return False
        return [*map(type, self._instances)] == self._types and all(
            each.is_same(each.read(), value) for each, value in self._variables
        )


class Reach:
    def __init__(self, module: nn.Module, trains: bool) -> None:
        self._names = {*TABLES, *(BACKWARD_TABLES if trains else ()), "forward"}
        self._of_pytorch = vars(nn.Module()).keys() - self._names
        self._users_names: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._size = 0
        self._containers: list[tuple[Any, tuple[Any, ...], str]] = []
        self._entries: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        self._variables: list[tuple[Variable, Any, str]] = []
        self._generators: list[tuple[Variable, Any, str]] = []
        self._instances: list[Any] = []
        self._attributes: list[dict[str, Any]] = []
        self._scopes: list[Any] = []  # Those that are watched name by name.
        self._visit([(module, "the network"), *zip(GLOBAL_HOOKS, repeat("hooks"))])

    def add_names(self, names: Iterable[str], is_users: bool) -> None:
        """Those that a function uses, before it runs."""
        new = set(names) - self._names
        own = set(names) - self._users_names if is_users else set()
        self._names |= new
        self._users_names |= own
        found: list[tuple[Any, str]] = []
        for table in self._attributes if new or own else ():
            found += self._named(table, self._names if own & _BY_ANY_NAME else new)
        for scope in self._scopes if own else ():
            found += self._watched(scope, own)
        if "random" in own:
            found.append((np.random.mtrand._rand, "NumPy's random state"))
        self._visit(found)

    def add_globals(self, scope: dict[str, Any], names: Iterable[str]) -> None:
        self._visit(self._watched(scope, names))

    def add_modules(self, modules: Iterable[ModuleType]) -> None:
        self._visit([(module, module.__name__) for module in modules])

    def undo(self) -> list[str]:
        """Puts back what has changed since it was found, and names it."""
        changed = []
        for container, contents, name in self._containers:
            if not _core.still_hold([container], [contents]):
                changed += self._put_back(container, contents, name)
        for scope, name, value in self._entries.values():
            if _table_of(scope).get(name, _ABSENT) is not value:
                changed.append(name)
                delattr(scope, name) if value is _ABSENT else setattr(scope, name, value)
        for variable, value, name in self._variables + self._generators:
            if not variable.is_same(variable.read(), value):
                changed.append(name)
                variable.write(value)
        return changed

    def guard(self) -> Guard:
        entries = ((_table_of(scope), name) for scope, name, _ in self._entries.values())
        return Guard(
            (container for container, _, _ in self._containers),
            self._instances,
            ((table, name) for table, name in entries if name in table or name == "forward"),
            (variable for variable, _, _ in self._variables),
        )

    def _put_back(self, container: Any, contents: tuple[Any, ...], name: str) -> list[str]:
        if isinstance(container, list):
            container[:] = contents
            return [name]
        before = dict(zip(contents[::2], contents[1::2], strict=True))
        keys = [
            k
            for k in before | container
            if before.get(k, _ABSENT) is not dict.get(container, k, _ABSENT)
        ]
        if (
            "_modules" in before and "setattr" not in self._users_names
        ):  # voxlace's layers keep plans.
            keys = [
                key for key in keys if key[0] != "_" or key in self._users_names or key in TABLES
            ]
        for key in keys:
            if key in before:
                container[key] = before[key]
            else:
                del container[key]
        return [name or key for key in keys]

    def _named(self, table: dict[str, Any], names: set[str]) -> list[tuple[Any, str]]:
        chosen = table.keys() & names
        if self._users_names & _BY_ANY_NAME:
            chosen |= {name for name in table if name[0] != "_"}
        if "_modules" in table:
            chosen -= self._of_pytorch
        return [(table[name], name) for name in chosen]

    def _watched(self, scope: Any, names: Iterable[str]) -> list[tuple[Any, str]]:
        """`scope` is a function's globals, or an object of which only these attributes matter."""
        table, found = _table_of(scope), []
        for name in names:
            if (id(scope), name) not in self._entries:
                value = table.get(name, _ABSENT)
                owner = _Globals(scope) if isinstance(scope, dict) else scope
                self._entries[id(scope), name] = owner, name, value
                found.append((value, name))
        return found

    def _visit(self, waiting: list[tuple[Any, str]]) -> None:
        while waiting:
            x, name = waiting.pop()
            if x is not _ABSENT and not isinstance(x, _IMMUTABLE) and id(x) not in self._seen:
                self._seen[id(x)] = x
                held = [(each, name) for each in self._held_by(x, name)]
                self._size += len(held)
                if self._size > _MOST_ENTRIES:
                    raise Refusal(f"it can reach too much Python state, by way of {name!r}")
                waiting += held + self._attributes_of(x)

    def _held_by(self, x: Any, name: str) -> Iterable[Any]:
        """Starts to watch what `x` holds in other ways than as attributes."""
        match x:
            case dict() | list():
                self._containers.append((x, contents := _contents_of(x), name))
                return contents
            case tuple() | frozenset():
                return x
            case set() | deque():
                self._watch(Variable(partial(copy, x), _has_same_items, partial(_refill, x)), name)
                return x
            case np.ndarray():
                if x.nbytes > _MOST_BYTES or x.dtype.hasobject:
                    raise Refusal(f"it can read {name!r}, a NumPy array that is too large to watch")
                self._watch(Variable(x.copy, _has_same_bytes, partial(np.copyto, x)), name)
            case np.random.Generator() | np.random.RandomState():
                source: Any = x.bit_generator if isinstance(x, np.random.Generator) else x
                state = Variable(source.__getstate__, _has_same_repr, source.__setstate__)
                self._generators.append((state, state.read(), name))
            case CellType():
                return self._watch_attribute(x, "cell_contents", name)
            case FunctionType():
                return *(x.__closure__ or ()), x.__defaults__, x.__kwdefaults__
            case MethodType():
                return x.__self__, x.__func__
            case BuiltinMethodType():
                return (x.__self__,)
            case partial():
                return x.func, x.args, x.keywords
            case staticmethod() | classmethod():
                return (x.__func__,)
            case property():
                return (x.fget,)
            case ReferenceType():
                return (x(),)
            case MappingProxyType():
                return x.values()
            case _lru_cache_wrapper():
                return gc.get_referents(x)
            case ContextVar() | local():
                raise Refusal(f"it can read {name!r}, which each thread has for itself")
            case type():
                return x.__mro__[1:-1]
            case Iterator() if not hasattr(x, "fileno"):
                raise Refusal(f"it can advance the iterator {name!r}")
        return ()

    def _attributes_of(self, x: Any) -> list[tuple[Any, str]]:
        kind = type(x)
        if isinstance(x, type | ModuleType) and _is_librarys(x):
            return (
                self._watched(x, ["forward"])
                if isinstance(x, type) and issubclass(x, nn.Module)
                else []
            )
        if isinstance(x, Tensor | FunctionType):
            found = [(each, name) for name, each in vars(x).items() if name == "__wrapped__"]
            if any(name[0] != "_" for name in vars(x)):
                self._containers.append((vars(x), _contents_of(vars(x)), ""))
                found += [(each, name) for name, each in vars(x).items() if name[0] != "_"]
            return found
        if isinstance(x, type | ModuleType):
            self._scopes.append(x)
            return self._watched(x, {*self._users_names, "forward"})
        found = [(kind, kind.__name__)]
        if not _is_librarys(kind):
            slots = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
            for name, member in chain.from_iterable(slots):
                if isinstance(member, MemberDescriptorType):
                    found += zip(self._watch_attribute(x, name, name), repeat(name))
        if (
            kind.__dictoffset__
            and (table := vars(x)) is not x
            and (table or not isinstance(x, dict))
        ):
            self._instances.append(x)
            self._attributes.append(table)
            self._containers.append((table, _contents_of(table), ""))
            found += self._named(table, self._names)
        return found

    def _watch(self, variable: Variable, name: str) -> None:
        self._variables.append((variable, variable.read(), name))

    def _watch_attribute(self, x: Any, attribute: str, name: str) -> tuple[Any]:
        def read() -> Any:
            with suppress(AttributeError, ValueError):  # A slot or a cell may be empty.
                return getattr(x, attribute)
            return _ABSENT

        def write(value: Any) -> None:
            delattr(x, attribute) if value is _ABSENT else setattr(x, attribute, value)

        if not isinstance(value := read(), type):  # As in the cell that `super` reads.
            self._watch(Variable(read, is_, write), name)
        return (value,)


class _Globals:
    """A function's globals as attributes. They need not be a module's."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.__dict__ = scope


def _table_of(scope: Any) -> Mapping[str, Any]:
    return scope if isinstance(scope, dict) else vars(scope)


def _is_librarys(x: type | ModuleType) -> bool:
    """Python's own classes count too, but not its modules, with such state as `os.environ`."""
    if isinstance(x, ModuleType):
        return x.__name__.partition(".")[0] in (*LIBRARIES, "builtins")
    package = str(x.__module__).partition(".")[0]
    return package in LIBRARIES or package in sys.stdlib_module_names


def _contents_of(container: Any) -> tuple[Any, ...]:
    if isinstance(container, dict):
        return tuple(chain.from_iterable(dict.items(container)))
    return tuple(list.__iter__(container))


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, set) else container.extend)(items)


def _has_same_items(a: Any, b: Any) -> bool:
    return bool(a == b) if isinstance(a, set) else len(a) == len(b) and all(map(is_, a, b))


def _has_same_bytes(a: Any, b: Any) -> bool:
    return bool((a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes()))


def _has_same_repr(a: Any, b: Any) -> bool:
    return repr(a) == repr(b)
