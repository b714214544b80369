"""Functions whose backward pass is a stated transpose."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from voxlace._primitives import Spec
from voxlace._types import Array
from voxlace.linear._custom import CustomTranspose, FlatFunction
from voxlace.linear._trees import Tree, first_array, leaves_of, map_leaves, zeros
from voxlace.sparse import SparseMatrix
from voxlace.torch._autograd.closures import ClosureWatch, is_wrapped, joined
from voxlace.torch._modes import is_differentiated, is_transformed


class custom_transpose(CustomTranspose):
    """`voxlace.linear.custom_transpose` for autograd and `torch.func`.

    The rule is the backward pass for `lin`, and double backward runs the function again. A
    derivative in `res` goes through the function's body. Otherwise both may be opaque: `vmap`
    calls them once for each item, and `torch.compile` leaves them out of its graph.
    """

    def _apply(self, flat: FlatFunction, res: Tree, leaves: list[Array]) -> list[Array]:
        if torch.compiler.is_compiling():
            torch._dynamo.graph_break()  # A custom_transpose runs outside the compiled graph.
        return _apply(flat, res, leaves)

    def _zeros(self, spec: Spec, like: Array | None) -> Array:
        return zeros(spec, torch.empty(0) if like is None else like)


@dataclass
class _Call:
    """A function of tensors alone: those of `res`, then the leaves of `lin`."""

    flat: FlatFunction
    outline: Tree
    """`res`, with `_TENSOR` in the place of each tensor."""
    count: int
    """Of the tensors of `res`."""
    wants_graph: bool
    is_transformed: bool
    """Whether it was made in forward mode or under `torch.func`."""
    through_closure: list[Tensor] = field(default_factory=list)
    """The results once more, if they depend on a closed-over tensor that needs a gradient."""

    def res(self, tensors: Sequence[Tensor]) -> Tree:
        remaining = iter(tensors)

        def restored(leaf: Any) -> Any:
            if isinstance(leaf, SparseMatrix):
                return leaf.with_values(next(remaining)) if _tensor_in(leaf) is not None else leaf
            return next(remaining) if leaf is _TENSOR else leaf

        return map_leaves(restored, self.outline)

    def body(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(self.flat(self.res(tensors), list(tensors[self.count :])))

    def pullback(self, tensors: Sequence[Tensor], places: Sequence[int]) -> Callable[..., Any]:
        """From the results' gradients to those of the tensors at `places`, through the body."""

        def of_chosen(*chosen: Tensor) -> tuple[Tensor, ...]:
            given = dict(zip(places, chosen, strict=True))
            return self.body([given.get(place, tensor) for place, tensor in enumerate(tensors)])

        pull: Callable[..., Any] = torch.func.vjp(of_chosen, *(tensors[i] for i in places))[1]
        return pull


_TENSOR = object()


def _tensor_in(leaf: object) -> Tensor | None:
    array = leaf.values if isinstance(leaf, SparseMatrix) else leaf
    return array if isinstance(array, Tensor) else None


# Unlike the public one, this imports the compiler only at the first call.
@torch._disable_dynamo  # type: ignore[attr-defined]
def _apply(flat: FlatFunction, res: Tree, leaves: Sequence[Array]) -> list[Array]:
    of_res = [tensor for tensor in map(_tensor_in, leaves_of(res)) if tensor is not None]
    tensors = [x for x in (*of_res, *leaves) if isinstance(x, Tensor)]
    if not any(is_wrapped(x) or is_differentiated(x) for x in tensors):
        return flat(res, list(leaves))
    if not all(isinstance(leaf, Tensor) for leaf in leaves):
        raise TypeError(f"[{flat.name}] the leaves of lin must be tensors")
    outline = map_leaves(lambda leaf: _TENSOR if isinstance(leaf, Tensor) else leaf, res)
    call = _Call(flat, outline, len(of_res), torch.is_grad_enabled(), is_transformed())
    results = _Transposable.apply(call, *of_res, *leaves)
    if not call.through_closure:
        return list(results)
    closure_results, call.through_closure = call.through_closure, []
    return [joined(flat.name, *pair) for pair in zip(results, closure_results, strict=True)]


class _Transposable(Function):
    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        plain = [tensor.detach() for tensor in tensors]
        watch = ClosureWatch(call.flat.name) if call.is_transformed else nullcontext()
        with torch.set_grad_enabled(call.wants_graph), watch:
            results = call.body(plain)
        if any(result.requires_grad for result in results):
            call.through_closure = list(results)
        # A result may be an argument, or another result: each needs its own place in the graph.
        return tuple(result.detach().clone() for result in results)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call, *tensors = inputs
        ctx.set_materialize_grads(False)
        reads_lin = any(ctx.needs_input_grad[1 : 1 + ctx.call.count])
        ctx.save_for_backward(*(tensors if reads_lin else tensors[: ctx.call.count]))
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        call, tensors, needs = ctx.call, ctx.saved_tensors, ctx.needs_input_grad[1:]
        if (like := first_array(grads)) is None:
            return None, *(None for _ in needs)
        dense = tuple(
            zeros(spec, like) if grad is None else grad
            for grad, spec in zip(grads, call.flat.outputs.specs, strict=True)
        )
        found: dict[int, Tensor] = {}
        if any(needs[call.count :]):
            # PyTorch's gradients are the conjugates of cotangents.
            cotangents = _apply(call.flat.T, call.res(tensors), [_conj(grad) for grad in dense])
            found.update(enumerate(map(_conj, cotangents), start=call.count))
        if places := [place for place in range(call.count) if needs[place]]:
            found.update(zip(places, call.pullback(tensors, places)(dense), strict=True))
        return None, *(found.get(place) for place in range(len(needs)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        call = ctx.call
        # PyTorch turns forward mode off here, which would drop the tangents of an enclosing jvp.
        with forward_ad._set_fwd_grad_enabled(True):
            tensors = [forward_ad.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]
            of_lin = [
                torch.zeros_like(tensor) if tangent is None else tangent
                for tangent, tensor in zip(tangents, tensors, strict=True)
            ][call.count :]
            results = _apply(call.flat, call.res(tensors), of_lin)
            if places := [place for place in range(call.count) if tangents[place] is not None]:
                # Forward mode does not nest, so transpose the body's pullback.
                origin = tuple(map(torch.zeros_like, results))
                push = torch.func.vjp(call.pullback(tensors, places), origin)[1]
                (of_res,) = push(tuple(tangents[place] for place in places))
                results = [first + second for first, second in zip(results, of_res, strict=True)]
        return tuple(results)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], call: _Call, *tensors: Tensor) -> Any:
        items = [
            [
                x if axis is None else x.select(axis, i)
                for x, axis in zip(tensors, axes[1:], strict=True)
            ]
            for i in range(info.batch_size)
        ]
        calls = [_apply(call.flat, call.res(item), item[call.count :]) for item in items]
        results = tuple(
            torch.stack([each[i] for each in calls])
            if calls
            else zeros(Spec((0, *shape), dtype), tensors[0])
            for i, (shape, dtype) in enumerate(call.flat.outputs.specs)
        )
        return results, (0,) * len(results)


def _conj(tensor: Tensor) -> Tensor:
    return tensor.conj().resolve_conj()
