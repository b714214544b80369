"""The named calls of src/xla, made through XLA's foreign function interface."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

import jax
import numpy as np
from jax import numpy as jnp

from voxlace import _core
from voxlace._adapters import adapter_of
from voxlace._primitives import Spec
from voxlace._types import Array
from voxlace.jax import _extend
from voxlace.jax._leaves import specs_of

_TARGET = "voxlace"

if not (_handlers := _core.xla_handlers()):
    raise ImportError("this voxlace was built without jaxlib; install JAX, then build it again")
for _platform, _handler in _handlers.items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)


class Operand(NamedTuple):
    """An argument that is an array at run time. All others are fixed when the call is traced."""

    array: Array


class Several(tuple[Any, ...]):
    """Consecutive arguments. A plain tuple is one argument, a list."""


def as_array(array: Array, name: str) -> Array:
    if isinstance(array, jax.Array):
        return array
    adapter = adapter_of(array, name)
    if adapter.namespace is not np:
        return jnp.from_dlpack(array)
    check_integers(np.asarray(array), name)
    return jnp.asarray(array)


def check_integers(array: Array, name: str) -> None:
    """Raises if JAX, which narrows 64-bit types by default, would wrap a value of NumPy's."""
    if array.dtype.kind not in "iu":
        return
    narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if narrow is not array and (narrow != array).any():
        raise ValueError(
            f"[{name}] holds {array[narrow != array][0]}, which does not fit {narrow.dtype}; "
            "JAX narrows it to that unless jax_enable_x64 is set"
        )


def operands(**arrays: Array | None) -> Several:
    """The user's arrays, under the names that errors blame. No derivative passes into a call."""
    return Several(
        None if array is None else Operand(jax.lax.stop_gradient(as_array(array, name)))
        for name, array in arrays.items()
    )


def ints(*shape: int) -> Spec:
    return Spec(shape, "int32")


class Call:
    """A call's arguments as C++ reads them. Nothing is checked or run until a method says so."""

    def __init__(self, name: str, *arguments: Any) -> None:
        self.name = name
        self.arrays: list[Array] = []
        self.text = " ".join(self._words(Several(arguments)))

    def rehearse(self) -> "Call":
        """Raises what the operator would say of these arguments, before anything is compiled."""
        _rehearse(self.name, self.text, specs_of(self.arrays))
        return self

    def edge_part_sizes(self) -> list[int]:
        return _core.edge_part_sizes(self.text, _outlines(specs_of(self.arrays)))

    def run(
        self, *results: Spec, has_effect: bool = False, allows_tf32: bool = False
    ) -> list[Array]:
        arrays = _extend.varying_alike(self.arrays)
        types = [_extend.result_type(*spec, list(map(jax.typeof, arrays))) for spec in results]
        target = jax.ffi.ffi_call(
            _TARGET, types, has_side_effect=has_effect, vmap_method="sequential"
        )
        with jax.disable_jit(False):
            return list(
                target(*arrays, call=self.name, arguments=self.text, allows_tf32=allows_tf32)
            )

    def _words(self, value: Any) -> Iterator[str]:
        if isinstance(value, Operand):
            self.arrays.append(value.array)
            yield "@"
        elif isinstance(value, Several):
            for item in value:
                yield from self._words(item)
        elif isinstance(value, list | tuple | range):
            yield from ("[", *self._words(Several(value)), "]")
        elif hasattr(value, "tolist"):
            yield from self._words(value.tolist())
        elif value is None or isinstance(value, bool):
            yield "-" if value is None else str(int(value))
        else:
            # Quoting keeps any text to one word, which is none of the marks.
            word = quote(str(value), safe="+")
            yield word if word not in ("", "-") else repr(word)


def _outlines(specs: tuple[Spec, ...]) -> list[tuple[tuple[int, ...], Array]]:
    return [(shape, np.empty(0, dtype)) for shape, dtype in specs]


@lru_cache(maxsize=4096)
def _rehearse(name: str, text: str, specs: tuple[Spec, ...]) -> None:
    _core.rehearse_call(name, text, _outlines(specs))
