"""A container that runs its layers in fewer steps."""

from collections.abc import Callable
from typing import Any, TypeAlias

from torch import nn
from torch.compiler import is_compiling

from voxlace._tensor import SparseTensor, tensor_holding
from voxlace.torch._fusion import normalize, run_block, train_block
from voxlace.torch._modes import is_altered, is_watched
from voxlace.torch._modules.base import Layer, parameters_of, rows_of
from voxlace.torch._modules.batch_norm import BatchNorm
from voxlace.torch._modules.conv import Convolution
from voxlace.torch._modules.features import ReLU
from voxlace.torch._modules.sync_norm import SyncBatchNorm

Step: TypeAlias = Callable[[Any], Any]

# As they are here. A subclass or a patch that does something else must be called.
_FORWARDS = {Convolution.forward, BatchNorm.forward, ReLU.forward, SyncBatchNorm.forward}
_CALL = Layer.__call__


class Sequential(Layer, nn.Sequential):
    """`torch.nn.Sequential`, with the same layers, state and results.

    A `BatchNorm` runs as one call with a convolution before it and a `ReLU` after it, and in
    training as one autograd node. A layer with hooks or its own `forward` runs by itself.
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
        if fuses and is_watched():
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
        layer = take(first) if issubclass(first, Convolution) else None
        norm = take(BatchNorm, SyncBatchNorm)
        if norm is None:
            steps.append(waiting.pop() if layer is None else layer)
        else:
            relu = take(ReLU)
            steps.append(norm if layer is relu is None else _Block(layer, norm, relu).run)
    return steps


def _is_stock(kind: Any) -> bool:
    """Whether a call of such a layer runs voxlace's own code."""
    return kind.forward in _FORWARDS and kind.__call__ is _CALL


class _Block:
    """A batch norm with a convolution before it, a ReLU after it, or both."""

    __slots__ = ("apart", "layer", "norm", "parts", "relu")

    def __init__(self, layer: Any, norm: Any, relu: Any) -> None:
        self.layer, self.norm, self.relu = layer, norm, relu is not None
        self.apart = [part for part in (layer, norm, relu) if part is not None]
        self.parts = [(part, type(part).forward) for part in self.apart]
        if layer is not None and relu is not None:
            self.apart = [layer, _Block(None, norm, relu).run]

    def run(self, x: Any) -> Any:
        # Nothing may miss a call of a part. Some libraries wrap the `forward` of an instance.
        for part, forward in self.parts:
            if type(part).forward is not forward or is_altered(part):
                break
        else:
            if type(x) is SparseTensor and (y := self._at_once(x)) is not None:
                return y
        for step in self.apart:
            x = step(x)
        return x

    def _at_once(self, x: SparseTensor) -> SparseTensor | None:
        layer, norm, cells, rows = self.layer, self.norm, x._cells, None
        if layer is None:
            if not norm._has_peers() and (norm.training or not cells.is_padded):
                rows = normalize(norm, rows_of(x, norm), True, cells if cells.is_padded else None)
        elif norm.training:
            if not norm._has_peers():
                operands = layer._relation(x, None), rows_of(x, layer), *parameters_of(layer)
                cells = operands[0]._output
                rows = train_block(layer, operands, layer.groups, norm, self.relu)
        elif layer.groups == 1 and cells.dims == layer.dims:
            given = rows_of(x, layer)
            relation, cells = x._manager._native_relation(cells, layer._request)
            rows = run_block(layer, relation, given, *parameters_of(layer), norm, self.relu)
        return None if rows is None else tensor_holding(cells, rows, x._manager)
