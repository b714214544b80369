"""Matrix Market and SciPy's .npz, against SciPy in both directions."""

import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import voxlace as vl

BANNER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = BANNER + "2 3 2\n1 3 2.5\n2 1 -40\n"

KINDS = [
    (layout, field, symmetry)
    for layout in ("coordinate", "array")
    for field in ("real", "complex", "integer", "pattern")
    for symmetry in ("general", "symmetric", "skew-symmetric", "hermitian")
    if (field != "pattern" or (layout == "coordinate" and symmetry in ("general", "symmetric")))
    and (symmetry != "hermitian" or field == "complex")
]


def dense(field="real", symmetry="general", shape=(6, 4)):
    random = np.random.default_rng(1)
    shape = shape if symmetry == "general" else (5, 5)
    a = random.normal(size=shape) + (1j * random.normal(size=shape) if field == "complex" else 0)
    a = (np.rint(9 * a) if field == "integer" else a) * (random.random(shape) < 0.4)
    if symmetry != "general":
        a = a + {"symmetric": a.T, "skew-symmetric": -a.T, "hermitian": a.conj().T}[symmetry]
    return (a != 0).astype(float) if field == "pattern" else a


def read(tmp_path, contents, name="a.mtx", **options):
    (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return vl.io.read_matrix(tmp_path / name, **options)


@pytest.mark.parametrize(("layout", "field", "symmetry"), KINDS)
def test_every_kind_of_matrix_market(tmp_path, layout, field, symmetry):
    a = dense(field, symmetry)
    theirs = a if layout == "array" else sp.coo_array(a)
    scipy.io.mmwrite(tmp_path / "a.mtx", theirs, field=field, symmetry=symmetry)
    found = vl.io.read_matrix(tmp_path / "a.mtx")
    np.testing.assert_array_equal(found.todense(), a)
    assert found.nnz == (a.size if layout == "array" else np.count_nonzero(a))

    vl.io.write_matrix(tmp_path / "b.mtx.gz", found, format=layout, field=field, symmetry=symmetry)
    assert scipy.io.mminfo(tmp_path / "b.mtx.gz")[3:] == (layout, field, symmetry)
    back = scipy.io.mmread(tmp_path / "b.mtx.gz", spmatrix=False)
    np.testing.assert_array_equal(sp.coo_array(back).toarray(), a)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16", "i2", "?"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_every_scipy_format(tmp_path, layout, dtype):
    a = (9 * dense("complex" if "c" in dtype else "real")).astype(dtype)
    theirs = (
        sp.bsr_array(a, blocksize=(3, 2)) if layout == "bsr" else sp.coo_array(a).asformat(layout)
    )
    sp.save_npz(tmp_path / "a.npz", theirs, compressed=dtype != "f8")
    found = vl.io.read_matrix(tmp_path / "a.npz")
    assert found.dtype == (a.dtype if a.dtype.kind in "fc" else np.float64)
    np.testing.assert_array_equal(found.todense(), a)

    vl.io.write_matrix(tmp_path / "b.npz", found, format=layout)
    back = sp.load_npz(tmp_path / "b.npz")
    assert back.format == layout
    np.testing.assert_array_equal(back.toarray(), a)


@pytest.mark.parametrize("name", ["a.mtx", "a.npz"])
def test_padding_is_not_written_from_any_device(on, tmp_path, name):
    a = vl.sparse.CSR.fromdense(on.array(dense(), "float64")).pad_nnz(64)
    vl.io.write_matrix(tmp_path / name, a)
    found = vl.io.read_matrix(tmp_path / name)
    assert found.nnz == np.count_nonzero(dense())
    np.testing.assert_array_equal(found.todense(), dense())


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (2, 2)])
@pytest.mark.parametrize("layout", ["coordinate", "array", "csr", "csc", "coo", "bsr", "dia"])
def test_a_matrix_without_entries(tmp_path, shape, layout):
    path = tmp_path / ("a.npz" if len(layout) == 3 else "a.mtx")
    vl.io.write_matrix(path, sp.coo_array(shape), format=layout)
    np.testing.assert_array_equal(vl.io.read_matrix(path).todense(), np.zeros(shape))


def test_memory_follows_the_entries_and_not_the_shape(tmp_path):
    found = read(tmp_path, BANNER + f"{10**12} {10**12} 3\n{10**12} 1 2\n1 7 4\n{10**12} 1 3\n")
    assert (found.rows.tolist(), found.values.tolist()) == ([0, 10**12 - 1], [4, 5])


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n% note\n"),
        CLEAN.replace(" ", "\t").rstrip(),
        CLEAN.upper().encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "My matrix\n" + CLEAN[1:],
        CLEAN.replace("2.5", "+0.25D+01 % note").replace("2 1", "2.0 1.0"),
        gzip.compress(CLEAN[:50].encode()) + gzip.compress(CLEAN[50:].encode()),
    ],
    ids=range(9),
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, contents):
    assert read(tmp_path, contents, "A.MTX").todense().tolist() == [[0, 0, 2.5], [-40, 0, 0]]


def test_a_large_download_that_was_cut_off_is_not_taken_for_a_bomb(tmp_path):
    packed = gzip.compress(CLEAN.encode() + b"%     \n" * 200_000, compresslevel=0)
    with pytest.raises(ValueError, match="cut off"):
        read(tmp_path, packed[: packed.rindex(b"    ") + 4])  # its last word reads as 514 MiB


def test_a_decimal_comma_needs_its_flag(tmp_path):
    with pytest.raises(ValueError, match=r'line 3: "2,5".*decimal="comma"'):
        read(tmp_path, CLEAN.replace(".", ","))
    assert read(tmp_path, CLEAN.replace(".", ","), decimal="comma").values.tolist() == [2.5, -40]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (CLEAN.replace("2 1 ", "0 1 "), 'line 4: the row is "0", but rows count from 1 to 2'),
        (CLEAN.replace("1 3", "1 4"), "line 3: the column"),
        (CLEAN.replace("2 3 2", "2 3 3") + " " * 9, "cut off after 2 of 3"),
        (CLEAN + "1 1 1\n", "line 5 is beyond the 2 entries"),
        (CLEAN.replace("2.5", "2.5 1"), "line 3 needs 3 values"),
        (CLEAN.replace("general", "symmetric"), "is square"),
        (CLEAN.replace("real", "quaternion"), "not one of real, complex"),
        (CLEAN[len(BANNER) :], "does not start with %%MatrixMarket"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-6], "cut off"),
    ],
    ids=range(9),
)
def test_bad_matrix_market_names_the_place_and_the_cause(tmp_path, contents, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, contents)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"indices": [0, 3]}, r"indices\[1\] is 3"),
        ({"indptr": [0, 2, 1]}, "indptr must rise"),
        ({"indptr": [0, 2]}, "needs 3 values"),
        ({"indices": [0.0, 1.0]}, "must hold integers"),
        ({"format": "lil"}, "not one of csr"),
    ],
)
def test_a_bad_npz_is_refused(tmp_path, changed, cause):
    arrays = {
        "format": "csr",
        "shape": [2, 3],
        "data": [1, 2],
        "indices": [0, 1],
        "indptr": [0, 1, 2],
    }
    np.savez(tmp_path / "a.npz", **(arrays | changed))
    with pytest.raises(ValueError, match=cause):
        vl.io.read_matrix(tmp_path / "a.npz")


@pytest.mark.parametrize("option", [{"symmetry": "symmetric"}, {"field": "integer"}])
def test_a_matrix_is_not_written_as_what_it_is_not(tmp_path, option):
    with pytest.raises(ValueError, match="asked for"):
        vl.io.write_matrix(tmp_path / "a.mtx", sp.coo_array(dense(shape=(4, 4))), **option)
    assert not list(tmp_path.iterdir())
