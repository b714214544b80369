"""The inputs on which export watches a network, and those on which it tries the file."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from voxlace._tensor import SparseTensor
from voxlace.torch._graph import by_name
from voxlace.torch._operands import as_tensor

_MOST_ROWS = 2000
_ALIGNED = 1024


class Example(NamedTuple):
    name: str
    tensor: SparseTensor
    library_type: Any = None
    """The drop-in's tensor class, if the network is written for one."""
    like: Any = None
    """The user's own tensor of that type, or None."""

    def as_input(self, x: SparseTensor) -> Any:
        return x if self.library_type is None else self.library_type._from_voxlace(x, self.like)


def uses_drop_ins(module: nn.Module, inputs: Sequence[Any] | None) -> bool:
    return bool(_layers(module)) or any(hasattr(x, "_to_voxlace") for x in inputs or ())


def dims_of(module: nn.Module, inputs: Sequence[Any] | None) -> int:
    if inputs:
        return len(_as_example("x", inputs[0], module).tensor.stride)
    stated = (getattr(part, "ndim", getattr(part, "dimension", 0)) for part in _layers(module))
    return next((dims for dims in stated if dims > 1), 3)


def examples_for(
    module: nn.Module,
    inputs: Sequence[Any] | None,
    names: list[str],
    dims: int,
    channels: int | None,
) -> list[Example]:
    """From the user's tensors, or else random. `channels` is given if points settle it."""
    examples = [
        _as_example(name, inputs[i] if inputs else _random(module, dims, channels), module)
        for i, name in enumerate(names)
    ]
    for example in examples:
        if not example.tensor.count:
            raise ValueError(f"[inputs] the example for {example.name!r} has no rows")
        if channels not in (None, example.tensor.channels):
            raise ValueError(
                f"[inputs] has {example.tensor.channels} channels, "
                f"but features and fields make {channels}"
            )
    return examples


def native_example(
    module: nn.Module, name: str, port: dict[str, Any], given: SparseTensor | None
) -> Example:
    """Random cells, or the user's if they are coarse: a decoder makes very many of each."""
    x = _random(module, port["dims"], port["channels"])
    if given is not None and max(given.stride) > 1:
        coords, feats = (
            as_tensor(array, "inputs")[: given.count].detach() if given.count else own[:8]
            for array, own in ((given.coords, x.coords), (given.feats, x.feats))
        )
        x = SparseTensor(coords.to(x.feats.device), feats.to(x.feats), given.stride)
    return Example(name, x)


def far_away(x: SparseTensor) -> SparseTensor:
    return SparseTensor(_moved(x.coords, _ALIGNED), x.feats, x.stride)


def _part_of(x: SparseTensor, highest: int | None = None) -> SparseTensor:
    """Most of one batch item, cut off along the first axis, and moved to end at `highest`."""
    coords = x.coords
    rows = (coords[:, 0] == coords[0, 0]).nonzero()[:, 0]
    rows = rows[coords[rows, 1].argsort(stable=True)[: min(_MOST_ROWS, 1 + len(rows) * 3 // 4)]]
    coords = coords[rows]
    coords[:, 0] = 0
    if highest is not None:
        coords = _moved(coords, highest - coords.amax(0))
    return SparseTensor(coords, x.feats[rows].detach(), x.stride)


def _twice(x: SparseTensor) -> SparseTensor:
    coords = x.coords
    beside = _moved(coords, coords.amax(0) - coords.amin(0) + 1)
    if torch.equal(beside, coords):
        return x
    return SparseTensor(torch.cat([coords, beside]), x.feats.detach().repeat(2, 1), x.stride)


def _batched(x: SparseTensor) -> SparseTensor:
    """With more batch items than `x`, of which the last is a part of the first."""
    part = _part_of(x)
    coords = part.coords
    coords[:, 0] = x.coords[:, 0].max() + 1
    feats = torch.cat([x.feats.detach(), part.feats])
    return SparseTensor(torch.cat([x.coords, coords]), feats, x.stride)


def _moved(coords: Tensor, by: Tensor | int) -> Tensor:
    """The batch index stays, and so does an axis of zeros, which may be how a line is held."""
    moves = coords.any(0)
    moves[0] = False
    return torch.where(moves, coords + by, coords)


# What strided layers keep at a scene's edge depends on how that divides by their strides.
SCENES: dict[str, Callable[[SparseTensor], SparseTensor]] = {
    "a smaller": _part_of,
    "a larger": _twice,
    "a batched": _batched,
    "a shifted": lambda x: _part_of(x, _ALIGNED),
    "another shifted": lambda x: _part_of(x, _ALIGNED - 1),
    "a partly negative": lambda x: _part_of(x, 2),
}


def results_of(module: nn.Module, inputs: Sequence[Any]) -> dict[str, SparseTensor | Tensor]:
    results = {name: _unwrapped(value) for name, value in by_name(module(*inputs)).items()}
    if not all(isinstance(value, SparseTensor | Tensor) for value in results.values()):
        raise ValueError("[export] forward must return a tensor, or a flat tuple or dict of them")
    return results


def _layers(module: nn.Module) -> list[Any]:
    return [part for part in module.modules() if hasattr(part, "_tensor_type")]


def _unwrapped(value: Any) -> Any:
    return value._to_voxlace() if hasattr(value, "_to_voxlace") else value


def _as_example(name: str, given: Any, module: nn.Module) -> Example:
    if hasattr(given, "_to_voxlace"):
        return Example(name, given._to_voxlace(), type(given), given)
    if not isinstance(given, SparseTensor):
        raise TypeError(f"[inputs] needs sparse tensors, but got {type(given).__name__}")
    layers = _layers(module)
    for layer in layers:
        if getattr(layer, "_needs_example", False):
            raise ValueError(
                f"[export] {type(layer).__name__} clips to its input's spatial shape; "
                f"give a {layer._tensor_type.__name__} as inputs="
            )
    return Example(name, given, layers[0]._tensor_type, None)


def _random(module: nn.Module, dims: int, channels: int | None) -> SparseTensor:
    """Two items, for the first layer that states its channels, on the parameters' device."""
    stated = (
        getattr(part, "in_channels", None) or getattr(part, "in_features", None)
        for part in module.modules()
    )
    channels = channels or next(filter(None, stated), None)
    if channels is None:
        raise ValueError("[export] no layer shows how many channels the input has; pass inputs=")
    generator = torch.Generator().manual_seed(0)
    draws = torch.randn(1000, 1 + dims, generator=generator)
    spread = 12 ** (3 / dims)  # Cells then have neighbours in any count of dimensions.
    coords = torch.cat([draws[:, :1] > 0, draws[:, 1:].abs() * spread], dim=1).int().unique(dim=0)
    feats = torch.randn(len(coords), channels, generator=generator)
    state = (x for x in (*module.parameters(), *module.buffers()) if x.is_floating_point())
    feats = feats.to(next(state, feats))
    return SparseTensor(coords.to(feats.device), feats)
