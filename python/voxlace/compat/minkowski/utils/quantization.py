"""From points to distinct cells."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxlace._types import Array, Axes
from voxlace.compat._missing import not_provided
from voxlace.compat._points import as_tensor, distinct_rows, floored, ravel_hash
from voxlace.compat.minkowski._features import Device

ravel_hash_vec = ravel_hash


def sparse_quantize(
    coordinates: Array,
    features: Array | None = None,
    labels: Array | None = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Device = "cpu",
) -> Any:
    """The cells floor(coordinates / quantization_size), each with its first point's features.

    Returns those of cells, features, labels, index and inverse that were given or asked for. A cell
    whose points differ in label gets `ignore_label`. As in the original, cells, labels and maps are
    NumPy's int32 if the coordinates are NumPy's and there are labels, and else tensors.
    """
    if not isinstance(coordinates, np.ndarray | Tensor) or coordinates.ndim != 2:
        raise ValueError("[coordinates] needs a NumPy array or a tensor of shape (N, D)")
    for name, rows in (("features", features), ("labels", labels)):
        if rows is not None and len(rows) != len(coordinates):
            raise ValueError(f"[{name}] have {len(rows)} rows for {len(coordinates)} points")
    cells = floored(as_tensor(_in_cells(coordinates, quantization_size))).to(device)
    index, inverse = distinct_rows(cells)
    if return_maps_only:
        return (index, inverse) if return_inverse else index

    def returned(values: Tensor) -> Array:
        as_numpy = labels is not None and isinstance(coordinates, np.ndarray)
        return values.int().cpu().numpy() if as_numpy else values

    results = [returned(cells[index])]
    if features is not None:
        is_numpy = isinstance(features, np.ndarray)
        results.append(features[index.cpu().numpy() if is_numpy else index.to(features.device)])
    if labels is not None:
        given = _whole_labels(as_tensor(labels)).to(device)
        results.append(returned(_agreed_labels(given, index, inverse, ignore_label)))
    if return_index:
        results.append(returned(index))
    if return_inverse:
        results.append(returned(inverse))
    return results[0] if len(results) == 1 else tuple(results)


def unique_coordinate_map(coordinates: Tensor, tensor_stride: Axes = 1) -> tuple[Tensor, Tensor]:
    """The first row of each distinct cell, and each row's cell."""
    return distinct_rows(coordinates)


def fnv_hash_vec(arr: Array) -> Array:
    """uint64 (N,): the 64-bit FNV-1 hash of each row, a column at a time."""
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in np.asarray(arr).astype(np.int64).view(np.uint64).T:
        hashes = hashes * np.uint64(0x100000001B3) ^ column
    return hashes


def _in_cells(coordinates: Array, size: Any) -> Array:
    """Divides in the arithmetic of the coordinates' own framework, whose rounding decides cells."""
    if size is None:
        return coordinates
    sizes = np.asarray(size.cpu() if isinstance(size, Tensor) else size)
    if sizes.shape not in ((), coordinates.shape[1:]) or not (sizes > 0).all():
        raise ValueError(f"[quantization_size] needs one positive size or one an axis: {size!r}")
    if sizes.ndim == 0:
        return coordinates if size == 1 else coordinates / sizes.item()
    if isinstance(coordinates, np.ndarray):
        return coordinates / sizes
    return coordinates / torch.tensor(sizes, dtype=torch.float32, device=coordinates.device)


def _whole_labels(labels: Tensor) -> Tensor:
    whole = labels.long()
    if labels.is_floating_point() and (whole != labels).any():
        raise ValueError("[labels] must be whole numbers; give other values as features")
    return whole


def _agreed_labels(labels: Tensor, index: Tensor, inverse: Tensor, ignore_label: int) -> Tensor:
    firsts = labels[index]
    firsts[inverse[(labels != firsts[inverse]).nonzero()[:, 0]]] = ignore_label
    return firsts


__getattr__ = not_provided(__name__)
