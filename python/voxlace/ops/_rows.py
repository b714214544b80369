"""Choosing a tensor's rows, and gathering batch items into one tensor.

Kept rows stay in the caller's order, on a new set in the tensor's manager. With `capacity`, it is
padded to that many rows, and nothing waits for the GPU, where a fault then makes results NaN.
"""

from collections.abc import Sequence
from typing import Literal

from voxlace import _core, _primitives
from voxlace._adapters import adapter_of
from voxlace._gate import call, place_of
from voxlace._manager import CoordinateManager
from voxlace._tensor import SparseTensor, cells_of, tensor_on
from voxlace._types import Array, Axes, Reduction, dtype_name


def prune(x: SparseTensor, rows: Array, *, capacity: int | None = None) -> SparseTensor:
    """Keeps `rows`: distinct integers (M,), in their order, or a bool mask (N,)."""
    if dtype_name(getattr(rows, "dtype", None)) == "bool":
        return prune_mask(x, rows, capacity=capacity)
    cells = cells_of(x)
    return _kept(x, call(_core.select_rows, cells.place, cells.native, rows, False, capacity))


def prune_mask(x: SparseTensor, mask: Array, *, capacity: int | None = None) -> SparseTensor:
    """Keeps the real rows whose entry in `mask`, (N,) bools or integers, is not zero."""
    cells = cells_of(x)
    adapter = adapter_of(mask, "mask")
    if dtype_name(mask.dtype) == "bool":
        mask = adapter.as_bytes(mask)
    return _kept(x, call(_core.select_rows, cells.place, cells.native, mask, True, capacity))


def crop(
    x: SparseTensor, *, min_coord: Axes, max_coord: Axes, capacity: int | None = None
) -> SparseTensor:
    """Keeps the cells with min_coord <= cell <= max_coord on every spatial axis."""
    cells = cells_of(x)
    return _kept(
        x, call(_core.select_box, cells.place, cells.native, min_coord, max_coord, capacity)
    )


def topk_rows(x: SparseTensor, counts: Sequence[int] | Array, *, rho: float = 1.0) -> Array:
    """int32: of each batch item b, the floor(counts[b] * rho) rows whose first channel is greatest.

    They are listed item by item in ascending order of (score, row), and NaN is above every number.
    """
    return call(_core.topk_rows, cells_of(x).native, x._feats, counts, rho)


def sparse_collate(
    coords: Sequence[Array],
    feats: Sequence[Array],
    *,
    stride: Axes = 1,
    reduce: Reduction | None = None,
    duplicate_reduction: Reduction | Literal["none"] = "none",
    coord_manager: CoordinateManager | None = None,
) -> SparseTensor:
    """One tensor from each batch item's (N, D) cells and (N, C) features, in their order.

    `reduce` is as in SparseTensor; `duplicate_reduction` is mlx-lattice's name for it.
    """
    if duplicate_reduction != "none":
        if reduce is not None:
            raise ValueError("[reduce] and duplicate_reduction are one option; give only one")
        reduce = duplicate_reduction
    coords, feats = list(coords), list(feats)
    if not coords:
        raise ValueError("[coords] needs at least one batch item, but is empty")
    cells = call(_core.collate_coords, place_of(coords[0], "coords"), coords, feats)
    rows = adapter_of(feats[0]).cat_rows(feats)
    return SparseTensor(cells, rows, stride, coord_manager=coord_manager, reduce=reduce)


def _kept(x: SparseTensor, selection: _core.Selection) -> SparseTensor:
    feats = _primitives.gather_rows(selection.map, x._feats)
    return tensor_on(x._manager._insert(selection.set, x._cells.place), feats, x._manager)
