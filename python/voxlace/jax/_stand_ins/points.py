"""Stand-ins for the maps between voxels and points or dense grids."""

from typing import Any

import numpy as np
from jax import numpy as jnp

from voxlace import _core
from voxlace._primitives import Spec
from voxlace._primitives.arithmetic import wide_type
from voxlace._types import Array, Axes, RealAxes
from voxlace.jax import _faults
from voxlace.jax._ffi import Call, Several, as_array, ints, operands
from voxlace.jax._precision import are_too_far
from voxlace.jax._sets import TRACED, RowMap, SetArrays, not_known
from voxlace.jax._stand_ins.registry import stands_in_for
from voxlace.jax._stand_ins.sets import Capacity, new_set, rows_of
from voxlace.ops import _points


def _placed(points: tuple[Array, Array, Array, RealAxes, RealAxes]) -> Several:
    positions, items, count, *grid = points
    return Several((operands(points=positions, batch_indices=items, active_rows=count), *grid))


@stands_in_for(_points.quantize)
def quantize(points: Any, stride: Axes, capacity: Capacity) -> tuple[SetArrays, RowMap, Any]:
    rows = rows_of(points[0])
    voxels, inverse = new_set(
        "quantize_points",
        (_placed(points), stride),
        capacity,
        most=rows,
        stride=stride,
        where="voxelize",
        item="point",
        others=lambda _: [ints(rows)],
    )
    positions, _, count, voxel_size, _ = points
    is_narrowed = are_too_far(jnp, as_array(positions, "points"), count, voxel_size)
    voxels.faults = _faults.first(_faults.of_narrowing(is_narrowed), voxels.faults)
    return voxels, RowMap(inverse, None, voxels.faults, voxels.rows), TRACED


@stands_in_for(_points.voxel_map)
def voxel_map(points: Any, native: Any, interpolation: str, stride: Axes | None) -> RowMap:
    voxels = SetArrays.of(native)
    found = Call(
        "point_voxel_map", _placed(points), voxels.as_set(), interpolation, stride
    ).rehearse()
    positions = found.arrays[0]
    miscounted = _faults.of_active_rows(points[2], len(positions), "devoxelize", "point")
    voxels.note(miscounted)
    faults = _faults.first(voxels.faults, miscounted)
    if interpolation != "linear":
        return RowMap(found.run(ints(len(positions), 1))[0], None, faults, voxels.rows)
    corners = len(positions), 2 ** len(voxels.stride)
    index, weights = found.run(ints(*corners), Spec(corners, wide_type(positions.dtype)))
    return RowMap(index, weights, faults, voxels.rows)


@stands_in_for(_points.fractions)
def fractions(points: Any) -> Array:
    found = Call("voxel_fractions", _placed(points)).rehearse()
    return found.run(Spec(points[0].shape, "float32"))[0]


@stands_in_for(_core.map_to_dense)
def map_to_dense(
    cells: SetArrays, place: object, shape: Axes, origin: Axes, batch_size: int
) -> Any:
    if shape is None or batch_size is None:
        not_known("the size of the grid", "give dense a shape and a batch_size")
    _, sizes = _core.map_to_dense(*cells.emptied(), shape, origin, batch_size)
    found = Call("dense_map", cells.as_set(), batch_size, 0 if origin is None else origin, shape)
    index = found.run(ints(cells.rows))[0]
    lost = _faults.of_later_items(cells.cells, batch_size, "dense")
    if origin is None:
        is_outside = (cells.cells[:, 0] >= 0) & (index < 0)
        lost = _faults.first(lost, _faults.of_outside_cells(is_outside.any()))
    cells.note(lost)
    return RowMap(index, None, _faults.first(cells.faults, lost), int(np.prod(sizes))), sizes
