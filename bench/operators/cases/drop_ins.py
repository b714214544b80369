"""For a case, the same work in the words of each drop-in that has the operator."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from bench.operators.baselines import ascending
from bench.operators.case import Call, Timed, Untimed
from bench.operators.cases.features import GROUPS
from bench.operators.inputs import CHANNELS
from voxlace.compat import minkowski, torchsparse
from voxlace.compat.spconv import pytorch
from voxlace.compat.spconv.pytorch.functional import sparse_add
from voxlace.compat.torchsparse import nn as torchsparse_nn

# As untyped as the libraries that they stand for.
ME: Any = minkowski
spconv: Any = pytorch
TS: Any = torchsparse
spnn: Any = torchsparse_nn

C = CHANNELS
SHAPE = [4096] * 3
TENSORS: dict[str, Callable[[Tensor, Tensor, int], Any]] = {
    "minkowski": lambda coords, feats, items: ME.SparseTensor(feats, coords),
    "spconv": lambda coords, feats, items: spconv.SparseConvTensor(feats, coords, SHAPE, items),
    "torchsparse": lambda coords, feats, items: TS.SparseTensor(feats, coords, 1, (items, *SHAPE)),
}


def holding(module: nn.Module, *values: Tensor) -> nn.Module:
    """In evaluation mode, with these for the first entries of its state."""
    module.to(values[0].device).eval()
    for own, value in zip(module.state_dict().values(), values, strict=False):
        own.copy_(value.reshape(own.shape))
    return module


def x_fastest(weight: Tensor) -> Tensor:
    return weight.view(*[round(len(weight) ** (1 / 3))] * 3, -1).transpose(0, 2)


def layers(from_coords: bool = False, **makers: Call) -> dict[str, Call]:
    """Each maker takes `Inputs`, and gives a layer. `from_coords` times its new tensor too."""

    def call(tensor: Call, make: Call) -> Call:
        def prepare(inputs: Any) -> Timed:
            layer, arrays = make(inputs), (inputs.coords, inputs.feats, inputs.items)
            if from_coords:
                return Timed(lambda: layer(tensor(*arrays)))
            return Timed(layer, tensor(*arrays))

        return prepare

    return {name: call(TENSORS[name], make) for name, make in makers.items()}


def on_two_sets(name: str, combine: Call) -> Call:
    def prepare(coords: Tensor, feats: Tensor, shifted: Tensor, other: Tensor, items: int) -> Timed:
        return Timed(
            combine, *(TENSORS[name](*x, items) for x in ((coords, feats), (shifted, other)))
        )

    return prepare


def like(x: Any, feats: Tensor) -> Any:
    """A MinkowskiEngine tensor on the same cells."""
    return ME.SparseTensor(
        feats, coordinate_map_key=x.coordinate_map_key, coordinate_manager=x.coordinate_manager
    )


def in_minkowski(layer: Call, second: Call) -> Call:
    """A layer of two arguments. `second` makes the other from the tensor and the inputs."""

    def prepare(inputs: Any) -> Timed:
        x = ME.SparseTensor(inputs.feats, inputs.coords)
        return Timed(layer, x, second(x, inputs))

    return prepare


def me_layer(kind: Any, weight: Tensor, size: int, stride: int) -> nn.Module:
    return holding(kind(C, C, size, stride, dimension=3), x_fastest(weight))


def spconv_layer(kind: Any, weight: Tensor, *sizes: int) -> nn.Module:
    return holding(kind(C, C, *sizes, bias=False, indice_key="key"), weight.permute(2, 0, 1))


def norm_state(i: Any) -> tuple[Tensor, ...]:
    return i.scale, i.bias, i.mean, i.var


def field_of(points: Tensor, batch: Tensor) -> Tensor:
    return torch.cat([batch[:, None], points], 1)


SUBMANIFOLD: dict[str, Call] = {
    "minkowski": lambda i: me_layer(ME.MinkowskiConvolution, i.weight3, 3, 1),
    "spconv": lambda i: spconv_layer(spconv.SubMConv3d, i.weight3, 3),
    "torchsparse": lambda i: holding(spnn.Conv3d(C, C, 3), x_fastest(i.weight3)),
}
STRIDED: dict[str, Call] = {
    "minkowski": lambda i: me_layer(ME.MinkowskiConvolution, i.weight2, 2, 2),
    "spconv": lambda i: spconv_layer(spconv.SparseConv3d, i.weight2, 2, 2),
    "torchsparse": lambda i: holding(spnn.Conv3d(C, C, 2, 2), i.weight2),
}
BATCH_NORMS: dict[str, Call] = {
    "minkowski": lambda i: holding(ME.MinkowskiBatchNorm(C), *norm_state(i)),
    "spconv": lambda i: holding(spconv.SparseSequential(nn.BatchNorm1d(C)), *norm_state(i)),
    "torchsparse": lambda i: holding(spnn.BatchNorm(C), *norm_state(i)),
}


def down_and_up(**ups: Call) -> dict[str, Call]:
    def both(name: str) -> Call:
        return lambda i: nn.Sequential(STRIDED[name](i), ups[name](i))

    return layers(True, **{name: both(name) for name in ups})


def training(make: Call) -> Call:
    return lambda i: make(i).train()


CALLS: dict[str, dict[str, Call]] = {
    "ops.relu": layers(
        minkowski=lambda _: ME.MinkowskiReLU(),
        spconv=lambda _: spconv.SparseSequential(nn.ReLU()),
        torchsparse=lambda _: spnn.ReLU(),
    ),
    "ops.leaky_relu": layers(
        minkowski=lambda _: ME.MinkowskiLeakyReLU(), torchsparse=lambda _: spnn.LeakyReLU()
    ),
    "ops.silu": layers(minkowski=lambda _: ME.MinkowskiSiLU(), torchsparse=lambda _: spnn.SiLU()),
    "ops.sigmoid": layers(minkowski=lambda _: ME.MinkowskiSigmoid()),
    "ops.tanh": layers(minkowski=lambda _: ME.MinkowskiTanh()),
    "ops.gelu": layers(minkowski=lambda _: ME.MinkowskiGELU()),
    "ops.softplus": layers(minkowski=lambda _: ME.MinkowskiSoftplus()),
    "ops.linear": layers(minkowski=lambda i: holding(ME.MinkowskiLinear(C, C), i.weight, i.bias)),
    "ops.batch_norm": layers(False, **BATCH_NORMS),
    "ops.batch_norm, training": layers(
        False, **{name: training(make) for name, make in BATCH_NORMS.items()}
    ),
    "ops.instance_norm": layers(
        minkowski=lambda i: holding(ME.MinkowskiInstanceNorm(C), i.scale, i.bias)
    ),
    "ops.group_norm": layers(
        torchsparse=lambda i: holding(spnn.GroupNorm(GROUPS, C), i.scale, i.bias)
    ),
    "ops.global_sum_pool": layers(minkowski=lambda _: ME.MinkowskiGlobalSumPooling()),
    "ops.global_avg_pool": layers(
        minkowski=lambda _: ME.MinkowskiGlobalAvgPooling(),
        spconv=lambda _: spconv.SparseGlobalAvgPool(),
        torchsparse=lambda _: spnn.GlobalAvgPool(),
    ),
    "ops.global_max_pool": layers(
        minkowski=lambda _: ME.MinkowskiGlobalMaxPooling(),
        spconv=lambda _: spconv.SparseGlobalMaxPool(),
        torchsparse=lambda _: spnn.GlobalMaxPool(),
    ),
    "ops.broadcast, mul": {
        "minkowski": in_minkowski(
            ME.MinkowskiBroadcastMultiplication(),
            lambda x, i: like(ME.MinkowskiGlobalSumPooling()(x), i.per_item),
        )
    },
    "SparseTensor": {"minkowski": lambda coords, feats: ME.SparseTensor(feats, coords)},
    "SparseTensor.dense": {
        "spconv": lambda grid_coords, feats, grid_shape: Timed(
            spconv.SparseConvTensor(feats, grid_coords, grid_shape[1:], grid_shape[0]).dense, False
        ),
        "torchsparse": lambda grid_coords, feats, grid_shape: Timed(
            TS.SparseTensor(feats, grid_coords, 1, grid_shape).dense
        ),
    },
    "SparseTensor.from_dense": {"minkowski": lambda grid: ME.to_sparse(grid, "BXXXC")},
    "SparseTensor.__add__": {
        "minkowski": in_minkowski(lambda x, y: x + y, lambda x, i: like(x, i.other)),
        **layers(
            spconv=lambda i: lambda x: x + x.replace_feature(i.other),
            torchsparse=lambda i: TS.SparseTensor(i.other, i.coords).__add__,
        ),
    },
    "ops.cat": {"minkowski": in_minkowski(ME.cat, lambda x, i: like(x, i.other))},
    "ops.sparse_add": {
        "minkowski": in_minkowski(
            ME.MinkowskiUnion(),
            lambda x, i: ME.SparseTensor(
                i.other, i.shifted, coordinate_manager=x.coordinate_manager
            ),
        ),
        "spconv": on_two_sets("spconv", sparse_add),
        "torchsparse": on_two_sets("torchsparse", TS.generative_add),
    },
    "ops.prune_mask": {"minkowski": in_minkowski(ME.MinkowskiPruning(), lambda _, i: i.mask)},
    "ops.sparse_collate": {
        "minkowski": lambda item_coords, item_feats: ME.utils.sparse_collate(
            item_coords, item_feats, device=item_coords[0].device
        )
    },
    "ops.voxelize": {
        "minkowski": lambda points, feats, batch: Timed(
            lambda field: Untimed(ascending, (x := ME.TensorField(feats, field).sparse()).C, x.F),
            field_of(points / 2, batch),
        )
    },
    "ops.devoxelize": {
        "minkowski": in_minkowski(
            ME.MinkowskiInterpolation(), lambda _, i: field_of(i.points, i.batch)
        )
    },
    "ops.convolve": layers(False, **SUBMANIFOLD),
    "ops.subm_conv3d": layers(True, **SUBMANIFOLD),
    "ops.conv3d": layers(True, **STRIDED),
    "ops.conv_transpose3d, down and up": down_and_up(
        minkowski=lambda i: me_layer(ME.MinkowskiConvolutionTranspose, i.weight2, 2, 2),
        spconv=lambda i: spconv_layer(spconv.SparseInverseConv3d, i.weight2, 2),
        torchsparse=lambda i: holding(spnn.Conv3d(C, C, 2, 2, transposed=True), i.weight2),
    ),
    "ops.generative_conv_transpose3d": {
        "minkowski": lambda parents, parent_feats, weight2: Timed(
            lambda layer, coords: layer(ME.SparseTensor(parent_feats, coords, 2)),
            me_layer(ME.MinkowskiGenerativeConvolutionTranspose, weight2, 2, 2),
            parents * parents.new_tensor([1, 2, 2, 2]),
        )
    },
    "ops.sum_pool3d": layers(True, minkowski=lambda _: ME.MinkowskiSumPooling(2, 2, dimension=3)),
    "ops.avg_pool3d": layers(
        True,
        minkowski=lambda _: ME.MinkowskiAvgPooling(2, 2, dimension=3),
        spconv=lambda _: spconv.SparseAvgPool3d(2, 2),
    ),
    "ops.max_pool3d": layers(True, minkowski=lambda _: ME.MinkowskiMaxPooling(2, 2, dimension=3)),
}
