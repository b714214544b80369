"""From points to distinct cells."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from voxlace._types import Array, Axes
from voxlace.compat._errors import UsageError
from voxlace.compat._missing import not_provided
from voxlace.compat._points import as_tensor, at_least_float32, distinct_rows, floored, ravel_hash
from voxlace.compat.minkowski._features import Device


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
        raise UsageError("[coordinates] needs a NumPy array or a tensor of shape (N, D)")
    for name, rows in (("features", features), ("labels", labels)):
        if rows is not None and len(rows) != len(coordinates):
            raise UsageError(f"[{name}] have {len(rows)} rows for {len(coordinates)} points")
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
        results.append(returned(_agreed_labels(labels, index, inverse, ignore_label)))
    if return_index:
        results.append(returned(index))
    if return_inverse:
        results.append(returned(inverse))
    return results[0] if len(results) == 1 else tuple(results)


def quantize(coords: Array) -> list[Array]:
    """The first row of each distinct cell, and each row's cell."""
    return _like(coords, *distinct_rows(floored(as_tensor(coords))))


def quantize_label(coords: Array, labels: Array, ignore_label: int) -> list[Array]:
    """Those two, and each cell's label, or `ignore_label` if its rows differ."""
    index, inverse = distinct_rows(floored(as_tensor(coords)))
    return _like(coords, index, inverse, _agreed_labels(labels, index, inverse, ignore_label))


def unique_coordinate_map(coordinates: Tensor, tensor_stride: Axes = 1) -> tuple[Tensor, Tensor]:
    """The first row of each distinct cell, and each row's cell."""
    return distinct_rows(coordinates)


def fnv_hash_vec(arr: Array) -> Array:
    """uint64 (N,): the 64-bit FNV-1 hash of each row, a column at a time."""
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in np.asarray(arr).astype(np.int64).view(np.uint64).T:
        hashes = hashes * np.uint64(0x100000001B3) ^ column
    return hashes


def ravel_hash_vec(arr: Array) -> Array:
    return ravel_hash(arr)


def _like(given: Array, *results: Tensor) -> list[Array]:
    return [part if isinstance(given, Tensor) else part.int().numpy() for part in results]


def _in_cells(coordinates: Array, size: Any) -> Array:
    """Divides in the arithmetic of the coordinates' own framework, whose rounding decides cells."""
    if size is None:
        return coordinates
    if isinstance(coordinates, Tensor):
        coordinates = at_least_float32(coordinates)
    elif coordinates.dtype == np.float16:
        coordinates = coordinates.astype(np.float32)
    sizes = np.asarray(size.cpu() if isinstance(size, Tensor) else size)
    if sizes.shape not in ((), coordinates.shape[1:]) or not (sizes > 0).all():
        raise UsageError(f"[quantization_size] needs one positive size or one an axis: {size!r}")
    if sizes.ndim == 0:
        return coordinates if size == 1 else coordinates / sizes.item()
    if isinstance(coordinates, np.ndarray):
        return coordinates / sizes
    return coordinates / torch.tensor(sizes, dtype=torch.float32, device=coordinates.device)


def _whole_labels(labels: Tensor) -> Tensor:
    whole = labels.long()
    if labels.is_floating_point() and (whole != labels).any():
        raise UsageError("[labels] must be whole numbers; give other values as features")
    return whole


def _agreed_labels(given: Array, index: Tensor, inverse: Tensor, ignore_label: int) -> Tensor:
    """A column of labels gives a vector."""
    labels = _whole_labels(as_tensor(given)).to(index.device).squeeze(tuple(range(1, given.ndim)))
    firsts = labels[index]
    firsts[inverse[(labels != firsts[inverse]).nonzero()[:, 0]]] = ignore_label
    return firsts


__getattr__ = not_provided(__name__)
