"""The product of a sparse matrix, given entry by entry, and a dense one."""

from collections.abc import Sequence
from typing import cast

from torch import Tensor

from voxlace.compat._rows import gather, reduce
from voxlace.sparse import COO


def spmm(
    rows: Tensor,
    cols: Tensor,
    vals: Tensor,
    size: Sequence[int],
    mat: Tensor,
    is_sorted: bool = False,
    cuda_spmm_alg: int = 1,
) -> Tensor:
    return cast(Tensor, COO(rows.long(), cols.long(), vals, (size[0], size[1])) @ mat)


class MinkowskiSPMMFunction:
    @staticmethod
    def apply(
        rows: Tensor,
        cols: Tensor,
        vals: Tensor,
        size: Sequence[int],
        mat: Tensor,
        cuda_spmm_alg: int = 1,
    ) -> Tensor:
        return spmm(rows, cols, vals, size, mat)


class MinkowskiSPMMAverageFunction:
    @staticmethod
    def apply(
        rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor, cuda_spmm_alg: int = 1
    ) -> Tensor:
        """Each row is the mean of the rows of `mat` that its entries name."""
        return reduce(gather(mat, cols.long()), rows.long(), size[0], "mean")
