"""The drop-ins compile to one graph, which gives eager results on scans that it has not seen."""

import copy
import pickle

import numpy as np
import pytest
import torch
from targets import random_cells
from test_compile import compiled, fresh_compiler, needs_one_graph  # noqa: F401
from test_export_whole_models import flattened
from torch import nn
from torch.testing import assert_close
from whole_models import MODELS

import voxlace.compat.minkowski as ME
import voxlace.compat.spconv.pytorch as spconv
from voxlace import compat
from voxlace.compat import torchsparse
from voxlace.compat.minkowski.modules import resnet_block
from voxlace.compat.torchsparse import nn as spnn

SHAPE = [16, 16, 16]


def scan(device, rows, copies=0, dtype=torch.float64):
    cells = random_cells(np.random.default_rng(rows), rows)
    cells = np.concatenate([cells, cells[:copies]]) - cells.min(0)
    feats = torch.randn(len(cells), 3, generator=torch.Generator().manual_seed(rows))
    return feats.to(device, dtype), torch.tensor(cells, device=device).int()


class SpconvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = spconv.SparseSequential(
            spconv.SubMConv3d(3, 4, 3, bias=False, indice_key="fine"), nn.BatchNorm1d(4), nn.ReLU()
        )
        self.down, self.norm = (
            spconv.SparseConv3d(4, 6, 3, 2, 1, indice_key="down"),
            nn.BatchNorm1d(6),
        )
        self.middle, self.pool = spconv.SubMConv3d(6, 6, 1), spconv.SparseMaxPool3d(2)
        self.up = spconv.SparseInverseConv3d(6, 4, 3, indice_key="down")
        self.last = spconv.SubMConv3d(8, 2, 3, indice_key="fine")

    @staticmethod
    def tensor(feats, coords):
        return spconv.SparseConvTensor(feats, coords, SHAPE, 3)

    def forward(self, x):
        skip = self.stem(x)
        x = self.down(skip)
        x = x.replace_feature(self.norm(x.features).relu())
        x = x + self.middle(x)
        up = self.up(x)
        out = self.last(up.replace_feature(torch.cat([up.features, skip.features], 1)))
        return out.features, self.pool(x).dense(), spconv.SparseGlobalAvgPool()(x), x.indices


class MinkowskiNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = ME.MinkowskiConvolution(3, 4, 3, dimension=3)
        shortcut = ME.MinkowskiConvolution(4, 6, 1, 2, bias=True, dimension=3)
        self.block = resnet_block.BasicBlock(4, 6, 2, downsample=shortcut, dimension=3)
        self.up = ME.MinkowskiConvolutionTranspose(6, 4, 2, 2, dimension=3)
        self.grow = ME.MinkowskiGenerativeConvolutionTranspose(6, 2, 2, 2, dimension=3)
        self.rest = nn.Sequential(
            ME.MinkowskiChannelwiseConvolution(8, 3, dimension=3),
            ME.MinkowskiInstanceNorm(8),
            ME.MinkowskiAvgPooling(3, dimension=3),
            ME.MinkowskiLinear(8, 2),
        )
        self.pool, self.scale = (
            ME.MinkowskiGlobalMaxPooling(),
            ME.MinkowskiBroadcastMultiplication(),
        )
        self.prune = ME.MinkowskiPruning()

    tensor = staticmethod(lambda feats, coords: ME.SparseTensor(feats, coords))

    def forward(self, x):
        skip = self.stem(x)
        x = self.block(skip)
        out = self.rest(ME.cat(self.up(self.scale(x, self.pool(x))), skip))
        grown = self.grow(x)
        out = out + self.prune(grown, grown.C[:, 1] % 3 > 0)
        return out.F, out.C


class TorchSparseNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(spnn.Conv3d(3, 4, 3), spnn.BatchNorm(4), spnn.ReLU(True))
        self.down = nn.Sequential(spnn.Conv3d(4, 6, 2, 2), spnn.BatchNorm(6), spnn.ReLU(True))
        self.middle = spnn.Conv3d(6, 6, 1, bias=True)
        self.up, self.pool = spnn.Conv3d(6, 4, 2, 2, transposed=True), spnn.GlobalAvgPool()

    tensor = staticmethod(lambda feats, coords: torchsparse.SparseTensor(feats, coords))

    def forward(self, x):
        skip = self.stem(x)
        x = self.down(skip)
        x = x + self.middle(x)
        return torchsparse.cat([self.up(x), skip]).F, self.pool(x), x.C


NETWORKS = [SpconvNet, MinkowskiNet, TorchSparseNet]


def step(network, run, feats, coords):
    feats = feats.clone().requires_grad_()
    results = run(feats, coords.clone())
    loss = sum(x.sin().sum() for x in results if x.is_floating_point())
    return results, torch.autograd.grad(loss, [feats, *network.parameters()]), network.state_dict()


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize("makes_tensor", [False, True], ids=["given", "made inside"])
def test_a_network_trains_in_one_graph_on_any_scan(device, kind, makes_tensor):
    eager = kind().to(device, torch.float64)
    twin = copy.deepcopy(eager)
    inner = compiled((lambda *x: twin(kind.tensor(*x))) if makes_tensor else twin)
    fast = inner if makes_tensor else lambda *x: inner(kind.tensor(*x))
    for rows, copies in (90, 0), (120, 0), (70, 9):
        given = scan(device, rows, copies)
        assert_close(
            step(twin, fast, *given), step(eager, lambda *x: eager(kind.tensor(*x)), *given)
        )


@needs_one_graph
@pytest.mark.parametrize("kind", NETWORKS)
def test_the_default_compiler_may_reuse_any_memory(device, kind):
    eager = kind().to(device, torch.float64)
    twin = copy.deepcopy(eager)
    fast = torch.compile(lambda *x: twin(kind.tensor(*x)), fullgraph=True, dynamic=True)
    for rows in 90, 120:
        given = scan(device, rows, 5)
        assert_close(
            step(twin, fast, *given), step(eager, lambda *x: eager(kind.tensor(*x)), *given)
        )


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize("autocast", [False, True])
@torch.inference_mode()
def test_inference(device, kind, autocast):
    network = kind().to(device).eval()
    fast, tolerance = compiled(network), 0.1 if autocast else 1e-4
    for rows in 90, 120:
        given = scan(device, rows, dtype=torch.float32)
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            results = [each(kind.tensor(*given)) for each in (fast, network)]
        assert_close(*results, atol=tolerance, rtol=tolerance)


def halves(kind):
    """An encoder, and a decoder that needs what that leaves in the tensor."""
    if kind is SpconvNet:
        return spconv.SparseConv3d(3, 4, 2, 2, indice_key=0), spconv.SparseInverseConv3d(4, 3, 2, 0)
    if kind is TorchSparseNet:
        return spnn.Conv3d(3, 4, 2, 2), spnn.Conv3d(4, 3, 2, 2, transposed=True)
    layers = ME.MinkowskiConvolution, ME.MinkowskiConvolutionTranspose
    return layers[0](3, 4, 2, 2, dimension=3), layers[1](4, 3, 2, 2, dimension=3)


def contents(x):
    if isinstance(x, spconv.SparseConvTensor):
        return x.features, x.indices, x.spatial_shape
    return x.F, x.C, x.tensor_stride if isinstance(x, ME.SparseTensor) else (x.s, x.spatial_range)


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize("which", ["encoder", "decoder", "both"])
def test_tensors_pass_between_graphs_and_eager_layers(device, kind, which):
    down, up = (layer.to(device, torch.float64) for layer in halves(kind))
    first = down if which == "decoder" else compiled(lambda x: down(x), 3)
    second = up if which == "encoder" else compiled(lambda x: up(x), 2)

    def tensor(feats, coords):
        x = kind.tensor(feats, coords)
        x.spatial_range = 3, *SHAPE
        return x

    for rows in 90, 120:
        given = scan(device, rows)
        x, y = tensor(*given), tensor(*given)
        assert_close(contents(second(first(x)) + x), contents(up(down(y)) + y))
        assert_close(contents(second(first(x))), contents(up(down(y))))
        with torch.no_grad():
            coarse = pickle.loads(pickle.dumps(down(x) if which == "decoder" else first(x)))
        assert_close(contents(coarse), contents(down(y)))


@pytest.mark.parametrize("kind", [SpconvNet, TorchSparseNet])
def test_an_edit_of_coordinates_is_seen_inside_a_graph_and_after_it(device, kind):
    layer = (spconv.SubMConv3d if kind is SpconvNet else spnn.Conv3d)(3, 3, 3).to(device).double()

    def edited(x):
        y = layer(x)
        contents(y)[1][:, 1] //= 2
        return layer(y)

    results = []
    for run in compiled(edited), edited:
        y = run(kind.tensor(*scan(device, 90)))
        first, coords = layer(y), contents(y)[1]
        coords[:, 2] //= 2
        results.append([contents(x)[0] for x in (y, first, layer(y))])
    assert_close(*results)


@pytest.mark.parametrize("kind", [SpconvNet, TorchSparseNet])
def test_assignments_inside_a_graph_count(device, kind):
    layer = halves(kind)[0].to(device).double()

    def assigned(x):
        if kind is SpconvNet:
            x.indices, x.spatial_shape = x.indices // 2, [8, 8, 8]
        else:
            x.F, x.C, x.s = 2 * x.F, x.C // 2, 2
        return layer(x)

    results = [run(kind.tensor(*scan(device, 90))) for run in (compiled(assigned), assigned)]
    assert_close(*map(contents, results))


def test_spconvs_tables(device):
    branches = spconv.ConcatTable().add(spconv.SubMConv3d(3, 3, 3)).add(spconv.Identity())
    layers = branches, spconv.AddTable(), spconv.SparseBatchNorm(3), branches, spconv.JoinTable()
    network = spconv.SparseSequential(*layers, spconv.ToDense()).to(device).double()
    runs = compiled(network), network
    assert_close(*(run(SpconvNet.tensor(*scan(device, 90))) for run in runs))


@pytest.mark.parametrize("dialect", ["1.4", "2.0"])
def test_the_earlier_dialects_of_torchsparse(device, dialect):
    compat.install(torchsparse=dialect)
    try:
        network, (feats, coords) = TorchSparseNet().to(device).double(), scan(device, 90)
        runs = compiled(network), network
        assert_close(*(run(network.tensor(feats, coords.roll(-1, 1))) for run in runs))
    finally:
        compat.uninstall()


def test_a_field_goes_to_cells_and_back(device):
    layer = ME.MinkowskiConvolution(3, 2, 3, dimension=3).to(device).double()

    def run(field):
        return layer(field.sparse()).slice(field).F

    fast = compiled(run)
    for rows in 90, 120:
        feats, coords = scan(device, rows, 7)
        assert_close(*(each(ME.TensorField(feats, coords.float())) for each in (fast, run)))


@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_what_a_graph_cannot_hold_runs_between_graphs(kind):
    network = kind().eval()
    runs = torch.compile(network, backend="aot_eager"), network
    given = network.example(300)
    results = [flattened(run(*copy.deepcopy(given)), "output") for run in runs]
    plain = [{name: getattr(x, "feats", x) for name, x in each.items()} for each in results]
    assert_close(*plain, atol=1e-4, rtol=1e-4)


def test_mistakes_raise_as_in_eager_mode(device):
    feats, coords = scan(device, 90)
    pool = ME.MinkowskiMaxPooling(2, 2, dimension=3)
    with pytest.raises(ValueError, match="needs one key"):
        compiled(lambda x: ME.cat(x, pool(x)).F)(ME.SparseTensor(feats, coords))
    down = halves(SpconvNet)[0].to(device).double()
    with pytest.raises(ValueError, match="outside the spatial_shape"):
        compiled(lambda x: down(x).features)(spconv.SparseConvTensor(feats, coords, [4] * 3, 3))
