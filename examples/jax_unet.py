"""Trains a sparse U-Net to find the ground in simulated LiDAR scans, in one jitted step with optax.

Scans differ in size. Each is padded to one capacity, and its voxels and relations are built inside
the step, which is therefore compiled once.

    python examples/jax_unet.py [--steps N] [--voxels CAPACITY]
"""

import argparse

import jax
import numpy as np
import optax
from jax import numpy as jnp

import voxlace as vl
from voxlace import ops
from voxlace.jax import pad

POINTS = 16_000
VOXEL_SIZE = 0.5
WIDTH = 16
HALVE = {"kernel_size": 2, "stride": 2}


def make_weights() -> dict[str, jax.Array]:
    shapes = {
        "stem": (27, 2, WIDTH),
        "down": (8, WIDTH, WIDTH),
        "middle": (27, WIDTH, WIDTH),
        "up": (8, WIDTH, WIDTH),
        "head": (1, 2 * WIDTH, 1),
    }
    rng = np.random.default_rng(0)
    return {
        name: jnp.asarray(rng.normal(size=shape) / np.sqrt(shape[0] * shape[1]))
        for name, shape in shapes.items()
    }


def unet(weights: dict[str, jax.Array], x: vl.SparseTensor) -> vl.SparseTensor:
    def activated(y: vl.SparseTensor) -> vl.SparseTensor:
        return ops.relu(ops.batch_norm(y))

    fine = activated(ops.subm_conv3d(x, weights["stem"]))
    coarse = activated(ops.conv3d(fine, weights["down"], **HALVE))
    coarse += activated(ops.subm_conv3d(coarse, weights["middle"]))
    up = activated(ops.conv_transpose3d(coarse, weights["up"], coordinates=fine, **HALVE))
    return ops.subm_conv3d(ops.cat([fine, up]), weights["head"], kernel_size=1)


def evaluate(weights, scan, count, voxels: int):
    """The loss and the accuracy on the real points."""
    points, is_ground = scan
    feats = jnp.stack([jnp.ones(POINTS), points[:, 2]], axis=1)
    x = ops.voxelize(points, feats, VOXEL_SIZE, active_rows=count, capacity=voxels)
    y = unet(weights, x)
    y.check()  # Too many voxels are then an error. Without this, they would make the loss NaN.
    logits = ops.devoxelize(points, y, VOXEL_SIZE, interpolation="containing")[:, 0]
    is_real = jnp.arange(POINTS) < count
    loss = optax.sigmoid_binary_cross_entropy(logits, is_ground).mean(where=is_real)
    return loss, ((logits > 0) == is_ground).mean(where=is_real)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--voxels", type=int, default=8000, help="the most that a scan may have")
    args = parser.parse_args()
    optimizer = optax.adam(1e-2)

    @jax.jit
    def step(weights, state, scan, count):
        print("compiling the step")
        (loss, accuracy), grads = jax.value_and_grad(evaluate, has_aux=True)(
            weights, scan, count, args.voxels
        )
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(weights, updates), state, loss, accuracy

    weights = make_weights()
    state = optimizer.init(weights)
    for seed in range(args.steps):
        scan = vl.simulation.simulate_scan(seed, sensor="beams16", thinning=0.2)
        padded, count = pad((scan.points, scan.ground), POINTS)
        weights, state, loss, accuracy = step(weights, state, padded, count)
        if seed % 10 == 0 or seed == args.steps - 1:
            print(f"scan {seed}, {count[0]} points: loss {loss:.3f}, accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
