"""What the cases take, by name. Each input is made at its first use."""

import inspect
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCSR
from numpy.typing import NDArray

import voxlace as vl
from bench.operators import baselines
from bench.operators.case import Call
from bench.workloads import Coords
from voxlace import ops

CHANNELS = 64
NEIGHBORS = 8


class Scene:
    """The inputs that are plain NumPy arrays, on the given cells. Files go in `folder`."""

    def __init__(self, coords: Coords, folder: Path) -> None:
        self.coords = coords
        self.folder = folder
        self.rows = len(self.coords)
        self.counts = tuple(np.bincount(self.coords[:, 0]).tolist())
        self.items = len(self.counts)
        self.batch = self.coords[:, 0].astype(np.int64)
        # The same cells a step further, of which some meet `coords` and some do not.
        self.shifted = self.coords + np.array([0, 1, 0, 0], np.int32)
        self.halves = self.coords >> np.array([0, 1, 1, 1], np.int32)
        self.weight3, self.weight2 = (random(n, CHANNELS, CHANNELS) / 32 for n in (27, 8))
        self.weight = random(CHANNELS, CHANNELS) / 8
        self.scale, self.bias, self.mean = (random(CHANNELS, seed=seed) for seed in range(3))
        self.var = 1 + self.mean**2
        self.per_item = random(self.items, CHANNELS)
        self.vector = random(self.rows)
        self.mask = self.vector > 0
        self.chosen = np.flatnonzero(self.mask)
        # Points lie inside their cells, far enough from the faces to stay there when rounded.
        self.points = self.coords[:, 1:].astype(np.float32) + np.tanh(random(self.rows, 3)) * 0.4
        self.points += 0.5

    def sample(self) -> "Scene":
        """The first few rows of each batch item."""
        firsts = [self.coords[self.batch == item][:50] for item in range(self.items)]
        return Scene(np.concatenate(firsts), self.folder)

    @cached_property
    def feats(self) -> NDArray[np.float32]:
        return random(self.rows, CHANNELS)

    @cached_property
    def other(self) -> NDArray[np.float32]:
        return self.feats[::-1].copy()

    @cached_property
    def wide_weight(self) -> NDArray[np.float32]:
        """A linear layer's, with about as many values as `feats`."""
        return self.feats[: self.rows // 32 * 32].reshape(-1, 32 * CHANNELS)

    @cached_property
    def item_coords(self) -> tuple[NDArray[np.int32], ...]:
        return tuple(np.split(self.coords[:, 1:].copy(), np.cumsum(self.counts)[:-1]))

    @cached_property
    def item_feats(self) -> tuple[NDArray[np.float32], ...]:
        return tuple(np.split(self.feats, np.cumsum(self.counts)[:-1]))

    @cached_property
    def _parents(self) -> vl.SparseOccupancy:
        return ops.occupancy_downsample(self.coords)

    @cached_property
    def parents(self) -> NDArray[np.int32]:
        return np.array(self._parents.coords)

    @cached_property
    def occupancy(self) -> NDArray[np.int32]:
        return np.array(self._parents.occupancy)

    @cached_property
    def parent_feats(self) -> NDArray[np.float32]:
        return self.feats[: len(self.parents)]

    @cached_property
    def grid_shape(self) -> tuple[int, ...]:
        """A scan's own grid would not fit in memory. The rows fill a quarter of this one."""
        return self.items, *[int(np.cbrt(4 * self.rows / self.items))] * 3

    @cached_property
    def grid_coords(self) -> NDArray[np.int32]:
        places = np.random.default_rng(0).permutation(int(np.prod(self.grid_shape)))[: self.rows]
        return np.stack(np.unravel_index(np.sort(places), self.grid_shape), 1).astype(np.int32)

    @cached_property
    def grid(self) -> NDArray[np.float32]:
        grid = np.zeros((*self.grid_shape, CHANNELS), np.float32)
        grid[tuple(self.grid_coords.T)] = self.feats
        return grid

    @cached_property
    def scipy_csr(self) -> Any:
        """Each cell's 3 x 3 x 3 neighbourhood, with random values."""
        edges = ops.build_submanifold_kernel_relation(self.coords).to_csr()
        return edges.with_values(random(edges.nnz)).to_scipy().sorted_indices()

    @cached_property
    def scipy_coo(self) -> Any:
        """The same entries in a random order."""
        coo = self.scipy_csr.tocoo()
        order = np.random.default_rng(0).permutation(coo.nnz)
        return scipy.sparse.coo_array(
            (coo.data[order], (coo.row[order], coo.col[order])), coo.shape
        )

    @cached_property
    def scipy_definite(self) -> Any:
        """The identity plus the Laplacian of that graph."""
        edges = self.scipy_csr.astype(bool).astype(np.float32)
        return (scipy.sparse.diags_array(1 + edges.sum(1)) - edges).tocsr().sorted_indices()

    @cached_property
    def square(self) -> NDArray[np.float32]:
        """As many values as `feats`, nine in ten of them zero."""
        side = int(np.sqrt(self.feats.size))
        values = self.feats.ravel()[: side**2].reshape(side, side)
        return np.where(values > 1.28, values, 0)

    @cached_property
    def square_mask(self) -> NDArray[np.bool_]:
        return self.square > 0

    @cached_property
    def bands(self) -> tuple[NDArray[np.float32], ...]:
        """A diagonally dominant system for each row, with an unknown for each channel."""
        dl, du = np.tanh(self.feats), np.tanh(self.other)
        dl[:, 0] = du[:, -1] = 0
        return dl, 4 + dl * du, du


class Inputs:
    """A scene in one framework, and the objects that are built from its arrays."""

    # Only under `jit` does a new set need these: for the result's rows, and for the parents.
    capacity = parent_capacity = None

    def __init__(self, scene: Scene, convert: Callable[[Any], Any], own_matrix: Call) -> None:
        self._scene, self._convert, self._own_matrix = scene, convert, own_matrix

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = value = self._converted(getattr(self._scene, name))
        return value

    def _converted(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._converted, value))
        return self._convert(value) if isinstance(value, np.ndarray) else value

    @property
    def inputs(self) -> "Inputs":
        """For a function that picks its own."""
        return self

    def of(self, function: Call) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(function).parameters}

    @cached_property
    def x(self) -> vl.SparseTensor:
        return vl.SparseTensor(self.coords, self.feats)

    @cached_property
    def y(self) -> vl.SparseTensor:
        return vl.SparseTensor(self.shifted, self.other)

    @cached_property
    def coarse(self) -> vl.SparseTensor:
        return vl.SparseTensor(self.parents, self.parent_feats, 2)

    @cached_property
    def on_grid(self) -> vl.SparseTensor:
        return vl.SparseTensor(self.grid_coords, self.feats)

    @cached_property
    def relation(self) -> vl.KernelRelation:
        return ops.build_submanifold_kernel_relation(self.coords)

    @cached_property
    def neighbors(self) -> vl.NeighborRelation:
        return ops.build_knn_relation(self.coords, k=NEIGHBORS)

    @cached_property
    def sources(self) -> Any:
        return self.neighbors.edges.source_rows

    @cached_property
    def edge_feats(self) -> Any:
        return self.feats[self.sources]

    @cached_property
    def table(self) -> baselines.Table:
        """A tensor has indexed its cells beforehand, so a baseline may too."""
        return baselines.Table(self.coords)

    @cached_property
    def pairs(self) -> baselines.Relation:
        return baselines.submanifold(self.coords)

    @cached_property
    def compressed(self) -> Any:
        csr = self.scipy_csr
        return self._converted((csr.indptr, csr.indices, csr.data, csr.shape))

    @cached_property
    def triplets(self) -> Any:
        coo = self.scipy_coo
        return self._converted((coo.row, coo.col, coo.data, coo.shape))

    @cached_property
    def A(self) -> vl.sparse.CSR:
        return vl.sparse.CSR(*self.compressed)

    @cached_property
    def A_coo(self) -> vl.sparse.COO:
        return vl.sparse.COO(*self.triplets)

    @cached_property
    def A_definite(self) -> vl.sparse.CSR:
        csr = self.scipy_definite
        return vl.sparse.CSR(*self._converted((csr.indptr, csr.indices, csr.data, csr.shape)))

    # The same matrices in the framework's own sparse types.

    @cached_property
    def M(self) -> Any:
        return self._own_matrix(self.scipy_csr)

    @cached_property
    def M_coo(self) -> Any:
        return self._own_matrix(self.scipy_coo)

    @cached_property
    def M_bcsr(self) -> Any:
        """JAX's `M` is a sorted BCOO, which is the quicker for all but a product with a matrix."""
        return BCSR.from_scipy_sparse(self.scipy_csr)

    @cached_property
    def M_definite(self) -> Any:
        return self._own_matrix(self.scipy_definite)


def random(*shape: int, seed: int = 0) -> NDArray[np.float32]:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
