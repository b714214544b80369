"""The tridiagonal solve. From A x = b follows dx = A⁻¹ (db - dA x), so its rules are solves."""

from itertools import zip_longest

from voxlace import _core
from voxlace._adapters import adapter_of
from voxlace._primitives.base import Flags, PerOperand, Primitive, Spec, total
from voxlace._types import Array

# The rows and the columns that a diagonal's entries lie in. Slices leave out the ignored corners,
# which may hold NaN.
_ALL, _HEAD, _TAIL = slice(None), slice(None, -1), slice(1, None)
_BANDS = (_TAIL, _HEAD), (_ALL, _ALL), (_HEAD, _TAIL)


class TridiagonalSolve(Primitive):
    linear = ("b",)
    reads = ("dl", "d", "du", "result")

    def result(self, _: None, b: Array, dl: Array, d: Array, du: Array, *options: bool) -> Spec:
        return Spec(_solution_shape(b, dl, d, du), b.dtype)

    def jvp(self, tangents: PerOperand, x: Array, *arguments: Array) -> Array:
        _, b, *diagonals, transpose, _ = arguments
        has_columns = _has_columns(b, *diagonals)
        columns = x if has_columns else x[..., None]
        terms = [tangents[0]]
        for tangent, (rows, cols) in zip(tangents[1:], _BANDS, strict=True):
            if tangent is not None:
                written, read = (cols, rows) if transpose else (rows, cols)
                term = _placed(tangent[..., rows, None] * -columns[..., read, :], written)
                terms.append(term if has_columns else term[..., 0])
        return self(None, total(terms), *diagonals, transpose, False)

    def vjp(self, needs: Flags, grad: Array, x: Array, *arguments: Array) -> PerOperand:
        _, b, *diagonals, transpose, _ = arguments
        adjoint = self(None, grad, *diagonals, not transpose, False)

        def of_diagonal(band: int) -> Array:
            rows, cols = _BANDS[band]
            left, right = (x, adjoint) if transpose else (adjoint, x)
            if not _has_columns(b, *diagonals):
                left, right = left[..., None], right[..., None]
            products = _placed(left[..., rows, :] * right[..., cols, :], rows)
            return -_summed_to(products.sum(-1), diagonals[band].shape)

        return (
            _summed_to(adjoint, b.shape) if needs[0] else None,
            *(of_diagonal(band) if needs[1 + band] else None for band in range(3)),
        )

    def batch(self, size: int, batched: Flags, *arguments: Array) -> Array:
        """Lines the operands' batch axes up behind the new one, and lets them broadcast."""
        _, *operands, transpose, check = arguments
        items = [
            Spec(operand.shape[1:] if is_batched else operand.shape, None)
            for operand, is_batched in zip(operands, batched, strict=True)
        ]
        rank = len(_solution_shape(*items))
        ranks = rank, *[rank - _has_columns(*items)] * 3
        aligned = [
            operand.reshape(size if is_batched else 1, *[1] * (full - len(item.shape)), *item.shape)
            for operand, is_batched, item, full in zip(operands, batched, items, ranks, strict=True)
        ]
        return self(None, *aligned, transpose, check)


tridiagonal_solve = TridiagonalSolve("tridiagonal_solve")


def _solution_shape(b: Array, dl: Array, d: Array, du: Array) -> tuple[int, ...]:
    shapes = [tuple(x.shape) for x in (dl, d, du, b)]
    if all(type(extent) is int for shape in shapes for extent in shape):
        return _core.tridiagonal_solution_shape(*shapes)
    # C++ would fix sizes that a compiler keeps symbolic. It checks them when the solve runs.
    if _has_columns(b, dl, d, du):
        shapes[:3] = [(*shape, 1) for shape in shapes[:3]]
    axes = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((n for n in extents if n != 1), 1) for extents in axes)[::-1]


def _has_columns(b: Array, *diagonals: Array) -> bool:
    return all(len(b.shape) > len(diagonal.shape) for diagonal in diagonals)


def _placed(values: Array, rows: slice) -> Array:
    """(..., m, k), with `values` in those rows and zeros in the other."""
    if rows == _ALL:
        return values
    adapter = adapter_of(values)
    zeros = adapter.full(values, (*values.shape[:-2], 1, values.shape[-1]), 0, values.dtype)
    parts = [values, zeros] if rows == _HEAD else [zeros, values]
    return adapter.namespace.concatenate(parts, axis=-2)


def _summed_to(array: Array, shape: tuple[int, ...]) -> Array:
    """The transpose of broadcasting from `shape`."""
    extents = (1,) * (len(array.shape) - len(shape)) + tuple(shape)
    axes = tuple(axis for axis, extent in enumerate(extents) if extent != array.shape[axis])
    return (array.sum(axes) if axes else array).reshape(shape)
