"""CSR and COO."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from voxlace import _core
from voxlace._adapters import adapter_of
from voxlace._arguments import as_positive
from voxlace._primitives import sparse_values as primitives
from voxlace._primitives.sparse_patterns import Format, Indices, extent
from voxlace._primitives.sparse_products import multiply, multiply_entries
from voxlace._types import Array, dtype_name
from voxlace.sparse import _scipy
from voxlace.sparse._arrays import alike, is_exact, listed_indices, listed_numbers, with_dtype
from voxlace.sparse._loans import apart_from_scipy
from voxlace.sparse._pattern import Pattern, TransposeInfo


class SparseMatrix:
    """What CSR and COO have in common.

    Entries need not be sorted, duplicates add up, and stored zeros stay. No operation sees the
    padding at the arrays' tail. A matrix has its own copy of the indices, which cannot be written.
    It copies NumPy values too, and shares a framework's, so that they can be a parameter. Writing
    to `values` updates the matrix.
    """

    __slots__ = ("__weakref__", "_pattern", "_values")
    __array_ufunc__ = None  # NumPy then leaves `x @ A` and `2 * A` to us.

    format: ClassVar[Format]
    _pattern: Pattern
    _values: Array

    def _build(self, shape: Sequence[int], check: bool, values: Array, **indices: Array) -> None:
        given = {name: listed_indices(array) for name, array in indices.items()}
        values = listed_numbers(apart_from_scipy(values))
        values, rows, cols, active_nnz = [*alike(values=values, **given), None][:4]
        arrays = Indices(rows, cols, active_nnz, None, self.format, *_as_shape(shape))
        self._pattern = Pattern.validated(Pattern(arrays).copied(), check)
        self._values = self._fitting(values)

    @classmethod
    def _of(cls, pattern: Pattern, values: Array) -> Self:
        matrix = object.__new__(cls)
        matrix._pattern, matrix._values = pattern, values
        return matrix

    @classmethod
    def fromdense(
        cls, M: Array, nnz: int | None = None, index_dtype: object = "int32", *, check: bool = True
    ) -> Self:
        """The entries of `M`, (m, n) or (B, m, n), that are not zero, in row-major order.

        NaN counts. `nnz` pads them, and with `check=False` nothing then waits for a GPU.
        A CSR's items must have one pattern; a COO's get their own.
        """
        (dense,) = alike(M=listed_numbers(M))
        pattern = Pattern.of_nonzeros(dense, cls.format, nnz, str(dtype_name(index_dtype)), check)
        return cls._of(pattern, primitives.values_at(None, dense, *pattern.compressed()))

    @classmethod
    def frommask(
        cls,
        mask: Array,
        nnz: int | None = None,
        index_dtype: object = "int32",
        *,
        dtype: object = "float32",
        check: bool = True,
    ) -> Self:
        """Ones where `mask` is true or not zero. The rest is as in `fromdense`."""
        (mask,) = alike(mask=mask)
        if dtype_name(mask.dtype) == "bool":
            mask = adapter_of(mask).as_bytes(mask)
        pattern = Pattern.of_nonzeros(mask, cls.format, nnz, str(dtype_name(index_dtype)), check)
        shape = (*mask.shape[:-2], pattern.indices.cols.shape[-1])
        ones = adapter_of(mask).full(mask, shape, 1, dtype)
        matrix = cls._of(pattern, ones)._sharing(ones)
        return cls._of(pattern, pattern.spoiled(matrix._values))

    @classmethod
    def from_scipy(cls, matrix: Any) -> Self:
        """A copy. Integer values become float64."""
        return cls(*_scipy.arrays_of(matrix, cls.format))

    def to_scipy(self) -> Any:
        """A `csr_array` or `coo_array` on copies of the arrays, without the padding."""
        self.check()
        return _scipy.matrix_of(self._pattern.indices, self._values)

    @property
    def values(self) -> Array:
        """(nnz,), or (B, nnz) for a batch."""
        return self._values

    @property
    def shape(self) -> tuple[int, int]:
        """(m, n), without the batch."""
        return self._pattern.indices.height, self._pattern.indices.width

    @property
    def nnz(self) -> int:
        """Stored entries of one item, padding included."""
        return extent(self._pattern.indices.cols, -1)

    @property
    def dtype(self) -> Any:
        return self._values.dtype

    @property
    def device(self) -> Any:
        return getattr(self._values, "device", "cpu")

    @property
    def has_fault(self) -> Array:
        """Whether `check` would raise, as a 0-d array on the device. Does not wait."""
        faults = self._pattern.indices.faults
        if faults is None:
            rows = self._pattern.indices.rows
            faults = adapter_of(rows).full(rows, (1,), 0, "int32")
        return faults[0] != 0

    def check(self) -> None:
        """Raises what was found without waiting: a bad index, or too small an `nnz`."""
        self._pattern.check()

    def with_values(self, values: Array) -> Self:
        """Keeps the pattern and all that is cached on it."""
        return self._sharing(apart_from_scipy(values))

    def _sharing(self, values: Array) -> Self:
        if type(values) is type(self._values):
            return self._of(self._pattern, self._fitting(values))
        values, _ = alike(values=listed_numbers(values), like=self._pattern.indices.rows)
        return self._of(self._pattern.beside(values), self._fitting(values))

    def astype(self, dtype: object) -> Self:
        return self._sharing(with_dtype(self._values, dtype))

    def conj(self) -> Self:
        if isinstance(self._values, np.ndarray):
            return self._of(self._pattern, np.conjugate(self._values))
        # PyTorch conjugates by a view, and can make none of a sparse tensor's values.
        return self._of(self._pattern, adapter_of(self._values).copy(self._values).conj())

    def to(self, device: Any) -> Self:
        values = adapter_of(self._values).to_device(self._values, device)
        return self._of(self._pattern.to(device), values)

    def todense(self) -> Array:
        """(m, n), or (B, m, n)."""
        return primitives.densify(None, self._values, *self._pattern.compressed())

    def tocsr(self) -> CSR:
        """Entries keep their order within a row."""
        return self if isinstance(self, CSR) else self._compressed("tocsr", transposed=False)

    def tocoo(self) -> COO:
        return self if isinstance(self, COO) else COO._of(self._pattern.as_coo(), self._values)

    def sum_duplicates(self) -> Self:
        """Distinct entries in row-major order. Waits to drop the padding, unless it is traced."""
        pattern, slots = self._pattern.merged()
        values, nnz = pattern.spoiled(self._values), pattern.indices.cols.shape[-1]
        if pattern.indices.cols.ndim == 1:
            sums = primitives.sum_values(None, values, slots, nnz, False)
        else:
            count = slots.shape[0]
            sums = primitives.sum_values(None, values.reshape(count), slots, count, False)
            sums = primitives.resize_entries(None, sums.reshape(values.shape), nnz)
        return self._of(pattern, pattern.spoiled(sums))

    def pad_nnz(self, multiple: int) -> Self:
        """Adds padding until `nnz` is a multiple of `multiple`."""
        nnz = self.nnz + -self.nnz % as_positive(multiple, "multiple")
        if nnz == self.nnz:
            return self
        values = primitives.resize_entries(None, self._values, nnz)
        return self._of(self._pattern.padded(nnz), values)

    @property
    def T(self) -> Self:
        """Does not conjugate."""
        raise NotImplementedError

    @property
    def row_order(self) -> Array:
        """The rows by falling length, ties by row."""
        return self._pattern.loans.of(self._one_pattern("row_order").row_order())

    @property
    def transpose_info(self) -> TransposeInfo:
        """Computed once for each pattern."""
        return self._one_pattern("transpose_info").transpose_info()

    def __matmul__(self, x: Array) -> Array:
        return NotImplemented if isinstance(x, SparseMatrix) else self._times(x)

    def __rmatmul__(self, x: Array) -> Array:
        if np.ndim(x) < 2:
            return self._times(x, transpose=True)
        if isinstance(x, list | tuple):
            x, _ = alike(x=x, like=self._values)
        return self._times(x.swapaxes(-1, -2), transpose=True).swapaxes(-1, -2)

    def _times(self, x: Array, transpose: bool = False, compute_dtype: object = None) -> Array:
        pattern, values = self._pattern, self._values
        if type(x) is not type(values) or x.dtype != values.dtype:
            is_list = isinstance(x, list | tuple)
            values, x = alike(values=values, x=x)
            pattern = pattern.beside(values)
            if is_exact(x) or (is_list and dtype_name(x.dtype) == "float64"):
                x = with_dtype(x, values.dtype)
        entries = pattern.for_vectors(bool(transpose))
        if entries and compute_dtype is None and len(x.shape) == 1 == len(values.shape):
            return multiply_entries(None, values, x, *entries)
        directions = pattern.directions(bool(transpose), x)
        return multiply(None, values, x, *directions.arguments(dtype_name(compute_dtype)))

    def __mul__(self, scalar: Any) -> Self:
        return self._sharing(self._values * scalar) if _is_scalar(scalar) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, scalar: Any) -> Self:
        return self._sharing(self._values / scalar) if _is_scalar(scalar) else NotImplemented

    def __neg__(self) -> Self:
        return self._of(self._pattern, -self._values)

    def __repr__(self) -> str:
        batch = "".join(f", batch={size}" for size in self._values.shape[:-1])
        sizes = f"shape={self.shape}, nnz={self.nnz}{batch}"
        return f"{type(self).__name__}({sizes}, dtype={dtype_name(self.dtype)})"

    def _fitting(self, values: Array) -> Array:
        """`values`, checked as far as their shape and type tell if they are traced."""
        indices = self._pattern.indices
        if not adapter_of(values, "values").is_traced(values) and not self._pattern.is_traced:
            _core.sparse_check_values(indices.format == "csr", indices.cols, values)
        elif is_exact(values) or values.ndim > 2 or values.shape[-1:] != indices.cols.shape[-1:]:
            given = f"{dtype_name(values.dtype)} of shape {tuple(values.shape)}"
            raise ValueError(
                f"[{self.format.upper()}] values must be floats or complex numbers, one for each "
                f"of {self.nnz} indices, not {given}"
            )
        return values

    def _one_pattern(self, where: str) -> Pattern:
        if self._pattern.indices.cols.ndim == 2:
            raise ValueError(f"[{where}] needs one pattern, but each item of this COO has its own")
        return self._pattern

    def _compressed(self, where: str, transposed: bool) -> CSR:
        values, perm = self._values, self._one_pattern(where).compressed(transposed).perm
        if perm is not None:
            values = primitives.take_values(None, self._pattern.spoiled(values), perm, True)
        return CSR._of(self._pattern.as_csr(transposed), values)


class CSR(SparseMatrix):
    """Row i holds the entries from `indptr[i]` to before `indptr[i + 1]`; any later are padding.

    With traced indices, or `check=False` on a GPU, nothing waits: a matrix with a bad index then
    gives NaN, and `check()` raises, as does every call that waits.
    """

    format = "csr"

    def __init__(
        self,
        indptr: Array,
        indices: Array,
        values: Array,
        shape: Sequence[int],
        *,
        check: bool = True,
    ) -> None:
        self._build(shape, check, values, indptr=indptr, indices=indices)

    @property
    def indptr(self) -> Array:
        return self._pattern.loans.of(self._pattern.indices.rows)

    @property
    def indices(self) -> Array:
        return self._pattern.loans.of(self._pattern.indices.cols)

    @property
    def T(self) -> CSR:
        """One gather, once the pattern has been transposed. Does not conjugate."""
        return self._compressed("T", transposed=True)


class COO(SparseMatrix):
    """`rows` and `cols` are (nnz,), or (B, nnz) if each item of a batch has its own pattern.

    Entries from `active_nnz` on are padding: it is a count, or one for each pattern.
    `check` is as in CSR.
    """

    format = "coo"

    def __init__(
        self,
        rows: Array,
        cols: Array,
        values: Array,
        shape: Sequence[int],
        *,
        active_nnz: Array | None = None,
        check: bool = True,
    ) -> None:
        if isinstance(active_nnz, numbers.Integral):
            active_nnz = [active_nnz] * (len(rows) if np.ndim(rows) == 2 else 1)
        elif active_nnz is not None and getattr(active_nnz, "ndim", None) == 0:
            active_nnz = active_nnz.reshape(1)
        counts = {} if active_nnz is None else {"active_nnz": active_nnz}
        self._build(shape, check, values, rows=rows, cols=cols, **counts)

    @property
    def rows(self) -> Array:
        return self._pattern.loans.of(self._pattern.indices.rows)

    @property
    def cols(self) -> Array:
        return self._pattern.loans.of(self._pattern.indices.cols)

    @property
    def active_nnz(self) -> Array | None:
        """(1,) or (B,) on the device, or None if there is no padding."""
        counts = self._pattern.indices.active_nnz
        return None if counts is None else self._pattern.loans.of(counts)

    @property
    def T(self) -> COO:
        """The same entries in the same order, with `rows` and `cols` swapped."""
        return COO._of(self._pattern.swapped(), self._values)


def from_scipy(matrix: Any) -> CSR | COO:
    """A COO from SciPy's, and a CSR from every other format."""
    return (COO if getattr(matrix, "format", None) == "coo" else CSR).from_scipy(matrix)


def to_scipy(matrix: SparseMatrix) -> Any:
    pattern_of(matrix, "to_scipy", "matrix")
    return matrix.to_scipy()


def pattern_of(matrix: SparseMatrix, where: str, name: str = "A") -> Pattern:
    """Raises for anything but a matrix."""
    if not isinstance(matrix, SparseMatrix):
        raise TypeError(f"[{where}] {name} must be a CSR or a COO, not {type(matrix).__name__}")
    return matrix._pattern


def _as_shape(shape: Sequence[int]) -> tuple[int, int]:
    try:
        height, width = map(operator.index, shape)
    except (TypeError, ValueError) as error:
        raise type(error)(f"[shape] must be two integers, (m, n), but is {shape!r}") from None
    return height, width


def _is_scalar(value: Any) -> bool:
    return isinstance(value, numbers.Number) or getattr(value, "ndim", None) == 0
