"""Polyfills of the methods of a sparse tensor."""

import math
from typing import Any

import torch
from torch import Tensor

from voxlace import _primitives, _tensor, _withholding
from voxlace._manager import CoordinateManager
from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor, tensor_on
from voxlace._types import Axes
from voxlace.torch._compile import builders
from voxlace.torch._compile.building import build, read
from voxlace.torch._compile.stand_ins import (
    TracedManager,
    TracedRowMap,
    TracedSet,
    outside_the_graph,
)
from voxlace.torch._polyfills.base import polyfill_of, spelled_out


@polyfill_of(SparseTensor.__init__)
def _init(
    self: SparseTensor,
    coords: Tensor,
    feats: Tensor,
    stride: Axes = 1,
    *,
    active_rows: Tensor | None = None,
    coord_manager: CoordinateManager | None = None,
    reduce: str | None = None,
) -> None:
    merges, given = reduce is not None, coords.shape[0]
    arguments = coord_manager, coords, stride, active_rows, merges
    handle, rows = build(builders.index, *arguments, rows=None if merges else given)
    if merges:
        feats = _primitives.reduce_rows(TracedRowMap(handle, ".2", given, rows), feats, reduce)
    cells = TracedSet(handle, ".1", rows, active_rows is not None and not merges)
    self._cells = cells.at_stride(spelled_out(stride, coords.shape[1] - 1))
    self._manager = TracedManager(handle, ".0") if coord_manager is None else coord_manager
    self._feats, self._unread = _checked(cells, feats), None


@polyfill_of(_withholding.reveal)
def _reveal(x: Any) -> bool:
    """Reads the features of the real tensor, while the graph is traced."""
    torch._dynamo.comptime.comptime(_reveal_now)
    return True


def _reveal_now(context: Any) -> None:
    _withholding.reveal(
        context.get_local("x")._i_will_not_complain_if_bc_breaks_VariableTracker().value
    )


@polyfill_of(_tensor._fused_sum)
def _unfused_sum(lhs: SparseTensor, rhs: SparseTensor) -> None:
    return None


@polyfill_of(SparseTensor.replace)
def _replace(x: SparseTensor, feats: Tensor) -> SparseTensor:
    return tensor_on(x._cells, _checked(x._cells, feats), x._manager)


@polyfill_of(vars(SparseTensor)["coords"].fget)
def _coords(x: SparseTensor) -> Tensor:
    shape = x._cells.rows, 1 + x._cells.dims
    return read(builders.coords, x._cells, shape=shape, device=x._feats.device)


@polyfill_of(SparseTensor.dense)
def _dense(
    x: SparseTensor,
    shape: Axes | None = None,
    *,
    origin: Axes | None = None,
    batch_size: int | None = None,
) -> Any:
    if shape is None:
        return outside_the_graph(SparseTensor.dense, x, origin=origin, batch_size=batch_size)
    handle, items = build(builders.grid_map, x._cells, shape, origin, batch_size, rows=batch_size)
    sizes = spelled_out(shape, x._cells.dims)
    row_map = TracedRowMap(handle, "", x._cells.rows, items * math.prod(sizes))
    return _primitives.reduce_rows(row_map, x._feats, "sum").reshape(items, *sizes, x.channels)


@polyfill_of(PlacedSet.batch_size)
def _batch_size(cells: PlacedSet) -> int:
    return build(builders.batch_size, cells)[1]


def _checked(cells: PlacedSet, feats: Tensor) -> Tensor:
    if feats.ndim != 2 or not feats.is_floating_point():
        raise ValueError("[feats] must be floats of shape (rows, channels)")
    torch._check(feats.shape[0] == cells.rows)  # The features need a row for each cell.
    return feats
