"""Sparse voxels in plain PyTorch, on packed keys. Cells are from 0 to 65,534."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bench.libraries import pytorch
from bench.libraries.base import Sites

EXTENT = (2**16,) * 3


def keys_of(coords: Tensor) -> Tensor:
    return pytorch.keys_of(coords, EXTENT)


def cells_of(keys: Tensor) -> Tensor:
    """A key's four 16-bit fields, which lie in memory lowest first."""
    return keys.view(torch.int16).view(-1, 4).flip(1).int() & 0xFFFF


def halved(coords: Tensor) -> Tensor:
    return torch.cat([coords[:, :1], coords[:, 1:] >> 1], 1)


def voxels_of(points: Tensor, batch: Tensor) -> Tensor:
    return torch.cat([batch[:, None], points.floor().long()], 1)


def corners(like: Tensor) -> Tensor:
    """(8, 4): the steps to the corners of a cube, in the order of a kernel's taps."""
    return like.new_tensor(list(itertools.product([0], *[(0, 1)] * 3)))


def children(parents: Tensor) -> Tensor:
    return (parents * parents.new_tensor([1, 2, 2, 2]))[:, None] + corners(parents)


def ascending(coords: Tensor, *others: Tensor) -> list[Tensor]:
    order = keys_of(coords).argsort()
    return [array[order] for array in (coords, *others)]


class Table:
    def __init__(self, coords: Tensor) -> None:
        self.keys, self.rows = keys_of(coords).sort()

    def find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """A row for each key, and whether it is the key's own."""
        places = torch.searchsorted(self.keys, keys).clamp_max_(len(self.keys) - 1)
        return self.rows.take(places), self.keys.take(places) == keys


def reduced(feats: Tensor, index: Tensor, rows: int, mode: str) -> Tensor:
    out = feats.new_zeros(rows, feats.shape[1])
    spread = index[:, None].expand_as(feats)
    if mode == "max":
        return out.scatter_reduce_(0, spread, feats, "amax", include_self=False)
    out.scatter_add_(0, spread, feats)
    return out.div_(index.bincount()[:, None]) if mode == "avg" else out


def merged(coords: Tensor, feats: Tensor, mode: str) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct cells, their features, and each row's place among them."""
    keys, index = keys_of(coords).unique(return_inverse=True)
    return cells_of(keys), reduced(feats, index, len(keys), mode), index


def interpolated(table: Table, feats: Tensor, points: Tensor, batch: Tensor, whole: bool) -> Tensor:
    """With `whole`, the corners that are present share all of the weight."""
    steps = corners(batch)
    rows, found = table.find(keys_of(voxels_of(points, batch))[:, None] + keys_of(steps))
    fractions = points.frac()[:, None]
    weights = torch.where(steps[:, 1:] == 1, fractions, 1 - fractions).prod(2) * found
    if whole:
        weights /= weights.sum(1, keepdim=True)
    return functional.embedding_bag(rows, feats, mode="sum", per_sample_weights=weights)


class Relation(NamedTuple):
    coords: Tensor
    pairs: pytorch.Pairs

    def convolve(self, feats: Tensor, weight: Tensor) -> Tensor:
        return pytorch.convolve(self.pairs, len(self.coords), feats, weight)

    def normalized(self, feats: Tensor, weight: Tensor) -> Tensor:
        norms = self.convolve(torch.ones_like(feats[:, :1]), weight.square().sum(1, keepdim=True))
        return self.convolve(feats, weight).mul_(norms.add_(1e-8).rsqrt_())

    def back_to(self, coords: Tensor) -> "Relation":
        return Relation(coords, pytorch.reverse(self.pairs))

    def edges(self) -> list[Tensor]:
        """Input rows, output rows and taps, by output row and then by tap."""
        every = torch.arange(len(self.coords), device=self.coords.device)
        inputs, outputs = zip(*(pair or (every, every) for pair in self.pairs), strict=True)
        taps = [torch.full_like(rows, tap) for tap, rows in enumerate(inputs)]
        order = torch.cat(outputs).argsort(stable=True)
        return [torch.cat(parts)[order] for parts in (inputs, outputs, taps)]


def submanifold(coords: Tensor) -> Relation:
    return Relation(coords, pytorch.submanifold_pairs(Sites(coords, 0, EXTENT), 3))


def strided(coords: Tensor) -> Relation:
    return Relation(*pytorch.strided_pairs(Sites(coords, 0, EXTENT)))


def onto(coords: Tensor, parents: Tensor) -> Relation:
    rows, found = Table(parents).find(keys_of(halved(coords)))
    taps = (pytorch.keys_of(coords & 1, (2, 2, 2)) & 7).where(found, -1)
    inputs = [(taps == tap).nonzero()[:, 0] for tap in range(8)]
    return Relation(parents, [(each, rows[each]) for each in inputs])


def generative(parents: Tensor) -> Relation:
    keys, order = keys_of(children(parents).flatten(0, 1)).sort()
    every = torch.arange(len(keys), device=keys.device)
    outputs = torch.empty_like(order).scatter_(0, order, every).view(-1, 8)
    return Relation(cells_of(keys), [(every[: len(parents)], rows) for rows in outputs.T])
