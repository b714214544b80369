"""Constant weights, which keep a packed copy of themselves for as long as they stay the same."""

from collections.abc import Callable, Iterable, Mapping
from threading import Lock
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch._C import _is_cow_tensor  # type: ignore[attr-defined]
from torch.autograd.graph import increment_version

Packer: TypeAlias = Callable[[Tensor, Tensor | None, Any, torch.dtype], Any]
"""Makes what a kernel reads from a weight, a bias, a batch norm or None, and the features' type."""

_packing = Lock()


class FrozenParameter(nn.Parameter):
    """A tensor's version counts its writes, but for those through `data`. Here they count too.

    A norm's statistics are of this class as well, since a compiled graph takes no other subclass.
    """

    _copies: Mapping[tuple[torch.dtype, nn.Module | None], "_Copy"] = {}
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


def packed_copy(
    weight: FrozenParameter, bias: Tensor | None, norm: Any, dtype: torch.dtype, pack: Packer
) -> Any:
    """What `pack` makes of these, now or earlier; or None if a later write might go unseen."""
    copy = weight._copies.get((dtype, norm))
    if copy is not None and copy.is_current(bias, norm):
        return copy.packed
    if norm is not None and not norm._can_follow(weight.shape[0 if weight.dim() == 2 else -1]):
        return None
    tensors = tensors_of(weight, bias, norm)
    with _packing:
        aliases = [alias for x in tensors if (alias := _watched(x)) is not None]
        if len(aliases) < len(tensors):
            return None
        copy = _Copy(pack(weight, bias, norm, dtype), aliases, bias, norm)
        for x in tensors:  # Some of PyTorch's operators break a seal merely to read.
            _seal(x)
    if weight.is_cuda:  # Any stream may read it from now on.
        torch.cuda.current_stream(weight.device).synchronize()
    weight._copies = {**weight._copies, (dtype, norm): copy}
    return copy.packed


def tensors_of(weight: Tensor, bias: Tensor | None, norm: Any) -> list[Tensor]:
    return [x for x in (weight, bias, *(() if norm is None else norm._state())) if x is not None]


class _Copy:
    """A packed weight, and what tells whether it is still right. Every layer of a run asks."""

    __slots__ = ("bias", "of_norm", "packed", "versions")

    def __init__(self, packed: Any, aliases: list[Tensor], bias: Tensor | None, norm: Any) -> None:
        self.packed = packed
        self.versions = [(alias, alias._version) for alias in aliases]
        self.bias = bias
        self.of_norm: tuple[Any, ...] = () if norm is None else (norm.eps, *norm._state())

    def is_current(self, bias: Tensor | None, norm: Any) -> bool:
        for alias, version in self.versions:
            if alias._version != version or not _is_cow_tensor(alias):
                return False
        if norm is None or bias is not self.bias:
            return bias is self.bias
        eps, gain, shift, mean, var = self.of_norm
        attributes = norm.__dict__  # Quicker than a module's attributes.
        own, buffers = attributes["_parameters"], attributes["_buffers"]
        return (
            attributes["eps"] is eps
            and own.get("weight") is gain
            and own.get("bias") is shift
            and buffers.get("running_mean") is mean
            and buffers.get("running_var") is var
        )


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
