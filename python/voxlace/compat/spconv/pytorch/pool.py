"""Pooling over a window, onto the cells that a convolution would give, or over a batch item."""

from collections.abc import Hashable
from typing import ClassVar

from torch import Tensor

from voxlace import ops
from voxlace._types import PoolMode
from voxlace.compat._missing import not_provided
from voxlace.compat.spconv._layer import WindowLayer
from voxlace.compat.spconv._window import PerAxis
from voxlace.compat.spconv.core import ConvAlgo
from voxlace.compat.spconv.pytorch.core import SparseConvTensor
from voxlace.compat.spconv.pytorch.modules import SparseModule


class _Pool(WindowLayer):
    _mode: ClassVar[PoolMode]

    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis = 3,
        stride: PerAxis | None = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: Hashable = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(ndim, kernel_size, stride, padding, dilation, subm, indice_key, algo, name)
        self.record_voxel_count = record_voxel_count
        if record_voxel_count and not subm:
            self._start_counting_voxels()

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        out = input.shadow_copy()
        pooled = self._link(input, out).pool(input._features, self._mode)
        out._features = pooled.clamp(min=0) if self._mode == "max" else pooled
        return out


class SparseMaxPool(_Pool):
    """The greatest of the voxels present and zero."""

    _mode = "max"


class SparseAvgPool(_Pool):
    """The mean of the voxels present."""

    _mode = "avg"


class _OfFixedAxes(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(self.ndim, *window, indice_key, False, algo, record_voxel_count, name)


class SparseMaxPool1d(_OfFixedAxes, SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(_OfFixedAxes, SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(_OfFixedAxes, SparseMaxPool):
    ndim = 3


class SparseMaxPool4d(_OfFixedAxes, SparseMaxPool):
    ndim = 4


class SparseAvgPool1d(_OfFixedAxes, SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(_OfFixedAxes, SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(_OfFixedAxes, SparseAvgPool):
    ndim = 3


class SparseAvgPool4d(_OfFixedAxes, SparseAvgPool):
    ndim = 4


class _GlobalPool(SparseModule):
    """(batch_size, C), with zeros for an item that has no rows."""

    _tensor_type = SparseConvTensor
    _mode: ClassVar[PoolMode]

    def forward(self, input: SparseConvTensor) -> Tensor:
        x = input._multiset_in_batch().apart().tensor(input._features)
        pooled: Tensor = ops.global_pool(x, mode=self._mode, batch_size=int(input.batch_size))
        return pooled


class SparseGlobalMaxPool(_GlobalPool):
    _mode = "max"


class SparseGlobalAvgPool(_GlobalPool):
    _mode = "avg"


__getattr__ = not_provided(__name__)
