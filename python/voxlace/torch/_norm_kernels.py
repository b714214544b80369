"""What the library's kernels need to know of a `torch.nn.BatchNorm1d`, or of a subclass."""

from typing import Any, TypeAlias

import torch
from torch import Tensor

from voxlace import _core
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace._types import dtype_name
from voxlace.torch._autograd.norms import Steps, train
from voxlace.torch._packing import PLAIN_KINDS, FrozenParameter, prepared_copy
from voxlace.torch._unread import Rows

State: TypeAlias = tuple[Any, Any, Any, Any]
"""The weight, the bias, the running mean and the running variance, any of which may be None."""


def state_of(norm: Any) -> State:
    try:  # Quicker than Module.__getattr__.
        own, buffers = norm._parameters, norm._buffers
        return own["weight"], own["bias"], buffers["running_mean"], buffers["running_var"]
    except KeyError:  # A parametrisation or a sharding wrapper has taken one over.
        return norm.weight, norm.bias, norm.running_mean, norm.running_var


def can_train(
    norm: Any, state: State, shape: tuple[int, ...], dtype: torch.dtype, padded: PlacedSet | None
) -> bool:
    """Whether the training kernels take the norm and such features."""
    for x in state:
        if x is not None and (
            type(x) not in PLAIN_KINDS
            or not (x.dtype is dtype or (x.dtype is torch.float32 and dtype in _HALF_TYPES))
        ):
            return False
    return (
        shape[1] == norm.num_features > 0
        and (shape[0] > 1 or padded is not None)
        and dtype.is_floating_point
        and norm.eps > 0
        and norm.momentum is not None
        and (state[2] is None or (state[2].is_contiguous() and state[3].is_contiguous()))
    )


_HALF_TYPES = torch.float16, torch.bfloat16


def trained(
    norm: Any,
    state: State,
    padded: PlacedSet | None,
    relu: bool,
    relation: KernelRelation | None,
    feats: Tensor,
    taps: Tensor | None = None,
    taps_bias: Tensor | None = None,
    groups: int = 1,
    *,
    counts: bool = True,
) -> Tensor:
    """The training norm, after any convolution."""
    weight, bias, mean, var = state
    batches = norm._buffers.get("num_batches_tracked") if counts else None
    running = (mean, var, batches, norm.momentum) if norm.track_running_stats else _UNTRACKED
    steps = Steps(padded, norm.eps, running, relu, relation, groups)
    return train(steps, feats, taps, taps_bias, weight, bias)  # type: ignore[no-any-return]


_UNTRACKED = None, None, None, 0.0


def factors_or_fields(norm: Any, state: State, channels: int, rows: Rows) -> Any:
    """A norm in evaluation mode as C++ takes it, if it does. A frozen one keeps its factors."""
    (weight, _, mean, var), eps = state, norm.eps
    if not (channels == norm.num_features > 0 and eps > 0) or mean is None:
        return None
    if type(var) is FrozenParameter:
        owner = var if weight is None else weight
        if (factors := prepared_copy(owner, state, (rows.dtype, eps), _factors)) is not None:
            return factors
    if type(var) not in PLAIN_KINDS or not (weight is None or type(weight) in PLAIN_KINDS):
        return None
    return "batch_norm", *state, eps


def _factors(state: tuple[Any, ...], key: tuple[torch.dtype, float]) -> Any:
    return _core.norm_factors(("batch_norm", *state, key[1]), dtype_name(key[0]))
