"""Kernel relations."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, NamedTuple

from voxlace import _core
from voxlace._cells import Cells
from voxlace._kernel import as_taps
from voxlace._types import Array

if TYPE_CHECKING:
    from voxlace.sparse._kernel_csr import KernelCsr


class KernelEdges(NamedTuple):
    """int32 arrays with one entry for each edge, ordered by output row, then tap."""

    in_rows: Array
    out_rows: Array
    kernel_ids: Array


class KernelRelation:
    """Which input row reaches which output row through which tap. The builders make these."""

    __slots__ = ("__weakref__", "_input", "_native", "_origin", "_output", "_transpose")

    def __init__(
        self,
        native: _core.KernelRelation,
        source: Cells,
        output: Cells,
        origin: KernelRelation | None = None,
    ) -> None:
        self._native = native
        self._input = source
        self._output = output
        # A relation owns its transpose, which points back weakly: a cycle would hold GPU memory
        # until the next garbage collection.
        self._transpose: KernelRelation | None = None
        self._origin = None if origin is None else weakref.ref(origin)

    @property
    def T(self) -> KernelRelation:
        """The same edges reversed."""
        if self._origin is not None and (origin := self._origin()) is not None:
            return origin
        if self._transpose is None:
            made = KernelRelation(self._native.transposed(), self._output, self._input, self)
            self._transpose = self._transpose or made  # Another thread may have been first.
        return self._transpose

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
        from voxlace.sparse._kernel_csr import KernelCsr  # It is built on the layers above this.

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
