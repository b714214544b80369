"""A matrix's index arrays, and all that is cached on them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

from voxlace import _core
from voxlace._adapters import adapter_of
from voxlace._adapters.numpy import ADAPTER as NUMPY
from voxlace._gate import call
from voxlace._primitives import sparse_patterns as primitives
from voxlace._primitives.sparse_patterns import Compressed, Format, Indices
from voxlace._primitives.sparse_products import Directions, Entries
from voxlace._primitives.sparse_values import resize_entries, spoil
from voxlace._types import Array
from voxlace.sparse._arrays import with_dtype
from voxlace.sparse._loans import Loans

T = TypeVar("T")


class TransposeInfo(NamedTuple):
    """A pattern's transpose in compressed rows, whose values are `values[..., perm]`."""

    indptr: Array
    indices: Array
    row_order: Array
    perm: Array


class Pattern:
    """Made only of primitives, so its arrays may be traced. Matrices share it, and nothing
    else may hold its arrays.
    """

    __slots__ = ("cache", "indices", "loans", "rows_ascend")

    def __init__(self, indices: Indices, rows_ascend: bool = False) -> None:
        self.indices = indices
        self.rows_ascend = rows_ascend
        """Whether a COO's rows are known to, so that products need not gather its values."""
        self.cache: dict[str, Any] = {}
        self.loans = Loans()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (self.indices, self.rows_ascend)

    @staticmethod
    def validated(indices: Indices, wait: bool) -> Pattern:
        pattern = Pattern(indices)
        faults = pattern.derive(lambda: primitives.find_faults(None, *indices))
        return Pattern(indices.changed(faults=faults)).settled(wait)

    @staticmethod
    def of_nonzeros(
        dense: Array, format: Format, nnz: int | None, index_dtype: str, wait: bool
    ) -> Pattern:
        adapter, find = adapter_of(dense), primitives.find_nonzeros[format]
        if not adapter.is_traced(dense):
            with adapter.untraced():
                *arrays, faults = find.compute(None, dense, nnz, index_dtype)
        elif nnz is None:
            raise ValueError(
                "[fromdense] needs nnz, as a traced matrix's entries cannot be counted"
            )
        else:
            dense = adapter.constant(dense)
            *arrays, faults = find(None, dense, nnz, index_dtype)
        rows, cols, active_nnz = [*arrays, None][:3]
        indices = Indices(rows, cols, active_nnz, faults, format, *dense.shape[-2:])
        return Pattern(indices, rows_ascend=True).settled(wait or nnz is None)

    def settled(self, wait: bool) -> Pattern:
        """Raises the faults and drops them. On a GPU, only if the host may `wait`."""
        faults = self.indices.faults
        if faults is None or self.is_traced:
            return self
        if not wait and _core.Place.of(faults, "faults").is_cuda:
            return self
        rows_ascend = _core.sparse_check_faults(faults)
        return Pattern(self.indices.changed(faults=None), rows_ascend)

    def check(self) -> None:
        if self.indices.faults is not None:
            call(_core.sparse_check_faults, self.indices.faults)

    def spoiled(self, values: Array) -> Array:
        """`values`, or NaN after a fault. Their gradient is NaN then too."""
        faults = self.indices.faults
        return values if faults is None else spoil(None, values, faults)

    @property
    def is_traced(self) -> bool:
        rows, cols, active_nnz, faults, _, _, _ = self.indices
        is_traced = adapter_of(rows).is_traced
        return (
            is_traced(rows)
            or is_traced(cols)
            or (active_nnz is not None and is_traced(active_nnz))
            or (faults is not None and is_traced(faults))
        )

    def derive(self, make: Callable[[], T], name: str | None = None) -> T:
        """What `make` gives, kept under `name`. Nothing traced is kept: it dies with its trace."""
        if name in self.cache:
            known: T = self.cache[name]
            return known
        if self.is_traced:
            return make()
        with adapter_of(self.indices.rows).untraced():
            made = make()
        return made if name is None else self.cache.setdefault(name, made)

    def compressed(self, transposed: bool = False) -> Compressed:
        name = "columns" if transposed else "rows"
        return self.cache.get(name) or self.derive(lambda: self._compress(transposed), name)

    def planned(self, transposed: bool) -> Compressed:
        """`compressed`, with the plan that a GPU's products follow."""

        def make() -> Compressed:
            rows = self.compressed(transposed)
            if self.is_traced or adapter_of(rows.indices).runs_on_cpu(rows.indices):
                return rows
            return rows._replace(plan=_core.sparse_plan(None, *rows))

        name = "planned columns" if transposed else "planned rows"
        return self.cache.get(name) or self.derive(make, name)

    def directions(self, transposed: bool, operand: Array) -> Directions:
        """For a product, with the other direction if `operand` may get a gradient through it."""
        goes_back = adapter_of(operand).takes_gradient(operand)
        back = self.planned(not transposed) if goes_back else None
        return Directions(self.planned(transposed), back)

    def for_vectors(self, transposed: bool) -> tuple[Any, ...]:
        """The pattern's arguments of `multiply_entries`, or none unless that is the quicker."""
        name = "for row vectors" if transposed else "for column vectors"
        known: tuple[Any, ...] | None = self.cache.get(name)
        return self.derive(lambda: self._for_vectors(transposed), name) if known is None else known

    def _for_vectors(self, transposed: bool) -> tuple[Any, ...]:
        given = self.indices
        if given.cols.ndim > 1 or not adapter_of(given.cols).runs_on_cpu(given.cols):
            return ()
        if max(given.height, given.width, given.entries) >= 2**31:
            return ()
        if given.format == "csr" or (self.rows_ascend and not transposed):
            indptr, indices = tuple(self.compressed())[:2]
            given = given.changed(rows=indptr, cols=indices, active_nnz=None, format="csr")
        return Entries(given, transposed).arguments()

    def _compress(self, transposed: bool) -> Compressed:
        given = self.indices
        if given.format == "csr" and not transposed:
            dtype = primitives.kernel_index_dtype(given.width, given.entries)
            if given.faults is None:
                indptr = with_dtype(given.rows, dtype)
            else:
                indptr = primitives.guard_indptr(None, given.rows, given.faults, dtype)
            indices, perm = with_dtype(given.cols, dtype), None
        else:
            indptr, indices, perm = primitives.compress(None, *given, transposed)
            if self.rows_ascend and not transposed and perm.ndim == 1:
                perm = None
        height, width = (given.width, given.height) if transposed else (given.height, given.width)
        return Compressed(indptr, indices, perm, None, given.faults, height, width)

    def as_csr(self, transposed: bool) -> Pattern:
        """For the values in the order of `compressed(transposed)`."""

        def make() -> Pattern:
            indptr, indices, _, _, faults, height, width = self.compressed(transposed)
            own = self._in_own_dtype(indptr), self._in_own_dtype(indices)
            csr = Pattern(Indices(*own, None, self.indices.faults, "csr", height, width))
            csr.cache["rows"] = Compressed(indptr, indices, None, None, faults, height, width)
            return csr

        return self.derive(make, "transposed csr" if transposed else "csr")

    def as_coo(self) -> Pattern:
        def make() -> Pattern:
            rows, active_nnz = primitives.expand_rows(None, *self.indices)
            return Pattern(
                self.indices.changed(rows=rows, active_nnz=active_nnz, format="coo"), True
            )

        return self.derive(make, "coo")

    def swapped(self) -> Pattern:
        """A COO's transpose, with what is known of either direction."""

        def make() -> Pattern:
            rows, cols, active_nnz, faults, format, height, width = self.indices
            swapped = Pattern(Indices(cols, rows, active_nnz, faults, format, width, height))
            for mine, theirs in ("rows", "columns"), ("columns", "rows"):
                if mine in self.cache and self.cache[mine].perm is not None:
                    swapped.cache[theirs] = self.cache[mine]
            return swapped

        return self.derive(make, "swapped")

    def row_order(self) -> Array:
        return self.derive(
            lambda: self._in_own_dtype(primitives.row_order(None, self.compressed().indptr)),
            "row_order",
        )

    def transpose_info(self) -> TransposeInfo:
        def make() -> TransposeInfo:
            csr, perm = self.as_csr(True), self._in_own_dtype(self.compressed(True).perm)
            return TransposeInfo(
                *map(csr.loans.of, (*tuple(csr.indices)[:2], csr.row_order(), perm))
            )

        return self.derive(make, "transpose_info")

    def merged(self) -> tuple[Pattern, Array]:
        """The distinct entries, padded only if they are traced, and the given ones' slots."""

        def make() -> tuple[Pattern, Array]:
            given = self.indices
            if not self.is_traced:
                self.check()
                given = given.changed(faults=None)
            *arrays, slots = primitives.merge_duplicates[given.format](None, *given)
            rows, cols = arrays[:2]
            active_nnz = arrays[2] if given.format == "coo" else None
            indices = given.changed(rows=rows, cols=cols, active_nnz=active_nnz)
            if not self.is_traced:
                counts = rows[-1:] if active_nnz is None else active_nnz
                nnz = max(counts.tolist(), default=0)
                if nnz < cols.shape[-1] or not adapter_of(cols).runs_on_cpu(cols):
                    indices = _resized(indices, nnz)
                indices = indices.changed(active_nnz=active_nnz if cols.ndim == 2 else None)
            return Pattern(indices, rows_ascend=True), slots

        return self.derive(make, "merged")

    def padded(self, nnz: int) -> Pattern:
        def make() -> Pattern:
            given = self.indices
            if given.format == "coo" and given.active_nnz is None:
                rows = given.rows
                counts = adapter_of(rows).full(rows, (given.items,), rows.shape[-1], rows.dtype)
                given = given.changed(active_nnz=counts)
            return Pattern(_resized(given, nnz), self.rows_ascend)

        return self.derive(make)

    def beside(self, array: Array) -> Pattern:
        """A pattern of NumPy arrays as that of `array`'s framework. Any other stays as it is."""
        adapter = adapter_of(array)
        if adapter is NUMPY or adapter_of(self.indices.rows) is not NUMPY:
            return self

        def make() -> Pattern:
            with adapter.untraced():
                return self._converted(lambda each: adapter.beside(array, each, "indices"))

        return self.derive(make, type(adapter).__name__)

    def to(self, device: Any) -> Pattern:
        move = adapter_of(self.indices.rows).to_device
        moved = self._converted(lambda array: move(array, device))
        if moved.indices.rows is self.indices.rows:
            return self
        moved.settled(False)  # On the host, a fault is raised at once.
        return moved

    def copied(self) -> Indices:
        adapter = adapter_of(self.indices.rows)
        with nullcontext() if self.is_traced else adapter.untraced():
            return self._converted(lambda array: adapter_of(array).copy(array)).indices

    def _converted(self, convert: Callable[[Array], Array]) -> Pattern:
        arrays: list[Any] = [
            None if array is None else convert(array) for array in tuple(self.indices)[:4]
        ]
        return Pattern(Indices(*arrays, *tuple(self.indices)[4:]), self.rows_ascend)

    def _in_own_dtype(self, array: Array) -> Array:
        return with_dtype(array, self.indices.cols.dtype)


def _resized(indices: Indices, nnz: int) -> Indices:
    rows = resize_entries(None, indices.rows, nnz) if indices.format == "coo" else indices.rows
    return indices.changed(rows=rows, cols=resize_entries(None, indices.cols, nnz))
