"""From dense tensors, and back."""

import torch
from torch import Tensor

from voxlace._tensor import SparseTensor as VoxlaceTensor
from voxlace.compat._errors import UsageError
from voxlace.compat.minkowski._features import Device, Features
from voxlace.compat.minkowski._layer import MinkowskiModuleBase
from voxlace.compat.minkowski._tensor import SparseTensor, TensorField


def dense_coordinates(shape: torch.Size | list[int]) -> Tensor:
    """Every cell of a (B, C, *sizes) tensor, in ascending order."""
    if len(shape) < 3:
        raise UsageError(f"[shape] needs a batch size, channels and spatial sizes: {shape}")
    axes = [torch.arange(size, dtype=torch.int32) for size in (shape[0], *shape[2:])]
    return torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1).flatten(0, -2)


def to_sparse(
    x: Tensor, format: str | None = None, coordinates: object = None, device: Device = None
) -> SparseTensor:
    """The cells with a channel that is not zero. `format` is like "BCXX", the default."""
    format = format or "BC" + "X" * (x.dim() - 2)
    if len(format) != x.dim() or format.rfind("B") != 0 or format.count("C") != 1:
        raise UsageError(f"[format] needs B first, one C and {x.dim()} letters, but is {format!r}")
    rows = x.movedim(format.index("C"), -1)
    if rows.is_floating_point() and 4 <= rows.dim() <= 6:
        occupied = VoxlaceTensor.from_dense(rows)
        return SparseTensor(occupied.feats, occupied.coords, device=device)
    cells = rows.any(dim=-1).nonzero()
    return SparseTensor(rows[cells.unbind(1)], cells, device=device)


def to_sparse_all(dense_tensor: Tensor, coordinates: Tensor | None = None) -> SparseTensor:
    """Every cell of (B, C, *sizes), whose `dense_coordinates` may be given to save making them."""
    if coordinates is None:
        coordinates = dense_coordinates(dense_tensor.shape)
    rows = dense_tensor.movedim(1, -1).flatten(0, -2)
    return SparseTensor(rows, coordinates, device=dense_tensor.device)


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    def __init__(self, remove_zeros: bool = True, coordinates: Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros = remove_zeros
        self.coordinates = coordinates

    def forward(self, input: TensorField | Tensor) -> SparseTensor:
        if isinstance(input, TensorField):
            return input.sparse()
        if self.remove_zeros and self.coordinates is None:
            return to_sparse(input)
        return to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    def __init__(self, shape: torch.Size | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        return input.dense(self.shape)[0]


class MinkowskiToFeature(MinkowskiModuleBase):
    def forward(self, x: Features) -> Tensor:
        return x._F
