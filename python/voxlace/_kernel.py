"""Kernel geometry."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from voxlace import _core
from voxlace._types import Axes, Bounds, Offsets, Support

Kind: TypeAlias = Literal["forward", "submanifold", "target", "transposed", "generative"]
Kernel: TypeAlias = tuple[Axes, Axes, Axes, Axes, Any]
Request: TypeAlias = tuple[Kind, Kernel, Support, Bounds | None, int | None]
"""A relation's arguments as the caller gave them: plain tuples, which are quick to look up."""


def make_request(
    kind: Kind,
    size: Axes,
    stride: Axes,
    padding: Axes,
    dilation: Axes,
    offsets: Offsets | None,
    support: Support = "parents",
    bounds: Bounds | None = None,
    capacity: int | None = None,
) -> Request:
    if offsets is not None and hasattr(offsets, "tolist"):
        offsets = offsets.tolist()
    return kind, (size, stride, padding, dilation, offsets), support, bounds, capacity


_PLAIN = frozenset({int, str, type(None)})


def is_constant(value: object) -> bool:
    """Whether a request can be a key. A tensor hashes by identity, though its values can change."""
    if not isinstance(value, tuple):
        return value is None or isinstance(value, (int, str, np.integer))
    for item in value:  # noqa: SIM110 - A generator takes twice as long.
        if type(item) not in _PLAIN and not is_constant(item):
            return False
    return True


@dataclass(frozen=True, init=False)
class KernelSpec:
    """A kernel's geometry, with one value for each axis.

    Tap t joins `fine = coarse * stride + offsets[t] - padding`. Plain numbers stand for `dims`
    axes: as many as the other arguments have, or else three.
    """

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def __init__(
        self,
        size: Axes = 3,
        stride: Axes = 1,
        padding: Axes = 0,
        dilation: Axes = 1,
        *,
        dims: int | None = None,
    ) -> None:
        values = _core.spell_out((size, stride, padding, dilation, None), dims)
        vars(self).update(zip(("size", "stride", "padding", "dilation"), values, strict=True))

    @property
    def offsets(self) -> tuple[tuple[int, ...], ...]:
        dims = len(self.size)
        return as_taps(_core.kernel_offsets((self.size, 1, 0, self.dilation, None), dims), dims)


def kernel_offsets(
    kernel_size: Axes, dilation: Axes = 1, *, dims: int | None = None
) -> tuple[tuple[int, ...], ...]:
    """The taps, last axis fastest.

    An odd axis runs from -(k // 2) to k // 2 and an even one from 0 to k - 1, times the dilation.
    """
    return KernelSpec(kernel_size, dilation=dilation, dims=dims).offsets


def as_taps(flat: Sequence[int], dims: int) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(flat[start : start + dims]) for start in range(0, len(flat), dims))


ONE_TAP = make_request("submanifold", 1, 1, 0, 1, None)
