"""Helpers for writing layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxlace._types import Axes
from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat.torchsparse._geometry import window
from voxlace.compat.torchsparse.tensor import SparseTensor
from voxlace.compat.torchsparse.utils import make_ntuple

__all__ = ["fapply", "get_kernel_offsets"]


def fapply(input: SparseTensor, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    """The tensor with `fn` of its features."""
    return input._like(fn(input.feats, *args, **kwargs))


def get_kernel_offsets(
    size: Axes | Tensor, stride: Axes = 1, dilation: Axes = 1, device: Any = "cpu"
) -> Tensor:
    """int32 (K, 3), from -((k - 1) // 2): x fastest if K is odd, and else z."""
    taps = torch.tensor(window(make_ntuple(size, 3)))
    spacing = torch.tensor(make_ntuple(stride, 3)) * torch.tensor(make_ntuple(dilation, 3))
    return (taps * spacing).to(device, torch.int32)


stand_for_files(__name__, "apply kernel")
__getattr__ = not_provided(__name__)
