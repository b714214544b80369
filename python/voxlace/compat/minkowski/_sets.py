"""Layers that change the set of cells, or leave it for points."""

import functools
import operator
from typing import Any

from torch import Tensor

from voxlace import ops
from voxlace.compat._multiset import Multiset
from voxlace.compat.minkowski._layer import MinkowskiModuleBase
from voxlace.compat.minkowski._tensor import SparseTensor, tensor_on


class MinkowskiPruning(MinkowskiModuleBase):
    """Keeps the rows where `mask` is true, in their order, under a new key."""

    def forward(self, input: SparseTensor, mask: Tensor) -> SparseTensor:
        kept = ops.prune_mask(input._by_item(), mask.to(input.device))
        key = input._manager._registry.add(Multiset.of_tensor(kept), input._key.stride, "pruned")
        return tensor_on(kept.feats, key, input._manager)


class MinkowskiUnion(MinkowskiModuleBase):
    """The sum of tensors of one manager, on the cells of any."""

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        if len(inputs) < 2 or not all(isinstance(x, SparseTensor) for x in inputs):
            raise TypeError("[MinkowskiUnion] needs two or more SparseTensors, as in union(a, b)")
        return functools.reduce(operator.add, inputs)


class MinkowskiInterpolation(MinkowskiModuleBase):
    """`features_at_coordinates`, then if asked (the cells' rows, the points' rows) and weights."""

    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map = return_kernel_map
        self.return_weights = return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> Any:
        features = input.features_at_coordinates(tfield)
        if not (self.return_kernel_map or self.return_weights):
            return features
        cells, points, weights = input._manager.interpolation_map_weight(input._key, tfield)
        kernel_map = [(cells, points)] if self.return_kernel_map else []
        return features, *kernel_map, *([weights] if self.return_weights else [])
