"""Residual blocks with squeeze and excitation."""

from typing import cast

from torch import nn

from voxlace.compat._missing import not_provided
from voxlace.compat.minkowski._global import (
    MinkowskiBroadcastMultiplication,
    MinkowskiGlobalPooling,
)
from voxlace.compat.minkowski._rowwise import MinkowskiLinear, MinkowskiReLU, MinkowskiSigmoid
from voxlace.compat.minkowski._tensor import SparseTensor
from voxlace.compat.minkowski.modules.resnet_block import BasicBlock, Bottleneck, _Residual


class SELayer(nn.Module):
    """Scales each channel by a gate computed from the batch item's mean."""

    def __init__(self, channel: int, reduction: int = 16, D: int = -1) -> None:
        super().__init__()
        hidden = channel // reduction
        self.fc = nn.Sequential(
            MinkowskiLinear(channel, hidden),
            MinkowskiReLU(inplace=True),
            MinkowskiLinear(hidden, channel),
            MinkowskiSigmoid(),
        )
        self.pooling = MinkowskiGlobalPooling()
        self.broadcast_mul = MinkowskiBroadcastMultiplication()

    def forward(self, x: SparseTensor) -> SparseTensor:
        return cast(SparseTensor, self.broadcast_mul(x, self.fc(self.pooling(x))))


class _Gated(_Residual):
    se: SELayer

    def _branch(self, x: SparseTensor) -> SparseTensor:
        return cast(SparseTensor, self.se(super()._branch(x)))


class SEBasicBlock(_Gated, BasicBlock):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        reduction: int = 16,
        D: int = 3,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes, reduction)


class SEBottleneck(_Gated, Bottleneck):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        D: int = 3,
        reduction: int = 16,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes * self.expansion, reduction)


__getattr__ = not_provided(__name__)
