"""Layers without parameters that drop rows."""

from collections.abc import Sequence

from torch import Tensor, nn

from voxlace.compat._missing import not_provided
from voxlace.compat.torchsparse.nn.functional._rowwise import (
    global_avg_pool,
    global_max_pool,
    spcrop,
)
from voxlace.compat.torchsparse.tensor import SparseTensor


class GlobalAvgPool(nn.Module):
    _tensor_type = SparseTensor

    def forward(self, input: SparseTensor) -> Tensor:
        return global_avg_pool(input)


class GlobalMaxPool(nn.Module):
    _tensor_type = SparseTensor

    def forward(self, input: SparseTensor) -> Tensor:
        return global_max_pool(input)


class SparseCrop(nn.Module):
    def __init__(
        self, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.coords_min = coords_min
        self.coords_max = coords_max

    def forward(self, input: SparseTensor) -> SparseTensor:
        return spcrop(input, self.coords_min, self.coords_max)


__getattr__ = not_provided(__name__)
