"""Checks and times the libraries in one cell."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from bench import timing
from bench.cells import ALGEBRA_SUITES, BACKWARD_SUITES, FORWARD_SUITES, SPARSE_SUITES, Cell
from bench.libraries.base import Library
from bench.neighbors import NeighborTask
from bench.results import Entry, Row
from bench.sparse import SparseTask
from bench.tasks import Task, Trial
from bench.tridiagonal import TridiagonalTask
from bench.tuning import Tuning

LAYER_SUITES = (*FORWARD_SUITES, *BACKWARD_SUITES, "pooling", *ALGEBRA_SUITES)
MEMORY_SUITES = ("widths", "widths-backward", "inference", "training", "growth")
TASKS: dict[str, type[Task]] = {
    "neighbors": NeighborTask,
    "tridiagonal": TridiagonalTask,
    **dict.fromkeys(SPARSE_SUITES, SparseTask),
}


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]


@contextlib.contextmanager
def reporting_to(entry: Entry) -> Iterator[None]:
    """Records a library's failure, so that the others go on."""
    try:
        yield
    except Exception as error:
        entry.failure = f"{type(error).__name__}: {first_line(error)}"


@dataclass
class Runner:
    libraries: Sequence[Library]
    device: torch.device
    dtype: torch.dtype
    # For each time of each library.
    seconds: float
    tuning: Tuning = dataclasses.field(default_factory=Tuning)

    def task(self, cell: Cell) -> Task:
        return TASKS.get(cell.suite, Task)(cell, self.device, self.dtype)

    def entrants(self, cell: Cell) -> list[Library]:
        entrants = [library for library in self.libraries if library.enters(cell)]
        return [e for e in entrants if cell.suite != "growth" or e.name == "voxlace"]

    def rehearse(self, cells: Sequence[Cell]) -> None:
        """Calls the Triton peers once in each cell."""
        for cell in cells:
            task = self.task(cell)
            peers = [
                e for e in self.entrants(cell) if e.name not in ("voxlace", "pytorch", "scipy")
            ]
            with self.tuning.choices_for(cell, self.dtype):
                for library in peers:
                    with contextlib.suppress(Exception):  # reported when the cell is measured
                        trial = task.trial(library)
                        trial.results(trial.run())

    def measure(self, cell: Cell) -> Row:
        task = self.task(cell)
        row = Row(cell, task.rows, *task.least_work())
        passed: list[tuple[Entry, Trial]] = []
        with self.tuning.choices_for(cell, self.dtype):
            for library in self.entrants(cell):
                aside = cell.suite == "relation" and library.table_alone
                entry = Entry(library.name, library.variant, aside)
                row.entries.append(entry)
                with reporting_to(entry):
                    trial = task.trial(library)
                    entry.error = task.check(trial.results(trial.run()))
                    if (
                        cell.suite in MEMORY_SUITES
                        and self.device.type not in library.keeps_memory_on
                    ):
                        entry.memory = timing.peak_memory(trial.run, self.device)
                    passed.append((entry, trial))
        was_crowded = timing.crowding_gauge()
        self.time_eagerly(cell, passed)
        row.crowded = was_crowded()
        if self.device.type == "cuda" and cell.suite != "host":
            passed = [
                (entry, trial) for entry, trial in passed if not (entry.failure or trial.on_host)
            ]
            replayed = cell.suite in LAYER_SUITES and self.time_replays(task, passed)
            row.method = "graph" if replayed else "profiler"
        return row

    def time_eagerly(self, cell: Cell, passed: Sequence[tuple[Entry, Trial]]) -> None:
        clock = partial(timing.wall_clock, device=self.device)
        if cell.suite == "host":
            clock = partial(clock, calls=50, finish=False)
        elif cell.suite in LAYER_SUITES and self.device.type == "cuda":
            clock = partial(clock, calls=10)  # as in a network, nothing waits between layers

        def sample(entry: Entry, trial: Trial) -> float:
            with reporting_to(entry):
                timed = partial(clock, calls=1) if trial.on_host else clock
                return timed(trial.run) - (timed(trial.overhead) if trial.overhead else 0)
            return math.inf

        times = timing.medians([partial(sample, *pair) for pair in passed], self.seconds)
        for (entry, _), seconds in zip(passed, times, strict=True):
            entry.eager = None if entry.failure else seconds

    def time_replays(self, task: Task, passed: Sequence[tuple[Entry, Trial]]) -> bool:
        """False, and no time for anyone, unless every library replays to the right result."""
        torch.cuda.empty_cache()  # which the allocator cannot do by itself during a capture
        replays = []
        for entry, trial in passed:
            try:
                replays.append(timing.Replay(trial.run, trial.overhead))
                task.check(trial.results(replays[-1].fresh_output()))
            except (RuntimeError, ArithmeticError) as error:
                print(f"  {entry.library} does not replay: {first_line(error)}", flush=True)
                return False
        times = timing.medians([replay.sample for replay in replays], self.seconds)
        for (entry, _), seconds in zip(passed, times, strict=True):
            entry.device = seconds
        return True

    def profile(self, row: Row) -> None:
        """Adds the time for which kernels run. Call it last: the profiler slows later launches."""
        task = self.task(row.cell)
        with self.tuning.choices_for(row.cell, self.dtype):
            for library, entry in zip(self.entrants(row.cell), row.entries, strict=True):
                if entry.failure or library.on_host:
                    continue
                try:
                    trial = task.trial(library)
                    trial.run()
                    overhead = timing.kernel_time(trial.overhead) if trial.overhead else 0
                    entry.device = timing.kernel_time(trial.run) - overhead
                except RuntimeError as error:
                    print(f"  {library} could not be profiled: {error}", flush=True)
