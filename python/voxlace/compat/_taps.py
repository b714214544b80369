"""Another library's taps as an explicit list, so that its weights are used as they lie."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import TypeAlias

Cell: TypeAlias = tuple[int, ...]
Taps: TypeAlias = tuple[Cell, ...]


def box(axes: Sequence[Iterable[int]], *, first_axis_fastest: bool) -> Taps:
    """Every combination of the offsets on each axis."""
    if first_axis_fastest:
        return tuple(tap[::-1] for tap in product(*reversed(axes)))
    return tuple(product(*axes))


def mirrored(taps: Taps) -> Taps:
    return tuple(tuple(-offset for offset in tap) for tap in taps)
