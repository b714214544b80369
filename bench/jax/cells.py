"""What is timed. In each cell voxlace under `jit` comes first, and all compute the same array."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from jax import numpy as jnp
from jax.experimental import sparse as jax_sparse

import voxlace as vl
from bench import minkunet, tasks, timing, workloads
from bench.jax import network
from bench.libraries.voxlace import Voxlace
from voxlace.jax import to_bcoo, to_bcsr

# Capacities leave this much room for a larger scan.
HEADROOM = 1.1


class Cell(NamedTuple):
    name: str
    # Each entrant's call, which waits for its result.
    runs: dict[str, Callable[[], Any]]
    tolerance: float = 1e-4


def jitted(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    compiled = jax.jit(function)
    return lambda: compiled(*arguments).block_until_ready()


def random(*shape: int, seed: int = 0) -> jax.Array:
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))


def networks(workload: str, device: torch.device) -> Iterator[Cell]:
    """From coordinates to logits, relations included."""
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    coords = tasks.sites_of(workload, device).coords
    feats = torch.tensor(np.asarray(random(len(coords), minkunet.IN_CHANNELS))).to(device, dtype)
    modules = minkunet.build(Voxlace(), device, dtype).eval().requires_grad_(False)
    capacities = [
        round(HEADROOM * rows) for rows in network.level_sizes(coords, len(modules.downs))
    ]

    def in_jax(weights: network.Weights, coords: jax.Array, feats: jax.Array) -> Any:
        return network.forward(modules, capacities, weights, vl.SparseTensor(coords, feats)).feats

    @torch.no_grad()
    def in_torch() -> Any:
        logits = modules(vl.SparseTensor(coords, feats)).feats
        timing.wait(device)
        return logits

    arguments = network.weights_of(modules), network.to_jax(coords), network.to_jax(feats)
    runs = {"voxlace": jitted(in_jax, *arguments), "voxlace.torch": in_torch}
    yield Cell(f"MinkUNet, {workload}", runs, 10 * tasks.TOLERANCES[dtype])


def products(workload: str, device: torch.device) -> Iterator[Cell]:
    """The matrix of a scan's 3 x 3 x 3 neighbourhoods, in float32."""
    edges = vl.ops.build_submanifold_kernel_relation(workloads.load(workload)).to_csr()
    indices = jnp.asarray(edges.indptr), jnp.asarray(edges.indices)
    csr = vl.sparse.CSR(*indices, random(edges.nnz), edges.shape)
    bcoo, bcsr = to_bcoo(csr), to_bcsr(csr)
    bcoo = jax_sparse.BCOO(
        (bcoo.data, bcoo.indices), shape=csr.shape, indices_sorted=True, unique_indices=True
    )
    forms = {"voxlace": csr, "BCOO": bcoo, "BCSR": bcsr}
    for columns in (), (16,), (128,):
        x = random(csr.shape[1], *columns)
        runs = {name: jitted(lambda A, x: A @ x, A, x) for name, A in forms.items()}
        if device.type == "cuda":
            for name in "BCOO", "BCSR":
                runs[f"{name}, cuSPARSE"] = with_cusparse(
                    jitted(lambda A, x: A @ x, forms[name], x)
                )
        yield Cell(f"A @ {x.shape}, {workload}", runs)

    def theirs(A: Any, x: jax.Array) -> Any:
        numbers = ((1,), (1,)), ((), ())
        return jax_sparse.bcoo_dot_general_sampled(x, x, A.indices, dimension_numbers=numbers)

    x = random(csr.shape[1], 64)
    ours = jitted(lambda A, x: vl.sparse.sddmm(A, x, x).values, csr, x)
    yield Cell(f"SDDMM, k = 64, {workload}", {"voxlace": ours, "BCOO": jitted(theirs, bcoo, x)})


def with_cusparse(run: Callable[[], Any]) -> Callable[[], Any]:
    """JAX reads its switch when it compiles, which is at the first call."""

    @cache
    def compiled() -> Callable[[], Any]:
        jax.config.update("jax_bcoo_cusparse_lowering", True)
        try:
            run()
        finally:
            jax.config.update("jax_bcoo_cusparse_lowering", False)
        return run

    return lambda: compiled()()


def solves(workload: str, device: torch.device) -> Iterator[Cell]:
    """Diagonally dominant systems, since JAX does not always pivot."""
    for batch, size, columns in (4096, 256, 1), (64, 4096, 1), (64, 256, 16):
        dl, d, du = (jnp.tanh(random(batch, size, seed=seed)) for seed in range(3))
        operands = dl.at[:, 0].set(0), d + 4, du.at[:, -1].set(0), random(batch, size, columns)
        runs = {
            "voxlace": jitted(vl.sparse.tridiagonal_solve, *operands),
            "lax": jitted(jax.lax.linalg.tridiagonal_solve, *operands),
        }
        yield Cell(f"{batch} tridiagonal systems of {size}, k = {columns}", runs)


SUITES = {"network": networks, "solves": solves, "products": products}
