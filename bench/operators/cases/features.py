"""Operators that keep a tensor's cells: activations, norms, and those on batch items."""

from functools import partial
from typing import Any

import jax
import torch
from jax import numpy as jnp
from torch import Tensor
from torch.nn import functional as F

from bench.operators.case import JIT, MODEL, Call, Case, Timed, Untimed
from bench.operators.inputs import CHANNELS
from voxlace import ops

GROUPS = 8


def activation(name: str, in_jax: Call) -> Case:
    ours, theirs = getattr(ops, name), getattr(F, name)
    return Case(lambda x: ours(x), lambda feats: theirs(feats), jax=lambda feats: in_jax(feats))


# Batch items come in runs of known length, which the baselines rely on and voxlace does not.
def items_of(feats: jax.Array, counts: tuple[int, ...]) -> Any:
    return jax.lax.split(feats, counts)


def global_pool(ours: Call, reduction: str) -> Case:
    in_torch, in_jax = getattr(torch, reduction), getattr(jnp, reduction)
    return Case(
        lambda x, items: ours(x, batch_size=items),
        lambda feats, counts: torch.stack([in_torch(part, 0) for part in feats.split(counts)]),
        jax=lambda feats, counts: jnp.stack([in_jax(part, 0) for part in items_of(feats, counts)]),
    )


def standardized(feats: jax.Array, axis: int | tuple[int, ...]) -> Any:
    return jax.nn.standardize(feats, axis, epsilon=1e-5)


def group_norm(feats: Tensor, counts: tuple[int, ...], scale: Tensor, bias: Tensor) -> Tensor:
    """As images whose channels are last in memory, which PyTorch has a kernel for."""
    images = (part[None, :, None].permute(0, 3, 1, 2) for part in feats.split(counts))
    return torch.cat([F.group_norm(image, GROUPS, scale, bias)[0, :, :, 0].T for image in images])


def jax_group_norm(feats: Any, counts: Any, scale: Any, bias: Any, groups: int) -> Any:
    parts = items_of(feats.reshape(len(feats), groups, -1), counts)
    normal = jnp.concatenate([standardized(part, (0, 2)) for part in parts])
    return normal.reshape(feats.shape) * scale + bias


def quantized(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    groups = weight.unflatten(1, (-1, 64))
    least = groups.amin(2, keepdim=True)
    step = (groups.amax(2, keepdim=True) - least) / 255
    return (groups - least).div_(step).round_().byte(), step, least


def dequantized(codes: Tensor, step: Tensor, least: Tensor) -> Tensor:
    return codes.float().mul_(step).add_(least).flatten(1)


CASES = {
    "ops.relu": activation("relu", jax.nn.relu),
    "ops.leaky_relu": activation("leaky_relu", jax.nn.leaky_relu),
    "ops.sigmoid": activation("sigmoid", jax.nn.sigmoid),
    "ops.silu": activation("silu", jax.nn.silu),
    "ops.tanh": activation("tanh", jnp.tanh),
    "ops.gelu": activation("gelu", partial(jax.nn.gelu, approximate=False)),
    "ops.softplus": activation("softplus", jax.nn.softplus),
    "ops.linear": Case(
        lambda x, weight, bias: ops.linear(x, weight, bias),
        lambda feats, weight, bias: F.linear(feats, weight, bias),
        jax=lambda feats, weight, bias: feats @ weight.T + bias,
    ),
    "ops.batch_norm": Case(
        lambda x, scale, bias, mean, var: ops.batch_norm(
            x, weight=scale, bias=bias, mean=mean, var=var
        ),
        lambda feats, scale, bias, mean, var: F.batch_norm(feats, mean, var, scale, bias),
        jax=lambda feats, scale, bias, mean, var: (
            (feats - mean) * (scale / jnp.sqrt(var + 1e-5)) + bias
        ),
    ),
    "ops.batch_norm, training": Case(
        lambda x, scale, bias: ops.batch_norm(x, weight=scale, bias=bias),
        lambda feats, scale, bias: F.batch_norm(feats, None, None, scale, bias, True),
        jax=lambda feats, scale, bias: standardized(feats, 0) * scale + bias,
    ),
    "ops.layer_norm": Case(
        lambda x, scale, bias: ops.layer_norm(x, weight=scale, bias=bias),
        lambda feats, scale, bias: F.layer_norm(feats, (CHANNELS,), scale, bias),
        jax=lambda feats, scale, bias: standardized(feats, 1) * scale + bias,
    ),
    "ops.rms_norm": Case(
        lambda x, scale: ops.rms_norm(x, weight=scale),
        lambda feats, scale: F.rms_norm(feats, [CHANNELS], scale, 1e-5),
        jax=lambda feats, scale: feats * jax.lax.rsqrt((feats**2).mean(1)[:, None] + 1e-5) * scale,
    ),
    "ops.instance_norm": Case(
        lambda x, items, scale, bias: ops.instance_norm(
            x, weight=scale, bias=bias, batch_size=items
        ),
        lambda feats, counts, scale, bias: torch.cat(
            [F.batch_norm(part, None, None, scale, bias, True) for part in feats.split(counts)]
        ),
        jax=lambda feats, counts, scale, bias: jax_group_norm(feats, counts, scale, bias, CHANNELS),
    ),
    "ops.group_norm": Case(
        lambda x, items, scale, bias: ops.group_norm(
            x, GROUPS, weight=scale, bias=bias, batch_size=items
        ),
        group_norm,
        jax=lambda feats, counts, scale, bias: jax_group_norm(feats, counts, scale, bias, GROUPS),
    ),
    "ops.global_pool": global_pool(ops.global_pool, "sum"),
    "ops.global_sum_pool": global_pool(ops.global_sum_pool, "sum"),
    "ops.global_avg_pool": global_pool(ops.global_avg_pool, "mean"),
    "ops.global_max_pool": global_pool(ops.global_max_pool, "amax"),
    "ops.broadcast": Case(
        lambda x, per_item: ops.broadcast(x, per_item),
        lambda batch, per_item: per_item.index_select(0, batch),
        jax=lambda batch, per_item: per_item[batch],
    ),
    "ops.broadcast, mul": Case(
        lambda x, per_item: ops.broadcast(x, per_item, mode="mul"),
        lambda feats, batch, per_item: per_item.index_select(0, batch).mul_(feats),
        jax=lambda feats, batch, per_item: per_item[batch] * feats,
    ),
    # The two sides round in their own ways.
    "ops.quantize_weight": Case(
        lambda wide_weight: Untimed(
            ops.dequantize_weight, ops.quantize_weight(wide_weight, bits=8)
        ),
        lambda wide_weight: Untimed(dequantized, *quantized(wide_weight)),
        without=MODEL + JIT,
        tolerance=2 / 128,
    ),
    "ops.dequantize_weight": Case(
        lambda wide_weight: Timed(ops.dequantize_weight, ops.quantize_weight(wide_weight, bits=8)),
        lambda wide_weight: Timed(dequantized, *quantized(wide_weight)),
        without=MODEL + JIT,
        tolerance=2 / 128,
    ),
}
