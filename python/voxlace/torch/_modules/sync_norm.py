"""Batch norm over the rows of all processes."""

from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.autograd import Function
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.lazy import LazyModuleMixin

from voxlace._sets import PlacedSet
from voxlace.torch._modules.batch_norm import BatchNorm
from voxlace.torch._rowwise import Moments, moments


class SyncBatchNorm(BatchNorm):
    """`BatchNorm` that trains on the rows of every process in the group, however few one has.

    It takes the arguments of `torch.nn.SyncBatchNorm`, and plain tensors too, and works on the CPU.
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
        """Makes each batch norm in `module` one of these, sparse or dense, and returns `module`.

        The layers keep their state, their hooks and what a subclass adds.
        """
        norms = {
            name: part
            for name, part in module.named_modules()
            if isinstance(part, _BatchNorm) and not isinstance(part, nn.SyncBatchNorm)
        }
        for name, norm in norms.items():
            is_plain = getattr(norm.forward, "__func__", None) is _BatchNorm.forward
            if not _is_ours(norm) and (not is_plain or isinstance(norm, LazyModuleMixin)):
                raise ValueError(
                    f"[convert_sync_batchnorm] {name!r}, a {type(norm).__name__}, is lazy or has a "
                    "forward of its own; build it on SyncBatchNorm, or convert the parts around it"
                )
        for norm in norms.values():
            if not isinstance(norm, SyncBatchNorm):
                kind: type = type(norm)
                norm.__class__ = cls if kind in _PLAIN else _synchronized(kind)
                norm.process_group = process_group
        return module

    def forward(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return super().forward(x)
        if not self._has_peers():
            return _BatchNorm.forward(self, x)
        if x.is_cuda:  # PyTorch's kernels keep less for the backward pass.
            return nn.SyncBatchNorm.forward(self, x)  # type: ignore[arg-type]
        rows = x.movedim(1, -1)
        return self.on_rows(rows.flatten(0, -2)).reshape(rows.shape).movedim(-1, 1).contiguous()

    _check_input_dim = nn.SyncBatchNorm._check_input_dim
    _check_non_zero_input_channels = nn.SyncBatchNorm._check_non_zero_input_channels

    def _has_peers(self) -> bool:
        is_running = distributed.is_available() and distributed.is_initialized()
        return self.training and is_running and distributed.get_world_size(self.process_group) > 1

    def _moments(self, values: Tensor, padded: PlacedSet | None) -> Moments:
        own = moments(padded, values)
        if not self._has_peers():
            return own
        # Each process fills its own row of zeros, so one sum gives all rows to all, exactly.
        group, channels = self.process_group, values.shape[1]
        above = distributed.get_rank(group)
        below = distributed.get_world_size(group) - above - 1
        row = torch.cat([own[0][None], *own[1:]])[None]
        table = _SumOverProcesses.apply(nn.functional.pad(row, (0, 0, above, below)), group)
        counts, pivots, offsets, squares = table.split([1, channels, channels, channels], 1)
        count = counts.sum()
        shares = counts / count.clamp(min=1)
        pivot = (shares * pivots).sum(0).detach()
        offsets = pivots - pivot + offsets
        offset = (shares * offsets).sum(0)
        return count, pivot, offset, (squares + counts * (offsets - offset).square()).sum(0)


_PLAIN = BatchNorm, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d


def _is_ours(module: nn.Module) -> bool:
    """Whether it is a batch norm of sparse tensors, native or of a drop-in."""
    packages = {kind.__module__.partition(".")[0] for kind in type(module).__mro__}
    return isinstance(module, _BatchNorm) and "voxlace" in packages


@cache
def _synchronized(kind: type) -> type:
    """`kind`, with SyncBatchNorm in the place of the norm that it builds on."""

    def reduce(norm: nn.Module, protocol: int) -> Any:  # Pickle cannot find this class by name.
        return _blank, (kind,), norm.__getstate__()

    return type(f"Sync{kind.__name__}", (kind, SyncBatchNorm), {"__reduce_ex__": reduce})


def _blank(kind: type) -> Any:
    return object.__new__(_synchronized(kind))


def _convert_in_pytorch(cls: type, module: nn.Module, process_group: Any = None) -> Any:
    """PyTorch's converter, which Lightning and others call, would make a sparse norm dense."""
    if _is_ours(module):
        return SyncBatchNorm.convert_sync_batchnorm(module, process_group)
    return _convert_dense(cls, module, process_group)


_convert_dense = vars(nn.SyncBatchNorm)["convert_sync_batchnorm"].__func__
nn.SyncBatchNorm.convert_sync_batchnorm = classmethod(wraps(_convert_dense)(_convert_in_pytorch))  # type: ignore[assignment, method-assign]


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
