"""Sparse matrices and tridiagonal solves, for arrays of any framework."""

from voxlace.sparse._matrix import COO, CSR, SparseMatrix, from_scipy, to_scipy
from voxlace.sparse._pattern import TransposeInfo
from voxlace.sparse._products import matmul, sddmm, softmax
from voxlace.sparse._tridiagonal import tridiagonal_solve

__all__ = [
    "COO",
    "CSR",
    "SparseMatrix",
    "TransposeInfo",
    "from_scipy",
    "matmul",
    "sddmm",
    "softmax",
    "to_scipy",
    "tridiagonal_solve",
]
