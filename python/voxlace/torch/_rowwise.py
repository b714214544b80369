"""Row-by-row steps in PyTorch's own operators, which bring their gradients."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from voxlace._cells import Cells
from voxlace._layers import Activation, Norm
from voxlace._primitives import without_padding
from voxlace.torch._padding import real_rows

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


def normalize(cells: Cells, feats: Tensor, norm: Norm) -> Tensor:
    """`feats` has zeros in its padding rows, and the arrays of `norm` are tensors."""
    values = feats.to(torch.promote_types(feats.dtype, torch.float32))
    weight, bias, mean, var = (None if x is None else x.to(values.dtype) for x in norm[1:5])
    if norm.kind == "layer_norm":
        out = functional.layer_norm(values, values.shape[1:], weight, bias, norm.eps)
    elif norm.kind == "rms_norm":
        out = functional.rms_norm(values, [values.shape[1]], weight, norm.eps)
    else:
        if mean is None or var is None:
            own_mean, own_var = _moments(cells, values)
            mean, var = own_mean if mean is None else mean, own_var if var is None else var
        scale = torch.rsqrt(var + norm.eps)
        out = (values - mean) * (scale if weight is None else scale * weight)
        out = out if bias is None else out + bias
    return out.to(feats.dtype)


def _moments(cells: Cells, values: Tensor) -> tuple[Tensor, Tensor]:
    count = real_rows(cells, values).sum().clamp(min=1) if cells.is_padded else max(cells.rows, 1)
    mean = values.sum(0) / count
    return mean, without_padding(cells, values - mean).square().sum(0) / count
