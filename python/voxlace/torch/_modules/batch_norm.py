"""Batch norm, and the choice of the code that computes it."""

# It takes a SparseTensor where its PyTorch base takes a Tensor.
# mypy: disable-error-code="misc"

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor
from voxlace.torch._fusion import normalize
from voxlace.torch._modes import is_transformed
from voxlace.torch._modules.base import rows_of, tensor_holding
from voxlace.torch._modules.features import _OnRows
from voxlace.torch._packing import FrozenParameter
from voxlace.torch._rowwise import Moments, moments
from voxlace.torch._unread import read


class BatchNorm(_OnRows, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` over the real rows of all batch items."""

    def forward(self, x: SparseTensor) -> SparseTensor:
        rows = rows_of(x, self)
        is_plain = not x._cells.is_padded and type(self).on_rows is BatchNorm.on_rows
        if is_plain and not self._has_peers() and (out := normalize(self, rows)) is not None:
            return tensor_holding(x._cells, out, x._manager)
        return super().forward(x)

    def on_rows(self, feats: Tensor, padded: PlacedSet | None = None) -> Tensor:
        """PyTorch's operator takes what nothing else does better, and reports a mistake."""
        is_fixed = not self.training and self.running_mean is not None
        if is_compiling():  # That operator branches on the count of rows, which may be unknown.
            if is_fixed:
                return self._normalized(feats, self.running_mean, self.running_var)
        elif not self._has_peers():
            if (out := normalize(self, feats, padded=padded)) is not None:
                return read(out)
            if is_fixed or (padded is None and not is_transformed()):
                return nn.BatchNorm1d.forward(self, feats)
        return self._by_moments(feats, padded)

    def _by_moments(self, feats: Tensor, padded: PlacedSet | None) -> Tensor:
        values = feats.to(torch.promote_types(feats.dtype, torch.float32))
        count, pivot, offset, squares = self._moments(values, padded)
        if self.training and self.track_running_stats:
            self._track((pivot + offset).detach(), squares.detach(), count.detach())
        out = self._normalized(values - pivot, offset, squares / count.clamp(min=1))
        return out.to(feats.dtype)

    def _has_peers(self) -> bool:
        return False

    def _moments(self, values: Tensor, padded: PlacedSet | None) -> Moments:
        return moments(padded, values)

    def _normalized(self, feats: Tensor, mean: Any, var: Any) -> Tensor:
        centred, scale = feats - mean, torch.rsqrt(var + self.eps)
        out = centred * (scale if self.weight is None else scale * self.weight)
        return (out if self.bias is None else out + self.bias).to(feats.dtype)  # type: ignore[no-any-return]

    def _track(self, mean: Tensor, squares: Tensor, count: Tensor) -> None:
        assert self.running_mean is not None and self.running_var is not None
        assert self.num_batches_tracked is not None
        self.num_batches_tracked.add_(1)
        momentum = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        step = momentum * (count > 1).to(mean.dtype)  # Fewer than two rows have no variance.
        self.running_mean.add_(step * (mean - self.running_mean))
        self.running_var.add_(step * (squares / (count - 1).clamp(min=1) - self.running_var))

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
