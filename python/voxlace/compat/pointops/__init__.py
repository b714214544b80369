"""A drop-in for the sampling and the nearest-neighbour functions of Pointcept's pointops.

An `offset` holds the row at which each batch item ends. An index of -1 stands for no neighbour.
"""

import torch
from torch import Tensor

from voxlace import ops
from voxlace.compat import _rows
from voxlace.compat._errors import UsageError
from voxlace.compat._indices import check_tensors, checked_size, segment_of_each
from voxlace.compat._missing import not_provided
from voxlace.compat._points import at_least_float32
from voxlace.compat._sampling import farthest_rows

_NO_NEIGHBOR_DISTANCE = 1e5


def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """int32 rows of `xyz` and float32 distances, (M, nsample), for each query, nearest first."""
    check_tensors(xyz=xyz, offset=offset, new_xyz=new_xyz, new_offset=new_offset)
    items = _items("offset", offset, len(xyz))
    if new_xyz is None or new_offset is None:
        new_xyz = new_items = None
    else:
        new_xyz, new_items = new_xyz.detach(), _items("new_offset", new_offset, len(new_xyz))
        if len(new_offset) != len(offset):
            raise UsageError(f"[new_offset] has {len(new_offset)} items, but offset {len(offset)}")
    relation = ops.build_knn_relation(
        xyz.detach(), new_xyz, k=nsample, source_batch_indices=items, query_batch_indices=new_items
    )
    queries, sources, ranks = relation.edges
    shape, lengths = (relation.n_query, nsample), relation.distances.sqrt().float()
    if len(sources) == shape[0] * nsample:
        return sources.view(shape), lengths.view(shape)
    idx, distances = sources.new_full(shape, -1), lengths.new_full(shape, _NO_NEIGHBOR_DISTANCE)
    idx[queries, ranks], distances[queries, ranks] = sources, lengths
    return idx, distances


def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    """(M, nsample, C): the neighbours' features, `with_xyz` after their offsets from the query."""
    check_tensors(feat=feat, idx=idx, xyz=xyz, new_xyz=new_xyz)
    grouped = grouping2(feat, idx)
    if not with_xyz:
        return grouped
    offsets = grouping2(xyz, idx) - (xyz if new_xyz is None else new_xyz)[:, None]
    return torch.cat([offsets.masked_fill(idx[..., None] < 0, 0), grouped], -1)


def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """`input[idx]` in float32 or wider, with zeros for -1."""
    check_tensors(input=input, idx=idx)
    if input.dim() != 2 or idx.dim() != 2:
        raise UsageError(
            "[input, idx] need shapes (N, C) and (M, nsample), "
            f"but have {tuple(input.shape)} and {tuple(idx.shape)}"
        )
    checked_size("idx", idx, len(input), lowest=-1)
    rows = input.to(torch.promote_types(input.dtype, torch.float32))
    return _rows.gather(rows, idx.flatten()).view(*idx.shape, input.shape[1])


def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:
    """`grouping` and its `idx`, which `knn_query` finds if it is not given."""
    if idx is None:
        if nsample is None or offset is None:
            raise UsageError("[nsample, offset] are both needed where idx is not given")
        idx, _ = knn_query(nsample, xyz, offset, new_xyz, new_offset)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """(M, C): the mean of the `k` nearest features, weighted by inverse distance."""
    check_tensors(xyz=xyz, feat=feat)
    if feat.dim() != 2 or len(feat) != len(xyz):
        raise UsageError(f"[feat] needs shape ({len(xyz)}, C), but has {tuple(feat.shape)}")
    idx, distances = knn_query(k, xyz, offset, new_xyz, new_offset)
    closeness, rows = (distances + 1e-8).reciprocal(), at_least_float32(feat)
    weights = (closeness / closeness.sum(1, keepdim=True)).to(rows.dtype)
    # As in the original, a missing neighbour reads the last row, from very far away.
    return _rows.gather(rows, idx.masked_fill(idx < 0, len(feat) - 1), weights)


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """int32 rows of `xyz`. Those of each item start with its first, and end at its `new_offset`."""
    check_tensors(xyz=xyz, offset=offset, new_offset=new_offset)
    items, counts = _items("offset", offset, len(xyz)), new_offset.clone()
    counts[1:] -= new_offset[:-1]
    if new_offset.shape != offset.shape or counts.is_floating_point() or bool((counts < 0).any()):
        raise UsageError(
            f"[new_offset] needs {len(offset)} integers that rise from 0, but is {new_offset.cpu()}"
        )
    return farthest_rows("new_offset", at_least_float32(xyz), items, counts)


def offset2batch(offset: Tensor) -> Tensor:
    """int64: each row's batch item."""
    check_tensors(offset=offset)
    return _items("offset", offset, max(int(offset.max()), 0) if offset.numel() else 0).long()


def batch2offset(batch: Tensor) -> Tensor:
    """int32: the inverse of `offset2batch`."""
    return batch.bincount().cumsum(0, dtype=torch.int32)


def _items(name: str, offset: Tensor, rows: int) -> Tensor:
    if offset.dim() != 1 or (int(offset[-1]) if len(offset) else 0) != rows:
        raise UsageError(f"[{name}] must have one axis and end at {rows}, but is {offset.cpu()}")
    return segment_of_each(name, torch.nn.functional.pad(offset, (1, 0)), rows)


__all__ = [
    "batch2offset",
    "farthest_point_sampling",
    "grouping",
    "grouping2",
    "interpolation",
    "knn_query",
    "knn_query_and_group",
    "offset2batch",
]
__getattr__ = not_provided(__name__)
