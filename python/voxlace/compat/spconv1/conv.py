"""spconv 1's convolution layers."""

import math
from collections.abc import Hashable
from typing import Any

from torch import nn

from voxlace.compat._errors import UsageError
from voxlace.compat._missing import not_provided
from voxlace.compat._multiset import Link
from voxlace.compat.spconv import _convolution
from voxlace.compat.spconv._window import PerAxis
from voxlace.compat.spconv.core import ConvAlgo
from voxlace.compat.spconv.pytorch.core import SparseConvTensor
from voxlace.torch._fusion import NO_LAYER
from voxlace.torch._unread import read


class SparseConvolution(_convolution.SparseConvolution):
    """`weight` is (*kernel_size, C_in, C_out).

    A layer whose `indice_key` is known runs on the first layer's relation, whatever its own kernel
    is, with as many of its leading taps as that relation has. Checkpoints were trained that way.
    """

    inverse = False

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
        use_hash: bool = False,
        algo: ConvAlgo | None = None,
    ) -> None:
        super().__init__(
            self.ndim,
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias),
            subm=self.subm,
            transposed=self.transposed,
            inverse=self.inverse,
            indice_key=indice_key,
            algo=algo,
        )
        self.use_hash = use_hash
        if self.subm and (set(self.dilation) != {1} or math.prod(self.kernel_size) % 2 == 0):
            raise NotImplementedError(
                f"[dilation, kernel_size] spconv 1 puts a submanifold kernel off its centre unless "
                f"they are 1 and odd, which is not supported; they are {dilation} and {kernel_size}"
            )

    def reset_parameters(self) -> None:
        self.weight_shape = [*self.kernel_size, self.in_channels, self.out_channels]
        self.weight.data = self.weight.data.reshape(self.weight_shape)
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = (math.prod(self.kernel_size) * self.in_channels) ** -0.5
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:  # type: ignore[override]
        out, link = self._start(input)
        input.indice_dict.update(out.indice_dict)
        out.indice_dict = input.indice_dict
        taps = self.weight.flatten(0, -3)[: len(link.relation.offsets)]
        return out.replace_feature(read(link.convolve(NO_LAYER, input.features, taps, self.bias)))

    def _link(self, x: SparseConvTensor, out: SparseConvTensor) -> Link:
        if (first := x.find_indice_pair(key := self.indice_key)) is None:
            return super()._link(x, out)
        if self.subm and first.is_subm:
            fits = math.prod(first.ksize) <= math.prod(self.kernel_size)
        else:
            fits = first.window == self._window()
        if not fits:
            raise UsageError(
                f"[indice_key] {key!r} is for {first.window}, which cannot serve {self._window()}"
            )
        if not x._coordinates.multiset().has_rows_of(first.link.source):
            raise UsageError(f"[indice_key] {key!r} was first used on other indices")
        out._coordinates = x._coordinates.kept() if self.subm else first.output
        out._shape = first.out_spatial_shape[:]
        return first.link

    def _load_weight_different_layout(self, *_: Any) -> None:
        """spconv 1 knows only its own layout."""


class _InverseConv(SparseConvolution):
    inverse = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        indice_key: Hashable,
        bias: bool = True,
        algo: ConvAlgo | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, bias=bias, indice_key=indice_key, algo=algo
        )


class SparseConv2d(SparseConvolution):
    ndim = 2


class SparseConv3d(SparseConvolution):
    ndim = 3


class SparseConv4d(SparseConvolution):
    ndim = 4


class SubMConv2d(SparseConvolution):
    ndim, subm = 2, True


class SubMConv3d(SparseConvolution):
    ndim, subm = 3, True


class SubMConv4d(SparseConvolution):
    ndim, subm = 4, True


class SparseConvTranspose2d(SparseConvolution):
    ndim, transposed = 2, True


class SparseConvTranspose3d(SparseConvolution):
    ndim, transposed = 3, True


class SparseInverseConv2d(_InverseConv):
    ndim = 2


class SparseInverseConv3d(_InverseConv):
    ndim = 3


__getattr__ = not_provided(__name__)
