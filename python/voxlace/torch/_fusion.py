"""A convolution, a batch norm and a ReLU, which share a kernel where they can.

The native modules and the drop-ins call these on the rows of their tensors.
"""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from voxlace import _core, _primitives
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace._types import dtype_name
from voxlace.torch._autograd.norms import join_relu, normalize_by_given
from voxlace.torch._binder import bind
from voxlace.torch._modes import is_any_autocast_enabled, is_watched
from voxlace.torch._norm_kernels import can_train, factors_of, factors_or_fields, state_of, trained
from voxlace.torch._operands import autocast
from voxlace.torch._packing import FrozenParameter, prepared_copy
from voxlace.torch._unread import (
    LAYER,
    NORM,
    RELU,
    Habit,
    Rows,
    Steps,
    Unread,
    can_lend,
    habit_of,
    read,
)


class Weighted:
    """A layer that convolves by a weight and a bias."""

    out_channels: int

    def _as_taps(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Its parameters as the primitive takes them."""
        return weight, bias


NO_LAYER = Weighted()
"""For a function that is given the primitive's operands."""


def convolve(
    layer: Weighted, relation: KernelRelation, rows: Rows, weight: Tensor, bias: Tensor | None
) -> Rows:
    """Of one group, by the layer's parameters."""
    if is_compiling() or is_watched() or (is_grad_enabled() and _is_recorded(rows, weight, bias)):
        operands = relation, read(rows), *layer._as_taps(weight, bias), 1
        return bind(_primitives.convolve, operands)  # type: ignore[no-any-return]
    feats, weight, bias = _operands(layer, rows, weight, bias)
    return _started(relation._in_use(), rows, feats, weight, bias, None, habit_of(layer, LAYER))


def normalize(
    norm: Any, rows: Rows, relu: bool = False, padded: PlacedSet | None = None, counts: bool = True
) -> Rows | None:
    """What `torch.nn.BatchNorm1d.forward` gives, or None in a case that is left to PyTorch.

    Unless it `counts`, the caller has counted the batch.
    """
    if is_compiling() or is_watched():
        return None
    like: Any = rows.content if type(rows) is Unread else rows
    if (type(like) is not Steps and type(like) is not Tensor) or len(shape := like.shape) != 2:
        return None
    state, dtype = state_of(norm), like.dtype
    if norm.training:
        if not can_train(norm, state, shape, dtype, padded):
            return None
        return Unread(trained(norm, state, padded, relu, None, read(rows), counts=counts))
    if (given := factors_or_fields(norm, state, shape[1], dtype)) is None:
        return None
    if is_grad_enabled() and _is_recorded(rows, *state[:2]):
        feats = normalize_by_given(read(rows), *state, norm.eps)
        return feats.relu_() if relu else feats  # type: ignore[no-any-return]

    habit = None if relu else habit_of(norm, NORM)
    start: Any = rows.join(NORM) if type(rows) is Unread else like
    if habit is not None and habit.is_joined and can_lend(rows, start):
        factors = factors_of(given, dtype)
        if type(start) is Steps:
            return Unread(start.followed_by(factors, None), habit)
        return Unread(Steps(start, factors, rows.lend(habit), shape, start), habit)  # type: ignore[union-attr]
    if type(start) is Steps:
        return Unread(start.run(relu, given), habit)
    if type(given) is tuple and not relu:  # One launch, where the factors would take another.
        return Unread(_core.normalize(None, start, given), habit)
    return Unread(_core.apply_epilogue(start, given, None, relu), habit)


def relu(rows: Rows, in_place: bool) -> Rows:
    if is_compiling() or type(rows) is not Unread or rows.is_read or is_watched():
        return read(rows).relu_() if in_place else read(rows).relu()
    if rows.content.requires_grad:
        is_joined = in_place and not rows.is_used and join_relu(rows.content)  # type: ignore[arg-type]
        feats = rows.read()
        return feats if is_joined else feats.relu_() if in_place else feats.relu()
    start: Any = rows.join(RELU)
    if type(start) is Steps:
        feats = start.run(True)
    else:
        feats = rows.writable(start).relu_() if in_place else start.relu()
    return rows.become(feats, None) if in_place else Unread(feats)


def train_block(
    layer: Weighted, operands: tuple[Any, ...], groups: int, norm: Any, relu: bool
) -> Tensor | None:
    """A convolution, its norm and perhaps a ReLU as one node, or None if they must run one by one.

    The operands are those of `convolve`. It is for a container, which has ruled out a compiler and
    all that `is_watched` tells of.
    """
    relation, rows, weight, bias = operands
    arguments = relation, read(rows), *layer._as_taps(weight, bias), groups
    if is_any_autocast_enabled():
        arguments = autocast(_primitives.convolve, arguments)
    state, cells = state_of(norm), relation._output
    shape, padded = (cells.rows, layer.out_channels), cells if cells.is_padded else None
    if not can_train(norm, state, shape, arguments[1].dtype, padded):
        return None
    return trained(norm, state, padded, relu, *arguments)


def run_block(
    layer: Weighted,
    relation: _core.KernelRelation,
    rows: Rows,
    weight: Tensor,
    bias: Tensor | None,
    norm: Any,
    relu: bool,
) -> Unread | None:
    """Likewise for a norm in evaluation mode, after a convolution of one group."""
    state = state_of(norm)
    if is_grad_enabled() and _is_recorded(rows, weight, bias) | _is_recorded(rows, *state[:2]):
        return None
    feats, weight, bias = _operands(layer, rows, weight, bias)
    if (given := factors_or_fields(norm, state, layer.out_channels, feats.dtype)) is None:
        return None
    if relu:
        return Unread(_core.run_layer(relation, feats, weight, bias, given, True))
    return _started(relation, rows, feats, weight, bias, given, habit_of(norm, NORM))


def _started(
    relation: _core.KernelRelation,
    rows: Any,
    feats: Tensor,
    weight: Any,
    bias: Tensor | None,
    norm: Any,
    habit: Habit,
) -> Unread:
    """A convolution and any norm, which are put off if more is likely to join them."""
    if not (habit.is_joined and can_lend(rows, feats)):
        return Unread(_core.run_layer(relation, feats, weight, bias, norm, False), habit)
    deferred = _core.DeferredLayer(relation, feats, weight, bias)
    factors = None if norm is None else factors_of(norm, feats.dtype)
    return Unread(Steps(deferred, factors, rows.lend(habit), deferred.shape, feats), habit)


def _is_recorded(rows: Rows, *parameters: Tensor | None) -> bool:
    """Whether a gradient will be asked of a step, where gradients are enabled."""
    for x in parameters:
        if x is not None and x.requires_grad:
            if type(owner := parameters[0]) is FrozenParameter:
                owner._copies = {}  # A fused optimiser's step on a GPU leaves no trace.
            return True
    return (rows.content if isinstance(rows, Unread) else rows).requires_grad


def _operands(
    layer: Weighted, rows: Rows, weight: Tensor, bias: Tensor | None
) -> tuple[Any, Any, Any]:
    """In autocast's types. A frozen weight comes packed, with its bias inside."""
    feats: Any = rows.peek() if type(rows) is Unread else rows
    taps, shift = weight, bias
    if is_any_autocast_enabled():
        _, feats, taps, shift, _ = autocast(_primitives.convolve, (None, feats, weight, bias, 1))
    if type(weight) is FrozenParameter:
        key: Any = feats.dtype, type(layer)
        if (packed := prepared_copy(weight, (weight, bias), key, _packed, layer)) is not None:
            return feats, packed, None
    return feats, *layer._as_taps(taps, shift)


def _packed(given: tuple[Any, ...], key: Any, layer: Weighted) -> _core.PackedWeight:
    (taps, bias), dtype = layer._as_taps(*given), key[0]
    wide = torch.promote_types(taps.dtype, torch.float32)  # It suits either half type.
    return _core.pack_weight(
        taps.to(wide), None if bias is None else bias.to(wide), dtype_name(dtype)
    )
