"""Reductions and gathers along the last axis of a sorted index (COO) or of offsets (CSR)."""

from typing import Any

import torch
from torch import Tensor

from voxlace.compat._errors import UsageError
from voxlace.compat._indices import check_integers, check_tensors, checked_size, segment_of_each
from voxlace.compat.torch_scatter._groups import Groups, broadcast, compact
from voxlace.compat.torch_scatter._scatter import check_out, groups_of, reduced, with_places


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """As `scatter` along the last axis of `index`."""
    return _reduced(groups_of(src, index, _axis(src, index=index), out, dim_size), src, out, reduce)


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Combines each `src[indptr[i] : indptr[i + 1]]`. A given `out` is only written."""
    return _written(out, _reduced(_csr_groups(src, indptr, out), src, None, reduce))


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """The entries of `src` that `index` names along its last axis."""
    dim = _axis(src, out, index=index)
    checked_size("index", compact(index), src.shape[dim])
    return _written(out, _gathered(src, index, out))


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats `src[i]` from `indptr[i]` to `indptr[i + 1]`. Other places keep `out`, or get 0."""
    dim = _axis(src, out, indptr=indptr)
    check_integers("indptr", indptr)
    if src.shape[dim] != max(indptr.shape[dim] - 1, 0):
        raise UsageError(
            f"[indptr] needs {src.shape[dim] + 1} offsets, but has shape {tuple(indptr.shape)}"
        )
    if out is not None and out.dim() > dim:
        length = out.shape[dim]
    else:
        length = max(int(indptr.flatten()[-1]), 0) if indptr.numel() else 0
    index = segment_of_each("indptr", indptr, length)
    values = _gathered(src, index, out)
    if out is None:
        return values
    return out.copy_(torch.where(broadcast(index < 0, out, dim), out, values))


def _axis(src: Tensor, out: Tensor | None = None, **named: Tensor) -> int:
    check_tensors(src=src, **named, out=out)
    [(name, index)] = named.items()
    if not 1 <= index.dim() <= src.dim():
        raise UsageError(f"[{name}] needs 1 to {src.dim()} axes, but has {index.dim()}")
    return index.dim() - 1


def _csr_groups(src: Tensor, indptr: Tensor, out: Tensor | None) -> Groups:
    dim = _axis(src, out, indptr=indptr)
    index = segment_of_each("indptr", indptr, src.shape[dim])
    groups = Groups(broadcast(index, src, dim), dim, max(indptr.shape[dim] - 1, 0), has_gaps=True)
    check_out(out, groups.shape, src)
    return groups


def _reduced(groups: Groups, src: Tensor, out: Tensor | None, reduce: str) -> Tensor:
    if reduce not in ("sum", "add", "mean", "min", "max"):
        raise UsageError(f"[reduce] needs sum, add, mean, min or max, but is {reduce!r}")
    return reduced(groups, src, out, reduce, "trunc")


def _gathered(src: Tensor, index: Tensor, out: Tensor | None) -> Tensor:
    dim = index.dim() - 1
    shape = (*src.shape[:dim], index.shape[dim], *src.shape[dim + 1 :])
    check_out(out, shape, src)
    like = src.new_empty(()).expand(shape)
    return Groups(broadcast(index, like, dim), dim, src.shape[dim], has_gaps=True).spread(src)


def _written(out: Tensor | None, values: Tensor) -> Tensor:
    return values if out is None else out.copy_(values)


def _variants(reduce: str) -> tuple[Any, Any]:
    """Both forms of one reduction. "min" and "max" also return where each value came from."""

    def coo(
        src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
    ) -> Any:
        if reduce not in ("min", "max"):
            return segment_coo(src, index, out, dim_size, reduce)
        groups = groups_of(src, index, _axis(src, index=index), out, dim_size)
        return with_places(groups, src, out, reduce)

    def csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Any:
        if reduce not in ("min", "max"):
            return segment_csr(src, indptr, out, reduce)
        values, places = with_places(_csr_groups(src, indptr, out), src, None, reduce)
        return _written(out, values), places

    for form in (coo, csr):
        form.__name__ = form.__qualname__ = f"segment_{reduce}_{form.__name__}"
    return coo, csr


segment_sum_coo, segment_sum_csr = _variants("sum")
segment_add_coo, segment_add_csr = _variants("add")
segment_mean_coo, segment_mean_csr = _variants("mean")
segment_min_coo, segment_min_csr = _variants("min")
segment_max_coo, segment_max_csr = _variants("max")
