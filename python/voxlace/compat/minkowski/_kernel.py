"""Kernel shapes, and MinkowskiEngine's order of taps."""

import math
import operator
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from voxlace._types import Axes
from voxlace.compat._taps import Cell, Taps, box
from voxlace.compat.minkowski._enums import RegionType


class Kernel(NamedTuple):
    """All that decides which cells a layer joins."""

    size: Cell
    stride: Cell
    dilation: Cell
    is_cross: bool = False
    is_transposed: bool = False
    is_pooling: bool = False

    def taps(self, step: Cell) -> Taps:
        """Between two sets, of which the coarser has cells `step` times as large."""
        if self.is_pooling and self.size == self.stride:
            return box([range(cells) for cells in step], first_axis_fastest=False)
        return self.region

    @property
    def region(self) -> Taps:
        return (_cross if self.is_cross else _cube)(self.size, self.dilation)


class KernelGenerator:
    """A kernel's size, stride, dilation and region, each with a value for every axis."""

    def __init__(
        self,
        kernel_size: Axes = -1,
        stride: Axes = 1,
        dilation: Axes = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: object = None,
        expand_coordinates: bool = False,
        axis_types: object = None,
        dimension: int | None = -1,
    ) -> None:
        self.dimension = checked_dimension(dimension)
        self.kernel_size = list(per_axis(kernel_size, self.dimension, "kernel_size"))
        self.kernel_stride = list(per_axis(stride, self.dimension, "stride"))
        self.kernel_dilation = list(per_axis(dilation, self.dimension, "dilation"))
        self.region_type = RegionType(region_type)
        self.region_offsets = region_offsets
        self.axis_types = axis_types
        self.expand_coordinates = expand_coordinates
        if self.region_type is RegionType.CUSTOM:
            raise NotImplementedError("[region_type] MinkowskiEngine 0.5 has no CUSTOM regions")
        if self.region_type is RegionType.HYPER_CROSS and math.prod(self.kernel_size) % 2 == 0:
            raise ValueError(f"[kernel_size] of a cross must be odd, but is {self.kernel_size}")
        self.kernel_volume = len(self._kernel().region)

    def _kernel(self, *, is_transposed: bool = False, is_pooling: bool = False) -> Kernel:
        axes = tuple(self.kernel_size), tuple(self.kernel_stride), tuple(self.kernel_dilation)
        return Kernel(*axes, self.region_type is RegionType.HYPER_CROSS, is_transposed, is_pooling)

    def __repr__(self) -> str:
        return f"KernelGenerator({describe(self)}, region_type={self.region_type.name})"


def describe(generator: KernelGenerator) -> str:
    return (
        f"kernel_size={generator.kernel_size}, stride={generator.kernel_stride}, "
        f"dilation={generator.kernel_dilation}"
    )


def checked_dimension(dimension: int | None) -> int:
    if dimension is None or not 1 <= dimension <= 4:
        raise ValueError(f"[dimension] voxlace has 1 to 4 spatial axes, not {dimension}")
    return int(dimension)


def per_axis(value: Any, dims: int, name: str) -> Cell:
    """Positive integers, from one for all axes or one for each."""
    given = value.tolist() if hasattr(value, "tolist") else value
    values = given if isinstance(given, Sequence) else [given] * dims
    if len(values) != dims or any(isinstance(v, str) or v < 1 or v != int(v) for v in values):
        raise ValueError(f"[{name}] needs a positive integer or {dims} of them, but is {value!r}")
    return tuple(int(v) for v in values)


def times(a: Cell, b: Cell) -> Cell:
    return tuple(map(operator.mul, a, b))


def over(a: Cell, b: Cell) -> Cell:
    return tuple(map(operator.floordiv, a, b))


@cache
def _cube(size: Cell, dilation: Cell) -> Taps:
    starts = [-(k // 2) if k % 2 else 0 for k in size]
    axes = [range(a * d, (a + k) * d, d) for a, k, d in zip(starts, size, dilation, strict=True)]
    return box(axes, first_axis_fastest=True)


@cache
def _cross(size: Cell, dilation: Cell) -> Taps:
    centre = (0,) * len(size)
    taps = [centre]
    for axis, (k, d) in enumerate(zip(size, dilation, strict=True)):
        for offset in (*range(1, k // 2 + 1), *range(-(k // 2), 0)):
            taps.append((*centre[:axis], offset * d, *centre[axis + 1 :]))
    return tuple(taps)
