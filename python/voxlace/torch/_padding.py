"""Keeps the padding rows of a set out of PyTorch's own operators, without waiting for the GPU."""

import torch
from torch import Tensor

from voxlace import _core
from voxlace._cells import Cells


def real_rows(cells: Cells, feats: Tensor) -> Tensor:
    """bool (N, 1), on the device of `feats`."""
    count: Tensor = cells.native.active_rows(_core.Place.of(feats, "feats"))
    return (torch.arange(cells.rows, dtype=torch.int32, device=feats.device) < count)[:, None]
