"""Nodes that a primitive gives a model file, against answers worked out by hand or in NumPy."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from targets import random_cells

import voxlace as vl
from voxlace._primitives import TABLE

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


def general(name, dtype, rank):
    return {"name": name, "kind": "tensor", "dtype": dtype, "shape": [None] * rank}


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
    with pytest.raises(ValueError, match=r"must be one integer.*shape \(2,\)"):
        model(feats, index, np.array([4, 4]))
    with pytest.raises(ValueError, match="kMaxArrayBytes"):
        model(feats, index, np.array([2**29]))


def test_a_batch_norm_without_statistics_measures_the_real_rows(tmp_path, device):
    model = load(tmp_path, device, [sparse("x")], "batch_norm", eps=0.5)
    x = tensor(20)
    padded = vl.SparseTensor(x.coords, x.feats, active_rows=np.array([12], "i4"))
    for given, rows in (x, 20), (padded, 12):
        real = x.feats[:rows]
        expected = (real - real.mean(0)) / np.sqrt(real.var(0) + 0.5)
        np.testing.assert_allclose(model(given).feats[:rows], expected, atol=1e-6)


def test_voxel_fractions_are_zero_for_a_point_that_is_nowhere(tmp_path, device):
    ports = [{"name": "points", "kind": "points", "dims": 2}]
    model = load(tmp_path, device, ports, "voxel_fractions", voxel_size=[2, 4], origin=1)
    points = np.array([[2, 2], [0.5, -2], [np.inf, 2]], "f4")
    assert model(points).tolist() == [[0.5, 0.25], [0.75, 0.25], [0, 0]]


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


def test_a_row_map_may_be_general_arrays_of_any_types(tmp_path, device):
    ports = [
        general("feats", "float64", 2),
        general("index", "int64", 1),
        general("rows", "uint8", 0),
    ]
    model = load(tmp_path, device, [*ports, general("w", "float16", 1)], "gather_rows")
    given = (
        np.array([[1.0], [10]]),
        np.array([1, -1, 0]),
        np.array(2, "u1"),
        np.array([2, 3, 4], "f2"),
    )
    assert model(*given).tolist() == [[20], [0], [4]]
    with pytest.raises(ValueError, match="beyond int32"):
        model(given[0], np.array([1, 2**32, 0]), *given[2:])


@pytest.mark.parametrize("targets", [0, 1])
def test_a_relations_node_takes_its_other_operands_after_any_target(tmp_path, device, targets):
    ports = [sparse("x"), *[sparse("target")] * targets, general("weight", "float32", 3)]
    model = load(tmp_path, device, ports, "convolve", offsets=[[1, 0]])
    x, weight = tensor(40), np.arange(6, dtype="f4").reshape(1, 3, 2)
    given = [x, tensor(30)][: 1 + targets]
    feats = dict(zip(map(tuple, x.coords - [0, 1, 0]), x.feats, strict=True))
    expected = [feats.get(tuple(cell), np.zeros(3)) @ weight[0] for cell in given[-1].coords]
    np.testing.assert_allclose(model(*given, weight).feats, expected, atol=1e-5)


def test_a_sets_node_takes_its_other_operands_after_the_tensor(tmp_path, device):
    model, x = load(tmp_path, device, [sparse("x"), FEATS], "broadcast_mul"), tensor(9)
    values = np.array([[1, 2, 3], [4, 5, 6]], "f4")
    np.testing.assert_array_equal(model(x, values).feats, x.feats * values[x.coords[:, 0]])


@pytest.mark.parametrize(
    ("op", "ports", "attributes", "cause"),
    [
        ("broadcast_mul", [sparse("x")], {}, "no input for its values"),
        ("convolve", [sparse("x"), sparse("target")], {}, "no input for its weight"),
        ("pool", [sparse("x"), FEATS], {}, "cannot take array as input 1"),
        ("pool", [sparse("x")], {"mode": "least"}, "not one of sum, avg, max"),
        ("pool", [sparse("x")], {"tent": 1}, "tent"),
        ("pool", [sparse("x")], {"mode": "max", "tent": True, "fill": 0}, "no tent"),
        ("global_pool", [sparse("x")], {"batch_size": 2**20 + 1}, "batch_size"),
        ("gather_rows", [FEATS, COUNT], {}, "takes from 3 to 4"),
    ],
)
def test_a_bad_node_is_refused_when_it_is_loaded(tmp_path, op, ports, attributes, cause):
    with pytest.raises(ValueError, match=cause):
        load(tmp_path, "cpu", ports, op, **attributes)


@pytest.mark.parametrize("name", [name for name, each in TABLE.items() if each.is_node])
def test_a_primitive_that_says_so_is_a_node_with_its_options(tmp_path, name):
    with pytest.raises(ValueError, match=f"has 0 inputs, but {name} takes"):
        load(tmp_path, "cpu", [], name, **dict.fromkeys(TABLE[name].options, 0))
