"""Modules that choose cells, or go between cells, points and dense grids. None has parameters."""

from typing import Any

from torch import Tensor, nn

from voxlace import ops
from voxlace._tensor import SparseTensor
from voxlace._types import Axes, BroadcastMode, Interpolation, RealAxes, Reduction
from voxlace.torch._modules.base import check_input


class _WithOptions(nn.Module):
    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options = options

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items())


class Prune(_WithOptions):
    """`voxlace.ops.prune` as a module."""

    def __init__(self, capacity: int | None = None) -> None:
        super().__init__(capacity=capacity)

    def forward(self, x: SparseTensor, keep: Tensor) -> SparseTensor:
        return ops.prune(x, keep, **self.options)


class Crop(_WithOptions):
    """`voxlace.ops.crop` as a module."""

    def __init__(self, min_coord: Axes, max_coord: Axes, *, capacity: int | None = None) -> None:
        super().__init__(min_coord=min_coord, max_coord=max_coord, capacity=capacity)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return ops.crop(x, **self.options)


class Broadcast(_WithOptions):
    """`voxlace.ops.broadcast` as a module."""

    def __init__(self, mode: BroadcastMode = "copy") -> None:
        super().__init__(mode=mode)

    def forward(self, x: SparseTensor, values: Tensor) -> SparseTensor:
        return ops.broadcast(x, values, **self.options)


class Voxelize(_WithOptions):
    """`voxlace.ops.voxelize` as a module."""

    def __init__(
        self,
        voxel_size: RealAxes,
        *,
        origin: RealAxes = 0.0,
        reduction: Reduction = "mean",
        capacity: int | None = None,
    ) -> None:
        super().__init__(
            voxel_size=voxel_size, origin=origin, reduction=reduction, capacity=capacity
        )

    def forward(self, points: Tensor, feats: Tensor, batch_indices: Tensor | None = None) -> Any:
        return ops.voxelize(points, feats, batch_indices=batch_indices, **self.options)


class Devoxelize(_WithOptions):
    """`voxlace.ops.devoxelize` as a module."""

    def __init__(
        self,
        voxel_size: RealAxes,
        *,
        origin: RealAxes = 0.0,
        interpolation: Interpolation = "linear",
        stride: Axes | None = None,
    ) -> None:
        super().__init__(
            voxel_size=voxel_size, origin=origin, interpolation=interpolation, stride=stride
        )

    def forward(self, points: Tensor, x: SparseTensor, batch_indices: Tensor | None = None) -> Any:
        return ops.devoxelize(points, x, batch_indices=batch_indices, **self.options)


class ToDense(_WithOptions):
    """`SparseTensor.dense` as a module, but (B, C, *shape) as PyTorch's dense layers take it."""

    def __init__(self, shape: Axes | None = None, *, origin: Axes | None = None) -> None:
        super().__init__(shape=shape, origin=origin)

    def forward(self, x: SparseTensor, batch_size: int | None = None) -> Any:
        check_input(x, "ToDense")
        return x.dense(batch_size=batch_size, **self.options).movedim(-1, 1)
