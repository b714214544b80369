"""Norms over the cells of each batch item."""

from voxlace import _primitives
from voxlace._adapters import adapter_of
from voxlace._arguments import as_integer
from voxlace._primitives.arithmetic import wide_type
from voxlace._rowwise import Norm, check_norm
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
    check_norm(x._feats, Norm("group_norm", weight, bias, None, None, eps))
    groups = as_integer(groups, "groups")
    if groups < 1 or channels % groups:
        raise ValueError(f"[groups] must be positive and divide {channels} channels, not {groups}")
    items = cells.batch_size() if batch_size is None else batch_size

    def as_row(values: Array | None, name: str, absent: float) -> Array:
        if values is None:
            return adapter.full(x._feats, (1, channels), absent, wide_type(x._feats.dtype))
        return adapter.reshape(adapter.beside(x._feats, values, name), (1, channels))

    rows = as_row(weight, "weight", 1), as_row(bias, "bias", 0)
    out = _primitives.group_norm(cells, x._feats, *rows, groups, eps, items)
    return tensor_on(cells, out, x._manager)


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
