"""Where in the user's network a step is taken."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import NoReturn

_HERE = __name__.rpartition(".")[0]


class Refusal(ValueError):
    """The network does something that a model file cannot hold."""


@dataclass(frozen=True)
class Location:
    path: str = ""
    """The name of the innermost module that is running."""
    layer: str = ""
    """Its class."""
    line: str = ""
    """The innermost of the user's own."""
    entry: str = ""
    """The function of voxlace that the user called, if the step is taken inside one."""

    def __str__(self) -> str:
        module = f"{self.layer} ({self.path})" if self.path else self.layer or "the network"
        return f"in {module} at {self.line}" if self.line else f"in {module}"

    def refusal(self, step: str) -> Refusal:
        """A step inside voxlace goes by the name that its user knows."""
        return Refusal(f"[export] a model file cannot hold {self.entry or step}, {self}")

    def refuse(self, step: str) -> NoReturn:
        raise self.refusal(step)


def network_frames() -> Iterator[FrameType]:
    """From the innermost, those that the recorded network has opened, but for Python's own."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not run_network.__code__:
        module = frame.f_globals.get("__name__", "")
        is_pythons = module.partition(".")[0] in sys.stdlib_module_names
        if not is_pythons and not module.startswith((_HERE, "voxlace._gate")):
            yield frame
        frame = frame.f_back


def run_network(
    module: Callable[..., object], args: tuple[object, ...], named: Mapping[str, object]
) -> object:
    return module(*args, **named)


def locate(paths: Mapping[int, str]) -> Location:
    """`paths` has the name of each module, by its id."""
    layer, line, entry = None, "", ""
    for frame in network_frames():
        code, package = frame.f_code, frame.f_globals.get("__name__", "").partition(".")[0]
        if layer is None and code.co_argcount:
            owner = frame.f_locals.get(code.co_varnames[0])
            layer = owner if id(owner) in paths else None
        if not line and package == "voxlace":
            own = entry if "<" in code.co_qualname else code.co_name.strip("_")
            entry = own if layer is None else "this layer"
        elif not line and package != "torch":
            line = f"{Path(code.co_filename).name}:{frame.f_lineno}"
        if line and layer is not None:
            break
    if layer is None:
        return Location(line=line, entry=entry)
    return Location(paths[id(layer)], type(layer).__name__, line, entry)
