"""Graphs of array operators, made from JSON."""

import json

import torch
from safetensors.torch import save_file

import voxlace as vl

INTEGERS = [torch.uint8, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


class Graph:
    """Each method named for an operator adds a node, and returns its name."""

    def __init__(self):
        self.ports, self.nodes, self.arrays, self.values = [], [], {}, []

    def input(self, value, **port):
        shape = [None] * getattr(value, "ndim", 0)
        port = port if "kind" in port else {"kind": "tensor", "shape": shape} | port
        if port["kind"] == "tensor" and "dtype" not in port:
            port["dtype"] = name_of(value.dtype)
        self.ports.append({"name": f"x{len(self.ports)}"} | port)
        self.values.append(value)
        return self.ports[-1]["name"]

    def stored(self, array):
        self.arrays[f"a{len(self.arrays)}"] = array
        return self.constant(array=f"a{len(self.arrays) - 1}")

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            names = [x if isinstance(x, str) else self.input(x) for x in inputs]
            node = {"name": f"n{len(self.nodes)}", "op": op, "inputs": names} | attributes
            self.nodes.append(node)
            return node["name"]

        return add

    def save(self, folder, *outputs):
        named = [{"name": f"y.{i}", "value": value} for i, value in enumerate(outputs)]
        graph = json.dumps({"inputs": self.ports, "nodes": self.nodes, "outputs": named})
        path = folder / "net.safetensors"
        save_file(self.arrays, path, {"voxlace.version": "1", "voxlace.graph": graph})
        return path

    def run(self, folder, device, *outputs, **options):
        """The outputs, as tensors on the host."""
        model = vl.load(self.save(folder, *outputs), **options)
        results = model(*(x.to(device) if torch.is_tensor(x) else x for x in self.values))
        results = list(results.values()) if len(outputs) > 1 else [results]
        return [torch.as_tensor(result).cpu() for result in results]
