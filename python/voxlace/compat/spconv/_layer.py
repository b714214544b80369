"""What convolution and pooling layers share: their window, their key and their voxel count."""

import math
from collections.abc import Hashable

import torch
from torch import Tensor

from voxlace._gate import call, is_recording
from voxlace.compat._coordinates import Coordinates
from voxlace.compat._errors import UsageError
from voxlace.compat._multiset import Link, made_within
from voxlace.compat.spconv._indice_data import IndiceData
from voxlace.compat.spconv._window import PerAxis, Window, expand_nd
from voxlace.compat.spconv.core import ConvAlgo
from voxlace.compat.spconv.pytorch.core import SparseConvTensor
from voxlace.compat.spconv.pytorch.modules import SparseModule
from voxlace.torch._modules.base import Layer

VOXEL_COUNT = "max_num_voxels_during_training"


class WindowLayer(SparseModule, Layer):
    """It keeps spconv's attributes and no others, since a pickled layer comes with just those."""

    _tensor_type = SparseConvTensor
    subm = transposed = False
    record_voxel_count = False
    output_padding: list[int] = []  # noqa: RUF012

    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis,
        stride: PerAxis,
        padding: PerAxis,
        dilation: PerAxis,
        subm: bool,
        indice_key: Hashable,
        algo: ConvAlgo | None,
        name: str | None,
    ) -> None:
        super().__init__(name)
        self.ndim = ndim
        self.kernel_size = expand_nd(ndim, kernel_size)
        self.stride = expand_nd(ndim, stride)
        self.padding = expand_nd(ndim, padding)
        self.dilation = expand_nd(ndim, dilation)
        if min(self.kernel_size) < 1 or (min(self.stride) < 1 and not subm):
            raise UsageError(
                f"[{type(self).__name__}] kernel_size and stride must be positive, "
                f"but are {self.kernel_size} and {self.stride}"
            )
        self.subm = subm
        self.indice_key = indice_key
        is_large = math.prod(self.kernel_size) > 32
        self.algo = algo or (ConvAlgo.Native if is_large else ConvAlgo.MaskImplicitGemm)

    @property
    def _needs_example(self) -> bool:
        """Whether export must be given a tensor, to learn the spatial shape that this clips to."""
        return not (self.subm or getattr(self, "conv1x1", False))

    def get_max_num_voxels(self) -> Tensor | None:
        return self._buffers.get(VOXEL_COUNT)

    def extra_repr(self) -> str:
        return (
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, "
            f"dilation={self.dilation}, indice_key={self.indice_key!r}"
        )

    def _start_counting_voxels(self, device: torch.device | str | None = None) -> None:
        self.register_buffer(VOXEL_COUNT, torch.zeros(1, dtype=torch.int32, device=device))

    def _check_input(self, x: SparseConvTensor) -> None:
        if not isinstance(x, SparseConvTensor):
            raise TypeError(
                f"[{type(self).__name__}] needs a SparseConvTensor, but got {type(x).__name__}"
            )
        if len(x._shape) != self.ndim:
            raise UsageError(
                f"[{type(self).__name__}] needs {self.ndim} axes, but spatial_shape is {x._shape}"
            )

    def _window(self) -> Window:
        return Window(
            "submanifold" if self.subm else "transposed" if self.transposed else "forward",
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.output_padding,
        )

    def _link(self, x: SparseConvTensor, out: SparseConvTensor) -> Link:
        """The relation from `x`. `out`, a copy of `x`, gets the rows and keys of the result."""
        key = self.indice_key
        out.indice_dict = x.indice_dict.copy()
        multiset = x._coordinates.multiset()
        if (shared := x.find_indice_pair(key)) is not None:
            shared.check_shared(key, self, x._shape, x._features.shape[0])
            if shared.link.source is multiset:
                out._coordinates = x._coordinates.kept()
                return shared.link

        window = self._window()
        out._shape = window.output_shape(out._shape)
        link = window.link(multiset, out._shape)
        if not is_recording():
            window.check_reach(multiset, x._shape, out._shape)
        elif not self.subm:
            call(made_within, link.output.cells.native, x._shape)
        source = x._coordinates.kept()
        out._coordinates = source if self.subm else Coordinates.of(link.output, source.units)
        if key is not None:
            data = IndiceData(window, source, x._shape[:], out._coordinates, out._shape[:])
            data.link = link
            out.indice_dict[key] = data
        if self.record_voxel_count and (greatest := self.get_max_num_voxels()) is not None:
            greatest.clamp_(min=link.output.rows)
        return link

    def _link_back(self, x: SparseConvTensor, out: SparseConvTensor) -> Link:
        """Likewise, for the reverse of the relation that this layer's key names."""
        key = self.indice_key
        if (data := x.find_indice_pair(key)) is None:
            raise UsageError(
                f"[indice_key] an inverse layer needs the key of an earlier one, but has {key!r}; "
                f"this tensor knows {list(x.indice_dict)}"
            )
        data.check_inverse(key, self.kernel_size, x._shape, x._features.shape[0])
        data.check_unedited(key, x._coordinates.multiset())
        out.indice_dict = x.indice_dict.copy()
        out._coordinates, out._shape = data.source, data.spatial_shape[:]
        return data.link.T
