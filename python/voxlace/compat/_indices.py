"""Checks a user's own indices and offsets, which the originals read unchecked."""

import torch
from torch import Tensor

from voxlace.compat._errors import UsageError


def check_tensors(**tensors: Tensor | None) -> None:
    """The first must be a tensor, and the rest `None` or tensors on its device."""
    first_name, first = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        if tensor is None and name != first_name:
            continue
        if not isinstance(tensor, Tensor) or not isinstance(first, Tensor):
            raise TypeError(f"[{name}] needs a torch tensor, but got {type(tensor).__name__}")
        if tensor.device != first.device:
            raise UsageError(f"[{name}] is on {tensor.device}, but {first_name} on {first.device}")


def check_integers(name: str, index: Tensor) -> None:
    if index.dtype not in (torch.int32, torch.int64):
        raise UsageError(f"[{name}] must be int32 or int64, but is {index.dtype}")


def checked_size(name: str, index: Tensor, size: int | None, lowest: int = 0) -> int:
    """`size` if it holds every index, or by default the least that does. Waits for a GPU."""
    check_integers(name, index)
    if size is not None and size < 0:
        raise UsageError(f"[{name}] cannot point into a size of {size}")
    if not index.numel():
        return size or 0
    least, greatest = torch.stack(torch.aminmax(index)).tolist()
    size = max(greatest + 1, 0) if size is None else size
    if least < lowest or greatest >= size:
        raise IndexError(
            f"[{name}] must lie in [{lowest}, {size}), but runs from {least} to {greatest}"
        )
    return size


def segment_of_each(name: str, offsets: Tensor, length: int) -> Tensor:
    """(..., length): the segment of each place, or -1, for bounds (..., N + 1). Waits for a GPU."""
    check_integers(name, offsets)
    *items, bounds = offsets.shape
    counts = torch.nn.functional.pad(offsets.long(), (1, 1), value=length)
    counts[..., 0] = 0
    counts = counts.diff()
    if bool((counts < 0).any()):
        raise UsageError(f"[{name}] must ascend within [0, {length}], but is {offsets.cpu()}")
    labels = torch.arange(-1, bounds, dtype=torch.int32, device=offsets.device)
    labels[-1] = -1
    total = offsets.shape[:-1].numel() * length
    segments = labels.expand_as(counts).repeat_interleave(counts.flatten(), output_size=total)
    return segments.view(*items, length)
