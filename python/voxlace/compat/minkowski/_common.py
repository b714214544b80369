"""Small helpers at the top of the original's package."""

from typing import Any

import torch
from torch import Tensor

from voxlace import cuda_is_available
from voxlace.compat._errors import UsageError
from voxlace.compat.minkowski._enums import GPUMemoryAllocatorType


def convert_to_int_list(arg: Any, dimension: int) -> list[int]:
    """From one value for all axes, or one for each."""
    values = torch.as_tensor(arg).long()
    if values.shape not in ((), (dimension,)):
        raise UsageError(f"[arg] needs one value or {dimension} of them, but is {arg!r}")
    return values.expand(dimension).tolist()


def convert_to_int_tensor(arg: Any, dimension: int) -> Tensor:
    return torch.tensor(convert_to_int_list(arg, dimension), dtype=torch.int32)


def set_gpu_allocator(backend: GPUMemoryAllocatorType) -> None:
    """Does nothing: GPU memory always comes from PyTorch."""


def cuda_version() -> int:
    """PyTorch's, such as 12040 for 12.4, or -1."""
    if torch.version.cuda is None:
        return -1
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    return 1000 * major + 10 * minor


def get_gpu_memory_info() -> tuple[int, int]:
    """The free and the total bytes."""
    return torch.cuda.mem_get_info() if cuda_is_available() else (0, 0)
