"""A recording shows one run, so the file is tried beside the network before it is believed."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from voxlace._model import Model, load
from voxlace._tensor import SparseTensor
from voxlace.torch._export.examples import fresh
from voxlace.torch._export.graph import Graph, Value
from voxlace.torch._export.location import Location, Refusal
from voxlace.torch._export.model_file import save
from voxlace.torch._export.network import Network, Scene
from voxlace.torch._export.recording import record
from voxlace.torch._export.scenes import LARGER, SMALLER, scenes_from, with_other_values
from voxlace.torch._export.sizes import FIXED

_TOLERANCE = 1e-4
"""Of the greatest value."""


def check_against(network: Network, graph: Graph) -> None:
    """Raises unless the file gives what the network does, on each scene that the network takes.

    Where they differ they are run again in float64, in which rounding cannot be the cause.
    """
    model = cache(partial(_compiled, graph))
    floats = (x if isinstance(x, Tensor) else x.feats for x in network.example.values())
    is_wide = any(x.dtype is torch.float64 for x in floats) and _is_wide(network)
    model(narrow := torch.float64 if is_wide else torch.float32)
    for kind, scene in scenes_from(network.example):
        try:
            wanted = _eager(network, scene, narrow)
        except Exception as error:  # Whatever it raises for a scene that it was not written for.
            if scene is network.example:
                raise Refusal(
                    f"[export] the file cannot be checked, since the network fails in {narrow}: "
                    f"{error}"
                ) from error
            continue
        try:
            differing = _differing(model(narrow), scene, wanted, narrow)
        except ValueError as error:
            if _may_refuse(graph, kind, scene, network.example, str(error)):
                continue
            raise Refusal(f"[export] the file would fail on {kind}: {error}") from error
        if differing and not _agrees_when_wide(network, model, scene):
            where = _first_difference(network, graph, scene) or graph.outputs[differing[0]].where
            raise Refusal(
                f"[export] on {kind}, {differing[0]!r} is not what the model file gives. The "
                "network takes a step that cannot be recorded, or sorts equal values without "
                f"stable=True, at or before the step {where}"
            )
    _check_keeps_no_state(network, narrow)


def _check_keeps_no_state(network: Network, dtype: torch.dtype) -> None:
    try:
        alone = _eager(network, network.example, dtype)
        with network.evaluating(dtype):
            network.run(_typed(with_other_values(network.example), dtype))
            second = network.run(_typed(network.example, dtype))
    except Exception:  # It takes no other values.
        return
    for name, x in alone.items():
        if not _agree(second.get(name), x):
            raise Refusal(
                f"[export] {name!r} depends on earlier calls of {type(network.module).__name__}. "
                "A model file keeps no state, so make that an input and an output"
            )


def _is_wide(network: Network) -> bool:
    state = (x for x in network.module.parameters() if x.is_floating_point())
    return next(state, torch.zeros((), dtype=torch.float64)).dtype is torch.float64


def _compiled(graph: Graph, dtype: torch.dtype) -> Model:
    with TemporaryDirectory() as folder:
        save(graph, path := Path(folder, "export"), dtype)
        return load(path, dtype=dtype)


def _typed(scene: Scene, dtype: torch.dtype) -> Scene:
    """Points that are given in float64 stay so."""
    wide = {
        k: x.clone() for k, x in scene.items() if isinstance(x, Tensor) and x.element_size() == 8
    }
    return fresh(scene, dtype) | wide


def _eager(network: Network, scene: Scene, dtype: torch.dtype) -> dict[str, Any]:
    with network.evaluating(dtype):
        return network.run(_typed(scene, dtype))


def _differing(model: Model, scene: Scene, wanted: dict[str, Any], dtype: torch.dtype) -> list[str]:
    got = model(*_typed(scene, dtype).values())
    got = got if isinstance(got, dict) else {model.outputs[0].name: got}
    return [
        name for name in got if wanted.keys() != got.keys() or not _agree(got[name], wanted[name])
    ]


def _agrees_when_wide(
    network: Network, model: Callable[[torch.dtype], Model], scene: Scene
) -> bool:
    try:
        wanted = _eager(network, scene, torch.float64)
    except Exception:  # It has a step that is written for float32.
        return False
    return not _differing(model(torch.float64), scene, wanted, torch.float64)


def _may_refuse(graph: Graph, kind: str, scene: Scene, example: Scene, message: str) -> bool:
    """Whether a file that refuses this scene, with a clear error, is still of use."""
    if scene is example:
        return False
    failed = next((x for x in graph.checks if x.attributes["message"] in message), None)
    if failed is None:
        return "would lose the cell" in message
    if FIXED in message and _batch_sizes(scene) != _batch_sizes(example):
        return True  # It loops over the batch items.
    return bool(failed.where.entry) and kind not in (SMALLER, LARGER)


def _batch_sizes(scene: Scene) -> list[int]:
    return [x._cells.batch_size() for x in scene.values() if isinstance(x, SparseTensor)]


def _first_difference(network: Network, graph: Graph, scene: Scene) -> Location | None:
    """A step that was not seen leaves a constant behind, which is another for another scene."""

    def is_same(a: Any, b: Any) -> bool:
        return torch.equal(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else a == b

    def matches(a: Value, b: Value) -> bool:
        own, other = a.attributes, b.attributes
        return a.op == b.op and all(is_same(own.get(key), other.get(key)) for key in own | other)

    pairs = zip(graph.nodes(), record(network, scene).nodes(), strict=False)
    changed = next((a for a, b in pairs if not matches(a, b)), None)
    users = (x for x in graph.nodes() if x is changed or changed in x.inputs)
    return next((x.where for x in users if x.where.layer), None)


def _agree(got: Any, wanted: Any) -> bool:
    if isinstance(wanted, SparseTensor):
        if not (isinstance(got, SparseTensor) and torch.equal(got.coords, wanted.coords)):
            return False
        got, wanted = got.feats, wanted.feats
    got, expected = torch.as_tensor(got), torch.as_tensor(wanted)
    if got.shape != expected.shape or not expected.numel():
        return bool(got.shape == expected.shape)
    if not expected.is_floating_point():
        return torch.equal(got.to(expected), expected)
    scale = float(expected.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(got.to(expected), expected, 0, _TOLERANCE * scale, equal_nan=True)
