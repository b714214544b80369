"""A kernel relation as a matrix."""

from collections.abc import Iterator
from typing import Any

from voxlace._adapters import adapter_of
from voxlace._primitives.sparse_patterns import Indices
from voxlace._types import Array
from voxlace.sparse._matrix import CSR
from voxlace.sparse._pattern import Pattern


class KernelCsr(CSR):
    """A relation as an (n_out, n_in) matrix of float32 ones, each row in the order of its taps.

    It unpacks as `indptr, indices, kernel_ids, shape`, whose arrays are int32. Matrices made from
    it are plain CSRs.
    """

    __slots__ = ("kernel_ids",)

    def __init__(
        self, indptr: Array, indices: Array, kernel_ids: Array, shape: tuple[int, int]
    ) -> None:
        self._pattern = Pattern.validated(Indices(indptr, indices, None, None, "csr", *shape), True)
        self._values = adapter_of(indices).full(indices, tuple(indices.shape), 1, "float32")
        self.kernel_ids = kernel_ids

    @classmethod
    def _of(cls, pattern: Pattern, values: Array) -> Any:
        return CSR._of(pattern, values)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.indptr, self.indices, self.kernel_ids, self.shape))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]
