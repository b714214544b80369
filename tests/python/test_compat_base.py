"""What the drop-ins share: duplicate rows, coordinates that are edited in place, and weights."""

import contextlib
import copy
import gc
import weakref
from functools import partial
from operator import attrgetter

import pytest
import torch

from voxlace._kernel import make_request
from voxlace.compat import _coordinates, minkowski, torchsparse
from voxlace.compat._coordinates import CELLS, Coordinates
from voxlace.compat._multiset import Multiset
from voxlace.compat.spconv import pytorch as spconv
from voxlace.compat.torchsparse import nn as spnn
from voxlace.torch._fusion import NO_LAYER
from voxlace.torch._unread import read

ALONG_X = make_request("submanifold", (3, 1), 1, 0, 1, None)
HALVE_X = make_request("forward", (2, 1), (2, 1), 0, 1, None)


def line(xs, device):
    return torch.tensor([[0, x, 0] for x in xs], dtype=torch.int32, device=device)


def convolve(link, feats, weight, bias=None):
    return read(link.convolve(NO_LAYER, feats, weight, bias))


def column(values, device):
    return torch.tensor(values, dtype=torch.float64, device=device)[:, None]


def test_a_copy_reads_itself_and_neighbours_read_the_lowest_row(device):
    multiset = Multiset.read(line([1, 0, 1, 2], device))
    feats, weight = column([1, 2, 3, 4], device), column([100, 1, 10], device)[:, None]
    out = convolve(multiset.link(ALONG_X), feats, weight)
    assert out.flatten().tolist() == [241, 12, 243, 104]


def test_copies_count_once_going_down_and_all_get_the_way_back(device):
    link = Multiset.read(line([1, 0, 1, 2], device)).link(HALVE_X)
    weight = column([1, 10], device)[:, None]
    down = convolve(link, column([1, 2, 3, 4], device), weight)
    assert down.flatten().tolist() == [12, 4]
    assert convolve(link.T, down, weight).flatten().tolist() == [120, 12, 120, 4]
    assert link.pool(column([1, 2, 3, 4], device), "sum").flatten().tolist() == [3, 4]


def test_gradients_pass_through_copies(device):
    link = Multiset.read(line([1, 0, 1, 2, 1], device)).link(ALONG_X)
    operands = [
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in ((5, 2), (3, 2, 3), (3,))
    ]
    assert torch.autograd.gradcheck(partial(convolve, link), operands)


def test_a_fault_other_than_a_duplicate_is_raised(device):
    with pytest.raises(ValueError, match="row 1 has a negative batch index"):
        Multiset.read(torch.tensor([[0, 0, 0], [-1, 0, 0]], device=device))


@pytest.mark.parametrize("out_channels", [1, 3, 33])
def test_one_tap_gives_a_row_the_same_bits_anywhere(device, out_channels):
    coords, order = line([*range(100), 7], device), torch.randperm(101)
    feats, weight = torch.randn(101, 64, device=device), torch.randn(64, out_channels).to(device)
    out = convolve(Multiset.read(coords).one_tap(feats), feats, weight[None])
    torch.testing.assert_close(out, feats @ weight, atol=1e-4, rtol=1e-4)
    assert torch.equal(
        convolve(Multiset.read(coords[order]).one_tap(feats), feats[order], weight[None]),
        out[order],
    )


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("holder", ["given", "kept", "new"])
def test_an_edit_in_place_is_noticed(device, mode, holder):
    with mode():
        coordinates = Coordinates(line([0, 1, 2], device), CELLS)
        multiset = coordinates.multiset()
        if holder != "given":
            coordinates = (
                coordinates.kept() if holder == "kept" else Coordinates.of(multiset, CELLS)
            )
        assert coordinates.tensor[:, 1].tolist() == [0, 1, 2]
        assert coordinates.multiset() is multiset
        coordinates.tensor[:, 1:] *= 2
        assert coordinates.multiset().coords()[:, 1].tolist() == [0, 2, 4]
        assert coordinates.multiset() is coordinates.multiset()


def test_an_edit_through_numpy_is_noticed():
    given = Coordinates(line([0, 1, 2], "cpu"), CELLS)
    given.multiset()
    for coordinates in (given.kept(), given):
        coordinates.tensor.numpy()[:, 1] += 5
        assert torch.equal(coordinates.multiset().coords(), coordinates.tensor)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Gives the CPU a GPU's rule, and lists the comparisons, for each of which a GPU waits."""
    waits, compare = [], Coordinates._is_unedited
    monkeypatch.setattr(_coordinates, "is_always_compared", torch.Tensor.is_inference)
    monkeypatch.setattr(Coordinates, "_is_unedited", lambda *x: waits.append(1) or compare(*x))
    return waits


def library_of(name, device):
    """A tensor, its maker, the getters of its two parts, and layers that go down and up."""
    torch.manual_seed(0)
    if name == "spconv":
        make = partial(spconv.SparseConvTensor, spatial_shape=[16] * 3, batch_size=1)
        layers = spconv.SparseSequential(
            spconv.SubMConv3d(1, 1, 3, indice_key="fine"),
            spconv.SparseConv3d(1, 1, 2, 2, indice_key="down"),
            spconv.SparseInverseConv3d(1, 1, 2, indice_key="down"),
            spconv.SubMConv3d(1, 1, 3, indice_key="fine"),
        )
    else:
        make = torchsparse.SparseTensor
        layers = torch.nn.Sequential(
            spnn.Conv3d(1, 1, 3),
            spnn.Conv3d(1, 1, 2, 2),
            spnn.Conv3d(1, 1, 2, 2, transposed=True),
            spnn.Conv3d(1, 1, 3),
        )
    cells = torch.tensor([[0, x, 0, 0] for x in range(4)], dtype=torch.int32, device=device)
    x = make(column([1, 2, 3, 4], device), cells)
    names = ("features", "indices") if name == "spconv" else ("F", "C")
    return x, make, *map(attrgetter, names), layers.to(device, torch.float64)


@pytest.mark.parametrize("name", ["spconv", "torchsparse"])
@pytest.mark.parametrize("edited", ["input", "output"])
@pytest.mark.parametrize("alias", [attrgetter("data"), torch.from_dlpack], ids=["data", "dlpack"])
def test_an_edit_that_no_version_counts_is_noticed(device, as_on_a_gpu, name, edited, alias):
    x, make, feats_of, coords_of, layers = library_of(name, device)
    y = layers[0](x)
    x = x if edited == "input" else y
    alias(coords_of(x))[:, 1] *= 2
    expected = layers[3](make(feats_of(x), coords_of(x).clone()))
    assert torch.equal(feats_of(layers[3](x)), feats_of(expected))


@pytest.mark.parametrize("name", ["spconv", "torchsparse"])
def test_layers_wait_to_compare_only_after_coordinates_are_fetched(device, as_on_a_gpu, name):
    x, _, _, coords_of, layers = library_of(name, device)
    y = layers(x)
    layers[0](x)
    assert not as_on_a_gpu
    multiset = y._coordinates.multiset()
    coords_of(y)
    assert layers[3](layers[0](y))._coordinates.multiset() is multiset
    assert len(as_on_a_gpu) == 1


def test_a_copy_has_the_rows_and_its_own_tensor(device):
    coordinates = Coordinates.of(Multiset.read(line([3, 1, 3], device)), CELLS)
    copy.deepcopy(coordinates).tensor.zero_()
    assert copy.deepcopy(coordinates).multiset().coords()[:, 1].tolist() == [3, 1, 3]


def test_relations_are_freed_without_the_garbage_collector(device):
    gc.disable()
    try:
        link = Multiset.read(line([0, 1, 1], device)).link(ALONG_X).T
        watched = [weakref.ref(part) for part in (link.relation._pair, link.source.manager)]
        assert all(part() is not None for part in watched)
        del link
        assert [part() for part in watched] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "make",
    [
        lambda: spconv.SubMConv3d(0, 4, 3),
        lambda: minkowski.MinkowskiConvolution(0, 4, 3, dimension=3),
        lambda: minkowski.MinkowskiConvolutionTranspose(4, 0, 2, 2, dimension=3),
        lambda: minkowski.MinkowskiChannelwiseConvolution(0, 3, dimension=3),
        lambda: spnn.Conv3d(0, 4),
        lambda: spnn.ToBEVConvolution(0, 4, 2),
    ],
)
def test_a_layer_without_channels_says_so(make):
    with pytest.raises(ValueError, match="needs at least one channel"):
        make()
