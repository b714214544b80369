"""voxlace as users call it, and each way to prepare a layer or a network beforehand."""

import tempfile
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor, nn

import voxlace as vl
import voxlace.torch
from bench.cells import FORWARD_SUITES, SUITES, Cell
from bench.libraries.base import Convolution, Library, NeighborSearch, Sites, Strided
from bench.matrices import Matrix
from bench.systems import Solver, Systems
from bench.timing import Run


def _as_csr(matrix: Matrix) -> vl.sparse.CSR:
    return vl.sparse.CSR(matrix.indptr, matrix.cols, matrix.values, (matrix.size, matrix.size))


class Voxlace(Library):
    name = "voxlace"
    version = vl.__version__
    suites: Collection[str] = SUITES

    def submanifold(self, sites: Sites, size: int, training: bool) -> Convolution:
        relation = vl.ops.build_submanifold_kernel_relation(sites.coords, kernel_size=size)
        return partial(vl.ops.convolve, relation)

    def strided(self, sites: Sites, training: bool) -> Strided:
        relation = vl.ops.build_kernel_relation(sites.coords, kernel_size=2, stride=2)
        return Strided(
            sites.halved(relation.out_coords),
            down=partial(vl.ops.convolve, relation),
            up=partial(vl.ops.convolve, relation.T),
        )

    def neighbor_search(self, sites: Sites, cell: Cell) -> NeighborSearch:
        run = partial(vl.ops.build_knn_relation, sites.coords, k=cell.k)
        if cell.radius:
            run = partial(vl.ops.build_radius_relation, sites.coords, radius=cell.radius)
        return NeighborSearch(run, lambda relation: relation.edges[:2])

    def sparse_product(self, matrix: Matrix, x: Tensor) -> Run:
        return partial(vl.sparse.matmul, _as_csr(matrix), x)

    def transposed_values(self, matrix: Matrix) -> Run:
        known = _as_csr(matrix)
        return lambda: known.with_values(matrix.values).T.values

    def tridiagonal_solver(self, systems: Systems) -> Solver:
        return Solver(partial(vl.sparse.tridiagonal_solve, *systems))

    def layers(self) -> ModuleType:
        return voxlace.torch

    def tensor(self, sites: Sites, feats: Tensor) -> vl.SparseTensor:
        return vl.SparseTensor(sites.coords, feats)


class Packed(Voxlace):
    variant = "packed"
    suites = FORWARD_SUITES

    def import_weight(self, weight: Tensor) -> Any:
        return vl.ops.pack_weight(weight)


class Unfused(Voxlace):
    variant = "unfused"
    suites = ("inference", "training")

    def layers(self) -> Any:
        return SimpleNamespace(**{**vars(voxlace.torch), "Sequential": nn.Sequential})


class Frozen(Voxlace):
    variant = "frozen"
    suites = ("inference",)

    def frame(self, network: nn.Module) -> Callable[[Sites, Tensor], Tensor]:
        return super().frame(voxlace.torch.freeze(network))


class Accelerated(Voxlace):
    variant = "accelerated"
    suites = ("inference", "training")

    def frame(self, network: nn.Module) -> Callable[[Sites, Tensor], Tensor]:
        return super().frame(voxlace.torch.accelerate(network))


class Exported(Voxlace):
    variant = "exported"
    suites = ("inference",)
    keeps_memory_on: tuple[str, ...] = ("cpu",)
    replay = False

    def frame(self, network: nn.Module) -> Callable[[Sites, Tensor], Tensor]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "network.safetensors"
            voxlace.torch.export(network, path)
            model = vl.load(path, dtype=next(network.parameters()).dtype, replay=self.replay)
        return lambda sites, feats: model(self.tensor(sites, feats)).feats


class Replayed(Exported):
    variant = "replayed"
    replay = True
    keeps_memory_on = ("cpu", "cuda")


def variants() -> list[Library]:
    return [Voxlace(), Packed(), Unfused(), Frozen(), Accelerated(), Exported(), Replayed()]
