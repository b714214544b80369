"""From a PyTorch module to a model file. docs/architecture.md describes the parts."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any

import numpy as np
import torch
from torch import nn

from voxlace._arguments import as_names
from voxlace._tensor import SparseTensor
from voxlace._types import RealAxes, dtype_name
from voxlace.ops._voxel_features import VoxelFeature, voxel_features
from voxlace.torch._export import arrays, examples
from voxlace.torch._export.check import check_against
from voxlace.torch._export.graph import Graph, Value, current, node, require
from voxlace.torch._export.kinds import as_features, on_cells
from voxlace.torch._export.location import Location
from voxlace.torch._export.model_file import save
from voxlace.torch._export.recording import record


def export(
    module: nn.Module,
    path: str | PathLike[str],
    *,
    voxel_size: RealAxes | None = None,
    origin: RealAxes | None = None,
    features: Sequence[VoxelFeature] | None = None,
    fields: Sequence[str] = (),
    classes: Sequence[str] = (),
    scores: bool = False,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    dtype: torch.dtype | str = torch.float32,
) -> None:
    """Runs `module` in evaluation mode, and writes what it computes to a model file.

    `inputs` are example arguments for `forward`: sparse tensors, a drop-in's tensors or plain ones,
    alone or in dicts, lists and tuples. Each tensor becomes an input of the model, with any count
    of rows, and Python's own numbers stay as they are. A network of sparse tensors at stride 1
    needs no example if a layer shows its channels and none clips to a spatial shape.

    With `voxel_size`, the model takes points, gives the module their `ops.voxel_features`, and
    returns a row for each point. Cell 0 starts at `origin`, or else at the world's. `features` is
    ("occupancy",) by default. `fields` names per-point features, such as "intensity", which become
    a second input.

    With `classes`, the result is int32 labels, beside the scores if `scores` is set. Weights are
    stored as `dtype`. What a model file cannot hold is a ValueError that names the module and the
    line, and so is a file that differs from the module on scenes that are smaller or larger.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"[module] needs a torch.nn.Module, but got {type(module).__name__}")
    storage = getattr(torch, str(dtype_name(dtype)), None)
    if not isinstance(storage, torch.dtype) or not storage.is_floating_point:
        raise ValueError(f"[dtype] needs a float type, but is {dtype!r}")
    classes, fields = as_names(classes, "classes"), as_names(fields, "fields")
    if voxel_size is None and (features is not None or fields or origin is not None):
        raise ValueError("[export] origin, features and fields are for points: give a voxel_size")
    names = as_names(("occupancy",) if features is None else features, "features")
    grid = {} if voxel_size is None else _grid(voxel_size, 0.0 if origin is None else origin)

    if inputs is None:
        channels = _channels(examples.dims_of(module), names, fields) if grid else None
        network = examples.with_random_example(module, channels)
    else:
        network = examples.with_example(module, inputs)
    if grid:
        _check_takes_voxels([*network.example.values()], names, fields)
    graph = record(network, network.example)
    check_against(network, graph)

    graph.classes, graph.where, token = classes, Location(), current.set(graph)
    try:
        _finish(graph, _start_from_points(graph, grid, names, fields) if grid else None, scores)
    finally:
        current.reset(token)
    save(graph, fspath(path), storage)


def _grid(voxel_size: RealAxes, origin: RealAxes) -> dict[str, Any]:
    grid = {}
    for name, value in ("voxel_size", voxel_size), ("origin", origin):
        grid[name] = np.asarray(value, dtype=np.float64).squeeze().tolist()
        if not np.isfinite(grid[name]).all():
            raise ValueError(f"[{name}] must be finite, but is {value!r}")
    return grid


def _channels(dims: int, features: Any, fields: Sequence[str]) -> int:
    made = voxel_features(torch.zeros(1, dims), 1, features)[0].channels if features else 0
    return made + len(fields)


def _check_takes_voxels(inputs: Sequence[Any], features: list[str], fields: list[str]) -> None:
    if len(inputs) != 1 or not isinstance(x := inputs[0], SparseTensor) or max(x.stride) > 1:
        raise ValueError("[export] a model of points needs a module of one input, at stride 1")
    if (channels := _channels(len(x.stride), features, fields)) != x.channels:
        raise ValueError(
            f"[inputs] has {x.channels} channels, but features and fields make {channels}"
        )


def _start_from_points(
    graph: Graph, grid: dict[str, Any], features: list[str], fields: list[str]
) -> Value:
    """Turns the module's input into the voxels of new inputs, and returns it."""
    (voxels,) = graph.inputs.values()
    ports: list[dict[str, Any]] = [{"name": "points", "kind": "points", "dims": len(voxels.stride)}]
    if fields:
        ports.append({"name": "feats", "kind": "array", "channels": len(fields), "fields": fields})
    graph.inputs = {port["name"]: node("input", [], torch.float32, (), **port) for port in ports}
    voxels.op, voxels.inputs = "voxelize", [*graph.inputs.values()]
    voxels.attributes = grid | {"features": features}
    return voxels


def _finish(graph: Graph, voxels: Value | None, scores: bool) -> None:
    """Turns the module's own outputs into labels, and those on the voxels into rows for points."""
    outputs, graph.outputs = graph.outputs, {}
    if (graph.classes and len(outputs) != 1) or (scores and not graph.classes):
        raise ValueError("[export] classes need a module of one output, and scores need classes")

    if graph.classes:
        (x,) = outputs.values()
        if x.rank != 2:
            raise ValueError(f"[export] classes need rows of scores, but they have {x.rank} axes")
        inputs = [as_features(x)] if voxels is None else [_on_voxels(x, voxels), voxels.inputs[0]]
        graph.outputs["labels"] = node("argmax", inputs, torch.int32, ())
        outputs = {"scores": x} if scores else {}
    for name, x in outputs.items():
        graph.outputs[name] = x if voxels is None else _at_points(x, voxels)


def _at_points(x: Value, voxels: Value) -> Value:
    points = voxels.inputs[0]
    if x.rank == 2 and x.dtype.is_floating_point:
        return node("devoxelize", [_on_voxels(x, voxels), points], x.dtype, ())
    _check_has_voxels_rows(x, voxels)
    rows = node("point_rows", [voxels, points], torch.int32, [None], "integers")
    nowhere = arrays.full([1, *x.shape[1:]], 0, x.dtype)  # The row -1.
    return arrays.take(arrays.concat([x, nowhere], 0), rows)


def _on_voxels(x: Value, voxels: Value) -> Value:
    _check_has_voxels_rows(x, voxels)
    return on_cells(x, voxels)


def _check_has_voxels_rows(x: Value, voxels: Value) -> None:
    rows, wanted = x.shape[0] if x.rank else 1, voxels.shape[0]
    if rows is wanted:
        return
    is_on_others = x.cells is not None or isinstance(rows, int) or isinstance(wanted, int)
    if is_on_others or rows.example != wanted.example:  # type: ignore[union-attr]
        raise ValueError(
            "[export] with a voxel_size, each output needs a row for each voxel that the points "
            f"made, but the one that is made {x.where} has other rows"
        )
    require(arrays.apply("eq", rows, wanted), "an output lacks a row for each voxel")
