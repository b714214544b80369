"""Modules named as in `voxlace.torch`, as thin as can be, over any peer's convolutions."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from bench.libraries.base import Convolution, Library, Sites, Strided


@dataclass(slots=True)
class Level:
    """One resolution of a frame, with the relations built on it so far."""

    sites: Sites
    submanifold: Convolution | None = None
    strided: Strided | None = None


@dataclass(slots=True)
class PeerTensor:
    level: Level
    feats: Tensor

    def __add__(self, other: "PeerTensor") -> "PeerTensor":
        return PeerTensor(self.level, self.feats + other.feats)


class Conv(nn.Module):
    def __init__(self, library: Library, in_channels: int, out_channels: int, size: int) -> None:
        super().__init__()
        self.library = library
        weight = torch.empty(size**3, in_channels, out_channels)
        self.weight = nn.Parameter(library.import_weight(weight))


class SubmConv(Conv):
    def forward(self, x: PeerTensor) -> PeerTensor:
        if x.level.submanifold is None:
            x.level.submanifold = self.library.submanifold(x.level.sites, 3, self.training)
        return PeerTensor(x.level, x.level.submanifold(x.feats, self.weight))


class Down(Conv):
    def forward(self, x: PeerTensor) -> PeerTensor:
        strided = x.level.strided = self.library.strided(x.level.sites, self.training)
        return PeerTensor(Level(strided.coarse), strided.down(x.feats, self.weight))


class Up(Conv):
    def forward(self, x: PeerTensor, skip: PeerTensor) -> PeerTensor:
        assert skip.level.strided is not None
        return PeerTensor(skip.level, skip.level.strided.up(x.feats, self.weight))


class OnFeatures(nn.Module):
    """Placed before a dense module among the bases, applies it to a tensor's features."""

    def forward(self, x: PeerTensor) -> PeerTensor:
        return PeerTensor(x.level, super().forward(x.feats))


class Linear(OnFeatures, nn.Linear): ...  # type: ignore[misc]


class BatchNorm(OnFeatures, nn.BatchNorm1d): ...  # type: ignore[misc]


class ReLU(OnFeatures, nn.ReLU): ...  # type: ignore[misc]


def cat(tensors: list[PeerTensor]) -> PeerTensor:
    return PeerTensor(tensors[0].level, torch.cat([x.feats for x in tensors], dim=1))


class Peer(Library):
    def layers(self) -> SimpleNamespace:
        def conv(kind: type[Conv], size: int, c_in: int, c_out: int, **_: object) -> Conv:
            return kind(self, c_in, c_out, size)

        return SimpleNamespace(
            SubmConv3d=partial(conv, SubmConv, 3),
            Conv3d=partial(conv, Down, 2),
            ConvTranspose3d=partial(conv, Up, 2),
            Linear=Linear,
            BatchNorm=BatchNorm,
            ReLU=ReLU,
            Sequential=nn.Sequential,
            cat=cat,
        )

    def tensor(self, sites: Sites, feats: Tensor) -> PeerTensor:
        return PeerTensor(Level(sites), feats)
