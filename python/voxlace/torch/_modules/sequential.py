"""A container that runs its layers in fewer steps."""

from typing import Any

from torch import Tensor, is_grad_enabled, nn
from torch.compiler import is_compiling

from voxlace._primitives import convolve
from voxlace._tensor import SparseTensor, tensor_on
from voxlace.torch._modes import is_any_autocast_enabled, is_watched
from voxlace.torch._modules.base import Layer, is_observed
from voxlace.torch._modules.conv import Convolution
from voxlace.torch._modules.features import BatchNorm, ReLU, _OnRows
from voxlace.torch._modules.sync_norm import SyncBatchNorm
from voxlace.torch._operands import autocast

# As they are here. A subclass or a patch that does something else must be called.
_FORWARDS = {Convolution.forward, _OnRows.forward, SyncBatchNorm.forward}
_CALL = Layer.__call__


class Sequential(Layer, nn.Sequential):
    """`torch.nn.Sequential`, with the same layers, state and results, but for rounding.

    A `BatchNorm` runs as one step with a convolution before it and a `ReLU` after it, in training
    mode or where no gradient is recorded. A layer with hooks or its own `forward` runs by itself.
    """

    def forward(self, x: Any) -> Any:
        if is_compiling() or is_watched():
            return super().forward(x)
        layers: list[Any] = [*iter(self), None, None]  # Room to look ahead.
        place, end = 0, len(layers) - 2
        while place < end:
            first, second = layers[place], layers[place + 1]
            has_norm = type(second) is BatchNorm or type(first) is BatchNorm
            if has_norm and (step := _fused(x, first, second, layers[place + 2])):
                x, place = step[0], place + step[1]
            else:
                x, place = first(x), place + 1
        return x


def _fused(x: Any, first: Any, second: Any, third: Any) -> tuple[SparseTensor, int] | None:
    """The result of those of the layers that make one step, and their count; or None."""
    if type(first) is BatchNorm:
        convolution, norm, last = None, first, second
    elif type(first).forward is Convolution.forward:
        convolution, norm, last = first, second, third
    else:
        return None
    if not norm.training and (convolution is None or is_grad_enabled()):
        return None
    if not (type(x) is SparseTensor and type(x._feats) is Tensor and _is_unseen(norm)):
        return None
    layer: tuple[Any, ...]
    if convolution is None:
        cells, layer = x._cells, (None, x._feats, None, None, 1)
    elif _is_unseen(convolution):
        layer = convolution._arguments(x, None)
        layer = autocast(convolve, layer) if is_any_autocast_enabled() else layer
        cells = layer[0]._output
    else:
        return None
    relu = type(last) is ReLU and _is_unseen(last)
    if norm.training:
        feats = norm._trained(cells.rows, cells if cells.is_padded else None, relu, *layer)
    else:
        feats = norm._folded(relu, *layer)
    if feats is None:
        return None
    return tensor_on(cells, feats, x._manager), 1 + (convolution is not None) + relu


def _is_unseen(layer: nn.Module) -> bool:
    """Whether nothing would miss a call of it. Some libraries wrap the `forward` of an instance."""
    return is_stock(type(layer)) and not is_observed(layer) and "forward" not in layer.__dict__


def is_stock(kind: Any) -> bool:
    """Whether a call of such a layer runs voxlace's own code."""
    return kind.forward in _FORWARDS and kind.__call__ is _CALL
