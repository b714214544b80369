"""Constant weights, which keep a packed copy of themselves for as long as they stay the same."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _is_cow_tensor  # type: ignore[attr-defined]
from torch.autograd.graph import increment_version

_packing = Lock()


class FrozenParameter(nn.Parameter):
    """A tensor's version counts its writes, but for those through `data`. Here they count too.

    A norm's statistics are of this class as well, since a compiled graph takes no other subclass.
    """

    _copies: Mapping[Hashable, "_Copy"] = {}
    _alias: Tensor | None = None
    """A plain tensor with the same memory and version, which is quicker to ask about them."""

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if not self.is_inference():
            increment_version(self)
        vars(torch._C.TensorBase)["data"].__set__(self, values)
        self._copies, self._alias = {}, None  # They may be on a device that this has left.

    def __reduce_ex__(self, protocol: Any) -> Any:
        return FrozenParameter, (self.data, self.requires_grad)


PLAIN_KINDS = Tensor, nn.Parameter, FrozenParameter


def frozen_copies(tensors: Iterable[Tensor]) -> dict[int, Tensor]:
    """By the id of each plain one."""
    copies: dict[int, Tensor] = {}
    for x in tensors:
        if x.is_floating_point() and type(x) in PLAIN_KINDS:
            copies[id(x)] = FrozenParameter(x.detach().clone(), requires_grad=False)
            _seal(copies[id(x)])
    return copies


def prepared_copy(
    owner: Tensor, given: tuple[Any, ...], key: Hashable, prepare: Callable[..., Any], *others: Any
) -> Any:
    """What `prepare` makes, now or earlier; or None if a later write might go unseen.

    It is called with the other arguments. `owner`, one of the `given` tensors, keeps the result.
    """
    if type(owner) is not FrozenParameter:
        return None
    copy = owner._copies.get(key)
    if copy is not None and copy.is_current(given):
        return copy.prepared
    tensors = [x for x in given if x is not None]
    with _packing:
        aliases = [alias for x in tensors if (alias := _watched(x)) is not None]
        if len(aliases) < len(tensors):
            return None
        copy = _Copy(prepare(given, key, *others), aliases, owner, given)
        for x in tensors:  # A kernel breaks a seal merely to read.
            _seal(x)
    if owner.is_cuda:  # Any stream may read it from now on.
        torch.cuda.current_stream(owner.device).synchronize()
    owner._copies = {**owner._copies, key: copy}
    return copy.prepared


class _Copy:
    """What was prepared, and what tells whether it is still right. Every layer of a run asks."""

    __slots__ = ("others", "prepared", "versions")

    def __init__(
        self, prepared: Any, aliases: list[Tensor], owner: Tensor, given: tuple[Any, ...]
    ) -> None:
        self.prepared = prepared
        self.versions = [(alias, alias._version) for alias in aliases]
        self.others = [(place, x) for place, x in enumerate(given) if x is not owner]

    def is_current(self, given: tuple[Any, ...]) -> bool:
        for alias, version in self.versions:
            if alias._version != version or not _is_cow_tensor(alias):
                return False
        for place, x in self.others:  # noqa: SIM110
            if given[place] is not x:
                return False
        return True


def _seal(x: Tensor) -> bool:
    """Marks the memory of `x` as copy-on-write, with no other owner, if PyTorch can.

    PyTorch removes that mark, and copies nothing, when it gives out a pointer to write through: to
    NumPy, to DLPack or to a kernel. No version counts such writes.
    """
    try:
        torch._lazy_clone(x)
    except RuntimeError:  # The memory is not PyTorch's own, or is shared with other processes.
        return False
    return True


def _watched(x: Tensor) -> Tensor | None:
    """An alias of `x` that will show every later write, if there can be one."""
    if type(x) is not FrozenParameter or x.is_inference() or x.requires_grad:
        return None
    if x._alias is None or not x._alias.is_set_to(x):
        x._alias = x.detach()
    if _is_cow_tensor(x):
        return x._alias
    if _is_lent(x):
        return None
    increment_version(x)  # The new seal must not vouch for an earlier copy.
    return x._alias if _seal(x) else None


def _is_lent(x: Tensor) -> bool:
    """Whether anything but its alias holds `x` or its memory, and so may have a pointer already."""
    if not hasattr(torch._C, "_storage_Use_Count"):  # Older builds have it only with CUDA.
        return True

    def holders(tensor: Any) -> tuple[int, int]:
        storage = tensor.untyped_storage()
        return tensor._use_count(), torch._C._storage_Use_Count(storage._cdata)

    of_tensor, of_memory = holders(x.new_empty(0))
    return holders(x) != (of_tensor, of_memory + 1)
