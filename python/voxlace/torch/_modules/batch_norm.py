"""Batch norm, and the choice of the code that computes it."""

# It takes a SparseTensor where its PyTorch base takes a Tensor.
# mypy: disable-error-code="misc"

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor, is_grad_enabled, nn
from torch.compiler import is_compiling

from voxlace import _core
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace.torch._autograd.norm_training import Steps, train
from voxlace.torch._host_inference import fits_host_batch_norm, host_batch_norm
from voxlace.torch._modes import is_transformed, is_watched
from voxlace.torch._modules.features import _OnRows
from voxlace.torch._packing import FrozenParameter
from voxlace.torch._rowwise import Moments, moments

State: TypeAlias = tuple[Any, Any, Any, Any]
"""The weight, the bias, the running mean and the running variance, any of which may be None."""

Route: TypeAlias = Callable[[Tensor, PlacedSet | None, State], Tensor]


class BatchNorm(_OnRows, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` over the real rows of all batch items."""

    def on_rows(self, feats: Tensor, padded: PlacedSet | None = None) -> Tensor:
        state = self._state()
        return self._route(feats, padded, state)(feats, padded, state)

    def _route(self, feats: Tensor, padded: PlacedSet | None, state: State) -> Route:
        """PyTorch's operator takes what nothing else does better, and reports a mistake."""
        is_fixed = not self.training and state[2] is not None
        # PyTorch's own operator branches on the count of rows, which a graph may not know.
        if is_compiling():
            return self._by_formula if is_fixed else self._by_moments
        has_kernels = feats.is_cuda and not is_watched()
        if is_fixed:
            if has_kernels and not is_grad_enabled() and self._fits(feats.shape[1], state):
                return self._by_kernel
            return self._by_host_memory if fits_host_batch_norm(feats, state) else self._by_pytorch
        if is_transformed() or self._has_peers():
            return self._by_moments
        rows, channels = feats.shape[:2]
        if has_kernels and self.training and self._can_train(rows, channels, padded, state):
            return self._by_training_kernels
        return self._by_pytorch if padded is None else self._by_moments

    def _fits(self, channels: int, state: State) -> bool:
        """Whether the library's kernels take the running statistics, for rows of that width."""
        return channels == self.num_features and self.eps > 0 and state[3] is not None

    def _can_follow(self, channels: int) -> bool:
        """Whether it can be folded into a layer with so many outputs."""
        return self._fits(channels, self._state())

    def _can_train(self, rows: int, channels: int, padded: PlacedSet | None, state: State) -> bool:
        """Whether the library's training kernels take the case."""
        _, _, mean, var = state
        return (
            channels == self.num_features > 0
            and self.eps > 0
            and self.momentum is not None
            and (rows > 1 or padded is not None)
            and (mean is None or (mean.is_contiguous() and var.is_contiguous()))
        )

    def _by_kernel(self, feats: Tensor, padded: PlacedSet | None, state: State) -> Any:
        """One launch, where PyTorch's operator takes three."""
        return _core.normalize(None, feats, ("batch_norm", *state, self.eps))

    def _by_host_memory(self, feats: Tensor, padded: PlacedSet | None, state: State) -> Tensor:
        return host_batch_norm(feats, state, self.eps)

    def _by_formula(self, feats: Tensor, padded: PlacedSet | None, state: State) -> Tensor:
        return self._normalized(feats, state[2], state[3])

    def _by_training_kernels(self, feats: Tensor, padded: PlacedSet | None, state: State) -> Tensor:
        return self._trained(padded, state, False, None, feats)

    def _by_pytorch(self, feats: Tensor, padded: PlacedSet | None, state: State) -> Tensor:
        """The two usual cases skip the module's own `forward`, which is slow."""
        if not self.training and state[2] is not None:
            return torch.batch_norm(feats, *state, False, 0.0, self.eps, False)
        if self.momentum is None or not self.track_running_stats or feats.shape[0] < 2:
            return nn.BatchNorm1d.forward(self, feats)
        self._buffers["num_batches_tracked"].add_(1)  # type: ignore[union-attr]
        return torch.batch_norm(feats, *state, True, self.momentum, self.eps, False)

    def _by_moments(self, feats: Tensor, padded: PlacedSet | None, state: State) -> Tensor:
        values = feats.to(torch.promote_types(feats.dtype, torch.float32))
        count, pivot, offset, squares = self._moments(values, padded)
        if self.training and self.track_running_stats:
            self._track((pivot + offset).detach(), squares.detach(), count.detach())
        out = self._normalized(values - pivot, offset, squares / count.clamp(min=1))
        return out.to(feats.dtype)

    def _trained(
        self,
        padded: PlacedSet | None,
        state: State,
        relu: bool,
        relation: KernelRelation | None,
        feats: Tensor,
        taps: Tensor | None = None,
        taps_bias: Tensor | None = None,
        groups: int = 1,
    ) -> Tensor:
        """By the library's kernels, after any convolution, in a case that `_can_train` allows."""
        weight, bias, mean, var = state
        running: Any = mean, var, self._buffers.get("num_batches_tracked"), self.momentum
        if not self.track_running_stats:
            running = None, None, None, 0.0
        steps = Steps(padded, self.eps, running, relu, relation, groups)
        return train(steps, feats, taps, taps_bias, weight, bias)  # type: ignore[no-any-return]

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

    def _state(self) -> State:
        try:  # Quicker than Module.__getattr__.
            own, buffers = self._parameters, self._buffers
            return own["weight"], own["bias"], buffers["running_mean"], buffers["running_var"]
        except KeyError:  # A parametrisation or a sharding wrapper has taken one over.
            return self.weight, self.bias, self.running_mean, self.running_var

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
