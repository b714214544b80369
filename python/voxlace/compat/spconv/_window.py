"""spconv's kernel geometry, in voxlace's terms."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, NoReturn, SupportsIndex, TypeAlias

import torch
from torch import Tensor

from voxlace._kernel import make_request
from voxlace.compat._box import NO_LIMIT, Box
from voxlace.compat._coordinates import CELLS, Units
from voxlace.compat._errors import UsageError
from voxlace.compat._multiset import Link, Multiset

PerAxis: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def expand_nd(ndim: int, val: PerAxis) -> list[int]:
    """A list with one integer for each axis."""
    is_list = isinstance(val, Iterable) and getattr(val, "ndim", 1) > 0
    values = [operator.index(item) for item in (val if is_list else [val] * ndim)]  # type: ignore[arg-type, union-attr]
    if len(values) != ndim:
        raise UsageError(f"[spconv] needs one value for each of {ndim} axes, but got {val!r}")
    return values


class _Line(Units):
    """voxlace's sets have two axes or more, so a line is a plane of width one."""

    def to_cells(self, tensor: Tensor) -> Tensor:
        return torch.nn.functional.pad(tensor, (0, 1))

    def from_cells(self, cells: Tensor) -> Tensor:
        return cells[:, :2].contiguous()


_LINE = _Line()


def units_for(ndim: int) -> Units:
    return _LINE if ndim == 1 else CELLS


class Window(NamedTuple):
    """Tap r, from 0 to size - 1, joins `fine = coarse * stride - padding + r * dilation`."""

    kind: Literal["submanifold", "forward", "transposed"]
    size: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    output_padding: Sequence[int] = ()

    def output_shape(self, shape: list[int]) -> list[int]:
        if self.kind == "submanifold":
            return shape
        axes = zip(shape, self.size, self.stride, self.padding, self.dilation, strict=True)
        if self.kind == "forward":
            return [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
        # spconv leaves the dilation out of this size.
        sizes = ((n - 1) * s - 2 * p + k for n, k, s, p, _ in axes)
        return [size + more for size, more in zip(sizes, self.output_padding, strict=True)]

    def check_reach(self, multiset: Multiset, shape: list[int], output_shape: list[int]) -> None:
        """Raises if a row would be lost because it lies outside `shape`.

        Programs give their greatest index as the shape, so that index counts as inside.
        """
        if self.kind == "submanifold" or multiset.lies_within(_cells_box([0] * len(shape), shape)):
            return
        axes = zip(output_shape, self.size, self.stride, self.padding, self.dilation, strict=True)
        if self.kind == "forward":
            reach = [(-p, (n - 1) * s - p + d * (k - 1)) for n, k, s, p, d in axes]
        else:
            reach = [(-((d * (k - 1) - p) // s), (n - 1 + p) // s) for n, k, s, p, d in axes]
        lowest = [min(first, 0) for first, _ in reach]
        highest = [max(last, n) for (_, last), n in zip(reach, shape, strict=True)]
        if not multiset.lies_within(_cells_box(lowest, highest)):
            refuse_outside(multiset, shape)

    def link(self, multiset: Multiset, output_shape: list[int]) -> Link:
        """Onto the same rows, or onto every cell within `output_shape` that a tap reaches."""
        size, dilation = _as_axes(self.size, 1), _as_axes(self.dilation, 1)
        if self.kind == "submanifold":
            return multiset.link(make_request("submanifold", size, 1, 0, dilation, None))
        if min(output_shape) < 1:
            raise ValueError(f"[spconv] the output's spatial_shape reaches zero: {output_shape}")
        stride = _as_axes(self.stride, 1)
        # voxlace centres an odd axis, where spconv counts from its first tap.
        padding = tuple(
            p - d * (k // 2) if k % 2 else p
            for p, k, d in zip(_as_axes(self.padding, 0), size, dilation, strict=True)
        )
        bounds = (0,) * len(size), _as_axes(output_shape, 1)
        if self.kind == "forward":
            request = make_request(
                self.kind, size, stride, padding, dilation, None, "reached", bounds
            )
            return multiset.link(request)
        if any(own % step for own, step in zip(multiset.cells.stride, stride, strict=True)):
            # spconv records none, so any layer may go finer.
            multiset = multiset.with_stride(stride)
        return multiset.link(
            make_request(self.kind, size, stride, padding, dilation, None, "parents", bounds)
        )


def refuse_outside(multiset: Multiset, shape: list[int]) -> NoReturn:
    lowest, highest = (list(ends[1 : 1 + len(shape)]) for ends in multiset.box())
    raise UsageError(
        f"[indices] run from {lowest} to {highest}, so rows outside the spatial_shape {shape} "
        "would be lost; shift the indices to start at 0 and give a shape that holds them, "
        "or remove those rows"
    )


def _cells_box(lowest: list[int], highest: list[int]) -> Box:
    return Box((0, *lowest), (NO_LIMIT, *highest))


def _as_axes(values: Sequence[int], across_a_line: int) -> tuple[int, ...]:
    return tuple(values) if len(values) > 1 else (values[0], across_a_line)
