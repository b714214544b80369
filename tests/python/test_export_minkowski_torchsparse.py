"""Networks of MinkowskiEngine's and TorchSparse's layers become model files."""

import pytest
import torch
from test_export import Net, trained
from torch import nn
from torch.testing import assert_close

import voxlace as vl
import voxlace.compat.minkowski as ME
import voxlace.torch as vt
from voxlace import compat
from voxlace.compat import torchsparse
from voxlace.compat.minkowski.modules.resnet_block import BasicBlock
from voxlace.compat.minkowski.modules.senet_block import SEBasicBlock
from voxlace.compat.torchsparse import nn as spnn


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    yield tmp_path / "net.safetensors"
    compat.uninstall()


class UNet(nn.Module):
    """Two levels down and up again, with skips."""

    def __init__(self, conv, block, cat):
        super().__init__()
        self.stem, self.head, self.cat = conv(3, 4, 3, 1), conv(4, 2, 1, 1), cat
        self.downs = nn.ModuleList(nn.Sequential(conv(4, 4, k, 2), block()) for k in (2, 3))
        self.ups = nn.ModuleList(conv(4, 4, k, 2, transposed=True) for k in (3, 2))
        self.fuses = nn.ModuleList(nn.Sequential(conv(8, 4, 1, 1), block()) for _ in range(2))

    def forward(self, x):
        skips = [self.stem(x)]
        for down in self.downs:
            skips.append(down(skips[-1]))
        x = skips.pop()
        for up, fuse in zip(self.ups, self.fuses, strict=True):
            x = fuse(self.cat([up(x), skips.pop()]))
        return self.head(x)


def minkowski_conv(*shape, transposed=False):
    kind = ME.MinkowskiConvolutionTranspose if transposed else ME.MinkowskiConvolution
    return kind(*shape, bias=True, dimension=3)


def torchsparse_block():
    branch = nn.Sequential(spnn.Conv3d(4, 4, 3), spnn.BatchNorm(4))
    return Net(lambda x, branch, relu: relu(branch(x) + x), branch, spnn.ReLU(True))


def grown_and_pruned(x, down, grow, score, prune):
    children = grow(down(x))
    return prune(children, (score(children).F > 0).squeeze()) + x


def through_a_field(x, conv):
    field = ME.TensorField(x.F, torch.cat([x.C[:, :1], x.C[:, 1:] / 2.5], 1))
    y = conv(field.sparse())
    return x._like(y.slice(field).F + y.interpolate(field).F)


MINKOWSKI = {
    "u_net": lambda: UNet(minkowski_conv, lambda: BasicBlock(4, 4, dimension=3), ME.cat),
    "classifier": lambda: nn.Sequential(
        ME.MinkowskiConvolution(3, 4, (3, 2, 1), 2, expand_coordinates=True, dimension=3),
        ME.MinkowskiSyncBatchNorm(4),
        SEBasicBlock(4, 4, reduction=2),
        ME.MinkowskiChannelwiseConvolution(4, 3, dilation=2, bias=True, dimension=3),
        ME.MinkowskiMaxPooling(3, 3, dimension=3),
        ME.MinkowskiPoolingTranspose(3, 3, dimension=3),
        ME.MinkowskiGlobalAvgPooling(),
        ME.MinkowskiConvolution(4, 4, 1, dimension=3),
        ME.MinkowskiLinear(4, 2),
    ),
    "instance norm": lambda: nn.Sequential(minkowski_conv(3, 4, 3, 1), ME.MinkowskiInstanceNorm(4)),
    "field": lambda: Net(through_a_field, minkowski_conv(3, 4, 3, 1)),
    "generative": lambda: Net(
        grown_and_pruned,
        minkowski_conv(3, 4, 2, 2),
        ME.MinkowskiGenerativeConvolutionTranspose(4, 3, 2, 2, dimension=3),
        minkowski_conv(3, 1, 1),
        ME.MinkowskiPruning(),
    ),
}


def check_export(network, path, device, as_input, lowest):
    """On more batch items and a wider extent than the example that export makes for itself."""
    vt.export(trained(network).eval(), path)
    coords = torch.randint(lowest, lowest + 8, (300, 4))
    coords[:, 0] = coords[:, 0] % 3 * 2
    coords[:50, 1:] += 70
    coords = coords.unique(dim=0).to(device, torch.int32)
    feats = torch.randn(len(coords), 3, device=device)
    found = vl.load(path)(vl.SparseTensor(coords, feats))
    expected = network.to(device)(as_input(feats, coords))._to_voxlace()
    if isinstance(expected, vl.SparseTensor):
        assert torch.equal(found.coords, expected.coords)
        found, expected = found.feats, expected.feats
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", MINKOWSKI)
def test_minkowski_networks(name, path, device):
    check_export(MINKOWSKI[name](), path, device, ME.SparseTensor, lowest=-4)


@pytest.mark.parametrize("mode", ["hashmap_on_the_fly", "hashmap", "1.4"])
def test_torchsparse_networks(mode, path, device):
    is_old = mode == "1.4"
    compat.install("1.4" if is_old else "2.1", only=[])

    def conv(in_channels, out_channels, size, stride, transposed=False):
        size = 2 if is_old and stride == 2 else size
        options = {"bias": True, "transposed": transposed, "config": {"kmap_mode": mode}}
        return spnn.Conv3d(in_channels, out_channels, size, stride, **options)

    def as_input(feats, coords):
        return torchsparse.SparseTensor(feats, coords.roll(-1 if is_old else 0, 1))

    check_export(UNet(conv, torchsparse_block, torchsparse.cat), path, device, as_input, lowest=0)


def test_negative_cells_keep_their_parents_in_the_file(path):
    compat.install("2.1", only=[])
    layer = spnn.Conv3d(3, 4, 3, 2, config={"kmap_mode": "hashmap"})
    vt.export(layer, path)
    coords, feats = torch.tensor([[0, 2, -5, 2]], dtype=torch.int32), torch.ones(1, 3)
    expected = layer(torchsparse.SparseTensor(feats, coords))
    actual = vl.load(path)(vl.SparseTensor(coords, feats))
    assert [0, 1, -3, 1] in actual.coords.tolist()
    assert actual.coords.tolist() == expected.coords.tolist()
    torch.testing.assert_close(actual.feats, expected.feats.detach())


def test_cells_may_depend_on_the_lowest_input(path, device):
    compat.install("1.4", only=[])

    def as_input(feats, coords):
        return torchsparse.SparseTensor(feats, coords.roll(-1, 1))

    check_export(spnn.Conv3d(3, 4, 3, 2), path, device, as_input, lowest=-5)
