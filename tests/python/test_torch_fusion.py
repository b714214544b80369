"""Layers that fuse as they are called, natively and in the drop-ins."""

import copy
import gc
import pickle
import random
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from targets import random_cells
from test_compile import IS_ONE_GRAPH
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import voxlace as vl
import voxlace.compat.minkowski as ME
import voxlace.compat.spconv.pytorch as spconv
import voxlace.torch as vt
from voxlace.compat import torchsparse
from voxlace.compat.torchsparse import nn as spnn

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]


class Native:
    conv, norm, relu, sequential = vt.SubmConv3d, vt.BatchNorm, vt.ReLU, vt.Sequential
    tensor = vl.SparseTensor

    def feats(x):
        return x.feats

    def like(x, feats):
        return x.replace(feats)


class Minkowski:
    norm, relu, sequential = ME.MinkowskiBatchNorm, ME.MinkowskiReLU, nn.Sequential

    def conv(*sizes, bias):
        return ME.MinkowskiConvolution(*sizes, bias=bias, dimension=3)

    def tensor(coords, feats):
        return ME.SparseTensor(feats, coords)

    def feats(x):
        return x.F

    def like(x, feats):
        return ME.SparseTensor(feats, None, 1, x.coordinate_map_key, x.coordinate_manager)


class TorchSparse:
    conv, norm, relu, sequential = spnn.Conv3d, spnn.BatchNorm, spnn.ReLU, nn.Sequential
    feats = Native.feats

    def tensor(coords, feats):
        return torchsparse.SparseTensor(feats, coords)

    def like(x, feats):
        return spnn.utils.fapply(x, lambda _: feats)


class Spconv:
    conv, norm, relu = spconv.SubMConv3d, nn.BatchNorm1d, nn.ReLU
    sequential, like = spconv.SparseSequential, spconv.SparseConvTensor.replace_feature

    def tensor(coords, feats):
        return spconv.SparseConvTensor(feats, coords, [32] * 3, 3)

    def feats(x):
        return x.features


DEFERRING = [Native, Minkowski, TorchSparse]
ALL = [*DEFERRING, Spconv]


def scene(kit, device, dtype=torch.float32, channels=8):
    cells = random_cells(np.random.default_rng(0), 150, extent=6)
    coords = torch.tensor(cells - cells.min(0), device=device).int()
    feats = torch.randn(len(coords), channels, generator=torch.Generator().manual_seed(0))
    return kit.tensor(coords, feats.to(device, dtype))


@torch.no_grad()
def randomized(network):
    for name, values in network.state_dict().items():
        if "running_mean" in name or "bias" in name:
            values.uniform_(-0.2, 0.2)
        elif values.dim() == 1:
            values.uniform_(0.5, 1.5)
    return network


def inner_norms(network):
    return [x for x in network.modules() if isinstance(x, nn.BatchNorm1d)]


class Residual(nn.Module):
    """Written as users write it, with no container."""

    def __init__(self, kit, inplace=True):
        super().__init__()
        self.convs = nn.ModuleList(kit.conv(8, 8, size, bias=size == 1) for size in (3, 1, 3))
        self.norms = nn.ModuleList(kit.norm(8) for _ in range(3))
        self.relu = kit.relu(inplace)
        randomized(self)

    def forward(self, x):
        x = self.relu(self.norms[0](self.convs[0](x)))
        out = self.relu(self.norms[1](self.convs[1](x)))
        out = self.norms[2](self.convs[2](out))
        out += x
        return self.relu(out)


def blocks(kit, inplace=True):
    if kit is not Spconv:
        return kit.sequential(Residual(kit, inplace), Residual(kit, inplace))
    conv, norm, relu = kit.conv, kit.norm, lambda: kit.relu(inplace)
    return randomized(
        kit.sequential(
            *(conv(8, 8, 3, bias=False), norm(8), relu(), conv(8, 8, 1), norm(8)),
            *(norm(8), relu(), spconv.SparseConv3d(8, 8, 3, 2), norm(8), relu()),
        )
    )


class Program:
    """Random steps on random earlier values, which favour the order that fuses."""

    def __init__(self, kit, seed, channels):
        self.kit, self.steps, self.layers = kit, [], nn.ModuleList()
        draw, kind = random.Random(seed), "relu"
        after = {"relu": ["conv"], "conv": ["norm"], "norm": ["add", "iadd", "relu"]}
        for place in range(1, 25):
            usual = draw.random() < 0.85
            kind = draw.choice(after.get(kind, ["relu"]) if usual else [*after, "add", "iadd"])
            source = place - 1 if draw.random() < 0.9 else draw.randrange(place)
            self.steps.append((kind, source, draw.randrange(place)))
            self.layers.append(
                kit.conv(channels, channels, draw.choice([1, 3]), bias=draw.random() < 0.5)
                if kind == "conv"
                else kit.norm(channels)
                if kind == "norm"
                else kit.relu(draw.random() < 0.5)
            )
        randomized(self.layers).eval()

    def run(self, x, meddling=None, reads_all=False):
        """The last value and, if anything meddled, all of them."""
        values, held, draw = [x], [self.kit.feats(x)], random.Random(meddling)
        for (kind, source, other), layer in zip(self.steps, self.layers, strict=True):
            y = values[source]
            if kind == "iadd":
                y += values[other]
            else:
                y = y + values[other] if kind == "add" else layer(y)
            values.append(y)
            if reads_all:
                self.kit.feats(y)
            if meddling is not None and draw.random() < 0.25:
                self.meddle(draw, values, held, layer)
        return [self.kit.feats(y) for y in (values if meddling is not None else values[-1:])]

    def meddle(self, draw, values, held, layer):
        how = draw.randrange(4)
        if how < 2:
            held.append(self.kit.feats(draw.choice(values[-4:])))
        if how in (1, 2):
            held[-1].data.mul_(0.5)  # PyTorch records no such write.
        if how == 3:
            for state in layer.state_dict().values():
                state.data.add_(state.dtype.is_floating_point * 0.125 or 1)


@pytest.mark.parametrize("kit", DEFERRING)
@pytest.mark.parametrize("seed", range(12))
@torch.no_grad()
def test_fused_steps_give_the_bits_of_separate_ones_whatever_comes_between(device, kit, seed):
    torch.manual_seed(seed)
    dtype, channels = DTYPES[seed % 4], (3, 16, 21)[seed % 3]
    program = Program(kit, seed, channels)
    program.layers.to(device, dtype)
    for meddling in range(4):
        fused, apart = copy.deepcopy(program), copy.deepcopy(program)
        for each in None, None, meddling, meddling, None:
            x, y = (scene(kit, device, dtype, channels) for _ in range(2))
            expected = apart.run(y, each, True)
            assert_close(fused.run(x, each), expected, rtol=0, atol=0)
    assert expected[0].any()


@pytest.fixture
def kernels(monkeypatch):
    """The names of PyTorch's steps that visit the rows."""
    calls = []

    def listed(owner, name):
        plain = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *x: calls.append(name) or plain(*x))

    for name in "relu", "relu_", "add_", "__add__":
        listed(torch.Tensor, name)
    for name in "batch_norm", "relu", "relu_":
        listed(torch, name)
    return calls


@pytest.mark.parametrize("kit", ALL)
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_block_is_one_kernel_from_its_second_call(device, kit, inplace, mode, kernels):
    network, x = blocks(kit, inplace).to(device).eval(), scene(kit, device)
    with mode():
        first = kit.feats(network(x))
        kernels.clear()
        norms = vl._core.count_lone_norms()
        assert torch.equal(kit.feats(network(x)), first) and first.any()
    # The user holds the input, so the first convolution cannot wait. spconv's has a lone norm.
    assert not kernels and vl._core.count_lone_norms() == norms + 1


def by_pytorch(network):
    """A copy whose norms are PyTorch's operator."""
    twin = copy.deepcopy(network)
    for norm in inner_norms(twin):
        on_feats = lambda f, n=norm: torch.batch_norm(  # noqa: E731
            f, n.weight, n.bias, n.running_mean, n.running_var, n.training, n.momentum, n.eps, False
        )

        def forward(x, norm=norm, on_feats=on_feats):
            norm.num_batches_tracked += norm.training
            if isinstance(x, torch.Tensor):
                return on_feats(x)
            kit = Native if isinstance(x, vl.SparseTensor) else TorchSparse
            return kit.like(x, on_feats(x.feats))

        norm.forward = forward
    return twin


def step(kit, network, x, run=lambda network, x: network(x)):
    """The result, all gradients and the state."""
    feats = kit.feats(x).detach().requires_grad_()
    out = kit.feats(run(network, kit.like(x, feats)))
    grads = torch.autograd.grad(out.sin().sum(), [feats, *network.parameters()])
    return out, grads, network.state_dict()


@pytest.mark.parametrize("kit", ALL)
@pytest.mark.parametrize("inplace", [False, True])
def test_results_gradients_and_statistics_are_pytorchs(device, kit, inplace):
    network, x = blocks(kit, inplace).to(device, torch.float64), scene(kit, device, torch.float64)
    plain = by_pytorch(network)
    for training in True, True, False:
        assert_close(*(step(kit, each.train(training), x) for each in (network, plain)))
        with torch.no_grad():
            for _ in range(2):
                assert_close(*(kit.feats(each(x)) for each in (network, plain)))


@pytest.mark.parametrize("kit", ALL)
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_hooks_that_read_change_no_bits(device, kit, training, dtype):
    network, x = blocks(kit).to(device).train(training), scene(kit, device)
    hooked, seen = copy.deepcopy(network), []
    for part in hooked.modules():
        part.register_forward_hook(
            lambda _, __, y: seen.append(y if isinstance(y, torch.Tensor) else kit.feats(y))
        )
    with torch.autocast(device, dtype, enabled=dtype is torch.bfloat16):
        assert_close(step(kit, network, x), step(kit, hooked, x), rtol=0, atol=0)
        with torch.no_grad():
            for _ in range(2):
                assert torch.equal(kit.feats(network(x)), kit.feats(hooked(x)))
    assert len(seen) >= 3 * 10


@pytest.mark.parametrize("kit", ALL)
@pytest.mark.parametrize("dtype", DTYPES)
def test_gradient_mode_and_freezing_change_no_bits(device, kit, dtype):
    network, x = blocks(kit).to(device, dtype).eval(), scene(kit, device, dtype)
    frozen, expected = vt.freeze(network), kit.feats(network(x))
    assert expected.requires_grad
    for each, mode in (network, torch.no_grad), (frozen, torch.no_grad), (frozen, nullcontext):
        with mode():
            for _ in range(2):
                assert torch.equal(kit.feats(each(x)), expected)
    assert all(p._copies for p in frozen.parameters() if p.dim() > 2)


def count_nodes(out):
    seen, waiting = set(), [out.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen and node.next_functions:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return len(seen)


@pytest.mark.parametrize("kit", ALL)
def test_a_relu_in_place_joins_the_node_of_a_training_norm(device, kit):
    layers = kit.conv(8, 8, 3, bias=False), kit.norm(8), kit.relu(True)
    network = (kit.sequential if kit is Spconv else nn.Sequential)(*layers).to(device)
    assert count_nodes(kit.feats(network(scene(kit, device)))) == (1 if kit is Spconv else 2)


@pytest.mark.parametrize("kit", DEFERRING)
def test_a_relu_does_not_join_a_norm_whose_result_went_elsewhere(device, kit):
    def run(layers, x):
        y = layers[0](x)
        twice = y + y
        return layers[1](y) + twice

    layers = nn.ModuleList([kit.norm(8), kit.relu(True)]).to(device, torch.float64)
    x, plain = scene(kit, device, torch.float64), by_pytorch(layers)
    assert_close(step(kit, layers, x, run), step(kit, plain, x, run))


@pytest.mark.parametrize("kit", ALL)
def test_a_checkpoint_gives_the_same_gradients(device, kit):
    network, x = blocks(kit).to(device), scene(kit, device)
    again = step(kit, network, x, lambda f, x: checkpoint(f, x, use_reentrant=False))
    assert_close(again[:2], step(kit, network, x)[:2], rtol=0, atol=0)


def put_off(kit, device):
    """The network, and what gives a result that has not been computed."""
    network, x = Residual(kit).to(device).eval(), scene(kit, device)
    with torch.no_grad():
        network(x)
        source = network.relu(network.norms[0](network.convs[0](x)))
        expected = kit.feats(copy.deepcopy(network.convs[1])(source))
        y = network.convs[1](source)
    assert y._unread.is_put_off
    return network, y, expected


@pytest.mark.parametrize("kit", DEFERRING)
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_copy_has_the_features(device, kit, duplicate):
    _, y, expected = put_off(kit, device)
    twin = duplicate(y)
    assert torch.equal(kit.feats(pickle.loads(twin) if type(twin) is bytes else twin), expected)


@pytest.mark.parametrize("kit", DEFERRING)
def test_features_that_are_read_late_are_as_they_would_have_been(device, kit):
    network, y, expected = put_off(kit, device)
    network.load_state_dict(Residual(kit).state_dict())
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16):
        feats = kit.feats(y)
    assert torch.equal(feats, expected) and not feats.is_inference()
    with torch.no_grad():
        again = network.convs[1](network.relu(network.norms[0](network.convs[0](y))))
    assert not again._unread.is_put_off, "that layer is put off no more"


@pytest.mark.parametrize("kit", DEFERRING)
def test_threads_that_read_at_once_get_one_tensor(device, kit):
    for _ in range(5):
        _, y, expected = put_off(kit, device)
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(kit.feats, [y] * 4)
        assert torch.equal(first, expected) and all(other is first for other in others)


@pytest.mark.parametrize("kit", DEFERRING)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_features_may_be_read_on_another_stream(device, kit):
    _, y, expected = put_off(kit, device)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    torch.cuda._sleep(200_000_000)
    with torch.cuda.stream(side):
        assert torch.equal(kit.feats(y), expected)


@pytest.mark.parametrize(("kit", "name"), [(Minkowski, "_F"), (TorchSparse, "feats")])
def test_assigned_features_replace_those_that_were_put_off(device, kit, name):
    network, y, expected = put_off(kit, device)
    setattr(y, name, -expected)
    assert torch.equal(kit.feats(network.relu(y)), (-expected).relu())


def test_a_tensor_that_was_put_off_enters_a_compiled_graph(device):
    function = torch.compile(lambda x: x.feats * 2, backend="eager", fullgraph=IS_ONE_GRAPH)
    for _ in range(2):
        _, y, expected = put_off(Native, device)
        assert torch.equal(function(y), expected * 2)


@pytest.mark.parametrize("kit", DEFERRING)
@torch.no_grad()
def test_a_mistake_is_reported_by_the_layer_that_makes_it(device, kit):
    network, y, _ = put_off(kit, device)
    wide = kit.conv(8, 9, 3, bias=False).to(device)
    with pytest.raises(ValueError, match="takes 8 input channels"):
        network.convs[2](wide(y))


@pytest.mark.parametrize("kit", DEFERRING)
@torch.no_grad()
def test_a_result_keeps_no_earlier_features(device, kit):
    network, x = blocks(kit).to(device).eval(), scene(kit, device)
    network(x)
    gc.collect()
    gc.disable()
    try:
        first = network[0](x)
        earlier, out = weakref.ref(first._unread.peek()), network[1](first)
        del first
        assert earlier() is None and kit.feats(out).any()
    finally:
        gc.enable()


class Widening(nn.Module):
    """A block with a shortcut, which is a `Linear` natively."""

    def __init__(self, kit):
        super().__init__()
        first, second = (kit.conv(c_in, 21, 3, bias=False) for c_in in (8, 21))
        narrow = vt.Linear(8, 21) if kit is Native else kit.conv(8, 21, 1, bias=False)
        self.body = kit.sequential(first, kit.norm(21), kit.relu(True), second, kit.norm(21))
        self.shortcut, self.relu = kit.sequential(narrow, kit.norm(21)), kit.relu(True)

    def forward(self, x):
        return self.relu(self.body(x) + self.shortcut(x))


def settled(kit, device):
    """A block and the layer after it, which have run once; an input; the block's result."""
    layers = Widening(kit), kit.conv(21, 2, 3, bias=False)
    network, x = randomized(nn.Sequential(*layers)).to(device).eval(), scene(kit, device)
    expected = kit.feats(copy.deepcopy(network[0])(x))
    network(x)
    return network, x, expected


@pytest.mark.parametrize("kit", DEFERRING)
@torch.no_grad()
def test_a_blocks_last_relu_waits_for_the_next_layer_until_it_is_read(device, kit):
    network, x, expected = settled(kit, device)
    y = network[0](x)
    assert y._unread.is_put_off
    network[1](y)
    assert not y._unread.is_put_off and torch.equal(kit.feats(y), expected)
    assert not network[0](x)._unread.is_put_off


@pytest.mark.parametrize("is_held", [False, True])
@torch.no_grad()
def test_only_its_last_reader_overwrites_a_shortcut(device, is_held, monkeypatch):
    def linear(*given, plain=nn.functional.linear):
        addresses.append((out := plain(*given)).data_ptr())
        return out

    with vl.backend("reference"):  # On the CPU, no other back end overwrites.
        (network, x, expected), addresses, held = settled(Native, device), [], []
        monkeypatch.setattr(nn.functional, "linear", linear)
        if is_held:
            network[0].shortcut[0].register_forward_hook(lambda _, __, y: held.append(y))
        network[1](y := network[0](x))
    assert torch.equal(y.feats, expected) and (y.feats.data_ptr() in addresses) != is_held
    assert all(torch.equal(each.feats, network[0].shortcut[0].on_rows(x.feats)) for each in held)


@pytest.mark.parametrize("seed", range(12))
@torch.no_grad()
def test_overwriting_changes_no_bits_when_values_are_dropped(device, seed):
    def run(program, reads_all):
        values = {0: scene(Native, device, channels=4)}
        for place, (kind, source, other) in enumerate(program.steps):
            layer, y = program.layers[place], values[source]
            values[place + 1] = y = y + values[other] if "add" in kind else layer(y)
            if reads_all:
                Native.feats(y)
            needed = {place + 1}.union(*(step[1:] for step in program.steps[place + 1 :]))
            values = {at: values[at] for at in values.keys() & needed}
        return y.feats

    torch.manual_seed(seed)
    program = Program(Native, seed, 4)
    for place, (kind, source, _) in enumerate(program.steps):
        if kind == "conv" and place % 3:
            program.layers[place] = vt.Linear(4, 4)
        if "add" not in kind:
            program.steps[place] = kind, source, source
    program.layers.to(device)
    with vl.backend("reference"):
        expected = run(copy.deepcopy(program), True)
        assert all(torch.equal(run(program, False), expected) for _ in range(4))


@torch.no_grad()
def test_threads_overwrite_a_shortcut_once(device):
    def read(y):
        with vl.backend("reference"), torch.no_grad():
            network[1](y)
            return y.feats

    for _ in range(5):
        with vl.backend("reference"):
            network, x, expected = settled(Native, device)
            y = network[0](x)
        with ThreadPoolExecutor(4) as pool:
            assert all(torch.equal(each, expected) for each in pool.map(read, [y] * 4))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@torch.no_grad()
def test_a_captured_block_is_complete(device):
    network, x, expected = settled(Native, device)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = network[0](x)
    graph.replay()
    assert not y._unread.is_put_off and torch.equal(y.feats, expected)


@pytest.mark.parametrize("kit", DEFERRING)
@torch.no_grad()
def test_a_convolution_fuses_after_a_concatenation(device, kit):
    cat = {Native: vt.cat, Minkowski: ME.cat, TorchSparse: torchsparse.cat}[kit]
    network = Residual(kit).to(device).eval()
    x = kit.conv(8, 4, 3, bias=False).to(device)(scene(kit, device))
    first, norms = kit.feats(network(cat([x, x]))), vl._core.count_lone_norms()
    assert torch.equal(kit.feats(network(cat([x, x]))), first) and first.any()
    assert vl._core.count_lone_norms() == norms
