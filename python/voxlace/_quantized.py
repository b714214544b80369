"""Weights stored in 4 or 8 bits, as mlx-lattice packs them."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from voxlace import _core
from voxlace._adapters import NoGradient
from voxlace._types import Array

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
