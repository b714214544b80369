"""Several tensors, cell by cell.

`join` picks the result's cells: "inner" (those of every operand, ascending), "outer" (of any,
ascending), "left" or "right" (the first or last operand's own set). Operands that hold the same
cells keep the first one's set. An operand counts as its fill value in a cell that it lacks. With
`capacity`, a new set is padded to that many rows and nothing waits for the GPU.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, get_args

from voxlace import _core, _primitives
from voxlace._adapters import adapter_of
from voxlace._primitives import without_padding
from voxlace._rowwise import check_operands
from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor, cells_of, tensor_on
from voxlace._tracing import call
from voxlace._types import Array, BinaryOp, Join

_JOINS = get_args(Join)


class _Binary(Protocol):
    def __call__(
        self,
        lhs: SparseTensor,
        rhs: SparseTensor,
        *,
        join: Join = ...,
        lhs_fill: float = 0.0,
        rhs_fill: float = 0.0,
        capacity: int | None = None,
    ) -> SparseTensor: ...


def sparse_binary(
    lhs: SparseTensor,
    rhs: SparseTensor,
    op: BinaryOp,
    *,
    join: Join = "outer",
    lhs_fill: float = 0.0,
    rhs_fill: float = 0.0,
    capacity: int | None = None,
) -> SparseTensor:
    """`op` on two tensors with equal channel counts. NaN wins in "maximum" and "minimum"."""
    left, right = cells_of(lhs, "lhs"), cells_of(rhs, "rhs")
    check_operands(op, lhs._feats, rhs._feats)
    cells, maps = _joined(lhs, [left, right], op, join, capacity)
    feats = adapter_of(lhs._feats).combine(
        op, _aligned(lhs, cells, maps[0], lhs_fill), _aligned(rhs, cells, maps[1], rhs_fill)
    )
    return tensor_on(cells, feats, lhs._manager)


def _named(op: BinaryOp, usual_join: Join) -> _Binary:
    def operator(
        lhs: SparseTensor,
        rhs: SparseTensor,
        *,
        join: Join = usual_join,
        lhs_fill: float = 0.0,
        rhs_fill: float = 0.0,
        capacity: int | None = None,
    ) -> SparseTensor:
        return sparse_binary(
            lhs, rhs, op, join=join, lhs_fill=lhs_fill, rhs_fill=rhs_fill, capacity=capacity
        )

    operator.__name__ = operator.__qualname__ = f"sparse_{op}"
    operator.__doc__ = f'`sparse_binary` with "{op}", and by default an {usual_join} join.'
    return operator


sparse_add = _named("add", "outer")
sparse_sub = _named("sub", "outer")
sparse_mul = _named("mul", "inner")
sparse_maximum = _named("maximum", "inner")
sparse_minimum = _named("minimum", "inner")


def cat(
    tensors: Sequence[SparseTensor],
    *,
    join: Join = "inner",
    fill: float = 0.0,
    capacity: int | None = None,
) -> SparseTensor:
    """The channels of `tensors` side by side."""
    if isinstance(tensors, SparseTensor):
        raise TypeError("[tensors] needs a sequence of tensors, such as cat([a, b])")
    if not tensors:
        raise ValueError("[tensors] needs at least one tensor, but is empty")
    first = tensors[0]
    cells, maps = _joined(first, [cells_of(x, "tensors") for x in tensors], "cat", join, capacity)
    parts = [_aligned(x, cells, row_map, fill) for x, row_map in zip(tensors, maps, strict=True)]
    return tensor_on(cells, adapter_of(first._feats).cat_channels(parts), first._manager)


def reindex_sparse(input: SparseTensor, target: SparseTensor, *, fill: float = 0.0) -> SparseTensor:
    """The features of `input` on the set of `target`, and in its manager."""
    operands = [cells_of(input, "input"), cells_of(target, "target")]
    cells, maps = _joined(target, operands, "reindex", "right", None)
    return tensor_on(cells, _aligned(input, cells, maps[0], fill), target._manager)


def _joined(
    owner: SparseTensor, operands: list[PlacedSet], op: str, join: Join, capacity: int | None
) -> tuple[PlacedSet, Sequence[_core.RowMap | None]]:
    """The result's cells, in the manager of `owner`, and how they read each operand."""
    own = owner._cells
    if capacity is None and join in _JOINS and not own.is_padded:
        for cells in operands:
            if cells is not own:
                break
        else:
            return own, (None,) * len(operands)
    return _join_sets(owner, operands, op, join, capacity)


def _join_sets(
    owner: SparseTensor, operands: list[PlacedSet], op: str, join: Join, capacity: int | None
) -> tuple[PlacedSet, Sequence[_core.RowMap | None]]:
    own = owner._cells
    made, maps = call(_core.join_sets, own.place, [x.native for x in operands], op, join, capacity)
    return own if made.is_same(own.native) else owner._manager._insert(made, own.place), maps


def _aligned(x: SparseTensor, cells: PlacedSet, row_map: _core.RowMap | None, fill: float) -> Array:
    if row_map is None:
        return without_padding(cells, x._feats)
    rows = _primitives.gather_rows(row_map, x._feats)
    return rows if fill == 0 else adapter_of(rows).fill_missing(cells, row_map, rows, fill)


def on_real_rows(x: SparseTensor, function: Callable[[Array], Array]) -> SparseTensor:
    """`function` of the features, with zeros in the padding rows before it and after."""
    cells = cells_of(x)
    result = function(without_padding(cells, x._feats))
    return tensor_on(cells, without_padding(cells, result), x._manager)
