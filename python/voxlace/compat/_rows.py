"""Rows of features that a user's own index arranges. Sums have the same bits on every run."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import cast

import torch
from torch import Tensor

from voxlace import _core, _primitives, ops
from voxlace._gate import call, is_recording
from voxlace._types import Axes, Reduction
from voxlace.compat._box import Box, measure
from voxlace.compat._multiset import Multiset


def gather(feats: Tensor, index: Tensor, weights: Tensor | None = None) -> Tensor:
    """feats[index], with zeros for -1. An (M, J) index gives the weighted sum over J."""
    return cast(Tensor, _primitives.gather_rows(_row_map(index, len(feats), weights), feats))


def reduce(
    feats: Tensor,
    index: Tensor,
    rows: int,
    reduction: Reduction = "sum",
    weights: Tensor | None = None,
) -> Tensor:
    """`rows` rows, each made of the `feats` that name it: with "sum", the transpose of `gather`."""
    return cast(Tensor, _primitives.reduce_rows(_row_map(index, rows, weights), feats, reduction))


def first_rows(index: Tensor, rows: int) -> Tensor:
    """For each of `rows` values, the first place where `index` holds it."""
    places = torch.arange(len(index), device=index.device)
    return places.new_zeros(rows).scatter_reduce_(0, index, places, "amin", include_self=False)


def places_in(ordered: Tensor, queries: Tensor) -> Tensor:
    """For each query, the first place where the ascending `ordered` holds it, or -1."""
    if not len(ordered):
        return torch.full_like(queries, -1, dtype=torch.int64)
    places = torch.searchsorted(ordered, queries.contiguous()).clamp_(max=len(ordered) - 1)
    return torch.where(ordered[places] == queries, places, -1)


def sorted_multiset(cells: Tensor, stride: Axes) -> Multiset:
    """The distinct rows of `cells`, in ascending order."""
    return Multiset.read(ops.downsample_coords(cells, 1).coords, stride)


def merge_sorted(
    cells: Tensor, feats: Tensor, stride: Axes, reduction: Reduction
) -> tuple[Multiset, Tensor]:
    """`sorted_multiset`, and the features of each cell's rows combined."""
    multiset = sorted_multiset(cells, stride)
    return multiset, reduce(feats, multiset.cells.native.lookup(cells), multiset.rows, reduction)


def corners(dims: int, device: torch.device) -> Tensor:
    """(2^D, D): those of the unit cube, last axis fastest."""
    return torch.tensor(list(product((0, 1), repeat=dims)), device=device)


def corner_weights(fractions: Tensor) -> Tensor:
    """(N, 2^D): the share of each of `corners` in places (N, D) within the unit cube."""
    is_far = corners(fractions.shape[1], fractions.device).bool()
    return torch.where(is_far, fractions[:, None], 1 - fractions[:, None]).prod(dim=2)


def to_grid(feats: Tensor, cells: Tensor, shape: Sequence[int]) -> Tensor:
    """(*shape, C), with the sum of each cell's rows. `shape` starts with the batch size."""
    if not _lie_within(cells, shape):
        first = cells[_are_outside(cells, shape)][0]
        sizes = list(map(int, shape))
        raise ValueError(f"[dense] the cell {first.tolist()} is outside the grid {sizes}")
    places, *columns = cells.unbind(1)
    places = places.long()
    for size, column in zip(shape[1:], columns, strict=True):
        places = torch.add(column, places, alpha=size)
    if feats.is_floating_point():
        rows = reduce(feats, places, prod(shape))
    else:
        rows = feats.new_zeros(prod(shape), feats.shape[1]).index_add_(0, places, feats)
    return rows.view(*shape, feats.shape[1])


def _lie_within(cells: Tensor, shape: Sequence[int]) -> bool:
    if is_recording():  # One question, which is the same for every input that passes.
        return not _are_outside(cells, shape).any()
    limits = Box([0] * len(shape), [size - 1 for size in shape])
    return not len(cells) or limits.holds(measure(cells)())


def _are_outside(cells: Tensor, shape: Sequence[int]) -> Tensor:
    return ((cells < 0) | (cells >= torch.tensor(list(shape), device=cells.device))).any(dim=1)


def _row_map(index: Tensor, rows: int, weights: Tensor | None) -> _core.RowMap:
    if index.dim() not in (1, 2) or index.is_floating_point():
        raise ValueError(f"[index] needs (M,) or (M, J) integers, not {index.dtype} {index.shape}")
    weights = None if weights is None else weights.detach()
    return call(_core.RowMap.make, index.to(torch.int32), rows, weights)
