"""From a PyTorch module to a model file."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import nn

from voxlace._tensor import SparseTensor, cells_of
from voxlace._types import RealAxes, dtype_name
from voxlace.ops._voxel_features import VoxelFeature, names_in
from voxlace.torch._conv import Convolution
from voxlace.torch._graph import Graph
from voxlace.torch._pool import Pooling, Upsampling
from voxlace.torch._trace import input_names, trace
from voxlace.torch._translate import Translator


def export(
    module: nn.Module,
    path: str | PathLike[str],
    *,
    voxel_size: RealAxes | None = None,
    features: Sequence[VoxelFeature] | None = None,
    fields: Sequence[str] = (),
    classes: Sequence[str] = (),
    scores: bool = False,
    inputs: Sequence[SparseTensor] | None = None,
    dtype: torch.dtype | str = torch.float32,
) -> None:
    """Writes what `module` computes in evaluation mode to a model file, with batch norm folded.

    With `voxel_size`, the model takes points, gives the module their `ops.voxel_features`, and
    returns a row for each point. `features` is ("occupancy",) by default. `fields` names per-point
    features, such as "intensity", which become a second input.

    Without it, the model takes the sparse tensors that `forward` does. Give examples of them as
    `inputs` if their stride is not 1, or no layer shows their channel count.

    With `classes`, the result is int32 labels, beside the scores if `scores` is set. Weights are
    stored as `dtype`. What a model file cannot hold is a ValueError that names it.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"[module] needs a torch.nn.Module, but got {type(module).__name__}")
    storage = getattr(torch, str(dtype_name(dtype)), None)
    if not isinstance(storage, torch.dtype) or not storage.is_floating_point:
        raise ValueError(f"[dtype] needs a float type, but is {dtype!r}")
    graph = Graph(classes=names_in(classes, "classes"))
    names = input_names(module)
    with_dims = (p for p in module.modules() if isinstance(p, Convolution | Pooling | Upsampling))
    dims = next((part.dims for part in with_dims), 3)

    if voxel_size is not None:
        if len(names) != 1 or inputs is not None:
            raise ValueError(
                "[export] a model of points needs a module of one input, and no inputs="
            )
        features = ("occupancy",) if features is None else features
        names = [_start_from_points(graph, dims, voxel_size, features, fields)]
    elif features is not None or fields:
        raise ValueError("[export] features and fields describe points, so they need a voxel_size")
    elif inputs is not None and len(inputs) != len(names):
        raise ValueError(f"[inputs] needs a tensor for each of {names}, but has {len(inputs)}")
    else:
        graph.inputs = {name: {"kind": "sparse", "dims": dims} for name in names}

    placeholders, steps = trace(module, len(names))
    result = Translator(graph, dict(zip(placeholders, names, strict=True))).translate(steps)
    if voxel_size is None:
        for i, (name, port) in enumerate(graph.inputs.items()):
            port |= _like(inputs[i]) if inputs else {"channels": _channels_read(graph, name)}
    _add_outputs(graph, result, ["points"] if voxel_size is not None else [], scores)
    graph.fold_norms()
    graph.save(path, storage)


def _start_from_points(
    graph: Graph, dims: int, voxel_size: RealAxes, features: Sequence[str], fields: Sequence[str]
) -> str:
    graph.inputs["points"] = {"kind": "points", "dims": dims}
    if given := names_in(fields, "fields"):
        graph.inputs["feats"] = {"kind": "array", "channels": len(given), "fields": given}
    size = np.asarray(voxel_size, dtype=np.float64)
    if not np.isfinite(size).all():
        raise ValueError(f"[voxel_size] must be finite, but is {voxel_size!r}")
    return graph.add(
        "voxels",
        "voxelize",
        list(graph.inputs),
        voxel_size=size.squeeze().tolist(),
        features=names_in(features, "features"),
    )


def _like(example: SparseTensor) -> dict[str, Any]:
    dims = cells_of(example, "inputs").dims
    return {"dims": dims, "channels": example.channels, "stride": example.stride}


def _channels_read(graph: Graph, name: str) -> int:
    """The channel count that the first layer on this input expects."""
    alike = {name}
    for reader, node in graph.nodes.items():
        operands = node.inputs if node.op in ("add", "sub", "mul") else node.inputs[:1]
        if node.op in ("cat", "broadcast") or not alike.intersection(operands):
            continue
        if "weight" in node.attributes:
            return int(node.attributes["weight"].shape[-2] * node.attributes.get("groups", 1))
        if "scale" in node.attributes:
            return len(node.attributes["scale"])
        alike.add(reader)
    raise ValueError(f"[export] no layer shows how many channels {name!r} has; pass inputs=")


def _add_outputs(graph: Graph, result: Any, points: list[str], scores: bool) -> None:
    if isinstance(result, Mapping):
        outputs = {str(name): value for name, value in result.items()}
    elif isinstance(result, tuple | list):
        outputs = {f"output_{i}": value for i, value in enumerate(result)}
    else:
        outputs = {"output": result}
    if not all(isinstance(value, str) for value in outputs.values()):
        raise ValueError("[export] forward must return a tensor, or a flat tuple or dict of them")
    if (graph.classes and len(outputs) != 1) or (scores and not graph.classes):
        raise ValueError("[export] classes need a module of one output, and scores need classes")

    if graph.classes:
        (value,) = outputs.values()
        graph.outputs["labels"] = graph.add("labels", "argmax", [value, *points])
        outputs = {"scores": value} if scores else {}
    for name, value in outputs.items():
        graph.outputs[name] = graph.add(name, "devoxelize", [value, *points]) if points else value
