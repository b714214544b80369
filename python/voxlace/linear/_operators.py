"""The library's operators as maps from one array to one.

Those that treat columns or channels alike take any number of them, in a call, a composition or a
solver. Their `in_types` name the default, which `check_transpose` and `to_scipy` use.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from voxlace import _core, _primitives
from voxlace._adapters import adapter_of
from voxlace._arguments import as_integer, as_positive
from voxlace._gate import call
from voxlace._neighbors import NeighborRelation
from voxlace._primitives import Spec
from voxlace._primitives.convolution import by_tap, transposed_taps
from voxlace._primitives.sparse_products import promoted
from voxlace._relation import KernelRelation
from voxlace._types import Array
from voxlace.linear._map import Leaves, LinearMap
from voxlace.linear._trees import Types
from voxlace.ops._convolve import convolve, not_a_relation
from voxlace.sparse import SparseMatrix, tridiagonal_solve
from voxlace.sparse._arrays import alike, with_dtype

Shape = tuple[int, ...]


@dataclass(frozen=True)
class _Operator:
    name: str
    product: Callable[[Array, bool], Array]
    """Of `x` and whether to transpose."""
    like: Array
    in_shape: Shape
    out_shape: Shape
    column_axes: tuple[int, ...]
    """How many axes of any length may follow those shapes."""
    takes_any_dtype: bool = False
    """If not, it takes the type of `like` and any that holds that."""
    is_transposed: bool = False

    def flipped(self) -> "_Operator":
        return replace(
            self,
            in_shape=self.out_shape,
            out_shape=self.in_shape,
            is_transposed=not self.is_transposed,
        )

    def on(self, columns: Shape, dtype: object) -> LinearMap:
        splits = "complex" in str(dtype) and "complex" not in str(self.like.dtype)

        def refit(inputs: Types) -> LinearMap | None:
            if not isinstance(inputs.tree, Spec):
                return None
            given = inputs.tree.shape[len(self.in_shape) :]
            if len(given) not in self.column_axes:
                return None
            own = inputs.tree.dtype if self.takes_any_dtype else self.like.dtype
            return self.on(given, promoted(own, inputs.tree.dtype))

        def apply(leaves: Leaves) -> Leaves:
            (x,) = leaves
            if not splits:
                return [self.product(x, self.is_transposed)]
            real, imaginary = (self.product(part, self.is_transposed) for part in (x.real, x.imag))
            return [real + 1j * imaginary]

        return LinearMap(
            self.name + ".T" * self.is_transposed,
            Types(Spec((*self.in_shape, *columns), dtype)),
            Types(Spec((*self.out_shape, *columns), dtype)),
            apply,
            lambda: self.flipped().on(columns, dtype),
            self.like,
            refit,
        )


def as_map(matrix: SparseMatrix | LinearMap | Array) -> LinearMap:
    """A CSR, COO or dense matrix, on (n,) or (n, k). A batch of them acts on (B, n, k)."""
    if isinstance(matrix, LinearMap):
        return matrix
    if isinstance(matrix, SparseMatrix):
        like, (*batch, _), (m, n) = matrix.values, matrix.values.shape, matrix.shape
        product: Callable[[Array, bool], Array] = matrix._times
    else:
        adapter_of(matrix, "matrix")
        if len(matrix.shape) not in (2, 3):
            raise ValueError(f"[as_map] needs (m, n) or (B, m, n), but got {tuple(matrix.shape)}")
        like, (*batch, m, n) = matrix, matrix.shape

        def product(x: Array, transposed: bool) -> Array:
            dense, x = alike(matrix=like, x=x)
            dense = with_dtype(dense, x.dtype)
            return (dense.swapaxes(-1, -2) if transposed else dense) @ x

    operator = _Operator(
        "matrix", product, like, (*batch, n), (*batch, m), (1,) if batch else (0, 1)
    )
    return operator.on((1,) if batch else (), like.dtype)


def tridiagonal_inverse(dl: Array, d: Array, du: Array) -> LinearMap:
    """`tridiagonal_solve` as a function of `b`: (..., m), or (..., m, k)."""
    dl, d, du = alike(dl=dl, d=d, du=du)
    shape = _core.tridiagonal_solution_shape(dl.shape, d.shape, du.shape, d.shape)

    def product(b: Array, transposed: bool) -> Array:
        lower, main, upper = (with_dtype(diagonal, b.dtype) for diagonal in (dl, d, du))
        return tridiagonal_solve(lower, main, upper, b, transpose=transposed)

    return _Operator("tridiagonal_inverse", product, d, shape, shape, (0, 1)).on((), d.dtype)


def convolution(relation: KernelRelation, weight: Array, *, groups: int = 1) -> LinearMap:
    """`ops.convolve` as a function of the features, which by default have the weight's type."""
    if not isinstance(relation, KernelRelation):
        raise not_a_relation(relation)
    adapter_of(weight, "weight")
    if len(weight.shape) < 3:
        raise ValueError(
            "[convolution] weight must be (K, C_in, C_out) or (C_out, k0, k1, ..., C_in), "
            f"not {tuple(weight.shape)}"
        )
    _, inputs, outputs = by_tap(weight).shape
    if as_integer(groups, "groups") < 1 or outputs % groups:
        raise ValueError(f"[convolution] groups must divide {outputs} channels, but is {groups}")

    def product(x: Array, transposed: bool) -> Array:
        if transposed:
            return convolve(relation.T, x, transposed_taps(by_tap(weight), groups), groups=groups)
        return convolve(relation, x, weight, groups=groups)

    shapes = (relation.n_in, groups * inputs), (relation.n_out, outputs)
    return _Operator("convolution", product, weight, *shapes, (0,), True).on((), weight.dtype)


def pooling(
    relation: KernelRelation,
    mode: Literal["sum", "avg"] = "sum",
    *,
    channels: int = 1,
    dtype: object = "float32",
) -> LinearMap:
    """The sum or the average of (n_in, C) features over each output row's edges."""
    if not isinstance(relation, KernelRelation):
        raise not_a_relation(relation)
    if mode not in ("sum", "avg"):
        raise ValueError(f"[pooling] mode must be 'sum' or 'avg', which are linear, not {mode!r}")

    def product(x: Array, transposed: bool) -> Array:
        if transposed:
            return _primitives.pool.vjp((True,), x, None, relation, Spec((), None), mode, False)[0]
        return _primitives.pool(relation, x, mode, False)

    like = relation.out_active_rows
    operator = _Operator("pooling", product, like, (relation.n_in,), (relation.n_out,), (1,), True)
    return operator.on((as_positive(channels, "channels"),), dtype)


def gather(
    relation: NeighborRelation | KernelRelation, *, channels: int = 1, dtype: object = "float32"
) -> LinearMap:
    """From (N, C) features to each edge's source row, (E, C), in the order of `relation.edges`."""
    if isinstance(relation, NeighborRelation):
        rows, like = relation._native.source_map(), relation.active_edges
    elif isinstance(relation, KernelRelation):
        rows = call(_core.edge_inputs, relation._native, relation._input.place)
        like = relation.out_active_rows
    else:
        raise TypeError(f"[gather] needs a relation, but got {type(relation).__name__}")

    def product(x: Array, transposed: bool) -> Array:
        if transposed:
            return _primitives.reduce_rows(rows, x, "sum")
        return _primitives.gather_rows(rows, x)

    operator = _Operator("gather", product, like, (rows.source_rows,), (rows.rows,), (1,), True)
    return operator.on((as_positive(channels, "channels"),), dtype)
