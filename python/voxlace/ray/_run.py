"""From a caller's arguments to jobs."""

import os
import uuid
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, TypeAlias, Unpack

from voxlace import _core, load
from voxlace._arguments import as_positive
from voxlace._files import FileOptions, Progress, native_options
from voxlace._types import dtype_name
from voxlace.ray._cluster import cluster
from voxlace.ray._driver import Driver, Outcome
from voxlace.ray._kept import KeptWork, digest_of_file
from voxlace.ray._tasks import Job, Network

PathName: TypeAlias = str | os.PathLike[str]


def run(
    model: PathName,
    inputs: PathName | Iterable[PathName],
    output: PathName,
    *,
    address: str | None = None,
    format: str = "npy",
    work: PathName | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    dtype: Any = "float32",
    threads: int = 1,
    progress: Progress | None = None,
    **options: Unpack[FileOptions],
) -> list[Outcome]:
    """Runs a model on point files, and writes what `Model.run_file` would.

    One path goes to the file `output`; a list, to files of the extension `format` in that folder.
    Finished files and tiles are noted in `work`, by default `.voxlace-work` beside the outputs, and
    a rerun skips them if the model, the input's bytes and the options are the same.

    Ray is that of `cluster(address)`. Every node needs voxlace, and the same paths. A task takes
    `threads` CPUs, and with `device="cuda"` a GPU.

    A bad file does not stop the others. Its error is raised at the end, in an `ExceptionGroup` if
    `inputs` is a list.
    """
    if device not in ("cpu", "cuda"):
        raise ValueError(f"[device] needs 'cpu' or 'cuda', but is {device!r}")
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
        folder, pairs = target, [(path, target / f"{path.stem}.{format}") for path in paths]
    _check_nothing_is_lost(Path(model), pairs)
    folder.mkdir(parents=True, exist_ok=True)
    kept = folder / ".voxlace-work" if work is None else Path(work).absolute()
    network = Network(_save_copy(loaded, kept), dtype_name(dtype) or "float32", device)
    jobs = [Job(network, source, KeptWork(kept, result), options) for source, result in pairs]

    report = progress or (lambda *_: None)
    ends: dict[Path, Outcome | Exception] = {}
    with cluster(address), closing(Driver(network, threads, report).run(jobs)) as ending:
        for job, end in ending:
            ends[job.kept.output] = end
            report("files", len(ends), len(jobs))

    in_order = [ends[result] for _, result in pairs]
    if errors := [end for end in in_order if isinstance(end, Exception)]:
        raise ExceptionGroup("[ray] some inputs failed", errors) if folder == target else errors[0]
    return [end for end in in_order if isinstance(end, Outcome)]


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
