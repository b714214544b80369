"""Modules whose parameters are a sparse matrix."""

from typing import Any

import torch
from torch import Tensor, nn

from voxlace._arguments import as_positive
from voxlace._primitives.sparse_patterns import Indices
from voxlace.sparse import CSR, SparseMatrix, matmul, tridiagonal_solve
from voxlace.sparse._matrix import pattern_of
from voxlace.sparse._pattern import Pattern
from voxlace.torch._operands import as_tensor, lowered


class SparseLinear(nn.Module):
    """`torch.nn.Linear` with a sparse (out_features, in_features) weight, of which it keeps a copy.

    The stored values are learned and the pattern is fixed. The bias starts at zero.
    """

    indptr: Tensor
    indices: Tensor

    def __init__(self, weight: SparseMatrix, bias: bool = True) -> None:
        super().__init__()
        pattern_of(weight, "SparseLinear", "weight")
        if weight.values.ndim != 1:
            raise ValueError(f"[weight] must be one matrix, but is {weight}")
        weight.check()
        rows = weight.tocsr()
        indptr, indices, values = (
            as_tensor(array, "weight").detach().clone()
            for array in (rows.indptr, rows.indices, rows.values)
        )
        self.out_features, self.in_features = rows.shape
        self.register_buffer("indptr", indptr)
        self.register_buffer("indices", indices)
        self.values = nn.Parameter(values)
        self.bias: nn.Parameter | None
        self.register_parameter(
            "bias", nn.Parameter(values.new_zeros(rows.shape[0])) if bias else None
        )
        self._index()

    @property
    def weight(self) -> CSR:
        return CSR._of(self._pattern, self.values)

    def forward(self, x: Tensor) -> Tensor:
        """From (..., in_features) to (..., out_features)."""
        if x.ndim == 0 or x.shape[-1] != self.in_features:
            raise ValueError(f"[SparseLinear] needs {self.in_features} features, not {x.shape}")
        values: Tensor = self.values
        if torch.is_autocast_enabled(x.device.type) and not values.is_complex():
            dtype = torch.get_autocast_dtype(x.device.type)
            x, values = lowered(x, dtype), lowered(values, dtype)
        columns = x.unsqueeze(0).flatten(0, -2).T
        out: Tensor = matmul(CSR._of(self._pattern, values), columns).T
        out = out if self.bias is None else out + self.bias.to(out.dtype)
        return out.reshape(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, nnz={len(self.values)}"

    def _index(self) -> None:
        shape = self.out_features, self.in_features
        # On the buffers themselves, which DistributedDataParallel overwrites with those of rank 0.
        indices = Indices(self.indptr, self.indices, None, None, "csr", *shape)
        self._pattern = Pattern.validated(indices, True)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        super()._apply(*args, **kwargs)
        self._index()
        return self

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._index()


class TridiagonalSolve(nn.Module):
    """Solves A x = b along its input's last axis, and learns A, which starts as the identity."""

    def __init__(self, size: int, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        size = as_positive(size, "size")
        self.dl = nn.Parameter(torch.zeros(size, device=device, dtype=dtype))
        self.d = nn.Parameter(torch.ones(size, device=device, dtype=dtype))
        self.du = nn.Parameter(torch.zeros(size, device=device, dtype=dtype))

    def forward(self, b: Tensor) -> Tensor:
        """A solve is never lowered: under autocast, `b` takes the type of the parameters."""
        if torch.is_autocast_enabled(b.device.type):
            b = b.to(self.d.dtype)
        shape = (*[1] * (b.ndim - 1), -1)
        x: Tensor = tridiagonal_solve(
            self.dl.view(shape), self.d.view(shape), self.du.view(shape), b
        )
        return x

    def extra_repr(self) -> str:
        return str(len(self.d))
