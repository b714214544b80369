"""Norms over other rows than the batch's: those of all processes, or of one batch item."""

# Each class takes a SparseTensor where its PyTorch base takes a Tensor.
# mypy: disable-error-code="misc"

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.autograd import Function

from voxlace._cells import Cells
from voxlace._tensor import SparseTensor
from voxlace.ops._item_norms import group_norm
from voxlace.torch._features import BatchNorm
from voxlace.torch._layer import check_input
from voxlace.torch._rowwise import moments


class SyncBatchNorm(BatchNorm):
    """`BatchNorm` that trains on the rows of every process in the group, however few one has.

    It takes the arguments of `torch.nn.SyncBatchNorm`, and works on the CPU too.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype)
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """`module` with each `BatchNorm` in it replaced. Parameters and statistics are shared."""
        if type(module) is not BatchNorm:
            for name, child in module._modules.items():
                if child is not None:
                    module._modules[name] = cls.convert_sync_batchnorm(child, process_group)
            return module
        options = module.eps, module.momentum, module.affine, module.track_running_stats
        synchronized = cls(module.num_features, *options, process_group)
        synchronized._parameters.update(module._parameters)
        synchronized._buffers.update(module._buffers)
        return synchronized.train(module.training)

    def _has_peers(self) -> bool:
        is_running = distributed.is_available() and distributed.is_initialized()
        return self.training and is_running and distributed.get_world_size(self.process_group) > 1

    def _moments(self, values: Tensor, padded: Cells | None) -> tuple[Tensor, Tensor, Tensor]:
        own = moments(padded, values)
        if not self._has_peers():
            return own
        # Each process fills its own row of zeros, so one sum gives all rows to all, exactly.
        group, channels = self.process_group, values.shape[1]
        above = distributed.get_rank(group)
        below = distributed.get_world_size(group) - above - 1
        row = torch.cat([own[0][None], own[1], own[2]])[None]
        table = _SumOverProcesses.apply(nn.functional.pad(row, (0, 0, above, below)), group)
        counts, means, squares = table.split([1, channels, channels], 1)
        count = counts.sum()
        mean = (counts * means).sum(0) / count.clamp(min=1)
        return count, mean, (squares + counts * (means - mean).square()).sum(0)


class _SumOverProcesses(Function):
    """Its own transpose."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
        ctx.group = group
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _SumOverProcesses.apply(grad, ctx.group), None


class GroupNorm(nn.GroupNorm):
    """`torch.nn.GroupNorm` over the cells of each batch item."""

    def forward(  # type: ignore[override]
        self, x: SparseTensor, batch_size: int | None = None
    ) -> SparseTensor:
        check_input(x, type(self).__name__)
        return group_norm(
            x,
            self.num_groups,
            weight=self.weight,
            bias=self.bias,
            eps=self.eps,
            batch_size=batch_size,
        )


class InstanceNorm(GroupNorm):
    """`GroupNorm` with a group for each channel."""

    def __init__(self, num_features: int, eps: float = 1e-5, affine: bool = False) -> None:
        super().__init__(num_features, num_features, eps, affine)
