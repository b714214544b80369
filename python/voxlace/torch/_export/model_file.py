"""From a graph to a model file."""

import json
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from voxlace import _core
from voxlace.torch._export.graph import Graph, Value


def save(graph: Graph, path: str | PathLike[str], dtype: torch.dtype) -> None:
    """Layers' weights are stored as `dtype`, and biases and norms as float32 or wider."""
    text, arrays = described(graph)
    _core.save_model(path, text, {name: _stored(name, x, dtype) for name, x in arrays.items()})


def described(graph: Graph) -> tuple[str, dict[str, Tensor]]:
    """The graph as JSON, and the arrays that it names."""
    names = {value: name for name, value in graph.inputs.items()}
    taken, arrays, nodes = set(graph.inputs), {}, []
    for value in graph.nodes():
        if value.op == "alias":
            names[value] = names[value.inputs[0]]
            continue
        name = names[value] = _free_name(value, taken)
        entry: dict[str, Any] = {"name": name, "op": value.op}
        entry["inputs"] = [names[x] for x in value.inputs]
        for key, given in value.attributes.items():
            entry[key] = f"{name}.{key}" if isinstance(given, Tensor) else given
            if isinstance(given, Tensor):
                arrays[entry[key]] = given.to(torch.uint8) if given.dtype is torch.bool else given
        is_located = value.where.line or (graph.dtype and value.where.layer)
        if is_located and value.op not in ("constant", "size", "check"):
            entry["source"] = str(value.where).removeprefix("in ")
        nodes.append(entry)
    whole = {
        "inputs": [value.attributes for value in graph.inputs.values()],
        "nodes": nodes,
        "outputs": [{"name": name, "value": names[value]} for name, value in graph.outputs.items()],
        "classes": graph.classes,
    }
    return json.dumps(whole, separators=(",", ":")), arrays


def _free_name(value: Value, taken: set[str]) -> str:
    """A node with parameters goes by its module's name, as they do in a checkpoint."""
    path = value.where.path
    is_layer = not {"weight", "scale"}.isdisjoint(value.attributes)
    name = free = path if path and is_layer else f"{path}.{value.op}".lstrip(".")
    if free in taken:
        free = f"{name}#{len(taken)}"
    while free in taken:
        free += "#"
    taken.add(free)
    return free


def _stored(name: str, values: Tensor, dtype: torch.dtype) -> Tensor:
    if (key := name.rpartition(".")[2]) == "array":
        return values
    kind = dtype if key == "weight" else torch.promote_types(dtype, torch.float32)
    if not (stored := values.to(kind)).isfinite().all():
        raise ValueError(f"[export] {name} has values that are not finite as {kind}")
    return stored
