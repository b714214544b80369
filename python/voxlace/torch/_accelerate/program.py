"""A recorded call, compiled: the graph, what it depends on, and the way to its Python result."""

import json
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from voxlace import _core
from voxlace._manager import CoordinateManager
from voxlace._types import dtype_name
from voxlace.torch._accelerate.constants import Constants
from voxlace.torch._accelerate.forms import NUMBER, PLACE, SET, SETTING, TENSOR, Outline
from voxlace.torch._accelerate.gradients import Gradients, restoring, written_by
from voxlace.torch._accelerate.rehearsal import Rehearsal
from voxlace.torch._export.live import memory_id
from voxlace.torch._export.location import Refusal
from voxlace.torch._export.model_file import described

STALE = object()
"""In place of a result: the network's state is not that of the recording."""
MOVED = object()
"""Likewise: a weight has other memory, so the graph is of no more use."""

_TRUSTED_AFTER = 8
"""Runs in a row. It bounds the share of runs that are thrown away."""

_requires_grad = attrgetter("requires_grad")
_TOLERANCES = {torch.bfloat16: 0.1, torch.float16: 0.02}
_TOLERANCE = 0.005
"""Of the greatest value. TF32 must pass."""
_MOST_OUTLIERS = 0.02
"""Rounding can tip a comparison, such as that behind a label."""


class Program:
    def __init__(
        self, rehearsal: Rehearsal, first: int, device: torch.device, frozen: Constants
    ) -> None:
        """The objects of the rehearsal's outline from `first` on are the network's own."""
        graph, outline = rehearsal.graph, rehearsal.outline
        self.text, arrays = described(graph)
        gradients = Gradients(rehearsal, arrays, first) if graph.trains else None
        self._gradients = gradients if gradients and gradients.results else None
        if self._gradients is not None:
            self.text = json.dumps(json.loads(self.text) | {"backward": self._gradients.described})
        self._lenders = frozen.keep(rehearsal.lenders)
        lent_memory = set(map(memory_id, self._lenders))
        lent = {name: x for name, x in arrays.items() if memory_id(x) in lent_memory}
        own = {
            name: x.detach().to("cpu", copy=True) for name, x in arrays.items() if name not in lent
        }
        self._model = _core.LiveModel.make(self.text, own, lent, dtype_name(graph.dtype))
        self._layouts = _core.layouts_of(self._lenders)  # C++ holds only their addresses.
        self._anchor = torch.empty(1, device=device)

        objects, steps = outline.objects, outline.steps
        self._inputs = [*map(int, graph.inputs)]
        self._masks = [i for i, at in enumerate(self._inputs) if _is_mask(objects[at])]
        self._places = [at for at in range(first) if steps[at][0] is PLACE]
        self._tensors = [at for at in self._inputs if steps[at][0] is TENSOR]
        self._learning = [x.requires_grad for x in self._lenders]
        self._learning += [graph.inputs[str(at)].takes_gradient for at in self._tensors]
        kinds = map(type, objects[:first])
        self._manager = next(
            (at for at, kind in enumerate(kinds) if kind is CoordinateManager), None
        )
        self._outputs = [
            (at, _converter(objects[at], steps[at][0])) for at in map(int, graph.outputs)
        ]

        made = [(at, *steps[at]) for at in range(first, len(steps)) if str(at) not in graph.outputs]
        self._rest: list[Any] = [None] * (len(steps) - first)
        for at, form, _, _ in made:
            if form in (SETTING, TENSOR, SET):
                self._rest[at - first] = objects[at]
        self._new_places = [at for at, form, _, _ in made if form is PLACE]
        self._makes: list[Any] = [
            (at, form.make, settings, parts)
            for at, form, settings, parts in made
            if form.make is not None and form is not SETTING
        ]
        self._updates: list[Any] = [
            (at, form.update, *rest) for at, (form, *rest) in rehearsal.updates
        ]
        self._result = rehearsal.result

        written = written_by(graph, arrays)
        self._has_effects, self._streak = bool(written) or self._gradients is not None, 0
        with restoring(written), torch.no_grad():
            self._check(outline, graph.dtype)
        self._guard, self.constants = rehearsal.reach.guard(), frozen
        frozen.seal()

    def is_current(self) -> bool:
        is_current = self._guard.holds() and self.constants.are_unchanged()
        self._streak = self._streak + 1 if is_current else 0
        return is_current

    def has_gradients_for(self, given: Outline) -> bool:
        """Whether the same tensors take one as in the recording."""
        tensors = [*self._lenders, *map(given.objects.__getitem__, self._tensors)]
        return [*map(_requires_grad, tensors)] == self._learning

    def run(self, given: Outline) -> Any:
        """The result, STALE or MOVED. If it raises, it has changed nothing.

        A graph that only makes new arrays, and has long been current, is started at once. The
        network's state is then checked while a GPU works.
        """
        starts_early = not self._has_effects and self._streak >= _TRUSTED_AFTER
        if not (starts_early or self.is_current()):
            return STALE
        if _core.layouts_of(self._lenders) != self._layouts:
            return MOVED
        objects = given.objects + self._rest
        for at in self._places:
            objects[at].enter()
        place = _core.Place.of(self._anchor, "device")
        manager = None if self._manager is None else objects[self._manager]._native
        tape = None if self._gradients is None else _core.Tape()
        try:
            outputs = self._outputs_for([objects[at] for at in self._inputs], place, manager, tape)
        except Exception:
            if starts_early and not self.is_current():
                return STALE
            raise
        if starts_early and not self.is_current():
            return STALE
        for (at, convert), output in zip(self._outputs, outputs, strict=True):
            objects[at] = output if convert is None else convert(output)
        if self._gradients is not None and tape is not None:
            self._gradients.attach(self, tape, objects)
        for at in self._new_places:
            objects[at] = place
        part = objects.__getitem__
        for at, make, settings, parts in self._makes:
            objects[at] = make(settings, *map(part, parts))
        for at, update, settings, parts in self._updates:
            update(objects[at], settings, *map(part, parts))
        return objects[self._result]

    def backward(self, tape: _core.Tape, grads: list[Tensor | None], keep: bool) -> list[Any]:
        return self._model.backward(_core.Place.of(self._anchor, "device"), tape, grads, keep)

    def _outputs_for(self, inputs: list[Any], place: _core.Place, manager: Any, tape: Any) -> Any:
        for i in self._masks:
            inputs[i] = inputs[i].view(torch.uint8)
        return self._model.run(place, inputs, manager, tape)

    def _check(self, recorded: Outline, dtype: Any) -> None:
        """The graph must give what the network did while it was recorded."""
        objects, place = recorded.objects, _core.Place.of(self._anchor, "device")
        inputs = [x if isinstance(x := objects[at], Tensor) else x.real for at in self._inputs]
        outputs = self._outputs_for(inputs, place, None, None)
        for (at, convert), got in zip(self._outputs, outputs, strict=True):
            wanted = objects[at]
            if convert is None:
                agrees = torch.equal(got.coords(place), wanted.real.coords(place))
            else:
                example = getattr(wanted, "example", wanted)
                agrees = _is_close(torch.as_tensor(convert(got)), torch.as_tensor(example), dtype)
            if not agrees:
                raise Refusal("its graph gave another result than its own code")


def _is_mask(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype is torch.bool


def _converter(example: Any, form: Any) -> Callable[[Tensor], Any] | None:
    if form is SET:
        return None
    if form is NUMBER:
        kind = type(example.example)
        return lambda x: kind(x.item())
    dtype, device = example.dtype, example.device
    return lambda x: x if x.dtype is dtype and x.device == device else x.to(device, dtype)


def _is_close(got: Tensor, wanted: Tensor, dtype: Any) -> bool:
    if got.shape != wanted.shape or not got.numel():
        return got.shape == wanted.shape
    margin = 0.0
    if wanted.is_floating_point():
        got, wanted = got.float(), wanted.float()
        margin = _TOLERANCES.get(dtype, _TOLERANCE) * float(wanted.nan_to_num(0, 0, 0).abs().max())
    is_near = torch.isclose(got, wanted, 0, margin, equal_nan=True)
    return int((~is_near).sum()) <= _MOST_OUTLIERS * got.numel()
