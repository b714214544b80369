"""Several tensors made into one."""

from collections.abc import Sequence

import torch

from voxlace.compat._coordinates import Coordinates
from voxlace.compat._missing import not_provided
from voxlace.compat._rows import merge_sorted
from voxlace.compat.torchsparse.tensor import SparseTensor, tensor_on
from voxlace.torch._inference import concatenated
from voxlace.torch._unread import fresh


def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """The channels side by side, row by row. As in the original, `spatial_range` is dropped."""
    joined = inputs[0]._like(fresh(concatenated([x.feats for x in inputs], 1)))
    joined.spatial_range = None
    return joined


def generative_add(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """The sum on the sorted union of the cells, with the stride and caches of the longer tensor."""
    longer = a if len(a.feats) >= len(b.feats) else b
    units = longer._coordinates.units
    cells = units.to_cells(torch.cat([a.coords, b.coords]))
    multiset, feats = merge_sorted(cells, concatenated([a.feats, b.feats], 0), units.stride, "sum")
    coordinates = Coordinates.of(multiset, units)
    return tensor_on(feats, coordinates, longer.stride, longer.spatial_range, longer._caches)


__getattr__ = not_provided(__name__)
