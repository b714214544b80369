"""MinkUNet with 21.7 M parameters, from any library's layers."""

import math
from typing import Any

import torch
from torch import nn

from bench.libraries.base import Library

IN_CHANNELS = 4
CLASSES = 19
STEM_WIDTH = 32
DOWN_WIDTHS = (32, 64, 128, 256)
UP_WIDTHS = (256, 128, 96, 96)


def submanifold(layers: Any, c_in: int, c_out: int) -> list[nn.Module]:
    return [layers.SubmConv3d(c_in, c_out, kernel_size=3, bias=False), layers.BatchNorm(c_out)]


class Residual(nn.Module):
    def __init__(self, layers: Any, c_in: int, c_out: int) -> None:
        super().__init__()
        self.body = layers.Sequential(
            *submanifold(layers, c_in, c_out),
            layers.ReLU(inplace=True),
            *submanifold(layers, c_out, c_out),
        )
        self.shortcut = layers.Sequential()
        if c_in != c_out:
            self.shortcut.extend([layers.Linear(c_in, c_out, bias=False), layers.BatchNorm(c_out)])
        self.relu = layers.ReLU(inplace=True)

    def forward(self, x: Any) -> Any:
        return self.relu(self.body(x) + self.shortcut(x))


def blocks(layers: Any, c_in: int, c_out: int) -> Any:
    return layers.Sequential(Residual(layers, c_in, c_out), Residual(layers, c_out, c_out))


def down_stage(layers: Any, c_in: int, c_out: int) -> Any:
    down = layers.Conv3d(c_in, c_in, kernel_size=2, stride=2, bias=False)
    return layers.Sequential(
        down, layers.BatchNorm(c_in), layers.ReLU(inplace=True), blocks(layers, c_in, c_out)
    )


class UpStage(nn.Module):
    def __init__(self, layers: Any, c_in: int, c_skip: int, c_out: int) -> None:
        super().__init__()
        self.up = layers.ConvTranspose3d(c_in, c_out, kernel_size=2, stride=2, bias=False)
        self.activation = layers.Sequential(layers.BatchNorm(c_out), layers.ReLU(inplace=True))
        self.layers = layers
        self.blocks = blocks(layers, c_out + c_skip, c_out)

    def forward(self, x: Any, skip: Any) -> Any:
        return self.blocks(self.layers.cat([self.activation(self.up(x, skip)), skip]))


class MinkUNet(nn.Module):
    def __init__(self, layers: Any) -> None:
        super().__init__()
        self.stem = layers.Sequential(
            *submanifold(layers, IN_CHANNELS, STEM_WIDTH),
            layers.ReLU(inplace=True),
            *submanifold(layers, STEM_WIDTH, STEM_WIDTH),
            layers.ReLU(inplace=True),
        )
        skips = (STEM_WIDTH, *DOWN_WIDTHS[:-1])
        self.downs = nn.ModuleList(
            down_stage(layers, *widths) for widths in zip(skips, DOWN_WIDTHS, strict=True)
        )
        below = (DOWN_WIDTHS[-1], *UP_WIDTHS[:-1])
        self.ups = nn.ModuleList(
            UpStage(layers, *widths) for widths in zip(below, skips[::-1], UP_WIDTHS, strict=True)
        )
        self.classifier = layers.Linear(UP_WIDTHS[-1], CLASSES, bias=False)

    def forward(self, x: Any) -> Any:
        x = self.stem(x)
        skips = []
        for down in self.downs:
            skips.append(x)
            x = down(x)
        for up in self.ups:
            x = up(x, skips.pop())
        return self.classifier(x)


@torch.no_grad()
def build(library: Library, device: torch.device, dtype: torch.dtype) -> MinkUNet:
    """The same weights whatever the library; every floating-point type holds them exactly."""
    network = MinkUNet(library.layers()).to(device, dtype)
    generator = torch.Generator(device).manual_seed(0)

    def random(*shape: int, fan_in: int) -> torch.Tensor:
        values = torch.randn(shape, generator=generator, device=device) / math.sqrt(fan_in)
        return values.half().bfloat16()

    for parameter in network.parameters():
        if parameter.ndim == 2:
            parameter.copy_(random(*parameter.shape, fan_in=parameter.shape[1]))
        elif parameter.ndim > 2:
            taps, c_in, c_out = library.export_weight(parameter).shape
            weight = random(taps, c_in, c_out, fan_in=taps * c_in // 2)
            parameter.copy_(library.import_weight(weight))
    return network
