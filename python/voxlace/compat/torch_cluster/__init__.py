"""A drop-in for the neighbour searches, the sampling and the grid of torch_cluster 1.6.3.

A search gives int64 (2, E): each edge's row of `y`, then its row of `x`.
"""

from typing import Any

import torch
from torch import Tensor

from voxlace import ops
from voxlace.compat._errors import UsageError
from voxlace.compat._indices import check_tensors, checked_size, segment_of_each
from voxlace.compat._missing import not_provided, refused_when_called, stand_for_files
from voxlace.compat._points import at_least_float32
from voxlace.compat._sampling import farthest_rows

__version__ = "1.6.3"

_MOST_AXES = 4


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """The `k` points of `x` nearest to each of `y`, in order. `batch_size` is only checked."""
    # PyTorch Geometric passes `batch_size` only if it finds that word in the docstring.
    if cosine:
        raise NotImplementedError("[cosine] is not supported by voxlace's torch_cluster")
    x, y, items = _sides(x, y, batch_x, batch_y, batch_size)
    if not (x.numel() and y.numel()):
        return x.new_empty((2, 0), dtype=torch.int64)
    edges = ops.build_knn_relation(x, y, k=k, **items).edges
    return torch.stack([edges.query_rows, edges.source_rows]).long()


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """`knn` among the points of `x`."""
    edges = knn(x, x, k if loop else k + 1, batch, batch, cosine, num_workers, batch_size)
    return _directed(edges if loop else edges[:, edges[0] != edges[1]], flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """The lowest `max_num_neighbors` rows of `x` that are nearer than `r` to each of `y`."""
    x, y, items = _sides(x, y, batch_x, batch_y, batch_size)
    if max_num_neighbors < 1:
        raise UsageError(f"[max_num_neighbors] must be positive, but is {max_num_neighbors}")
    if not (x.numel() and y.numel()):
        return x.new_empty((2, 0), dtype=torch.int64)
    relation = ops.build_radius_relation(x, y, radius=r, **items)
    queries, sources, ranks = relation.edges
    is_out = relation.distances >= r * r
    if ignore_same_index:
        is_out |= queries == sources
    # Each query's edges keep their places, so `ranks` counts them in the new order too.
    span = len(x) + 1
    keys = (queries.long() * span + sources.masked_fill(is_out, len(x))).sort().values
    keys = keys[ranks < max_num_neighbors]
    edges = torch.stack([keys // span, keys % span])
    return edges[:, edges[1] < len(x)]


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """`radius` among the points of `x`."""
    edges = radius(x, x, r, batch, batch, max_num_neighbors, num_workers, batch_size, not loop)
    return _directed(edges, flow)


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    """int64 rows of `src`: that share of each item, rounded up. `ptr` overrides `batch`."""
    check_tensors(src=src, batch=batch)
    points, rows = _as_points(src.flatten(1) if src.dim() > 2 else src), len(src)
    if ptr is not None:
        ptr = torch.as_tensor(ptr, device=src.device)
        batch, batch_size = segment_of_each("ptr", ptr, rows), len(ptr) - 1
    elif batch is None:
        batch, batch_size = src.new_zeros(rows, dtype=torch.int64), 1
    if batch.shape != (rows,):
        raise UsageError(f"[batch] needs shape ({rows},), but has {tuple(batch.shape)}")
    sizes = batch.bincount(minlength=checked_size("batch", batch, batch_size))
    share = torch.as_tensor(0.5 if ratio is None else ratio, dtype=points.dtype, device=src.device)
    if not bool(((share > 0) & (share <= 1)).all()):
        raise UsageError(f"[ratio] must be above 0 and at most 1, but is {ratio}")
    counts = (sizes * share).ceil().long()
    if not random_start:
        return farthest_rows("ratio", points, batch, counts).long()
    order = torch.randperm(rows, device=src.device)
    return order[farthest_rows("ratio", points[order], batch[order], counts)]


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """int64 (N,): each point's voxel in the grid from `start` to `end`, first axis fastest."""
    check_tensors(pos=pos, size=size, start=start, end=end)
    pos = pos.detach()[:, None] if pos.dim() == 1 else pos.detach().flatten(1)
    for name, given in (("size", size), ("start", start), ("end", end)):
        if given is not None and given.shape != pos.shape[1:]:
            raise UsageError(f"[{name}] needs shape ({pos.shape[1]},), not {tuple(given.shape)}")
    if not len(pos):
        return pos.new_empty(0, dtype=torch.int64)
    start = pos.amin(0) if start is None else start
    counts = (((pos.amax(0) if end is None else end) - start) / size).long() + 1
    steps = torch.nn.functional.pad(counts[:-1], (1, 0), value=1).cumprod(0)
    return (((pos - start) / size).long() * steps).sum(1)


def _sides(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, batch_size: int | None
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """The points and the batch indices as the searches take them."""
    check_tensors(x=x, y=y, batch_x=batch_x, batch_y=batch_y)
    if x.dim() not in (1, 2) or x.shape[1:] != y.shape[1:] or x.shape[1:].numel() > _MOST_AXES:
        raise UsageError(
            f"[x, y] need shapes (N, D) and (M, D) with D up to {_MOST_AXES}, "
            f"but have {tuple(x.shape)} and {tuple(y.shape)}"
        )
    if (batch_x is None) != (batch_y is None):
        batch_size = 1  # Points without a batch are one item.
    items = {}
    for side, name, batch in (("source", "batch_x", batch_x), ("query", "batch_y", batch_y)):
        if batch is not None:
            checked_size(name, batch, 2**31 if batch_size is None else batch_size)
            items[f"{side}_batch_indices"] = batch.int()
    return _as_points(x), _as_points(y), items


def _as_points(points: Tensor) -> Tensor:
    """voxlace takes integers for cells, and has no searches on a line."""
    points = at_least_float32(points.detach()) if points.is_floating_point() else points.double()
    points = points[:, None] if points.dim() == 1 else points
    return torch.nn.functional.pad(points, (0, 1)) if points.shape[1] == 1 else points


def _directed(edges: Tensor, flow: str) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise UsageError(f"[flow] needs source_to_target or target_to_source, but is {flow!r}")
    return edges.flip(0) if flow == "source_to_target" else edges


# PyTorch Geometric would fail to load if it found this package without these names.
graclus_cluster, nearest, random_walk = (
    refused_when_called(f"{__name__}.{name}")
    for name in ("graclus_cluster", "nearest", "random_walk")
)

__all__ = ["fps", "grid_cluster", "knn", "knn_graph", "radius", "radius_graph"]
stand_for_files(__name__, "fps grid knn radius")
__getattr__ = not_provided(__name__)
