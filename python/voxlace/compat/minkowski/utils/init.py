"""Initialising kernels."""

from typing import Any

from torch import Tensor, nn

from voxlace.compat._missing import not_provided


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: Any = "leaky_relu"
) -> Tensor:
    """PyTorch's, for a (K, C_in, C_out) kernel. As there, a matrix counts as (C_out, C_in)."""
    as_pytorch = tensor.permute(2, 1, 0) if tensor.dim() == 3 else tensor
    fan = nn.init._calculate_correct_fan(as_pytorch, mode)  # type: ignore[arg-type]
    return nn.init.normal_(tensor, 0, nn.init.calculate_gain(nonlinearity, a) / fan**0.5)


__getattr__ = not_provided(__name__)
