"""Watches a run, at the three places where features pass: PyTorch, primitives and `voxlace.ops`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from voxlace import _adapters, _primitives, ops
from voxlace._manager import CoordinateManager
from voxlace._primitives import Primitive
from voxlace._relation import KernelRelation
from voxlace._tensor import SparseTensor, tensor_on
from voxlace.torch._adapter import TorchAdapter
from voxlace.torch._drop_ins.functions import Call, translate_torch
from voxlace.torch._drop_ins.sets import Sets
from voxlace.torch._examples import Example, results_of
from voxlace.torch._graph import Graph
from voxlace.torch._nodes import Nodes, Value
from voxlace.torch._translate_ops import translate_call

# What a tensor may be asked, and what may be made like it, whatever its values are.
_QUESTIONS = re.compile(
    r"shape|size|len|n?dim|numel|dtype|(get_)?device|layout|element_size|stride|requires_grad|"
    r"grad_fn|repr|hash|is_(?!nonzero)\w+|new_\w+|(zeros|ones|full|empty)_like"
)


class Recorded(Tensor):
    """Features, with the node of the graph that they are."""

    plain: Tensor
    value: Any
    recorder: Recorder

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder = next(x for x in tree_leaves((args, kwargs)) if isinstance(x, cls)).recorder
        return recorder.torch_function(func, args, kwargs or {})


class _RecordingAdapter(TorchAdapter):
    def export(self, array: Tensor) -> object:
        return super().export(_plain(array))

    def bind(self, primitive: Primitive, arguments: tuple[Any, ...]) -> Any:
        return arguments[1].recorder.primitive(primitive, arguments)


_adapters._by_type[Recorded] = _RecordingAdapter()


class Recorder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sets = Sets()
        self._modules = [""]  # The names of those that are running.

    def record(self, module: nn.Module, examples: Sequence[Example]) -> dict[str, str]:
        """Adds a run's nodes to the graph, and returns that of each output."""
        inputs = []
        for example in examples:
            name, x = example.name, example.tensor
            x = SparseTensor(x.coords, x.feats.detach().clone(), x.stride)  # With nothing cached.
            feats = self._recorded(x.feats, Value(name, self._sets.name(x._cells, name)))
            inputs.append(example.as_input(tensor_on(x._cells, feats, x._manager)))
        with ExitStack() as undo:
            self._watch(module, undo)
            results = results_of(module, inputs)
        values = {name: self._value(self._nodes("an output"), x) for name, x in results.items()}
        if not all(isinstance(value, Value) for value in values.values()):
            raise ValueError("[export] an output does not follow from the input's features")
        return {name: value.name for name, value in values.items()}

    def torch_function(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        result = func(*tree_map(_plain, args), **tree_map(_plain, kwargs))
        if _QUESTIONS.fullmatch(name):
            return result
        nodes = self._nodes(name)
        if not isinstance(result, Tensor) or not args:
            nodes.refuse()
        x, first = args[0], _plain(args[0])
        operands, options = tree_map(partial(self._value, nodes), (args, kwargs))
        value = translate_torch(nodes, Call(name, operands, options, first, result))
        if not isinstance(x, Recorded):
            if result is first:
                nodes.refuse(" into a tensor that is not the network's")
        elif isinstance(value, Value) and _overlap(first, result):
            value = x.value.become(value)  # A view, or a step in place.
        return x if result is first else self._recorded(result, value)

    def primitive(self, primitive: Primitive, arguments: tuple[Any, ...]) -> Recorded:
        nodes = self._nodes(primitive.name)
        relation, x, *options = (self._value(nodes, argument) for argument in arguments)
        if primitive is _primitives.convolve:
            weight, bias, groups = nodes.taps(options[0]), *options[1:]
            if groups == 1 and self._sets.is_identity(relation):
                value = nodes.add("linear", [x], weight=weight[0], bias=bias)
            else:
                layer = {"weight": weight, "bias": bias, "groups": groups}
                value = self._sets.over(nodes, "conv", relation, x, **layer)
        elif primitive is _primitives.pool and not options[1]:
            value = self._sets.over(nodes, "pool", relation, x, mode=options[0])
        else:
            nodes.refuse()
        return self._recorded(primitive(*map(_plain, arguments)), value)

    def _operator(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        tensors = (x for x in tree_leaves((args, kwargs)) if isinstance(x, SparseTensor))
        if not any(isinstance(x.feats, Recorded) for x in tensors):
            return function(*args, **kwargs)
        result = function(*tree_map(_plain, args), **tree_map(_plain, kwargs))
        nodes = self._nodes(function.__name__)
        kwargs.pop("batch_size", None)  # It is the example's.
        value = translate_call(
            nodes, function, *tree_map(partial(self._value, nodes), (args, kwargs))
        )
        if not isinstance(result, SparseTensor):
            return self._recorded(result, value)
        if not isinstance(value.cells, str):
            # A join gives back an operand's set if the others match it, as they may here alone.
            result = SparseTensor(
                result.coords, result.feats, result.stride, coord_manager=result._manager
            )
        value.cells = self._sets.name(result._cells, value.name)
        return tensor_on(result._cells, self._recorded(result.feats, value), result._manager)

    def _watch(self, module: nn.Module, undo: ExitStack) -> None:
        def replace(owner: object, name: str, new: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, new)

        build = CoordinateManager._relation

        def noted(manager: Any, source: Any, request: Any, target: Any = None) -> KernelRelation:
            relation = build(manager, source, request, target)
            self._sets.note(relation, request)
            return relation

        replace(CoordinateManager, "_relation", noted)
        for name in ops.__all__:
            if inspect.isfunction(function := getattr(ops, name)):
                replace(ops, name, partial(self._operator, function))
        for name, part in module.named_modules():
            enter = partial(self._enter, name)
            undo.enter_context(part.register_forward_pre_hook(enter, with_kwargs=True))
            undo.enter_context(part.register_forward_hook(self._leave, always_call=True))

    def _enter(self, name: str, part: nn.Module, args: Any, kwargs: Any) -> None:
        self._modules.append(name)
        if hasattr(part, "_tensor_type"):
            self._sets.shape = _shape_of(next(iter([*args, *kwargs.values()]), None))

    def _leave(self, *_: object) -> None:
        self._modules.pop()
        self._sets.shape = None

    def _nodes(self, step: str) -> Nodes:
        module = self._modules[-1]
        return Nodes(self._graph, module or step, f"{step} (in {module})" if module else step)

    def _recorded(self, plain: Tensor, value: Any) -> Recorded:
        recorded = plain.as_subclass(Recorded)
        recorded.plain, recorded.value, recorded.recorder = plain, value, self
        return recorded

    def _value(self, nodes: Nodes, x: Any) -> Any:
        if isinstance(x, SparseTensor) and isinstance(x.feats, Recorded):
            self._sets.check_rows(nodes, x.feats.value, x._cells)
            return x.feats.value
        return x.value if isinstance(x, Recorded) else x


def _plain(x: Any) -> Any:
    if isinstance(x, SparseTensor):
        return tensor_on(x._cells, _plain(x.feats), x._manager)
    return x.plain if isinstance(x, Recorded) else x


def _shape_of(x: Any) -> Sequence[int] | None:
    """Of spconv's tensor or TorchSparse's, in which it starts with the batch size."""
    return getattr(x, "spatial_shape", None) or (getattr(x, "spatial_range", None) or ())[1:]


def _overlap(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.data_ptr() == b.data_ptr()
