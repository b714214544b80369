"""Choosing points that cover a cloud evenly."""

from operator import index

from voxlace import _primitives
from voxlace._adapters import adapter_of
from voxlace._types import Array


def farthest_points(
    points: Array,
    count: int,
    *,
    batch_indices: Array | None = None,
    batch_size: int | None = None,
) -> Array:
    """int32 (count,): row 0 of float32 or float64 (N, D) points, then always the farthest one.

    With `batch_indices` and `batch_size` it is (batch_size, count), and each item starts at its
    lowest row. An item that runs out of finite points is padded with -1.
    """
    if (batch_indices is None) != (batch_size is None):
        raise ValueError("[farthest_points] give both batch_indices and batch_size, or neither")
    sizes = index(count), 1 if batch_size is None else index(batch_size)
    if min(sizes) < 0:
        raise ValueError(f"[farthest_points] count and batch_size must be 0 or more, not {sizes}")
    adapter = adapter_of(points, "points")
    positions = adapter.constant(adapter.as_points(points))
    rows = _primitives.farthest_points(None, positions, batch_indices, *sizes)
    return rows[0] if batch_size is None else rows
