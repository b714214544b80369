"""Kernel relations."""

from __future__ import annotations

from threading import Lock
from typing import NamedTuple
from weakref import ref

from voxlace import _core
from voxlace._kernel import as_taps
from voxlace._sets import PlacedSet
from voxlace._types import Array
from voxlace.sparse._kernel_csr import KernelCsr


class KernelEdges(NamedTuple):
    """int32 arrays with one entry for each edge, ordered by output row, then tap."""

    in_rows: Array
    out_rows: Array
    kernel_ids: Array


class RelationPair:
    """What a relation and its transpose share.

    It refers to neither of them, nor to their `PlacedSet`. So a manager can keep it for as long as
    those live, and no cycle holds GPU memory until the next garbage collection.
    """

    __slots__ = ("__weakref__", "_handed_out", "_lock", "_natives")

    def __init__(self, native: _core.KernelRelation) -> None:
        self._natives = {native.fine_to_coarse: native}
        self._handed_out: dict[bool, ref[KernelRelation]] = {}
        self._lock = Lock()

    def relation(
        self, fine_to_coarse: bool, source: PlacedSet, output: PlacedSet
    ) -> KernelRelation:
        """The same object for as long as someone holds it."""
        with self._lock:
            earlier = self._handed_out.get(fine_to_coarse)
            if earlier is None:
                if fine_to_coarse not in self._natives:
                    self._natives[fine_to_coarse] = self._natives[not fine_to_coarse].transposed()
            elif (relation := earlier()) is not None:
                return relation
            relation = KernelRelation()
            relation._native, relation._pair = self._natives[fine_to_coarse], self
            relation._input, relation._output = source, output
            self._handed_out[fine_to_coarse] = ref(relation)
            return relation


def relation_between(
    native: _core.KernelRelation, source: PlacedSet, output: PlacedSet
) -> KernelRelation:
    """A relation that is in no manager's cache."""
    return RelationPair(native).relation(native.fine_to_coarse, source, output)


class KernelRelation:
    """Which input row reaches which output row through which tap. The builders make these."""

    __slots__ = ("__weakref__", "_input", "_native", "_output", "_pair")

    _native: _core.KernelRelation
    _pair: RelationPair
    _input: PlacedSet
    _output: PlacedSet

    @property
    def T(self) -> KernelRelation:
        """The same edges reversed."""
        return self._pair.relation(not self._native.fine_to_coarse, self._output, self._input)

    @property
    def n_in(self) -> int:
        """Rows that input features have, padding included."""
        return self._input.rows

    @property
    def n_out(self) -> int:
        """Rows that output features have, padding included."""
        return self._output.rows

    @property
    def n_kernels(self) -> int:
        return self._native.n_kernels

    @property
    def offsets(self) -> tuple[tuple[int, ...], ...]:
        return as_taps(self._native.offsets, self._input.dims)

    @property
    def out_coords(self) -> Array:
        """int32 (n_out, 1 + D): a read-only view for NumPy, a copy otherwise."""
        return self._output.coords()

    @property
    def out_active_rows(self) -> Array:
        """The count of real output rows as int32 (1,) on the device. Does not wait or check."""
        return self._output.active_rows()

    @property
    def out_count(self) -> int:
        """The count of real output rows, after `check`."""
        self.check()
        return self._output.count()

    @property
    def edges(self) -> KernelEdges:
        """The edges, listed anew at each use, after `check`. Waits for the device."""
        return KernelEdges(*self._native.edges(self._input.place))

    def to_csr(self) -> KernelCsr:
        """`edges` as a sparse matrix of ones, whose product sums each row's inputs."""
        return KernelCsr(*self._native.to_csr(self._input.place), (self.n_out, self.n_in))

    def check(self) -> None:
        """Raises what a builder found without waiting: a bad row, or too small a capacity."""
        self._native.check(self._input.place)

    def _in_use(self) -> _core.KernelRelation:
        """`_native`, ready for a call on the current stream."""
        self._input.place.enter()
        return self._native

    def __repr__(self) -> str:
        return f"KernelRelation(n_in={self.n_in}, n_out={self.n_out}, n_kernels={self.n_kernels})"
