"""Frozen copies, against the networks that they were made from."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from test_torch_layers import randomized, unpadded, x  # noqa: F401
from torch import nn
from torch.testing import assert_close
from torch.utils import dlpack
from torch.utils._python_dispatch import TorchDispatchMode

import voxlace as vl
import voxlace.torch as vt

# ruff: noqa: F811


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            *(vt.Conv3d(4, 6, 2, 2), vt.BatchNorm(6), vt.ReLU()),
            *(vt.SubmConv3d(6, 6, bias=False, groups=2), vt.BatchNorm(6, affine=False), vt.ReLU()),
            *(vt.SubmConv3d(6, 6), vt.BatchNorm(6, track_running_stats=False)),
            *(vt.Linear(6, 5), vt.BatchNorm(5), vt.ReLU(), vt.Linear(5, 6, bias=False)),
        )
        self.up = vt.ConvTranspose3d(6, 4)

    def forward(self, x):
        return self.up(self.down(x), x) + x


def test_a_frozen_network_is_the_network_as_it_was(x):
    network = randomized(Network(), x)
    network.down[0].weight.data -= 1
    frozen = vt.freeze(network)
    assert network.training and not frozen.training
    expected = network.eval()(x).feats
    network.up.weight.data.zero_()
    for _ in "before packing", "after":
        for twin in pickle.loads(pickle.dumps(frozen)), frozen:
            assert_close(twin(x).feats, expected)
    narrow = x.replace(x.feats.float())
    assert_close(frozen.float()(narrow).feats, expected.float(), atol=1e-3, rtol=1e-4)


def test_a_frozen_network_follows_autocast_and_passes_gradients(x):
    network = nn.Sequential(vt.SubmConv3d(4, 3), vt.BatchNorm(3), vt.ReLU()).to(x.feats.device)
    frozen, x = vt.freeze(network.eval()), x.replace(x.feats.float())
    with torch.autocast(x.feats.device.type, torch.bfloat16):
        assert_close(frozen(x).feats, network(x).feats, atol=0.02, rtol=0.02)
    x.feats.requires_grad_()
    assert_close(*(torch.autograd.grad(run(x).feats.sum(), x.feats) for run in (frozen, network)))


def test_a_frozen_block_is_one_kernel_whose_weight_is_packed_once(x, packings):
    frozen = vt.freeze(
        randomized(nn.Sequential(vt.SubmConv3d(4, 3), vt.BatchNorm(3), vt.ReLU()), x)
    )
    first = frozen.float().double()(input=x).feats
    norms = vl._core.count_lone_norms()
    packings.clear()
    assert torch.equal(frozen(x).feats, first) and not packings
    assert vl._core.count_lone_norms() == norms


def test_a_frozen_network_has_the_state_of_the_network(x, tmp_path):
    network, other = (randomized(Network(), x).eval() for _ in range(2))
    with torch.inference_mode():
        frozen = vt.freeze(network)
        frozen(x)
    torch.save(frozen.state_dict(), tmp_path / "state.pt")
    assert_close(torch.load(tmp_path / "state.pt", weights_only=True), network.state_dict())
    frozen.load_state_dict(other.state_dict())
    assert_close(frozen(x).feats, other(x).feats)
    assert_close(copy.deepcopy(frozen)(x).feats, other(x).feats)


@pytest.mark.parametrize("trained", [0, 1], ids=["convolution", "norm"])
def test_a_frozen_network_follows_a_fused_optimiser(x, trained):
    network = randomized(nn.Sequential(vt.SubmConv3d(4, 3), vt.BatchNorm(3)), x).eval()
    frozen = vt.freeze(network)
    frozen(x)
    optimiser = torch.optim.Adam(frozen[trained].requires_grad_().parameters(), 0.1, fused=True)
    frozen(x).feats.square().sum().backward()
    with torch.no_grad():
        frozen(x)
        optimiser.step()
        network.load_state_dict(frozen.state_dict())
        assert_close(frozen(x).feats, network(x).feats)


def test_a_frozen_network_follows_a_later_patch_of_a_class(x, monkeypatch):
    network = randomized(Network(), x).eval()
    frozen = vt.freeze(network)
    frozen(x)
    monkeypatch.setattr(vt.ReLU, "forward", lambda _, y: y)
    assert_close(frozen(x).feats, network(x).feats)


def test_freezing_leaves_hooked_layers_alone(x):
    network = randomized(Network(), x).eval()
    network.down[1].register_forward_hook(lambda _, __, out: out.replace(-out.feats))
    assert_close(vt.freeze(network)(x).feats, network(x).feats)


@pytest.mark.parametrize("bias", [False, True])
def test_a_frozen_linear_block_follows_its_statistics(x, bias):
    x = unpadded(x)
    network = nn.Sequential(vt.Linear(x.channels, 5, bias=bias), vt.BatchNorm(5), vt.ReLU())
    network.to(x.feats)(x)  # This moves the norm's statistics.
    frozen = vt.freeze(network.eval())
    torch.testing.assert_close(frozen(x).feats, network(x).feats)
    for each in network, frozen:
        each[1].running_mean.sub_(1)
    torch.testing.assert_close(frozen(x).feats, network(x).feats)
    assert frozen[1].weight._copies and (frozen[0].weight._copies or x.feats.is_cuda)


@pytest.fixture
def packings(monkeypatch):
    """The calls of C++ that pack a weight or find a norm's factors."""
    calls = []

    def listed(plain):
        def call(*given):
            is_packed = plain.__name__ == "run_norm" or vl._core.PackedWeight in map(type, given)
            if not is_packed or tuple in map(type, given):
                calls.append(plain)
            return plain(*given)

        return call

    for name in "pack_weight", "norm_factors", "run_layer", "run_norm":
        monkeypatch.setattr(vl._core, name, listed(getattr(vl._core, name)))
    return calls


def block_and_copy(x, groups=1):
    layers = vt.SubmConv3d(4, 4, groups=groups), vt.BatchNorm(4), vt.ReLU()
    network = randomized(nn.Sequential(*layers), x).eval()
    return network, vt.freeze(network)


LOANS = {
    "numpy": lambda w: w.numpy(),
    "numpy of a detached tensor": lambda w: w.detach().numpy(),
    "numpy of a view": lambda w: np.asarray(w.view(-1)),
    "dlpack": torch.from_dlpack,
    "dlpack capsule": lambda w: dlpack.from_dlpack(dlpack.to_dlpack(w)),
    "storage": lambda w: w.new_empty(0).set_(w.untyped_storage()),
}


@pytest.mark.parametrize("loan", LOANS)
@pytest.mark.parametrize("name", ["0.weight", "0.bias", "1.weight", "1.running_var"])
@torch.no_grad()
def test_a_write_to_lent_memory_is_seen(x, loan, name, packings):
    if "numpy" in loan and x.feats.is_cuda:
        pytest.skip("NumPy has no arrays on a GPU")
    network, frozen = block_and_copy(x)
    plain, own = (each.state_dict(keep_vars=True)[name] for each in (network, frozen))
    frozen(x)
    LOANS[loan](own)[...] = 0.25
    plain.fill_(0.25)
    assert_close(frozen(x).feats, network(x).feats)

    kept = LOANS[loan](own)
    for value in 2, 3:
        frozen(x)
        kept[...] = value
        plain.fill_(value)
        assert_close(frozen(x).feats, network(x).feats)

    del kept
    frozen(x)
    expected = network(x).feats
    packings.clear()
    assert_close(frozen(x).feats, expected)
    assert not packings, "memory that has come back is packed once again"


@torch.no_grad()
def test_a_weight_on_memory_that_is_not_its_own_is_never_cached():
    x = vl.SparseTensor(torch.zeros(1, 4, dtype=torch.int32), torch.ones(1, 1))
    frozen, values = vt.freeze(vt.Conv3d(1, 1, 1, bias=False)), np.ones((1, 1, 1), np.float32)
    frozen.weight.data = torch.from_numpy(values)
    for values[0] in 2, 3:
        assert frozen(x).feats.item() == values.item()


@torch.no_grad()
def test_layers_that_share_a_weight_all_see_a_write(x, packings):
    conv = vt.SubmConv3d(4, 4)
    network = randomized(nn.Sequential(conv, vt.BatchNorm(4), conv, vt.BatchNorm(4)), x).eval()
    frozen = vt.freeze(network)
    frozen(x)
    for each in network, frozen:
        torch.from_dlpack(each[0].weight.detach()).mul_(2)
    assert_close(frozen(x).feats, network(x).feats)
    packings.clear()
    frozen(x)
    assert not packings


@pytest.mark.parametrize("groups", [2, 4])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float16, 2e-3)])
@torch.no_grad()
def test_a_frozen_grouped_block_follows_a_change_of_type(x, groups, dtype, tolerance):
    network, frozen = block_and_copy(x, groups)
    expected = network(x).feats
    out = frozen.to(dtype)(x.replace(x.feats.to(dtype))).feats
    assert out.dtype == dtype and (out - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("freezes", [False, True])
@torch.no_grad()
def test_a_dispatch_mode_sees_each_layer(x, freezes, packings):
    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), named=None):
            seen.append(function.__name__)
            return function(*arguments, **named or {})

    seen, x = [], unpadded(x)
    network = vt.Sequential(*block_and_copy(x)[freezes])
    with Listing():
        network(x)
    steps = [name for name in ("convolve", "batch_norm", "relu") if any(name in op for op in seen)]
    assert len(steps) == 3 and not packings


def test_a_frozen_weight_goes_without_the_garbage_collector(x):
    frozen = block_and_copy(x)[1]
    frozen(x)
    watched = weakref.ref(frozen[0].weight)
    gc.collect()
    gc.disable()
    try:
        del frozen
        assert watched() is None
    finally:
        gc.enable()


@torch.no_grad()
def test_a_result_and_a_frozen_copy_outlast_a_change_of_back_end():
    x = vl.SparseTensor(torch.eye(4).int(), torch.randn(4, 4))
    stem, head, relu = vt.SubmConv3d(4, 4), vt.SubmConv3d(4, 4), vt.ReLU()
    body = nn.Sequential(vt.SubmConv3d(4, 4), vt.BatchNorm(4)).eval()
    with vl.backend("reference"):
        for _ in range(3):
            start = stem(x)
            put_off = relu(body(start) + start)
            expected = head(relu(body(start) + start)).feats
    assert_close(head(put_off).feats, expected)

    frozen = vt.freeze(head)
    expected = frozen(x).feats
    with vl.backend("reference"):
        assert_close(frozen(x).feats, expected)
