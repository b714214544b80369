"""The original's autograd functions: the layers, on plain features and keys.

An output key that is not set yet becomes that of the result.
"""

import torch
from torch import Tensor

from voxlace import ops
from voxlace.compat._errors import UsageError
from voxlace.compat._rows import gather, reduce
from voxlace.compat.minkowski import _lattice
from voxlace.compat.minkowski._enums import BroadcastMode, ConvolutionMode, PoolingMode
from voxlace.compat.minkowski._features import Features
from voxlace.compat.minkowski._global import MinkowskiBroadcastBase, MinkowskiGlobalPooling
from voxlace.compat.minkowski._kernel import KernelGenerator
from voxlace.compat.minkowski._key import CoordinateMapKey as Key
from voxlace.compat.minkowski._layer import KernelLayer
from voxlace.compat.minkowski._manager import CoordinateManager as Manager
from voxlace.compat.minkowski._normalization import MinkowskiInstanceNorm
from voxlace.compat.minkowski._pooling import MinkowskiPoolingBase
from voxlace.compat.minkowski._sets import MinkowskiPruning
from voxlace.compat.minkowski._tensor import SparseTensor, TensorField
from voxlace.torch._fusion import NO_LAYER
from voxlace.torch._unread import read


class MinkowskiConvolutionFunction:
    _is_transpose = False

    @classmethod
    def apply(
        cls,
        input_features: Tensor,
        kernel_weights: Tensor,
        kernel_generator: KernelGenerator,
        convolution_mode: ConvolutionMode,
        in_coordinate_map_key: Key,
        out_coordinate_map_key: Key | None = None,
        coordinate_manager: Manager | None = None,
    ) -> Tensor:
        x = _tensor(input_features, in_coordinate_map_key, coordinate_manager)
        layer = KernelLayer(kernel_generator, cls._is_transpose)
        link, _ = layer._link(x, out_coordinate_map_key, kernel_generator.expand_coordinates)
        return read(link.convolve(NO_LAYER, input_features, kernel_weights, None))


class MinkowskiConvolutionTransposeFunction(MinkowskiConvolutionFunction):
    _is_transpose = True


class MinkowskiLocalPoolingFunction:
    _is_transpose = False

    @classmethod
    def apply(
        cls,
        input_features: Tensor,
        pooling_mode: PoolingMode,
        kernel_generator: KernelGenerator,
        in_coordinate_map_key: Key,
        out_coordinate_map_key: Key | None = None,
        coordinate_manager: Manager | None = None,
    ) -> Tensor:
        x = _tensor(input_features, in_coordinate_map_key, coordinate_manager)
        layer = MinkowskiPoolingBase(-1, 1, 1, kernel_generator, cls._is_transpose, pooling_mode)
        return layer.forward(x, out_coordinate_map_key).F


class MinkowskiLocalPoolingTransposeFunction(MinkowskiLocalPoolingFunction):
    _is_transpose = True


class MinkowskiGlobalPoolingFunction:
    @staticmethod
    def apply(
        input_features: Tensor,
        pooling_mode: PoolingMode,
        in_coordinate_map_key: Key,
        out_coordinate_map_key: Key | None = None,
        coordinate_manager: Manager | None = None,
    ) -> Tensor:
        x = _tensor_or_field(input_features, in_coordinate_map_key, coordinate_manager)
        return MinkowskiGlobalPooling(pooling_mode).forward(x, out_coordinate_map_key).F


class MinkowskiDirectMaxPoolingFunction:
    @staticmethod
    def apply(
        in_map: Tensor, out_map: Tensor, in_feat: Tensor, out_nrows: int, is_sorted: bool = False
    ) -> Tensor:
        return reduce(gather(in_feat, in_map), out_map, out_nrows, "max")


class MinkowskiBroadcastFunction:
    @staticmethod
    def apply(
        input_features: Tensor,
        input_features_global: Tensor,
        operation_type: BroadcastMode,
        in_coords_key: Key,
        glob_coords_key: Key,
        coords_manager: Manager,
    ) -> Tensor:
        x = _tensor(input_features, in_coords_key, coords_manager)
        pooled = _tensor(input_features_global, glob_coords_key, coords_manager)
        return MinkowskiBroadcastBase(operation_type).forward(x, pooled).F


class MinkowskiInstanceNormFunction:
    @staticmethod
    def apply(
        in_feat: Tensor,
        in_coords_key: Key,
        glob_coords_key: Key | None = None,
        coords_manager: Manager | None = None,
        gpooling_mode: PoolingMode = PoolingMode.GLOBAL_AVG_POOLING_KERNEL,
    ) -> Tensor:
        if "GLOBAL_AVG" not in PoolingMode(gpooling_mode).name:
            raise UsageError(f"[gpooling_mode] must be a global average, not {gpooling_mode!r}")
        x = _tensor(in_feat, in_coords_key, coords_manager)
        origin = x._manager._registry.origin()
        _tell(glob_coords_key, origin.key)
        eps = MinkowskiInstanceNorm.eps
        normalized = ops.instance_norm(x._by_item(), eps=eps, batch_size=origin.batch_size)
        return normalized.feats  # type: ignore[no-any-return]


class MinkowskiPruningFunction:
    @staticmethod
    def apply(
        in_feat: Tensor,
        mask: Tensor,
        in_coords_key: Key,
        out_coords_key: Key | None = None,
        coords_manager: Manager | None = None,
    ) -> Tensor:
        x = _tensor(in_feat, in_coords_key, coords_manager)
        if out_coords_key is not None and out_coords_key.is_key_set():
            kept = x._manager._registry.multiset(out_coords_key)
            return gather(in_feat, _lattice.find(x._multiset(), kept.coords()))
        pruned = MinkowskiPruning().forward(x, mask)
        _tell(out_coords_key, pruned._key)
        return pruned.F


class MinkowskiUnionFunction:
    @staticmethod
    def apply(
        in_coords_keys: list[Key],
        out_coords_key: Key,
        coordinate_manager: Manager,
        *in_feats: Tensor,
    ) -> Tensor:
        maps = coordinate_manager.union_map(in_coords_keys, out_coords_key)
        rows = torch.cat([pairs[1] for pairs in maps])
        return reduce(torch.cat(in_feats), rows, coordinate_manager.size(out_coords_key))


class MinkowskiInterpolationFunction:
    @staticmethod
    def apply(
        input_features: Tensor,
        tfield: Tensor,
        in_coordinate_map_key: Key,
        coordinate_manager: Manager | None = None,
    ) -> tuple[Tensor, ...]:
        """The features, the cells' rows, the points' rows and the weights."""
        x = _tensor(input_features, in_coordinate_map_key, coordinate_manager)
        edges = x._manager.interpolation_map_weight(x._key, tfield)
        return x.features_at_coordinates(tfield), *edges


def _tensor(features: Tensor, key: Key, manager: Manager | None) -> SparseTensor:
    return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


def _tensor_or_field(features: Tensor, key: Key, manager: Manager | None) -> Features:
    """A field and a set may have the same key, and then the number of rows tells them apart."""
    x = _tensor(features, key, manager)
    multiset = x._manager._registry.sets.get(key)
    if multiset is not None and multiset.rows == len(features):
        return x
    return TensorField(features, coordinate_field_map_key=key, coordinate_manager=manager)


def _tell(given: Key | None, found: Key) -> None:
    if given is not None and not given.is_key_set():
        given._fill(found)
