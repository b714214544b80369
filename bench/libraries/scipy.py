"""SciPy's CSR, and its k-d tree for each batch item. They run on the CPU whatever the device."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import torch
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from torch import Tensor

from bench.cells import Cell
from bench.libraries.base import AlgebraOnly, Library, NeighborSearch, Sites
from bench.matrices import Matrix
from bench.timing import Run


@dataclass(kw_only=True)
class SciPy(AlgebraOnly):
    name = "scipy"
    version = scipy.__version__
    suites = ("neighbors",)
    on_host = True

    variant: str
    balanced: bool
    leaf_size: int
    # For a radius, `query_pairs` in place of `query_ball_point`. It lists each pair once.
    pairs: bool = False

    def neighbor_search(self, sites: Sites, cell: Cell) -> NeighborSearch:
        coords = sites.coords.cpu().numpy()
        items = [np.flatnonzero(coords[:, 0] == item) for item in range(sites.batch_size)]
        clouds = [coords[rows, 1:].astype(np.float64) for rows in items]

        def edges(found: list[Any]) -> tuple[Tensor, Tensor]:
            each = [
                rows[self.listed(one, len(rows), cell)]
                for rows, one in zip(items, found, strict=True)
            ]
            queries, sources = torch.from_numpy(np.concatenate(each, axis=1))
            return queries, sources

        return NeighborSearch(lambda: [self.search(cloud, cell) for cloud in clouds], edges)

    def search(self, cloud: Any, cell: Cell) -> Any:
        tree = KDTree(cloud, self.leaf_size, balanced_tree=self.balanced)
        workers = torch.get_num_threads()
        if not cell.radius:
            return tree.query(cloud, cell.k, workers=workers)[1]
        if self.pairs:
            return tree.query_pairs(cell.radius, output_type="ndarray")
        return tree.query_ball_point(cloud, cell.radius, workers=workers, return_sorted=False)

    def listed(self, found: Any, rows: int, cell: Cell) -> Any:
        """(2, edges): queries and sources."""
        own = np.arange(rows)
        if cell.radius and self.pairs:
            return np.concatenate([found.T, found.T[::-1], [own, own]], axis=1)
        return np.stack([own.repeat([len(row) for row in found]), np.concatenate(found)])


class SciPySparse(AlgebraOnly):
    name = "scipy"
    version = scipy.__version__
    variant = "csr"
    suites = ("spmv", "spmm")
    on_host = True

    def sparse_product(self, matrix: Matrix, x: Tensor) -> Run:
        arrays = (matrix.values, matrix.cols, matrix.indptr, x)
        values, cols, indptr, operand = (array.cpu().numpy() for array in arrays)
        csr = csr_array((values, cols, indptr), (matrix.size, matrix.size))
        return lambda: csr @ operand


def variants() -> list[Library]:
    return [
        SciPy(variant="median", balanced=True, leaf_size=16),
        SciPy(variant="midpoint", balanced=False, leaf_size=32, pairs=True),
        SciPySparse(),
    ]
