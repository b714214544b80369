"""spconv's voxeliser: voxels and their points are first come, first kept, up to two caps."""

import math
from collections.abc import Iterable
from typing import NamedTuple, SupportsFloat

import torch
from torch import Tensor

from voxlace.compat._errors import UsageError


class Voxels(NamedTuple):
    points: Tensor
    """float32 (voxels, max_num_points_per_voxel, num_point_features)."""
    indices: Tensor
    """int32 (voxels, D), last axis first."""
    counts: Tensor
    voxel_of_point: Tensor
    """int64; -1 outside the range, and in a voxel that came too late."""


class Voxelizer:
    """Its lists are in the order of the indices that it gives: z, y, x."""

    def __init__(
        self,
        vsize_xyz: Iterable[SupportsFloat],
        coors_range_xyz: Iterable[SupportsFloat],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        size, ends = _as_float32(vsize_xyz), _as_float32(coors_range_xyz)
        self.ndim = len(size)
        if len(ends) != 2 * self.ndim or not (size > 0).all() or not ends.isfinite().all():
            raise UsageError(
                "[vsize_xyz] needs positive sizes, and coors_range_xyz a finite lower and upper "
                f"end for each, but they are {size.tolist()} and {ends.tolist()}"
            )
        size, (lower, upper) = size.flip(0), ends.view(2, -1).flip(1)
        self.vsize: list[float] = size.tolist()
        self.coors_range: list[float] = lower.tolist() + upper.tolist()
        self.grid_size = [math.floor(cells + 0.5) for cells in ((upper - lower) / size).tolist()]
        if min(self.grid_size) < 1:
            raise UsageError(
                "[coors_range_xyz] needs all lower ends and then all upper ends, with room for a "
                f"voxel on each axis, but is {ends.tolist()}"
            )
        if max_num_voxels < 1 or max_num_points_per_voxel < 1:
            raise UsageError(
                "[max_num_voxels, max_num_points_per_voxel] must be positive, "
                f"but are {max_num_voxels} and {max_num_points_per_voxel}"
            )
        if math.prod(self.grid_size) >= 2**63 or max(self.grid_size) >= 2**31:
            raise UsageError(f"[vsize_xyz] makes too large a grid: {self.grid_size} cells")
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel

    @torch.no_grad()
    def _voxelize(self, points: Tensor, empty_mean: bool) -> Voxels:
        if not isinstance(points, Tensor):
            raise UsageError(f"[points] needs a torch tensor, not {type(points).__name__}")
        if points.dim() != 2 or not self.ndim <= points.shape[1] == self.num_point_features:
            raise UsageError(
                f"[points] needs shape (N, {self.num_point_features}), starting with "
                f"{self.ndim} coordinates, but has {tuple(points.shape)}"
            )
        rows, cells = self._cells(points)
        voxel, place = _in_order_of_arrival(cells, self.grid_size)
        indices = cells.index_select(0, (place == 0).nonzero()[: self.max_num_voxels, 0]).int()
        count, room = len(indices), self.max_num_points_per_voxel
        counts = voxel.bincount()[:count].clamp(max=room)
        voxel_of_point = voxel.new_full((len(points),), -1)
        voxel_of_point.index_copy_(0, rows, voxel.where(voxel < count, -1))

        # Points that came too late all go to one more slot, which is cut off.
        slots = (voxel * room + place).where((voxel < count) & (place < room), count * room)
        kept = points.new_zeros(count * room + 1, points.shape[1], dtype=torch.float32)
        kept.index_copy_(0, slots, points.index_select(0, rows).float())
        kept = kept[:-1].view(count, room, points.shape[1])
        if empty_mean:
            is_filled = torch.arange(room, device=kept.device) < counts[:, None]
            kept = kept.where(is_filled[..., None], (kept.sum(1) / counts[:, None])[:, None])
        return Voxels(kept, indices, counts.int(), voxel_of_point)

    def _cells(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of the points that are in range, and their cells."""
        dtype = torch.promote_types(points.dtype, torch.float32)
        grid = [self.coors_range[: self.ndim], self.vsize, self.grid_size]
        lower, size, extent = torch.tensor(grid, dtype=dtype, device=points.device)[..., None]
        # Axis by axis, so that the arithmetic runs along the points.
        cells = ((torch.stack(points.unbind(1)[self.ndim - 1 :: -1]) - lower) / size).floor()
        rows = ((cells >= 0) & (cells < extent)).all(0).nonzero()[:, 0]
        return rows, cells.T.index_select(0, rows).long()


def _in_order_of_arrival(cells: Tensor, grid_size: list[int]) -> tuple[Tensor, Tensor]:
    """For each row, how many distinct cells came before its own, and how many rows of that cell."""
    keys = torch.zeros_like(cells[:, 0])
    for axis, extent in enumerate(grid_size):
        keys = keys * extent + cells[:, axis]
    keys, order = keys.sort(stable=True)
    positions = torch.arange(len(keys), device=keys.device)
    starts = (positions * (keys != keys.roll(1))).cummax(0).values
    place = torch.empty_like(order).index_copy_(0, order, positions - starts)
    first_rows = torch.empty_like(order).index_copy_(0, order, order.index_select(0, starts))
    return ((place == 0).cumsum(0) - 1).index_select(0, first_rows), place


def _as_float32(values: Iterable[SupportsFloat]) -> Tensor:
    return torch.tensor([float(value) for value in values], dtype=torch.float32, device="cpu")
