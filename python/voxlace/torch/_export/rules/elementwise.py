"""Functions of each element. On features they become nodes that fuse, replay and run in tiles."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from voxlace.torch._export import arrays
from voxlace.torch._export.arrays import Operand, apply
from voxlace.torch._export.graph import Value, layer, refuse
from voxlace.torch._export.kinds import as_features, fixed
from voxlace.torch._export.rules.table import RULES, rule

_ON_FEATURES = ("add", "sub", "mul", "maximum", "minimum")


def combine(function: str, a: Operand, b: Operand) -> Value:
    if function in _ON_FEATURES and isinstance(a, Value) and isinstance(b, Value):
        are_alike = a.shape == b.shape and a.cells is b.cells
        if are_alike and a.is_features and b.is_features:
            return layer(function, [a, b], a, a.shape[1])
    return _affine(function, a, b) or apply(function, a, b)


add, sub, mul, div = (partial(combine, name) for name in ("add", "sub", "mul", "div"))


def activation(kind: str, x: Value, **options: Any) -> Value:
    if x.rank == 2 and isinstance(x.shape[1], int):
        return layer("activation", [as_features(x)], x, x.shape[1], kind=kind, **options)
    column = arrays.reshape(x, [arrays.product(x.shape), 1])
    return arrays.reshape(activation(kind, column, **options), x.shape)


def to_unit_length(x: Value, eps: float) -> Value:
    """That is the RMS norm, over the root of the channel count."""
    channels = fixed(x.shape[1])
    scale = torch.full((channels,), channels**-0.5, dtype=torch.float64)
    return layer("rms_norm", [x], x, channels, scale=scale, eps=eps**2 / channels)


def logical_not(x: Value) -> Value:
    return apply("eq", x, 0)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    return apply("where", condition, a, b)


def _affine(function: str, a: Operand, b: Operand) -> Value | None:
    """Arithmetic between features and a number, or a constant for each channel."""
    is_swapped = not (isinstance(a, Value) and a.is_features)
    x, other = (b, a) if is_swapped else (a, b)
    if not isinstance(x, Value) or not x.is_features:
        return None
    given = other.constant if isinstance(other, Value) else torch.tensor(other, dtype=torch.float64)
    if given is None or given.shape not in [(), (1,), (1, 1), x.shape[1:], (1, *x.shape[1:])]:
        return None
    row = given.double().reshape(-1).repeat(x.shape[1] if given.numel() == 1 else 1)  # type: ignore[arg-type]
    steps = {
        "add": {"shift": row},
        "sub": {"scale": -torch.ones_like(row), "shift": row} if is_swapped else {"shift": -row},
        "mul": {"scale": row},
        "div": None if is_swapped else {"scale": 1 / row},
    }.get(function)
    if steps is None or not all(values.float().isfinite().all() for values in steps.values()):
        return None
    result = layer("scale_shift", [x], x, x.shape[1], **steps)
    result.quotient = (a, b) if function == "div" else None
    return result


def _unary(function: str) -> Callable[..., Value]:
    def of_one(input: Value) -> Value:
        is_layer = function in ("sigmoid", "tanh", "exp") or (function, input.quotient) == (
            "round",
            None,
        )
        if input.is_features and is_layer:
            return activation(function, input)
        is_whole = function in ("floor", "ceil", "round", "trunc")
        return input if is_whole and not input.dtype.is_floating_point else apply(function, input)

    return of_one


def _binary(function: str, swapped: bool = False) -> Callable[..., Value]:
    def of_two(input: Operand, other: Operand) -> Value:
        return combine(function, *((other, input) if swapped else (input, other)))

    return of_two


def _logical(function: str) -> Callable[..., Value]:
    return lambda a, b: apply(function, arrays.cast(a, torch.bool), arrays.cast(b, torch.bool))


for _name in "abs sign floor ceil round trunc sqrt rsqrt exp expm1 log log1p sin cos".split():  # noqa: SIM905
    RULES[_name] = _unary(_name)
for _name in ("tanh", "sigmoid", "erf", "isnan", "isfinite"):
    RULES[_name] = _unary(_name)
for _name in ("mul", "maximum", "minimum", "remainder", "fmod", "atan2", "eq", "ne", "lt", "le"):
    RULES[_name] = _binary(_name)
for _name in ("and", "or", "xor"):
    RULES[_name] = RULES[f"bitwise_{_name}"] = _binary(_name)
    RULES[f"logical_{_name}"] = _logical(_name)
RULES.update(
    gt=_binary("lt", swapped=True),
    ge=_binary("le", swapped=True),
    mod=_binary("remainder"),
    floordiv=_binary("floor_div"),
    floor_divide=_binary("floor_div"),
    lshift=_binary("shift_left"),
    rshift=_binary("shift_right"),
    multiply=_binary("mul"),
    logical_not=logical_not,
    square=lambda input: mul(input, input),
    reciprocal=lambda input: div(1, input),
    log2=lambda input: div(apply("log", input), math.log(2)),
    log10=lambda input: div(apply("log", input), math.log(10)),
    tan=lambda input: div(apply("sin", input), apply("cos", input)),
    atan=lambda input: apply("atan2", input, 1),
    asin=lambda input: apply("atan2", input, apply("sqrt", sub(1, mul(input, input)))),
    acos=lambda input: apply("atan2", apply("sqrt", sub(1, mul(input, input))), input),
    frac=lambda input: apply("sub", input, apply("trunc", input)),
    isinf=lambda input: apply("eq", apply("abs", input), math.inf),
    lerp=lambda input, end, weight: add(input, mul(sub(end, input), weight)),
    addcmul=lambda input, a, b, value=1: add(input, mul(mul(a, b), value)),
    masked_fill=lambda input, mask, value: where(mask, arrays.cast(value, input.dtype), input),
)


@rule("neg", "negative")
def _neg(input: Value) -> Value:
    return mul(input, -1) if input.is_features else apply("neg", input)


@rule("invert", "bitwise_not")
def _invert(input: Value) -> Value:
    return logical_not(input) if input.dtype is torch.bool else apply("xor", input, -1)


@rule()
def _add(input: Operand, other: Operand, *, alpha: Operand = 1) -> Value:
    return add(input, other if alpha == 1 else mul(other, alpha))


@rule("sub", "subtract")
def _sub(input: Operand, other: Operand, *, alpha: Operand = 1) -> Value:
    return sub(input, other if alpha == 1 else mul(other, alpha))


@rule("div", "truediv", "divide", "true_divide")
def _div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        return apply(f"{rounding_mode}_div", input, other)
    if isinstance(input, Value) and isinstance(other, Value) and other.length_of is input:
        return to_unit_length(input, 1e-12)
    return div(input, other)


@rule()
def _pow(input: Operand, exponent: Operand) -> Value:
    is_square = isinstance(exponent, int | float) and exponent == 2 and isinstance(input, Value)
    return mul(input, input) if is_square else apply("pow", input, exponent)


@rule("clamp", "clip", "clamp_min")
def clamp(input: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    if min is not None:
        is_relu = input.is_features and min == 0
        input = activation("relu", input) if is_relu else combine("maximum", input, min)
    return input if max is None else combine("minimum", input, max)


@rule()
def _clamp_max(input: Value, max: Operand) -> Value:
    return clamp(input, None, max)


@rule()
def _nan_to_num(input: Value, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Value:
    if not input.dtype.is_floating_point:
        return input
    ends = torch.finfo(input.dtype)
    for infinity, given, end in (math.inf, posinf, ends.max), (-math.inf, neginf, ends.min):
        input = where(apply("eq", input, infinity), end if given is None else given, input)
    return where(apply("isnan", input), nan, input)


# Activations. The recorder takes care of `inplace`.


@rule()
def _relu(input: Value) -> Value:
    return activation("relu", input) if input.is_features else clamp(input, 0)


@rule()
def _leaky_relu(input: Value, negative_slope: float = 0.01) -> Value:
    return activation("leaky_relu", input, slope=negative_slope)


@rule()
def _gelu(input: Value, approximate: str = "none") -> Value:
    return activation("gelu" if approximate == "none" else "gelu_tanh", input)


@rule()
def _softplus(input: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    if beta <= 0:
        refuse("softplus with a beta that is not positive")
    return activation("softplus", input, beta=beta, threshold=threshold)


@rule()
def _elu(input: Value, alpha: float = 1.0) -> Value:
    return where(apply("lt", 0, input), input, mul(apply("expm1", input), alpha))


@rule()
def _prelu(input: Value, weight: Value) -> Value:
    slopes = arrays.reshape(weight, [-1, *[1] * (input.rank - 2)])
    return where(apply("lt", 0, input), input, mul(input, slopes))


@rule()
def _hardsigmoid(input: Value) -> Value:
    return div(clamp(add(input, 3), 0, 6), 6)


RULES.update(
    silu=lambda input: activation("silu", input),
    relu6=lambda input: clamp(input, 0, 6),
    hardtanh=lambda input, min_val=-1.0, max_val=1.0: clamp(input, min_val, max_val),
    hardswish=lambda input: mul(input, _hardsigmoid(input)),
    mish=lambda input: mul(input, activation("tanh", _softplus(input))),
    celu=lambda input, alpha=1.0: mul(_elu(div(input, alpha)), alpha),
    selu=lambda input: mul(_elu(input, 1.6732632423543772), 1.0507009873554805),
    log_sigmoid=lambda input: _neg(_softplus(_neg(input))),
    softsign=lambda input: div(input, add(apply("abs", input), 1)),
)
