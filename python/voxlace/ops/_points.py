"""Between points and voxels.

A point p lies at u = (p - origin) / voxel_size, computed in the points' precision, and so in the
voxel floor(u). A point that is not finite lies nowhere.
"""

from typing import Literal, TypeAlias, TypedDict, Unpack, overload

from voxlace import _core, _primitives
from voxlace._adapters import NoGradient, adapter_of
from voxlace._arguments import blame
from voxlace._gate import call
from voxlace._tensor import SparseTensor, cells_of, tensor_on_new_set
from voxlace._types import Array, Axes, Interpolation, RealAxes, Reduction

PointsOnGrid: TypeAlias = tuple[Array, Array | None, Array | None, RealAxes, RealAxes]
"""Points, batch indices, active rows, voxel size and origin."""


class _VoxelizeOptions(TypedDict, total=False):
    batch_indices: Array | None
    origin: RealAxes
    active_rows: Array | None
    reduction: Reduction
    stride: Axes
    capacity: int | None


@overload
def voxelize(
    points: Array,
    feats: Array,
    voxel_size: RealAxes = 1.0,
    *,
    return_inverse: Literal[False] = False,
    **options: Unpack[_VoxelizeOptions],
) -> SparseTensor: ...
@overload
def voxelize(
    points: Array,
    feats: Array,
    voxel_size: RealAxes = 1.0,
    *,
    return_inverse: Literal[True],
    **options: Unpack[_VoxelizeOptions],
) -> tuple[SparseTensor, Array]: ...
def voxelize(
    points: Array,
    feats: Array,
    voxel_size: RealAxes = 1.0,
    *,
    batch_indices: Array | None = None,
    origin: RealAxes = 0.0,
    active_rows: Array | None = None,
    reduction: Reduction = "mean",
    stride: Axes = 1,
    capacity: int | None = None,
    return_inverse: bool = False,
) -> SparseTensor | tuple[SparseTensor, Array]:
    """The voxels that hold `points`, (N, D), in ascending order, with `feats`, (N, C), combined.

    `return_inverse` adds each point's row, or -1. `capacity` pads the voxels to that many rows and
    does not wait for the GPU.
    """
    placed = points, batch_indices, active_rows, voxel_size, origin
    voxels, row_map, place = call(quantize, placed, stride, capacity)
    try:
        combined = _primitives.reduce_rows(row_map, feats, reduction)
    except (TypeError, ValueError) as error:
        blame(error, "reduce_rows", "voxelize")
        raise
    tensor = tensor_on_new_set(voxels, place, combined)
    return (tensor, row_map.index(place)) if return_inverse else tensor


def devoxelize(
    points: Array,
    voxels: SparseTensor,
    voxel_size: RealAxes = 1.0,
    *,
    batch_indices: Array | None = None,
    point_active_rows: Array | None = None,
    origin: RealAxes = 0.0,
    interpolation: Interpolation = "linear",
    stride: Axes | None = None,
) -> Array:
    """The features of `voxels` at `points`, (N, C). Missing voxels count as zero.

    "containing" reads floor(u), "nearest" reads floor(u + 0.5), and "linear" blends the corners.
    Voxels of a stride above 1 need `stride`, that of the cells whose size is `voxel_size`: with 1,
    as in `voxelize`, each point reads its own coarse cell.
    """
    placed = points, batch_indices, point_active_rows, voxel_size, origin
    barred = _refuse_gradient(points if interpolation == "linear" else None, "devoxelize")
    row_map = call(voxel_map, placed, cells_of(voxels, "voxels").native, interpolation, stride)
    return barred(_primitives.gather_rows(row_map, voxels.feats))


def voxel_fractions(points: Array, voxel_size: RealAxes = 1.0, *, origin: RealAxes = 0.0) -> Array:
    """u - floor(u) as float32 (N, D): where in its voxel each point lies. Zeros if nowhere."""
    barred = _refuse_gradient(points, "voxel_fractions")
    return barred(call(fractions, (points, None, None, voxel_size, origin)))


def quantize(
    points: PointsOnGrid, stride: Axes, capacity: int | None
) -> tuple[_core.CoordinateSet, _core.RowMap, _core.Place]:
    placed = _core.PlacedPoints.make(*points)
    voxels = placed.quantize(stride, capacity)
    adapter_of(points[0]).check_precision(points[0], points[2], points[3])
    return *voxels, placed.place


def voxel_map(
    points: PointsOnGrid,
    voxels: _core.CoordinateSet,
    interpolation: Interpolation,
    stride: Axes | None,
) -> _core.RowMap:
    return _core.PlacedPoints.make(*points).voxel_map(voxels, interpolation, stride)


def fractions(points: PointsOnGrid) -> Array:
    return _core.PlacedPoints.make(*points).fractions()


def _refuse_gradient(points: Array, where: str) -> NoGradient:
    return NoGradient(f"[{where}] has no gradient for the points; detach them", points=points)
