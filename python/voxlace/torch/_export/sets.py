"""Coordinate sets in the graph. A set is known by the value that made it."""

from collections.abc import Sequence
from operator import le, mul
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from voxlace import _core
from voxlace._kernel import Request
from voxlace.torch._export import arrays
from voxlace.torch._export.graph import Value, current, new_set, node, refuse, require
from voxlace.torch._export.kinds import as_integers, fixed
from voxlace.torch._export.natives import NativeSet

_NO_LIMIT = 2**30 - 1
"""The greatest bound that a model file takes."""


def recorded_set(real: _core.CoordinateSet, value: Value) -> NativeSet:
    """One object for each set of C++, which keeps the value that it had first."""
    if real.summary()[2]:
        refuse("a set with padding")
    graph = current.get()
    made: NativeSet = graph.sets.setdefault(graph.set_ids.insert(real), NativeSet(real, value))
    return made


def value_of(cells: Any) -> Value:
    """A set that was there before the recording is a constant."""
    if isinstance(cells, NativeSet):
        return cells.value
    coords = arrays.constant(from_dlpack(cells.views()[0]))
    return recorded_set(cells, index(coords, cells.summary()[1])).value


def coords_of(cells: Value) -> Value:
    shape = cells.shape[0], 1 + len(cells.stride)
    return node("coords", [cells], torch.int32, shape, "integers")


def index(coords: Value, stride: Sequence[int], merge: bool = False) -> Value:
    """A tensor that is rebuilt from another's coordinates has its set, whatever its stride."""
    rows = as_integers(coords)
    if rows.op == "coords":
        return rows.inputs[0]
    cells = new_set("index", [rows], stride, stride=list(stride), merge=merge or None)
    if not merge:
        cells.shape = (coords.shape[0], 1)
    return cells


def indexed(real: _core.CoordinateSet, coords: Value, merge: bool = False) -> NativeSet:
    return recorded_set(real, index(coords, real.summary()[1], merge))


def refuse_padding(*options: object) -> None:
    if any(option is not None for option in options):
        refuse("a capacity or a count of active rows")


def at_stride(cells: Value, stride: Sequence[int]) -> Value:
    if cells.stride == tuple(stride):
        return cells
    again = new_set("index", [coords_of(cells)], stride, stride=list(stride))
    again.shape = (cells.shape[0], 1)
    return again


def lookup(cells: Value, coords: Value) -> Value:
    return node("lookup", [cells, as_integers(coords)], torch.int32, coords.shape[:1], "integers")


def per_axis(values: Any, dims: int) -> list[Any]:
    if isinstance(values, Value) and values.rank:
        return [arrays.take(values, arrays.number(axis)) for axis in range(dims)]
    listed = list(values) if isinstance(values, Sequence | np.ndarray) else [values] * dims
    return [x.item() if isinstance(x, np.generic) else x for x in listed]


def fixed_axes(values: Any, dims: int) -> list[Any]:
    if isinstance(values, Value) and values.constant is not None:
        values = values.constant.tolist()
    return [
        fixed(x, "a grid or a kernel") if isinstance(x, Value) else x
        for x in per_axis(values, dims)
    ]


def kernel_of(request: Request, dims: int) -> dict[str, Any]:
    size, stride, padding, dilation, offsets = request[1]
    given = {"stride": stride, "padding": padding}
    if offsets is None:
        given |= {"kernel_size": size, "dilation": dilation}
    kernel = {name: fixed_axes(values, dims) for name, values in given.items()}
    return kernel if offsets is None else kernel | {"offsets": np.asarray(offsets).tolist()}


def derive(source: Value, request: Request) -> Value:
    """The set that a relation from `source` makes."""
    kind, _, support, bounds, _ = request
    dims, to = len(source.stride), support if kind == "forward" else "children"
    attributes, inputs = kernel_of(request, dims), [source]
    step = attributes["stride"]
    if to != "children":
        stride = list(map(mul, source.stride, step))
    else:
        divides = not np.remainder(source.stride, step).any()
        stride = np.floor_divide(source.stride, step).tolist() if divides else [1] * dims

    if (margin := getattr(bounds, "margin", None)) is not None:
        attributes["margin"] = list(margin)
    elif bounds is not None:
        ends = [*per_axis(bounds[0], dims), *per_axis(bounds[1], dims)]
        if any(isinstance(end, Value) for end in ends):
            inputs.append(as_integers(arrays.vector(ends)))
        else:
            ends = np.clip(ends, -_NO_LIMIT, _NO_LIMIT).tolist()
            attributes |= {"lower": ends[:dims], "upper": ends[dims:]}
    made = new_set("cells", inputs, stride, to=to, **attributes)
    if bounds is not None and margin is None:
        made.bounds = ends
    # Every kernel of one stride has the same parents.
    return current.get().known.setdefault((to, source, *step), made) if to == "parents" else made


def keep_source_within(cells: Value, shape: Sequence[Any]) -> None:
    """Makes a run fail if `cells`, which are clipped, come from a cell outside `shape`."""
    source, dims = cells.inputs[0], len(cells.stride)
    shape = [*shape, *[_NO_LIMIT] * dims][:dims]
    bounds: list[Any] = source.bounds
    lower, upper = bounds[:dims], bounds[dims:]
    if lower == [0] * dims and upper == shape:
        return
    if all(isinstance(size, int) for size in shape):
        is_known = lower == [0] * dims and all(isinstance(end, int) for end in upper)
        if not (is_known and all(map(le, upper, shape))):
            earlier = cells.attributes.get("within", shape)
            cells.attributes["within"] = list(map(min, earlier, shape))
    else:
        # Programs give their greatest index as the shape.
        coords = arrays.cut(coords_of(source), 1, 1)
        inside = arrays.apply("le", 0, coords), arrays.apply("le", coords, arrays.vector(shape))
        require(arrays.apply("and", *inside), "a cell lies outside the spatial shape")
