"""Modules from a list of tensors to one, and from one to a list."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from voxlace.compat._errors import UsageError
from voxlace.compat._missing import not_provided
from voxlace.compat.spconv.pytorch.core import SparseConvTensor
from voxlace.compat.spconv.pytorch.functional import check_one_grid, sparse_add
from voxlace.compat.spconv.pytorch.modules import SparseModule


class JoinTable(SparseModule):
    """The channels side by side, row by row."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat(_aligned_features("JoinTable", input), 1))


class AddTable(SparseModule):
    """The sum, row by row."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        first, *others = _aligned_features("AddTable", input)
        if any(other.shape != first.shape for other in others):
            raise UsageError(f"[AddTable] needs one number of channels, but got {list(input)}")
        return input[0].replace_feature(sum(others, first))


class AddTableMisaligned(SparseModule):
    """The sum, on the union of the indices."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """What each of its modules makes of one input."""

    def add(self, module: nn.Module) -> Self:
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]


def _aligned_features(where: str, tensors: Sequence[SparseConvTensor]) -> list[Tensor]:
    check_one_grid(where, tensors)
    if any(x.features.shape[0] != tensors[0].features.shape[0] for x in tensors):
        raise UsageError(f"[{where}] needs tensors on the same indices, but got {list(tensors)}")
    return [x.features for x in tensors]


__getattr__ = not_provided(__name__)
