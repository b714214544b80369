"""Convolution modules. Weights are (K, C_in / groups, C_out)."""

from typing import ClassVar

import torch
from torch import nn

from voxlace._arguments import as_integer
from voxlace._kernel import Kind
from voxlace._primitives import convolve
from voxlace._relation import KernelRelation
from voxlace._tensor import SparseTensor, tensor_holding, tensor_on
from voxlace._types import Axes, Bounds, Offsets, Support
from voxlace.ops._conv import check_dims, relation_of
from voxlace.ops._relations import Target
from voxlace.torch import _fusion
from voxlace.torch._binder import bind
from voxlace.torch._modules.base import draw_uniform, parameters_of, rows_of
from voxlace.torch._modules.kernel_layer import KernelLayer
from voxlace.torch._unread import read


class Convolution(KernelLayer, _fusion.Weighted):
    """What all the convolution modules share."""

    groups = 1
    _takes_groups: ClassVar[bool] = True

    def _make_parameters(
        self, in_channels: int, out_channels: int, bias: bool, groups: int
    ) -> None:
        in_channels = as_integer(in_channels, "in_channels")
        out_channels = as_integer(out_channels, "out_channels")
        groups = as_integer(groups, "groups")
        if in_channels < 1 or out_channels < 1:
            raise ValueError(
                f"[{type(self).__name__}] channel counts must be positive, "
                f"but are {in_channels} and {out_channels}"
            )
        if groups != 1 and not self._takes_groups:
            raise ValueError(f"[{type(self).__name__}] has one group, not {groups}")
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"[{type(self).__name__}] groups must be positive and divide the {in_channels} "
                f"input and {out_channels} output channels, but is {groups}"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.groups = groups
        shape = (self._count_taps(), in_channels // groups, out_channels)
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias: nn.Parameter | None
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Uniform within 1 / sqrt(K * C_in / groups), as PyTorch's dense convolution starts."""
        draw_uniform(self, len(self.weight) * self.in_channels // self.groups)

    def forward(self, x: SparseTensor, coordinates: Target | None = None) -> SparseTensor:
        """`coordinates` fixes the output set: a tensor such as the skip, a key, or an array."""
        rows, manager = rows_of(x, self), x._manager
        weight, bias = parameters_of(self)
        if self.groups != 1 or _fusion.needs_primitive(rows, weight, bias):
            relation = self._relation(x, coordinates)
            feats = bind(convolve, (relation, read(rows), weight, bias, self.groups))
            return tensor_on(relation._output, feats, manager)
        cells = x._cells
        if coordinates is None and cells.dims == self.dims:
            native, cells = manager._native_relation(cells, self._request)
        else:
            relation = self._relation(x, coordinates)
            native, cells = relation._in_use(), relation._output
        return tensor_holding(cells, _fusion.infer(self, native, rows, weight, bias), manager)

    def _relation(self, x: SparseTensor, coordinates: Target | None) -> KernelRelation:
        if x._cells.dims != self.dims:
            check_dims(x, self.dims, type(self).__name__)
        return relation_of(x, self._request, coordinates)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}, "
            f"bias={self.bias is not None}"
        ) + (f", groups={self.groups}" if self.groups != 1 else "")


class _Conv(Convolution):
    kind: ClassVar[Kind] = "forward"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes = 3,
        stride: Axes = 1,
        padding: Axes = 0,
        dilation: Axes = 1,
        bias: bool = True,
        *,
        groups: int = 1,
        offsets: Offsets | None = None,
        support: Support = "parents",
        bounds: Bounds | None = None,
        capacity: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, offsets, support, bounds, capacity)
        self._make_parameters(in_channels, out_channels, bias, groups)


class _SubmConv(Convolution):
    kind = "submanifold"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes = 3,
        stride: Axes = 1,
        padding: Axes = 0,
        dilation: Axes = 1,
        bias: bool = True,
        *,
        groups: int = 1,
        offsets: Offsets | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, offsets, "parents", None, None)
        self._make_parameters(in_channels, out_channels, bias, groups)


class _ConvTranspose(Convolution):
    kind: ClassVar[Kind] = "transposed"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes = 2,
        stride: Axes = 2,
        padding: Axes = 0,
        dilation: Axes = 1,
        bias: bool = True,
        *,
        groups: int = 1,
        offsets: Offsets | None = None,
        bounds: Bounds | None = None,
        capacity: int | None = None,
    ) -> None:
        box = kernel_size, stride, padding, dilation
        super().__init__(*box, offsets, "parents", bounds, capacity)
        self._make_parameters(in_channels, out_channels, bias, groups)


class _GenerativeConvTranspose(_ConvTranspose):
    kind = "generative"


class Conv2d(_Conv):
    """`voxlace.ops.conv2d` with a weight and bias of its own."""

    dims = 2


class Conv3d(_Conv):
    """`voxlace.ops.conv3d` with a weight and bias of its own."""

    dims = 3


class Conv4d(_Conv):
    """`voxlace.ops.conv4d` with a weight and bias of its own."""

    dims = 4


class SubmConv2d(_SubmConv):
    """`voxlace.ops.subm_conv2d` with a weight and bias of its own."""

    dims = 2


class SubmConv3d(_SubmConv):
    """`voxlace.ops.subm_conv3d` with a weight and bias of its own."""

    dims = 3


class SubmConv4d(_SubmConv):
    """`voxlace.ops.subm_conv4d` with a weight and bias of its own."""

    dims = 4


class ConvTranspose2d(_ConvTranspose):
    """`voxlace.ops.conv_transpose2d` with a weight and bias of its own."""

    dims = 2


class ConvTranspose3d(_ConvTranspose):
    """`voxlace.ops.conv_transpose3d` with a weight and bias of its own."""

    dims = 3


class ConvTranspose4d(_ConvTranspose):
    """`voxlace.ops.conv_transpose4d` with a weight and bias of its own."""

    dims = 4


class GenerativeConvTranspose2d(_GenerativeConvTranspose):
    """`voxlace.ops.generative_conv_transpose2d` with a weight and bias of its own."""

    dims = 2


class GenerativeConvTranspose3d(_GenerativeConvTranspose):
    """`voxlace.ops.generative_conv_transpose3d` with a weight and bias of its own."""

    dims = 3


class GenerativeConvTranspose4d(_GenerativeConvTranspose):
    """`voxlace.ops.generative_conv_transpose4d` with a weight and bias of its own."""

    dims = 4
