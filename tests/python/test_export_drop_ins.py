"""A network of spconv's layers becomes a model file that computes the same on other inputs."""

import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from spconv_cases import random_tensor, u_net
from test_export import Net, trained
from torch import nn
from torch.nn import functional

import voxlace as vl
import voxlace.compat.spconv.pytorch as sp
import voxlace.torch as vt

SHAPE = [9, 10, 12]


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "net.safetensors"


def residual(x, first, second, norm):
    """Pointcept and smart-tree rebuild the shortcut from its parts."""
    shortcut = sp.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size)
    y = first(x)
    y = y.replace_feature(norm(y.features).relu_())
    y += second(shortcut)
    return y


def heads(x, body, head):
    feats = body(x).features
    return {
        "direction": functional.normalize(head(feats)),
        "descriptor": feats / torch.norm(feats, p=2, dim=1, keepdim=True),
        "radius": (2 - feats / 3).exp(),
    }


def in_place_through_an_alias(x, conv):
    y = conv(x)
    copy, view = y.features.clone(), y.features.view(len(y.features), -1)
    view *= x.features
    return y.replace_feature(torch.cat([functional.gelu(y.features), copy], dim=1))


def shifted(x, conv):
    x.indices[:, 1] *= 2
    return conv(x)


NETWORKS = {
    "u_net": lambda: u_net(sp),
    "clipped": lambda: sp.SparseSequential(
        sp.SparseConv3d(3, 4, 3, 1, 0),
        sp.SparseConv3d(4, 4, (3, 1, 2), (2, 1, 2), (0, 0, 1), (1, 1, 2)),
        nn.LayerNorm(4),
        nn.Dropout(),
        sp.SparseConv3d(4, 2, 1, 2),
    ),
    "finer_than_the_input": lambda: sp.SparseSequential(
        sp.SparseConvTranspose3d(3, 4, 3, 2, 1), nn.LeakyReLU(0.2, True), sp.SubMConv3d(4, 4, 3)
    ),
    "pooling": lambda: sp.SparseSequential(
        sp.SparseMaxPool3d(3, 2, 1, indice_key="p"),
        sp.SparseInverseConv3d(3, 5, 3, "p"),
        sp.SparseAvgPool3d(2),
        nn.Softplus(2),
    ),
    "classifier": lambda: sp.SparseSequential(
        sp.SubMConv3d(3, 4, 3), sp.SparseGlobalMaxPool(), nn.Linear(4, 2), nn.Softmax(1)
    ),
    "residual": lambda: Net(
        residual, sp.SparseConv3d(3, 4, 2, 2), sp.SparseConv3d(3, 4, 2, 2), nn.BatchNorm1d(4)
    ),
    "union": lambda: Net(
        lambda x, a, b: sp.functional.sparse_add(a(x), b(x)),
        sp.SparseConv3d(3, 4, (3, 1, 1), 1, (1, 0, 0)),
        sp.SparseConv3d(3, 4, (1, 3, 1), 1, (0, 1, 0)),
    ),
    "heads": lambda: Net(heads, sp.SubMConv3d(3, 4, 1), nn.Linear(4, 3)),
    "edited": lambda: Net(shifted, sp.SubMConv3d(3, 3, 3)),
    "of coordinates": lambda: Net(
        lambda x, conv: conv(x).features * x.indices[:, 1:] / len(x.indices), sp.SubMConv3d(3, 3, 3)
    ),
    "dense": lambda: sp.SparseSequential(sp.SparseConv3d(3, 4, 3, 2), sp.ToDense()),
    "alias": lambda: Net(in_place_through_an_alias, sp.SubMConv3d(3, 3, 3)),
}


def assert_same(got, wanted):
    if isinstance(wanted, dict):
        assert list(got) == list(wanted)
        for name in wanted:
            assert_same(got[name], wanted[name])
    elif isinstance(wanted, sp.SparseConvTensor):
        assert torch.equal(got.coords, wanted.indices)
        assert_same(got.feats, wanted.features)
    else:
        torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_file_computes_what_the_network_does(path, name, device):
    net = trained(NETWORKS[name]()).to(device)
    vt.export(net, path, inputs=[random_tensor(sp, SHAPE, 3, device)])
    x = random_tensor(sp, SHAPE, 3, device, density=0.1)
    assert_same(vl.load(path)(vl.SparseTensor(x.indices, x.features.detach())), net(x))


def test_reached_sets_can_be_replayed(path, device):
    net = trained(NETWORKS["clipped"]()).to(device)
    vt.export(net, path, inputs=[random_tensor(sp, SHAPE, 3, device)])
    model = vl.load(path, replay=True)
    for density in (0.02, 0.01, 0.5, 0.4):
        x = random_tensor(sp, SHAPE, 3, device, density)
        assert_same(model(vl.SparseTensor(x.indices, x.features.detach())), net(x))


def test_sets_that_are_equal_in_the_example_alone_stay_apart(path):
    net = sp.SparseSequential(
        sp.ConcatTable().add(sp.Identity()).add(sp.SparseConv3d(3, 3, 3, 1, 1)),
        sp.tables.AddTableMisaligned(),
        sp.SubMConv3d(3, 2, 3),
    )
    full = random_tensor(sp, [3, 3, 3], 3, "cpu", density=1)
    vt.export(net, path, inputs=[sp.SparseConvTensor.from_dense(full.dense(False))])
    x = random_tensor(sp, [3, 3, 3], 3, "cpu", density=0.1)
    assert_same(vl.load(path)(vl.SparseTensor(x.indices, x.features.detach())), net(x))


def test_sets_are_shared_and_the_module_is_left_as_it_was(path):
    net = u_net(sp).train()
    before = {name: value.clone() for name, value in net.state_dict().items() if "max" not in name}
    vt.export(net, path, inputs=[random_tensor(sp, SHAPE, 3, "cpu")])
    with safe_open(path, "pt") as file:
        ops = [node["op"] for node in json.loads(file.metadata()["voxlace.graph"])["nodes"]]
    assert (ops.count("cells"), ops.count("check")) == (1, 0)
    assert all(part.training and not part._forward_hooks for part in net.modules())
    torch.testing.assert_close({name: net.state_dict()[name] for name in before}, before)


def test_submanifold_layers_need_no_example_and_can_start_from_points(path):
    net = sp.SparseSequential(sp.SubMConv3d(4, 8, 3), nn.ReLU(), sp.SubMConv3d(8, 2, 1))
    vt.export(net, path, voxel_size=0.3, features=["occupancy", "offset"])
    points = torch.randn(500, 3)
    x, rows = vl.ops.voxel_features(points, 0.3, ["occupancy", "offset"])
    wanted = net(sp.SparseConvTensor(x.feats, x.coords, SHAPE, 1)).features[rows]
    assert_same(vl.load(path)(points), wanted)


def down_and_up(levels):
    return sp.SparseSequential(
        *(sp.SparseConv3d(3, 3, 2, 2, indice_key=f"{level}") for level in range(levels)),
        *(sp.SparseInverseConv3d(3, 3, 2, f"{level}") for level in reversed(range(levels))),
    )


def sized_by_its_cells(margin):
    def forward(x, layers):
        shape = x.indices[:, 1:].amax(0) + margin
        return layers(sp.SparseConvTensor(x.features, x.indices, shape, x.batch_size))

    return Net(forward, down_and_up(3))


@pytest.mark.parametrize("margin", [1, 2, 7, 96])
def test_a_shape_that_follows_the_cells_holds_a_scene_of_any_size(path, device, margin):
    net = sized_by_its_cells(margin).to(device)
    vt.export(net, path, inputs=[random_tensor(sp, SHAPE, 3, device)])
    x = random_tensor(sp, [300, 201, 11], 3, device, density=0.002)
    assert_same(vl.load(path)(vl.SparseTensor(x.indices, x.features.detach())), net(x))


def test_a_network_in_a_half_type_is_checked_in_float32(path):
    net, x = sized_by_its_cells(2).bfloat16(), random_tensor(sp, SHAPE, 3, "cpu")
    vt.export(net, path, inputs=[x.replace_feature(x.features.bfloat16())])
    assert_same(vl.load(path)(vl.SparseTensor(x.indices, x.features.detach())), net.float()(x))


@pytest.mark.parametrize("replay", [False, True])
def test_cells_outside_the_spatial_shape_are_refused(path, device, replay):
    net, x = down_and_up(2).to(device), random_tensor(sp, SHAPE, 3, device)
    vt.export(net, path, inputs=[x])
    model, inside = vl.load(path, replay=replay), vl.SparseTensor(x.indices, x.features.detach())
    for axis, size in enumerate(SHAPE):
        for cell in -1, size:
            assert_same(model(inside), net(x))
            coords = x.indices.clone()
            coords[0, 1 + axis] = cell
            with pytest.raises(ValueError, match=f"cell {cell} of axis {axis}.* 0 to {size - 1}"):
                model(vl.SparseTensor(coords, inside.feats))


def test_cells_outside_a_shape_that_forward_narrows_are_refused(path):
    def forward(x, first, second):
        y = first(x)
        return second(sp.SparseConvTensor(y.features, y.indices, [8, 8, 8], y.batch_size))

    net = Net(forward, sp.SparseConv3d(3, 3, 2, 2), sp.SparseConv3d(3, 3, 2, 2))
    x = random_tensor(sp, [16, 16, 16], 3, "cpu", density=0.05)
    x.spatial_shape = [64, 64, 64]
    vt.export(net, path, inputs=[x])
    model, feats = vl.load(path), x.features.detach()
    assert_same(model(vl.SparseTensor(x.indices, feats)), net(x))
    with pytest.raises(ValueError, match=r"would lose the cell .* 0 to 7"):
        model(vl.SparseTensor(x.indices * 2, feats))


def test_a_strided_network_loses_no_point_of_a_raw_scan(path, device):
    net, points = down_and_up(2).to(device), torch.rand(500, 3, device=device) * 8 - 4
    options = {"voxel_size": 0.5, "features": ["offset"]}
    example = random_tensor(sp, [16, 16, 16], 3, device)
    vt.export(net, path, inputs=[example], **options)
    with pytest.raises(ValueError, match=r"would lose the cell -8 .* an origin"):
        vl.load(path)(points)
    vt.export(net, path, inputs=[example], origin=-4, **options)
    x, rows = vl.ops.voxel_features(points + 4, 0.5, ["offset"])
    wanted = net(sp.SparseConvTensor(x.feats, x.coords, [16, 16, 16], 1)).features[rows]
    assert_same(vl.load(path)(points), wanted)


def in_one_cell(x, conv):
    x.indices[:, 1:] = 0
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, conv: conv(x) if x.features.sum() > 0 else x, "the values of features"),
        (lambda x, conv: conv(x) if x.indices.max() < 50 else x, "on a shifted scene"),
        (lambda x, conv: conv(x) if x.batch_size <= 2 else x, "on a batched scene"),
        (in_one_cell, "several rows in one cell"),
    ],
)
def test_what_a_file_cannot_hold_is_refused(path, function, message):
    with pytest.raises(ValueError, match=message):
        vt.export(
            Net(function, sp.SubMConv3d(3, 3, 3)), path, inputs=[random_tensor(sp, SHAPE, 3, "cpu")]
        )
    assert not path.exists()
    assert "len" not in globals()


def test_a_branch_that_no_trial_takes_is_refused_in_a_run(path):
    def forward(x, conv):
        return conv(x) if len(x.features) < 5000 else x

    net = Net(forward, sp.SubMConv3d(3, 3, 3))
    vt.export(net, path, inputs=[random_tensor(sp, SHAPE, 3, "cpu")])
    x = random_tensor(sp, [30, 30, 30], 3, "cpu")
    with pytest.raises(ValueError, match=r"another branch .* in Net at test_export_drop_ins\.py"):
        vl.load(path)(vl.SparseTensor(x.indices, x.features.detach()))


def test_a_layer_that_clips_needs_the_spatial_shape(path):
    with pytest.raises(ValueError, match="give a SparseConvTensor as inputs="):
        vt.export(sp.SparseConv3d(3, 3, 3), path)


def model_of(path: Path, **cells):
    graph = {
        "inputs": [{"name": "x", "kind": "sparse", "dims": 2, "channels": 1}],
        "nodes": [{"name": "y", "op": "cells", "inputs": ["x"]} | cells],
        "outputs": [{"name": "y", "value": "y"}],
    }
    save_file({}, path, {"voxlace.version": "1", "voxlace.graph": json.dumps(graph)})
    return vl.load(path)


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        ({"to": "parents", "stride": 2}, [-1, 0, 2]),
        ({"to": "reached", "offsets": [[0, 0], [1, 0]], "lower": -1, "upper": 4}, [-1, 0, 1, 3]),
        ({"to": "reached", "kernel_size": [2, 1], "stride": [2, 1], "margin": [-1, 0]}, [-1, 0, 2]),
        ({"to": "children", "kernel_size": [2, 1], "stride": [2, 1], "upper": 9}, [2, 3, 8]),
    ],
)
def test_a_cells_node_derives_a_set(path, device, cells, wanted):
    coords = torch.tensor([[0, -1, 0], [0, 1, 0], [0, 4, 0]], device=device)
    y = model_of(path, **cells)(vl.SparseTensor(coords, torch.ones(3, 1, device=device)))
    assert y.coords[:, 1].tolist() == wanted
    assert not y.feats.any()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"to": "parents", "upper": 4}, "cannot clip parents"),
        ({"to": "reached", "lower": 4}, "no upper one"),
        ({"to": "children", "margin": 0}, "has a margin"),
        ({"to": "reached", "within": 0}, "within"),
        ({"to": "reached", "offsets": []}, "at least one tap"),
        ({"to": "reached", "offsets": [[0, 0], [0, 0]]}, "twice"),
        ({"to": "reached", "offsets": [[0, 0, 0]]}, "needs 2 values"),
        ({"to": "reached", "offsets": [[0, 0]], "kernel_size": 3}, "beside offsets"),
    ],
)
def test_a_bad_cells_node_is_refused(path, cells, message):
    with pytest.raises(ValueError, match=message):
        model_of(path, **cells)
