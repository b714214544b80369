"""Between MinkowskiEngine's coordinates, in units of the finest level, and voxlace's cells.

voxlace has at least two spatial axes, so a line gets a second one on which every cell is 0.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from voxlace._kernel import Kind, Request, request
from voxlace._types import Support
from voxlace.compat._points import floored
from voxlace.compat._rows import corner_weights, corners
from voxlace.compat._sites import Link, Sites
from voxlace.compat._taps import Cell, Taps
from voxlace.compat.minkowski._kernel import Kernel, over, times


def read_cells(cells: Tensor, stride: Cell) -> Sites:
    return Sites.read(_widened(cells), _lifted(stride, 1))


def cells_of_coordinates(coordinates: Tensor, stride: Cell) -> Tensor:
    """Floats are floored first."""
    cells = floored(coordinates) if coordinates.is_floating_point() else coordinates
    if max(stride) == 1:
        return cells
    scale = cells.new_tensor((1, *stride))
    if (between := (cells % scale).any(dim=1)).any():
        raise ValueError(
            f"[coordinates] must be multiples of tensor_stride {list(stride)}, "
            f"but one is {cells[between][0].tolist()}"
        )
    return cells // scale


def coordinates_of(sites: Sites, stride: Cell) -> Tensor:
    cells = sites.coords()[:, : 1 + len(stride)].contiguous()
    return cells if max(stride) <= 1 else cells * cells.new_tensor((1, *stride))


def containing_cells(points: Tensor, stride: Cell) -> tuple[Tensor, Tensor]:
    """Each point's cell, and where in that cell it lies, from 0 to 1."""
    points = points.detach()
    places = points[:, 1:] if max(stride) == 1 else points[:, 1:] / points.new_tensor(stride)
    lower = places.floor()
    return torch.cat([points[:, :1].round(), lower], dim=1).long(), places - lower


def surrounding_cells(points: Tensor, stride: Cell) -> tuple[Tensor, Tensor]:
    """(N * 2^D, 1 + D) cells around the points, and their (N, 2^D) weights."""
    lower, fractions = containing_cells(points, stride)
    steps = functional.pad(corners(len(stride), points.device), (1, 0))
    return (lower[:, None] + steps).flatten(0, 1), corner_weights(fractions)


def find(sites: Sites, cells: Tensor) -> Tensor:
    """The row of each cell, or -1."""
    rows: Tensor = sites.cells.native.lookup(_widened(cells))
    return rows


def refined(sites: Sites, stride: Cell, unit: Cell) -> Sites:
    """The same rows, counted in the smaller cells `unit`."""
    if stride == unit:
        return sites
    return read_cells(coordinates_of(sites, over(stride, unit)), unit)


def ask(kind: Kind, taps: Taps, step: Cell, support: Support = "parents") -> Request:
    lifted = tuple(_lifted(tap, 0) for tap in taps)
    return request(kind, 1, _lifted(step, 1), 0, 1, lifted, support)


def link_between(
    fine: Sites, fine_stride: Cell, coarse: Sites, coarse_stride: Cell, kernel: Kernel
) -> Link:
    """Taps count cells of `fine`. Either stride may be anything, even the smaller."""
    unit = tuple(map(math.gcd, fine_stride, coarse_stride))
    step, spacing = over(coarse_stride, unit), over(fine_stride, unit)
    taps = tuple(times(tap, spacing) for tap in kernel.taps(step))
    return refined(fine, fine_stride, unit).link(ask("target", taps, step), coarse)


def _lifted(axes: Cell, fill: int) -> Cell:
    return axes if len(axes) > 1 else (*axes, fill)


def _widened(cells: Tensor) -> Tensor:
    return cells if cells.shape[1] > 2 else functional.pad(cells, (0, 1))
