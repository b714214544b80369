"""Local pooling. Where size equals stride, the window is the parent cell, even for odd sizes."""

from voxlace._types import Axes, PoolMode
from voxlace.compat._errors import UsageError
from voxlace.compat.minkowski._enums import PoolingMode
from voxlace.compat.minkowski._kernel import KernelGenerator
from voxlace.compat.minkowski._layer import KernelLayer, Target
from voxlace.compat.minkowski._tensor import SparseTensor, tensor_on

_MODES: dict[PoolingMode, PoolMode] = {
    PoolingMode.LOCAL_SUM_POOLING: "sum",
    PoolingMode.LOCAL_AVG_POOLING: "avg",
    PoolingMode.LOCAL_MAX_POOLING: "max",
}


class MinkowskiPoolingBase(KernelLayer):
    """A transposed one sums, whatever its mode."""

    _is_pooling = True

    def __init__(
        self,
        kernel_size: Axes,
        stride: Axes = 1,
        dilation: Axes = 1,
        kernel_generator: KernelGenerator | None = None,
        is_transpose: bool = False,
        pooling_mode: PoolingMode = PoolingMode.LOCAL_AVG_POOLING,
        dimension: int | None = -1,
    ) -> None:
        shape = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        super().__init__(shape, is_transpose)
        self.pooling_mode = pooling_mode

    def forward(self, input: SparseTensor, coordinates: Target = None) -> SparseTensor:
        mode = "sum" if self.is_transpose else _MODES.get(self.pooling_mode)
        if mode is None:
            raise UsageError(f"[pooling_mode] must be a local one, not {self.pooling_mode!r}")
        expand = self.is_transpose and self.kernel_generator.expand_coordinates
        link, key = self._link(input, coordinates, expand)
        return tensor_on(link.pool(input._F, mode), key, input._manager)


class _OfUsualMode(MinkowskiPoolingBase):
    def __init__(
        self,
        kernel_size: Axes = -1,
        stride: Axes = 1,
        dilation: Axes = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        shape = kernel_size, stride, dilation, kernel_generator
        super().__init__(*shape, False, self.pooling_mode, dimension)


class MinkowskiSumPooling(_OfUsualMode):
    pooling_mode = PoolingMode.LOCAL_SUM_POOLING


class MinkowskiAvgPooling(_OfUsualMode):
    """Divides by the cells present."""

    pooling_mode = PoolingMode.LOCAL_AVG_POOLING


class MinkowskiMaxPooling(_OfUsualMode):
    """A window without cells gives zero."""

    pooling_mode = PoolingMode.LOCAL_MAX_POOLING


class MinkowskiPoolingTranspose(MinkowskiPoolingBase):
    """Sums onto the set that a transposed convolution would take, and does not divide."""

    def __init__(
        self,
        kernel_size: Axes,
        stride: Axes,
        dilation: Axes = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, True, dimension=dimension)
        self.kernel_generator.expand_coordinates |= expand_coordinates
