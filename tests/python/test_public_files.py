"""Files that other programs wrote, against their recorded readings and SciPy."""

import json

import numpy as np
import pytest
import scipy.io
from targets import host

import voxlace as vl


def recorded(folder):
    readings = json.loads((folder / "expected.json").read_text())
    assert readings
    return {folder / name: reading for name, reading in readings.items()}


def test_info_gives_each_point_files_values(voxlace, shared_data):
    for path, expected in recorded(shared_data / "files/points").items():
        found = json.loads(voxlace("info", path, "--json").stdout)
        for key, value in expected.items():
            assert found[key] == (value and pytest.approx(value, rel=1e-9)), (path.name, key)


def test_info_gives_each_matrix_files_values(voxlace, shared_data):
    for path, expected in recorded(shared_data / "files/matrices").items():
        found = json.loads(voxlace("info", path, "--json").stdout)
        assert found.pop("kind") == "matrix"
        assert found == pytest.approx(expected, rel=1e-9), path.name


@pytest.mark.parametrize("kind", [vl.sparse.COO, vl.sparse.CSR])
def test_products_of_each_matrix_match_scipy(on, shared_data, kind):
    random = np.random.default_rng(0)
    for path in recorded(shared_data / "files/matrices"):
        expected = scipy.io.mmread(path, spmatrix=False)
        read = vl.io.read_matrix(path)
        dtype = read.values.dtype.name
        a = vl.sparse.COO(
            on.ints(read.rows), on.ints(read.cols), on.array(read.values, dtype), read.shape
        )
        a = a.tocsr() if kind is vl.sparse.CSR else a
        x, y = random.normal(size=a.shape[1]), random.normal(size=(a.shape[0], 5))
        products = a @ on.array(x, dtype), vl.sparse.matmul(a, on.array(y, dtype), transpose=True)
        for found, wanted in zip(products, (expected @ x, expected.T @ y), strict=True):
            np.testing.assert_allclose(host(found), wanted, 1e-10, 1e-10, err_msg=path.name)
