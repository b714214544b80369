"""Accelerated networks of the drop-ins take and return tensors that eager layers go on with."""

import copy

import numpy as np
import pytest
import test_export_drop_ins as of_spconv
import torch
from spconv_cases import random_tensor
from test_accelerate import pair, reasons
from test_export import Net, tensor
from test_export_minkowski_torchsparse import MINKOWSKI, UNet, minkowski_conv, torchsparse_block
from torch import nn
from torch.testing import assert_close
from whole_models import MODELS, Decoder, block

import voxlace as vl
import voxlace.compat.minkowski as ME
import voxlace.compat.spconv.pytorch as sp
import voxlace.torch as vt
from voxlace import compat
from voxlace.compat import torchsparse
from voxlace.compat.torchsparse import nn as spnn


@pytest.fixture(autouse=True)
def _inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield
    compat.uninstall()


def contents(x):
    """All that a user can see of a result, as tensors and numbers."""
    match x:
        case dict():
            return {key: contents(each) for key, each in x.items()}
        case tuple() | list():
            return [contents(each) for each in x]
        case sp.SparseConvTensor():
            keys = {
                key: (data.indices, data.out_indices, data.spatial_shape, data.ksize)
                for key, data in x.indice_dict.items()
            }
            return x.features, x.indices, x.spatial_shape, x.batch_size, keys
        case ME.SparseTensor():
            manager = x.coordinate_manager
            sets = {repr(key): manager.get_coordinates(key) for key in manager._registry.sets}
            return x.F, x.C, {repr(x.coordinate_map_key): 0}, sets
        case ME.TensorField():
            return x.F, x.C
        case torchsparse.SparseTensor():
            return x.F, x.C, x.s, x.spatial_range, x.cmaps, dict.fromkeys(x.kmaps)
        case vl.SparseTensor():
            return x.feats, x.coords, x.stride
    return x


def assert_same(got, wanted):
    assert_close(contents(got), contents(wanted), atol=1e-4, rtol=1e-4)


def check(plain, fast, make):
    """On a new input, and on the same one again, whose caches are then full."""
    seed = int(torch.randint(1000, ()))
    mine, other = (torch.manual_seed(seed) and make() for _ in "ab")
    for _ in range(2):
        assert_same((fast(mine), mine), (plain(other), other))
        assert reasons(fast) == {"": None}


def cells(device, rows=400, channels=3):
    x = tensor(device, channels, rows=rows)
    coords = x.coords
    coords[:, 1:] += 5
    return x.feats, coords


def spconv_input(device):
    return random_tensor(sp, of_spconv.SHAPE, 3, device)


# These count voxels in a buffer, write to their input, or have no layer with neighbours.
EAGER = {"u_net": "writes to one of its tensors", "edited": "arguments", "heads": "no sparse"}


@pytest.mark.parametrize("name", of_spconv.NETWORKS)
def test_spconv_networks(device, name):
    plain, fast = pair(of_spconv.NETWORKS[name](), device)
    for seed in range(3):
        mine, other = (torch.manual_seed(seed) and spconv_input(device) for _ in "ab")
        assert_same((fast(mine), mine), (plain(other), other))
    reason = reasons(fast)[""]
    assert EAGER[name] in reason if name in EAGER else reason is None
    assert_close(fast.state_dict(), plain.state_dict())


@pytest.mark.parametrize("name", MINKOWSKI)
def test_minkowski_networks(device, name):
    plain, fast = pair(MINKOWSKI[name](), device)
    for rows in 400, 100:
        check(plain, fast, lambda rows=rows: ME.SparseTensor(*cells(device, rows)))


@pytest.mark.parametrize("mode", ["hashmap_on_the_fly", "hashmap", "1.4"])
def test_torchsparse_networks(device, mode):
    is_old = mode == "1.4"
    compat.install("1.4" if is_old else "2.1", only=[])

    def conv(c_in, c_out, size, stride, transposed=False):
        options = {"transposed": transposed, "config": {"kmap_mode": mode}}
        return spnn.Conv3d(c_in, c_out, 2 if is_old and stride == 2 else size, stride, **options)

    def make():
        feats, coords = cells(device)
        return torchsparse.SparseTensor(feats, coords.roll(-1 if is_old else 0, 1))

    plain, fast = pair(UNet(conv, torchsparse_block, torchsparse.cat), device)
    for _ in range(2):
        check(plain, fast, make)


@pytest.mark.parametrize("kind", MODELS)
def test_whole_models(kind):
    plain, fast = pair(kind())
    for count in 1000, 100, 10_000:
        assert_same(fast(*plain.example(count)), plain(*plain.example(count)))
        assert reasons(fast) == {"": None} or (kind is Decoder and count > 1000)


def spconv_halves():
    down = block(sp.SparseConv3d, 4, 4, 3, 2, 1, indice_key="down")
    up = block(sp.SparseInverseConv3d, 4, 4, 3, "down")
    first, last = (block(sp.SubMConv3d, c, 4, 3, indice_key="fine") for c in (3, 4))
    more = [block(sp.SubMConv3d, 4, 4, 3, indice_key="fine") for _ in "ab"]
    return sp.SparseSequential(first, down), sp.SparseSequential(up, last, *more)


def halves(conv):
    encoder = nn.Sequential(conv(3, 4, 3, 1), conv(4, 4, 2, 2))
    up = conv(4, 4, 2, 2, transposed=True)
    return encoder, nn.Sequential(up, conv(4, 4, 3, 1), conv(4, 4, 3, 1))


LIBRARIES = {
    "spconv": (spconv_halves, lambda *parts: sp.SparseConvTensor(*parts, [10] * 3, 2)),
    "minkowski": (lambda: halves(minkowski_conv), ME.SparseTensor),
    "torchsparse": (lambda: halves(spnn.Conv3d), torchsparse.SparseTensor),
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("chosen", [[0], [1], [0, 1]])
def test_graphs_and_eager_layers_use_each_others_keys(device, library, chosen):
    make, as_input = LIBRARIES[library]
    plain = nn.Sequential(*make()).to(device).eval()
    fast = copy.deepcopy(plain)
    for place in chosen:
        vt.accelerate(fast[place])
    for rows in 400, 100:
        parts = cells(device, rows)
        x = as_input(*parts)
        y = fast(x)
        assert_same(y, plain(as_input(*parts)))
        assert all(reasons(fast[place]) == {"": None} for place in chosen)
        assert_same(copy.deepcopy(y), copy.deepcopy(plain(as_input(*parts))))
    if library == "minkowski":
        assert y.coordinate_manager is x.coordinate_manager
        assert y.coordinate_map_key == x.coordinate_map_key


@pytest.mark.parametrize("library", LIBRARIES)
def test_repeated_and_edited_coordinates(device, library):
    make, as_input = LIBRARIES[library]
    plain, fast = pair(nn.Sequential(*make()), device)
    feats, coords = cells(device)
    check(plain, fast, lambda: as_input(feats, coords))
    for _ in range(3):
        twice = torch.cat([feats, -feats[:9]]), torch.cat([coords, coords[:9]])
        assert_same(fast(as_input(*twice)), plain(as_input(*twice)))
    results = []
    for network in plain, fast:
        network(x := as_input(feats, coords.clone()))
        (x.indices if library == "spconv" else x.C)[:, 1] *= -1
        (x.indices if library == "spconv" else x.C)[:, 1] += 9
        results.append(network(x))
    assert_same(*results)


def test_a_detector_fills_its_batch_and_runs_its_dense_head_eagerly(device):
    def backbone(batch, layers):
        indices, shape = batch["coords"].int(), batch["shape"]
        x = sp.SparseConvTensor(batch["feats"], indices, shape, batch["batch_size"])
        batch.update(encoded=layers(x), stride=2)
        return batch

    def detect(batch, backbone, head):
        return head(backbone(batch)["encoded"].dense().flatten(1, 2))

    network = Net(detect, Net(backbone, spconv_halves()[0]), nn.Conv2d(20, 2, 3))
    plain, fast = pair(network, device)
    for rows, items, shape in (400, 2, 10), (300, 2, 10), (100, 3, 10), (200, 2, 12):
        feats, coords = cells(device, rows)
        batch = {"feats": feats, "coords": coords.float(), "frame": np.arange(rows)}
        batch |= {"batch_size": items, "shape": [10, shape, shape]}
        mine, other = dict(batch), dict(batch)
        assert_same((fast(mine), mine), (plain(other), other))
        if rows == 300:
            assert "conv2d" in reasons(fast)[""] and reasons(fast)["parts.0"] is None
    with pytest.raises(ValueError, match="rows outside the spatial_shape"):
        fast(batch | {"coords": coords * 3})


def test_a_field_goes_in_and_comes_out(device):
    def on_points(field, layers):
        return layers(field.sparse()).slice(field)

    def make():
        feats, coords = cells(device)
        return ME.TensorField(feats, torch.cat([coords[:, :1], coords[:, 1:] / 1.5], 1))

    plain, fast = pair(Net(on_points, nn.Sequential(*halves(minkowski_conv))), device)
    for _ in range(2):
        check(plain, fast, make)


def test_a_drop_ins_global_setting_is_seen(device):
    layers = nn.Sequential(spnn.Conv3d(3, 4, 3), spnn.Conv3d(4, 4, 3, 2))
    plain, fast = pair(layers, device)
    parts = cells(device)
    before = fast(torchsparse.SparseTensor(*parts))
    torchsparse.tensor.set_allow_negative_coordinates(True)
    try:
        after = fast(torchsparse.SparseTensor(*parts))
        assert_same(after, plain(torchsparse.SparseTensor(*parts)))
    finally:
        torchsparse.tensor.set_allow_negative_coordinates(False)
    assert len(after.F) != len(before.F)


def test_a_graph_keeps_no_copy_of_the_coordinates_that_it_was_recorded_on(device):
    layers = [sp.SubMConv3d(3, 3, 3, indice_key="same") for _ in range(2)]
    _, fast = pair(sp.SparseSequential(*layers), device)
    with torch.inference_mode():
        fast(spconv_input(device))
    ((case,),) = fast._accelerator._cases.values()
    assert '"constant"' not in case.programs[0].text
