"""Several tensors, cell by cell.

`join` picks the result's cells: "inner" (those of every operand, ascending), "outer" (of any,
ascending), "left" or "right" (the first or last operand's own set). Operands that hold the same
cells keep the first one's set. An operand counts as its fill value in a cell that it lacks. With
`capacity`, a new set is padded to that many rows and nothing waits for the GPU.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from voxlace._adapters import adapter_of
from voxlace._joins import USUAL_JOINS, aligned, combine, joined
from voxlace._primitives import without_padding
from voxlace._tensor import SparseTensor, cells_of, tensor_on
from voxlace._types import Array, BinaryOp, Join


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
    cells_of(lhs, "lhs")
    cells_of(rhs, "rhs")
    cells, feats = combine(lhs, rhs, op, join, lhs_fill, rhs_fill, capacity)
    return tensor_on(cells, feats, lhs._manager)


def _named(op: BinaryOp) -> _Binary:
    usual_join = USUAL_JOINS[op]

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


sparse_add = _named("add")
sparse_sub = _named("sub")
sparse_mul = _named("mul")
sparse_maximum = _named("maximum")
sparse_minimum = _named("minimum")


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
    cells, maps = joined(first, [cells_of(x, "tensors") for x in tensors], "cat", join, capacity)
    parts = [aligned(x, cells, row_map, fill) for x, row_map in zip(tensors, maps, strict=True)]
    return tensor_on(cells, adapter_of(first._feats).cat_channels(parts), first._manager)


def reindex_sparse(input: SparseTensor, target: SparseTensor, *, fill: float = 0.0) -> SparseTensor:
    """The features of `input` on the set of `target`, and in its manager."""
    operands = [cells_of(input, "input"), cells_of(target, "target")]
    cells, maps = joined(target, operands, "reindex", "right", None)
    return tensor_on(cells, aligned(input, cells, maps[0], fill), target._manager)


def on_real_rows(x: SparseTensor, function: Callable[[Array], Array]) -> SparseTensor:
    """`function` of the features, with zeros in the padding rows before it and after."""
    cells = cells_of(x)
    if not cells.is_padded:
        return tensor_on(cells, function(x._feats), x._manager)
    result = function(without_padding(cells, x._feats))
    return tensor_on(cells, without_padding(cells, result), x._manager)
