"""When the library's kernels stand in for PyTorch's, since no gradient or tracer needs those.

On the CPU their results come from reused memory. PyTorch asks the system for each large result, and
clearing those pages takes several times as long as an addition.
"""

from typing import Literal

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


def is_inference(feats: Tensor, *parameters: Array | None) -> bool:
    """The same for a norm's features and parameters, which on a GPU may have any float type."""
    if not feats.is_cuda:
        is_plain = is_host_inference(feats)
    else:
        is_plain = not (torch.compiler.is_compiling() or torch.is_grad_enabled() or is_watched())
    if not is_plain or type(feats) is not Tensor:
        return False
    device = feats.get_device()
    return all(
        x is None or (type(x) in PLAIN_KINDS and x.get_device() == device) for x in parameters
    )


def host_copy(feats: Tensor) -> Tensor:
    """`feats.clone()`."""
    is_large = is_host_inference(feats) and feats.nbytes >= _FRESH_PAGES and feats.is_contiguous()
    return _core.cat_channels([feats]) if is_large else feats.clone()


def concatenated(parts: list[Tensor], dim: Literal[0, 1]) -> Tensor:
    """`torch.cat`."""
    is_large = parts and is_host_inference(*parts) and sum(x.nbytes for x in parts) >= _FRESH_PAGES
    if is_large and all(
        x.dim() == 2 and x.shape[1 - dim] == parts[0].shape[1 - dim] for x in parts
    ):
        return (_core.cat_channels if dim else _core.cat_rows)(parts)  # type: ignore[no-any-return]
    return torch.cat(parts, dim)


_FRESH_PAGES = 1 << 22
"""Smaller blocks come from memory that the C library has kept."""
