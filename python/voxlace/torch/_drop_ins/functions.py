"""PyTorch's functions on features, as the nodes of a model file."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from voxlace.torch._nodes import Nodes, Value
from voxlace.torch._translate import Channel, translate_function

# These change no value, if they keep the shape and the kind of number.
_COPIES = {"clone", "contiguous", "data", "detach", "dropout", "to", "cpu", "cuda"}
_COPIES |= {"float", "double", "half", "bfloat16", "type", "type_as"}
_COPIES |= {"flatten", "reshape", "squeeze", "view"}


class Length(NamedTuple):
    """Each row's Euclidean length, which only a division of that row may read."""

    of: str


class Call(NamedTuple):
    """A call that has run, with graph values in place of the network's tensors."""

    name: str
    """The function's, without underscores at its ends."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    first: Any
    """The first argument as it really was."""
    result: Tensor


def translate_torch(nodes: Nodes, call: Call) -> Value | Channel | Length:
    name, args, kwargs = call.name, call.args, call.kwargs
    x = args[0]
    if name in _COPIES and isinstance(x, Value | Channel):
        if not _keeps_values(call):
            nodes.refuse(" that changes the shape or the values")
        return Value(x.name, x.cells) if isinstance(x, Value) else x
    if name in _LAYERS and isinstance(x, Value):
        return _LAYERS[name](nodes, call.first.shape[-1], *args, **kwargs)
    if name == "div" and isinstance(x, Value) and args[1:] == (Length(x.name),) and not kwargs:
        return _normalize(nodes, call.first.shape[-1], x, p=2, dim=1, eps=1e-12)
    if len(args) == 2 and not kwargs and (found := _with_constant(nodes, name, *args, call.result)):
        return found

    options = {key: value for key, value in kwargs.items() if key != "inplace"}
    if name == "gt" and isinstance(x, Value) and call.first.shape[1:] == (1,):
        args = Channel(x, 0), *args[1:]
    if name == "softplus":
        args, options = args[:1], dict(zip(("beta", "threshold"), args[1:], strict=False)) | options
    function = _FUNCTIONS.get(name) or getattr(torch, name, None) or getattr(functional, name, None)
    return translate_function(nodes, function, args, options, is_dense=True)


def _keeps_values(call: Call) -> bool:
    before, after = call.first, call.result
    if before.is_floating_point() != after.is_floating_point() or call.kwargs.get("training"):
        return False
    is_mask = before.dtype is torch.bool and after.dim() == 1
    return bool(is_mask or after.shape == before.shape)


def _with_constant(nodes: Nodes, name: str, lhs: Any, rhs: Any, result: Tensor) -> Value | None:
    """Arithmetic with a number, or with a constant for each channel."""
    if isinstance(rhs, Value) and not isinstance(lhs, Value):
        lhs, rhs, name = rhs, lhs, {"sub": "rsub", "div": "rdiv"}.get(name, name)
    if not isinstance(lhs, Value) or not isinstance(rhs, int | float | Tensor):
        return None
    constant, channels = torch.as_tensor(rhs, dtype=torch.float64).cpu(), result.shape[-1]
    if constant.shape[:-1] not in ((), (1,)):
        return None
    row = constant.reshape(-1).expand(channels)
    one, zero = torch.ones_like(row), torch.zeros_like(row)
    lines = {
        "add": (one, row),
        "sub": (one, -row),
        "rsub": (-one, row),
        "mul": (row, zero),
        "div": (1 / row, zero),
    }
    if name not in lines:
        return None
    return nodes.add("scale_shift", [lhs], scale=lines[name][0], shift=lines[name][1])


# Each of these takes the channel count, then the arguments of the function of its name.


def _linear(nodes: Nodes, _: int, x: Value, weight: Any, bias: Any = None) -> Value:
    return nodes.add("linear", [x], weight=nodes.parameter(weight).T, bias=bias)


def _matmul(nodes: Nodes, _: int, x: Value, other: Any) -> Value:
    return nodes.add("linear", [x], weight=nodes.parameter(other))


def _batch_norm(nodes: Nodes, _: int, x: Value, mean: Any, var: Any, **given: Any) -> Value:
    if given["training"]:
        nodes.refuse(" without running statistics")
    return nodes.batch_norm(x, given["weight"], given["bias"], mean, var, given["eps"])


def _layer_norm(nodes: Nodes, channels: int, x: Value, shape: Any, **given: Any) -> Value:
    if list(shape) != [channels]:
        nodes.refuse(" over more than the channels")
    return nodes.add(
        "layer_norm", [x], scale=given["weight"], shift=given["bias"], eps=given["eps"]
    )


def _normalize(nodes: Nodes, channels: int, x: Value, **given: Any) -> Value:
    """Unit length is the RMS norm over the root of the channel count."""
    if given["p"] != 2 or given["dim"] not in (1, -1):
        nodes.refuse(" but to unit length over the channels")
    scale = torch.full((channels,), channels**-0.5, dtype=torch.float64)
    return nodes.add("rms_norm", [x], scale=scale, eps=given["eps"] ** 2 / channels)


def _norm(
    nodes: Nodes, _: int, x: Value, p: Any = 2, dim: Any = None, keepdim: bool = False, **__: Any
) -> Length:
    if p not in (2, "fro") or dim not in (1, -1) or not keepdim:
        nodes.refuse(" but for the length of each row, with keepdim")
    return Length(x.name)


def _clamp(nodes: Nodes, _: int, x: Value, min: Any = None, max: Any = None) -> Value:
    if max is not None or not isinstance(min, int | float) or min != 0:
        nodes.refuse(" but from below at zero")
    return nodes.activation("relu", x, {})


_LAYERS: dict[str, Callable[..., Value | Length]] = {
    "linear": _linear,
    "matmul": _matmul,
    "mm": _matmul,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "normalize": _normalize,
    "norm": _norm,
    "clamp": _clamp,
}
_FUNCTIONS: dict[str, Any] = {"getitem": operator.getitem, "gt": operator.gt, "concat": torch.cat}
