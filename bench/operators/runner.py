"""Checks a case through each interface, then times those and their baselines in turns."""

import textwrap
from collections.abc import Collection, Iterator
from functools import cache, partial
from typing import Any

import torch

from bench import timing
from bench.operators import interfaces
from bench.operators.case import Call
from bench.operators.cases import CASES, DROP_IN_CALLS
from bench.operators.check import arrays_of, check
from bench.operators.inputs import Scene
from bench.operators.interfaces import INTERFACES, Ready
from bench.operators.results import Cell


def calls_of(name: str, chosen: Collection[str]) -> Iterator[tuple[str, Call]]:
    """Those of the chosen interfaces that have the operator, each with its call."""
    case = CASES[name]
    calls = {each: case.ours for each in INTERFACES if each not in interfaces.DROP_INS}
    for interface, call in (calls | DROP_IN_CALLS.get(name, {})).items():
        if interface in chosen and interface not in case.without:
            yield interface, call


class Runner:
    def __init__(self, size: str, scene: Scene, device: torch.device, seconds: float) -> None:
        """With no `seconds`, cells are only checked."""
        self.size, self.device, self.seconds = size, device, seconds
        self.inputs = interfaces.inputs_of(scene, device)
        self.example = interfaces.inputs_of(scene.sample(), torch.device("cpu"))["torch"]

    @torch.no_grad()
    def measure(self, name: str, chosen: Collection[str]) -> list[Cell]:
        case = CASES[name]
        runs: dict[str, timing.Run] = {}

        @cache
        def answers(framework: str) -> list[torch.Tensor]:
            ready = self.prepare(framework, getattr(case, framework))
            runs[f"{framework} baseline"] = ready.run
            return arrays_of(ready.result)

        cells = []
        for interface, call in calls_of(name, chosen):
            cells.append(Cell(name, self.size, interface, case.baseline(INTERFACES[interface])))
            try:
                expected = answers(cells[-1].baseline)
                ready = self.prepare(interface, call, expected[0].shape[:1])
                check(ready.result, expected, case.tolerance)
                runs[interface] = ready.run
            except Exception as error:
                cells[-1].failure = textwrap.shorten(f"{type(error).__name__}: {error}", 200)
        if self.seconds:
            self.time(runs, [cell for cell in cells if not cell.failure])
        return cells

    def prepare(self, interface: str, call: Call, shape: Any = ()) -> Ready:
        inputs = self.inputs[INTERFACES[interface]]
        if interface == "jax":
            return interfaces.jitted(call, inputs, *shape)
        if interface == "model":
            return interfaces.exported(call, inputs, self.example)
        return interfaces.eager(call, inputs)

    def time(self, runs: dict[str, timing.Run], cells: list[Cell]) -> None:
        was_crowded = timing.crowding_gauge()
        clocks = [partial(timing.wall_clock, run, self.device) for run in runs.values()]
        times = dict(zip(runs, timing.medians(clocks, self.seconds), strict=True))
        crowded = was_crowded()
        for cell in cells:
            cell.ours, cell.theirs = times[cell.interface], times[f"{cell.baseline} baseline"]
            cell.crowded = crowded
