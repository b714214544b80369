"""The sparse tensor, and the tensor of points."""

from __future__ import annotations

import copy
from typing import Any, Self

from torch import Tensor

from voxlace._tensor import SparseTensor as VoxlaceTensor
from voxlace._types import Array, Axes
from voxlace.compat._coordinates import Coordinates
from voxlace.compat._holder import Holder
from voxlace.compat._missing import not_provided
from voxlace.compat._multiset import Multiset
from voxlace.compat._property import settable
from voxlace.compat._taps import Cell
from voxlace.compat.torchsparse._dialect import units_at
from voxlace.compat.torchsparse.utils import make_ntuple, to_dense
from voxlace.compat.torchsparse.utils.tensor_cache import TensorCache, cache_for_new_tensor
from voxlace.torch._compile.parts import Part
from voxlace.torch._fusion import add

__all__ = ["PointTensor", "SparseTensor"]

_allow_negative_coordinates = False


def get_allow_negative_coordinates() -> bool:
    return _allow_negative_coordinates


def set_allow_negative_coordinates(allow_negative_coordinates: bool) -> None:
    """Lets the strided layers of 2.1 make cells below zero."""
    global _allow_negative_coordinates
    _allow_negative_coordinates = allow_negative_coordinates


class _Movable:
    """Every method changes the tensor itself, and returns it."""

    F: Any
    C: Any

    def to(self, device: Any, non_blocking: bool = True) -> Self:
        # A copy to the host must be complete before it is read.
        self.C = self.C.to(device, non_blocking=non_blocking and self.C.is_cpu)
        self.F = self.F.to(device, non_blocking=non_blocking and self.F.is_cpu)
        return self

    def cpu(self) -> Self:
        self.C, self.F = self.C.cpu(), self.F.cpu()
        return self

    def cuda(self) -> Self:
        self.C, self.F = self.C.cuda(), self.F.cuda()
        return self

    def half(self) -> Self:
        self.F = self.F.half()
        return self

    def detach(self) -> Self:
        self.F = self.F.detach()
        if self.C.requires_grad:
            self.C = self.C.detach()
        return self


class LateRange(Part):
    """A spatial range that a compiled graph knows only when it runs."""

    def __init__(self, value: Cell | None) -> None:
        self.value = value


class SparseTensor(_Movable, Holder):
    """Holds whatever it is given; a layer reads `coords` when it needs them, edits included.

    `spatial_range` is (batch size, x, y, z), and bounds what strided layers make.
    """

    _features_name = "feats"

    def __init__(
        self, feats: Array, coords: Array, stride: Axes = 1, spatial_range: Axes | None = None
    ) -> None:
        self.feats = feats
        self._stride = make_ntuple(stride, 3)
        self._coordinates = Coordinates(coords, units_at(self._stride))
        self._is_settled = False
        self.spatial_range = None if spatial_range is None else make_ntuple(spatial_range, 4)
        self._caches = cache_for_new_tensor()

    @settable
    def F(self) -> Array:
        return self.feats

    @F.setter
    def F(self, feats: Array) -> None:
        self.feats = feats

    @settable
    def spatial_range(self) -> Cell | None:
        return self._range.value if isinstance(self._range, LateRange) else self._range

    @spatial_range.setter
    def spatial_range(self, extent: Cell | None) -> None:
        self._range: Cell | LateRange | None = extent

    @settable
    def coords(self) -> Array:
        return self._coordinates.tensor

    @coords.setter
    def coords(self, coords: Array) -> None:
        if not self._coordinates.holds(coords):
            self._move(coords)

    C = coords

    @settable
    def stride(self) -> Cell:
        return self._stride

    @stride.setter
    def stride(self, stride: Axes) -> None:
        if (spelled_out := make_ntuple(stride, 3)) != self._stride:
            self._stride = spelled_out
            self._move(self.coords)

    s = stride

    @settable
    def cmaps(self) -> dict[Any, Any]:
        return self._caches.cmaps

    @cmaps.setter
    def cmaps(self, cmaps: dict[Any, Any]) -> None:
        self._caches = copy.copy(self._caches)
        self._caches.cmaps = cmaps

    @settable
    def kmaps(self) -> dict[Any, Any]:
        return self._caches.kmaps

    @kmaps.setter
    def kmaps(self, kmaps: dict[Any, Any]) -> None:
        self._caches = copy.copy(self._caches)
        self._caches.kmaps = kmaps

    def dense(self) -> Tensor:
        """(*spatial_range, C)."""
        if self.spatial_range is None:
            raise ValueError("[dense] needs a tensor with a spatial_range")
        return to_dense(self.feats, self.coords, self.spatial_range)

    def __add__(self, other: SparseTensor) -> SparseTensor:
        """Row by row, whatever the coordinates of `other`."""
        total = add(self._rows(), other._rows()) if type(other) is SparseTensor else None
        return self._like(self.feats + other.feats if total is None else total)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may name a property."""
        for name, value in state.items():
            setattr(self, name, value)

    def _like(self, feats: Array) -> SparseTensor:
        tensor = tensor_on(feats, self._coordinates, self._stride, self._range, self._caches)
        tensor._is_settled = self._is_settled
        return tensor

    def _move(self, coords: Array) -> None:
        self._coordinates = Coordinates(coords, units_at(self._stride))
        self._is_settled = False

    def _multiset(self) -> Multiset:
        """The rows as they are now, which the caches may have indexed already."""
        if not self._is_settled:
            coords, feats = self.coords, self.feats
            are_tensors = isinstance(coords, Tensor) and isinstance(feats, Tensor)
            if not are_tensors or coords.shape[1:] != (4,):
                raise ValueError(
                    "[SparseTensor] a layer needs tensors, with coords of shape (N, 4), as "
                    f"sparse_collate makes, but feats is {_described(feats)} and coords "
                    f"{_described(coords)}"
                )
            self._coordinates = self._caches.known(self._coordinates)
            self._is_settled = True
        return self._coordinates.multiset()

    def _by_item(self) -> VoxlaceTensor:
        """Every row, for operators that look at batch indices alone."""
        return self._multiset().apart().tensor(self.feats)

    def _to_voxlace(self) -> VoxlaceTensor:
        return self._multiset().tensor(self.feats)

    @classmethod
    def _from_voxlace(cls, x: VoxlaceTensor, like: SparseTensor | None) -> SparseTensor:
        coordinates = Coordinates.of(Multiset.of_tensor(x), units_at(x.stride))
        extent = None if like is None else like.spatial_range
        return tensor_on(x.feats, coordinates, x.stride, extent, TensorCache())


def tensor_on(
    feats: Array,
    coordinates: Coordinates,
    stride: Cell,
    extent: Cell | LateRange | None,
    caches: TensorCache,
) -> SparseTensor:
    """A tensor from parts that are known to fit."""
    tensor = object.__new__(SparseTensor)
    tensor._hold(feats)
    tensor._coordinates = coordinates
    tensor._stride = stride
    tensor._is_settled = True
    tensor._range = extent
    tensor._caches = caches
    return tensor


def _described(array: Array) -> str:
    return f"{type(array).__name__}{list(getattr(array, 'shape', ()))}"


class PointTensor(_Movable):
    """Features at points, with room for what point-voxel networks look up."""

    def __init__(
        self,
        feats: Array,
        coords: Array,
        idx_query: dict[Any, Any] | None = None,
        weights: dict[Any, Any] | None = None,
    ) -> None:
        self.F = feats
        self.C = coords
        self.idx_query = {} if idx_query is None else idx_query
        self.weights = {} if weights is None else weights
        self.additional_features: dict[str, Any] = {"idx_query": {}, "counts": {}}

    def __add__(self, other: PointTensor) -> PointTensor:
        total = copy.copy(self)
        total.F = self.F + other.F
        return total


__getattr__ = not_provided(__name__)
