"""Functions that take several passes over the same groups."""

import math

import torch
from torch import Tensor

from voxlace.compat._errors import UsageError
from voxlace.compat._missing import not_provided, stand_for_files
from voxlace.compat.torch_scatter._groups import Groups
from voxlace.compat.torch_scatter._scatter import groups_of, reduced


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    groups = groups_of(src, index, dim, None, dim_size)
    powers = (src - groups.spread(_peaks(groups, src)[0])).exp()
    return powers / groups.spread(groups.sum(powers))


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    groups = groups_of(src, index, dim, None, dim_size)
    scores = src - groups.spread(_peaks(groups, src)[0])
    return scores - groups.spread((groups.sum(scores.exp()) + eps).log())


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """NaN adds nothing. A group to which nothing is added keeps `out`, or gets 0."""
    groups = groups_of(src, index, dim, out, dim_size)
    peaks, winners = _peaks(groups, src)
    scores, is_empty = src - groups.spread(peaks), winners < 0
    totals = groups.sum(scores.masked_fill(scores.isnan(), -math.inf).exp())
    result = (totals + eps).masked_fill(is_empty, 1).log() + peaks
    if out is None:
        return result.nan_to_num()
    before = out.clone()
    return out.copy_(torch.where(is_empty, before, torch.logaddexp(before, result)))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """As in the original, `out` collects the squared deviations, and the divisor is 1e-6 more."""
    groups = groups_of(src, index, dim, out, dim_size)
    _check_floats(src)
    squares = reduced(groups, (src - groups.spread(groups.mean(src))).square(), out, "sum")
    divisors = (groups.counts() - int(unbiased)).clamp(min=1)
    wide = torch.promote_types(src.dtype, torch.float32)
    return (squares / (divisors.to(wide) + 1e-6)).sqrt().to(src.dtype)


def _peaks(groups: Groups, src: Tensor) -> tuple[Tensor, Tensor]:
    """They only keep exponentials in range, so no gradient passes through them."""
    _check_floats(src)
    return groups.extreme(src.detach(), "max")


def _check_floats(src: Tensor) -> None:
    if not src.is_floating_point():
        raise UsageError(f"[src] must be floating point, but is {src.dtype}")


stand_for_files(__name__, "logsumexp softmax std")
__getattr__ = not_provided(__name__)
