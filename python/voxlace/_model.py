"""Trained networks, run by the C++ runtime."""

import re
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any, Unpack

import numpy as np

from voxlace import _core
from voxlace._adapters import NoGradient, adapter_of
from voxlace._files import (
    FileOptions,
    FileSummary,
    Progress,
    flags_as_arguments,
    native_options,
    summary_of,
)
from voxlace._tensor import SparseTensor, tensor_on, tensor_on_new_set
from voxlace._types import Array, dtype_name


class Model:
    """A network from `voxlace.load`. Several threads may call one at once."""

    def __init__(self, native: _core.Model) -> None:
        info = native.info()
        self._native = native
        self.inputs: tuple[_core.Port, ...] = tuple(info.inputs)
        self.outputs: tuple[_core.Port, ...] = tuple(info.outputs)
        self.classes: tuple[str, ...] = tuple(info.classes)
        self.voxel_size: tuple[float, ...] | None = tuple(info.voxel_size) or None
        self.parameters: int = info.parameters
        self._kinds = {port.name: port.kind for port in self.inputs}
        self._no_gradient = f"[model] has no gradient for {_names(self.inputs)}; detach it"

    def __call__(
        self,
        /,
        *args: SparseTensor | Array | Mapping[str, SparseTensor | Array],
        batch_indices: Array | None = None,
        **named: SparseTensor | Array,
    ) -> Any:
        """Runs on `inputs`, in order, by name or as one dict. `batch_indices` goes with points.

        One output comes back bare and several as a dict, in the first input's kind of array and on
        its device. They carry no gradient. Points are in metres with z up; `run_file` converts.
        """
        if len(args) == 1 and not named and isinstance(args[0], Mapping):
            named, args = dict(args[0]), ()
        if batch_indices is not None and "batch_indices" in self._kinds:
            named["batch_indices"], batch_indices = batch_indices, None
        if named or len(args) != len(self.inputs):
            args = self._in_order(args, named)
        if batch_indices is not None and "points" not in self._kinds.values():
            raise TypeError("[model] batch_indices go with points, but this model takes none")
        arrays: dict[str, Array] = {}
        given: list[tuple[Array, _core.CoordinateSet | None]] = []
        for index, (name, kind) in enumerate(self._kinds.items()):
            array, cells = args[index], None
            if isinstance(array, SparseTensor):
                array, cells = array._feats, array._cells.native
            elif kind == "tensor":
                array = _as_array(self.inputs[index], array)
            arrays[name] = array
            given.append((array, cells))
        barred, place = NoGradient(self._no_gradient, **arrays), _place_of(arrays)
        results = [
            barred(array) if cells is None else _tensor(cells, place, barred(array), args)
            for array, cells in self._native.run(place, given, batch_indices)
        ]
        if len(results) == 1:
            return results[0]
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}

    def run_file(
        self,
        input: str | PathLike[str],
        output: str | PathLike[str],
        *,
        progress: Progress | None = None,
        **options: Unpack[FileOptions],
    ) -> FileSummary:
        """As `voxlace run`: writes a result for each point of a file of any size.

        A large file runs in tiles, for the same result in bounded memory. `progress` is then
        called with a stage, the work done and its total, and may raise to stop the run.
        """
        paths = fspath(input), fspath(output)
        with flags_as_arguments():
            summary = _core.run_file(self._native, *paths, native_options(options, progress))
        return summary_of(summary)

    def __repr__(self) -> str:
        return (
            f"Model({_names(self.inputs)} -> {_names(self.outputs)}, {self.parameters} parameters)"
        )

    def _in_order(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = [port.name for port in self.inputs[len(args) :]]
        if len(args) > len(self.inputs) or set(named) != set(rest):
            raise TypeError(
                f"[model] takes {_names(self.inputs)}, "
                f"but got {len(args)} in order and {sorted(named)} by name"
            )
        return *args, *(named[name] for name in rest)


def load(
    source: str | PathLike[str], *, dtype: Any = "float32", device: Any = None, replay: bool = False
) -> Model:
    """Loads a model file, the built-in "ground", or a folder from mlx-lattice or torch-lattice.

    Loading runs no code from the files.

    `dtype` is the type of the features, however the weights are stored; half types use a GPU's
    tensor cores. A model runs where its inputs are, but with `device="cuda"`, inputs on
    the host are taken to that GPU and the results brought back.

    With `replay`, frames are padded to the sizes of earlier ones, so that a GPU runs each as one
    CUDA graph. The results are the same.
    """
    place = re.fullmatch(r"cpu|(cuda)(?::(\d{1,4}))?", "cpu" if device is None else str(device))
    if place is None:
        raise ValueError(f"[device] needs 'cpu', 'cuda' or 'cuda:N', but is {device!r}")
    gpu = int(place[2] or 0) if place[1] else None
    return Model(_core.Model.load(fspath(source), dtype_name(dtype), gpu, bool(replay)))


def _names(ports: tuple[_core.Port, ...]) -> str:
    return ", ".join(port.name for port in ports)


def _as_array(port: _core.Port, value: Any) -> Any:
    """Python's numbers become 0-d arrays, and booleans uint8."""
    if type(value) is float:
        return np.array(value, "float64" if port.dtype == "float64" else "float32")
    if isinstance(value, (int, np.generic)):
        value = np.array(value)
    if dtype_name(getattr(value, "dtype", None)) == "bool":
        return adapter_of(value, port.name).as_bytes(value)
    return value


def _place_of(arrays: dict[str, Array]) -> _core.Place:
    """A single value may be on the host though the rest are on a GPU."""
    for name, array in arrays.items():
        if getattr(array, "ndim", 1) != 0:
            return _core.Place.of(array, name)
    name, array = next(iter(arrays.items()), ("", np.empty(0)))
    return _core.Place.of(array, name)


def _tensor(
    cells: _core.CoordinateSet, place: _core.Place, feats: Array, inputs: tuple[Any, ...]
) -> SparseTensor:
    """A result on an input's cells shares that input's manager."""
    for value in inputs:
        if isinstance(value, SparseTensor) and value._cells.native.is_same(cells):
            return tensor_on(value._cells, feats, value._manager)
    return tensor_on_new_set(cells, place, feats)
