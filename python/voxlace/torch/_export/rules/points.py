"""The calls into C++ that take points: voxelisers, interpolation and neighbour search."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from voxlace._neighbors import NeighborEdges
from voxlace.torch._export.graph import (
    Value,
    features_of,
    layer,
    new_set,
    node,
    refuse,
)
from voxlace.torch._export.kinds import as_array, as_integers, as_points, fixed, on_cells
from voxlace.torch._export.natives import (
    NativeMap,
    NativeNeighbors,
)
from voxlace.torch._export.rules.table import CALLS, call_rule
from voxlace.torch._export.sets import (
    coords_of,
    fixed_axes,
    recorded_set,
    refuse_padding,
    value_of,
)


def _on_grid(placed: Any) -> tuple[Value, dict[str, list[float]]]:
    positions, batch_indices, active_rows, voxel_size, origin = placed
    refuse_padding(active_rows)
    dims = fixed(positions.shape[1], "a count of axes")
    grid = {"voxel_size": fixed_axes(voxel_size, dims), "origin": fixed_axes(origin, dims)}
    return as_points(positions, batch_indices), grid


def _point_rows(cells: Value, points: Value) -> Value:
    return node("point_rows", [cells, points], torch.int32, points.shape[:1], "integers")


@call_rule("quantize")
def _quantize(result: Any, placed: Any, *_: Any) -> Any:
    real, (points, grid) = result[0], _on_grid(placed)
    stride = real.summary()[1]
    cells = new_set("voxelize", [points], stride, token=real, stride=list(stride), **grid)
    del cells.attributes["token"]

    def reduce(feats: Value, reduction: str) -> Value:
        cells.inputs.append(as_array(feats))
        cells.attributes["reduction"], row_map.reduce = reduction, None
        cells.shape, cells.dtype = (cells.shape[0], feats.shape[1]), feats.dtype
        return features_of(cells)

    row_map = NativeMap(result[1], _point_rows(cells, points), cells.shape[0], reduce=reduce)
    return recorded_set(real, cells), row_map, result[2]


@call_rule("voxel_features")
def _voxel_features(
    result: Any, positions: Value, batch: Any, size: Any, features: list[str], feats: Any
) -> Any:
    points, grid = _on_grid((positions, batch, None, size, 0.0))
    inputs = [points] if feats is None else [points, as_array(feats)]
    cells = new_set("voxelize", inputs, result[0].summary()[1], features=features, **grid)
    cells.shape = cells.shape[0], result[1].shape[1]
    return recorded_set(result[0], cells), features_of(cells), _point_rows(cells, points)


@call_rule("voxel_map")
def _voxel_map(real: Any, placed: Any, voxels: Any, interpolation: str, stride: Any) -> NativeMap:
    cells, (points, grid) = value_of(voxels), _on_grid(placed)
    if stride is not None:  # The node's voxels are the tensor's own cells.
        own = getattr(voxels, "real", voxels).summary()[1]
        scale = np.divide(own, fixed_axes(stride, len(own)))
        grid["voxel_size"] = (scale * grid["voxel_size"]).tolist()

    def gather(feats: Value, _: float) -> Value:
        inputs = [on_cells(feats, cells), points]
        return layer(
            "devoxelize", inputs, points, feats.shape[1], interpolation=interpolation, **grid
        )

    return NativeMap(real, points, cells.shape[0], gather=gather)


@call_rule("fractions")
def _fractions(_: Any, placed: Any) -> Value:
    points, grid = _on_grid(placed)
    return node("voxel_fractions", [points], torch.float32, points.shape, **grid)


def _search(real: Any, sides: list[Value], options: Sequence[Any]) -> NativeNeighbors:
    *given, capacity = options
    refuse_padding(capacity)
    radius, k = given if len(given) == 2 else (None, *given)
    if isinstance(radius, Value) or isinstance(k, Value):
        refuse("a k or a radius that depends on the input")
    return NativeNeighbors(real, sides, {"radius": radius, "k": k})


@call_rule("NeighborRelation.knn", "NeighborRelation.radius")
def _among_cells(real: Any, _: Any, __: Any, source: Any, query: Any, options: Any) -> Any:
    sides = dict.fromkeys(coords_of(value_of(cells)) for cells in (source, query))
    return _search(real, [*sides], options)


@call_rule("NeighborRelation.build_knn", "NeighborRelation.build_radius")
def _among_points(real: Any, _: Any, source: Any, query: Any, options: Any) -> Any:
    refuse_padding(source[2], query[2])
    sides = [
        as_points(rows, batch) if rows.dtype.is_floating_point else as_integers(rows)
        for rows, batch, _ in (source, query)
        if rows is not None
    ]
    return _search(real, sides, options)


def _found(search: NativeNeighbors, result: str, dtype: torch.dtype = torch.int32) -> Value:
    is_per_edge = result not in ("query_rows", "row_offsets")
    shape = _found(search, "query_rows").shape if is_per_edge else [None]
    kind: Any = "tensor" if dtype.is_floating_point else "integers"
    return node("neighbors", search.sides, dtype, shape, kind, result=result, **search.options)


def _edge_map(real: Any, search: NativeNeighbors, side: int) -> NativeMap:
    rows = _found(search, "query_rows" if side else "source_rows")
    return NativeMap(real, rows, search.sides[side].shape[0])


_OF_A_SEARCH: dict[str, Callable[..., Any]] = {
    "edges": lambda _, search, place: tuple(_found(search, part) for part in NeighborEdges._fields),
    "distances": lambda real, search, place: _found(search, "distances", real.dtype),
    "row_offsets": lambda _, search, place: _found(search, "row_offsets"),
    "count": lambda _, search, place: _found(search, "query_rows").shape[0],
    "n_source": lambda _, search: search.sides[0].shape[0],
    "n_query": lambda _, search: search.sides[-1].shape[0],
    "source_map": lambda real, search: _edge_map(real, search, 0),
    "query_map": lambda real, search: _edge_map(real, search, -1),
}
CALLS.update({f"NeighborRelation.{name}": rule for name, rule in _OF_A_SEARCH.items()})
