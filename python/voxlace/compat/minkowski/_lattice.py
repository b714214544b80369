"""Between MinkowskiEngine's coordinates, in units of the finest level, and voxlace's cells.

voxlace has at least two spatial axes, so a line gets a second one on which every cell is 0.
A set's cells are as large as its tensor stride, or smaller if some coordinate is no multiple of
that. Their size is the set's unit.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from voxlace._kernel import Kind, Request, make_request
from voxlace._types import Support
from voxlace.compat._multiset import Link, Multiset
from voxlace.compat._points import at_least_float32, floored
from voxlace.compat._rows import corner_weights, corners
from voxlace.compat._taps import Cell, Taps
from voxlace.compat.minkowski._kernel import Kernel, over, times


def read_cells(cells: Tensor, stride: Cell, may_repeat: bool = False) -> Multiset:
    """A recording must allow for repeats, though its example has none."""
    return (Multiset.merged if may_repeat else Multiset.read)(_widened(cells), _lifted(stride, 1))


def read_coordinates(coordinates: Tensor, stride: Cell, may_repeat: bool = False) -> Multiset:
    """Floats are floored first."""
    cells = floored(coordinates) if coordinates.is_floating_point() else coordinates
    if max(stride) > 1 and not lie_between(cells, stride):
        return read_cells(cells // cells.new_tensor((1, *stride)), stride, may_repeat)
    return read_cells(cells, (1,) * len(stride), may_repeat)


def lie_between(coordinates: Tensor, stride: Cell) -> bool:
    """Whether any of them is no multiple of the stride."""
    return bool((coordinates[:, 1:] % coordinates.new_tensor(stride)).any())


def unit_of(multiset: Multiset, dims: int) -> Cell:
    return multiset.cells.stride[:dims]


def coordinates_of(multiset: Multiset, unit: Cell) -> Tensor:
    cells = multiset.coords()[:, : 1 + len(unit)].contiguous()
    return cells if max(unit) <= 1 else cells * cells.new_tensor((1, *unit))


def containing_cells(points: Tensor, stride: Cell) -> tuple[Tensor, Tensor]:
    """Each point's cell, and where in that cell it lies, from 0 to 1."""
    points = at_least_float32(points.detach())
    places = points[:, 1:] if max(stride) == 1 else points[:, 1:] / points.new_tensor(stride)
    lower = places.floor()
    return torch.cat([points[:, :1].round(), lower], dim=1).long(), places - lower


def surrounding_cells(points: Tensor, stride: Cell) -> tuple[Tensor, Tensor]:
    """(N * 2^D, 1 + D) cells around the points, and their (N, 2^D) weights."""
    lower, fractions = containing_cells(points, stride)
    steps = functional.pad(corners(len(stride), points.device), (1, 0))
    return (lower[:, None] + steps).flatten(0, 1), corner_weights(fractions)


def find(multiset: Multiset, cells: Tensor) -> Tensor:
    """The row of each cell, or -1."""
    rows: Tensor = multiset.cells.native.lookup(_widened(cells))
    return rows


def refined(multiset: Multiset, unit: Cell) -> Multiset:
    """The same rows, counted in the smaller cells `unit`."""
    if (own := unit_of(multiset, len(unit))) == unit:
        return multiset
    return read_cells(coordinates_of(multiset, over(own, unit)), unit)


def parents(multiset: Multiset, stride: Cell) -> Multiset:
    """The cells of size `stride` in which the rows lie."""
    step = over(stride, unit_of(multiset, len(stride)))
    return multiset.link(request_for("forward", ((0,) * len(stride),), step)).output


def spread(multiset: Multiset, taps: Taps, spacing: Cell, multiples_of: Cell | None) -> Multiset:
    """Each coordinate plus each tap times `spacing`, for a set whose unit is not its stride."""
    coordinates = coordinates_of(multiset, unit_of(multiset, len(spacing)))
    offsets = coordinates.new_tensor([(0, *times(tap, spacing)) for tap in taps])
    reached = (coordinates[:, None] + offsets).flatten(0, 1)
    if multiples_of is not None:
        reached = reached[(reached[:, 1:] % reached.new_tensor(multiples_of) == 0).all(dim=1)]
    return read_coordinates(torch.unique(reached, dim=0), multiples_of or spacing)


@lru_cache(maxsize=256)
def request_for(kind: Kind, taps: Taps, step: Cell, support: Support = "parents") -> Request:
    lifted = tuple(_lifted(tap, 0) for tap in taps)
    return make_request(kind, 1, _lifted(step, 1), 0, 1, lifted, support)


def link_between(
    fine: Multiset, fine_stride: Cell, coarse: Multiset, coarse_stride: Cell, kernel: Kernel
) -> Link:
    """Taps count steps of `fine_stride`. Either stride may be anything, even the smaller."""
    dims = len(fine_stride)
    units = unit_of(fine, dims), unit_of(coarse, dims)
    unit, request = _request_between(*units, fine_stride, coarse_stride, kernel)
    return refined(fine, unit).link(request, coarse)


@lru_cache(maxsize=256)
def _request_between(
    fine_unit: Cell, coarse_unit: Cell, fine_stride: Cell, coarse_stride: Cell, kernel: Kernel
) -> tuple[Cell, Request]:
    """With the unit in which it counts the fine set."""
    unit = tuple(map(math.gcd, fine_unit, coarse_unit))
    taps = kernel.taps(over(coarse_stride, unit), over(fine_stride, unit))
    return unit, request_for("target", taps, over(coarse_unit, unit))


def _lifted(axes: Cell, fill: int) -> Cell:
    return axes if len(axes) > 1 else (*axes, fill)


def _widened(cells: Tensor) -> Tensor:
    return cells if cells.shape[1] > 2 else functional.pad(cells, (0, 1))
