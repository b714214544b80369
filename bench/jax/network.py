"""The benchmark's MinkUNet as a JAX function, with the weights of its PyTorch twin."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import numpy as jnp
from torch import Tensor, nn

import voxlace as vl
import voxlace.torch as vt
from bench.minkunet import MinkUNet, Residual, UpStage
from voxlace import ops

Weights = dict[str, jax.Array]


def to_jax(tensor: Tensor) -> jax.Array:
    return jnp.from_dlpack(tensor.detach().contiguous())


def weights_of(network: MinkUNet) -> Weights:
    return {name: to_jax(x) for name, x in network.state_dict().items() if x.is_floating_point()}


def level_sizes(coords: Tensor, levels: int) -> list[int]:
    """The rows after each halving."""
    return [ops.downsample_coords(coords, 2**level).count for level in range(1, levels + 1)]


def forward(
    network: MinkUNet, capacities: Sequence[int], weights: Weights, x: vl.SparseTensor
) -> vl.SparseTensor:
    """Inference. `network` gives the structure, and `capacities` the rows after each halving."""
    names = {module: name for name, module in network.named_modules()}

    def run(module: Any, x: vl.SparseTensor, **options: Any) -> vl.SparseTensor:
        def own(name: str) -> jax.Array:
            return weights[f"{names[module]}.{name}"]

        match module:
            case nn.Sequential():
                for layer in module:
                    x = run(layer, x, **options)
                return x
            case Residual():
                return ops.relu(run(module.body, x) + run(module.shortcut, x))
            case UpStage():
                up = run(module.activation, run(module.up, x, **options))
                return run(module.blocks, ops.cat([up, options["coordinates"]]))
            case vt.SubmConv3d():
                return ops.subm_conv3d(x, own("weight"))
            case vt.Conv3d():
                return ops.conv3d(x, own("weight"), kernel_size=2, stride=2, **options)
            case vt.ConvTranspose3d():
                return ops.conv_transpose3d(x, own("weight"), **options)
            case vt.Linear():
                no_tf32 = "highest" if x.feats.dtype == jnp.float32 else None
                return x.replace(jnp.matmul(x.feats, own("weight").T, precision=no_tf32))
            case vt.BatchNorm():
                mean, var = own("running_mean"), own("running_var")
                return ops.batch_norm(x, weight=own("weight"), bias=own("bias"), mean=mean, var=var)
            case vt.ReLU():
                return ops.relu(x)
        raise TypeError(f"MinkUNet has no {type(module).__name__}")

    x, skips = run(network.stem, x), []
    for down, capacity in zip(network.downs, capacities, strict=True):
        skips.append(x)
        x = run(down, x, capacity=capacity)
    for up in network.ups:
        x = run(up, x, coordinates=skips.pop())
    return run(network.classifier, x)
