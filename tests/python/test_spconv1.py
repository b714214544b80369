"""spconv 1's dialect against PyTorch's dense convolutions."""

import copy

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from voxlace.compat import spconv1 as spconv


def tensor(device):
    torch.manual_seed(0)
    indices = (torch.rand(2, 7, 9, 5) < 0.3).nonzero().int().to(device)
    feats = torch.randn(len(indices), 3).double().to(device)
    return spconv.SparseConvTensor(feats, indices, [7, 9, 5], 2)


def layer(kind, device, *args, **kwargs):
    return kind(*args, **kwargs).to(device, torch.float64)


def assert_matches(y, grid, weight):
    wanted = grid.movedim(1, -1)[y.indices.long().unbind(1)]
    assert_close(y.features, wanted)
    grads = (torch.autograd.grad(z.square().sum(), weight) for z in (y.features, wanted))
    assert_close(*grads)


@pytest.mark.parametrize("size", [(3, 3, 3), (1, 3, 5), (1, 1, 1)])
def test_weights_have_their_channels_last(device, size):
    x, conv = tensor(device), layer(spconv.SubMConv3d, device, 3, 4, size)
    assert conv.state_dict()["weight"].shape == (*size, 3, 4)
    grid = functional.conv3d(x.dense(), conv.weight.permute(4, 3, 0, 1, 2), conv.bias, 1, "same")
    assert_matches(conv(x), grid, conv.weight)


def test_strided_inverse_and_transposed_layers(device):
    x, stride = tensor(device), (2, 2, 1)
    down = layer(spconv.SparseConv3d, device, 3, 4, 3, stride, 1, indice_key="down")
    for _ in range(2):  # The second call finds the key that the first left on `x`.
        y = down(x)
        grid = functional.conv3d(
            x.dense(), down.weight.permute(4, 3, 0, 1, 2), down.bias, stride, 1
        )
        assert y.spatial_shape == [4, 5, 5]
        assert_matches(y, grid, down.weight)
    y.features = y.features.detach()
    for up in (
        layer(spconv.SparseInverseConv3d, device, 4, 2, 3, "down"),
        layer(spconv.SparseConvTranspose3d, device, 4, 2, 3, stride, 1),
    ):
        weight = up.weight.permute(3, 4, 0, 1, 2)
        grid = functional.conv_transpose3d(y.dense(), weight, up.bias, stride, 1)
        assert_matches(up(y), grid, up.weight)
        assert up(y).indices.equal(x.indices) == up.inverse


@pytest.mark.parametrize("size", [(3, 1, 3), (3, 3, 3)])
def test_a_known_key_lends_the_first_layers_kernel_shape(device, size):
    x = tensor(device)
    layer(spconv.SubMConv3d, device, 3, 4, (1, 3, 3), indice_key="shared")(x)
    conv = layer(spconv.SubMConv3d, device, 3, 4, size, indice_key="shared")
    weight = conv.weight.view(-1, 3, 4)[:9].view(1, 3, 3, 3, 4).permute(4, 3, 0, 1, 2)
    assert_matches(conv(x), functional.conv3d(x.dense(), weight, conv.bias, 1, "same"), conv.weight)


@pytest.mark.parametrize("training", [True, False])
def test_features_may_be_assigned_after_any_layer(device, training):
    x = tensor(device)
    parts = spconv.SubMConv3d(3, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.ReLU()
    net = spconv.SparseSequential(*parts).to(device, torch.float64).train(training)
    conv, norm, relu = copy.deepcopy(net)
    with torch.set_grad_enabled(training):
        y, by_hand = net(x), conv(x)
        y.features = 2 * y.features
        by_hand.features = 2 * relu(norm(by_hand.features))
    assert_close(y.dense(), by_hand.dense())
    assert x.features.shape[1] == 3


def test_what_spconv_1_would_get_wrong_is_refused(device):
    x = tensor(device)
    conv = layer(spconv.SubMConv3d, device, 3, 3, 3, indice_key="a")
    conv(x)
    with pytest.raises(ValueError, match=r"'a'.*cannot serve"):
        layer(spconv.SubMConv3d, device, 3, 3, (1, 3, 3), indice_key="a")(x)
    with pytest.raises(ValueError, match=r"'a'.*other indices"):
        conv(layer(spconv.SparseConv3d, device, 3, 3, 3, 2)(x))
    with pytest.raises(NotImplementedError, match="dilation"):
        spconv.SubMConv3d(3, 3, 3, dilation=2)
