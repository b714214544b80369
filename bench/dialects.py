"""MinkUNet's layers as the users of each front end write them."""

# mypy: disable-error-code="attr-defined"

from typing import Any

import torch
from torch import Tensor, nn

import voxlace as vl
import voxlace.compat.minkowski as ME
import voxlace.compat.spconv.pytorch as spconv
import voxlace.torch as vt
from bench.minkunet import CLASSES, DOWN_WIDTHS, IN_CHANNELS, STEM_WIDTH, UP_WIDTHS
from voxlace.compat import torchsparse
from voxlace.compat.torchsparse import nn as spnn


class Native:
    sequential: Any = nn.Sequential
    norm: Any = vt.BatchNorm
    relu: Any = vt.ReLU
    cat: Any = staticmethod(vt.cat)

    def conv(self, c_in: int, c_out: int, size: int, level: int) -> nn.Module:
        """Of size 2 it halves the lattice, and otherwise it keeps the cells."""
        if size == 2:
            return vt.Conv3d(c_in, c_out, 2, 2, bias=False)
        return vt.SubmConv3d(c_in, c_out, size, bias=False)

    def transposed(self, c_in: int, c_out: int, level: int) -> nn.Module:
        return vt.ConvTranspose3d(c_in, c_out, bias=False)

    def up(self, layer: nn.Module, x: Any, skip: Any) -> Any:
        return layer(x, skip)

    def apply(self, layer: nn.Module, x: Any) -> Any:
        """A norm or a ReLU."""
        return layer(x)

    def tensor(self, coords: Tensor, feats: Tensor, items: int, extent: list[int]) -> Any:
        return vl.SparseTensor(coords, feats)

    def feats(self, x: Any) -> Any:
        return x.feats


class _DropIn(Native):
    def up(self, layer: nn.Module, x: Any, skip: Any) -> Any:
        return layer(x)


class Minkowski(_DropIn):
    norm, relu, cat = ME.MinkowskiBatchNorm, ME.MinkowskiReLU, staticmethod(ME.cat)

    def conv(self, c_in: int, c_out: int, size: int, level: int) -> nn.Module:
        return ME.MinkowskiConvolution(c_in, c_out, size, 2 if size == 2 else 1, dimension=3)

    def transposed(self, c_in: int, c_out: int, level: int) -> nn.Module:
        return ME.MinkowskiConvolutionTranspose(c_in, c_out, 2, 2, dimension=3)

    def tensor(self, coords: Tensor, feats: Tensor, items: int, extent: list[int]) -> Any:
        return ME.SparseTensor(feats, coords)

    def feats(self, x: Any) -> Any:
        return x.F


class TorchSparse(_DropIn):
    norm, relu, cat = spnn.BatchNorm, spnn.ReLU, staticmethod(torchsparse.cat)

    def conv(self, c_in: int, c_out: int, size: int, level: int) -> nn.Module:
        return spnn.Conv3d(c_in, c_out, size, 2 if size == 2 else 1)

    def transposed(self, c_in: int, c_out: int, level: int) -> nn.Module:
        return spnn.Conv3d(c_in, c_out, 2, 2, transposed=True)

    def tensor(self, coords: Tensor, feats: Tensor, items: int, extent: list[int]) -> Any:
        return torchsparse.SparseTensor(feats, coords)


class Spconv(_DropIn):
    sequential, norm, relu = spconv.SparseSequential, nn.BatchNorm1d, nn.ReLU

    @staticmethod
    def cat(parts: list[Any]) -> Any:
        return parts[0].replace_feature(torch.cat([x.features for x in parts], 1))

    def conv(self, c_in: int, c_out: int, size: int, level: int) -> nn.Module:
        if size == 2:
            return spconv.SparseConv3d(c_in, c_out, 2, 2, bias=False, indice_key=f"down{level}")
        key = f"level{level}" if size > 1 else None
        return spconv.SubMConv3d(c_in, c_out, size, bias=False, indice_key=key)

    def transposed(self, c_in: int, c_out: int, level: int) -> nn.Module:
        return spconv.SparseInverseConv3d(c_in, c_out, 2, f"down{level}", bias=False)

    def apply(self, layer: nn.Module, x: Any) -> Any:
        return x.replace_feature(layer(x.features))

    def tensor(self, coords: Tensor, feats: Tensor, items: int, extent: list[int]) -> Any:
        return spconv.SparseConvTensor(feats, coords, extent, items)

    def feats(self, x: Any) -> Any:
        return x.features


DIALECTS = {
    "vt": Native(),
    "minkowski": Minkowski(),
    "torchsparse": TorchSparse(),
    "spconv": Spconv(),
}


class Residual(nn.Module):
    def __init__(self, dialect: Native, c_in: int, c_out: int, level: int) -> None:
        super().__init__()
        self.dialect = dialect
        self.conv1, self.norm1 = dialect.conv(c_in, c_out, 3, level), dialect.norm(c_out)
        self.conv2, self.norm2 = dialect.conv(c_out, c_out, 3, level), dialect.norm(c_out)
        self.relu = dialect.relu(True)
        self.shortcut = None
        if c_in != c_out:
            layers = dialect.conv(c_in, c_out, 1, level), dialect.norm(c_out)
            self.shortcut = dialect.sequential(*layers)

    def forward(self, x: Any) -> Any:
        apply = self.dialect.apply
        out = apply(self.relu, apply(self.norm1, self.conv1(x)))
        out = apply(self.norm2, self.conv2(out))
        return apply(self.relu, out + (x if self.shortcut is None else self.shortcut(x)))


class MinkUNet(nn.Module):
    """That of `bench.minkunet`, with residual blocks that call their layers one by one."""

    def __init__(self, dialect: Native) -> None:
        super().__init__()
        self.dialect, sequential = dialect, dialect.sequential

        def activation(channels: int) -> list[nn.Module]:
            return [dialect.norm(channels), dialect.relu(True)]

        def blocks(c_in: int, c_out: int, level: int) -> nn.Module:
            return nn.Sequential(*(Residual(dialect, c, c_out, level) for c in (c_in, c_out)))

        self.stem = sequential(
            *(dialect.conv(IN_CHANNELS, STEM_WIDTH, 3, 0), *activation(STEM_WIDTH)),
            *(dialect.conv(STEM_WIDTH, STEM_WIDTH, 3, 0), *activation(STEM_WIDTH)),
        )
        self.downs, self.ups, self.activations, self.blocks = (nn.ModuleList() for _ in range(4))
        widths = STEM_WIDTH, *DOWN_WIDTHS
        for level, c_out in enumerate(DOWN_WIDTHS):
            c_in = widths[level]
            down = sequential(dialect.conv(c_in, c_in, 2, level), *activation(c_in))
            self.downs.append(nn.Sequential(down, blocks(c_in, c_out, level + 1)))
        for level, c_in, c_out in zip(
            (3, 2, 1, 0), (widths[-1], *UP_WIDTHS), UP_WIDTHS, strict=False
        ):
            self.ups.append(dialect.transposed(c_in, c_out, level))
            self.activations.append(sequential(*activation(c_out)))
            self.blocks.append(blocks(c_out + widths[level], c_out, level))
        self.classifier = dialect.conv(UP_WIDTHS[-1], CLASSES, 1, 0)

    def forward(self, x: Any) -> Any:
        x, skips = self.stem(x), []
        for down in self.downs:
            skips.append(x)
            x = down(x)
        for up, activation, blocks in zip(self.ups, self.activations, self.blocks, strict=True):
            skip = skips.pop()
            x = blocks(self.dialect.cat([activation(self.dialect.up(up, x, skip)), skip]))
        return self.classifier(x)
