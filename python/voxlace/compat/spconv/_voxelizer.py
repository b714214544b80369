"""spconv's voxeliser: voxels and their points are first come, first kept, up to two caps."""

import math
from collections.abc import Iterable
from typing import NamedTuple, SupportsFloat

import torch
from torch import Tensor

from voxlace import _core
from voxlace.compat.spconv._errors import UsageError
from voxlace.compat.spconv._window import units_for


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
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel

    @torch.no_grad()
    def _voxelize(self, points: Tensor, empty_mean: bool) -> Voxels:
        if points.dim() != 2 or not self.ndim <= points.shape[1] == self.num_point_features:
            raise UsageError(
                f"[points] needs shape (N, {self.num_point_features}), starting with "
                f"{self.ndim} coordinates, but has {tuple(points.shape)}"
            )
        inside, cells = self._cells(points)
        indices, voxel = self._in_order_of_arrival(cells)
        indices = indices[: self.max_num_voxels]
        voxel_of_point = torch.full((len(points),), -1, device=points.device)
        voxel_of_point[inside] = voxel.where(voxel < len(indices), -1)

        # Each voxel's points lie in a run, of which it takes the start.
        runs, order = voxel.sort(stable=True)
        bounds = torch.searchsorted(runs, torch.arange(len(indices) + 1, device=runs.device))
        counts = bounds.diff().clamp(max=self.max_num_points_per_voxel)
        places = torch.arange(self.max_num_points_per_voxel, device=runs.device)
        is_filled = places < counts[:, None]
        rows = inside[order][(bounds[:-1, None] + places) * is_filled]
        kept = points.float()[rows].masked_fill_(~is_filled[..., None], 0)
        if empty_mean:
            means = kept.sum(1, keepdim=True) / counts[:, None, None]
            kept = kept.where(is_filled[..., None], means)
        return Voxels(kept, indices.contiguous(), counts.int(), voxel_of_point)

    def _cells(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of the points that are in range, and their cells."""
        dtype = torch.promote_types(points.dtype, torch.float32)
        grid = [self.coors_range[: self.ndim], self.vsize, self.grid_size]
        lower, size, extent = torch.tensor(grid, dtype=dtype, device=points.device)
        cells = ((points[:, : self.ndim].flip(1) - lower) / size).floor()
        inside = ((cells >= 0) & (cells < extent)).all(1).nonzero()[:, 0]
        return inside, cells[inside].int()

    def _in_order_of_arrival(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct cells, and the place among them of each."""
        coords = units_for(self.ndim).to_cells(torch.nn.functional.pad(cells, (1, 0)))
        distinct, row_map = _core.merge_duplicates(coords, 1, None)
        place = _core.Place.of(coords, "points")
        return distinct.coords(place)[:, 1 : 1 + self.ndim], row_map.index(place).long()


def _as_float32(values: Iterable[SupportsFloat]) -> Tensor:
    return torch.tensor([float(value) for value in values], dtype=torch.float32, device="cpu")
