"""The TorchSparse drop-in's convolution, against a model of each dialect's rules."""

import copy
import itertools
import math
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from voxlace import compat
from voxlace.compat import torchsparse
from voxlace.compat.torchsparse import SparseTensor, backbones
from voxlace.compat.torchsparse import nn as spnn
from voxlace.compat.torchsparse.nn import functional as F

HASHMAP = {"kmap_mode": "hashmap"}
CONFIGS = {
    "on_the_fly": None,
    "hashmap": HASHMAP,
    "minkowski": HASHMAP | {"downsample_mode": "minkowski"},
    "1.4": None,
    "2.0": None,
}


@pytest.fixture(autouse=True)
def usual_settings():
    torch.manual_seed(0)
    yield
    compat.uninstall()
    torchsparse.tensor.set_allow_negative_coordinates(False)
    F.conv_config.clear_global_conv_config()


def cloud(device, rows=50, lowest=0, channels=2):
    """Distinct (b, x, y, z) in any order, and features."""
    cells = torch.randint(lowest, lowest + 7, (rows, 4))
    cells[:, 0] %= 2
    cells = cells.unique(dim=0)
    cells = cells[torch.randperm(len(cells))].to(device, torch.int32)
    return torch.randn(len(cells), channels, dtype=torch.float64, device=device), cells


def taps_of(size):
    order = "F" if math.prod(size) % 2 else "C"
    return np.stack(np.unravel_index(np.arange(math.prod(size)), size, order=order), axis=1)


def tap_offsets(mode, size, stride, padding):
    if mode == "on_the_fly" and max(stride) > 1:
        return taps_of(size) - padding
    if mode == "on_the_fly" and math.prod(size) % 2 == 0:
        return taps_of(size)
    return taps_of(size) - (size - 1) // 2


def output_cells(mode, cells, size, stride, padding, extent, negatives):
    if max(stride) == 1:
        return cells
    places = cells[:, 1:]
    if mode != "on_the_fly" and (mode == "minkowski" or np.all((stride == 1) | (stride == size))):
        return np.unique(np.c_[cells[:, 0], places // stride], axis=0)
    if mode in ("1.4", "2.0"):
        shifts = taps_of(size) - (size // 2 * (size % 2) if mode == "2.0" else (size - 1) // 2)
        low, high = places.min(0) / stride, np.inf
    else:
        shifts, margin = padding - taps_of(size), 2 * padding - (size - 1)
        low = np.trunc((places.min(0) - margin) / stride) if negatives else 0
        high = ((places.max(0) if extent is None else np.array(extent[1:]) - 1) + margin) // stride
        if places.min() < 0:
            low = np.minimum(low, places.min(0) // stride)
            high = np.maximum(high, places.max(0) // stride)
    sites = [
        (b, *((place + shift) / stride)) for (b, *place), shift in itertools.product(cells, shifts)
    ]
    sites = np.array(sites)
    is_kept = (sites[:, 1:] % 1 == 0) & (sites[:, 1:] >= low) & (sites[:, 1:] <= high)
    return np.unique(sites[is_kept.all(1)].astype(int), axis=0)


def joins(coarse, fine, stride, offsets):
    """(taps, coarse rows, fine rows), 1 where fine = coarse * stride + offset."""
    read = coarse[None] * np.r_[1, stride] + np.pad(offsets, ((0, 0), (1, 0)))[:, None]
    return torch.tensor((read[:, :, None] == fine).all(-1), dtype=torch.float64)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("mode", CONFIGS)
def test_down_and_back_follows_the_rules(mode, seed, device):
    random, is_old = np.random.default_rng(seed), mode in ("1.4", "2.0")
    compat.install(mode if is_old else "2.1", only=[])
    stride = random.integers(1, 4, 3) if seed % 4 else np.ones(3, int)
    size = stride if seed % 4 == 1 else random.choice((1, 3) if seed % 3 else (1, 2, 3, 4), 3)
    size = size + (size.max() == 1)
    padding, extent = random.integers(0, 2, 3), (2, 8, 9, 7) if seed % 2 and not is_old else None
    negatives = seed % 5 == 1
    torchsparse.tensor.set_allow_negative_coordinates(negatives)
    feats, cells = cloud(device, lowest=-3 if seed % 5 < 2 else 0)
    options = {"dilation": 2, "bias": True, "config": CONFIGS[mode]}
    options |= {} if is_old else {"padding": padding}
    down, up = (
        spnn.Conv3d(2, 2, size, stride, transposed=transposed, **options).to(device, feats.dtype)
        for transposed in (False, True)
    )

    def written(cells, stride):
        return (np.c_[cells[:, 1:] * stride, cells[:, 0]] if is_old else cells).tolist()

    fine = cells.cpu().numpy()
    coords = cells.new_tensor(written(fine, 2))
    y = down(SparseTensor(feats.requires_grad_(), coords, 2, extent))
    z = up(y)

    padding = np.where((size % 2 == 1) & (stride == 1), size // 2, padding)
    coarse = output_cells(mode, fine, size, stride, padding, extent, negatives)
    assert y.C.tolist() == written(coarse, 2 * stride) and y.s == tuple(2 * stride)
    assert torch.equal(z.C, coords) and z.s == (2, 2, 2)
    edges = joins(coarse, fine, stride, tap_offsets(mode, size, stride, padding)).to(device)
    there = torch.einsum("tcf,fi,tio->co", edges, feats, down.kernel) + down.bias
    back = torch.einsum("tcf,ci,tio->fo", edges, there, up.kernel) + up.bias
    assert_close((y.F, z.F), (there, back))
    leaves = feats, *down.parameters(), *up.parameters()
    assert_close(*(torch.autograd.grad(out.square().sum(), leaves) for out in (z.F, back)))


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 2, 1), (2, 2, 0), (3, 1, 1), (4, 3, 2)]
)
def test_the_default_mode_is_dense_convolution(size, stride, padding, device):
    x = SparseTensor(*cloud(device), spatial_range=(2, 7, 7, 7))
    conv = spnn.Conv3d(2, 3, size, stride, padding).to(device, x.F.dtype)
    y = conv(x)
    taps = conv.kernel.view(size, size, size, 2, 3)
    weight = taps.permute(4, 3, 2, 1, 0) if size % 2 else taps.permute(4, 3, 0, 1, 2)
    dense = nn.functional.conv3d(x.dense().movedim(-1, 1), weight, None, stride, padding)
    assert y.spatial_range == (2, *dense.shape[2:])
    if stride == 1:
        dense = dense * x.dense().any(-1)[:, None]
    assert_close(y.dense(), dense.movedim(1, -1))


def test_the_default_mode_drops_an_even_top_plane_unless_told_otherwise(device):
    cells = torch.tensor([[0, 0, 1, 1], [0, 4, 1, 1]], dtype=torch.int32, device=device)
    x, conv = (
        SparseTensor(torch.ones(2, 1, device=device), cells),
        spnn.Conv3d(1, 1, 2, 2).to(device),
    )
    assert conv(x).C[:, 1].tolist() == [0]
    config = F.conv_config.get_default_conv_config().copy()
    config.kmap_mode = "hashmap"
    F.conv_config.set_global_conv_config(config)
    assert config["kmap_mode"] == "hashmap" and conv(x).C[:, 1].tolist() == [0, 2]


@pytest.mark.parametrize("mode", CONFIGS)
@pytest.mark.parametrize("extent", [None, (2, 8, 8, 8)])
@pytest.mark.parametrize("allowed", [False, True])
@pytest.mark.parametrize("lowest", [-3, -2, -12])
def test_a_scan_with_negative_cells_loses_none(mode, extent, allowed, lowest, device):
    is_old = mode in ("1.4", "2.0")
    compat.install(mode if is_old else "2.1", only=[])
    torchsparse.tensor.set_allow_negative_coordinates(allowed)
    feats, cells = cloud(device, lowest=lowest)
    x = SparseTensor(torch.ones_like(feats[:, :1]), cells.roll(-is_old, 1), spatial_range=extent)
    count = spnn.Conv3d(1, 1, 2, 2, config=CONFIGS[mode]).to(device, feats.dtype)
    nn.init.ones_(count.kernel)
    x = count(count(x))
    parents = cells // cells.new_tensor([1, 4, 4, 4])
    assert x.F.flatten().tolist() == parents.unique(dim=0, return_counts=True)[1].tolist()


def test_a_raw_scan_keeps_every_parent(shared_data):
    points = np.fromfile(shared_data / "scans/kitti_000000.bin", np.float32).reshape(-1, 4)
    cells = torch.tensor(np.unique(np.floor(points[:, :3] / 0.2), axis=0)).int()
    x = SparseTensor(torch.ones(len(cells), 1), nn.functional.pad(cells, (1, 0)))
    assert torch.equal(spnn.Conv3d(1, 1, 2, 2)(x).C[:, 1:], (cells // 2).unique(dim=0))


def test_a_negative_cell_keeps_its_children(device):
    cells = torch.tensor([[0, -3, 1, 1]], dtype=torch.int32, device=device)
    conv = spnn.Conv3d(1, 1, 2, 2, transposed=True, generative=True, config=HASHMAP).to(device)
    y = conv(SparseTensor(torch.ones(1, 1, device=device), cells, 2, (1, 24, 24, 24)))
    assert y.C.tolist() == [[0, *child] for child in itertools.product((-6, -5), (2, 3), (2, 3))]


@pytest.mark.parametrize("size", [2, 3])
def test_a_generative_layer_clamps_its_cells_and_mirrors_its_taps(size, device):
    feats, cells = cloud(device, rows=12)
    conv = spnn.Conv3d(2, 2, size, 2, transposed=True, generative=True, config=HASHMAP)
    y = conv.to(device, feats.dtype)(SparseTensor(feats, cells, 2, (2, 24, 24, 24)))
    coarse, top = cells.cpu().numpy(), (24 - size) // 2
    offsets = taps_of((size,) * 3) - (size - 1) // 2
    grown = [(b, *np.clip(np.array(c) * 2 + o, 0, top)) for b, *c in coarse for o in offsets]
    fine = np.unique(grown, axis=0)
    assert y.C.tolist() == fine.tolist() and y.s == (1, 1, 1)
    edges = joins(coarse, fine, (2, 2, 2), -offsets).to(device)
    assert_close(y.F, torch.einsum("tcf,ci,tio->fo", edges, feats, conv.kernel))
    with pytest.raises(ValueError, match="spatial_range"):
        conv(SparseTensor(feats, cells, 2))


def test_copies_of_a_voxel_count_once_in_an_occupancy_byte(device):
    cells = torch.tensor(
        [[0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1]], dtype=torch.int32, device=device
    )
    bits = 2.0 ** (cells[:, 1:] * cells.new_tensor([1, 2, 4])).sum(1, keepdim=True)
    ones = torch.ones(8, 1, 1, device=device)
    assert F.conv3d(SparseTensor(bits, cells), ones, 2, stride=2, config=HASHMAP).F.item() == 66


def test_a_voxel_has_the_same_bits_in_any_row_order(device):
    feats, cells = cloud(device, rows=300, channels=32)
    network = nn.Sequential(spnn.Conv3d(32, 32), spnn.ReLU(), spnn.Conv3d(32, 7, 1)).to(device)
    order = torch.randperm(len(cells), device=device)
    shuffled = network(SparseTensor(feats[order].float(), cells[order]))
    assert torch.equal(shuffled.F, network(SparseTensor(feats.float(), cells)).F[order])


def test_edited_coordinates_are_read_again(device):
    conv, (feats, cells) = spnn.Conv3d(2, 2).to(device, torch.float64), cloud(device)
    x = SparseTensor(feats, cells)
    for tensor in (x, conv(x)):
        tensor.C[:, 1] *= 2
        assert torch.equal(conv(tensor).F, conv(SparseTensor(tensor.F, tensor.C.clone())).F)
        tensor.C = tensor.C // 2
        assert torch.equal(conv(tensor).F, conv(SparseTensor(tensor.F, tensor.C.clone())).F)


@pytest.mark.parametrize("edited", ["input", "output"])
def test_a_transposed_layer_refuses_a_relation_that_an_edit_outdated(edited, device):
    x = SparseTensor(*cloud(device))
    down, up = (spnn.Conv3d(2, 2, 2, 2, transposed=t).to(device, x.F.dtype) for t in (False, True))
    y = down(x)
    wanted, coords = up(y).F, (x if edited == "input" else y).C
    coords[:, 1] += 1
    with pytest.raises(ValueError, match="edit only copies"):
        up(y)
    coords[:, 1] -= 1
    assert torch.equal(up(y).F, wanted)


def test_a_long_lived_cache_does_not_grow(device):
    x = SparseTensor(*cloud(device))
    down, up = (spnn.Conv3d(2, 2, 2, 2, transposed=t).to(device, x.F.dtype) for t in (False, True))
    first, sets = down(x), weakref.WeakSet()
    for _ in range(40):
        total = torchsparse.generative_add(x, SparseTensor(*cloud(device, rows=5)))
        assert torch.equal(up(down(total)).C, total.C)
        sets.add(total._multiset())
    assert len(sets) < 10 and torch.equal(up(first).C, x.C)


def test_geometry_that_is_assigned_later_is_used(device):
    x, conv = SparseTensor(*cloud(device)), spnn.Conv3d(2, 2).to(device, torch.float64)
    conv(x)
    conv.stride, conv.padding = 2, [1, 0, 1]
    wanted = F.conv3d(x, conv.kernel, 3, stride=2, padding=(1, 0, 1))
    assert torch.equal(conv(x).F, wanted.F) and conv(x).s == (2, 2, 2)


def test_the_backbones_have_the_originals_stages_and_names():
    cells = torch.randint(0, 64, (300, 4)).int() * torch.tensor([0, 1, 1, 1]).int()
    x = SparseTensor(torch.randn(300, 4), cells)
    unet = backbones.SparseResUNet42(width_multiplier=0.125).eval()
    found = [(y.s[0], y.F.shape[1]) for y in unet(x)]
    assert found == [(1, 4), (2, 4), (4, 8), (8, 16), (16, 32), (8, 32), (4, 16), (2, 12), (1, 12)]
    assert unet.state_dict()["decoders.0.fuse.0.shortcut.0.kernel"].shape == (48, 32)
    resnet = backbones.SparseResNet21D(width_multiplier=0.125).eval()
    assert [y.s[1] for y in resnet(x)] == [1, 2, 4, 8, 16]
    assert resnet.state_dict()["1.2.main.3.kernel"].shape == (27, 4, 4)


@pytest.mark.parametrize("dialect", ["2.1", "1.4"])
def test_relations_travel_with_the_caches(dialect, device):
    compat.install(dialect, only=[])
    feats, cells = cloud(device)
    down, up = (
        spnn.Conv3d(2, 2, 2, 2, transposed=t).to(device, feats.dtype) for t in (False, True)
    )
    y = down(SparseTensor(feats, cells))
    rebuilt = SparseTensor(y.F, y.C, y.s)
    with pytest.raises(ValueError, match="reverses an earlier one"):
        up(rebuilt)
    rebuilt = SparseTensor(y.F, y.C, y.s)
    if dialect == "2.1":
        rebuilt._caches = y._caches
    else:
        rebuilt.cmaps, rebuilt.kmaps = y.cmaps, y.kmaps
    assert torch.equal(up(rebuilt).F, up(y).F) and rebuilt._multiset() is y._multiset()
    for again in (pickle.loads(pickle.dumps(y.detach())), copy.deepcopy(y)):
        assert torch.equal(down(again).F, down(y).F)


def test_a_layer_works_from_the_attributes_that_the_original_pickles():
    compat.install("1.4", only=[])
    saved = nn.Module()
    vars(saved).update(in_channels=1, out_channels=1, kernel_size=(2, 2, 2), stride=(2, 2, 2))
    vars(saved).update(dilation=1, transposed=False, kernel_volume=8, bias=None)
    saved.kernel = nn.Parameter(torch.arange(8.0).view(8, 1, 1))
    layer = object.__new__(spnn.Conv3d)
    layer.__setstate__(vars(saved))
    cells = torch.tensor([[0, 0, 1, 0], [1, 0, 0, 0]], dtype=torch.int32)
    assert layer(SparseTensor(torch.tensor([[1.0], [10]]), cells)).F.tolist() == [[41]]


def test_a_layer_says_what_it_got_in_place_of_collated_tensors():
    cells = torch.zeros(1, 4, dtype=torch.int32)
    with pytest.raises(ValueError, match=r"feats is ndarray\[1, 2\]"):
        spnn.Conv3d(2, 2)(SparseTensor(np.ones((1, 2), np.float32), cells))
    with pytest.raises(ValueError, match=r"\(N, 4\).*coords Tensor\[1, 2\]"):
        spnn.Conv3d(2, 2)(SparseTensor(cells, torch.ones(1, 2)))


def test_the_fifth_argument_and_a_single_tap_go_by_dialect():
    new = spnn.Conv3d(2, 3, 1, 2, 1)
    compat.install("1.4", only=[])
    old = spnn.Conv3d(2, 3, 1, 2, 4, True)
    assert (new.padding, new.kernel.shape) == ((1, 1, 1), (1, 2, 3))
    assert (old.dilation, old.kernel.shape, old.bias.shape) == (4, (2, 3), (3,))
    new.load_state_dict({"kernel": old.kernel})
    assert torch.equal(new.kernel[0], old.kernel)
    with pytest.raises(ValueError, match="multiples of stride"):
        old(SparseTensor(torch.ones(1, 2), torch.ones(1, 4, dtype=torch.int32), 2))


def test_autocast_runs_in_half_and_keeps_float32_gradients(device):
    feats, cells = cloud(device)
    network = nn.Sequential(
        spnn.Conv3d(2, 8, bias=True),
        spnn.GroupNorm(2, 8),
        spnn.Conv3d(8, 8, 2, 2),
        spnn.BatchNorm(8),
        spnn.Conv3d(8, 8, 2, 2, transposed=True),
        spnn.Conv3d(8, 2, 1),
    ).to(device)
    x = SparseTensor(feats.float(), cells)
    with torch.autocast(device, torch.bfloat16):
        y = network(x)
    y.F.float().sum().backward()
    assert y.F.dtype is torch.bfloat16
    assert_close(y.F.float(), network(x).F, atol=0.02, rtol=0.05)
    assert {parameter.grad.dtype for parameter in network.parameters()} == {torch.float32}
