"""A coordinate tensor that its user may edit, and the voxlace set that it stands for just now."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from voxlace._types import Array, Axes
from voxlace.compat._multiset import Multiset


class Units:
    """How a library writes coordinates. As it stands: in cells, batch index first."""

    def __init__(self, stride: Axes = 1) -> None:
        self.stride = stride

    def to_cells(self, tensor: Tensor) -> Tensor:
        return tensor

    def from_cells(self, cells: Tensor) -> Tensor:
        return cells


CELLS = Units()


class Coordinates:
    """Either side is made from the other when it is first needed.

    An edit shows in the tensor's version counter, unless it is made through `data`, NumPy or a
    kernel, or to an inference tensor. So a tensor that the user has had in hand is compared too.
    Where that would make every layer wait for a GPU, it is done once each time the user fetches it.
    """

    def __init__(self, tensor: Array, units: Units) -> None:
        self.units = units
        self._tensor = tensor
        self._lent = tensor is not None
        self._multiset: Multiset | None = None
        self._version: int | None = None
        self._copy: Tensor | None = None

    @staticmethod
    def of(multiset: Multiset, units: Units) -> Coordinates:
        made = Coordinates(None, units)
        made._multiset = multiset
        return made

    @property
    def tensor(self) -> Array:
        self._lent = True
        return self.peek()

    def peek(self) -> Array:
        """`tensor`, without counting as having been in the user's hand."""
        if self._tensor is None and self._multiset is not None:
            with torch.inference_mode(False):
                self._remember(self.units.from_cells(self._multiset.coords()))
        return self._tensor

    def holds(self, tensor: Array) -> bool:
        """Whether the user's `tensor` is this one, which then counts as having been in hand."""
        is_same = tensor is self._tensor and tensor is not None
        self._lent |= is_same
        return is_same

    def multiset(self) -> Multiset:
        """The rows as they are now. Waits for the device if they have to be indexed."""
        multiset, tensor = self._multiset, self._tensor
        if (
            multiset is None
            or (self._version is not None and self._version != tensor._version)
            or (self._lent and not self._is_unedited(multiset))
        ):
            cells = self.units.to_cells(tensor)
            multiset = self._multiset = Multiset.read_with_box(cells, self.units.stride)
            self._remember(tensor)
        elif tensor is not None and self._version is None and self._copy is None:
            self._remember(tensor)  # A compiled graph has left it so.
        if self._copy is None:
            self._lent = False
        return multiset

    def kept(self) -> Coordinates:
        """For the output of a layer that keeps the rows: no later layer waits to compare them."""
        if self._copy is None or self._multiset is None or self._copy.is_cpu:
            return self
        return Coordinates.of(self._multiset, self.units)

    def __reduce__(self) -> tuple[Any, ...]:
        return Coordinates, (self.tensor, self.units)

    def _is_unedited(self, multiset: Multiset) -> bool:
        if self._copy is not None:
            return torch.equal(self._copy, self._tensor)
        return torch.equal(multiset.coords(), self.units.to_cells(self._tensor))

    def _remember(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._version = None if tensor.is_inference() else tensor._version
        self._copy = tensor.clone() if is_always_compared(tensor) else None


def is_always_compared(tensor: Tensor) -> bool:
    """The CPU waits for nothing, and an inference tensor has no version to go by."""
    return tensor.is_cpu or tensor.is_inference()
