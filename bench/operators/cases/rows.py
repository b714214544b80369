"""Operators that choose, join and move rows of features."""

import operator
from functools import partial
from typing import Any

import torch
from jax import numpy as jnp
from torch import Tensor
from torch.nn import functional as F

from bench.operators import baselines
from bench.operators.baselines import Table, cells_of, keys_of, merged, voxels_of
from bench.operators.case import JIT, MODEL, Call, Case, Timed, Untimed
from voxlace import SparseTensor, ops

# A crop keeps most of a shell, and about half of a scan.
CORNER = 1600, 4000, 4000


def taken(coords: Tensor, feats: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    return coords.index_select(0, rows), feats.index_select(0, rows)


def cropped(coords: Tensor, feats: Tensor) -> tuple[Tensor, Tensor]:
    inside = (coords[:, 1:] >= 1) & (coords[:, 1:] <= coords.new_tensor(CORNER))
    return taken(coords, feats, inside.all(1).nonzero()[:, 0])


def top_halves(feats: Tensor, counts: tuple[int, ...]) -> Tensor:
    """Ties go to the later row, which takes a stable sort."""
    orders = [scores.argsort(stable=True) for scores in feats[:, 0].split(counts)]
    return torch.cat(
        [order[(len(order) + 1) // 2 :] + sum(counts[:item]) for item, order in enumerate(orders)]
    )


def collated(item_coords: list[Tensor], item_feats: list[Tensor]) -> tuple[Tensor, Tensor]:
    numbered = [F.pad(cells, (1, 0), value=item) for item, cells in enumerate(item_coords)]
    return torch.cat(numbered), torch.cat(item_feats)


def outer_join(ours: Call, sign: int) -> Case:
    def theirs(coords: Tensor, feats: Tensor, shifted: Tensor, other: Tensor) -> Any:
        keys, index = torch.unique(keys_of(torch.cat([coords, shifted])), return_inverse=True)
        out = feats.new_zeros(len(keys), feats.shape[1]).index_copy_(0, index[: len(feats)], feats)
        return cells_of(keys), out.index_add_(0, index[len(feats) :], other, alpha=sign)

    return Case(ours, theirs)


def inner_join(ours: Call, combine: Call) -> Case:
    def join(left: Table, right: Table, feats: Tensor, other: Tensor) -> Any:
        rows, found = left.find(right.keys)
        both = found.nonzero()[:, 0]
        parts = feats.index_select(0, rows[both]), other.index_select(0, right.rows[both])
        return cells_of(right.keys[both]), combine(*parts)

    return Case(
        ours,
        lambda table, shifted, feats, other: Timed(join, table, Table(shifted), feats, other),
    )


def with_capacity(join: Call) -> Call:
    return lambda x, y, capacity: join(x, y, capacity=capacity)


def same_cells(combine: Call) -> Case:
    def theirs(feats: Any, other: Any) -> Any:
        return combine(feats, other)

    return Case(lambda x, other: combine(x, x.replace(other)), theirs, jax=theirs)


def reindexed(table: Table, feats: Tensor, shifted: Tensor) -> Tensor:
    rows, found = table.find(keys_of(shifted))
    return feats.index_select(0, rows).mul_(found[:, None])


def to_dense(grid_coords: Tensor, feats: Tensor, grid_shape: tuple[int, ...]) -> Tensor:
    return feats.new_zeros(*grid_shape, feats.shape[1]).index_put_(tuple(grid_coords.T), feats)


def from_dense(grid: Tensor) -> tuple[Tensor, Tensor]:
    coords = grid.any(-1).nonzero()
    return coords, grid[tuple(coords.T)]


def by_first_row(coords: Tensor, feats: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    rows = torch.arange(len(index), device=index.device)
    firsts = rows[: len(coords)].scatter_reduce(0, index, rows, "amin", include_self=False)
    return taken(coords, feats, firsts.argsort())


def voxel_offsets(points: Tensor, batch: Tensor) -> tuple[Tensor, ...]:
    places = points / 2
    return merged(voxels_of(places, batch), F.pad(places.frac(), (1, 0), value=1), "avg")


CASES = {
    "SparseTensor": Case(
        lambda coords, feats: SparseTensor(coords, feats),
        # Later layers need the index that a tensor makes, and so would a user's.
        lambda coords, feats: (Table(coords), feats)[1],
    ),
    "SparseTensor, reduce": Case(
        lambda halves, feats: SparseTensor(halves, feats, reduce="mean"),
        lambda halves, feats: Untimed(by_first_row, *merged(halves, feats, "avg")),
    ),
    "SparseTensor.to": Case(
        lambda x: x.to("cpu"),
        lambda coords, feats: (coords.cpu(), feats.cpu()),
        without=("numpy", *JIT, *MODEL),
    ),
    # A model file has the shape of its example's grid, so one cannot serve both sizes.
    "SparseTensor.dense": Case(
        lambda on_grid, grid_shape: on_grid.dense(grid_shape[1:], batch_size=grid_shape[0]),
        to_dense,
        jax=lambda grid_coords, feats, grid_shape: (
            jnp.zeros((*grid_shape, feats.shape[1])).at[tuple(grid_coords.T)].set(feats)
        ),
        without=MODEL,
    ),
    "SparseTensor.from_dense": Case(
        lambda grid: SparseTensor.from_dense(grid), from_dense, without=JIT + MODEL
    ),
    "SparseTensor.__add__": same_cells(operator.add),
    "SparseTensor.__sub__": same_cells(operator.sub),
    "SparseTensor.__mul__": same_cells(operator.mul),
    "ops.cat": Case(
        lambda x, other: ops.cat([x, x.replace(other)]),
        lambda feats, other: torch.cat([feats, other], 1),
        jax=lambda feats, other: jnp.concatenate([feats, other], 1),
    ),
    "ops.cat, other cells": inner_join(
        lambda x, y, capacity: ops.cat([x, y], capacity=capacity), lambda *two: torch.cat(two, 1)
    ),
    "ops.sparse_add": outer_join(with_capacity(ops.sparse_add), 1),
    "ops.sparse_sub": outer_join(with_capacity(ops.sparse_sub), -1),
    "ops.sparse_binary": outer_join(with_capacity(partial(ops.sparse_binary, op="add")), 1),
    "ops.sparse_mul": inner_join(with_capacity(ops.sparse_mul), Tensor.mul_),
    "ops.sparse_maximum": inner_join(with_capacity(ops.sparse_maximum), Tensor.clamp_min_),
    "ops.sparse_minimum": inner_join(with_capacity(ops.sparse_minimum), Tensor.clamp_max_),
    "ops.reindex_sparse": Case(lambda x, y: ops.reindex_sparse(x, y), reindexed),
    "ops.prune": Case(
        lambda x, chosen: ops.prune(x, chosen),
        lambda coords, feats, chosen: taken(coords, feats, chosen),
        jax=lambda coords, feats, chosen: (coords[chosen], feats[chosen]),
    ),
    "ops.prune_mask": Case(
        lambda x, mask, capacity: ops.prune_mask(x, mask, capacity=capacity),
        lambda coords, feats, mask: taken(coords, feats, mask.nonzero()[:, 0]),
    ),
    "ops.crop": Case(
        lambda x, capacity: ops.crop(x, min_coord=1, max_coord=CORNER, capacity=capacity),
        cropped,
    ),
    "ops.topk_rows": Case(
        lambda x, counts: ops.topk_rows(x, counts, rho=0.5), top_halves, without=JIT + MODEL
    ),
    "ops.sparse_collate": Case(
        lambda item_coords, item_feats: ops.sparse_collate(item_coords, item_feats),
        collated,
        without=MODEL,
    ),
    "ops.gather_neighbor_features": Case(
        lambda feats, neighbors: ops.gather_neighbor_features(feats, neighbors),
        lambda feats, sources: feats.index_select(0, sources),
        jax=lambda feats, sources: feats[sources],
        without=MODEL,
    ),
    "ops.voxelize": Case(
        lambda points, feats, batch, capacity: ops.voxelize(
            points, feats, 2.0, batch_indices=batch, capacity=capacity
        ),
        lambda points, feats, batch: merged(voxels_of(points / 2, batch), feats, "avg")[:2],
    ),
    "ops.devoxelize": Case(
        lambda points, x, batch: ops.devoxelize(points, x, batch_indices=batch),
        lambda table, feats, points, batch: baselines.interpolated(
            table, feats, points, batch, whole=False
        ),
    ),
    "ops.voxel_features": Case(
        lambda points, batch: ops.voxel_features(
            points, 2.0, ("occupancy", "offset"), batch_indices=batch
        ),
        voxel_offsets,
        without=JIT,
    ),
    "ops.voxel_fractions": Case(
        lambda points: ops.voxel_fractions(points, 2.0),
        lambda points: (places := points / 2).sub_(places.floor()),
        jax=lambda points: points / 2 - jnp.floor(points / 2),
    ),
}
