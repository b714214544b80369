"""Copies of networks for inference, whose weights are packed only once."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.modules import module as registry

from voxlace._kernel import ONE_TAP
from voxlace._tensor import SparseTensor, tensor_on
from voxlace.torch._copying import copy_of
from voxlace.torch._modules.conv import Convolution
from voxlace.torch._modules.features import BatchNorm, Linear, ReLU
from voxlace.torch._modules.sequential import Sequential, is_stock
from voxlace.torch._modules.sync_norm import SyncBatchNorm
from voxlace.torch._packing import convolve_frozen, frozen_copies

Network = TypeVar("Network", bound=nn.Module)


def freeze(network: Network) -> Network:
    """A copy of `network` in evaluation mode, with the same layers and state, that runs faster.

    Each convolution keeps its weight packed, until that changes. In a `Sequential` it runs as one
    kernel with a `BatchNorm` and a `ReLU` that follow it. A `Linear` takes them in too.
    """
    if not isinstance(network, nn.Module):
        raise TypeError(f"[network] needs a torch.nn.Module, but got {type(network).__name__}")
    layers = [x for x in network.modules() if isinstance(x, Convolution | Linear | BatchNorm)]
    state: list[Tensor] = [x for layer in layers for x in layer.parameters(recurse=False)]
    state += [x for layer in layers if isinstance(layer, BatchNorm) for x in layer.buffers(False)]
    with torch.inference_mode(False):  # The tensors of that mode do not count their writes.
        frozen = copy_of(network, frozen_copies(state)).eval().requires_grad_(False)
    for part in frozen.modules():
        if type(part) in (nn.Sequential, Sequential):
            part.__class__ = FrozenSequential
    return cast(Network, frozen)


class FrozenSequential(Sequential):
    """Finds its steps once, since a GPU waits for the host at every layer."""

    _plan: tuple[list[Any], list[Any], list[Callable[[Any], Any]]] = [], [], []

    def forward(self, *inputs: Any, **named: Any) -> Any:
        (x,) = (*inputs, *named.values()) if named else inputs  # The two containers' names differ.
        if not self._modules:
            return x
        if is_compiling():
            return super().forward(x)
        layers, forwards, steps = self._plan
        now: list[Any] = [*self._modules.values()]
        if now != layers or forwards != [type(layer).forward for layer in now]:
            self._plan = now, [type(layer).forward for layer in now], (steps := _steps_of(now))
        for step in steps:
            x = step(x)
        return x

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_plan"}


def _steps_of(layers: list[Any]) -> list[Callable[[Any], Any]]:
    steps, waiting = [], layers[::-1]

    def take(*kinds: type) -> Any:
        is_next = waiting and type(waiting[-1]) in kinds and is_stock(type(waiting[-1]))
        return waiting.pop() if is_next else None

    while waiting:
        step = waiting.pop()
        if (isinstance(step, Convolution) or type(step) is Linear) and is_stock(type(step)):
            step = _Fused(step, take(BatchNorm, SyncBatchNorm), take(ReLU)).run
        steps.append(step)
    return steps


class _Fused:
    """A layer and what follows it. They run one by one whenever something would tell."""

    def __init__(self, layer: Any, norm: Any, relu: Any) -> None:
        self.layer, self.norm, self.relu = layer, norm, relu is not None
        self.is_linear = isinstance(layer, Linear)
        self.parts = [part for part in (layer, norm, relu) if part is not None]
        self.attributes = [vars(part) for part in self.parts]

    def run(self, x: Any) -> Any:
        layer, norm = self.layer, self.norm
        is_seen: Any = registry._global_forward_hooks or registry._global_forward_pre_hooks
        for own in self.attributes:
            is_seen = (
                is_seen or own["_forward_hooks"] or own["_forward_pre_hooks"] or "forward" in own
            )
        if (
            type(x) is SparseTensor
            and type(x._feats) is Tensor
            and not is_seen
            and (norm is None or not norm.training)
            and (not self.is_linear or self._fuses_linear(x))
        ):
            if self.is_linear:
                cells = x._cells
                relation = x._manager._relation(cells, ONE_TAP) if x._feats.is_cpu else None
                own = layer._parameters  # Quicker than Module.__getattr__.
                feats, weight, bias, groups = x._feats, own.get("weight"), own["bias"], 1
            else:
                relation, feats, weight, bias, groups = layer._arguments(x, None)
                cells = relation._output
            feats = convolve_frozen(norm, self.relu, relation, feats, weight, bias, groups)
            if feats is not None:
                return tensor_on(cells, feats, x._manager)
        for part in self.parts:
            x = part(x)
        return x

    def _fuses_linear(self, x: SparseTensor) -> bool:
        weight = self.layer._parameters.get("weight")
        if (
            weight is None
            or "bias" not in self.layer._parameters
            or x._feats.is_cpu != weight.is_cpu
        ):
            return False
        return x._feats.is_cpu or (self.norm is not None and not x._cells.is_padded)
