"""When the library's row-by-row kernels stand in for PyTorch's on the CPU.

They are no faster, but their results reuse memory. PyTorch asks the system for each large result,
and clearing those pages takes several times as long as an addition or a norm.
"""

import torch
from torch import Tensor

from voxlace._types import Array
from voxlace.torch._modes import is_any_autocast_enabled, is_watched


def is_host_inference(first: Tensor, *others: Array) -> bool:
    """Whether these are plain CPU tensors of one wide type, of which only the values matter."""
    return (
        first.is_cpu
        and not torch.compiler.is_compiling()
        and not torch.is_grad_enabled()
        and first.dtype in (torch.float32, torch.float64)  # PyTorch converts half types faster.
        and all(type(x) is Tensor and x.is_cpu and x.dtype == first.dtype for x in (first, *others))
        and not is_watched()
        and not is_any_autocast_enabled()
    )
