"""The sparse tensor, and the field of points. Each can make the other."""

from __future__ import annotations

import operator
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from voxlace import _primitives, ops
from voxlace._tensor import SparseTensor as VoxlaceTensor
from voxlace._types import Axes
from voxlace.compat._errors import UsageError
from voxlace.compat._multiset import Multiset, one_cell_each
from voxlace.compat._rows import first_rows, gather, reduce, to_grid
from voxlace.compat.minkowski._enums import MinkowskiAlgorithm
from voxlace.compat.minkowski._enums import SparseTensorQuantizationMode as Mode
from voxlace.compat.minkowski._features import Device, Features, Operation, reduction_of
from voxlace.compat.minkowski._kernel import per_axis
from voxlace.compat.minkowski._key import CoordinateMapKey as Key
from voxlace.compat.minkowski._lattice import (
    containing_cells,
    lie_between,
    read_cells,
    surrounding_cells,
)
from voxlace.compat.minkowski._manager import CoordinateManager, row_maps
from voxlace.torch._inference import host_copy
from voxlace.torch._unread import Rows


class SparseTensor(Features):
    """Features on `coordinates`, (N, 1 + D) in units of the finest level, or on a manager's key.

    Rows that share a cell are merged as `quantization_mode` says, in order of first appearance.
    """

    _given: Multiset | None = None  # The constructor's rows, copies included.

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Axes = 1,
        coordinate_map_key: Key | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.RANDOM_SUBSAMPLE,
        allocator_type: object = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
        requires_grad: bool | None = None,
        device: Device = None,
    ) -> None:
        self.quantization_mode = Mode(quantization_mode)
        coordinates = self._take_arguments(
            features,
            coordinates,
            coordinate_map_key,
            coordinate_manager,
            minkowski_algorithm,
            device,
        )
        if coordinates is not None:
            self._key, self._given = self._manager._insert(coordinates, tensor_stride)
            self._F = self._merged(self._given)
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    @property
    def coordinate_map_key(self) -> Key:
        return self._key

    @property
    def unique_index(self) -> Tensor:
        """For each row, the first of the constructor's rows in its cell."""
        return self._row_maps[0]

    @property
    def inverse_mapping(self) -> Tensor:
        """For each of the constructor's rows, the row that it became."""
        return self._row_maps[1]

    def slice(self, X: TensorField | SparseTensor) -> TensorField:
        """Gives each point or input row of `X` the features of its cell, or zeros."""
        if not isinstance(X, SparseTensor):
            self._check_manager(X, "slice")
            return X._like(_rows_at(self._F, X.inverse_mapping(self._key)))
        X._operand(self, "slice")
        rows = X.inverse_mapping
        return TensorField(
            _rows_at(self._F, rows),
            self._C[rows],
            coordinate_manager=self._manager,
            quantization_mode=self.quantization_mode,
        )

    def cat_slice(self, X: TensorField | SparseTensor) -> TensorField:
        """`slice`, followed by the channels of `X`."""
        sliced = self.slice(X)
        own = _rows_at(X._F, X.inverse_mapping) if isinstance(X, SparseTensor) else X._F
        return sliced._like(torch.cat([sliced._F, own], dim=1))

    def features_at_coordinates(self, query_coordinates: Tensor) -> Tensor:
        """Linear interpolation at float (M, 1 + D). Missing cells count as zero."""
        return gather(self._F, *self._manager._corners(self._key, query_coordinates))

    def interpolate(self, X: TensorField) -> TensorField:
        return X._like(self.features_at_coordinates(X._points()))

    def dense(
        self,
        shape: torch.Size | None = None,
        min_coordinate: Tensor | int | None = None,
        contract_stride: bool = True,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(B, C, *sizes) from `min_coordinate` or else from 0, that minimum, and the stride."""
        if min_coordinate is None and (self._C < 0).any():
            raise UsageError("[dense] needs a min_coordinate, because a coordinate is negative")
        cells = self._cells_from(0 if min_coordinate is None else min_coordinate, contract_stride)
        sizes = _extent(cells) if shape is None else [shape[0], *shape[2:]]
        if len(sizes) != 1 + self.D:
            raise UsageError(f"[shape] needs a batch size, channels and {self.D} sizes: {shape}")
        grid = to_grid(self._F, cells, sizes).movedim(-1, 1).contiguous()
        lowest = self._lowest() if min_coordinate is None else self._as_row(min_coordinate)
        return grid, lowest, torch.tensor(self._key.stride, dtype=torch.int32)

    def sparse(
        self,
        min_coords: Tensor | None = None,
        max_coords: Tensor | None = None,
        contract_coords: bool = True,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A torch.sparse (B, *sizes, C) from the lowest coordinate, that one, and the stride."""
        lowest = self._lowest() if min_coords is None else self._as_row(min_coords)
        cells = self._cells_from(lowest, contract_coords)
        unit = self._as_row(self._key.stride if contract_coords else 1).clamp(min=1)
        sizes = _extent(cells)
        if max_coords is not None:
            sizes[1:] = ((self._as_row(max_coords) - lowest) // unit + 1)[0].tolist()
        shape = (*sizes, self._F.shape[1])
        with torch.sparse.check_sparse_tensor_invariants():  # type: ignore[no-untyped-call]
            grid = torch.sparse_coo_tensor(cells.T, self._F, shape)
        return grid, lowest // unit, torch.tensor(self._key.stride, dtype=torch.int32)

    def _like(self, features: Rows) -> SparseTensor:
        return tensor_on(features, self._key, self._manager)

    def _read_coordinates(self) -> Tensor:
        return self._manager.get_coordinates(self._key)

    def _read_origin_map(self) -> tuple[Tensor, list[Tensor]]:
        return self._manager.origin_map(self._key)

    def _by_item(self) -> VoxlaceTensor:
        return self._multiset().tensor(self._F)

    def _multiset(self) -> Multiset:
        return self._manager._registry.multiset(self._key)

    def _to_voxlace(self) -> VoxlaceTensor | Tensor:
        """For export. A model file holds a global pooling's result as a plain array."""
        if 0 in self._key.stride:
            return self._F
        self._check_multiples("export")
        return self._by_item()

    @classmethod
    def _from_voxlace(cls, x: VoxlaceTensor, like: SparseTensor | None) -> SparseTensor:
        manager = CoordinateManager(len(x.stride) if like is None else like.D)
        key = manager._registry.insert(Multiset.of_tensor(x), x.stride[: manager.D])
        return tensor_on(x.feats, key, manager)

    @cached_property
    def _row_maps(self) -> tuple[Tensor, Tensor]:
        return row_maps(self._given or self._multiset())

    def _merged(self, given: Multiset) -> Tensor:
        if given.copies is None:
            # As in the original, an in-place layer reaches the caller's array only on a GPU.
            return host_copy(self._F) if self._F.is_cpu else self._F
        reduction = reduction_of(self.quantization_mode)
        if reduction == "first" and not self._F.is_floating_point():
            return self._F[self.unique_index]
        merged: Tensor = _primitives.reduce_rows(given.copies, self._F, reduction)
        return merged

    def _combined(self, other: Self | Tensor, operation: Operation) -> Any:
        """On other cells: rows of `self` alone pass through, and those of `other` meet a zero."""
        if not isinstance(other, SparseTensor) or other._key == self._key:
            return super()._combined(other, operation)
        self._check_manager(other, operation.__name__)
        (left, right), stride = self._manager._on_one_lattice([self._key, other._key])
        dtype = torch.promote_types(self.dtype, other.dtype)
        rhs = other._F.reciprocal() if operation is operator.truediv else other._F
        operands = left.tensor(self._F.to(dtype)), right.tensor(rhs.to(dtype))
        if operation is operator.add:
            union = ops.sparse_add(*operands)
        elif operation is operator.sub:
            union = ops.sparse_sub(*operands)
        else:
            union = ops.sparse_mul(*operands, join="outer", rhs_fill=1.0)
        key = self._manager._registry.add(Multiset.of_tensor(union), stride, "merge")
        return tensor_on(union.feats, key, self._manager)

    def _check_multiples(self, where: str) -> None:
        stride = self._key.stride
        is_finer = 0 not in stride and self._manager._registry.unit(self._key) != stride
        if is_finer and lie_between(self._C, stride):
            raise UsageError(
                f"[{where}] needs coordinates that are multiples of tensor_stride {list(stride)}, "
                "or rows would share a cell; make the tensor with a smaller stride"
            )

    def _as_row(self, values: Any) -> Tensor:
        row = torch.as_tensor(values, dtype=torch.int32, device=self.device)
        return row.reshape(1, -1).expand(1, self.D).contiguous()

    def _lowest(self) -> Tensor:
        return self._C[:, 1:].amin(0, keepdim=True) if len(self) else self._as_row(0)

    def _cells_from(self, lowest: Tensor | int, contract: bool) -> Tensor:
        if contract:
            self._check_multiples("dense")
        start, stride = self._as_row(lowest), self._as_row(self._key.stride).clamp(min=1)
        if (start % stride).any():
            raise UsageError(
                f"[min_coordinate] {start[0].tolist()} must be a multiple of the tensor_stride "
                f"{self.tensor_stride}"
            )
        places = self._C[:, 1:].long() - start
        return torch.cat([self._C[:, :1], places // stride if contract else places], dim=1)


class TensorField(Features):
    """Features on `coordinates`, (N, 1 + D) with the batch index first, in the caller's order."""

    _is_field = True

    def __init__(
        self,
        features: Tensor,
        coordinates: Tensor | None = None,
        tensor_stride: Axes = 1,
        coordinate_field_map_key: Key | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.UNWEIGHTED_AVERAGE,
        allocator_type: object = None,
        minkowski_algorithm: MinkowskiAlgorithm | None = None,
        requires_grad: bool | None = None,
        device: Device = None,
    ) -> None:
        self.quantization_mode = Mode(quantization_mode)
        coordinates = self._take_arguments(
            features,
            coordinates,
            coordinate_field_map_key,
            coordinate_manager,
            minkowski_algorithm,
            device,
        )
        if coordinates is not None:
            self._key = self._manager.insert_field(coordinates, tensor_stride)
            self._C = coordinates
        if requires_grad is not None:
            self._F.requires_grad_(requires_grad)

    @property
    def coordinate_field_map_key(self) -> Key:
        return self._key

    def sparse(
        self,
        tensor_stride: Axes = 1,
        coordinate_map_key: Key | None = None,
        quantization_mode: Mode | None = None,
    ) -> SparseTensor:
        """Merges the points of each cell, on a new set or on that of `coordinate_map_key`."""
        reduction = reduction_of(quantization_mode or self.quantization_mode)
        key = coordinate_map_key
        if key is None:
            stride = per_axis(tensor_stride, self.D, "tensor_stride")
            key, given = self._name(containing_cells(self._points(), stride)[0], stride)
            self._manager._registry.keep_rows_of_points(self._key, key, given)
        rows, count = self.inverse_mapping(key), self._manager.size(key)
        if reduction == "first" and coordinate_map_key is None and not self._F.is_floating_point():
            return tensor_on(self._F[first_rows(rows, count)], key, self._manager)
        return tensor_on(reduce(self._F, rows, count, reduction), key, self._manager)

    def splat(self) -> SparseTensor:
        """Shares each point among the cells around it: the transpose of `interpolate`."""
        stride = (1,) * self.D
        key, _ = self._name(surrounding_cells(self._points(), stride)[0], stride)
        rows, weights = self._manager._corners(key, self._points())
        features = reduce(self._F, rows, self._manager.size(key), "sum", weights)
        return tensor_on(features, key, self._manager)

    def inverse_mapping(self, sparse_tensor_map_key: Key) -> Tensor:
        """The row of that set in which each point lies, or -1."""
        return self._manager._registry.rows_of_points(self._key, sparse_tensor_map_key)

    def _like(self, features: Rows) -> TensorField:
        field = object.__new__(TensorField)
        field._hold(features)
        field._key, field._manager = self._key, self._manager
        field.quantization_mode = self.quantization_mode
        return field

    def _read_coordinates(self) -> Tensor:
        return self._manager.get_coordinate_field(self._key)

    def _read_origin_map(self) -> tuple[Tensor, list[Tensor]]:
        return self._manager.origin_field_map(self._key)

    def _by_item(self) -> VoxlaceTensor:
        return one_cell_each(self._points()[:, 0].round().int()).tensor(self._F)

    def _points(self) -> Tensor:
        return self._manager._registry.points(self._key)

    def _name(self, cells: Tensor, stride: tuple[int, ...]) -> tuple[Key, Multiset]:
        """The key of the distinct cells, and the rows as they were given."""
        if not self._points().isfinite().all():
            raise UsageError("[coordinates] of a field must be finite")
        rows = read_cells(cells, stride, may_repeat=True)
        return self._manager._registry.add(Multiset(rows.cells, rows.manager), stride), rows


def tensor_on(features: Rows, key: Key, manager: CoordinateManager) -> SparseTensor:
    """A tensor from parts that are known to fit."""
    tensor = object.__new__(SparseTensor)
    tensor._hold(features)
    tensor._key = key
    tensor._manager = manager
    return tensor


def _rows_at(features: Tensor, rows: Tensor) -> Tensor:
    """With zeros for -1. The features may be labels."""
    if features.is_floating_point():
        return gather(features, rows)
    return torch.cat([features, features.new_zeros(1, features.shape[1])])[rows]


def _extent(cells: Tensor) -> list[int]:
    return (cells.amax(0) + 1).tolist() if len(cells) else [0] * cells.shape[1]
