"""Pooling modules. They have no parameters."""

from typing import ClassVar

from torch import Tensor, nn

from voxlace._kernel import KernelSpec
from voxlace._tensor import SparseTensor
from voxlace._types import Axes, Bounds, Offsets, PoolMode, Support
from voxlace.ops._conv import check_dims
from voxlace.ops._global_pool import global_pool
from voxlace.ops._pool import apply, trilinear_upsample
from voxlace.ops._relations import Target
from voxlace.torch._modules.kernel_layer import KernelLayer


class Pooling(KernelLayer):
    """What the local pooling modules share."""

    mode: PoolMode

    def forward(self, x: SparseTensor, target: Target | None = None) -> SparseTensor:
        """`target` fixes the output set: a tensor such as the skip, a key, or an array."""
        check_dims(x, self.dims, type(self).__name__)
        return apply(x, self._request, self.mode, target)


class _Pool(Pooling):
    kind = "forward"

    def __init__(
        self,
        kernel_size: Axes = 2,
        stride: Axes = 2,
        padding: Axes = 0,
        dilation: Axes = 1,
        *,
        offsets: Offsets | None = None,
        support: Support = "parents",
        bounds: Bounds | None = None,
        capacity: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, offsets, support, bounds, capacity)


class _PoolTranspose(Pooling):
    kind = "transposed"
    mode: PoolMode = "avg"

    def __init__(
        self,
        kernel_size: Axes = 2,
        stride: Axes = 2,
        padding: Axes = 0,
        dilation: Axes = 1,
        *,
        mode: PoolMode = "avg",
        offsets: Offsets | None = None,
        bounds: Bounds | None = None,
        capacity: int | None = None,
    ) -> None:
        box = kernel_size, stride, padding, dilation
        super().__init__(*box, offsets, "parents", bounds, capacity)
        self.mode = mode

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", mode={self.mode!r}" if self.mode != "avg" else "")


class Upsampling(nn.Module):
    """What the linear up-sampling modules share."""

    dims: ClassVar[int]
    bounds: Bounds | None = None
    capacity: int | None = None

    def __init__(
        self, stride: Axes = 2, *, bounds: Bounds | None = None, capacity: int | None = None
    ) -> None:
        super().__init__()
        self.stride = KernelSpec(1, stride, dims=self.dims).stride
        self.bounds, self.capacity = bounds, capacity

    def forward(self, x: SparseTensor, target: Target | None = None) -> SparseTensor:
        check_dims(x, self.dims, type(self).__name__)
        return trilinear_upsample(
            x, target, stride=self.stride, bounds=self.bounds, capacity=self.capacity
        )

    def extra_repr(self) -> str:
        return f"stride={self.stride}"


class GlobalPooling(nn.Module):
    """What the global pooling modules share. They return a plain (batch_size, C) tensor."""

    mode: PoolMode

    def forward(self, x: SparseTensor, batch_size: int | None = None) -> Tensor:
        pooled: Tensor = global_pool(x, mode=self.mode, batch_size=batch_size)
        return pooled


class SumPool2d(_Pool):
    """`voxlace.ops.sum_pool2d` as a module."""

    mode, dims = "sum", 2


class SumPool3d(_Pool):
    """`voxlace.ops.sum_pool3d` as a module."""

    mode, dims = "sum", 3


class SumPool4d(_Pool):
    """`voxlace.ops.sum_pool4d` as a module."""

    mode, dims = "sum", 4


class AvgPool2d(_Pool):
    """`voxlace.ops.avg_pool2d` as a module."""

    mode, dims = "avg", 2


class AvgPool3d(_Pool):
    """`voxlace.ops.avg_pool3d` as a module."""

    mode, dims = "avg", 3


class AvgPool4d(_Pool):
    """`voxlace.ops.avg_pool4d` as a module."""

    mode, dims = "avg", 4


class MaxPool2d(_Pool):
    """`voxlace.ops.max_pool2d` as a module."""

    mode, dims = "max", 2


class MaxPool3d(_Pool):
    """`voxlace.ops.max_pool3d` as a module."""

    mode, dims = "max", 3


class MaxPool4d(_Pool):
    """`voxlace.ops.max_pool4d` as a module."""

    mode, dims = "max", 4


class PoolTranspose2d(_PoolTranspose):
    """`voxlace.ops.pool_transpose2d` as a module."""

    dims = 2


class PoolTranspose3d(_PoolTranspose):
    """`voxlace.ops.pool_transpose3d` as a module."""

    dims = 3


class PoolTranspose4d(_PoolTranspose):
    """`voxlace.ops.pool_transpose4d` as a module."""

    dims = 4


class TrilinearUpsample2d(Upsampling):
    """`voxlace.ops.trilinear_upsample2d` as a module."""

    dims = 2


class TrilinearUpsample3d(Upsampling):
    """`voxlace.ops.trilinear_upsample3d` as a module."""

    dims = 3


class TrilinearUpsample4d(Upsampling):
    """`voxlace.ops.trilinear_upsample4d` as a module."""

    dims = 4


class GlobalSumPool(GlobalPooling):
    """`voxlace.ops.global_sum_pool` as a module."""

    mode = "sum"


class GlobalAvgPool(GlobalPooling):
    """`voxlace.ops.global_avg_pool` as a module."""

    mode = "avg"


class GlobalMaxPool(GlobalPooling):
    """`voxlace.ops.global_max_pool` as a module."""

    mode = "max"
