"""Weights that keep a packed copy of themselves for as long as they stay the same."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, nn
from torch.autograd.graph import increment_version

from voxlace import _core
from voxlace._relation import KernelRelation
from voxlace.ops._convolve import pack_weight
from voxlace.torch._modes import is_any_autocast_enabled, is_watched
from voxlace.torch._operands import lowered


class FrozenParameter(nn.Parameter):
    """A tensor's version counts its writes, but for those through `data`. Here they count too.

    A norm's statistics are of this class as well, since a compiled graph takes no other subclass.
    """

    _copies: Mapping[tuple[torch.dtype, nn.Module | None], "_Copy"] = {}
    _counter: Tensor | None = None
    """A tensor that shares its version with this one and with others."""

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if not self.is_inference():
            increment_version(self)
        vars(torch._C.TensorBase)["data"].__set__(self, values)
        self._copies = {}  # They may be on a device that this has left.

    def __reduce_ex__(self, protocol: Any) -> Any:
        return FrozenParameter, (self.data, self.requires_grad)


PLAIN_KINDS = Tensor, nn.Parameter, FrozenParameter


def frozen_copies(tensors: Iterable[Tensor]) -> dict[int, Tensor]:
    """By the id of each plain one. Those on a device share a version: one look serves for all."""
    counters: dict[torch.device, Tensor] = {}
    copies: dict[int, Tensor] = {}
    for x in tensors:
        if x.is_floating_point() and type(x) in PLAIN_KINDS:
            counter = counters.setdefault(x.device, x.new_empty(0))
            clone = copies[id(x)] = FrozenParameter(counter, requires_grad=False)
            clone.data, clone._counter = x.detach().clone(), counter
    return copies


def convolve_frozen(
    norm: Any,
    relu: bool,
    relation: KernelRelation | None,
    feats: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
) -> Any:
    """A layer, any batch norm in evaluation mode and any ReLU, as one kernel; or None.

    Without a relation it is a linear layer on a GPU, where PyTorch's own product needs none.
    """
    if type(weight) is not FrozenParameter or groups != 1 or is_watched():
        return None
    if is_grad_enabled() and any(x.requires_grad for x in (feats, *_tensors(weight, bias, norm))):
        if any(x.requires_grad for x in _tensors(weight, bias, norm)):
            weight._copies = {}  # A fused optimiser's step leaves versions as they were.
        return None
    if is_any_autocast_enabled() and torch.is_autocast_enabled(device := feats.device.type):
        feats = lowered(feats, torch.get_autocast_dtype(device))
    copy = weight._copies.get((feats.dtype, norm))
    if copy is None or not copy.is_current(bias, norm):
        if not _can_be_packed(weight, bias, norm):
            return None
        copy = _Copy(weight, bias, norm, feats.dtype)
        weight._copies = {**weight._copies, (feats.dtype, norm): copy}
    if relation is None:
        shift, matrix = copy.packed
        out = torch.addmm(shift, feats, matrix)
        return out.relu_() if relu else out
    return _core.convolve_packed(relation._in_use(), feats, copy.packed, relu)


class _Copy:
    """A packed weight, and what tells whether it is still right. Every layer of a run asks."""

    def __init__(self, weight: Tensor, bias: Tensor | None, norm: Any, dtype: torch.dtype) -> None:
        self.bias = bias
        self.of_norm: tuple[Any, ...] = () if norm is None else (norm.eps, *norm._state())
        counters = set()
        for x in _tensors(weight, bias, norm):
            counter = getattr(x, "_counter", None)
            counters.add(x.detach() if counter is None else counter)
        self.versions = [(counter, counter._version) for counter in counters]
        self.packed = _packed(weight, bias, norm, dtype)

    def is_current(self, bias: Tensor | None, norm: Any) -> bool:
        for counter, version in self.versions:
            if counter._version != version:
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


def _tensors(weight: Tensor, bias: Tensor | None, norm: Any) -> list[Tensor]:
    """Training changes a norm's statistics unseen, but not its count of batches."""
    of_norm = () if norm is None else (*norm._state(), norm._buffers.get("num_batches_tracked"))
    return [x for x in (weight, bias, *of_norm) if x is not None]


def _can_be_packed(weight: Tensor, bias: Tensor | None, norm: Any) -> bool:
    """Whether the norm can be folded in, and every later write will be seen."""
    if norm is not None:
        channels = weight.shape[0 if weight.dim() == 2 else 2]
        if norm.running_var is None or norm.running_var.shape != (channels,):
            return False
    return all(
        (type(x) is FrozenParameter or not x.is_floating_point())
        and not (x.is_inference() or x.requires_grad)
        for x in _tensors(weight, bias, norm)
    )


@torch.no_grad()
def _packed(weight: Tensor, bias: Any, norm: Any, dtype: torch.dtype) -> Any:
    wide = torch.promote_types(weight.dtype, torch.float32)  # It suits either half type.
    taps = (weight.T[None] if weight.dim() == 2 else weight).detach().to(wide)
    if norm is not None:
        gain, shift, mean, var = norm._state()
        scale = torch.rsqrt(var.to(wide) + norm.eps) * (1 if gain is None else gain)
        centred = (0 if bias is None else bias) - mean.to(wide)
        taps, bias = taps * scale, centred * scale + (0 if shift is None else shift)
    packed: Any
    if weight.dim() == 2 and weight.is_cuda:
        packed = bias.to(dtype), taps[0].to(dtype)
    else:
        packed = pack_weight(taps, None if bias is None else bias.detach().to(wide), dtype=dtype)
    if weight.is_cuda:  # Any stream may read it from now on.
        torch.cuda.current_stream(weight.device).synchronize()
    return packed
