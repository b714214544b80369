"""The norms."""

from typing import Any

import torch
from torch import Tensor, nn

from voxlace import ops
from voxlace.compat._holder import rows_of
from voxlace.compat._on_features import call
from voxlace.compat.minkowski._features import Features
from voxlace.compat.minkowski._layer import MinkowskiModuleBase
from voxlace.torch import SyncBatchNorm
from voxlace.torch._modules.base import Layer, part_of


class MinkowskiBatchNorm(Layer):
    """Holds a `torch.nn.BatchNorm1d` as `bn`."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn: Any = nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, input: Features) -> Features:
        features = call(part_of(self, "bn"), rows_of(input, self))
        return input._like(features)


class _SyncedRows(SyncBatchNorm):
    """voxlace's, which unlike PyTorch's also runs on the CPU, for plain features."""

    def forward(self, feats: Tensor) -> Tensor:  # type: ignore[override]
        return self.on_rows(feats)


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """With statistics over the rows of all processes."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        nn.Module.__init__(self)
        self.bn = _SyncedRows(
            num_features, eps, momentum, affine, track_running_stats, process_group
        )

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Makes each batch norm in `module` a synchronised one, sparse or dense, in place."""
        for part in SyncBatchNorm.convert_sync_batchnorm(module, process_group).modules():
            if type(part) is MinkowskiBatchNorm:
                part.__class__ = cls
        return module


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    """Over the rows of each batch item. `weight` and `bias` are (1, C)."""

    eps = 1e-8

    def __init__(self, num_features: int, dimension: int = -1) -> None:
        """Code for version 0.4 gives a `dimension`, which is not needed."""
        super().__init__()
        self.num_features = num_features
        self.weight = nn.Parameter(torch.ones(1, num_features))
        self.bias = nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, input: Features) -> Features:
        normalized = ops.instance_norm(
            input._by_item(),
            weight=self.weight.view(-1),
            bias=self.bias.view(-1),
            eps=self.eps,
            batch_size=input._manager._registry.origin().batch_size,
        )
        return input._like(normalized.feats)

    def extra_repr(self) -> str:
        return f"nchannels={self.num_features}"


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    eps = 1e-6

    def forward(self, x: Features) -> Features:
        return super().forward(x)
