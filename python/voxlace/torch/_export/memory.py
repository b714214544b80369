"""The value that each of the network's tensors holds, through views and writes in place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from voxlace.torch._export import arrays
from voxlace.torch._export.graph import Value

View: TypeAlias = Callable[[Value], Value]


@dataclass
class _Buffer:
    value: Value


@dataclass
class _Place:
    buffer: _Buffer
    view: View


class Memory:
    """A tensor that it does not know is a constant."""

    def __init__(self) -> None:
        self._places = WeakIdKeyDictionary()
        self._adopted: list[tuple[Tensor, _Buffer]] = []

    def knows(self, x: object) -> bool:
        return isinstance(x, Tensor) and self._place(x) is not None

    def read(self, x: Tensor) -> Value:
        place = self._place(x)
        return arrays.constant(x) if place is None else place.view(place.buffer.value)

    def define(self, x: Tensor, value: Value) -> None:
        self._places[x] = _Place(_Buffer(value), lambda whole: whole)
        _note_extents(x, value)

    def define_view(self, x: Tensor, source: Tensor, view: View) -> None:
        place = self._places[source]
        self._places[x] = _Place(place.buffer, lambda whole: view(place.view(whole)))
        _note_extents(x, self.read(x))

    def adopt(self, x: Tensor) -> None:
        """Before a recorded value is written to a constant, whose other views will then see it."""
        if not self.knows(x):
            size = x.untyped_storage().nbytes() // x.element_size()
            whole = x.detach().as_strided([size], [1], 0)
            self._adopted.append((whole, _Buffer(arrays.constant(whole))))

    def write(self, x: Tensor, value: Value) -> None:
        place = self._place(x)
        assert place is not None
        whole = place.buffer.value
        place.buffer.value = value if value.refusal else replaced(whole, place.view, value)

    def _place(self, x: Tensor) -> _Place | None:
        if x not in self._places:
            for whole, buffer in self._adopted:
                if torch._C._is_alias_of(x, whole):  # type: ignore[attr-defined]
                    self._places[x] = _Place(buffer, _strided(x, len(whole)))
        return self._places.get(x)  # type: ignore[no-any-return]


def replaced(whole: Value, view: View, values: Value) -> Value:
    """`whole` with `values` in the part of it that `view` gives."""
    if whole.refusal or view(whole) is whole:
        return whole if whole.refusal else arrays.expand(values, whole.shape)
    everywhere = arrays.arange(*whole.shape)
    places = view(everywhere)
    if places.op == "reshape" and places.inputs[0] is everywhere:
        return arrays.reshape(arrays.expand(values, places.shape), whole.shape)
    flat = arrays.scatter("replace", arrays.flatten(whole), places, values)
    return arrays.reshape(flat, whole.shape)


def _strided(x: Tensor, size: int) -> View:
    shape = tuple(x.shape)
    if x.is_contiguous() and x.numel() == size:
        return lambda whole: arrays.reshape(whole, shape)
    places = arrays.constant(torch.arange(size).as_strided(shape, x.stride(), x.storage_offset()))
    return lambda whole: arrays.take(whole, places)


def _note_extents(x: Tensor, value: Value) -> None:
    for dim, extent in zip(value.shape, x.shape, strict=True):
        if isinstance(dim, Value):
            dim.example = extent
        else:
            assert dim == extent, f"{value.op} has the shape {value.shape}, and not {x.shape}"
