"""The ways in which users call an operator. Each makes a case's function ready to be timed."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from jax import numpy as jnp
from jax.experimental import sparse as jax_sparse

import voxlace as vl
import voxlace.jax
import voxlace.torch
from bench.jax.cells import HEADROOM
from bench.operators.case import Call, Timed
from bench.operators.inputs import Inputs, Scene
from bench.timing import Run

DROP_INS = "minkowski", "spconv", "torchsparse"
# For each interface, the framework of its arrays and of the baseline that it is held to.
INTERFACES = {
    "numpy": "numpy",
    "torch": "torch",
    "jax": "jax",
    "model": "torch",
    **dict.fromkeys(DROP_INS, "torch"),
}
# The inputs that a model file stores.
PARAMETERS = {"weight", "weight2", "weight3", "scale", "bias", "mean", "var"}


class Ready(NamedTuple):
    run: Run
    # That of the first call, which also warms up.
    result: Any


def inputs_of(scene: Scene, device: torch.device) -> dict[str, Inputs]:
    def to_torch(array: Any) -> torch.Tensor:
        return torch.from_numpy(array).to(device)

    def torch_matrix(m: Any) -> torch.Tensor:
        if m.format == "csr":
            indptr, indices, values = map(to_torch, (m.indptr, m.indices, m.data))
            return torch.sparse_csr_tensor(indptr, indices, values, m.shape)
        return torch.sparse_coo_tensor(to_torch(np.stack(m.coords)), to_torch(m.data), m.shape)

    def jax_matrix(m: Any) -> Any:
        is_sorted, m = m.format == "csr", m.tocoo()
        arrays = jnp.asarray(m.data), jnp.stack(m.coords, 1)
        return jax_sparse.BCOO(arrays, shape=m.shape, indices_sorted=is_sorted, unique_indices=True)

    return {
        "numpy": Inputs(scene, np.asarray, lambda matrix: matrix),
        "torch": Inputs(scene, to_torch, torch_matrix),
        "jax": Inputs(scene, jnp.asarray, jax_matrix),
    }


def eager(function: Call, inputs: Inputs) -> Ready:
    run: Run = partial(function, *inputs.of(function).values())
    result = run()
    return Ready(result, result()) if isinstance(result, Timed) else Ready(run, result)


def jitted(function: Call, inputs: Inputs, rows: int = 0) -> Ready:
    """Arrays are arguments, so that XLA folds none. A new set has room for more than `rows`."""
    given = inputs.of(function)
    for name, count in ("capacity", rows), ("parent_capacity", len(inputs.parents)):
        if name in given:
            given[name] = math.ceil(HEADROOM * count)
    leaves, tree = jax.tree.flatten(
        list(given.values()), lambda x: type(x) is not list and type(x) is not tuple
    )
    is_static = [isinstance(leaf, int | None) for leaf in leaves]
    arguments = [leaf for leaf, static in zip(leaves, is_static, strict=True) if not static]

    @jax.jit
    def compiled(*traced: Any) -> Any:
        rest = iter(traced)
        filled = (x if static else next(rest) for x, static in zip(leaves, is_static, strict=True))
        result = function(*jax.tree.unflatten(tree, filled))
        return result() if isinstance(result, Timed) else result

    def run() -> Any:
        return jax.block_until_ready(compiled(*arguments))

    return Ready(run, run())


def exported(function: Call, inputs: Inputs, example: Inputs) -> Ready:
    """A file takes any number of rows, so it is made from a small example."""
    given, kinds = example.of(function), torch.Tensor | vl.SparseTensor
    fed = [name for name, x in given.items() if isinstance(x, kinds) and name not in PARAMETERS]
    network = _Network(lambda values: function(**given | dict(zip(fed, values, strict=True))))
    path = example.folder / "operator.safetensors"
    voxlace.torch.export(network, path, inputs=[[given[name] for name in fed]])
    run = partial(vl.load(path), *(getattr(inputs, name) for name in fed))
    return Ready(run, run())


class _Network(torch.nn.Module):
    def __init__(self, function: Callable[[list[Any]], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, values: list[Any]) -> Any:
        return self.function(values)
