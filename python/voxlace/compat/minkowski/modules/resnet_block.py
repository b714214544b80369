"""Residual blocks. Checkpoints fix their names: conv1, norm1, conv2 and so on."""

from typing import ClassVar, cast

from torch import nn

from voxlace.compat._missing import not_provided
from voxlace.compat.minkowski._convolution import MinkowskiConvolution
from voxlace.compat.minkowski._normalization import MinkowskiBatchNorm
from voxlace.compat.minkowski._rowwise import MinkowskiReLU
from voxlace.compat.minkowski._tensor import SparseTensor


class _Residual(nn.Module):
    expansion: ClassVar[int]
    """The block's output channels, as a multiple of `planes`."""
    _kernel_sizes: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        sizes = self._kernel_sizes
        widths = [inplanes, *[planes] * (len(sizes) - 1), planes * self.expansion]
        for i, size in enumerate(sizes):
            step = stride if i == sizes.index(3) else 1
            spacing = dilation if size == 3 else 1
            conv = MinkowskiConvolution(
                widths[i], widths[i + 1], size, step, spacing, dimension=dimension
            )
            self.add_module(f"conv{i + 1}", conv)
            self.add_module(f"norm{i + 1}", MinkowskiBatchNorm(widths[i + 1], momentum=bn_momentum))
        self.relu = MinkowskiReLU(inplace=True)
        self.downsample = downsample

    def forward(self, x: SparseTensor) -> SparseTensor:
        out = self._branch(x)
        out += x if self.downsample is None else self.downsample(x)
        return cast(SparseTensor, self.relu(out))

    def _branch(self, x: SparseTensor) -> SparseTensor:
        for number in range(1, len(self._kernel_sizes) + 1):
            x = getattr(self, f"conv{number}")(x if number == 1 else self.relu(x))
            x = getattr(self, f"norm{number}")(x)
        return x


class BasicBlock(_Residual):
    expansion = 1
    _kernel_sizes = (3, 3)


class Bottleneck(_Residual):
    expansion = 4
    _kernel_sizes = (1, 3, 1)


__getattr__ = not_provided(__name__)
