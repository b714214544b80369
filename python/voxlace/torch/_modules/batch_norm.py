"""Batch norm, and the choice of the code that computes it."""

# It takes a SparseTensor where its PyTorch base takes a Tensor.
# mypy: disable-error-code="misc, override"

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor, tensor_holding
from voxlace.torch._compile.building import constant
from voxlace.torch._fusion import normalize
from voxlace.torch._modes import is_transformed
from voxlace.torch._modules.base import rows_of
from voxlace.torch._modules.features import _OnRows
from voxlace.torch._packing import FrozenParameter
from voxlace.torch._rowwise import Moments, moments
from voxlace.torch._unread import read


class BatchNorm(_OnRows, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` over the real rows of all batch items."""

    def forward(self, x: SparseTensor) -> SparseTensor:
        rows, cells = rows_of(x, self), x._cells
        is_plain = not cells.is_padded and type(self).on_rows is BatchNorm.on_rows
        if is_plain and not self._has_peers() and (out := normalize(self, rows)) is not None:
            return tensor_holding(cells, out, x._manager)
        return super().forward(x)

    def on_rows(self, feats: Tensor, padded: PlacedSet | None = None) -> Tensor:
        """PyTorch's operator takes what nothing else does better, and reports a mistake."""
        if not (is_compiling() or self._has_peers()):
            if (out := normalize(self, feats, padded=padded)) is not None:
                return read(out)
            if _is_fixed(self) or (padded is None and not is_transformed()):
                return nn.BatchNorm1d.forward(self, feats)
        return by_formula(self, feats, partial(self._moments, padded=padded))

    def _has_peers(self) -> bool:
        return False

    def _moments(self, values: Tensor, padded: PlacedSet | None) -> Moments:
        return moments(padded, values)

    def __setattr__(self, name: str, value: Any) -> None:
        is_frozen = type(vars(self).get("_buffers", {}).get(name)) is FrozenParameter
        # A frozen buffer looks like a parameter, but what replaces it must not become one.
        super().__setattr__(name, value.detach() if is_frozen and value is not None else value)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """`to` and its kin replace buffers, which must stay frozen."""
        buffers: dict[str, Any] = self._buffers
        frozen = [name for name, values in buffers.items() if type(values) is FrozenParameter]
        super()._apply(*args, **kwargs)
        for name in frozen:
            buffers[name].__class__ = FrozenParameter
        return self


def by_formula(norm: Any, feats: Tensor, moments_of: Callable[[Tensor], Moments]) -> Tensor:
    """Unlike PyTorch's operator, it has no branch on the count of rows, which may be unknown."""
    if _is_fixed(norm):
        return _normalized(norm, feats, norm.running_mean, norm.running_var)
    values = feats.to(torch.promote_types(feats.dtype, torch.float32))
    count, pivot, offset, squares = moments_of(values)
    if norm.training and norm.track_running_stats:
        _track(norm, (pivot + offset).detach(), squares.detach(), count.detach())
    return _normalized(norm, values - pivot, offset, squares / count.clamp(min=1)).to(feats.dtype)


def _is_fixed(norm: Any) -> bool:
    return not norm.training and norm.running_mean is not None


def _normalized(norm: Any, feats: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    # A graph would take a float that may vary as one more tensor, which each call must make.
    centred, scale = feats - mean, torch.rsqrt(var + constant(float(norm.eps)))
    out = centred * (scale if norm.weight is None else scale * norm.weight)
    return (out if norm.bias is None else out + norm.bias).to(feats.dtype)


def _track(norm: Any, mean: Tensor, squares: Tensor, count: Tensor) -> None:
    norm.num_batches_tracked.add_(1)
    momentum = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
    step = momentum * (count > 1).to(mean.dtype)  # Fewer than two rows have no variance.
    norm.running_mean.add_(step * (mean - norm.running_mean))
    norm.running_var.add_(step * (squares / (count - 1).clamp(min=1) - norm.running_var))
