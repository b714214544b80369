"""The rules that join a model file's nodes into steps, against the nodes one by one in float64."""

import json
import random

import numpy as np
import pytest
import torch
from targets import random_cells

import voxlace as vl

CHANNELS = 16
HEADS = {"dense": 1, "wide groups": 2, "depthwise": CHANNELS, "linear": 1, "none": 1}


def chain(head, norms, seed, dtype=torch.float64):
    """A layer, scales and shifts, a residual and a ReLU: nodes, arrays, and what they compute."""
    torch.manual_seed(seed)
    draw, groups = random.Random(seed), HEADS[head]
    taps = () if head == "linear" else (27,)
    arrays = {"weight": (torch.randn(*taps, CHANNELS // groups, CHANNELS) / 8).to(dtype)}
    arrays |= {"bias": torch.randn(CHANNELS)} if draw.random() < 0.5 else {}
    layer = {"op": "linear"} if head == "linear" else {"op": "subm_conv", "kernel_size": 3}
    layer |= {name: name for name in arrays} | ({"groups": groups} if groups > 1 else {})
    nodes = [] if head == "none" else [layer]
    for i in range(norms):
        names = draw.choice([("scale", "shift"), ("scale",), ("shift",)])
        arrays |= {f"{name}{i}": torch.randn(CHANNELS) for name in names}
        nodes.append({"op": "scale_shift"} | {name: f"{name}{i}" for name in names})
    nodes += [{"op": "add"}, {"op": "activation", "kind": "relu"}]
    for i, node in enumerate(nodes):
        node |= {"name": f"n{i}", "inputs": [f"n{i - 1}" if i else "x"]}
    nodes[-2]["inputs"].insert(draw.randrange(2), "x")

    def one_by_one(x):
        exact = {name: values.to(x.feats) for name, values in arrays.items()}
        out = x.feats @ exact["weight"] if head == "linear" else x.feats
        if head not in ("linear", "none"):
            out = vl.ops.subm_conv3d(x, exact["weight"], groups=groups).feats
        out = out + (0 if head == "none" else exact.get("bias", 0))
        for i in range(norms):
            out = out * exact.get(f"scale{i}", 1) + exact.get(f"shift{i}", 0)
        return (out + x.feats).relu()

    return nodes, arrays, one_by_one


def loaded(path, nodes, arrays, dtype, outputs=()):
    graph = {
        "inputs": [{"name": "x", "kind": "sparse", "dims": 3, "channels": CHANNELS}],
        "nodes": nodes,
        "outputs": [{"name": name, "value": name} for name in (*outputs, nodes[-1]["name"])],
    }
    vl._core.save_model(path / "net.safetensors", json.dumps(graph), arrays)
    return vl.load(path / "net.safetensors", dtype=dtype)


def scene(device):
    cells = torch.tensor(random_cells(np.random.default_rng(0), 200, extent=6), device=device)
    return vl.SparseTensor(cells, torch.randn(200, CHANNELS).half().double().to(device))


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("norms", [1, 2, 4])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float16, 6e-4), (torch.bfloat16, 5e-3)]
)
def test_joined_nodes_give_what_they_do_one_by_one(device, head, norms, dtype, tolerance, tmp_path):
    for seed in range(3):
        nodes, arrays, one_by_one = chain(head, norms, seed, dtype if seed else torch.float32)
        model, x = loaded(tmp_path, nodes, arrays, dtype), scene(device)
        x = x.replace(x.feats.to(dtype))
        expected = one_by_one(x.replace(x.feats.double()))
        assert (model(x).feats - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("head", HEADS)
def test_a_chain_is_one_step(voxlace, head, tmp_path):
    loaded(tmp_path, *chain(head, 3, 0)[:2], "float32")
    info = json.loads(voxlace("info", "net.safetensors", "--json").stdout)
    # The kernels of groups take no residual, so that and the ReLU are a second step.
    assert info["layers"] == 1 + (HEADS[head] > 1)


@pytest.mark.parametrize("head", ["dense", "depthwise"])
def test_a_layer_that_something_else_reads_is_left_as_it_is(device, head, tmp_path):
    nodes, arrays, one_by_one = chain(head, 2, 0)
    x = scene(device)
    out = loaded(tmp_path, nodes, arrays, "float64", ["n0"])(x)
    plain = loaded(tmp_path, nodes[:1], arrays, "float64")(x)
    torch.testing.assert_close(out["n0"].feats, plain.feats)
    torch.testing.assert_close(out["n4"].feats, one_by_one(x))


@pytest.mark.parametrize("head", HEADS)
def test_a_batch_norm_joins_its_layer_or_runs_by_itself(tmp_path, device, head):
    nodes, arrays, _ = chain(head, 1, seed=0)
    x = scene(device)
    mean, var = torch.randn(CHANNELS).double(), torch.rand(CHANNELS).double()
    scale = (var + 0.5).rsqrt()
    arrays |= {"mean": mean, "var": var, "scale": scale, "shift": -mean * scale}

    def with_norm(**norm):
        first = nodes[-3] | {"inputs": ["norm"]}
        given = [*nodes[:-3], norm | {"name": "norm", "inputs": nodes[-3]["inputs"]}, first]
        return loaded(tmp_path, [*given, *nodes[-2:]], arrays, "float64")(x).feats

    wanted = with_norm(op="scale_shift", scale="scale", shift="shift")
    torch.testing.assert_close(with_norm(op="batch_norm", mean="mean", var="var", eps=0.5), wanted)
    with pytest.raises(ValueError, match="trains, which a model file cannot"):
        with_norm(op="train_batch_norm", mean="mean", var="var")
