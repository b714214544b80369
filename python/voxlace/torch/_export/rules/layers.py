"""Products, norms and the other functions of `torch.nn` that mix a row's channels."""

from collections.abc import Sequence
from functools import partial
from functools import reduce as fold
from typing import Any

import torch

from voxlace.torch._export import arrays
from voxlace.torch._export.arrays import apply, move_axis
from voxlace.torch._export.graph import Dim, Value, current, layer, refuse
from voxlace.torch._export.kinds import fixed, on_rows, required_weight
from voxlace.torch._export.kinds import weight as values_of
from voxlace.torch._export.rules.elementwise import add, div, mul, to_unit_length, where
from voxlace.torch._export.rules.indexing import index_select
from voxlace.torch._export.rules.reductions import logsumexp, mean, norm, reduced, total, var
from voxlace.torch._export.rules.shapes import pad, unsqueeze
from voxlace.torch._export.rules.table import RULES, axis_of, call_rule, rule


def linear(x: Value, matrix: torch.Tensor, bias: torch.Tensor | None = None) -> Value:
    """`matrix` is (C_in, C_out)."""
    channels = matrix.shape[1]
    return on_rows(
        x, lambda rows: layer("linear", [rows], rows, channels, weight=matrix, bias=bias)
    )


@rule("matmul", "mm", "bmm", "mv", "dot")
def matmul(input: Value, other: Value) -> Value:
    if other.weights is not None and other.rank == 2 and input.follows_features:
        return linear(input, required_weight(other))
    a = input if input.rank > 1 else unsqueeze(input, 0)
    b = other if other.rank > 1 else unsqueeze(other, 1)
    batch = _broadcast(a.shape[:-2], b.shape[:-2])
    product = arrays.matmul(*(arrays.expand(x, [*batch, *x.shape[-2:]]) for x in (a, b)))
    kept = input.shape[-2:-1] + (other.shape[-1:] if other.rank > 1 else ())
    return arrays.reshape(product, [*batch, *kept])


def _broadcast(a: Sequence[Dim], b: Sequence[Dim]) -> Sequence[Dim]:
    return apply("add", *(arrays.full(shape, 0, torch.int64) for shape in (a, b))).shape


@rule()
def _linear(input: Value, weight: Value, bias: Value | None = None) -> Value:
    is_constant = weight.weights is not None and (bias is None or bias.weights is not None)
    if is_constant and (input.follows_features or input.dtype is not torch.float64):
        return linear(input, required_weight(weight).T, values_of(bias))
    product = matmul(input, arrays.permute(weight, [1, 0]))
    return product if bias is None else add(product, bias)


@rule("addmm", "baddbmm")
def _addmm(input: Value, mat1: Value, mat2: Value) -> Value:
    return add(matmul(mat1, mat2), input)


@rule()
def _einsum(equation: str, *operands: Any) -> Value:
    given, _, wanted = equation.replace(" ", "").partition("->")
    if "." in equation or "->" not in equation or any(len({*x}) < len(x) for x in given.split(",")):
        refuse(f"einsum with {equation!r}")
    letters = list(dict.fromkeys(wanted + given.replace(",", "")))
    factors = []
    for own, x in zip(
        given.split(","),
        operands[0] if isinstance(operands[0], Sequence) else operands,
        strict=True,
    ):
        ordered = arrays.permute(x, [own.index(each) for each in letters if each in own])
        shape = [x.shape[own.index(each)] if each in own else 1 for each in letters]
        factors.append(arrays.reshape(ordered, shape))
    product, summed = fold(mul, factors), range(len(wanted), len(letters))
    return total(product, summed) if summed else product


@rule()
def _cdist(x1: Value, x2: Value, p: float = 2.0, compute_mode: str = "") -> Value:
    return norm(apply("sub", unsqueeze(x1, -2), unsqueeze(x2, -3)), p, -1)


@rule()
def _conv1d(
    input: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    """Channel attention runs one along the pooled channels."""
    if groups != 1 or isinstance(padding, str) or input.rank != 3:
        refuse("conv1d with groups, a named padding or no batch axis")
    (step,), (margin,), (gap,) = (
        x if isinstance(x, Sequence) else [x] for x in (stride, padding, dilation)
    )
    matrix = required_weight(weight, lambda taps: taps.permute(2, 1, 0).flatten(0, 1))
    size, padded = fixed(weight.shape[2]), move_axis(pad(input, [margin, margin]), 1, 2)
    windows = [
        arrays.cut(padded, 1, gap * t, gap * (t + 1 - size) or None, step) for t in range(size)
    ]
    rows = linear(arrays.concat(windows, 2), matrix, values_of(bias))
    return move_axis(rows, 2, 1)


@rule()
def _batch_norm(
    input: Value,
    running_mean: Value | None,
    running_var: Value | None,
    weight: Value | None = None,
    bias: Value | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    x = move_axis(input, 1, -1)
    state = {"scale": weight, "shift": bias, "mean": running_mean, "var": running_var}
    if training and current.get().trains:
        return move_axis(on_rows(x, partial(_training_norm, state, momentum, eps)), -1, 1)
    if training or running_mean is None or running_var is None:
        return move_axis(_measured_norm(x, weight, bias, eps), -1, 1)
    if any(each is not None and each.lent is not None for each in state.values()):
        op, options = (
            "batch_norm",
            {key: values_of(each) for key, each in state.items()} | {"eps": eps},
        )
    else:
        scale = (required_weight(running_var) + eps).rsqrt()
        scale = scale if weight is None else scale * required_weight(weight)
        shift = -required_weight(running_mean) * scale
        shift = shift if bias is None else shift + required_weight(bias)
        op, options = "scale_shift", {"scale": scale, "shift": shift}
    out = on_rows(x, lambda rows: layer(op, [rows], rows, running_var.shape[0], **options))
    return move_axis(out, -1, 1)


def _measured_norm(x: Value, weight: Value | None, bias: Value | None, eps: float) -> Value:
    are_constant = all(each is None or each.weights is not None for each in (weight, bias))
    if not (are_constant and x.follows_features and isinstance(x.shape[-1], int) and eps > 0):
        return _affine(_standardised(x, range(x.rank - 1), eps), weight, bias)
    options = {"scale": values_of(weight), "shift": values_of(bias), "eps": eps}
    return on_rows(x, lambda rows: layer("batch_norm", [rows], rows, rows.shape[1], **options))


@call_rule("normalize")
def _measured_by_kernel(_: Any, cells: Any, feats: Value, norm: Any) -> Value:
    return _measured_norm(feats, norm[1], norm[2], norm[5])


def _training_norm(state: dict[str, Any], momentum: float, eps: float, x: Value) -> Value:
    graph = current.get()
    options: dict[str, Any] = {key: values_of(each) for key, each in state.items()}
    options["batches"], graph.counter = graph.counter, None
    if isinstance(momentum, Value):
        refuse("a momentum that is computed")
    out = layer("train_batch_norm", [x], x, x.shape[1], momentum=momentum, eps=eps, **options)
    if out in graph.checks:
        refuse("a norm that runs twice on the same features")
    graph.checks.append(out)  # It updates its statistics, though no output may need it.
    return out


@rule("torch.batch_norm")
def _batch_norm_of_torch(input: Value, weight: Any, bias: Any, *rest: Any) -> Value:
    return _batch_norm(input, rest[0], rest[1], weight, bias, *rest[2:5])


def _standardised(x: Value, axes: Sequence[int], eps: float) -> Value:
    spread = apply("rsqrt", apply("add", var(x, axes, False, True), eps))
    return apply("mul", apply("sub", x, mean(x, axes, True)), spread)


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else mul(x, weight)
    return x if bias is None else add(x, bias)


def _row_norm(op: str, x: Value, shape: Sequence[Dim], weight: Any, bias: Any, eps: float) -> Value:
    channels = fixed(arrays.product(shape))
    scale, shift = (values_of(each, torch.flatten) for each in (weight, bias))
    rows = arrays.reshape(x, [*x.shape[: -len(shape)], channels])
    out = on_rows(rows, lambda x: layer(op, [x], x, channels, scale=scale, shift=shift, eps=eps))
    return arrays.reshape(out, x.shape)


@rule()
def _layer_norm(
    input: Value, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Value:
    return _row_norm("layer_norm", input, normalized_shape, weight, bias, eps)


@rule()
def _rms_norm(input: Value, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Value:
    eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps if eps is None else eps
    return _row_norm("rms_norm", input, normalized_shape, weight, None, eps)


@rule()
def _group_norm(
    input: Value, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Value:
    groups = _standardised(arrays.reshape(input, [input.shape[0], num_groups, -1]), [2], eps)
    last = move_axis(arrays.reshape(groups, input.shape), 1, -1)
    return move_axis(_affine(last, weight, bias), -1, 1)


@rule()
def _instance_norm(
    input: Value,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    if not use_input_stats:
        return _batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    return _group_norm(input, fixed(input.shape[1]), weight, bias, eps)


def _pooled_whole(
    function: Any, input: Value, size: Any, return_indices: bool = False, **_: Any
) -> Value:
    """Point networks pool a whole axis with these."""
    (size,) = size if isinstance(size, Sequence) else [size]
    if return_indices or size != 1:
        refuse("pooling along a line that leaves more than one value, or returns indices")
    return function(input, -1, True)  # type: ignore[no-any-return]


def _windows(
    function: Any,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    *_: Any,
    **given: Any,
) -> Value:
    (size,) = kernel_size if isinstance(kernel_size, Sequence) else [kernel_size]
    is_whole = size == input.shape[-1] and padding in (0, (0,))
    return _pooled_whole(function, input, 1 if is_whole else 0, **given)


@rule("cross", "linalg_cross")
def _cross(input: Value, other: Value, dim: int = -1) -> Value:
    def turned(x: Value, by: int) -> Value:
        return index_select(x, dim, arrays.vector([(axis + by) % 3 for axis in range(3)]))

    return apply(
        "sub", mul(turned(input, 1), turned(other, 2)), mul(turned(input, 2), turned(other, 1))
    )


@rule()
def _normalize(input: Value, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Value:
    if input.is_features and p == 2 and axis_of(input, dim) == 1:
        return to_unit_length(input, eps)
    return div(input, apply("maximum", norm(input, p, dim, True), eps))


@rule()
def softmax(input: Value, dim: int | None = None, dtype: Any = None, _stacklevel: int = 0) -> Value:
    if input.is_features and (dim is None or axis_of(input, dim) == 1):
        return layer("softmax", [input], input, input.shape[1])
    return apply("exp", _log_softmax(input, dim))


@rule()
def _log_softmax(input: Value, dim: Any = None, dtype: Any = None, _stacklevel: int = 0) -> Value:
    dim = int(input.rank not in (0, 1, 3)) if dim is None else dim
    return apply("sub", input, logsumexp(input, dim, True))


@rule()
def _scaled_dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Value:
    if dropout_p or is_causal:
        refuse("attention with dropout or is_causal")
    scale = fixed(query.shape[-1]) ** -0.5 if scale is None else scale
    scores = mul(matmul(query, move_axis(key, -1, -2)), scale)
    if attn_mask is not None:
        is_mask = attn_mask.dtype is torch.bool
        scores = where(attn_mask, scores, -torch.inf) if is_mask else add(scores, attn_mask)
    return matmul(softmax(scores, -1), value)


RULES.update(
    outer=lambda input, vec2: mul(unsqueeze(input, 1), vec2),
    adaptive_avg_pool1d=partial(_pooled_whole, mean),
    adaptive_max_pool1d=partial(_pooled_whole, partial(reduced, "max")),
    avg_pool1d=partial(_windows, mean),
    max_pool1d=partial(_windows, partial(reduced, "max")),
)
