"""The input on which export records a network."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from voxlace._tensor import SparseTensor
from voxlace.torch._export import trees
from voxlace.torch._export.network import Network, Scene, argument_names
from voxlace.torch._operands import as_tensor

_MOST_GUESSES = 64


def with_example(module: nn.Module, inputs: Sequence[Any] | Mapping[str, Any]) -> Network:
    """A dict is the one argument. The leaves of a network's only dict go by their own keys."""
    if not isinstance(inputs, list | tuple):
        inputs = [inputs]
    names = argument_names(module, len(inputs))
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        names = [""]
    network = Network(module, dict(zip(names, inputs, strict=True)), {}, {})
    for argument, tree in network.arguments.items():
        for name, x in trees.by_path(tree, argument).items():
            if hasattr(x, "_to_voxlace"):
                network.drop_ins[name], x = (type(x), x), x._to_voxlace()
                if not x.count:
                    raise ValueError(f"[inputs] the example for {name!r} has no rows")
            elif isinstance(x, SparseTensor) and (kind := _tensor_type(module)):
                network.drop_ins[name] = kind, None
            if isinstance(x, SparseTensor):
                network.example[name] = _own_copy(module, x)
            elif isinstance(x, Tensor):
                network.example[name] = x.detach()
            elif not isinstance(x, int | float | str | None):
                raise TypeError(f"[inputs] needs tensors, but {name!r} is a {type(x).__name__}")
    if not network.example:
        raise TypeError("[inputs] needs at least one tensor")
    return network


def with_random_example(module: nn.Module, channels: int | None) -> Network:
    """Unless they are given, the channels are the first that the module shows and can run on."""
    names, dims = argument_names(module, None), dims_of(module)
    choices = [channels] if channels else list(dict.fromkeys(_channel_counts(module)))

    def attempt(counts: Sequence[int]) -> Network:
        network = with_example(module, [_random(module, dims, count) for count in counts])
        with network.evaluating():
            network.run(fresh(network.example))
        return network

    errors = []
    for counts, _ in zip(product(choices, repeat=len(names)), range(_MOST_GUESSES), strict=False):
        try:
            network = attempt(counts)
        except Exception as error:  # Whatever the network raises for the wrong channels.
            errors.append(error)
            continue
        for place, name in enumerate(() if channels else names):
            try:
                attempt([*counts[:place], counts[place] + 1, *counts[place + 1 :]])
            except Exception:
                continue
            raise _unknown_channels(name)
        return network
    if not errors:
        raise _unknown_channels(names[0])
    raise ValueError(
        f"[export] the network does not run on random cells, so pass inputs=: {errors[0]}"
    ) from errors[0]


def dims_of(module: nn.Module) -> int:
    names = "dims", "ndim", "dimension"
    stated = (getattr(part, name, None) for part in _own_layers(module) for name in names)
    return next((dims for dims in stated if isinstance(dims, int) and dims > 1), 3)


def fresh(scene: Scene, dtype: torch.dtype | None = None) -> Scene:
    """A copy with nothing cached, since a network may write to its input."""

    def copy(x: Tensor) -> Tensor:
        return x.to(dtype if x.is_floating_point() else None, copy=True)

    return {
        name: copy(x) if isinstance(x, Tensor) else SparseTensor(x.coords, copy(x.feats), x.stride)
        for name, x in scene.items()
    }


def _unknown_channels(name: str) -> ValueError:
    return ValueError(f"[export] no layer shows how many channels {name!r} has; pass inputs=")


def _own_layers(module: nn.Module) -> Iterator[nn.Module]:
    for part in module.modules():
        if any(kind.__module__.startswith("voxlace.") for kind in type(part).__mro__):
            yield part


def _channel_counts(module: nn.Module) -> Iterator[int]:
    for part in module.modules():
        for name in "in_channels", "in_features", "num_features":
            if isinstance(count := getattr(part, name, None), int):
                yield count
    for values in (*module.parameters(), *module.buffers()):
        yield from values.shape


def _tensor_type(module: nn.Module) -> Any:
    """That of the drop-in for which the network is written, if it is."""
    layers: list[Any] = [part for part in module.modules() if hasattr(part, "_tensor_type")]
    for layer in layers:
        if getattr(layer, "_needs_example", False):
            raise ValueError(
                f"[export] {type(layer).__name__} clips to its input's spatial shape; "
                f"give a {layer._tensor_type.__name__} as inputs="
            )
    return layers[0]._tensor_type if layers else None


def _like_state(module: nn.Module, feats: Tensor) -> Tensor:
    state = (x for x in (*module.parameters(), *module.buffers()) if x.is_floating_point())
    return feats.to(next(state, feats))


def _own_copy(module: nn.Module, x: SparseTensor) -> SparseTensor:
    """Of PyTorch's arrays, without padding, and with some rows."""
    if not x.count:
        some = _random(module, len(x.stride), x.channels)
        return SparseTensor(some.coords[:8], some.feats[:8], x.stride)
    coords, feats = (
        as_tensor(array, "inputs")[: x.count].detach() for array in (x.coords, x.feats)
    )
    feats = _like_state(module, feats)
    return SparseTensor(coords.to(feats.device), feats, x.stride)


def _random(module: nn.Module, dims: int, channels: int) -> SparseTensor:
    """Two batch items."""
    generator = torch.Generator().manual_seed(0)
    draws = torch.randn(1000, 1 + dims, generator=generator)
    spread = 12 ** (3 / dims)  # Cells then have neighbours in any count of dimensions.
    coords = torch.cat([draws[:, :1] > 0, draws[:, 1:].abs() * spread], dim=1).int().unique(dim=0)
    feats = _like_state(module, torch.randn(len(coords), channels, generator=generator))
    return SparseTensor(coords.to(feats.device), feats)
