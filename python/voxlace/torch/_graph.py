"""The graph of a model file, while it is being made."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from voxlace import _core
from voxlace._tensor import SparseTensor, cells_of

_LINEAR_OPERATORS = ("conv", "subm_conv", "conv_transpose", "linear")


@dataclass
class Node:
    op: str
    inputs: list[str]
    attributes: dict[str, Any]
    """Values for JSON, or float64 tensors on the CPU."""


@dataclass
class Graph:
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    """Each output's name, and the input or node that it is."""
    classes: list[str] = field(default_factory=list)

    def add(self, name: str, op: str, inputs: list[str], **attributes: Any) -> str:
        """Adds a node under `name`, or a variant that is free, and returns that."""
        free, repeats = name, 1
        while free in self.nodes or free in self.inputs:
            repeats += 1
            free = f"{name}#{repeats}"
        kept = {key: _own(value) for key, value in attributes.items() if value is not None}
        self.nodes[free] = Node(op, inputs, kept)
        return free

    def fold_norms(self) -> None:
        """Moves each scale and shift into the layer before it, if nothing else reads that layer."""
        readers = Counter(name for node in self.nodes.values() for name in node.inputs)
        readers.update(self.outputs.values())
        folded: dict[str, str] = {}
        for name, node in list(self.nodes.items()):
            node.inputs = [folded.get(source, source) for source in node.inputs]
            source = node.inputs[0]
            if node.op != "scale_shift" or readers[source] != 1 or source not in self.nodes:
                continue
            if self.nodes[source].op in _LINEAR_OPERATORS:
                layer, scale = self.nodes[source].attributes, node.attributes["scale"]
                layer["weight"] = layer["weight"] * scale
                layer["bias"] = layer.get("bias", 0.0) * scale + node.attributes["shift"]
                folded[name], readers[source] = source, readers[name]
                del self.nodes[name]
        self.outputs = {name: folded.get(value, value) for name, value in self.outputs.items()}

    def save(self, path: str | PathLike[str], dtype: torch.dtype) -> None:
        """Weights are stored as `dtype`, and biases and norms as float32 or wider."""
        arrays: dict[str, Tensor] = {}

        def stored(name: str, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return value
            kind = dtype if value.dim() > 1 else torch.promote_types(dtype, torch.float32)
            arrays[name] = value.to(kind)
            if not arrays[name].isfinite().all():
                raise ValueError(f"[export] {name} has values that are not finite as {kind}")
            return name

        nodes = [
            {"name": name, "op": node.op, "inputs": node.inputs}
            | {key: stored(f"{name}.{key}", value) for key, value in node.attributes.items()}
            for name, node in self.nodes.items()
        ]
        graph = {
            "inputs": [{"name": name} | port for name, port in self.inputs.items()],
            "nodes": nodes,
            "outputs": [{"name": name, "value": value} for name, value in self.outputs.items()],
            "classes": self.classes,
        }
        _core.save_model(path, json.dumps(graph, separators=(",", ":")), arrays)


def port_like(example: SparseTensor) -> dict[str, Any]:
    dims = cells_of(example, "inputs").dims
    return {"kind": "sparse", "dims": dims, "channels": example.channels, "stride": example.stride}


def by_name(result: Any) -> dict[str, Any]:
    """What `forward` returned, under the names of the model's outputs."""
    if isinstance(result, Mapping):
        return {str(name): value for name, value in result.items()}
    if isinstance(result, tuple | list):
        return {f"output_{i}": value for i, value in enumerate(result)}
    return {"output": result}


def _own(value: Any) -> Any:
    return value.detach().to("cpu", torch.float64) if isinstance(value, Tensor) else value
