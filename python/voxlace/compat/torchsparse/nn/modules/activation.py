"""PyTorch's activations, on the features."""

from typing import Any

from torch import nn

from voxlace.compat._errors import not_sparse
from voxlace.compat._missing import not_provided


class OnFeatures(nn.Module):
    """Goes before a PyTorch module among a class's bases."""

    def forward(self, input: Any) -> Any:
        try:
            features = input.feats
        except AttributeError:
            raise not_sparse(self, input) from None
        return input._like(super().forward(features))


class ReLU(OnFeatures, nn.ReLU):
    pass


class LeakyReLU(OnFeatures, nn.LeakyReLU):
    pass


class SiLU(OnFeatures, nn.SiLU):
    pass


__getattr__ = not_provided(__name__)
