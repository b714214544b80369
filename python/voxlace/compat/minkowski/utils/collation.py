"""Gathering batch items, each of NumPy arrays or tensors, into tensors."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from voxlace._types import Array
from voxlace.compat._errors import UsageError
from voxlace.compat._missing import not_provided
from voxlace.compat._points import as_tensor, floored
from voxlace.compat.minkowski._features import Device
from voxlace.torch._inference import concatenated


def batched_coordinates(
    coords: Sequence[Array], dtype: torch.dtype = torch.int32, device: Device = None
) -> Tensor:
    """(N, 1 + D) with the batch index first, on the CPU by default. int32 floors; float32 keeps."""
    if dtype not in (torch.int32, torch.float32):
        raise UsageError(f"[dtype] must be torch.int32 or torch.float32, not {dtype}")
    items = [as_tensor(item) for item in coords]
    if len({item.shape[1:] for item in items}) != 1 or items[0].dim() != 2:
        shapes = [tuple(item.shape) for item in items]
        raise UsageError(f"[coords] need shapes (N, D) with one D, but have {shapes}")
    cells = [floored(item) if dtype is torch.int32 else _narrowed(item) for item in items]
    rows = [functional.pad(item, (1, 0), value=b) for b, item in enumerate(cells)]
    return torch.cat(rows).to("cpu" if device is None else device)


def sparse_collate(
    coords: Sequence[Array],
    feats: Sequence[Array],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Device = None,
) -> tuple[Any, ...]:
    """Coordinates, features and any labels. Labels that are not arrays stay a list."""
    rows, feature_rows = [len(item) for item in coords], [len(item) for item in feats]
    if rows != feature_rows:
        raise UsageError(f"[feats] have {feature_rows} rows, but coords have {rows}")
    if device is None and rows and isinstance(coords[0], Tensor):
        device = coords[0].device
    batch = batched_coordinates(coords, dtype, device), _joined(feats)
    if labels is None:
        return batch
    return *batch, _joined(labels) if isinstance(labels[0], np.ndarray | Tensor) else list(labels)


def batch_sparse_collate(
    data: Sequence[Sequence[Any]], dtype: torch.dtype = torch.int32, device: Device = None
) -> tuple[Any, ...]:
    """`sparse_collate` as a data loader's `collate_fn`."""
    coords, feats, *labels = zip(*data, strict=True)
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


@dataclass
class SparseCollation:
    """`batch_sparse_collate` of the leading items that fit in `limit_numpoints`, if positive."""

    limit_numpoints: int = -1
    dtype: torch.dtype = torch.int32
    device: Device = None

    def __call__(self, list_data: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        totals = accumulate(len(item[0]) for item in list_data)
        kept = sum(self.limit_numpoints <= 0 or total <= self.limit_numpoints for total in totals)
        if kept == 0:
            raise UsageError(f"[limit_numpoints] {self.limit_numpoints} leaves no batch item")
        if kept < len(list_data):
            message = "only %d of %d batch items fit in %d points"
            logging.getLogger(__name__).warning(message, kept, len(list_data), self.limit_numpoints)
        return batch_sparse_collate(list_data[:kept], self.dtype, self.device)


def _narrowed(points: Tensor) -> Tensor:
    """As float32, which beyond 2^24 cannot tell one cell from the next."""
    narrow = points.float()
    if points.dtype is not torch.float32 and (narrow.abs() >= 2**24).any():
        raise UsageError(
            "[coords] reach beyond 2^24, where float32 would merge cells; subtract an origin first"
        )
    return narrow


def _joined(items: Sequence[Array]) -> Tensor:
    return concatenated([as_tensor(item) for item in items], 0)


__getattr__ = not_provided(__name__)
