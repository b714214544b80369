"""Layers that change each row's features. They take sparse tensors and fields."""

from typing import Any, ClassVar

import torch
from torch import nn

from voxlace.compat._holder import rows_of
from voxlace.compat._on_features import call
from voxlace.compat.minkowski._features import Features
from voxlace.compat.minkowski._layer import MinkowskiModuleBase
from voxlace.torch._modules.base import part_of


class MinkowskiLinear(nn.Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias=bias)

    def forward(self, input: Features) -> Features:
        features = call(self.linear, rows_of(input, self))
        return input._like(features)


class MinkowskiSinusoidal(MinkowskiModuleBase):
    """sin(features @ kernel + bias) * coef."""

    def __init__(self, in_channel: int, out_channel: int) -> None:
        super().__init__()
        self.in_channel = in_channel
        self.out_channel = out_channel
        self.kernel = nn.Parameter(torch.rand(in_channel, out_channel))
        self.bias = nn.Parameter(torch.rand(1, out_channel))
        self.coef = nn.Parameter(torch.rand(1, out_channel))

    def forward(self, input: Features) -> Features:
        return input._like(torch.addmm(self.bias, input._F, self.kernel).sin() * self.coef)


class MinkowskiNonlinearityBase(MinkowskiModuleBase):
    """Holds a `MODULE` made with its own arguments, and applies that to the features."""

    MODULE: ClassVar[type[nn.Module]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*args, **kwargs)

    def forward(self, input: Features) -> Features:
        features = call(part_of(self, "module"), rows_of(input, self))
        return input._like(features)


def _holding(module: type[nn.Module]) -> type[MinkowskiNonlinearityBase]:
    members = {"MODULE": module, "__module__": __name__}
    return type(f"Minkowski{module.__name__}", (MinkowskiNonlinearityBase,), members)


MinkowskiAlphaDropout = _holding(nn.AlphaDropout)
MinkowskiCELU = _holding(nn.CELU)
MinkowskiDropout = _holding(nn.Dropout)
MinkowskiELU = _holding(nn.ELU)
MinkowskiGELU = _holding(nn.GELU)
MinkowskiHardshrink = _holding(nn.Hardshrink)
MinkowskiHardsigmoid = _holding(nn.Hardsigmoid)
MinkowskiHardswish = _holding(nn.Hardswish)
MinkowskiHardtanh = _holding(nn.Hardtanh)
MinkowskiLeakyReLU = _holding(nn.LeakyReLU)
MinkowskiLogSigmoid = _holding(nn.LogSigmoid)
MinkowskiLogSoftmax = _holding(nn.LogSoftmax)
MinkowskiPReLU = _holding(nn.PReLU)
MinkowskiReLU = _holding(nn.ReLU)
MinkowskiReLU6 = _holding(nn.ReLU6)
MinkowskiRReLU = _holding(nn.RReLU)
MinkowskiSELU = _holding(nn.SELU)
MinkowskiSigmoid = _holding(nn.Sigmoid)
MinkowskiSiLU = _holding(nn.SiLU)
MinkowskiSoftmax = _holding(nn.Softmax)
MinkowskiSoftmin = _holding(nn.Softmin)
MinkowskiSoftplus = _holding(nn.Softplus)
MinkowskiSoftshrink = _holding(nn.Softshrink)
MinkowskiSoftsign = _holding(nn.Softsign)
MinkowskiTanh = _holding(nn.Tanh)
MinkowskiTanhshrink = _holding(nn.Tanhshrink)
MinkowskiThreshold = _holding(nn.Threshold)
