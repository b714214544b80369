"""Networks that run as graphs in C++. docs/architecture.md describes the parts."""

from collections.abc import Iterator
from functools import cache, partial, wraps
from typing import Any, NamedTuple, TypeVar

from torch import nn
from torch.compiler import is_compiling

from voxlace._gate import is_recording
from voxlace.torch._accelerate.accelerator import WRAPPERS, Accelerator
from voxlace.torch._export.network import runs_own_code
from voxlace.torch._modules.conv import Convolution

Network = TypeVar("Network", bound=nn.Module)

_FEWEST_LAYERS = 2
"""In a part that gets a graph of its own."""


def accelerate(network: Network) -> Network:
    """Makes `network` run as a fused graph in C++, forward and backward, and returns it.

    It is recorded in its first call, and again when its state or the kind of its arguments has
    changed. What cannot be recorded runs as before; `explain` tells which parts, and why.
    """
    if not isinstance(network, nn.Module):
        raise TypeError(f"[network] needs a torch.nn.Module, but got {type(network).__name__}")
    for part in network.modules():
        if _is_accelerated(part):
            vars(part)["_accelerator"] = None
    if _why_never(network) is None:
        _install(network)
    else:
        _accelerate_parts(network)
    return network


class Part(NamedTuple):
    name: str
    """As in `named_modules`."""
    kind: str
    reason: str | None
    """Why its own `forward` ran, or None if a graph did."""


class Explanation(tuple[Part, ...]):
    """It prints with a line for each part."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "\n".join(
            f"{f'{name} ({kind})' if name else kind}: "
            + ("runs as a graph" if reason is None else f"runs eagerly, because {reason}")
            for name, kind, reason in self
        )


def explain(network: nn.Module) -> Explanation:
    """How the last call of an accelerated network ran: itself, and then any parts that were tried.

    A graph covers all the parts of its module. Every other layer ran eagerly.
    """
    if not isinstance(network, nn.Module):
        raise TypeError(f"[network] needs a torch.nn.Module, but got {type(network).__name__}")
    return Explanation(_explained("", network))


def _explained(name: str, module: nn.Module) -> Iterator[Part]:
    reason = _why_never(module)
    if reason is None:
        reason = (
            _accelerator_of(module).reason if _is_accelerated(module) else "it is not accelerated"
        )
    if not name or _is_accelerated(module):
        yield Part(name, type(module).__name__, reason)
    for key, child in module.named_children() if reason is not None else ():
        yield from _explained(f"{name}.{key}" if name else key, child)


def _why_never(module: nn.Module) -> str | None:
    if type(module).__module__.startswith(WRAPPERS):
        return "it wraps another module"
    if "forward" in vars(module):
        return "it has a forward in place of that of its class"
    return "it has no forward" if type(module).forward is nn.Module.forward else None


def _accelerate_parts(module: nn.Module) -> None:
    for child in module.children():
        layers = (
            x for x in child.modules() if isinstance(x, Convolution) or hasattr(x, "_tensor_type")
        )
        if len([*layers]) >= _FEWEST_LAYERS:
            _install(child) if _why_never(child) is None else _accelerate_parts(child)


def _is_accelerated(module: nn.Module) -> bool:
    return hasattr(type(module), "_accelerator")


def _install(module: nn.Module) -> None:
    if not _is_accelerated(module):
        kind: Any = type(module)
        module.__class__ = _accelerated(kind)


def _accelerator_of(module: nn.Module) -> Accelerator:
    own: Accelerator | None = vars(module).get("_accelerator")
    if own is None or own.module is not module:  # A shallow copy has its original's.
        own = vars(module)["_accelerator"] = Accelerator(module, _accelerate_parts)
    return own


@cache
def _accelerated(kind: Any) -> Any:
    """A subclass of the same name. Unlike a wrapper, it leaves every attribute and key in place."""

    @wraps(kind.forward)
    def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        # DataParallel's replicas last for one call.
        if is_compiling() or is_recording() or runs_own_code.get() or "_is_replica" in vars(self):
            return kind.forward(self, *args, **kwargs)
        return _accelerator_of(self).run(partial(kind.forward, self), args, kwargs)

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (kind,), self.__getstate__()

    names = {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__doc__": kind.__doc__,
    }
    members = {"forward": forward, "__reduce_ex__": reduce, "_accelerator": None}
    return type(kind)(kind.__name__, (kind,), names | members)


def _blank(kind: Any) -> Any:
    """Pickles name this function."""
    return kind.__new__(_accelerated(kind))
