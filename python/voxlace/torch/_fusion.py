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
from voxlace.torch import _norm_kernels
from voxlace.torch._autograd.norms import join_relu, normalize_by_given
from voxlace.torch._binder import bind
from voxlace.torch._modes import is_any_autocast_enabled, is_watched
from voxlace.torch._operands import autocast
from voxlace.torch._packing import FrozenParameter, prepared_copy
from voxlace.torch._unread import Rows, Stage, Steps, Unread, can_lend, habit_of, read, setting_on


class Weighted:
    """A layer that convolves by a weight and a bias."""

    def _as_taps(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Its parameters as the primitive takes them."""
        return weight, bias


NO_LAYER = Weighted()
"""For a function that is given the primitive's operands."""


def convolve(
    layer: Weighted, relation: KernelRelation, rows: Rows, weight: Tensor, bias: Tensor | None
) -> Rows:
    """Of one group, by the layer's parameters."""
    if is_compiling() or is_watched() or _is_recorded(rows, weight, bias):
        operands = relation, read(rows), *layer._as_taps(weight, bias), 1
        return bind(_primitives.convolve, operands)  # type: ignore[no-any-return]
    feats, weight, bias = _operands(layer, rows, weight, bias)
    habit, native = habit_of(layer, Stage.LAYER), relation._in_use()
    if not (habit.is_joined and can_lend(rows, feats)):
        return Unread(_core.run_layer(native, feats, weight, bias, None, False), habit)
    deferred, gpu = _core.DeferredLayer(native, feats, weight, bias), feats.get_device()
    loans = (rows.lend(habit),)  # type: ignore[union-attr]
    steps = Steps(deferred, None, None, loans, deferred.shape, feats.dtype, gpu, setting_on(gpu))
    return Unread(steps, habit)


def normalize(
    norm: Any, rows: Rows, relu: bool = False, padded: PlacedSet | None = None, counts: bool = True
) -> Rows | None:
    """What `torch.nn.BatchNorm1d.forward` gives, or None in a case that is left to PyTorch.

    Unless it `counts`, the caller has counted the batch.
    """
    if is_compiling() or is_watched():
        return None
    state = _norm_kernels.state_of(norm)
    like: Any = rows.content if type(rows) is Unread else rows
    if type(like) not in (Tensor, Steps) or not _norm_kernels.fits(norm, state, like.shape, like.dtype):
        return None
    if norm.training:
        if like.shape[0] < 2 and padded is None:
            return None
        return Unread(_norm_kernels.trained(norm, state, padded, relu, None, read(rows), counts=counts))
    if is_grad_enabled() and _is_recorded(rows, *state[:2]):
        feats = normalize_by_given(read(rows), *state, norm.eps)
        return feats.relu_() if relu else feats  # type: ignore[no-any-return]

    habit = None if relu else habit_of(norm, Stage.NORM)
    start = rows.join(Stage.NORM) if type(rows) is Unread else like
    given = _norm_kernels.factors_or_fields(norm, state, like.dtype)
    if habit is None or not habit.is_joined or not can_lend(rows, start):
        if type(start) is Steps:
            return Unread(start.run(relu, given), habit)
        if type(given) is tuple and not relu:  # One launch, where the factors would take another.
            return Unread(_core.normalize(None, start, given), habit)
        return Unread(_core.apply_epilogue(start, given, None, relu), habit)
    factors = _core.norm_factors(given, dtype_name(like.dtype)) if type(given) is tuple else given
    if type(start) is Steps:
        return Unread(Steps(start.source, factors, None, *start[3:]), habit)
    loans, gpu = (rows.lend(habit),), start.get_device()  # type: ignore[union-attr]
    steps = Steps(start, factors, None, loans, start.shape, start.dtype, gpu, setting_on(gpu))
    return Unread(steps, habit)


def relu(rows: Rows, in_place: bool) -> Rows:
    if is_compiling() or type(rows) is not Unread or rows.is_read or is_watched():
        return read(rows).relu_() if in_place else read(rows).relu()
    if rows.content.requires_grad:
        is_joined = in_place and not rows.is_used and join_relu(rows.content)  # type: ignore[arg-type]
        feats = rows.read()
        return feats if is_joined else feats.relu_() if in_place else feats.relu()
    start: Any = rows.join(Stage.RELU)
    if type(start) is Steps:
        feats = start.run(True)
    else:
        feats = rows.writable(start).relu_() if in_place else start.relu()
    return rows.become(feats, None) if in_place else Unread(feats)


def run_block(
    layer: Weighted,
    relation: KernelRelation,
    rows: Rows,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    norm: Any,
    relu: bool,
) -> Rows | None:
    """A convolution, its norm and perhaps a ReLU at once, or None if they must run one by one.

    It is for a container, which has ruled out a compiler and all that `is_watched` tells of.
    """
    state, cells = _norm_kernels.state_of(norm), relation._output
    if norm.training:
        arguments = relation, read(rows), *layer._as_taps(weight, bias), groups
        if is_any_autocast_enabled():
            arguments = autocast(_primitives.convolve, arguments)
        shape = _primitives.convolve.result(*arguments).shape
        padded = cells if cells.is_padded else None
        if _norm_kernels.fits(norm, state, shape, arguments[1].dtype) and (shape[0] > 1 or padded):
            return _norm_kernels.trained(norm, state, padded, relu, *arguments)
        return None
    if groups != 1 or (is_grad_enabled() and _is_recorded(rows, weight, bias, *state[:2])):
        return None
    feats, weight, bias = _operands(layer, rows, weight, bias)
    is_packed = type(weight) is _core.PackedWeight
    channels = weight.out_channels if is_packed else weight.shape[2 if weight.dim() == 3 else 0]  # type: ignore[attr-defined]
    if not _norm_kernels.fits(norm, state, (0, channels), feats.dtype):
        return None
    given = _norm_kernels.factors_or_fields(norm, state, feats.dtype)
    return Unread(_core.run_layer(relation._in_use(), feats, weight, bias, given, relu))


def _is_recorded(rows: Rows, *parameters: Tensor | None) -> bool:
    """Whether a gradient will be asked of a step."""
    if not is_grad_enabled():
        return False
    for x in parameters:
        if x is not None and x.requires_grad:
            if type(owner := parameters[0]) is FrozenParameter:
                owner._copies = {}  # A fused optimiser's step on a GPU leaves no trace.
            return True
    return (rows.content if isinstance(rows, Unread) else rows).requires_grad


def _operands(layer: Weighted, rows: Rows, weight: Tensor, bias: Tensor | None) -> tuple[Any, Any, Any]:
    """In autocast's types. A frozen weight comes packed, with its bias inside."""
    feats: Any = rows.peek() if type(rows) is Unread else rows
    taps, shift = weight, bias
    if is_any_autocast_enabled():
        _, feats, taps, shift, _ = autocast(_primitives.convolve, (None, feats, weight, bias, 1))
    if type(weight) is FrozenParameter:
        key = feats.dtype, type(layer)
        prepare = lambda given, _: _packed(*layer._as_taps(*given), feats.dtype)  # noqa: E731
        if (packed := prepared_copy(weight, (weight, bias), key, prepare)) is not None:
            return feats, packed, None
    return feats, *layer._as_taps(taps, shift)


def _packed(taps: Tensor, bias: Tensor | None, dtype: torch.dtype) -> _core.PackedWeight:
    wide = torch.promote_types(taps.dtype, torch.float32)  # It suits either half type.
    return _core.pack_weight(taps.to(wide), None if bias is None else bias.to(wide), dtype_name(dtype))
