"""Sparse matrices. `A` is voxlace's, and `M` the same in SciPy, `torch.sparse` or JAX."""

from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.linalg
import scipy.sparse
import torch
from jax import numpy as jnp
from jax.experimental import sparse as jax_sparse
from torch import Tensor
from torch.nn import functional as F

from bench.operators.case import JIT, MODEL, Call, Case, Timed
from voxlace import sparse
from voxlace.sparse import COO, CSR

# A model file holds no matrix.
case = partial(Case, without=MODEL)
on_host = partial(Case, without=("torch", *JIT, *MODEL))
eagerly = partial(Case, without=JIT + MODEL)


def alike(ours: Call, theirs: Call) -> Case:
    return case(ours, theirs, theirs, theirs)


def torch_csr(indptr: Tensor, indices: Tensor, values: Tensor, shape: Any) -> Tensor:
    return torch.sparse_csr_tensor(indptr, indices, values, shape, check_invariants=True)


def torch_coo(rows: Tensor, cols: Tensor, values: Tensor, shape: Any) -> Tensor:
    return torch.sparse_coo_tensor(torch.stack([rows, cols]), values, shape, check_invariants=True)


def transposed(M: Tensor) -> Tensor:
    return M.to_sparse_csc().t()


def scipy_csr(indptr: Any, indices: Any, values: Any, shape: Any) -> Any:
    """Copied and checked, as voxlace's is."""
    matrix = scipy.sparse.csr_array((values, indices, indptr), shape, copy=True)
    matrix.check_format()
    return matrix


def scipy_coo(rows: Any, cols: Any, values: Any, shape: Any, *, copy: bool = False) -> Any:
    return scipy.sparse.coo_array((values, (rows, cols)), shape, copy=copy)


def torch_with(M: Tensor, values: Tensor) -> Tensor:
    return torch.sparse_csr_tensor(M.crow_indices(), M.col_indices(), values, M.shape)


def scipy_with(M: Any, values: Any) -> Any:
    return scipy.sparse.csr_array((values, M.indices, M.indptr), M.shape)


def jax_with(M: Any, values: Any) -> Any:
    return jax_sparse.BCOO((values, M.indices), shape=M.shape)


def torch_transposed_again(M: Tensor) -> Timed:
    """On a known pattern, only the values move."""
    known = transposed(torch_with(M, torch.arange(M._nnz(), device=M.device)))
    return Timed(lambda order: torch_with(known, M.values().index_select(0, order)), known.values())


def scipy_transposed_again(M: Any) -> Timed:
    known = scipy_with(M, np.arange(M.nnz)).T.tocsr()
    return Timed(lambda: scipy_with(known, M.data.take(known.data)))


def on_values(ours: Call, change: Call) -> Case:
    return case(
        lambda A: ours(A),
        lambda M: torch_with(M, change(M.values())),
        lambda M: scipy_with(M, change(M.data)),
        lambda M: jax_with(M, change(M.data)),
    )


def torch_softmax(M: Tensor) -> Tensor:
    """Far quicker than `torch.sparse.softmax`."""
    values, lengths = M.values(), M.crow_indices().diff()
    rows = torch.repeat_interleave(lengths, output_size=len(values))
    powers = (values - torch.segment_reduce(values, "max", lengths=lengths)[rows]).exp_()
    return torch_with(M, powers / torch.segment_reduce(powers, "sum", lengths=lengths)[rows])


def scipy_softmax(M: Any) -> Any:
    starts, lengths = M.indptr[:-1], np.diff(M.indptr)
    powers = np.exp(M.data - np.maximum.reduceat(M.data, starts).repeat(lengths))
    return scipy_with(M, powers / np.add.reduceat(powers, starts).repeat(lengths))


def jax_softmax(M: Any) -> Any:
    rows = M.indices[:, 0]
    powers = jnp.exp(M.data - jax.ops.segment_max(M.data, rows, M.shape[0], True)[rows])
    return jax_with(M, powers / jax.ops.segment_sum(powers, rows, M.shape[0], True)[rows])


def jax_sddmm(M: Any, feats: Any, other: Any) -> Any:
    rows, cols = M.indices.T
    return jax_with(M, (feats[rows] * other[cols]).sum(1))


def thomas(bands: tuple[Tensor, ...], feats: Tensor) -> Tensor:
    """All systems at once, without pivoting."""
    dl, d, du, x = (array.T.contiguous().unbind() for array in (*bands, feats))
    for i in range(1, len(d)):
        factor = dl[i] / d[i - 1]
        d[i].addcmul_(factor, du[i - 1], value=-1)
        x[i].addcmul_(factor, x[i - 1], value=-1)
    x[-1].div_(d[-1])
    for i in reversed(range(len(d) - 1)):
        x[i].addcmul_(du[i], x[i + 1], value=-1).div_(d[i])
    return torch.stack(x, 1)


def lapack_solve(bands: Any, feats: Any) -> Any:
    """The systems, joined into one."""
    dl, d, du = (band.ravel() for band in bands)
    return scipy.linalg.lapack.sgtsv(dl[1:], d, du[:-1], feats.ravel())[3].reshape(feats.shape)


def jax_solve(bands: Any, feats: Any) -> Any:
    dl, d, du = bands
    return jax.lax.linalg.tridiagonal_solve(dl, d, du, feats[..., None])[..., 0]


CASES = {
    "sparse.CSR": eagerly(
        lambda compressed: CSR(*compressed),
        lambda compressed: torch_csr(*compressed),
        lambda compressed: scipy_csr(*compressed),
    ),
    "sparse.COO": eagerly(
        lambda triplets: COO(*triplets),
        lambda triplets: torch_coo(*triplets),
        lambda triplets: scipy_coo(*triplets, copy=True),
    ),
    "SparseMatrix.tocsr, from triplets": case(
        lambda triplets: COO(*triplets).tocsr(),
        lambda triplets: torch_coo(*triplets).to_sparse_csr(),
        lambda triplets: scipy_coo(*triplets).tocsr(),
    ),
    "SparseMatrix.sum_duplicates, from triplets": case(
        lambda triplets: COO(*triplets).sum_duplicates(),
        lambda triplets: torch_coo(*triplets).coalesce(),
        lambda triplets: scipy_coo(*triplets).tocsr().tocoo(),
    ),
    "SparseMatrix.tocoo, from arrays": case(
        lambda compressed: CSR(*compressed).tocoo(),
        lambda compressed: torch_csr(*compressed).to_sparse_coo(),
        lambda compressed: scipy_csr(*compressed).tocoo(copy=False),
    ),
    "SparseMatrix.T, from arrays": case(
        lambda compressed: CSR(*compressed).T,
        lambda compressed: transposed(torch_csr(*compressed)),
        lambda compressed: scipy_csr(*compressed).T.tocsr(),
    ),
    "SparseMatrix.T": eagerly(lambda A: A.T, torch_transposed_again, scipy_transposed_again),
    "SparseMatrix.fromdense": case(
        lambda square, capacity: CSR.fromdense(square, capacity),
        lambda square: square.to_sparse_csr(),
        lambda square: scipy.sparse.csr_array(square),
    ),
    "SparseMatrix.frommask": case(
        lambda square_mask, capacity: CSR.frommask(square_mask, capacity),
        lambda square_mask: square_mask.to_sparse_csr().float(),
        lambda square_mask: scipy.sparse.csr_array(square_mask, dtype=np.float32),
    ),
    "SparseMatrix.todense": eagerly(
        lambda square: Timed(CSR.fromdense(square).todense),
        lambda square: Timed(square.to_sparse_csr().to_dense),
        lambda square: Timed(scipy.sparse.csr_array(square).toarray),
    ),
    # A user who stays with SciPy converts nothing, so these are held to a checked copy.
    "sparse.from_scipy": on_host(
        lambda M: sparse.from_scipy(M),
        numpy=lambda M: scipy_csr(M.indptr, M.indices, M.data, M.shape),
    ),
    "sparse.to_scipy": on_host(lambda A: sparse.to_scipy(A), numpy=lambda M: M.copy()),
    "SparseMatrix.to": Case(
        lambda A: A.to("cpu"), lambda M: M.to("cpu"), without=("numpy", *JIT, *MODEL)
    ),
    "SparseMatrix.with_values": on_values(lambda A: A.with_values(A.values * 2), lambda v: v * 2),
    "SparseMatrix.__mul__": on_values(lambda A: A * 2, lambda values: values * 2),
    "SparseMatrix.__truediv__": on_values(lambda A: A / 2, lambda values: values / 2),
    "SparseMatrix.__neg__": on_values(lambda A: -A, lambda values: -values),
    "SparseMatrix.conj": eagerly(
        lambda A: Timed((A * 1j).conj),
        lambda M: Timed(torch.conj_physical, torch_with(M, M.values() * 1j)),
        lambda M: Timed((M * 1j).conj, copy=False),
    ),
    "SparseMatrix.astype": eagerly(
        lambda A: A.astype("float64"),
        lambda M: M.double(),
        lambda M: scipy_with(M, M.data.astype(np.float64)),
    ),
    "SparseMatrix.pad_nnz": eagerly(
        lambda A: ((padded := A.pad_nnz(4099)).values, padded.nnz),
        lambda M: (
            F.pad(M.values(), (0, -M._nnz() % 4099)),
            len(F.pad(M.col_indices(), (0, -M._nnz() % 4099))),
        ),
    ),
    "SparseMatrix.row_order, from arrays": eagerly(
        lambda compressed: CSR(*compressed).row_order,
        lambda compressed: (-torch_csr(*compressed).crow_indices().diff()).argsort(stable=True),
        lambda compressed: (-np.diff(scipy_csr(*compressed).indptr)).argsort(stable=True),
    ),
    "SparseMatrix.__matmul__, vector": alike(
        lambda A, vector: A @ vector, lambda M, vector: M @ vector
    ),
    "SparseMatrix.__matmul__, matrix": case(
        lambda A, feats: A @ feats,
        lambda M, feats: M @ feats,
        lambda M, feats: M @ feats,
        lambda M_bcsr, feats: M_bcsr @ feats,
    ),
    "SparseMatrix.__matmul__, COO": case(
        lambda A_coo, vector: A_coo @ vector,
        lambda M_coo, vector: Timed(torch.matmul, M_coo.to_sparse_csr(), vector),
        lambda M_coo, vector: M_coo @ vector,
        lambda M, vector: M @ vector,
    ),
    "SparseMatrix.__rmatmul__": case(
        lambda A, vector: vector @ A,
        lambda M, vector: Timed(torch.matmul, transposed(M), vector),
        lambda M, vector: vector @ M,
        lambda M, vector: vector @ M,
    ),
    "sparse.matmul, transposed": case(
        lambda A, feats: sparse.matmul(A, feats, transpose=True),
        lambda M, feats: Timed(torch.matmul, transposed(M), feats),
        lambda M, feats: M.T @ feats,
        lambda M, feats: M.T @ feats,
    ),
    "sparse.sddmm": case(
        lambda A, feats, other: sparse.sddmm(A, feats, other),
        lambda M, feats, other: torch.sparse.sampled_addmm(M, feats, other.T, beta=0),
        jax=jax_sddmm,
    ),
    "sparse.softmax": case(lambda A: sparse.softmax(A), torch_softmax, scipy_softmax, jax_softmax),
    "sparse.tridiagonal_solve": case(
        lambda bands, feats: sparse.tridiagonal_solve(bands[0], bands[1], bands[2], feats),
        thomas,
        lapack_solve,
        jax_solve,
    ),
}
