"""Farthest-point sampling with a count for each batch item."""

import torch
from torch import Tensor

from voxlace import ops
from voxlace.compat._errors import UsageError


def farthest_rows(name: str, points: Tensor, items: Tensor, counts: Tensor) -> Tensor:
    """int32: the rows of one item after another. `name` is the argument that gave the counts."""
    most = int(counts.max()) if len(counts) else 0
    rows = ops.farthest_points(points, most, batch_indices=items, batch_size=len(counts))
    wanted: Tensor = rows[torch.arange(most, device=counts.device) < counts[:, None]]
    if bool((wanted < 0).any()):
        raise UsageError(f"[{name}] asks a batch item for more points than it has finite ones")
    return wanted
