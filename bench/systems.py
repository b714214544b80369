"""Batches of tridiagonal systems for the benchmark."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from bench.cells import Cell


class Systems(NamedTuple):
    """float32 diagonals (B, m) with zeros in the corners, and right-hand sides (B, m, k)."""

    dl: Tensor
    d: Tensor
    du: Tensor
    b: Tensor

    def joined(self) -> "Systems":
        """As one long system, which the corners' zeros keep in independent parts."""
        return Systems(*(array.flatten(0, 1)[None] for array in self))


@dataclass(frozen=True)
class Solver:
    run: Callable[[], Tensor]
    """Gives the solutions, as a view that reshapes to (B, m, k)."""
    restore: Callable[[], object] | None = None
    """Puts back the inputs that `run` overwrites."""


def shape_of(cell: Cell) -> tuple[int, int, int]:
    count, size = map(int, cell.workload.split(" x "))
    return count, size, cell.in_channels


def generate(cell: Cell, device: torch.device) -> Systems:
    """Entries uniform in [-1, 1), with 3 added to a dominant diagonal."""
    count, size, columns = shape_of(cell)
    generator = torch.Generator(device).manual_seed(0)
    dl, d, du, b = (
        2 * torch.rand(count, size, *more, generator=generator, device=device) - 1
        for more in [(), (), (), (columns,)]
    )
    dl[:, 0] = du[:, -1] = 0
    return Systems(dl, d + 3 * (cell.operator == "dominant"), du, b)


def in_place(solve: Callable[[], object], arrays: Sequence[Tensor], x: Tensor) -> Solver:
    """For a routine that works in `arrays`, of which `x` is a view. It is run once to see which."""
    originals = [array.clone() for array in arrays]
    solve()
    changed = [pair for pair in zip(arrays, originals, strict=True) if not torch.equal(*pair)]

    def run() -> Tensor:
        solve()
        return x

    return Solver(run, lambda: [array.copy_(original) for array, original in changed])
