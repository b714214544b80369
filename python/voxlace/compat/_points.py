"""What the drop-ins' data loaders share: points in NumPy arrays or tensors, made into cells."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from voxlace import _core
from voxlace._gate import call, place_of
from voxlace._types import Array
from voxlace.compat._rows import first_rows

_MOST_AXES = 4


def as_tensor(array: Array) -> Tensor:
    """Unlike torch.from_numpy, takes read-only and reversed arrays too."""
    if isinstance(array, Tensor):
        return array
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def at_least_float32(values: Tensor) -> Tensor:
    """Points that were made under autocast are of a half type, too coarse to compute cells in."""
    return values.float() if values.is_floating_point() and values.element_size() < 4 else values


def floored(points: Tensor) -> Tensor:
    """As int32, or an error where that would wrap."""
    if points.dtype is torch.int32:
        return points
    whole = points.detach().floor() if points.is_floating_point() else points.long()
    if whole.numel() and not -(2**31) <= whole.min().item() <= whole.max().item() < 2**31:
        raise ValueError("[coordinates] must be finite and fit int32")
    return whole.to(torch.int32)


def distinct_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Where each distinct row of integers first appears, ascending, and which one each row is."""
    groups = torch.zeros(len(rows), dtype=torch.int32, device=rows.device)
    count = min(len(rows), 1)
    # Rows wider than a cell are told apart in rounds, with the groups so far as the batch index.
    for columns in torch.split(rows, _MOST_AXES, dim=1):
        cells = torch.cat([groups[:, None], columns], dim=1)
        if columns.shape[1] == 1:
            cells = functional.pad(cells, (0, 1))
        _, row_map = call(_core.merge_duplicates, cells, 1, None)
        groups, count = row_map.index(place_of(cells, "coordinates")), row_map.source_rows
    return first_rows(groups.long(), count), groups.long()


def ravel_hash(x: Array) -> Array:
    """uint64 (N,): each cell's place in the bounding box, last axis fastest."""
    shifted = (x - x.min(axis=0)).astype(np.uint64)
    places = np.zeros(len(x), np.uint64)
    for column in shifted.T:
        places = places * (column.max() + np.uint64(1)) + column
    return places
