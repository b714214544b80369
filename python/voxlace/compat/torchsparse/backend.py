"""The one class of the original's compiled module that models use directly."""

import torch
from torch import Tensor
from torch.nn import functional

from voxlace.compat._missing import not_provided
from voxlace.compat._multiset import Multiset
from voxlace.compat._rows import first_rows
from voxlace.compat.torchsparse.nn.functional.hash import sphashquery
from voxlace.compat.torchsparse.nn.utils import get_kernel_offsets

_ROW_MULTIPLE = 128


class GPUHashTable:
    """Holds the last coordinates and the last values inserted, on any device.

    A look-up returns row + 1, or 0 for a miss, with zeros up to a multiple of 128 rows.
    """

    def __init__(self, *storage: object) -> None:
        """Takes a capacity or two buffers, and needs neither."""
        self._sites: Multiset | None = None  # Pickles hold this name.
        self._values: Tensor | None = None

    def insert_coords(self, coords: Tensor) -> None:
        """Rows are (x, y, z, b) in every dialect."""
        self._sites = Multiset.read(coords.roll(1, dims=1))

    def lookup_coords(
        self, coords: Tensor, kernel_sizes: Tensor, strides: Tensor, kernel_volume: int
    ) -> Tensor:
        """A column for each of `get_kernel_offsets`, added to coords * strides."""
        if (multiset := self._sites) is None:
            raise ValueError("[lookup_coords] needs insert_coords first")
        offsets = functional.pad(get_kernel_offsets(kernel_sizes, device=coords.device), (1, 0))
        centres = coords.roll(1, dims=1) * functional.pad(strides, (1, 0), value=1)
        rows = multiset.cells.native.lookup((centres[:, None] + offsets).flatten(0, 1))
        if multiset.copies is not None:
            lowest = first_rows(
                multiset.copies.index(multiset.cells.place).long(), multiset.cells.rows
            )
            rows = torch.where(rows < 0, rows, lowest[rows])
        return _one_based(rows.view(len(coords), len(offsets)))

    def insert_vals(self, keys: Tensor) -> None:
        self._values = keys.clone()

    def lookup_vals(self, keys: Tensor) -> Tensor:
        if self._values is None:
            raise ValueError("[lookup_vals] needs insert_vals first")
        return _one_based(sphashquery(keys, self._values))


def _one_based(rows: Tensor) -> Tensor:
    padding = rows.new_zeros(-len(rows) % _ROW_MULTIPLE, *rows.shape[1:])
    return torch.cat([rows + 1, padding]).int()


__getattr__ = not_provided(__name__)
