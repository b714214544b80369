"""The float32 matrices that sparse products are timed on. Columns ascend, and none repeats."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# Each entry's row and column, and the count of either.
Entries = tuple[Tensor, Tensor, int]


@dataclass(frozen=True)
class Matrix:
    """Square, with int32 indices in both formats."""

    indptr: Tensor
    rows: Tensor
    cols: Tensor
    values: Tensor
    size: int

    def as_torch(self) -> Tensor:
        shape = self.size, self.size
        return torch.sparse_csr_tensor(
            self.indptr, self.cols, self.values, shape, check_invariants=False
        )


def stencil(side: int, reach: int, device: torch.device) -> Entries:
    """A cubic grid, each cell with the neighbours that differ on at most `reach` axes."""
    steps = [s for s in itertools.product((-1, 0, 1), repeat=3) if np.count_nonzero(s) <= reach]
    taps = torch.tensor(steps, device=device)
    reached = torch.arange(side, device=device)[:, None, None] + taps
    x, y, z = ((reached >= 0) & (reached < side)).unbind(2)
    rows, tap = (x[:, None, None] & y[:, None] & z).flatten(0, 2).nonzero(as_tuple=True)
    return rows, rows + (taps[:, 0] * side**2 + taps[:, 1] * side + taps[:, 2])[tap], side**3


def power_law(size: int, device: torch.device) -> Entries:
    """A row draws floor(5.5 u^(-2/3)) uniform columns, for uniform u: 16 on average."""
    rng = np.random.default_rng(0)
    lengths = np.minimum(5.5 * (1 - rng.random(size)) ** (-2 / 3), size).astype(np.int64)
    keys = np.arange(size).repeat(lengths) * size + rng.integers(size, size=lengths.sum())
    distinct = torch.unique(torch.from_numpy(keys).to(device))
    return distinct // size, distinct % size, size


def tenth_full(size: int, device: torch.device) -> Entries:
    mask = np.random.default_rng(0).random((size, size), np.float32) < 0.1
    rows, cols = torch.from_numpy(mask).to(device).nonzero(as_tuple=True)
    return rows, cols, size


MATRICES: dict[str, Callable[[torch.device], Entries]] = {
    "stencil7": functools.partial(stencil, 128, 1),
    "stencil27": functools.partial(stencil, 128, 3),
    "power-law": functools.partial(power_law, 10**6),
    "tenth-full": functools.partial(tenth_full, 4096),
    "small-stencil": functools.partial(stencil, 8, 3),
}


@functools.cache
def load(name: str, device: torch.device) -> Matrix:
    rows, cols, size = MATRICES[name](device)
    rows = rows.int().contiguous()
    every_row = torch.arange(size + 1, dtype=torch.int32, device=device)
    values = torch.randn(len(rows), generator=torch.Generator(device).manual_seed(0), device=device)
    indptr = torch.searchsorted(rows, every_row, out_int32=True)
    return Matrix(indptr, rows, cols.int().contiguous(), values, size)
