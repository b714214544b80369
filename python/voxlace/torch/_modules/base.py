"""What the modules share: a quick call, the check of their input, and their first weights."""

import math
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from voxlace._tensor import SparseTensor, cells_of
from voxlace._withholding import Sparse
from voxlace.torch._modes import is_altered, is_observed
from voxlace.torch._unread import Rows, Unread


class Layer(nn.Module):
    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Goes straight to `forward` when nothing watches, in a third of `Module`'s time."""
        if (
            named
            or is_dynamo_compiling()
            or not inputs
            or not isinstance(inputs[0], Sparse)
            or is_observed(self)
        ):
            return super().__call__(*inputs, **named)
        return self.forward(inputs[0]) if len(inputs) == 1 else self.forward(*inputs)


_CALLS = nn.Module.__call__, Layer.__call__


def is_only_forward(module: nn.Module) -> bool:
    """Whether a call of it would run its class's `forward`, and nothing else."""
    return type(module).__call__ in _CALLS and not is_altered(module)


def rows_of(x: SparseTensor, layer: nn.Module) -> Rows:
    """Its features, which this does not count as reading."""
    if type(x) is SparseTensor:
        rows: Rows = x._feats if is_dynamo_compiling() else x._unread or x._feats
        if type(rows) is Unread or type(rows) is Tensor:
            return rows
    check_input(x, type(layer).__name__)
    return x._feats  # type: ignore[no-any-return]


def parameters_of(layer: Any, weight: str = "weight") -> tuple[Any, Any]:
    """Its weight, under that name, and its bias. This is quicker than a module's attributes."""
    own = layer._parameters  # It lacks one that a wrapper has taken over, and some that are None.
    taps = own[weight] if weight in own else getattr(layer, weight)
    return taps, own["bias"] if "bias" in own else layer.bias  # noqa: SIM401


def part_of(layer: Any, name: str) -> Any:
    """A module's own way to a part takes as long as ten calls."""
    parts = layer._modules
    return parts[name] if name in parts else getattr(layer, name)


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
