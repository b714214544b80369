"""A trace or a recording can miss what a network does, so it is tried before it is believed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from voxlace._model import Model, load
from voxlace._tensor import SparseTensor
from voxlace.torch._examples import SCENES, Example, results_of
from voxlace.torch._graph import Graph, port_like
from voxlace.torch._trace import evaluating

_TOLERANCE = 1e-4
"""Of the greatest value."""


def check_against(module: nn.Module, graph: Graph, examples: Sequence[Example]) -> None:
    """Raises unless the graph compiles, and gives what the module does on other scenes.

    A scene that either of them refuses shows nothing. One on which they differ is tried again in
    float64, where rounding cannot be the cause.
    """
    model = cache(partial(_compiled, graph, examples))
    model(narrow := torch.promote_types(examples[0].tensor.feats.dtype, torch.float32))
    refusals = []
    for kind, scene_from in SCENES.items():
        scene, differing = [scene_from(example.tensor) for example in examples], []
        try:
            differing = _differing(module, model, examples, scene, narrow)
            differing = differing and _differing(module, model, examples, scene, torch.float64)
        except Exception as error:
            refusals.append(error)
        if differing:
            raise ValueError(
                f"[export] on {kind} scene, {differing[0]!r} is not what the model file gives. The "
                "network does something that a file cannot hold, such as a choice on its input's "
                "type, size or coordinates, or a spatial shape that follows the cells too closely "
                "for its strides. Export a module without that choice, or with a fixed or a roomy "
                "shape"
            )
    if len(refusals) == len(SCENES):
        raise ValueError(
            f"[export] the file cannot be checked against the network: {refusals[0]}"
        ) from refusals[0]


def _compiled(graph: Graph, examples: Sequence[Example], dtype: torch.dtype) -> Model:
    ports = {example.name: port_like(example.tensor) for example in examples}
    nodes = {name: node for name, node in graph.nodes.items() if name not in ports}
    with TemporaryDirectory() as folder:
        path = Path(folder, "export")
        Graph(ports, nodes, graph.outputs).save(path, dtype)
        return load(path, dtype=dtype)


def _differing(
    module: nn.Module,
    model: Callable[[torch.dtype], Model],
    examples: Sequence[Example],
    scene: Sequence[SparseTensor],
    dtype: torch.dtype,
) -> list[str]:
    """The names of the outputs that differ."""

    def fresh() -> list[SparseTensor]:  # A network may write to its input.
        return [x.replace(x.feats.to(dtype, copy=True)) for x in scene]

    got = model(dtype)(*fresh())
    inputs = [example.as_input(x) for example, x in zip(examples, fresh(), strict=True)]
    with evaluating(module), _state_as(module, dtype), torch.no_grad():
        wanted = results_of(module, inputs)
    got = got if isinstance(got, dict) else {model(dtype).outputs[0].name: got}
    return [name for name in got | wanted if not _agree(got.get(name), wanted.get(name))]


@contextmanager
def _state_as(module: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """`module.to(dtype)` would change the user's own parameters, and their gradients."""
    tables: list[Any] = [t for part in module.modules() for t in (part._parameters, part._buffers)]
    before = [dict(table) for table in tables]
    try:
        for table in tables:
            for name, value in table.items():
                if value is not None and value.is_floating_point():
                    table[name] = value.to(dtype)
        yield
    finally:
        for table, own in zip(tables, before, strict=True):
            table.update(own)


def _agree(got: SparseTensor | Tensor | None, wanted: SparseTensor | Tensor | None) -> bool:
    if got is None or wanted is None:
        return False
    if isinstance(wanted, SparseTensor):
        if not (isinstance(got, SparseTensor) and torch.equal(got.coords, wanted.coords)):
            return False
        wanted = wanted.feats
    # A pooling of batch items may have rows for more of them in the module.
    expected = (wanted if isinstance(got, SparseTensor) else wanted[: len(got)]).double()
    values = got.feats if isinstance(got, SparseTensor) else got
    if values.shape != expected.shape or not expected.numel():
        return bool(values.shape == expected.shape)
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(values.to(expected), expected, 0, _TOLERANCE * scale, equal_nan=True)
