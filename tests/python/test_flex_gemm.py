"""The flex_gemm drop-in against PyTorch's dense operators."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from voxlace.compat.flex_gemm.ops.grid_sample import grid_sample_3d
from voxlace.compat.flex_gemm.ops.spconv import sparse_submanifold_conv3d

SHAPE = torch.Size([2, 3, 5, 6, 7])


def voxels(device):
    torch.manual_seed(0)
    coords = (torch.rand(2, *SHAPE[2:]) < 0.3).nonzero().int()
    coords = coords[torch.randperm(len(coords))].to(device)
    return torch.randn(len(coords), 3).double().to(device).requires_grad_(), coords


def dense(feats, coords):
    grid = feats.new_zeros(2, *SHAPE[2:], feats.shape[1])
    return grid.index_put(coords.long().unbind(1), feats).movedim(-1, 1)


def assert_agree(found, wanted, inputs):
    assert_close(found, wanted)
    grad = torch.randn_like(found)
    assert_close(*(torch.autograd.grad(y, inputs, grad) for y in (found, wanted)))


@pytest.mark.parametrize(
    ("size", "dilation"), [((3, 3, 3), (1, 1, 1)), ((1, 3, 5), (1, 2, 1)), ((1, 1, 1), (1, 1, 1))]
)
def test_convolution_matches_a_dense_one_with_and_without_its_cache(device, size, dilation):
    feats, coords = voxels(device)
    weight, bias = (
        feats.new_empty(shape).normal_().requires_grad_() for shape in ((4, *size, 3), 4)
    )
    cache = None
    for _ in range(2):
        out, made = sparse_submanifold_conv3d(feats, coords, SHAPE, weight, bias, cache, dilation)
        assert cache in (None, made)
        cache = made
        grid = functional.conv3d(
            dense(feats, coords), weight.movedim(-1, 1), bias, 1, "same", dilation
        )
        assert_agree(out, grid.movedim(1, -1)[coords.long().unbind(1)], (feats, weight, bias))
    with torch.no_grad():
        again, _ = sparse_submanifold_conv3d(feats, coords, SHAPE, weight, bias, cache, dilation)
    assert type(again) is torch.Tensor
    assert_close(again, out)


def test_trilinear_sampling_shares_a_point_among_the_voxels_that_exist(device):
    feats, coords = voxels(device)
    sizes = feats.new_tensor(SHAPE[2:])
    points = (feats.new_empty(2, 200, 3).uniform_(-1, 8) * 16).round() / 16
    places = (2 * points / sizes - 1).flip(-1)[:, None, None]
    sums, shares = (
        functional.grid_sample(dense(x, coords), places, align_corners=False)[:, :, 0, 0].mT
        for x in (feats, torch.ones_like(feats))
    )
    wanted = sums / shares.masked_fill(shares < 1e-9, torch.inf)
    assert_agree(grid_sample_3d(feats, coords, SHAPE, points), wanted, feats)
    half = grid_sample_3d(feats.half(), coords, SHAPE, points.float())
    assert_close(half, wanted.half(), atol=3e-3, rtol=3e-3)


def test_nearest_sampling_rounds_towards_zero(device):
    feats, coords = voxels(device)
    points = torch.empty(2, 200, 3, device=device).uniform_(-1.9, 8)
    padded = functional.pad(dense(feats, coords), (1, 4) * 3).movedim(1, -1)
    wanted = padded[torch.arange(2, device=device)[:, None], *(points.long() + 1).unbind(2)]
    assert_agree(grid_sample_3d(feats, coords, SHAPE, points, "nearest"), wanted, feats)


@pytest.mark.parametrize("mode", ["nearest", "trilinear"])
def test_an_empty_grid_reads_zeros(device, mode):
    feats, coords = voxels(device)
    points = torch.ones(2, 4, 3, device=device)
    assert_close(grid_sample_3d(feats[:0], coords[:0], SHAPE, points, mode), 0 * points.double())
    assert grid_sample_3d(feats, coords, SHAPE, points[:, :0], mode).shape == (2, 0, 3)


def test_bad_arguments_are_named(device):
    feats, coords = voxels(device)
    weight, points = feats.new_ones(4, 3, 3, 3, 3), feats.new_ones(2, 4, 3)
    _, cache = sparse_submanifold_conv3d(feats, coords, SHAPE, weight)
    for message, arguments in [
        ("coords.*outside the shape", (feats, coords + 1, SHAPE, weight)),
        ("feats, coords", (feats[1:], coords, SHAPE, weight)),
        ("coords.*meta", (feats, coords.to("meta"), SHAPE, weight)),
        ("weight.*odd", (feats, coords, SHAPE, weight[:, 1:])),
        ("neighbor_cache", (feats, coords, SHAPE, weight, None, cache, (2, 2, 2))),
        ("neighbor_cache", (feats[1:], coords[1:], SHAPE, weight, None, cache)),
    ]:
        with pytest.raises(ValueError, match=message):
            sparse_submanifold_conv3d(*arguments)
    for name, arguments in [("mode", (points, "cubic")), ("grid", (points[0],))]:
        with pytest.raises(ValueError, match=name):
            grid_sample_3d(feats, coords, SHAPE, *arguments)
