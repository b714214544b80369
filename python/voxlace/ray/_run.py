"""From a caller's arguments to jobs."""

import os
import uuid
import warnings
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, TypeAlias, Unpack

import ray

from voxlace import _core, load
from voxlace._arguments import as_positive
from voxlace._files import FileOptions, Progress, native_options
from voxlace._types import dtype_name
from voxlace.ray import _tasks
from voxlace.ray._cluster import cluster
from voxlace.ray._driver import Driver, Outcome
from voxlace.ray._kept import KeptWork, digest_of_file
from voxlace.ray._tasks import Job, Network
from voxlace.ray._workers import GpuWorkers, Workers

PathName: TypeAlias = str | os.PathLike[str]


def run(
    model: PathName,
    inputs: PathName | Iterable[PathName],
    output: PathName,
    *,
    address: str | None = None,
    format: str = "npy",
    overwrite: bool = False,
    work: PathName | None = None,
    device: Literal["auto", "cpu", "cuda"] = "cpu",
    dtype: Any = "float32",
    threads: int = 1,
    progress: Progress | None = None,
    **options: Unpack[FileOptions],
) -> list[Outcome]:
    """Runs a model on point files, and writes what `Model.run_file` would.

    One path goes to the file `output`; a list, to files of the extension `format` in that folder.
    Finished files and tiles are noted in `work`, by default `.voxlace-work` beside the outputs, and
    a rerun skips them if the model, the input's bytes and the options are the same. Any other file
    in a folder is replaced only with `overwrite`.

    Ray is that of `cluster(address)`. Every node needs voxlace, and the same paths. A task takes
    `threads` CPUs, and with `device="cuda"` a GPU. "auto" takes GPUs if the cluster has any that
    work.

    A file that fails does not stop the others. Its error is raised at the end, in an
    `ExceptionGroup` if `inputs` is a list.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise ValueError(f"[device] needs 'auto', 'cpu' or 'cuda', but is {device!r}")
    threads = as_positive(threads, "threads")
    native_options(options, progress)
    loaded = load(model, dtype=dtype)._native
    if options.get("tile") is not None:
        _core.TiledModel(loaded)  # refuses before Ray starts

    target = Path(output).absolute()
    if isinstance(inputs, str | os.PathLike):
        folder, pairs = target.parent, [(Path(inputs).absolute(), target)]
    else:
        paths = [Path(path).absolute() for path in inputs]
        extension = format.removeprefix(".")
        folder, pairs = target, [(path, target / f"{_stem(path)}.{extension}") for path in paths]
    _check_nothing_is_lost(Path(model), pairs)
    folder.mkdir(parents=True, exist_ok=True)
    kept = folder / ".voxlace-work" if work is None else Path(work).absolute()
    copy = _save_copy(loaded, kept)

    report = progress or (lambda *_: None)
    ends: dict[Path, Outcome | Exception] = {}
    with cluster(address), closing(_workers_for(device, threads)) as workers:
        chosen = "cuda" if isinstance(workers, GpuWorkers) else "cpu"
        network = Network(copy, dtype_name(dtype) or "float32", chosen)
        jobs = []
        for source, result in pairs:
            may_replace = overwrite or result == target or not os.path.lexists(result)
            jobs.append(Job(network, source, KeptWork(kept, result), options, may_replace))
        with closing(Driver(network, workers, report).run(jobs)) as ending:
            for job, end in ending:
                ends[job.kept.output] = end
                report("files", len(ends), len(jobs))

    in_order = [ends[result] for _, result in pairs]
    if errors := [end for end in in_order if isinstance(end, Exception)]:
        raise ExceptionGroup("[ray] some inputs failed", errors) if folder == target else errors[0]
    return [end for end in in_order if isinstance(end, Outcome)]


def _stem(path: Path) -> str:
    """A result is never COPC, and its name must not say so."""
    stem = Path(path.stem)
    return stem.stem if stem.suffix.lower() == ".copc" else stem.name


def _workers_for(device: str, threads: int) -> Workers:
    if device == "cuda":
        return GpuWorkers(threads)
    if device == "auto" and ray.cluster_resources().get("GPU"):
        with closing(GpuWorkers(threads)) as trial:
            why = ray.get(trial.submit(_tasks.why_cuda_is_unusable))
        if not why:
            return GpuWorkers(threads)
        warnings.warn(f"[device] using the CPU: {why}", stacklevel=3)
    return Workers(threads)


def _check_nothing_is_lost(model: Path, pairs: list[tuple[Path, Path]]) -> None:
    taken = {path.resolve(): "an input" for path in (model, *(source for source, _ in pairs))}
    for _, result in pairs:
        if owner := taken.get(result.resolve()):
            raise ValueError(f"[{result}] would replace {owner}")
        taken[result.resolve()] = "another result"


def _save_copy(model: _core.Model, folder: Path) -> Path:
    """Workers load a copy that is named after its digest, so none can get another model."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{uuid.uuid4().hex}.safetensors"
    model.save(path)
    return path.replace(path.with_stem(digest_of_file(path)))
