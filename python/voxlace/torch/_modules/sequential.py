"""A container that runs its layers in fewer steps."""

from collections.abc import Callable
from typing import Any, TypeAlias

from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.modules import module as registry

from voxlace._primitives import convolve
from voxlace._tensor import SparseTensor, tensor_on
from voxlace.torch._fusion import fused_convolution, fused_linear
from voxlace.torch._modes import is_any_autocast_enabled, is_watched
from voxlace.torch._modules.base import Layer
from voxlace.torch._modules.batch_norm import BatchNorm
from voxlace.torch._modules.conv import Convolution
from voxlace.torch._modules.features import Linear, ReLU, _OnRows
from voxlace.torch._modules.sync_norm import SyncBatchNorm
from voxlace.torch._operands import autocast
from voxlace.torch._packing import FrozenParameter

Step: TypeAlias = Callable[[Any], Any]

# As they are here. A subclass or a patch that does something else must be called.
_FORWARDS = {Convolution.forward, _OnRows.forward, SyncBatchNorm.forward}
_CALL = Layer.__call__


class Sequential(Layer, nn.Sequential):
    """`torch.nn.Sequential`, with the same layers, state and results, but for rounding.

    A `BatchNorm` runs as one step with a convolution before it and a `ReLU` after it, in training
    mode or where no gradient is recorded. A layer with hooks or its own `forward` runs by itself.
    """

    _plan: tuple[list[Any], list[Step], bool] = [], [], False
    """The layers, their steps and whether any is fused. A GPU waits while those are found."""

    def forward(self, input: Any) -> Any:
        if not self._modules:
            return input
        if is_compiling():
            return super().forward(input)
        layers, steps, fuses = self._plan
        now: list[Any] = [*self._modules.values()]
        if now != layers:
            steps = _steps_of(now)
            layers, steps, fuses = self._plan = now, steps, steps != now
        if fuses and (
            is_watched()
            or registry._global_forward_hooks
            or registry._global_forward_pre_hooks
            or registry._global_backward_hooks
            or registry._global_backward_pre_hooks
        ):
            steps = layers
        for step in steps:
            input = step(input)
        return input

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_plan"}


def _steps_of(layers: list[Any]) -> list[Step]:
    steps, waiting = [], layers[::-1]

    def take(*kinds: type) -> Any:
        is_next = waiting and type(waiting[-1]) in kinds and _is_stock(type(waiting[-1]))
        return waiting.pop() if is_next else None

    while waiting:
        first = type(waiting[-1])
        layer = take(first if issubclass(first, Convolution) else Linear)
        norm = take(BatchNorm, SyncBatchNorm)
        if layer is None and norm is None:
            steps.append(waiting.pop())
            continue
        relu = take(ReLU)
        if norm is not None or type(layer._parameters.get("weight")) is FrozenParameter:
            steps.append(_Block(layer, norm, relu).run)
        else:
            steps += [layer] if relu is None else [layer, relu]
    return steps


def _is_stock(kind: Any) -> bool:
    """Whether a call of such a layer runs voxlace's own code."""
    return kind.forward in _FORWARDS and kind.__call__ is _CALL


class _Block:
    """A convolution or a linear layer, a batch norm and a ReLU, of which some may be None."""

    __slots__ = ("apart", "fused", "layer", "norm", "parts", "relu")

    def __init__(self, layer: Any, norm: Any, relu: Any) -> None:
        self.layer, self.norm, self.relu = layer, norm, relu is not None
        self.fused: Callable[..., SparseTensor | None]
        self.fused = fused_linear if type(layer) is Linear else fused_convolution
        self.apart = [part for part in (layer, norm, relu) if part is not None]
        self.parts = [(part, vars(part), type(part).forward) for part in self.apart]
        if layer is not None and norm is not None:
            self.apart = [layer, _Block(None, norm, relu).run]

    def run(self, x: Any) -> Any:
        # Nothing may miss a call of a part. Some libraries wrap the `forward` of an instance.
        for part, own, forward in self.parts:
            if (
                own["_forward_hooks"]
                or own["_forward_pre_hooks"]
                or own["_backward_hooks"]
                or own["_backward_pre_hooks"]
                or "forward" in own
                or type(part).forward is not forward
                or "_compiled_call_impl" in own
            ):
                break
        else:
            if type(x) is SparseTensor and type(x._feats) is Tensor:
                layer, norm = self.layer, self.norm
                if norm is not None and norm.training:
                    y = self._trained(x)
                else:
                    y = None if layer is None else self.fused(layer, norm, self.relu, x)
                if y is not None:
                    return y
        for step in self.apart:
            x = step(x)
        return x

    def _trained(self, x: SparseTensor) -> SparseTensor | None:
        layer, norm = self.layer, self.norm
        arguments: tuple[Any, ...]
        if type(layer) is Linear or norm._has_peers():
            return None
        if layer is None:
            cells, channels, arguments = x._cells, x._feats.shape[1], (None, x._feats)
        else:
            arguments = layer._arguments(x, None)
            arguments = autocast(convolve, arguments) if is_any_autocast_enabled() else arguments
            cells, channels = arguments[0]._output, layer.out_channels
        padded, state = cells if cells.is_padded else None, norm._state()
        if not norm._can_train(cells.rows, channels, padded, state):
            return None
        return tensor_on(cells, norm._trained(padded, state, self.relu, *arguments), x._manager)
