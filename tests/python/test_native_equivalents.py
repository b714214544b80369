"""Each drop-in layer equals native modules with the same weights, as docs/drop-ins.md says."""

import itertools
import math
import pickle
import random

import pytest
import torch
from test_compile import IS_ONE_GRAPH
from torch import nn
from torch.testing import assert_close

import voxlace as vl
import voxlace.torch as vt
from voxlace.compat import minkowski as ME
from voxlace.compat import torchsparse
from voxlace.compat.spconv import pytorch as spconv
from voxlace.compat.spconv.pytorch import pool, tables
from voxlace.compat.torchsparse import nn as spnn

CHANNELS, SIDE = 3, 9
seeded = pytest.mark.parametrize("seed", range(12))


@pytest.fixture(autouse=True)
def in_float64(device):
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def scene(device, seed, shape=(SIDE,) * 3, share=0.15):
    torch.manual_seed(seed)
    cells = (torch.rand(2, *shape) < share).nonzero().int()
    cells = cells[torch.randperm(len(cells))]
    return cells.to(device), torch.randn(len(cells), CHANNELS).to(device)


def axes(seed, dims, *choices):
    draw = random.Random(seed)
    return [[draw.choice(values) for _ in range(dims)] for values in choices]


def native(name, dims=3):
    return getattr(vt, f"{name}{dims}d")


def holding(layer, weight, bias):
    state = {"weight": weight.reshape(layer.weight.shape)}
    layer.to(weight.device).load_state_dict(
        state | ({} if bias is None else {"bias": bias.view(-1)})
    )
    return layer


def assert_same(y, cells, feats):
    def by_cell(cells, feats):
        rows = sorted(range(len(cells)), key=cells.tolist().__getitem__)
        return cells[rows].int(), feats[rows]

    assert len(cells) > 0
    assert_close(by_cell(y.coords, y.feats), by_cell(cells, feats))


def centred(padding, size, dilation):
    """spconv counts from the first tap, and voxlace from the middle one of an odd axis."""
    return [p - d * (k // 2) * (k % 2) for p, k, d in zip(padding, size, dilation, strict=True)]


def like_spconv(name, theirs, **options):
    box = theirs.kernel_size, theirs.stride, theirs.padding, theirs.dilation
    padding = 0 if theirs.subm else centred(box[2], box[0], box[3])
    geometry = {
        "kernel_size": box[0],
        "stride": box[1],
        "padding": padding,
        "dilation": box[3],
    } | options
    if "Pool" in name:
        return native(name, theirs.ndim)(**geometry)
    channels = theirs.in_channels, theirs.out_channels
    layer = native(name, theirs.ndim)(*channels, bias=theirs.bias is not None, **geometry)
    weight = theirs.weight if theirs.conv1x1 else theirs.weight.flatten(1, -2).permute(1, 2, 0)
    return holding(layer, weight, theirs.bias)


@seeded
def test_spconv_layers(device, seed):
    dims, c = 2 + seed % 3, CHANNELS
    shape = [SIDE if dims < 4 else 7] * dims
    cells, feats = scene(device, seed, shape, 0.15 if dims < 4 else 0.02)
    box = size, stride, _, dilation = axes(seed, dims, [2, 3, 4], [1, 2, 3], [0, 1], [1, 1, 2])
    a, x = spconv.SparseConvTensor(feats, cells, shape, 2), vl.SparseTensor(cells, feats)

    def theirs(name, *arguments, **named):
        return getattr(spconv, f"{name}{dims}d")(*arguments, **named).to(device)

    def check(y, b):
        assert_same(y, b.indices, b.features)

    for odd in [2 * (k // 2) + 1 for k in size], 1:
        layer = theirs("SubMConv", c, c, odd, dilation=dilation)
        check(like_spconv("SubmConv", layer)(x), layer(a))

    down = theirs("SparseConv", c, c, *box, indice_key="down")
    b = down(a)
    clipped = {"support": "reached", "bounds": (0, b.spatial_shape)}
    check(y := like_spconv("Conv", down, **clipped)(x), b)

    inverse = theirs("SparseInverseConv", c, c, size, indice_key="down")
    geometry = {"stride": stride, "padding": centred(box[2], size, dilation), "dilation": dilation}
    check(like_spconv("ConvTranspose", inverse, **geometry)(y, x), inverse(b))

    up = theirs("SparseConvTranspose", c, c, *box)
    grown = up(b)
    check(like_spconv("ConvTranspose", up, bounds=(0, grown.spatial_shape))(y), grown)

    highest = pool.SparseMaxPool(dims, *box)
    check(vt.ReLU()(like_spconv("MaxPool", highest, **clipped)(x)), highest(a))
    mean = pool.SparseAvgPool(dims, *box)
    check(like_spconv("AvgPool", mean, **clipped)(x), mean(a))


def test_spconv_layers_without_a_window(device):
    cells, feats = scene(device, 0)
    a, x = spconv.SparseConvTensor(feats, cells, [SIDE] * 3, 2), vl.SparseTensor(cells, feats)
    assert_close(vt.GlobalMaxPool()(x), spconv.SparseGlobalMaxPool()(a))
    assert_close(vt.GlobalAvgPool()(x), spconv.SparseGlobalAvgPool()(a))
    assert_close(vt.ToDense([SIDE] * 3)(x), spconv.ToDense()(a))
    others = scene(device, 1)
    b = tables.AddTableMisaligned()([a, spconv.SparseConvTensor(*others[::-1], [SIDE] * 3, 2)])
    assert_same(x + vl.SparseTensor(*others), b.indices, b.features)


def second(layers, subm, down):
    """A backbone in the style of SECOND's. `down` also gets the spatial shape of its output."""

    def block(conv, channels):
        return layers.Sequential(conv, layers.BatchNorm(channels), layers.ReLU())

    return layers.Sequential(
        block(subm(CHANNELS, 4), 4),
        block(down(4, 8, 3, 2, [1, 1, 1], [11, 8, 8]), 8),
        block(subm(8, 8), 8),
        block(down(8, 8, 3, 2, [0, 1, 1], [5, 4, 4]), 8),
        block(subm(8, 8), 8),
        block(down(8, 16, (3, 1, 1), (2, 1, 1), [0, 0, 0], [2, 4, 4]), 16),
        layers.ToDense(),
    )


def test_a_detector_backbone_is_written_in_native_modules(device):
    class Theirs:
        Sequential, BatchNorm, ReLU = spconv.SparseSequential, nn.BatchNorm1d, nn.ReLU
        ToDense = spconv.ToDense

    class Ours:
        Sequential, BatchNorm, ReLU = vt.Sequential, vt.BatchNorm, vt.ReLU

        def ToDense():
            return vt.ToDense([2, 4, 4])

    def down(c_in, c_out, size, stride, padding, shape):
        padding = centred(padding, vl.KernelSpec(size).size, [1] * 3)
        clipped = {"support": "reached", "bounds": (0, shape)}
        return vt.Conv3d(c_in, c_out, size, stride, padding, bias=False, **clipped)

    cells, feats = scene(device, 0, (21, 16, 16), 0.02)
    theirs = second(
        Theirs,
        lambda *channels: spconv.SubMConv3d(*channels, 3, bias=False),
        lambda *arguments: spconv.SparseConv3d(*arguments[:-1], bias=False),
    ).to(device)
    ours = second(Ours, lambda *channels: vt.SubmConv3d(*channels, bias=False), down).to(device)

    def as_ours(values):
        return values.flatten(1, -2).permute(1, 2, 0) if values.dim() > 2 else values

    ours.load_state_dict({name: as_ours(values) for name, values in theirs.state_dict().items()})
    a, x = spconv.SparseConvTensor(feats, cells, [21, 16, 16], 2), vl.SparseTensor(cells, feats)
    assert_close(out := ours(x), expected := theirs(a))
    assert_close(
        torch.autograd.grad(out.sin().sum(), ours.parameters()),
        [*map(as_ours, torch.autograd.grad(expected.sin().sum(), theirs.parameters()))],
    )
    with torch.no_grad():
        expected = theirs.eval()(a)
        for network in ours.eval(), vt.freeze(ours), pickle.loads(pickle.dumps(ours)):
            assert_close(network(x), expected)
        compiled = torch.compile(ours[:2], backend="eager", fullgraph=IS_ONE_GRAPH)
        assert_close(compiled(x).feats, ours[:2](x).feats)


def first_axis_fastest(ranges):
    return [tap[::-1] for tap in itertools.product(*ranges[::-1])]


def minkowski_taps(size, dilation, is_cross):
    reach = [range(-(k // 2), k // 2 + 1) if k % 2 else range(k) for k in size]
    if not is_cross:
        return torch.tensor(first_axis_fastest(reach)) * torch.tensor(dilation)
    units = torch.eye(len(size), dtype=torch.int64) * torch.tensor(dilation)
    arms = [
        unit * step
        for unit, steps in zip(units, reach, strict=True)
        for step in sorted(steps, key=lambda step: (step < 0, step))
        if step
    ]
    return torch.stack([units[0] * 0, *arms])


def check_minkowski(y, b):
    assert_same(y, b.C // b.C.new_tensor([1, *b.tensor_stride]), b.F)
    assert list(y.stride) == b.tensor_stride


@seeded
def test_minkowski_layers(device, seed):
    dims, c, is_cross = 2 + seed % 3, CHANNELS, seed % 4 == 3
    cells, feats = scene(device, seed, [SIDE if dims < 4 else 4] * dims)
    cells[:, 1:] -= 3
    size, stride, dilation = axes(seed, dims, [3, 5] if is_cross else [2, 3], [2, 3], [1, 1, 2])
    if seed % 4 == 2:
        size = stride
    taps = minkowski_taps(size, dilation, is_cross)
    region = ME.RegionType.HYPER_CROSS if is_cross else ME.RegionType.HYPER_CUBE

    def theirs(name, *channels, stride=stride, **named):
        shape = ME.KernelGenerator(size, stride, dilation, region_type=region, dimension=dims)
        named |= {"bias": True} if channels else {}
        sizes = {"kernel_size": size, "stride": stride, "kernel_generator": shape}
        return getattr(ME, f"Minkowski{name}")(*channels, **sizes, **named).to(device)

    def ours(name, layer, **named):
        stride = layer.kernel_generator.kernel_stride
        made = native(name, dims)(c, c, stride=stride, offsets=taps, **named)
        return holding(made, layer.kernel, layer.bias)

    a, x = ME.SparseTensor(feats, cells), vl.SparseTensor(cells, feats)
    for layer in theirs("Convolution", c, c, stride=1), theirs("Convolution", c, c):
        check_minkowski(y := ours("Conv", layer)(x), b := layer(a))
    layer = theirs("ChannelwiseConvolution", c)
    check_minkowski(ours("Conv", layer, groups=c)(x), layer(a))
    layer = theirs("ConvolutionTranspose", c, c)
    check_minkowski(ours("ConvTranspose", layer)(y, x), layer(b))
    layer = theirs("GenerativeConvolutionTranspose", c, c)
    check_minkowski(ours("ConvTranspose", layer)(y), layer(b))

    layer = theirs("Convolution", c, c, expand_coordinates=True)
    if math.prod(size) % 2:
        check_minkowski(ours("Conv", layer, support="reached")(x), layer(a))
    grown = native("SumPool", dims)(stride=stride, offsets=-taps, support="reached")(x)
    check_minkowski(ours("Conv", layer)(x, grown), layer(a))

    window = first_axis_fastest([range(s) for s in stride]) if size == stride else taps
    for mode in "Sum", "Avg", "Max":
        layer = native(f"{mode}Pool", dims)(stride=stride, offsets=window)
        check_minkowski(layer(x), theirs(f"{mode}Pooling")(a))
    unpool = native("PoolTranspose", dims)(stride=stride, offsets=window, mode="sum")
    check_minkowski(unpool(y, x), theirs("PoolingTranspose")(b))


def test_minkowski_layers_without_a_kernel(device):
    cells, feats = scene(device, 0)
    a, x = ME.SparseTensor(feats, cells), vl.SparseTensor(cells, feats)
    for mode in "Sum", "Avg", "Max":
        pooled = getattr(ME, f"MinkowskiGlobal{mode}Pooling")()(a)
        assert_close(getattr(vt, f"Global{mode}Pool")()(x), pooled.F)
    for name, mode in ("", "copy"), ("Addition", "add"), ("Multiplication", "mul"):
        expected = getattr(ME, f"MinkowskiBroadcast{name}")()(a, pooled)
        check_minkowski(vt.Broadcast(mode)(x, pooled.F), expected)
    both = vt.cat([x, vt.Broadcast()(x, pooled.F)])
    check_minkowski(both, ME.MinkowskiBroadcastConcatenation()(a, pooled))

    keep = feats[:, 0] > 0
    check_minkowski(vt.Prune()(x, keep), ME.MinkowskiPruning()(a, keep))
    others = scene(device, 1)
    b = ME.SparseTensor(*others[::-1], coordinate_manager=a.coordinate_manager)
    check_minkowski(x + vl.SparseTensor(*others), ME.MinkowskiUnion()(a, b))
    points = torch.rand(50, 3, device=device) * SIDE
    items = torch.arange(50, device=device).int() % 2
    expected = ME.MinkowskiInterpolation()(a, torch.cat([items[:, None], points], 1))
    assert_close(vt.Devoxelize(1.0)(points, x, items), expected, atol=1e-5, rtol=0)

    for ours, theirs in [
        (vt.BatchNorm(CHANNELS), ME.MinkowskiBatchNorm(CHANNELS)),
        (vt.InstanceNorm(CHANNELS, 1e-8, affine=True), ME.MinkowskiInstanceNorm(CHANNELS)),
        (vt.InstanceNorm(CHANNELS, 1e-6, affine=True), ME.MinkowskiStableInstanceNorm(CHANNELS)),
    ]:
        check_minkowski(ours.to(device)(x), theirs.to(device)(a))


@pytest.mark.parametrize(
    "name", [name for name, kind in vars(ME).items() if "MODULE" in getattr(kind, "__dict__", ())]
)
def test_minkowski_activations(device, name):
    cells, feats = scene(device, 0)
    theirs = getattr(ME, name)(*((0.5, 2.0) if "Threshold" in name else (1,) * ("Softm" in name)))
    ours = vt.OnFeatures(theirs.module).to(device).eval()
    check_minkowski(ours(vl.SparseTensor(cells, feats)), theirs(ME.SparseTensor(feats, cells)))


def torchsparse_taps(size, before):
    reach = [range(-b, k - b) for k, b in zip(size, before, strict=True)]
    taps = first_axis_fastest(reach) if math.prod(size) % 2 else [*itertools.product(*reach)]
    return torch.tensor(taps)


@seeded
def test_torchsparse_convolutions(device, seed):
    cells, feats = scene(device, seed)
    size, stride, padding = axes(seed, 3, [3] if seed % 2 else [2, 3], [2, 2, 3], [0, 1])
    middle, c = [(k - 1) // 2 for k in size], CHANNELS
    x = vl.SparseTensor(cells, feats)

    def pair(name, taps, stride, *arguments, named=(), **options):
        theirs = spnn.Conv3d(c, c, size, stride, *arguments, bias=True, **dict(named)).to(device)
        ours = native(name)(c, c, stride=stride, offsets=taps, **options)
        return holding(ours, theirs.kernel, theirs.bias), theirs

    def check(y, b):
        assert_same(y, b.C, b.F)

    a = torchsparse.SparseTensor(feats, cells, spatial_range=(2, SIDE, SIDE, SIDE))
    ours, theirs = pair(
        "Conv", torchsparse_taps(size, middle if math.prod(size) % 2 else [0] * 3), 1
    )
    check(ours(x), theirs(a))

    taps = torchsparse_taps(size, padding)
    extent = [(SIDE + 2 * p - k) // s + 1 for k, s, p in zip(size, stride, padding, strict=True)]
    ours, theirs = pair("Conv", taps, stride, padding, support="reached", bounds=(0, extent))
    check(y := ours(x), b := theirs(a))
    ours, theirs = pair("ConvTranspose", taps, stride, named={"transposed": True})
    check(ours(y, x), theirs(b))

    taps = torchsparse_taps(size, middle)
    config = {"kmap_mode": "hashmap", "downsample_mode": "minkowski"}
    ours, theirs = pair("Conv", taps, stride, named={"config": config})
    a = torchsparse.SparseTensor(feats, cells, spatial_range=(2, 999, 999, 999))
    check(y := ours(x), b := theirs(a))
    generative = {"transposed": True, "generative": True, "config": config}
    ours, theirs = pair("ConvTranspose", -taps, stride, named=generative)
    grown = vt.PoolTranspose3d(stride=stride, offsets=taps, bounds=(0, 999))(y)
    check(ours(y, grown), theirs(b))


def test_torchsparse_layers_without_a_kernel(device):
    cells, feats = scene(device, 0)
    a, x, c = torchsparse.SparseTensor(feats, cells), vl.SparseTensor(cells, feats), CHANNELS
    column = {"stride": (1, SIDE, 1), "offsets": [(0, height, 0) for height in range(SIDE)]}
    from_above = spnn.ToBEVConvolution(c, c, SIDE).to(device)
    for ours, theirs in [
        (vt.BatchNorm(c), spnn.BatchNorm(c)),
        (vt.GroupNorm(1, c), spnn.GroupNorm(1, c)),
        (vt.LayerNorm(c, elementwise_affine=False), spnn.InstanceNorm(len(cells))),
        (vt.Crop((2, 1, 0), (5, 6, SIDE)), spnn.SparseCrop((0, 2, 1), (2, 6, 7))),
        (vt.AvgPool3d(**column), spnn.ToBEVReduction()),
        (holding(vt.Conv3d(c, c, bias=False, **column), from_above.kernel, None), from_above),
    ]:
        b = theirs.to(device)(a)
        assert_same(ours.to(device)(x), b.C, b.F)
    assert_close(vt.GlobalAvgPool()(x), spnn.GlobalAvgPool()(a))
    assert_close(vt.GlobalMaxPool()(x), spnn.GlobalMaxPool()(a))
    image = vt.ToDense([SIDE] * 3)(x).movedim(3, 1).flatten(1, 2)
    assert_close(image, spnn.ToBEVHeightCompression(c, [SIDE] * 3).to(device)(a))


def test_a_layer_follows_a_change_of_its_geometry(device):
    x = vl.SparseTensor(*scene(device, 0))
    layer = vt.Conv3d(CHANNELS, 2, stride=2).to(device)
    layer(x)
    layer.support, layer.bounds, layer.capacity = "reached", [1, [3, 4, 5]], 200
    options = {"support": "reached", "bounds": (1, (3, 4, 5)), "capacity": 200}
    assert_close(layer(x).feats, vl.ops.conv3d(x, *layer.parameters(), stride=2, **options).feats)
    assert "support='reached', bounds=(1, (3, 4, 5)), capacity=200" in repr(layer)
    options = {"bounds": (0, 4), "capacity": 200}
    y = vt.AvgPool3d()(x)
    expected = vl.ops.trilinear_upsample3d(y, **options)
    assert_close(vt.TrilinearUpsample3d(**options)(y).feats, expected.feats)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vt.Conv3d(1, 1, support="all"), "support"),
        (lambda: vt.Conv3d(1, 1, bounds=(0, 4)), "bounds"),
        (lambda: vt.SubmConv3d(1, 1, support="reached"), "support"),
        (lambda: vt.SubmConv3d(1, 1, capacity=4), "capacity"),
        (lambda: vt.MaxPool3d(offsets=[(0, 0)]), "offsets"),
        (lambda: vt.OnFeatures(torch.relu), "Module"),
    ],
)
def test_a_layer_that_cannot_work_is_refused_when_it_is_made(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_module_on_the_features_leaves_padding_zero_and_must_keep_the_rows(device):
    cells, feats = scene(device, 0)
    x = vl.SparseTensor(cells, feats, active_rows=torch.tensor([5], device=device).int())
    expected = nn.functional.pad(feats[:5].sigmoid(), (0, 0, 0, len(feats) - 5))
    assert_close(vt.OnFeatures(nn.Sigmoid())(x).feats, expected)
    with pytest.raises(ValueError, match="feats"):
        vt.OnFeatures(nn.Flatten(0))(x)
