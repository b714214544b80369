"""The voxeliser for NumPy arrays, which come and go as `cumm.tensorview` tensors.

`VoxelGenerator` and `VoxelGeneratorV2` must stay absent: programs take them to mean spconv 1.
"""

from voxlace.compat._missing import not_provided
from voxlace.compat.cumm.tensorview import Tensor
from voxlace.compat.spconv._voxelizer import Voxelizer


class _Point2Voxel(Voxelizer):
    def _voxels(self, points: Tensor, empty_mean: bool) -> tuple[Tensor, ...]:
        if not isinstance(points, Tensor):
            raise TypeError(
                f"[points] needs cumm.tensorview.from_numpy(array), not {type(points).__name__}"
            )
        return tuple(map(Tensor, self._voxelize(points._values, empty_mean)[:3]))


class _Point2VoxelCPU(_Point2Voxel):
    def point_to_voxel(self, points: Tensor, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        """Each voxel's points padded with zeros, its indices, and its count of points."""
        return self._voxels(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Tensor, clear_voxels: bool = True
    ) -> tuple[Tensor, ...]:
        """Likewise, padded with the mean of the voxel's points."""
        return self._voxels(points, empty_mean=True)


class _Point2VoxelGPU(_Point2Voxel):
    def point_to_voxel_hash(
        self,
        points: Tensor,
        clear_voxels: bool = True,
        empty_mean: bool = False,
        stream_int: int = 0,
    ) -> tuple[Tensor, ...]:
        """As on the CPU. It runs on PyTorch's current stream."""
        return self._voxels(points, empty_mean)


Point2VoxelCPU1d = Point2VoxelCPU2d = Point2VoxelCPU3d = Point2VoxelCPU4d = _Point2VoxelCPU
Point2VoxelGPU1d = Point2VoxelGPU2d = Point2VoxelGPU3d = Point2VoxelGPU4d = _Point2VoxelGPU

__getattr__ = not_provided(__name__)
