"""Making, checking and converting sparse matrices."""

import copy
import pickle
import re

import numpy as np
import pytest
import scipy.sparse
from sparse_cases import FORMS, SIZES, VALUE_TYPES, Case, assert_near, exact, faults_matrix
from targets import flat, host

import voxlace as vl
import voxlace.torch as vt
from voxlace import sparse
from voxlace.sparse import COO, CSR


def arrays(matrix):
    names = ["indptr", "indices"] if matrix.format == "csr" else ["rows", "cols"]
    return [flat(getattr(matrix, name)) for name in [*names, "values"]]


def test_entries_need_not_be_sorted_or_distinct(on):
    A = faults_matrix(on)
    assert host(A.todense()).tolist() == [[5, 0, 2], [4, 0, 0]]
    assert flat(A @ on.array([1, 10, 100])) == [205, 4]
    assert arrays(A.tocsr()) == [[0, 2, 4], [2, 0, 0, 0], [2, 5, 1, 3]]
    for merged in A.tocsr().sum_duplicates(), A.sum_duplicates().tocsr():
        assert arrays(merged) == [[0, 2, 3], [0, 2, 0], [5, 2, 4]]
        assert isinstance(merged.indptr, on.kind)


def test_a_rectangular_transpose_keeps_its_last_entries(on):
    A = faults_matrix(on).sum_duplicates().tocsr()
    assert (A.T.shape, arrays(A.T)) == ((3, 2), [[0, 2, 2, 3], [0, 1, 0], [5, 4, 2]])
    assert A.pad_nnz(4).nnz == 4 and A.pad_nnz(3) is A
    for transpose in A.T, A.T.pad_nnz(4), A.pad_nnz(4).T, A.tocoo().pad_nnz(4).T:
        assert flat(transpose @ on.array([1, 10])) == [45, 0, 2]


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_the_transposition_is_kept_with_the_pattern(on, index_dtype):
    indptr, indices = on.array([0, 2, 4], index_dtype), on.array([1, 3, 0, 1], index_dtype)
    A = CSR(indptr, indices, on.array([1, 2, 3, 4]), (2, 4))
    info = A.transpose_info
    assert list(map(flat, info)) == [[0, 1, 3, 3, 4], [1, 0, 1, 0], [1, 0, 3, 2], [2, 0, 3, 1]]
    assert {array.dtype for array in info} == {indices.dtype}
    B = A.with_values(on.array([[5, 6, 7, 8], [1, 2, 3, 4]]))
    assert B.transpose_info is info and B.T.indptr is info.indptr
    assert host(B.T.values).tolist() == [[7, 5, 8, 6], [3, 1, 4, 2]]


def assert_faulty(on, make, message):
    """The CPU raises at once. A GPU gives NaN, and raises at each wait."""
    if on.device == "cpu":
        with pytest.raises(ValueError, match=message):
            make()
        return
    A = make()
    x, y = (on.array(np.ones((size, 2))) for size in A.shape)
    results = [B @ y for B in (A, A.T.T, A.tocoo(), A.pad_nnz(7))]
    results += [A.T @ x, A.todense(), sparse.softmax(A).values, sparse.sddmm(A, x, y).values]
    (A @ y.requires_grad_()).sum().backward()
    assert A.has_fault and all(np.isnan(host(result)).all() for result in [*results, y.grad])
    for wait in A.check, A.T.check, A.sum_duplicates, A.to_scipy, lambda: A.to("cpu"):
        with pytest.raises(ValueError, match=message):
            wait()


BAD_CSR = [
    ([0, 2, 3], [0, 3, 7], "indices[1] is 3, but the matrix has 3 columns"),
    ([0, 2, 3], [0, 1, -1], "indices[2] is -1"),
    ([0, 4, 3], [0, 1, 2], "indptr[1] is 4, but there are only 3 entries"),
    ([0, 1, 4], [9, 1, 2], "indptr[2] is 4"),
    ([0, 2, 1], [0, 1, 2], "indptr[2] is 1, but must not fall below the 2 before it"),
    ([1, 2, 3], [0, 1, 2], "indptr[0] is 1, but must be 0"),
    ([0, 2, 3], [0, 2**32, 1], "indices[1] is 4294967296"),
]


@pytest.mark.parametrize(("indptr", "indices", "message"), BAD_CSR)
def test_the_first_bad_index_is_named(on, indptr, indices, message):
    given = on.array(indptr, "int64"), on.array(indices, "int64"), on.array([1, 2, 3]), (2, 3)
    with pytest.raises(ValueError, match=re.escape(message)):
        CSR(*given)
    assert_faulty(on, lambda: CSR(*given, check=False), re.escape(message))


@pytest.mark.parametrize(
    ("rows", "cols", "active_nnz", "message"),
    [
        ([0, 1, 2], [0, 3, 0], None, "cols[1] is 3, but the matrix has 3 columns"),
        ([0, -1, 2], [0, 0, 0], None, "rows[1] is -1, but the matrix has 2 rows"),
        ([0, 0, 0], [0, 0, 0], 4, "active_nnz[0] is 4, but must be from 0 to nnz, 3"),
        ([[0, 9, 9], [0, 1, 2]], [[0] * 3] * 2, [1, 3], "rows[1, 2] is 2"),
    ],
)
def test_the_first_bad_coordinate_is_named(on, rows, cols, active_nnz, message):
    given = on.ints(rows), on.ints(cols), on.array(np.ones_like(rows)), (2, 3)
    with pytest.raises(ValueError, match=re.escape(message)):
        COO(*given, active_nnz=active_nnz)
    assert_faulty(on, lambda: COO(*given, active_nnz=active_nnz, check=False), re.escape(message))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, r"indptr must have shape \(3,\)", lambda: CSR([0, 1], [0], [1], (2, 2))),
        (ValueError, r"values must have shape \(1,\)", lambda: CSR([0, 1], [0], [1, 2], (1, 1))),
        (ValueError, r"cols must have shape \(1,\)", lambda: COO([0], [0, 0], [1], (1, 1))),
        (ValueError, "neither negative", lambda: COO([], [], [], (-1, 1))),
        (ValueError, "two integers", lambda: COO([], [], [], (1, 1, 1))),
        (TypeError, "two integers", lambda: COO([], [], [], (1.0, 1))),
        (TypeError, "rows must be int32 or int64", lambda: COO([0.0], [0], [1], (1, 1))),
        (TypeError, "floats or complex", lambda: COO([0], [0], np.array([1]), (1, 1))),
        (TypeError, "needs an array", lambda: COO([0], [0], "1", (1, 1))),
        (ValueError, "needs int64", lambda: COO(*np.int32([[0], [0]]), [1], (2**31, 1))),
        (ValueError, r"shape \(m, n\) or", lambda: CSR.fromdense(np.ones(3))),
        (TypeError, "index_dtype must be", lambda: CSR.fromdense([[1]], index_dtype=np.int16)),
        (ValueError, "not be negative", lambda: CSR.fromdense([[1]], -1)),
        (ValueError, "at least 1", lambda: CSR.fromdense([[1]]).pad_nnz(0)),
        (ValueError, "needs one pattern", lambda: COO.fromdense([[[1]]]).tocsr()),
        (ValueError, "no batches", lambda: CSR.fromdense([[[1]]]).to_scipy()),
        (TypeError, "needs a sparse matrix", lambda: sparse.from_scipy(np.eye(2))),
    ],
)
def test_bad_arguments_are_named(error, message, call):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_conversions_keep_the_matrix(on, form, index_dtype):
    for size in SIZES:
        for padding in 0, 2:
            case = Case(on, form, size, index_dtype=index_dtype, padding=padding)
            A = case.matrix
            merged = A.sum_duplicates()
            same = [A, A.tocoo(), A.T.T, merged, A.pad_nnz(7), merged.pad_nnz(7).T.T]
            if form != "coo items":
                same += [A.tocsr(), A.tocoo().tocsr(), A.tocsr().tocoo().T.tocsr().T]
            for B in same:
                assert_near(B.todense(), case.dense)
            assert_near(A.T.todense(), case.dense.swapaxes(-1, -2))
            expected = type(A).fromdense(merged.todense(), index_dtype=index_dtype)
            if form != "coo batch":
                assert arrays(merged) == arrays(expected)


@pytest.mark.parametrize("dtype", VALUE_TYPES)
def test_every_type_of_value_is_moved_and_summed(on, dtype):
    case = Case(on, "coo batch", (9, 7, 40), dtype)
    A = case.matrix
    for B in A, A.tocsr().T.T, A.sum_duplicates(), CSR.fromdense(A.todense()):
        assert B.dtype == A.dtype
        assert_near(B.todense(), case.dense, dtype)


@pytest.mark.parametrize("dtype", VALUE_TYPES)
def test_nan_is_an_entry_and_negative_zero_is_not(on, dtype):
    tail = 1j if "complex" in dtype else 1
    A = CSR.fromdense(on.array([[0, np.nan, -0.0], [0, 0, 0], [-np.inf, 0, tail]], dtype))
    assert arrays(A)[:2] == [[0, 1, 1, 3], [1, 0, 2]]


def test_fromdense_agrees_with_scipy_on_strided_matrices(on):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(131, 70)) * (rng.random((131, 70)) < 0.2)
    expected = scipy.sparse.csr_array(dense.T[::2])
    A = CSR.fromdense(on.array(dense, "float64").T[::2])
    assert arrays(A) == [x.tolist() for x in (expected.indptr, expected.indices, expected.data)]
    assert arrays(COO.fromdense(A.todense())) == arrays(A.tocoo())


@pytest.mark.parametrize("kind", [CSR, COO])
def test_fromdense_pads_or_overflows(on, kind):
    dense = on.array([[5, 0, 2], [4, 0, 0]])
    padded = kind.fromdense(dense, 5, check=False)
    assert flat(padded.values) == [5, 2, 4, 0, 0] and not padded.has_fault
    assert flat(padded.todense()) == flat(dense) and padded.to_scipy().nnz == 3
    with pytest.raises(ValueError, match="has 3 entries, but nnz is 2"):
        kind.fromdense(dense, 2)
    assert_faulty(on, lambda: kind.fromdense(dense, 2, check=False), "overflow")
    assert_faulty(on, lambda: kind.frommask(dense, 2, check=False), "overflow")


def test_only_a_coo_holds_items_of_different_patterns(on):
    dense = on.array([[[1, 0], [0, 2]], [[3, 0], [0, 4]], [[5, 0], [0, 0]]])
    assert host(CSR.fromdense(dense[:2]).values).tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match=r"items 0 and 2 differ at \(1, 1\)"):
        CSR.fromdense(dense)
    A = COO.fromdense(dense)
    assert flat(A.active_nnz) == [2, 2, 1] and flat(A.todense()) == flat(dense)
    for kind in CSR, COO:
        assert kind.fromdense(dense[:0]).todense().shape == (0, 2, 2)


def test_a_mask_gives_ones(on):
    A = CSR.frommask(on.array([[0, 1, 1], [0, 0, 0], [1, 0, 0]], "bool"))
    assert arrays(A) == [[0, 2, 2, 3], [1, 2, 0], [1, 1, 1]]
    assert arrays(CSR.frommask(on.array([[-128, 0, 1]], "int8")))[1] == [0, 2]


def test_rows_are_ordered_by_falling_length(on):
    lengths = np.random.default_rng(0).integers(0, 600, 700) // 7 * 7
    zeros = np.zeros(lengths.sum())
    A = CSR(on.ints([0, *lengths.cumsum()]), on.ints(zeros), on.array(zeros), (700, 1))
    expected = np.argsort(-lengths, kind="stable").tolist()
    assert flat(A.row_order) == flat(A.tocoo().row_order) == expected


def test_a_vast_shape_is_merged_without_an_array_for_its_rows(on):
    vast = 2**61
    rows, cols = (
        on.array([vast - 1, 5, vast - 1, 5], "int64"),
        on.array([2**40, 9, 2**40, 2], "int64"),
    )
    A = COO(rows, cols, on.array([1, 2, 3, 4]), (vast, vast))
    assert arrays(A.sum_duplicates()) == [[5, 5, vast - 1], [2, 9, 2**40], [4, 2, 4]]
    wide = CSR(on.array([0, 1, 4], "int64"), cols, on.array([7, 0, 0, 0]), (2, vast))
    assert flat(sparse.softmax(wide).values) == pytest.approx([1, 1 / 3, 1 / 3, 1 / 3])
    with pytest.raises(ValueError, match="above the limit"):
        A.tocsr()


def test_scipy_converts_both_ways():
    dense = np.array([[5, 0, 2], [4, 0, 0]], np.complex64)
    for format in "csr", "coo":
        original = scipy.sparse.csr_array(dense).asformat(format)
        A = sparse.from_scipy(original)
        back = sparse.to_scipy(A)
        assert A.format == back.format == format and (back.toarray() == dense).all()
    for make in scipy.sparse.csc_matrix, scipy.sparse.dok_array, scipy.sparse.dia_array:
        assert (sparse.from_scipy(make(dense.real.astype(int))).todense() == dense).all()


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("form", ["csr", "coo"])
def test_torch_sparse_converts_both_ways(on_torch, form):
    case = Case(on_torch, form, (6, 5, 14))
    np.testing.assert_allclose(case.matrix.to_scipy().toarray(), case.dense)
    tensor = vt.to_torch_sparse(case.matrix)
    assert_near(tensor.to_dense(), case.dense)
    A = vt.from_torch_sparse(tensor)
    assert A.format == form
    for other in tensor, tensor.t(), tensor.to_dense().expand(2, 6, 5).to_sparse_csr():
        assert_near(vt.from_torch_sparse(other).todense(), exact(other.to_dense()))
    values = A.values.clone().requires_grad_()
    vt.from_torch_sparse(vt.to_torch_sparse(A.with_values(values))).todense().sum().backward()
    assert flat(values.grad) == [1] * A.nnz


def test_matrices_are_scaled_converted_and_copied(on):
    A = faults_matrix(on)
    dense = exact(A.todense())
    A @ on.array([1, 1, 1])
    for B, factor in (
        (2 * A, 2),
        (A * np.float32(3), 3),
        (A / 2, 0.5),
        (-A, -1),
        ((A * 1j).conj(), -1j),
    ):
        assert_near(B.todense(), dense * factor)
    for B in copy.deepcopy(A), pickle.loads(pickle.dumps(A.tocsr())), A.astype("float64"):
        assert B.values is not A.values and flat(B @ on.array([1, 10, 100])) == [205, 4]
    assert flat(A.to("cpu") @ [1, 10, 100]) == [205, 4]
    assert repr(A.tocsr()) == "CSR(shape=(2, 3), nnz=4, dtype=float32)"
    with pytest.raises(TypeError):
        A * on.array([1, 2, 3, 4])


def test_relations_are_matrices(on):
    x = on.line([0, 1, 3], [1, 10, 100])
    csr = vl.ops.submanifold_kernel_relation(x).to_csr()
    assert isinstance(csr, CSR) and flat(csr @ x.feats) == flat(csr.T @ x.feats) == [11, 11, 100]
    assert flat(pickle.loads(pickle.dumps(csr)).kernel_ids) == flat(csr[2])
    neighbors = vl.ops.knn_relation(x, x, k=2, capacity=8).to_csr()
    assert flat(neighbors @ x.feats) == [11, 11, 110]


def test_complex_values_are_refused_where_they_have_no_meaning(on):
    numbers = on.array([[1, 0, 0, 0]], "complex64")
    for call in (
        lambda: vl.SparseTensor(numbers, on.column([1])),
        lambda: vl.SparseTensor(on.coords([0]), numbers),
        lambda: vl.ops.build_knn_relation(numbers, k=1),
        lambda: vl.ops.prune_mask(on.line([0]), numbers[:, 0]),
        lambda: sparse.softmax(CSR.fromdense(numbers)),
    ):
        with pytest.raises(TypeError, match="complex64"):
            call()
