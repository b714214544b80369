"""An accelerated network trains as its own code does: results, gradients and statistics."""

import copy
import random
import sys
from datetime import timedelta

import pytest
import torch
from test_accelerate import block, reasons
from test_accelerate_drop_ins import LIBRARIES, cells, spconv_halves
from test_export import Net, tensor, trained
from test_export_minkowski_torchsparse import MINKOWSKI
from torch import distributed, multiprocessing, nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import voxlace as vl
import voxlace.compat.minkowski as ME
import voxlace.compat.spconv.pytorch as sp
import voxlace.torch as vt


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def pair(network, device, dtype=torch.float64):
    plain = trained(network).to(device, dtype).train()
    return plain, vt.accelerate(copy.deepcopy(plain))


def wide(device, rows=200, requires_grad=False):
    x = tensor(device, rows=rows)
    return x.replace(x.feats.double().requires_grad_(requires_grad))


def features(y):
    names = [name for name in ("feats", "features") if hasattr(y, name)]
    return getattr(y, names[0]) if names else y


def outcome(network, make, loss=lambda y: features(y).sin().sum()):
    """One step of training. `make` gives the same input each time."""
    network.zero_grad()
    x = make()
    total = loss(network(x))
    total.backward()
    grads = {name: p.grad for name, p in network.named_parameters()}
    with torch.no_grad():
        for parameter in network.parameters():
            parameter -= 0 if parameter.grad is None else 1e-3 * parameter.grad
    return total, grads, network.state_dict(), getattr(features(x), "grad", None)


def check(plain, fast, make, *loss, is_graph=True, **tolerances):
    seed = int(torch.randint(1000, ()))
    results = [torch.manual_seed(seed) and outcome(net, make, *loss) for net in (fast, plain)]
    assert_close(*results, **tolerances)
    assert (reasons(fast)[""] is None) == is_graph, vt.explain(fast)


def generated(choose, depth):
    def layers(c_in):
        first = choose([vt.SubmConv3d, vt.Linear, vt.Conv3d])(c_in, 4, bias=choose([True, False]))
        norm = vt.BatchNorm(4, **choose([{}, {"affine": False}, {"track_running_stats": False}]))
        rest = [part for part in (norm, vt.ReLU(choose([True, False]))) if choose([0, 1, 1])]
        return choose([nn.Sequential, vt.Sequential])(first, *rest)

    if depth == 0:
        return nn.Sequential(vt.SubmConv3d(4, 4), layers(4))
    parts = layers(4), generated(choose, depth - 1), layers(8)
    parts += vt.Conv3d(4, 4, choose([2, 3]), 2), vt.ConvTranspose3d(4, 4)
    function = choose(
        [
            lambda x, a, inner, *_: vl.ops.relu(inner(a(x)) + x),
            lambda x, a, inner, *_: (y := inner(x)) + y + a(y),
            lambda x, a, inner, b, *_: b(vt.cat([inner(y := a(x)), y])),
            lambda x, a, inner, b, down, up: b(vt.cat([x, up(inner(down(a(x))), x)])),
            lambda x, a, inner, b, down, up: up(down(up(down(inner(x)), x)), x),
            lambda x, a, inner, *_: (a(x), inner(x))[1],
        ]
    )
    return Net(function, *parts)


@pytest.mark.parametrize("seed", range(30))
def test_a_generated_network_trains_the_same(device, seed):
    choose = random.Random(seed).choice
    plain, fast = pair(generated(choose, 3), device)
    for step in range(3):
        if step == 2:
            for mine, other in zip(fast.parameters(), plain.parameters(), strict=True):
                other.requires_grad = mine.requires_grad = choose([True, False])
        check(plain, fast, lambda step=step: wide(device, 300 + 99 * step, step > 0))
    with torch.no_grad():
        x = wide(device)
        assert_close(fast.eval()(x).feats, plain.eval()(x).feats)


def from_a_dict(scene, encoder, decoder):
    """The spatial shape follows the cells, so the graph must check them."""
    indices = scene["indices"]
    shape = (indices[:, 1:].max(0).values + 8).tolist()
    x = sp.SparseConvTensor(scene["feats"], indices, shape, indices[:, 0].max().item() + 1)
    return decoder(encoder(x)).features


@pytest.mark.parametrize("library", [*LIBRARIES, "residual", "from a dict"])
def test_the_drop_ins_train(device, library):
    def make():
        feats, coords = cells(device)
        if library == "from a dict":
            return {"feats": feats.double(), "indices": coords}
        return LIBRARIES.get(library, (None, ME.SparseTensor))[1](feats.double(), coords)

    others = {
        "residual": MINKOWSKI["u_net"],
        "from a dict": lambda: Net(from_a_dict, *spconv_halves()),
    }
    network = others[library]() if library in others else nn.Sequential(*LIBRARIES[library][0]())
    plain, fast = pair(network, device)
    for _ in range(2):
        check(plain, fast, make)


def test_autocast_gives_float32_gradients(device):
    residual = Net(lambda x, body: vl.ops.relu(body(x) + x), block())
    plain, fast = pair(nn.Sequential(block(), residual, vt.Linear(4, 2)), device, torch.float32)
    x, grads = tensor(device), []
    for network in fast, plain:
        with torch.autocast(device, torch.bfloat16):
            y = network(x).feats
        y.float().square().sum().backward()
        grads.append(torch.cat([p.grad.flatten() for p in network.parameters()]))
    assert reasons(fast) == {"": None} and grads[0].dtype is torch.float32
    assert (grads[0] - grads[1]).norm() < 0.03 * grads[1].norm()


def test_an_output_that_is_not_used_gives_no_gradient(device):
    network = Net(lambda x, a, b, c: (b(y := a(x)), c(y).feats, y), block(), block(), block())
    plain, fast = pair(network, device)
    for used in [0], [1], [2], [0, 1, 2]:
        check(
            plain,
            fast,
            lambda: wide(device),
            lambda ys, used=used: sum(features(ys[i]).sin().sum() for i in used),
        )
    check(plain, fast, lambda: wide(device), lambda ys: ys[1].relu_().sum())
    assert fast.parts[1][0].weight.grad is None


def test_calls_may_overlap_and_a_graph_may_be_kept(device):
    results = []
    x, other = wide(device), wide(device, 50)
    for network in pair(block(), device):
        loss = network(network(x)).feats.sin().sum() + network(other).feats.square().sum()
        loss.backward(retain_graph=True)
        loss.backward()
        results.append(([p.grad for p in network.parameters()], network.state_dict()))
        with pytest.raises(RuntimeError, match="a second time"):
            loss.backward()
        loss = network(x).feats.sum()
        network[3].weight.detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert_close(*results)
    assert reasons(network) == {"": None}


def test_the_backward_pass_keeps_the_weights_of_its_forward_pass(device):
    plain, fast = pair(block(), device)
    x = wide(device, requires_grad=True)
    wanted, loss = torch.autograd.grad(plain(x).feats.sum(), x.feats), fast(x).feats.sum()
    for parameter in fast.parameters():
        parameter.data = torch.zeros_like(parameter)
    assert_close(torch.autograd.grad(loss, x.feats), wanted)
    loss = fast(x).feats.sum()
    fast[3].weight.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="memory has moved"):
        loss.backward()


def test_a_gradient_has_gradients(device):
    results, x = [], wide(device, requires_grad=True)
    for network in pair(block(), device):
        sources = x.feats, *network.parameters()
        first = torch.autograd.grad(
            network(network(x)).feats.sin().sum(), sources, create_graph=True
        )
        second = torch.autograd.grad(sum(g.square().sum() for g in first), sources)
        results.append((first, second, copy.deepcopy(network.state_dict())))
    assert_close(*results)
    assert reasons(network) == {"": None}
    loss = network(x).feats.sum()
    network.eval()
    with pytest.raises(RuntimeError, match="needs it to be as it was"):
        torch.autograd.grad(loss, x.feats, create_graph=True)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, grad: -grad)


def without_gradient(x, a, b):
    with torch.no_grad():
        y = a(x)
    return b(y)


def with_a_hook(x, a, b):
    y = a(x)
    if y.feats.requires_grad:
        y.feats.register_hook(torch.neg)
    return b(y)


def on_features(function):
    return lambda x, a, b: b((y := a(x)).replace(function(y.feats)))


def checkpointed(is_reentrant):
    def forward(x, a, b):
        inner = lambda feats: b(x.replace(feats)).feats  # noqa: E731
        return checkpoint(inner, a(x).feats, use_reentrant=is_reentrant)

    return forward


EAGER = {
    "detach": (on_features(torch.Tensor.detach), "cuts a gradient off"),
    "data": (on_features(lambda feats: feats.data + feats), "cuts a gradient off"),
    "no_grad": (without_gradient, "cuts a gradient off"),
    "function": (on_features(Reversed.apply), "an autograd function"),
    "hook": (with_a_hook, "hook"),
    "checkpoint": (checkpointed(False), "a checkpoint"),
    "reentrant": (checkpointed(True), "a checkpoint"),
    "dropout": (on_features(nn.functional.dropout), "draws random numbers"),
    "gelu": (on_features(nn.functional.gelu), "has no derivative"),
    "scale": (on_features(lambda feats: 2 * feats), "has no derivative"),
    "sine": (on_features(torch.sin), "has no derivative"),
    "a parameter": (lambda x, a, b: b(x.replace(x.feats + a[3].weight[0, 0])), "part of a tensor"),
    "a norm twice": (lambda x, a, b: b(a(a(x))), "running statistics twice"),
}


@pytest.mark.parametrize("name", EAGER)
def test_what_has_no_derivative_in_a_graph_runs_eagerly(device, name):
    function, reason = EAGER[name]
    plain, fast = pair(Net(function, block(), block()), device)
    for _ in range(4):
        check(plain, fast, lambda: wide(device), is_graph=False)
    found = reasons(fast)
    assert reason in found[""] and None in found.values()


def test_a_norm_in_evaluation_mode_and_later_hooks_are_seen(device):
    plain, fast = pair(nn.Sequential(block(), block()), device)
    check(plain, fast, lambda: wide(device))
    for network in plain, fast:
        network[1][1].eval()
    check(plain, fast, lambda: wide(device), is_graph=False)
    for network in plain, fast:
        network.train()[0][0].weight.register_hook(torch.neg)
    check(plain, fast, lambda: wide(device))
    fast[0][2].register_full_backward_hook(lambda *_: None)
    with torch.no_grad():
        fast.eval()(wide(device))
    assert reasons(fast)[""] is None
    with pytest.warns(UserWarning, match="backward hooks"):
        fast.train()(wide(device))
    assert reasons(fast)[""] == "0.2 has a hook"


def in_two_processes(rank, store):
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", f"file://{store}", timedelta(seconds=60), world_size=2, rank=rank
    )
    for is_synced in False, True:
        torch.manual_seed(0)
        body = nn.Sequential(vt.SubmConv3d(4, 4), vt.ReLU(), vt.SubmConv3d(4, 4))
        network = nn.Sequential(block(), body)
        if is_synced:
            network = vt.SyncBatchNorm.convert_sync_batchnorm(network)
        plain, fast = pair(network, "cpu")
        wrapped = [nn.parallel.DistributedDataParallel(each) for each in (fast, plain)]
        for step in range(4):
            seed = 2 * step + rank
            make = lambda seed=seed: torch.manual_seed(seed) and wide("cpu")  # noqa: E731
            assert_close(*(outcome(each, make) for each in wrapped))
        assert reasons(fast)["1" if is_synced else ""] is None
    distributed.destroy_process_group()


def test_two_processes_share_gradients_and_statistics(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    multiprocessing.spawn(in_two_processes, (tmp_path / "store",), nprocs=2)


def test_a_branch_that_fails_leaves_the_statistics_alone(device):
    def branching(x, a, down, b):
        y = down(a(x))
        return b(y) if len(y.feats) > 60 else y

    plain, fast = pair(Net(branching, block(), vt.Conv3d(4, 4, 2, 2), block()), device)
    for rows in 400, 30, 400, 30:
        check(plain, fast, lambda rows=rows: wide(device, rows))
    with pytest.raises(ValueError, match="more than 1 value"):
        fast(wide(device, 1))
