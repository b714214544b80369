"""General arrays at a model's ports, beside its other kinds of value, and their errors."""

import json
import random

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import voxlace as vl

torch = pytest.importorskip("torch")

from array_graphs import Graph  # noqa: E402

SOURCE = "Net.head, net.py:12"


def voxeliser(points):
    """Counts the points in each unit cell of a 4 by 4 grid, and convolves those that have any."""
    g = Graph()
    xy = g.slice(g.input(points, shape=[None, 4]), axis=1, bounds=[0, 2])
    cells = g.cast(g.elementwise(xy, function="floor"), dtype="int64")
    keys = g.reshape(g.matmul(cells, g.stored(torch.tensor([[4], [1]]))), shape=[-1])
    ones = g.expand(g.constant(value=1, dtype="float32"), g.size(keys, axis=0), shape=[None])
    zeros = g.expand(g.constant(value=0, dtype="float32"), shape=[16])
    counts = g.scatter(zeros, keys, ones, function="sum")
    kept = g.nonzero(counts)
    grid = torch.cartesian_prod(torch.tensor([0]), torch.arange(4), torch.arange(4))
    coords = g.integers(g.take(g.stored(grid), kept), channels=3)
    feats = g.features(g.reshape(g.take(counts, kept), shape=[-1, 1]), channels=1)
    g.arrays["w"] = torch.ones(9, 1, 1)
    y = g.subm_conv(g.sparse(coords, feats), kernel_size=3, weight="w")
    return g, g.scatter(
        zeros, kept, g.reshape(y, g.size(y, axis=0), shape=[None]), function="replace"
    )


def neighbourhood_counts(points):
    counts = torch.tensor(np.histogram2d(*points.T[:2].numpy(), bins=[range(5)] * 2)[0]).float()
    sums = torch.conv2d(counts[None], torch.ones(1, 1, 3, 3), padding=1)
    return (sums * (counts > 0)).flatten()


@pytest.mark.parametrize("count", [0, 9, 1000])
def test_a_model_runs_from_raw_points_to_a_grid(tmp_path, on_torch, count):
    points = 4 * torch.rand(count, 4)
    g, grid = voxeliser(points)
    assert torch.equal(g.run(tmp_path, on_torch.device, grid)[0], neighbourhood_counts(points))


def test_the_command_describes_and_runs_such_a_model(voxlace, tmp_path):
    points = 4 * torch.rand(50, 4, generator=torch.Generator().manual_seed(0))
    g, grid = voxeliser(points)
    path = g.save(tmp_path, grid, "x0")
    port = {"name": "x0", "kind": "tensor", "dtype": "float32", "shape": [None, 4]}
    assert json.loads(voxlace("info", "--json", path).stdout)["inputs"] == [port]

    save_file({"x0": points.numpy()}, "in.safetensors")
    points.numpy().tofile("in.bin")
    np.save("in.npy", points.numpy())
    for given in ("in.safetensors", "in.bin", "in.npy"):
        voxlace("run", path, given, "-o", f"{given}.safetensors")
        expected = {"y.0": neighbourhood_counts(points).numpy(), "y.1": points.numpy()}
        np.testing.assert_equal(load_file(f"{given}.safetensors"), expected)

    g.ports[0]["shape"] = [None, 5]
    done = voxlace("run", g.save(tmp_path, grid), "in.bin", "-o", "out.safetensors", status=2)
    assert "(N, 3) or (N, 4)" in done.stderr


def test_points_keep_their_digits_and_features_take_the_models_type(tmp_path, on_torch):
    g, positions = (
        Graph(),
        torch.tensor([[1e8 + 0.25, 0.25], [1e8 + 0.75, 0.25]], dtype=torch.float64),
    )
    given = g.input(positions, dtype="float32")
    voxels = g.voxelize(g.points(given, dims=2), voxel_size=0.5, features=["occupancy"])
    feats = g.features(g.stored(torch.ones(1, 2)), channels=2)
    count, feats, kept = g.run(
        tmp_path, on_torch.device, g.size(voxels, axis=0), feats, given, dtype="float16"
    )
    assert count == 2 and feats.dtype == torch.float16 and torch.equal(kept, positions)


def test_the_rows_of_a_sparse_tensor_are_counted_without_its_features(tmp_path):
    g = Graph()
    g.arrays["w"] = torch.ones(1, 1)
    x = vl.SparseTensor(np.array([[0, 1, 1], [0, 2, 2]], "i4"), np.ones((2, 1), "f4"))
    # The embedding would refuse the row 5.
    feats = g.embedding(g.integers(g.stored(torch.tensor([5, 5]))), weight="w")
    y = g.subm_conv(g.replace(g.input(x, kind="sparse", dims=2), feats), weight="k")
    g.arrays["k"] = torch.ones(1, 1, 1)
    assert g.run(tmp_path, "cpu", g.size(y, axis=0))[0] == 2
    with pytest.raises(ValueError, match="row"):
        g.run(tmp_path, "cpu", g.size(y, axis=1))


def test_inputs_are_converted_and_come_in_order_by_name_or_as_a_dict(tmp_path, on):
    g = Graph()
    ports = [("int64", []), ("float32", []), ("int32", [None]), ("uint8", [2]), ("float16", [1])]
    names = [g.input(None, dtype=dtype, shape=shape) for dtype, shape in ports]
    model = vl.load(g.save(tmp_path, *names))
    assert (model.inputs[2].dtype, model.inputs[2].shape) == ("int32", [None])
    values = [2**62 + 1, 0.5, on.array([-3], "int8"), on.array([1, 0], "bool"), on.ints([7])]
    named = dict(zip(names, values, strict=True))
    for results in (model(*values), model(**named), model(named)):
        assert list(results) == [f"y.{i}" for i in range(5)]
        assert all(isinstance(y, on.kind) for y in results.values())
        assert [y.tolist() for y in results.values()] == [2**62 + 1, 0.5, [-3], [1, 0], [7]]
        assert [str(y.dtype).split(".")[-1] for y in results.values()] == [d for d, _ in ports]

    with pytest.raises(ValueError, match='"x2" has 2147483648, beyond int32'):
        model(named | {"x2": on.array([2**31], "int64")})
    with pytest.raises(TypeError, match='"x2" must be int32, but is float32'):
        model(named | {"x2": on.array([1])})
    with pytest.raises(ValueError, match=r'"x3" must have shape \(2\), but has \(3,\)'):
        model(named | {"x3": on.ints([1, 2, 3])})


def test_writing_to_a_result_changes_nothing_else(tmp_path, on):
    g, x = Graph(), on.array([[1], [1]])
    given, stored = g.input(x), g.stored(torch.ones(2, 1))
    product = g.elementwise(given, stored, function="mul")
    outputs = [given, stored, g.features(stored, channels=1), product, product]
    outputs += [g.reshape(product, shape=[2]), g.constant(value=1, dtype="int64")]
    model = vl.load(g.save(tmp_path, *outputs))
    for _ in range(2):
        for result in model(x).values():
            assert (result == 1).all()
            result[...] = 0


ROWS, INDEX = torch.ones(3, 2), torch.tensor([0, 1])
FAULTS = {
    "the index 3 is out of range for 3 rows": ("take", [ROWS, torch.tensor([1, 3])], {}),
    "the index 0 is out of range for 0 rows": ("take", [ROWS[:0], INDEX[:1]], {}),
    "the index -4 is": ("scatter", [ROWS, torch.tensor([-4]), ROWS[:1]], {"function": "sum"}),
    "an index must hold integers": ("take", [ROWS, ROWS], {}),
    "gives more axes than kMaxRank": ("take", [ROWS, INDEX.view(2, *[1] * 7)], {}),
    "the values must have the shape (2, 2)": ("scatter", [ROWS, INDEX, ROWS], {"function": "max"}),
    "too few points": ("check", [INDEX], {"message": "too few points"}),
    "-2147483649 is beyond int32": ("integers", [INDEX - 2**31 - 1], {}),
    "needs integers": ("integers", [ROWS], {"channels": 2}),
    "needs floats": ("features", [INDEX[None]], {"channels": 2}),
    "needs the shape (N, 3), but has (3, 2)": ("points", [ROWS], {"dims": 3}),
    "cannot be broadcast together": ("elementwise", [ROWS, ROWS.T], {"function": "add"}),
    "a bitwise function needs integers": ("elementwise", [ROWS, INDEX], {"function": "or"}),
    "cannot take the shape (4, -1)": ("reshape", [ROWS], {"shape": [4, -1]}),
    "cannot take the shape (0, -1)": ("reshape", [ROWS[:0]], {"shape": [0, -1]}),
    "cannot be broadcast to (2,)": ("expand", [ROWS], {"shape": [2]}),
    "a size must be one integer": ("arange", [INDEX], {"shape": [None]}),
    "has a negative extent": ("arange", [torch.tensor(-2)], {"shape": [None]}),
    "is beyond kMaxRows": ("arange", [], {"shape": [2**32, 2**32]}),
    "is beyond kMaxArrayBytes": ("expand", [INDEX], {"shape": [2**27, 2]}),
    "is no order of the axes": ("permute", [ROWS], {"axes": [1, 1]}),
    "has no axis 2": ("size", [ROWS], {"axis": 2}),
    "cannot be joined along axis 0": ("concat", [ROWS, INDEX], {"axis": 0}),
    "has no greatest": ("reduce", [ROWS[:0]], {"function": "argmax", "axis": 0}),
    "must have one axis": ("nonzero", [ROWS], {}),
    "a product needs the shapes": ("matmul", [ROWS, ROWS], {}),
    # These are refused when the file is loaded.
    "has 1 inputs, but add takes 2": ("elementwise", [ROWS], {"function": "add"}),
    "has 1 inputs, but its bounds needs 2": ("slice", [ROWS], {"axis": 0, "bounds": [0, None]}),
    "an integer from 0 to 255": ("constant", [], {"value": 256, "dtype": "uint8"}),
    'has the dtype "bool"': ("cast", [ROWS], {"dtype": "bool"}),
    'has no "channels"': ("features", [ROWS], {}),
    "cannot take tensor as input 0": ("softmax", [ROWS], {}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_an_error_names_the_node_and_its_source(tmp_path, device, message):
    op, inputs, attributes = FAULTS[message]
    g = Graph()
    name = getattr(g, op)(*inputs, source=SOURCE, **attributes)
    output = "x0" if op == "check" else g.size(name, axis=0)
    with pytest.raises((ValueError, TypeError)) as caught:
        g.run(tmp_path, device, output)
    assert f'node "n0" ({SOURCE})' in str(caught.value) and message in str(caught.value)


def test_an_error_of_a_sparse_layer_quotes_its_source(tmp_path, device):
    g = Graph()
    coords = g.integers(torch.zeros(2, 3, dtype=torch.int64), channels=3)
    x = g.sparse(coords, g.features(ROWS, channels=2), source=SOURCE)
    with pytest.raises(ValueError, match=SOURCE):
        g.run(tmp_path, device, x)


def test_such_a_model_is_not_replayed(tmp_path):
    g, grid = voxeliser(ROWS)
    with pytest.raises(ValueError, match="cannot be replayed: it has array operators"):
        vl.load(g.save(tmp_path, grid), replay=True)


def test_a_check_keeps_a_model_out_of_tiles(voxlace, tmp_path):
    g = Graph()
    points = g.input(None, kind="points", dims=3)
    voxels = g.voxelize(points, voxel_size=1, features=["occupancy"])
    g.check(g.size(voxels, axis=0), message="the cloud is empty")
    path = g.save(tmp_path, g.argmax(voxels, points))
    np.save("in.npy", np.ones((5, 3), "f4"))
    done = voxlace("run", path, "in.npy", "-o", "out.npy", "--tile", 9, status=1)
    assert "cannot run in tiles" in done.stderr


def test_counting_rows_keeps_no_layer_from_fusing(voxlace, tmp_path):
    g = Graph()
    g.arrays["w"] = torch.ones(1, 1, 1)
    y = g.subm_conv(g.input(None, kind="sparse", dims=2), weight="w")
    path = g.save(tmp_path, g.size(y, axis=0), g.activation(y, kind="relu"))
    assert json.loads(voxlace("info", "--json", path).stdout)["layers"] == 1


def test_a_graph_with_random_edits_runs_or_is_refused(tmp_path, on_torch):
    rng, outcomes = random.Random(0), set()
    odd = [None, -1, 0, 1, 2, 7, 2**31, 2**63 - 1, -(2**63)]
    for _ in range(300):
        g, grid = voxeliser(4 * torch.rand(20, 4))
        place = rng.randrange(1, len(g.nodes))
        node, earlier = g.nodes[place], [other["name"] for other in g.nodes[:place]]
        if lists := [key for key in ("shape", "bounds") if key in node]:
            node[lists[0]] = rng.choices(odd, k=rng.randrange(3))
        elif node["inputs"]:
            node["inputs"][rng.randrange(len(node["inputs"]))] = rng.choice(earlier)
        try:
            g.run(tmp_path, on_torch.device, grid)
            outcomes.add("ran")
        except (ValueError, TypeError):
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}
