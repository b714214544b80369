"""From float weights to quantised ones, and back."""

from typing import get_args

from voxlace import _core
from voxlace._adapters import NoGradient
from voxlace._quantized import Layout, QuantizedWeight
from voxlace._types import Array, dtype_name


def quantize_weight(
    weight: Array, *, group_size: int | None = None, bits: int = 4
) -> QuantizedWeight:
    """Packs a linear or convolution weight into 4 or 8 bits.

    `group_size` is 32, 64 or 128; by default 64 for 64 input channels or more, and else 32.
    """
    barred = NoGradient(
        "[quantize_weight] has no gradient for the weight; detach it", weight=weight
    )
    fields = _core.quantize_weight(weight, group_size, bits)
    codes, scales, biases = fields[0], barred(fields[1]), barred(fields[2])
    return QuantizedWeight(codes, scales, biases, *fields[3:-1], get_args(Layout)[fields[-1]])


def dequantize_weight(weight: QuantizedWeight, *, dtype: object = None) -> Array:
    """The float weight, in the shape that was quantised and by default the scales' type."""
    if not isinstance(weight, QuantizedWeight):
        raise TypeError(f"[weight] needs a QuantizedWeight, but got {type(weight).__name__}")
    return weight._no_gradient()(_core.dequantize_weight(weight, dtype_name(dtype)))
