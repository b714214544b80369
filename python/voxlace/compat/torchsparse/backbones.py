"""The original's two ready-made networks, and their blocks. Checkpoints fix every name."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, cast

from torch import nn

from voxlace._types import Axes
from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat.torchsparse.nn import BatchNorm, Conv3d, ReLU
from voxlace.compat.torchsparse.operators import cat
from voxlace.compat.torchsparse.tensor import SparseTensor
from voxlace.compat.torchsparse.utils import make_ntuple


class SparseConvBlock(nn.Sequential):
    """A convolution, a batch norm and a ReLU."""

    _is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes,
        stride: Axes = 1,
        dilation: int = 1,
    ) -> None:
        options = {"dilation": dilation, "transposed": self._is_transposed}
        conv = Conv3d(in_channels, out_channels, kernel_size, stride, **options)
        super().__init__(conv, BatchNorm(out_channels), ReLU(inplace=True))


class SparseConvTransposeBlock(SparseConvBlock):
    _is_transposed = True


class SparseResBlock(nn.Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Axes,
        stride: Axes = 1,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        first = SparseConvBlock(in_channels, out_channels, kernel_size, stride, dilation)
        *second, relu = SparseConvBlock(out_channels, out_channels, kernel_size, 1, dilation)
        self.main = nn.Sequential(*first, *second)
        self.shortcut: nn.Module = nn.Identity()
        if in_channels != out_channels or math.prod(make_ntuple(stride, 3)) > 1:
            *projection, _ = SparseConvBlock(in_channels, out_channels, 1, stride)
            self.shortcut = nn.Sequential(*projection)
        self.relu = relu

    def forward(self, x: SparseTensor) -> SparseTensor:
        return cast(SparseTensor, self.relu(self.main(x) + self.shortcut(x)))


class SparseResNet(nn.ModuleList):
    """Returns every stage's output. `blocks` has each one's depth, width, kernel and stride."""

    def __init__(
        self,
        blocks: Sequence[tuple[int, int, Axes, Axes]],
        *,
        in_channels: int = 4,
        width_multiplier: float = 1.0,
    ) -> None:
        super().__init__()
        self.blocks, self.in_channels, self.width_multiplier = blocks, in_channels, width_multiplier
        widths = pairwise([in_channels, *(int(stage[1] * width_multiplier) for stage in blocks)])
        for (depth, _, size, stride), (before, width) in zip(blocks, widths, strict=True):
            entry = SparseConvBlock(before, width, size, stride)
            rest = (SparseResBlock(width, width, size) for _ in range(depth - 1))
            self.append(nn.Sequential(entry, *rest))

    def forward(self, x: SparseTensor) -> list[SparseTensor]:
        return _through(self, x)[1:]


class SparseResNet21D(SparseResNet):
    def __init__(self, **kwargs: Any) -> None:
        stages = [(3, 16 << level, 3, 2 if level else 1) for level in range(4)]
        super().__init__([*stages, (1, 128, (1, 3, 1), (1, 2, 1))], **kwargs)


class SparseResUNet(nn.Module):
    """Returns the output of the stem, of each encoder and of each decoder."""

    def __init__(
        self,
        stem_channels: int,
        encoder_channels: list[int],
        decoder_channels: list[int],
        *,
        in_channels: int = 4,
        width_multiplier: float = 1.0,
    ) -> None:
        super().__init__()
        self.stem_channels, self.in_channels = stem_channels, in_channels
        self.encoder_channels, self.decoder_channels = encoder_channels, decoder_channels
        self.width_multiplier = width_multiplier
        down = [int(width * width_multiplier) for width in (stem_channels, *encoder_channels)]
        up = [down[-1], *(int(width * width_multiplier) for width in decoder_channels)]
        self.stem = nn.Sequential(
            *SparseConvBlock(in_channels, down[0], 3), *SparseConvBlock(down[0], down[0], 3)
        )
        self.encoders = nn.ModuleList(
            nn.Sequential(SparseConvBlock(before, before, 2, 2), *_two_blocks(before, width))
            for before, width in pairwise(down)
        )
        self.decoders = nn.ModuleList(
            nn.ModuleDict(
                {
                    "upsample": SparseConvTransposeBlock(before, width, 2, 2),
                    "fuse": nn.Sequential(*_two_blocks(width + skip, width)),
                }
            )
            for (before, width), skip in zip(pairwise(up), down[-2::-1], strict=True)
        )

    def forward(self, x: SparseTensor) -> list[SparseTensor]:
        outputs = _through(self.encoders, self.stem(x))
        for decoder, skip in zip(self.decoders, outputs[-2::-1], strict=True):
            parts = cast(nn.ModuleDict, decoder)
            outputs.append(parts["fuse"](cat([parts["upsample"](outputs[-1]), skip])))
        return outputs


class SparseResUNet42(SparseResUNet):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(32, [32, 64, 128, 256], [256, 128, 96, 96], **kwargs)


def _two_blocks(before: int, width: int) -> tuple[nn.Module, nn.Module]:
    return SparseResBlock(before, width, 3), SparseResBlock(width, width, 3)


def _through(stages: nn.ModuleList, x: SparseTensor) -> list[SparseTensor]:
    """`x`, and what it is after each stage."""
    return list(accumulate(stages, lambda y, stage: stage(y), initial=x))


stand_for_files(__name__, "modules modules.blocks resnet unet")
__getattr__ = not_provided(__name__)
