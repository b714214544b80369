"""Features at points with float coordinates."""

from __future__ import annotations

from torch import Tensor

from voxlace._tensor import SparseTensor as VoxlaceTensor
from voxlace._types import Axes
from voxlace.compat._errors import UsageError
from voxlace.compat._multiset import Multiset, one_cell_each
from voxlace.compat._rows import first_rows, reduce
from voxlace.compat.minkowski import _lattice
from voxlace.compat.minkowski._enums import MinkowskiAlgorithm
from voxlace.compat.minkowski._enums import SparseTensorQuantizationMode as Mode
from voxlace.compat.minkowski._features import Device, Features, reduction_of
from voxlace.compat.minkowski._kernel import per_axis
from voxlace.compat.minkowski._key import CoordinateMapKey as Key
from voxlace.compat.minkowski._manager import CoordinateManager
from voxlace.compat.minkowski._tensor import SparseTensor, tensor_on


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
            key = self._name(_lattice.containing_cells(self._points(), stride)[0], stride)
        rows, count = self.inverse_mapping(key), self._manager.size(key)
        if reduction == "first" and coordinate_map_key is None and not self._F.is_floating_point():
            return tensor_on(self._F[first_rows(rows, count)], key, self._manager)
        return tensor_on(reduce(self._F, rows, count, reduction), key, self._manager)

    def splat(self) -> SparseTensor:
        """Shares each point among the cells around it: the transpose of `interpolate`."""
        stride = (1,) * self.D
        key = self._name(_lattice.surrounding_cells(self._points(), stride)[0], stride)
        rows, weights = self._manager._corners(key, self._points())
        features = reduce(self._F, rows, self._manager.size(key), "sum", weights)
        return tensor_on(features, key, self._manager)

    def inverse_mapping(self, sparse_tensor_map_key: Key) -> Tensor:
        """The row of that set in which each point lies, or -1."""
        return self._manager._registry.rows_of_points(self._key, sparse_tensor_map_key)

    def _like(self, features: Tensor) -> TensorField:
        field = object.__new__(TensorField)
        field._F, field._key, field._manager = features, self._key, self._manager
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

    def _name(self, cells: Tensor, stride: tuple[int, ...]) -> Key:
        if not self._points().isfinite().all():
            raise UsageError("[coordinates] of a field must be finite")
        rows = _lattice.read_cells(cells, stride)
        return self._manager._registry.add(Multiset(rows.cells, rows.manager), stride)
