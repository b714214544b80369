"""A graph that trains, as one node of autograd. C++ derives its backward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor, UntypedStorage, nn
from torch.autograd import Function

from voxlace import _core
from voxlace.torch._accelerate.forms import TENSOR, Outline, rebuilt
from voxlace.torch._accelerate.rehearsal import Rehearsal
from voxlace.torch._export.graph import Graph, Value
from voxlace.torch._export.live import memory_id
from voxlace.torch._export.location import Refusal
from voxlace.torch._export.network import runs_own_code

Layout: TypeAlias = tuple[Sequence[int], Sequence[int]] | None
"""The shape and strides that show a gradient as its parameter is laid out, if it is not already."""

_WRITTEN = ("mean", "var", "batches")


class Gradients:
    """Which of a graph's outputs have gradients, and where those go."""

    def __init__(self, rehearsal: Rehearsal, arrays: dict[str, Tensor], first: int) -> None:
        graph, self._forward, self._module = rehearsal.graph, rehearsal.forward, rehearsal.module
        results = [name for name, value in graph.outputs.items() if value.takes_gradient]
        reached = _taking_gradient([graph.outputs[name] for name in results])
        inputs = [name for name, value in graph.inputs.items() if value in reached]
        held = {id(x) for value in reached for x in value.attributes.values()}
        weights = [name for name, x in arrays.items() if id(x) in held and x.requires_grad]
        self.described = {"results": results, "sources": inputs + weights}
        self.results = [*map(int, results)]

        lenders = {id(x): x for x in rehearsal.lenders}
        self._lenders, self._inputs = rehearsal.lenders, [*map(int, inputs)]
        self._weights = [_parameter_of(arrays[name], lenders) for name in weights]
        self._layouts: list[Layout] = [None] * len(inputs)
        self._layouts += map(_layout, map(arrays.get, weights), self._weights)
        self._fixed = [x for x in rehearsal.lenders if x.dim() > 1 and not x.requires_grad]
        self._features = [int(name) for name, x in graph.inputs.items() if x.kind == "array"]
        self._written = written_by(graph, arrays)

        self._steps = rehearsal.outline.steps[:first]
        self._leaves = [at for at, step in enumerate(self._steps) if step[0].make is None]
        self._autocast = {
            kind: torch.get_autocast_dtype(kind)
            for kind in ("cpu", "cuda")
            if torch.is_autocast_enabled(kind)
        }

    def attach(self, program: Any, tape: _core.Tape, objects: list[Any]) -> None:
        """Gives the results among `objects` their history."""
        leaves = {at: objects[at] for at in self._leaves}
        sources = [*(objects[at] for at in self._inputs), *self._weights]
        read = [*sources, *self._fixed, *(objects[at] for at in self._features)]
        memory = [x.untyped_storage() for x in self._lenders]
        call = _Call(self, program, tape, leaves, memory, [*map(UntypedStorage.data_ptr, memory)])
        results = _apply(call, [objects[at] for at in self.results], read, *sources)
        for at, result in zip(self.results, results, strict=True):
            objects[at] = result

    def laid_out(self, grads: list[Tensor | None]) -> Iterator[Tensor | None]:
        for grad, layout in zip(grads, self._layouts, strict=True):
            yield grad if grad is None or layout is None else grad.as_strided(*layout)

    def differentiable(self, leaves: dict[int, Any], grads: Sequence[Any]) -> list[Tensor | None]:
        """Gradients that have a history, from the network's own code, which runs again."""
        sources = [*(leaves[at] for at in self._inputs), *self._weights]
        # With aliases, autograd leaves out the ways through earlier uses of the same tensors.
        aliases = {id(x): x.view_as(x) for x in sources}
        outline = rebuilt(self._steps, lambda at: aliases.get(id(leaves[at]), leaves[at]))
        with _replacing(self._module, aliases) as replaced, restoring(self._written):
            results = self._run_again(outline)
        fits = len(results) == len(grads) and replaced.issuperset(map(id, self._weights))
        pairs = [(x, grad) for x, grad in zip(results, grads, strict=False) if grad is not None]
        if not fits or any(x.shape != grad.shape for x, grad in pairs):
            raise RuntimeError(_NO_HIGHER_DERIVATIVES)
        outputs, seeds = [x for x, _ in pairs], [grad for _, grad in pairs]
        wanted = [*aliases.values()]
        found = torch.autograd.grad(outputs, wanted, seeds, create_graph=True, allow_unused=True)
        by_source = dict(zip(aliases, found, strict=True))
        return [by_source.pop(id(x), None) for x in sources]

    def _run_again(self, outline: Outline) -> list[Tensor]:
        args, kwargs = outline.objects[first := len(outline.steps) - 1]
        forward: Callable[..., Any] = self._forward
        for kind, dtype in self._autocast.items():
            forward = torch.autocast(kind, dtype)(forward)
        result = forward(*args, **kwargs)
        for place in range(first):
            outline.step_now(place)
        outline.add(result)
        made = [*zip(outline.objects, outline.steps, strict=True)][first + 1 :]
        return [x for x, step in made if step[0] is TENSOR and x.grad_fn is not None]


_NO_HIGHER_DERIVATIVES = (
    "[accelerate] create_graph=True runs the network again, which needs it to be as it was in the "
    "forward pass, and to own the parameters that it uses"
)


@dataclass(slots=True)
class _Call:
    gradients: Gradients
    program: Any
    tape: _core.Tape
    leaves: dict[int, Any]
    """Those of its arguments."""
    memory: list[UntypedStorage]
    """That of the weights, which C++ will read even if a parameter gets other `data`."""
    addresses: list[int]


class _Node(Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, results: list[Tensor], read: list[Tensor], *_: Any) -> Any:
        ctx.call = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*read)  # PyTorch then refuses those that were written to.
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        call: _Call = ctx.call
        _ = ctx.saved_tensors
        if torch.is_grad_enabled():
            if not call.program.is_current():
                raise RuntimeError(_NO_HIGHER_DERIVATIVES)
            return None, None, None, *call.gradients.differentiable(call.leaves, grads)
        keep = _is_retained(ctx)
        if [*map(UntypedStorage.data_ptr, call.memory)] != call.addresses:
            raise RuntimeError("[accelerate] a weight's memory has moved since the forward pass")
        found = call.program.backward(call.tape, [*grads], keep)
        if not keep:
            call.leaves, call.memory = {}, []
        return None, None, None, *call.gradients.laid_out(found)


_apply: Any = _Node.apply


def _is_retained(ctx: Any) -> bool:
    """Whether the backward pass may come again."""
    if hasattr(torch._C._autograd, "_get_current_graph_task_keep_graph"):
        return torch._C._autograd._get_current_graph_task_keep_graph()
    ctx.maybe_clear_saved_tensors()  # PyTorch 2.4 tells only by what this does.
    try:
        return ctx.saved_tensors is not None
    except RuntimeError:
        return False


def written_by(graph: Graph, arrays: dict[str, Tensor]) -> list[Tensor]:
    """The running statistics. C++ may reorder steps, so nothing else may use them."""
    norms = [x.attributes for x in graph.checks if x.op == "train_batch_norm"]
    written = [each[key] for each in norms for key in _WRITTEN if key in each]
    starts = [(memory_id(x), x.storage_offset()) for x in arrays.values()]
    if any(starts.count((memory_id(x), x.storage_offset())) > 1 for x in written):
        raise Refusal("it uses a norm's running statistics twice")
    return written


@contextmanager
def restoring(tensors: list[Tensor]) -> Iterator[None]:
    """By way of `data`, since a backward pass that is still to come may check their versions."""
    copies = [x.detach().clone() for x in tensors]
    try:
        yield
    finally:
        for x, copy in zip(tensors, copies, strict=True):
            Tensor.data.__get__(x).copy_(copy)  # type: ignore[attr-defined]


@contextmanager
def _replacing(module: nn.Module, aliases: dict[int, Tensor]) -> Iterator[set[int]]:
    """Gives the ids of the parameters that were replaced."""
    tables: list[Any] = [part._parameters for part in module.modules()]
    found = [(table, name, x) for table in tables for name, x in table.items() if id(x) in aliases]
    token = runs_own_code.set(True)
    try:
        for table, name, x in found:
            table[name] = aliases[id(x)]
        yield {id(x) for _, _, x in found}
    finally:
        runs_own_code.reset(token)
        for table, name, x in found:
            table[name] = x


def _taking_gradient(results: list[Value]) -> set[Value]:
    reached, waiting = set(), [*results]
    while waiting:
        if (value := waiting.pop()).takes_gradient and value not in reached:
            reached.add(value)
            waiting += value.inputs
    return reached


def _parameter_of(view: Tensor, lenders: dict[int, Tensor]) -> Tensor:
    parameter = lenders.get(id(view), lenders.get(id(view._base)))
    if parameter is None:
        raise Refusal("it trains a part of a tensor")
    return parameter


def _layout(view: Any, parameter: Tensor) -> Layout:
    """A gradient comes from C++ packed, with the axes of the `view` that its layer took."""
    if view is parameter and view.dim() != 2:
        return None
    order = sorted(range(view.dim()), key=view.stride, reverse=True)
    is_whole = view.numel() == parameter.numel() and view.permute(order).is_contiguous()
    if not (is_whole and parameter.is_contiguous()):
        raise Refusal("it trains a part of a tensor, or one that is not contiguous")
    packed = torch.empty(view.shape, dtype=torch.uint8, device="cpu")
    return parameter.shape, packed.permute(order).view(parameter.shape).stride()
