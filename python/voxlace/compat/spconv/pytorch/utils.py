"""From points to voxels, and back."""

from collections.abc import Iterable
from typing import SupportsFloat

import torch
from torch import Tensor

from voxlace.compat._missing import not_provided
from voxlace.compat.spconv._voxelizer import Voxelizer


class PointToVoxel(Voxelizer):
    """Works where the points are, with the same result on every device."""

    def __init__(
        self,
        vsize_xyz: Iterable[SupportsFloat],
        coors_range_xyz: Iterable[SupportsFloat],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.device = torch.device(device)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each voxel's points padded with zeros or their mean, its indices, and its count."""
        return self._voxelize(pc, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The same, and each point's voxel or -1."""
        return self._voxelize(pc, empty_mean)


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Each point's row of the voxels' features, or `invalid_value` if it has no voxel."""
    last = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, last])[pc_voxel_id.to(last.device)]


__getattr__ = not_provided(__name__)
