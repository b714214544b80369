"""spconv's convolution layers: four kinds, each for one to four axes."""

from collections.abc import Hashable

from voxlace.compat._missing import not_provided
from voxlace.compat.spconv._convolution import SparseConvolution as SparseConvolution
from voxlace.compat.spconv._window import PerAxis
from voxlace.compat.spconv.core import ConvAlgo


class _Conv(SparseConvolution):
    """Onto every cell that a tap reaches, within the new spatial shape."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            transposed=self.transposed,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            record_voxel_count=record_voxel_count,
            name=name,
        )


class _InverseConv(SparseConvolution):
    """Back onto the input rows of the layer that has the same `indice_key`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: Hashable,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            self.ndim,
            in_channels,
            out_channels,
            kernel_size,
            bias=bias,
            inverse=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class _SubMConv(SparseConvolution):
    """Onto the input's own rows, with a centred kernel. `stride` and `padding` have no effect."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        layer = in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias
        super().__init__(
            self.ndim,
            *layer,
            subm=True,
            indice_key=indice_key,
            algo=algo,
            fp32_accum=fp32_accum,
            name=name,
        )


class _ConvTranspose(_Conv):
    """Onto every `cell * stride - padding + tap * dilation` within the new spatial shape."""

    transposed = True


class SparseConv1d(_Conv):
    ndim = 1


class SparseConv2d(_Conv):
    ndim = 2


class SparseConv3d(_Conv):
    ndim = 3


class SparseConv4d(_Conv):
    ndim = 4


class SubMConv1d(_SubMConv):
    ndim = 1


class SubMConv2d(_SubMConv):
    ndim = 2


class SubMConv3d(_SubMConv):
    ndim = 3


class SubMConv4d(_SubMConv):
    ndim = 4


class SparseConvTranspose1d(_ConvTranspose):
    ndim = 1


class SparseConvTranspose2d(_ConvTranspose):
    ndim = 2


class SparseConvTranspose3d(_ConvTranspose):
    ndim = 3


class SparseConvTranspose4d(_ConvTranspose):
    ndim = 4


class SparseInverseConv1d(_InverseConv):
    ndim = 1


class SparseInverseConv2d(_InverseConv):
    ndim = 2


class SparseInverseConv3d(_InverseConv):
    ndim = 3


class SparseInverseConv4d(_InverseConv):
    ndim = 4


__getattr__ = not_provided(__name__)
