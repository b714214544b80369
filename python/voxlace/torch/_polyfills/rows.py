"""Polyfills of the operators that choose rows, or go between points and voxels."""

from typing import Any

import torch
from torch import Tensor

from voxlace import _primitives, ops
from voxlace._tensor import SparseTensor, cells_of, tensor_on
from voxlace._types import Axes
from voxlace.ops import _points
from voxlace.torch._compile import builders
from voxlace.torch._compile.building import build, read
from voxlace.torch._compile.stand_ins import (
    TracedManager,
    TracedRowMap,
    TracedSet,
    outside_the_graph,
)
from voxlace.torch._polyfills.base import polyfill_of, spelled_out


@polyfill_of(ops.prune)
def _prune(x: SparseTensor, rows: Tensor, *, capacity: int | None = None) -> SparseTensor:
    is_mask = rows.dtype is torch.bool
    return _selected(x, capacity, "rows", rows.int() if is_mask else rows, is_mask)


@polyfill_of(ops.prune_mask)
def _prune_mask(x: SparseTensor, mask: Tensor, *, capacity: int | None = None) -> SparseTensor:
    return _selected(x, capacity, "rows", mask * 1, True)


@polyfill_of(ops.crop)
def _crop(
    x: SparseTensor, *, min_coord: Axes, max_coord: Axes, capacity: int | None = None
) -> SparseTensor:
    return _selected(x, capacity, "box", min_coord, max_coord)


@polyfill_of(ops.voxelize)
def _voxelize(
    points: Tensor,
    feats: Tensor,
    voxel_size: Any = 1.0,
    *,
    batch_indices: Tensor | None = None,
    origin: Any = 0.0,
    active_rows: Tensor | None = None,
    reduction: str = "mean",
    stride: Axes = 1,
    capacity: int | None = None,
    return_inverse: bool = False,
) -> Any:
    placed = points, batch_indices, active_rows, voxel_size, origin
    handle, rows = build(builders.voxels, stride, capacity, *placed, rows=capacity)
    cells = TracedSet(handle, ".1", rows, capacity is not None)
    cells.at_stride(spelled_out(stride, points.shape[1]))
    row_map = TracedRowMap(handle, ".2", points.shape[0], rows)
    combined = _primitives.reduce_rows(row_map, feats, reduction)
    x = tensor_on(cells, combined, TracedManager(handle, ".0"))
    if not return_inverse:
        return x
    return x, read(builders.index_of, row_map, cells, shape=[row_map.rows], device=points.device)


@polyfill_of(ops.devoxelize)
def _devoxelize(
    points: Tensor,
    voxels: SparseTensor,
    voxel_size: Any = 1.0,
    *,
    batch_indices: Tensor | None = None,
    point_active_rows: Tensor | None = None,
    origin: Any = 0.0,
    interpolation: str = "linear",
    stride: Axes | None = None,
) -> Any:
    if interpolation == "linear" and points.requires_grad and torch.is_grad_enabled():
        outside_the_graph(_points._refuse_gradient, points, "devoxelize")
    cells = cells_of(voxels, "voxels")
    placed = points, batch_indices, point_active_rows, voxel_size, origin
    handle, rows = build(
        builders.point_map, cells, interpolation, stride, *placed, rows=points.shape[0]
    )
    return _primitives.gather_rows(TracedRowMap(handle, "", rows, cells.rows), voxels._feats)


def _selected(x: SparseTensor, capacity: int | None, *how: Any) -> SparseTensor:
    source = cells_of(x)
    handle, rows = build(builders.select, x._manager, source, *how, capacity, rows=capacity)
    feats = _primitives.gather_rows(TracedRowMap(handle, ".1", rows, source.rows), x._feats)
    cells = TracedSet(handle, ".0", rows, capacity is not None).at_stride(source.stride)
    return tensor_on(cells, feats, x._manager)
