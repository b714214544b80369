"""Fused, frozen and exported networks give what their layers do one by one."""

import random
from functools import partial
from types import MethodType

import pytest
import torch
from test_export import Net, tensor
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close

import voxlace as vl
import voxlace.torch as vt

WIDTH = 4


class Residual(vt.SubmConv3d):
    def forward(self, x):
        return super().forward(x) + x


class CalledTwice(vt.SubmConv3d):
    def __call__(self, x):
        return super().__call__(super().__call__(x))


class Shifted(vt.ReLU):
    def on_rows(self, feats, padded=None):
        return feats.relu() - 1


class Renamed(vt.BatchNorm):
    pass


class Generator:
    """The same seed gives the same network, in any kind of container."""

    def __init__(self, seed, container):
        self.random, self.container, self.made = random.Random(seed), container, []
        self.oddness = seed % 3 / 8
        torch.manual_seed(seed)

    def pick(self, usual, odd=()):
        is_odd = odd and self.random.random() < self.oddness
        return self.random.choice(odd if is_odd else usual)()

    def layer(self, usual, odd):
        layer = self.pick(usual, [*odd, lambda: self.random.choice(self.made or [usual[0]()])])
        self.made.append(layer)
        if self.random.random() < self.oddness:
            self.alter(layer)
        return layer

    def alter(self, layer):
        plain, other = layer.forward, vt.BatchNorm(WIDTH)
        layer.add_module(f"extra{len(layer._modules)}", other)
        self.random.choice(
            [
                lambda: setattr(layer, "forward", lambda x: plain(x) + other(x)),
                lambda: setattr(layer, "forward", partial(lambda f, x: other(f(x)), plain)),
                lambda: setattr(layer, "forward", MethodType(lambda _, x: other(plain(x)), layer)),
                lambda: layer.register_forward_hook(lambda _, __, y, norm=other: norm(y)),
                lambda: layer.register_forward_pre_hook(lambda _, xs: tuple(map(other, xs))),
            ]
        )()

    def block(self):
        c = WIDTH
        linear = self.layer(
            [
                lambda: vt.SubmConv3d(c, c),
                lambda: vt.Conv3d(c, c, bias=False),
                lambda: vt.Linear(c, c),
            ],
            [
                lambda: Residual(c, c),
                lambda: CalledTwice(c, c),
                lambda: vt.SubmConv3d(c, c, groups=2),
                lambda: vt.NormalizedSubmConv3d(c, c),
                lambda: prune.l1_unstructured(vt.SubmConv3d(c, c), "weight", 0.5),
                lambda: parametrize.register_parametrization(vt.Conv3d(c, c), "weight", nn.Tanh()),
            ],
        )
        norm = self.layer(
            [lambda: vt.BatchNorm(c), lambda: vt.BatchNorm(c, affine=False)],
            [
                lambda: Renamed(c),
                lambda: vt.SyncBatchNorm(c),
                lambda: vt.BatchNorm(c, track_running_stats=False),
            ],
        )
        relu = self.layer([vt.ReLU, lambda: vt.ReLU(inplace=True)], [Shifted, vt.Tanh])
        return self.container(*(x for x in (linear, norm, relu) if self.random.random() < 0.9))

    def network(self, depth=2):
        if depth == 0:
            return self.block()
        block, inner = self.block(), self.network(depth - 1)
        down, up = vt.Conv3d(WIDTH, WIDTH, 2, 2), vt.ConvTranspose3d(WIDTH, WIDTH)
        function = self.random.choice(
            [
                lambda x, block, inner, down, up: inner(block(x)),
                lambda x, block, inner, down, up: block[:2](x) + inner(block(x)),
                lambda x, block, inner, down, up: inner(block[1:](x)) * block[0](x),
                lambda x, block, inner, down, up: up(coordinates=x, x=inner(down(block(x)))),
                lambda x, block, inner, down, up: vl.ops.relu(y := block(x)) + inner(y) + y,
                lambda x, *_: inner(block(x)),  # Not through the module's attributes.
            ]
        )
        return Net(function, block, inner, down, up)


def generated(seed, container, device):
    network = Generator(seed, container).network()
    for values in network.state_dict().values():
        if values.is_floating_point() and values.dim() == 1:
            values.uniform_(0.5, 1.5)
    return network.to(device, torch.float64)


def run(network, x):
    return network(x.replace(x.feats.to(torch.float64, copy=True))).feats


def floats_of(network):
    return [x for x in (*network.parameters(), *network.buffers()) if x.is_floating_point()]


def norms_of(network):
    return [part for part in network.modules() if isinstance(part, vt.BatchNorm)]


def add_hooks(network, x):
    for norm in norms_of(network)[::2]:
        norm.register_forward_hook(lambda _, __, y: y + y)


def replace_parts(network, x):
    for norm in norms_of(network):
        if norm.track_running_stats:
            norm.running_mean = norm.running_mean + 1
    for part in network.modules():
        if isinstance(part, nn.Sequential):
            part.append(vt.Tanh())


def train_statistics(network, x):
    run(network.train(), x)
    network.eval()


def load(network, x, **options):
    network.load_state_dict({name: 2 * x for name, x in network.state_dict().items()}, **options)


CHANGES = [
    lambda network, x: [values.mul_(0.9) for values in floats_of(network)],
    lambda network, x: [values.data.mul_(0.9) for values in network.parameters()],
    lambda network, x: [values.data.add_(1) for values in network.buffers()],
    lambda network, x: [setattr(values, "data", values / 2) for values in floats_of(network)],
    lambda network, x: [setattr(norm, "eps", 0.5) for norm in norms_of(network)],
    lambda network, x: network.float().double(),
    add_hooks,
    replace_parts,
    train_statistics,
    load,
    partial(load, assign=True),
]


@pytest.mark.parametrize("seed", range(24))
def test_fusion_changes_no_result(device, seed):
    plain, fused = (generated(seed, kind, device) for kind in (nn.Sequential, vt.Sequential))
    x = tensor(device, rows=100)
    outs = [run(network, x) for network in (plain, fused)]
    assert_close(*outs)
    for out in outs:
        out.sin().sum().backward()
    assert_close(*([p.grad for p in network.parameters()] for network in (plain, fused)))
    with torch.no_grad():
        assert_close(run(fused.eval(), x), run(plain.eval(), x))


@pytest.mark.parametrize("seed", range(24))
@torch.no_grad()
def test_a_frozen_network_follows_every_change(device, seed):
    plain, x = generated(seed, nn.Sequential, device).eval(), tensor(device, rows=100)
    with torch.enable_grad():
        frozen = vt.freeze(generated(seed, (nn.Sequential, vt.Sequential)[seed % 2], device))
    assert_close(run(frozen, x), run(plain, x))
    for change in random.Random(seed).sample(CHANGES, 6):
        for network in plain, frozen:
            change(network, x)
        assert_close(run(frozen, x), run(plain, x))
    assert_close(frozen.state_dict(), plain.state_dict())


def test_a_script_may_patch_a_layer_with_its_global_names(device):
    script = {"vt": vt, "nn": nn}
    exec(
        "conv, down, up = vt.SubmConv3d(4, 4), vt.Conv3d(4, 4, 2, 2), vt.ConvTranspose3d(4, 4)\n"
        "network = nn.ModuleList([conv, down, up]).double()\n"
        "plain = conv.forward\n"
        "conv.forward = lambda x: plain(x) + up(down(x))",
        script,
    )
    network, x = script["network"].to(device), tensor(device)
    frozen, expected = vt.freeze(network), run(network[0], x)
    for values in network.parameters():
        values.data.zero_()
    assert_close(run(frozen[0], x), expected)


@pytest.mark.parametrize("seed", range(36))
@torch.no_grad()
def test_eager_frozen_and_exported_networks_agree(device, seed, tmp_path):
    plain, path = generated(seed, nn.Sequential, device).eval(), tmp_path / "net.safetensors"
    network = generated(seed, (nn.Sequential, vt.Sequential)[seed % 2], device)
    frozen = vt.freeze(network)
    vt.export(frozen if seed % 4 < 2 else network, path, dtype="float64", inputs=[tensor(device)])
    model = vl.load(path, dtype="float64")
    for x in tensor(device, rows=40), tensor(device, rows=4000):
        assert_close(run(frozen, x), expected := run(plain, x))
        assert_close(run(model, x), expected)
