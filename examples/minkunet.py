"""MinkUNet: a residual U-Net on sparse voxels, as in Choy et al., "4D Spatio-Temporal ConvNets"."""

from itertools import pairwise

from torch import Tensor, nn

import voxlace.torch as vt
from voxlace import SparseTensor


def normalized(layer: nn.Module, channels: int) -> list[nn.Module]:
    return [layer, vt.BatchNorm(channels), vt.ReLU(inplace=True)]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.branch = vt.Sequential(
            *normalized(vt.SubmConv3d(inputs, outputs, bias=False), outputs),
            vt.SubmConv3d(outputs, outputs, bias=False),
            vt.BatchNorm(outputs),
        )
        self.shortcut = vt.Sequential()
        if inputs != outputs:
            self.shortcut.extend([vt.Linear(inputs, outputs, bias=False), vt.BatchNorm(outputs)])
        self.relu = vt.ReLU(inplace=True)

    def forward(self, x: SparseTensor) -> SparseTensor:
        out: SparseTensor = self.relu(self.branch(x) + self.shortcut(x))
        return out


class Level(nn.Module):
    """Goes down to voxels twice as large, through the `deeper` levels, and back to its input's."""

    def __init__(self, fine: int, coarse: int, deeper: nn.Module) -> None:
        super().__init__()
        self.down = vt.Sequential(
            *normalized(vt.Conv3d(fine, fine, kernel_size=2, stride=2, bias=False), fine),
            Residual(fine, coarse),
            Residual(coarse, coarse),
            deeper,
        )
        self.up = vt.ConvTranspose3d(coarse, fine, bias=False)
        self.activation = vt.Sequential(vt.BatchNorm(fine), vt.ReLU(inplace=True))
        self.merge = vt.Sequential(Residual(2 * fine, fine), Residual(fine, fine))

    def forward(self, x: SparseTensor) -> SparseTensor:
        raised = self.activation(self.up(self.down(x), x))
        out: SparseTensor = self.merge(vt.cat([raised, x]))
        return out


class MinkUNet(nn.Module):
    """From voxels to a row of scores for each. `widths` has the channels of each level."""

    def __init__(self, inputs: int, classes: int, widths: list[int]) -> None:
        super().__init__()
        levels: nn.Module = nn.Identity()
        for fine, coarse in reversed(list(pairwise(widths))):
            levels = Level(fine, coarse, levels)
        self.layers = vt.Sequential(
            *normalized(vt.SubmConv3d(inputs, widths[0], bias=False), widths[0]),
            levels,
            vt.Linear(widths[0], classes),
        )

    def forward(self, x: SparseTensor) -> Tensor:
        scores: Tensor = self.layers(x).feats
        return scores
