"""CSR and COO as pytrees, and to and from `jax.experimental.sparse`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax
from jax import numpy as jnp

from voxlace._primitives.sparse_patterns import Compressed, Indices
from voxlace._types import Array
from voxlace.jax._extend import Tracer
from voxlace.sparse import COO, CSR, SparseMatrix
from voxlace.sparse._kernel_csr import KernelCsr
from voxlace.sparse._matrix import pattern_of
from voxlace.sparse._pattern import Pattern

if TYPE_CHECKING:
    from jax.experimental.sparse import BCOO, BCSR


def _flatten(matrix: SparseMatrix) -> tuple[list[Any], tuple[Any, ...]]:
    """A COO brings its compressed rows along, so that a jitted product need not sort them."""
    pattern = matrix._pattern
    rows = pattern.compressed()[:3] if matrix.format == "coo" else None
    return [matrix._values, pattern.indices[:4], rows], (*pattern.indices[4:], pattern.rows_ascend)


def _unflatten(static: tuple[Any, ...], children: Any) -> SparseMatrix:
    values, arrays, rows = children
    format, height, width, rows_ascend = static
    pattern = Pattern(Indices._make((*arrays, format, height, width)), rows_ascend)
    if rows is not None:
        pattern.cache["rows"] = Compressed._make((*rows, None, arrays[3], height, width))
    return (CSR if format == "csr" else COO)._of(pattern, values)


for _kind in CSR, COO, KernelCsr:
    jax.tree_util.register_pytree_node(_kind, _flatten, _unflatten)


def from_bcoo(matrix: BCOO) -> COO:
    """A BCOO with two sparse axes and at most one batch axis. Its padding moves to the end."""
    values, indices = _batch_of(matrix, "BCOO"), matrix.indices
    if matrix.n_batch and len(indices) == 1:
        indices = indices[0]
    shape = matrix.shape[-2:]
    rows, cols = indices[..., 0], indices[..., 1]
    is_real = (rows < shape[0]) & (cols < shape[1])
    if not isinstance(is_real, Tracer) and is_real.all():
        return COO(rows, cols, values, shape)
    order = jnp.argsort(~is_real, stable=True)
    rows, cols, values = (
        jnp.take_along_axis(array, jnp.broadcast_to(order, array.shape), -1)
        for array in (rows, cols, values)
    )
    return COO(rows, cols, values, shape, active_nnz=is_real.sum(-1, dtype=rows.dtype))


def from_bcsr(matrix: BCSR) -> CSR:
    """A copy of a BCSR. If it is a batch, its items must share their index arrays."""
    values, indptr, indices = _batch_of(matrix, "BCSR"), matrix.indptr, matrix.indices
    if matrix.n_batch:
        if len(indptr) != 1 or len(indices) != 1:
            raise ValueError(
                "[from_bcsr] a CSR has one pattern, but each item of this batch has its own; "
                "use from_bcoo(matrix.to_bcoo())"
            )
        indptr, indices = indptr[0], indices[0]
    return CSR(indptr, indices, values, matrix.shape[-2:])


def to_bcoo(matrix: SparseMatrix) -> BCOO:
    """Padding becomes zeros at indices beyond the shape."""
    from jax.experimental.sparse import BCOO

    coo = _checked(matrix, "to_bcoo").tocoo()
    values, indices = jnp.array(coo.values), jnp.stack([coo.rows, coo.cols], -1)
    if coo.active_nnz is not None:
        is_real = (jnp.arange(coo.nnz) < coo.active_nnz[:, None]).reshape(coo.rows.shape)
        values = jnp.where(is_real, values, 0)
        indices = jnp.where(is_real[..., None], indices, jnp.array(coo.shape, indices.dtype))
    if values.ndim == indices.ndim:
        indices = indices[None]
    return BCOO((values, indices), shape=(*values.shape[:-1], *coo.shape))


def to_bcsr(matrix: SparseMatrix) -> BCSR:
    """Padding becomes zeros in a column beyond the shape."""
    from jax.experimental.sparse import BCSR

    csr = _checked(matrix, "to_bcsr").tocsr()
    is_real = jnp.arange(csr.nnz) < csr.indptr[-1]
    values = jnp.where(is_real, csr.values, 0)
    indices, indptr = jnp.where(is_real, csr.indices, csr.shape[1]), jnp.array(csr.indptr)
    if values.ndim == 2:
        indices, indptr = indices[None], indptr[None]
    return BCSR((values, indices, indptr), shape=(*values.shape[:-1], *csr.shape))


def _batch_of(matrix: Any, kind: str) -> Array:
    """The values, with a row for each item of a batch. A copy survives the matrix's donation."""
    where = f"from_{kind.lower()}"
    if type(matrix).__name__ != kind:
        raise TypeError(f"[{where}] needs a {kind}, but got {type(matrix).__name__}")
    if matrix.n_sparse != 2 or matrix.n_dense != 0 or matrix.n_batch > 1:
        raise ValueError(
            f"[{where}] needs two sparse axes, at most one batch axis and no dense one, but has "
            f"n_batch={matrix.n_batch}, n_sparse={matrix.n_sparse} and n_dense={matrix.n_dense}"
        )
    return jnp.broadcast_to(matrix.data, (*matrix.shape[:-2], matrix.nse)).copy()


def _checked(matrix: SparseMatrix, where: str) -> SparseMatrix:
    """JAX's formats have no place for a fault."""
    pattern_of(matrix, where, "matrix")
    matrix.check()
    return matrix
