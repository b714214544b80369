"""Records what a module does to its inputs, with torch.fx."""

import inspect
import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import fx, nn

from voxlace import ops
from voxlace.torch._modules.conv import Convolution
from voxlace.torch._modules.features import _OnRows
from voxlace.torch._modules.item_norms import GroupNorm
from voxlace.torch._modules.normalized_conv import Normalized
from voxlace.torch._modules.points import ToDense
from voxlace.torch._modules.pool import GlobalPooling, Pooling, Upsampling
from voxlace.torch._modules.sequential import Sequential
from voxlace.torch._modules.sync_norm import SyncBatchNorm

_LEAVES: tuple[type[nn.Module], ...] = (
    *(Convolution, Normalized, Pooling, Upsampling, GlobalPooling, _OnRows, SyncBatchNorm),
    *(GroupNorm, ToDense),  # So that they are refused by name.
)


class _Proxy(fx.Proxy):
    """Records `+=` and its kin as themselves: they change the tensor that features came from."""

    def __iadd__(self, other: Any) -> Any:
        return self.tracer.create_proxy("call_function", operator.iadd, (self, other), {})

    def __isub__(self, other: Any) -> Any:
        return self.tracer.create_proxy("call_function", operator.isub, (self, other), {})

    def __imul__(self, other: Any) -> Any:
        return self.tracer.create_proxy("call_function", operator.imul, (self, other), {})

    @property
    def feats(self) -> Any:
        return self.tracer.create_proxy("call_function", getattr, (self, "feats"), {})


class _Tracer(fx.Tracer):
    def __init__(self) -> None:
        super().__init__(autowrap_modules=(ops,))
        # Naming this package above would replace its classes too, for as long as the trace lasts.
        self._autowrap_search.append(sys.modules["voxlace.torch"])

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(m, nn.Sequential):  # It needs no name, and a slice of one has none.
            return forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        is_ours = any(type(m).forward is leaf.forward for leaf in _LEAVES)
        return is_ours or super().is_leaf_module(m, module_qualified_name)


class _Root(nn.Module):
    """Lets a leaf be the whole network, and leaves optional arguments at their defaults."""

    def __init__(self, network: nn.Module, input_count: int) -> None:
        super().__init__()
        self.network = network
        self.input_count = input_count

    def forward(self, inputs: Any) -> Any:
        return self.network(*(inputs[i] for i in range(self.input_count)))


def input_names(module: nn.Module) -> list[str]:
    """The arguments that `forward` requires."""
    if type(module).forward in (nn.Sequential.forward, Sequential.forward):
        return ["x"]
    return [
        name
        for name, parameter in inspect.signature(module.forward).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each part is in its own mode again."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def trace(module: nn.Module, input_count: int) -> tuple[list[fx.Node], list[fx.Node]]:
    """The inputs, and the steps in evaluation mode, with any "module" or "tensor" in `meta`."""
    root = _Root(module, input_count)
    try:
        with evaluating(module):
            nodes = list(_Tracer().trace(root).nodes)
    except (fx.proxy.TraceError, TypeError, RuntimeError, NameError) as error:
        raise ValueError(
            f"[export] torch.fx cannot follow {type(module).__name__}.forward: {error}"
        ) from error
    for node in nodes:
        if node.op == "call_module":
            node.meta["module"] = root.get_submodule(str(node.target))
            node.meta["name"] = str(node.target).removeprefix("network.")
        elif node.op == "get_attr":
            node.meta["tensor"] = operator.attrgetter(str(node.target))(root)
    return nodes[1 : 1 + input_count], nodes[1 + input_count :]
