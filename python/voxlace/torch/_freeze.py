"""Copies of networks for inference, whose weights are constant."""

from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from voxlace.torch._copying import copy_of
from voxlace.torch._fusion import Weighted
from voxlace.torch._modules.batch_norm import BatchNorm
from voxlace.torch._modules.sequential import Sequential
from voxlace.torch._packing import frozen_copies

Network = TypeVar("Network", bound=nn.Module)


def freeze(network: Network) -> Network:
    """A copy of `network` in evaluation mode, with the same layers and state, that runs faster.

    Its weights take no gradient, and stay packed until they change. Each `torch.nn.Sequential`
    becomes a `Sequential`.
    """
    if not isinstance(network, nn.Module):
        raise TypeError(f"[network] needs a torch.nn.Module, but got {type(network).__name__}")
    layers = [x for x in network.modules() if isinstance(x, Weighted | BatchNorm)]
    state: list[Tensor] = [x for layer in layers for x in layer.parameters(recurse=False)]
    state += [x for layer in layers if isinstance(layer, BatchNorm) for x in layer.buffers(False)]
    with torch.inference_mode(False):  # The tensors of that mode do not count their writes.
        frozen = copy_of(network, frozen_copies(state)).eval().requires_grad_(False)
    for part in frozen.modules():
        if type(part) is nn.Sequential:
            part.__class__ = Sequential
    return cast(Network, frozen)
