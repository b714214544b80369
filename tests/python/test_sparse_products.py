"""Sparse products and softmax, against dense arithmetic and SciPy."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.special
from sparse_cases import FORMS, SIZES, VALUE_TYPES, Case, assert_near, exact, faults_matrix, normal
from targets import flat, host

import voxlace as vl
from voxlace import sparse
from voxlace._types import dtype_name
from voxlace.sparse import COO, CSR, matmul, sddmm


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_products_of_every_shape(on, form, index_dtype):
    for m, n, count in SIZES:
        case = Case(on, form, (m, n, count), index_dtype=index_dtype)
        for transpose, dense in (False, case.dense), (True, case.dense.swapaxes(-1, -2)):
            inner = dense.shape[-1]
            for shape in (inner,), (inner, 0), (inner, 5), (1, inner, 2), (3, inner, 2):
                x = case.normal(*shape)
                assert_near(matmul(case.matrix, x, transpose=transpose), dense @ exact(x))
        for x in case.normal(m), case.normal(4, m), case.normal(3, 4, m):
            assert_near(x @ case.matrix, exact(x) @ case.dense)
        for k in 0, 3:
            X, Y = case.normal(*case.batch, m, k), case.normal(n, k)
            assert_near(sddmm(case.matrix, X, Y).values, case.at_entries(exact(X) @ exact(Y).T))


@pytest.mark.parametrize("dtype", VALUE_TYPES)
def test_products_of_every_type_and_width(on, dtype):
    case = Case(on, "csr", (21, 17, 90), dtype)
    for k in [*range(1, 10), 15, 16, 17, 31, 33, 48, 63, 64, 65, 130]:
        X, Y = case.normal(21, k), case.normal(17, k)
        product, sampled = case.matrix @ Y, sddmm(case.matrix, X, Y)
        assert product.dtype == sampled.dtype == X.dtype
        assert_near(product, case.dense @ exact(Y), dtype)
        assert_near(sampled.values, case.at_entries(exact(X) @ exact(Y).T), dtype)


@pytest.mark.parametrize(
    ("of_matrix", "of_x", "asked", "expected"),
    [
        ("float16", "float16", "float32", "float32"),
        ("bfloat16", "bfloat16", "float64", "float64"),
        ("float16", "bfloat16", None, "float32"),
        ("float32", "float64", None, "float64"),
        ("float64", "complex64", None, "complex128"),
        ("complex64", "float16", None, "complex64"),
        ("float32", "int64", None, "float32"),
    ],
)
def test_operands_are_promoted(on, of_matrix, of_x, asked, expected):
    case = Case(on, "coo batch", (5, 4, 30), of_matrix)
    x = normal(on, case.rng, (4, 3), of_x)
    product = matmul(case.matrix, x, compute_dtype=asked)
    assert dtype_name(product.dtype) == expected
    assert_near(product, case.dense @ exact(x), expected)


def test_half_types_are_summed_in_float32(on):
    A = CSR.fromdense(on.array(np.full((1, 4096), 64), "float16"))
    ones = on.array(np.ones(4096), "float16")
    assert flat(A @ (ones / 64)) == [4096]
    assert flat(matmul(A, ones, compute_dtype="float32")) == [2**18]


def test_bad_operands_are_named(on):
    A = faults_matrix(on)
    batch = A.with_values(on.array(np.ones((2, 4))))
    for error, message, call in [
        (ValueError, r"takes x of shape \(3,\).* not \(2,\)", lambda: A @ on.array([1, 2])),
        (ValueError, "takes x of shape", lambda: A @ on.array(1)),
        (ValueError, "batch of 3, but .* of 2", lambda: batch @ on.array(np.ones((3, 3, 1)))),
        (TypeError, "cannot hold", lambda: matmul(A, [1, 2, 3], compute_dtype="float16")),
        (TypeError, "names no element type", lambda: matmul(A, [1, 2, 3], compute_dtype="half")),
        (ValueError, r"Y must have shape \(3, 1\)", lambda: sddmm(A, *[on.column([1, 2])] * 2)),
        (TypeError, "must be a CSR or a COO", lambda: matmul(A.todense(), [1, 2, 3])),
        (TypeError, r"\[x\] needs an array", lambda: A @ None),
        (TypeError, "unsupported operand", lambda: A @ A.T),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_neither_old_memory_nor_an_unrelated_nan_shows(on):
    empty = CSR.fromdense(on.array(np.zeros((2, 3))))
    on.array([np.nan] * 2)
    assert flat(empty @ on.array([1, 1, 1])) == [0, 0] and flat(empty.indptr) == [0, 0, 0]
    for A in faults_matrix(on), faults_matrix(on).tocsr().pad_nnz(32):
        for k in 1, 64:
            x = on.array(np.outer([1, np.nan, 100], np.ones(k)))
            assert flat((A @ x)[:, -1]) == [205, 4]
            np.testing.assert_array_equal(flat((A @ x[[0, 2, 1]])[:, 0]), [np.nan, 4])


def test_operands_may_be_strided_or_broadcast(on):
    case = Case(on, "csr batch", (6, 5, 18), "complex128", padding=0)
    A, spread = case.matrix, vl._adapters.adapter_of(case.matrix.values).namespace.broadcast_to
    x = case.normal(3, 8, 10).swapaxes(1, 2)[:, ::2, 1::2]
    for operand in x, x.conj(), x[0, :, 0], spread(x[0], (3, 5, 4)), spread(x[0, 0, 0], (5, 2)):
        expected = case.dense @ exact(operand * 1)
        assert_near(A @ operand, expected)
        assert_near(
            A.with_values(spread(A.values[1], (3, 18))).T.T @ x[0],
            case.dense[[1] * 3] @ exact(x[0]),
        )
    doubled = on.ints(np.repeat(host(A.indices), 2))
    assert_near(CSR(A.indptr, doubled[::2], A.values, A.shape) @ x, case.dense @ exact(x))


def test_complex_values_need_only_be_aligned_to_their_parts():
    values = np.arange(9.0)[1:].view(np.complex128)
    assert values.ctypes.data % 16 == 8
    A = COO([1, 0, 1, 0], [0, 1, 2, 3], values, (2, 4))
    assert (A.pad_nnz(8) @ values[::-1]).tolist() == (A.todense() @ values[::-1]).tolist()


def skewed(dtype):
    """Rows from empty to far longer than one task's share."""
    rng = np.random.default_rng(0)
    lengths = rng.permutation([70_000, 1500, 1025, 513, 512, *rng.integers(0, 9, 3000), 0])
    lengths[-1] = 40_000
    indices, values = rng.integers(300, size=lengths.sum()), rng.normal(size=lengths.sum())
    arrays = values.astype(dtype), indices, [0, *lengths.cumsum()]
    return scipy.sparse.csr_array(arrays, (len(lengths), 300))


def placed(on, matrix):
    values = on.array(matrix.data, matrix.dtype.name)
    return CSR(on.ints(matrix.indptr), on.ints(matrix.indices), values, matrix.shape)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_long_rows_are_split_and_summed_again(on, dtype):
    expected, rng = skewed(dtype), np.random.default_rng(1)
    A = placed(on, expected)
    rows = np.repeat(np.arange(A.shape[0]), np.diff(expected.indptr))
    for k in 1, 20:
        X, Y = (normal(on, rng, (size, k), dtype) for size in A.shape)
        assert_near(A @ Y, expected @ exact(Y))
        assert_near(A.T @ X, expected.T @ exact(X))
        assert_near(sddmm(A, X, Y).values, (exact(X) @ exact(Y).T)[rows, expected.indices])


def test_kernels_take_the_int64_indices_of_a_vast_matrix(on):
    expected = skewed("float64")
    A = placed(on, expected)
    wide = [on.array(indices, "int64") for indices in (expected.indptr, expected.indices)]
    rest = (*[None] * 5, *wide, None, None, None, *A.shape, None)
    for k in 1, 4:
        X, Y = (normal(on, np.random.default_rng(1), (size, k)) for size in A.shape)
        assert_near(vl._core.sparse_multiply(None, A.values, Y, *rest), expected @ exact(Y))
        assert_near(vl._core.sparse_sample(None, X, Y, *rest), exact(sddmm(A, X, Y).values))


def test_bits_do_not_depend_on_the_number_of_threads():
    A, x = sparse.from_scipy(skewed("float32")), np.random.default_rng(1).random((300, 20), "f")
    before, results = vl.get_num_threads(), []
    try:
        for threads in 1, 3:
            vl.set_num_threads(threads)
            results.append([y.tobytes() for y in (A @ x, A @ x[:, 0], sparse.softmax(A).values)])
    finally:
        vl.set_num_threads(before)
    assert results[0] == results[1]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_softmax_is_over_each_rows_stored_entries(on, form, dtype):
    for size in SIZES:
        case = Case(on, form, size, dtype)
        powers = np.exp(exact(case.matrix.values)[case.stored])
        totals = np.zeros(case.dense.shape[:-1])
        np.add.at(totals, case.at[:-1], powers)
        expected = np.zeros(case.stored.shape)
        expected[case.stored] = powers / totals[case.at[:-1]]
        assert_near(sparse.softmax(case.matrix).values, expected, dtype)


def test_softmax_of_long_rows_and_extreme_scores(on):
    scores = skewed("float64") * 300
    scores.data[::7] = -np.inf
    scores.data[scores.indptr[:-1]] = 0
    rows = np.split(scores.data, scores.indptr[1:-1])
    expected = np.concatenate([scipy.special.softmax(row) for row in rows if len(row)])
    assert_near(sparse.softmax(placed(on, scores)).values, expected)
    odd = on.array([np.nan, 1, np.inf, 1, -np.inf, -np.inf, 3, 3])
    weights = sparse.softmax(CSR(on.ints([0, 2, 4, 6, 8]), on.ints([0, 1] * 4), odd, (4, 2)))
    np.testing.assert_array_equal(host(weights.values), [np.nan] * 6 + [0.5] * 2)


@pytest.mark.filterwarnings("ignore:The default value for `spmatrix`")
def test_public_matrices_agree_with_scipy(on, shared_data):
    checked = 0
    for path in sorted((shared_data / "files/matrices").glob("*.mtx")):
        try:
            expected = scipy.sparse.coo_array(scipy.io.mmread(path)) * 1.0
        except (ValueError, OverflowError):
            continue  # Some files are there to be refused.
        dtype = expected.dtype.name
        A = COO(*map(on.ints, expected.coords), on.array(expected.data, dtype), expected.shape)
        X, Y = (normal(on, np.random.default_rng(0), (size, 3), dtype) for size in A.shape)
        assert_near(A @ Y, expected @ exact(Y))
        assert_near(A.tocsr().T @ X, expected.T @ exact(X))
        assert flat(A.sum_duplicates().tocsr().indices) == expected.tocsr().indices.tolist()
        checked += 1
    assert checked > 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bands", [1, 7, 8, 27])
def test_banded_rows_around_a_long_one(on, bands, dtype):
    rng, size = np.random.default_rng(bands), 40_000
    # Small integers, so that every order of summing gives the same.
    diagonals = rng.integers(-3, 4, (bands, size)) | 1
    banded = scipy.sparse.dia_array((diagonals, np.arange(bands)), (size, size), dtype).tocsr()
    matrix = scipy.sparse.vstack([banded[:500], np.ones((1, size), dtype), banded[500:]]).tocsr()
    ours = CSR(
        on.ints(matrix.indptr), on.ints(matrix.indices), on.array(matrix.data, dtype), matrix.shape
    )
    x = rng.integers(-3, 4, size)
    assert flat(ours @ on.array(x, dtype)) == (matrix @ x).tolist()
