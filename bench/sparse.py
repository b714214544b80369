"""The suites `spmv`, `spmm` and `transpose`, on a pattern that each library has prepared."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from bench import matrices
from bench.cells import Cell
from bench.libraries.base import Library
from bench.tasks import Task, Trial


class SparseTask(Task):
    """A wide result is checked through its product with a random vector, to save memory."""

    def __init__(self, cell: Cell, device: torch.device, dtype: torch.dtype) -> None:
        self.cell, self.device, self.dtype = cell, device, torch.float32
        self.matrix = matrices.load(cell.workload, device)
        self.rows = self.matrix.size
        self.columns = cell.in_channels if cell.suite == "spmm" else 1

    @functools.cached_property
    def x(self) -> Tensor:
        return self.random(self.rows, self.columns)

    def trial(self, library: Library, dtype: torch.dtype | None = None) -> Trial:
        if self.cell.suite == "transpose":
            return Trial(library.transposed_values(self.matrix))

        def mixed(out: Any) -> list[Tensor]:
            columns = torch.as_tensor(out).to(self.device).reshape(self.rows, -1)
            return [columns @ self.random(self.columns)]

        run = library.sparse_product(self.matrix, self.x.squeeze(1))
        return Trial(run, mixed, library.on_host)

    @functools.cached_property
    def answers(self) -> Sequence[Tensor]:
        values = self.matrix.values.double()
        if self.cell.suite == "transpose":
            return [values[self.matrix.cols.argsort(stable=True)]]
        x = self.x.double() @ self.random(self.columns).double()
        return [replace(self.matrix, values=values).as_torch() @ x]

    def least_work(self) -> tuple[int, int, int]:
        nnz = len(self.matrix.values)
        if self.cell.suite == "transpose":
            return nnz, nnz, 12 * nnz
        return nnz, 2 * nnz * self.columns, 8 * nnz + 4 * self.rows * (1 + 2 * self.columns)
