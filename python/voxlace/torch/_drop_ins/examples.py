"""The inputs on which a drop-in network is watched."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from voxlace._tensor import SparseTensor
from voxlace.torch._graph import by_name


class Example(NamedTuple):
    name: str
    tensor: SparseTensor
    library_type: Any
    like: Any
    """The user's own tensor of that type, or None."""

    def as_input(self, x: SparseTensor) -> Any:
        return self.library_type._from_voxlace(x, self.like)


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
    coords = torch.cat([draws[:, :1] > 0, draws[:, 1:].abs() * 12], dim=1).int().unique(dim=0)
    feats = torch.randn(len(coords), channels, generator=generator)
    feats = feats.to(next(module.parameters(), feats))
    return SparseTensor(coords.to(feats.device), feats)
