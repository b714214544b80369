"""Operators that change each row's features and keep the cells. Padding rows get zeros."""

from typing import Literal

from voxlace._adapters import adapter_of
from voxlace._kernel import ONE_TAP
from voxlace._quantized import QuantizedWeight
from voxlace._rowwise import Activation, Norm, check_linear
from voxlace._tensor import SparseTensor, cells_of, tensor_on
from voxlace._types import Array
from voxlace.ops._convolve import convolve
from voxlace.ops._join import on_real_rows

_GELUS = {"none": "gelu", "precise": "gelu", "tanh": "gelu_tanh", "fast": "gelu_fast"}


def linear(x: SparseTensor, weight: Array, bias: Array | None = None) -> SparseTensor:
    """feats @ weight.T + bias, for a (C_out, C_in) weight: a convolution with one tap."""
    cells = cells_of(x)
    one_tap = weight
    if type(weight) is not QuantizedWeight:
        check_linear(x._feats, weight)
        shape = (weight.shape[0], *[1] * cells.dims, weight.shape[1])
        one_tap = adapter_of(weight, "weight").reshape(weight, shape)
    feats = convolve(x._manager._relation(cells, ONE_TAP), x._feats, one_tap, bias)
    return tensor_on(cells, feats, x._manager)


def batch_norm(
    x: SparseTensor,
    *,
    weight: Array | None = None,
    bias: Array | None = None,
    mean: Array | None = None,
    var: Array | None = None,
    eps: float = 1e-5,
) -> SparseTensor:
    """(feats - mean) / sqrt(var + eps) * weight + bias, with one value for each channel.

    A mean or (biased) variance that is left out is that of the real rows of all batch items.
    """
    return _normalized(x, Norm("batch_norm", weight, bias, mean, var, eps))


def layer_norm(
    x: SparseTensor, *, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> SparseTensor:
    """`batch_norm` with each row's own mean and variance."""
    return _normalized(x, Norm("layer_norm", weight, bias, None, None, eps))


def rms_norm(x: SparseTensor, *, weight: Array | None = None, eps: float = 1e-5) -> SparseTensor:
    """feats / sqrt(the row's mean square + eps) * weight."""
    return _normalized(x, Norm("rms_norm", weight, None, None, None, eps))


def relu(x: SparseTensor) -> SparseTensor:
    """max(f, 0)."""
    return _activated(x, Activation("relu"))


def leaky_relu(x: SparseTensor, *, negative_slope: float = 0.01) -> SparseTensor:
    """f, times `negative_slope` below zero."""
    return _activated(x, Activation("leaky_relu", slope=negative_slope))


def sigmoid(x: SparseTensor) -> SparseTensor:
    """1 / (1 + exp(-f))."""
    return _activated(x, Activation("sigmoid"))


def silu(x: SparseTensor) -> SparseTensor:
    """f * sigmoid(f)."""
    return _activated(x, Activation("silu"))


def tanh(x: SparseTensor) -> SparseTensor:
    """tanh(f)."""
    return _activated(x, Activation("tanh"))


def gelu(
    x: SparseTensor, *, approximate: Literal["none", "precise", "tanh", "fast"] = "none"
) -> SparseTensor:
    """f times the normal distribution function of f: exactly, through tanh, or sigmoid(1.702 f)."""
    if approximate not in _GELUS:
        raise ValueError(f"[approximate] must be one of {list(_GELUS)}, but is {approximate!r}")
    return _activated(x, Activation(_GELUS[approximate]))


def softplus(x: SparseTensor, *, beta: float = 1.0, threshold: float = 20.0) -> SparseTensor:
    """log(1 + exp(beta * f)) / beta, or f where beta * f is above `threshold`."""
    return _activated(x, Activation("softplus", beta=beta, threshold=threshold))


def _normalized(x: SparseTensor, norm: Norm) -> SparseTensor:
    return on_real_rows(x, lambda feats: adapter_of(feats).normalize(x._cells, feats, norm))


def _activated(x: SparseTensor, activation: Activation) -> SparseTensor:
    return on_real_rows(x, lambda feats: adapter_of(feats).activate(feats, activation))
