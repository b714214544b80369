"""Weights stored in 4 or 8 bits, as mlx-lattice packs them."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from voxlace import _core
from voxlace._adapters import NoGradient
from voxlace._types import Array, dtype_name

Layout: TypeAlias = Literal["linear", "kernel_major", "dense_5d"]


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """value = scale * code + bias, for each run of `group_size` input channels.

    Convolutions and `linear` take one in place of a float weight, and dequantise it at each call;
    `pack_weight` does so once. Asking for its gradient is an error.
    """

    weight: Array
    """uint32 codes, low bits first: (K, words, C_out), but (1, C_out, words) for one tap."""
    scales: Array
    """Shaped like `weight`, with groups in place of words."""
    biases: Array
    group_size: int
    bits: int
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    layout: Layout
    """The float weight's shape: (C_out, C_in), (K, C_in, C_out) or (C_out, *kernel_size, C_in)."""

    def __post_init__(self) -> None:
        _core.check_quantized(self)

    @property
    def is_pointwise(self) -> bool:
        return bool(self.weight.shape[0] == 1)

    @property
    def storage_in_channels(self) -> int:
        """The input channels, padded to whole groups."""
        return int(self.weight.shape[2 if self.is_pointwise else 1]) * 32 // self.bits

    @property
    def nbytes(self) -> int:
        return int(self.weight.nbytes + self.scales.nbytes + self.biases.nbytes)

    def _no_gradient(self) -> NoGradient:
        message = "[QuantizedWeight] has no gradient for its scales and biases; detach them"
        return NoGradient(message, scales=self.scales, biases=self.biases)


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
