"""Records one call of a module, on copies of its arguments and with no effect on its state."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from voxlace import _core
from voxlace.torch._accelerate.calls import following
from voxlace.torch._accelerate.forms import (
    NUMBER,
    OPAQUE,
    PLACE,
    SET,
    SETTING,
    TENSOR,
    Outline,
    Step,
    rebuilt,
)
from voxlace.torch._accelerate.reach import Reach
from voxlace.torch._export import arrays, sets
from voxlace.torch._export.graph import Graph, Value, new_set, node
from voxlace.torch._export.kinds import as_array, on_cells
from voxlace.torch._export.live import LiveRecorder
from voxlace.torch._export.location import Refusal, run_network
from voxlace.torch._export.natives import NativeSet
from voxlace.torch._export.recording import recorded
from voxlace.torch._export.sizes import Number
from voxlace.torch._export.trees import leaves


@dataclass
class Rehearsal:
    module: nn.Module
    forward: Callable[..., Any]
    graph: Graph
    """Its inputs and outputs are named by their places in `outline`."""
    outline: Outline
    """The arguments' stand-ins, and then what the network made."""
    result: int
    updates: list[tuple[int, Step]]
    """What became of the arguments that it changed."""
    lenders: list[Tensor]
    reach: Reach


def rehearse(
    module: nn.Module, forward: Callable[..., Any], given: Outline, dtype: torch.dtype
) -> Rehearsal:
    """The last object of `given` is the pair of the arguments and the keywords."""
    rows_of = _sets_of_features(given)

    def run(recorder: LiveRecorder) -> Rehearsal:
        reach = Reach(module, recorder.graph.trains)
        try:
            with recorder.watching():
                outline = _stand_ins(recorder, given, rows_of)
                versions = _versions(outline)
                with following(recorder, reach):
                    result = run_network(forward, *outline.objects[-1])
                if _versions(outline) != versions:
                    raise Refusal("it writes to one of its arguments")
                updates = _updates(outline)
                place = outline.add(result)
                with recorder.step():
                    _note_ports(recorder, outline, len(given.steps), updates)
        except Refusal as refusal:
            recorder.refusal = recorder.refusal or refusal
            raise
        finally:
            changed = reach.undo()
        if changed:
            recorder.refusal = Refusal(f"it changes {changed[0]!r}, which a graph would not")
        lenders = [*recorder.memory.lenders.values()]
        return Rehearsal(module, forward, recorder.graph, outline, place, updates, lenders, reach)

    takes_gradients = torch.is_grad_enabled()
    # The tensors of inference mode do not count their writes.
    with torch.inference_mode(False), torch.set_grad_enabled(takes_gradients):
        return recorded(lambda: LiveRecorder(module, dtype), run)


class _Unseen:
    """Stands for an argument that the network may hand on, but not look at."""

    def __init__(self, recorder: LiveRecorder, kind: type) -> None:
        object.__setattr__(self, "_use", (recorder, kind))

    def _refuse(self, *_: Any) -> NoReturn:
        use: tuple[LiveRecorder, type] = object.__getattribute__(self, "_use")
        recorder, kind = use
        recorder.stop(
            f"uses {_UNSEEN.get(kind.__name__, f'an argument of the type {kind.__name__}')}"
        )

    __getattribute__ = __setattr__ = __bool__ = __eq__ = __hash__ = __repr__ = _refuse
    __len__ = __iter__ = __getitem__ = __call__ = __index__ = __float__ = _refuse


_UNSEEN = {"Multiset": "coordinates that repeat", "CoordinateSet": "a set with padding"}


def _sets_of_features(given: Outline) -> dict[int | None, int | None]:
    """By their places. Not while recording: a drop-in may compare its coordinates to tell."""
    pairs = (
        form.features(x)
        for x, (form, _, _) in zip(given.objects, given.steps, strict=True)
        if form.features is not None
    )
    return {given.place_of(feats): given.place_of(cells.native) for feats, cells in pairs}


def _stand_ins(
    recorder: LiveRecorder, given: Outline, rows_of: dict[int | None, int | None]
) -> Outline:
    # As `parts_of_set` lists them, a set comes before its Place.
    places = dict(pair for step in given.steps for pair in pairwise(step[2]))
    made: dict[int, Any] = {}
    with recorder.step():
        for wanted in SET, TENSOR:
            for place, (x, step) in enumerate(zip(given.objects, given.steps, strict=True)):
                if step[0] is wanted is SET:
                    made[place] = _set_input(recorder, str(place), x, given.objects[places[place]])
                elif step[0] is wanted:
                    cells = made.get(rows_of.get(place))  # type: ignore[arg-type]
                    made[place] = _tensor_input(recorder, str(place), x, cells)
    for place, (x, (form, _, _)) in enumerate(zip(given.objects, given.steps, strict=True)):
        if form in (PLACE, OPAQUE):
            made[place] = x if form is PLACE else _Unseen(recorder, type(x))
    return rebuilt(given.steps, made.__getitem__)


def _set_input(recorder: LiveRecorder, name: str, real: Any, place: _core.Place) -> NativeSet:
    rows, stride, _ = real.summary()
    if not rows:
        raise Refusal("an argument has no rows")
    port = {"kind": "sparse", "dims": len(stride), "channels": 1, "stride": stride}
    value = recorder.graph.inputs[name] = new_set("input", [], stride, name=name, **port)
    own, _ = _core.CoordinateSet.make(real.coords(place), stride, None, True)
    return sets.recorded_set(own, value)


def _tensor_input(recorder: LiveRecorder, name: str, real: Tensor, cells: Any) -> Tensor:
    x, graph = real.detach().clone(), recorder.graph
    takes_gradient = graph.trains and real.requires_grad
    is_on_cells = cells is not None and x.dim() == 2 and len(x) == cells.real.summary()[0]
    if is_on_cells and x.dtype is graph.dtype:
        shape, port = [cells.value.shape[0], x.shape[1]], {"kind": "array", "channels": x.shape[1]}
        graph.inputs[name] = node("input", [], x.dtype, shape, "array", name=name, **port)
        graph.inputs[name].takes_gradient = takes_gradient
        value = on_cells(graph.inputs[name], cells.value)
    else:
        shape = [None, *x.shape[1:]][: x.dim()]
        port = {"kind": "tensor", "dtype": arrays.type_name(x.dtype), "shape": shape}
        value = graph.inputs[name] = node("input", [], x.dtype, shape, name=name, **port)
        value.takes_gradient = takes_gradient
    recorder.memory.define(x, value)
    return x


def _versions(outline: Outline) -> list[int]:
    pairs = zip(outline.objects, outline.steps, strict=True)
    return [x._version for x, step in pairs if step[0] is TENSOR]


def _updates(outline: Outline) -> list[tuple[int, Step]]:
    updates = []
    for place, before in enumerate(outline.steps[:]):
        if (now := outline.step_now(place)) != before:
            if now[0].update is None:
                kind = type(outline.objects[place]).__name__
                raise Refusal(f"it changes the {kind} of one of its arguments")
            updates.append((place, now))
    return updates


def _note_ports(
    recorder: LiveRecorder, outline: Outline, first: int, updates: list[tuple[int, Step]]
) -> None:
    graph, memory = recorder.graph, recorder.memory
    if graph.counter is not None:
        raise Refusal("it writes to one of its tensors")
    settings = [step[1] for step in (*outline.steps[first:], *(step for _, step in updates))]
    if any(isinstance(x, Number | Tensor) for x in leaves(settings)):
        raise Refusal("its result has a key or a setting that depends on the data")
    for place in range(first, len(outline.steps)):
        x, form = outline.objects[place], outline.steps[place][0]
        if form is OPAQUE or (form is SETTING and isinstance(x, str)):  # Text may hold a size.
            kind = type(x).__name__
            raise Refusal(f"its result holds {_UNSEEN.get(kind, f'an object of the type {kind}')}")
        if form is TENSOR and memory.is_lent(x):
            memory.borrow(x)
        elif form is TENSOR:
            graph.outputs[str(place)] = _array_output(memory.read(x))
        elif form is NUMBER:
            graph.outputs[str(place)] = x.value
        elif isinstance(x, NativeSet):
            graph.outputs[str(place)] = sets.at_stride(x.value, x.real.summary()[1])
    for name in [*graph.inputs]:
        x = outline.objects[int(name)]
        if isinstance(x, Tensor) and id(x) not in memory.tensors_read:
            del graph.inputs[name]


def _array_output(value: Value) -> Value:
    if value.refusal is not None:
        raise value.refusal
    return value if value.cells is None else as_array(value)
