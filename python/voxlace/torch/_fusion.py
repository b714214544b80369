"""A convolution, a batch norm and a ReLU, which share a kernel where they can.

The native modules and the drop-ins call these on the rows of their tensors.
"""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from voxlace import _core, _primitives
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace._types import dtype_name
from voxlace.torch._autograd.norms import join_relu, normalize_by_given
from voxlace.torch._binder import bind
from voxlace.torch._modes import is_any_autocast_enabled, is_watched
from voxlace.torch._norm_kernels import can_train, factors_or_fields, state_of, trained
from voxlace.torch._operands import autocast
from voxlace.torch._packing import FrozenParameter, prepared_copy
from voxlace.torch._unread import Rows, Unread, habits_of, peek, read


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
    if needs_primitive(rows, weight, bias):
        operands = relation, read(rows), *layer._as_taps(weight, bias), 1
        return bind(_primitives.convolve, operands)  # type: ignore[no-any-return]
    return infer(layer, relation._in_use(), rows, weight, bias)  # type: ignore[return-value]


def needs_primitive(rows: Rows, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether more than the values of a layer's result matter."""
    return is_watched() or (is_grad_enabled() and _is_recorded(rows, weight, bias))


def infer(
    layer: Weighted,
    relation: _core.KernelRelation,
    rows: Rows,
    weight: Any,
    bias: Tensor | None,
    norm: Any = None,
    relu: bool = False,
) -> Unread | None:
    """A convolution of one group and any norm in evaluation mode, where only the values matter.

    They are put off if more is likely to join them. None if the norm is left to PyTorch.
    """
    taps, shift, given = weight, bias, None
    if is_any_autocast_enabled():
        feats = peek(rows)
        _, cast, taps, shift, _ = autocast(_primitives.convolve, (None, feats, weight, bias, 1))
        rows = rows if cast is feats else Unread(cast)
    if norm is not None:
        given = factors_or_fields(norm, state_of(norm), layer.out_channels, rows)
        if given is None:
            return None
    key: Any = type(weight) is FrozenParameter and (rows.dtype, type(layer), _core.uses_reference())
    if key and (packed := prepared_copy(weight, (weight, bias), key, _packed, layer)) is not None:
        taps, shift = packed, None
    else:
        taps, shift = layer._as_taps(taps, shift)
    habits = habits_of(layer if norm is None else norm)
    return _core.run_layer(relation, rows, taps, shift, given, relu, habits)


def normalize(
    norm: Any, rows: Rows, relu: bool = False, padded: PlacedSet | None = None, counts: bool = True
) -> Rows | None:
    """What `torch.nn.BatchNorm1d.forward` gives, or None in a case that is left to PyTorch.

    Unless it `counts`, the caller has counted the batch.
    """
    if is_watched() or type(rows) not in _ROWS or len(shape := rows.shape) != 2:
        return None
    state = state_of(norm)
    if norm.training:
        if not can_train(norm, state, shape, rows.dtype, padded):
            return None
        return Unread(trained(norm, state, padded, relu, None, read(rows), counts=counts))
    if (given := factors_or_fields(norm, state, shape[1], rows)) is None:
        return None
    if is_grad_enabled() and _is_recorded(rows, *state[:2]):
        feats = normalize_by_given(read(rows), *state, norm.eps)
        return feats.relu_() if relu else feats  # type: ignore[no-any-return]
    return _core.run_norm(rows, given, relu, habits_of(norm))


_ROWS = Unread, Tensor


def add(rows: Rows, other: Rows, in_place: bool = False) -> Rows | None:
    """The sum if one of the two comes straight from a norm, and else None."""
    return None if is_dynamo_compiling() else _core.run_sum(rows, other, in_place)


def relu(rows: Rows, in_place: bool) -> Rows:
    if type(rows) is Unread and not is_watched():
        if (out := _core.run_relu(rows, in_place)) is not None:
            return out  # type: ignore[no-any-return]
        if in_place and not rows.is_used and join_relu(rows.read()):
            return read(rows)
    return read(rows).relu_() if in_place else read(rows).relu()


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
    if is_grad_enabled() and (
        _is_recorded(rows, weight, bias) | _is_recorded(rows, *state_of(norm)[:2])
    ):
        return None
    return infer(layer, relation, rows, weight, bias, norm, relu)


def _is_recorded(rows: Rows, *parameters: Tensor | None) -> bool:
    """Whether a gradient will be asked of a step, where gradients are enabled."""
    for x in parameters:
        if x is not None and x.requires_grad:
            if type(owner := parameters[0]) is FrozenParameter:
                owner._copies = {}  # A fused optimiser's step on a GPU leaves no trace.
            return True
    return rows.requires_grad


def _packed(given: tuple[Any, ...], key: Any, layer: Weighted) -> _core.PackedWeight:
    """With the bias inside."""
    (taps, bias), dtype = layer._as_taps(*given), key[0]
    wide = torch.promote_types(taps.dtype, torch.float32)  # It suits either half type.
    return _core.pack_weight(
        taps.to(wide), None if bias is None else bias.to(wide), dtype_name(dtype)
    )
