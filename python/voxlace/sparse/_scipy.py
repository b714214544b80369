"""To and from SciPy, which is imported only when it is asked for."""

from typing import Any

import numpy as np

from voxlace import _core
from voxlace._adapters.numpy import ADAPTER as NUMPY
from voxlace._primitives.sparse_patterns import Format, Indices
from voxlace._types import Array


def arrays_of(matrix: Any, format: Format) -> tuple[Any, ...]:
    """The arguments of CSR or COO, which copy the arrays themselves."""
    from scipy import sparse

    if not sparse.issparse(matrix):
        raise TypeError(f"[from_scipy] needs a sparse matrix, but got {type(matrix).__name__}")
    matrix = matrix.asformat(format, copy=False)
    values = matrix.data if matrix.dtype.kind in "fc" else matrix.data.astype(np.float64)
    indices = (matrix.indptr, matrix.indices) if format == "csr" else (matrix.row, matrix.col)
    return *indices, values, matrix.shape


def matrix_of(indices: Indices, values: Array) -> Any:
    from scipy import sparse

    if values.ndim != 1:
        raise ValueError(f"[to_scipy] SciPy has no batches, but this is one of {len(values)}")
    rows, cols, data = map(_on_host, (*indices[:2], values))
    if data.itemsize == 2:
        data = data.astype(np.float32)
    shape = indices.height, indices.width
    if indices.format == "csr":
        data, cols, rows = map(NUMPY.copy, (data[: rows[-1]], cols[: rows[-1]], rows))
        return sparse.csr_array((data, cols, rows), shape)
    count = None if indices.active_nnz is None else indices.active_nnz.tolist()[0]
    data, rows, cols = (NUMPY.copy(array[:count]) for array in (data, rows, cols))
    return sparse.coo_array((data, (rows, cols)), shape)


def _on_host(array: Array) -> Array:
    is_ready = type(array) is np.ndarray and array.dtype.isnative
    return array if is_ready else NUMPY.adopt(_core.Array.on_host(array))
