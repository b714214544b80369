"""Between points and voxels, by indices in which -1 names no voxel."""

import torch
from torch import Tensor

from voxlace.compat._missing import not_provided
from voxlace.compat._points import at_least_float32
from voxlace.compat._rows import corner_weights, gather, reduce
from voxlace.compat.torchsparse._dialect import is_old


def spcount(coords: Tensor, num: int) -> Tensor:
    """int32 (num,): how often each voxel is named."""
    slots = torch.where((coords >= 0) & (coords < num), coords, num).long().flatten()
    counts = torch.zeros(num + 1, dtype=torch.int32, device=coords.device)
    return counts.index_add_(0, slots, torch.ones_like(slots, dtype=torch.int32))[:num]


def spvoxelize(feats: Tensor, coords: Tensor, counts: Tensor) -> Tensor:
    """Each voxel's sum of features divided by its count, or zeros if that is 0."""
    wide = feats.to(torch.promote_types(feats.dtype, torch.float32))
    divisors = counts.to(wide.dtype).masked_fill(counts == 0, torch.inf)
    return (reduce(wide, coords.flatten(), len(counts)) / divisors[:, None]).to(feats.dtype)


def spdevoxelize(feats: Tensor, coords: Tensor, weights: Tensor) -> Tensor:
    """Each point's weighted sum of the voxels `coords`, (N, 8). The weights get no gradient."""
    return gather(feats, coords, weights)


@torch.no_grad()
def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """Trilinear weights over the corners present, z fastest: (N, 8), or (8, N) before 2.1."""
    places = at_least_float32(coords[:, :3]) / scale
    weights = corner_weights(places - places.floor())
    weights = weights.masked_fill((idx_query.T if is_old() else idx_query) == -1, 0)
    weights /= weights.sum(dim=1, keepdim=True) + 1e-8
    return weights.T.contiguous() if is_old() else weights


__getattr__ = not_provided(__name__)
