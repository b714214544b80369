"""A layer, a batch norm in evaluation mode and a ReLU as one kernel. C++ folds the norm in.

Each function gives None where the layers must run one by one. Its caller has ruled out a compiler
and all that `is_watched` tells of.
"""

from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from voxlace import _core
from voxlace._kernel import ONE_TAP
from voxlace._primitives import convolve
from voxlace._tensor import SparseTensor, tensor_on
from voxlace._types import dtype_name
from voxlace.ops._conv import relation_of
from voxlace.ops._relations import Target
from voxlace.torch._modes import is_any_autocast_enabled
from voxlace.torch._operands import autocast
from voxlace.torch._packing import FrozenParameter, packed_copy, tensors_of


def fused_convolution(
    layer: Any, norm: Any, relu: bool, x: SparseTensor, target: Target | None = None
) -> SparseTensor | None:
    """A weight that may change is packed in each call, and a frozen one once.

    Groups have no packed form, so only a frozen layer of several takes in its norm.
    """
    own, feats, cells, groups = layer._parameters, x._feats, x._cells, layer.groups
    try:
        weight, bias = own["weight"], own["bias"]
    except KeyError:  # A parametrisation or a sharding wrapper has taken one over.
        return None
    is_frozen, has_norm = type(weight) is FrozenParameter, norm is not None
    if (
        not ((is_frozen or has_norm) if groups == 1 else (is_frozen and has_norm))
        or cells.dims != layer.dims
        or (is_grad_enabled() and _is_recorded(feats, weight, bias, norm))
    ):
        return None
    taps, shift = weight, bias
    packed: Any = None
    if is_any_autocast_enabled():
        _, feats, taps, shift, _ = autocast(convolve, (None, feats, weight, bias, groups))
    if is_frozen:
        packed = packed_copy(weight, bias, norm, feats.dtype, _packed if groups == 1 else _folded)
    if packed is None and not (groups == 1 and has_norm and norm._can_follow(layer.out_channels)):
        return None

    if groups != 1:
        link = relation_of(x, layer._request, target)
        feats = convolve.compute(link, feats, *packed, groups)
        return tensor_on(link._output, feats.relu_() if relu else feats, x._manager)
    if target is None:
        relation, cells = x._manager._native_relation(cells, layer._request)
    else:
        link = relation_of(x, layer._request, target)
        relation, cells = link._in_use(), link._output
    if packed is None:
        statistics = "batch_norm", *norm._state(), norm.eps
        feats = _core.convolve_with_norm(relation, feats, taps, shift, statistics, relu)
    else:
        feats = _core.convolve_packed(relation, feats, packed, relu)
    return tensor_on(cells, feats, x._manager)


def fused_linear(layer: Any, norm: Any, relu: bool, x: SparseTensor) -> SparseTensor | None:
    """Only a frozen weight gains. A GPU uses PyTorch's product, which needs no relation."""
    own, feats, cells = layer._parameters, x._feats, x._cells
    weight, bias, is_cpu = own.get("weight"), own.get("bias"), feats.is_cpu
    if (
        type(weight) is not FrozenParameter
        or "bias" not in own
        or is_cpu != weight.is_cpu
        or (not is_cpu and (norm is None or cells.is_padded))
        or (is_grad_enabled() and _is_recorded(feats, weight, bias, norm))
    ):
        return None
    if is_any_autocast_enabled():
        feats = autocast(convolve, (None, feats, None, None, 1))[1]
    packed = packed_copy(weight, bias, norm, feats.dtype, _packed if is_cpu else _folded)
    if packed is None:
        return None
    if is_cpu:
        relation, _ = x._manager._native_relation(cells, ONE_TAP)
        feats = _core.convolve_packed(relation, feats, packed, relu)
    else:
        feats = torch.addmm(packed[1], feats, packed[0])
        feats = feats.relu_() if relu else feats
    return tensor_on(cells, feats, x._manager)


def _is_recorded(feats: Tensor, weight: Tensor, bias: Tensor | None, norm: Any) -> bool:
    """Whether a gradient will be asked of the step."""
    if not any(x.requires_grad for x in tensors_of(weight, bias, norm)):
        return feats.requires_grad
    if type(weight) is FrozenParameter:
        weight._copies = {}  # A fused optimiser's step on a GPU leaves no trace.
    return True


def _packed(weight: Tensor, bias: Tensor | None, norm: Any, dtype: torch.dtype) -> Any:
    wide = torch.promote_types(weight.dtype, torch.float32)  # It suits either half type.
    taps, shift, statistics = _copied(weight, bias, norm, dtype=wide)
    taps, name = taps[None] if taps.dim() == 2 else taps, dtype_name(dtype)
    if norm is None:
        return _core.pack_weight(taps, shift, name)
    return _core.pack_with_norm(taps, shift, statistics, name)


def _folded(weight: Tensor, bias: Tensor | None, norm: Any, dtype: torch.dtype) -> Any:
    """A plain weight and bias, for kernels that take no packed ones."""
    taps, shift = _core.fold_norm(*_copied(weight, bias, norm, device="cpu"))
    wide = dtype if weight.dim() == 2 else torch.promote_types(dtype, torch.float32)
    return taps.to(weight.device, dtype), shift.to(weight.device, wide)


def _copied(weight: Tensor, bias: Tensor | None, norm: Any, **options: Any) -> tuple[Any, ...]:
    """As C++ takes them. It gets copies, since a packed weight may keep what it is given."""
    given = weight.T if weight.dim() == 2 else weight, bias, *(norm._state() if norm else ())
    taps, shift, *state = (None if x is None else x.to(**options, copy=True) for x in given)
    return taps, shift, None if norm is None else ("batch_norm", *state, norm.eps)
