"""To and from `torch.sparse`. Both ways copy, and pass gradients."""

from typing import Any

import torch
from torch import Tensor

from voxlace.sparse import COO, CSR, SparseMatrix
from voxlace.sparse._matrix import pattern_of


def _as_right_operand(
    _: type, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
) -> Any:
    """Without this, `x @ A` reaches `A` by way of a C++ exception, which takes 20 µs."""
    is_product = function is Tensor.matmul and len(args) == 2 and not kwargs
    return args[1].__rmatmul__(args[0]) if is_product else NotImplemented


SparseMatrix.__torch_function__ = classmethod(_as_right_operand)  # type: ignore[attr-defined]


def from_torch_sparse(tensor: Tensor) -> CSR | COO:
    """A COO from PyTorch's and a CSR from its compressed layouts.

    A batch of CSR matrices gives a COO, since each has its own pattern.
    """
    if not isinstance(tensor, Tensor) or tensor.layout == torch.strided:
        raise TypeError("[from_torch_sparse] needs a sparse tensor; for a dense one use fromdense")
    if tensor.layout == torch.sparse_csr and tensor.ndim == 3 and not tensor.dense_dim():
        lengths = tensor.crow_indices().diff()
        cols = tensor.col_indices()
        rows = torch.arange(tensor.shape[1], dtype=cols.dtype, device=cols.device)
        rows = rows.repeat(len(cols)).repeat_interleave(lengths.flatten()).view_as(cols)
        return COO(rows, cols, tensor.values().clone(), tensor.shape[1:])
    if tensor.ndim != 2 or tensor.dense_dim():
        raise ValueError(
            f"[from_torch_sparse] needs a matrix with two sparse axes, but got shape "
            f"{tuple(tensor.shape)} with {tensor.sparse_dim()}"
        )
    if tensor.layout in (torch.sparse_csr, torch.sparse_csc):
        tensor = tensor.to_sparse_csr()
        values = tensor.values().clone()
        return CSR(tensor.crow_indices(), tensor.col_indices(), values, tensor.shape)
    tensor = tensor.to_sparse_coo()
    if tensor.requires_grad:
        tensor = tensor.coalesce()  # Only then do its values have a gradient.
    rows, cols = tensor._indices()
    values = tensor.values() if tensor.requires_grad else tensor._values()
    return COO(rows, cols, values.clone(), tensor.shape)


def to_torch_sparse(matrix: SparseMatrix) -> Tensor:
    """A tensor of the same layout. PyTorch wants sorted, distinct entries, so this merges them.

    Waits for the device.
    """
    pattern_of(matrix, "to_torch_sparse", "matrix")
    matrix.check()
    if matrix.values.ndim != 1:
        raise ValueError("[to_torch_sparse] takes one matrix, not a batch")
    merged = matrix.sum_duplicates()
    rows, cols = (torch.as_tensor(array) for array in merged._pattern.copied()[:2])
    values = torch.as_tensor(merged.values)
    if matrix.format == "csr":
        return torch.sparse_csr_tensor(
            rows.to(cols.dtype), cols, values, matrix.shape, check_invariants=False
        )
    return torch.sparse_coo_tensor(
        torch.stack([rows, cols]), values, matrix.shape, is_coalesced=True, check_invariants=False
    )
