"""Products with dense arrays, and the softmax that makes attention of them."""

from typing import TypeVar

from voxlace._primitives.sparse_products import sample
from voxlace._primitives.sparse_values import row_softmax
from voxlace._types import Array, dtype_name
from voxlace.sparse._arrays import alike
from voxlace.sparse._matrix import SparseMatrix, pattern_of

Matrix = TypeVar("Matrix", bound=SparseMatrix)


def matmul(
    A: SparseMatrix, x: Array, *, transpose: bool = False, compute_dtype: object = None
) -> Array:
    """`A` times `x`: (n,), (n, k) or (B, n, k). The result has a batch axis if either has one.

    `transpose` does not conjugate. Operands are promoted to one type, or to `compute_dtype`, which
    is the result's. Half types are summed in float32.
    """
    pattern_of(A, "matmul")
    return A._times(x, transpose, compute_dtype)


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
