"""PyTorch's functions on features, as the nodes of a model file."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from voxlace.torch._nodes import Nodes, Value
from voxlace.torch._translate import Channel, translate_function

# These change no value, if they keep the shape.
_COPIES = {"clone", "contiguous", "detach", "dropout", "to", "type", "type_as", "cpu", "cuda"}
_COPIES |= {"float", "double", "half", "bfloat16", "data"}
_RESHAPES = {"flatten", "reshape", "squeeze", "view"}


def translate_torch(
    nodes: Nodes,
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    given: Any,
    result: Tensor,
) -> Value | Channel:
    """`name` has no underscores at its ends. `given` is the first argument as it really was."""
    first = args[0]
    if name in _COPIES | _RESHAPES and isinstance(first, Value | Channel):
        is_mask = given.dtype is torch.bool and len(result.shape) == 1
        is_alike = (
            result.shape == given.shape and result.is_floating_point() == given.is_floating_point()
        )
        if (is_mask or is_alike) and not kwargs.get("training"):
            return first if isinstance(first, Channel) else Value(first.name, first.cells)
        nodes.refuse(" that changes the shape or the values")
    if name in _LAYERS and isinstance(first, Value):
        return _LAYERS[name](nodes, given.shape[-1], *args, **kwargs)
    if len(args) == 2 and not kwargs and (found := _with_constant(nodes, name, *args, result)):
        return found
    if name == "gt" and isinstance(first, Value) and given.shape[1] == 1:
        args = Channel(first, 0), *args[1:]
    function = _FUNCTIONS.get(name) or getattr(torch, name, None) or getattr(functional, name, None)
    options = {key: value for key, value in kwargs.items() if key != "inplace"}
    if name == "softplus":
        args, options = args[:1], dict(zip(("beta", "threshold"), args[1:], strict=False)) | options
    return translate_function(nodes, function, args, options, is_dense=True)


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


def _clamp(nodes: Nodes, _: int, x: Value, min: Any = None, max: Any = None) -> Value:
    if max is not None or not isinstance(min, int | float) or min != 0:
        nodes.refuse(" but from below at zero")
    return nodes.activation("relu", x, {})


_LAYERS: dict[str, Callable[..., Value]] = {
    "linear": _linear,
    "matmul": _matmul,
    "mm": _matmul,
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "normalize": _normalize,
    "clamp": _clamp,
}
_FUNCTIONS: dict[str, Any] = {"getitem": operator.getitem, "gt": operator.gt, "concat": torch.cat}
