"""How each version of TorchSparse writes coordinates."""

from torch import Tensor

from voxlace.compat._coordinates import Units
from voxlace.compat._install import torchsparse_dialect
from voxlace.compat._taps import Cell


def is_old() -> bool:
    """Whether rows are (x, y, z, b) in units of the finest level, as in 1.4 and 2.0."""
    return torchsparse_dialect() != "2.1"


def units_at(stride: Cell) -> Units:
    # A generative layer of 2.1 may go below stride 1, and then calls its stride 0.
    return _FinestUnits(stride) if is_old() else Units(tuple(max(step, 1) for step in stride))


class _FinestUnits(Units):
    def __init__(self, stride: Cell) -> None:
        super().__init__(stride)
        self._scale = (1, *stride) if max(stride) > 1 else None

    def to_cells(self, tensor: Tensor) -> Tensor:
        rows = tensor.roll(1, dims=1)
        if self._scale is None:
            return rows
        scale = rows.new_tensor(self._scale)
        if (rows % scale).any():
            raise ValueError(f"[coords] must be (x, y, z, b) in multiples of stride {self.stride}")
        return rows // scale

    def from_cells(self, cells: Tensor) -> Tensor:
        rows = cells if self._scale is None else cells * cells.new_tensor(self._scale)
        return rows.roll(-1, dims=1)
