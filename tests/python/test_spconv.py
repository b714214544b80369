"""The spconv drop-in, where spconv's CPU build cannot be the judge."""

import copy
import itertools
import pickle
import random

import pytest
import torch
from spconv_cases import random_tensor, u_net
from torch import nn
from torch.nn import functional

import voxlace.compat.spconv.pytorch as sp
from voxlace.compat.cumm.tensorview import from_numpy
from voxlace.compat.spconv import utils
from voxlace.compat.spconv.pytorch.hash import HashTable
from voxlace.compat.spconv.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id
from voxlace.compat.spconv.test_utils import generate_sparse_data


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def double_tensor(shape, channels, device):
    x = random_tensor(sp, shape, channels, device)
    return x.replace_feature(x.features.detach().double().requires_grad_())


def occupancy(x):
    return x.replace_feature(x.features.new_ones(len(x.features), 1)).dense()


def on_a_line(cells, values, device="cpu", length=8):
    indices = torch.tensor([[0, cell] for cell in cells], dtype=torch.int32, device=device)
    return sp.SparseConvTensor(torch.tensor(values, device=device)[:, None], indices, [length], 1)


@pytest.mark.parametrize("kind", ["SubMConv", "SparseConv", "SparseConvTranspose"])
@pytest.mark.parametrize(("ndim", "seed"), list(itertools.product([1, 2, 3], range(3))))
def test_a_layer_is_the_dense_convolution_on_its_cells(device, kind, ndim, seed):
    draw = random.Random(f"{kind}{ndim}{seed}")
    size, stride, padding, dilation = (
        draw.choices(values, k=ndim) for values in ([2, 3, 4], [1, 2, 3], [0, 1], [1, 2])
    )
    if kind == "SubMConv":
        size, stride = [k | 1 for k in size], [1] * ndim
        padding = [d * (k // 2) for k, d in zip(size, dilation, strict=True)]
    layer = getattr(sp, f"{kind}{ndim}d")(2, 3, size, stride, padding, dilation)
    layer, x = layer.to(device, torch.float64), double_tensor([9] * ndim, 2, device)
    y = layer(x)

    def dense(grid, weight, bias=None):
        weight = weight.movedim(-1, 1)
        if not layer.transposed:
            return getattr(functional, f"conv{ndim}d")(
                grid, weight, bias, stride, padding, dilation
            )
        transpose = getattr(functional, f"conv_transpose{ndim}d")
        full = transpose(grid, weight.swapaxes(0, 1), bias, stride, padding, dilation=dilation)
        return full[..., *map(slice, y.spatial_shape)]

    ones = layer.weight.new_ones(1, *size, 1)
    cells = occupancy(x) if layer.subm else (dense(occupancy(x), ones) > 0.5).double()
    assert torch.equal(occupancy(y), cells)
    got, wanted = y.dense(), dense(x.dense(), layer.weight, layer.bias) * cells
    torch.testing.assert_close(got, wanted)
    leaves, grad = [x.features, layer.weight, layer.bias], torch.randn_like(got)
    torch.testing.assert_close(*(torch.autograd.grad(out, leaves, grad) for out in (got, wanted)))


def test_an_average_is_over_the_voxels_present(device):
    x = double_tensor([7, 8, 6], 3, device)
    sums, counts = (functional.avg_pool3d(grid, 3, 2, 1) for grid in (x.dense(), occupancy(x)))
    got, wanted = sp.SparseAvgPool3d(3, 2, 1)(x).dense(), sums / counts.clamp(min=1e-9)
    torch.testing.assert_close(got, wanted)
    grad = torch.randn_like(got)
    torch.testing.assert_close(*(torch.autograd.grad(y, x.features, grad) for y in (got, wanted)))


def test_global_pooling_reads_every_row_and_channel(device):
    indices = torch.tensor([[2, 0, 0], [0, 1, 1], [2, 0, 0]], dtype=torch.int32, device=device)
    feats = torch.tensor([[-1.0, 2], [3, 4], [-5, 6]], device=device)
    x = sp.SparseConvTensor(feats, indices, [2, 2], 3)
    assert sp.SparseGlobalAvgPool()(x).tolist() == [[3, 4], [0, 0], [-3, 4]]
    assert sp.SparseGlobalMaxPool()(x).tolist() == [[3, 4], [0, 0], [-1, 6]]


def test_copies_stay_and_never_add_up(device):
    x = on_a_line([1, 0, 1, 2], [1.0, 2, 3, 4], device)
    near, down = sp.SubMConv1d(1, 1, 3, bias=False), sp.SparseConv1d(1, 1, 2, 2, bias=False)
    near.weight.data = torch.tensor([100.0, 1, 10]).view(1, 3, 1)
    down.weight.data.fill_(1)
    assert near.to(device)(x).features.flatten().tolist() == [241, 12, 243, 104]
    assert down.to(device)(x).features.flatten().tolist() == [3, 4]


def test_a_row_beyond_the_shape_is_an_ordinary_row(device):
    x = on_a_line([3, 4, -1], [1.0, 2, 4], device, length=4)
    near, wider = sp.SubMConv1d(1, 1, 3, bias=False), sp.SparseConv1d(1, 1, 3, 1, 1, bias=False)
    for layer in (near, wider):
        layer.to(device).weight.data.fill_(1)
    assert near(x).features.flatten().tolist() == [3, 3, 4]
    assert wider(x).dense().flatten().tolist() == [4, 0, 1, 3]


def test_a_voxel_has_the_same_bits_in_any_row_order(device):
    net, x = u_net(sp).to(device).eval(), random_tensor(sp, [9, 10, 11], 3, device)
    order = torch.randperm(len(x.features))
    assert torch.equal(net(x.select_by_index(order)).features, net(x).features[order])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("edit", ["in place", "assigned"])
@pytest.mark.parametrize("key", [None, "k"])
def test_a_layer_sees_edited_indices(device, mode, edit, key):
    layer = sp.SubMConv3d(2, 2, 3, indice_key=key).to(device)
    with mode():
        x = random_tensor(sp, [6, 6, 6], 2, device)
        for y in (layer(x), sp.SparseMaxPool3d(2)(x), x):
            layer(y)
            if edit == "in place":
                y.indices[:, 1] = y.indices[:, 1] * 2
            else:
                y.indices = y.indices * y.indices.new_tensor([1, 2, 1, 1])
            fresh = sp.SparseConvTensor(y.features, y.indices.clone(), y.spatial_shape, 2)
            assert torch.equal(layer(layer(y)).features, layer(layer(fresh)).features)
            assert torch.equal(layer(y).indices, fresh.indices)


def test_a_key_sees_an_edit_through_numpy():
    layer, x = sp.SubMConv3d(2, 2, 3, indice_key="k"), random_tensor(sp, [6, 6, 6], 2, "cpu")
    array = x.indices.numpy()
    y = layer(layer(x))
    array[:, 1] *= 2
    fresh = sp.SparseConvTensor(y.features, torch.tensor(array), y.spatial_shape, 2)
    assert torch.equal(layer(y).features, layer(fresh).features)


@pytest.mark.parametrize("edited", ["input", "output"])
def test_an_inverse_layer_refuses_a_relation_that_an_edit_outdated(device, edited):
    down, up = sp.SparseConv2d(2, 2, 3, 2, indice_key=1), sp.SparseInverseConv2d(2, 2, 3, 1)
    x = random_tensor(sp, [7, 8], 2, device)
    y = down.to(device)(x)
    wanted, indices = up.to(device)(y).features, (x if edited == "input" else y).indices
    indices[:, 1] += 1
    with pytest.raises(ValueError, match="indices were changed"):
        up(y)
    indices[:, 1] -= 1
    assert torch.equal(up(y).features, wanted)


@pytest.mark.parametrize(
    "step",
    [
        sp.SparseConv1d(1, 1, 3, 2, 1),
        sp.SparseConvTranspose1d(1, 1, 2, 2),
        sp.SparseMaxPool1d(2),
        sp.ToDense(),
    ],
)
@pytest.mark.parametrize("cell", [-2, 9])
def test_rows_that_the_shape_would_lose_are_refused(device, step, cell):
    with pytest.raises(ValueError, match=rf"\[{cell}\].* outside the spatial_shape \[8\]"):
        copy.deepcopy(step).to(device)(on_a_line([1, cell], [1.0, 2], device))


def test_the_greatest_index_may_serve_as_the_shape_until_the_grid_is_dense(device):
    x = on_a_line([1, 8], [1.0, 2], device)
    assert sp.SparseMaxPool1d(2)(x).dense().flatten().tolist() == [1, 0, 0, 0]
    with pytest.raises(ValueError, match="outside the spatial_shape"):
        x.dense()


def test_a_shape_that_is_assigned_later_is_checked_too(device):
    y = sp.SparseMaxPool1d(2)(on_a_line([1, 5], [1.0, 2], device))
    y.spatial_shape = [3]
    assert y.dense().flatten().tolist() == [1, 0, 2]
    y.spatial_shape = [2]
    with pytest.raises(ValueError, match="outside the spatial_shape"):
        y.dense()


@pytest.mark.parametrize("step", [sp.ToDense(), sp.SparseGlobalAvgPool(), sp.SparseGlobalMaxPool()])
def test_too_small_a_batch_size_is_refused(device, step):
    x = random_tensor(sp, [6, 6], 2, device)
    x.batch_size = 1
    for y in (x, sp.SparseMaxPool2d(2)(x)):
        with pytest.raises(ValueError, match=r"batch_size.* at least 2"):
            step(y)


def test_fx_traces_a_network_that_makes_its_tensor():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = sp.SparseSequential(sp.SubMConv2d(2, 3, 3), sp.SparseConv2d(3, 4, 2, 2))

        def forward(self, features, indices):
            return self.layers(sp.SparseConvTensor(features, indices, [6, 6], batch_size=2))

    class Tracer(torch.fx.Tracer):
        def is_leaf_module(self, module, name):
            return sp.modules.is_sparse_conv(module)

    net, x = Net(), random_tensor(sp, [6, 6], 2, "cpu")
    traced = torch.fx.GraphModule(net, Tracer().trace(net))
    assert torch.equal(*(run(x.features, x.indices).features for run in (traced, net)))


def test_a_submanifold_layer_has_no_voxel_count_among_its_arguments():
    assert sp.SubMConv3d(1, 1, 3, 1, 0, 1, 1, True, "k", None, None, False, "stem").name == "stem"


def test_the_hash_table_is_a_dictionary(device):
    table, known = HashTable(torch.device(device), torch.int32, torch.int64, 8), {}
    for _ in range(3):
        keys, values = torch.randint(-9, 9, (8,)).int(), torch.randint(99, (8,))
        table.insert(keys.to(device), values.to(device))
        for key, value in zip(keys.tolist(), values.tolist(), strict=True):
            known.setdefault(key, value)
    asked = torch.arange(-9, 9, device=device).int()
    values, is_missing = table.query(asked)
    assert (
        dict(zip(asked[~is_missing].tolist(), values[~is_missing].tolist(), strict=True)) == known
    )
    assert torch.equal(table.insert_exist_keys(asked, asked.long()).bool(), is_missing)
    assert [part.tolist() for part in table.items()] == [sorted(known), sorted(known), [len(known)]]
    assert table.assign_arange_() == len(known)
    assert table.items()[1].tolist() == list(range(len(known)))


def test_generated_test_data_is_the_same_sparse_and_dense():
    data = generate_sparse_data([4, 5, 6], [7, 30], 2)
    indices = torch.tensor(data["indices"]).roll(1, 1)
    x = sp.SparseConvTensor(torch.tensor(data["features"]), indices, [4, 5, 6], 2)
    assert indices.unique(dim=0)[:, 0].bincount().tolist() == [7, 30]
    assert torch.equal(x.dense(), torch.tensor(data["features_dense"]))


def test_the_gpu_voxeliser_gives_what_the_cpus_does(device):
    options, points = ([1, 1], [0, 0, 4, 4], 2, 9, 3), from_numpy(torch.rand(20, 2).numpy() * 5)
    wanted = utils.Point2VoxelCPU2d(*options).point_to_voxel(points)
    got = utils.Point2VoxelGPU2d(*options).point_to_voxel_hash(getattr(points, device)())
    assert [part.cpu().numpy().tolist() for part in got] == [p.numpy().tolist() for p in wanted]


def test_layers_share_relations_with_or_without_a_key(device):
    x = random_tensor(sp, [6, 6, 6], 2, device)
    y = sp.SubMConv3d(2, 2, 3, indice_key="k").to(device)(x)
    rebuilt = sp.SparseConvTensor(y.features, y.indices, [6, 6, 6], 2, indice_dict=y.indice_dict)
    z = sp.SubMConv3d(2, 2, 3).to(device)(rebuilt)
    assert z.indices is x.indices and not x.indice_dict
    assert z._to_voxlace().coord_manager.cache_info()[:2] == (1, 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [True, False])
def test_half_types_follow_float32(device, dtype, autocast):
    net = sp.SparseSequential(
        sp.SubMConv3d(3, 8, 3),
        sp.SparseConv3d(8, 8, 3, 2, indice_key="d"),
        sp.SubMConv3d(8, 8, 1),
        sp.SparseInverseConv3d(8, 4, 3, "d"),
        sp.SparseMaxPool3d(2),
    ).to(device)
    x = random_tensor(sp, [9, 9, 9], 3, device)
    wanted = net(x).features
    if not autocast:
        net, x = net.to(dtype), x.replace_feature(x.features.to(dtype))
    with torch.autocast(device, dtype, enabled=autocast):
        got = net(x).features
    got.sum().backward()
    assert got.dtype is dtype and all(p.grad.dtype is p.dtype for p in net.parameters())
    torch.testing.assert_close(got.float(), wanted, atol=0.02, rtol=0)


def test_no_rows_go_through_every_layer(device):
    x = random_tensor(sp, [9, 10, 11], 3, device, density=0)
    y = sp.SparseMaxPool3d(2)(u_net(sp).to(device)(x))
    y.features.sum().backward()
    assert (y.features.shape, y.indices.shape) == ((0, 4), (0, 4))
    assert y.dense().shape == (2, 4, 4, 5, 5)


def test_one_tap_takes_features_that_were_pooled_by_hand(device):
    x, layer = random_tensor(sp, [5, 5, 5], 2, device), sp.SubMConv3d(2, 3, 1).to(device)
    y = layer(x.replace_feature(x.features[:2]))
    torch.testing.assert_close(y.features, x.features[:2] @ layer.weight.view(2, 3) + layer.bias)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_tensor_keeps_its_keys(device, clone):
    down, up = sp.SparseConv2d(2, 2, 3, 2, indice_key=1), sp.SparseInverseConv2d(2, 2, 3, 1)
    x = random_tensor(sp, [7, 8], 2, device)
    with torch.no_grad():
        y = down.to(device)(x)
    got = clone(up.to(device))(clone(y))
    assert torch.equal(got.features, up(y).features) and torch.equal(got.indices, x.indices)
    assert got.find_indice_pair(1).ksize == [3, 3]


@pytest.mark.parametrize(("layout", "axis"), [("RSCK", -1), ("RSKC", -2), ("KRSC", 0)])
def test_older_layouts_load_if_they_are_named(monkeypatch, layout, axis):
    def network():
        return sp.SparseSequential(
            sp.SubMConv3d(2, 3, (3, 1, 5)), sp.SparseConv3d(3, 4, 1, 2), sp.SubMConv3d(4, 5, 1)
        )

    state, net = network().state_dict(), network()
    saved = {key: w.movedim(0, axis) if w.dim() > 1 else w for key, w in state.items()}
    saved["2.weight"] = state["2.weight"].reshape(saved["2.weight"].shape)
    monkeypatch.setenv("SPCONV_SAVED_WEIGHT_LAYOUT", layout)
    net.load_state_dict(saved)
    torch.testing.assert_close(net.state_dict(), state, atol=0, rtol=0)


def test_a_parametrised_weight_is_used():
    layer, x = sp.SubMConv1d(1, 1, 3, bias=False), on_a_line([0, 1], [1.0, 2])
    layer.weight.data.fill_(-1)
    nn.utils.parametrize.register_parametrization(layer, "weight", nn.Softshrink())
    assert layer(x).features.flatten().tolist() == [-1.5, -1.5]


def keyed(*layers):
    return lambda x: sp.SparseSequential(*layers)(x)


SUBM, DOWN = sp.SubMConv1d(1, 1, 3, indice_key="k"), sp.SparseConv1d(1, 1, 2, 2, indice_key="k")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (keyed(SUBM, sp.SubMConv1d(1, 1, 5, indice_key="k")), "same kernel size"),
        (keyed(SUBM, sp.SubMConv1d(1, 1, 3, dilation=2, indice_key="k")), "same dilation"),
        (keyed(SUBM, sp.SparseMaxPool1d(2), SUBM), "same spatial_shape"),
        (keyed(SUBM, sp.SparseConv1d(1, 1, 3, 1, 1), SUBM), "same number of indices"),
        (keyed(DOWN, DOWN), "only submanifold layers can share"),
        (keyed(DOWN, SUBM), "only submanifold layers can share"),
        (keyed(SUBM, sp.SparseInverseConv1d(1, 1, 3, "k")), "has no inverse"),
        (keyed(DOWN, sp.SparseInverseConv1d(1, 1, 3, "k")), "same kernel size"),
        (keyed(DOWN, sp.SparseInverseConv1d(1, 1, 2, "other")), r"knows \['k'\]"),
        (sp.SubMConv1d(1, 1, 2), "must be odd"),
        (sp.SubMConv1d(2, 1, 3), "channel size mismatch"),
        (sp.SubMConv2d(1, 1, 3), "needs 2 axes"),
        (sp.SparseConv1d(1, 1, 9), "reaches zero"),
        (lambda x: sp.SubMConv2d(2, 2, 3, groups=2), "groups"),
        (lambda x: sp.SparseConv2d(2, 2, (3, 3, 3)), "each of 2 axes"),
        (lambda x: sp.SparseConvTensor(x.features, x.indices.long(), [8], 1), "int32"),
        (lambda x: sp.SparseConvTensor(x.features, x.indices, [8, 8], 1), "spatial_shape"),
        (lambda x: setattr(x, "features", x.features), "replace_feature"),
        (lambda x: SUBM(x.replace_feature(x.features[:1])), "feats"),
        (lambda x: sp.AddTable()([x, x.select_by_index([0])]), "the same indices"),
        (lambda x: sp.functional.sparse_add(x, DOWN(x)), "one batch_size and spatial_shape"),
        (lambda x: PointToVoxel([0.1, 0], [0, 0, 1, 1], 2, 5, 5), "positive sizes"),
        (lambda x: PointToVoxel([1, 1], [-4, 4, -4, 4], 2, 5, 5), "all lower ends"),
        (lambda x: PointToVoxel([1, 1], [0, 0, 1, 1], 2, -1, 5), "must be positive"),
        (lambda x: PointToVoxel([1], [0, 1], 1, 5, 5)(x.features.numpy()), "not ndarray"),
        (lambda x: sp.SparseConvTensor(x.features.numpy(), x.indices, [8], 1), "are ndarray"),
        (lambda x: sp.SparseConv1d(1, 1, 3, 0), "stride must be positive"),
        (lambda x: PointToVoxel([1, 1], [0, 0, 1, 1], 2, 5, 5)(torch.ones(1, 3)), r"\(N, 2\)"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(on_a_line([0, 1, 5], [1.0, 2, 3]))


def test_a_sum_keeps_only_the_keys_that_fit_its_rows():
    x = on_a_line([4, 0, 1], [1.0, 2, 3])
    coarse = DOWN(x)
    total = sp.functional.sparse_add(on_a_line([2], [10.0], length=4), coarse)
    assert sp.SparseInverseConv1d(1, 1, 2, "k")(total).indices is x.indices
    assert not sp.functional.sparse_add(SUBM(x), on_a_line([0], [1.0])).indice_dict


def test_the_voxeliser_pads_with_the_mean_and_drops_what_is_not_finite(device):
    generator = PointToVoxel([1], [torch.tensor(0.0), torch.tensor(4.0)], 2, 9, 3, device)
    points = [[2.5, 1], [float("nan"), 2], [0.5, 3], [2.0, 5], [1e30, 6], [4.0, 7]]
    voxels, indices, counts, ids = generator.generate_voxel_with_id(
        torch.tensor(points, device=device), empty_mean=True
    )
    assert voxels.tolist() == [[[2.5, 1], [2, 5], [2.25, 3]], [[0.5, 3]] * 3]
    assert (indices.tolist(), counts.tolist()) == ([[2], [0]], [2, 1])
    assert gather_features_by_pc_voxel_id(counts, ids, -1).tolist() == [2, -1, 1, 2, -1, -1]
    assert generator(torch.full((2, 2), 9.0, device=device))[0].shape == (0, 3, 2)
