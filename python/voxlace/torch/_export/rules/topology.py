"""The calls into C++ that make or search sets and kernel relations."""

from collections.abc import Sequence
from typing import Any

import torch

from voxlace._kernel import Request
from voxlace.torch._export import arrays, sets
from voxlace.torch._export.arrays import apply
from voxlace.torch._export.graph import (
    Dim,
    Value,
    node,
)
from voxlace.torch._export.kinds import as_integers, fixed
from voxlace.torch._export.natives import (
    NativeMap,
    NativeRelation,
    NativeSet,
)
from voxlace.torch._export.rules.reductions import distinct_rows, one_beyond
from voxlace.torch._export.rules.shapes import select
from voxlace.torch._export.rules.table import CALLS, call_rule
from voxlace.torch._export.sets import (
    coords_of,
    fixed_axes,
    indexed,
    lookup,
    recorded_set,
    refuse_padding,
    value_of,
)

MAKERS = ("CoordinateSet.make", "CoordinateManager.insert_coords", "merge_duplicates")
"""These are recorded even for constant coordinates, so that the sets' relations are."""


@call_rule("Place.of", "stride_across", "check_linear", "check_norm", "check_operands")
@call_rule("CoordinateManager.insert", "CoordinateSet.check", "CoordinateSet.check_features")
@call_rule("CoordinateSet.is_same", "KernelRelation.check", "KernelRelation.fine_to_coarse")
@call_rule("KernelRelation.identity", "KernelRelation.n_kernels", "KernelRelation.offsets")
@call_rule("NeighborRelation.check", "NeighborRelation.identity")
def _same_for_every_input(result: Any, *_: Any) -> Any:
    return result


@call_rule("CoordinateSet.make")
def _make(result: Any, coords: Value, *_: Any) -> Any:
    return indexed(result[0], coords), result[1]


@call_rule("CoordinateManager.insert_coords")
def _insert_coords(result: Any, manager: Any, coords: Value, *_: Any) -> Any:
    return _make(result, coords)


@call_rule("merge_duplicates")
def _merge_duplicates(result: Any, coords: Value, *_: Any) -> Any:
    cells = indexed(result[0], coords, merge=True)
    row_map = NativeMap(result[1], lookup(cells.value, coords), cells.value.shape[0])
    if as_integers(coords).op == "coords":  # Those of a set, so there is nothing to merge.
        row_map.reduce = row_map.gather = lambda feats, _: feats
    return cells, row_map


@call_rule("downsample_coords")
def _downsample_coords(
    result: Any, _: Any, coords: Value, active: Any, stride: Any, capacity: Any
) -> Any:
    refuse_padding(active, capacity)
    steps = [1, *fixed_axes(stride, fixed(coords.shape[1]) - 1)]
    parents = coords if set(steps) == {1} else apply("floor_div", coords, arrays.vector(steps))
    return indexed(result, distinct_rows(parents)[0])


@call_rule("CoordinateSet.summary")
def _summary(result: Any, cells: NativeSet) -> Any:
    return cells.value.shape[0], *result[1:]


@call_rule("count_batch_items")
def _count_batch_items(_: int, __: Any, cells: Any) -> Value:
    count = one_beyond(select(coords_of(value_of(cells)), 1, 0))
    count.items_of, count.is_number = value_of(cells), True
    return count


@call_rule("CoordinateSet.lookup")
def _lookup(_: Any, cells: Any, queries: Value, active_rows: Any = None) -> Value:
    refuse_padding(active_rows)
    return lookup(value_of(cells), queries)


@call_rule("morton_order")
def _morton_order(_: Any, __: Any, coords: Value, active_rows: Any) -> Value:
    refuse_padding(active_rows)
    return node("morton_order", [as_integers(coords)], torch.int32, coords.shape[:1], "integers")


@call_rule("made_within")
def _made_within(_: None, cells: NativeSet, shape: Sequence[Dim]) -> None:
    sets.keep_source_within(cells.value, shape)


CALLS.update(
    {
        "CoordinateSet.coords": lambda _, cells, place: coords_of(cells.value),
        "CoordinateSet.count": lambda _, cells, place: cells.value.shape[0],
        "CoordinateSet.active_rows": lambda _, cells, place: arrays.vector(cells.value.shape[:1]),
        "CoordinateManager.inverse_map": lambda _, manager, place, source, target: lookup(
            value_of(source), coords_of(value_of(target))
        ),
    }
)


@call_rule("KernelRelation.build")
def _build(real: Any, _: Any, source: Any, request: Request, target: Any) -> NativeRelation:
    input = recorded_set(real.input, value_of(source))
    if request[0] == "target" or real.output.is_same(real.input):
        output = value_of(target)
    else:
        output = sets.derive(input.value, request)
    return NativeRelation(real, input, recorded_set(real.output, output), request)


@call_rule("CoordinateManager.relation")
def _relation(real: Any, manager: Any, *arguments: Any) -> NativeRelation:
    return _build(real, *arguments)


@call_rule("KernelRelation.transposed")
def _transposed(real: Any, relation: NativeRelation) -> NativeRelation:
    return NativeRelation(real, relation.output, relation.input, relation.request)
