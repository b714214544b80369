"""PyTorch's activations, on the features."""

from typing import Any

from torch import nn

from voxlace.compat import _on_features
from voxlace.compat._holder import rows_of
from voxlace.compat._missing import not_provided
from voxlace.torch._modules.base import Layer


class OnFeatures(Layer):
    """Goes before a PyTorch module among a class's bases."""

    def forward(self, input: Any) -> Any:
        features = _on_features.forward(super().forward, rows_of(input, self))
        return input._like(features)


class ReLU(OnFeatures, nn.ReLU):
    pass


class LeakyReLU(OnFeatures, nn.LeakyReLU):
    pass


class SiLU(OnFeatures, nn.SiLU):
    pass


__getattr__ = not_provided(__name__)
