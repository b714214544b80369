"""Primitives on a sparse matrix's index arrays. None has a derivative, and none waits."""

from typing import Any, Literal, NamedTuple, TypeAlias

from voxlace import _core
from voxlace._primitives.base import Primitive, Spec
from voxlace._types import Array

Format: TypeAlias = Literal["csr", "coo"]


class Indices(NamedTuple):
    """Where a matrix's entries are: four operands, then three options."""

    rows: Array
    """A CSR's `indptr`."""
    cols: Array
    active_nnz: Array | None
    faults: Array | None
    """None once the indices are known to be good."""
    format: Format
    height: int
    width: int

    def changed(self, **fields: Any) -> "Indices":
        """`_replace`, which `torch.compile` gets wrong."""
        values: list[Any] = [fields.get(name, self[i]) for i, name in enumerate(Indices._fields)]
        return Indices(*values)

    @property
    def items(self) -> int:
        """How many patterns there are."""
        return extent(self.cols, 0) if len(self.cols.shape) == 2 else 1

    @property
    def entries(self) -> int:
        """In all of them."""
        return self.items * extent(self.cols, -1)


class Compressed(NamedTuple):
    """A pattern, or its transpose, as kernels read it: five operands, then two options."""

    indptr: Array
    indices: Array
    perm: Array | None
    """Each entry's position among the caller's values; (B, nnz) for B patterns, held as blocks."""
    plan: Array | None
    faults: Array | None
    """Those of the indices. If they hold one, every result is NaN."""
    height: int
    width: int

    @property
    def blocks(self) -> tuple[int, ...]:
        return () if self.perm is None else tuple(self.perm.shape[:-1])

    @property
    def nnz(self) -> int:
        return extent(self.indices if self.perm is None else self.perm, -1)


def extent(array: Array, axis: int) -> int:
    size: int = array.shape[axis]  # `int()` would fix a size that a compiler keeps symbolic.
    return size


def kernel_index_dtype(width: int, entries: int) -> str:
    return "int32" if max(width, entries) < 2**31 else "int64"


_FAULTS = Spec((_core.FAULT_WORDS,), "int32")


class FindFaults(Primitive):
    def result(self, _: None, *indices: Any) -> Spec:
        return _FAULTS


class Compress(Primitive):
    """`indptr`, `indices` and `perm` of a COO, or of either format's transpose."""

    def result(self, _: None, *arguments: Any) -> tuple[Spec, ...]:
        given = Indices(*arguments[:-1])
        rows, cols = (given.width, given.height) if arguments[-1] else (given.height, given.width)
        dtype = kernel_index_dtype(given.items * cols, given.entries)
        return (
            Spec((given.items * rows + 1,), dtype),
            Spec((given.entries,), dtype),
            Spec(tuple(given.cols.shape), "int32"),
        )


class ExpandRows(Primitive):
    """A CSR's `rows` and `active_nnz` as a COO."""

    def result(self, _: None, indptr: Array, cols: Array, *rest: Any) -> tuple[Spec, ...]:
        return _like(cols), Spec((1,), indptr.dtype)


class Merge(Primitive):
    """The index arrays of the distinct entries, padded, and the slot of each given entry."""

    def result(self, _: None, *indices: Any) -> tuple[Spec, ...]:
        given = Indices(*indices)
        active = [Spec((given.items,), given.rows.dtype)] if given.format == "coo" else []
        return _like(given.rows), _like(given.cols), *active, Spec((given.entries,), "int32")


class CsrNonzeros(Primitive):
    """The index arrays of a dense matrix's entries, padded to `nnz`, and the faults."""

    def result(self, _: None, dense: Array, nnz: int, index_dtype: str) -> tuple[Spec, ...]:
        return Spec((dense.shape[-2] + 1,), index_dtype), Spec((nnz,), index_dtype), _FAULTS


class CooNonzeros(Primitive):
    def result(self, _: None, dense: Array, nnz: int, index_dtype: str) -> tuple[Spec, ...]:
        batch = tuple(dense.shape[:-2])
        entries = Spec((*batch, nnz), index_dtype)
        return entries, entries, Spec(batch or (1,), index_dtype), _FAULTS


class GuardIndptr(Primitive):
    def result(self, _: None, indptr: Array, faults: Array | None, dtype: str) -> Spec:
        return Spec(tuple(indptr.shape), dtype)


class RowOrder(Primitive):
    def result(self, _: None, indptr: Array) -> Spec:
        return Spec((indptr.shape[0] - 1,), indptr.dtype)


def _like(array: Array) -> Spec:
    return Spec(tuple(array.shape), array.dtype)


find_faults = FindFaults("sparse_find_faults")
compress = Compress("sparse_compress")
expand_rows = ExpandRows("sparse_expand_rows")
merge_duplicates = {"csr": Merge("sparse_merge_csr"), "coo": Merge("sparse_merge_coo")}
find_nonzeros = {
    "csr": CsrNonzeros("sparse_csr_nonzeros"),
    "coo": CooNonzeros("sparse_coo_nonzeros"),
}
guard_indptr = GuardIndptr("sparse_guard_indptr")
row_order = RowOrder("sparse_row_order")
