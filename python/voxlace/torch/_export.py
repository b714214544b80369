"""From a PyTorch module to a model file."""

from collections.abc import Sequence
from itertools import zip_longest
from os import PathLike, fspath
from typing import Any

import numpy as np
import torch
from torch import nn

from voxlace._arguments import as_names
from voxlace._types import RealAxes, dtype_name
from voxlace.ops._voxel_features import VoxelFeature, voxel_features
from voxlace.torch import _drop_ins, _examples
from voxlace.torch._check import check_against
from voxlace.torch._graph import Graph, by_name, port_like
from voxlace.torch._modules.conv import Convolution
from voxlace.torch._modules.pool import Pooling, Upsampling
from voxlace.torch._trace import input_names, trace
from voxlace.torch._translate import Translator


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
    inputs: Sequence[Any] | None = None,
    dtype: torch.dtype | str = torch.float32,
) -> None:
    """Writes what `module` computes in evaluation mode to a model file, with batch norm folded.

    With `voxel_size`, the model takes points, gives the module their `ops.voxel_features`, and
    returns a row for each point. Cell 0 starts at `origin`, or else at the world's. `features` is
    ("occupancy",) by default. `fields` names per-point features, such as "intensity", which become
    a second input.

    Without it, the model takes the sparse tensors that `forward` does. Give examples of them as
    `inputs` if their stride is not 1, or no layer shows their channel count.

    A network of `voxlace.compat` layers is run to see what it does. Its `inputs` are that library's
    tensors; spconv's give the spatial shape, outside which the model refuses cells.

    With `classes`, the result is int32 labels, beside the scores if `scores` is set. Weights are
    stored as `dtype`. What a model file cannot hold is a ValueError, and so is a file that differs
    from the module on scenes that are smaller, larger or elsewhere.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"[module] needs a torch.nn.Module, but got {type(module).__name__}")
    storage = getattr(torch, str(dtype_name(dtype)), None)
    if not isinstance(storage, torch.dtype) or not storage.is_floating_point:
        raise ValueError(f"[dtype] needs a float type, but is {dtype!r}")
    graph = Graph(classes=as_names(classes, "classes"))
    names = input_names(module)
    is_drop_in = _examples.uses_drop_ins(module, inputs)
    if inputs is not None and len(inputs) != len(names):
        raise ValueError(f"[inputs] needs a tensor for each of {names}, but has {len(inputs)}")
    dims = _examples.dims_of(module, inputs) if is_drop_in else _dims_of(module)

    channels = None
    if voxel_size is not None:
        if len(names) != 1 or (inputs is not None and not is_drop_in):
            raise ValueError(
                "[export] a model of points needs a module of one input, and no inputs="
            )
        features = ("occupancy",) if features is None else features
        grid = {"voxel_size": voxel_size, "origin": 0.0 if origin is None else origin}
        names = [_start_from_points(graph, dims, grid, features, fields)]
        channels = voxel_features(torch.zeros(1, dims), 1, features)[0].channels if features else 0
        channels += len(fields)
    elif features is not None or fields or origin is not None:
        raise ValueError("[export] origin, features and fields are for points: give a voxel_size")
    else:
        graph.inputs = {name: {"kind": "sparse", "dims": dims} for name in names}

    if is_drop_in:
        examples = _examples.examples_for(module, inputs, names, dims, channels)
        outputs = _drop_ins.translate(graph, module, examples)
        inputs = [example.tensor for example in examples]
    else:
        placeholders, steps = trace(module, len(names))
        translator = Translator(graph, dict(zip(placeholders, names, strict=True)))
        outputs = by_name(translator.translate(steps))
    if voxel_size is None:
        for i, (name, port) in enumerate(graph.inputs.items()):
            port |= port_like(inputs[i]) if inputs else {"channels": _channels_read(graph, name)}
    if not all(isinstance(value, str) for value in outputs.values()):
        raise ValueError("[export] forward must return a tensor, or a flat tuple or dict of them")
    graph.outputs = outputs
    graph.fold_norms()
    if not is_drop_in:
        voxels = {"dims": dims, "channels": channels}
        examples = [
            _examples.native_example(module, name, graph.inputs.get(name, voxels), given)
            for name, given in zip_longest(names, inputs or ())
        ]
    check_against(module, graph, examples)
    _finish_outputs(graph, ["points"] if voxel_size is not None else [], scores)
    graph.save(fspath(path), storage)


def _dims_of(module: nn.Module) -> int:
    with_dims = (p for p in module.modules() if isinstance(p, Convolution | Pooling | Upsampling))
    return next((part.dims for part in with_dims), 3)


def _start_from_points(
    graph: Graph,
    dims: int,
    grid: dict[str, RealAxes],
    features: Sequence[str],
    fields: Sequence[str],
) -> str:
    graph.inputs["points"] = {"kind": "points", "dims": dims}
    if given := as_names(fields, "fields"):
        graph.inputs["feats"] = {"kind": "array", "channels": len(given), "fields": given}
    attributes: dict[str, Any] = {"features": as_names(features, "features")}
    for name, value in grid.items():
        attributes[name] = np.asarray(value, dtype=np.float64).squeeze().tolist()
        if not np.isfinite(attributes[name]).all():
            raise ValueError(f"[{name}] must be finite, but is {value!r}")
    return graph.add("voxels", "voxelize", list(graph.inputs), **attributes)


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


def _finish_outputs(graph: Graph, points: list[str], scores: bool) -> None:
    """Turns the module's own outputs into labels, and into rows for the points."""
    outputs, graph.outputs = graph.outputs, {}
    if (graph.classes and len(outputs) != 1) or (scores and not graph.classes):
        raise ValueError("[export] classes need a module of one output, and scores need classes")

    if graph.classes:
        (value,) = outputs.values()
        graph.outputs["labels"] = graph.add("labels", "argmax", [value, *points])
        outputs = {"scores": value} if scores else {}
    for name, value in outputs.items():
        graph.outputs[name] = graph.add(name, "devoxelize", [value, *points]) if points else value
