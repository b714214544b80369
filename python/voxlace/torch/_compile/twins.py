"""What `torch.compile` traces in place of the functions that call into C++.

A twin works out sizes and strides, and leaves the work and its checks to a builder.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from voxlace import _adapters, _checks, _core, _primitives, ops
from voxlace._cells import Cells
from voxlace._kernel import Request
from voxlace._manager import CoordinateManager
from voxlace._primitives import Primitive
from voxlace._relation import KernelRelation
from voxlace._tensor import SparseTensor, cells_of, tensor_on
from voxlace._types import Axes
from voxlace.ops import _join, _points, _pool
from voxlace.torch import _binder
from voxlace.torch._compile import builders
from voxlace.torch._compile.building import build, constant, read
from voxlace.torch._compile.operators import call_operator, has_operator
from voxlace.torch._compile.stand_ins import (
    TracedCells,
    TracedManager,
    TracedRelation,
    TracedRowMap,
    outside_the_graph,
    stand_in_for,
)
from voxlace.torch._modes import is_transformed
from voxlace.torch._operands import autocast

Function = Callable[..., Any]
_TWINS: dict[Function, Function] = {}


def install() -> None:
    for original, twin in _TWINS.items():
        vars(original)["_torchdynamo_inline"] = twin


def twin_of(original: Any) -> Callable[[Function], Function]:
    return lambda twin: _TWINS.setdefault(original, twin)


@twin_of(_binder.bind)
def _bind(primitive: Primitive, arguments: tuple[Any, ...]) -> Any:
    if is_transformed() or type(arguments[0]) is _core.RowMap or not has_operator(primitive):
        return outside_the_graph(primitive, *arguments)
    return call_operator(primitive, autocast(primitive, arguments))


@twin_of(Primitive.__call__)
def _call(primitive: Primitive, *arguments: Any) -> Any:
    if not isinstance(arguments[1], Tensor):
        return outside_the_graph(primitive, *arguments)
    return _bind(primitive, arguments)


@twin_of(_adapters.adapter_of)
def _adapter_of(array: Any, name: str = "feats") -> Any:
    if not isinstance(array, Tensor):
        return outside_the_graph(_adapters.adapter_of, array, name)
    from voxlace.torch._adapter import ADAPTER

    return ADAPTER


@twin_of(SparseTensor.__init__)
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
    cells = TracedCells(handle, ".1", rows, active_rows is not None and not merges)
    self._cells = cells.at_stride(_spelled_out(stride, coords.shape[1] - 1))
    self._manager = TracedManager(handle, ".0") if coord_manager is None else coord_manager
    self._feats = _checked(cells, feats)


@twin_of(SparseTensor.replace)
def _replace(x: SparseTensor, feats: Tensor) -> SparseTensor:
    return tensor_on(x._cells, _checked(x._cells, feats), x._manager)


@twin_of(vars(SparseTensor)["coords"].fget)
def _coords(x: SparseTensor) -> Tensor:
    shape = x._cells.rows, 1 + x._cells.dims
    return read(builders.coords, x._cells, shape=shape, device=x._feats.device)


@twin_of(SparseTensor.dense)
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
    sizes = _spelled_out(shape, x._cells.dims)
    row_map = TracedRowMap(handle, "", x._cells.rows, items * math.prod(sizes))
    return _primitives.reduce_rows(row_map, x._feats, "sum").reshape(items, *sizes, x.channels)


@twin_of(Cells.batch_size)
def _batch_size(cells: Cells) -> int:
    return build(builders.batch_size, cells)[1]


@twin_of(CoordinateManager._relation)
def _relation(
    manager: CoordinateManager, source: Cells, asked: Request, target: Cells | None = None
) -> TracedRelation:
    kind, (size, stride, _, _, offsets), support, _, capacity = constant(asked)
    steps = _spelled_out(stride, source.dims)
    keeps_cells = kind in ("submanifold", "forward") and support == "parents" and max(steps) == 1
    output = source if keeps_cells else target
    known = capacity if output is None else output.rows
    handle, rows = build(builders.relation, manager, source, asked, target, rows=known)
    if output is None:
        pairs = zip(source.stride, steps, strict=True)
        strides = [own * step if kind == "forward" else own // step for own, step in pairs]
        output = TracedCells(handle, "._output", rows, capacity is not None).at_stride(strides)
    taps = math.prod(_spelled_out(size, source.dims)) if offsets is None else len(offsets)
    return TracedRelation(handle, "", source, output, taps)


@twin_of(vars(KernelRelation)["T"].fget)
def _transposed(relation: KernelRelation) -> Any:
    return stand_in_for(relation).T


@twin_of(vars(KernelRelation)["n_kernels"].fget)
def _n_kernels(relation: KernelRelation) -> Any:
    return stand_in_for(relation).n_kernels


@twin_of(_pool.tent_size)
def _tent_size(stride: Axes) -> Axes:
    return 2 * stride - 1 if isinstance(stride, int) else [2 * step - 1 for step in stride]


@twin_of(_join._join_sets)
def _join_sets(
    owner: SparseTensor, operands: list[Cells], op: str, join: str, capacity: int | None
) -> tuple[Cells, list[TracedRowMap]]:
    own, kept = owner._cells, None
    if join == "right":
        kept = operands[-1]
    elif join == "left" or all([cells is operands[0] for cells in operands]):  # noqa: C419
        kept = operands[0]
    arguments = owner._manager, own, str(owner._feats.device), (op, join, capacity), *operands
    handle, rows = build(builders.join, *arguments, rows=None if kept is None else kept.rows)
    maps = [TracedRowMap(handle, f".{i + 1}", rows, x.rows) for i, x in enumerate(operands)]
    if kept is own:
        return own, maps
    may_be_padded = capacity is not None or any([x.is_padded for x in operands])  # noqa: C419
    return TracedCells(handle, ".0", rows, may_be_padded).at_stride(own.stride), maps


@twin_of(ops.prune)
def _prune(x: SparseTensor, rows: Tensor, *, capacity: int | None = None) -> SparseTensor:
    is_mask = rows.dtype is torch.bool
    return _selected(x, capacity, "rows", rows.int() if is_mask else rows, is_mask)


@twin_of(ops.prune_mask)
def _prune_mask(x: SparseTensor, mask: Tensor, *, capacity: int | None = None) -> SparseTensor:
    return _selected(x, capacity, "rows", mask * 1, True)


@twin_of(ops.crop)
def _crop(
    x: SparseTensor, *, min_coord: Axes, max_coord: Axes, capacity: int | None = None
) -> SparseTensor:
    return _selected(x, capacity, "box", min_coord, max_coord)


@twin_of(ops.voxelize)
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
    cells = TracedCells(handle, ".1", rows, capacity is not None)
    cells.at_stride(_spelled_out(stride, points.shape[1]))
    row_map = TracedRowMap(handle, ".2", points.shape[0], rows)
    combined = _primitives.reduce_rows(row_map, feats, reduction)
    x = tensor_on(cells, combined, TracedManager(handle, ".0"))
    if not return_inverse:
        return x
    return x, read(builders.index_of, row_map, cells, shape=[row_map.rows], device=points.device)


@twin_of(ops.devoxelize)
def _devoxelize(
    points: Tensor,
    voxels: SparseTensor,
    voxel_size: Any = 1.0,
    *,
    batch_indices: Tensor | None = None,
    point_active_rows: Tensor | None = None,
    origin: Any = 0.0,
    interpolation: str = "linear",
) -> Any:
    if interpolation == "linear" and points.requires_grad and torch.is_grad_enabled():
        outside_the_graph(_points._refuse_gradient, points, "devoxelize")
    cells = cells_of(voxels, "voxels")
    placed = points, batch_indices, point_active_rows, voxel_size, origin
    handle, rows = build(builders.point_map, cells, interpolation, *placed, rows=points.shape[0])
    return _primitives.gather_rows(TracedRowMap(handle, "", rows, cells.rows), voxels._feats)


@twin_of(_checks.check_operands)
def _check_operands(op: str, lhs: Tensor, rhs: Tensor) -> None:
    torch._check(lhs.shape[1] == rhs.shape[1], lambda: "the tensors need equal channel counts")


@twin_of(_checks.check_norm)
def _check_norm(feats: Tensor, norm: Any) -> None:
    for array in norm[1:5]:
        if array is not None and array.shape != feats.shape[1:]:
            raise ValueError("a norm needs one value for each channel")


@twin_of(_checks.check_activation)
@twin_of(_checks.check_linear)
def _left_to_the_operator(*arguments: Any) -> None:
    pass


def _selected(x: SparseTensor, capacity: int | None, *how: Any) -> SparseTensor:
    source = cells_of(x)
    handle, rows = build(builders.select, x._manager, source, *how, capacity, rows=capacity)
    feats = _primitives.gather_rows(TracedRowMap(handle, ".1", rows, source.rows), x._feats)
    cells = TracedCells(handle, ".0", rows, capacity is not None).at_stride(source.stride)
    return tensor_on(cells, feats, x._manager)


def _checked(cells: Cells, feats: Tensor) -> Tensor:
    if feats.ndim != 2 or not feats.is_floating_point():
        raise ValueError("[feats] must be floats of shape (rows, channels)")
    torch._check(feats.shape[0] == cells.rows, lambda: "[feats] needs a row for each cell")
    return feats


def _spelled_out(value: Any, dims: int) -> Sequence[int]:
    return list(value) if isinstance(value, (tuple, list)) else [value] * constant(dims)
