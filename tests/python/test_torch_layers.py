"""The modules beyond convolution and pooling, against dense PyTorch."""

import copy
import pickle

import numpy as np
import pytest
import torch
from targets import host, random_cells
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import voxlace as vl
import voxlace.torch as vt
from voxlace import ops


@pytest.fixture
def x(device):
    """Forty rows in two batch items, then three of padding that hold NaN."""
    torch.manual_seed(0)
    coords = torch.tensor(random_cells(np.random.default_rng(0), 43, extent=4), device=device)
    feats = torch.randn(43, 4, dtype=torch.float64, device=device)
    feats[40:] = torch.nan
    return vl.SparseTensor(coords, feats, active_rows=torch.tensor([40], device=device).int())


def unpadded(x):
    return vl.SparseTensor(x.coords[:40], x.feats[:40])


def randomized(module, x):
    for value in module.state_dict().values():
        if value.is_floating_point():
            value.uniform_(0.5, 1.5)
    return module.to(x.feats.device, torch.float64)


@pytest.mark.parametrize(
    ("name", "arguments"), [("ELU", []), ("PReLU", [4]), ("Softplus", []), ("RMSNorm", [4])]
)
def test_row_layers_are_their_namesakes(x, name, arguments):
    ours, theirs = (randomized(getattr(nns, name)(*arguments), x) for nns in (vt, nn))
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(x).feats, nn.functional.pad(theirs(x.feats[:40]), (0, 0, 0, 3)))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)  # The CPU uses PyTorch's operator.
@pytest.mark.parametrize("options", [{}, {"affine": False}])
@pytest.mark.parametrize(
    ("dtype", "state_dtype"),
    [
        (torch.float64, torch.float64),
        (torch.float16, torch.float16),
        (torch.bfloat16, torch.float32),
    ],
)
def test_batch_norm_in_inference_is_its_namesake(x, options, dtype, state_dtype):
    ours = randomized(vt.BatchNorm(4, **options), x).to(state_dtype).eval()
    theirs = nn.BatchNorm1d(4, **options).to(x.feats.device, torch.float64).eval()
    theirs.load_state_dict(ours.state_dict())
    strided = x.feats.to(dtype).T.contiguous().T
    expected = theirs(strided[:40].double()).to(dtype)
    with torch.no_grad():
        assert_close(ours(x.replace(strided)).feats, nn.functional.pad(expected, (0, 0, 0, 3)))
        assert_close(ours(unpadded(x.replace(strided))).feats, expected)
    assert ours(x.replace(strided.requires_grad_())).feats.requires_grad


def test_dropout_keeps_the_cells(x):
    layer = vt.Dropout(0.75)
    dropped = layer(x)
    assert dropped.coord_key == x.coord_key
    assert set((dropped.feats / x.feats)[:40].flatten().tolist()) == {0, 4}
    assert_close(layer.eval()(x).feats[:40], x.feats[:40])


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_group_norm_is_dense_group_norm_of_each_item(on, groups):
    rng = np.random.default_rng(groups)
    coords = random_cells(rng, 30) * [2, 1, 1, 1]  # Item 1 has no rows.
    feats, weight, bias = rng.normal(100, 1, (30, 4)), rng.random(4), rng.random(4)
    x = vl.SparseTensor(on.ints(coords), on.array(feats))
    out = host(ops.group_norm(x, groups, weight=on.array(weight), bias=on.array(bias)).feats)
    for item in 0, 2:
        rows = coords[:, 0] == item
        arrays = (torch.tensor(array) for array in (feats[rows].T[None], weight, bias))
        expected = nn.functional.group_norm(next(arrays), groups, *arrays)[0].T
        np.testing.assert_allclose(out[rows], expected, atol=1e-4)
    with pytest.raises(ValueError, match="groups"):
        ops.group_norm(x, 3)


def test_item_norm_modules_have_second_derivatives(x):
    for layer in randomized(vt.GroupNorm(2, 4), x), vt.InstanceNorm(4):
        inputs = [x.feats.nan_to_num().requires_grad_()]
        assert_close(layer(x).feats[:40], layer(unpadded(x)).feats)
        for check in gradcheck, gradgradcheck:
            assert check(lambda f, layer=layer: layer(x.replace(f)).feats, inputs, fast_mode=True)


def test_modules_are_their_operators(x):
    keep, points = x.feats[:, 0] > 0, x.coords[:40, 1:] * 0.4
    voxels = vt.Voxelize(0.5, reduction="max")(points, x.feats[:40])
    normalized = randomized(vt.NormalizedSubmConv3d(4, 2), x)
    for got, expected in [
        (vt.Prune()(x, keep).feats, x.feats[keep]),
        (vt.Broadcast()(x, x.feats[:2]).feats[:40], x.feats[x.coords[:40, 0]]),
        (voxels.feats, ops.voxelize(points, x.feats[:40], 0.5, reduction="max").feats),
        (vt.Devoxelize(0.5)(points, voxels), ops.devoxelize(points, voxels, 0.5)),
        (vt.ToDense(5)(x), x.dense(5).permute(0, 4, 1, 2, 3)),
        (normalized(x).feats, ops.normalized_subm_conv3d(x, *normalized.parameters()).feats),
    ]:
        assert_close(got, expected)


def test_sync_batch_norm_alone_is_batch_norm(x):
    plain = randomized(nn.Sequential(vt.BatchNorm(4, momentum=0.3), vt.ReLU()), x)
    converted = vt.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    assert type(converted[0]) is vt.SyncBatchNorm
    assert_close(converted(x).feats[:40], plain(unpadded(x)).feats)
    assert_close(converted.state_dict(), plain.state_dict())


class Doubled(vt.BatchNorm):
    def forward(self, x):
        return (y := super().forward(x)) + y


@pytest.mark.parametrize("converter", [vt.SyncBatchNorm, nn.SyncBatchNorm])
def test_conversion_keeps_what_each_norm_does(x, converter):
    plain = randomized(nn.Sequential(vt.BatchNorm(4), Doubled(4)), x)
    converted = pickle.loads(pickle.dumps(converter.convert_sync_batchnorm(copy.deepcopy(plain))))
    assert all(isinstance(norm, vt.SyncBatchNorm) for norm in converted)
    assert_close(converted(x).feats, plain(x).feats)
    assert type(converter.convert_sync_batchnorm(vt.BatchNorm(4))) is vt.SyncBatchNorm


def test_a_dense_norm_with_its_own_forward_is_not_left_out_silently():
    norms = nn.Sequential(vt.BatchNorm(4), nn.BatchNorm2d(4))
    norms[1].forward = torch.relu
    with pytest.raises(ValueError, match=r"'1', a BatchNorm2d.*forward of its own"):
        vt.SyncBatchNorm.convert_sync_batchnorm(norms)
    assert type(norms[0]) is vt.BatchNorm


def far_from_zero(rows, channels):
    """Cells, float32 features whose deviation is ten last bits, and the same in float64."""
    feats = np.random.default_rng(0).normal(1e4, 0.01, (rows, channels)).astype(np.float32)
    return np.arange(rows)[:, None] * [0, 1, 0], feats, feats.astype(np.float64)


def standardized(exact, axis):
    centred = exact - exact.mean(axis, keepdims=True)
    return centred / np.sqrt(exact.var(axis, keepdims=True) + 1e-5)


def check_operators_far_from_zero(on):
    coords, feats, exact = far_from_zero(3000, 200)
    x = vl.SparseTensor(on.ints(coords), on.array(feats, "float32"))
    by_row = [] if on.kind is torch.Tensor else [(ops.layer_norm, 1)]  # That is PyTorch's own.
    for norm, axis in (ops.batch_norm, 0), (ops.instance_norm, 0), *by_row:
        np.testing.assert_allclose(host(norm(x).feats), standardized(exact, axis), atol=1e-4)


def test_operators_keep_the_variance_of_values_far_from_zero(on):
    check_operators_far_from_zero(on)


def test_jax_keeps_the_variance_of_values_far_from_zero(on_jax):
    check_operators_far_from_zero(on_jax)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize("momentum", [0.1, None])
def test_training_keeps_the_variance_of_values_far_from_zero(device, momentum, padding):
    coords, feats, exact = far_from_zero(20_000, 4)
    real = len(feats) - padding
    active = torch.tensor([real], device=device).int() if padding else None
    arrays = (torch.tensor(array, device=device) for array in (coords, feats))
    x = vl.SparseTensor(*arrays, active_rows=active)
    out = vt.Sequential(vt.BatchNorm(4, momentum=momentum)).to(device)(x).feats[:real]
    by_pytorch = nn.BatchNorm1d(4).to(device)(x.feats[:real])
    ours, theirs = (
        np.abs(host(y) - standardized(exact[:real], 0)).max() for y in (out, by_pytorch)
    )
    assert ours <= (1e-4 if momentum or padding else theirs)


def test_sparse_linear_is_linear(device):
    torch.manual_seed(0)
    dense = (torch.randn(5, 7) * (torch.arange(35).view(5, 7) % 3 == 0)).double()
    layer = vt.SparseLinear(vl.sparse.COO.fromdense(dense.numpy())).to(device)
    layer.bias.data.normal_()
    dense = dense.to(device).requires_grad_()
    for shape in (7,), (2, 3, 7), (0, 7):
        inputs = torch.randn(shape, dtype=torch.float64, device=device)
        got, expected = layer(inputs), nn.functional.linear(inputs, dense, layer.bias)
        assert_close(got, expected)
        (grad,) = torch.autograd.grad(expected.sin().sum(), dense)
        assert_close(torch.autograd.grad(got.sin().sum(), layer.values)[0], grad[dense != 0])

    other = vt.SparseLinear(vl.sparse.CSR.fromdense(dense.detach().flip(0).roll(1, 1)))
    other(dense).sum().backward()
    other.load_state_dict(layer.state_dict())
    for twin in other, copy.deepcopy(layer):
        assert_close(twin(dense), layer(dense))
    with torch.autocast(device, torch.bfloat16):
        assert layer.float()(dense.float()).dtype == torch.bfloat16


def test_the_tridiagonal_module_solves(device):
    layer = vt.TridiagonalSolve(4, device, torch.float64)
    for diagonal in layer.parameters():
        diagonal.data += torch.rand_like(diagonal) / 3
    matrix = layer.d.diag() + layer.dl[1:].diag(-1) + layer.du[:-1].diag(1)
    b = torch.randn(4, 3, 4, dtype=torch.float64, device=device)
    assert_close(layer(b) @ matrix.T, b)


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_hooks_are_not_skipped(x, kind, monkeypatch):
    layer, calls = vt.ReLU(), []
    monkeypatch.setattr(nn.Module, "_call_impl", lambda *_: calls.append(kind))
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)
    for register in (
        getattr(layer, f"register_{kind}_hook"),
        getattr(nn.modules.module, f"register_module_{kind}_hook"),
    ):
        with register(print):
            layer(x)
    assert calls == [kind] * 2
