"""From general arrays to the kinds of value that layers and sets take."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from voxlace.torch._export import arrays
from voxlace.torch._export.graph import Dim, Value, current, layer, node, refuse
from voxlace.torch._export.location import Refusal

Arrangement: TypeAlias = Callable[[Tensor], Tensor]


def fixed(dim: Dim, what: str = "a channel count") -> int:
    if not isinstance(dim, int):
        refuse(f"{what} that depends on the input")
    return dim


def _as_it_is(x: Tensor) -> Tensor:
    return x


def weight(value: Value | None, arrange: Arrangement = _as_it_is) -> Tensor | None:
    return None if value is None else required_weight(value, arrange)


def required_weight(value: Value, arrange: Arrangement = _as_it_is) -> Tensor:
    """The values of a parameter as float64, or a view of it if it is lent."""
    if value.lent is not None:
        view = arrange(value.lent)
        if not torch._C._is_alias_of(view, value.lent):  # type: ignore[attr-defined]
            raise Refusal(
                f"it has weights that are laid out in another order, {current.get().where}"
            )
        return view
    if value.constant is None and current.get().dtype is not None:
        raise Refusal(f"it has weights that are computed, {current.get().where}")
    if value.constant is None:
        refuse("weights that depend on the input")
    return arrange(value.constant.double())


def as_features(x: Value) -> Value:
    if x.is_features:
        return x
    features = node("features", [x], x.dtype, x.shape, "array", channels=fixed(x.shape[1]))
    features.follows_features = True
    return features


def as_array(x: Value) -> Value:
    """Features that are on no set."""
    if x.cells is None:
        return as_features(x)
    return node("features", [x], x.dtype, x.shape, "array")


def on_cells(x: Value, cells: Value) -> Value:
    if x.cells is cells:
        return x
    if x.op == "features" and x.inputs[0].cells is cells:
        return x.inputs[0]
    placed = layer("replace", [cells, as_array(x)], cells, x.shape[1])
    placed.dtype = current.get().dtype or x.dtype
    return placed


def on_rows(x: Value, step: Callable[[Value], Value]) -> Value:
    """A layer's `step` along the last axis of an array of any rank."""
    if x.rank == 2:
        return step(as_features(x))
    rows = step(as_features(arrays.reshape(x, [arrays.product(x.shape[:-1]), x.shape[-1]])))
    return arrays.reshape(rows, [*x.shape[:-1], rows.shape[1]])


def as_integers(x: Value) -> Value:
    while x.op == "cast" and x.inputs[0].kind == "integers" and x.dtype is not torch.uint8:
        x = x.inputs[0]
    if x.kind == "integers":
        return x
    channels = fixed(x.shape[1]) if x.rank == 2 else None
    return node("integers", [x], torch.int32, x.shape, "integers", channels=channels)


def as_points(positions: Value, batch_indices: Value | None) -> Value:
    batch = [] if batch_indices is None else [as_integers(batch_indices)]
    dims = None if positions.is_features else fixed(positions.shape[1], "a count of axes")
    positions = as_array(positions) if positions.is_features else positions
    return node(
        "points", [positions, *batch], positions.dtype, positions.shape, "points", dims=dims
    )
