"""The sum of tensors whose indices differ."""

from collections.abc import Sequence

from voxlace import ops
from voxlace.compat._coordinates import Coordinates
from voxlace.compat._errors import UsageError
from voxlace.compat._missing import not_provided
from voxlace.compat._multiset import Multiset
from voxlace.compat.spconv.pytorch.core import SparseConvTensor


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """On the union of the indices. It has the keys of an operand that has just those rows."""
    check_one_grid("sparse_add", tens)
    first, *others = tens
    total = first._coordinates.multiset().tensor(first._features, "sum")
    for x in others:
        multiset = x._coordinates.multiset()
        if multiset.cells.stride != total.stride:  # spconv records none, so they need not agree.
            multiset = multiset.with_stride(total.stride)
        total = ops.sparse_add(total, multiset.tensor(x._features, "sum"))

    union = Multiset.of_tensor(total)
    out = first.replace_feature(total.feats)
    out._coordinates, out.indice_dict = Coordinates.of(union, first._coordinates.units), {}
    for x in tens:
        if x.indice_dict and x._coordinates.multiset().has_rows_of(union):
            out._coordinates, out.indice_dict = x._coordinates.kept(), x.indice_dict
            break
    return out


sparse_add_hash_based = sparse_add


def check_one_grid(where: str, tensors: Sequence[SparseConvTensor]) -> None:
    grids = [(int(x.batch_size), *x.spatial_shape) for x in tensors]
    if any(grid != grids[0] for grid in grids):
        raise UsageError(f"[{where}] needs one batch_size and spatial_shape, but got {grids}")


__getattr__ = not_provided(__name__)
