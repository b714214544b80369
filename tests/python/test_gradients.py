"""PyTorch's gradients against finite differences, to second order."""

import numpy as np
import pytest
import torch
from targets import along_x, flat, random_cells
from torch.autograd import gradcheck, gradgradcheck

import voxlace as vl
from voxlace import ops


def check_both_orders(on, function, *shapes):
    inputs = [
        torch.randn(shape, dtype=torch.float64, device=on.device, requires_grad=True)
        for shape in shapes
    ]
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs, fast_mode=True)


def cells(on, rows=12, seed=0):
    return on.ints(random_cells(np.random.default_rng(seed), rows, dims=2, extent=4, lowest=-2))


@pytest.mark.parametrize(
    ("operator", "weight_shape", "options"),
    [
        (ops.conv2d, (9, 2, 3), {"stride": 2, "padding": 1}),
        (ops.conv2d, (3, 3, 2, 2), {"kernel_size": (3, 2)}),
        (ops.conv2d, (4, 2, 3), {"kernel_size": 2, "stride": 2, "capacity": 14}),
        (ops.subm_conv2d, (9, 2, 3), {}),
        (ops.conv_transpose2d, (9, 2, 3), {"kernel_size": 3}),
        (ops.generative_conv_transpose2d, (4, 2, 3), {}),
    ],
)
def test_convolution(on_torch, operator, weight_shape, options):
    x = vl.SparseTensor(cells(on_torch), on_torch.column([0] * 12), stride=2)

    def function(feats, weight, bias):
        return operator(x.replace(feats), weight, bias, **options).feats

    check_both_orders(on_torch, function, (12, 2), weight_shape, (3,))


def test_the_weight_gradient_has_gradients(on_torch):
    relation = ops.build_target_kernel_relation(cells(on_torch), cells(on_torch, 7, seed=1))
    check_both_orders(
        on_torch, lambda *ends: ops.convolve_weight_grad(relation, *ends), (12, 2), (7, 3)
    )


@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "first"])
def test_reductions(on_torch, reduction):
    points = on_torch.points([0.5, 2.5, 0.1, np.nan, 2.2, 0.7, 5])
    coords = on_torch.coords([4, 7, 4, 4, 1, 7, 2])

    def function(feats):
        voxels = ops.voxelize(points, feats, reduction=reduction, capacity=5)
        return voxels.feats, vl.SparseTensor(coords, feats, reduce=reduction).feats

    check_both_orders(on_torch, function, (7, 2))


@pytest.mark.parametrize("interpolation", ["containing", "nearest", "linear"])
def test_devoxelize(on_torch, interpolation):
    coords, points = cells(on_torch), torch.randn(15, 2, device=on_torch.device)

    def function(feats):
        return ops.devoxelize(points, vl.SparseTensor(coords, feats), interpolation=interpolation)

    check_both_orders(on_torch, function, (12, 2))


def test_dense_grids_and_matched_rows(on_torch):
    coords = cells(on_torch)

    def function(left, right):
        a, b = vl.SparseTensor(coords, left), vl.SparseTensor(coords.flip(0), right)
        return vl.SparseTensor.from_dense(ops.cat([a + b, b]).dense()).feats

    check_both_orders(on_torch, function, (12, 1), (12, 1))


def test_f4_no_rows_give_empty_and_zero_gradients(on_torch):
    feats = on_torch.array(np.zeros((0, 3))).requires_grad_()
    weight = on_torch.array(np.ones((27, 3, 8))).requires_grad_()
    ops.conv3d(vl.SparseTensor(on_torch.coords([]), feats), weight).feats.sum().backward()
    assert feats.grad.shape == (0, 3) and flat(weight.grad) == [0] * weight.numel()


def test_f17_a_broadcast_gradient(on_torch):
    base = on_torch.array([[1, 2], [3, 4]]).requires_grad_()
    x = vl.SparseTensor(on_torch.coords([0, 1]), base[:, 1:])
    ops.subm_conv3d(x, on_torch.taps([1, 1, 1]), kernel_size=along_x(3)).feats.sum().backward()
    assert flat(base.grad) == [0, 2, 0, 2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_f18_autocast_keeps_parameters_and_their_gradients_float32(on_torch, dtype):
    x = on_torch.line([0, 1], [1, 10])
    weight, bias = on_torch.taps([1, 2, 3]).requires_grad_(), on_torch.array([0]).requires_grad_()
    x.feats.requires_grad_()
    with torch.autocast(on_torch.device, dtype):
        out = ops.subm_conv3d(x, weight, bias, kernel_size=along_x(3)).feats
    out.sum().backward()
    assert (out.dtype, flat(out)) == (dtype, [32, 21])
    assert [flat(leaf.grad) for leaf in (x.feats, weight, bias)] == [[3, 5], [1, 11, 10], [2]]


def test_f18_a_float32_weight_gradient_is_not_rounded_to_half(on_torch):
    x, weight = (
        on_torch.line([0, 2], [60000, 60000], "float16"),
        on_torch.taps([1]).requires_grad_(),
    )
    out = ops.subm_conv3d(x, weight, kernel_size=1).feats
    out.backward(torch.ones_like(out))
    assert flat(weight.grad) == [120000]


def test_padding_rows_reach_no_gradient(on_torch):
    x = on_torch.line([0, 1, 2], [1, 10, np.nan], active_rows=on_torch.ints([2]))
    leaves = [
        array.requires_grad_() for array in (x.feats, on_torch.taps([1, 2, 3]), on_torch.array([0]))
    ]
    out = ops.subm_conv3d(x, *leaves[1:], kernel_size=along_x(3)).feats
    out.backward(on_torch.column([1, 1, np.nan]))
    assert [flat(leaf.grad) for leaf in leaves] == [[3, 5, 0], [1, 11, 10], [2]]


@pytest.mark.filterwarnings("ignore")
def test_unsupported_transformations_raise(on_torch):
    x, weight = on_torch.line([0, 1]), on_torch.taps([2])
    relation = ops.submanifold_kernel_relation(x, kernel_size=1)

    def function(feats):
        return ops.convolve(relation, feats, weight).sum()

    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none.
        with pytest.raises(NotImplementedError, match="voxlace"):
            torch.jit.trace(function, x.feats)

    def packed(feats):
        return ops.convolve(relation, feats, ops.pack_weight(weight)).sum()

    for transformed in (
        lambda: torch.func.grad(packed)(x.feats),
        lambda: torch.func.jvp(packed, (x.feats,), (x.feats,)),
        lambda: torch.vmap(packed)(x.feats[None]),
    ):
        with pytest.raises(RuntimeError, match="packed"):
            transformed()
    with pytest.raises(RuntimeError, match="packed"):
        ops.convolve(relation, x.feats.requires_grad_(), ops.pack_weight(weight))
    with pytest.raises(RuntimeError, match="detach"):
        ops.devoxelize(on_torch.points([0.5]).requires_grad_(), x)
