"""Each operator of an mlx-lattice export computes what that dialect says."""

import json
import math

import numpy as np
import pytest
from lattice_graphs import ACTIVE, COORDS, FLOATS, INDICES, Graph, convolved, random_codes, terms
from safetensors.numpy import load_file
from targets import flat, host, random_cells

import voxlace as vl

EXPORTS = [
    "canonical_kernel_layout",
    "generative_transpose_convolution",
    "normalized_convolution",
    "point_voxel",
    "pool_transpose",
    "quantized_classifier_int8",
    "sparse_classifier",
    "sparse_reindex",
    "target_branch",
    "transpose_convolution",
    "trilinear_upsample",
]
ONES, ZEROS = (1, 1, 1), (0, 0, 0)
KERNELS = [
    {"kernel_size": (2, 2, 2), "stride": (2, 2, 2), "padding": ZEROS, "dilation": ONES},
    {"kernel_size": (3, 3, 3), "stride": (2, 2, 2), "padding": ONES, "dilation": ONES},
    {"kernel_size": (3, 2, 1), "stride": (2, 1, 2), "padding": (0, 1, 0), "dilation": (2, 3, 1)},
    {"kernel_size": (3, 1, 5), "stride": ONES, "padding": (1, 0, 0), "dilation": ONES},
    {"kernel_size": ONES, "stride": ONES, "padding": ZEROS, "dilation": ONES},
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def graph(tmp_path):
    return Graph(tmp_path)


@pytest.fixture(params=[0, 3], ids=["exact", "padded"])
def cloud(on, rng, request):
    """Makes a tensor and its dict. Padding repeats cells, and holds NaN."""

    def make(channels=3, stride=1, rows=40):
        cells = random_cells(rng, rows, extent=4, lowest=-2)
        feats = rng.normal(size=(rows, channels)).astype("f4")
        padding = request.param
        tensor = vl.SparseTensor(
            on.ints(np.concatenate([cells, cells[:padding]])),
            on.array(np.concatenate([feats, np.full((padding, channels), np.nan)])),
            stride,
            active_rows=on.ints([rows]) if padding else None,
        )
        return tensor, dict(zip(map(tuple, cells.tolist()), feats.astype("f8"), strict=True))

    return make


def assert_close(got, expected):
    np.testing.assert_allclose(host(got), expected, rtol=1e-4, atol=1e-4)


def assert_holds(tensor, expected, order=None):
    """`order` is that of the rows; by default, ascending."""
    order = sorted(expected) if order is None else list(order)
    assert flat(tensor.active_rows) == [len(order)]
    assert list(map(tuple, host(tensor.coords)[: len(order)].tolist())) == order
    assert_close(tensor.feats[: len(order)], [expected[cell] for cell in order])


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("strides", ["given", "left out"])
def test_the_shared_exports_reproduce(on, shared_data, name, strides):
    folder = shared_data / "lattice" / name
    arrays = {
        k: on.array(a, a.dtype.name) for k, a in load_file(folder / "inputs.safetensors").items()
    }
    model = vl.load(folder)
    for port in model.inputs:
        if port.kind == "sparse":
            coords, feats, active = (
                arrays.pop(f"{port.name}_{part}") for part in ("coords", "features", "active")
            )
            stride = port.stride if strides == "given" else 1
            arrays[port.name] = vl.SparseTensor(coords, feats, stride, active_rows=active)
    y = model(**arrays)
    got = {"output": y}
    if isinstance(y, vl.SparseTensor):
        got = {
            "output.coords": y.coords,
            "output.features": y.feats,
            "output.active": y.active_rows,
        }
    expected = load_file(folder / "expected.safetensors")
    tolerance = json.loads((folder.parent / "tolerances.json").read_text())[name]
    assert got.keys() == expected.keys()
    for key, array in expected.items():
        np.testing.assert_allclose(host(got[key]), array, **tolerance, strict=True)


def test_tensors_on_the_host_go_to_the_gpu_and_back(on_cuda, graph, rng):
    x = graph.sparse("x", 3)
    folder = graph.save(
        y=graph.op("sparse.binary", x, x, op="add", join="outer", lhs_fill=0.0, rhs_fill=0.0)
    )
    cells, feats = random_cells(rng, 9), rng.normal(size=(9, 3)).astype("f4")
    y = vl.load(folder, device="cuda")(
        vl.SparseTensor(cells, feats, active_rows=np.array([7], "i4"))
    )
    assert_holds(
        y,
        dict(zip(map(tuple, cells.tolist()), 2 * feats, strict=True)),
        map(tuple, cells[:7].tolist()),
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    "op",
    [
        "conv3d",
        "target_conv3d",
        "subm_conv3d",
        "normalized_subm_conv3d",
        "conv_transpose3d",
        "target_conv_transpose3d",
        "normalized_conv_transpose3d",
        "target_normalized_conv_transpose3d",
        "generative_conv_transpose3d",
        "normalized_generative_conv_transpose3d",
    ],
)
def test_convolutions(graph, cloud, rng, op, kernel):
    up = "transpose" in op
    if "subm" in op:
        kernel = {
            "kernel_size": tuple(k | 1 for k in kernel["kernel_size"]),
            "dilation": kernel["dilation"],
        }
    if "generative" in op:
        kernel = {key: kernel[key] for key in ("kernel_size", "stride")}
    stride = tuple(2 // s if up else 2 * s for s in kernel.get("stride", ONES))
    weight, bias = rng.normal(size=(2, *kernel["kernel_size"], 3)), rng.normal(size=2)
    (x, cells), target = cloud(stride=2), None
    operands, inputs = [graph.sparse("x", 3, (2, 2, 2))], [x]
    if "target" in op:
        onto, target = cloud(1, stride)
        operands.append(graph.sparse("target", stride=stride))
        inputs.append(onto)
    operands += [graph.weight("conv3d", weight), graph.weight("bias", bias)]
    eps = {"eps": 0.25} if "normalized" in op else {}
    y = vl.load(graph.save(y=graph.op(op, *operands, **kernel, **eps)))(*inputs)

    if "subm" in op and kernel["kernel_size"] == ONES:
        eps = {}
    expected = convolved(terms(cells, up, **kernel, target=target), weight, bias, **eps)
    assert y.stride == stride
    assert_holds(y, expected, target or (cells if not up and stride == x.stride else None))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("declared", [35, "?"])
def test_packed_weights(graph, cloud, rng, bits, declared):
    (taps, weight), (matrix, head) = (
        random_codes(rng, 3, 35, 5, bits),
        random_codes(rng, 1, 5, 2, bits),
    )
    kernel = {"kernel_size": (1, 3, 1), "dilation": ONES}
    y = graph.op(
        "subm_conv3d", graph.sparse("x", declared), graph.weight("conv3d", taps, bits), **kernel
    )
    feats = graph.dense("linear", graph.decompose(y)[1], graph.weight("linear", matrix, bits))
    x, cells = cloud(35)
    got = vl.load(graph.save(y=graph.op("sparse.with_features", y, feats)))(x)
    hidden = convolved(terms(cells, False, **kernel), weight, 0)
    assert_holds(got, {cell: head[:, 0] @ row for cell, row in hidden.items()}, cells)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("mode", ["sum", "avg", "max"])
def test_pooling(graph, cloud, mode, kernel):
    x, cells = cloud()
    y = vl.load(graph.save(y=graph.op("pool3d", graph.sparse("x"), mode=mode, **kernel)))(x)
    reduce = {"sum": np.sum, "avg": np.mean, "max": np.max}[mode]
    empty = [np.full(3, -np.inf if mode == "max" else 0)]
    expected = {
        cell: reduce([feats for _, feats in pairs] or empty, axis=0)
        for cell, pairs in terms(cells, False, **kernel).items()
    }
    assert_holds(y, expected, cells if kernel["stride"] == ONES else None)


@pytest.mark.parametrize("onto_target", [False, True])
@pytest.mark.parametrize("kernel", [*KERNELS[:4], {"stride": (2, 3, 1)}])
def test_upsampling(graph, cloud, kernel, onto_target):
    step = kernel["stride"]
    (x, cells), (onto, target) = cloud(stride=step), cloud(1)
    operands = [graph.sparse("x", 3, step), graph.sparse("target", 1)]
    op = "pool_transpose3d" if "kernel_size" in kernel else "trilinear_upsample3d"
    y = vl.load(graph.save(y=graph.op(op, *operands[: 1 + onto_target], **kernel)))(x, onto)

    tents = np.ones(27)
    if op == "trilinear_upsample3d":
        kernel = {
            "kernel_size": [2 * s - 1 for s in step],
            "stride": step,
            "padding": [s - 1 for s in step],
        }
        tents = np.einsum("i,j,k", *(1 - abs(np.arange(1 - s, s)) / s for s in step)).ravel()
    target = target if onto_target else None
    expected = {
        cell: np.average([f for _, f in pairs], 0, [tents[t] for t, _ in pairs])
        if pairs
        else np.zeros(3)
        for cell, pairs in terms(cells, True, **kernel, target=target).items()
    }
    assert_holds(y, expected, target)


@pytest.mark.parametrize(("mode", "batch_size"), [("sum", 3), ("avg", 3), ("max", -1), ("sum", 2)])
def test_global_pooling(graph, cloud, mode, batch_size):
    x, cells = cloud()
    pooled = graph.dense("global_pool", graph.sparse("x"), mode=mode, batch_size=batch_size)
    reduce = {"sum": np.sum, "avg": np.mean, "max": np.max}[mode]
    items = [[f for cell, f in cells.items() if cell[0] == b] or [np.zeros(3)] for b in range(3)]
    expected = [reduce(item, axis=0) for item in items[:batch_size]]
    assert_close(vl.load(graph.save(y=pooled))(x), expected)


@pytest.mark.parametrize("join", ["inner", "left", "right", "outer"])
def test_joins(graph, cloud, join):
    a, b = graph.sparse("a", 3), graph.sparse("b")
    functions = {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "maximum": np.maximum,
        "minimum": np.minimum,
    }
    outputs = {
        op: graph.op("sparse.binary", a, b, op=op, join=join, lhs_fill=0.5, rhs_fill=-2.0)
        for op in functions
    }
    outputs["cat"] = graph.op("sparse.cat", a, b, join=join)
    outputs["reindex"] = graph.op("sparse.reindex", a, b, fill="0xFF800000 : f32")
    (x, lhs), (y, rhs) = cloud(), cloud()
    got = vl.load(graph.save(**outputs))(x, y)

    order = {
        "inner": sorted(lhs.keys() & rhs),
        "left": lhs,
        "right": rhs,
        "outer": sorted(lhs | rhs),
    }[join]
    for op, function in functions.items():
        assert_holds(got[op], {c: function(lhs.get(c, 0.5), rhs.get(c, -2)) for c in order}, order)
    none = np.zeros(3)
    assert_holds(got["cat"], {c: np.r_[lhs.get(c, none), rhs.get(c, none)] for c in order}, order)
    assert_holds(got["reindex"], {c: lhs.get(c, none - np.inf) for c in rhs}, rhs)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    ("relu", "none"): lambda x: np.maximum(x, 0),
    ("sigmoid", "none"): sigmoid,
    ("silu", "fast"): lambda x: x * sigmoid(x),
    ("tanh", "none"): np.tanh,
    ("leaky_relu", "none"): lambda x: np.where(x < 0, 0.3 * x, x),
    ("softplus", "none"): lambda x: np.where(2 * x > 1.5, x, np.log1p(np.exp(2 * x)) / 2),
    ("gelu", "none"): np.vectorize(lambda x: x * (1 + math.erf(x / 2**0.5)) / 2),
    ("gelu", "precise"): np.vectorize(lambda x: x * (1 + math.erf(x / 2**0.5)) / 2),
    ("gelu", "tanh"): lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    ("gelu", "fast"): lambda x: x * sigmoid(1.702 * x),
}


def activation(graph, x, kind="relu", approximate="none"):
    return graph.dense(
        "activation", x, kind=kind, approximate=approximate, alpha=0.3, beta=2.0, threshold=1.5
    )


@pytest.mark.parametrize("rows", [0, 20])
def test_operators_on_rows(on, graph, rng, rows):
    x, (scale, bias, mean, var) = 2 * rng.normal(size=(rows, 4)), rng.uniform(0.5, 2, (4, 4))
    x[:1] = [0.5, 1.5, -2.5, 2.5]
    first, second, table = rng.normal(size=(5, 4)), rng.normal(size=(2, 5)), rng.normal(size=(7, 3))
    indices = rng.integers(0, 7, rows)
    given = graph.argument("x", FLOATS)
    affine = graph.weight("channel", scale), graph.weight("bias", bias)
    statistics = graph.weight("channel", mean), graph.weight("channel", var)
    hidden = activation(graph, graph.dense("linear", given, graph.weight("linear", first)))
    centred = x - x.mean(1, keepdims=True)
    cases = {
        "_".join(key): (activation(graph, given, *key), function(x) if rows else x)
        for key, function in ACTIVATIONS.items()
    } | {
        "exp": (graph.dense("elementwise", given, kind='"exp"'), np.exp(x)),
        "round": (graph.dense("elementwise", given, kind='"round"'), np.round(x)),
        "softmax": (graph.dense("softmax", given, axis=-1), np.exp(x) / np.exp(x).sum(1)[:, None]),
        "batch_norm": (
            graph.dense("batch_norm", given, *affine, *statistics, eps=0.5),
            (x - mean) / np.sqrt(var + 0.5) * scale + bias,
        ),
        "layer_norm": (
            graph.dense("layer_norm", given, *affine, eps=0.5),
            centred / np.sqrt((centred**2).mean(1)[:, None] + 0.5) * scale + bias,
        ),
        "rms_norm": (
            graph.dense("rms_norm", given, affine[0], eps=0.5),
            x / np.sqrt((x**2).mean(1)[:, None] + 0.5) * scale,
        ),
        "linear": (
            graph.dense(
                "linear", hidden, graph.weight("linear", second), graph.weight("bias", bias[:2])
            ),
            np.maximum(x @ first.T, 0) @ second.T + bias[:2],
        ),
        "embedding": (
            graph.dense(
                "embedding_lookup",
                graph.argument("indices", INDICES),
                graph.weight("embedding", table),
            ),
            table[indices],
        ),
    }
    model = vl.load(graph.save(**{name: value for name, (value, _) in cases.items()}))
    got = model(on.array(x), on.array(indices, "int64"))
    for name, (_, expected) in cases.items():
        assert_close(got[name], expected)


@pytest.mark.parametrize(("reduction", "interpolation"), [("sum", "linear"), ("mean", "nearest")])
def test_points_to_voxels_and_back(on, graph, rng, reduction, interpolation):
    grid = {"voxel_size": (0.5, 1.0, 2.0), "origin": (0.25, -1.0, 0.0)}
    given = graph.argument("xyz", "tensor<?x3xf32>")
    rows = graph.argument("batch_indices", INDICES), graph.argument("count", ACTIVE)
    voxels = graph.op(
        "voxelize", given, given, *rows, reduction=reduction, stride=(2, 2, 1), **grid
    )
    back = graph.dense("devoxelize", given, voxels, *rows, interpolation=interpolation, **grid)
    points, batches = rng.uniform(-1, 1, (60, 3)).astype("f4"), rng.integers(0, 2, 60)
    got = vl.load(graph.save(voxels=voxels, back=back))(
        xyz=on.array(points), batch_indices=on.ints(batches), count=on.ints([50])
    )

    places = list(
        zip(batches.tolist(), (points[:50] - grid["origin"]) / grid["voxel_size"], strict=False)
    )
    members = {}
    for (batch, u), point in zip(places, points, strict=False):
        members.setdefault((batch, *np.floor(u).astype(int).tolist()), []).append(point)
    cells = {cell: getattr(np, reduction)(group, axis=0) for cell, group in members.items()}
    assert got["voxels"].stride == (2, 2, 1)
    assert_holds(got["voxels"], cells)

    def share(offset):
        return np.prod(
            np.maximum(1 - abs(offset), 0) if interpolation == "linear" else abs(offset) < 0.5
        )

    expected = [sum(share(u - c[1:]) * f for c, f in cells.items() if c[0] == b) for b, u in places]
    assert_close(got["back"], [*expected, *np.zeros((10, 3))])


def test_tensors_are_made_from_plain_arguments_and_taken_apart(on, graph, rng):
    parts = [
        graph.argument(*argument) for argument in zip("cfa", (COORDS, FLOATS, ACTIVE), strict=True)
    ]
    x = graph.make(*parts, stride=(2, 2, 2))
    coords, feats, active = graph.decompose(x)
    model = vl.load(
        graph.save(
            remade=graph.make(coords, activation(graph, feats), active, stride=(2, 2, 2)),
            replaced=graph.op("sparse.with_features", x, graph.argument("other", FLOATS)),
            coords=coords,
            feats=feats,
            active=active,
        )
    )
    cells, values, other = random_cells(rng, 6), rng.normal(size=(6, 2)), rng.normal(size=(6, 5))
    inputs = on.ints(cells), on.array(values), on.ints([4])
    got = model(*inputs, on.array(other))
    order = list(map(tuple, cells[:4].tolist()))
    assert_holds(got["remade"], dict(zip(order, np.maximum(values, 0), strict=False)), order)
    assert_holds(got["replaced"], dict(zip(order, other, strict=False)), order)
    assert (flat(got["coords"][:4]), flat(got["active"])) == (flat(cells[:4]), [4])
    assert_close(got["feats"], values)
    with pytest.raises(ValueError, match="shape"):
        model(*inputs, on.array(other[:5]))
    with pytest.raises(ValueError, match="beyond int32"):
        model(on.array(cells + 2**40, "int64"), *inputs[1:], on.array(other))


def test_an_input_at_another_stride_is_refused(graph):
    model = vl.load(graph.save(y=graph.sparse("x", 1, (2, 2, 2))))
    with pytest.raises(ValueError, match=r"stride \(2, 2, 2\), but has stride \(4, 4, 4\)"):
        model(vl.SparseTensor(np.zeros((1, 4), "i4"), np.ones((1, 1), "f4"), 4))
