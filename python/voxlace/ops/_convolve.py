"""Convolution of plain features over a relation."""

from voxlace import _core, _primitives
from voxlace._adapters import NoGradient, adapter_of
from voxlace._core import PackedWeight
from voxlace._gate import call
from voxlace._quantized import QuantizedWeight
from voxlace._relation import KernelRelation
from voxlace._types import Array, dtype_name

_PACKED = (
    "[convolve] a packed weight gives no gradients for the features or for what was packed; "
    "detach them, or use a plain weight"
)


def convolve(
    relation: KernelRelation,
    feats: Array,
    weight: Array | PackedWeight,
    bias: Array | None = None,
    *,
    groups: int = 1,
) -> Array:
    """out[o] = bias + the sum of feats[i] @ weight[t] over the edges (i, o, t).

    `weight` is (K, C_in, C_out) or (C_out, k0, k1, ..., C_in). It and `bias` have the features'
    type, or float32 beside half features. Padding rows get zeros. `groups` splits the input and
    the output channels into runs that do not mix; the weight's C_in is then that of one group.
    """
    if not isinstance(relation, KernelRelation):
        raise not_a_relation(relation)
    if type(weight) is not PackedWeight:
        if type(weight) is QuantizedWeight:
            weight = as_floats(weight, feats)
        return adapter_of(feats).bind(_primitives.convolve, (relation, feats, weight, bias, groups))
    if groups != 1:
        raise ValueError("[groups] a packed weight has one group; use a plain one")
    if bias is not None:
        raise ValueError("[bias] a packed weight holds its bias; give it to pack_weight")
    barred = NoGradient(_PACKED, feats=feats, **vars(weight))
    return barred(call(_core.convolve_packed, relation._in_use(), feats, weight))


def convolve_weight_grad(
    relation: KernelRelation, feats: Array, grad: Array, *, dtype: object = None, groups: int = 1
) -> Array:
    """The gradient for the weight, (K, C_in / groups, C_out), given `grad` for the output.

    `dtype` may be float32 beside half features.
    """
    if not isinstance(relation, KernelRelation):
        raise not_a_relation(relation)
    return _primitives.convolve_weight_grad(relation, feats, grad, dtype_name(dtype), groups)


def pack_weight(weight: Array, bias: Array | None = None, *, dtype: object = None) -> PackedWeight:
    """A copy of a weight and bias that do not change, laid out as the kernels read them.

    It saves `convolve` that work at each call. `dtype` is that of the features that it will meet,
    by default the weight's own, or float32 for a quantised one.
    """
    if type(weight) is QuantizedWeight:
        dtype = dtype_name(dtype) or "float32"
        weight = _dequantized(weight, dtype)
    packed = _core.pack_weight(weight, bias, dtype_name(dtype))
    # Scalars stand for the two, so that `convolve` can tell when their gradient is wanted.
    vars(packed).update(
        (name, array.sum())
        for name, array in (("weight_sum", weight), ("bias_sum", bias))
        if array is not None and adapter_of(array).may_carry_derivative(array)
    )
    return packed


def as_floats(weight: Array | QuantizedWeight, feats: Array) -> Array:
    """`weight`, or what a quantised one stands for, as a convolution of `feats` takes it."""
    if type(weight) is QuantizedWeight:
        return _dequantized(weight, dtype_name(feats.dtype))
    return weight


def _dequantized(weight: QuantizedWeight, dtype: str | None) -> Array:
    return weight._no_gradient()(_core.dequantize_taps(weight, dtype))


def not_a_relation(value: object) -> TypeError:
    return TypeError(f"[relation] needs a KernelRelation, but got {type(value).__name__}")
