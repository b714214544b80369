"""A recording holds one run, so it is tried on another before it is believed."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

from voxlace._model import Model, load
from voxlace._tensor import SparseTensor
from voxlace.torch._drop_ins.examples import Example, results_of
from voxlace.torch._graph import Graph, port_like

_MOST_ROWS = 2000
_TOLERANCE = 0.01
"""Of the greatest value. It is meant to catch another computation, and not rounding."""


def check_against(
    module: nn.Module, graph: Graph, outputs: dict[str, str], examples: Sequence[Example]
) -> None:
    """Raises unless the nodes compile, and give what the module does on a part of the examples."""
    model = _compiled(graph, outputs, examples)
    if any(example.tensor.feats.element_size() < 4 for example in examples):
        return  # Rounding alone can change which cells such a network keeps.
    parts = [_part_of(example.tensor) for example in examples]
    got = model(*parts)
    inputs = [example.as_input(x) for example, x in zip(examples, parts, strict=True)]
    for name, wanted in results_of(module, inputs).items():
        if not _agree(got[name] if isinstance(got, dict) else got, wanted):
            raise ValueError(
                f"[export] on other cells, {name!r} is not what the model file gives: forward "
                "does something with coordinates, or a choice on data, that a file cannot hold"
            )


def _compiled(graph: Graph, outputs: dict[str, str], examples: Sequence[Example]) -> Model:
    ports = {example.name: port_like(example.tensor) for example in examples}
    nodes = {name: node for name, node in graph.nodes.items() if name not in ports}
    dtype = torch.promote_types(examples[0].tensor.feats.dtype, torch.float32)
    with TemporaryDirectory() as folder:
        path = Path(folder, "export")
        Graph(ports, nodes, outputs).save(path, dtype)
        return load(path, dtype=dtype)


def _part_of(x: SparseTensor) -> SparseTensor:
    """Most of one batch item, cut off along the first axis."""
    coords = x.coords
    rows = (coords[:, 0] == coords[0, 0]).nonzero()[:, 0]
    rows = rows[coords[rows, 1].argsort(stable=True)[: min(_MOST_ROWS, 1 + len(rows) * 3 // 4)]]
    coords[:, 0] = 0
    return SparseTensor(coords[rows], x.feats[rows].detach(), x.stride)


def _agree(got: SparseTensor | Tensor, wanted: SparseTensor | Tensor) -> bool:
    if isinstance(wanted, SparseTensor):
        if not (isinstance(got, SparseTensor) and torch.equal(got.coords, wanted.coords)):
            return False
        wanted = wanted.feats
    # A pooling of batch items may have rows for more of them in the module.
    wanted = wanted if isinstance(got, SparseTensor) else wanted[: len(got)]
    values = got.feats if isinstance(got, SparseTensor) else got
    if values.shape != wanted.shape or not wanted.numel():
        return bool(values.shape == wanted.shape)
    scale = float(wanted.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(values.to(wanted), wanted, 0, _TOLERANCE * scale, equal_nan=True)
