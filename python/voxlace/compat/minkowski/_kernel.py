"""Kernel shapes, and MinkowskiEngine's order of taps."""

import math
import operator
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from torch import Tensor

from voxlace._types import Axes
from voxlace.compat._errors import UsageError
from voxlace.compat._taps import Cell, Taps, box
from voxlace.compat.minkowski._enums import RegionType

_AXES = {"kernel_size": "kernel_size", "kernel_stride": "stride", "kernel_dilation": "dilation"}


class Kernel(NamedTuple):
    """All that decides which cells a layer joins."""

    size: Cell
    stride: Cell
    dilation: Cell
    is_cross: bool = False
    is_transposed: bool = False
    is_pooling: bool = False

    def taps(self, step: Cell, spacing: Cell | None = None) -> Taps:
        """Between two sets whose strides are `step` cells and `spacing` cells, or else one."""
        if self.is_pooling and self.size == self.stride:
            return box([range(cells) for cells in step], first_axis_fastest=False)
        return tuple(times(tap, spacing) for tap in self.region) if spacing else self.region

    @property
    def region(self) -> Taps:
        return (_cross if self.is_cross else _cube)(self.size, self.dilation)


class KernelGenerator:
    """A kernel's size, stride, dilation and region, each with a value for every axis.

    Layers read them at each call, so they may be changed at any time.
    """

    def __init__(
        self,
        kernel_size: Axes = -1,
        stride: Axes = 1,
        dilation: Axes = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Tensor | None = None,
        expand_coordinates: bool = False,
        axis_types: object = None,
        dimension: int | None = -1,
    ) -> None:
        self.dimension = checked_dimension(dimension)
        self.kernel_size: Any = kernel_size
        self.kernel_stride: Any = stride
        self.kernel_dilation: Any = dilation
        self.region_type = RegionType(region_type)
        self.region_offsets = region_offsets
        self.axis_types = axis_types
        self.expand_coordinates = expand_coordinates
        self.kernel_volume = len(self._kernel().region)
        has_offsets = region_offsets is not None and len(region_offsets) > 0
        if has_offsets or (axis_types is not None and self.region_type is RegionType.HYPER_CUBE):
            raise UsageError(
                f"[region_offsets, axis_types] have no effect on a {self.region_type.name}; "
                "leave them out"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _AXES:
            value = list(per_axis(value, self.dimension, _AXES[name]))
        super().__setattr__(name, value)

    def _kernel(self, is_transposed: bool = False, is_pooling: bool = False) -> Kernel:
        axes = tuple(self.kernel_size), tuple(self.kernel_stride), tuple(self.kernel_dilation)
        return _checked_kernel(axes, self.dimension, self.region_type, is_transposed, is_pooling)

    def __repr__(self) -> str:
        return f"KernelGenerator({describe(self)}, region_type={self.region_type.name})"


def get_kernel_volume(
    region_type: RegionType,
    kernel_size: Axes,
    region_offset: Tensor | None,
    axis_types: object,
    dimension: int,
) -> int:
    region = region_type, region_offset, False, axis_types
    return KernelGenerator(kernel_size, 1, 1, False, *region, dimension).kernel_volume


def describe(generator: KernelGenerator) -> str:
    return (
        f"kernel_size={generator.kernel_size}, stride={generator.kernel_stride}, "
        f"dilation={generator.kernel_dilation}"
    )


def checked_dimension(dimension: int | None) -> int:
    if dimension is None or not 1 <= dimension <= 4:
        raise UsageError(f"[dimension] voxlace has 1 to 4 spatial axes, not {dimension}")
    return int(dimension)


def per_axis(value: Any, dims: int, name: str) -> Cell:
    """Positive integers, from one for all axes or one for each."""
    given = value.tolist() if hasattr(value, "tolist") else value
    values = given if isinstance(given, Sequence) else [given] * dims
    if len(values) != dims or any(isinstance(v, str) or v < 1 or v != int(v) for v in values):
        raise UsageError(f"[{name}] needs a positive integer or {dims} of them, but is {value!r}")
    return tuple(int(v) for v in values)


def times(a: Cell, b: Cell) -> Cell:
    return tuple(map(operator.mul, a, b))


def over(a: Cell, b: Cell) -> Cell:
    return tuple(map(operator.floordiv, a, b))


@lru_cache(maxsize=256)
def _checked_kernel(
    axes: tuple[Cell, ...], dims: int, region: RegionType, is_transposed: bool, is_pooling: bool
) -> Kernel:
    """The lists may have been edited in place."""
    size, stride, dilation = map(per_axis, axes, [dims] * 3, _AXES.values())
    if region == RegionType.CUSTOM:
        raise NotImplementedError("[region_type] MinkowskiEngine 0.5 has no CUSTOM regions")
    is_cross = region == RegionType.HYPER_CROSS
    if is_cross and math.prod(size) % 2 == 0:
        raise UsageError(f"[kernel_size] of a cross must be odd, but is {list(size)}")
    return Kernel(size, stride, dilation, is_cross, is_transposed, is_pooling)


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
