"""Nodes that a primitive gives a model file, against answers worked out by hand or in NumPy."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from targets import random_cells

import voxlace as vl

FEATS = {"name": "feats", "kind": "array"}
COUNT = {"name": "count", "kind": "integers"}


def load(folder, device, ports, op, **attributes):
    """A model of one node, which reads every port."""
    node = {"name": "y", "op": op, "inputs": [port["name"] for port in ports], **attributes}
    graph = {"inputs": ports, "nodes": [node], "outputs": [{"name": "y", "value": "y"}]}
    path = folder / "net.safetensors"
    save_file({}, path, {"voxlace.version": "1", "voxlace.graph": json.dumps(graph)})
    return vl.load(path, device=device)


def sparse(name, **more):
    return {"name": name, "kind": "sparse", "dims": 2, **more}


def tensor(rows, stride=1):
    rng = np.random.default_rng(rows)
    coords = random_cells(rng, rows, dims=2, extent=6).astype("i4")
    return vl.SparseTensor(coords, rng.normal(size=(rows, 3)).astype("f4"), stride=stride)


def test_gather_rows_weighs_the_rows_that_it_reads(tmp_path, device):
    index = {"name": "index", "kind": "integers", "channels": 2}
    model = load(tmp_path, device, [FEATS, index, COUNT, FEATS | {"name": "w"}], "gather_rows")
    feats, weights = np.array([[1], [10], [100]], "f4"), np.array([[1, 2], [3, 4]], "f4")
    rows = model(feats, np.array([[2, 0], [-1, 1]]), np.array([3]), weights)
    assert rows.tolist() == [[102], [40]]


@pytest.mark.parametrize(
    ("reduction", "expected"), [("sum", 6), ("mean", 3), ("max", 5), ("first", 1)]
)
def test_reduce_rows_combines_the_rows_that_name_one(tmp_path, device, reduction, expected):
    ports = [FEATS, COUNT | {"name": "index"}, COUNT]
    model = load(tmp_path, device, ports, "reduce_rows", reduction=reduction)
    feats, index = np.array([[1], [9], [5], [7]], "f4"), np.array([2, -1, 2, 0])
    assert model(feats, index, np.array([4])).tolist() == [[7], [0], [expected], [0]]
    with pytest.raises(ValueError, match=r"rows must be one integer, but has shape \(2,\)"):
        model(feats, index, np.array([4, 4]))


def test_a_tent_is_linear_up_sampling(tmp_path, device):
    kernel = {"kernel_size": 3, "stride": 2}
    model = load(tmp_path, device, [sparse("x", stride=2)], "pool_transpose", tent=True, **kernel)
    x = tensor(9, stride=2)
    expected, got = vl.ops.trilinear_upsample2d(x), model(x)
    np.testing.assert_array_equal(got.coords, expected.coords)
    np.testing.assert_allclose(got.feats, expected.feats, atol=1e-6)


def test_a_batch_size_may_be_an_input(tmp_path, device):
    model, x = load(tmp_path, device, [sparse("x"), COUNT], "global_pool"), tensor(9)
    for items in (3, 5):
        expected = [x.feats[x.coords[:, 0] == item].sum(0) for item in range(items)]
        np.testing.assert_allclose(model(x, np.array([items])), expected, atol=1e-6)
    with pytest.raises(ValueError, match="batch_size"):
        load(tmp_path, device, [sparse("x"), COUNT], "global_pool", batch_size=2)
