"""Products with dense arrays, and the softmax that makes attention of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from voxlace._primitives.sparse_products import multiply, sample
from voxlace._primitives.sparse_values import row_softmax
from voxlace._types import Array, dtype_name
from voxlace.sparse._arrays import alike, is_exact, with_dtype
from voxlace.sparse._pattern import Pattern

if TYPE_CHECKING:
    from voxlace.sparse._matrix import SparseMatrix

Matrix = TypeVar("Matrix", bound="SparseMatrix")


def matmul(
    A: SparseMatrix, x: Array, *, transpose: bool = False, compute_dtype: object = None
) -> Array:
    """`A` times `x`: (n,), (n, k) or (B, n, k). The result has a batch axis if either has one.

    `transpose` does not conjugate. Operands are promoted to one type, or to `compute_dtype`, which
    is the result's. Half types are summed in float32.
    """
    pattern, values = pattern_of(A, "matmul"), A._values
    if type(x) is not type(values) or x.dtype != values.dtype:
        is_list = isinstance(x, list | tuple)
        values, x = alike(values=values, x=x)
        pattern = pattern.beside(values)
        if is_exact(x) or (is_list and dtype_name(x.dtype) == "float64"):
            x = with_dtype(x, values.dtype)
    directions = pattern.directions(bool(transpose), x)
    return multiply(None, values, x, *directions.arguments(dtype_name(compute_dtype)))


def sddmm(A: Matrix, X: Array, Y: Array, *, compute_dtype: object = None) -> Matrix:
    """`A`'s pattern with the entries of `X @ Y.T`, for (m, k) and (n, k) or batches of them.

    `A`'s own values play no part. Types are as in `matmul`.
    """
    pattern = pattern_of(A, "sddmm")
    X, Y, _ = alike(X=X, Y=Y, like=pattern.indices.rows)
    pattern = pattern.beside(X)
    directions = pattern.directions(False, Y)
    return A._of(pattern, sample(None, X, Y, *directions.arguments(dtype_name(compute_dtype))))


def softmax(A: Matrix) -> Matrix:
    """Over each row's stored entries."""
    pattern = pattern_of(A, "softmax")
    return A._of(pattern, row_softmax(None, A._values, *pattern.compressed()))


def pattern_of(matrix: SparseMatrix, where: str, name: str = "A") -> Pattern:
    """Raises for anything but a matrix."""
    pattern = getattr(matrix, "_pattern", None)
    if not isinstance(pattern, Pattern):
        raise TypeError(f"[{where}] {name} must be a CSR or a COO, not {type(matrix).__name__}")
    return pattern
