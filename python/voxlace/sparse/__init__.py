"""Sparse matrices and tridiagonal solves."""

from voxlace.sparse._tridiagonal import tridiagonal_solve

__all__ = ["tridiagonal_solve"]
