"""Between the rows of a tensor and its batch items, which need not be in runs."""

from voxlace import _primitives
from voxlace._adapters import adapter_of
from voxlace._tensor import SparseTensor, cells_of, tensor_on
from voxlace._types import Array, BroadcastMode, PoolMode


def global_pool(x: SparseTensor, *, mode: PoolMode = "sum", batch_size: int | None = None) -> Array:
    """(batch_size, C): the rows of each batch item reduced, and zeros for an item with none.

    A later item is an error. Without `batch_size` this waits for the device to find the last item.
    """
    cells = cells_of(x)
    items = cells.batch_size() if batch_size is None else batch_size
    return _primitives.global_pool(cells, x._feats, mode, items)


def global_sum_pool(x: SparseTensor, *, batch_size: int | None = None) -> Array:
    """`global_pool` with mode="sum"."""
    return global_pool(x, mode="sum", batch_size=batch_size)


def global_avg_pool(x: SparseTensor, *, batch_size: int | None = None) -> Array:
    """`global_pool` with mode="avg"."""
    return global_pool(x, mode="avg", batch_size=batch_size)


def global_max_pool(x: SparseTensor, *, batch_size: int | None = None) -> Array:
    """`global_pool` with mode="max"."""
    return global_pool(x, mode="max", batch_size=batch_size)


def broadcast(x: SparseTensor, values: Array, *, mode: BroadcastMode = "copy") -> SparseTensor:
    """Gives each cell of `x` its batch item's row of `values`, (B, C), which needs them all.

    "add" and "mul" combine that with the features of `x`.
    """
    cells = cells_of(x)
    values = adapter_of(x._feats).beside(x._feats, values, "values")
    if mode == "copy":
        feats = _primitives.broadcast(cells, values)
    elif mode in ("add", "mul"):
        combine = _primitives.broadcast_add if mode == "add" else _primitives.broadcast_mul
        feats = combine(cells, x._feats, values)
    else:
        raise ValueError(f"[mode] must be one of 'copy', 'add', 'mul', but is {mode!r}")
    return tensor_on(cells, feats, x._manager)
