"""Modules that change features and keep the cells.

Each is its `torch.nn` namesake, with the same arguments and state, applied to a tensor's rows.
"""

# Each class takes a SparseTensor where its PyTorch base takes a Tensor.
# mypy: disable-error-code="misc"

from typing import Any

import torch
from torch import Tensor, nn

from voxlace import _core
from voxlace._primitives import without_padding
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor, tensor_on
from voxlace.torch._autograd.norm_training import Steps, train
from voxlace.torch._host_inference import host_batch_norm
from voxlace.torch._modes import is_transformed, is_watched
from voxlace.torch._modules.base import Layer, check_input
from voxlace.torch._packing import FrozenParameter
from voxlace.torch._rowwise import Moments, layer_norm, moments


class _OnRows(Layer):
    def forward(self, x: SparseTensor) -> SparseTensor:
        if type(x) is not SparseTensor or type(x._feats) is not Tensor:
            check_input(x, type(self).__name__)
        cells = x._cells
        if cells.is_padded:
            feats = without_padding(cells, self.on_rows(without_padding(cells, x._feats), cells))
        else:
            feats = self.on_rows(x._feats)
        return tensor_on(cells, feats, x._manager)

    def on_rows(self, feats: Tensor, padded: PlacedSet | None = None) -> Tensor:
        """The layer on plain (N, C) features. Those of a `padded` set have zeros in its padding."""
        result: Tensor = super().forward(feats)
        return result


class Linear(_OnRows, nn.Linear):
    """`torch.nn.Linear` on each row."""


class LayerNorm(_OnRows, nn.LayerNorm):
    """`torch.nn.LayerNorm` on each row."""

    def on_rows(self, feats: Tensor, padded: PlacedSet | None = None) -> Tensor:
        if feats.shape[1:] != self.normalized_shape:
            return super().on_rows(feats)
        return layer_norm(feats, self.weight, self.bias, self.eps)


class RMSNorm(_OnRows, nn.RMSNorm):
    """`torch.nn.RMSNorm` on each row."""


class BatchNorm(_OnRows, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` over the real rows of all batch items."""

    def on_rows(self, feats: Tensor, padded: PlacedSet | None = None) -> Tensor:
        weight, bias, mean, var = self._state()
        # PyTorch's own operator branches on the count of rows, which a graph may not know.
        is_compiling = torch.compiler.is_compiling()
        if not self.training and mean is not None:
            if is_compiling:
                return self._normalized(feats, mean, var)
            if feats.is_cuda and not torch.is_grad_enabled() and not is_watched():
                try:  # One launch, where PyTorch's operator takes three.
                    norm = "batch_norm", weight, bias, mean, var, self.eps
                    return _core.normalize(None, feats, norm)  # type: ignore[no-any-return]
                except (TypeError, ValueError):  # PyTorch takes it, or says why not.
                    pass
            elif (out := host_batch_norm(feats, (weight, bias, mean, var), self.eps)) is not None:
                return out
            return torch.batch_norm(feats, weight, bias, mean, var, False, 0.0, self.eps, False)
        if is_compiling or is_transformed() or self._has_peers():
            return self._from_moments(feats, padded)
        is_own = feats.is_cuda and self.training and not is_watched()
        if (
            is_own
            and (out := self._trained(feats.shape[0], padded, False, None, feats)) is not None
        ):
            return out
        if padded is not None:
            return self._from_moments(feats, padded)
        if self.momentum is None or not self.track_running_stats or feats.shape[0] < 2:
            return nn.BatchNorm1d.forward(self, feats)
        self._buffers["num_batches_tracked"].add_(1)  # type: ignore[union-attr]
        return torch.batch_norm(
            feats, weight, bias, mean, var, True, self.momentum, self.eps, False
        )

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

    def _state(self) -> tuple[Any, ...]:
        try:  # Quicker than Module.__getattr__.
            own, buffers = self._parameters, self._buffers
            return own["weight"], own["bias"], buffers["running_mean"], buffers["running_var"]
        except KeyError:  # A parametrisation or a sharding wrapper has taken one over.
            return self.weight, self.bias, self.running_mean, self.running_var

    def _trained(
        self,
        rows: int,
        padded: PlacedSet | None,
        relu: bool,
        relation: KernelRelation | None,
        feats: Tensor,
        taps: Tensor | None = None,
        taps_bias: Tensor | None = None,
        groups: int = 1,
    ) -> Tensor | None:
        """By the library's kernels, after any convolution. None leaves the case to PyTorch."""
        if self.momentum is None or (rows < 2 and padded is None):
            return None
        weight, bias, mean, var = self._state()
        running = mean, var, self._buffers.get("num_batches_tracked"), self.momentum
        if not self.track_running_stats:
            running = None, None, None, 0.0
        steps = Steps(padded, self.eps, running, relu, relation, groups)
        try:
            return train(steps, feats, taps, taps_bias, weight, bias)  # type: ignore[no-any-return]
        except (TypeError, ValueError):  # Nothing has changed yet.
            return None

    def _folded(
        self, relu: bool, relation: Any, feats: Tensor, taps: Any, taps_bias: Any, groups: int
    ) -> Tensor | None:
        """A convolution whose weight takes in the running statistics as it is packed; or None."""
        if groups != 1:
            return None
        norm = "batch_norm", *self._state(), self.eps
        try:
            out: Tensor = _core.convolve_with_norm(
                relation._in_use(), feats, taps, taps_bias, norm, relu
            )
        except (TypeError, ValueError):  # The layers take it one by one, or say why not.
            return None
        return out

    def _has_peers(self) -> bool:
        return False

    def _moments(self, values: Tensor, padded: PlacedSet | None) -> Moments:
        return moments(padded, values)

    def _from_moments(self, feats: Tensor, padded: PlacedSet | None) -> Tensor:
        values = feats.to(torch.promote_types(feats.dtype, torch.float32))
        count, pivot, offset, squares = self._moments(values, padded)
        if self.training and self.track_running_stats:
            self._track((pivot + offset).detach(), squares.detach(), count.detach())
        return self._normalized(values - pivot, offset, squares / count.clamp(min=1)).to(
            feats.dtype
        )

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


class Dropout(_OnRows, nn.Dropout):
    """`torch.nn.Dropout` on the features. The cells stay."""


class ReLU(_OnRows, nn.ReLU):
    """`torch.nn.ReLU` on the features."""

    def on_rows(self, feats: Tensor, padded: PlacedSet | None = None) -> Tensor:
        return feats.relu_() if self.inplace else feats.relu()


class LeakyReLU(_OnRows, nn.LeakyReLU):
    """`torch.nn.LeakyReLU` on the features."""


class SiLU(_OnRows, nn.SiLU):
    """`torch.nn.SiLU` on the features."""


class GELU(_OnRows, nn.GELU):
    """`torch.nn.GELU` on the features."""


class Sigmoid(_OnRows, nn.Sigmoid):
    """`torch.nn.Sigmoid` on the features."""


class Tanh(_OnRows, nn.Tanh):
    """`torch.nn.Tanh` on the features."""


class ELU(_OnRows, nn.ELU):
    """`torch.nn.ELU` on the features."""


class PReLU(_OnRows, nn.PReLU):
    """`torch.nn.PReLU` on the features."""


class Softplus(_OnRows, nn.Softplus):
    """`torch.nn.Softplus` on the features."""
