"""Matrices that are large enough for the CPU's kernels to split, against SciPy and NumPy."""

import numpy as np
import pytest
import scipy.sparse

import voxlace as vl
from voxlace import sparse
from voxlace.sparse import COO, CSR

COUNT = 150_000


def uniform(height, width):
    def make(rng):
        return rng.integers(height, size=COUNT), rng.integers(width, size=COUNT), (height, width)

    return make


def power_law(rng):
    """Rows of every length, with many that are empty and one that fills several tasks."""
    rows, cols = (9000 * rng.random((2, COUNT)) ** [[14], [3]]).astype(int)
    return rows + 5, cols, (9010, 9000)


def band(rng):
    """Sorted and distinct."""
    rows = np.arange(COUNT) // 5
    return rows, rows + np.tile([0, 9, 10, 11, 20], COUNT // 5), (COUNT // 5, COUNT // 5 + 20)


def band_with_strays(rng):
    rows, cols, shape = band(rng)
    cols[rng.integers(COUNT, size=40)] = rng.integers(shape[1], size=40)
    return rows, cols, shape


PATTERNS = {
    "crowded": uniform(2500, 40),
    "square": uniform(20_000, 20_000),
    "tall": uniform(400_000, 7),
    "wide": uniform(3, 200_000),
    "power law": power_law,
    "band": band,
    "band with strays": band_with_strays,
}


@pytest.fixture(params=PATTERNS)
def triplets(request):
    rng = np.random.default_rng(0)
    rows, cols, shape = PATTERNS[request.param](rng)
    return scipy.sparse.coo_array((rng.normal(size=COUNT), (rows, cols)), shape)


@pytest.fixture
def set_threads():
    before = vl.get_num_threads()
    yield vl.set_num_threads
    vl.set_num_threads(before)


def padded_coo(S, index_dtype):
    rows, cols = (np.append(each, [-7, 2**30]).astype(index_dtype) for each in (S.row, S.col))
    return COO(rows, cols, np.append(S.data, [np.nan] * 2), S.shape, active_nnz=S.nnz)


def assert_equal(actual, expected):
    for mine, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(mine, theirs)


@pytest.mark.parametrize(("index_dtype", "threads"), [("int32", 3), ("int64", 1)])
def test_sorting_is_stable_and_duplicates_add_in_order(triplets, index_dtype, threads, set_threads):
    set_threads(threads)
    S, A = triplets, padded_coo(triplets, index_dtype)
    csr = A.tocsr()
    by_row = np.argsort(S.row, kind="stable")
    by_col = by_row[np.argsort(S.col[by_row], kind="stable")]
    for made, order, rows, cols in (csr, by_row, S.row, S.col), (csr.T, by_col, S.col, S.row):
        indptr = np.searchsorted(rows[order], np.arange(made.shape[0] + 1))
        expected = indptr, np.append(cols[order], [0, 0]), np.append(rows[order], [0, 0])
        assert_equal((made.indptr, made.indices, made.tocoo().rows), expected)
        np.testing.assert_array_equal(made.values[:COUNT], S.data[order])

    places, slots = np.unique(S.row.astype(np.int64) * S.shape[1] + S.col, return_inverse=True)
    expected = *np.divmod(places, S.shape[1]), np.bincount(slots, S.data)
    for merged in A.sum_duplicates(), csr.sum_duplicates().tocoo():
        assert_equal((merged.rows, merged.cols, merged.values), expected)
        assert merged.rows.dtype == merged.cols.dtype == index_dtype


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_vector_products_have_the_same_bits_on_any_threads(triplets, index_dtype, set_threads):
    S, coo, rng = triplets, padded_coo(triplets, index_dtype), np.random.default_rng(1)
    x, y = rng.normal(size=S.shape[1]), rng.normal(size=S.shape[0])
    for A in coo, coo.tocsr():
        results = []
        for threads in 1, 3:
            set_threads(threads)
            results.append((A @ x, y @ A))
        assert_equal(*results)
        for actual, expected in zip(results[0], (S @ x, y @ S), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def test_vector_products_are_mapped_and_differentiated(triplets):
    torch = pytest.importorskip("torch")
    S, rng = triplets, np.random.default_rng(2)
    values = torch.tensor(S.data, requires_grad=True)
    Y, G = (rng.normal(size=(3, size)) for size in S.shape)
    A = COO(S.row, S.col, values, S.shape)
    products = torch.vmap(lambda y: y @ A)(torch.tensor(Y))
    products.backward(torch.tensor(G))
    np.testing.assert_allclose(products.detach(), Y @ S, rtol=0, atol=1e-10)
    np.testing.assert_allclose(values.grad, (Y[:, S.row] * G[:, S.col]).sum(0), rtol=0, atol=1e-10)


@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
@pytest.mark.parametrize("place", [0, 2**17 - 1, 2**17, COUNT - 1])
def test_a_bad_index_is_found_wherever_it_lies(index_dtype, place):
    good, values = np.arange(COUNT + 1, dtype=index_dtype), np.ones(COUNT)
    for index in -1, COUNT, np.iinfo(index_dtype).min, np.iinfo(index_dtype).max:
        bad = good[:-1].copy()
        bad[place] = index
        with pytest.raises(ValueError, match=rf"rows\[{place}\] is {index},"):
            COO(bad, good[:-1], values, (COUNT, COUNT))
        with pytest.raises(ValueError, match=rf"indices\[{place}\] is {index},"):
            CSR(good, bad, values, (COUNT, COUNT))
    falling = good.copy()
    falling[place + 1] -= 2
    with pytest.raises(ValueError, match=rf"indptr\[{place + 1}\] is {place - 1},"):
        CSR(falling, good[:-1], values, (COUNT, COUNT))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("width", [1, 33, 700])
def test_nonzeros_are_counted_across_tasks(dtype, width):
    choices = np.array([0, -0.0, 0, 0, 1, -2, np.finfo(dtype).smallest_subnormal], dtype)
    dense = np.random.default_rng(3).choice(choices, (200_000 // width, width))
    A = COO.fromdense(dense)
    assert_equal((A.rows, A.cols, A.values), (*dense.nonzero(), dense[dense != 0]))


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_scipy_may_rewrite_its_copy(format):
    rng = np.random.default_rng(4)
    S = scipy.sparse.random_array((2000, 2000), density=0.1, format=format, rng=rng)
    A = sparse.from_scipy(S)
    copy = A.to_scipy()
    copy.data[10:] = 0
    copy.eliminate_zeros()
    assert copy.nnz == 10 and (A.to_scipy() != S).nnz == 0


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_long_matrix_market_file_may_have_odd_lines(tmp_path, line_end):
    rng, path = np.random.default_rng(5), tmp_path / "long.mtx"
    rows, cols, shape = uniform(900, 800)(rng)
    values = rng.normal(size=COUNT)
    lines = [f"{i + 1} {j + 1} {x}" for i, j, x in zip(rows, cols, values.tolist(), strict=True)]
    lines[70_000] = f"+{lines[70_000]} % a comment"

    def read(count=COUNT):
        header = ["%%MatrixMarket matrix coordinate real general", f"900 800 {count}"]
        path.write_bytes(line_end.join(header + lines).encode())
        return vl.io.read_matrix(path)

    expected = scipy.sparse.coo_array((values, (rows, cols)), shape).toarray()
    np.testing.assert_array_equal(read().todense(), expected)
    with pytest.raises(ValueError, match="line 20003 is beyond the 20000 entries"):
        read(20_000)
    lines[140_000] = "901 1 1"
    with pytest.raises(ValueError, match='line 140003: the row is "901"'):
        read()
