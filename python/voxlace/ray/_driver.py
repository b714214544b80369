"""Hands files and tiles to Ray, and keeps what comes back."""

from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayTaskError

from voxlace import _core, load
from voxlace._files import (
    FileSummary,
    Progress,
    flags_as_arguments,
    native_options,
    numpy_place,
    summary_of,
    warn,
)
from voxlace.ray import _tasks
from voxlace.ray._tasks import Job, Network
from voxlace.ray._workers import Workers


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
    changed: int = 0
    """How many points got another ASPRS class."""


class _Stopped(BaseException):
    """Carries what `progress` raised, which ends the run and is no file's failure."""


class Driver:
    """A small file is one task. A large one is cut up in this process, and each tile is a task."""

    def __init__(self, network: Network, workers: Workers, progress: Progress) -> None:
        self._workers = workers
        self._model = load(network.path, dtype=network.dtype)._native
        self._report = progress

    def run(self, jobs: list[Job]) -> Generator[tuple[Job, Outcome | Exception], None, None]:
        """Each job as it ends, with its outcome or what went wrong with it."""
        pending: dict[Any, Job] = {}
        try:
            large = []
            for job in jobs:
                if self._is_large(job):
                    large.append(job)
                    continue
                pending[self._workers.submit(_tasks.run_file, job, self._workers.threads)] = job
                yield from self._collect(pending, timeout=0)
            for job in large:
                yield job, _end_of(job, self._run_in_tiles, job)
            while pending:
                yield from self._collect(pending, timeout=None)
        except _Stopped as stop:
            raise stop.args[0] from None
        finally:
            _cancel(pending)

    def _collect(
        self, pending: dict[Any, Job], timeout: float | None
    ) -> Iterator[tuple[Job, Outcome | Exception]]:
        for task in ray.wait(list(pending), timeout=timeout)[0]:
            job = pending.pop(task)
            yield job, _end_of(job, _outcome_of_task, job, task)

    def _progress(self, stage: str, done: int, total: int) -> None:
        try:
            self._report(stage, done, total)
        except Exception as error:
            raise _Stopped(error) from None

    def _is_large(self, job: Job) -> bool:
        try:
            return _core.runs_in_tiles(self._model, job.input, native_options(job.options))
        except Exception:
            return False  # Its task will say what is wrong.

    def _run_in_tiles(self, job: Job) -> Outcome:
        with job.keyed() as key, flags_as_arguments():
            if summary := job.kept.finished(key):
                return _outcome(job, summary, reused=True)
            job.check_output()
            options = native_options(job.options, self._progress)
            file = _core.TiledFile(
                _core.TiledModel(self._model), job.input, job.kept.output, options
            )
            reused = 0
            for done, was_kept in enumerate(self._keep_tiles(job, file), 1):
                reused += was_kept
                self._progress("running tiles", done, file.count())
            summary = summary_of(file.finish())
        job.kept.finish(key, summary)
        return _outcome(job, summary, reused_tiles=reused)

    def _keep_tiles(self, job: Job, file: _core.TiledFile) -> Iterator[bool]:
        """Gives `file` each tile's result, and says of each whether an earlier run had kept it."""
        workers = self._workers
        pending: dict[Any, tuple[int, str]] = {}
        try:
            for index in range(file.count()):
                tile = file.tile(numpy_place(), index)
                key = _tasks.tile_key(job.network, tile)
                if (result := job.kept.tile(key)) is not None:
                    file.keep(index, result)
                    yield True
                else:
                    task = workers.submit(_tasks.run_tile, job.network, workers.threads, tile)
                    pending[task] = index, key
                # To bound memory, only one tile is queued for each tile that is running.
                while len(pending) > (2 * workers.count_slots() if index + 1 < file.count() else 0):
                    (task,), _ = ray.wait(list(pending))
                    done, key = pending.pop(task)
                    result = ray.get(task)
                    job.kept.keep_tile(key, result)
                    file.keep(done, result)
                    yield False
        finally:
            _cancel(pending)


def _outcome(
    job: Job, summary: FileSummary, reused: bool = False, reused_tiles: int = 0
) -> Outcome:
    points, tiles, changed = summary
    return Outcome(job.input, job.kept.output, points, tiles, reused, reused_tiles, changed)


def _outcome_of_task(job: Job, task: Any) -> Outcome:
    summary, reused, messages = ray.get(task)
    warn(messages, stacklevel=6)
    return _outcome(job, summary, reused)


def _end_of(job: Job, work: Callable[..., Outcome], *arguments: object) -> Outcome | Exception:
    """The outcome, or the error without Ray's wrapping and with a note that names the input."""
    try:
        return work(*arguments)
    except Exception as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        own = cause if isinstance(cause, Exception) else error
        if str(job.input) not in str(own):
            own.add_note(f"[{job.input}]")
        return own


def _cancel(tasks: dict[Any, Any]) -> None:
    for task in tasks:
        ray.cancel(task)
