"""Lets pickles written by 0.1.0 load. A pickle names each class by the module that defined it."""

import sys
from typing import Any

from torch import nn

from voxlace.torch import _freeze
from voxlace.torch._modules import conv
from voxlace.torch._modules.features import Linear, ReLU
from voxlace.torch._modules.sequential import Sequential

# Every class that a pickle takes from these is public, and so is found in the package itself.
_FORMER_MODULES = (
    "_algebra",
    "_conv",
    "_custom_transpose",
    "_features",
    "_layers",
    "_normalized",
    "_norms",
    "_pool",
    "_sequential",
)
_CONVOLUTIONS = {
    "forward": "Conv",
    "submanifold": "SubmConv",
    "transposed": "ConvTranspose",
    "generative": "GenerativeConvTranspose",
}


class _FoldedLayer(nn.Module):
    """A frozen layer of 0.1.0, whose weight and bias include a norm. It loads as a plain layer."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        weight, bias = state["_buffers"]["_weight"], state["_buffers"]["_bias"]
        layer: nn.Module
        if "in_features" in state:
            layer, weight = Linear(state["in_features"], state["out_features"]), weight[0].T
        else:
            kind = getattr(conv, f"{_CONVOLUTIONS[state['asked'][0]]}{state['dims']}d")
            sizes = "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation"
            layer = kind(*(state[name] for name in sizes), groups=state["groups"])
        layer.register_parameter("weight", nn.Parameter(weight))
        layer.register_parameter("bias", None if bias is None else nn.Parameter(bias))
        frozen = _freeze.freeze(Sequential(layer, ReLU()) if state["relu"] else layer)
        self.__class__, self.__dict__ = type(frozen), vars(frozen)  # type: ignore[assignment]


def install() -> None:
    for name in _FORMER_MODULES:
        sys.modules[f"voxlace.torch.{name}"] = sys.modules["voxlace.torch"]
    vars(_freeze).update(
        FrozenConvolution=_FoldedLayer,
        FrozenLinear=_FoldedLayer,
        Folded=nn.Identity,
    )
    vars(_freeze).setdefault("FrozenSequential", Sequential)
