"""The operator through which a graph runs a function eagerly, and later that run's backward pass.

The drop-ins' layers enter a graph this way. What they do depends on cells that a tracer cannot see,
such as whether two rows share one.
"""

from ast import literal_eval
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from voxlace.torch._compile.building import new_count
from voxlace.torch._compile.handles import follow, handle_to
from voxlace.torch._compile.operators import LIBRARY
from voxlace.torch._compile.plans import Planner, Rebuilder, rebuilder
from voxlace.torch._compile.stand_ins import outside_the_graph
from voxlace.torch._modes import is_transformed, without_autocast

Step = Callable[..., tuple[Tensor, Any]]
"""Gives an array, and anything else that it has made."""

_STEPS: dict[str, Step] = {}


def step(function: Step) -> str:
    """Registers `function`, and stands for it in `run`."""
    name = f"{function.__module__}.{function.__name__}"
    _STEPS[name] = function
    return name


def run(
    name: str,
    arguments: Sequence[Any],
    shape: Sequence[int | None],
    like: Tensor,
    dtype: torch.dtype | None = None,
    saves_inputs: bool = False,
) -> tuple[Tensor, Tensor]:
    """The step's array, and a handle to the rest. Its count of rows may be None, for unknown.

    A step whose backward pass reads its inputs is spared a copy of them if it says so.
    """
    if is_transformed():  # torch.func then runs eagerly, where it has every rule.
        outside_the_graph(int)
    planner, dtype = Planner(), like.dtype if dtype is None else dtype
    plan, may_record = planner.plan(tuple(arguments)), torch.is_grad_enabled()
    tensors = planner.tensors if dtype.is_floating_point else [x.detach() for x in planner.tensors]
    places = [i for i, x in enumerate(tensors) if may_record and x.requires_grad]
    rows, *sizes = shape
    inputs = repr((name, plan)), tensors, planner.numbers
    result = rows, sizes, dtype, like.device
    if places:
        array, made, _ = torch.ops.voxlace.taped_step(*inputs, places, saves_inputs, *result)
    else:  # PyTorch's way to an operator that has a gradient costs as much as a layer.
        array, made = torch.ops.voxlace.step(*inputs, *result)
    return array, made


class _Tape:
    """The autograd graph of a run. The compiler reuses the memory of a step's tensors, so this
    keeps none of that: it reads inputs from the backward operator's arguments, and copies the rest.
    """

    def __init__(self, inputs: list[Tensor], places: list[int]) -> None:
        self.inputs = [x.detach().requires_grad_(i in places) for i, x in enumerate(inputs)]
        self.leaves = [self.inputs[place] for place in places]

    def record(
        self, function: Callable[[list[Tensor]], tuple[Tensor, Any]], saves_inputs: bool
    ) -> Any:
        saved: list[Any] = []
        inputs = self.inputs  # The hooks must not refer to the tape, which would be a cycle.

        def pack(x: Tensor) -> int:
            saved.append(x.detach())
            return len(saved) - 1

        def unpack(place: int) -> Any:
            return inputs[saved[place]] if type(saved[place]) is int else saved[place]

        with saved_tensors_hooks(pack, unpack):
            self.result, made = function(inputs)
        for place, x in enumerate(saved):
            same = [i for i, given in enumerate(inputs) if saves_inputs and given.is_set_to(x)]
            saved[place] = same[0] if same else _own(x, [*inputs, self.result])
        inputs.clear()
        return self.result.detach(), made

    def gradients(self, grad: Tensor, inputs: list[Tensor]) -> list[Tensor]:
        if not self.result.requires_grad:
            return [torch.zeros_like(leaf) for leaf in self.leaves]
        self.inputs[:] = inputs
        try:
            options = {"retain_graph": True, "materialize_grads": True}
            return list(torch.autograd.grad(self.result, self.leaves, grad, **options))
        finally:
            self.inputs.clear()


def _own(x: Tensor, others: list[Tensor]) -> Tensor:
    """`x`, or a copy if it shares its memory."""
    for other in others:
        if torch._C._is_alias_of(x, other):  # type: ignore[attr-defined]
            return x.clone()
    return x


@cache
def _parsed(text: str) -> tuple[Step, Rebuilder]:
    name, plan = literal_eval(text)
    return _STEPS[name], rebuilder(plan)


def _run(text: str, inputs: list[Tensor], numbers: list[int], *result: Any) -> tuple[Tensor, ...]:
    function, rebuild = _parsed(text)
    with torch.no_grad() if torch.is_grad_enabled() else nullcontext(), without_autocast():
        array, made = function(*rebuild(iter(inputs), iter(numbers)))
    return _checked(array, inputs, *result), handle_to(made)


def _run_taped(
    text: str,
    inputs: list[Tensor],
    numbers: list[int],
    places: list[int],
    saves_inputs: bool,
    *result: Any,
) -> tuple[Tensor, ...]:
    function, rebuild = _parsed(text)
    with torch.inference_mode(False), without_autocast():  # The first brings autograd back.
        tape = _Tape(inputs, places)
        array, made = tape.record(
            lambda tensors: function(*rebuild(iter(tensors), iter(numbers))), saves_inputs
        )
    return _checked(array, inputs, *result), handle_to(made), handle_to(tape)


def _checked(
    array: Tensor,
    inputs: list[Tensor],
    rows: int | None,
    sizes: list[int],
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    shape = array.shape[0] if rows is None else rows, *sizes
    if array.shape != shape or array.dtype is not dtype:
        raise RuntimeError(
            f"[voxlace] a compiled layer expects {dtype} {shape}, "
            f"but its input gives {array.dtype} {tuple(array.shape)}"
        )
    return _own(array.contiguous(), inputs)


def _fake(handles: int, *arguments: Any) -> tuple[Tensor, ...]:
    *_, rows, sizes, dtype, device = arguments
    array = torch.empty(new_count() if rows is None else rows, *sizes, dtype=dtype, device=device)
    return array, *(torch.empty(1, dtype=torch.int64, device="cpu") for _ in range(handles))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _, tensors, _, ctx.places, saves_inputs, *_ = inputs
    if not saves_inputs:  # They may then be overwritten, as in eager mode.
        tensors = [x.new_empty(()).expand(x.shape) for x in tensors]
    ctx.empty = [
        [] if type(x) is list and not x else None for x in inputs[2:]
    ]  # PyTorch takes [] for tensors.
    ctx.save_for_backward(output[2], *tensors)


def _backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Any, ...]:
    tape, *inputs = ctx.saved_tensors
    grads = torch.ops.voxlace.step_grads(tape, grad, inputs, ctx.places)
    by_place = dict(zip(ctx.places, grads, strict=True))
    return None, [by_place.get(place) for place in range(len(inputs))], *ctx.empty


def _gradients(tape: Tensor, grad: Tensor, inputs: list[Tensor], places: list[int]) -> list[Tensor]:
    grads = [grad]
    with torch.inference_mode(False), without_autocast():
        for each in follow(tape, "").gradients(grad, inputs):
            grads.append(_own(each.contiguous(), grads))
    return grads[1:]


def _fake_gradients(_: Tensor, __: Tensor, inputs: list[Tensor], places: list[int]) -> list[Tensor]:
    return [inputs[place].new_empty(inputs[place].shape) for place in places]


_INPUTS = "str plan, Tensor[] inputs, SymInt[] numbers"
_RESULT = "SymInt? rows, SymInt[] sizes, ScalarType dtype, Device device"
LIBRARY.define(f"step({_INPUTS}, {_RESULT}) -> (Tensor, Tensor)")
LIBRARY.define(
    f"taped_step({_INPUTS}, int[] places, bool saves_inputs, {_RESULT}) -> (Tensor, Tensor, Tensor)"
)
LIBRARY.define("step_grads(Tensor tape, Tensor grad, Tensor[] inputs, int[] places) -> Tensor[]")
LIBRARY.impl("step", _run, "CompositeExplicitAutograd")
LIBRARY.impl("taped_step", _run_taped, "CompositeExplicitAutograd")
LIBRARY.impl("step_grads", _gradients, "CompositeExplicitAutograd")
torch.library.register_fake("voxlace::step", partial(_fake, 1), lib=LIBRARY)
torch.library.register_fake("voxlace::taped_step", partial(_fake, 2), lib=LIBRARY)
torch.library.register_fake("voxlace::step_grads", _fake_gradients, lib=LIBRARY)
torch.library.register_autograd(
    "voxlace::taped_step", _backward, setup_context=_remember, lib=LIBRARY
)
