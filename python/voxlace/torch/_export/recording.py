"""From a network and a scene to a graph."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from voxlace import _gate
from voxlace._manager import CoordinateManager
from voxlace._tensor import SparseTensor, tensor_on
from voxlace.torch._export import arrays, graph, sets
from voxlace.torch._export.examples import fresh
from voxlace.torch._export.graph import Graph, Value, new_set, node
from voxlace.torch._export.kinds import as_array, on_cells
from voxlace.torch._export.location import Refusal
from voxlace.torch._export.network import Network, Scene
from voxlace.torch._export.recorder import Backstop, Recorder
from voxlace.torch._export.sizes import Number, recording_builtins

R = TypeVar("R", bound=Recorder)
T = TypeVar("T")


def record(network: Network, scene: Scene) -> Graph:
    def run(recorder: Recorder) -> Graph:
        given = fresh(scene)
        with network.evaluating():
            _run(recorder, network, given)
        return recorder.graph

    return recorded(lambda: Recorder(network.module), run)


def recorded(new_recorder: Callable[[], R], run: Callable[[R], T]) -> T:
    """Runs a network until none of its modules needs more of the recording builtins."""
    builtins: dict[tuple[int, str], dict[str, Any]] = {}
    while True:
        recorder = new_recorder()
        token = graph.current.set(recorder.graph)
        try:
            with recording_builtins(builtins):
                result = run(recorder)
        except Exception as error:
            if recorder.graph.builtins.keys() <= builtins.keys():
                raise recorder.refusal or _failure(recorder, error) from error
        else:
            if recorder.graph.builtins.keys() <= builtins.keys():
                if recorder.refusal is not None:
                    raise recorder.refusal
                return result
        finally:
            graph.current.reset(token)
        builtins |= recorder.graph.builtins


def _failure(recorder: Recorder, error: Exception) -> Exception:
    if isinstance(error, ValueError) and str(error).startswith("[export]"):
        return error
    return Refusal(f"[export] the network failed after a step {recorder.graph.where}: {error}")


def _run(recorder: Recorder, network: Network, scene: Scene) -> None:
    with _gate.recording(recorder), recorder, Backstop(recorder):
        results = network.run({name: _input(recorder, name, x) for name, x in scene.items()})
        with recorder.step():
            native = not network.drop_ins
            recorder.graph.outputs = {
                name: _output(recorder, x, native) for name, x in results.items()
            }


def _input(recorder: Recorder, name: str, x: SparseTensor | Tensor) -> SparseTensor | Tensor:
    with recorder.step():
        if isinstance(x, Tensor):
            dtype = (
                torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else x.dtype
            )
            shape = [None, *x.shape[1:]][: x.dim()]
            port = {"kind": "tensor", "dtype": arrays.type_name(dtype), "shape": shape}
            value = recorder.graph.inputs[name] = node(
                "input", [], x.dtype, shape, name=name, **port
            )
            recorder.memory.define(x, value)
            return x
        given: dict[str, Any] = {
            "kind": "sparse",
            "dims": len(x.stride),
            "channels": x.channels,
            "stride": x.stride,
        }
        cells = recorder.graph.inputs[name] = new_set("input", [], x.stride, name=name, **given)
        cells.shape, cells.dtype = (cells.shape[0], x.channels), x.feats.dtype
        recorder.memory.define(x.feats, graph.features_of(cells))
        native: Any = sets.recorded_set(x._cells.native, cells)
    manager = CoordinateManager()
    return tensor_on(manager._insert(native, x._cells.place), x.feats, manager)


def _output(recorder: Recorder, x: Any, keeps_stride: bool) -> Value:
    if not isinstance(x, SparseTensor | Tensor):
        return x.value if isinstance(x, Number) else arrays.as_value(x)
    value = recorder.memory.read(x if isinstance(x, Tensor) else x.feats)
    if value.refusal is not None:
        raise value.refusal
    if isinstance(x, Tensor):
        return value if value.cells is None else as_array(value)
    cells = sets.value_of(x._cells.native)
    return on_cells(value, sets.at_stride(cells, x.stride) if keeps_stride else cells)
