"""Modules that change features and keep the cells.

Most are their `torch.nn` namesakes, with the same arguments and state, applied to a tensor's rows.
"""

# Each class takes a SparseTensor where its PyTorch base takes a Tensor.
# mypy: disable-error-code="misc, override"

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from voxlace import ops
from voxlace._kernel import ONE_TAP
from voxlace._primitives import without_padding
from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor, tensor_holding, tensor_on
from voxlace._types import Join
from voxlace.torch import _fusion
from voxlace.torch._modes import is_watched
from voxlace.torch._modules.base import Layer, check_input, parameters_of, rows_of
from voxlace.torch._packing import PLAIN_KINDS, FrozenParameter
from voxlace.torch._rowwise import layer_norm
from voxlace.torch._unread import Unread, fresh, habits_of, peek

_LINEAR = nn.Linear.forward


def cat(
    tensors: Sequence[SparseTensor],
    *,
    join: Join = "inner",
    fill: float = 0.0,
    capacity: int | None = None,
) -> SparseTensor:
    """`voxlace.ops.cat`, after which a convolution can fuse with its norm."""
    joined = ops.cat(tensors, join=join, fill=fill, capacity=capacity)
    return tensor_holding(joined._cells, fresh(joined._feats), joined._manager)


class _OnRows(Layer):
    def forward(self, x: SparseTensor) -> SparseTensor:
        if type(x) is not SparseTensor or type(x._feats) is not Tensor:
            check_input(x, type(self).__name__)
        cells = x._cells
        if cells.is_padded:
            feats = without_padding(cells, self.on_rows(without_padding(cells, x._feats), cells))
        else:
            feats = self.on_rows(x._feats)
        return tensor_on(cells, feats, x._manager)

    def on_rows(self, feats: Tensor, padded: PlacedSet | None = None) -> Tensor:
        """The layer on plain (N, C) features. Those of a `padded` set have zeros in its padding."""
        result: Tensor = super().forward(feats)
        return result


class OnFeatures(Layer):
    """Any module from (N, C) to (N, C') that takes each row by itself, such as an activation."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise TypeError(f"[module] needs a torch.nn.Module, but got {type(module).__name__}")
        self.module = module

    def forward(self, x: SparseTensor) -> SparseTensor:
        check_input(x, type(self).__name__)
        cells = x._cells
        y = x.replace(self.module(without_padding(cells, x._feats)))
        return tensor_on(cells, without_padding(cells, y._feats), x._manager)


class Linear(_OnRows, nn.Linear, _fusion.Weighted):
    """`torch.nn.Linear` on each row."""

    def forward(self, x: SparseTensor) -> SparseTensor:
        rows, cells = rows_of(x, self), x._cells
        if (
            is_watched()
            or type(self).on_rows is not _OnRows.on_rows
            or getattr(super(_OnRows, self).forward, "__func__", None) is not _LINEAR
            or type(self._parameters.get("weight")) not in PLAIN_KINDS
        ):
            return super().forward(x)
        weight, bias = parameters_of(self)
        if type(weight) is FrozenParameter and weight.is_cpu:  # A convolution is quicker there.
            rows = _fusion.convolve(self, x._manager._relation(cells, ONE_TAP), rows, weight, bias)
        elif cells.is_padded or _fusion.needs_primitive(rows, weight, bias):
            return super().forward(x)
        elif type(rows := functional.linear(peek(rows), weight, bias)) is Tensor:
            rows = Unread(rows, habits_of(self))
        return tensor_holding(cells, rows, x._manager)

    def _as_taps(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return weight.T[None], bias


class LayerNorm(_OnRows, nn.LayerNorm):
    """`torch.nn.LayerNorm` on each row."""

    def on_rows(self, feats: Tensor, padded: PlacedSet | None = None) -> Tensor:
        if feats.shape[1:] != self.normalized_shape:
            return super().on_rows(feats)
        return layer_norm(feats, self.weight, self.bias, self.eps)


class RMSNorm(_OnRows, nn.RMSNorm):
    """`torch.nn.RMSNorm` on each row."""


class Dropout(_OnRows, nn.Dropout):
    """`torch.nn.Dropout` on the features. The cells stay."""


class ReLU(_OnRows, nn.ReLU):
    """`torch.nn.ReLU` on the features."""

    def forward(self, x: SparseTensor) -> SparseTensor:
        rows, cells = rows_of(x, self), x._cells
        if cells.is_padded or type(self).on_rows is not _OnRows.on_rows:
            return super().forward(x)
        return tensor_holding(cells, _fusion.relu(rows, self.inplace), x._manager)


class LeakyReLU(_OnRows, nn.LeakyReLU):
    """`torch.nn.LeakyReLU` on the features."""


class SiLU(_OnRows, nn.SiLU):
    """`torch.nn.SiLU` on the features."""


class GELU(_OnRows, nn.GELU):
    """`torch.nn.GELU` on the features."""


class Sigmoid(_OnRows, nn.Sigmoid):
    """`torch.nn.Sigmoid` on the features."""


class Tanh(_OnRows, nn.Tanh):
    """`torch.nn.Tanh` on the features."""


class ELU(_OnRows, nn.ELU):
    """`torch.nn.ELU` on the features."""


class PReLU(_OnRows, nn.PReLU):
    """`torch.nn.PReLU` on the features."""


class Softplus(_OnRows, nn.Softplus):
    """`torch.nn.Softplus` on the features."""
