"""Gather, GEMM and scatter for each tap. In float64, it is what every result is checked against."""

import itertools
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.cells import SUITES
from bench.libraries.base import Convolution, Library, Sites, Strided
from bench.libraries.peer import Peer
from bench.matrices import Matrix
from bench.timing import Run

# For each tap, its input rows and its output rows; None where it joins every row to itself.
Pairs = list[tuple[Tensor, Tensor] | None]


def keys_of(coords: Tensor, extent: tuple[int, ...]) -> Tensor:
    keys = coords[:, 0].long()
    for axis, length in enumerate(extent, start=1):
        keys = keys * length + coords[:, axis]
    return keys


def submanifold_pairs(sites: Sites, size: int) -> Pairs:
    reach = range(-(size // 2), size // 2 + 1)
    padded = tuple(length + size for length in sites.extent)  # so that no offset wraps around
    keys = keys_of(sites.coords, padded)
    ordered, rows = keys.sort()
    half: Pairs = []
    for x, y, z in itertools.islice(itertools.product(reach, repeat=3), size**3 // 2):
        wanted = keys + ((x * padded[1] + y) * padded[2] + z)
        found = torch.searchsorted(ordered, wanted)  # in range, since these offsets are negative
        outputs = (ordered[found] == wanted).nonzero()[:, 0]
        half.append((rows[found[outputs]], outputs))
    return [*half, None, *reverse(half[::-1])]


def strided_pairs(sites: Sites) -> tuple[Tensor, Pairs]:
    parents = torch.cat([sites.coords[:, :1], sites.coords[:, 1:] // 2], dim=1)
    keys, parent_rows = torch.unique(keys_of(parents, sites.extent), return_inverse=True)
    coarse = parents.new_empty(len(keys), 4).index_put_((parent_rows,), parents)
    taps = keys_of(sites.coords % 2, (2, 2, 2)) % 8
    children = [(taps == tap).nonzero()[:, 0] for tap in range(8)]
    return coarse, [(rows, parent_rows[rows]) for rows in children]


def reverse(pairs: Pairs) -> Pairs:
    return [pair and (pair[1], pair[0]) for pair in pairs]


def convolve(pairs: Pairs, rows: int, feats: Tensor, weight: Tensor) -> Tensor:
    centre = len(pairs) // 2
    dense = pairs[centre] is None
    out = feats @ weight[centre] if dense else feats.new_zeros(rows, weight.shape[2])
    for pair, matrix in zip(pairs, weight, strict=True):
        if pair:
            out.index_add_(0, pair[1], feats.index_select(0, pair[0]) @ matrix)
    return out


class Convolve(torch.autograd.Function):
    """Left to itself, autograd would fill and add a whole gradient for each tap."""

    @staticmethod
    def forward(ctx: Any, pairs: Pairs, rows: int, feats: Tensor, weight: Tensor) -> Tensor:
        ctx.pairs = pairs
        ctx.save_for_backward(feats, weight)
        return convolve(pairs, rows, feats, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor | None, Tensor]:
        feats, weight = ctx.saved_tensors
        feats_grad = None
        if feats.requires_grad:
            feats_grad = convolve(reverse(ctx.pairs), len(feats), grad, weight.mT)
        weight_grad = [
            feats.index_select(0, p[0]).T @ grad.index_select(0, p[1]) if p else feats.T @ grad
            for p in ctx.pairs
        ]
        return None, None, feats_grad, torch.stack(weight_grad)


class PyTorch(Peer):
    name = "pytorch"
    version = torch.__version__
    suites = SUITES.keys() - {"neighbors", "tridiagonal"}

    def submanifold(self, sites: Sites, size: int, training: bool) -> Convolution:
        return partial(Convolve.apply, submanifold_pairs(sites, size), len(sites.coords))

    def sparse_product(self, matrix: Matrix, x: Tensor) -> Run:
        return partial(torch.matmul, matrix.as_torch(), x)

    def transposed_values(self, matrix: Matrix) -> Run:
        """A bare gather, with the permutation worked out beforehand."""
        return partial(matrix.values.index_select, 0, matrix.cols.argsort(stable=True).int())

    def strided(self, sites: Sites, training: bool) -> Strided:
        coarse, pairs = strided_pairs(sites)
        return Strided(
            sites.halved(coarse),
            down=partial(Convolve.apply, pairs, len(coarse)),
            up=partial(Convolve.apply, reverse(pairs), len(sites.coords)),
        )


def variants() -> list[Library]:
    return [PyTorch()]
