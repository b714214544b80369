"""Functions that keep, drop or pool a tensor's rows."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from voxlace import ops
from voxlace._types import PoolMode
from voxlace.compat.torchsparse.tensor import SparseTensor
from voxlace.torch import _fusion


def relu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return input._like(_fusion.relu(input._rows(), inplace))


def silu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return input._like(functional.silu(input.feats, inplace))


def leaky_relu(
    input: SparseTensor, negative_slope: float = 0.1, inplace: bool = True
) -> SparseTensor:
    return input._like(functional.leaky_relu(input.feats, negative_slope, inplace))


def global_avg_pool(inputs: SparseTensor) -> Tensor:
    """(B, C), with zeros for a batch item that has no rows."""
    return global_pool(inputs, "avg")


def global_max_pool(inputs: SparseTensor) -> Tensor:
    """(B, C), with zeros for a batch item that has no rows."""
    return global_pool(inputs, "max")


def global_pool(x: SparseTensor, mode: PoolMode) -> Tensor:
    return cast(Tensor, ops.global_pool(x._by_item(), mode=mode))


def spcrop(
    input: SparseTensor,
    coords_min: Sequence[int] | None = None,
    coords_max: Sequence[int] | None = None,
) -> SparseTensor:
    """Keeps coords_min <= coords < coords_max in the first three columns: in 2.1, (b, x, y)."""
    columns = input.coords[:, :3]
    is_inside = torch.ones_like(columns, dtype=torch.bool)
    if coords_min is not None:
        is_inside &= columns >= columns.new_tensor(coords_min)
    if coords_max is not None:
        is_inside &= columns < columns.new_tensor(coords_max)
    kept = is_inside.all(dim=1)
    return SparseTensor(input.feats[kept], input.coords[kept], input.stride)
