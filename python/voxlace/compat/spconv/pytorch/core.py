"""spconv's tensor."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import Any, SupportsInt

import torch
from torch import Tensor
from torch.fx import Proxy

from voxlace._gate import example_of
from voxlace._tensor import SparseTensor
from voxlace._withholding import Sparse
from voxlace.compat._box import Box
from voxlace.compat._coordinates import Coordinates
from voxlace.compat._errors import UsageError
from voxlace.compat._missing import not_provided
from voxlace.compat._multiset import Multiset
from voxlace.compat._property import settable
from voxlace.compat.spconv._indice_data import IndiceData
from voxlace.compat.spconv._window import expand_nd, refuse_outside, units_for
from voxlace.compat.spconv.core import ConvAlgo

__all__ = ["IndiceData", "SparseConvTensor", "expand_nd"]

_NO_GRID = torch.empty(0, device="cpu")


class SparseConvTensor(Sparse):
    """(N, C) `features` at int32 (N, 1 + D) `indices`, batch index first.

    Layers clip new cells to `spatial_shape`, and leave relations in `indice_dict` under their
    `indice_key`. The arguments after that one, `grid` and `voxel_num` change nothing.
    """

    thrust_allocator: Any = None
    int8_scale: Any = None
    _timer: Any = None
    is_quantized = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """torch.fx records the construction as one call. Its ProxyableClassMeta logs a warning."""
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, Proxy):
                return argument.tracer.create_proxy("call_function", cls, args, kwargs)
        return super().__new__(cls)

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[SupportsInt],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Hashable, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        self.spatial_shape = spatial_shape
        _check_parts(features, indices, self._shape, batch_size)
        self._features = features
        self.batch_size = batch_size
        self.indice_dict = {} if indice_dict is None else indice_dict
        self._coordinates = self._coordinates_for(indices)
        self.grid: Tensor | None = _NO_GRID if grid is None else grid
        self.voxel_num = voxel_num
        self.benchmark = benchmark
        self.benchmark_record: dict[str, Any] = {}
        self.force_algo = force_algo

    @classmethod
    def from_dense(cls, x: Tensor) -> SparseConvTensor:
        """The cells of `x`, (B, *shape, C), that have a channel other than zero."""
        indices = x.ne(0).any(-1).nonzero()
        return cls(x[indices.unbind(1)], indices.int().contiguous(), x.shape[1:-1], len(x))

    @settable
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, value: Tensor) -> None:
        raise ValueError("[features] cannot be assigned; write x = x.replace_feature(features)")

    @settable
    def indices(self) -> Tensor:
        return self._coordinates.tensor  # type: ignore[no-any-return]

    @indices.setter
    def indices(self, value: Tensor) -> None:
        if not self._coordinates.holds(value):
            self._coordinates = self._coordinates_for(value)

    @settable
    def spatial_shape(self) -> list[int]:
        return self._shape

    @spatial_shape.setter
    def spatial_shape(self, value: Iterable[SupportsInt]) -> None:
        # A tensor on a GPU is read in one wait.
        self._shape = [int(size) for size in (value.tolist() if torch.is_tensor(value) else value)]

    @property
    def spatial_size(self) -> int:
        return math.prod(self._shape)

    def replace_feature(self, feature: Tensor) -> SparseConvTensor:
        """The same indices with other features."""
        other = object.__new__(SparseConvTensor)
        other.__dict__ = self.__dict__.copy()
        other._features, other._shape = feature, self._shape[:]
        return other

    def shadow_copy(self) -> SparseConvTensor:
        return self.replace_feature(self._features)

    def select_by_index(self, valid_indices: Tensor) -> SparseConvTensor:
        """The chosen rows, with no keys."""
        chosen = self.replace_feature(self._features[valid_indices])
        chosen.indice_dict, chosen.indices = {}, self.indices[valid_indices]
        return chosen

    def find_indice_pair(self, key: Hashable) -> IndiceData | None:
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """(B, C, *spatial_shape), or with the channels last."""
        multiset = self._multiset_in_batch()
        limits = [size - 1 for size in (int(self.batch_size), *self._shape)]
        if not multiset.lies_within(Box([0] * len(limits), limits)):
            refuse_outside(multiset, self._shape)
        batch, *cell = self._coordinates.peek().to(self._features.device, torch.int64).unbind(1)
        channels = self._features.shape[1]
        if channels_first:
            grid = self._features.new_zeros(int(self.batch_size), channels, *self._shape)
            grid[batch, :, *cell] = self._features
        else:
            grid = self._features.new_zeros(int(self.batch_size), *self._shape, channels)
            grid[batch, *cell] = self._features
        return grid

    def minus(self) -> SparseConvTensor:
        return self.replace_feature(-self._features)

    def __add__(self, other: SparseConvTensor | Tensor) -> SparseConvTensor:
        """Row by row, whatever the indices are."""
        return self.replace_feature(self._features + _features_of(other))

    __radd__ = __add__

    def __iadd__(self, other: SparseConvTensor | Tensor) -> SparseConvTensor:
        self._features += _features_of(other)
        return self

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self._features.shape}]"

    def _multiset_in_batch(self) -> Multiset:
        """The rows, for a result that has room for `batch_size` items."""
        multiset = self._coordinates.multiset()
        if not multiset.lies_within(Box([0], [int(self.batch_size) - 1])):
            raise UsageError(
                f"[batch_size] is {self.batch_size}, so rows would be lost: "
                f"the indices need at least {multiset.box().highest[0] + 1}"
            )
        return multiset

    def _coordinates_for(self, indices: Tensor) -> Coordinates:
        """A tensor that is rebuilt from another's parts finds its set among the keys."""
        for data in self.indice_dict.values():
            if isinstance(data, IndiceData) and data.output.holds(indices):
                return data.output
        return Coordinates(indices, units_for(indices.shape[1] - 1))

    def _to_voxlace(self) -> SparseTensor:
        return self._coordinates.multiset().tensor(self._features)

    @classmethod
    def _from_voxlace(cls, x: SparseTensor, like: SparseConvTensor | None) -> SparseConvTensor:
        """Without `like`, the tensor is fit only for layers that ignore its spatial shape."""
        items = x._cells.batch_size()
        if like is None:
            like = cls(x.feats, x.coords, [0] * len(x.stride), items)
        made = like.replace_feature(x.feats)
        made.indice_dict, made.batch_size = {}, items
        made._coordinates = Coordinates.of(Multiset.of_tensor(x), like._coordinates.units)
        return made


def _features_of(operand: SparseConvTensor | Tensor) -> Tensor:
    return operand._features if isinstance(operand, SparseConvTensor) else operand


def _check_parts(features: Tensor, indices: Tensor, shape: list[int], batch_size: int) -> None:
    if not isinstance(features, Tensor) or not isinstance(indices, Tensor):
        raise UsageError(
            "[features, indices] need to be torch tensors, "
            f"but are {type(features).__name__} and {type(indices).__name__}"
        )
    if features.ndim != 2:
        raise UsageError(f"[features] needs shape (N, C), but has {tuple(features.shape)}")
    if indices.ndim != 2 or indices.shape[1] != 1 + len(shape):
        raise UsageError(
            f"[indices] needs shape (N, {1 + len(shape)}) for the spatial_shape {shape}, "
            f"but has {tuple(indices.shape)}"
        )
    if indices.dtype is not torch.int32:
        raise UsageError(f"[indices] must be int32, but is {indices.dtype}")
    if example_of(batch_size) < 1:
        raise UsageError(f"[batch_size] must be positive, but is {batch_size}")


__getattr__ = not_provided(__name__)
