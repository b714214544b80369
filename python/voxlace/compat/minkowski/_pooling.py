"""Local pooling. Where size equals stride, the window is the parent cell, even for odd sizes."""

from typing import ClassVar

from voxlace._types import Axes, PoolMode
from voxlace.compat.minkowski._kernel import KernelGenerator
from voxlace.compat.minkowski._layer import KernelLayer, Target
from voxlace.compat.minkowski._tensor import SparseTensor, tensor_on


class MinkowskiPoolingBase(KernelLayer):
    _mode: ClassVar[PoolMode]
    _is_transpose = False

    def __init__(
        self,
        kernel_size: Axes = -1,
        stride: Axes = 1,
        dilation: Axes = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        shape = kernel_generator or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        super().__init__(shape, is_transpose=self._is_transpose, is_pooling=True)

    def forward(self, input: SparseTensor, coordinates: Target = None) -> SparseTensor:
        expand = self.is_transpose and self.kernel_generator.expand_coordinates
        link, key = self._link(input, coordinates, expand)
        return tensor_on(link.pool(input._F, self._mode), key, input._manager)


class MinkowskiSumPooling(MinkowskiPoolingBase):
    _mode = "sum"


class MinkowskiAvgPooling(MinkowskiPoolingBase):
    """Divides by the cells present."""

    _mode = "avg"


class MinkowskiMaxPooling(MinkowskiPoolingBase):
    """A window without cells gives zero."""

    _mode = "max"


class MinkowskiPoolingTranspose(MinkowskiPoolingBase):
    """Sums onto the set that a transposed convolution would take, and does not divide."""

    _mode = "sum"
    _is_transpose = True

    def __init__(
        self,
        kernel_size: Axes,
        stride: Axes,
        dilation: Axes = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        if kernel_generator is None:
            self.kernel_generator.expand_coordinates = expand_coordinates
