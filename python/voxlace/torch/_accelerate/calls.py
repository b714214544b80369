"""Follows the Python calls of a network that is being recorded, as a profiler would."""

import dis
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from importlib.util import resolve_name
from types import CodeType, FrameType, ModuleType
from typing import Any

from voxlace.torch._accelerate.reach import LIBRARIES, Reach
from voxlace.torch._export.live import LiveRecorder

_RECORDING = ("voxlace.torch._export", "voxlace.torch._accelerate", "voxlace._gate")
_STEERING_AUTOGRAD = ("torch.autograd.function", "torch.utils.checkpoint")

# The modules of compiled functions that touch nothing but their arguments, and the exceptions.
_PURE = {*LIBRARIES, "builtins", "math", "re", "itertools", "collections", "functools", "operator"}
_PURE |= {"_abc", "_collections", "_contextvars", "_functools", "_operator", "_thread", "_weakref"}
_IMPURE = {"print", "input", "open", "exec", "eval", "id", "globals", "__import__", "breakpoint"}
_SEEDING = {"manual_seed", "manual_seed_all", "seed", "set_rng_state"}
_IMPURE |= {*_SEEDING, "set_state", "save", "load"}
_IMPURE |= {"record", "synchronize", "empty_cache", "tofile", "loadtxt", "fromfile", "savetxt"}


class _Author(Enum):
    USER = 0
    LIBRARY = 1
    RECORDER = 2
    PYTHON = 3
    """Its own modules, which act for their caller."""


class _Halt(BaseException):
    """Python drops a profiler that raises, so the network must not catch this and go on."""


@contextmanager
def following(recorder: LiveRecorder, reach: Reach) -> Iterator[None]:
    """Extends `reach` before each function runs, and stops a call whose effect is unknown."""
    authors: dict[CodeType, _Author] = {}
    seen: set[tuple[int, int]] = set()

    def author_of(frame: FrameType | None) -> _Author:
        while frame is not None:
            author = authors.get(code := frame.f_code)
            author = author or authors.setdefault(code, _author_of(frame))
            if author is not _Author.PYTHON:
                return author
            frame = frame.f_back
        return _Author.RECORDER

    def notice(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            if author_of(frame) is _Author.USER and not _is_pure(function):
                recorder.stop(f"calls {function.__qualname__}")
        elif event == "call" and (author := author_of(frame)) is not _Author.RECORDER:
            code, is_users = frame.f_code, author is _Author.USER
            if (
                not is_users
                and code.co_name in _IMPURE
                and (code.co_name in _SEEDING or author_of(frame.f_back) is _Author.USER)
            ):
                recorder.stop(f"calls {code.co_name}")
            if recorder.graph.trains and frame.f_globals.get("__name__") in _STEERING_AUTOGRAD:
                recorder.stop("uses a checkpoint or an autograd function")
            if (key := (id(code), id(frame.f_globals) + is_users)) not in seen:
                seen.add(key)
                with recorder.step():
                    _extend(reach, frame, is_users)

    def notice_or_halt(frame: FrameType, event: str, function: Any) -> None:
        try:
            notice(frame, event, function)
        except Exception as error:
            raise _Halt(error) from None

    sys.setprofile(notice_or_halt)
    try:
        yield
    except _Halt as halt:
        raise halt.args[0] from None
    finally:
        sys.setprofile(None)


def _extend(reach: Reach, frame: FrameType, is_users: bool) -> None:
    code, scope = frame.f_code, frame.f_globals
    texts = (x for x in code.co_consts if isinstance(x, str) and x.isidentifier())
    reach.add_names([*code.co_names, *texts], is_users)
    if _author_of(frame) is _Author.USER:
        reach.add_globals(scope, code.co_names)
        reach.add_modules(_imported_by(code, scope))
    elif scope.get("__name__", "").startswith("voxlace.compat"):  # The drop-ins have settings.
        names = scope.keys() & code.co_names
        reach.add_globals(scope, [name for name in names if _may_be_a_setting(scope[name])])


def _imported_by(code: CodeType, scope: dict[str, Any]) -> list[ModuleType]:
    """Those that are loaded of the modules that a function's own `import` statements name."""
    steps = [*dis.get_instructions(code)]
    names: list[str] = []
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level = next(
                x.argval
                for x in steps[place - 1 :: -1]
                if type(x.argval) is int and x.opname.startswith("LOAD")
            )
            name = resolve_name("." * level + step.argval, scope.get("__package__"))
            names += name, name.partition(".")[0]
    return [sys.modules[name] for name in names if name in sys.modules]


def _may_be_a_setting(value: Any) -> bool:
    return not callable(value) and not isinstance(value, ModuleType)


def _author_of(frame: FrameType) -> _Author:
    module = str(frame.f_globals.get("__name__", ""))
    if module.startswith(_RECORDING):
        return _Author.RECORDER
    package = module.partition(".")[0]
    if package in LIBRARIES:
        return _Author.LIBRARY
    is_pythons = package in sys.stdlib_module_names or package.startswith("namedtuple_")
    return _Author.PYTHON if is_pythons else _Author.USER


def _is_pure(function: Any) -> bool:
    name, owner, module = function.__name__, function.__self__, function.__module__
    if module is None:
        kinds = (*owner.__mro__, type) if isinstance(owner, type) else type(owner).__mro__
        module = next((kind.__module__ for kind in kinds if name in vars(kind)), "")
    return module.partition(".")[0] in _PURE and name not in _IMPURE
