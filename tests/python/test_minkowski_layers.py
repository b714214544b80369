"""The MinkowskiEngine drop-in's layers, against recorded results and a model of the rules."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from minkowski_model import Level, Model, combine
from torch import nn
from torch.testing import assert_close

import voxlace.compat.minkowski as ME
from voxlace.compat.minkowski.modules import resnet_block, senet_block
from voxlace.compat.minkowski.utils.gradcheck import gradcheck

KINDS = [
    "Convolution",
    "ConvolutionTranspose",
    "GenerativeConvolutionTranspose",
    "ChannelwiseConvolution",
    "SumPooling",
    "AvgPooling",
    "MaxPooling",
    "PoolingTranspose",
]


def by_cell(x):
    return dict(zip(map(tuple, x.C.tolist()), x.F.cpu(), strict=True))


def cloud(device, dims=3, rows=60, channels=2, stride=1, items=(0, 1), reach=4):
    cells = torch.randint(-reach, reach, (rows, 1 + dims)) * stride
    cells[:, 0] = torch.tensor(items)[torch.randint(len(items), (rows,))]
    cells = cells.unique(dim=0)
    cells = cells[torch.randperm(len(cells))].int()
    feats = torch.randn(len(cells), channels, dtype=torch.float64)
    return ME.SparseTensor(feats, cells, stride, device=device, requires_grad=True)


def line(xs, values, device, **options):
    cells = torch.tensor([[0, x] for x in xs], dtype=torch.int32)
    return ME.SparseTensor(torch.tensor(values)[:, None], cells, device=device, **options)


def along_line(x):
    return {cell[1]: row.item() for cell, row in by_cell(x).items()}


def test_recorded_results_reproduce(shared_data, device):
    paths = sorted((shared_data / "minkowski").glob("*.npz"))
    assert paths
    for path in paths:
        case = dict(np.load(path))
        layers = json.loads(str(case.pop("layers")))
        case = {name: torch.tensor(array) for name, array in case.items()}
        network = nn.Sequential(*(getattr(ME, name)(**options) for name, options in layers))
        network.load_state_dict({k[6:]: v for k, v in case.items() if k.startswith("state.")})
        feats = case["feats"].requires_grad_()
        y = network.to(device)(ME.SparseTensor(feats, case["coords"], device=device))
        y.F.square().sum().backward()

        rows = by_cell(y)
        assert len(y) == len(case["out_coords"]), path.name
        found = {f"grad.{name}": value.grad.cpu() for name, value in network.named_parameters()}
        found["grad_feats"] = feats.grad
        found["out_feats"] = torch.stack([rows[tuple(c)] for c in case["out_coords"].tolist()])
        assert_close(found, {name: case[name] for name in found}, rtol=1e-4, atol=1e-4)


def random_layer(random, x):
    """A layer that fits `x`, and its arguments for the model."""
    kind, dims = random.choice(KINDS), x.D
    transposed = "Transpose" in kind
    cross = random.random() < 0.2

    def per_axis(choices):
        return tuple(int(random.choice(choices(axis))) for axis in range(dims))

    stride = per_axis(
        lambda a: [s for s in (1, 2, 3) if not transposed or x.tensor_stride[a] % s == 0]
    )
    size = per_axis(lambda _: (1, 3, 5) if cross else (1, 2, 3, 4)[: 6 - dims])
    size = stride if random.random() < 0.25 and not cross else size
    dilation = per_axis(lambda _: (1, 1, 2))
    can_expand = kind in ("Convolution", "ConvolutionTranspose", "PoolingTranspose")
    expand = can_expand and random.random() < 0.3
    generator = ME.KernelGenerator(
        size, stride, dilation, False, ME.RegionType(cross), None, expand, dimension=dims
    )
    options = {"kernel_generator": generator, "dimension": dims}
    if "Pooling" in kind:
        arguments = size, stride
    else:
        arguments = (2,) if "Channelwise" in kind else (2, 2)
        options |= {"bias": True} | ({"expand_coordinates": expand} if can_expand else {})
    layer = getattr(ME, f"Minkowski{kind}")(*arguments, **options).to(x.device, x.dtype)
    rules = {"cross": cross, "transposed": transposed, "pooling": "Pooling" in kind}
    return kind, layer, (size, stride, dilation), rules | {"expand": expand or "Generative" in kind}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("on_lattice", [True, False])
def test_random_chains_follow_the_rules(seed, on_lattice, device):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    x = first = cloud(device, 1 + seed % 4, 24, stride=int(random.choice([1, 2, 6])), reach=3)
    if not on_lattice:
        cells = x.C // x.C.new_tensor([1, *x.tensor_stride])
        x = first = ME.SparseTensor(x.F.detach(), cells, 2, requires_grad=True)
    level = Level(by_cell(x), tuple(x.tensor_stride))
    model, leaves = Model(level), [first.F]
    for _ in range(4):
        kind, layer, shape, rules = random_layer(random, x)
        if getattr(layer, "use_mm", False) or len(x) * layer.kernel_generator.kernel_volume > 1500:
            continue
        is_by_parent = rules["pooling"] and shape[0] == shape[1]
        is_coarser = not rules["transposed"] and min(x.tensor_stride + list(shape[1])) > 1
        if is_by_parent and not (on_lattice or is_coarser):
            continue  # The model, like the original, finds no parents between cells.
        y = layer(x)
        if not len(y):
            break
        x, (level, edges) = y, model.edges(level, *shape, **rules)
        level.rows = {cell: combine(kind, edges[cell], layer, 2) for cell in edges}
        leaves += layer.parameters()
        assert list(by_cell(x)) == list(level.rows), layer
        assert tuple(x.tensor_stride) == level.stride
        assert_close(x.F.cpu(), torch.stack(list(level.rows.values())))

    # A tie in a maximum may go either way, but only between equal values, which are constants.
    losses = x.F.square().sum(), sum(row.square().sum() for row in level.rows.values())
    if losses[1].requires_grad:
        found, expected = (
            torch.autograd.grad(loss, leaves, retain_graph=True, materialize_grads=True)
            for loss in losses
        )
        assert_close(found, expected)


def test_taps_run_first_axis_fastest(device):
    conv = ME.MinkowskiConvolution(1, 1, 2, dimension=2).to(device)
    conv.kernel.data[:, 0, 0] = torch.tensor([1.0, 10, 100, 1000])
    cells = torch.tensor([[0, 0, 0], [0, 1, 0], [0, 0, 1]])
    y = conv(ME.SparseTensor(torch.tensor([[1.0], [2], [3]]), cells, device=device))
    assert y.F.flatten().tolist() == [321, 2, 3]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("edit", ["assigned", "one number", "in place"])
@pytest.mark.parametrize("name", ["dilation", "stride"])
def test_a_kernel_that_is_changed_later_is_used(kind, edit, name, device):
    def layer(**options):
        channels = [] if "Pooling" in kind else [2] if "Channelwise" in kind else [2, 2]
        make = getattr(ME, f"Minkowski{kind}")
        torch.manual_seed(0)
        return make(*channels, 3, **{"stride": 1} | options, dimension=2).to(device, x.dtype)

    x = cloud(device, dims=2, stride=2)
    changed = layer()
    changed(x)
    if edit == "in place":
        getattr(changed.kernel_generator, f"kernel_{name}")[:] = 2, 2
    else:
        setattr(changed.kernel_generator, f"kernel_{name}", [2, 2] if edit == "assigned" else 2)
    assert_close(by_cell(changed(x)), by_cell(layer(**{name: 2})(x)))


def test_modes_that_are_changed_later_are_used(device):
    x, pool = line([0, 1], [1.0, 3], device), ME.MinkowskiAvgPooling(2, 2, dimension=1)
    pool.pooling_mode = ME.PoolingMode.LOCAL_MAX_POOLING
    spread = ME.MinkowskiBroadcastAddition()
    spread.operation_type = ME.BroadcastMode.ELEMENTWISE_MULTIPLICATION
    assert pool(x).F.item() == 3
    assert along_line(spread(x, ME.MinkowskiGlobalSumPooling()(x))) == {0: 4, 1: 12}


def test_every_convolution_lands_on_a_given_set(device):
    x, cells = line([0, 1], [1.0, 3], device), torch.tensor([[0, 1], [0, 5]])
    for conv in (
        ME.MinkowskiConvolution(1, 1, 1, dimension=1),
        ME.MinkowskiChannelwiseConvolution(1, 1, dimension=1),
    ):
        nn.init.constant_(conv.to(device).kernel, 2)
        assert along_line(conv(x, cells)) == {1: 6, 5: 0}


def test_base_classes_take_the_originals_positional_arguments():
    x = line([0], [1.0], "cpu", tensor_stride=2)
    conv = ME.MinkowskiConvolutionBase(1, 1, 2, 2, 1, False, None, True, False, None, 1)
    pool = ME.MinkowskiPoolingBase(3, 2, 1, None, False, ME.PoolingMode.LOCAL_SUM_POOLING, 1)
    assert (conv(x).tensor_stride, pool(x).tensor_stride) == ([1], [4])
    for block in (
        senet_block.SEBasicBlock(8, 8, 1, 1, None, 4, 2),
        senet_block.SEBottleneck(8, 2, 1, 1, None, 2, 4),
    ):
        assert (block.conv1.dimension, block.se.fc[0].linear.out_features) == (2, 2)


def test_the_autograd_functions_are_the_layers(device):
    x = cloud(device, dims=2, stride=2)
    feats, key, manager = x.F, x.coordinate_map_key, x.coordinate_manager
    down = ME.MinkowskiConvolution(2, 3, 3, 2, dimension=2).to(device, x.dtype)
    up = ME.MinkowskiConvolutionTranspose(2, 3, 3, 2, dimension=2).to(device, x.dtype)
    pool, unpool = (
        ME.MinkowskiMaxPooling(3, 2, dimension=2),
        ME.MinkowskiPoolingTranspose(3, 2, dimension=2),
    )
    total, mask = ME.MinkowskiGlobalSumPooling(), feats[:, 0] > 0
    for name, arguments, wanted in [
        ("Convolution", (down.kernel, down.kernel_generator, None), down(x)),
        ("ConvolutionTranspose", (up.kernel, up.kernel_generator, None), up(x)),
        ("LocalPooling", (pool.pooling_mode, pool.kernel_generator), pool(x)),
        ("LocalPoolingTranspose", (unpool.pooling_mode, unpool.kernel_generator), unpool(x)),
        ("GlobalPooling", (total.pooling_mode,), total(x)),
        ("Pruning", (mask,), ME.MinkowskiPruning()(x, mask)),
    ]:
        function, found = getattr(ME, f"Minkowski{name}Function"), ME.CoordinateMapKey(3)
        for out_key in (None, found, wanted.coordinate_map_key):
            assert torch.equal(function.apply(feats, *arguments, key, out_key, manager), wanted.F)
        assert torch.equal(manager.get_coordinates(found), wanted.C)

    sums, parent = total(x), pool(x)
    arguments = feats, sums.F, ME.BroadcastMode(1), key, sums.coordinate_map_key, manager
    assert_close(ME.MinkowskiBroadcastFunction.apply(*arguments), feats * sums.F[x.C[:, 0]])
    normalized = ME.MinkowskiInstanceNorm(2).to(device, x.dtype)(x).F
    assert_close(ME.MinkowskiInstanceNormFunction.apply(feats, key, None, manager), normalized)
    assert_close(
        ME.MinkowskiInterpolationFunction.apply(feats, x.C.double(), key, manager)[0], feats
    )
    keys = [key, parent.coordinate_map_key], ME.CoordinateMapKey(3)
    union = ME.MinkowskiUnionFunction.apply(*keys, manager, feats, parent.F)
    assert_close(
        dict(zip(map(tuple, manager.get_coordinates(keys[1]).tolist()), union.cpu(), strict=True)),
        by_cell(x + parent),
    )
    assert gradcheck(ME.MinkowskiInstanceNormFunction, (feats, key, None, manager))


def test_products_with_listed_entries(device):
    rows, cols = torch.tensor([[1, 0, 1], [2, 0, 0]], device=device)
    values, dense = torch.tensor([[2.0, 3, 4], [10, 20, 30]], device=device)
    assert ME.spmm(rows, cols, values, (3, 3), dense[:, None]).flatten().tolist() == [30, 100, 0]
    mean = ME.MinkowskiSPMMAverageFunction.apply(rows, cols, (2, 3), dense[:, None])
    greatest = ME.MinkowskiDirectMaxPoolingFunction.apply(cols, rows, dense[:, None], 2)
    assert (mean.tolist(), greatest.tolist()) == ([[10], [20]], [[10], [30]])


def test_a_summary_counts_parameters(capsys):
    network = nn.Sequential(ME.MinkowskiConvolution(1, 4, 3, dimension=1), ME.MinkowskiLinear(4, 2))
    network[1].requires_grad_(False)
    assert ME.utils.summary(network, line([0, 1], [1.0, 2], "cpu")) == (22, 12)
    assert "[2, 4]" in capsys.readouterr().out


def test_parameters_have_the_originals_names_and_shapes():
    network = nn.Sequential(
        ME.MinkowskiConvolution(2, 3, 1, bias=True, dimension=3),
        ME.MinkowskiConvolution(2, 3, 1, stride=2, dimension=3),
        ME.MinkowskiConvolution(2, 3, 1, stride=2, dimension=1),
        ME.MinkowskiChannelwiseConvolution(2, 3, dimension=2),
        ME.MinkowskiInstanceNorm(2),
        ME.MinkowskiLinear(2, 3, bias=False),
        ME.MinkowskiPReLU(),
        ME.MinkowskiBatchNorm(2, track_running_stats=False),
    )
    for again in (copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert {name: tuple(value.shape) for name, value in again.state_dict().items()} == {
            "0.kernel": (2, 3),
            "0.bias": (1, 3),
            "1.kernel": (1, 2, 3),
            "2.kernel": (2, 3),
            "3.kernel": (9, 2),
            "4.weight": (1, 2),
            "4.bias": (1, 2),
            "5.linear.weight": (3, 2),
            "6.module.weight": (1,),
            "7.bn.weight": (2,),
            "7.bn.bias": (2,),
        }


def test_keys_say_which_set_a_layer_lands_on(device):
    x = cloud(device)
    down, pool = (
        ME.MinkowskiConvolution(2, 2, 3, 2, dimension=3),
        ME.MinkowskiMaxPooling(2, 2, dimension=3),
    )
    up, grow = (
        kind(2, 2, 2, 2, dimension=3).to(device, x.dtype)
        for kind in (ME.MinkowskiConvolutionTranspose, ME.MinkowskiGenerativeConvolutionTranspose)
    )
    y = down.to(device, x.dtype)(x)
    assert y.coordinate_map_key == pool(x).coordinate_map_key == ME.CoordinateMapKey([2, 2, 2], "")
    assert len({x.coordinate_map_key, grow(y).coordinate_map_key, grow(y).coordinate_map_key}) == 3
    pruned = ME.MinkowskiPruning()(y, y.F[:, 0] > 0)
    assert torch.equal(pruned.C, y.C[y.F[:, 0] > 0]) and torch.equal(pruned.F, y.F[y.F[:, 0] > 0])
    assert up(pruned).coordinate_map_key == x.coordinate_map_key
    assert pool(pruned).coordinate_map_key != pool(y).coordinate_map_key


def test_a_given_output_set_may_lie_anywhere(device):
    x = line([0, 2, 4], [1.0, 2, 4], device, tensor_stride=2)
    conv = ME.MinkowskiConvolution(1, 1, 3, dimension=1).to(device)
    up = ME.MinkowskiConvolutionTranspose(1, 1, 3, 2, dimension=1).to(device)
    conv.kernel.data[:, 0, 0] = up.kernel.data[:, 0, 0] = torch.tensor(
        [1.0, 10, 100], device=device
    )
    cells = torch.tensor([[0, 6], [0, 3], [0, 2]], dtype=torch.int32)
    assert along_line(conv(x, cells)) == {6: 4, 3: 0, 2: 421}
    assert conv(x, cells[::2]).tensor_stride == [2]
    target = line([5, 3, 2], [0.0] * 3, device, coordinate_manager=x.coordinate_manager)
    for given in (target, target.coordinate_map_key, target.C):
        assert along_line(up(x, given)) == {5: 400, 3: 204, 2: 20}


def test_tensors_on_other_cells_meet_on_their_union(device):
    a = line([0, 2], [3.0, 8], device, tensor_stride=2)
    b = line([2, 1], [2.0, 5], device, coordinate_manager=a.coordinate_manager)
    assert along_line(a + b) == {0: 3, 1: 5, 2: 10}
    assert along_line(a - b) == {0: 3, 1: -5, 2: 6}
    assert along_line(a * b) == {0: 3, 1: 0, 2: 16}
    assert along_line(a / b) == {0: 3, 1: 0, 2: 4}
    assert along_line(ME.MinkowskiUnion()(a, b, b)) == {0: 3, 1: 10, 2: 12}
    assert (a + b).tensor_stride == [1]
    for join in (ME.cat, ME.SparseTensor.__iadd__):
        with pytest.raises(ValueError, match="one key"):
            join(a, b)
    with pytest.raises(ValueError, match="one coordinate manager"):
        a + line([0, 2], [1.0, 1], device, tensor_stride=2)


@pytest.mark.parametrize("items", [(0,), (0, 1, 2), (1, 4)])
def test_global_layers_work_item_by_item(items, device):
    x = cloud(device, items=items)
    parts = [x.F[x.C[:, 0] == item] for item in items]
    place = torch.tensor([items.index(item) for item in x.C[:, 0].tolist()], device=device)
    for name, reduce in (("Sum", torch.sum), ("Max", torch.amax), ("Avg", torch.mean)):
        pooled = getattr(ME, f"MinkowskiGlobal{name}Pooling")()(x)
        assert_close(pooled.F, torch.stack([reduce(part, 0) for part in parts]))
    assert pooled.C.tolist() == [[item, 0, 0, 0] for item in items]
    assert pooled.tensor_stride == [0, 0, 0]
    means = pooled.F[place]
    assert_close(ME.MinkowskiBroadcastAddition()(x, pooled).F, x.F + means)
    assert_close(ME.MinkowskiBroadcastMultiplication()(x, pooled).F, x.F * means)
    wide = ME.MinkowskiBroadcastConcatenation()(x, ME.cat(pooled, pooled))
    assert_close(wide.F, torch.cat([x.F, means, means], 1))

    norm = ME.MinkowskiInstanceNorm(2).to(device, x.dtype)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    variances = torch.stack([part.var(0, correction=0) for part in parts])[place]
    assert_close(norm(x).F, (x.F - means) / (variances + 1e-8).sqrt() * norm.weight + norm.bias)


def test_blocks_compute_their_residual_sum(device):
    x = cloud(device, channels=8)
    shortcut = ME.MinkowskiConvolution(8, 8, 1, 2, dimension=3)
    block = resnet_block.Bottleneck(8, 2, 2, 2, shortcut, dimension=3).to(device, x.dtype)
    assert [block.conv1.kernel.shape, block.conv3.kernel.shape] == [(8, 2), (2, 8)]
    assert block.conv2.kernel_generator.kernel_dilation == [2, 2, 2]
    parts = block.conv1, block.norm1, block.relu, block.conv2, block.norm2, block.relu
    branch = nn.Sequential(*parts, block.conv3, block.norm3)(x)
    assert_close(block(x).F, (branch.F + shortcut(x).F).relu())

    block = senet_block.SEBasicBlock(8, 8, reduction=4, D=3).to(device, x.dtype)
    branch = nn.Sequential(block.conv1, block.norm1, block.relu, block.conv2, block.norm2)(x)
    gates = block.se.fc(ME.MinkowskiGlobalAvgPooling()(branch)).F[x.C[:, 0]]
    assert_close(block(x).F, (branch.F * gates + x.F).relu())


def test_synchronised_norms_take_over_the_state(device):
    x = cloud(device)
    plain = nn.Sequential(ME.MinkowskiBatchNorm(2, momentum=0.5)).to(device, x.dtype)
    synced = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
    assert type(synced[0]) is ME.MinkowskiSyncBatchNorm
    assert_close(synced(x).F, plain(x).F)
    assert_close(synced.state_dict(), plain.state_dict())


def test_autocast_runs_in_half_and_keeps_float32_gradients(device):
    network = nn.Sequential(
        ME.MinkowskiConvolution(2, 8, 3, bias=True, dimension=3),
        ME.MinkowskiInstanceNorm(8),
        senet_block.SEBasicBlock(8, 8, reduction=2, D=3),
        ME.MinkowskiChannelwiseConvolution(8, 3, 2, dimension=3),
        ME.MinkowskiConvolutionTranspose(8, 8, 2, 2, dimension=3),
        ME.MinkowskiConvolution(8, 2, 1, bias=True, dimension=3),
    ).to(device)
    x = cloud(device).float()
    with torch.autocast(device, torch.bfloat16):
        y = network(x)
    y.F.float().sum().backward()
    assert y.dtype is torch.bfloat16
    assert_close(y.F.float(), network(x).F, atol=0.02, rtol=0.05)
    assert {parameter.grad.dtype for parameter in network.parameters()} == {torch.float32}


def test_a_tensor_without_rows_passes_through(device):
    x = cloud(device, stride=2).float()
    network = nn.Sequential(
        ME.MinkowskiGenerativeConvolutionTranspose(2, 2, 2, 2, dimension=3),
        ME.MinkowskiConvolution(2, 2, 1, dimension=3),
        ME.MinkowskiAvgPooling(3, 4, dimension=3),
        ME.MinkowskiGlobalMaxPooling(),
    ).to(device)
    pooled = network(ME.MinkowskiPruning()(x, torch.zeros(len(x), dtype=torch.bool)))
    assert pooled.F.tolist() == [[0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ME.MinkowskiConvolution(2, 2, 3), "dimension"),
        (lambda x: ME.MinkowskiConvolution(2, 2, 3, dimension=6), "1 to 4"),
        (lambda x: ME.MinkowskiConvolution(2, 2, dimension=3), "kernel_size"),
        (lambda x: ME.MinkowskiMaxPooling(2, (2, 2), dimension=3), "stride"),
        (lambda x: ME.MinkowskiMaxPooling(2, dimension=2)(x), "dimension 2"),
        (lambda x: ME.MinkowskiPoolingTranspose(2, 2, dimension=3)(x), "must divide"),
        (lambda x: ME.KernelGenerator(2, region_type=ME.RegionType(1), dimension=3), "odd"),
        (lambda x: ME.MinkowskiBroadcast()(x, x), "each of the batch items"),
        (lambda x: ME.MinkowskiGlobalMaxPooling()(x, x), "origin"),
        (lambda x: ME.KernelGenerator(3, region_offsets=x.C[:, 1:], dimension=3), "no effect"),
    ],
)
def test_bad_layers_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(cloud("cpu"))
