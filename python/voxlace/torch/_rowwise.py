"""Row-by-row steps in PyTorch's own operators, which bring their gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from voxlace._primitives import without_padding
from voxlace._rowwise import Activation, Norm
from voxlace._sets import PlacedSet
from voxlace.torch._modes import is_transformed

Moments = tuple[Tensor, Tensor, Tensor, Tensor]

BINARY_OPS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
}


def activate(feats: Tensor, activation: Activation) -> Tensor:
    match activation.kind:
        case "leaky_relu":
            return functional.leaky_relu(feats, activation.slope)
        case "gelu_tanh":
            return functional.gelu(feats, approximate="tanh")
        case "gelu_fast":
            return feats * torch.sigmoid(1.702 * feats)
        case "softplus":
            return functional.softplus(feats, activation.beta, activation.threshold)
    result: Tensor = getattr(functional, activation.kind)(feats)
    return result


def normalize(cells: PlacedSet, feats: Tensor, norm: Norm) -> Tensor:
    """`feats` has zeros in its padding rows, and the arrays of `norm` are tensors."""
    values = feats.to(torch.promote_types(feats.dtype, torch.float32))
    given = norm.weight, norm.bias, norm.mean, norm.var
    weight, bias, mean, var = (None if x is None else x.to(values.dtype) for x in given)
    if norm.kind == "layer_norm":
        out = layer_norm(values, weight, bias, norm.eps)
    elif norm.kind == "rms_norm":
        out = functional.rms_norm(values, [values.shape[1]], weight, norm.eps)
    else:
        if mean is None or var is None:
            count, pivot, offset, squares = moments(cells, values)
            if mean is None:
                values, mean = values - pivot, offset
            var = squares / count.clamp(min=1) if var is None else var
        scale = torch.rsqrt(var + norm.eps)
        out = (values - mean) * (scale if weight is None else scale * weight)
        out = out if bias is None else out + bias
    return out.to(feats.dtype)


def layer_norm(values: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    if not is_transformed():
        return functional.layer_norm(values, values.shape[1:], weight, bias, eps)
    # The second derivatives of PyTorch's own are wrong under torch.func (2.11).
    near = values - values.detach().mean(1, keepdim=True)
    out = functional.rms_norm(near - near.mean(1, keepdim=True), [values.shape[1]], weight, eps)
    return out if bias is None else out + bias


def moments(cells: PlacedSet | None, values: Tensor) -> Moments:
    """The count of real rows, their mean in two parts, and their summed squared distance from it.

    The parts are a pivot near the mean, and the offset from there, which their sum would round.
    `values` has zeros in its padding rows. Nothing here waits for the GPU or branches on a size.
    """

    def real(rows: Tensor) -> Any:
        return rows if cells is None else without_padding(cells, rows)

    count = real(values.new_ones(values.shape[0], 1)).sum()
    pivot = values.detach().sum(0) / count.clamp(min=1)
    near = real(values - pivot)
    offset = near.sum(0) / count.clamp(min=1)
    return count, pivot, offset, real(near - offset).square().sum(0)
