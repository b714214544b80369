"""Convolution and pooling. Those of tensors start from coordinates, and so build a relation."""

from typing import Any

import torch
from torch import Tensor

from bench.operators import baselines
from bench.operators.baselines import Relation, Table, halved, merged
from bench.operators.case import JIT, MODEL, Call, Case, Timed, Untimed
from voxlace import SparseTensor, ops

GROUPS = 4


def weight_grad(pairs: Relation, feats: Tensor, other: Tensor) -> Tensor:
    return torch.stack(
        [
            feats.index_select(0, pair[0]).T @ other.index_select(0, pair[1])
            if pair
            else feats.T @ other
            for pair in pairs.pairs
        ]
    )


def of_groups(weight3: Any) -> Any:
    return weight3[:, : weight3.shape[1] // GROUPS] + 0


def as_blocks(weight3: Tensor) -> Tensor:
    """One product with the zeros in it is quicker than a product for each group."""
    return torch.stack([torch.block_diag(*tap.chunk(GROUPS, 1)) for tap in of_groups(weight3)])


def depthwise(pairs: Relation, feats: Tensor, weight3: Tensor) -> Tensor:
    out = feats * weight3[len(weight3) // 2, 0]
    for pair, factors in zip(pairs.pairs, weight3[:, 0], strict=True):
        if pair:
            out.index_add_(0, pair[1], feats.index_select(0, pair[0]).mul_(factors))
    return out


def summed_over(pairs: Relation, feats: Tensor) -> Timed:
    inputs, outputs, _ = pairs.edges()
    starts = torch.searchsorted(outputs, torch.arange(len(feats), device=feats.device))
    return Timed(torch.nn.functional.embedding_bag, inputs, feats, starts, mode="sum")


def submanifold(ours: Call, theirs: Call) -> Case:
    return Case(
        lambda coords, feats, weight3: ours(SparseTensor(coords, feats), weight3),
        lambda coords, feats, weight3: theirs(baselines.submanifold(coords), feats, weight3),
    )


def down_and_up(ours: Call, theirs: Call) -> Case:
    """A transposed layer reverses the relation of a strided one, so the two are timed together."""

    def in_voxlace(coords: Any, feats: Any, weight2: Any, parent_capacity: int | None) -> Any:
        x = SparseTensor(coords, feats)
        down = ops.conv3d(x, weight2, kernel_size=2, stride=2, capacity=parent_capacity)
        return ours(down, weight2, coordinates=x)

    def in_torch(coords: Tensor, feats: Tensor, weight2: Tensor) -> Any:
        down = baselines.strided(coords)
        return theirs(down.back_to(coords), down.convolve(feats, weight2), weight2)

    return Case(in_voxlace, in_torch)


def generative(ours: Call, normalizes: bool) -> Case:
    def in_torch(parents: Tensor, parent_feats: Tensor, weight2: Tensor) -> Untimed:
        """Each child has one parent, so this is one product, and needs no relation."""
        if normalizes:
            weight2 = weight2 * (weight2.square().sum(1, keepdim=True) + 1e-8).rsqrt()
        feats = (parent_feats @ weight2.transpose(0, 1).flatten(1)).view(-1, weight2.shape[2])
        return Untimed(baselines.ascending, baselines.children(parents).flatten(0, 1), feats)

    return Case(
        lambda parents, parent_feats, weight2: ours(
            SparseTensor(parents, parent_feats, 2), weight2
        ),
        in_torch,
    )


def pooling(ours: Call, mode: str) -> Case:
    return Case(
        lambda coords, feats, capacity: ours(SparseTensor(coords, feats), capacity=capacity),
        lambda coords, feats: merged(halved(coords), feats, mode)[:2],
    )


def upward(ours: Call) -> Call:
    return lambda parents, parent_feats, coords: ours(
        SparseTensor(parents, parent_feats, 2), coords
    )


def unpooled(parents: Tensor, parent_feats: Tensor, coords: Tensor) -> Tensor:
    rows, found = Table(parents).find(baselines.keys_of(halved(coords)))
    return parent_feats.index_select(0, rows).mul_(found[:, None])


CASES = {
    "ops.convolve": Case(
        lambda relation, feats, weight3: ops.convolve(relation, feats, weight3),
        lambda pairs, feats, weight3: pairs.convolve(feats, weight3),
        without=MODEL,
    ),
    "ops.convolve, groups": Case(
        lambda relation, feats, weight3: Timed(
            ops.convolve, relation, feats, of_groups(weight3), groups=GROUPS
        ),
        lambda pairs, feats, weight3: Timed(pairs.convolve, feats, as_blocks(weight3)),
        without=MODEL,
    ),
    "ops.convolve, depthwise": Case(
        lambda relation, feats, weight3: Timed(
            ops.convolve, relation, feats, weight3[:, :1] + 0, groups=feats.shape[1]
        ),
        depthwise,
        without=MODEL,
    ),
    "ops.pack_weight, and a layer": Case(
        lambda relation, feats, weight3: ops.convolve(relation, feats, ops.pack_weight(weight3)),
        lambda pairs, feats, weight3: pairs.convolve(feats, weight3),
        without=MODEL + JIT,
    ),
    "ops.convolve_weight_grad": Case(
        lambda relation, feats, other: ops.convolve_weight_grad(relation, feats, other),
        weight_grad,
        without=MODEL,
    ),
    "ops.pool_features": Case(
        lambda relation, feats: ops.pool_features(relation, feats), summed_over, without=MODEL
    ),
    "ops.subm_conv3d": submanifold(ops.subm_conv3d, Relation.convolve),
    "ops.normalized_subm_conv3d": submanifold(ops.normalized_subm_conv3d, Relation.normalized),
    "ops.conv3d": Case(
        lambda coords, feats, weight2, capacity: ops.conv3d(
            SparseTensor(coords, feats), weight2, kernel_size=2, stride=2, capacity=capacity
        ),
        lambda coords, feats, weight2: (
            (down := baselines.strided(coords)).coords,
            down.convolve(feats, weight2),
        ),
    ),
    "ops.conv_transpose3d, down and up": down_and_up(ops.conv_transpose3d, Relation.convolve),
    "ops.normalized_conv_transpose3d, down and up": down_and_up(
        ops.normalized_conv_transpose3d, Relation.normalized
    ),
    "ops.generative_conv_transpose3d": generative(ops.generative_conv_transpose3d, False),
    "ops.normalized_generative_conv_transpose3d": generative(
        ops.normalized_generative_conv_transpose3d, True
    ),
    "ops.pool3d": pooling(ops.pool3d, "sum"),
    "ops.sum_pool3d": pooling(ops.sum_pool3d, "sum"),
    "ops.avg_pool3d": pooling(ops.avg_pool3d, "avg"),
    "ops.max_pool3d": pooling(ops.max_pool3d, "max"),
    "ops.pool_transpose3d": Case(upward(ops.pool_transpose3d), unpooled),
    "ops.trilinear_upsample3d": Case(
        upward(ops.trilinear_upsample3d),
        lambda parents, parent_feats, coords: baselines.interpolated(
            Table(parents), parent_feats, coords[:, 1:] / 2, coords[:, 0].long(), whole=True
        ),
    ),
}
