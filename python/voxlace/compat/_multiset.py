"""A user's rows as a voxlace set, although some of them may name the same cell.

Such copies stay. A tap that joins a cell to itself reads the row's own features, and every other
tap reads the cell's lowest row, once.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from voxlace import _core
from voxlace._gate import call, is_recording, place_of
from voxlace._kernel import ONE_TAP, KernelSpec, Request
from voxlace._manager import CoordinateManager
from voxlace._primitives import gather_rows, reduce_rows
from voxlace._relation import KernelRelation
from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor, tensor_on
from voxlace._types import Array, Axes, Bounds, PoolMode, Reduction
from voxlace.compat._box import Box, measure
from voxlace.compat._taps import Cell
from voxlace.ops._convolve import convolve
from voxlace.ops._pool import pool_features
from voxlace.torch import _fusion
from voxlace.torch._compile.parts import Part
from voxlace.torch._unread import Rows, read


class Multiset(Part):
    """Rows, and the set of their cells. Immutable."""

    def __init__(
        self, cells: PlacedSet, manager: CoordinateManager, copies: _core.RowMap | None = None
    ) -> None:
        self.cells = cells
        self.manager = manager
        self.copies = copies
        """Each row's cell, if the cells are fewer than the rows."""
        self.rows: int = cells.rows if copies is None else copies.rows
        self._apart: Multiset | None = None
        self._box: Box | None = None
        self._enclosure: Box | None = None  # Known without a wait, and perhaps larger than `_box`.

    @staticmethod
    def read(coords: Tensor, stride: Axes = 1) -> Multiset:
        """Indexes a copy of `coords`, in a new manager. Waits for the device."""
        manager = CoordinateManager()
        try:
            return Multiset(manager._insert_coords(coords, stride, None), manager)
        except ValueError:
            pass  # If the fault is not a duplicate, merging raises it again.
        return Multiset.merged(coords, stride)

    @staticmethod
    def merged(coords: Tensor, stride: Axes = 1) -> Multiset:
        """`read`, for rows that are expected to repeat."""
        manager = CoordinateManager()
        cells, copies = call(_core.merge_duplicates, coords, stride, None)
        return Multiset(manager._insert(cells, place_of(coords, "coords")), manager, copies)

    @staticmethod
    def read_with_box(coords: Tensor, stride: Axes = 1) -> Multiset:
        """`read`, whose wait serves `box` too."""
        if is_recording():
            return Multiset.read(coords, stride)
        measured = measure(coords)
        multiset = Multiset.read(coords, stride)
        multiset._box = multiset._enclosure = measured()
        return multiset

    @staticmethod
    def of_tensor(x: SparseTensor) -> Multiset:
        return Multiset(x._cells, x._manager)

    def tensor(self, feats: Tensor, reduction: Reduction = "first") -> SparseTensor:
        """Each cell with the features of its lowest row, or of all its rows combined."""
        feats = self.by_cell(feats, reduction)
        self.cells.native.check_features(feats)
        return tensor_on(self.cells, feats, self.manager)

    def coords(self) -> Tensor:
        """A new int32 (rows, 1 + D)."""
        cells: Tensor = self.cells.coords()
        return cells if self.copies is None else cells[self.copies.index(self.cells.place)]

    def by_cell(self, feats: Tensor, reduction: Reduction = "first") -> Array:
        if self.copies is None:
            return feats
        return reduce_rows(self.copies, feats, reduction)

    def by_row(self, feats: Tensor) -> Array:
        return feats if self.copies is None else gather_rows(self.copies, feats)

    def with_stride(self, stride: Axes) -> Multiset:
        """The same rows, as cells of another size. Does not wait."""
        again = call(_core.CoordinateSet.make, self.cells.coords(), stride, None, False)
        multiset = Multiset(self.manager._insert(*again), self.manager, self.copies)
        multiset._box, multiset._enclosure = self._box, self._enclosure
        return multiset

    def box(self) -> Box:
        """All zeros without rows. Waits for the device once, unless `read_with_box` has."""
        if self._box is None:
            self._box = self._enclosure = measure(self.cells.coords())()
        return self._box

    def lies_within(self, limits: Box) -> bool:
        """Does not wait if the bounds that these rows were made in settle it."""
        if is_recording():  # One question, which is the same for every input that passes.
            coords = self.cells.coords()[:, : len(limits.lowest)]
            lowest, highest = (coords.new_tensor(ends[: coords.shape[1]]) for ends in limits)
            return bool(((lowest <= coords) & (coords <= highest)).all())
        if not self.rows or (self._enclosure is not None and limits.holds(self._enclosure)):
            return True
        return limits.holds(self.box())

    def has_rows_of(self, other: Multiset) -> bool:
        """Waits for the device if the two were indexed apart."""
        return self is other or (self.rows == other.rows and self.coords().equal(other.coords()))

    def link(self, request: Request, target: Multiset | None = None) -> Link:
        """The relation that was asked for, from these rows. Any bounds name every axis."""
        manager, cells = self.manager, self.cells
        if target is None:
            relation = manager._relation(cells, request)
            target = self if relation._output is cells else self._made(relation._output, request[3])
        elif target.manager is manager:
            relation = manager._relation(cells, request, target.cells)
        else:
            joined = manager._insert(target.cells.native, target.cells.place)
            relation = manager._relation(cells, request, joined)
        return Link(self, target, relation, request)

    def one_tap(self, rows: Rows) -> Link:
        """The relation of a matrix product with these features.

        PyTorch's own product gives a row other bits when it stands in another place.
        """
        multiset = self.apart()
        if multiset.rows != rows.shape[0]:  # As after pooling by hand, which leaves stale rows.
            feats = read(rows)
            multiset = one_cell_each(feats.new_zeros(len(feats), dtype=torch.int32))
        return multiset.link(ONE_TAP)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy indexes the same rows again, without their relations."""
        return Multiset.read, (self.coords(), self.cells.stride)

    def apart(self) -> Multiset:
        """The same rows in the same batch items, no two of them in one cell."""
        if self.copies is None:
            return self
        if self._apart is None:
            self._apart = one_cell_each(self.coords()[:, 0])
        return self._apart

    def _made(self, cells: PlacedSet, bounds: Bounds | None) -> Multiset:
        """The output of a relation from these rows."""
        multiset, own = Multiset(cells, self.manager), self._enclosure
        if bounds is not None and own is not None:
            lower, upper = cast(tuple[Cell, Cell], bounds)
            highest = (own.highest[0], *[end - 1 for end in upper])
            multiset._enclosure = Box((own.lowest[0], *lower), highest)
        return multiset


def made_within(cells: _core.CoordinateSet, shape: Sequence[int]) -> None:
    """Tells a recorder, through the gate, that a layer's input must lie within `shape`."""


def one_cell_each(batch_indices: Tensor) -> Multiset:
    numbers = torch.arange(len(batch_indices), dtype=torch.int32, device=batch_indices.device)
    return Multiset.read(torch.stack([batch_indices, numbers, numbers], dim=1))


class Link:
    """A relation between two lists of rows."""

    __slots__ = ("_request", "output", "relation", "source")

    def __init__(
        self, source: Multiset, output: Multiset, relation: KernelRelation, request: Request
    ) -> None:
        self.source = source
        self.output = output
        self.relation = relation
        self._request = request

    @property
    def T(self) -> Link:
        return Link(self.output, self.source, self.relation.T, self._request)

    @property
    def has_copies(self) -> bool:
        return self.source.copies is not None or self.output.copies is not None

    def convolve(
        self, layer: _fusion.Weighted, rows: Rows, weight: Tensor, bias: Tensor | None
    ) -> Rows:
        """As `_fusion.convolve`."""
        if not self.has_copies:
            return _fusion.convolve(layer, self.relation, rows, weight, bias)
        source, output, feats = self.source, self.output, read(rows)
        weight, bias = layer._as_taps(weight, bias)
        lowest = source.by_cell(feats)
        out: Tensor = output.by_row(convolve(self.relation, lowest, weight, bias))
        if (tap := self._own_tap()) is None:
            return out
        own = weight[tap] if weight.dim() == 3 else weight.flatten(1, -2)[:, tap].T
        # Rows that equal their cell's lowest add zero, and so keep the bits of a lone row.
        rest = feats - source.by_row(lowest)
        return out + convolve(source.one_tap(rest).relation, rest, own[None])  # type: ignore[no-any-return]

    def pool(self, feats: Tensor, mode: PoolMode) -> Tensor:
        pooled = pool_features(self.relation, self.source.by_cell(feats), mode=mode)
        return cast(Tensor, self.output.by_row(pooled))

    def _own_tap(self) -> int | None:
        """The tap that joins each row to itself, if there is one."""
        if self.output is not self.source:
            return None
        _, stride, padding, _, _ = self._request[1]
        kernel = KernelSpec(1, stride, padding, dims=self.source.cells.dims)
        offsets = self.relation.offsets
        if set(kernel.stride) != {1} or kernel.padding not in offsets:
            return None
        return offsets.index(kernel.padding)


# Tensors pickled by 0.1.0 name this class `voxlace.compat._sites.Sites`.
Sites = Multiset
sys.modules["voxlace.compat._sites"] = sys.modules[__name__]
