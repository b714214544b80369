"""The values that a layer's weights start from."""

import math

from torch import nn


def draw_uniform(layer: nn.Module, fan: int, *parameters: nn.Parameter) -> None:
    """Fills `parameters`, or else all the layer's own, within 1 / sqrt(fan).

    In a drop-in, a seed gives the values that it does in the original.
    """
    if fan < 1:
        raise ValueError(f"[{type(layer).__name__}] needs at least one channel and one tap")
    bound = 1 / math.sqrt(fan)
    for parameter in parameters or layer.parameters(recurse=False):
        nn.init.uniform_(parameter, -bound, bound)
