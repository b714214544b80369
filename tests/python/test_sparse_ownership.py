"""Nothing that is done to other arrays or matrices changes a matrix, nor the other way round."""

from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse
import torch
from targets import flat, host

import voxlace.torch as vt
from voxlace import sparse
from voxlace.sparse import COO, CSR

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")


def unsorted(index_dtype="int64"):
    indices, indptr = np.array([1, 0], index_dtype), np.array([0, 2, 2], index_dtype)
    return scipy.sparse.csr_array((np.array([1.0, 2]), indices, indptr), shape=(2, 2))


def assert_unchanged(A):
    assert flat(A @ [1, 10]) == [12, 0] and flat(A.T @ [1, 10]) == [2, 1]


def overwrite(*arrays):
    for array in arrays:
        with suppress(ValueError):  # It is read-only.
            array[...] = 10**9


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_scipy_may_sort_the_arrays_that_a_matrix_came_from(index_dtype):
    S = unsorted(index_dtype)
    matrices = sparse.from_scipy(S), CSR(S.indptr, S.indices, S.data, S.shape)
    for A in matrices:
        assert_unchanged(A)
    S.sum()
    assert S.has_sorted_indices
    for A in matrices:
        assert_unchanged(A)


@pytest.mark.parametrize(
    ("call", "indices"),
    [("eliminate_zeros", [0, 1, 1]), ("sort_indices", [1, 0, 1]), ("sum_duplicates", [0, 0, 1])],
)
def test_scipy_may_move_the_values_that_a_matrix_was_given(call, indices):
    S = scipy.sparse.csr_array(([0.0, 2, 3], indices, [0, 2, 3]), shape=(2, 2))
    dense, given = S.toarray(), S.data
    csr = CSR(S.indptr, S.indices, given, S.shape)
    beside_tensors = CSR(torch.tensor(S.indptr), torch.tensor(S.indices), given, S.shape)
    matrices = csr, csr.with_values(given), COO([0, 0, 1], indices, given, S.shape), beside_tensors
    getattr(S, call)()
    assert given.tolist() != [0, 2, 3]
    for A in matrices:
        assert flat(A.todense()) == flat(dense)


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_scipy_shares_nothing_either_way(format):
    S = unsorted().sorted_indices().asformat(format)
    A = sparse.from_scipy(S)
    for theirs in S, A.to_scipy():
        overwrite(
            theirs.data, *(theirs.coords if format == "coo" else (theirs.indptr, theirs.indices))
        )
    assert_unchanged(A)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_pytorch_shares_nothing_either_way(device, layout):
    tensor = torch.tensor([[2.0, 1], [0, 0]], device=device).to_sparse(layout=layout)
    A = vt.from_torch_sparse(tensor)
    for theirs in tensor, vt.to_torch_sparse(A):
        is_coo = layout == torch.sparse_coo
        indices = [theirs.indices()] if is_coo else [theirs.crow_indices(), theirs.col_indices()]
        overwrite(theirs.values(), *indices)
    assert_unchanged(A)


def test_indices_that_go_in_or_come_out_cannot_change_a_matrix(on):
    indptr, rows, cols, count = map(on.ints, ([0, 2, 2], [0, 0], [1, 0], [2]))
    csr = CSR(indptr, cols, on.array([1, 2]), (2, 2))
    coo = COO(rows, cols, on.array([1, 2]), (2, 2), active_nnz=count)
    overwrite(indptr, rows, cols, count, csr.indptr, csr.indices, coo.rows, coo.cols)
    overwrite(coo.active_nnz, *csr.transpose_info, csr.row_order, csr.T.indices, csr.tocoo().rows)
    for A in csr, coo, csr.tocoo():
        assert_unchanged(A)
    assert flat(csr.indices) == flat(coo.cols) == [1, 0] and flat(csr.row_order) == [0, 1]


def test_values_are_updated_in_place(on):
    ones = [on.array([1, 1, 1]) for _ in range(2)]
    for A in CSR([0, 2, 3], [0, 1, 0], ones[0], (2, 2)), COO([1, 0, 0], [0, 1, 0], ones[1], (2, 2)):
        assert flat(A @ [1, 10]) == [11, 1]
        A.values[...] *= 2
        assert flat(A @ [1, 10]) == [22, 2]


def test_a_tensor_of_values_is_shared(device):
    values = torch.ones(3, device=device)
    csr = CSR([0, 2, 3], [0, 1, 0], values, (2, 2))
    matrices = csr, COO([1, 0, 0], [0, 1, 0], values, (2, 2)), (-csr).with_values(values)
    values *= 2
    for A in matrices:
        assert flat(A @ [1, 10]) == [22, 2]


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo])
def test_a_complex_matrix_from_pytorch_is_conjugated(device, layout):
    dense = torch.tensor([[1 + 2j, 0], [3j, 4]], device=device)
    tensor = dense.to_sparse(layout=layout)
    A = vt.from_torch_sparse(tensor)
    for B in A, A.with_values(tensor.values() if layout != torch.sparse_csc else A.values):
        assert flat(B.conj().todense()) == flat(host(dense).conj())
        assert flat(vt.to_torch_sparse(B.conj()).to_dense()) == flat(host(dense).conj())
