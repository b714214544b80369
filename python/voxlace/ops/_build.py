"""Relations on raw coordinates, with nothing cached.

Coordinates are (N, 1 + D) integers with unique rows; `active_rows`, int32 (1,), marks the leading
ones as real. `offsets` lists the taps in place of `kernel_size` and `dilation`. With `capacity`,
the output set is padded to that many rows, and nothing waits for the GPU. There a bad row or an
overflow makes results NaN, and is raised by the relation's `check`, `edges` and `out_count`.
"""

import numpy as np

from voxlace import _core
from voxlace._gate import call
from voxlace._kernel import Request, make_request
from voxlace._relation import KernelRelation, relation_between
from voxlace._sets import PlacedSet
from voxlace._types import Array, Axes, Bounds, Offsets, Support


def build_kernel_relation(
    coords: Array,
    *,
    active_rows: Array | None = None,
    kernel_size: Axes = 3,
    stride: Axes = 1,
    padding: Axes = 0,
    dilation: Axes = 1,
    offsets: Offsets | None = None,
    support: Support = "parents",
    bounds: Bounds | None = None,
    capacity: int | None = None,
) -> KernelRelation:
    """From fine to coarse.

    The outputs are the distinct floor(cell / stride), or with `support="reached"` every site that
    some tap reaches within `bounds`.
    """
    request = make_request(
        "forward", kernel_size, stride, padding, dilation, offsets, support, bounds, capacity
    )
    return _build(_cells(coords, 1, active_rows, wait=capacity is None), request)


def build_submanifold_kernel_relation(
    coords: Array,
    *,
    active_rows: Array | None = None,
    kernel_size: Axes = 3,
    dilation: Axes = 1,
    offsets: Offsets | None = None,
    wait: bool = True,
) -> KernelRelation:
    """From a set onto itself; sizes must be odd. `wait=False` is as a `capacity` elsewhere."""
    request = make_request("submanifold", kernel_size, 1, 0, dilation, offsets)
    return _checked(_build(_cells(coords, 1, active_rows, wait=False), request), wait)


def build_target_kernel_relation(
    coords: Array,
    target_coords: Array,
    *,
    active_rows: Array | None = None,
    target_active_rows: Array | None = None,
    kernel_size: Axes = 3,
    stride: Axes = 1,
    padding: Axes = 0,
    dilation: Axes = 1,
    offsets: Offsets | None = None,
    wait: bool = True,
) -> KernelRelation:
    """From fine to the given coarse set. `wait=False` is as a `capacity` elsewhere."""
    request = make_request("target", kernel_size, stride, padding, dilation, offsets)
    source = _cells(coords, 1, active_rows, wait=False)
    target = _cells(target_coords, stride, target_active_rows, wait=False)
    return _checked(_build(source, request, target), wait)


def build_transposed_kernel_relation(
    coords: Array,
    *,
    active_rows: Array | None = None,
    kernel_size: Axes = 2,
    stride: Axes = 2,
    padding: Axes = 0,
    dilation: Axes = 1,
    offsets: Offsets | None = None,
    bounds: Bounds | None = None,
    capacity: int | None = None,
) -> KernelRelation:
    """From coarse to every fine site that some tap reaches within `bounds`."""
    request = make_request(
        "transposed", kernel_size, stride, padding, dilation, offsets, "parents", bounds, capacity
    )
    return _build(_cells(coords, stride, active_rows, wait=capacity is None), request)


def build_generative_relation(
    coords: Array,
    *,
    active_rows: Array | None = None,
    kernel_size: Axes = 2,
    stride: Axes = 2,
    padding: Axes = 0,
    offsets: Offsets | None = None,
    bounds: Bounds | None = None,
    capacity: int | None = None,
) -> KernelRelation:
    """From coarse to every child within `bounds`."""
    request = make_request(
        "generative", kernel_size, stride, padding, 1, offsets, "parents", bounds, capacity
    )
    return _build(_cells(coords, stride, active_rows, wait=capacity is None), request)


def count_taps(request: Request, dims: int) -> int:
    """Builds on no cells, and so raises what a builder would, whatever its capacity."""
    kind, kernel, support, bounds, _ = request
    stride = 1 if kind == "forward" else kernel[1]
    empty = _cells(np.zeros((0, 1 + dims), np.int32), stride, None, wait=True)
    return _build(empty, (kind, kernel, support, bounds, None)).n_kernels


def _cells(coords: Array, stride: Axes, active_rows: Array | None, *, wait: bool) -> PlacedSet:
    return PlacedSet(*call(_core.CoordinateSet.make, coords, stride, active_rows, wait))


def _build(source: PlacedSet, request: Request, target: PlacedSet | None = None) -> KernelRelation:
    native = call(
        _core.KernelRelation.build, source.place, source.native, request, (target or source).native
    )
    return relation_between(native, source, target or PlacedSet(native.output, source.place))


def _checked(relation: KernelRelation, wait: bool) -> KernelRelation:
    """Bad rows are read once all the work is queued, so that a GPU never waits for the host."""
    if wait:
        relation.check()
    return relation
