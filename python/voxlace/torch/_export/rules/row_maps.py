"""The calls into C++ that make row maps: joins, selections and dense grids."""

from typing import Any

import torch

from voxlace import _core
from voxlace.torch._export import arrays, sets
from voxlace.torch._export.arrays import apply
from voxlace.torch._export.graph import (
    Value,
    features_of,
    layer,
    new_set,
    node,
    refuse,
    require,
)
from voxlace.torch._export.kinds import as_integers, fixed, on_cells
from voxlace.torch._export.natives import (
    NativeMap,
    NativeSelection,
)
from voxlace.torch._export.rules.indexing import flat_places, nonzero_columns
from voxlace.torch._export.rules.reductions import every, one_beyond, reduced
from voxlace.torch._export.rules.shapes import select, unsqueeze
from voxlace.torch._export.rules.table import CALLS, as_dim, call_rule
from voxlace.torch._export.sets import (
    coords_of,
    fixed_axes,
    indexed,
    lookup,
    recorded_set,
    refuse_padding,
    value_of,
)


@call_rule("RowMap.make")
def _row_map(real: Any, index: Value, source_rows: Any, weights: Value | None) -> NativeMap:
    return NativeMap(real, index, as_dim(source_rows), weights)


CALLS.update(
    {
        "RowMap.index": lambda _, row_map, place: row_map.rows_read,
        "RowMap.rows": lambda _, row_map: row_map.rows_read.shape[0],
        "RowMap.source_rows": lambda _, row_map: row_map.source_size,
    }
)


def _between(real: Any, source: Value, target: Value) -> NativeMap:
    """Gives each cell of `target` the row that it has in `source`."""

    def gather(feats: Value, fill: float) -> Value:
        inputs = [on_cells(feats, source), target]
        return layer("reindex", inputs, target, feats.shape[1], fill=arrays.as_json(fill) or None)

    return NativeMap(real, lookup(source, coords_of(target)), source.shape[0], gather=gather)


@call_rule("join_sets")
def _join_sets(result: Any, place: Any, given: Any, op: str, join: str, capacity: Any) -> Any:
    refuse_padding(capacity)
    made, maps = result
    _, stride, _ = made.summary()
    operands = [value_of(cells) for cells in given]
    if len(set(operands)) == 1:
        return recorded_set(made, operands[0]), [None] * len(maps)
    if len({cells.stride for cells in operands}) > 1:
        refuse("a join of sets that came from different strides")
    if join in ("left", "right"):
        joined = operands[0 if join == "left" else -1]
    else:
        joined = new_set("cat", operands, operands[0].stride, join=join)
    # Where the operands match, C++ keeps the first one's set. They may match here alone.
    kept = next((each for each in given if getattr(each, "real", each).is_same(made)), None)
    coords = made.coords(place)
    if kept is not None and value_of(kept) is not joined:
        made, _ = _core.CoordinateSet.make(coords, stride, None, True)
    rows = torch.arange(len(coords), dtype=torch.int32, device=coords.device)
    return recorded_set(made, joined), [
        None
        if cells is joined
        else _between(real or _core.RowMap.make(rows, len(rows), None), cells, joined)
        for real, cells in zip(maps, operands, strict=True)
    ]


@call_rule("fill_missing")
def _fill_missing(_: Any, cells: Any, row_map: NativeMap, rows: Value, fill: float) -> Value:
    assert row_map.gather is not None
    return row_map.gather(rows.inputs[0], fill)


def _selection(real: Any, op: str, source: Value, *choice: Value, **options: Any) -> Any:
    """One node selects the cells and their features, which the gather that follows will name."""
    cells = new_set(op, [source, *choice], source.stride, token=real, **options)
    del cells.attributes["token"]

    def gather(feats: Value, _: float) -> Value:
        cells.inputs[0], row_map.gather = on_cells(feats, source), by_cell
        cells.shape, cells.dtype = (cells.shape[0], feats.shape[1]), feats.dtype
        return features_of(cells)

    row_map = _between(real.map, source, cells)
    by_cell, row_map.gather = row_map.gather, gather
    return NativeSelection(real, recorded_set(real.set, cells), row_map)


@call_rule("select_rows")
def _select_rows(real: Any, _: Any, cells: Any, rows: Value, is_mask: bool, __: Any) -> Any:
    if is_mask:
        return _selection(real, "prune_mask", value_of(cells), _as_mask(rows))
    return _selection(real, "prune", value_of(cells), as_integers(rows))


def _as_mask(mask: Value) -> Value:
    """`feats[:, channel] > number` has a node of its own, which can run in tiles."""

    def bare(x: Value) -> Value:
        return bare(x.inputs[0]) if x.op in ("cast", "reshape") else x

    test = bare(mask)
    if test.attributes.get("function") == "lt" and not test.inputs[0].rank:
        bar, column, channel = test.inputs[0].constant, bare(test.inputs[1]), 0
        if column.op == "slice" and column.attributes["axis"] == 1 and column.shape[1:] == (1,):
            column, channel = column.inputs[0], column.attributes["bounds"][0]
        elif column.shape[1:] != (1,):
            bar = None
        if bar is not None and column.is_features and isinstance(channel, int) and channel >= 0:
            options = {"channel": channel, "threshold": arrays.as_json(bar.item())}
            return node("greater", [column], torch.int32, mask.shape, "integers", **options)
    return as_integers(mask)


@call_rule("select_box")
def _select_box(real: Any, _: Any, cells: Any, least: Any, greatest: Any, __: Any) -> Any:
    source = value_of(cells)
    corners = {"min_coord": least, "max_coord": greatest}
    options = {name: fixed_axes(corner, len(source.stride)) for name, corner in corners.items()}
    return _selection(real, "crop", source, **options)


@call_rule("topk_rows")
def _topk_rows(_: Any, cells: Any, feats: Value, counts: Any, rho: float) -> Value:
    listed = fixed_axes(counts, fixed(counts.shape[0]) if isinstance(counts, Value) else 0)
    scores = on_cells(feats, value_of(cells))
    return node("topk_rows", [scores], torch.int32, [None], "integers", counts=listed, rho=rho)


@call_rule("map_to_dense")
def _map_to_dense(result: Any, cells: Any, _: Any, shape: Any, origin: Any, batch_size: Any) -> Any:
    coords = coords_of(value_of(cells))
    batch, *columns = (select(coords, 1, axis) for axis in range(fixed(coords.shape[1])))
    if origin is not None:
        starts = sets.per_axis(origin, len(columns))
    elif shape is None:
        starts = [reduced("min", arrays.concat([x, arrays.vector([0])], 0)) for x in columns]
    else:
        starts = [0] * len(columns)
    columns = [
        apply("sub", arrays.cast(x, torch.int64), start)
        for x, start in zip(columns, starts, strict=True)
    ]
    sizes = [
        one_beyond(batch) if batch_size is None else as_dim(batch_size),
        *(map(one_beyond, columns) if shape is None else sets.per_axis(shape, len(columns))),
    ]
    places, inside = arrays.cast(batch, torch.int64), arrays.as_value(True)
    for column, size in zip(columns, sizes[1:], strict=True):
        places = apply("add", apply("mul", places, size), column)
        inside = apply(
            "and", inside, apply("and", apply("le", 0, column), apply("lt", column, size))
        )
    if batch_size is not None:
        require(apply("lt", batch, sizes[0]), "a cell lies in a later batch item than the grid's")
    if origin is not None:
        places = apply("where", inside, places, -1)
    elif shape is not None:
        require(inside, "a cell lies outside the grid")
    return NativeMap(result[0], places, arrays.product(sizes)), tuple(sizes)


@call_rule("map_from_dense")
def _map_from_dense(result: Any, dense: Value, origin: Any, _: Any) -> Any:
    columns = nonzero_columns(apply("eq", every(apply("eq", dense, 0), -1), 0))
    first = arrays.vector([0, *sets.per_axis(origin, len(columns) - 1)])
    coords = apply("add", arrays.concat([unsqueeze(x, 1) for x in columns], 1), first)
    grid = dense.shape[:-1]
    row_map = NativeMap(result[1], flat_places(columns, grid), arrays.product(grid))
    return indexed(result[0], coords), row_map
