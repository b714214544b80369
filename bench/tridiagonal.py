"""The `tridiagonal` suite."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bench import systems
from bench.cells import Cell
from bench.libraries.base import Library
from bench.tasks import Task, Trial

# The largest |b - A x| / (|A| |x| + |b|) of a system.
TOLERANCE = 1e-4


class TridiagonalTask(Task):
    """Results are judged by their backward error, since a random system may be nearly singular."""

    def __init__(self, cell: Cell, device: torch.device, dtype: torch.dtype) -> None:
        self.cell, self.device, self.dtype = cell, device, torch.float32
        self.systems = systems.generate(cell, device)
        self.rows = self.systems.d.numel()

    def trial(self, library: Library, dtype: torch.dtype | None = None) -> Trial:
        solver = library.tridiagonal_solver(self.systems)

        def run() -> Tensor:
            if solver.restore:
                solver.restore()
            return solver.run()

        return Trial(run, on_host=library.on_host, overhead=solver.restore)

    def check(self, results: Sequence[Tensor]) -> float:
        dl, d, du = (band.double()[..., None] for band in self.systems[:3])
        b = self.systems.b
        x = results[0].to(self.device).double().reshape(b.shape)
        residual = b - dl * x.roll(1, 1) - d * x - du * x.roll(-1, 1)
        size = (dl.abs() + d.abs() + du.abs()).amax(1) * x.abs().amax(1) + b.abs().amax(1)
        error = float((residual.abs().amax(1) / size).max())
        if not error <= TOLERANCE:
            raise ArithmeticError(f"wrong result: error {error:.2g} > {TOLERANCE:.2g}")
        return error

    def least_work(self) -> tuple[int, int, int]:
        columns = self.cell.in_channels
        return 3 * self.rows, self.rows * (3 + 5 * columns), 4 * self.rows * (3 + 2 * columns)
