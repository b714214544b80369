"""Tensors that refer to Python objects."""

import secrets
from array import array
from functools import reduce
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor


class _Holder(array):  # type: ignore[type-arg]
    """A handle's memory, which so keeps the object alive for as long as a graph needs it."""

    held: object


# The start is random, so that a handle that was saved by another process finds nothing here.
_serials = count(secrets.randbits(62))
_holders: WeakValueDictionary[int, _Holder] = WeakValueDictionary()


def handle_to(held: object) -> Tensor:
    """int64 (1,) on the CPU. No number is used twice, so a stale copy finds nothing."""
    holder = _Holder("q", [next(_serials)])
    holder.held = held
    _holders[holder[0]] = holder
    return torch.frombuffer(holder, dtype=torch.int64)


def follow(handle: Tensor, route: str) -> Any:
    """The object of `handle`, or the part of it that a route such as ".0.T._output" leads to."""
    holder = _holders.get(handle.item())  # type: ignore[arg-type]
    if holder is None:
        raise RuntimeError("[voxlace] a graph refers to cells that no longer exist in this process")
    return reduce(_step, route.split(".")[1:], holder.held) if route else holder.held


def _step(whole: Any, name: str) -> Any:
    return whole[int(name)] if name.isdigit() else getattr(whole, name)
