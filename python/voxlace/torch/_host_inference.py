"""Results in the library's reused memory, for inference on the CPU. Their values are PyTorch's.

PyTorch asks the system for each large result, and clearing those pages takes several times as long
as an addition or a norm.
"""

import torch
from torch import Tensor

from voxlace import _core
from voxlace._types import Array
from voxlace.torch._modes import is_any_autocast_enabled, is_watched
from voxlace.torch._packing import PLAIN_KINDS


def is_host_inference(first: Tensor, *others: Array) -> bool:
    """Whether these are plain CPU tensors of one wide type, of which only the values matter."""
    if not first.is_cpu or torch.compiler.is_compiling() or torch.is_grad_enabled():
        return False
    dtype = first.dtype
    for x in others:
        if type(x) is not Tensor or not x.is_cpu or x.dtype is not dtype:
            return False
    return (
        type(first) is Tensor
        and dtype in (torch.float32, torch.float64)  # PyTorch converts half types faster.
        and not is_watched()
        and not is_any_autocast_enabled()
    )


def _is_per_channel(values: Tensor, feats: Tensor) -> bool:
    is_plain = type(values) in PLAIN_KINDS and values.is_cpu
    return is_plain and values.shape == feats.shape[1:] and values.dtype == feats.dtype


def fits_host_batch_norm(feats: Tensor, state: tuple[Tensor | None, ...]) -> bool:
    """The operator that takes `out` would read past a short array, so it gets none."""
    return (
        is_host_inference(feats)
        and state[2] is not None
        and state[3] is not None
        and feats.is_contiguous()
        and feats.numel() > 0
        and all(values is None or _is_per_channel(values, feats) for values in state)
    )


def host_batch_norm(feats: Tensor, state: tuple[Tensor | None, ...], eps: float) -> Tensor:
    """With the weight, bias, mean and variance of `state`, which must fit."""
    weight, bias, mean, var = state
    out = _core.empty_like(feats), feats.new_empty(0), feats.new_empty(0)
    return torch.native_batch_norm(feats, weight, bias, mean, var, False, 0.0, eps, out=out)[0]
