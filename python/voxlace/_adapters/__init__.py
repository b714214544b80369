"""Finds the adapter for each kind of array. No framework is imported before its arrays appear."""

from importlib import import_module

from voxlace._adapters.base import Adapter
from voxlace._adapters.dlpack import DLPackAdapter
from voxlace._adapters.numpy import ADAPTER as NUMPY
from voxlace._types import Array

__all__ = ["Adapter", "NoGradient", "adapter_of", "register"]

_by_type: dict[type, Adapter] = {}
_front_ends: dict[str, str] = {}


def register(package: str, module: str) -> None:
    """Serves the array types of `package` with the `ADAPTER` of `module`, once one appears."""
    _front_ends[package] = module


def adapter_of(array: Array, name: str = "feats") -> Adapter:
    """The adapter for the type of `array`. `name` is the argument that an error blames."""
    try:
        return _by_type[type(array)]
    except KeyError:
        pass
    return _by_type.setdefault(type(array), _find(array, name))


class NoGradient:
    """Keeps a step that has no derivative in `sources` from passing for a constant.

    Make it before the step, and pass each result through it: frameworks raise at one or the other.
    """

    __slots__ = ("_message", "_sources")

    def __init__(self, message: str, /, **sources: Array | None) -> None:
        for name, array in sources.items():
            if array is not None:
                adapter_of(array, name).refuse_gradient(array, message)
        self._message, self._sources = message, list(sources.values())

    def __call__(self, result: Array) -> Array:
        return adapter_of(result).barring_gradient(result, self._sources, self._message)


def _find(array: Array, name: str) -> Adapter:
    if not hasattr(type(array), "__dlpack__"):
        raise TypeError(
            f"[{name}] needs an array (NumPy, PyTorch or anything with DLPack), "
            f"but got {type(array).__name__}"
        )
    for base in type(array).__mro__:
        package = base.__module__.partition(".")[0]
        if package == "numpy":
            return NUMPY
        if package in _front_ends:
            adapter: Adapter = import_module(_front_ends[package]).ADAPTER
            return adapter
    return DLPackAdapter(array)
