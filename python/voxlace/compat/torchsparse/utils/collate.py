"""Gathering batch items into one tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from voxlace.compat._missing import not_provided
from voxlace.compat._points import as_tensor
from voxlace.compat.torchsparse._dialect import is_old
from voxlace.compat.torchsparse.tensor import SparseTensor

__all__ = ["sparse_collate", "sparse_collate_fn"]


def sparse_collate(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """Adds the batch column where the dialect has it. The items may hold NumPy arrays."""
    strides = {item.stride for item in inputs}
    if len(strides) != 1:
        raise ValueError(f"[sparse_collate] needs items of one stride, but has {sorted(strides)}")
    column = (0, 1) if is_old() else (1, 0)
    coords = []
    for batch, item in enumerate(inputs):
        cells = as_tensor(item.coords)
        cells = cells.to(torch.promote_types(cells.dtype, torch.int32))
        coords.append(functional.pad(cells, column, value=batch))
    feats = [as_tensor(item.feats) for item in inputs]
    return SparseTensor(torch.cat(feats), torch.cat(coords), strides.pop())


def sparse_collate_fn(inputs: Sequence[Any]) -> Any:
    """Collates dictionaries key by key: arrays are stacked, and other values are listed."""
    if not isinstance(inputs[0], dict):
        return inputs
    return {name: _collated([item[name] for item in inputs]) for name in inputs[0]}


def _collated(values: list[Any]) -> Any:
    if isinstance(values[0], SparseTensor):
        return sparse_collate(values)
    if isinstance(values[0], np.ndarray | torch.Tensor):
        return torch.stack([as_tensor(value) for value in values])
    return sparse_collate_fn(values)


__getattr__ = not_provided(__name__)
