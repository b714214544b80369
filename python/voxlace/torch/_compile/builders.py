"""What `building.build` runs, on real sets and tensors."""

from typing import Any

import torch
from torch import Tensor

from voxlace import _core
from voxlace._joins import _join_sets
from voxlace._kernel import Request
from voxlace._manager import CoordinateManager
from voxlace._sets import PlacedSet
from voxlace._tensor import tensor_on
from voxlace.torch._compile.building import builder

Built = tuple[Any, Tensor | int]


@builder
def relation(manager: CoordinateManager, source: PlacedSet, request: Request, target: Any) -> Built:
    made = manager._relation(source, request, target)
    return made, made.n_out


@builder
def index(manager: Any, coords: Tensor, stride: Any, active_rows: Any, merges: bool) -> Built:
    """The manager, the cells, and with `merges` the map from the given rows."""
    manager = manager or CoordinateManager()
    if not merges:
        return (manager, manager._insert_coords(coords, stride, active_rows)), len(coords)
    merged, row_map = _core.merge_duplicates(coords, stride, active_rows)
    cells = manager._insert(merged, _core.Place.of(coords, "coords"))
    return (manager, cells, row_map), cells.rows


@builder
def join(
    manager: CoordinateManager, own: PlacedSet, device: str, how: Any, *operands: PlacedSet
) -> Built:
    """The cells, and a map for every operand: whether one is needed is not known when tracing."""
    cells, maps = _join_sets(tensor_on(own, None, manager), list(operands), *how)

    def identity() -> _core.RowMap:
        return _core.RowMap.make(
            torch.arange(cells.rows, dtype=torch.int32, device=device), cells.rows, None
        )

    return (cells, *(row_map or identity() for row_map in maps)), cells.rows


@builder
def select(manager: CoordinateManager, source: PlacedSet, how: str, *arguments: Any) -> Built:
    """The cells that are kept, and their map."""
    selection = getattr(_core, f"select_{how}")(source.place, source.native, *arguments)
    cells = manager._insert(selection.set, source.place)
    return (cells, selection.map), cells.rows


@builder
def voxels(stride: Any, capacity: int | None, *points: Any) -> Built:
    """A new manager, the cells, and the map from the points."""
    placed, manager = _core.PlacedPoints.make(*points), CoordinateManager()
    made, row_map = placed.quantize(stride, capacity)
    cells = manager._insert(made, placed.place)
    return (manager, cells, row_map), cells.rows


@builder
def point_map(cells: PlacedSet, interpolation: str, stride: Any, *points: Any) -> Built:
    row_map = _core.PlacedPoints.make(*points).voxel_map(cells.in_use(), interpolation, stride)
    return row_map, row_map.rows


@builder
def grid_map(cells: PlacedSet, shape: Any, origin: Any, batch_size: int | None) -> Built:
    row_map, sizes = _core.map_to_dense(cells.native, cells.place, shape, origin, batch_size)
    return row_map, sizes[0]


@builder
def batch_size(cells: PlacedSet) -> Built:
    return None, cells.batch_size()


@builder
def coords(cells: PlacedSet) -> Built:
    return None, torch.as_tensor(cells.coords())


@builder
def index_of(row_map: _core.RowMap, cells: PlacedSet) -> Built:
    return None, row_map.index(cells.place)
