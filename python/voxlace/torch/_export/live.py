"""Recording for a graph that runs inside its network, and so must see the network's updates.

A tensor that was there before the recording is lent to the graph, and is never a constant.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from voxlace import _gate
from voxlace._gate import example_of
from voxlace.torch._export import arrays
from voxlace.torch._export.graph import Value, refuse
from voxlace.torch._export.location import Refusal
from voxlace.torch._export.memory import Memory
from voxlace.torch._export.recorder import Backstop, Recorder, name_of
from voxlace.torch._export.trees import leaves, mapped

_OF_LAYOUT = ("shape", "size", "numel", "nelement", "__len__", "stride")
_NORMS = ("batch_norm", "torch.batch_norm")
_DETACHING = (
    "detach",
    "detach_",
    "data",
    "requires_grad_",
    "requires_grad",
    "__deepcopy__",
    "tensor",
)
_NAMESPACES = ("aten", "prim", "prims", "profiler")
_TYPES = (
    torch.uint8,
    torch.int32,
    torch.int64,
    torch.half,
    torch.bfloat16,
    torch.float,
    torch.double,
)


def is_plain(x: Tensor) -> bool:
    """Whether C++ can read it where it lies."""
    is_dense = x.layout is torch.strided and not (x.is_nested or x.is_meta or _is_negated(x))
    return (
        is_dense and x.dtype in _TYPES and type(x).__torch_dispatch__ is Tensor.__torch_dispatch__
    )


def _is_negated(x: Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return x.is_neg()


def memory_id(x: Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return x.untyped_storage()._cdata if x.layout is torch.strided else id(x)


class LiveMemory(Memory):
    def __init__(self) -> None:
        super().__init__()
        self.lenders: dict[int, Tensor] = {}
        """The network's tensors that were used, by their ids."""
        self.tensors_read: set[int] = set()
        self._views: dict[int, Tensor] = {}
        self._made: dict[int, Any] = {}

    def is_lent(self, x: object) -> bool:
        return isinstance(x, Tensor) and memory_id(x) not in self._made

    def note_made(self, x: Tensor) -> None:
        with torch._C.DisableTorchFunction():
            # A weak reference keeps the id from coming again, and lets the memory go.
            self._made[memory_id(x)] = (
                StorageWeakRef(x.untyped_storage()) if x.layout is torch.strided else x
            )

    def note_view(self, x: Tensor) -> None:
        """Of a lender."""
        if id(x) not in self.lenders:
            self._views[id(x)] = x

    def borrow(self, x: Tensor) -> None:
        if id(x) not in self._views and is_plain(x):
            self.lenders[id(x)] = x

    def read(self, x: Tensor) -> Value:
        if not self.is_lent(x):
            if x.requires_grad and not self.knows(x):
                refuse("a new tensor that takes a gradient")
            self.tensors_read.add(id(x))
            return super().read(x)
        if not is_plain(x):
            refuse(f"the network's own {type(x).__name__} of {x.dtype}")
        self.borrow(x)
        return arrays.lent(x)

    def define(self, x: Tensor, value: Value) -> None:
        self.note_made(x)
        super().define(x, value)


class LiveRecorder(Recorder):
    memory: LiveMemory

    def __init__(self, module: nn.Module, dtype: torch.dtype) -> None:
        super().__init__(module)
        self.graph.dtype, self.memory = dtype, LiveMemory()
        self.graph.trains = torch.is_grad_enabled()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with _gate.recording(self), self, _Shield(self):
            yield

    def stop(self, reason: str) -> NoReturn:
        """Ends the recording before the network does what `reason` says."""
        with self.step():
            raise Refusal(f"it {reason}, {self.graph.where}")

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return self._in_one_type(super().call, function, arguments)

    def bind(self, primitive: Any, arguments: tuple[Any, ...]) -> Any:
        return self._in_one_type(super().bind, primitive, arguments)

    def _torch_step(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.graph.trains and name in _NORMS:
            func = partial(self._on_copies, func)
        elif name in _DETACHING and self._takes_gradient((args, kwargs)):
            self.stop("cuts a gradient off")
        return self._in_one_type(super()._torch_step, func, name, args, kwargs)

    def _on_copies(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        """A norm that trains must leave the network's statistics to the graph."""
        args, kwargs = mapped(lambda x: x.clone() if self.memory.is_lent(x) else x, (args, kwargs))
        return func(*args, **kwargs)

    def _takes_gradient(self, operands: Any) -> bool:
        tensors = (x for x in leaves(operands) if isinstance(x, Tensor))
        return self.graph.trains and any(
            self.memory.read(x).takes_gradient if self.memory.knows(x) else x.requires_grad
            for x in tensors
        )

    def _counts_a_batch(self, name: str, args: Any, kwargs: Any) -> bool:
        if not self.graph.trains or name != "add_" or kwargs or not self.memory.is_lent(args[0]):
            return False
        with torch._C.DisableTorchFunction():
            is_count = args[0].dtype is torch.int64 and args[0].dim() == 0
        return is_count and type(args[1]) is int and args[1] == 1 and self.graph.counter is None

    def _is_recorded(self, x: Any) -> bool:
        return super()._is_recorded(x) or self.memory.is_lent(x)

    def _is_step(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
        """A view of a lent tensor is lent too, so that a layer can take it for its weight."""
        operands = leaves((args, kwargs))
        lent = [x for x in operands if self.memory.is_lent(x)]
        for x in lent:
            self.memory.borrow(x)
        if lent and (name == "requires_grad_" or getattr(func, "__name__", "") == "__set__"):
            self.stop(f"sets {name} of one of its tensors")
        if not super()._is_step(func, name, args, kwargs):
            return False
        if lent and name not in _OF_LAYOUT:
            self._check_keeps_gradient(lent)
        if not lent or any(Recorder._is_recorded(self, x) for x in operands):
            return True
        return not (name in _OF_LAYOUT or self._gives_views(func, args, kwargs, lent[0]))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = name_of(func) if _gate.recorder() is self else ""
        if self._counts_a_batch(name, args, kwargs):
            self.memory.borrow(args[0])
            self.graph.counter = args[0]
            return args[0]
        if name == "requires_grad" and func.__name__ == "__get__":
            with self.step():
                return self._takes_gradient(args) or (self.memory.is_lent(args[0]) and func(*args))
        result = super().__torch_function__(func, types, args, kwargs)
        if sources := {memory_id(x) for x in leaves((args, kwargs)) if self.memory.is_lent(x)}:
            for x in leaves(result):
                if isinstance(x, Tensor) and memory_id(x) in sources:
                    self.memory.note_view(x)
        return result

    def _gives_views(self, func: Any, args: Any, kwargs: dict[str, Any], source: Tensor) -> bool:
        if not is_plain(source):
            return False
        with _gate.recording(None):
            results = leaves(func(*mapped(example_of, args), **mapped(example_of, kwargs)))
        return bool(results) and all(
            isinstance(x, Tensor) and memory_id(x) == memory_id(source) for x in results
        )

    def _check_keeps_gradient(self, operands: Any) -> None:
        if self.graph.trains and not torch.is_grad_enabled():
            with self.step():
                if self._takes_gradient(operands):
                    self.stop("cuts a gradient off")

    def _in_one_type(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """The runtime has one type for features. A layer in another would lose its precision."""
        self._check_keeps_gradient(arguments)
        count = len(self.graph.known)
        result = step(*arguments)
        added = islice(reversed(self.graph.known.values()), len(self.graph.known) - count)
        if any(x.is_features and x.cells is not x for x in added):
            with torch._C.DisableTorchFunction():
                floats = [
                    x for x in leaves(result) if isinstance(x, Tensor) and x.is_floating_point()
                ]
                if floats and (dtype := floats[0].dtype) is not self.graph.dtype:
                    self.stop(f"has a layer in {dtype} beside those in {self.graph.dtype}")
        return result


class _Shield(Backstop):
    """Stops each kernel that would change the user's state, and notes what the others make."""

    recorder: LiveRecorder

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        memory = self.recorder.memory
        with torch._C.DisableTorchFunction():
            if (effect := self._effect(func, args, kwargs or {})) is not None:
                self.recorder.stop(effect)
            given = {memory_id(x) for x in leaves((args, kwargs)) if isinstance(x, Tensor)}
            result = super().__torch_dispatch__(func, types, args, kwargs)
            for x in leaves(result):
                is_fresh = func is torch.ops.aten.lift_fresh.default
                if isinstance(x, Tensor) and (is_fresh or memory_id(x) not in given):
                    memory.note_made(x)
        return result

    def _effect(self, func: Any, args: Any, kwargs: dict[str, Any]) -> str | None:
        is_lent, parameters = self.recorder.memory.is_lent, func._schema.arguments
        named = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
        if func.namespace not in _NAMESPACES:
            return f"calls {func}"
        if torch.Tag.nondeterministic_seeded in func.tags:
            is_attention = any(each.name == "dropout_p" for each in parameters)
            if named.get("dropout_p") or not is_attention:
                return "draws random numbers"
        if named.get("training") and is_lent(named.get("running_mean")):
            return "updates running statistics"  # No schema admits to that.
        written = [named.get(x.name) for x in parameters if x.alias_info and x.alias_info.is_write]
        return "writes to one of its tensors" if any(map(is_lent, leaves(written))) else None
