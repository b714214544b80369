"""Reductions by an index in any order. A given `out` takes part in them, and is written."""

from typing import Any

import torch
from torch import Tensor

from voxlace.compat._errors import UsageError
from voxlace.compat._indices import check_tensors, checked_size
from voxlace.compat.torch_scatter._groups import Groups, broadcast, compact


def groups_of(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Groups:
    check_tensors(src=src, index=index, out=out)
    if not -src.dim() <= dim < src.dim():
        raise IndexError(f"[dim] is {dim}, but src has shape {tuple(src.shape)}")
    dim %= src.dim()
    if out is not None and out.dim() == src.dim():
        dim_size = out.shape[dim]
    size = checked_size("index", compact(index), None if dim_size is None else int(dim_size))
    groups = Groups(broadcast(index, src, dim), dim, size)
    check_out(out, groups.shape, src)
    return groups


def check_out(out: Tensor | None, shape: tuple[int, ...], src: Tensor) -> None:
    if out is not None and (out.shape != shape or out.dtype != src.dtype):
        raise UsageError(
            f"[out] needs {src.dtype} of shape {shape}, but is {out.dtype} {tuple(out.shape)}"
        )


def reduced(
    groups: Groups, src: Tensor, out: Tensor | None, reduce: str, rounding: str = "floor"
) -> Tensor:
    """`rounding` is that of a mean of integers."""
    if reduce in ("sum", "add"):
        return groups.sum(src) if out is None else out.add_(groups.sum(src))
    if reduce == "mul":
        if out is None:
            return groups.product(src)
        return out.mul_(groups.product(src)) if src.numel() else out
    if reduce in ("min", "max"):
        return _extreme(groups, src, out, reduce)[0]
    if reduce != "mean":
        raise UsageError(f"[reduce] needs sum, add, mul, mean, min or max, but is {reduce!r}")
    if out is None and src.is_floating_point():
        return groups.mean(src)
    mode = None if src.is_floating_point() else rounding
    return reduced(groups, src, out, "sum").div_(groups.counts().clamp(min=1), rounding_mode=mode)


def with_places(
    groups: Groups, src: Tensor, out: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    values, winners = _extreme(groups, src, out, reduce)
    return values, groups.places(winners)


def _extreme(groups: Groups, src: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    values, winners = groups.extreme(src, reduce)
    if out is None:
        return values, winners
    wins = (winners >= 0) & (values > out if reduce == "max" else values < out)
    return out.copy_(torch.where(wins, values, out)), winners.masked_fill(~wins, -1)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Combines the elements of `src` that have the same index along `dim`."""
    return reduced(groups_of(src, index, dim, out, dim_size), src, out, reduce)


def _variant(reduce: str) -> Any:
    """`scatter` for one reduction. "min" and "max" also return where each value came from."""

    def variant(
        src: Tensor,
        index: Tensor,
        dim: int = -1,
        out: Tensor | None = None,
        dim_size: int | None = None,
    ) -> Any:
        run = with_places if reduce in ("min", "max") else reduced
        return run(groups_of(src, index, dim, out, dim_size), src, out, reduce)

    variant.__name__ = variant.__qualname__ = f"scatter_{reduce}"
    return variant


scatter_sum = _variant("sum")
scatter_add = _variant("add")
scatter_mul = _variant("mul")
scatter_mean = _variant("mean")
scatter_min = _variant("min")
scatter_max = _variant("max")
