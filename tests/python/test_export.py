"""A model file computes what the PyTorch module did."""

import json
import math
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch
from safetensors import safe_open
from torch import nn

import voxlace as vl
import voxlace.torch as vt
from voxlace.torch import cat

FEATURES = ("offset_max", "occupancy", "offset", "offset_min")


class Block(nn.Module):
    def __init__(self, c_in, c_out):
        super().__init__()
        self.body = nn.Sequential(
            vt.SubmConv3d(c_in, c_out, bias=False),
            vt.BatchNorm(c_out),
            vt.ReLU(inplace=True),
            vt.SubmConv3d(c_out, c_out),
            vt.BatchNorm(c_out),
        )
        self.shortcut = nn.Identity() if c_in == c_out else vt.Linear(c_in, c_out)
        self.relu = vt.ReLU()

    def forward(self, x):
        return self.relu(self.body(x) + self.shortcut(x))


class UNet(nn.Module):
    def __init__(self, c_in=4):
        super().__init__()
        self.stem = nn.Sequential(vt.BatchNorm(c_in), Block(c_in, 16))
        self.down = nn.Sequential(vt.Conv3d(16, 24, 2, 2), vt.ReLU(), Block(24, 24))
        self.up = vt.ConvTranspose3d(24, 8)
        self.head = nn.Sequential(Block(24, 16), vt.Linear(16, 3))

    def forward(self, x):
        skip = self.stem(x)
        return self.head(vt.cat([self.up(self.down(skip), coordinates=skip), skip]))


class Net(nn.Module):
    """A function of x and of some modules, as a module."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def trained(module):
    for part in module.modules():
        if isinstance(part, nn.BatchNorm1d):
            for values in (*list(part.buffers())[:2], *part.parameters()):
                values.data.uniform_(0.5, 1.5)
    return module.eval()


def tensor(device="cpu", channels=4, dims=3, stride=1, rows=400):
    cells = torch.randint(-5, 5, (rows, 1 + dims))
    cells[:, 0] %= 2
    cells = cells.unique(dim=0)
    cells = cells[torch.randperm(len(cells))]
    return vl.SparseTensor(cells.to(device), torch.randn(len(cells), channels).to(device), stride)


def assert_same(got, expected, tolerance=2e-5):
    assert got.stride == expected.stride
    assert torch.equal(got.coords, expected.coords)
    feats = expected.feats.detach()
    torch.testing.assert_close(got.feats.float(), feats, atol=tolerance * feats.abs().max(), rtol=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


def test_a_unet_matches_its_module(device, path):
    net, x = trained(UNet()).to(device), tensor(device)
    vt.export(net, path)
    y = vl.load(path)(x=x)
    assert_same(y, net(x))
    assert y.coord_key == x.coord_key


def test_norms_fuse_and_the_file_is_plain_safetensors(command, path):
    vt.export(trained(UNet()), path, dtype=torch.float16)
    with safe_open(path, "pt") as file:
        graph = json.loads(file.metadata()["voxlace.graph"])
        assert file.get_tensor("up.weight").dtype == torch.float16
    products = [node for node in graph["nodes"] if "weight" in node]
    info = json.loads(subprocess.check_output([command, "info", path, "--json"]))
    assert info["layers"] == len(products) + 2, "the first norm and the concatenation are steps too"


@pytest.mark.parametrize(
    ("stored", "computed", "tolerance"),
    [("float16", "float32", 3e-3), ("float32", "float16", 1e-2), ("bfloat16", "bfloat16", 6e-2)],
)
def test_storage_and_compute_types_are_independent(device, path, stored, computed, tolerance):
    net, x = trained(UNet()).to(device), tensor(device)
    vt.export(net, path, dtype=stored)
    y = vl.load(path, dtype=computed)(x)
    assert y.feats.dtype == getattr(torch, computed)
    assert_same(y, net(x), tolerance)


def in_place(x, conv, relu):
    y = conv(x)
    z = y
    z += relu(y) + y
    feats = z.feats
    feats += y.feats
    return cat([y, z])


def on_features(x, conv, linear, norm, dropout):
    y = conv(x)
    feats = nn.functional.leaky_relu(norm(linear(y.feats)), 0.3) + y.feats.tanh()
    return y.replace(torch.cat([dropout(feats), torch.sigmoid(feats)], dim=1))


class OwnWeights(nn.Module):
    def __init__(self):
        super().__init__()
        self.taps = nn.Parameter(torch.randn(27, 4, 4))
        self.dense = nn.Parameter(torch.randn(4, 2, 2, 2, 4))
        self.matrix, self.bias = nn.Parameter(torch.randn(4, 4)), nn.Parameter(torch.rand(4) + 1)

    def forward(self, x):
        ops = vl.ops
        y = ops.normalized_subm_conv3d(x, self.taps, self.bias, eps=0.1)
        y = ops.conv3d(ops.softplus(y, beta=2.0), self.dense, kernel_size=2, stride=2)
        y = ops.batch_norm(y, mean=self.bias, var=self.bias, weight=self.bias)
        grown = ops.normalized_generative_conv_transpose3d(
            ops.gelu(y, approximate="fast"), self.dense
        )
        y = ops.normalized_conv_transpose3d(y, self.dense, coordinates=grown) - grown
        return ops.rms_norm(ops.linear(y, self.matrix, self.bias), weight=self.bias)


def joined(x, down, up):
    ops = vl.ops
    a, b = ops.crop(x, min_coord=-3, max_coord=(2, 9, 9)), up(down(x))
    parts = [
        a + b,
        a * b,
        ops.sparse_sub(b, a, join="left", rhs_fill=2),
        ops.sparse_maximum(b, a, join="outer", rhs_fill=-float("inf")),
        ops.sparse_binary(a, b, "minimum", join="right"),
        ops.reindex_sparse(a, x, fill=-1.0),
    ]
    return cat(parts, join="outer", fill=0.5)


def gated(x, conv, pool, linear):
    y = conv(x)
    gate = linear(pool(y) - vl.ops.global_max_pool(y, batch_size=2)).softmax(dim=1)
    return cat([vl.ops.broadcast(y, gate, mode="mul"), vl.ops.broadcast(x, gate)])


def pruned(x, conv):
    y = conv(x)
    y = vl.ops.prune_mask(y, y.feats[:, 1] > -0.1)
    return conv(vl.ops.prune(y, vl.ops.topk_rows(y, [20, 50], rho=0.5)))


def hooked():
    conv = vt.SubmConv3d(4, 4)
    conv.register_forward_hook(lambda module, args, y: y + y)
    return conv


def patched():
    conv = vt.SubmConv3d(4, 4)
    plain = conv.forward
    conv.forward = lambda x: plain(x) + x
    return conv


def by_type(x, conv):
    return conv(conv(x)) if isinstance(x, vl.SparseTensor) else conv(x)


def clipped(x, conv):
    options = {"kernel_size": 3, "stride": 2, "support": "reached", "bounds": (-2, 2)}
    y = vl.ops.conv3d(x, conv.weight, **options)
    return cat([y, vl.ops.max_pool3d(x, **options)], join="outer")


def with_a_statistic(x, conv):
    y = conv(x)
    conv.spectrum = torch.fft.rfft(y.feats).abs().mean()
    return y


NETWORKS = {
    "groups": lambda: nn.Sequential(
        vt.SubmConv3d(4, 4, groups=4), vt.BatchNorm(4), vt.ReLU(), vt.Conv3d(4, 6, 2, 2, groups=2)
    ),
    "pooling": lambda: Net(
        lambda x, norm, down, up, tent: cat(
            [up(y := down(norm(x)), x), tent(y), up(y), vl.ops.sum_pool3d(x, stride=1)],
            join="outer",
        ),
        vt.LayerNorm(4),
        vt.MaxPool3d(3, 2, 1),
        vt.PoolTranspose3d(),
        vt.TrilinearUpsample3d(),
    ),
    "normalised modules": lambda: Net(
        lambda x, same, down, up, grow: cat(
            [up(y := down(same(x)), x), grow(y), up(y)], join="outer"
        ),
        vt.NormalizedSubmConv3d(4, 4),
        vt.Conv3d(4, 4, 2, 2),
        vt.NormalizedConvTranspose3d(4, 2),
        vt.NormalizedGenerativeConvTranspose3d(4, 3),
    ),
    "own weights": OwnWeights,
    "joins": lambda: Net(joined, vt.Conv3d(4, 3, 2, 2), vt.GenerativeConvTranspose3d(3, 4)),
    "gate": lambda: Net(gated, vt.SubmConv3d(4, 5), vt.GlobalAvgPool(), nn.Linear(5, 5)),
    "pruning": lambda: Net(pruned, vt.SubmConv3d(4, 4)),
    "smooth": lambda: Net(
        lambda x, linear, gelu, norm: x.replace(norm(gelu(linear(x)).feats).exp() * x.feats),
        vt.Linear(4, 4),
        vt.GELU("tanh"),
        nn.RMSNorm(4),
    ),
    "one layer": lambda: vt.Conv3d(4, 5, (3, 1, 2), (2, 1, 1), (1, 0, -1), (1, 1, 2)),
    "even kernel": lambda: vt.Conv3d(4, 5, 2),
    "dilated": lambda: vt.SubmConv3d(4, 5, (5, 1, 3), dilation=2),
    "2d": lambda: nn.Sequential(vt.Conv2d(4, 5, 3, 2), vt.ConvTranspose2d(5, 2, 3, 2, 1, 2)),
    "4d": lambda: nn.Sequential(vt.Conv4d(4, 5, 2, 2), vt.GenerativeConvTranspose4d(5, 2)),
    "activations": lambda: nn.Sequential(
        vt.SubmConv3d(4, 5), vt.GELU(), vt.LeakyReLU(0.2), vt.SiLU(), vt.Tanh(), vt.Sigmoid()
    ),
    "norm after relu": lambda: nn.Sequential(
        vt.SubmConv3d(4, 5), vt.ReLU(), vt.BatchNorm(5, affine=False), vt.BatchNorm(5), vt.ReLU()
    ),
    "layer read twice": lambda: Net(
        lambda x, conv, norm: cat([norm(y := conv(x)), y, y + y]),
        vt.SubmConv3d(4, 5),
        vt.BatchNorm(5),
    ),
    "relu before add": lambda: Net(
        lambda x, conv, relu: relu(conv(x)) + x + conv(conv(x)), vt.SubmConv3d(4, 4), vt.ReLU()
    ),
    "two ways down": lambda: Net(
        lambda x, a, b: a(x) + b(x), vt.Conv3d(4, 5, 3, 2), vt.Conv3d(4, 5, 1, 2)
    ),
    "targets": lambda: Net(
        lambda x, down, onto, up: up(onto(x, down(x)), x),
        vt.Conv3d(4, 2, 2, 2),
        vt.Conv3d(4, 5, 3, 2, 1),
        vt.ConvTranspose3d(5, 3, 3, 2, 1),
    ),
    "keywords": lambda: Net(
        lambda x, down, up, pool: up(coordinates=x, x=pool(target=down(x=x), x=x)),
        vt.Conv3d(4, 2, 2, 2),
        vt.ConvTranspose3d(4, 3),
        vt.MaxPool3d(),
    ),
    "in place": lambda: Net(in_place, vt.SubmConv3d(4, 5), vt.ReLU(inplace=True)),
    "hooked": hooked,
    "patched": patched,
    "compiled": lambda: torch.compile(vt.SubmConv3d(4, 4), backend="eager"),
    "by type": lambda: Net(by_type, vt.SubmConv3d(4, 4)),
    "item norms": lambda: nn.Sequential(vt.Linear(4, 4), vt.InstanceNorm(4), vt.ELU(), vt.PReLU()),
    "batch statistics": lambda: vt.BatchNorm(4, track_running_stats=False),
    "clipped": lambda: Net(clipped, vt.SubmConv3d(4, 4)),
    "unused steps": lambda: Net(with_a_statistic, vt.SubmConv3d(4, 4)),
    "on features": lambda: Net(
        on_features, vt.SubmConv3d(4, 5), nn.Linear(5, 5), nn.BatchNorm1d(5), nn.Dropout()
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_each_kind_of_network_matches(device, path, name):
    net = trained(NETWORKS[name]()).to(device)
    x = tensor(device, dims={"2d": 2, "4d": 4}.get(name, 3))
    vt.export(net, path)
    assert_same(vl.load(path)(x), net(x))


def test_several_inputs_and_outputs(device, path):
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.grow = vt.ConvTranspose3d(4, 2), vt.GenerativeConvTranspose3d(4, 3)

        def forward(self, coarse, fine, unused=None):
            return {"onto": self.up(coarse, fine), "grown": self.grow(coarse)}

    net, coarse, fine = Decoder().to(device), tensor(device, stride=2), tensor(device, 1)
    with pytest.raises(ValueError, match=r"pass inputs=: .* must divide"):
        vt.export(net, path)
    vt.export(net, path, inputs=[coarse, fine])
    model = vl.load(path)
    got = model(coarse, fine=fine)
    assert list(got) == ["onto", "grown"]
    for name, expected in net(coarse, fine).items():
        assert_same(got[name], expected)
    with pytest.raises(TypeError, match="takes coarse, fine"):
        model(coarse)
    with pytest.raises(TypeError, match="PathLike object, not Model"):
        vl.load(model)
    assert list(vl.load(bytes(path))(coarse, fine=fine)) == list(got)
    with pytest.raises(ValueError, match=r'"coarse" must have .* stride \(2, 2, 2\)'):
        model(tensor(device), fine)


def test_a_model_of_points_sees_what_training_saw(device, path):
    net = trained(UNet(11)).to(device)
    points, intensity = (4 * torch.randn(3000, 3)).to(device), torch.rand(3000, 1).to(device)
    points[7, 1] = torch.nan
    batch = (torch.arange(3000) % 3).to(device)
    size = (0.5, 0.5, 0.25)
    options = {"features": FEATURES, "fields": ["intensity"], "classes": ["a", "b", "c"]}
    vt.export(net, path, voxel_size=size, scores=True, **options)

    x, rows = vl.ops.voxel_features(points, size, FEATURES, feats=intensity, batch_indices=batch)
    expected = net(x).feats.detach()[rows.long()]
    expected[7] = 0
    model = vl.load(path)
    got = model(points, intensity, batch_indices=batch)
    torch.testing.assert_close(got["scores"], expected, atol=1e-4, rtol=0)
    labels = got["scores"].argmax(1).int()
    labels[7] = -1
    assert torch.equal(got["labels"], labels)
    assert (model.classes, model.voxel_size) == (("a", "b", "c"), size)

    host = [array.cpu().numpy() for array in (points, intensity, batch)]
    from_host = vl.load(path, device=device)(*host[:2], batch_indices=host[2])
    np.testing.assert_array_equal(from_host["labels"], labels.cpu().numpy())


def test_threads_share_a_model(device, path):
    vt.export(trained(UNet(1)), path, voxel_size=0.5)
    clouds = [(3 * torch.randn(500 * i, 3)).to(device) for i in range(8)]
    expected = [vl.load(path)(cloud) for cloud in clouds]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(vl.load(path), 3 * clouds))
    assert all(map(torch.equal, got, 3 * expected))


def test_a_model_may_be_dropped_while_its_layers_wait_on_a_side_stream(on_cuda, path):
    net, x = trained(UNet()).cuda(), tensor("cuda")
    vt.export(net, path)
    expected, model = net(x), vl.load(path)
    model(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        y = model(x.replace(x.feats.clone()))
        del model
    torch.cuda.synchronize()
    assert_same(y, expected)


def test_export_leaves_the_module_as_it_was(path):
    net = UNet().double()
    net.head.eval()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    functions = vt.cat, vl.ops.cat
    vt.export(net, path)
    assert net.stem.training and not net.head.training
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())
    assert (vt.cat, vl.ops.cat) == functions


def after_a_layer(step):
    if isinstance(step, nn.Module):
        return Net(lambda x, linear, step: step(linear(x).feats), vt.Linear(4, 4), step)
    return Net(lambda x, linear: step(linear(x)), vt.Linear(4, 4))


def on_rows(function):
    return after_a_layer(lambda x: x.replace(function(x.feats)))


def elsewhere(feats):
    """No recorder sees another thread, as none sees a user's own kernel."""
    with ThreadPoolExecutor(1) as pool:
        return feats + pool.submit(feats.mean, 0).result()


def swallowing(feats):
    with suppress(ValueError):
        return torch.from_numpy(feats.numpy() * 2)
    return feats


class Tracker(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = vt.Linear(4, 4)
        self.register_buffer("last", torch.zeros(4))

    def forward(self, x):
        feats = self.linear(x).feats + self.last
        self.last.copy_(feats.mean(0))
        return feats


def huge():
    conv = vt.SubmConv3d(4, 4)
    conv.weight.data[0, 0, 0] = 1e6
    return conv


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: after_a_layer(nn.Softshrink()), r"softshrink, in Softshrink \(parts.1\) at test_"),
        (lambda: on_rows(lambda f: f.cumprod(1)), r"hold cumprod, in Net at test_export\.py:\d+$"),
        (lambda: on_rows(lambda f: f + torch.rand(4)), "hold rand, in Net at"),
        (lambda: on_rows(lambda f: torch.from_numpy(f.numpy())), "numpy, which takes values out"),
        (lambda: on_rows(lambda f: f if f.sum() > 0 else -f), "a branch on the values of features"),
        (lambda: on_rows(lambda f: f * math.sqrt(f.var().item())), "read into Python"),
        (lambda: on_rows(lambda f: f if len(f) > 600 else -f), "smaller scene: .* another branch"),
        (lambda: on_rows(lambda f: f * sum(range(len(f)))), r"fixed at \d+ on export, in Net at"),
        (lambda: on_rows(elsewhere), "not what the model file gives.* in Net at test_export"),
        (lambda: on_rows(torch.jit.trace(torch.neg, torch.ones(1))), "TorchScript.*, in Net at"),
        (lambda: on_rows(lambda f: f / torch.Tensor([f.shape[0]])), "legacy constructor.* in Net"),
        (Tracker, "depends on earlier calls of Tracker"),
        (lambda: on_rows(swallowing), "numpy, which takes values out"),
        (
            lambda: after_a_layer(lambda x: vl.ops.max_pool3d(x, capacity=999)),
            "hold pool, in Net",
        ),
        (lambda: after_a_layer(lambda x: vl.ops.occupancy_downsample(x.coords).coords), "hold occ"),
        (lambda: after_a_layer(lambda x: x.coord_manager), "'output' is a CoordinateManager"),
        (lambda: Net(lambda x, c: c(x) + x, vt.Conv3d(4, 4, 2, 2)), "does not run .* stride"),
        (lambda: nn.Sequential(vt.Linear(4, 5), vt.Linear(4, 5)), "does not run"),
        (huge, "not finite as torch.float16"),
    ],
)
def test_what_a_file_cannot_hold_is_refused_by_name(path, make, message):
    path.write_text("older")
    with pytest.raises(ValueError, match=message):
        vt.export(make(), path, dtype="float16")
    assert path.read_text() == "older"


@pytest.mark.parametrize("container", [nn.Sequential, vt.Sequential])
def test_the_input_of_a_container_is_x(path, container):
    vt.export(vt.freeze(container(vt.Linear(4, 4))), path)
    assert [port.name for port in vl.load(path).inputs] == ["x"]


def test_a_refused_network_keeps_its_buffers_and_its_mode(path):
    net = Tracker()
    with pytest.raises(ValueError, match="earlier calls"):
        vt.export(net, path)
    assert net.training and not net.last.any()


def test_features_are_divided_exactly_before_they_are_rounded(path):
    net = Net(lambda x: ((x.feats / 0.1).floor(), (x.feats / 0.3).long()))
    x = tensor()
    x = x.replace(torch.arange(x.feats.numel()).view(-1, 4) / 10)
    vt.export(net, path, inputs=[x])
    assert all(map(torch.equal, vl.load(path)(x).values(), net(x)))


def test_every_output_of_a_model_of_points_has_a_row_for_each(path):
    def outputs(x, linear):
        feats = linear(x).feats
        return feats.argmax(1), feats[:, 0], torch.cat([feats, feats])[: len(feats)]

    net, points = Net(outputs, vt.Linear(3, 2)), torch.randn(500, 3)
    vt.export(net, path, voxel_size=0.5, features=["offset"])
    x, rows = vl.ops.voxel_features(points, 0.5, ["offset"])
    for got, expected in zip(vl.load(path)(points).values(), net(x), strict=True):
        torch.testing.assert_close(got, expected[rows])
    with pytest.raises(ValueError, match=r"made in Conv3d \(1\) has other rows"):
        vt.export(nn.Sequential(vt.Linear(1, 2), vt.Conv3d(2, 2, 2, 2)), path, voxel_size=0.5)


def test_channels_that_no_layer_shows_are_not_guessed(path):
    with pytest.raises(ValueError, match="how many channels 'x' has; pass inputs="):
        vt.export(nn.Sequential(vt.MaxPool3d(), vt.PReLU()), path)
