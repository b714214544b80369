"""What runs on Ray's workers. Running any of it twice does no harm, so Ray may retry it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from voxlace import Model, __version__, _core, load, set_num_threads
from voxlace._files import FileOptions, FileSummary, flags_as_arguments, numpy_place
from voxlace._types import Array
from voxlace.ray._kept import KeptWork, digest_of, digest_of_arrays, digest_of_file


class Network(NamedTuple):
    """A model as workers run it. Its file is named after its digest."""

    path: Path
    dtype: str
    device: str
    version: str = __version__

    def key(self, *inputs: object) -> str:
        return digest_of(self.path.name, self.dtype, self.device, self.version, *inputs)


@dataclass(frozen=True)
class Job:
    """One input and its output. Paths are absolute."""

    network: Network
    input: Path
    kept: KeptWork
    options: FileOptions
    may_replace: bool
    """Settled before the run, since a task that is tried again may find its own output."""

    def check_output(self) -> None:
        if not self.may_replace:
            with flags_as_arguments():
                _core.check_nothing_is_at(self.kept.output)

    @contextmanager
    def keyed(self) -> Iterator[str]:
        """The key of the output, for a block that reads the input."""
        before = self._stamp()
        options = sorted(item for item in self.options.items() if item[1] is not None)
        yield self.network.key(digest_of_file(self.input), self.input.suffixes, options)
        if self._stamp() != before:
            raise ValueError(f"[{self.input}] it changed while it was read")

    def _stamp(self) -> tuple[int, ...]:
        status = self.input.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns


def tile_key(network: Network, tile: Sequence[Array]) -> str:
    return network.key(digest_of_arrays(tile))


@lru_cache(maxsize=1)
def _model(network: Network, threads: int) -> Model:
    if network.version != __version__:
        raise RuntimeError(f"[ray] a worker has voxlace {__version__}, not {network.version}")
    set_num_threads(threads)
    return load(network.path, dtype=network.dtype, device=network.device)


@lru_cache(maxsize=1)
def _tiled_model(network: Network, threads: int) -> _core.TiledModel:
    return _core.TiledModel(_model(network, threads)._native)


def why_cuda_is_unusable() -> str:
    return _core.why_cuda_is_unusable()


def run_tile(network: Network, threads: int, tile: Sequence[Array]) -> Array:
    return _tiled_model(network, threads).run(numpy_place(), tile)


def run_file(job: Job, threads: int) -> tuple[FileSummary, bool, list[str]]:
    """The summary, whether the output was there already, and the reader's warnings."""
    with job.keyed() as key, warnings.catch_warnings(record=True, action="always") as caught:
        if summary := job.kept.finished(key):
            return summary, True, []
        job.check_output()
        model = _model(job.network, threads)
        summary = model.run_file(job.input, job.kept.output, **job.options)
    job.kept.finish(key, summary)
    return summary, False, [str(warning.message) for warning in caught or ()]
