"""Reads a sparse grid at points."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from voxlace import ops
from voxlace.compat._errors import UsageError
from voxlace.compat._indices import check_tensors
from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat._points import at_least_float32
from voxlace.compat.flex_gemm._voxels import check_rows, indexed

HASHMAP_RATIO = 2.0


def set_hashmap_ratio(ratio: float) -> None:
    """Stored and ignored."""
    global HASHMAP_RATIO
    HASHMAP_RATIO = ratio


def grid_sample_3d(
    feats: Tensor, coords: Tensor, shape: Sequence[int], grid: Tensor, mode: str = "trilinear"
) -> Tensor:
    """(B, L, C): the features at the points `grid`, (B, L, 3), which get no gradient.

    Voxel i has its centre at i + 0.5. "trilinear" shares a point among the voxels that exist.
    """
    check_tensors(feats=feats, coords=coords, grid=grid)
    check_rows(feats, coords)
    if mode not in ("nearest", "trilinear"):
        raise UsageError(f"[mode] needs 'nearest' or 'trilinear', but is {mode!r}")
    if grid.dim() != 3 or grid.shape[2] != 3 or not grid.is_floating_point():
        raise UsageError(f"[grid] needs floats (B, L, 3), but is {grid.dtype} {tuple(grid.shape)}")
    multiset, points = indexed(coords, shape), at_least_float32(grid.detach()).flatten(0, 1)
    items = torch.arange(len(grid), dtype=torch.int32, device=grid.device)
    items = items.repeat_interleave(grid.shape[1])
    if mode == "nearest":  # The original rounds towards zero, so -0.5 reads voxel 0.
        out = ops.devoxelize(
            points.trunc(), multiset.tensor(feats), batch_indices=items, interpolation="containing"
        )
    else:
        # A channel of ones adds up the shares of the voxels that exist.
        counted = torch.nn.functional.pad(at_least_float32(feats), (0, 1), value=1)
        sums = ops.devoxelize(points, multiset.tensor(counted), batch_indices=items, origin=0.5)
        out = (sums[:, :-1] / sums[:, -1:].detach().clamp(min=1e-12)).to(feats.dtype)
    return cast(Tensor, out).view(*grid.shape[:2], feats.shape[1])


stand_for_files(__name__, "grid_sample")
__getattr__ = not_provided(__name__)
