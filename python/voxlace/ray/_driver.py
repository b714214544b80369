"""Hands files and tiles to Ray, and keeps what comes back."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayTaskError

from voxlace import _core, load
from voxlace._files import (
    Progress,
    flags_as_arguments,
    native_options,
    numpy_place,
    summary_of,
    warn,
)
from voxlace.ray import _tasks
from voxlace.ray._cluster import LOOPBACK
from voxlace.ray._tasks import Job, Network

# How often a task is tried again after its worker has died.
_RETRIES = 10


class Outcome(NamedTuple):
    """What became of one input."""

    input: Path
    output: Path
    points: int
    tiles: int
    """0 if the cloud ran whole."""
    reused: bool = False
    """Whether an earlier run had finished the output."""
    reused_tiles: int = 0
    """Otherwise, how many of the tiles one had."""


class Driver:
    """A small file is one task. A large one is cut up in this process, and each tile is a task."""

    def __init__(self, network: Network, threads: int, progress: Progress) -> None:
        self._threads = threads
        self._gpus = gpus = int(network.device == "cuda")
        self._count_slots()
        # `max_calls` keeps a worker that has used a GPU, and so its model.
        remote = ray.remote(num_cpus=threads, num_gpus=gpus, max_retries=_RETRIES, max_calls=0)
        self._run_file: Any = remote(_tasks.run_file)
        self._run_tile: Any = remote(_tasks.run_tile)
        self._model = load(network.path, dtype=network.dtype)._native
        self._progress = progress

    def run(self, jobs: list[Job]) -> Generator[tuple[Job, Outcome | Exception], None, None]:
        """Each job as it ends, with its outcome or what was wrong with its files."""
        pending: dict[Any, Job] = {}
        try:
            large = []
            for job in jobs:
                if self._is_large(job):
                    large.append(job)
                else:
                    pending[self._run_file.remote(job, self._threads)] = job
            for job in large:
                try:
                    yield job, self._run_in_tiles(job)
                except (OSError, ValueError) as error:
                    yield job, _cause_of(error)
            while pending:
                (task,), _ = ray.wait(list(pending))
                job = pending.pop(task)
                try:
                    (points, tiles), reused, messages = ray.get(task)
                    warn(messages, stacklevel=3)
                    yield job, Outcome(job.input, job.kept.output, points, tiles, reused)
                except (OSError, ValueError) as error:
                    yield job, _cause_of(error)
        finally:
            _cancel(pending)

    def _is_large(self, job: Job) -> bool:
        try:
            return _core.runs_in_tiles(self._model, job.input, native_options(job.options))
        except (OSError, ValueError):
            return False  # Its task will say what is wrong.

    def _run_in_tiles(self, job: Job) -> Outcome:
        output = job.kept.output
        with job.keyed() as key, flags_as_arguments():
            if summary := job.kept.finished(key):
                return Outcome(job.input, output, *summary, reused=True)
            options = native_options(job.options, self._progress)
            file = _core.TiledFile(_core.TiledModel(self._model), job.input, output, options)
            reused = 0
            for done, was_kept in enumerate(self._keep_tiles(job, file), 1):
                reused += was_kept
                self._progress("running tiles", done, file.count())
            summary = summary_of(file.finish())
        job.kept.finish(key, summary)
        return Outcome(job.input, output, *summary, reused_tiles=reused)

    def _keep_tiles(self, job: Job, file: _core.TiledFile) -> Iterator[bool]:
        """Gives `file` each tile's result, and says of each whether an earlier run had kept it."""
        pending: dict[Any, tuple[int, str]] = {}
        try:
            for index in range(file.count()):
                tile = file.tile(numpy_place(), index)
                key = _tasks.tile_key(job.network, tile)
                if (result := job.kept.tile(key)) is not None:
                    file.keep(index, result)
                    yield True
                else:
                    pending[self._run_tile.remote(job.network, self._threads, tile)] = index, key
                # One tile waits for each that runs, and no more are in memory.
                while len(pending) > (2 * self._count_slots() if index + 1 < file.count() else 0):
                    (task,), _ = ray.wait(list(pending))
                    done, key = pending.pop(task)
                    result = ray.get(task)
                    job.kept.keep_tile(key, result)
                    file.keep(done, result)
                    yield False
        finally:
            _cancel(pending)

    def _count_slots(self) -> int:
        """How many tasks the cluster can run at once by now, or 1 if it has yet to grow."""
        nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        slots = 0
        for resources in (node["Resources"] for node in nodes):
            by_cpus = resources.get("CPU", 0) // self._threads
            slots += int(min(by_cpus, resources.get("GPU", 0)) if self._gpus else by_cpus)
        # No node can join one on loopback, so a task would wait for ever.
        if slots == 0 and all(node["NodeManagerAddress"] == LOOPBACK for node in nodes):
            needs = f"{self._threads} CPUs" + (" and a GPU" if self._gpus else "")
            raise ValueError(f"[ray] no node has {needs}")
        return max(slots, 1)


def _cause_of(error: Exception) -> Exception:
    """A worker's own error, without Ray's wrapping."""
    cause = error.cause if isinstance(error, RayTaskError) else error
    return cause if isinstance(cause, Exception) else error


def _cancel(tasks: dict[Any, Any]) -> None:
    for task in tasks:
        ray.cancel(task)
