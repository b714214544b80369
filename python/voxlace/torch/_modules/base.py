"""What the modules share: a quick call, the check of their input, and their first weights."""

import math
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as registry

from voxlace._tensor import SparseTensor, cells_of


class Layer(nn.Module):
    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Goes straight to `forward` when nothing watches, in a third of `Module`'s time."""
        if (
            named
            or is_dynamo_compiling()
            or not inputs
            or type(inputs[0]) is not SparseTensor
            or is_observed(self)
        ):
            return super().__call__(*inputs, **named)
        return self.forward(inputs[0]) if len(inputs) == 1 else self.forward(*inputs)


def is_observed(module: nn.Module) -> bool:
    """Whether a call of it does more than `forward`."""
    own = module.__dict__  # Quicker than a module's attributes.
    return bool(
        own["_forward_hooks"]
        or own["_forward_pre_hooks"]
        or own["_backward_hooks"]
        or own["_backward_pre_hooks"]
        or own.get("_compiled_call_impl")
        or registry._global_forward_hooks
        or registry._global_forward_pre_hooks
        or registry._global_backward_hooks
        or registry._global_backward_pre_hooks
    )


def check_input(x: SparseTensor, where: str) -> None:
    """A result takes the kind of its features, so any other than PyTorch's would lose gradients."""
    cells_of(x)
    if not isinstance(x._feats, Tensor):
        raise TypeError(
            f"[{where}] needs PyTorch features, but x has {type(x._feats).__name__}; "
            "make x from tensors, or use x.replace(torch.from_dlpack(x.feats))"
        )


def draw_uniform(layer: nn.Module, fan: int, *parameters: nn.Parameter) -> None:
    """Fills `parameters`, or else all the layer's own, within 1 / sqrt(fan).

    In a drop-in, a seed gives the values that it does in the original.
    """
    if fan < 1:
        raise ValueError(f"[{type(layer).__name__}] needs at least one channel and one tap")
    bound = 1 / math.sqrt(fan)
    for parameter in parameters or layer.parameters(recurse=False):
        nn.init.uniform_(parameter, -bound, bound)
