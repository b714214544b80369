"""The voxeliser for NumPy arrays, which come and go as `cumm.tensorview` tensors.

`VoxelGenerator` and `VoxelGeneratorV2` must stay absent: programs take them to mean spconv 1.
"""

import torch

from voxlace.compat._missing import not_provided
from voxlace.compat.cumm.tensorview import Tensor
from voxlace.compat.spconv._voxelizer import Voxelizer


class _Point2VoxelCPU(Voxelizer):
    def point_to_voxel(self, points: Tensor, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        """Each voxel's points padded with zeros, its indices, and its count of points."""
        return self._through_numpy(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Tensor, clear_voxels: bool = True
    ) -> tuple[Tensor, ...]:
        """Likewise, padded with the mean of the voxel's points."""
        return self._through_numpy(points, empty_mean=True)

    def _through_numpy(self, points: Tensor, empty_mean: bool) -> tuple[Tensor, ...]:
        if not isinstance(points, Tensor):
            raise TypeError(
                f"[points] needs cumm.tensorview.from_numpy(array), not {type(points).__name__}"
            )
        voxels = self._voxelize(torch.from_numpy(points.numpy()), empty_mean)
        return tuple(Tensor(part.numpy()) for part in voxels[:3])


Point2VoxelCPU1d = Point2VoxelCPU2d = Point2VoxelCPU3d = Point2VoxelCPU4d = _Point2VoxelCPU

__getattr__ = not_provided(__name__)
