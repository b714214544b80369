"""Runs a network and notes each step, whether it is PyTorch's or passes voxlace's gate."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.dlpack import from_dlpack

from voxlace import _gate
from voxlace._gate import example_of
from voxlace._primitives import Primitive
from voxlace._relation import KernelRelation, relation_between
from voxlace._sets import PlacedSet
from voxlace.torch._export import arrays
from voxlace.torch._export.graph import Graph, Value, refuse, refused
from voxlace.torch._export.location import Refusal, locate
from voxlace.torch._export.memory import Memory
from voxlace.torch._export.natives import Native, NativeMap, NativeRelation
from voxlace.torch._export.rules import CALLS, MAKERS, READS, RULES, of_primitive
from voxlace.torch._export.sizes import Number, held
from voxlace.torch._export.trees import leaves, mapped

# What a tensor may be asked, whatever its values and its extents are. C++ asks `is_neg` of each
# tensor that it is given, so a call that went round the gate is refused there.
_QUESTIONS = re.compile(
    r"n?dim|ndimension|dtype|(get_)?device|layout|element_size|itemsize|requires_grad|grad(_fn)?|"
    r"result_type|_version|__(repr|format|hash)__|is_(?!nonzero|neg)\w+"
)
_RANDOM = re.compile(r"rand\w*|bernoulli_?|multinomial|normal_?|uniform_|poisson")
_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
# These take their arguments in another order than the better known function of their name.
_NAMESAKES = {
    Tensor.where: "Tensor.where",
    torch.batch_norm: "torch.batch_norm",
    torch.embedding: "torch.embedding",
}
_RESHAPING = ("squeeze", "unsqueeze", "t", "transpose", "swapaxes", "swapdims")
_OPERATORS = "add|sub|mul|(true|floor)?div|mod|pow|matmul|and|or|xor|[lr]shift"


class Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module) -> None:
        self.graph, self.memory = Graph(), Memory()
        self.refusal: Refusal | None = None
        """The first, which the network's own code may have caught."""
        self._paths = {id(part): name for name, part in module.named_modules()}

    @contextmanager
    def step(self) -> Iterator[None]:
        """A block that adds to the graph, and whose own work is not recorded."""
        with _gate.recording(None), torch._C.DisableTorchFunction():
            self.graph.where = locate(self._paths)
            try:
                yield
            except Refusal as refusal:
                self.refusal = self.refusal or refusal
                raise

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        if _gate.recorder() is not self or not self._is_step(func, name, args, kwargs):
            with _gate.recording(None):
                return func(*mapped(example_of, args), **mapped(example_of, kwargs))
        if func is functional.multi_head_attention_forward:
            with self:
                return _step_by_step(func)(*args, **kwargs)
        with self.step():
            if name not in READS:
                return self._torch_step(func, name, args, kwargs)
            result = func(*mapped(example_of, args), **mapped(example_of, kwargs))
            return READS[name](result, *mapped(self._value, args), **mapped(self._value, kwargs))

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        name = function.__qualname__
        with self.step():
            result = function(*mapped(_real, arguments))
            if name not in MAKERS and not any(map(self._is_recorded, leaves(arguments))):
                return result
            if name not in CALLS:
                refuse(name)
            return self._attach(result, CALLS[name](result, *self._operands(arguments)))

    def bind(self, primitive: Primitive, arguments: tuple[Any, ...]) -> Any:
        given = arguments[0]
        topology = getattr(given, "native", None) or getattr(given, "_native", given)
        with self.step():
            result = primitive.compute(_real_topology(given), *mapped(_real, arguments[1:]))
            if not any(map(self._is_recorded, (topology, *arguments[1:]))):
                return result
            if isinstance(given, KernelRelation) and not isinstance(topology, NativeRelation):
                refuse("a relation that was built before the network ran")
            if not isinstance(given, KernelRelation | PlacedSet | NativeMap):
                index, weights = (x and arrays.constant(from_dlpack(x)) for x in given.views())
                topology = NativeMap(given, index, given.source_rows, weights)
            value = of_primitive(primitive, result, topology, self._operands(arguments[1:]))
            return self._attach(result, value)

    def _is_step(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
        """Whether a function of PyTorch belongs in the graph."""
        is_seen = _RANDOM.fullmatch(name) or any(map(self._is_recorded, leaves((args, kwargs))))
        return bool(is_seen) and not _QUESTIONS.fullmatch(name)

    def _torch_step(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if not args and "input" in kwargs:
            kwargs = dict(kwargs)
            args = (kwargs.pop("input"),)
        options = {_SPELLINGS.get(key, key): value for key, value in kwargs.items()}
        name, in_place, is_reversed = _parsed(name)
        out, in_place = options.pop("out", None), options.pop("inplace", False) or in_place
        target = args[0] if in_place else out
        operands, options = mapped(self._value, (args[::-1] if is_reversed else args, options))
        if isinstance(target, Tensor):
            self.memory.adopt(target)
        result = func(*mapped(example_of, args), **mapped(example_of, kwargs))

        tensors = [target] if isinstance(target, Tensor) else leaves(result)
        if not tensors or not all(isinstance(x, Tensor) for x in tensors):
            refuse(f"{name}, which takes values out of a tensor")
        kinds = [(x.dtype, x.dim()) for x in tensors]

        def values(*first: Value) -> list[Value]:
            try:
                return _by_rule(name, [*first, *operands[len(first) :]], options)
            except Refusal as refusal:  # It may be a statistic that no output needs.
                return [refused(refusal, *kind) for kind in kinds]

        source = args[0] if args and self.memory.knows(args[0]) else None
        for place, (x, value) in enumerate(zip(tensors, values(), strict=True)):
            if x is target and name in _RESHAPING:
                self.memory.define_view(x, x, lambda whole: values(whole)[0])
            elif x is target:
                self.memory.write(x, arrays.cast(value, x.dtype))
            elif source is None or not torch._C._is_alias_of(x, source):  # type: ignore[attr-defined]
                if not any(x is given for given in leaves(args)):
                    self.memory.define(x, arrays.cast(value, x.dtype))
            elif x is not source:
                self.memory.define_view(x, source, lambda whole, i=place: values(whole)[i])  # type: ignore[misc]
        return result

    def _attach(self, real: Any, described: Any) -> Any:
        """What the network gets for a result that a rule has described."""
        if isinstance(real, Tensor):
            self.memory.define(real, arrays.cast(described, real.dtype))
            return real
        if isinstance(described, tuple | list) and described is not real:
            return type(described)(map(self._attach, real, described))
        return held(described, real)

    def _is_recorded(self, x: Any) -> bool:
        return isinstance(x, Native | Number) or self.memory.knows(x)

    def _value(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            return self.memory.read(x)
        return x.value if isinstance(x, Number) else x

    def _operands(self, arguments: Sequence[Any]) -> Any:
        operands = mapped(self._value, arguments)
        _raise_refusals(operands)
        return operands


class Backstop(TorchDispatchMode):
    """Refuses the steps that reach PyTorch's kernels unseen, whose results would be constants."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _gate.is_recording() and any(map(self.recorder.memory.knows, leaves((args, kwargs)))):
            with self.recorder.step():
                refuse("a step of TorchScript, of an extension or of a legacy constructor")
        return func(*args, **(kwargs or {}))


def _step_by_step(func: Any) -> Any:
    """A function of `torch.nn.functional` that does not hand itself to the recorder whole."""
    scope = func.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(func.__code__, scope, func.__name__, func.__defaults__)


def name_of(func: Any) -> str:
    if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(func)
    if func in _NAMESAKES:
        return _NAMESAKES[func]
    is_property = func.__name__ in ("__get__", "__set__")
    return str((func.__self__ if is_property else func).__name__)


def _parsed(name: str) -> tuple[str, bool, bool]:
    """The rule's name, whether the step is in place, and whether its operands are reversed."""
    if found := re.fullmatch(f"__([ir]?)({_OPERATORS})__", name):
        return found[2], found[1] == "i", found[1] == "r"
    in_place = name == "__setitem__" or (name.endswith("_") and not name.startswith("__"))
    return name.strip("_"), in_place, False


def _by_rule(name: str, operands: Sequence[Any], options: dict[str, Any]) -> list[Value]:
    _raise_refusals((operands, options))
    if name not in RULES:
        refuse(name)
    try:
        inspect.signature(RULES[name]).bind(*operands, **options)
    except TypeError:
        refuse(f"{name} with these arguments")
    return leaves(RULES[name](*operands, **options))


def _raise_refusals(operands: Any) -> None:
    for x in leaves(operands):
        if isinstance(x, Value) and x.refusal is not None:
            raise x.refusal


def _real(x: Any) -> Any:
    if isinstance(x, PlacedSet):
        return PlacedSet(_real(x.native), x.place)
    return x.real if isinstance(x, Native) else example_of(x)


def _real_topology(x: Any) -> Any:
    if isinstance(x, KernelRelation):
        return relation_between(_real(x._native), _real(x._input), _real(x._output))
    return _real(x)
