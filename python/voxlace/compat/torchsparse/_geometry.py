"""Which cells a convolution makes and joins, in each dialect and mode."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch.nn import functional

from voxlace._gate import call, is_recording, recording
from voxlace._kernel import Kind, make_request
from voxlace._types import Axes, Bounds
from voxlace.compat._box import NO_LIMIT, Box
from voxlace.compat._multiset import Link, Multiset, made_within
from voxlace.compat._rows import sorted_multiset
from voxlace.compat._taps import Cell, Taps, box, mirrored

_FROM_ZERO = Box((0,) * 4, (NO_LIMIT,) * 4)


class BoundsFromExtent(tuple[Axes, Axes]):
    """Bounds that a model file works out from each input's extent and this margin."""

    margin: Cell


class Rules(NamedTuple):
    """All that decides a layer's relation, but for its input's rows."""

    size: Cell
    stride: Cell
    padding: Cell
    spatial_range: Cell | None
    mode: str
    """An old dialect, a kmap_mode, or "minkowski" for "hashmap" with that downsample_mode."""
    allows_negatives: bool

    @property
    def output_range(self) -> Cell | None:
        if self.spatial_range is None:
            return None
        batch_size, *extent = self.spatial_range
        axes = zip(extent, self.size, self.stride, self.padding, strict=True)
        return batch_size, *((n + 2 * p - k) // s + 1 for n, k, s, p in axes)


@cache
def window(size: Cell, before: Cell | None = None) -> Taps:
    """The kernel's taps, from `before` cells back or else centred, with any spare cell ahead."""
    before = tuple((k - 1) // 2 for k in size) if before is None else before
    axes = [range(-b, k - b) for k, b in zip(size, before, strict=True)]
    return box(axes, first_axis_fastest=math.prod(size) % 2 == 1)


def forward_link(multiset: Multiset, rules: Rules) -> Link:
    size, stride = rules.size, rules.stride
    is_on_the_fly = rules.mode == "hashmap_on_the_fly"
    if stride == (1, 1, 1):
        starts_at_zero = is_on_the_fly and math.prod(size) % 2 == 0
        return _link(
            multiset, "forward", window(size, (0, 0, 0) if starts_at_zero else None), stride
        )
    if is_on_the_fly:
        return _reached(multiset, window(size, rules.padding), rules, _bounds(multiset, rules))

    taps = window(size)
    tiles = all(s in (1, k) for k, s in zip(size, stride, strict=True))
    if tiles or rules.mode == "minkowski":
        return _link(multiset, "forward", taps, stride)
    reach, bounds = _reach(multiset, rules)
    if set(reach) == set(taps):
        return _reached(multiset, taps, rules, bounds)
    return _link(multiset, "target", taps, stride, _reached(multiset, reach, rules, bounds).output)


def generative_link(multiset: Multiset, rules: Rules, output_stride: Axes) -> Link:
    """Onto each input plus offset, clamped to the range. Output plus offset reads the input."""
    if rules.mode == "hashmap_on_the_fly" or (extent := rules.output_range) is None:
        raise ValueError('[generative] needs kmap_mode="hashmap" and a tensor with a spatial_range')
    cells, taps = multiset.cells.coords().long(), window(rules.size)
    offsets = functional.pad(cells.new_tensor(taps), (1, 0))
    grown = (cells[:, None] * cells.new_tensor((1, *rules.stride)) + offsets).flatten(0, 1)
    # A negative cell keeps its children, which the original would pile up at 0.
    lowest = torch.where(cells[:, 1:] < 0, -NO_LIMIT, 0).repeat_interleave(len(taps), dim=0)
    grown[:, 1:] = grown[:, 1:].clamp(lowest, cells.new_tensor(extent[1:]) - 1)
    output = sorted_multiset(grown, output_stride)
    return _link(output, "target", mirrored(taps), rules.stride, multiset).T


def _reach(multiset: Multiset, rules: Rules) -> tuple[Taps, Bounds]:
    """The taps and bounds that make the output set, which need not be the taps that read it."""
    if rules.mode == "hashmap":
        return window(rules.size, rules.padding), _bounds(multiset, rules)
    # The old versions take input plus offset, from the input's lowest cell on.
    before = tuple(k // 2 if k % 2 else 0 for k in rules.size) if rules.mode == "2.0" else None
    lower = tuple(
        -(-low // s) for low, s in zip(multiset.box().lowest[1:], rules.stride, strict=True)
    )
    return mirrored(window(rules.size, before)), (lower, (NO_LIMIT,) * 3)


def _bounds(multiset: Multiset, rules: Rules) -> Bounds:
    """The original's, widened to hold every row's parent if some cell is negative."""
    if is_recording() and not rules.allows_negatives:  # A model file has a rule for either case.
        with recording(None):
            return _bounds(Multiset(multiset.cells, multiset.manager), rules)
    extent, has_negatives = rules.output_range, not multiset.lies_within(_FROM_ZERO)
    if extent and not (has_negatives or rules.allows_negatives):
        return (0, 0, 0), extent[1:]
    margin = tuple(2 * p - (k - 1) for k, p in zip(rules.size, rules.padding, strict=True))
    lowest, highest = multiset.box()
    lower, upper = [], []
    for axis, (m, s) in enumerate(zip(margin, rules.stride, strict=True), 1):
        first = math.trunc((lowest[axis] - m) / s) if rules.allows_negatives else 0
        end = extent[axis] if extent else (highest[axis] + m) // s + 1
        lower.append(min(first, lowest[axis] // s) if has_negatives else first)
        upper.append(max(end, highest[axis] // s + 1) if has_negatives else end)
    if extent or rules.allows_negatives:
        return tuple(lower), tuple(upper)
    bounds = BoundsFromExtent((tuple(lower), tuple(upper)))
    bounds.margin = margin
    return bounds


def _link(
    multiset: Multiset, kind: Kind, taps: Taps, stride: Cell, target: Multiset | None = None
) -> Link:
    return multiset.link(make_request(kind, 1, stride, 0, 1, taps), target)


def _reached(multiset: Multiset, taps: Taps, rules: Rules, bounds: Bounds) -> Link:
    link = multiset.link(make_request("forward", 1, rules.stride, 0, 1, taps, "reached", bounds))
    if is_recording() and rules.spatial_range and not rules.allows_negatives:
        call(made_within, link.output.cells.native, rules.spatial_range[1:])
    return link
