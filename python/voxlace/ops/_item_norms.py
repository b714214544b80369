"""Norms over the cells of each batch item."""

from voxlace import _core, _primitives
from voxlace._adapters import adapter_of
from voxlace._arguments import as_integer
from voxlace._primitives.arithmetic import wide_type
from voxlace._rowwise import Norm, check_norm
from voxlace._sets import PlacedSet
from voxlace._tensor import SparseTensor, cells_of, tensor_on
from voxlace._types import Array


def group_norm(
    x: SparseTensor,
    groups: int,
    *,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    batch_size: int | None = None,
) -> SparseTensor:
    """`batch_norm` with a mean and variance for each batch item and each of `groups` channel runs.

    Without `batch_size` this waits for the device to find the last item.
    """
    cells, adapter, channels = cells_of(x), adapter_of(x._feats), x.channels
    norm = Norm("group_norm", weight, bias, None, None, eps)
    check_norm(x._feats, norm)
    groups = as_integer(groups, "groups")
    if groups < 1 or channels % groups:
        raise ValueError(f"[groups] must be positive and divide {channels} channels, not {groups}")
    items = cells.batch_size() if batch_size is None else batch_size
    if adapter.is_inference(x._feats, weight, bias) and type(cells) is PlacedSet:
        out = _core.group_norm(cells.native, x._feats, groups, items, norm)
        return tensor_on(cells, out, x._manager)
    wide, width = wide_type(x._feats.dtype), channels // groups

    def for_each_item(values: Array, name: str) -> Array:
        values = adapter.astype(adapter.beside(x._feats, values, name), wide)
        return adapter.namespace.broadcast_to(values, (items, channels))

    def group_means(rows: Array) -> Array:
        means = _primitives.global_pool(cells, rows, "avg", items).reshape(items, groups, width)
        shared = means.sum(2)[:, :, None] / max(width, 1)
        return adapter.namespace.broadcast_to(shared, means.shape).reshape(items, channels)

    values = adapter.astype(x._feats, wide)
    near = _primitives.broadcast_add(cells, values, -group_means(values))
    # The first mean was rounded, so a second pass removes what it left.
    centred = _primitives.broadcast_add(cells, near, -group_means(near))
    scale = (group_means(centred * centred) + eps) ** -0.5
    if weight is not None:
        scale = scale * for_each_item(weight, "weight")
    out = _primitives.broadcast_mul(cells, centred, scale)
    if bias is not None:
        out = _primitives.broadcast_add(cells, out, for_each_item(bias, "bias"))
    return tensor_on(cells, adapter.astype(out, x._feats.dtype), x._manager)


def instance_norm(
    x: SparseTensor,
    *,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    batch_size: int | None = None,
) -> SparseTensor:
    """`group_norm` with a group for each channel."""
    cells_of(x)
    return group_norm(
        x, max(x.channels, 1), weight=weight, bias=bias, eps=eps, batch_size=batch_size
    )
