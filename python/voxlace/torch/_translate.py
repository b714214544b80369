"""Turns traced steps into the nodes of a model file."""

import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.nn import functional

from voxlace import ops
from voxlace.torch._graph import Graph
from voxlace.torch._modules.conv import Convolution
from voxlace.torch._modules.normalized_conv import Normalized
from voxlace.torch._modules.pool import GlobalPooling, Pooling, Upsampling
from voxlace.torch._nodes import Nodes, Value
from voxlace.torch._translate_ops import translate_call

_ACTIVATIONS: dict[str, tuple[tuple[type[nn.Module], ...], list[Callable[..., Any]]]] = {
    "relu": ((nn.ReLU,), [functional.relu, torch.relu]),
    "leaky_relu": ((nn.LeakyReLU,), [functional.leaky_relu]),
    "silu": ((nn.SiLU,), [functional.silu]),
    "gelu": ((nn.GELU,), [functional.gelu]),
    "sigmoid": ((nn.Sigmoid,), [torch.sigmoid]),
    "tanh": ((nn.Tanh,), [torch.tanh]),
    "softplus": ((nn.Softplus,), [functional.softplus]),
    "exp": ((), [torch.exp]),
    "round": ((), [torch.round]),
}

# Each operator, its join between sparse tensors, and its functions.
_BINARY: list[tuple[str, str, list[Callable[..., Any]]]] = [
    ("add", "outer", [operator.add, operator.iadd, torch.add]),
    ("sub", "outer", [operator.sub, operator.isub, torch.sub]),
    ("mul", "inner", [operator.mul, operator.imul, torch.mul]),
    ("maximum", "inner", [torch.maximum]),
    ("minimum", "inner", [torch.minimum]),
]


class Channel(NamedTuple):
    """`feats[:, number]`, which only a comparison may read."""

    feats: Value
    number: int


class Translator:
    def __init__(self, graph: Graph, inputs: dict[fx.Node, str]) -> None:
        self._graph = graph
        self._values: dict[fx.Node, Any] = {
            node: Value(name, cells=name) for node, name in inputs.items()
        }
        self._dense: set[fx.Node] = set()  # The steps that give a torch.Tensor.

    def translate(self, steps: list[fx.Node]) -> Any:
        """Adds the steps to the graph. Returns what `forward` does, with names for tensors."""
        *body, output = steps
        for step in body:
            if step.target is getattr or self._dense.intersection(step.all_input_nodes[:1]):
                self._dense.add(step)
            value = self._values[step] = self._result_of(step)
            if isinstance(value, Value) and value.cells is None:
                self._dense.add(step)
        return fx.node.map_arg(
            output.args[0],
            lambda node: value.name if isinstance(value := self._values[node], Value) else None,
        )

    def _result_of(self, step: fx.Node) -> Any:
        if step.op == "get_attr":
            return step.meta["tensor"]
        args: Any = fx.node.map_arg(step.args, self._values.__getitem__)
        kwargs: Any = fx.node.map_arg(step.kwargs, self._values.__getitem__)
        name = step.meta.get("name", step.name)
        if step.op == "call_module":
            module = step.meta["module"]
            nodes = Nodes(self._graph, name, f"{type(module).__name__} ({name})")
            if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
                nodes.refuse(" with hooks, or with a forward that was replaced")
            given = inspect.signature(module.forward).bind(*args, **kwargs)
            return _module(nodes, module, *given.args)
        function: Any = step.target
        nodes = Nodes(self._graph, name, str(getattr(function, "__name__", function)))
        if nodes.what in ops.__all__ and getattr(ops, nodes.what) is function:
            return translate_call(nodes, function, args, kwargs)
        return translate_function(nodes, function, args, dict(kwargs), step in self._dense)


def _module(nodes: Nodes, module: nn.Module, x: Value, second: Any = None) -> Value:
    if isinstance(module, Convolution | Pooling):
        return _with_kernel(nodes, module, x, second)
    if isinstance(module, Upsampling):
        return nodes.kernel("trilinear_upsample", x, second, stride=module.stride)
    if isinstance(module, GlobalPooling):
        return nodes.off_cells("global_pool", x, mode=module.mode, batch_size=second)
    if isinstance(module, nn.Linear):
        return nodes.add("linear", [x], weight=module.weight.T, bias=module.bias)
    if isinstance(module, nn.BatchNorm1d | nn.SyncBatchNorm):
        statistics = module.running_mean, module.running_var
        return nodes.batch_norm(x, module.weight, module.bias, *statistics, module.eps)
    if isinstance(module, nn.LayerNorm | nn.RMSNorm):
        if len(module.normalized_shape) != 1:
            nodes.refuse(" over more than the channels")
        op = "layer_norm" if isinstance(module, nn.LayerNorm) else "rms_norm"
        eps = torch.finfo(torch.float32).eps if module.eps is None else module.eps
        return nodes.add(op, [x], scale=module.weight, shift=getattr(module, "bias", None), eps=eps)
    if isinstance(module, nn.Softmax):
        return _softmax(nodes, x, [module.dim])
    if isinstance(module, nn.Identity | nn.Dropout):
        return x
    for kind, (module_types, _) in _ACTIVATIONS.items():
        if isinstance(module, module_types):
            return nodes.activation(kind, x, vars(module))
    nodes.refuse()


def _with_kernel(
    nodes: Nodes, module: Convolution | Pooling, x: Value, target: Value | None
) -> Value:
    attributes: dict[str, Any] = {"kernel_size": module.kernel_size, "dilation": module.dilation}
    if isinstance(module, Pooling):
        op, attributes["mode"] = "pool", module.mode
    else:
        op = "conv"
        attributes |= {"weight": module.weight, "bias": module.bias, "groups": module.groups}
    if isinstance(module, Normalized):
        op, attributes["eps"] = "normalized_conv", module.eps
    if module.kind == "submanifold" and target is None:
        return nodes.kernel(op.replace("conv", "subm_conv"), x, None, **attributes)
    if module.kind not in ("forward", "submanifold"):
        op += "_transpose"
    return nodes.kernel(op, x, target, **attributes, stride=module.stride, padding=module.padding)


def _softmax(nodes: Nodes, x: Value, options: list[Any]) -> Value:
    if options not in ([1], [-1]):
        nodes.refuse(" but over the channels")
    return nodes.add("softmax", [x])


def translate_function(
    nodes: Nodes, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], is_dense: bool
) -> Value | Channel:
    if function is getattr:
        owner: Value = args[0]
        return owner if args[1] == "feats" else nodes.refuse(f" of .{args[1]}")
    kwargs.pop("_stacklevel", None)
    first, *rest = *args, *(value for value in kwargs.values() if value is not None)
    if function == "replace":
        if not isinstance(rest[0], Value) or rest[0].cells != first.cells:
            nodes.refuse(" with features that are not on the tensor's own cells")
        return rest[0]
    if function is torch.cat:
        return nodes.add("cat", first) if rest in ([1], [-1]) else nodes.refuse(" along rows")
    if function in (torch.softmax, functional.softmax, "softmax"):
        return _softmax(nodes, first, rest)
    match function, first, rest:
        case operator.getitem, Value(), [(slice(start=None, stop=None, step=None), int(number))]:
            return Channel(first, number)
        case operator.gt, Channel(feats, number), [threshold]:
            return nodes.off_cells("greater", feats, channel=number, threshold=threshold)
    for op, join, functions in _BINARY:
        if function in functions and len(args) == 2 and not kwargs:
            result = nodes.join(op, args, None if is_dense else join)
            in_place = is_dense and function in (operator.iadd, operator.isub, operator.imul)
            return Value.become(first, result) if in_place else result
    for kind, (_, functions) in _ACTIVATIONS.items():
        if (function in functions or function == kind) and len(args) == 1:
            return nodes.activation(kind, first, kwargs)
    nodes.refuse()
